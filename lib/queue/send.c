/* SPDX-License-Identifier: BSD-3-Clause */
#include "send.h"

#include "mw.h"

static_assert(sizeof(struct rdmanic_wr) == 64, "struct rdmanic_wr must be one cache line");

static __rte_always_inline const uint8_t *sge_get_pointer(const struct rdmanic_sge *sge)
{
	return (const uint8_t *)(uintptr_t)sge->addr;
}

static enum rdmanic_wc_status send_store_inline(const struct rdmanic_qp *qp, struct send_wqe *wqe,
						struct sgl sgl)
{
	wqe->length = 0;
	for (const struct rdmanic_sge *sge = sgl.sges; sge < sgl.sges + sgl.count; sge++) {
		if (sge->length > qp->max_inline - wqe->length)
			return RDMANIC_WC_LOCAL_LENGTH;
		if (sge->length)
			copy_bytes(wqe->extra + wqe->length, sge_get_pointer(sge), sge->length);
		wqe->length += sge->length;
	}
	return RDMANIC_WC_OK;
}

static enum rdmanic_wc_status send_store_sgl(const struct rdmanic_qp *qp, struct send_wqe *wqe,
					     struct sgl sgl)
{
	struct rdmanic_sge *sges = sgl.count == 1 ? &wqe->wr.sge : (struct rdmanic_sge *)wqe->extra;
	uint64_t length;

	if (sgl.count > qp->max_send_sge)
		return RDMANIC_WC_LOCAL_OPERATION;
	length = sges_copy(sges, sgl.sges, sgl.count);
	if (sgl.count > 1) {
		wqe->wr.sg_count = (uint16_t)sgl.count;
		wqe->wr.sg_list = sges;
	}
	wqe->length = (uint32_t)length;
	return length > MESSAGE_MAX ? RDMANIC_WC_LOCAL_LENGTH : RDMANIC_WC_OK;
}

static bool send_store_tso_header(const struct rdmanic_qp *qp, struct send_wqe *wqe)
{
	uint8_t *header = (uint8_t *)wqe + qp->sq.stride - qp->max_tso_header;

	if (!wqe->wr.ud.header || wqe->wr.ud.header_bytes > qp->max_tso_header)
		return false;
	wqe->wr.ud.header = memcpy(header, wqe->wr.ud.header, wqe->wr.ud.header_bytes);
	return true;
}

/* Stores every work request other than a SEND or WRITE with one SGE of valid, nonzero length. */
static enum rdmanic_wc_status
send_store_slow_path(const struct rdmanic_qp *qp, struct send_wqe *wqe, const struct rdmanic_wr *wr)
{
	struct sgl sgl = wr->sg_count ? (struct sgl){ wr->sg_list, wr->sg_count }
				      : (struct sgl){ &wr->sge, 1 };
	enum rdmanic_wc_status status;

	wqe->wr.sg_count = 0;
	wqe->length = 0;
	if (!op_is_message(wr->op) && wr->op != RDMANIC_OP_TSO)
		wqe->wr.flags &= ~RDMANIC_WR_INLINE;
	if (wr->op >= 32 || !(qp->allowed_ops >> wr->op & 1)) {
		cap_check_missing(
			cap_get_missing_for_op(qp->lane->verbs_caps, qp->lane->driver_caps, wr->op),
			"rdmanic_send_burst: the work request's op");
		return RDMANIC_WC_LOCAL_OPERATION;
	}
	if (wr->op == RDMANIC_OP_TSO && !send_store_tso_header(qp, wqe))
		return RDMANIC_WC_LOCAL_OPERATION;
	if (op_is_local(wr->op) || wr->op == RDMANIC_OP_ATOMIC_WRITE)
		return RDMANIC_WC_OK;
	if (!sgl.sges ||
	    (wr->op == RDMANIC_OP_READ && sgl.count > 1 && !qp->lane->transport->read_multi_sge))
		return RDMANIC_WC_LOCAL_OPERATION;
	if (wqe->wr.flags & RDMANIC_WR_INLINE)
		return send_store_inline(qp, wqe, sgl);
	status = send_store_sgl(qp, wqe, sgl);
	if (status == RDMANIC_WC_OK && op_is_rd_atomic(wr->op) && wr->op != RDMANIC_OP_READ &&
	    wqe->length != sizeof(uint64_t))
		return RDMANIC_WC_LOCAL_LENGTH;
	return status;
}

uint16_t rdmanic_send_burst(struct rdmanic_qp *qp, const struct rdmanic_wr *wrs, uint16_t n)
{
	const struct wqe_ring sq = qp->sq;
	const uint32_t allowed_ops = qp->allowed_ops;
	const uint32_t max_inline = qp->max_inline;
	const uint8_t forced_flags = qp->forced_flags;
	uint32_t count = RTE_MIN((uint32_t)n, wqe_ring_free_count(&sq));

	for (uint32_t i = 0; i < count; i++) {
		const struct rdmanic_wr *wr = &wrs[i];
		struct send_wqe *wqe = wqe_ring_get_slot(&sq, sq.tail + i);
		bool is_inline = wr->flags & RDMANIC_WR_INLINE;
		uint32_t length = wr->sge.length;

		wqe->wr = *wr;
		wqe->wr.flags = wr->flags | forced_flags;
		wqe->length = length;
		wqe->status = RDMANIC_WC_OK;
		if (unlikely(wr->sg_count || !op_is_message(wr->op) ||
			     !(allowed_ops >> wr->op & 1) ||
			     length - 1 >= (is_inline ? max_inline : MESSAGE_MAX)))
			wqe->status = send_store_slow_path(qp, wqe, wr);
		else if (is_inline)
			copy_bytes(wqe->extra, sge_get_pointer(&wr->sge), length);
	}
	qp->sq.tail = sq.tail + count;
	if (unlikely(qp->lane->trace_hooks))
		qp->lane->trace_hooks->on_post(qp, count);
	if (likely(qp->state == RDMANIC_QP_RTS && count))
		qp_schedule(qp);
	else if (qp->state >= RDMANIC_QP_SQE)
		qp_flush(qp);
	return (uint16_t)count;
}

uint32_t rdmanic_send_room(const struct rdmanic_qp *qp)
{
	return wqe_ring_free_count(&qp->sq);
}

static enum rdmanic_wc_status send_execute_local_op(struct rdmanic_qp *qp,
						    const struct send_wqe *wqe)
{
	bool succeeded;

	if (wqe->wr.op == RDMANIC_OP_BIND_MW)
		succeeded = mw_bind(&qp->access_ctx, &wqe->wr);
	else if (wqe->wr.op == RDMANIC_OP_REG_MR)
		succeeded = frmr_register(&qp->access_ctx, &wqe->wr);
	else
		succeeded = mkey_invalidate(&qp->access_ctx, wqe->wr.invalidate_key);
	return succeeded ? RDMANIC_WC_OK : RDMANIC_WC_BIND_ERROR;
}

bool send_prepare(struct rdmanic_qp *qp, struct send_wqe *wqe, uint32_t rd_atomic_count)
{
	bool is_at_head = qp->sq_started == qp->sq.head;

	if (wqe->status || (wqe_needs_drained_sq(wqe) && !is_at_head) ||
	    (wqe->wr.flags & RDMANIC_WR_FENCE && rd_atomic_count))
		return false;
	if (op_is_local(wqe->wr.op))
		wqe->status = send_execute_local_op(qp, wqe);
	else if (op_is_rd_atomic(wqe->wr.op) && qp->initiator_depth == 0)
		wqe->status = RDMANIC_WC_LOCAL_OPERATION;
	else if (op_is_rd_atomic(wqe->wr.op) && wqe->length &&
		 !sgl_check_access(&qp->access_ctx, send_get_sgl(wqe), RDMANIC_ACCESS_LOCAL_WRITE))
		wqe->status = RDMANIC_WC_LOCAL_PROTECTION;
	return wqe->status == RDMANIC_WC_OK;
}

void send_fail(struct rdmanic_qp *qp, enum rdmanic_wc_status status)
{
	if (qp->type == RDMANIC_QP_RC) {
		/* The engine must release the WQE's buffers before the completion is visible. */
		qp->lane->transport->qp_stop(qp);
		send_complete(qp, status);
		qp_fail(qp);
	} else {
		send_complete(qp, status);
		qp->state = RDMANIC_QP_SQE;
		qp_flush(qp);
	}
}
