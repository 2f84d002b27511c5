/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Extracts the packets of packed datagrams. Each body is copied, as its CRC is computed, to follow
 * the previous one, so a record that two consecutive datagrams share is contiguous. If they arrive
 * apart, the fragment of the first to arrive waits in a pool of fixed size.
 */
#pragma once

#include "counters.h"
#include "extension.h"
#include "ipaddr.h"

struct unpacker;

/* The unread part of a datagram's body. */
struct unpack_cursor {
	uint8_t *pos;
	uint8_t *end;
};

/* Returns null if out of memory. The caller frees the result with free(). */
struct unpacker *unpacker_create(struct counters *counters, uint64_t hash_seed);

/* `len` includes the CRC. Returns false, and counts a drop, if the datagram is invalid. */
[[nodiscard]] bool unpack_begin_datagram(struct unpacker *unpacker, const struct in6_addr *src,
					 const uint8_t *datagram, uint32_t len,
					 struct unpack_cursor *cursor);

/* The slow path of unpack_next_packet(). Returns true if it has completed the next record. */
bool unpack_end_datagram(struct unpacker *unpacker, struct unpack_cursor *cursor);

static inline bool packed_record_len_is_valid(uint32_t len)
{
	return len >= PACKED_RECORD_HEADER_LEN + BTH_LEN && len <= PACKED_RECORD_MAX &&
	       len % 4 == 0;
}

/* Returns the next packet and sets `*len`, or returns null. Call it until it returns null. */
static inline const uint8_t *unpack_next_packet(struct unpacker *unpacker,
						struct unpack_cursor *cursor, uint32_t *len)
{
	const uint8_t *record = cursor->pos;
	uint32_t record_len;

	if (record == cursor->end)
		return nullptr;
	record_len = packed_record_get_len(record);
	if (unlikely(!packed_record_len_is_valid(record_len) ||
		     record_len > cursor->end - record) &&
	    !unpack_end_datagram(unpacker, cursor))
		return nullptr;
	cursor->pos += record_len;
	*len = record_len - PACKED_RECORD_HEADER_LEN;
	return record + PACKED_RECORD_HEADER_LEN;
}
