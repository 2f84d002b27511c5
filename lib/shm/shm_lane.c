/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a lane, its Rx rings, its doorbell and its tick. */
#include "shm_lane.h"

#include "clock.h"
#include "error.h"
#include "fork.h"
#include "shm_socket.h"

/* The ticks of two lanes drift, so a running peer can seem to miss one. */
constexpr uint32_t STALLED_TICKS = 2;

/* Peers may use the slot as soon as it is published, so that is the last step. */
static int shm_lane_start(struct shm_lane *lane)
{
	int ret = shm_pool_map(&lane->map, lane->shm, lane->slot_lock.pool);

	if (ret == 0)
		ret = shm_doorbell_open(&lane->doorbell_fd, &lane->self->doorbell_id);
	if (ret == 0)
		ret = shm_listener_open(&lane->listener_fd, &lane->self->listener_id);
	if (ret < 0)
		return ret;
	lane->map.pool->sequence_seed = random_get_seed();
	shm_slot_publish(lane->shm, &lane->slot_lock);
	return 0;
}

int shm_lane_open(struct shm *shm, struct shm_lane **out)
{
	struct shm_lane *lane = calloc(1, sizeof(*lane));
	int ret = lane ? shm_slot_acquire(shm, &lane->slot_lock) : set_error_no_memory("a lane");

	if (ret < 0) {
		free(lane);
		return ret;
	}
	lane->shm = shm;
	lane->segment = shm_get_segment(shm);
	lane->self = &lane->segment->slots[lane->slot_lock.slot];
	lane->doorbell_fd = lane->listener_fd = -1;
	list_init(&lane->active);
	ret = shm_lane_start(lane);
	if (ret < 0)
		shm_lane_close(lane);
	else
		*out = lane;
	return ret;
}

/* What this lane has sent is in the pools of the receivers, which can still read it. */
void shm_lane_close(struct shm_lane *lane)
{
	slot_set_for_each(slot, &lane->peers)
		shm_close_tx_ring(lane, &lane->tx_rings[slot]);
	shm_pool_unmap(&lane->map);
	shm_slot_release(lane->shm, &lane->slot_lock);
	fork_close_fd(&lane->doorbell_fd);
	fork_close_fd(&lane->listener_fd);
	free(lane);
}

void shm_add_peer(struct shm_lane *lane, uint8_t slot)
{
	shm_assign_bit(lane->peers.words, slot, true);
	lane->heartbeats[slot].missed_ticks = 0;
}

/*
 * `armed` is cleared last, so that other senders still wake the peer if this process is stopped in
 * between. The exchange fails if the peer has woken and armed again.
 */
void shm_ring_doorbell(struct shm_lane *lane, struct shm_slot *peer, uint32_t armed)
{
	store_relaxed(&peer->woken_ns, clock_get_ns());
	shm_doorbell_ring(lane->doorbell_fd, load_relaxed(&peer->doorbell_id));
	__atomic_compare_exchange_n(&peer->armed, &armed, 0, false, __ATOMIC_ACQ_REL,
				    __ATOMIC_RELAXED);
	counter_inc(&lane->self->counters, COUNTER_WAKEUPS_SENT);
}

/* `slot` is untrusted, and one that was never held has no memory. */
static void shm_wake_sender(struct shm_lane *lane, uint8_t slot)
{
	if (shm_get_slot_epoch(lane, slot) % 2)
		shm_wake_peer(lane, &lane->segment->slots[slot], WAKE_ANY | WAKE_ONE_SIDED);
}

static bool shm_attach_rx_ring(struct shm_lane *lane, uint8_t slot)
{
	struct shm_rx_ring *rx_ring = &lane->rx_rings[slot];
	uint32_t epoch = 0;
	const uint8_t mailbox = shm_pool_find_mailbox(lane->map.pool, slot, &epoch);

	if (!mailbox)
		return false;
	*rx_ring = (struct shm_rx_ring){ .slot = slot, .sender_epoch = epoch };
	ring_reader_init(&rx_ring->reader, lane->map.pool, mailbox);
	list_init(&rx_ring->node);
	shm_add_peer(lane, slot);
	return true;
}

static void shm_close_rx_ring(struct shm_lane *lane, struct shm_rx_ring *rx_ring)
{
	list_remove(&rx_ring->node);
	rx_ring->reader.ring = nullptr;
	shm_assign_bit(lane->map.pool->waiting_senders.words, rx_ring->slot, false);
	shm_pool_free_mailbox(&lane->map, rx_ring->reader.cursor.mailbox);
}

static bool shm_rx_ring_has_burst(const struct shm_rx_ring *rx_ring)
{
	return rx_ring->reader.ring && ring_has_burst(&rx_ring->reader);
}

static void shm_set_rx_ring_polled(struct shm_lane *lane, struct shm_rx_ring *rx_ring,
				   bool is_polled)
{
	if (list_linked(&rx_ring->node) == is_polled)
		return;
	store_relaxed(&lane->map.pool->states[rx_ring->reader.cursor.mailbox].is_polled, is_polled);
	if (is_polled)
		list_append(&lane->active, &rx_ring->node);
	else
		list_remove(&rx_ring->node);
}

/* Polls the ring from `slot`. The rings of that slot's earlier holders are drained first. */
static void shm_activate_rx_ring(struct shm_lane *lane, uint8_t slot)
{
	struct shm_rx_ring *rx_ring = &lane->rx_rings[slot];

	for (uint32_t closed_count = 0; closed_count < SHM_SLOTS; closed_count++) {
		bool has_sender_exited;

		if (!rx_ring->reader.ring && !shm_attach_rx_ring(lane, slot))
			return;
		has_sender_exited = shm_get_slot_epoch(lane, slot) != rx_ring->sender_epoch;
		if (!has_sender_exited || ring_has_burst(&rx_ring->reader)) {
			if (has_sender_exited)
				shm_assign_bit(lane->self->pending_senders.words, slot, true);
			shm_set_rx_ring_polled(lane, rx_ring, true);
			return;
		}
		shm_close_rx_ring(lane, rx_ring);
	}
}

void shm_activate_pending_rings(struct shm_lane *lane)
{
	shm_assign_bit(lane->self->pending_senders.words, 0, false);
	slot_set_for_each(slot, &lane->self->pending_senders) {
		shm_assign_bit(lane->self->pending_senders.words, slot, false);
		shm_activate_rx_ring(lane, slot);
	}
}

/* Records the use of the extents that `reader` has freed, and wakes the next sender that waits. */
static __rte_noinline void shm_offer_freed_extents(struct shm_lane *lane,
						   struct ring_reader *reader)
{
	const struct slot_set *waiting_senders = &lane->map.pool->waiting_senders;

	for (; reader->freed_extents; reader->freed_extents &= reader->freed_extents - 1)
		lane->extent_usage.idle_ticks[mask_to_shift(reader->freed_extents)] = 0;
	lane->has_freed_extent = true;
	lane->last_woken_slot = slot_set_next_cyclic(waiting_senders, lane->last_woken_slot);
	shm_wake_sender(lane, lane->last_woken_slot);
}

void shm_release_rx_ring(struct shm_lane *lane, struct shm_rx_ring *rx_ring)
{
	struct shm_ring *ring = rx_ring->reader.ring;

	ring_release(&rx_ring->reader);
	if (unlikely(rx_ring->reader.freed_extents))
		shm_offer_freed_extents(lane, &rx_ring->reader);
	if (unlikely(load_relaxed(&ring->is_sender_waiting))) {
		store_relaxed(&ring->is_sender_waiting, false);
		shm_wake_sender(lane, rx_ring->slot);
	}
}

bool shm_is_idle(const struct shm_lane *lane)
{
	list_for_each(node, &lane->active) {
		if (shm_rx_ring_has_burst(list_entry(node, struct shm_rx_ring, node)))
			return false;
	}
	return !shm_has_pending_senders(lane);
}

bool shm_arm_doorbell(struct shm_lane *lane, enum shm_wake wake)
{
	shm_doorbell_drain(lane->doorbell_fd);
	store_relaxed(&lane->self->armed,
		      (uint32_t)field_prep(ARMED_COUNT, ++lane->arm_count) | wake);
	full_barrier(); /* the store of `armed` before the loads of `sequence` */
	return shm_is_idle(lane);
}

static void shm_check_rx_ring(struct shm_lane *lane, struct shm_rx_ring *rx_ring)
{
	if (rx_ring->reader.position == rx_ring->last_position && list_linked(&rx_ring->node)) {
		shm_set_rx_ring_polled(lane, rx_ring, false);
		full_barrier(); /* the store of `is_polled` before the load of `sequence` */
	}
	rx_ring->last_position = rx_ring->reader.position;
	/* A sender that is stopped or killed may not have set `pending_senders` for its burst. */
	if (shm_get_slot_epoch(lane, rx_ring->slot) != rx_ring->sender_epoch ||
	    ring_has_burst(&rx_ring->reader))
		shm_activate_rx_ring(lane, rx_ring->slot);
}

/*
 * The system call takes time in proportion to the number of lanes. It is not needed if the peer's
 * heartbeat has advanced, or another lane has made it since the last tick.
 */
static void shm_check_heartbeat(struct shm_lane *lane, uint8_t slot)
{
	struct shm_heartbeat *heartbeat = &lane->heartbeats[slot];
	struct shm_slot *peer = &lane->segment->slots[slot];
	uint32_t value, check_count;

	if (!shm_test_bit(lane->segment->held.words, slot))
		return;
	value = load_relaxed(&peer->heartbeat);
	check_count = load_relaxed(&peer->check_count);
	heartbeat->missed_ticks = value == heartbeat->value ? heartbeat->missed_ticks + 1 : 0;
	heartbeat->value = value;
	if (heartbeat->missed_ticks && check_count == heartbeat->check_count &&
	    shm_slot_check_alive(lane->shm, slot))
		check_count = __atomic_add_fetch(&peer->check_count, 1, __ATOMIC_RELAXED);
	heartbeat->check_count = check_count;
}

bool shm_is_lane_stalled(const struct shm_lane *lane, uint8_t slot)
{
	const struct shm_heartbeat *heartbeat = &lane->heartbeats[slot];

	return heartbeat->missed_ticks >= STALLED_TICKS &&
	       load_relaxed(&lane->segment->slots[slot].heartbeat) == heartbeat->value;
}

static void shm_check_peer(struct shm_lane *lane, uint8_t slot)
{
	struct shm_tx_ring *tx_ring = &lane->tx_rings[slot];
	struct shm_rx_ring *rx_ring = &lane->rx_rings[slot];

	shm_check_heartbeat(lane, slot);
	if (shm_get_slot_epoch(lane, slot) != tx_ring->peer_epoch)
		shm_close_tx_ring(lane, tx_ring);
	if (tx_ring->peer)
		shm_tx_ring_run_periodic(tx_ring);
	if (rx_ring->reader.ring)
		shm_check_rx_ring(lane, rx_ring);
	if (!tx_ring->peer && !rx_ring->reader.ring)
		shm_assign_bit(lane->peers.words, slot, false);
}

static void shm_check_pool(struct shm_lane *lane)
{
	struct shm_pool *pool = lane->map.pool;

	/* Finds senders that were stopped or killed before they first set `pending_senders`. */
	for (uint8_t mailbox = SHM_FIRST_SLOT; mailbox <= SHM_LAST_SLOT; mailbox++) {
		const uint8_t slot = (uint8_t)field_get(
			SENDER_SLOT, load_relaxed(&pool->states[mailbox].sender));

		if (slot && !lane->rx_rings[slot].reader.ring)
			shm_activate_rx_ring(lane, slot);
	}
	slot_set_for_each(slot, &pool->waiting_senders) {
		if (shm_get_slot_epoch(lane, slot) % 2 == 0)
			shm_assign_bit(pool->waiting_senders.words, slot, false);
	}
	shm_pool_trim(&lane->map, &lane->extent_usage);
	/* Senders that were stopped during a copy may hold all the buffers that have memory. */
	if (!lane->has_freed_extent && slot_set_next(&pool->waiting_senders, 0))
		shm_pool_add_buffer(&lane->map);
	lane->has_freed_extent = false;
}

/*
 * A killed lane may have no peer to notice it. Each lane checks the lanes in the slots after its
 * own, up to one that is running and therefore does the same.
 */
static void shm_check_following_lanes(struct shm_lane *lane)
{
	const struct slot_set *held = &lane->segment->held;
	uint8_t slot = slot_set_next_cyclic(held, lane->slot_lock.slot);

	for (uint32_t count = 0; count < SHM_SLOTS && slot && slot != lane->slot_lock.slot;
	     count++, slot = slot_set_next_cyclic(held, slot)) {
		if (!shm_test_bit(lane->peers.words, slot))
			shm_check_heartbeat(lane, slot);
		if (shm_get_slot_epoch(lane, slot) % 2 && !lane->heartbeats[slot].missed_ticks)
			return;
	}
}

void shm_run_periodic(struct shm_lane *lane)
{
	store_relaxed(&lane->self->heartbeat, lane->self->heartbeat + 1);
	shm_flush_tx_rings(lane);
	shm_check_pool(lane);
	slot_set_for_each(slot, &lane->peers)
		shm_check_peer(lane, slot);
	shm_flush_tx_rings(lane);
	shm_check_following_lanes(lane);
	shm_reclaim_pools(lane->shm);
}

bool shm_has_backlog(struct shm_lane *lane, uint8_t slot)
{
	struct shm_tx_ring *tx_ring = &lane->tx_rings[slot];

	if (!tx_ring->peer || shm_get_slot_epoch(lane, slot) != tx_ring->peer_epoch)
		return false;
	ring_writer_refresh(&tx_ring->writer);
	return tx_ring->writer.consumed != tx_ring->writer.position ||
	       ring_get_unpublished_bytes(&tx_ring->writer) || tx_ring->is_blocked ||
	       shm_rx_ring_has_burst(&lane->rx_rings[slot]) ||
	       shm_test_bit(lane->map.pool->waiting_senders.words, slot);
}

bool shm_has_unread(const struct shm_lane *lane, uint8_t slot, uint32_t epoch)
{
	const struct shm_rx_ring *rx_ring = &lane->rx_rings[slot];

	return (rx_ring->sender_epoch == epoch && shm_rx_ring_has_burst(rx_ring)) ||
	       shm_test_bit(lane->self->pending_senders.words, slot);
}
