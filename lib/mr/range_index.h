/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An intrusive set of address ranges, which may overlap. Insertion and removal take constant time,
 * and no call allocates.
 *
 * A range of order n is at most 2^n bytes long, and is hashed by n and by start >> n. A search
 * therefore visits, for each order in use, the cells that it covers and the one before them.
 */
#pragma once

#include "bits.h"
#include "hash_table.h"

constexpr uint32_t RANGE_BUCKET_COUNT = 1 << 14;

struct address_range {
	uintptr_t start;
	uintptr_t end; /* exclusive */
};

struct range_node {
	struct address_range range; /* not empty, and constant while it is in an index */
	struct hash_node link;	    /* `key` is the order */
};

/* Zero-initialized means empty. */
struct range_index {
	uint64_t order_mask;
	uint32_t order_counts[64];
	struct hash_node *buckets[RANGE_BUCKET_COUNT];
};

static inline bool ranges_overlap(struct address_range a, struct address_range b)
{
	return a.start < b.end && b.start < a.end;
}

void range_index_insert(struct range_index *index, struct range_node *node);
void range_index_remove(struct range_index *index, struct range_node *node);

/* Returns true to stop the search. May remove `node`, and no other. */
typedef bool range_visit_fn(struct range_node *node, void *arg);

/*
 * Calls `visit` once for each node that overlaps `range`. Returns the node at which it stopped, or
 * null. A null `visit` stops at the first.
 */
struct range_node *range_index_search(struct range_index *index, struct address_range range,
				      range_visit_fn *visit, void *arg);
