/* SPDX-License-Identifier: BSD-3-Clause */
/* A list of memory fragments, addressed as one contiguous range. Callers check the bounds. */
#pragma once

#include "word_copy.h"

struct fragment {
	uint8_t *host;
	uint64_t begin; /* offsets in the list's range */
	uint64_t end;
};

struct fragments {
	struct fragment *items; /* none is empty */
	uint32_t count;
};

struct fragment_iter {
	const struct fragment *fragment;
	uint64_t offset;
};

static inline uint64_t fragments_get_length(const struct fragments *list)
{
	return list->count ? list->items[list->count - 1].end : 0;
}

static inline struct fragment_iter fragment_iter_seek(const struct fragments *list, uint64_t offset)
{
	const struct fragment *first = list->items;

	for (uint32_t count = list->count; count > 1; count -= count / 2) {
		if (first[count / 2].begin <= offset)
			first += count / 2;
	}
	return (struct fragment_iter){ first, offset };
}

static __rte_always_inline uint8_t *fragment_iter_get_address(const struct fragment_iter *iter)
{
	return iter->fragment->host + (iter->offset - iter->fragment->begin);
}

/*
 * Advances over at most `len` contiguous bytes, whose address it stores in `*host`. Returns their
 * number.
 */
static __rte_always_inline uint32_t fragment_iter_next(struct fragment_iter *iter, uint32_t len,
						       uint8_t **host)
{
	while (iter->offset >= iter->fragment->end)
		iter->fragment++;
	*host = fragment_iter_get_address(iter);
	len = (uint32_t)RTE_MIN((uint64_t)len, iter->fragment->end - iter->offset);
	iter->offset += len;
	return len;
}

/* The number of bytes before offset `end` that share a word and a fragment with the byte at `end`.
 */
uint32_t fragments_count_partial_bytes(const struct fragments *list, uint64_t end);

static __rte_always_inline void fragment_iter_read(struct fragment_iter *iter, uint8_t *dst,
						   uint32_t len)
{
	for (uint32_t done = 0, segment_len; done < len; done += segment_len) {
		uint8_t *host;

		segment_len = fragment_iter_next(iter, len - done, &host);
		word_copy_out(dst + done, host, segment_len);
	}
}

static __rte_always_inline void fragment_iter_write(struct fragment_iter *iter, const uint8_t *src,
						    uint32_t len)
{
	for (uint32_t done = 0, segment_len; done < len; done += segment_len) {
		uint8_t *host;

		segment_len = fragment_iter_next(iter, len - done, &host);
		word_copy_in(host, src + done, segment_len);
	}
}

/* A copy of one packet's payload into or out of a fragment list. */
struct copy_request {
	uint64_t offset;
	uint8_t *dst;	    /* null for a write to the list */
	const uint8_t *src; /* null for a read from the list */
	uint32_t len;
	bool ends_message;
};
