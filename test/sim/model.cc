// SPDX-License-Identifier: BSD-3-Clause
#include "sim/model.h"

#include <stdexcept>
#include <utility>

#include "sim/model_stream.h"
#include "support/stream_network.h"

namespace fixture
{
namespace
{

constexpr uint64_t kStallTimeoutNs = 60 * kSecond;

enum class Termination {
	kNormal,
	kError,
	kDisconnect,
	kAccessViolation,
	kLinkDown,
	kCount
};

struct rdmanic_qp_config MakeConfigWithDepth(uint32_t depth)
{
	auto config = MakeQpConfig();

	config.send_depth = config.recv_depth = depth;
	return config;
}

struct QpPair {
	QpPair(Node &a, Node &b, StreamMemory &forward, StreamMemory &backward, Random &random,
	       bool has_extended_ops)
	    : qps{ Qp(a, MakeConfigWithDepth(forward.depth)),
		   Qp(b, MakeConfigWithDepth(backward.depth)) },
	      streams{ { qps[0], qps[1], forward, random, has_extended_ops },
		       { qps[1], qps[0], backward, random, has_extended_ops } }
	{
		streams[0].reverse = &streams[1];
		streams[1].reverse = &streams[0];
	}

	int CountFailedQps() const
	{
		return (qps[0].GetState() == RDMANIC_QP_ERROR ? 1 : 0) +
		       (qps[1].GetState() == RDMANIC_QP_ERROR ? 1 : 0);
	}

	Qp qps[2];
	Stream streams[2];
	uint64_t remaining_count[2] = {};
	bool closed[2] = {}; // the stream's last request is posted
	bool fault_injected = false;
	std::weak_ptr<Connection> tcp_connection; // iWARP only
	uint64_t force_error_ns = kInfinite;	  // when to move both QPs to ERROR
};

class Model
{
public:
	explicit Model(const Scenario &scenario);
	ModelStats RunScenario();

private:
	std::string AddHost();
	bool DropExtensionPacket(const Packet &packet);
	void SetLinkDown();
	void RunConnections();
	void OpenConnection(QpPair &connection);
	void PostRequests(QpPair &connection, int side);
	void InjectFault(QpPair &connection, int side);
	bool CheckFinished(QpPair &connection);
	void AllowErrors(QpPair &connection) const;

	const Scenario scenario_;
	Random random_;
	Network network_;
	StreamNetwork streams_;
	EventLoop loop_;
	Port *port_ = nullptr;
	Node a_;
	std::optional<Node> b_;
	std::deque<StreamMemory> memories_;
	std::deque<QpPair> connections_;
	Buffer::Origin origin_ = Buffer::kHeap;
	Termination termination_ = Termination::kNormal;
	double post_probability_ = 1;
	uint64_t outage_end_ns_ = 0;
	ModelStats stats_;
};

Model::Model(const Scenario &scenario)
    : scenario_(scenario), random_(~scenario.seed), network_(scenario.seed),
      streams_(network_, scenario.seed), loop_(&network_), a_(loop_, AddHost())
{
	if (scenario.library_memory)
		origin_ = Buffer::kLibrary;

	network_.faults = scenario.faults;
	network_.fabric = scenario.fabric;
	if (scenario.renegotiates)
		network_.drop_if = [this](const Packet &packet) {
			return DropExtensionPacket(packet);
		};
	streams_.delay_ns = scenario.fabric.delay_ns;
	streams_.segment_size = scenario.mtu - 52;
	streams_.max_chunk_size = scenario.max_chunk_size;
	streams_.window = scenario.stream_window;
	if (scenario.two_lanes_of_one_device)
		b_.emplace(loop_, a_);
	else
		b_.emplace(loop_, AddHost());
	for (uint32_t i = 0; i < scenario.connection_count; i++) {
		memories_.emplace_back(a_, *b_, scenario.depth, origin_, random_);
		memories_.emplace_back(*b_, a_, scenario.depth, origin_, random_);
	}
}

std::string Model::AddHost()
{
	if (scenario_.iwarp)
		return streams_.AddHost().spec + (random_.DrawBool(0.3) ? ",crc=off" : "") +
		       (scenario_.features != 0 ? "" : ",extensions=off");
	network_.features = scenario_.features;
	port_ = &network_.AddPort();
	return port_->spec + ",mtu=" + std::to_string(scenario_.mtu) +
	       (scenario_.two_lanes_of_one_device ? ",drop=" + std::to_string(scenario_.faults.drop)
						  : "");
}

// In random periods, the hosts ignore each other's extensions, as another version would. Their QPs
// then return to standard packets, each at its own time and in any state, and later renegotiate.
bool Model::DropExtensionPacket(const Packet &packet)
{
	constexpr uint8_t kFirstManufacturerOpcode = 0xc0;

	if (packet.opcode < kFirstManufacturerOpcode)
		return false;
	if (network_.GetTimeNs() > outage_end_ns_ + kSecond / 10 && random_.DrawBool(0.005))
		outage_end_ns_ = network_.GetTimeNs() + random_.DrawBelow(300 * kMs);
	return network_.GetTimeNs() < outage_end_ns_;
}

void Model::SetLinkDown()
{
	port_->up = false;
	for (QpPair &connection : connections_)
		AllowErrors(connection);
}

void Model::OpenConnection(QpPair &connection)
{
	const int family = scenario_.ipv6 ? AF_INET6 : AF_INET;
	const uint8_t read_depth = 1 + random_.DrawBelow(16);

	if (scenario_.psns_wrap) {
		rdmanic_roce_qp_attr attr = MakeRoceAttr();

		attr.sq_psn = kPsnMask - random_.DrawBelow(200);
		attr.rq_psn = kPsnMask - random_.DrawBelow(200);
		attr.base.initiator_depth = attr.base.responder_resources = read_depth;
		attr.timeout = 17;
		ConnectWithoutCm(connection.qps[0], connection.qps[1], attr, family);
	} else {
		rdmanic_conn_param param = MakeConnParam();

		param.initiator_depth = param.responder_resources = read_depth;
		Connect(connection.qps[0], connection.qps[1], param, family);
		connection.tcp_connection = streams_.last_connection;
	}
	for (Stream &stream : connection.streams)
		stream.in_order_link = scenario_.two_lanes_of_one_device ||
				       scenario_.faults.reorder + scenario_.faults.duplicate == 0;
	for (uint64_t &count : connection.remaining_count)
		count = random_.DrawBelow(scenario_.operations / scenario_.connection_count /
					  (scenario_.injects_faults ? 4 : 1));
}

void Model::AllowErrors(QpPair &connection) const
{
	connection.fault_injected = true;
	for (Stream &stream : connection.streams)
		stream.allowed_errors |= 1U << RDMANIC_WC_FLUSHED | 1U << RDMANIC_WC_RETRY_EXCEEDED;
}

// Terminates the connection while requests are outstanding.
void Model::InjectFault(QpPair &connection, int side)
{
	const Faults &faults = scenario_.faults;
	Stream &stream = connection.streams[side];
	Qp &qp = connection.qps[side];

	if (termination_ == Termination::kAccessViolation) {
		if (!stream.PostAccessViolation())
			return;
		stream.allowed_errors |= 1U << RDMANIC_WC_REMOTE_ACCESS;
		// A QP that enters ERROR revokes the buffer references of earlier READ responses.
		stream.expects_access_error = rdmanic_cap_ib_cm(a_.dev) &&
					      origin_ == Buffer::kHeap && !scenario_.renegotiates &&
					      faults.drop + faults.reorder + faults.corrupt == 0 &&
					      scenario_.fabric.queue_bytes == kInfinite;
	} else if (const auto tcp_connection = connection.tcp_connection.lock();
		   termination_ == Termination::kLinkDown && tcp_connection) {
		tcp_connection->reset = true;
	} else if (termination_ == Termination::kLinkDown && port_ != nullptr &&
		   !scenario_.two_lanes_of_one_device) {
		SetLinkDown();
	} else if (termination_ == Termination::kDisconnect && qp.conn) {
		CheckResult(rdmanic_disconnect(*qp.conn));
	} else {
		qp.SetState(RDMANIC_QP_ERROR);
	}
	AllowErrors(connection);
	connection.closed[side] = true;
}

void Model::PostRequests(QpPair &connection, int side)
{
	Stream &stream = connection.streams[side];
	uint64_t &remaining_count = connection.remaining_count[side];

	if (connection.closed[side] || !random_.DrawBool(post_probability_))
		return;
	if (scenario_.injects_faults && !connection.fault_injected && random_.DrawBool(0.002))
		stream.StartDraining();
	for (uint64_t burst = 1 + random_.DrawBelow(12);
	     burst > 0 && remaining_count > 0 && stream.PostRandom(); burst--)
		remaining_count--;
	if (connection.fault_injected)
		remaining_count = std::min<uint64_t>(remaining_count, 20);
	if (remaining_count > 0)
		return;
	if (termination_ == Termination::kNormal || connection.fault_injected)
		connection.closed[side] = stream.PostBarrier();
	else
		InjectFault(connection, side);
}

bool Model::CheckFinished(QpPair &connection)
{
	const bool idle = connection.closed[0] && connection.closed[1] &&
			  connection.streams[0].IsIdle() && connection.streams[1].IsIdle();

	if (!connection.fault_injected) {
		if (connection.CountFailedQps() > 0 && idle)
			throw std::runtime_error("a QP entered ERROR without an injected fault");
		return idle;
	}
	// Force the error either within 100 us or after the retries must be exhausted.
	if (connection.force_error_ns == kInfinite &&
	    (connection.CountFailedQps() > 0 || termination_ == Termination::kLinkDown))
		connection.force_error_ns =
			loop_.GetTimeNs() +
			(termination_ != Termination::kAccessViolation && random_.DrawBool(0.7)
				 ? random_.DrawBelow(100 * kUs)
				 : 10 * kSecond);
	if (loop_.GetTimeNs() >= connection.force_error_ns || idle) {
		for (Qp &qp : connection.qps)
			qp.SetState(RDMANIC_QP_ERROR);
	}
	return idle;
}

void Model::RunConnections()
{
	uint64_t progress_ns = 0;
	bool finished = false;

	termination_ =
		scenario_.injects_faults
			? Termination(random_.DrawBelow(std::to_underlying(Termination::kCount)))
			: Termination::kNormal;
	post_probability_ = random_.DrawBool(0.7) ? 1 : 0.15;
	for (size_t i = 0; i < memories_.size(); i += 2)
		OpenConnection(
			connections_.emplace_back(a_, *b_, memories_[i], memories_[i + 1], random_,
						  !scenario_.iwarp || scenario_.features != 0));
	for (progress_ns = loop_.GetTimeNs(); !finished;) {
		for (QpPair &connection : connections_) {
			PostRequests(connection, 0);
			PostRequests(connection, 1);
		}
		loop_.PollOnce();
		finished = true;
		for (QpPair &connection : connections_) {
			if (connection.streams[0].ProcessCompletions() +
				    connection.streams[1].ProcessCompletions() >
			    0)
				progress_ns = loop_.GetTimeNs();
			finished = CheckFinished(connection) && finished;
		}
		if (loop_.GetTimeNs() - progress_ns > kStallTimeoutNs)
			throw std::runtime_error("no completion for " +
						 std::to_string(kStallTimeoutNs / kSecond) + " s");
	}
	// Delayed duplicates are still in flight, and must have no effect.
	loop_.RunFor(scenario_.faults.max_extra_delay_ns + scenario_.fabric.delay_ns);
	for (QpPair &connection : connections_) {
		for (Stream &stream : connection.streams) {
			stream.ProcessCompletions();
			stream.CheckMemory();
			stats_.operations += stream.GetCompletedCount();
		}
		stats_.failed_connections += connection.fault_injected ? 1 : 0;
	}
	connections_.clear();
	if (port_ != nullptr && !std::exchange(port_->up, true))
		loop_.RunFor(5 * kSecond); // until neighbour resolution is retried
}

ModelStats Model::RunScenario()
{
	while (stats_.operations < scenario_.operations)
		RunConnections();
	stats_.frames = network_.stats.frames;
	stats_.dropped = network_.stats.dropped;
	stats_.end_ns = network_.GetTimeNs();
	return stats_;
}

} // namespace

Scenario MakeRandomScenario(uint64_t seed)
{
	Random random(seed * 0x2545f4914f6cdd1d);
	const auto choose = [&](auto... values) {
		return std::array{ values... }[random.DrawBelow(sizeof...(values))];
	};
	Scenario scenario;

	scenario.seed = seed;
	if (random.DrawBool(0.8)) {
		scenario.faults.drop = choose(0.0, 0.001, 0.01, 0.01, 0.05, 0.2);
		scenario.faults.duplicate = choose(0.0, 0.01, 0.2);
		scenario.faults.reorder = choose(0.0, 0.0, 0.01, 0.1);
		scenario.faults.corrupt = choose(0.0, 0.0, 0.01);
		scenario.faults.max_extra_delay_ns = choose(3, 20, 500) * kUs;
	}
	scenario.fabric.delay_ns = choose(0, 1, 2, 2, 60) * kUs;
	if (random.DrawBool(0.2))
		scenario.fabric = { scenario.fabric.delay_ns, choose(5.0, 40.0),
				    choose(kInfinite, uint64_t{ 20000 }), choose(0U, 3000U),
				    20000 };
	scenario.mtu = choose(400, 1500, 1500, 4200);
	scenario.connection_count = choose(1, 1, 2, 4);
	scenario.depth = choose(2, 8, 32, 32, 64);
	scenario.ipv6 = random.DrawBool(0.25);
	scenario.two_lanes_of_one_device = random.DrawBool(0.15);
	scenario.psns_wrap = random.DrawBool(0.5);
	scenario.injects_faults = random.DrawBool(0.8);
	scenario.iwarp = random.DrawBool(0.25);
	scenario.library_memory =
		!scenario.iwarp && scenario.two_lanes_of_one_device && random.DrawBool(0.5);
	scenario.features = choose(0U, 0U, 1U, 2U, 2U, UINT32_MAX, UINT32_MAX);
	scenario.renegotiates = scenario.features != 0 && random.DrawBool(0.1);
	if (scenario.iwarp) {
		scenario.faults = {};
		scenario.ipv6 = scenario.two_lanes_of_one_device = scenario.psns_wrap = false;
		scenario.max_chunk_size = choose(0, 0, 100, 3000);
		scenario.stream_window = choose(1024, 20000, 1 << 20);
	}
	return scenario;
}

ModelStats RunModel(const Scenario &scenario)
{
	return Model(scenario).RunScenario();
}

} // namespace fixture
