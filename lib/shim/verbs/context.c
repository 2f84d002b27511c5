/* SPDX-License-Identifier: BSD-3-Clause */
/* Contexts, and the life cycle of the objects that a context owns. */
#include <stdlib.h>

#include "objects.h"
#include "private.h"
#include "progress.h"

/* The first event lock protects it. */
static struct list contexts = { &contexts, &contexts };

static void context_init(struct context *context, struct ibv_device *ibv,
			 struct shim_device *device)
{
	EVENTS_LOCKED();

	event_source_init(&context->port_events);
	for (int type = 0; type < OBJECT_TYPE_COUNT; type++)
		list_init(&context->objects[type]);
	list_init(&context->groups);
	context->dev = device->dev;
	context->device = device;
	context->fork_generation = shim_core.fork_generation;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.context = (struct ibv_context){
		.device = ibv,
		.cmd_fd = context->async.fd, /* accepts no commands, but applications dup() it */
		.async_fd = context->async.fd,
		.num_comp_vectors = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	query_install_ops(&context->verbs);
	memory_install_ops(&context->verbs);
	cq_install_ops(&context->verbs);
	qp_install_ops(&context->verbs);
	post_install_ops(&context->verbs);
	if (rdmanic_cap_iw_cm(context->dev) && ibv->node_type != IBV_NODE_RNIC) {
		ibv->node_type = IBV_NODE_RNIC;
		ibv->transport_type = IBV_TRANSPORT_IWARP;
	}
	list_prepend(&contexts, &context->node);
}

struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
	const int index = device_get_index(dev);
	struct context *context;
	int error;

	if (index < 0)
		return errno_to_null(ENODEV);
	error = shim_open(__func__, (unsigned int)index);
	if (error)
		return errno_to_null(error);
	context = calloc(1, sizeof(*context));
	error = context ? shim_event_queue_open(__func__, &context->async) : ENOMEM;
	if (error) {
		free(context);
		shim_close((unsigned int)index);
		return errno_to_null(error);
	}
	context_init(context, dev, &shim_devices[index]);
	return &context->verbs.context;
}

/* The object then raises no events. Returns whether any that it raised are unacknowledged. */
static bool object_close_events(struct object *object)
{
	const bool has_unacked_async_events = event_source_close(&object->events);

	return (object->completion_events && event_source_close(object->completion_events)) ||
	       has_unacked_async_events;
}

/* Applications rely on the kernel to destroy the remaining objects of a closed context. */
static void context_destroy_objects(struct context *context)
{
	for (int type = 0; type < OBJECT_TYPE_COUNT; type++) {
		list_for_each(pos, &context->objects[type]) {
			struct object *object = list_entry(pos, struct object, node);

			if (type == OBJECT_QP)
				shim_qp_leave_groups((struct qp *)object);
			object_close_events(object);
			object->release(object);
			list_remove(&object->node);
			object->context = nullptr;
			shim_defer_free(object);
		}
	}
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);
	const unsigned int index = context->device->index;

	{
		SHIM_LOCKED();

		if (context_is_inherited(context))
			return 0;
		context_destroy_objects(context);
		shim_flush_and_arm();

		EVENTS_LOCKED();

		shim_event_queue_close(&context->async);
		list_remove(&context->node);
		shim_defer_free(context);
	}
	shim_close(index);
	return 0;
}

void contexts_for_each(const struct shim_device *device,
		       void (*visit)(struct context *context, int arg), int arg)
{
	EVENTS_LOCKED();

	list_for_each(pos, &contexts) {
		struct context *context = list_entry(pos, struct context, node);

		if (context->device == device && !context_is_inherited(context))
			visit(context, arg);
	}
}

int shim_set_inherited_error(const char *call)
{
	return shim_log_error(
		EIO, "%s: the context was opened before fork(); open the device again in the child",
		call);
}

void *object_new(const char *call, struct ibv_context *context, size_t size)
{
	struct object *object;

	if (context_is_inherited(to_context(context)))
		return errno_to_null(shim_set_inherited_error(call));
	object = calloc(1, size);
	if (!object)
		return nullptr;
	object->context = to_context(context);
	event_source_init(&object->events);
	return object;
}

static uint32_t device_count_objects(const struct shim_device *device, enum object_type type)
{
	EVENTS_LOCKED();
	uint32_t count = 0;

	list_for_each(pos, &contexts) {
		const struct context *context = list_entry(pos, struct context, node);

		if (context->device == device && !context_is_inherited(context))
			count += context->object_counts[type];
	}
	return count;
}

void *object_new_limited(const char *call, struct ibv_context *ibv, enum object_type type,
			 size_t size)
{
	const struct context *context = to_context(ibv);

	if (!context_is_inherited(context)) {
		const uint32_t limit = device_get_object_limit(context->dev, type);

		if (device_count_objects(context->device, type) >= limit)
			return errno_to_null(shim_set_error(
				ENOMEM,
				"%s: the process has %u such objects on %s, which is the limit",
				call, limit, ibv->device->name));
	}
	return object_new(call, ibv, size);
}

bool object_register(struct object *object, enum object_type type, release_fn *release, int error)
{
	if (error) {
		free(object);
		errno = error;
		return false;
	}
	object->type = type;
	object->release = release;
	object->context->object_counts[type]++;
	list_prepend(&object->context->objects[type], &object->node);
	return true;
}

/* Returns 0, an errno, or EINPROGRESS if events are unacknowledged and the object is only stopped.
 */
static int object_try_destroy(const char *call, struct object *object, bool has_waited)
{
	SHIM_LOCKED();
	int error;

	/* ibv_close_device() may also have released it during the wait. */
	if (!object->context || context_is_inherited(object->context))
		return 0;
	if (object->refcount)
		return shim_set_error(
			EBUSY, "%s: other objects hold %u references to it; destroy them first",
			call, object->refcount);
	if (!has_waited && object_close_events(object)) {
		error = object->stop ? object->stop(object) : 0;
		shim_flush_and_arm();
		return error ? error : EINPROGRESS;
	}
	error = object->release(object);
	if (error)
		return error;
	list_remove(&object->node);
	object->context->object_counts[object->type]--;
	shim_flush_and_arm();
	free(object);
	return 0;
}

/*
 * The thread that holds an event may use the object until it acknowledges (rdma-core frees an
 * object after that wait: libibverbs/cmd_cq.c), so nothing is released before then.
 */
int object_destroy(const char *call, struct object *object)
{
	const int error = object_try_destroy(call, object, false);

	if (error != EINPROGRESS)
		return error;
	shim_event_source_wait_for_acks(&object->events);
	if (object->completion_events)
		shim_event_source_wait_for_acks(object->completion_events);
	return object_try_destroy(call, object, true);
}

/* No memory is pinned, so copy-on-write after fork() does not affect memory regions. */
int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(void *base, size_t size)
{
	return 0;
}

int ibv_dofork_range(void *base, size_t size)
{
	return 0;
}
