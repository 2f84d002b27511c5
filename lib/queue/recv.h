/* SPDX-License-Identifier: BSD-3-Clause */
/* The engines' interface to the receive queue: get the current WQE, scatter, hold, complete. */
#pragma once

#include "qp.h"

/* Returns the WQE of the message in progress, else the next posted WQE, else null. */
static __rte_always_inline const struct recv_wqe *recv_get_current_wqe(const struct rdmanic_qp *qp)
{
	const struct wqe_ring *ring = &qp->rq->ring;

	if (unlikely(qp->has_held_wqe))
		return qp->held_wqe;
	return likely(wqe_ring_count(ring))
		       ? (const struct recv_wqe *)wqe_ring_get_slot(ring, ring->head)
		       : nullptr;
}

/* Copies `len` bytes to `offset` in the WQE's buffers. On error, returns the completion status. */
static __rte_always_inline enum rdmanic_wc_status recv_scatter(const struct rdmanic_qp *qp,
							       const struct recv_wqe *wqe,
							       uint32_t offset, const uint8_t *src,
							       uint32_t len, bool ends_message)
{
	const struct sgl sgl = { wqe->sges, wqe->sg_count };

	if (unlikely(wqe->status))
		return (enum rdmanic_wc_status)wqe->status;
	if (unlikely((uint64_t)offset + len > wqe->length))
		return RDMANIC_WC_LOCAL_LENGTH;
	return likely(sgl_write(&qp->rq->access_ctx, sgl, offset, src, len, ends_message))
		       ? RDMANIC_WC_OK
		       : RDMANIC_WC_LOCAL_PROTECTION;
}

/* Moves the current WQE to `held_wqe` until its message ends, since other QPs may share the RQ. */
static inline void recv_hold_wqe(struct rdmanic_qp *qp)
{
	if (qp->has_held_wqe)
		return;
	memcpy(qp->held_wqe, wqe_ring_get_slot(&qp->rq->ring, qp->rq->ring.head),
	       qp->rq->ring.stride);
	qp->has_held_wqe = true;
	rq_pop(qp->rq);
}

/* Completes the current WQE. Returns the completion, whose other fields the caller may set. */
static __rte_always_inline struct rdmanic_wc *
recv_complete(struct rdmanic_qp *qp, enum rdmanic_wc_status status, uint32_t length, uint8_t flags)
{
	struct rdmanic_wc *wc =
		cq_push(qp->recv_cq, qp, status != RDMANIC_WC_OK || flags & RDMANIC_WC_SOLICITED);
	uint64_t id;

	if (unlikely(qp->attachments))
		qp_count_completion(qp, RDMANIC_COUNT_RECV, status, length);
	if (unlikely(qp->has_held_wqe)) {
		id = qp->held_wqe->id;
		qp->has_held_wqe = false;
	} else {
		id = ((const struct recv_wqe *)wqe_ring_get_slot(&qp->rq->ring, qp->rq->ring.head))
			     ->id;
		rq_pop(qp->rq);
	}
	*wc = (struct rdmanic_wc){
		.id = id,
		.qp_context = qp->events.context,
		.timestamp_ns = qp->lane->now_ns,
		.length = length,
		.qpn = qp->qpn,
		.op = RDMANIC_OP_RECV,
		.status = (uint8_t)status,
		.flags = flags,
	};
	return wc;
}
