/* SPDX-License-Identifier: BSD-3-Clause */
#include "bth.h"

#define HEADER_LEN(flags)                                                                          \
	(BTH_LEN + ((flags) & HAS_DETH ? DETH_LEN : 0) + ((flags) & HAS_RETH ? RETH_LEN : 0) +     \
	 ((flags) & HAS_ATOMIC_ETH ? ATOMIC_ETH_LEN : 0) + ((flags) & HAS_AETH ? AETH_LEN : 0) +   \
	 ((flags) & HAS_ATOMIC_ACK ? ATOMIC_LEN : 0) +                                             \
	 ((flags) & (HAS_IMM | HAS_IETH) ? IMM_LEN : 0))

#define OP(service, name, kind, flags)                                                             \
	[OPCODE_##service | OPCODE_##name] = { PACKET_##kind, HEADER_LEN(flags), (flags) }
#define RC(name, kind, flags) OP(RC, name, kind, flags)
#define CONNECTED(name, kind, flags)                                                               \
	RC(name, kind, HAS_PAYLOAD | (flags)), OP(UC, name, kind, HAS_PAYLOAD | (flags))

const struct opcode_info opcode_table[256] = {
	CONNECTED(SEND_FIRST, SEND, IS_FIRST),
	CONNECTED(SEND_MIDDLE, SEND, 0),
	CONNECTED(SEND_LAST, SEND, IS_LAST),
	CONNECTED(SEND_LAST_IMM, SEND, IS_LAST | HAS_IMM),
	CONNECTED(SEND_ONLY, SEND, IS_ONLY),
	CONNECTED(SEND_ONLY_IMM, SEND, IS_ONLY | HAS_IMM),
	CONNECTED(WRITE_FIRST, WRITE, IS_FIRST | HAS_RETH),
	CONNECTED(WRITE_MIDDLE, WRITE, 0),
	CONNECTED(WRITE_LAST, WRITE, IS_LAST),
	CONNECTED(WRITE_LAST_IMM, WRITE, IS_LAST | HAS_IMM),
	CONNECTED(WRITE_ONLY, WRITE, IS_ONLY | HAS_RETH),
	CONNECTED(WRITE_ONLY_IMM, WRITE, IS_ONLY | HAS_RETH | HAS_IMM),
	RC(SEND_LAST_INV, SEND, IS_LAST | HAS_IETH | HAS_PAYLOAD),
	RC(SEND_ONLY_INV, SEND, IS_ONLY | HAS_IETH | HAS_PAYLOAD),
	RC(READ_REQUEST, READ, IS_ONLY | HAS_RETH),
	RC(READ_FIRST, READ_RESPONSE, IS_FIRST | HAS_AETH | HAS_PAYLOAD),
	RC(READ_MIDDLE, READ_RESPONSE, HAS_PAYLOAD),
	RC(READ_LAST, READ_RESPONSE, IS_LAST | HAS_AETH | HAS_PAYLOAD),
	RC(READ_ONLY, READ_RESPONSE, IS_ONLY | HAS_AETH | HAS_PAYLOAD),
	RC(ACK, ACK, IS_ONLY | HAS_AETH),
	RC(ATOMIC_ACK, ATOMIC_ACK, IS_ONLY | HAS_AETH | HAS_ATOMIC_ACK),
	RC(CMP_SWAP, ATOMIC, IS_ONLY | HAS_ATOMIC_ETH),
	RC(FETCH_ADD, ATOMIC, IS_ONLY | HAS_ATOMIC_ETH),
	RC(ATOMIC_WRITE, ATOMIC_WRITE, IS_ONLY | HAS_RETH | HAS_PAYLOAD),
	OP(UD, SEND_ONLY, SEND, IS_ONLY | HAS_DETH | HAS_PAYLOAD),
	OP(UD, SEND_ONLY_IMM, SEND, IS_ONLY | HAS_DETH | HAS_IMM | HAS_PAYLOAD),
	[OPCODE_CNP] = { PACKET_CNP, BTH_LEN + CNP_RESERVED_LEN, IS_ONLY },
	[OPCODE_SACK] = { PACKET_SACK, BTH_LEN, IS_ONLY | HAS_PAYLOAD },
	[OPCODE_SACK_REQUEST] = { PACKET_SACK_REQUEST, BTH_LEN, IS_ONLY | HAS_PAYLOAD },
	[OPCODE_READ_RETRY] = { PACKET_READ, BTH_LEN + RETH_LEN, IS_ONLY | HAS_RETH },
};

uint64_t rnr_timer_to_ns(uint8_t code)
{
	/* In units of 10 us, codes from 1 are 1, 2, 3, 4, 6, 8, 12 ... Code 0 follows code 31. */
	unsigned int step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (UINT64_C(2) + step % 2) << (step / 2 - 1);

	return units * 10 * NS_PER_US;
}
