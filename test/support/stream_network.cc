// SPDX-License-Identifier: BSD-3-Clause
#include "support/stream_network.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <utility>

#include "support/node.h"
#include "support/sim_clock.h"

extern "C" {
#include "error.h"
#include "stream.h"
}

namespace fixture
{

struct SimStream : stream {
	StreamNetwork *network;
	SimSet *set;
	std::list<SimStream *>::iterator list_position;
	bool bound;
	bool shared;
	bool allows_reuse;
	bool listening;
	std::deque<SimStream *> accept_queue;
	int error;
	std::shared_ptr<Connection> connection;
	Pipe *in;
	Pipe *out;
};

struct SimSet : stream_set {
	StreamNetwork *network;
	in6_addr ip;
	std::vector<SimStream *> members; // null where one has closed
	bool armed;
	bool woken;
};

namespace
{

// A stream's first send accepts this many bytes at once, as stream.h requires.
constexpr uint64_t kFirstSendBytes = 1024;
constexpr uint16_t kFirstFreePort = 40000;

struct SimPort : stream_port {
	StreamNetwork *network;
	SimClock sim_clock;
};

std::map<std::string, std::pair<StreamNetwork *, StreamHost *>> &GetHostRegistry()
{
	static std::map<std::string, std::pair<StreamNetwork *, StreamHost *>> hosts;

	return hosts;
}

SimStream *ToSimStream(stream *base)
{
	return static_cast<SimStream *>(base);
}

SimStream *CreateStream(StreamNetwork &network, const in6_addr &ip);

// Wakes every other armed set, possibly early or spuriously, which a lane must tolerate.
void WakeOtherSets(const SimStream &source)
{
	for (SimSet *set : source.network->sets) {
		if (set != source.set && std::exchange(set->armed, false))
			set->woken = eventfd_write(set->fd, 1) == 0;
	}
}

std::vector<SimStream *> FindBoundStreams(const StreamNetwork &network, const endpoint &end)
{
	std::vector<SimStream *> found;

	std::copy_if(network.streams.begin(), network.streams.end(), std::back_inserter(found),
		     [&](const SimStream *each) {
			     return each->bound && each->local.port == end.port &&
				    ip_equal(&each->local.ip, &end.ip);
		     });
	return found;
}

int BindStream(stream *base, uint16_t port, bool shared, bool /*reserve*/)
{
	SimStream *sim = ToSimStream(base);

	sim->local.port = port != 0 ? port : kFirstFreePort;
	while (port == 0 && !FindBoundStreams(*sim->network, sim->local).empty())
		sim->local.port++;
	for (const SimStream *other : FindBoundStreams(*sim->network, sim->local)) {
		if ((!shared || !other->shared) && (!other->allows_reuse || other->listening))
			return set_error(EADDRINUSE, "port %u is in use", port);
	}
	sim->bound = true;
	sim->shared = shared;
	return 0;
}

void SetAddressReuse(stream *base, bool is_allowed)
{
	ToSimStream(base)->allows_reuse = is_allowed;
}

int ListenStream(stream *base)
{
	ToSimStream(base)->listening = true;
	return 0;
}

void ConnectToListener(SimStream &client, SimStream &listener)
{
	StreamNetwork &network = *client.network;
	SimStream *server = CreateStream(network, listener.local.ip);

	server->local = client.peer;
	server->peer = client.local;
	server->connection = client.connection = std::make_shared<Connection>();
	server->in = client.out = &client.connection->client_to_server;
	server->out = client.in = &client.connection->server_to_client;
	listener.accept_queue.push_back(server);
	WakeOtherSets(client);
	network.last_connection = client.connection;
	if (network.on_connection)
		network.on_connection(*client.connection);
}

int ConnectStream(stream *base, const endpoint *peer, uint8_t /*tos*/)
{
	SimStream *sim = ToSimStream(base);
	const auto &hosts = sim->network->hosts;
	const auto host = std::find_if(hosts.begin(), hosts.end(), [&](const StreamHost &each) {
		return ip_equal(&each.ip, &peer->ip);
	});
	const std::vector<SimStream *> bound = FindBoundStreams(*sim->network, *peer);

	sim->peer = *peer;
	if (host == hosts.end())
		sim->error = EHOSTUNREACH;
	else if (host->is_unresponsive)
		return 0;
	else if (bound.empty() || !bound.front()->listening)
		sim->error = ECONNREFUSED;
	else
		ConnectToListener(*sim, *bound.at(sim->network->random.DrawBelow(bound.size())));
	return 0;
}

int AcceptStream(stream *base, stream **accepted)
{
	SimStream *listener = ToSimStream(base);

	if (listener->accept_queue.empty())
		return -EAGAIN;
	SimStream *server = listener->accept_queue.front();

	listener->accept_queue.pop_front();
	server->set = listener->set;
	if (server->set != nullptr)
		server->set->members.push_back(server);
	*accepted = server;
	return 0;
}

void AdvanceArrivals(Pipe &pipe, uint64_t now_ns)
{
	for (; !pipe.in_flight.empty() && pipe.in_flight.front().first <= now_ns;
	     pipe.in_flight.pop_front())
		pipe.arrived = pipe.in_flight.front().second;
}

uint64_t GetDeliverableBytes(const SimStream &sim)
{
	Pipe &pipe = *sim.in;

	AdvanceArrivals(pipe, sim.network->clock.GetTimeNs());
	return std::max(std::min(pipe.arrived, pipe.stall_offset), pipe.read) - pipe.read;
}

bool HasEnded(const SimStream &sim)
{
	return sim.connection->reset || (sim.in->finished && sim.in->bytes.empty());
}

uint64_t GetFreeBytes(const SimStream &sim)
{
	return sim.network->window - std::min(sim.network->window, sim.out->bytes.size());
}

uint64_t GetSegmentLength(const SimStream &sim, const Pipe &pipe, uint64_t position,
			  uint64_t max_len)
{
	if (sim.network->max_chunk_size != 0)
		max_len = std::min(max_len,
				   1 + sim.network->random.DrawBelow(sim.network->max_chunk_size));
	return position < pipe.split_offset ? std::min(max_len, pipe.split_offset - position)
					    : max_len;
}

ssize_t ReceiveStream(stream *base, const iovec *iovs, int count)
{
	const SimStream &sim = *ToSimStream(base);
	Pipe &pipe = *sim.in;
	const uint64_t before = pipe.read;
	uint64_t remaining = GetSegmentLength(sim, pipe, pipe.read, GetDeliverableBytes(sim));

	if (sim.connection->reset)
		return -ECONNRESET;
	if (remaining == 0)
		return HasEnded(sim) ? 0 : -EAGAIN;
	for (const iovec *iov = iovs; iov < iovs + count; iov++) {
		const auto len = static_cast<ptrdiff_t>(std::min(remaining, iov->iov_len));

		std::copy_n(pipe.bytes.begin(), len, static_cast<uint8_t *>(iov->iov_base));
		pipe.bytes.erase(pipe.bytes.begin(), pipe.bytes.begin() + len);
		pipe.read += len;
		remaining -= len;
	}
	WakeOtherSets(sim);
	return static_cast<ssize_t>(pipe.read - before);
}

ssize_t SendStream(stream *base, const iovec *iovs, int count)
{
	const SimStream &sim = *ToSimStream(base);

	if (!sim.connection)
		return sim.error != 0 ? -sim.error : -EAGAIN;
	Pipe &pipe = *sim.out;
	const uint64_t before = pipe.written;
	uint64_t remaining = before == 0 ? kFirstSendBytes
					 : GetSegmentLength(sim, pipe, before, GetFreeBytes(sim));

	if (sim.connection->reset || pipe.is_reader_closed)
		return -EPIPE;
	if (remaining == 0)
		return -EAGAIN;
	for (const iovec *iov = iovs; iov < iovs + count; iov++) {
		const auto *bytes = static_cast<const uint8_t *>(iov->iov_base);
		const uint64_t len = std::min(remaining, iov->iov_len);

		pipe.bytes.insert(pipe.bytes.end(), bytes, bytes + len);
		if (sim.network->record)
			pipe.recorded.insert(pipe.recorded.end(), bytes, bytes + len);
		pipe.written += len;
		remaining -= len;
	}
	if (pipe.corrupt_offset >= before && pipe.corrupt_offset < pipe.written)
		pipe.bytes.at(pipe.corrupt_offset - pipe.read) ^= 1;
	WakeOtherSets(sim);
	pipe.in_flight.emplace_back(sim.network->clock.GetTimeNs() + sim.network->delay_ns,
				    pipe.written);
	return static_cast<ssize_t>(pipe.written - before);
}

// A byte is acknowledged as soon as it arrives, whether or not it is read.
uint32_t GetUnackedBytes(stream *base)
{
	const SimStream &sim = *ToSimStream(base);
	Pipe &pipe = *sim.out;

	AdvanceArrivals(pipe, sim.network->clock.GetTimeNs());
	return pipe.written - std::min(pipe.arrived, pipe.stall_offset);
}

void ShutdownStream(stream *base)
{
	ToSimStream(base)->out->finished = true;
	WakeOtherSets(*ToSimStream(base));
}

void DeleteStream(SimStream *sim)
{
	if (sim->connection)
		sim->out->finished = sim->in->is_reader_closed = true;
	if (sim->set != nullptr)
		*std::find(sim->set->members.begin(), sim->set->members.end(), sim) = nullptr;
	sim->network->streams.erase(sim->list_position);
	delete sim;
}

void CloseStream(stream *base)
{
	std::for_each(ToSimStream(base)->accept_queue.begin(),
		      ToSimStream(base)->accept_queue.end(), DeleteStream);
	DeleteStream(ToSimStream(base));
}

const stream_ops sim_stream_ops = {
	.bind = BindStream,
	.set_address_reuse = SetAddressReuse,
	.listen = ListenStream,
	.connect = ConnectStream,
	.accept = AcceptStream,
	.receive = ReceiveStream,
	.send = SendStream,
	.shutdown = ShutdownStream,
	.get_segment_size = [](stream *base) { return ToSimStream(base)->network->segment_size; },
	.get_unacked_bytes = GetUnackedBytes,
	.set_events = [](stream *, unsigned int) {},
	.close = CloseStream,
};

SimStream *CreateStream(StreamNetwork &network, const in6_addr &ip)
{
	auto *sim = new SimStream();

	sim->ops = &sim_stream_ops;
	sim->local.ip = ip;
	sim->network = &network;
	sim->list_position = network.streams.insert(network.streams.end(), sim);
	return sim;
}

unsigned int GetReadyEvents(const SimStream &sim)
{
	bool readable = !sim.accept_queue.empty();
	bool writable = sim.error != 0;

	if (sim.connection) {
		readable = GetDeliverableBytes(sim) > 0 || HasEnded(sim);
		writable =
			GetFreeBytes(sim) > 0 || sim.connection->reset || sim.out->is_reader_closed;
	}
	return ((readable ? STREAM_READABLE : 0) | (writable ? STREAM_WRITABLE : 0)) & sim.events;
}

int OpenStream(stream_set *base, stream **opened)
{
	auto *set = static_cast<SimSet *>(base);

	set->members.push_back(CreateStream(*set->network, set->ip));
	set->members.back()->set = set;
	*opened = set->members.back();
	return 0;
}

void AdoptStream(stream_set *base, stream *adopted)
{
	SimStream *sim = ToSimStream(adopted);

	std::ranges::replace(sim->set->members, sim, nullptr);
	sim->set = static_cast<SimSet *>(base);
	sim->set->members.push_back(sim);
}

void PollSet(stream_set *base)
{
	std::vector<SimStream *> &members = static_cast<SimSet *>(base)->members;
	const size_t count = members.size();

	for (size_t i = 0; i < count; i++) {
		SimStream *sim = members.at(i);

		if (sim != nullptr && GetReadyEvents(*sim) != 0)
			sim->ready(sim, GetReadyEvents(*sim));
	}
	members.erase(std::remove(members.begin(), members.end(), nullptr), members.end());
}

uint64_t ArmSet(stream_set *base, bool wake)
{
	auto *set = static_cast<SimSet *>(base);
	uint64_t sleep_ns = TIMEOUT_INFINITE;
	eventfd_t wakeup_count = 0;

	if (std::exchange(set->woken, false))
		eventfd_read(set->fd, &wakeup_count);
	set->armed = wake;
	for (const SimStream *sim : set->members) {
		if (sim != nullptr && GetReadyEvents(*sim) != 0)
			return 0;
		if (sim != nullptr && sim->connection && !sim->in->in_flight.empty())
			sleep_ns = std::min(sleep_ns, sim->in->in_flight.front().first -
							      set->network->clock.GetTimeNs());
	}
	return sleep_ns;
}

void CloseSet(stream_set *base)
{
	auto *set = static_cast<SimSet *>(base);

	set->network->sets.remove(set);
	close(set->fd);
	delete set;
}

const stream_set_ops sim_set_ops = {
	.open = OpenStream,
	.adopt = AdoptStream,
	.poll = PollSet,
	.arm = ArmSet,
	.close = CloseSet,
};

int OpenSet(stream_port *base, stream_set **opened)
{
	auto *set = new SimSet();

	set->ops = &sim_set_ops;
	set->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	set->network = static_cast<SimPort *>(base)->network;
	set->ip = base->base.addresses[1].ip;
	set->network->sets.push_back(set);
	*opened = set;
	return 0;
}

SimPort *ToSimPort(struct port *base)
{
	return static_cast<SimPort *>(reinterpret_cast<stream_port *>(base));
}

const port_ops host_ops = {
	.close = [](struct port *base) { delete ToSimPort(base); },
};

int OpenPort(const spec *parsed_spec, uint32_t /*mtu*/, struct port **opened)
{
	const auto found = GetHostRegistry().find(parsed_spec->target);
	auto sim = std::make_unique<SimPort>();

	if (found == GetHostRegistry().end())
		return set_error(ENODEV, "no simulated host is named '%s'", parsed_spec->target);
	if (const int ret = stream_port_configure(sim.get(), parsed_spec); ret < 0)
		return ret;
	sim->network = found->second.first;
	sim->set_open = OpenSet;
	sim->base.ops = &host_ops;
	sim->sim_clock.network = &sim->network->clock;
	sim->base.clock = &sim->sim_clock;
	std::snprintf(sim->base.name, sizeof(sim->base.name), "simtcp=%s", parsed_spec->target);
	sim->base.mtu = 1500;
	sim->base.addresses[1] = { found->second.second->ip, 112 };
	sim->base.address_count = 2;
	*opened = &sim.release()->base;
	return 0;
}

port_driver driver = {
	.kind = "simtcp",
	.usage = "simtcp=NAME",
	.options = stream_port_options,
	.open = OpenPort,
};

PORT_REGISTER_DRIVER(driver)

} // namespace

StreamNetwork::StreamNetwork(Network &time, uint64_t seed) : clock(time), random(seed)
{
}

StreamNetwork::~StreamNetwork()
{
	for (auto each = GetHostRegistry().begin(); each != GetHostRegistry().end();)
		each = each->second.first == this ? GetHostRegistry().erase(each) : std::next(each);
}

StreamHost &StreamNetwork::AddHost()
{
	const std::string name = MakeUniqueName("host");
	StreamHost &host = hosts.emplace_back();

	host.spec = "simtcp=" + name;
	host.ip = ip_from_v4(htonl(0x0a080000 + hosts.size()));
	GetHostRegistry()[name] = { this, &host };
	return host;
}

RawStream::RawStream(StreamNetwork &network) : stream_(CreateStream(network, network.AddHost().ip))
{
	stream_->local.port = kFirstFreePort;
}

RawStream::~RawStream()
{
	CloseStream(stream_);
}

void RawStream::Connect(const sockaddr_storage &address)
{
	endpoint peer{};

	CheckResult(ip_from_sockaddr(ToSockaddr(address), &peer.ip, &peer.port));
	CheckResult(ConnectStream(stream_, &peer, 0));
}

sockaddr_storage RawStream::Listen()
{
	sockaddr_storage address;

	stream_->bound = stream_->listening = true;
	ip_to_sockaddr(&stream_->local.ip, stream_->local.port, &address);
	return address;
}

bool RawStream::Accept()
{
	stream *server = nullptr;

	if (AcceptStream(stream_, &server) < 0)
		return false;
	CloseStream(std::exchange(stream_, ToSimStream(server)));
	return true;
}

void RawStream::Send(const Bytes &bytes)
{
	for (size_t done = 0; done < bytes.size();) {
		const iovec iov = { const_cast<uint8_t *>(&bytes.at(done)), bytes.size() - done };
		const ssize_t len = SendStream(stream_, &iov, 1);

		if (len < 0)
			throw std::runtime_error(
				"RawStream::Send: the window is full or the stream is closed");
		done += len;
	}
}

void RawStream::Shutdown()
{
	ShutdownStream(stream_);
}

bool RawStream::Receive()
{
	std::array<uint8_t, 4096> buffer{};
	const iovec iov = { buffer.data(), buffer.size() };
	ssize_t len = 0;

	while ((len = ReceiveStream(stream_, &iov, 1)) > 0)
		received.insert(received.end(), buffer.begin(), buffer.begin() + len);
	return len == -EAGAIN;
}

} // namespace fixture
