/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Creating and controlling completion queues (CQs), shared receive queues (SRQs) and queue pairs
 * (QPs).
 */
#ifndef RDMANIC_QUEUE_H
#define RDMANIC_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

#include <rdmanic/lane.h>
#include <rdmanic/memory.h>
#include <rdmanic/reserved.h>
#include <rdmanic/work.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Creates a CQ.
 *
 * @param lane The lane.
 * @param depth The capacity, which is rounded up to a power of two. It must cover every completion
 *   that can be queued at once, including those of flushed requests.
 * @param context Reported in the CQ's events.
 * @param[out] cq The CQ. Release it with rdmanic_cq_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL @p depth is 0 or exceeds rdmanic_limits::cq_depth.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `ibv_create_cq()`
 */
int rdmanic_cq_create(struct rdmanic_lane *lane, uint32_t depth, void *context,
		      struct rdmanic_cq **cq);

/**
 * Destroys a CQ.
 *
 * @param cq The CQ.
 * @retval 0 Success.
 * @retval -EBUSY A QP uses @p cq.
 * @threads The lane's thread.
 * @verbs `ibv_destroy_cq()`
 */
int rdmanic_cq_destroy(struct rdmanic_cq *cq);

/**
 * Changes the capacity of a CQ, and keeps its queued completions.
 *
 * @param cq The CQ.
 * @param depth The new capacity, which is rounded up to a power of two.
 * @retval 0 Success.
 * @retval -EINVAL @p depth is 0, exceeds rdmanic_limits::cq_depth, or is less than the number of
 *   queued completions.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `ibv_resize_cq()`
 */
int rdmanic_cq_resize(struct rdmanic_cq *cq, uint32_t depth);

/**
 * Gets the capacity of a CQ.
 *
 * @param cq The CQ.
 * @return The capacity in completions, after rounding.
 * @threads The lane's thread.
 * @verbs `ibv_cq.cqe`
 */
uint32_t rdmanic_cq_depth(const struct rdmanic_cq *cq);

/**
 * Requests one #RDMANIC_EVENT_CQ_NOTIFY for the next completion.
 *
 * @param cq The CQ.
 * @param solicited_only Whether only a solicited or failed completion raises the event.
 * @threads The lane's thread.
 * @verbs `ibv_req_notify_cq()`
 */
void rdmanic_cq_notify(struct rdmanic_cq *cq, bool solicited_only);

/** The attributes of an SRQ, like `struct ibv_srq_init_attr`. */
struct rdmanic_srq_attr {
	struct rdmanic_pd *pd; /**< The PD of the receive buffers. */
	uint32_t depth;	       /**< The capacity, which is rounded up to a power of two. */
	uint32_t sge;	       /**< Scatter entries per work request; 0 means 1. */
	uint32_t limit;	       /**< See rdmanic_srq_set_limit(). */
	void *context;	       /**< Reported in the SRQ's events. */
	RDMANIC_RESERVED_32;
};

/**
 * Creates a receive queue that several QPs of one lane can share.
 *
 * @param lane The lane.
 * @param attr The attributes.
 * @param[out] srq The SRQ. Release it with rdmanic_srq_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL `depth` or `sge` exceeds rdmanic_limits, `limit` exceeds the depth, or `pd` is
 *   not a PD of the lane's device.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `ibv_create_srq()`
 */
int rdmanic_srq_create(struct rdmanic_lane *lane, const struct rdmanic_srq_attr *attr,
		       struct rdmanic_rq **srq);

/**
 * Destroys an SRQ.
 *
 * @param srq The SRQ.
 * @retval 0 Success.
 * @retval -EBUSY A QP uses @p srq.
 * @retval -EINVAL @p srq is the private receive queue of a QP.
 * @threads The lane's thread.
 * @verbs `ibv_destroy_srq()`
 */
int rdmanic_srq_destroy(struct rdmanic_rq *srq);

/**
 * Moves an SRQ that no QP uses to another lane, with its posted receives.
 *
 * @param srq The SRQ.
 * @param lane A lane of the same device.
 * @retval 0 Success.
 * @retval -EBUSY A QP uses @p srq, or one of its events has not been dequeued.
 * @retval -EINVAL @p srq is the private receive queue of a QP, or @p lane is of another device.
 * @threads A thread that owns both lanes during the call.
 */
int rdmanic_srq_transfer(struct rdmanic_rq *srq, struct rdmanic_lane *lane);

/**
 * Gets the attributes of an SRQ.
 *
 * @param srq The SRQ.
 * @param[out] attr The attributes, with the sizes after rounding.
 * @threads The lane's thread.
 * @verbs `ibv_query_srq()`
 */
void rdmanic_srq_query(const struct rdmanic_rq *srq, struct rdmanic_srq_attr *attr);

/**
 * Requests one #RDMANIC_EVENT_SRQ_LIMIT when a message leaves fewer than @p limit receives posted.
 *
 * @param srq The SRQ.
 * @param limit The threshold, or 0 to cancel the request.
 * @retval 0 Success.
 * @retval -EINVAL @p limit exceeds the depth, or @p srq is the private receive queue of a QP.
 * @threads The lane's thread.
 * @verbs `ibv_modify_srq()` with `IBV_SRQ_LIMIT`
 */
int rdmanic_srq_set_limit(struct rdmanic_rq *srq, uint32_t limit);

/** QP states. The values are those of `enum ibv_qp_state`. */
enum rdmanic_qp_state {
	/** The initial state. Entering it discards the QP's work requests and completions. */
	RDMANIC_QP_RESET,
	/** Initialized, but not yet processing packets. */
	RDMANIC_QP_INIT,
	/** Ready to receive. */
	RDMANIC_QP_RTR,
	/** Ready to send. */
	RDMANIC_QP_RTS,
	/** Send queue drain: started requests finish, and no other request starts. */
	RDMANIC_QP_SQD,
	/** Send queue error, after a failed UC or UD send: sends are flushed, receives continue. */
	RDMANIC_QP_SQE,
	/** Every work request completes with #RDMANIC_WC_FLUSHED. */
	RDMANIC_QP_ERROR,
};

/** Transport service types, like `enum ibv_qp_type` but with other values. */
enum rdmanic_qp_type {
	RDMANIC_QP_RC, /**< Reliable connection. */
	RDMANIC_QP_UC, /**< Unreliable connection. Needs rdmanic_cap_unreliable(). */
	RDMANIC_QP_UD, /**< Unreliable datagram. Needs rdmanic_cap_unreliable(). */
};

/** The creation attributes of a QP, like `struct ibv_qp_init_attr_ex`. */
struct rdmanic_qp_config {
	/** The transport service type. */
	enum rdmanic_qp_type type;
	/** The PD, of the lane's device. */
	struct rdmanic_pd *pd;
	/** The CQ for send completions, on the same lane. */
	struct rdmanic_cq *send_cq;
	/** The CQ for receive completions, on the same lane. It may equal #send_cq. */
	struct rdmanic_cq *recv_cq;
	/** An SRQ on the same lane, or NULL for a private receive queue. */
	struct rdmanic_rq *srq;
	/** The capacity of the send queue, which is rounded up to a power of two. */
	uint32_t send_depth;
	/** The capacity of the receive queue, rounded likewise. Ignored with #srq. */
	uint32_t recv_depth;
	/** Gather entries per send work request; 0 means 1. */
	uint32_t send_sge;
	/** Scatter entries per receive work request; 0 means 1. Ignored with #srq. */
	uint32_t recv_sge;
	/** The maximum length of a message with #RDMANIC_WR_INLINE. */
	uint32_t inline_bytes;
	/** Whether every send work request is signaled (`sq_sig_all`). */
	bool signal_all;
	/** Reported in the QP's events and in rdmanic_wc::qp_context. */
	void *context;
	/** UD only: the maximum header length of a TSO request, or 0 for none. Needs `ud_tso`. */
	uint32_t tso_header_bytes;
	/** UD only: whether the QP drops its own multicast. Needs the capability of this name. */
	bool block_multicast_loopback;
	RDMANIC_RESERVED_64;
};

/**
 * Creates a QP in the RESET state. Receives may be posted immediately.
 *
 * @param lane The lane.
 * @param config The attributes.
 * @param[out] qp The QP. Release it with rdmanic_qp_destroy() or by closing @p lane.
 * @retval 0 Success.
 * @retval -EINVAL A size exceeds its limit, `type` is invalid, the PD is missing or of another
 *   device, a CQ is missing, a CQ or the SRQ is of another lane, or a UD option is set for RC or
 * UC.
 * @retval -EOPNOTSUPP The device lacks the capability for `type` or for a UD option.
 * @retval -ENODEV The device was removed.
 * @retval -ENOMEM Out of memory, or @p lane already has rdmanic_limits::qps QPs.
 * @threads The lane's thread.
 * @verbs `ibv_create_qp()`
 */
int rdmanic_qp_create(struct rdmanic_lane *lane, const struct rdmanic_qp_config *config,
		      struct rdmanic_qp **qp);

/**
 * Destroys a QP, and discards its work requests and its queued completions.
 *
 * @param qp The QP.
 * @retval 0 Success.
 * @retval -EBUSY @p qp is attached to a multicast group.
 * @threads The lane's thread.
 * @verbs `ibv_destroy_qp()`
 */
int rdmanic_qp_destroy(struct rdmanic_qp *qp);

/**
 * Gets the creation attributes of a QP.
 *
 * @param qp The QP.
 * @param[out] config The attributes, with the sizes after rounding.
 * @threads The lane's thread.
 * @verbs The `init_attr` output of `ibv_query_qp()`
 */
void rdmanic_qp_config(const struct rdmanic_qp *qp, struct rdmanic_qp_config *config);

/**
 * Gets the number of a QP.
 *
 * @param qp The QP.
 * @return The 24-bit QPN.
 * @threads Any.
 * @verbs `ibv_qp.qp_num`
 */
uint32_t rdmanic_qp_number(const struct rdmanic_qp *qp);

/**
 * Gets the state of a QP.
 *
 * @param qp The QP.
 * @return The current state.
 * @threads The lane's thread.
 * @verbs `ibv_query_qp()` with `IBV_QP_STATE`
 */
enum rdmanic_qp_state rdmanic_qp_state(const struct rdmanic_qp *qp);

/**
 * Tests whether a QP's newest outstanding send request is transmitted through the network port,
 * where requests that are transmitted together share a doorbell or a system call.
 *
 * @param qp The QP.
 * @return False if there is no such request, or if a lane of this device may receive it through
 *   shared memory.
 * @threads The lane's thread.
 */
bool rdmanic_qp_uses_port(const struct rdmanic_qp *qp);

/**
 * Gets the queue to which a QP's receives are posted.
 *
 * @param qp The QP.
 * @return Its SRQ, or else its private receive queue, which @p qp owns.
 * @threads The lane's thread.
 */
struct rdmanic_rq *rdmanic_qp_rq(struct rdmanic_qp *qp);

/** Selects the fields of rdmanic_qp_attr to modify, like `enum ibv_qp_attr_mask`. */
enum rdmanic_qp_attr_mask {
	/** rdmanic_qp_attr::state. */
	RDMANIC_QP_ATTR_STATE = 1 << 0,
	/** rdmanic_qp_attr::access. */
	RDMANIC_QP_ATTR_ACCESS = 1 << 1,
	/** rdmanic_qp_attr::initiator_depth. */
	RDMANIC_QP_ATTR_INITIATOR_DEPTH = 1 << 2,
	/** rdmanic_qp_attr::responder_resources. */
	RDMANIC_QP_ATTR_RESPONDER_RESOURCES = 1 << 3,
	/** With a transition to SQD: raise #RDMANIC_EVENT_SQ_DRAINED when the drain finishes. */
	RDMANIC_QP_ATTR_NOTIFY_DRAINED = 1 << 4,
};

/** The transport-independent part of `struct ibv_qp_attr`. */
struct rdmanic_qp_attr {
	/** The QP state. */
	enum rdmanic_qp_state state;
	/** The operations that the peer may request, as `RDMANIC_ACCESS_REMOTE_*` flags. */
	uint32_t access;
	/** The limit on outstanding outbound READs and atomics (`max_rd_atomic`). */
	uint8_t initiator_depth;
	/** The limit on outstanding inbound READs and atomics (`max_dest_rd_atomic`). */
	uint8_t responder_resources;
	/** Output only: whether the QP is in SQD and has started requests left (`sq_draining`). */
	bool draining;
	RDMANIC_RESERVED_32;
};

/**
 * Modifies a QP. On failure the QP is unchanged.
 *
 * rdmanic_connect() and rdmanic_accept() make the transitions to RTS themselves. Use this function
 * to drain, flush or reset a QP.
 *
 * @param qp The QP.
 * @param attr The new values.
 * @param mask The fields of @p attr to apply, from ::rdmanic_qp_attr_mask.
 * @retval 0 Success.
 * @retval -EINVAL @p mask or `access` has an invalid bit, a depth exceeds
 *   rdmanic_limits::read_depth, or the transition is invalid or needs a connection.
 * @retval -ENOMEM The responder resources could not be allocated.
 * @threads The lane's thread.
 * @verbs `ibv_modify_qp()`
 */
int rdmanic_qp_modify(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr, uint32_t mask);

/**
 * Gets the current attributes of a QP.
 *
 * @param qp The QP.
 * @param[out] attr The attributes.
 * @threads The lane's thread.
 * @verbs `ibv_query_qp()`
 */
void rdmanic_qp_query(const struct rdmanic_qp *qp, struct rdmanic_qp_attr *attr);

/** The operations that a completion counter can count, like `enum ibv_qp_attach_comp_cntr_op`. */
enum rdmanic_counted_op {
	RDMANIC_COUNT_SEND = 1 << 0,  /**< SENDs of every kind. */
	RDMANIC_COUNT_RECV = 1 << 1,  /**< Receives. */
	RDMANIC_COUNT_READ = 1 << 2,  /**< The QP's READs. */
	RDMANIC_COUNT_WRITE = 1 << 4, /**< The QP's WRITEs, with or without an immediate. */
	/** The peer's WRITEs, once their data is in memory. Those that fail are not counted. */
	RDMANIC_COUNT_REMOTE_WRITE = 1 << 5,
};

/**
 * Counts completed operations, signalled or not, like `struct ibv_comp_cntr`.
 *
 * The application allocates it. Lanes add to the values atomically, with release ordering, so other
 * threads must access them atomically too.
 */
struct rdmanic_completion_counter {
	uint64_t value;	      /**< The operations that succeeded, or their bytes. */
	uint64_t error_value; /**< The operations that failed or were flushed. */
	bool counts_bytes;    /**< Whether #value counts bytes. Constant while attached. */
	RDMANIC_RESERVED_16;
};

/**
 * Makes a QP add its completed operations to a counter, until the QP is destroyed.
 *
 * Any number of QPs, on any lanes, may share a counter. Completions still go to the CQs.
 *
 * @param qp The QP, in RESET or INIT.
 * @param counter The counter, which must outlive @p qp.
 * @param ops The operations to count, from ::rdmanic_counted_op.
 * @retval 0 Success.
 * @retval -EINVAL @p ops is 0, or @p qp is in another state.
 * @retval -EOPNOTSUPP @p ops has an unknown bit, or #RDMANIC_COUNT_REMOTE_WRITE with
 *   rdmanic_completion_counter::counts_bytes.
 * @retval -EBUSY One of @p ops already has a counter on @p qp.
 * @retval -ENOMEM Out of memory.
 * @threads The lane's thread.
 * @verbs `ibv_qp_attach_comp_cntr()`
 */
int rdmanic_qp_attach_counter(struct rdmanic_qp *qp, struct rdmanic_completion_counter *counter,
			      uint32_t ops);

#ifdef __cplusplus
}
#endif

#endif
