/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Lanes, which are per-thread progress contexts, and the events that they report.
 */
#ifndef RDMANIC_LANE_H
#define RDMANIC_LANE_H

#include <stdint.h>

#include <rdmanic/device.h>
#include <rdmanic/reserved.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * @struct rdmanic_lane
 * The QPs, CQs, SRQs, conns and timers that one thread owns and polls. Opaque; like an SPDK poll
 * group or a UCX worker.
 */
struct rdmanic_lane;

/**
 * Opens a lane.
 *
 * @param dev The device.
 * @param[out] lane The lane. Release it with rdmanic_lane_close() or rdmanic_dev_close().
 * @retval 0 Success.
 * @retval -ENOSPC @p dev already has rdmanic_limits::lanes lanes.
 * @retval -EPERM @p dev was opened before fork(), and the caller is the child.
 * @retval -ENOMEM Out of memory.
 * @retval <0 The errno from creating the lane's descriptors, shared memory or port queue.
 * @threads Any.
 * @verbs `ibv_alloc_td()` is the closest
 */
int rdmanic_lane_open(struct rdmanic_dev *dev, struct rdmanic_lane **lane);

/**
 * Closes a lane, and destroys every object created on it.
 *
 * Connected peers are disconnected. After rdmanic_lane_drain(), the call waits up to 100 ms for
 * their replies.
 *
 * @param lane The lane, or NULL for no effect.
 * @threads The lane's thread.
 */
void rdmanic_lane_close(struct rdmanic_lane *lane);

/**
 * Receives packets, runs expired timers and transmits, with a bounded amount of work for each.
 *
 * @param lane The lane.
 * @return 0 if there was no work, else a positive number.
 * @threads The lane's thread.
 * @verbs None; an RDMA adapter does this work in hardware
 */
uint32_t rdmanic_lane_poll(struct rdmanic_lane *lane);

/**
 * Receives and runs timers, without transmitting. A server that then posts its replies and calls
 * rdmanic_lane_flush() sends them together with the acknowledgements.
 *
 * Unlike with rdmanic_lane_poll(), a receive completion can be dequeued before its message is
 * acknowledged. The sender's request can fail if the caller exits or blocks before the flush.
 *
 * @param lane The lane.
 * @return 0 if there was no work, else a positive number.
 * @threads The lane's thread.
 * @verbs None
 */
uint32_t rdmanic_lane_receive(struct rdmanic_lane *lane);

/**
 * Transmits without receiving, which costs less than rdmanic_lane_poll() directly after a post.
 *
 * @param lane The lane.
 * @return 0 if nothing was sent, else a positive number.
 * @threads The lane's thread.
 * @verbs The doorbell write of `ibv_post_send()`
 */
uint32_t rdmanic_lane_flush(struct rdmanic_lane *lane);

/**
 * Polls until the connection manager has sent every message that it is pacing. Call it before the
 * process exits with the lane open, so that its peers see each of many disconnects.
 *
 * After 100 ms without a response, the remaining messages are sent at once.
 *
 * @param lane The lane.
 * @threads The lane's thread.
 * @verbs None; the kernel's connection manager outlives the process
 */
void rdmanic_lane_drain(struct rdmanic_lane *lane);

/**
 * Prepares a lane for its thread to sleep in an event loop.
 *
 * Wait until @p fd is readable or @p timeout_ns has elapsed, then call rdmanic_lane_poll(). Arm the
 * lane before each wait. Queued completions and events do not count as work, so dequeue them first.
 *
 * @param lane The lane.
 * @param[out] fd The descriptor to wait on. The lane owns it, and it never changes.
 * @param[out] timeout_ns The maximum time to wait; 0 if work is already pending.
 * @return 0.
 * @threads The lane's thread.
 * @verbs `ibv_req_notify_cq()` with the `fd` of a completion channel
 */
int rdmanic_lane_arm(struct rdmanic_lane *lane, int *fd, uint64_t *timeout_ns);

/**
 * Like rdmanic_lane_arm(), for a progress thread that backs up a thread that usually polls.
 *
 * The descriptor becomes readable for a peer's WRITE, READ or atomic, and may not for other
 * traffic. Polling does not disarm it. A network port cannot distinguish request types, so it is
 * armed only while such requests keep arriving: limit the sleep to the latency that is acceptable
 * for the first of them.
 *
 * @param lane The lane.
 * @param[out] fd The descriptor to wait on. The lane owns it.
 * @param[out] timeout_ns The maximum time to wait; 0 if work is already pending.
 * @return 0.
 * @threads The lane's thread. The progress thread must own the lane during this call and while it
 *   polls, but not while it sleeps.
 */
int rdmanic_lane_arm_one_sided(struct rdmanic_lane *lane, int *fd, uint64_t *timeout_ns);

/**
 * Polls a lane. If there is no work, sleeps until there is some, and polls again.
 *
 * @param lane The lane.
 * @param timeout_ns The maximum time to sleep. The lane's own timers can end the sleep sooner.
 * @retval 0 Success, whether or not there was work.
 * @retval -EINTR A signal interrupted the sleep.
 * @threads The lane's thread.
 * @verbs `ibv_get_cq_event()` is the closest
 */
int rdmanic_lane_wait(struct rdmanic_lane *lane, uint64_t timeout_ns);

/**
 * Counts the inbound RDMA WRITEs that a lane has finished, which generate no completion.
 *
 * @param lane The lane.
 * @return The count since the lane was opened.
 * @threads The lane's thread.
 */
uint64_t rdmanic_lane_writes_placed(const struct rdmanic_lane *lane);

/**
 * Enumerates a lane's counters, which start at 0 when it is opened.
 *
 * @param lane The lane.
 * @param report Called for each counter.
 * @param arg Passed to @p report.
 * @threads The lane's thread.
 */
void rdmanic_lane_counters(const struct rdmanic_lane *lane, rdmanic_number_fn *report, void *arg);

/**
 * Connection and asynchronous events. The pending events of one object are reported in this order.
 *
 * Each description begins with the member of rdmanic_event that is valid. For an event on a conn,
 * rdmanic_conn_info() has the details.
 */
enum rdmanic_event_type {
	/**
	 * `conn`: a listener created this conn for a connection request. Accept or reject it; the
	 * application must destroy it in either case. `RDMA_CM_EVENT_CONNECT_REQUEST`.
	 */
	RDMANIC_EVENT_CONNECT_REQUEST,
	/**
	 * `conn`: the peer accepted a conn that has no QP. Call rdmanic_establish().
	 * `RDMA_CM_EVENT_CONNECT_RESPONSE`.
	 */
	RDMANIC_EVENT_CONNECT_RESPONSE,
	/** `conn`: the connection is established. `RDMA_CM_EVENT_ESTABLISHED`. */
	RDMANIC_EVENT_ESTABLISHED,
	/** `conn`: the peer rejected it, or has no listener. `RDMA_CM_EVENT_REJECTED`. */
	RDMANIC_EVENT_REJECTED,
	/** `conn`: the request could not reach the peer. `RDMA_CM_EVENT_UNREACHABLE`. */
	RDMANIC_EVENT_UNREACHABLE,
	/** `conn`: establishment failed for another reason. `RDMA_CM_EVENT_CONNECT_ERROR`. */
	RDMANIC_EVENT_CONNECT_ERROR,
	/** `conn`: the connection ended. `RDMA_CM_EVENT_DISCONNECTED`. */
	RDMANIC_EVENT_DISCONNECTED,
	/** `cq`: the notification that rdmanic_cq_notify() requested. `ibv_get_cq_event()`. */
	RDMANIC_EVENT_CQ_NOTIFY,
	/** `cq`: completions were lost, and their QPs enter ERROR. `IBV_EVENT_CQ_ERR`. */
	RDMANIC_EVENT_CQ_OVERFLOW,
	/** `qp`: the first packet arrived before the QP reached RTS. `IBV_EVENT_COMM_EST`. */
	RDMANIC_EVENT_COMM_ESTABLISHED,
	/** `qp`: in SQD, every started request has completed. `IBV_EVENT_SQ_DRAINED`. */
	RDMANIC_EVENT_SQ_DRAINED,
	/** `qp`: the peer sent an invalid request. `IBV_EVENT_QP_REQ_ERR`. */
	RDMANIC_EVENT_QP_REQUEST_ERROR,
	/** `qp`: the peer's request failed a key check. `IBV_EVENT_QP_ACCESS_ERR`. */
	RDMANIC_EVENT_QP_ACCESS_ERROR,
	/** `qp`: another error moved the QP to ERROR. `IBV_EVENT_QP_FATAL`. */
	RDMANIC_EVENT_QP_FATAL,
	/** `qp`: it consumes no more receives from its SRQ. `IBV_EVENT_QP_LAST_WQE_REACHED`. */
	RDMANIC_EVENT_LAST_WQE_REACHED,
	/** `rq`: see rdmanic_srq_set_limit(). `IBV_EVENT_SRQ_LIMIT_REACHED`. */
	RDMANIC_EVENT_SRQ_LIMIT,
	/** `lane`: the link went down. `IBV_EVENT_PORT_ERR`. */
	RDMANIC_EVENT_PORT_DOWN,
	/** `lane`: the link came up. Needs `port_active_event`. `IBV_EVENT_PORT_ACTIVE`. */
	RDMANIC_EVENT_PORT_UP,
	/** `lane`: see rdmanic_link_delete(). `IBV_EVENT_DEVICE_FATAL`. */
	RDMANIC_EVENT_DEVICE_REMOVED,
	/** `lane`: see rdmanic_gid_subscribe(). `IBV_EVENT_GID_CHANGE`. */
	RDMANIC_EVENT_GID_CHANGE,
};

/** An event, like `struct rdma_cm_event` and `struct ibv_async_event`. */
struct rdmanic_event {
	/** The event type, which selects the member of the union. */
	enum rdmanic_event_type type;
	union {
		void *object;		   /**< The source, whatever its type. */
		struct rdmanic_conn *conn; /**< The source of a connection event. */
		struct rdmanic_cq *cq;	   /**< The source of a CQ event. */
		struct rdmanic_qp *qp;	   /**< The source of a QP event. */
		struct rdmanic_rq *rq;	   /**< The source of an SRQ event. */
		struct rdmanic_lane *lane; /**< The source of a port or device event. */
	};
	/** The source's context. A new conn inherits the context of its listener. */
	void *context;
	RDMANIC_RESERVED_16;
};

/**
 * Dequeues events, without polling the lane.
 *
 * The event queue cannot overflow, and events need no acknowledgement. Destroying an object
 * discards its queued events, but not those that are already in @p events.
 *
 * @param lane The lane.
 * @param[out] events The dequeued events.
 * @param n The capacity of @p events.
 * @return The number dequeued.
 * @threads The lane's thread.
 * @verbs `rdma_get_cm_event()`, `ibv_get_async_event()`, `ibv_get_cq_event()`
 */
uint16_t rdmanic_event_burst(struct rdmanic_lane *lane, struct rdmanic_event *events, uint16_t n);

/**
 * Gets the name of an event type.
 *
 * @param type The event type.
 * @return A static string; "unknown event" if @p type is invalid.
 * @threads Any.
 * @verbs `rdma_event_str()`, `ibv_event_type_str()`
 */
const char *rdmanic_event_name(enum rdmanic_event_type type);

#ifdef __cplusplus
}
#endif

#endif
