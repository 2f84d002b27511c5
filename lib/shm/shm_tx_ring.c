/* SPDX-License-Identifier: BSD-3-Clause */
/* The sender's side of a lane's rings: selecting their extents, and publishing their bursts. */
#include "error.h"
#include "shm_lane.h"

/* A ring that carries this much between two ticks is worth an extent of its own. */
constexpr uint64_t BUSY_BYTES = 8 * 1024;
/* It gives that up after this many ticks in which it used less than this fraction of it. */
constexpr uint8_t SHRINK_IDLE_TICKS = 3;
constexpr uint32_t SHRINK_DIVISOR = 16;

/* Tells the receiver whether this lane lacks space. It may be another lane that has used it up. */
static void shm_set_tx_blocked(struct shm_tx_ring *tx_ring, bool is_blocked)
{
	uint64_t *waiting_senders = tx_ring->map.pool->waiting_senders.words;
	const uint8_t own_slot = tx_ring->lane->slot_lock.slot;

	if ((is_blocked || tx_ring->is_blocked) &&
	    shm_test_bit(waiting_senders, own_slot) != is_blocked)
		shm_assign_bit(waiting_senders, own_slot, is_blocked);
	tx_ring->is_blocked = is_blocked;
	tx_ring->has_blocked |= is_blocked;
}

static void shm_jump_tx_ring(struct shm_tx_ring *tx_ring, uint8_t extent)
{
	ring_jump(&tx_ring->writer, extent);
	shm_mark_written(tx_ring->lane, tx_ring, WAKE_ANY);
}

static bool shm_move_tx_ring(struct shm_tx_ring *tx_ring, enum extent_class extent_class)
{
	const uint8_t extent =
		shm_pool_claim_extent(&tx_ring->map, extent_class, tx_ring->writer.cursor.mailbox);

	if (extent != MAILBOX_EXTENT)
		shm_jump_tx_ring(tx_ring, extent);
	return extent != MAILBOX_EXTENT;
}

static bool shm_wrap_tx_ring(struct shm_tx_ring *tx_ring, uint32_t len)
{
	if (!ring_can_wrap(&tx_ring->writer, len))
		return false;
	shm_jump_tx_ring(tx_ring, tx_ring->writer.cursor.extent);
	return true;
}

static bool shm_find_tx_space(struct shm_tx_ring *tx_ring, uint32_t len)
{
	struct ring_writer *writer = &tx_ring->writer;
	const enum extent_class extent_class = extent_get_class(writer->cursor.extent);
	bool is_backlogged, is_busy;

	if (!writer->cursor.mailbox) {
		const struct shm_lane *lane = tx_ring->lane;

		ring_writer_init(writer, tx_ring->map.pool,
				 shm_pool_claim_mailbox(tx_ring->map.pool, lane->slot_lock.slot,
							lane->slot_lock.epoch));
		if (!writer->cursor.mailbox)
			return false;
	}
	ring_writer_refresh(writer);
	if (ring_has_space(writer, len))
		return true;
	if (ring_get_unpublished_bytes(writer))
		ring_publish(writer);
	if (!ring_can_jump(writer))
		return false;
	if (extent_class == EXTENT_LARGE_RING)
		return shm_wrap_tx_ring(tx_ring, len);
	if (extent_class == EXTENT_SMALL_RING)
		return shm_wrap_tx_ring(tx_ring, len) ||
		       shm_move_tx_ring(tx_ring, EXTENT_LARGE_RING);
	/* The receiver has not yet reached the previous buffer. */
	is_backlogged = extent_class == EXTENT_BUFFER || writer->consumed < writer->exit_position;
	is_busy = is_backlogged || writer->position - tx_ring->tick_position >= BUSY_BYTES;
	return (is_busy && shm_move_tx_ring(tx_ring, EXTENT_SMALL_RING)) ||
	       (is_backlogged && shm_move_tx_ring(tx_ring, EXTENT_LARGE_RING)) ||
	       shm_wrap_tx_ring(tx_ring, len) || shm_move_tx_ring(tx_ring, EXTENT_BUFFER) ||
	       shm_move_tx_ring(tx_ring, EXTENT_SMALL_RING);
}

bool ring_make_space(struct ring_writer *writer, uint32_t len)
{
	struct shm_tx_ring *tx_ring = container_of(writer, struct shm_tx_ring, writer);

	if (len > RECORD_BYTES_MAX)
		return false;
	shm_set_tx_blocked(tx_ring, !shm_find_tx_space(tx_ring, len));
	return !tx_ring->is_blocked;
}

void shm_flush_tx_rings(struct shm_lane *lane)
{
	if (!lane->written)
		return;
	for (struct shm_tx_ring *tx_ring = lane->written; tx_ring;
	     tx_ring = tx_ring->next_written) {
		if (ring_get_unpublished_bytes(&tx_ring->writer))
			ring_publish(&tx_ring->writer);
		if (unlikely(extent_get_class(tx_ring->writer.cursor.extent) == EXTENT_BUFFER))
			ring_jump(&tx_ring->writer, MAILBOX_EXTENT);
	}
	/*
	 * Orders the stores of `sequence` before the loads of `is_polled` and `armed`: either the
	 * receiver sees the burst, or this lane sees that it has parked the ring or armed its
	 * doorbell.
	 */
	full_barrier();
	for (struct shm_tx_ring *tx_ring = lane->written; tx_ring;
	     tx_ring = tx_ring->next_written) {
		const struct ring_cursor *cursor = &tx_ring->writer.cursor;

		if (unlikely(!load_relaxed(&cursor->pool->states[cursor->mailbox].is_polled)))
			shm_assign_bit(tx_ring->peer->pending_senders.words, lane->slot_lock.slot,
				       true);
		shm_wake_peer(lane, tx_ring->peer, tx_ring->wake);
		tx_ring->wake = 0;
	}
	lane->written = nullptr;
}

void shm_close_tx_ring(struct shm_lane *lane, struct shm_tx_ring *tx_ring)
{
	if (!tx_ring->peer)
		return;
	shm_pool_unmap(&tx_ring->map);
	shm_assign_bit(lane->self->mapped_pools.words, tx_ring->map.number, false);
	tx_ring->peer = nullptr;
	lane->peer_exit_count++;
}

/*
 * `mapped_pools` works like a hazard pointer: once the bit is set and the epoch is unchanged, the
 * pool is not given to another lane, however long this process is stopped.
 */
static int shm_map_peer_pool(struct shm_lane *lane, uint8_t slot, uint32_t epoch,
			     struct shm_pool_map *map)
{
	const uint32_t number = load_relaxed(&lane->segment->slots[slot].pool) % SHM_POOLS;
	int ret;

	shm_assign_bit(lane->self->mapped_pools.words, number, true);
	full_barrier(); /* the store of the bit before the load of `epoch` */
	ret = shm_get_slot_epoch(lane, slot) == epoch ? shm_pool_map(map, lane->shm, number)
						      : -ESRCH;
	if (ret < 0)
		shm_assign_bit(lane->self->mapped_pools.words, number, false);
	if (ret != -ESRCH) {
		shm_assign_bit(lane->self->unmapped_peers.words, slot, ret < 0);
		shm_assign_bit(lane->segment->slots[slot].unmapped_peers.words,
			       lane->slot_lock.slot, ret < 0);
	}
	return ret;
}

bool shm_take_map_failure(struct shm_lane *lane, uint8_t slot)
{
	if (!shm_test_bit(lane->self->unmapped_peers.words, slot))
		return false;
	shm_assign_bit(lane->self->unmapped_peers.words, slot, false);
	return true;
}

struct shm_tx_ring *shm_open_tx_ring(struct shm_lane *lane, uint8_t slot)
{
	struct shm_tx_ring *tx_ring = &lane->tx_rings[slot];
	const uint32_t epoch = shm_get_slot_epoch(lane, slot);
	struct shm_pool_map map;
	int ret;

	shm_flush_tx_rings(lane); /* removes the old ring from `written` */
	shm_close_tx_ring(lane, tx_ring);
	ret = epoch % 2 ? shm_map_peer_pool(lane, slot, epoch, &map) : -ESRCH;
	if (ret < 0) {
		errno = -ret;
		return nullptr;
	}
	*tx_ring = (struct shm_tx_ring){ .peer = &lane->segment->slots[slot],
					 .peer_epoch = epoch,
					 .slot = slot,
					 .lane = lane,
					 .map = map };
	ring_writer_init(&tx_ring->writer, map.pool, 0);
	shm_add_peer(lane, slot);
	return tx_ring;
}

void shm_tx_ring_run_periodic(struct shm_tx_ring *tx_ring)
{
	struct ring_writer *writer = &tx_ring->writer;
	const uint64_t sent_bytes = writer->position - tx_ring->tick_position;

	tx_ring->tick_position = writer->position;
	tx_ring->map.denied_classes = 0;
	tx_ring->has_failed_grant = false;
	if (!tx_ring->has_blocked)
		shm_set_tx_blocked(tx_ring, false);
	tx_ring->has_blocked = false;
	if (writer->cursor.extent == MAILBOX_EXTENT)
		return;
	ring_writer_refresh(writer);
	if (writer->consumed != writer->position ||
	    sent_bytes >= extent_get_size(writer->cursor.extent) / SHRINK_DIVISOR) {
		tx_ring->idle_ticks = 0;
	} else if (++tx_ring->idle_ticks == SHRINK_IDLE_TICKS) {
		tx_ring->idle_ticks = 0;
		shm_jump_tx_ring(tx_ring, MAILBOX_EXTENT);
	}
}

void shm_arm_tx_space(struct shm_lane *lane)
{
	slot_set_for_each(slot, &lane->peers) {
		const struct shm_tx_ring *tx_ring = &lane->tx_rings[slot];

		if (tx_ring->peer && tx_ring->is_blocked)
			store_relaxed(&tx_ring->writer.ring->is_sender_waiting, true);
	}
}
