/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A thread that waits on one CQ may depend on the other lanes that it uses, its sibling lanes: one
 * of them may have to acknowledge a request first. Left to its progress thread, a lane that the
 * application has just polled would stall for a tick.
 */
#include "progress.h"

/* A thread that polls its lanes in turn needs no help, except on a lane that it leaves out. */
constexpr uint32_t ALTERNATING_POLLS_PER_SIBLING_POLL = 8;

static thread_local struct {
	const struct shim_lane *last_idle_lane;
	struct shim_lane *cursor;
	uint32_t alternating_count;
} siblings [[gnu::tls_model("initial-exec")]];

thread_local const struct shim_lane *sibling_deferring_lane;

/* A lane that nobody polls belongs to the thread that polls its peer, else to its creator. */
static bool sibling_belongs_to_caller(const struct shim_lane *lane)
{
	const struct shim_lane *peer = load_acquire(&lane->peer);
	const void *thread = load_relaxed(&lane->polling_thread);

	if (!thread && peer)
		thread = load_relaxed(&peer->polling_thread);
	if (!thread)
		thread = load_relaxed(&lane->creating_thread);
	return thread == __builtin_thread_pointer() && lane_get_cq_count(lane);
}

/* Returns whether `lane` had work. */
static bool sibling_try_poll(struct shim_lane *lane)
{
	bool had_work;

	if (!lock_try_acquire(&lane->lock))
		return false;
	had_work = lane->lane && progress_poll_from_app(lane);
	lane_unlock(&lane);
	return had_work;
}

void sibling_poll_next(const struct shim_lane *idle_lane)
{
	const bool is_alternating = siblings.last_idle_lane != idle_lane;

	siblings.last_idle_lane = idle_lane;
	if (is_alternating && ++siblings.alternating_count % ALTERNATING_POLLS_PER_SIBLING_POLL)
		return;
	for (uint32_t remaining = load_relaxed(&shim_core.lane_count); remaining; remaining--) {
		struct shim_lane *lane =
			siblings.cursor ? siblings.cursor : load_acquire(&shim_core.lanes);

		siblings.cursor = load_acquire(&lane->next);
		if (lane == idle_lane || !sibling_belongs_to_caller(lane))
			continue;
		if (sibling_try_poll(lane))
			siblings.cursor = lane;
		return;
	}
}

void sibling_flush_deferred(void)
{
	sibling_deferring_lane = nullptr;
	shim_for_each_lane(lane)
	{
		if (!sibling_belongs_to_caller(lane) || !load_relaxed(&lane->deferred_count))
			continue;

		LANE_LOCKED(lane);

		if (lane->deferred_count)
			progress_flush_lane(lane);
	}
}

void sibling_arm_lanes(const struct shim_lane *armed_lane)
{
	shim_for_each_lane(lane)
	{
		if (lane == armed_lane || !sibling_belongs_to_caller(lane))
			continue;

		LANE_LOCKED(lane);
		const bool was_armed = progress_app_may_sleep(lane);

		if (!lane->lane)
			continue;
		progress_count_armed_cqs(lane, !lane->has_armed_sibling);
		lane->has_armed_sibling = true;
		lane->empty_poll_count = 0;
		if (!was_armed)
			progress_end_call(lane);
	}
}
