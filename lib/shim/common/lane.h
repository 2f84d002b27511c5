/* SPDX-License-Identifier: BSD-3-Clause */
/* A lane of the burst API, with its lock and its progress thread. */
#pragma once

#include "core.h"
#include "lock.h"
#include "predictor.h"

/* The type of the first QP of a CQ. */
enum cq_class : uint8_t {
	CQ_CONNECTED,
	CQ_DATAGRAM,
	CQ_CLASS_COUNT
};

/* See progress.c. */
struct progress_thread {
	pthread_t handle;
	pid_t pid;
	int wake_fd;
	int flush_timer_fd;
	uint64_t flush_expiry_ns;
	uint32_t batch_count; /* of deferred posts; also read without the lock */
	bool stopping;
	/* When the thread last saw each of the lane's app_ flags set. */
	uint64_t app_ran_lane_ns;
	uint64_t app_polled_cq_ns;
	uint64_t app_polled_lane_ns;
	uint64_t last_work_ns; /* when progress_serve_all() last found work */
	uint64_t last_lock_ns; /* when the thread last ran an iteration with the lock */
	bool is_armed_one_sided;
	struct predictor polling_predictor; /* the application will keep polling the lane */
};

/*
 * It is never freed, because objects that a forked child inherits still refer to it. A closed one
 * is reused.
 */
struct shim_lane {
	/* Other lanes' threads read these without a lock, so they rarely change. */
	struct shim_lane *next;
	struct shim_device *device; /* null while the lane is closed */
	void *creating_thread;	    /* of its newest CQ */
	void *polling_thread;	    /* the last to poll one of its CQs since that CQ was assigned */
	struct shim_lane *peer; /* a lane of this process to which one of its QPs is connected */
	uint32_t cq_counts[CQ_CLASS_COUNT];
	uint8_t slot; /* the top byte of its QP numbers; 0 before its first QP */

	/* The lock protects the rest. `lane` is null once it is closed, and in a forked child. */
	alignas(128) struct rdmanic_lane *lane;

	bool is_removed; /* by rdmanic_link_delete(); also read without the lock */

	/* The application's activity since the progress thread's last iteration. */
	bool app_ran_lane;    /* any call ran the lane */
	bool app_polled_cq;   /* it polled a CQ */
	bool app_polled_lane; /* it polled an empty CQ, which polls the lane */

	/* The progress thread sleeps until the lane's next timer, so a new timer must wake it. */
	bool thread_in_long_sleep;

	/* Doorbell deferral: see progress_defer_post(). */
	bool may_defer;		/* the application polled a CQ within POLL_HISTORY_NS */
	bool has_flush_overrun; /* the last batch was sent close to its timer's expiry, or later */
	uint8_t flush_timer_poll_count;	  /* the empty polls until the flush timer is stopped */
	uint32_t deferred_count;	  /* posts that await a flush; also read without the lock */
	uint32_t consecutive_post_count;  /* since the lane was last polled */
	uint8_t deferral_score;		  /* rises while that count tends to exceed 1 */
	struct predictor flush_predictor; /* the application will flush before the timer does */

	uint32_t armed_cq_count;   /* also read without the lock */
	uint32_t empty_poll_count; /* since a CQ was last armed */
	bool has_armed_sibling;	   /* counted in `armed_cq_count`; see sibling_arm_lanes() */

	/* WRITE ping-pong: see progress_wait_for_reply(). */
	bool write_completed; /* the last poll returned one WRITE, and no post followed */
	struct predictor reply_predictor; /* the peer will reply to that WRITE with a WRITE */
	uint64_t writes_placed_at_post;	  /* rdmanic_lane_writes_placed() at the last post */

	struct biased_lock lock;
	struct progress_thread thread;

	/* The control mutex protects these. */
	bool is_held;
	struct shim_lane *next_held;
};

#define shim_for_each_lane(lane)                                                                   \
	for (struct shim_lane *lane = load_acquire(&shim_core.lanes); lane;                        \
	     (lane) = load_acquire(&(lane)->next))

static ALWAYS_INLINE struct shim_lane *lane_lock(struct shim_lane *lane)
{
	lock_acquire(&lane->lock);
	return lane;
}

static ALWAYS_INLINE void lane_unlock(struct shim_lane *const *lane)
{
	lock_release(&(*lane)->lock);
}

/* For an object that moves from `*lane`, under that lane's lock, when it gets its first QP. */
static ALWAYS_INLINE struct shim_lane *lane_lock_current(struct shim_lane *const *lane)
{
	for (;;) {
		struct shim_lane *locked = lane_lock(load_acquire(lane));

		if (likely(locked == load_relaxed(lane)))
			return locked;
		lane_unlock(&locked);
	}
}

/*
 * These hold a lane's lock to the end of the block, which must contain no cancellation point. The
 * second declares `name`, the lane that `*pointer` then refers to.
 */
#define LANE_LOCKED(lane)                                                                          \
	[[gnu::cleanup(lane_unlock), maybe_unused]] struct shim_lane *const lane_guard =           \
		lane_lock(lane)
#define CURRENT_LANE_LOCKED(name, pointer)                                                         \
	[[gnu::cleanup(lane_unlock)]] struct shim_lane *const name = lane_lock_current(pointer)

/* Requires the lock. */
static inline bool lane_is_inherited(const struct shim_lane *lane)
{
	return !lane->lane;
}

static inline uint32_t lane_get_cq_count(const struct shim_lane *lane)
{
	return load_relaxed(&lane->cq_counts[CQ_CONNECTED]) +
	       load_relaxed(&lane->cq_counts[CQ_DATAGRAM]);
}

/* lane.c. Unless stated otherwise, these require the control mutex. */

/* Acquires the lane's lock until shim_unlock(), unless it is held already. Returns `lane->lane`. */
struct rdmanic_lane *shim_hold_lane(struct shim_lane *lane);

/* Returns false if the lock is not free by `deadline`, on CLOCK_REALTIME. */
[[nodiscard]] bool lane_hold_until(struct shim_lane *lane, const struct timespec *deadline);
void lane_release_held(void);

/* Ends a control call: transmits what it queued on the held lanes, and arms them for the response.
 */
void shim_flush_and_arm(void);

/* Transmits the held lanes' deferred posts, as far as the port and the send windows allow. */
void shim_flush_deferred(void);

/* Opens a lane of `device`, and starts its progress thread. Returns 0 or an errno. */
[[nodiscard]] int lane_open(const char *call, struct shim_device *device, struct shim_lane **out);

/* Call it after progress_stop(). It leaves the burst API lane to rdmanic_dev_close(). */
void lane_close(struct shim_lane *lane);

/* Marks every lane as inherited, and empties the list. */
void lane_reset_in_child(void);

/* placement.c. Unless stated otherwise, these require the control mutex. */

/*
 * Selects or opens the lane for a CQ that `thread` created. With `is_independent`, the application
 * has declared that the CQ has a thread of its own.
 */
struct shim_lane *placement_select_lane(struct shim_device *device, void *thread,
					enum cq_class cq_class, bool is_independent);

/* `delta` is 1 or -1. */
void placement_count_cq(struct shim_lane *lane, enum cq_class cq_class, int delta);
void placement_record_qp(struct shim_lane *lane, uint32_t qpn);

/* The lane that the calling thread polls, else the device's first. */
struct shim_lane *placement_get_thread_lane(const struct shim_device *device);

/* Returns the lane whose QP numbers include `qpn`, or null. It needs no lock. */
struct shim_lane *shim_find_lane(const struct shim_device *device, uint32_t qpn);

/* A QP of `lane` is connected to `peer_qpn`. That may be on another host, so `peer` is only a hint.
 */
static inline void lane_record_peer(struct shim_lane *lane, uint32_t peer_qpn)
{
	struct shim_lane *peer = shim_find_lane(lane->device, peer_qpn);

	if (peer && peer != lane)
		store_release(&lane->peer, peer);
}
