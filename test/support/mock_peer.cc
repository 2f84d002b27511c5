// SPDX-License-Identifier: BSD-3-Clause
#include "support/mock_peer.h"

#include <algorithm>
#include <stdexcept>

extern "C" {
#include "ipaddr.h"
}

namespace fixture
{

MockPeer::MockPeer(Network &network, EventLoop &loop, const Port &device)
    : port(network.AddPort()), network_(network), loop_(loop), device_(device)
{
	port.on_receive = [this] {
		HandleFrame(port.rx_queue.front());
		port.rx_queue.pop_front();
	};
}

MockPeer::~MockPeer()
{
	port.on_receive = nullptr;
}

void MockPeer::HandleFrame(const Bytes &frame)
{
	const uint64_t ether_type = GetBigEndian(&frame[12], 2);

	if (std::optional<Packet> packet = DecodeFrame(frame)) {
		packet->sent_ns = network_.GetTimeNs() - network_.fabric.delay_ns;
		packets_.push_back(*packet);
	} else if (ether_type == 0x0806) {
		HandleArpRequest(frame);
	} else if (ether_type == 0x86dd && frame.size() >= 78 && frame[20] == IPPROTO_ICMPV6) {
		HandleSolicitation(frame);
	}
}

void MockPeer::SendArpRequest()
{
	Bytes frame(kEthernetLen + 28);
	uint8_t *arp = &frame[kEthernetLen];

	std::fill_n(frame.begin(), 6, 0xff);
	std::ranges::copy(port.mac, &frame[6]);
	PutBigEndian(&frame[12], 2, 0x0806);
	PutBigEndian(arp, 8, 0x0001080006040001);
	std::ranges::copy(port.mac, arp + 8);
	memcpy(arp + 14, &port.ipv4.s6_addr[12], 4);
	memcpy(arp + 24, &device_.ipv4.s6_addr[12], 4);
	SendFrame(frame);
}

void MockPeer::HandleArpRequest(Bytes frame)
{
	uint8_t *arp = &frame[kEthernetLen];

	if (GetBigEndian(arp + 6, 2) != 1 || memcmp(arp + 24, &port.ipv4.s6_addr[12], 4) != 0)
		return;
	PutBigEndian(arp + 6, 2, 2);
	std::swap_ranges(arp + 8, arp + 18, arp + 18);
	std::ranges::copy(port.mac, arp + 8);
	std::copy_n(arp + 18, 6, &frame[0]);
	std::copy_n(arp + 8, 6, &frame[6]);
	SendFrame(frame);
}

void MockPeer::HandleSolicitation(const Bytes &frame)
{
	const uint8_t *source_ip = &frame[kEthernetLen + 8];
	const uint8_t *icmp = &frame[kEthernetLen + 40];

	if (icmp[0] != 135 || memcmp(icmp + 8, &port.ipv6, 16) != 0)
		return;
	Bytes reply(kEthernetLen + 40 + 32);
	uint8_t *ip = &reply[kEthernetLen];

	std::copy_n(&frame[6], 6, &reply[0]);
	std::ranges::copy(port.mac, &reply[6]);
	PutBigEndian(&reply[12], 2, 0x86dd);
	memcpy(ip + 8, &port.ipv6, 16);
	memcpy(ip + 24, source_ip, 16);
	PutBigEndian(ip + 40, 8, 0x8800000060000000); // advertisement; Solicited and Override flags
	memcpy(ip + 48, &port.ipv6, 16);
	PutBigEndian(ip + 64, 2, 0x0201);
	std::ranges::copy(port.mac, ip + 66);
	// While the checksum is computed, the first word holds the pseudo-header's length and next
	// header.
	PutBigEndian(ip, 4, 32 << 16 | IPPROTO_ICMPV6);
	PutBigEndian(ip + 42, 2, ComputeInetChecksum(ip, 40 + 32));
	PutBigEndian(ip, 8, 0x6000000000203aff);
	SendFrame(reply);
}

const in6_addr &MockPeer::GetIp() const
{
	return ipv6 ? port.ipv6 : port.ipv4;
}

sockaddr_storage MockPeer::GetAddress(uint16_t udp_port) const
{
	sockaddr_storage address;

	ip_to_sockaddr(&GetIp(), udp_port, &address);
	return address;
}

Bytes MockPeer::BuildFrame(Packet packet) const
{
	packet.src_mac = port.mac;
	packet.dst_mac = device_.mac;
	if (IN6_IS_ADDR_UNSPECIFIED(&packet.src_ip))
		packet.src_ip = GetIp();
	packet.dst_ip = ipv6 ? device_.ipv6 : device_.ipv4;
	if (packet.qpn == 0)
		packet.qpn = qpn;
	return EncodeFrame(packet);
}

void MockPeer::SendPacket(const Packet &packet)
{
	SendFrame(BuildFrame(packet));
}

void MockPeer::SendFrame(const Bytes &frame)
{
	network_.Transmit(port, frame);
}

Packet MockPeer::ReceivePacket()
{
	loop_.WaitUntil([this] { return !packets_.empty(); }, "a packet");
	Packet packet = packets_.front();

	packets_.pop_front();
	if (!packet.icrc_ok)
		throw std::runtime_error("the packet with PSN " + std::to_string(packet.psn) +
					 " has an invalid ICRC");
	return packet;
}

std::vector<Packet> MockPeer::ReceivePacketsFor(uint64_t duration_ns)
{
	std::vector<Packet> packets;

	loop_.RunFor(duration_ns);
	while (!packets_.empty())
		packets.push_back(ReceivePacket());
	return packets;
}

void MockPeer::ConnectQp(Qp &qp, rdmanic_roce_qp_attr attr)
{
	const rdmanic_ah_attr path = qp.node.MakeAhAttr(GetAddress());

	attr.ah.dgid = path.dgid;
	attr.ah.sgid_index = path.sgid_index;
	attr.dest_qpn = kQpn;
	ActivateQp(qp, attr);
	qpn = qp.GetQpn();
}

} // namespace fixture
