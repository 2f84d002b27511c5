/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating, arming and destroying completion queues. A CQ has one ring on each lane that has a QP
 * of it. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>

#include "objects.h"
#include "progress.h"

constexpr uint64_t SUPPORTED_WC_FIELDS = IBV_WC_STANDARD_FLAGS |
					 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
					 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

void cq_ring_set_armed(struct cq_ring *ring, bool armed)
{
	progress_count_armed_cqs(ring->lane, (int)armed - (int)ring->armed);
	ring->armed = armed;
}

/* Requires the lock of the ring's lane. */
static void cq_arm_ring(struct cq_ring *ring, enum cq_notify_mode mode)
{
	if (mode == CQ_NOTIFY_NONE)
		return;
	rdmanic_cq_notify(ring->cq, mode == CQ_NOTIFY_SOLICITED);
	cq_ring_set_armed(ring, true);
	ring->lane->empty_poll_count = 0;
	progress_end_call(ring->lane);
}

static int cq_request_notify(struct ibv_cq *ibv, int solicited_only)
{
	const enum cq_notify_mode mode = solicited_only ? CQ_NOTIFY_SOLICITED : CQ_NOTIFY_ANY;
	struct cq *cq = to_cq(ibv);

	if (context_is_inherited(cq->object.context))
		return shim_set_inherited_error("ibv_req_notify_cq");
	/* cq_place_on_lane() holds the first ring's lock, so a new ring is armed here or there. */
	for (struct cq_ring *ring = &cq->ring; ring; ring = load_acquire(&ring->next)) {
		CURRENT_LANE_LOCKED(lane, &ring->lane);

		if (ring == &cq->ring && load_relaxed(&cq->notify_mode) < mode)
			store_relaxed(&cq->notify_mode, mode);
		cq_arm_ring(ring, mode);
	}
	if (progress_has_siblings())
		sibling_arm_lanes(load_acquire(&cq->ring.lane));
	return 0;
}

/* Requires the control mutex, and that no QP uses the ring. */
static void cq_release_ring(struct cq_ring *ring)
{
	shim_hold_lane(ring->lane);
	rdmanic_cq_destroy(ring->cq);
	cq_ring_set_armed(ring, false);
}

/* Moves the first ring to `lane` if the CQ has had no QP, and otherwise adds a ring there. */
static int cq_create_ring(const char *call, struct cq *cq, struct shim_lane *lane,
			  struct cq_ring **out)
{
	struct cq_ring *ring = cq->is_placed ? calloc(1, sizeof(*ring)) : &cq->ring;
	struct rdmanic_cq *created = nullptr;
	const int error = ring ? shim_convert_result(call, rdmanic_cq_create(lane->lane,
									     (uint32_t)cq->ibv.cqe,
									     ring, &created))
			       : ENOMEM;

	if (error) {
		free(cq->is_placed ? ring : nullptr);
		return error;
	}
	if (!cq->is_placed)
		cq_release_ring(ring);
	ring->cq = created;
	ring->owner = cq;
	store_release(&ring->lane, lane);
	if (cq->is_placed) {
		ring->next = cq->ring.next;
		store_release(&cq->ring.next, ring);
	}
	cq_arm_ring(ring, load_relaxed(&cq->notify_mode));
	*out = ring;
	return 0;
}

int cq_place_on_lane(const char *call, struct cq *cq, struct shim_lane *lane,
		     enum cq_class cq_class, struct rdmanic_cq **out)
{
	struct cq_ring *ring = &cq->ring;
	bool is_new = !cq->is_placed;

	while (ring && ring->lane != lane)
		ring = ring->next;
	shim_hold_lane(lane);
	if (!ring) {
		shim_hold_lane(cq->ring.lane);

		const int error = cq_create_ring(call, cq, lane, &ring);

		if (error)
			return error;
		is_new = true;
	}
	if (is_new) {
		ring->cq_class = cq_class;
		placement_count_cq(lane, cq_class, 1);
		store_release(&cq->is_placed, true);
	}
	*out = ring->cq;
	return 0;
}

static int cq_release(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	if (cq->ibv.channel)
		cq->ibv.channel->refcnt--;
	if (cq->parent_domain)
		cq->parent_domain->object.refcount--;
	for (struct cq_ring *ring = &cq->ring, *next; ring; ring = next) {
		next = ring->next;
		cq_release_ring(ring);
		if (cq->is_placed)
			placement_count_cq(ring->lane, ring->cq_class, -1);
		if (ring != &cq->ring)
			free(ring);
	}
	return 0;
}

static int cq_check_init_attr(const char *call, const struct ibv_context *context,
			      const struct ibv_cq_init_attr_ex *attr, uint32_t flags)
{
	if (!attr->cqe || attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return shim_set_error(
			EINVAL,
			"%s: needs cqe above 0 and comp_vector 0; got cqe %u and comp_vector %u",
			call, attr->cqe, attr->comp_vector);
	if (attr->channel && attr->channel->context != context)
		return shim_set_error(EINVAL, "%s: channel belongs to another context", call);
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return shim_set_error(EINVAL, "%s: comp_mask %#x has unknown bits", call,
				      attr->comp_mask);
	if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
	    (!attr->parent_domain || attr->parent_domain->context != context))
		return shim_set_error(
			EINVAL, "%s: parent_domain is NULL or belongs to another context", call);
	if ((attr->wc_flags & ~SUPPORTED_WC_FIELDS) ||
	    (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return shim_set_error(EOPNOTSUPP,
				      "%s: wc_flags %#" PRIx64
				      " or flags %#x exceed the supported %#" PRIx64 " and %#x",
				      call, attr->wc_flags, flags, SUPPORTED_WC_FIELDS,
				      IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	return 0;
}

static struct ibv_cq_ex *cq_create_object(const char *call, struct ibv_context *context,
					  struct ibv_cq_init_attr_ex *attr)
{
	SHIM_LOCKED();
	const uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	const int error = cq_check_init_attr(call, context, attr, flags);
	struct cq *cq = error ? errno_to_null(error)
			      : object_new_limited(call, context, OBJECT_CQ, sizeof(*cq));

	if (!cq)
		return nullptr;
	cq->ring = (struct cq_ring){ .lane = to_context(context)->device->lane, .owner = cq };
	if (!object_register(&cq->object, OBJECT_CQ, cq_release,
			     shim_convert_result(
				     call, rdmanic_cq_create(shim_hold_lane(cq->ring.lane),
							     attr->cqe, &cq->ring, &cq->ring.cq))))
		return nullptr;
	cq->ex = (struct ibv_cq_ex){
		.context = context,
		.channel = attr->channel,
		.cq_context = attr->cq_context,
		.cqe = (int)rdmanic_cq_depth(cq->ring.cq),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	cq_install_poll_ops(&cq->ex);
	cq->next_ring = &cq->ring;
	cq->creating_thread = __builtin_thread_pointer();
	cq->object.completion_events = &cq->completion_events;
	event_source_init(&cq->completion_events);
	cq->single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	if (attr->channel) {
		attr->channel->refcnt++;
		cq->completion_events.lock = to_comp_channel(attr->channel)->queue.lock;
	}
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		cq->parent_domain = to_pd(attr->parent_domain);
		cq->parent_domain->object.refcount++;
	}
	return &cq->ex;
}

static struct ibv_cq_ex *cq_create_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	return cq_create_object("ibv_create_cq_ex", context, attr);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};

	return ibv_cq_ex_to_cq(cq_create_object(__func__, context, &attr));
}

int ibv_resize_cq(struct ibv_cq *ibv, int cqe)
{
	SHIM_LOCKED();
	struct cq *cq = to_cq(ibv);
	uint32_t waiting_count = 0;
	int error = 0;

	if (context_is_inherited(cq->object.context))
		return shim_set_inherited_error(__func__);
	for (const struct cq_ring *ring = &cq->ring; ring; ring = ring->next) {
		shim_hold_lane(ring->lane);
		waiting_count += rdmanic_cq_waiting(ring->cq);
	}
	if (cqe <= 0 || (uint32_t)cqe < waiting_count)
		return shim_set_error(EINVAL,
				      "ibv_resize_cq: cqe %d must be at least 1, and at least the "
				      "%u completions in the CQ",
				      cqe, waiting_count);
	ibv->cqe = INT_MAX;
	for (const struct cq_ring *ring = &cq->ring; ring; ring = ring->next) {
		if (!error)
			error = shim_convert_result(__func__,
						    rdmanic_cq_resize(ring->cq, (uint32_t)cqe));
		ibv->cqe = MIN(ibv->cqe, (int)rdmanic_cq_depth(ring->cq));
	}
	return error;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	return object_destroy(__func__, &to_cq(cq)->object);
}

void cq_install_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = cq_create_ex;
	verbs->context.ops.poll_cq = cq_poll_completions;
	verbs->context.ops.req_notify_cq = cq_request_notify;
}
