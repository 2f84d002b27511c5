/* SPDX-License-Identifier: BSD-3-Clause */
/* The transport-independent part of a lane: the first member of roce_lane and iwarp_lane. */
#pragma once

#include <rdmanic.h>

#include "arch_cpu.h"
#include "clock_source.h"
#include "counters.h"
#include "event.h"
#include "mkey.h"
#include "timer.h"

/* A QPN is the lane's slot, followed by a 16-bit index into rdmanic_lane.qps. */
constexpr unsigned int QPN_SLOT_SHIFT = 16;
constexpr uint32_t LANE_QPS = UINT32_C(1) << QPN_SLOT_SHIFT;

constexpr uint32_t QUEUE_DEPTH_MAX = UINT32_C(1) << 16;
constexpr uint32_t CQ_DEPTH_MAX = UINT32_C(1) << 22;
constexpr uint16_t SGE_MAX = 32;
constexpr uint16_t INLINE_MAX = 1024;
constexpr uint8_t READ_DEPTH_MAX = 128;
constexpr uint32_t MESSAGE_MAX = UINT32_C(1) << 31;

struct transport_config;

/* Events for the connection manager, raised only for a QP that has a `conn`. */
enum qp_cm_event : uint8_t {
	QP_FIRST_PACKET,  /* a packet arrived in state RTR */
	QP_PEER_LOST,	  /* the peer exited or timed out; the QP is already in ERROR */
	QP_STREAM_CLOSED, /* for any reason; the QP's state has not changed yet */
	QP_DESTROYED,
};

/* A transport's operations. Those that return int return 0 or set_error()'s result. */
struct transport_ops {
	const char *name;
	size_t lane_size;
	size_t qp_size;
	uint64_t verbs_caps; /* before the SPEC's caps= clears any */
	uint64_t driver_caps;
	bool read_multi_sge;

	int (*lane_open)(struct rdmanic_lane *lane, const struct transport_config *config);
	void (*lane_close)(struct rdmanic_lane *lane); /* after all QPs and conns are destroyed */

	/* Both return the amount of work done, 0 if idle. transmit() serves `lane->ready`. */
	uint32_t (*receive)(struct rdmanic_lane *lane);
	uint32_t (*transmit)(struct rdmanic_lane *lane);

	/*
	 * Sets `*fd` to the descriptor to sleep on, and returns the longest allowed sleep in ns.
	 * The caller also limits that by `lane->timers`.
	 */
	uint64_t (*arm)(struct rdmanic_lane *lane, bool one_sided, int *fd);

	void (*qp_init)(struct rdmanic_qp *qp);

	/* For tracing: the SQ index of the first WQE that is not fully passed to the port. */
	uint32_t (*get_first_unsent)(struct rdmanic_qp *qp);

	/* Optional. Called before an attribute change that has passed the common checks. */
	int (*qp_prepare)(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr, uint32_t mask);

	/*
	 * Called before the QP enters ERROR or RESET, or is destroyed. The transport must stop
	 * using its WQEs, which are flushed next. Idempotent.
	 */
	void (*qp_stop)(struct rdmanic_qp *qp);

	/*
	 * Called after qp_stop() for RESET and destruction. Releases the QP's resources and
	 * restores the state that qp_init() set.
	 */
	void (*qp_reset)(struct rdmanic_qp *qp);
};

/* Callbacks from rdmanic_send_burst() and rdmanic_cq_burst() to the tracer. */
struct trace_hooks {
	void (*on_post)(struct rdmanic_qp *qp, uint32_t count);
	void (*on_cq_burst)(struct rdmanic_lane *lane, const struct rdmanic_wc *wcs,
			    uint32_t count);
};

struct rdmanic_lane {
	uint64_t now_ns; /* at the start of this poll or control call */
	uint64_t writes_placed;
	struct list ready; /* QPs with something to send */
	struct timers timers;
	struct counters *counters;
	const struct transport_ops *transport;
	struct trace_hooks *trace_hooks; /* null unless the lane is traced */
	struct rdmanic_qp **qps;	 /* indexed by QPN % LANE_QPS */
	struct mkey_reader mkey_reader;
	uint64_t clock_cycles;	       /* the cycle counter when `now_ns` was read */
	uint64_t clock_refresh_cycles; /* a copy of clock->refresh_cycles */
	const struct clock_source *clock;
	uint8_t slot;

	struct rdmanic_verbs_caps verbs_caps;
	struct rdmanic_driver_caps driver_caps;
	struct mkey_table *keys;
	uint64_t random;

	void *cm; /* the connection manager's own state */
	void (*notify_cm)(struct rdmanic_qp *qp, enum qp_cm_event event);

	struct list events; /* event sources with pending events */
	struct event_source own_events;
	struct list all_qps;
	struct list all_cqs;
	struct list all_srqs;
	uint32_t qp_count;
	uint32_t next_qp_index;
	struct timer overflow_timer;

	bool removed; /* by rdmanic_link_delete(); QP creation fails */
};

static inline uint64_t lane_read_clock_ns(const struct rdmanic_lane *lane)
{
	return lane->clock->get_time_ns(lane->clock);
}

/* Refreshes `now_ns`. A control call must do so before it starts a timer or sends. */
static inline void lane_update_time(struct rdmanic_lane *lane)
{
	/* Cheaper than the clock, and needs no calibration to show that little time has passed. */
	uint64_t cycles = arch_read_cycles();

	if (unlikely(cycles - lane->clock_cycles >= lane->clock_refresh_cycles)) {
		lane->clock_cycles = cycles;
		lane->now_ns = lane_read_clock_ns(lane);
	}
}

static inline void lane_inc_counter(struct rdmanic_lane *lane, enum counter counter)
{
	counter_inc(lane->counters, counter);
}

static inline uint8_t qpn_get_slot(uint32_t qpn)
{
	return (uint8_t)(qpn >> QPN_SLOT_SHIFT);
}

/* Initialize and destroy the members that lib/queue owns. */
[[nodiscard]] int lane_queues_init(struct rdmanic_lane *lane);
void lane_queues_destroy_all(struct rdmanic_lane *lane);
