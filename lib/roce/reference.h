/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Controls which lanes can resolve a struct buffer_ref.
 *
 * Before the first reference to a block, the sender grants it to the QP's peer by passing its
 * descriptor. The grant holds until the peer changes its slot's `grant_generation`: one tick before
 * it unmaps an idle block, and when it lacks a block that a reference names. An odd generation
 * means that it cannot map blocks at present. Without a grant, the payload is copied.
 */
#pragma once

#include "roce_qp.h"

/* The slow paths. */
bool reference_pass_block(struct shm_tx_ring *tx_ring, struct shared_block *block,
			  uint32_t generation);
struct mapped_block *reference_receive_block(struct roce_lane *lane, uint64_t block_id);

static inline uint64_t reference_make_grant(const struct shm_tx_ring *tx_ring, uint32_t generation)
{
	return (uint64_t)tx_ring->peer_epoch << 32 | generation;
}

/* Returns whether the peer of `qp`, to which `egress` is open, can resolve `ref`. */
static inline bool reference_grant(const struct roce_qp *qp, const struct egress *egress,
				   const struct buffer_ref *ref)
{
	struct shm_tx_ring *tx_ring = egress->tx_ring;
	struct shared_block *block = buffer_ref_get_block(ref);
	const uint32_t generation = load_acquire(&tx_ring->peer->grant_generation);

	/* The slot may have passed to a lane that the QP was never connected to. */
	if (unlikely(!block || tx_ring->peer_epoch != qp->peer_epoch))
		return false;
	return likely(load_acquire(&block->grants[tx_ring->slot]) ==
		      reference_make_grant(tx_ring, generation)) ||
	       reference_pass_block(tx_ring, block, generation);
}

static inline bool reference_resolve(struct roce_lane *lane, const struct buffer_ref *ref,
				     struct mapped_ref *mapped)
{
	struct mapped_block *block = shm_map_cache_find(&lane->map_cache, ref->block_id);

	if (unlikely(!block))
		block = reference_receive_block(lane, ref->block_id);
	return block && mapped_block_resolve(block, ref, mapped);
}

void reference_run_periodic(struct roce_lane *lane);
