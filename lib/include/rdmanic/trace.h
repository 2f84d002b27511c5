/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Latency breakdown of send work requests. A lane that is not traced takes no timestamps for it.
 */
#ifndef RDMANIC_TRACE_H
#define RDMANIC_TRACE_H

#include <stdint.h>

#include <rdmanic/lane.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The stages of a request, each of which ends where the next begins. All are measured with the
 * local lane's clock, so the peer needs no support for tracing.
 */
enum rdmanic_stage {
	/** From rdmanic_send_burst() until the lane starts the request. */
	RDMANIC_STAGE_POST,
	/** Until its last packet is passed to the port. */
	RDMANIC_STAGE_TRANSMIT,
	/** The network and the peer: until the earliest time that the response can have arrived. */
	RDMANIC_STAGE_PEER,
	/** Until a poll has processed the response and generated the completion. */
	RDMANIC_STAGE_ACKNOWLEDGE,
	/** Until rdmanic_cq_burst() dequeues the completion. */
	RDMANIC_STAGE_COMPLETION,
	/** The number of stages. */
	RDMANIC_STAGES,
};

/** The largest contribution to a request's latency. */
enum rdmanic_cause {
	/** The lane retransmitted a packet while the request was outstanding. */
	RDMANIC_CAUSE_RETRANSMIT,
	/** The lane received an RNR NAK while the request was outstanding. */
	RDMANIC_CAUSE_RNR,
	/** The request waited for the application to poll the lane or dequeue the completion. */
	RDMANIC_CAUSE_NOT_POLLED,
	/** One of the two lanes was sleeping. Detected only between lanes of one device. */
	RDMANIC_CAUSE_WAKE_UP,
	/** The request waited for other requests, its own transmission or the send window. */
	RDMANIC_CAUSE_QUEUED,
	/** The network and the peer. */
	RDMANIC_CAUSE_PEER,
	/** The number of causes. */
	RDMANIC_CAUSES,
};

/** The latency breakdown of one request. */
struct rdmanic_trace {
	uint64_t stage_ns[RDMANIC_STAGES]; /**< The duration of each ::rdmanic_stage. */
	uint64_t id;			   /**< The request's rdmanic_wr::id. */
	uint32_t qpn;			   /**< The number of the request's QP. */
	enum rdmanic_cause cause;	   /**< The largest contribution. */
};

/**
 * Receives one trace. It runs inside rdmanic_cq_burst(), and must not call the library.
 *
 * @param arg The application's argument.
 * @param trace The trace, valid only during the callback.
 */
typedef void rdmanic_trace_fn(void *arg, const struct rdmanic_trace *trace);

/**
 * Starts or stops tracing the signaled requests of a lane that succeed.
 *
 * One request is traced at a time: every request if only one is outstanding, otherwise a sample.
 *
 * @param lane The lane.
 * @param report The callback, which replaces any earlier one; NULL stops tracing.
 * @param arg Passed to @p report.
 * @retval 0 Success.
 * @retval -ENOMEM Out of memory. Tracing is stopped.
 * @threads The lane's thread.
 */
int rdmanic_lane_trace(struct rdmanic_lane *lane, rdmanic_trace_fn *report, void *arg);

#ifdef __cplusplus
}
#endif

#endif
