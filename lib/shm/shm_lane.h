/* SPDX-License-Identifier: BSD-3-Clause */
/* One lane's shared-memory state: its slot, its Tx and Rx rings, and its doorbell. */
#pragma once

#include "list.h"
#include "shm.h"
#include "shm_ring.h"

/* A ring from this lane to another lane, or to itself. */
struct shm_tx_ring {
	struct ring_writer writer;
	struct shm_slot *peer;
	struct shm_tx_ring *next_written;
	uint32_t peer_epoch;
	uint8_t wake;	       /* the enum shm_wake bits of the unflushed records */
	bool has_failed_grant; /* since the last tick; see lib/roce/reference.h */
	uint8_t slot;
	bool is_blocked;  /* the latest ring_make_space() failed */
	bool has_blocked; /* one has failed since the last tick */
	uint8_t idle_ticks;
	uint64_t tick_position; /* the writer's, at the last tick */
	struct shm_lane *lane;
	struct shm_pool_map map; /* of the receiver's pool */
};

/* A ring from another lane to this one. */
struct shm_rx_ring {
	struct ring_reader reader;
	struct list node; /* in `active`, unless the ring is parked */
	uint8_t slot;
	uint32_t sender_epoch;
	uint64_t last_position;
};

/* What a lane last saw of a peer's `heartbeat`. */
struct shm_heartbeat {
	uint32_t value;
	uint32_t missed_ticks;
	uint32_t check_count;
};

struct shm_lane {
	struct shm_slot *self;
	struct list active; /* the Rx rings that are polled */
	struct shm_tx_ring *written;
	struct shm_slot_lock slot_lock;
	uint8_t capturer;	     /* see capture.h */
	uint8_t grant_backoff_ticks; /* see lib/roce/reference.c */
	int doorbell_fd;
	int listener_fd;
	uint32_t arm_count;
	uint32_t peer_exit_count; /* peers found to have exited */
	struct shm *shm;
	struct shm_segment *segment;
	struct shm_pool_map map; /* of this lane's pool */
	struct extent_usage extent_usage;
	bool has_freed_extent;	 /* since the last tick */
	uint8_t last_woken_slot; /* of `waiting_senders` */
	struct slot_set peers;
	struct shm_heartbeat heartbeats[SHM_SLOTS];
	struct shm_tx_ring tx_rings[SHM_SLOTS];
	struct shm_rx_ring rx_rings[SHM_SLOTS];
	uint32_t group_refcounts[SHM_GROUP_BUCKETS];
};

[[nodiscard]] int shm_lane_open(struct shm *shm, struct shm_lane **lane);
void shm_lane_close(struct shm_lane *lane);

/*
 * Creates the ring to the current holder of `slot`. Returns null with errno ESRCH if the slot is
 * free, or with another errno and an error message if that lane's pool cannot be mapped.
 */
struct shm_tx_ring *shm_open_tx_ring(struct shm_lane *lane, uint8_t slot);

/* Returns true, once, if this lane or the one in `slot` has failed to map the other's pool. */
bool shm_take_map_failure(struct shm_lane *lane, uint8_t slot);

static inline struct shm_tx_ring *shm_get_tx_ring(struct shm_lane *lane, uint8_t slot)
{
	struct shm_tx_ring *tx_ring = &lane->tx_rings[slot];

	if (likely(tx_ring->peer && load_relaxed(&tx_ring->peer->epoch) == tx_ring->peer_epoch))
		return tx_ring;
	return shm_open_tx_ring(lane, slot);
}

static __rte_always_inline void shm_mark_written(struct shm_lane *lane, struct shm_tx_ring *tx_ring,
						 uint8_t wake)
{
	if (unlikely(!tx_ring->wake)) {
		tx_ring->next_written = lane->written;
		lane->written = tx_ring;
	}
	tx_ring->wake |= wake;
}

/*
 * Commits a record from ring_reserve(). With `one_sided`, it also wakes a lane that is armed only
 * for WAKE_ONE_SIDED.
 */
static __rte_always_inline void shm_commit_record(struct shm_lane *lane,
						  struct shm_tx_ring *tx_ring, uint32_t len,
						  uint8_t type, bool one_sided)
{
	ring_commit(&tx_ring->writer, len, type);
	shm_mark_written(lane, tx_ring, WAKE_ANY | (one_sided ? WAKE_ONE_SIDED : 0));
}

/* Publishes all committed records, and wakes the receivers that are armed for them. */
void shm_flush_tx_rings(struct shm_lane *lane);

void shm_activate_pending_rings(struct shm_lane *lane);

static inline bool shm_has_pending_senders(const struct shm_lane *lane)
{
	uint64_t any = 0;

	for (size_t i = 0; i < RTE_DIM(lane->self->pending_senders.words); i++)
		any |= load_relaxed(&lane->self->pending_senders.words[i]);
	return any != 0;
}

/* Call after reading bursts from `rx_ring`. Returns their space, and wakes a waiting sender. */
void shm_release_rx_ring(struct shm_lane *lane, struct shm_rx_ring *rx_ring);

bool shm_is_idle(const struct shm_lane *lane);

/* Requests a wake-up through `doorbell_fd`. Returns false if a burst is already waiting. */
bool shm_arm_doorbell(struct shm_lane *lane, enum shm_wake wake);

/*
 * Also requests a wake-up when a Tx ring that is full is read. The receiver can miss the
 * request, so sleep with a timeout.
 */
void shm_arm_tx_space(struct shm_lane *lane);

/*
 * The tick: call it several times a second. Parks idle Rx rings, closes the rings of dead lanes,
 * and returns the memory that idle rings and dead lanes held.
 */
void shm_run_periodic(struct shm_lane *lane);

/*
 * Returns whether the lane in `slot` has missed several ticks: it is stopped, or not polled. `lane`
 * watches its peers, and the slots after its own up to the next running lane.
 */
bool shm_is_lane_stalled(const struct shm_lane *lane, uint8_t slot);

/* Returns whether a ring to or from the live lane in `slot` has unread data, or waits for space. */
bool shm_has_backlog(struct shm_lane *lane, uint8_t slot);

/* Returns whether data from the holder of `slot` in `epoch` may still be unread. */
bool shm_has_unread(const struct shm_lane *lane, uint8_t slot, uint32_t epoch);

/* The slot's epoch, which is odd while it is held and changes with its holder. */
static inline uint32_t shm_get_slot_epoch(const struct shm_lane *lane, uint8_t slot)
{
	return shm_test_bit(lane->segment->ever_held.words, slot)
		       ? load_acquire(&lane->segment->slots[slot].epoch)
		       : 0;
}

/* For lib/shm only. */
void shm_add_peer(struct shm_lane *lane, uint8_t slot);
void shm_close_tx_ring(struct shm_lane *lane, struct shm_tx_ring *tx_ring);
void shm_tx_ring_run_periodic(struct shm_tx_ring *tx_ring);
void shm_ring_doorbell(struct shm_lane *lane, struct shm_slot *peer, uint32_t armed);

static inline void shm_wake_peer(struct shm_lane *lane, struct shm_slot *peer, uint32_t reasons)
{
	const uint32_t armed = load_relaxed(&peer->armed);

	if (unlikely(armed & reasons))
		shm_ring_doorbell(lane, peer, armed);
}
