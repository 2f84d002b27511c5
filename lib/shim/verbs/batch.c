/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ibv_wr_*() calls. Requests are staged in a `batch`, because ibv_wr_complete() posts all or
 * none.
 */
#include <stdlib.h>
#include <string.h>

#include "bind.h"
#include "post.h"

static void batch_set_error(struct batch *batch, int error)
{
	if (!batch->error)
		batch->error = error;
	batch->current = &batch->discard;
}

static struct rdmanic_wr *batch_append_wr(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct qp *qp = ex_to_qp(ex);
	struct batch *batch = qp->batch;

	if (unlikely(!post_is_opcode_supported(qp, opcode)))
		batch_set_error(batch, post_set_opcode_error("ibv_wr_complete", qp, opcode));
	else if (unlikely(batch->count == qp->cap.max_send_wr))
		batch_set_error(batch, ENOMEM);
	else
		batch->current = &batch->wrs[batch->count++];
	*batch->current = (struct rdmanic_wr){
		.id = ex->wr_id,
		.op = ops_by_opcode[opcode],
		.flags = ex->wr_flags & SEND_FLAGS & ~IBV_SEND_INLINE,
	};
	return batch->current;
}

static struct rdmanic_wr *batch_append_remote_wr(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
						 uint32_t rkey, uint64_t addr)
{
	struct rdmanic_wr *wr = batch_append_wr(ex, opcode);

	wr->remote.addr = addr;
	wr->remote.rkey = rkey;
	return wr;
}

static void batch_wr_send(struct ibv_qp_ex *ex)
{
	batch_append_wr(ex, IBV_WR_SEND);
}

static void batch_wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	batch_append_wr(ex, IBV_WR_SEND_WITH_IMM)->imm = imm;
}

static void batch_wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	batch_append_wr(ex, IBV_WR_SEND_WITH_INV)->invalidate_key = rkey;
}

static void batch_wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	batch_append_wr(ex, IBV_WR_LOCAL_INV)->invalidate_key = rkey;
}

static void batch_wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	batch_append_remote_wr(ex, IBV_WR_RDMA_READ, rkey, addr);
}

static void batch_wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	batch_append_remote_wr(ex, IBV_WR_RDMA_WRITE, rkey, addr);
}

static void batch_wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 imm)
{
	batch_append_remote_wr(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr)->imm = imm;
}

static void batch_wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr,
				    uint64_t compare, uint64_t swap)
{
	struct rdmanic_wr *wr = batch_append_remote_wr(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr);

	wr->remote.compare = compare;
	wr->remote.operand = swap;
}

static void batch_wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr,
				      uint64_t add)
{
	batch_append_remote_wr(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr)->remote.operand = add;
}

static void batch_wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr,
				  const void *value)
{
	memcpy(&batch_append_remote_wr(ex, IBV_WR_ATOMIC_WRITE, rkey, addr)->remote.operand, value,
	       sizeof(uint64_t));
}

static void batch_wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
			     const struct ibv_mw_bind_info *info)
{
	const int error = bind_convert_wr("ibv_wr_bind_mw", batch_append_wr(ex, IBV_WR_BIND_MW), mw,
					  rkey, info);

	if (error)
		batch_set_error(ex_to_qp(ex)->batch, error);
}

[[gnu::cold]] static struct rdmanic_ah *batch_create_ah_copy(const struct qp *qp, struct ah *ah)
{
	LANE_LOCKED(qp->lane);
	struct rdmanic_ah *copy = ah_create_copy("ibv_wr_set_ud_addr", ah, qp->lane);

	if (!copy)
		batch_set_error(qp->batch, errno);
	return copy;
}

static void batch_wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn,
				 uint32_t qkey)
{
	const struct qp *qp = ex_to_qp(ex);
	struct rdmanic_wr *wr = qp->batch->current;

	wr->ud.ah = ah ? ah_find_copy(to_ah(ah), qp->lane) : nullptr;
	if (unlikely(ah && !wr->ud.ah))
		wr->ud.ah = batch_create_ah_copy(qp, to_ah(ah));
	wr->ud.qpn = qpn;
	wr->ud.qkey = qkey;
}

static void batch_wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	ex_to_qp(ex)->batch->current->sge =
		(struct rdmanic_sge){ .addr = addr, .length = length, .lkey = lkey };
}

static void *batch_get_scratch(const struct batch *batch)
{
	return batch->scratch + (size_t)batch->count * batch->scratch_bytes;
}

/* The header is copied to the end of the request's scratch space. */
static void batch_wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_bytes,
			      uint16_t mss)
{
	struct rdmanic_wr *wr = batch_append_wr(ex, IBV_WR_TSO);
	struct batch *batch = ex_to_qp(ex)->batch;

	if (post_set_tso_header("ibv_wr_send_tso", ex_to_qp(ex), wr, header, header_bytes, mss))
		batch_set_error(batch, EINVAL);
	else
		wr->ud.header = memcpy((uint8_t *)batch_get_scratch(batch) + batch->scratch_bytes -
					       header_bytes,
				       header, header_bytes);
}

static void batch_wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct qp *qp = ex_to_qp(ex);
	struct batch *batch = qp->batch;

	if (unlikely(count > qp->cap.max_send_sge)) {
		batch_set_error(
			batch,
			shim_set_error(
				EINVAL,
				"ibv_wr_set_sge_list: num_sge %zu exceeds max_send_sge %u of QP %u",
				count, qp->cap.max_send_sge, qp->ibv.qp_num));
	} else if (count) {
		batch->current->sg_count = (uint16_t)count;
		batch->current->sg_list =
			memcpy(batch_get_scratch(batch), list, count * sizeof(*list));
	}
}

static void batch_wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
					  const struct ibv_data_buf *list)
{
	struct qp *qp = ex_to_qp(ex);
	uint8_t *data = batch_get_scratch(qp->batch);
	uint32_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (unlikely(list[i].length > qp->cap.max_inline_data - length)) {
			batch_set_error(qp->batch,
					shim_set_error(EINVAL,
						       "ibv_wr_set_inline_data: inline length %zu "
						       "exceeds max_inline_data %u of QP %u",
						       length + list[i].length,
						       qp->cap.max_inline_data, qp->ibv.qp_num));
			return;
		}
		memcpy(data + length, list[i].addr, list[i].length);
		length += (uint32_t)list[i].length;
	}
	qp->batch->current->flags |= RDMANIC_WR_INLINE;
	batch_wr_set_sge(ex, 0, (uintptr_t)data, length);
}

static void batch_wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	batch_wr_set_inline_data_list(ex, 1,
				      &(struct ibv_data_buf){ .addr = addr, .length = length });
}

static void batch_wr_start(struct ibv_qp_ex *ex)
{
	struct batch *batch = ex_to_qp(ex)->batch;

	if (!batch->single_threaded)
		pthread_mutex_lock(&ex->qp_base.mutex);
	batch->current = &batch->discard;
	batch->count = 0;
	batch->error = 0;
}

static void batch_wr_abort(struct ibv_qp_ex *ex)
{
	if (!ex_to_qp(ex)->batch->single_threaded)
		pthread_mutex_unlock(&ex->qp_base.mutex);
}

static int batch_post_wrs(struct qp *qp)
{
	LANE_LOCKED(qp->lane);
	const struct batch *batch = qp->batch;
	int error = batch->error ? batch->error : post_check_qp_state("ibv_wr_complete", qp);

	if (unlikely(error))
		return error;
	if (unlikely(batch->count > rdmanic_send_room(qp->qp)))
		error = ENOMEM;
	for (uint32_t posted_count = 0; !error && posted_count < batch->count;) {
		const uint32_t remaining_count = batch->count - posted_count;

		posted_count += rdmanic_send_burst(qp->qp, batch->wrs + posted_count,
						   remaining_count < UINT16_MAX ? remaining_count
										: UINT16_MAX);
	}
	post_end_send(qp, !error && batch->count == 1);
	return error;
}

static int batch_wr_complete(struct ibv_qp_ex *ex)
{
	const int error = batch_post_wrs(ex_to_qp(ex));

	batch_wr_abort(ex);
	return error;
}

void batch_destroy(struct batch *batch)
{
	if (!batch)
		return;
	free(batch->wrs);
	free(batch->scratch);
	free(batch);
}

int batch_create(struct qp *qp)
{
	const uint32_t sge_bytes = sizeof(struct ibv_sge);
	const uint32_t inline_sges = (qp->cap.max_inline_data + sge_bytes - 1) / sge_bytes;
	/* Scratch space is indexed by `count`, which ranges from 0 to max_send_wr. */
	const size_t slot_count = (size_t)qp->cap.max_send_wr + 1;
	struct batch *batch = calloc(1, sizeof(*batch));

	if (!batch)
		return ENOMEM;
	batch->scratch_bytes =
		sge_bytes *
		(inline_sges > qp->cap.max_send_sge ? inline_sges : qp->cap.max_send_sge);
	batch->scratch_bytes += sge_bytes * ((qp->max_tso_header + sge_bytes - 1) / sge_bytes);
	batch->wrs = calloc(slot_count, sizeof(*batch->wrs));
	batch->scratch = calloc(slot_count, batch->scratch_bytes);
	batch->single_threaded = to_pd(qp->ibv.pd)->td != nullptr;
	if (!batch->wrs || !batch->scratch) {
		batch_destroy(batch);
		return ENOMEM;
	}
	qp->batch = batch;
	qp->ex = (struct ibv_qp_ex){
		.qp_base = qp->ibv,
		.wr_atomic_cmp_swp = batch_wr_atomic_cmp_swp,
		.wr_atomic_fetch_add = batch_wr_atomic_fetch_add,
		.wr_atomic_write = batch_wr_atomic_write,
		.wr_bind_mw = batch_wr_bind_mw,
		.wr_local_inv = batch_wr_local_inv,
		.wr_rdma_read = batch_wr_rdma_read,
		.wr_rdma_write = batch_wr_rdma_write,
		.wr_rdma_write_imm = batch_wr_rdma_write_imm,
		.wr_send = batch_wr_send,
		.wr_send_imm = batch_wr_send_imm,
		.wr_send_inv = batch_wr_send_inv,
		.wr_send_tso = batch_wr_send_tso,
		.wr_set_ud_addr = batch_wr_set_ud_addr,
		.wr_set_inline_data = batch_wr_set_inline_data,
		.wr_set_inline_data_list = batch_wr_set_inline_data_list,
		.wr_set_sge = batch_wr_set_sge,
		.wr_set_sge_list = batch_wr_set_sge_list,
		.wr_start = batch_wr_start,
		.wr_complete = batch_wr_complete,
		.wr_abort = batch_wr_abort,
	};
	return 0;
}
