/* SPDX-License-Identifier: BSD-3-Clause */
/* The formats that two rdmanic peers negotiate. docs/extensions.md specifies them. */
#pragma once

#include "bth.h"

enum peer_feature : uint32_t {
	PEER_FEATURE_PACKING = 1 << 0,
	PEER_FEATURE_SELECTIVE_REPEAT = 1 << 1,
	PEER_FEATURE_KEEPALIVE = 1 << 2,
};

constexpr uint32_t PEER_FEATURES_SUPPORTED = PEER_FEATURE_PACKING | PEER_FEATURE_SELECTIVE_REPEAT;

/*
 * A probe and its answer are vendor-class MADs with the method Send, to which a stack without an
 * agent for the class does not reply (generate_unmatched_resp() in Linux's core/mad.c).
 */
constexpr uint32_t PROBE_MAD_PREFIX = 0x010e0103; /* base version, class, class version, method */
constexpr uint64_t PROBE_MAGIC = 0x72646d616e696300; /* "rdmanic" */

enum peer_probe_type : uint16_t {
	PROBE_REQUEST = 1,
	PROBE_ANSWER = 2,
};

/* Byte offsets in the MAD. The slots are where a CM MAD has them, so steering treats both alike. */
enum probe_offset : uint8_t {
	PROBE_COOKIE_OFFSET = 8,
	PROBE_TYPE_OFFSET = 16,
	PROBE_SERIAL_OFFSET = 20,
	PROBE_SRC_SLOT_OFFSET = 24,
	PROBE_DST_SLOT_OFFSET = 28,
	PROBE_MAGIC_OFFSET = 32,
	PROBE_INCARNATION_OFFSET = 40,
	PROBE_FEATURES_OFFSET = 48,
	PROBE_RX_BUFFER_OFFSET = 52,
	PROBE_MAX_MTU_OFFSET = 56,
	PROBE_TESTED_MTU_OFFSET = 58,
};

static inline bool mad_is_probe(const uint8_t *mad)
{
	return get_be32(mad) == PROBE_MAD_PREFIX &&
	       get_be64(mad + PROBE_MAGIC_OFFSET) == PROBE_MAGIC;
}

/*
 * A packed datagram is a header, a part of a sequence of records, and a CRC-32 of both. The header
 * begins as a BTH does, up to the destination's slot.
 */
constexpr uint8_t OPCODE_PACKED = 0xc0;
constexpr uint16_t PACKED_CONTINUATION_OFFSET = 6;
constexpr uint16_t PACKED_SEQUENCE_OFFSET = 8;
constexpr uint16_t PACKED_HEADER_LEN = 16;
constexpr uint16_t PACKED_CRC_LEN = 4;
constexpr uint16_t PACKED_OVERHEAD = PACKED_HEADER_LEN + PACKED_CRC_LEN;
/* The limits of a full datagram, with its IP and UDP headers. */
constexpr uint16_t PACKED_MTU_MIN = 512;
constexpr uint16_t PACKED_MTU_MAX = 9000;

/* A record is a 16-bit length, two reserved bytes, and a packet without an ICRC. */
constexpr uint16_t PACKED_RECORD_HEADER_LEN = 4;
constexpr uint16_t PACKED_RECORD_MAX = PACKED_RECORD_HEADER_LEN + TRANSPORT_HEADERS_MAX + 4096;

/* A port neither writes nor verifies the last 4 bytes of a packed datagram, which are no ICRC. */
static inline bool packet_is_packed(const uint8_t *packet)
{
	return packet[0] == OPCODE_PACKED;
}

/* `continuation_len` is the number of bytes that complete the previous datagram's last record. */
static inline uint8_t *put_packed_header(uint8_t *pos, uint8_t slot, uint32_t continuation_len,
					 uint64_t sequence)
{
	pos = put_be64(pos,
		       bth_make_template(OPCODE_PACKED, (uint32_t)slot << 16) | continuation_len);
	return put_be64(pos, sequence);
}

static inline uint8_t *put_packed_record_header(uint8_t *pos, uint32_t packet_len)
{
	return put_be32(pos, packet_len << 16);
}

/* The length of the record at `record`, with its header. */
static inline uint32_t packed_record_get_len(const uint8_t *record)
{
	return PACKED_RECORD_HEADER_LEN + get_be16(record);
}
