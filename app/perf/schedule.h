/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The send schedule of an open loop. Latency is measured from a message's scheduled send time,
 * however late it is posted, which avoids coordinated omission.
 */
#pragma once

#include "clock.h"
#include "worker.h"

constexpr uint64_t MAX_BACKLOG_STEPS = 1000;

struct schedule {
	uint64_t first_message;
	uint64_t oldest_outstanding; /* the lowest message number with no response */
	uint64_t start_ns;
	double interval_ns;
};

static inline struct schedule schedule_start(uint64_t first, uint64_t rate)
{
	return (struct schedule){ first, first, clock_get_ns(), (double)NS_PER_S / (double)rate };
}

static inline uint64_t schedule_get_send_time_ns(const struct schedule *schedule, uint64_t message)
{
	return schedule->start_ns +
	       (uint64_t)((double)(message - schedule->first_message) * schedule->interval_ns);
}

/*
 * Records the messages from `next` on that were scheduled before `stop_ns` but never posted.
 * Omitting them would hide the highest latencies.
 */
static inline void schedule_record_backlog(struct run_stats *stats, const struct schedule *schedule,
					   uint64_t next, uint64_t stop_ns)
{
	uint64_t oldest_ns = schedule_get_send_time_ns(schedule, next);
	uint64_t now_ns = clock_get_ns();
	uint64_t backlog;

	if (oldest_ns >= stop_ns)
		return;
	backlog = (uint64_t)((double)(stop_ns - oldest_ns) / schedule->interval_ns);
	stats->unsent_count += backlog;
	for (uint64_t done = 0, step = backlog / MAX_BACKLOG_STEPS + 1; done < backlog;
	     done += step)
		histogram_add(&stats->latency,
			      now_ns - schedule_get_send_time_ns(schedule, next + done),
			      RTE_MIN(step, backlog - done));
}
