/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lane progress. An application thread that posts or polls runs the lane itself; the lane's
 * progress thread runs it otherwise. Unless stated otherwise, each function requires the lane's
 * lock.
 */
#pragma once

#include <sys/param.h>

#include "lane.h"

/* Posts are deferred above this many outstanding, or consecutive, work requests. */
constexpr uint32_t DEFER_THRESHOLD = 8;
/* After this many empty polls since a batch began, no later one is likely to share its timer. */
constexpr uint8_t FLUSH_TIMER_IDLE_POLLS = 4;
/* Every post is deferred from half of this score; see progress_end_post_run(). */
constexpr uint32_t DEFERRAL_SCORE_MAX = 32;
constexpr uint32_t MAX_DEFERRED_POSTS = 64;
constexpr uint32_t DEFERRED_POSTS_PER_CLOCK_READ = 8;
/* After this many empty polls since it armed a CQ, the application is assumed to busy-poll. */
constexpr uint32_t BUSY_POLL_THRESHOLD = 64;

[[nodiscard]] int progress_start(const char *call, struct shim_lane *lane);

/* Call it without a lock. */
void progress_stop(struct shim_lane *lane);

/* Passes the lane's events to shim_core.on_conn_event and shim_core.on_verbs_event. */
void progress_dispatch_events(struct shim_lane *lane);

/* Arms the lane if the application may sleep on a CQ; otherwise ends the thread's long sleep. */
void progress_notify_thread(struct shim_lane *lane);

/*
 * Call it without a lock if progress_expects_reply() returned true. It returns early once
 * `*waiter_count`, the number of threads that wait for the caller, is not 0.
 */
void progress_wait_for_reply(struct shim_lane *lane, const uint32_t *waiter_count);

/* These two do the work of shim_flush_and_arm() and shim_flush_deferred() for one lane. */
void progress_flush_and_arm(struct shim_lane *lane);
void progress_flush_deferred(struct shim_lane *lane);

/* Starts the flush timer if needed. Returns false if the deferred posts must be flushed now. */
bool progress_check_flush_timer(struct shim_lane *lane);

/* Deferred posts must be flushed before the lock is released. */
void progress_stop_flush_timer(struct shim_lane *lane);

/* progress_poll_lane() while posts are deferred. */
bool progress_poll_deferred(struct shim_lane *lane);

/*
 * sibling.c. Call them without a lock, if the process has siblings: after an empty poll of
 * `idle_lane`, and after arming a CQ of `armed_lane`.
 */
void sibling_poll_next(const struct shim_lane *idle_lane);
void sibling_arm_lanes(const struct shim_lane *armed_lane);

/* Transmits the deferred posts on the calling thread's lanes. Call it without a lock. */
void sibling_flush_deferred(void);

/* The lane on which the calling thread last began to defer posts, until sibling_flush_deferred().
 */
extern thread_local const struct shim_lane *sibling_deferring_lane
	[[gnu::tls_model("initial-exec")]];

static inline bool progress_has_siblings(void)
{
	return load_relaxed(&shim_core.used_lane_count) > 1;
}

static inline void progress_count_armed_cqs(struct shim_lane *lane, int delta)
{
	store_relaxed(&lane->armed_cq_count, lane->armed_cq_count + delta);
}

static inline bool progress_app_may_sleep(const struct shim_lane *lane)
{
	return lane->armed_cq_count && lane->empty_poll_count < BUSY_POLL_THRESHOLD;
}

/* Whether the calling thread may have deferred posts on another lane than `lane`. */
static inline bool progress_has_deferred_sibling(const struct shim_lane *lane)
{
	return progress_has_siblings() && sibling_deferring_lane && sibling_deferring_lane != lane;
}

/* Begins every poll of one of the lane's CQs. */
static inline void progress_begin_cq_poll(struct shim_lane *lane)
{
	store_relaxed(&lane->app_polled_cq, true);
	if (unlikely(load_relaxed(&lane->polling_thread) != __builtin_thread_pointer()))
		store_relaxed(&lane->polling_thread, __builtin_thread_pointer());
}

/* Call before returning a single WRITE completion to the application. */
static inline bool progress_expects_reply(struct shim_lane *lane)
{
	lane->write_completed = true;
	return lane->reply_predictor.is_enabled;
}

/* Pass 0 only after transmitting: _exit() and exec proceed when they read 0. */
static inline void progress_set_deferred(struct shim_lane *lane, uint32_t count)
{
	store_release(&lane->deferred_count, count);
}

/* Ends every call that ran the lane. */
static inline void progress_end_call(struct shim_lane *lane)
{
	store_relaxed(&lane->app_ran_lane, true);
	if (unlikely(lane->thread_in_long_sleep || lane->armed_cq_count))
		progress_notify_thread(lane);
}

static inline void progress_flush_lane(struct shim_lane *lane)
{
	rdmanic_lane_flush(lane->lane);
	progress_set_deferred(lane, 0);
	progress_dispatch_events(lane);
	progress_end_call(lane);
}

/*
 * Returns whether to defer the doorbell of the latest post on `qp`, whose send queue has `depth`
 * entries. An application that polls gains nothing from a doorbell per single-WR post once more
 * than DEFER_THRESHOLD requests are outstanding or were posted in a row, or if it habitually posts
 * several between polls. Deferred posts are flushed at MAX_DEFERRED_POSTS, by a poll that drains a
 * CQ, or by the flush timer.
 */
static inline bool progress_defer_post(struct shim_lane *lane, const struct rdmanic_qp *qp,
				       uint32_t depth)
{
	const uint32_t deferred_count = lane->deferred_count;

	if (lane->consecutive_post_count <= DEFER_THRESHOLD &&
	    lane->deferral_score < DEFERRAL_SCORE_MAX / 2 &&
	    depth - rdmanic_send_room(qp) <= DEFER_THRESHOLD)
		return false;
	if (!lane->flush_predictor.is_enabled) {
		predictor_add_evidence(&lane->flush_predictor);
		return false;
	}
	if (deferred_count + 1 == MAX_DEFERRED_POSTS)
		return false;
	progress_set_deferred(lane, deferred_count + 1);
	return deferred_count % DEFERRED_POSTS_PER_CLOCK_READ || progress_check_flush_timer(lane);
}

/* Ends a post: flushes it or defers it. A post to a peer in shared memory is never deferred. */
static inline void progress_end_post(struct shim_lane *lane, const struct rdmanic_qp *qp,
				     uint32_t depth, bool is_single_wr)
{
	lane->write_completed = false;
	if (unlikely(lane->reply_predictor.is_enabled))
		lane->writes_placed_at_post = rdmanic_lane_writes_placed(lane->lane);
	lane->consecutive_post_count++;
	if (is_single_wr && lane->may_defer && !progress_app_may_sleep(lane) &&
	    rdmanic_qp_uses_port(qp) && progress_defer_post(lane, qp, depth))
		progress_end_call(lane);
	else
		progress_flush_lane(lane);
}

/*
 * Scores what deferring the posts since the last poll saves: each after the first would make a send
 * call, which costs about twice as much as starting the flush timer.
 */
static inline void progress_end_post_run(struct shim_lane *lane)
{
	const uint32_t saved_count = MIN(lane->consecutive_post_count - 1, DEFER_THRESHOLD / 2);

	if (saved_count)
		lane->deferral_score = (uint8_t)MIN(lane->deferral_score + 2 * saved_count - 1,
						    DEFERRAL_SCORE_MAX);
	else
		lane->deferral_score -= lane->deferral_score > 0;
	lane->consecutive_post_count = 0;
}

/* Returns whether the lane had work. */
static inline bool progress_poll_lane(struct shim_lane *lane)
{
	if (lane->consecutive_post_count)
		progress_end_post_run(lane);
	return lane->deferred_count ? progress_poll_deferred(lane) : rdmanic_lane_poll(lane->lane);
}

/* progress_poll_lane() for an application thread. */
static inline bool progress_poll_from_app(struct shim_lane *lane)
{
	const bool had_work = progress_poll_lane(lane);

	store_relaxed(&lane->app_polled_lane, true);
	if (had_work) {
		progress_dispatch_events(lane);
	} else {
		lane->empty_poll_count++;
		if (unlikely(lane->flush_timer_poll_count == 1))
			progress_stop_flush_timer(lane);
		lane->flush_timer_poll_count -= lane->flush_timer_poll_count > 0;
	}
	progress_end_call(lane);
	return had_work;
}
