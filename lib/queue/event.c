/* SPDX-License-Identifier: BSD-3-Clause */
#include "event.h"

#include "lane.h"
#include "padding.h"

void event_source_init(struct event_source *source, void *object, void *context)
{
	*source = (struct event_source){ .object = object, .context = context };
	list_init(&source->node);
}

void event_raise(struct rdmanic_lane *lane, struct event_source *source,
		 enum rdmanic_event_type type)
{
	if (!source->pending)
		list_append(&lane->events, &source->node);
	source->pending |= BIT(type);
}

void event_cancel(struct event_source *source, enum rdmanic_event_type type)
{
	source->pending &= ~BIT(type);
	if (!source->pending)
		list_remove(&source->node);
}

uint16_t rdmanic_event_burst(struct rdmanic_lane *lane, struct rdmanic_event *events, uint16_t n)
{
	uint16_t count = 0;

	for (; count < n && !list_empty(&lane->events); count++) {
		struct event_source *source =
			list_entry(lane->events.next, struct event_source, node);
		enum rdmanic_event_type type = mask_to_shift(source->pending);

		events[count] = (struct rdmanic_event){ .type = type,
							.object = source->object,
							.context = source->context };
		clear_trailing_padding(&events[count], context);
		event_cancel(source, type);
	}
	return count;
}

const char *rdmanic_event_name(enum rdmanic_event_type type)
{
	static const char *const names[] = {
		[RDMANIC_EVENT_CONNECT_REQUEST] = "connect request",
		[RDMANIC_EVENT_CONNECT_RESPONSE] = "connect response",
		[RDMANIC_EVENT_ESTABLISHED] = "established",
		[RDMANIC_EVENT_REJECTED] = "rejected",
		[RDMANIC_EVENT_UNREACHABLE] = "unreachable",
		[RDMANIC_EVENT_CONNECT_ERROR] = "connect error",
		[RDMANIC_EVENT_DISCONNECTED] = "disconnected",
		[RDMANIC_EVENT_CQ_NOTIFY] = "completion",
		[RDMANIC_EVENT_CQ_OVERFLOW] = "completion queue overflow",
		[RDMANIC_EVENT_COMM_ESTABLISHED] = "communication established",
		[RDMANIC_EVENT_SQ_DRAINED] = "send queue drained",
		[RDMANIC_EVENT_QP_REQUEST_ERROR] = "invalid request from the peer",
		[RDMANIC_EVENT_QP_ACCESS_ERROR] = "access violation by the peer",
		[RDMANIC_EVENT_QP_FATAL] = "queue pair failed",
		[RDMANIC_EVENT_LAST_WQE_REACHED] = "last receive reached",
		[RDMANIC_EVENT_SRQ_LIMIT] = "shared receive queue limit reached",
		[RDMANIC_EVENT_PORT_DOWN] = "port down",
		[RDMANIC_EVENT_PORT_UP] = "port up",
		[RDMANIC_EVENT_DEVICE_REMOVED] = "device removed",
		[RDMANIC_EVENT_GID_CHANGE] = "GID table changed",
	};

	return (size_t)type < RTE_DIM(names) ? names[type] : "unknown event";
}
