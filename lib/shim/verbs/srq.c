/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared receive queues. */
#include "objects.h"

static int srq_release(struct object *object)
{
	struct srq *srq = (struct srq *)object;
	int error;

	shim_hold_lane(srq->lane);
	error = shim_convert_result("ibv_destroy_srq", rdmanic_srq_destroy(srq->rq));
	if (!error)
		to_pd(srq->ibv.pd)->object.refcount--;
	return error;
}

int srq_place_on_lane(const char *call, struct srq *srq, struct shim_lane *lane)
{
	int error;

	if (srq->is_placed)
		return 0;
	shim_hold_lane(srq->lane);
	error = shim_convert_result(call, rdmanic_srq_transfer(srq->rq, shim_hold_lane(lane)));
	if (error)
		return error;
	store_release(&srq->lane, lane);
	srq->is_placed = true;
	return 0;
}

static void srq_get_attr(const struct srq *srq, struct ibv_srq_attr *out)
{
	struct rdmanic_srq_attr attr;

	rdmanic_srq_query(srq->rq, &attr);
	*out = (struct ibv_srq_attr){ .max_wr = attr.depth,
				      .max_sge = attr.sge,
				      .srq_limit = attr.limit };
}

/* srq_limit is ignored here, as ibv_create_srq(3) says: only ibv_modify_srq() arms it. */
struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	SHIM_LOCKED();
	struct srq *srq = object_new_limited(__func__, pd->context, OBJECT_SRQ, sizeof(*srq));
	struct rdmanic_srq_attr attr = {
		.pd = to_pd(pd)->pd,
		.depth = srq_init_attr->attr.max_wr,
		.sge = srq_init_attr->attr.max_sge,
	};

	if (!srq)
		return nullptr;
	attr.context = &srq->ibv;
	srq->lane = to_context(pd->context)->device->lane;
	if (!object_register(
		    &srq->object, OBJECT_SRQ, srq_release,
		    attr.depth ? shim_convert_result(__func__,
						     rdmanic_srq_create(shim_hold_lane(srq->lane),
									&attr, &srq->rq))
			       : shim_set_error(EINVAL,
						"ibv_create_srq: max_wr 0 must be at least 1")))
		return nullptr;
	to_pd(pd)->object.refcount++;
	srq->ibv = (struct ibv_srq){ .context = pd->context,
				     .srq_context = srq_init_attr->srq_context,
				     .pd = pd };
	srq_get_attr(srq, &srq_init_attr->attr);
	srq->max_sge = srq_init_attr->attr.max_sge;
	return &srq->ibv;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	CURRENT_LANE_LOCKED(lane, &to_srq(srq)->lane);

	if (srq_attr_mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return shim_set_error(EINVAL, "ibv_modify_srq: srq_attr_mask %#x has unknown bits",
				      srq_attr_mask);
	if (srq_attr_mask & IBV_SRQ_MAX_WR)
		return shim_set_error(EOPNOTSUPP,
				      "ibv_modify_srq: IBV_SRQ_MAX_WR is not supported");
	if (!srq_attr_mask)
		return 0;
	return shim_convert_result(__func__,
				   rdmanic_srq_set_limit(to_srq(srq)->rq, srq_attr->srq_limit));
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	CURRENT_LANE_LOCKED(lane, &to_srq(srq)->lane);

	srq_get_attr(to_srq(srq), srq_attr);
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	return object_destroy(__func__, &to_srq(srq)->object);
}
