/* SPDX-License-Identifier: BSD-3-Clause */
/* The transport-independent part of a QP: the first member of each engine's QP. */
#pragma once

#include "cq.h"
#include "rq.h"
#include "transfer.h"

struct send_wqe {
	struct rdmanic_wr wr; /* sg_count is 0, or sg_list points to `extra` */
	uint32_t length;
	/* If not OK, the WQE is not transmitted, and completes with this status at `sq.head`. */
	uint8_t status;
	/*
	 * Set by the engine when it starts the WQE. RC and UC: the PSN range [first_psn, end_psn).
	 * UD: `first_psn` counts the TSO segments sent. iWARP: `end_psn` is the stream position
	 * after the last FPDU.
	 */
	uint32_t first_psn;
	uint32_t end_psn;
	/* The SGE list or the inline data, followed by the TSO header. */
	alignas(8) uint8_t extra[];
};

struct rdmanic_qp {
	struct rdmanic_lane *lane;
	struct list ready_node;
	uint32_t qpn;
	uint8_t state;	      /* enum rdmanic_qp_state */
	uint8_t type;	      /* enum rdmanic_qp_type */
	uint8_t forced_flags; /* RDMANIC_WR_SIGNALED if `signal_all` is set */
	uint8_t access;
	struct mkey_access_ctx access_ctx;
	struct rdmanic_rq *rq;

	struct wqe_ring sq;
	uint32_t sq_started;  /* index of the first WQE that the engine has not started */
	uint32_t allowed_ops; /* BIT(enum rdmanic_op) */
	struct rdmanic_cq *send_cq;
	struct rdmanic_cq *recv_cq;
	struct counter_attachments *attachments; /* null without completion counters */
	bool has_held_wqe;
	bool awaits_first_packet;
	uint8_t initiator_depth;
	uint8_t responder_resources;
	uint16_t max_send_sge;
	uint16_t max_inline;
	bool notify_drained;
	bool lost_completion; /* by a CQ overflow; the lane's `overflow_timer` fails the QP */
	bool blocks_loopback;
	uint16_t max_tso_header;
	struct event_source events;
	struct rdmanic_rq own_rq;

	/* A message of one packet uses none of these. */
	struct recv_wqe *held_wqe; /* copy of the receive WQE of a partly received message */
	uint32_t multicast_groups;
	struct rdmanic_conn *conn; /* set and cleared by the connection manager */
	struct rdmanic_pd *pd;
	struct list node;
};

static inline struct rdmanic_qp *lane_find_qp(const struct rdmanic_lane *lane, uint32_t qpn)
{
	return qpn_get_slot(qpn) == lane->slot ? lane->qps[qpn % LANE_QPS] : nullptr;
}

static inline void qp_schedule(struct rdmanic_qp *qp)
{
	if (!list_linked(&qp->ready_node))
		list_append(&qp->lane->ready, &qp->ready_node);
}

static inline void qp_raise_event(struct rdmanic_qp *qp, enum rdmanic_event_type type)
{
	event_raise(qp->lane, &qp->events, type);
}

/* Call them only if the QP has `attachments`. */
[[gnu::cold]] void qp_count_completion(const struct rdmanic_qp *qp, enum rdmanic_counted_op op,
				       enum rdmanic_wc_status status, uint32_t length);
[[gnu::cold]] void qp_count_send_completion(const struct rdmanic_qp *qp, const struct send_wqe *wqe,
					    enum rdmanic_wc_status status);

/* Call it after placing each packet or segment of a peer's WRITE. */
static inline void qp_count_placed_write(const struct rdmanic_qp *qp, bool is_last)
{
	qp->lane->writes_placed += is_last;
	if (unlikely(qp->attachments) && is_last)
		qp_count_completion(qp, RDMANIC_COUNT_REMOTE_WRITE, RDMANIC_WC_OK, 0);
}

static inline bool qp_can_receive(const struct rdmanic_qp *qp)
{
	return qp->state >= RDMANIC_QP_RTR && qp->state <= RDMANIC_QP_SQE;
}

/*
 * The validation and the effects of rdmanic_qp_modify(), for an engine that has additional
 * attributes. `call` is the function name for error messages.
 */
[[nodiscard]] int qp_check_modify(const char *call, const struct rdmanic_qp *qp,
				  const struct rdmanic_qp_attr *attr, uint32_t mask);
void qp_apply_modify(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr, uint32_t mask);

/* Moves the QP to ERROR and flushes it. qp_handle_peer_loss() also notifies the CM. */
void qp_fail(struct rdmanic_qp *qp);
void qp_handle_peer_loss(struct rdmanic_qp *qp);

/* Completes all send WQEs as FLUSHED and, in the ERROR state, the QP's receive WQEs too. */
void qp_flush(struct rdmanic_qp *qp);

/* Raises COMM_ESTABLISHED. Call for a valid packet while `awaits_first_packet` is set. */
void qp_handle_first_packet(struct rdmanic_qp *qp);

const char *qp_state_to_string(enum rdmanic_qp_state state);

void qp_destroy(struct rdmanic_qp *qp);
