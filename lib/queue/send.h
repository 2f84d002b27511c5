/* SPDX-License-Identifier: BSD-3-Clause */
/* The engines' interface to the send queue. WQEs complete in posting order. */
#pragma once

#include "qp.h"

static inline struct send_wqe *send_get_wqe(const struct rdmanic_qp *qp, uint32_t index)
{
	return (struct send_wqe *)wqe_ring_get_slot(&qp->sq, index);
}

/* A SEND or WRITE: the request carries the payload. */
static inline bool op_is_message(uint8_t op)
{
	return op <= RDMANIC_OP_WRITE_IMM;
}

/* A READ or atomic: it needs its own response, and counts against `initiator_depth`. */
static inline bool op_is_rd_atomic(uint8_t op)
{
	return op >= RDMANIC_OP_READ && op <= RDMANIC_OP_ATOMIC_WRITE;
}

/* A memory key operation, which transmits nothing. */
static inline bool op_is_local(uint8_t op)
{
	return op >= RDMANIC_OP_BIND_MW && op <= RDMANIC_OP_REG_MR;
}

static inline struct sgl send_get_sgl(const struct send_wqe *wqe)
{
	struct sgl sgl = { &wqe->wr.sge, 1 };

	if (unlikely(wqe->wr.sg_count)) {
		sgl.sges = wqe->wr.sg_list;
		sgl.count = wqe->wr.sg_count;
	}
	return sgl;
}

/* Copies `len` bytes at `offset` of the message to `dst`. Returns false on an lkey violation. */
static __rte_always_inline bool send_gather(const struct rdmanic_qp *qp, const struct send_wqe *wqe,
					    uint32_t offset, uint8_t *dst, uint32_t len)
{
	if (wqe->wr.flags & RDMANIC_WR_INLINE) {
		copy_bytes(dst, wqe->extra + offset, len);
		return true;
	}
	return sgl_read(&qp->access_ctx, send_get_sgl(wqe), offset, dst, len);
}

/* Whether `wqe` may start only after all earlier WQEs have completed. */
static inline bool wqe_needs_drained_sq(const struct send_wqe *wqe)
{
	return wqe->status != RDMANIC_WC_OK || wqe->wr.op == RDMANIC_OP_LOCAL_INV;
}

static inline bool wqe_needs_slow_path(const struct send_wqe *wqe)
{
	return wqe->status || !op_is_message(wqe->wr.op) || wqe->wr.flags & RDMANIC_WR_FENCE;
}

/*
 * Checks a WQE for which wqe_needs_slow_path() is true, and executes it if it is a local operation.
 * `rd_atomic_count` READs and atomics are outstanding. Returns false if the WQE must wait, or has
 * failed and has its `status` set.
 */
[[nodiscard]] bool send_prepare(struct rdmanic_qp *qp, struct send_wqe *wqe,
				uint32_t rd_atomic_count);

/* Completes the WQE at `sq.head`. Call send_check_drained() after a batch of these. */
static __rte_always_inline void send_complete(struct rdmanic_qp *qp, enum rdmanic_wc_status status)
{
	const struct send_wqe *wqe = send_get_wqe(qp, qp->sq.head++);
	struct rdmanic_wc *wc;

	if (unlikely(qp->attachments))
		qp_count_send_completion(qp, wqe, status);
	if (status == RDMANIC_WC_OK && !(wqe->wr.flags & RDMANIC_WR_SIGNALED))
		return;
	wc = cq_push(qp->send_cq, qp, status != RDMANIC_WC_OK);
	*wc = (struct rdmanic_wc){
		.id = wqe->wr.id,
		.qp_context = qp->events.context,
		.timestamp_ns = qp->lane->now_ns,
		.length = wqe->length,
		.qpn = qp->qpn,
		.op = wqe->wr.op,
		.status = (uint8_t)status,
	};
}

/* Completes the WQE at `sq.head` in error. An RC QP moves to ERROR, a UC or UD QP to SQE. */
void send_fail(struct rdmanic_qp *qp, enum rdmanic_wc_status status);

static inline void send_check_drained(struct rdmanic_qp *qp)
{
	if (unlikely(qp->notify_drained) && qp->sq.head == qp->sq_started) {
		qp->notify_drained = false;
		qp_raise_event(qp, RDMANIC_EVENT_SQ_DRAINED);
	}
}
