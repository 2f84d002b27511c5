/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes lanes, and tracks those that the holder of the control mutex has locked. */
#include <stdlib.h>
#include <string.h>

#include "progress.h"

static struct shim_lane *held_lanes;
/* The lanes of this process's ancestors, for leak checkers. */
static struct shim_lane *inherited_lanes;

static void lane_mark_held(struct shim_lane *lane)
{
	lane->is_held = true;
	lane->next_held = held_lanes;
	held_lanes = lane;
}

struct rdmanic_lane *shim_hold_lane(struct shim_lane *lane)
{
	if (!lane->is_held)
		lane_mark_held(lane_lock(lane));
	return lane->lane;
}

bool lane_hold_until(struct shim_lane *lane, const struct timespec *deadline)
{
	if (!lock_acquire_until(&lane->lock, deadline))
		return false;
	lane_mark_held(lane);
	return true;
}

void lane_release_held(void)
{
	for (; held_lanes; held_lanes = held_lanes->next_held) {
		held_lanes->is_held = false;
		lane_unlock(&held_lanes);
	}
}

void shim_flush_and_arm(void)
{
	for (struct shim_lane *lane = held_lanes; lane; lane = lane->next_held) {
		if (lane->lane)
			progress_flush_and_arm(lane);
	}
}

void shim_flush_deferred(void)
{
	for (struct shim_lane *lane = held_lanes; lane; lane = lane->next_held)
		progress_flush_deferred(lane);
}

/* Returns a closed lane, which it adds to the list if there is none, or null. */
static struct shim_lane *lane_get_closed(void)
{
	struct shim_lane **link = &shim_core.lanes;
	struct shim_lane *lane;

	for (; *link; link = &(*link)->next) {
		if (!(*link)->device)
			return *link;
	}
	lane = aligned_alloc(alignof(struct shim_lane), sizeof(*lane));
	if (!lane)
		return nullptr;
	memset(lane, 0, sizeof(*lane));
	lock_init(&lane->lock);
	store_release(link, lane);
	store_relaxed(&shim_core.lane_count, shim_core.lane_count + 1);
	return lane;
}

int lane_open(const char *call, struct shim_device *device, struct shim_lane **out)
{
	CANCEL_DISABLED();
	struct shim_lane *lane = lane_get_closed();
	struct rdmanic_lane *opened = nullptr;
	int error;

	if (!lane)
		return shim_set_error(ENOMEM, "%s: aligned_alloc() failed for a lane", call);
	error = -rdmanic_lane_open(device->dev, &opened);
	/* The failure of a further lane fails no call. */
	if (error)
		return SHIM_FAIL(!device->lane, error, "%s: %s", call, rdmanic_error());
	shim_hold_lane(lane);
	memset(&lane->lane, 0, offsetof(struct shim_lane, lock) - offsetof(struct shim_lane, lane));
	error = progress_start(call, lane);
	if (error) {
		rdmanic_lane_close(opened);
		return error;
	}
	lane->lane = opened;
	store_relaxed(&lane->creating_thread, __builtin_thread_pointer());
	store_relaxed(&lane->device, device);
	*out = lane;
	return 0;
}

void lane_close(struct shim_lane *lane)
{
	shim_hold_lane(lane);
	lane->lane = nullptr;
	store_relaxed(&lane->polling_thread, nullptr);
	store_relaxed(&lane->peer, nullptr);
	store_relaxed(&lane->slot, 0);
	store_relaxed(&lane->device, nullptr);
}

void lane_reset_in_child(void)
{
	struct shim_lane **link = &shim_core.lanes;

	for (; *link; link = &(*link)->next) {
		struct shim_lane *lane = *link;

		lane->lane = nullptr;
		lane->deferred_count = 0;
		lane->is_held = false;
		lock_init(&lane->lock);
	}
	*link = inherited_lanes;
	inherited_lanes = shim_core.lanes;
	shim_core.lanes = nullptr;
	shim_core.lane_count = 0;
	shim_core.used_lane_count = 0;
	held_lanes = nullptr;
}
