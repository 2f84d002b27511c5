/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The InfiniBand transport headers of RoCEv2: the BTH and its extensions. The layouts agree with
 * Linux's drivers/infiniband/sw/rxe/rxe_hdr.h.
 */
#pragma once

#include "bytes.h"

constexpr uint16_t BTH_LEN = 12;
constexpr uint16_t BTH_SLOT_OFFSET = 5; /* the top byte of the QP number */
constexpr uint16_t RETH_LEN = 16;
constexpr uint16_t AETH_LEN = 4;
constexpr uint16_t DETH_LEN = 8;
constexpr uint16_t IMM_LEN = 4; /* also the IETH */
constexpr uint16_t ATOMIC_ETH_LEN = 28;
constexpr uint16_t ATOMIC_LEN = 8;
constexpr uint16_t CNP_RESERVED_LEN = 16;
constexpr uint16_t TRANSPORT_HEADERS_MAX = BTH_LEN + ATOMIC_ETH_LEN;
constexpr uint16_t PAD_MAX = 3;
constexpr uint16_t PKEY_DEFAULT = 0xffff;
constexpr uint16_t GSI_QPN = 1;

constexpr uint32_t GSI_QKEY = 0x80010000;

/* Bytes 0 to 7 of the BTH, as one big-endian integer. */
constexpr uint64_t BTH_OPCODE = BITS(63, 56);
constexpr uint64_t BTH_SOLICITED = BIT(55);
constexpr uint64_t BTH_MIGRATED = BIT(54);
constexpr uint64_t BTH_PAD = BITS(53, 52);
constexpr uint64_t BTH_VERSION = BITS(51, 48);
constexpr uint64_t BTH_PKEY = BITS(47, 32);
constexpr uint64_t BTH_PKEY_FULL_MEMBER = BIT(47);
constexpr uint64_t BTH_BECN = BIT(30);
constexpr uint64_t BTH_QPN = BITS(23, 0);
/* Bytes 8 to 11. */
constexpr uint64_t BTH_ACK_REQUEST = BIT(31);
constexpr uint64_t BTH_PSN = BITS(23, 0);

constexpr uint64_t AETH_SYNDROME = BITS(31, 24);
constexpr uint64_t AETH_MSN = BITS(23, 0);
constexpr uint64_t SYNDROME_KIND = BITS(6, 5);
constexpr uint64_t SYNDROME_VALUE = BITS(4, 0);

enum syndrome : uint8_t {
	SYNDROME_ACK = 0x00,
	SYNDROME_ACK_NO_CREDITS = 0x1f, /* no credit count; a count of 0 would stall an adapter */
	SYNDROME_RNR = 0x20,
	SYNDROME_SEQUENCE = 0x60,
	SYNDROME_INVALID_REQUEST = 0x61,
	SYNDROME_ACCESS = 0x62,
	SYNDROME_OPERATION = 0x63,
};

/* An opcode is a transport service ORed with an operation. */
constexpr uint64_t OPCODE_SERVICE = BITS(7, 5);

enum opcode : uint8_t {
	OPCODE_RC = 0x00,
	OPCODE_UC = 0x20,
	OPCODE_UD = 0x60,

	OPCODE_SEND_FIRST = 0x00,
	OPCODE_SEND_MIDDLE = 0x01,
	OPCODE_SEND_LAST = 0x02,
	OPCODE_SEND_LAST_IMM = 0x03,
	OPCODE_SEND_ONLY = 0x04,
	OPCODE_SEND_ONLY_IMM = 0x05,
	OPCODE_WRITE_FIRST = 0x06,
	OPCODE_WRITE_MIDDLE = 0x07,
	OPCODE_WRITE_LAST = 0x08,
	OPCODE_WRITE_LAST_IMM = 0x09,
	OPCODE_WRITE_ONLY = 0x0a,
	OPCODE_WRITE_ONLY_IMM = 0x0b,
	OPCODE_READ_REQUEST = 0x0c,
	OPCODE_READ_FIRST = 0x0d,
	OPCODE_READ_MIDDLE = 0x0e,
	OPCODE_READ_LAST = 0x0f,
	OPCODE_READ_ONLY = 0x10,
	OPCODE_ACK = 0x11,
	OPCODE_ATOMIC_ACK = 0x12,
	OPCODE_CMP_SWAP = 0x13,
	OPCODE_FETCH_ADD = 0x14,
	OPCODE_SEND_LAST_INV = 0x16,
	OPCODE_SEND_ONLY_INV = 0x17,
	OPCODE_ATOMIC_WRITE = 0x1d,

	OPCODE_CNP = 0x81,

	/* Manufacturer opcodes, for selective repeat (sack.h). */
	OPCODE_SACK = 0xc8,
	OPCODE_SACK_REQUEST = 0xc9,
	OPCODE_READ_RETRY = 0xca,
};

enum packet_kind : uint8_t {
	PACKET_UNKNOWN,
	PACKET_SEND,
	PACKET_WRITE,
	PACKET_READ,
	PACKET_ATOMIC,
	PACKET_ATOMIC_WRITE,
	/* Responses, from here to PACKET_ATOMIC_ACK. */
	PACKET_READ_RESPONSE,
	PACKET_ACK,
	PACKET_SACK,
	PACKET_ATOMIC_ACK,
	PACKET_CNP,
	PACKET_SACK_REQUEST,
};

enum opcode_flag : uint16_t {
	IS_FIRST = 1 << 0,
	IS_LAST = 1 << 1,
	IS_ONLY = IS_FIRST | IS_LAST,
	HAS_PAYLOAD = 1 << 2,
	/* In the order in which they follow the BTH. */
	HAS_DETH = 1 << 3,
	HAS_RETH = 1 << 4,
	HAS_ATOMIC_ETH = 1 << 5,
	HAS_AETH = 1 << 6,
	HAS_ATOMIC_ACK = 1 << 7,
	HAS_IMM = 1 << 8,
	HAS_IETH = 1 << 9,
	HAS_EXTENSION = HAS_DETH | HAS_RETH | HAS_ATOMIC_ETH | HAS_AETH | HAS_IMM | HAS_IETH,
};

struct opcode_info {
	enum packet_kind kind;
	uint8_t header_len;
	uint16_t flags;
};

extern const struct opcode_info opcode_table[256];

/* A copy of a packet's headers. Only the fields of the headers in `op.flags` are set. */
struct packet {
	uint64_t bth;
	uint32_t psn_word;
	struct opcode_info op;
	const uint8_t *payload;
	uint32_t payload_len;
	uint32_t imm; /* in network byte order; or the IETH's rkey, in host byte order */
	uint64_t addr;
	uint32_t rkey;
	uint32_t dma_len;
	uint64_t operand; /* or the original value in an atomic ACK */
	uint64_t compare;
	uint32_t aeth;
	uint32_t qkey;
	uint32_t src_qpn;
};

enum packet_status : uint8_t {
	PACKET_OK,
	PACKET_TRUNCATED,
	PACKET_BAD_HEADER,
	PACKET_BAD_PKEY,
};

static inline uint8_t packet_get_opcode(const struct packet *packet)
{
	return (uint8_t)field_get(BTH_OPCODE, packet->bth);
}

static inline uint32_t packet_get_qpn(const struct packet *packet)
{
	return (uint32_t)field_get(BTH_QPN, packet->bth);
}

/* Returns whether `kind` is a request that needs no action by the responder's application. */
static inline bool packet_kind_is_one_sided(uint8_t kind)
{
	return kind >= PACKET_WRITE && kind <= PACKET_ATOMIC_WRITE;
}

static inline bool packet_is_response(const struct packet *packet)
{
	return packet->op.kind >= PACKET_READ_RESPONSE && packet->op.kind <= PACKET_ATOMIC_ACK;
}

/*
 * Returns the 32-bit PSN nearest to `reference_psn` that has the packet's low 24 bits. PSNs are 32
 * bits wide internally, so that a 2 GiB message cannot span half their range.
 */
static inline uint32_t packet_extend_psn(const struct packet *packet, uint32_t reference_psn)
{
	return reference_psn + (uint32_t)((int32_t)((packet->psn_word - reference_psn) << 8) >> 8);
}

static inline uint32_t bth_get_pad_len(uint32_t payload_len)
{
	return -payload_len & PAD_MAX;
}

static __rte_always_inline void packet_parse_extensions(struct packet *packet, const uint8_t *pos)
{
	uint16_t flags = packet->op.flags;

	if (flags & HAS_RETH) {
		packet->addr = get_be64(pos);
		packet->rkey = get_be32(pos + 8);
		packet->dma_len = get_be32(pos + 12);
		pos += RETH_LEN;
	} else if (flags & HAS_AETH) {
		packet->aeth = get_be32(pos);
		if (flags & HAS_ATOMIC_ACK)
			packet->operand = get_be64(pos + AETH_LEN);
	} else if (flags & HAS_DETH) {
		packet->qkey = get_be32(pos);
		packet->src_qpn = (uint32_t)field_get(BTH_QPN, get_be32(pos + 4));
		pos += DETH_LEN;
	} else if (flags & HAS_ATOMIC_ETH) {
		packet->addr = get_be64(pos);
		packet->rkey = get_be32(pos + 8);
		packet->operand = get_be64(pos + 12);
		packet->compare = get_be64(pos + 20);
	}
	if (flags & HAS_IMM)
		packet->imm = get_raw32(pos);
	else if (flags & HAS_IETH)
		packet->imm = get_be32(pos);
}

/* `len` runs from the BTH to the last pad byte. An unknown opcode parses, as PACKET_UNKNOWN. */
static __rte_always_inline enum packet_status packet_parse(const uint8_t *data, uint32_t len,
							   struct packet *packet)
{
	const uint64_t checked_bits = BTH_VERSION | (BTH_PKEY & ~BTH_PKEY_FULL_MEMBER);
	uint32_t overhead;

	if (unlikely(len < BTH_LEN))
		return PACKET_TRUNCATED;
	packet->bth = get_be64(data);
	packet->psn_word = get_be32(data + 8);
	packet->op = opcode_table[packet_get_opcode(packet)];
	if (unlikely((packet->bth & checked_bits) != (checked_bits & BTH_PKEY)))
		return packet->bth & BTH_VERSION ? PACKET_BAD_HEADER : PACKET_BAD_PKEY;
	overhead = packet->op.header_len + (uint32_t)field_get(BTH_PAD, packet->bth);
	if (unlikely(len < overhead))
		return PACKET_TRUNCATED;
	packet->payload = data + packet->op.header_len;
	packet->payload_len = len - overhead;
	if (unlikely(len & PAD_MAX))
		return PACKET_BAD_HEADER;
	if (packet->op.flags & HAS_EXTENSION)
		packet_parse_extensions(packet, data + BTH_LEN);
	return PACKET_OK;
}

/* Returns the BTH fields that are constant for a QP, for put_bth()'s `base`. */
static inline uint64_t bth_make_template(uint8_t service, uint32_t dest_qpn)
{
	return field_prep(BTH_OPCODE, service) | BTH_MIGRATED | field_prep(BTH_PKEY, PKEY_DEFAULT) |
	       field_prep(BTH_QPN, dest_qpn);
}

static inline uint8_t *put_bth(uint8_t *pos, uint64_t base, uint8_t opcode, uint32_t payload_len,
			       uint32_t psn, bool ack_request)
{
	pos = put_be64(pos, base | field_prep(BTH_OPCODE, opcode) |
				    field_prep(BTH_PAD, bth_get_pad_len(payload_len)));
	return put_be32(pos, (uint32_t)(field_prep(BTH_PSN, psn) |
					field_prep(BTH_ACK_REQUEST, ack_request)));
}

static inline uint8_t *put_reth(uint8_t *pos, uint64_t addr, uint32_t rkey, uint32_t dma_len)
{
	return put_be32(put_be32(put_be64(pos, addr), rkey), dma_len);
}

static inline uint8_t *put_atomic_eth(uint8_t *pos, uint64_t addr, uint32_t rkey, uint64_t operand,
				      uint64_t compare)
{
	return put_be64(put_be64(put_be32(put_be64(pos, addr), rkey), operand), compare);
}

static inline uint8_t *put_aeth(uint8_t *pos, uint8_t syndrome, uint32_t msn)
{
	return put_be32(
		pos, (uint32_t)(field_prep(AETH_SYNDROME, syndrome) | field_prep(AETH_MSN, msn)));
}

static inline uint8_t *put_deth(uint8_t *pos, uint32_t qkey, uint32_t src_qpn)
{
	return put_be32(put_be32(pos, qkey), src_qpn);
}

/* Returns the delay that an RNR NAK's timer `code` requests. */
uint64_t rnr_timer_to_ns(uint8_t code);

/* Returns an ACK or CM timeout: 4.096 us times 2^`exponent`. */
static inline uint64_t ib_timeout_to_ns(uint8_t exponent)
{
	return UINT64_C(4096) << exponent;
}
