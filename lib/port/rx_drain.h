/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A NIC can deliver frames to an Rx queue that is not open. The reader of queue 0 drains those
 * queues too. A lock for each queue keeps it apart from a thread that opens one.
 */
#pragma once

#include "port.h"

constexpr uint16_t RX_DRAIN_MAX_QUEUES = 64;

/* All zeros is the initial state. Bit N of a mask is Rx queue N. */
struct rx_drain {
	uint64_t unowned_mask; /* the queues to drain; never queue 0 */
	uint64_t locked_mask;
	uint16_t last_index; /* the queue that was polled last */
	bool holds_lock;     /* of `last_index`, whose frames the caller is still reading */
};

/* port_queue_ops.receive for Rx queue `index`, called by the reader of `first_queue`. */
typedef uint16_t rx_drain_receive_fn(struct port_queue *first_queue, uint16_t index,
				     struct frame *frames, uint16_t max_count, uint64_t now_ns);

/* The owner of a queue must hold its lock to receive from it. Acquire: sees the ring's state. */
[[nodiscard]] static inline bool rx_drain_trylock(struct rx_drain *drain, uint16_t index)
{
	const uint64_t bit = UINT64_C(1) << index;

	return !(__atomic_fetch_or(&drain->locked_mask, bit, __ATOMIC_ACQUIRE) & bit);
}

/* Release: publishes the ring's state to the next holder. */
static inline void rx_drain_unlock(struct rx_drain *drain, uint16_t index)
{
	__atomic_fetch_and(&drain->locked_mask, ~(UINT64_C(1) << index), __ATOMIC_RELEASE);
}

/* Call when the NIC delivers to its first `queue_count` queues, of which `open_mask` are open. */
static inline void rx_drain_update(struct rx_drain *drain, uint16_t queue_count, uint64_t open_mask)
{
	const uint64_t active_mask =
		queue_count ? UINT64_MAX >> (RX_DRAIN_MAX_QUEUES - queue_count) : 0;

	store_relaxed(&drain->unowned_mask, active_mask & ~(open_mask | 1));
}

static inline bool rx_drain_is_active(const struct rx_drain *drain)
{
	return load_relaxed(&drain->unowned_mask);
}

/* Ends the use of the frames from the last rx_drain_receive(). */
static inline void rx_drain_release(struct rx_drain *drain)
{
	if (drain->holds_lock)
		rx_drain_unlock(drain, drain->last_index);
	drain->holds_lock = false;
}

/* Polls queue 0 and the unowned queues round-robin, and returns the first non-empty burst. */
static inline uint16_t rx_drain_receive(struct rx_drain *drain, rx_drain_receive_fn *receive,
					struct port_queue *first_queue, struct frame *frames,
					uint16_t max_count, uint64_t now_ns)
{
	uint64_t pending_mask = load_relaxed(&drain->unowned_mask) | 1;
	uint16_t count = 0;

	while (pending_mask && !count) {
		const uint64_t higher_mask = pending_mask & (~UINT64_C(1) << drain->last_index);
		const uint16_t index =
			(uint16_t)__builtin_ctzll(higher_mask ? higher_mask : pending_mask);

		rx_drain_release(drain);
		pending_mask &= ~(UINT64_C(1) << index);
		drain->last_index = index;
		drain->holds_lock = index && rx_drain_trylock(drain, index);
		if (!index || drain->holds_lock)
			count = receive(first_queue, index, frames, max_count, now_ns);
	}
	if (!count)
		rx_drain_release(drain);
	return count;
}
