/* SPDX-License-Identifier: BSD-3-Clause */
#include "ip_id.h"

#include "bth.h"

/*
 * How far loss, reordering and a sender's other traffic move an id, in either direction. No two
 * aliases are closer than 231, so an id and its alias are never both in one window.
 */
constexpr uint16_t ID_WINDOW = 100;
/* The segments of a GSO datagram from an unconnected socket have ids 0, 1, 2 and so on. */
constexpr uint16_t GSO_ID_LIMIT = 64;
/* Linux advances an idle counter by at most one for each jiffy (ip_idents_reserve()). */
constexpr uint64_t JIFFY_MIN_NS = 1000000;
/* The largest step between two rejected ids that confirms a sender's jump. */
constexpr uint16_t CONFIRM_STEP_MAX = 8;

/*
 * Every error burst of up to 8 bits that changes the ICRC as flipping `id_bits` of the id does.
 * `offset` is that of the burst's last byte from the BTH. The table follows from the polynomial,
 * and test/unit/icrc_test.cc checks it against every such burst.
 */
static const struct id_alias {
	uint16_t offset;
	uint16_t id_bits;
} id_aliases[] = {
	{ 93, 0x138e },	  { 93, 0x21c7 },   { 93, 0x3249 },   { 93, 0x4555 },	{ 93, 0x56db },
	{ 93, 0x6492 },	  { 93, 0x771c },   { 93, 0x8aaa },   { 93, 0x9924 },	{ 93, 0xab6d },
	{ 93, 0xb8e3 },	  { 93, 0xcfff },   { 93, 0xdc71 },   { 93, 0xee38 },	{ 93, 0xfdb6 },
	{ 225, 0x1be4 },  { 277, 0x1583 },  { 943, 0x4eeb },  { 943, 0xa775 },	{ 1013, 0x458e },
	{ 1419, 0x13e0 }, { 1419, 0xe2bf }, { 1419, 0xf15f }, { 1776, 0x2e5d }, { 1776, 0x5cba },
	{ 1776, 0x72e7 }, { 1776, 0x972e }, { 1776, 0xb973 }, { 1915, 0x52c9 }, { 1915, 0xa964 },
	{ 1915, 0xfbad }, { 2077, 0xd78a }, { 2229, 0x7f19 }, { 2229, 0xaa11 }, { 2229, 0xd508 },
	{ 2230, 0x508d }, { 2230, 0x5423 }, { 2230, 0xa846 }, { 2230, 0xf8cb }, { 2230, 0xfc65 },
	{ 2230, 0xfe32 }, { 2536, 0xb3f6 }, { 2720, 0x4fbd }, { 2810, 0xa5e3 }, { 3304, 0xf7f9 },
	{ 3325, 0xca91 }, { 3325, 0xe548 },
};

static struct ip_id_sequence *ip_id_find_sequence(struct ip_id_sequence *table, uint64_t key)
{
	constexpr uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
	struct ip_id_sequence *sequence = &table[key * GOLDEN_RATIO >> (64 - IP_ID_TABLE_BITS)];

	if (unlikely(sequence->key != key))
		*sequence = (struct ip_id_sequence){ .key = key };
	return sequence;
}

static uint16_t ip_id_predict_next(const struct ip_id_sequence *sequence)
{
	return sequence->last_id < GSO_ID_LIMIT ? 0 : sequence->last_id + sequence->is_counter;
}

void ip_id_begin_datagram(struct ip_id_tracker *tracker, const struct flow *flow, uint64_t now_ns,
			  struct ip_id_cursor *cursor)
{
	/* A multicast group has its own counter, so the destination is part of the key. */
	uint64_t key = (uint64_t)ip_to_v4(&flow->src) << 32 | ip_to_v4(&flow->dst);

	cursor->host = ip_id_find_sequence(tracker->hosts, key);
	cursor->flow = ip_id_find_sequence(tracker->flows, key ^ (uint64_t)flow->src_port << 8);
	cursor->now_ns = now_ns;
	cursor->expected_id =
		ip_id_predict_next(cursor->flow->has_id ? cursor->flow : cursor->host);
	cursor->has_unrecorded_id = false;
}

/* `idle_advance` extends the window forwards. */
static bool ip_id_is_in_window(const struct ip_id_sequence *sequence, uint16_t id,
			       uint64_t idle_advance)
{
	return sequence->has_id &&
	       (uint16_t)(id - sequence->last_id + ID_WINDOW) <= 2ULL * ID_WINDOW + idle_advance;
}

static uint64_t ip_id_get_idle_advance(const struct ip_id_sequence *sequence, uint64_t now_ns)
{
	return sequence->is_counter ? (now_ns - sequence->updated_ns) / JIFFY_MIN_NS : 0;
}

static void ip_id_record(struct ip_id_sequence *sequence, uint16_t id, bool is_predictable,
			 uint64_t now_ns)
{
	sequence->is_counter = id >= GSO_ID_LIMIT && id != sequence->last_id;
	sequence->is_predictable = is_predictable;
	sequence->has_id = true;
	sequence->has_rejected = false;
	sequence->last_id = id;
	sequence->updated_ns = now_ns;
}

void ip_id_end_datagram(struct ip_id_cursor *cursor)
{
	if (!cursor->has_unrecorded_id)
		return;
	ip_id_record(cursor->host, cursor->expected_id - 1, true, cursor->now_ns);
	ip_id_record(cursor->flow, cursor->expected_id - 1, true, cursor->now_ns);
	cursor->has_unrecorded_id = false;
}

static bool ip_id_is_plausible(const struct ip_id_sequence *sequence, uint16_t id, uint64_t now_ns)
{
	return ip_id_is_in_window(sequence, id, ip_id_get_idle_advance(sequence, now_ns));
}

/*
 * Whether a packet that computes as `id` is more likely a corrupted one with `alias`. An intact
 * packet that is rejected here is lost for good unless `is_retransmitted`, so the others are
 * compared with fewer ids.
 */
static bool ip_id_prefers_alias(const struct ip_id_cursor *cursor, uint16_t id, uint16_t alias,
				bool is_retransmitted)
{
	const struct ip_id_sequence *sequences[] = { cursor->flow, cursor->host };
	bool is_alias_plausible = false;

	if (ip_id_is_in_window(cursor->flow, id, 0) || ip_id_is_in_window(cursor->host, id, 0))
		return false;
	if (alias == cursor->expected_id)
		return true;
	if (!is_retransmitted && !cursor->flow->has_id)
		return false;
	for (size_t i = 0; i < RTE_DIM(sequences); i++) {
		const struct ip_id_sequence *sequence = sequences[i];
		uint64_t idle_advance = ip_id_get_idle_advance(sequence, cursor->now_ns);

		if (ip_id_is_in_window(sequence, id, idle_advance))
			return false;
		is_alias_plausible |=
			sequence->is_predictable &&
			ip_id_is_in_window(sequence, alias, is_retransmitted ? idle_advance : 0);
	}
	return is_alias_plausible;
}

static bool ip_id_suspects_corruption(const struct ip_id_cursor *cursor, uint16_t id,
				      const uint8_t *packet, uint32_t packet_len)
{
	bool is_retransmitted = packet[0] < OPCODE_UC;

	for (size_t i = 0; i < RTE_DIM(id_aliases); i++) {
		const struct id_alias *alias = &id_aliases[i];

		if (alias->offset < packet_len + ICRC_LEN &&
		    ip_id_prefers_alias(cursor, id, id ^ alias->id_bits, is_retransmitted))
			return true;
	}
	return false;
}

/*
 * The sender's id has really jumped if the packet after a rejected one continues from it, or is its
 * retransmission with another id.
 */
static bool ip_id_confirms_jump(const struct ip_id_sequence *sequence, uint16_t id, uint32_t crc)
{
	uint16_t step = id - sequence->rejected_id;

	return sequence->has_rejected && step &&
	       (step <= CONFIRM_STEP_MAX || crc == sequence->rejected_crc);
}

/* A corrupted packet also used one of the sender's ids. */
static void ip_id_skip_packet(struct ip_id_sequence *sequence, uint64_t now_ns)
{
	sequence->last_id += sequence->is_counter;
	sequence->updated_ns = now_ns;
	sequence->has_rejected = false;
}

bool ip_id_verify_unexpected(struct ip_id_cursor *cursor, uint32_t seed, const uint8_t *packet,
			     uint32_t packet_len, uint32_t syndrome)
{
	struct ip_id_sequence *sequences[] = { cursor->flow, cursor->host };
	int32_t id_bits = icrc_solve_ip_id(syndrome, packet_len);
	uint16_t id = cursor->expected_id ^ id_bits;
	bool is_suspect;
	bool is_valid;
	uint32_t crc;

	ip_id_end_datagram(cursor);
	is_suspect = id_bits >= 0 && ip_id_suspects_corruption(cursor, id, packet, packet_len);
	crc = is_suspect ? icrc_finish(seed, packet, packet_len) : 0;
	is_valid = id_bits >= 0 && (!is_suspect || ip_id_confirms_jump(cursor->flow, id, crc));
	for (size_t i = 0; i < RTE_DIM(sequences); i++) {
		struct ip_id_sequence *sequence = sequences[i];

		if (is_valid)
			ip_id_record(sequence, id,
				     !sequence->has_id ||
					     ip_id_is_plausible(sequence, id, cursor->now_ns),
				     cursor->now_ns);
		else
			ip_id_skip_packet(sequence, cursor->now_ns);
	}
	if (is_suspect && !is_valid) {
		cursor->flow->has_rejected = true;
		cursor->flow->rejected_id = id;
		cursor->flow->rejected_crc = crc;
	}
	cursor->expected_id = (is_valid ? id : cursor->expected_id) + 1;
	return is_valid;
}
