// SPDX-License-Identifier: BSD-3-Clause
#include "support/packet.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace fixture
{
namespace
{

constexpr size_t kUdpLen = 8;
constexpr size_t kBthLen = 12;
constexpr size_t kIcrcLen = 4;

size_t GetIpOffset(const Bytes &frame)
{
	return kEthernetLen + (GetBigEndian(&frame[12], 2) == 0x8100 ? 4 : 0);
}

bool IsV4(const uint8_t *ip)
{
	return ip[0] >> 4 == 4;
}

size_t GetIpHeaderLen(const uint8_t *ip)
{
	return IsV4(ip) ? 20 : 40;
}

void SetV4Checksum(uint8_t *ip)
{
	PutBigEndian(ip + 10, 2, 0);
	PutBigEndian(ip + 10, 2, ComputeInetChecksum(ip, 20));
}

// `len` counts from the start of the IP header through the last pad byte.
uint32_t ComputeIcrc(const uint8_t *ip, size_t len)
{
	Bytes covered(8 + len, 0xff);
	uint8_t *copy = &covered[8];
	uint8_t *udp = copy + GetIpHeaderLen(ip);

	std::memcpy(copy, ip, len);
	if (IsV4(ip)) {
		copy[1] = copy[8] = copy[10] = copy[11] = 0xff;
	} else {
		copy[0] |= 0x0f;
		copy[1] = copy[2] = copy[3] = copy[7] = 0xff;
	}
	udp[6] = udp[7] = udp[kUdpLen + 4] = 0xff;
	return crc32_gzip_refl(0, covered.data(), covered.size());
}

// Calls `visit(member, length)` for each field after the BTH, in wire order.
template <typename P, typename Visitor> void ForEachExtension(P &packet, Visitor visit)
{
	const uint8_t op = packet.opcode & 0x1f;
	const auto is_any_of = [op](std::initializer_list<uint8_t> ops) {
		return std::ranges::contains(ops, op);
	};

	if (packet.opcode == kCnp)
		return;
	if (packet.opcode == kUdSend || packet.opcode == kUdSendImm) {
		visit(packet.qkey, 4);
		visit(packet.src_qpn, 4);
	}
	if (is_any_of({ kWriteFirst, kWriteOnly, kWriteOnlyImm, kReadRequest, kAtomicWrite })) {
		visit(packet.addr, 8);
		visit(packet.rkey, 4);
		visit(packet.dma_len, 4);
	}
	if (is_any_of({ kCmpSwap, kFetchAdd })) {
		visit(packet.addr, 8);
		visit(packet.rkey, 4);
		visit(packet.operand, 8);
		visit(packet.compare, 8);
	}
	if (is_any_of({ kReadFirst, kReadLast, kReadOnly, kAck, kAtomicAck })) {
		visit(packet.syndrome, 1);
		visit(packet.msn, 3);
	}
	if (op == kAtomicAck)
		visit(packet.operand, 8);
	if (is_any_of({ kSendLastImm, kSendOnlyImm, kWriteLastImm, kWriteOnlyImm, kSendLastInv,
			kSendOnlyInv }))
		visit(packet.imm, 4);
}

void AppendBigEndian(Bytes &bytes, uint64_t value, size_t len)
{
	bytes.resize(bytes.size() + len);
	PutBigEndian(&bytes[bytes.size() - len], len, value);
}

Bytes EncodeTransport(const Packet &packet)
{
	const size_t pad = -packet.payload.size() & 3;
	Bytes out = { packet.opcode };

	AppendBigEndian(out,
			(packet.solicited ? 0x80 : 0) | (packet.migrated ? 0x40 : 0) | pad << 4, 1);
	AppendBigEndian(out, packet.pkey, 2);
	AppendBigEndian(out, packet.becn ? 0x40 : 0, 1);
	AppendBigEndian(out, packet.qpn, 3);
	AppendBigEndian(out, packet.ack_request ? 0x80 : 0, 1);
	AppendBigEndian(out, packet.psn & kPsnMask, 3);
	ForEachExtension(packet,
			 [&](uint64_t value, size_t len) { AppendBigEndian(out, value, len); });
	out.append_range(packet.payload);
	out.resize(out.size() + pad);
	return out;
}

void DecodeIp(const uint8_t *ip, Packet &packet)
{
	if (IsV4(ip)) {
		packet.tos = ip[1];
		packet.ip_id = GetBigEndian(ip + 4, 2);
		packet.ttl = ip[8];
		packet.src_ip.s6_addr16[5] = packet.dst_ip.s6_addr16[5] = 0xffff;
		std::memcpy(&packet.src_ip.s6_addr[12], ip + 12, 4);
		std::memcpy(&packet.dst_ip.s6_addr[12], ip + 16, 4);
	} else {
		packet.tos = GetBigEndian(ip, 2) >> 4 & 0xff;
		packet.flow_label = GetBigEndian(ip, 4) & 0xfffff;
		packet.ttl = ip[7];
		std::memcpy(&packet.src_ip, ip + 8, 16);
		std::memcpy(&packet.dst_ip, ip + 24, 16);
	}
}

} // namespace

uint64_t GetBigEndian(const uint8_t *pos, size_t len)
{
	uint64_t value = 0;

	for (size_t i = 0; i < len; i++)
		value = value << 8 | pos[i];
	return value;
}

void PutBigEndian(uint8_t *pos, size_t len, uint64_t value)
{
	for (size_t i = len; i-- > 0; value >>= 8)
		pos[i] = value & 0xff;
}

uint16_t ComputeInetChecksum(const uint8_t *data, size_t len)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < len; i++)
		sum += i % 2 == 0 ? data[i] << 8 : data[i];
	while (sum > 0xffff)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum & 0xffff;
}

size_t GetBthOffset(const Bytes &frame)
{
	if (frame.size() < kEthernetLen + 20 + kUdpLen + kBthLen + kIcrcLen)
		return 0;
	const size_t ip = GetIpOffset(frame);
	const uint64_t type = GetBigEndian(&frame[ip - 2], 2);
	const size_t udp = ip + GetIpHeaderLen(&frame[ip]);

	if ((type != 0x0800 && type != 0x86dd) || frame.size() < udp + kUdpLen + kBthLen ||
	    frame[ip + (type == 0x0800 ? 9 : 6)] != IPPROTO_UDP ||
	    GetBigEndian(&frame[udp + 2], 2) != 4791)
		return 0;
	return udp + kUdpLen;
}

bool MarkCongested(Bytes &frame)
{
	if (GetBthOffset(frame) == 0)
		return false;
	uint8_t *ip = &frame[GetIpOffset(frame)];
	const uint8_t ecn = IsV4(ip) ? 0x03 : 0x30;

	if ((ip[1] & ecn) == 0)
		return false;
	ip[1] |= ecn;
	if (IsV4(ip))
		SetV4Checksum(ip);
	return true;
}

Bytes EncodeFrame(const Packet &packet)
{
	const bool v4 = IN6_IS_ADDR_V4MAPPED(&packet.dst_ip);
	const Bytes transport = EncodeTransport(packet);
	const size_t udp_len = kUdpLen + transport.size() + kIcrcLen;
	Bytes frame(packet.dst_mac.begin(), packet.dst_mac.end());

	frame.append_range(packet.src_mac);
	AppendBigEndian(frame, v4 ? 0x0800 : 0x86dd, 2);
	if (v4) {
		AppendBigEndian(frame, 0x4500U | packet.tos, 2);
		AppendBigEndian(frame, 20 + udp_len, 2);
		AppendBigEndian(frame, packet.ip_id, 2);
		AppendBigEndian(frame, 0x4000, 2); // do not fragment
		AppendBigEndian(frame, packet.ttl << 8 | IPPROTO_UDP, 2);
		AppendBigEndian(frame, 0, 2);
	} else {
		AppendBigEndian(frame, 6U << 28 | packet.tos << 20 | packet.flow_label, 4);
		AppendBigEndian(frame, udp_len, 2);
		AppendBigEndian(frame, IPPROTO_UDP << 8 | packet.ttl, 2);
	}
	for (const in6_addr *ip : { &packet.src_ip, &packet.dst_ip })
		frame.insert(frame.end(), ip->s6_addr + (v4 ? 12 : 0), ip->s6_addr + 16);
	if (v4)
		SetV4Checksum(&frame[kEthernetLen]);
	AppendBigEndian(frame, packet.src_port, 2);
	AppendBigEndian(frame, packet.dst_port, 2);
	AppendBigEndian(frame, udp_len, 2);
	AppendBigEndian(frame, 0, 2);
	frame.append_range(transport);
	AppendBigEndian(
		frame,
		std::byteswap(ComputeIcrc(&frame[kEthernetLen], frame.size() - kEthernetLen)),
		kIcrcLen);
	return frame;
}

std::optional<Packet> DecodeFrame(const Bytes &frame)
{
	const size_t offset = GetBthOffset(frame);

	if (offset == 0)
		return std::nullopt;
	const uint8_t *ip = &frame[GetIpOffset(frame)];
	const uint8_t *bth = &frame[offset];
	const uint8_t *udp = bth - kUdpLen;
	const size_t udp_len = GetBigEndian(udp + 4, 2);
	const size_t pad = bth[1] >> 4 & 3;
	size_t overhead = kUdpLen + kBthLen + pad + kIcrcLen;
	Packet packet;

	packet.opcode = bth[0];
	ForEachExtension(packet, [&](auto &, size_t len) { overhead += len; });
	if (udp_len < overhead || offset - kUdpLen + udp_len > frame.size())
		return std::nullopt;
	const uint8_t *icrc = udp + udp_len - kIcrcLen;
	const uint8_t *pos = bth + kBthLen;

	std::copy_n(frame.begin(), 6, packet.dst_mac.begin());
	std::copy_n(frame.begin() + 6, 6, packet.src_mac.begin());
	DecodeIp(ip, packet);
	packet.src_port = GetBigEndian(udp, 2);
	packet.solicited = (bth[1] & 0x80) != 0;
	packet.migrated = (bth[1] & 0x40) != 0;
	packet.pkey = GetBigEndian(bth + 2, 2);
	packet.becn = (bth[4] & 0x40) != 0;
	packet.qpn = GetBigEndian(bth + 5, 3);
	packet.ack_request = (bth[8] & 0x80) != 0;
	packet.psn = GetBigEndian(bth + 9, 3);
	ForEachExtension(packet, [&](auto &value, size_t len) {
		value = GetBigEndian(pos, len);
		pos += len;
	});
	packet.payload.assign(pos, icrc - pad);
	packet.pad.assign(icrc - pad, icrc);
	packet.icrc_ok =
		std::byteswap<uint32_t>(GetBigEndian(icrc, kIcrcLen)) == ComputeIcrc(ip, icrc - ip);
	return packet;
}

} // namespace fixture
