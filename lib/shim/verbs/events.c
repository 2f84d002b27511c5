/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion channels and asynchronous events. */
#include <stdlib.h>

#include "objects.h"

struct async_event_entry {
	struct event_entry entry;
	struct ibv_async_event event;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct comp_channel *channel = calloc(1, sizeof(*channel));
	const int error = channel ? shim_event_queue_open(__func__, &channel->queue) : ENOMEM;

	if (error) {
		free(channel);
		return errno_to_null(error);
	}
	channel->queue.lock = event_lock_assign();
	channel->ibv.context = context;
	channel->ibv.fd = channel->queue.fd;
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	SHIM_LOCKED();

	if (ibv->refcnt)
		return shim_set_error(EBUSY,
				      "ibv_destroy_comp_channel: %d CQs still use the channel; "
				      "destroy them first",
				      ibv->refcnt);
	shim_event_queue_close(&to_comp_channel(ibv)->queue);
	free(to_comp_channel(ibv));
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	pthread_testcancel();
	struct event_entry *entry =
		shim_event_queue_pop(__func__, &to_comp_channel(channel)->queue);

	if (!entry)
		return -1;
	*cq = &container_of(entry->source, struct cq, completion_events)->ibv;
	*cq_context = (*cq)->cq_context;
	free(entry);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	struct event_source *source = &to_cq(cq)->completion_events;
	EVENT_LOCK_HELD(source->lock);

	cq->comp_events_completed += nevents;
	shim_event_source_ack(source, nevents);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	pthread_testcancel();
	struct event_entry *entry = shim_event_queue_pop(__func__, &to_context(context)->async);

	if (!entry)
		return -1;
	*event = container_of(entry, struct async_event_entry, entry)->event;
	free(entry);
	return 0;
}

static struct object *events_get_object(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &to_cq(event->element.cq)->object;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &to_srq(event->element.srq)->object;
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &to_qp(event->element.qp)->object;
	default:
		return nullptr;
	}
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct object *object = events_get_object(event);

	if (object)
		shim_event_source_ack(&object->events, 1);
}

static void *events_alloc_entry(size_t size)
{
	void *entry = malloc(size);

	if (!entry)
		shim_log_error(ENOMEM,
			       "malloc() of %zu bytes failed: an event for ibv_get_cq_event() or "
			       "ibv_get_async_event() was dropped",
			       size);
	return entry;
}

static void events_post_async(struct context *context, struct event_source *source,
			      struct ibv_async_event event)
{
	struct async_event_entry *entry = events_alloc_entry(sizeof(*entry));

	if (!entry)
		return;
	entry->event = event;
	shim_event_queue_push(&context->async, source, &entry->entry);
}

static void events_post_object_event(struct ibv_async_event event)
{
	struct object *object = events_get_object(&event);

	events_post_async(object->context, &object->events, event);
}

static void events_post_port_event(struct context *context, int type)
{
	events_post_async(
		context, &context->port_events,
		(struct ibv_async_event){ .element.port_num = PORT_NUM, .event_type = type });
}

static void events_post_completion_event(struct cq_ring *ring)
{
	struct cq *cq = ring->owner;
	struct event_entry *entry;

	cq_ring_set_armed(ring, false);
	/* Every ring of the CQ is armed, but only the first to complete raises the event. */
	if (!__atomic_exchange_n(&cq->notify_mode, CQ_NOTIFY_NONE, __ATOMIC_RELAXED) ||
	    !cq->ibv.channel)
		return;
	entry = events_alloc_entry(sizeof(*entry));
	if (entry)
		shim_event_queue_push(&to_comp_channel(cq->ibv.channel)->queue,
				      &cq->completion_events, entry);
}

static void events_dispatch(struct shim_lane *lane, const struct rdmanic_event *event)
{
	static const enum ibv_event_type types[] = {
		[RDMANIC_EVENT_CQ_OVERFLOW] = IBV_EVENT_CQ_ERR,
		[RDMANIC_EVENT_COMM_ESTABLISHED] = IBV_EVENT_COMM_EST,
		[RDMANIC_EVENT_SQ_DRAINED] = IBV_EVENT_SQ_DRAINED,
		[RDMANIC_EVENT_QP_REQUEST_ERROR] = IBV_EVENT_QP_REQ_ERR,
		[RDMANIC_EVENT_QP_ACCESS_ERROR] = IBV_EVENT_QP_ACCESS_ERR,
		[RDMANIC_EVENT_QP_FATAL] = IBV_EVENT_QP_FATAL,
		[RDMANIC_EVENT_LAST_WQE_REACHED] = IBV_EVENT_QP_LAST_WQE_REACHED,
		[RDMANIC_EVENT_SRQ_LIMIT] = IBV_EVENT_SRQ_LIMIT_REACHED,
		[RDMANIC_EVENT_PORT_DOWN] = IBV_EVENT_PORT_ERR,
		[RDMANIC_EVENT_PORT_UP] = IBV_EVENT_PORT_ACTIVE,
		[RDMANIC_EVENT_DEVICE_REMOVED] = IBV_EVENT_DEVICE_FATAL,
		[RDMANIC_EVENT_GID_CHANGE] = IBV_EVENT_GID_CHANGE,
	};
	struct ibv_async_event async = { .event_type = types[event->type] };

	/* The context of each burst API object is its cq_ring, ibv_srq or ibv_qp. */
	switch (event->type) {
	case RDMANIC_EVENT_CQ_NOTIFY:
		events_post_completion_event(event->context);
		return;
	case RDMANIC_EVENT_PORT_DOWN:
	case RDMANIC_EVENT_PORT_UP:
	case RDMANIC_EVENT_GID_CHANGE:
	case RDMANIC_EVENT_DEVICE_REMOVED:
		/* Each lane reports these. */
		if (lane != lane->device->lane)
			return;
		contexts_for_each(lane->device, events_post_port_event, async.event_type);
		if (event->type == RDMANIC_EVENT_DEVICE_REMOVED)
			shim_core.on_device_removal(lane->device);
		return;
	case RDMANIC_EVENT_CQ_OVERFLOW:
		async.element.cq = &((struct cq_ring *)event->context)->owner->ibv;
		((struct cq_ring *)event->context)->overflowed = true;
		break;
	case RDMANIC_EVENT_SRQ_LIMIT:
		async.element.srq = event->context;
		break;
	default:
		async.element.qp = event->context;
		break;
	}
	events_post_object_event(async);
}

[[gnu::constructor]] static void events_register_handler(void)
{
	shim_core.on_verbs_event = events_dispatch;
}
