/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ICRC verification for a receiver that cannot read the IPv4 id, which the ICRC covers.
 *
 * The id can be computed from the ICRC, but a few errors turn a packet into one that is valid with
 * another id, an alias. The tracker follows each sender's ids, and rejects a packet whose computed
 * id is not one that the sender would use, if an error burst of up to 8 bits explains it as one
 * that is.
 */
#pragma once

#include "icrc.h"

constexpr uint16_t IP_ID_TABLE_BITS = 10;

struct ip_id_sequence {
	uint64_t key; /* 0 if the entry is unused */
	uint64_t updated_ns;
	uint32_t rejected_crc; /* of the latest packet if it was rejected, computed with id 0 */
	uint16_t rejected_id;
	uint16_t last_id;
	bool has_rejected;
	bool has_id;
	bool is_counter;     /* rather than a constant, or the index in a GSO datagram */
	bool is_predictable; /* `last_id` was within the window of the id before it */
};

/*
 * Direct-mapped, and valid when zeroed. Linux has one id counter for each pair of addresses
 * (__ip_select_ident()); an adapter may have one for each QP, and so for each source port.
 */
struct ip_id_tracker {
	struct ip_id_sequence hosts[1 << IP_ID_TABLE_BITS];
	struct ip_id_sequence flows[1 << IP_ID_TABLE_BITS];
};

/* The state for the packets of one datagram, which GRO may have coalesced. */
struct ip_id_cursor {
	struct ip_id_sequence *host;
	struct ip_id_sequence *flow;
	uint64_t now_ns;
	uint16_t expected_id;
	bool has_unrecorded_id; /* the previous packet had `expected_id` - 1 */
};

/* For an IPv4 `flow`. Call before the first packet of each datagram. */
void ip_id_begin_datagram(struct ip_id_tracker *tracker, const struct flow *flow, uint64_t now_ns,
			  struct ip_id_cursor *cursor);

/* Call after the last packet of each datagram. */
void ip_id_end_datagram(struct ip_id_cursor *cursor);

/* The slow path of ip_id_verify_packet(); `syndrome` is the ICRC's error with `expected_id`. */
[[nodiscard]] bool ip_id_verify_unexpected(struct ip_id_cursor *cursor, uint32_t seed,
					   const uint8_t *packet, uint32_t packet_len,
					   uint32_t syndrome);

/* `seed` is icrc_compute_seed() of headers with id 0. The ICRC follows the `packet_len` bytes. */
[[nodiscard]] static inline bool ip_id_verify_packet(struct ip_id_cursor *cursor, uint32_t seed,
						     const uint8_t *packet, uint32_t packet_len)
{
	uint32_t syndrome =
		icrc_finish(icrc_seed_with_id(seed, cursor->expected_id), packet, packet_len) ^
		icrc_get(packet + packet_len);

	if (unlikely(syndrome))
		return ip_id_verify_unexpected(cursor, seed, packet, packet_len, syndrome);
	cursor->expected_id++;
	cursor->has_unrecorded_id = true;
	return true;
}
