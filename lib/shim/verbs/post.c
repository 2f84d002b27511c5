/* SPDX-License-Identifier: BSD-3-Clause */
/* ibv_post_send(), ibv_post_recv(), ibv_post_srq_recv() and ibv_bind_mw(). */
#include <inttypes.h>
#include <string.h>

#include "bind.h"
#include "post.h"

constexpr uint16_t POST_BURST = 32;

const uint8_t ops_by_opcode[IBV_WR_ATOMIC_WRITE + 1] = {
	[IBV_WR_RDMA_WRITE] = RDMANIC_OP_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = RDMANIC_OP_WRITE_IMM,
	[IBV_WR_SEND] = RDMANIC_OP_SEND,
	[IBV_WR_SEND_WITH_IMM] = RDMANIC_OP_SEND_IMM,
	[IBV_WR_RDMA_READ] = RDMANIC_OP_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = RDMANIC_OP_CMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = RDMANIC_OP_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = RDMANIC_OP_LOCAL_INV,
	[IBV_WR_BIND_MW] = RDMANIC_OP_BIND_MW,
	[IBV_WR_SEND_WITH_INV] = RDMANIC_OP_SEND_INV,
	[IBV_WR_TSO] = RDMANIC_OP_TSO,
	[IBV_WR_ATOMIC_WRITE] = RDMANIC_OP_ATOMIC_WRITE,
};

/* The connection manager changes QP states without ibv_modify_qp(), so `ibv.state` may be stale. */
int post_refresh_qp_state(const char *call, struct qp *qp)
{
	if (context_is_inherited(qp->object.context))
		return shim_set_inherited_error(call);
	qp->ibv.state = (enum ibv_qp_state)rdmanic_qp_state(qp->qp);
	if (qp->ibv.state < IBV_QPS_RTS)
		return shim_set_error(EINVAL,
				      "%s: QP %u is in state %d and has not reached IBV_QPS_RTS",
				      call, qp->ibv.qp_num, qp->ibv.state);
	return 0;
}

int post_set_opcode_error(const char *call, const struct qp *qp, enum ibv_wr_opcode opcode)
{
	const char *missing_capability =
		(uint32_t)opcode <= IBV_WR_ATOMIC_WRITE
			? rdmanic_op_lacks(qp->object.context->dev, ops_by_opcode[opcode])
			: nullptr;

	if (missing_capability)
		return device_set_capability_error(call, "the opcode", missing_capability);
	return shim_set_error(EINVAL, "%s: opcode %d is not supported by QP %u of qp_type %d", call,
			      opcode, qp->ibv.qp_num, qp->ibv.qp_type);
}

int post_set_tso_header(const char *call, const struct qp *qp, struct rdmanic_wr *wr,
			const void *header, uint16_t bytes, uint16_t mss)
{
	wr->ud.header = header;
	wr->ud.header_bytes = bytes;
	wr->ud.mss = mss;
	if (!header || bytes > qp->max_tso_header)
		return shim_set_error(
			EINVAL, "%s: hdr is NULL, or hdr_sz %u exceeds max_tso_header %u of QP %u",
			call, bytes, qp->max_tso_header, qp->ibv.qp_num);
	return 0;
}

static inline uint16_t post_convert_sges(const struct ibv_sge *list, int count,
					 struct rdmanic_sge *sge,
					 const struct rdmanic_sge **sg_list)
{
	if (unlikely(count > 1)) {
		*sg_list = (const struct rdmanic_sge *)list;
		return (uint16_t)count;
	}
	if (count)
		memcpy(sge, list, sizeof(*sge));
	else
		*sge = (struct rdmanic_sge){ 0 };
	return 0;
}

static inline int post_check_inline_length(const struct qp *qp, const struct ibv_send_wr *wr)
{
	uint64_t bytes = 0;

	for (int i = 0; i < wr->num_sge; i++)
		bytes += wr->sg_list[i].length;
	if (unlikely(bytes > qp->cap.max_inline_data))
		return shim_set_error(EINVAL,
				      "ibv_post_send: inline length %" PRIu64
				      " exceeds max_inline_data %u of QP %u",
				      bytes, qp->cap.max_inline_data, qp->ibv.qp_num);
	return 0;
}

/* Converts the opcodes that have no inline data. Adapters ignore IBV_SEND_INLINE on them. */
static int post_convert_non_inline_wr(const struct ibv_send_wr *in, struct rdmanic_wr *wr)
{
	wr->flags &= ~RDMANIC_WR_INLINE;
	switch (in->opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr->remote.rkey = in->wr.atomic.rkey;
		wr->remote.compare = in->wr.atomic.compare_add;
		wr->remote.operand = in->opcode == IBV_WR_ATOMIC_CMP_AND_SWP
					     ? in->wr.atomic.swap
					     : in->wr.atomic.compare_add;
		return 0;
	case IBV_WR_ATOMIC_WRITE:
		if (in->num_sge != 1 || in->sg_list->length != sizeof(wr->remote.operand))
			return shim_set_error(EINVAL,
					      "ibv_post_send: IBV_WR_ATOMIC_WRITE needs one SGE of "
					      "8 bytes; got num_sge %d and length %u",
					      in->num_sge, in->num_sge ? in->sg_list->length : 0);
		memcpy(&wr->remote.operand, (const void *)(uintptr_t)in->sg_list->addr,
		       sizeof(wr->remote.operand));
		wr->sge = (struct rdmanic_sge){ 0 };
		return 0;
	case IBV_WR_BIND_MW:
		return bind_convert_wr("ibv_post_send", wr, in->bind_mw.mw, in->bind_mw.rkey,
				       &in->bind_mw.bind_info);
	default:
		return 0;
	}
}

static inline int post_convert_send_wr(const struct qp *qp, const struct ibv_send_wr *in,
				       struct rdmanic_wr *wr)
{
	if (unlikely(!post_is_opcode_supported(qp, in->opcode)))
		return post_set_opcode_error("ibv_post_send", qp, in->opcode);
	if (unlikely((uint32_t)in->num_sge > qp->cap.max_send_sge))
		return shim_set_error(EINVAL,
				      "ibv_post_send: num_sge %d exceeds max_send_sge %u of QP %u",
				      in->num_sge, qp->cap.max_send_sge, qp->ibv.qp_num);
	wr->id = in->wr_id;
	wr->op = ops_by_opcode[in->opcode];
	wr->flags = in->send_flags & SEND_FLAGS;
	wr->imm = in->imm_data;
	wr->sg_count = post_convert_sges(in->sg_list, in->num_sge, &wr->sge, &wr->sg_list);
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		if (unlikely(!in->wr.ud.ah))
			return shim_set_error(EINVAL, "ibv_post_send: wr.ud.ah is NULL on UD QP %u",
					      qp->ibv.qp_num);
		wr->ud.ah = ah_find_copy(to_ah(in->wr.ud.ah), qp->lane);
		if (unlikely(!wr->ud.ah))
			wr->ud.ah = ah_create_copy("ibv_post_send", to_ah(in->wr.ud.ah), qp->lane);
		if (unlikely(!wr->ud.ah))
			return errno;
		wr->ud.qpn = in->wr.ud.remote_qpn;
		wr->ud.qkey = in->wr.ud.remote_qkey;
	} else {
		wr->remote.addr = in->wr.rdma.remote_addr;
		wr->remote.rkey = in->wr.rdma.rkey;
	}
	if (wr->op > RDMANIC_OP_WRITE_IMM) {
		if (wr->op != RDMANIC_OP_TSO)
			return post_convert_non_inline_wr(in, wr);
		if (post_set_tso_header("ibv_post_send", qp, wr, in->tso.hdr, in->tso.hdr_sz,
					in->tso.mss))
			return EINVAL;
	}
	return wr->flags & RDMANIC_WR_INLINE ? post_check_inline_length(qp, in) : 0;
}

static int verbs_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = to_qp(ibv);
	LANE_LOCKED(qp->lane);
	int error = post_check_qp_state("ibv_post_send", qp);
	const bool is_single_wr = wr && !wr->next;

	if (unlikely(error)) {
		*bad_wr = wr;
		return error;
	}
	while (wr && !error) {
		struct rdmanic_wr wrs[POST_BURST];
		struct ibv_send_wr *first = wr;
		uint16_t count = 0;
		uint16_t posted_count;

		for (; wr && count < POST_BURST; wr = wr->next, count++) {
			error = post_convert_send_wr(qp, wr, &wrs[count]);
			if (unlikely(error))
				break;
		}
		posted_count = count ? rdmanic_send_burst(qp->qp, wrs, count) : 0;
		if (unlikely(posted_count < count)) {
			error = ENOMEM;
			for (wr = first; posted_count; posted_count--)
				wr = wr->next;
		}
	}
	post_end_send(qp, is_single_wr && !error);
	if (unlikely(error))
		*bad_wr = wr;
	return error;
}

static inline int post_recv_list(const char *call, const struct shim_lane *lane,
				 struct rdmanic_rq *rq, uint32_t max_sge, struct ibv_recv_wr *wr,
				 struct ibv_recv_wr **bad_wr)
{
	if (unlikely(lane_is_inherited(lane))) {
		*bad_wr = wr;
		return shim_set_inherited_error(call);
	}
	for (; wr; wr = wr->next) {
		struct rdmanic_recv_wr recv_wr;

		if (unlikely((uint32_t)wr->num_sge > max_sge)) {
			*bad_wr = wr;
			return shim_set_error(EINVAL,
					      "%s: num_sge %d exceeds the queue's maximum of %u",
					      call, wr->num_sge, max_sge);
		}
		recv_wr.id = wr->wr_id;
		recv_wr.sg_count =
			post_convert_sges(wr->sg_list, wr->num_sge, &recv_wr.sge, &recv_wr.sg_list);
		if (unlikely(!rdmanic_recv_burst(rq, &recv_wr, 1))) {
			*bad_wr = wr;
			return ENOMEM;
		}
	}
	return 0;
}

static int verbs_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = to_qp(ibv);
	LANE_LOCKED(qp->lane);
	int error;

	/* On iWARP the connection manager changes the QP's state, so it may still be in RESET. */
	if (unlikely(ibv->srq ||
		     (ibv->state == IBV_QPS_RESET && rdmanic_cap_ib_cm(qp->object.context->dev)))) {
		*bad_wr = wr;
		return shim_set_error(EINVAL, "ibv_post_recv: QP %u %s", ibv->qp_num,
				      ibv->srq ? "has an SRQ; use ibv_post_srq_recv()"
					       : "is in IBV_QPS_RESET");
	}
	error = post_recv_list("ibv_post_recv", qp->lane, qp->rq, qp->cap.max_recv_sge, wr, bad_wr);
	/* A QP in ERR flushes the request, and the application may be waiting for that CQ event. */
	if (unlikely(qp->lane->armed_cq_count) && !lane_is_inherited(qp->lane))
		progress_flush_lane(qp->lane);
	return error;
}

static int verbs_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
			       struct ibv_recv_wr **bad_wr)
{
	CURRENT_LANE_LOCKED(lane, &to_srq(ibv)->lane);

	return post_recv_list("ibv_post_srq_recv", lane, to_srq(ibv)->rq, to_srq(ibv)->max_sge, wr,
			      bad_wr);
}

static int verbs_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { .mw = mw,
			     .rkey = ibv_inc_rkey(mw->rkey),
			     .bind_info = bind->bind_info },
	};
	struct ibv_send_wr *bad_wr;
	int error;

	/* As in rxe_bind_mw() and mlx5_bind_mw() of rdma-core, this fails the call, not the QP. */
	if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return shim_set_error(EINVAL,
				      "ibv_bind_mw: mw_access_flags %#x has IBV_ACCESS_ZERO_BASED, "
				      "which needs a type 2 window",
				      bind->bind_info.mw_access_flags);
	error = verbs_post_send(qp, &wr, &bad_wr);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

void post_install_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = verbs_post_send;
	verbs->context.ops.post_recv = verbs_post_recv;
	verbs->context.ops.post_srq_recv = verbs_post_srq_recv;
	verbs->context.ops.bind_mw = verbs_bind_mw;
}
