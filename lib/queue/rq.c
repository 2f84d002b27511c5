/* SPDX-License-Identifier: BSD-3-Clause */
#include "rq.h"

#include <stdlib.h>

#include "error.h"
#include "padding.h"
#include "qp.h"

int rq_check_size(const char *prefix, uint32_t depth, uint32_t sge)
{
	if (depth > QUEUE_DEPTH_MAX)
		return set_error(EINVAL, "%sdepth %u exceeds the limit of %u", prefix, depth,
				 (uint32_t)QUEUE_DEPTH_MAX);
	if (sge > SGE_MAX)
		return set_error(EINVAL, "%ssge %u exceeds the limit of %u", prefix, sge,
				 (uint32_t)SGE_MAX);
	return 0;
}

void rq_init(struct rdmanic_rq *rq, struct rdmanic_pd *pd, uint32_t depth, uint32_t max_sge,
	     uint8_t *slots)
{
	*rq = (struct rdmanic_rq){
		.ring = { .mask = depth - 1, .stride = recv_get_wqe_size(max_sge) },
		.access_ctx = { .table = pd->table, .pd = pd },
		.max_sge = (uint16_t)max_sge,
	};
	rq->ring.slots = slots;
}

[[nodiscard]] static int srq_set_limit(const char *call, struct rdmanic_rq *rq, uint32_t limit)
{
	if (limit > rq->ring.mask + 1)
		return set_error(EINVAL, "%s: limit %u exceeds the SRQ's depth of %u", call, limit,
				 rq->ring.mask + 1);
	rq->limit = limit;
	return 0;
}

int rdmanic_srq_create(struct rdmanic_lane *lane, const struct rdmanic_srq_attr *attr,
		       struct rdmanic_rq **out)
{
	uint32_t max_sge = RTE_MAX(attr->sge, 1U);
	uint32_t depth = wqe_ring_round_depth(attr->depth);
	struct srq *srq;
	int ret = rq_check_size("rdmanic_srq_create: ", attr->depth, attr->sge);

	if (ret < 0)
		return ret;
	if (!attr->pd || attr->pd->table != lane->keys)
		return set_error(
			EINVAL,
			"rdmanic_srq_create: pd is NULL or does not belong to the lane's device");
	srq = calloc(1, sizeof(*srq) + (size_t)depth * recv_get_wqe_size(max_sge));
	if (!srq)
		return set_error_no_memory("a shared receive queue");
	rq_init(&srq->rq, attr->pd, depth, max_sge, (uint8_t *)(srq + 1));
	ret = srq_set_limit(__func__, &srq->rq, attr->limit);
	if (ret < 0) {
		free(srq);
		return ret;
	}
	srq->lane = lane;
	srq->pd = attr->pd;
	pd_get(srq->pd);
	event_source_init(&srq->events, &srq->rq, attr->context);
	list_append(&lane->all_srqs, &srq->rq.node);
	*out = &srq->rq;
	return 0;
}

[[nodiscard]] static int srq_check_unused(const char *call, struct rdmanic_rq *rq)
{
	if (rq->owner)
		return set_error(EINVAL, "%s: rq is not an SRQ; it belongs to QP %#x", call,
				 rq->owner->qpn);
	if (to_srq(rq)->users)
		return set_error(EBUSY, "%s: the SRQ is in use by %u QPs; destroy them first", call,
				 to_srq(rq)->users);
	return 0;
}

int rdmanic_srq_transfer(struct rdmanic_rq *rq, struct rdmanic_lane *lane)
{
	struct srq *srq = to_srq(rq);
	int ret = srq_check_unused(__func__, rq);

	if (ret < 0)
		return ret;
	if (lane->keys != srq->lane->keys)
		return set_error(EINVAL, "%s: lane does not belong to the SRQ's device", __func__);
	if (srq->events.pending)
		return set_error(EBUSY, "%s: the SRQ has a queued event; dequeue it first",
				 __func__);
	list_remove(&rq->node);
	list_append(&lane->all_srqs, &rq->node);
	srq->lane = lane;
	return 0;
}

int rdmanic_srq_destroy(struct rdmanic_rq *rq)
{
	struct srq *srq = to_srq(rq);
	int ret = srq_check_unused(__func__, rq);

	if (ret < 0)
		return ret;
	event_source_fini(&srq->events);
	list_remove(&rq->node);
	pd_put(srq->pd);
	free(srq);
	return 0;
}

void rdmanic_srq_query(const struct rdmanic_rq *rq, struct rdmanic_srq_attr *attr)
{
	*attr = (struct rdmanic_srq_attr){
		.pd = (struct rdmanic_pd *)rq->access_ctx.pd,
		.depth = rq->ring.mask + 1,
		.sge = rq->max_sge,
		.limit = rq->limit,
		.context = rq->owner ? rq->owner->events.context : to_srq(rq)->events.context,
	};
	clear_trailing_padding(attr, context);
}

int rdmanic_srq_set_limit(struct rdmanic_rq *rq, uint32_t limit)
{
	if (rq->owner)
		return set_error(EINVAL,
				 "rdmanic_srq_set_limit: rq is not an SRQ; it belongs to QP %#x",
				 rq->owner->qpn);
	return srq_set_limit(__func__, rq, limit);
}

void srq_handle_limit(struct rdmanic_rq *rq)
{
	rq->limit = 0;
	event_raise(to_srq(rq)->lane, &to_srq(rq)->events, RDMANIC_EVENT_SRQ_LIMIT);
}

static void recv_store_sgl(const struct rdmanic_rq *rq, struct recv_wqe *wqe,
			   const struct rdmanic_recv_wr *wr)
{
	if (wr->sg_count > rq->max_sge || !wr->sg_list) {
		*wqe = (struct recv_wqe){ .id = wr->id, .status = RDMANIC_WC_LOCAL_OPERATION };
		return;
	}
	wqe->sg_count = wr->sg_count;
	wqe->length = (uint32_t)RTE_MIN(sges_copy(wqe->sges, wr->sg_list, wr->sg_count),
					(uint64_t)UINT32_MAX);
}

uint16_t rdmanic_recv_burst(struct rdmanic_rq *rq, const struct rdmanic_recv_wr *wrs, uint16_t n)
{
	const struct wqe_ring ring = rq->ring;
	uint32_t count = RTE_MIN((uint32_t)n, wqe_ring_free_count(&ring));

	for (uint32_t i = 0; i < count; i++) {
		const struct rdmanic_recv_wr *wr = &wrs[i];
		struct recv_wqe *wqe = wqe_ring_get_slot(&ring, ring.tail + i);

		*wqe = (struct recv_wqe){ .id = wr->id, .length = wr->sge.length, .sg_count = 1 };
		if (likely(wr->sg_count == 0))
			wqe->sges[0] = wr->sge;
		else
			recv_store_sgl(rq, wqe, wr);
	}
	rq->ring.tail = ring.tail + count;
	if (unlikely(rq->owner && rq->owner->state == RDMANIC_QP_ERROR))
		qp_flush(rq->owner);
	return (uint16_t)count;
}
