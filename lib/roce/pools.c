/* SPDX-License-Identifier: BSD-3-Clause */
#include "pools.h"

#include <stdlib.h>

#include "roce_qp.h"

constexpr uint32_t PACKET_POOL_BYTES = 24 << 20;
constexpr uint32_t RANGE_POOL_COUNT = 1 << 15;

static bool pool_init(struct pool *pool, uint32_t entry_bytes, uint32_t count)
{
	*pool = (struct pool){ .entry_bytes = entry_bytes,
			       .free_count = count,
			       .memory = malloc((size_t)entry_bytes * count) };
	pool->unused = pool->memory;
	return pool->memory;
}

int recovery_pools_create(struct roce_lane *lane)
{
	const uint32_t packet_bytes = (uint32_t)RTE_MAX(sizeof(struct held_packet) + lane->path_mtu,
							sizeof(struct reorder_buffer));
	struct recovery_pools *pools;

	if (!lane->port_queue || !(lane->peers.features & PEER_FEATURE_SELECTIVE_REPEAT))
		return 0;
	pools = lane->recovery_pools = calloc(1, sizeof(*pools));
	if (!pools ||
	    !pool_init(&pools->pools[POOL_PACKETS], packet_bytes,
		       PACKET_POOL_BYTES / packet_bytes) ||
	    !pool_init(&pools->pools[POOL_RANGES], sizeof(struct psn_range), RANGE_POOL_COUNT))
		return set_error_no_memory("a lane's reorder pool");
	return 0;
}

void recovery_pools_destroy(struct roce_lane *lane)
{
	for (int kind = 0; lane->recovery_pools && kind < POOL_KIND_COUNT; kind++)
		free(lane->recovery_pools->pools[kind].memory);
	free(lane->recovery_pools);
}

void *pool_alloc(struct roce_peer *peer, enum pool_kind kind)
{
	struct pool *pool = &peer->lane->recovery_pools->pools[kind];
	void *entry = pool->free_list;

	if (peer->pool_usage[kind] >= pool->free_count) {
		lane_inc_counter(&peer->lane->base, COUNTER_REORDER_POOL_FULL);
		return nullptr;
	}
	peer->pool_usage[kind]++;
	pool->free_count--;
	if (entry) {
		pool->free_list = *(void **)entry;
	} else {
		entry = pool->unused;
		pool->unused += pool->entry_bytes;
	}
	return entry;
}

void pool_free(struct roce_peer *peer, enum pool_kind kind, void *entry)
{
	struct pool *pool = &peer->lane->recovery_pools->pools[kind];

	*(void **)entry = pool->free_list;
	pool->free_list = entry;
	pool->free_count++;
	peer->pool_usage[kind]--;
}
