/* SPDX-License-Identifier: BSD-3-Clause */
#include "lane.h"

#include <poll.h>

#include "clock.h"
#include "error.h"
#include "qp.h"

static uint64_t monotonic_get_time_ns(const struct clock_source *clock)
{
	return clock_get_ns();
}

static int monotonic_sleep(const struct clock_source *clock, int fd, uint64_t timeout_ns)
{
	const struct timespec timeout = timespec_from_ns(timeout_ns);
	struct pollfd wakeup = { .fd = fd, .events = POLLIN };

	return timeout_ns && ppoll(&wakeup, 1, &timeout, nullptr) < 0 ? -errno : 0;
}

const struct clock_source monotonic_clock_source = {
	.get_time_ns = monotonic_get_time_ns,
	.sleep = monotonic_sleep,
	.refresh_cycles = 2048,
};

/* Runs from a timer: a CQ overflows inside the transport, where qp_fail() is not safe. */
static void lane_fail_overflowed_qps(struct timer *timer, uint64_t now_ns)
{
	struct rdmanic_lane *lane = container_of(timer, struct rdmanic_lane, overflow_timer);

	list_for_each(node, &lane->all_qps) {
		struct rdmanic_qp *qp = list_entry(node, struct rdmanic_qp, node);

		if (qp->lost_completion && qp->state != RDMANIC_QP_ERROR) {
			qp_raise_event(qp, RDMANIC_EVENT_QP_FATAL);
			qp_fail(qp);
		}
	}
}

int lane_queues_init(struct rdmanic_lane *lane)
{
	list_init(&lane->ready);
	list_init(&lane->events);
	list_init(&lane->all_qps);
	list_init(&lane->all_cqs);
	list_init(&lane->all_srqs);
	event_source_init(&lane->own_events, lane, nullptr);
	timer_init(&lane->overflow_timer, lane_fail_overflowed_qps);
	lane->random = random_get_seed();
	lane->next_qp_index = (uint32_t)random_next(&lane->random);
	lane->qps = calloc(LANE_QPS, sizeof(struct rdmanic_qp *));
	return lane->qps ? 0 : set_error_no_memory("a lane");
}

void lane_queues_destroy_all(struct rdmanic_lane *lane)
{
	list_for_each(node, &lane->all_qps)
		qp_destroy(list_entry(node, struct rdmanic_qp, node));
	list_for_each(node, &lane->all_srqs)
		rdmanic_srq_destroy(list_entry(node, struct rdmanic_rq, node));
	list_for_each(node, &lane->all_cqs)
		rdmanic_cq_destroy(list_entry(node, struct rdmanic_cq, node));
}
