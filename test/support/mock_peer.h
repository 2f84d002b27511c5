// SPDX-License-Identifier: BSD-3-Clause
// A host on the simulated network that sends only the frames that a test builds.
#pragma once

#include "support/queues.h"

namespace fixture
{

class MockPeer
{
public:
	static constexpr uint32_t kQpn = 0x123456;

	// Addresses its frames to `device`. Replies to ARP requests and neighbour solicitations.
	MockPeer(Network &network, EventLoop &loop, const Port &device);
	~MockPeer();

	// Encodes `packet` with the device as its destination. If `packet.qpn` is 0, uses `qpn`.
	Bytes BuildFrame(Packet packet) const;
	void SendPacket(const Packet &packet);
	void SendFrame(const Bytes &frame);

	// Sends an ARP request for the device, as a host does before its first IPv4 packet.
	void SendArpRequest();

	// Waits for the next RoCE packet. Throws if its ICRC is invalid.
	Packet ReceivePacket();

	// Runs the event loop for `duration_ns`, and dequeues all received packets.
	std::vector<Packet> ReceivePacketsFor(uint64_t duration_ns = 20 * kUs);

	// Moves `qp` to RTS with kQpn on this host as its destination, and sets `qpn` to its QPN.
	void ConnectQp(Qp &qp, rdmanic_roce_qp_attr attr = MakeRoceAttr());

	const in6_addr &GetIp() const;
	sockaddr_storage GetAddress(uint16_t udp_port = 0) const;

	Port &port;
	bool ipv6 = false;
	uint32_t qpn = 0;

private:
	void HandleFrame(const Bytes &frame);
	void HandleArpRequest(Bytes frame);
	void HandleSolicitation(const Bytes &frame);

	Network &network_;
	EventLoop &loop_;
	const Port &device_;
	std::deque<Packet> packets_;
};

} // namespace fixture
