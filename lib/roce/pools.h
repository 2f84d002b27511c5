/* SPDX-License-Identifier: BSD-3-Clause */
/* The memory that a lane's QPs share for selective repeat. It is allocated when the lane opens. */
#pragma once

#include "bits.h"
#include "hash_table.h"

struct roce_lane;
struct roce_peer;

enum pool_kind : uint8_t {
	POOL_PACKETS, /* struct held_packet and struct reorder_buffer */
	POOL_RANGES,  /* struct psn_range */
	POOL_KIND_COUNT,
};

/* Entries are used in LIFO order, so pages that were never needed stay untouched. */
struct pool {
	uint8_t *unused; /* the entries from here on were never allocated */
	void *free_list;
	uint32_t entry_bytes;
	uint32_t free_count;
	void *memory;
};

constexpr uint32_t READ_DIGEST_COUNT = 1 << 16;
constexpr uint32_t HELD_PACKET_BUCKETS = 1 << 14;

struct recovery_pools {
	struct pool pools[POOL_KIND_COUNT];
	struct hash_node *held_packets[HELD_PACKET_BUCKETS];
	uint64_t read_digests[READ_DIGEST_COUNT]; /* see read_repair.c */
};

/* Does nothing if the lane does not offer selective repeat. Returns 0 or -ENOMEM. */
[[nodiscard]] int recovery_pools_create(struct roce_lane *lane);
void recovery_pools_destroy(struct roce_lane *lane);

/*
 * Returns null, and counts that, unless more entries are free than `peer` has. One peer therefore
 * gets at most half of a pool, and any number of them leave entries for another.
 */
void *pool_alloc(struct roce_peer *peer, enum pool_kind kind);
void pool_free(struct roce_peer *peer, enum pool_kind kind, void *entry);
