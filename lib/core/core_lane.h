/* SPDX-License-Identifier: BSD-3-Clause */
/* The part of a lane that refers to its device and to monitors. */
#pragma once

#include "lane.h"
#include "report.h"

struct core_lane {
	struct rdmanic_dev *dev;
	struct shm_lane *shm;
	struct timer tick_timer;
	bool port_up;
	bool reports_gid_changes;
	uint32_t address_change_count; /* the port's, at the last RDMANIC_EVENT_GID_CHANGE */
	struct reporter reporter;
	struct counters counters_at_open;
	struct list node; /* in rdmanic_dev.lanes */

	/* Last, because the transport's lane begins here and has transport_ops.lane_size bytes. */
	alignas(max_align_t) struct rdmanic_lane base;
};

static inline struct core_lane *to_core_lane(const struct rdmanic_lane *lane)
{
	return (struct core_lane *)((uintptr_t)lane - offsetof(struct core_lane, base));
}
