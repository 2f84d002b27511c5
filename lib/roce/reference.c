/* SPDX-License-Identifier: BSD-3-Clause */
#include "reference.h"

#include "shm_socket.h"

static_assert(BLOCK_GRANT_COUNT == SHM_SLOTS);

/* Each attempt to map a block that fails costs its sender a retransmission. */
constexpr uint8_t BACKOFF_TICKS = 20;

bool reference_pass_block(struct shm_tx_ring *tx_ring, struct shared_block *block,
			  uint32_t generation)
{
	if (generation % 2 || tx_ring->has_failed_grant)
		return false;
	tx_ring->has_failed_grant = !shm_send_descriptor(load_relaxed(&tx_ring->peer->listener_id),
							 block->fd, block->id);
	/* Also after a failure, since the listener's queue may be full. */
	store_release(&tx_ring->peer->has_descriptors, true);
	if (tx_ring->has_failed_grant)
		return false;
	store_release(&block->grants[tx_ring->slot], reference_make_grant(tx_ring, generation));
	return true;
}

/* Makes senders pass their blocks again, or with `grant_backoff_ticks` stop sending references. */
static void reference_expire_grants(const struct shm_lane *shm)
{
	const uint32_t next_even = (load_relaxed(&shm->self->grant_generation) | 1) + 1;

	store_release(&shm->self->grant_generation, next_even + (shm->grant_backoff_ticks != 0));
}

static bool reference_map_block(void *map_cache, int fd, uint64_t block_id)
{
	return shm_map_cache_add(map_cache, block_id, fd);
}

static void reference_accept_blocks(struct roce_lane *lane)
{
	struct shm_lane *shm = lane->shm;

	store_relaxed(&shm->self->has_descriptors, false);
	if (shm_receive_descriptors(shm->listener_fd, reference_map_block, &lane->map_cache))
		return;
	store_relaxed(&shm->self->has_descriptors, true);
	shm->grant_backoff_ticks = BACKOFF_TICKS;
	reference_expire_grants(shm);
}

struct mapped_block *reference_receive_block(struct roce_lane *lane, uint64_t block_id)
{
	struct mapped_block *block;

	reference_accept_blocks(lane);
	block = shm_map_cache_find(&lane->map_cache, block_id);
	if (!block)
		reference_expire_grants(lane->shm);
	return block;
}

void reference_run_periodic(struct roce_lane *lane)
{
	struct shm_lane *shm = lane->shm;
	const bool ends_backoff = shm->grant_backoff_ticks == 1;

	if (shm->grant_backoff_ticks)
		shm->grant_backoff_ticks--;
	if (load_acquire(&shm->self->has_descriptors))
		reference_accept_blocks(lane);
	if (shm_map_cache_trim(&lane->map_cache) || ends_backoff)
		reference_expire_grants(shm);
}
