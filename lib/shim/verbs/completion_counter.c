/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion counters: see ibv_create_comp_cntr(3) and ibv_qp_attach_comp_cntr(3). */
#include <stdlib.h>

#include "additions.h"
#include "objects.h"

struct completion_counter {
	struct object object;
	struct verbs_counter ibv;
	struct rdmanic_completion_counter values;
};

#define to_counter(ptr) container_of(ptr, struct completion_counter, ibv)

int verbs_query_counter_caps(struct ibv_context *context, struct verbs_counter_caps *out,
			     size_t size)
{
	const struct verbs_counter_caps caps = {
		.max_value = UINT64_MAX,
		.max_counters = device_get_object_limit(to_context(context)->dev,
							OBJECT_COMPLETION_COUNTER),
		.supported_ops = RDMANIC_COUNT_SEND | RDMANIC_COUNT_RECV | RDMANIC_COUNT_READ |
				 RDMANIC_COUNT_WRITE | RDMANIC_COUNT_REMOTE_WRITE,
	};

	query_copy_struct(out, size, &caps, sizeof(caps));
	return 0;
}

static int counter_release(struct object *object)
{
	return 0;
}

struct verbs_counter *verbs_create_counter(struct ibv_context *context,
					   const struct verbs_counter_attr *attr)
{
	SHIM_LOCKED();
	struct completion_counter *counter;

	if (attr->comp_mask || attr->flags || attr->type > COUNTER_TYPE_BYTES)
		return errno_to_null(shim_set_error(
			EINVAL,
			"ibv_create_comp_cntr: comp_mask %#x and flags %#x must be 0, and type %u "
			"at most %u",
			attr->comp_mask, attr->flags, attr->type, COUNTER_TYPE_BYTES));
	counter = object_new_limited("ibv_create_comp_cntr", context, OBJECT_COMPLETION_COUNTER,
				     sizeof(*counter));
	if (!counter ||
	    !object_register(&counter->object, OBJECT_COMPLETION_COUNTER, counter_release, 0))
		return nullptr;
	counter->ibv.context = context;
	counter->values.counts_bytes = attr->type == COUNTER_TYPE_BYTES;
	return &counter->ibv;
}

int verbs_destroy_counter(struct verbs_counter *counter)
{
	return object_destroy("ibv_destroy_comp_cntr", &to_counter(counter)->object);
}

#define DEFINE_COUNTER_ACCESSORS(field)                                                            \
	int verbs_read_counter_##field(struct verbs_counter *counter, uint64_t *result)            \
	{                                                                                          \
		*result = load_acquire(&to_counter(counter)->values.field);                        \
		return 0;                                                                          \
	}                                                                                          \
	int verbs_set_counter_##field(struct verbs_counter *counter, uint64_t new_value)           \
	{                                                                                          \
		store_release(&to_counter(counter)->values.field, new_value);                      \
		return 0;                                                                          \
	}                                                                                          \
	int verbs_add_counter_##field(struct verbs_counter *counter, uint64_t amount)              \
	{                                                                                          \
		__atomic_fetch_add(&to_counter(counter)->values.field, amount, __ATOMIC_RELEASE);  \
		return 0;                                                                          \
	}

DEFINE_COUNTER_ACCESSORS(value)
DEFINE_COUNTER_ACCESSORS(error_value)

int verbs_attach_counter(struct ibv_qp *ibv, struct verbs_counter *counter,
			 const struct verbs_counter_attach_attr *attr)
{
	static const char call[] = "ibv_qp_attach_comp_cntr";
	SHIM_LOCKED();
	struct qp *qp = to_qp(ibv);
	struct counter_reference *reference;
	int error;

	if (context_is_inherited(to_context(ibv->context)))
		return shim_set_inherited_error(call);
	if (attr->comp_mask || counter->context != ibv->context)
		return shim_set_error(EINVAL,
				      "%s: comp_mask %#x is not 0, or comp_cntr belongs to another "
				      "context than qp",
				      call, attr->comp_mask);
	reference = malloc(sizeof(*reference));
	if (!reference)
		return ENOMEM;
	shim_hold_lane(qp->lane);
	error = shim_convert_result(
		call, rdmanic_qp_attach_counter(qp->qp, &to_counter(counter)->values, attr->ops));
	if (error) {
		free(reference);
		return error;
	}
	*reference = (struct counter_reference){ &to_counter(counter)->object, qp->counters };
	reference->counter->refcount++;
	qp->counters = reference;
	return 0;
}
