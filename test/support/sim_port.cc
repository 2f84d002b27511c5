// SPDX-License-Identifier: BSD-3-Clause
// The `sim=` port driver: an Ethernet port with one queue, attached to a Network.
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <stdexcept>

#include "support/network.h"
#include "support/sim_clock.h"

extern "C" {
#include "error.h"
#include "port.h"
}

namespace fixture
{
namespace
{

constexpr uint32_t kDefaultMtu = 1500;
constexpr size_t kVlanTagLen = 4;

struct SimPort : ::port, port_queue {
	Network *network;
	SimClock sim_clock;
	Port *switch_port;
	size_t max_frame_len;
	Bytes transmit_buffers;
	std::array<Bytes, PORT_BURST> received;
	bool armed;
	bool woken;
};

std::map<std::string, std::pair<Network *, Port *>> &GetPortRegistry()
{
	static std::map<std::string, std::pair<Network *, Port *>> ports;

	return ports;
}

uint16_t ReceiveFrames(port_queue *queue, frame *frames, uint16_t n, uint64_t /*now_ns*/)
{
	auto *sim = static_cast<SimPort *>(queue);
	std::deque<Bytes> &arrived = sim->switch_port->rx_queue;
	uint16_t count = 0;

	for (; count < n && !arrived.empty(); arrived.pop_front()) {
		if (arrived.front().size() > sim->max_frame_len)
			continue;
		Bytes &bytes = sim->received.at(count) = std::move(arrived.front());

		frames[count].data = bytes.data();
		frames[count++].len = bytes.size();
	}
	return count;
}

uint16_t ReserveFrames(port_queue *queue, frame *frames, uint16_t n)
{
	auto *sim = static_cast<SimPort *>(queue);

	n = std::min<size_t>(n,
			     sim->network->GetTxFreeCount(*sim->switch_port, sim->max_frame_len));
	for (uint16_t i = 0; i < n; i++)
		frames[i].data = &sim->transmit_buffers.at(i * sim->max_frame_len);
	return n;
}

void TransmitFrames(port_queue *queue, const frame *frames, uint16_t n)
{
	auto *sim = static_cast<SimPort *>(queue);

	for (uint16_t i = 0; i < n; i++) {
		if (frames[i].len > sim->max_frame_len)
			throw std::length_error("the lane sent a frame longer than the MTU");
		sim->network->Transmit(*sim->switch_port,
				       Bytes(frames[i].data, frames[i].data + frames[i].len));
	}
}

uint64_t ArmQueue(port_queue *queue, uint64_t /*now_ns*/)
{
	auto *sim = static_cast<SimPort *>(queue);
	eventfd_t wakeup_count = 0;

	if (sim->woken)
		eventfd_read(sim->fd, &wakeup_count);
	sim->woken = false;
	sim->armed = true;
	return sim->switch_port->rx_queue.empty() ? TIMEOUT_INFINITE : 0;
}

void CloseQueue(port_queue *queue)
{
	Port *port = static_cast<SimPort *>(queue)->switch_port;

	port->on_receive = nullptr;
	port->rx_queue.clear();
	close(queue->fd);
}

const port_queue_ops queue_ops = {
	.receive = ReceiveFrames,
	.reserve = ReserveFrames,
	.transmit = TransmitFrames,
	.arm = ArmQueue,
	.close = CloseQueue,
};

int OpenQueue(struct port *base, const port_queue_config * /*config*/, port_queue **queue)
{
	auto *sim = static_cast<SimPort *>(base);

	sim->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (sim->fd < 0)
		return set_error(errno, "%s: eventfd() failed", sim->name);
	sim->switch_port->on_receive = [sim] {
		if (sim->armed)
			sim->woken = eventfd_write(sim->fd, 1) == 0;
		sim->armed = false;
	};
	*queue = sim;
	return 0;
}

void GetState(struct port *base, port_state *state)
{
	auto *sim = static_cast<SimPort *>(base);

	state->up = sim->switch_port->up;
	state->speed_mbps = static_cast<uint32_t>(sim->network->fabric.gbps * 1000);
}

const port_ops port_ops = {
	.queue_open = OpenQueue,
	.get_state = GetState,
	.close = [](struct port *base) { delete static_cast<SimPort *>(base); },
};

int OpenPort(const spec *parsed_spec, uint32_t mtu, struct port **opened)
{
	const auto found = GetPortRegistry().find(parsed_spec->target);

	if (found == GetPortRegistry().end())
		return set_error(ENODEV, "no simulated port is named '%s'", parsed_spec->target);
	auto *sim = new SimPort();

	std::tie(sim->network, sim->switch_port) = found->second;
	sim->port::ops = &port_ops;
	sim->kind = PORT_ETHERNET;
	sim->sim_clock.network = sim->network;
	sim->clock = &sim->sim_clock;
	std::snprintf(sim->name, sizeof(sim->name), "sim=%s", parsed_spec->target);
	std::copy(sim->switch_port->mac.begin(), sim->switch_port->mac.end(), sim->mac);
	sim->mtu = mtu != 0 ? mtu : kDefaultMtu;
	sim->disabled_features = ~sim->switch_port->features;
	sim->queue_count = 1;
	sim->port_queue::ops = &queue_ops;
	sim->route_epoch = 1;
	sim->max_frame_len = kEthernetLen + kVlanTagLen + sim->mtu;
	// Poison the buffers, to expose bytes that the lane sends without writing them.
	sim->transmit_buffers.assign(PORT_BURST * sim->max_frame_len, 0xa5);
	*opened = sim;
	return 0;
}

port_driver driver = {
	.kind = "sim",
	.usage = "sim=NAME,ip=ADDR/LEN",
	.ethernet = true,
	.open = OpenPort,
};

PORT_REGISTER_DRIVER(driver)

} // namespace

void RegisterSimPort(Network &network, Port &port)
{
	GetPortRegistry()[port.name] = { &network, &port };
}

void UnregisterSimPort(const Port &port)
{
	GetPortRegistry().erase(port.name);
}

} // namespace fixture
