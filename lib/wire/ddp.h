/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DDP (RFC 5041) and RDMAP (RFCs 5040 and 7306), which share one header. Offsets count from the
 * start of the FPDU, whose first word holds MPA's length and the control bits of both.
 */
#pragma once

#include "mpa.h"

constexpr uint64_t FPDU_SEGMENT_LEN = BITS(31, 16);
constexpr uint64_t DDP_TAGGED = BIT(15);
constexpr uint64_t DDP_LAST = BIT(14);
constexpr uint64_t DDP_VERSION = BITS(9, 8);
constexpr uint64_t RDMAP_VERSION = BITS(7, 6);
/* Between rdmanic peers only: the SEND's Invalidate STag field holds immediate data. */
constexpr uint64_t RDMAP_SEND_HAS_IMM = BIT(4);
constexpr uint64_t RDMAP_OPCODE = BITS(3, 0);

enum rdmap_opcode : uint8_t {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_SEND,
	RDMAP_SEND_INV,
	RDMAP_SEND_SOLICITED,
	RDMAP_SEND_SOLICITED_INV,
	RDMAP_TERMINATE,
	RDMAP_IMMEDIATE,
	RDMAP_IMMEDIATE_SOLICITED,
	RDMAP_ATOMIC_REQUEST,
	RDMAP_ATOMIC_RESPONSE,
};

/* Each queue has its own MSN, which starts at 1. */
enum ddp_queue : uint8_t {
	DDP_QUEUE_SEND,
	DDP_QUEUE_READ, /* also atomic requests */
	DDP_QUEUE_TERMINATE,
	DDP_QUEUE_ATOMIC_RESPONSE,
	DDP_QUEUES,
};

constexpr uint16_t IWARP_VERSION = 1;

constexpr uint16_t DDP_STAG_OFFSET =
	4; /* tagged: the sink STag; untagged: the STag to invalidate */
constexpr uint16_t TAGGED_ADDR_OFFSET = 8;
constexpr uint16_t TAGGED_HEADER_LEN = 16;
constexpr uint16_t UNTAGGED_QN_OFFSET = 8;
constexpr uint16_t UNTAGGED_MSN_OFFSET = 12;
constexpr uint16_t UNTAGGED_MO_OFFSET = 16;
constexpr uint16_t UNTAGGED_HEADER_LEN = 20;

constexpr uint16_t READ_REQUEST_LEN = 28;
/* RFC 7306, sections 5.2.1, 5.2.2 and 6.2. */
constexpr uint16_t ATOMIC_REQUEST_LEN = 52;
constexpr uint16_t ATOMIC_RESPONSE_LEN = 12;
constexpr uint16_t IMMEDIATE_LEN = 8;
constexpr uint16_t TERMINATE_LEN = 4; /* the terminated FPDU's headers may follow */

struct read_request {
	uint64_t sink_addr;
	uint64_t source_addr;
	uint32_t sink_key;
	uint32_t source_key;
	uint32_t length;
};

constexpr uint64_t ATOMIC_OPCODE = BITS(3, 0);

enum rdmap_atomic_opcode : uint8_t {
	RDMAP_ATOMIC_FETCH_ADD = 0,
	RDMAP_ATOMIC_CMP_SWAP = 2,
	RDMAP_ATOMIC_WRITE = 15, /* between rdmanic peers only */
};

struct rdmap_atomic {
	enum rdmap_atomic_opcode opcode;
	uint32_t id;
	uint32_t key;
	uint64_t addr;
	uint64_t operand;
	uint64_t operand_mask; /* for an addition, the top bit of each field */
	uint64_t compare;
	uint64_t compare_mask;
};

constexpr uint64_t TERMINATE_CAUSE = BITS(31, 16);
constexpr uint64_t TERMINATE_HAS_LENGTH = BIT(15);
constexpr uint64_t TERMINATE_HAS_DDP = BIT(14);
constexpr uint64_t TERMINATE_HAS_RDMAP = BIT(13);

/* Layer (4 bits), error type (4 bits) and error code (8 bits). */
enum terminate_cause : uint16_t {
	TERM_LOCAL_FAILURE = 0x0000,
	TERM_SOURCE_KEY = 0x0100,
	TERM_SOURCE_BOUNDS = 0x0101,
	TERM_ACCESS_RIGHTS = 0x0102,
	TERM_SOURCE_FOREIGN = 0x0103,
	TERM_CANNOT_INVALIDATE = 0x0109,
	TERM_RDMAP_VERSION = 0x0205,
	TERM_OPCODE = 0x0206,
	TERM_MISALIGNED = 0x0207, /* RFC 7306, section 8.2 */
	TERM_MALFORMED = 0x02ff,
	TERM_PLACEMENT_FAILURE = 0x1000,
	TERM_SINK_KEY = 0x1100,
	TERM_SINK_BOUNDS = 0x1101,
	TERM_SINK_FOREIGN = 0x1102,
	TERM_TAGGED_VERSION = 0x1104,
	TERM_QUEUE = 0x1201,
	TERM_NO_BUFFER = 0x1202,
	TERM_SEQUENCE = 0x1203,
	TERM_OFFSET = 0x1204,
	TERM_TOO_LONG = 0x1205,
	TERM_UNTAGGED_VERSION = 0x1206,
	TERM_CRC = 0x2002,
	TERM_INSUFFICIENT_IRD = 0x2006,
	TERM_NO_MATCHING_RTR = 0x2007,
};

static inline bool rdmap_is_tagged(enum rdmap_opcode opcode)
{
	return opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE;
}

static inline uint32_t ddp_get_header_len(bool tagged)
{
	return tagged ? TAGGED_HEADER_LEN : UNTAGGED_HEADER_LEN;
}

static inline enum ddp_queue rdmap_get_queue(enum rdmap_opcode opcode)
{
	if (opcode == RDMAP_READ_REQUEST || opcode == RDMAP_ATOMIC_REQUEST)
		return DDP_QUEUE_READ;
	return opcode == RDMAP_ATOMIC_RESPONSE ? DDP_QUEUE_ATOMIC_RESPONSE : DDP_QUEUE_SEND;
}

/* These return the position after the header. */
static inline uint8_t *put_ddp_control(uint8_t *pos, enum rdmap_opcode opcode, uint32_t payload_len,
				       bool last)
{
	bool tagged = rdmap_is_tagged(opcode);
	uint32_t segment_len = ddp_get_header_len(tagged) - MPA_LENGTH_LEN + payload_len;

	return put_be32(pos,
			(uint32_t)(field_prep(FPDU_SEGMENT_LEN, segment_len) |
				   field_prep(DDP_TAGGED, tagged) | field_prep(DDP_LAST, last) |
				   field_prep(DDP_VERSION, IWARP_VERSION) |
				   field_prep(RDMAP_VERSION, IWARP_VERSION) | opcode));
}

static inline uint8_t *put_tagged(uint8_t *pos, uint32_t key, uint64_t addr)
{
	return put_be64(put_be32(pos, key), addr);
}

static inline uint8_t *put_untagged(uint8_t *pos, uint32_t key, enum ddp_queue queue, uint32_t msn,
				    uint32_t offset)
{
	return put_be32(put_be32(put_be32(put_be32(pos, key), queue), msn), offset);
}

static inline uint8_t *put_read_request(uint8_t *pos, const struct read_request *read)
{
	pos = put_be32(put_tagged(pos, read->sink_key, read->sink_addr), read->length);
	return put_tagged(pos, read->source_key, read->source_addr);
}

static inline struct read_request get_read_request(const uint8_t *pos)
{
	struct read_request read = { .sink_addr = get_be64(pos + 4),
				     .source_addr = get_be64(pos + 20),
				     .sink_key = get_be32(pos),
				     .source_key = get_be32(pos + 16),
				     .length = get_be32(pos + 12) };

	return read;
}

static inline uint8_t *put_atomic_request(uint8_t *pos, const struct rdmap_atomic *atomic)
{
	pos = put_tagged(put_be32(put_be32(pos, atomic->opcode), atomic->id), atomic->key,
			 atomic->addr);
	pos = put_be64(put_be64(pos, atomic->operand), atomic->operand_mask);
	return put_be64(put_be64(pos, atomic->compare), atomic->compare_mask);
}

static inline struct rdmap_atomic get_atomic_request(const uint8_t *pos)
{
	struct rdmap_atomic atomic = {
		.opcode = (enum rdmap_atomic_opcode)field_get(ATOMIC_OPCODE, get_be32(pos)),
		.id = get_be32(pos + 4),
		.key = get_be32(pos + 8),
		.addr = get_be64(pos + 12),
		.operand = get_be64(pos + 20),
		.operand_mask = get_be64(pos + 28),
		.compare = get_be64(pos + 36),
		.compare_mask = get_be64(pos + 44),
	};

	return atomic;
}
