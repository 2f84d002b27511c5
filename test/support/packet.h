// SPDX-License-Identifier: BSD-3-Clause
// A RoCEv2 frame encoder and decoder. It shares no code with lib/wire, so that an error there is
// not mirrored in the tests.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace fixture
{

using Bytes = std::vector<uint8_t>;
using Mac = std::array<uint8_t, 6>;

enum Opcode : uint8_t {
	kSendFirst = 0x00,
	kSendMiddle = 0x01,
	kSendLast = 0x02,
	kSendLastImm = 0x03,
	kSendOnly = 0x04,
	kSendOnlyImm = 0x05,
	kWriteFirst = 0x06,
	kWriteMiddle = 0x07,
	kWriteLast = 0x08,
	kWriteLastImm = 0x09,
	kWriteOnly = 0x0a,
	kWriteOnlyImm = 0x0b,
	kReadRequest = 0x0c,
	kReadFirst = 0x0d,
	kReadMiddle = 0x0e,
	kReadLast = 0x0f,
	kReadOnly = 0x10,
	kAck = 0x11,
	kAtomicAck = 0x12,
	kCmpSwap = 0x13,
	kFetchAdd = 0x14,
	kSendLastInv = 0x16,
	kSendOnlyInv = 0x17,
	kAtomicWrite = 0x1d,
	kUc = 0x20, // add a SEND or WRITE opcode
	kUdSend = 0x64,
	kUdSendImm = 0x65,
	kCnp = 0x81,
};

enum Syndrome : uint8_t {
	kAckNoCredits = 0x1f,
	kNakRnr = 0x20, // add the timer code
	kNakSequence = 0x60,
	kNakInvalid = 0x61,
	kNakAccess = 0x62,
	kNakOperation = 0x63,
};

constexpr uint32_t kPsnMask = 0xffffff;
constexpr size_t kEthernetLen = 14;

struct Packet {
	uint8_t opcode = 0;
	uint32_t psn = 0;
	Bytes payload;

	uint32_t qpn = 0;
	bool ack_request = false;
	bool solicited = false;
	bool migrated = true;
	bool becn = false;
	uint16_t pkey = 0xffff;

	// Extension header fields. The opcode determines which are present.
	uint64_t addr = 0;
	uint32_t rkey = 0;
	uint32_t dma_len = 0;
	uint64_t operand = 0; // or the original value in an atomic ACK
	uint64_t compare = 0;
	uint8_t syndrome = kAckNoCredits;
	uint32_t msn = 0;
	uint32_t imm = 0; // decoded as big-endian; or the rkey to invalidate
	uint32_t qkey = 0;
	uint32_t src_qpn = 0;

	Mac dst_mac{};
	Mac src_mac{};
	in6_addr src_ip{}; // IPv4 addresses are IPv4-mapped
	in6_addr dst_ip{};
	uint8_t tos = 0;
	uint8_t ttl = 64;
	uint32_t flow_label = 0;
	uint16_t ip_id = 0;
	uint16_t src_port = 0xc123;
	uint16_t dst_port = 4791;

	// Set only on received or recorded packets.
	Bytes pad;
	bool icrc_ok = false;
	uint64_t sent_ns = 0; // time of transmission
};

uint64_t GetBigEndian(const uint8_t *pos, size_t len);
void PutBigEndian(uint8_t *pos, size_t len, uint64_t value);

// Returns the ones' complement checksum, which is 0 over a valid header.
uint16_t ComputeInetChecksum(const uint8_t *data, size_t len);

// Returns the offset of the BTH, or 0 if `frame` is not a UDP datagram to port 4791.
size_t GetBthOffset(const Bytes &frame);

// Sets the ECN field to CE. Returns false unless `frame` is an ECN-capable RoCE frame.
bool MarkCongested(Bytes &frame);

Bytes EncodeFrame(const Packet &packet);
std::optional<Packet> DecodeFrame(const Bytes &frame);

} // namespace fixture
