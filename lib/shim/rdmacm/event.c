/* SPDX-License-Identifier: BSD-3-Clause */
/* Event channels, and the conversion of the burst API's connection events to rdma_cm_event. */
#include <stdlib.h>
#include <string.h>

#include "additions.h"
#include "id.h"

struct rdma_event_channel *event_channel_new(const char *call)
{
	struct event_channel *channel = calloc(1, sizeof(*channel));
	const int error = channel ? shim_event_queue_open(call, &channel->queue) : ENOMEM;

	if (error) {
		free(channel);
		return errno_to_null(error);
	}
	channel->cm.fd = channel->queue.fd;
	channel->refcount = 1;
	return &channel->cm;
}

void event_channel_put(struct rdma_event_channel *cm)
{
	EVENTS_LOCKED();
	struct event_channel *channel = to_event_channel(cm);

	if (--channel->refcount)
		return;
	shim_event_queue_close(&channel->queue);
	shim_defer_free(channel);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	return event_channel_new(__func__);
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	event_channel_put(channel);
}

static void event_enqueue_entry(struct id *id, struct event_entry *entry)
{
	shim_event_queue_push(&to_event_channel(id->cm.channel)->queue, &id->events, entry);
}

struct cm_event_entry *event_post(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct cm_event_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return errno_to_null(shim_log_error(
			ENOMEM, "calloc() failed: %s was dropped before rdma_get_cm_event()",
			rdma_event_str(type)));
	entry->event = (struct rdma_cm_event){ .id = &id->cm, .event = type, .status = status };
	event_enqueue_entry(id, &entry->entry);
	return entry;
}

int event_set_path(const char *call, const struct id *id, const struct sockaddr *addr,
		   struct rdma_ud_param *ud)
{
	struct rdmanic_ah_attr path;
	const int error =
		shim_convert_result(call, rdmanic_ah_attr_from_addr(id->context->dev, addr, &path));

	if (error)
		return error;
	path.traffic_class = id->tos;
	shim_ah_attr_to_verbs(&path, &ud->ah_attr);
	return 0;
}

static void event_set_peer_param(const struct id *id, const struct rdmanic_conn_info *info,
				 struct cm_event_entry *entry)
{
	const struct rdmanic_conn_param *peer = &info->peer_param;
	const uint8_t length =
		peer->data_len < sizeof(entry->data) ? peer->data_len : sizeof(entry->data);
	const void *data = length ? memcpy(entry->data, peer->data, length) : nullptr;

	if (id->is_datagram) {
		entry->event.param.ud = (struct rdma_ud_param){
			.private_data = data,
			.private_data_len = length,
			.qp_num = peer->qpn,
			.qkey = info->qkey,
		};
		event_set_path("rdma_get_cm_event", id, &id->cm.route.addr.dst_addr,
			       &entry->event.param.ud);
		return;
	}
	entry->event.param.conn = (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = length,
		.responder_resources = peer->responder_resources,
		.initiator_depth = peer->initiator_depth,
		.flow_control = rdmanic_conn_peer_flow_control(id->conn),
		.retry_count = peer->retry_count,
		.rnr_retry_count = peer->rnr_retry_count,
		.srq = peer->srq,
		.qp_num = peer->qpn,
	};
}

/* The listener is the event's source, so destroying the listener waits for the acknowledgement. */
static void event_handle_connect_request(struct id *listener, unsigned int device_index,
					 struct rdmanic_conn *conn,
					 const struct rdmanic_conn_info *info)
{
	struct cm_event_entry *entry;
	struct id *id = nullptr;

	if (id_new("rdma_listen", listener->synchronous ? nullptr : listener->cm.channel,
		   listener->cm.ps, &id)) {
		rdmanic_conn_destroy(conn);
		return;
	}
	id->conns[device_index] = conn;
	id_select_device(id, device_index);
	id->state = ID_CONNECT_REQUESTED;
	id->is_datagram = listener->is_datagram;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	id->cm.qp_type = (enum ibv_qp_type)(IBV_QPT_RC + info->qp_type);
	rdmanic_conn_set_context(conn, id);
	route_init_from_request(id, info);
	entry = event_post(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	if (!entry) {
		id_free(id);
		return;
	}
	entry->event.listen_id = &listener->cm;
	entry->event.id = &id->cm;
	event_set_peer_param(id, info, entry);
}

static void event_handle_conn_event(struct shim_lane *lane, const struct rdmanic_event *event)
{
	EVENTS_LOCKED();
	static const struct {
		enum rdma_cm_event_type type;
		enum id_state state;
	} transitions[] = {
		[RDMANIC_EVENT_CONNECT_RESPONSE] = { RDMA_CM_EVENT_CONNECT_RESPONSE,
						     ID_CONNECTING },
		[RDMANIC_EVENT_ESTABLISHED] = { RDMA_CM_EVENT_ESTABLISHED, ID_CONNECTED },
		[RDMANIC_EVENT_REJECTED] = { RDMA_CM_EVENT_REJECTED, ID_CLOSED },
		[RDMANIC_EVENT_UNREACHABLE] = { RDMA_CM_EVENT_UNREACHABLE, ID_CLOSED },
		[RDMANIC_EVENT_CONNECT_ERROR] = { RDMA_CM_EVENT_CONNECT_ERROR, ID_CLOSED },
		[RDMANIC_EVENT_DISCONNECTED] = { RDMA_CM_EVENT_DISCONNECTED, ID_CLOSED },
	};
	const enum rdma_cm_event_type type = transitions[event->type].type;
	struct id *id = event->context;
	struct rdmanic_conn_info info;
	struct cm_event_entry *entry;
	int status;

	rdmanic_conn_info(event->conn, &info);
	if (event->type == RDMANIC_EVENT_CONNECT_REQUEST) {
		event_handle_connect_request(id, lane->device->index, event->conn, &info);
		return;
	}
	if (type == RDMA_CM_EVENT_ESTABLISHED)
		lane_record_peer(lane, info.peer_param.qpn);
	/* rdma_establish() generates no event. */
	if (type == RDMA_CM_EVENT_ESTABLISHED && id->state == ID_CONNECTED)
		return;
	id->state = transitions[event->type].state;
	if (info.error)
		shim_log_verbose("%s", info.message);
	status = id->state == ID_CLOSED && type != RDMA_CM_EVENT_DISCONNECTED ? -info.error : 0;
	if (status && info.reject_reason)
		status = info.reject_reason;
	if (type == RDMA_CM_EVENT_DISCONNECTED && rdmanic_cap_ib_cm(id->context->dev))
		timewait_enter(id);
	entry = event_post(id, type, status);
	if (entry &&
	    (type == RDMA_CM_EVENT_REJECTED || (id->active && type != RDMA_CM_EVENT_DISCONNECTED)))
		event_set_peer_param(id, &info, entry);
}

[[gnu::constructor]] static void event_register_handlers(void)
{
	shim_core.on_device_removal = id_report_device_removal;
	shim_core.on_conn_event = event_handle_conn_event;
}

/*
 * Runs on the thread that dequeued `event`, because it accesses fields that the application owns.
 */
static void event_finish_dequeue(struct rdma_cm_event *event)
{
	struct id *id = to_id(event->id);

	if (event->listen_id) {
		id->cm.context = event->listen_id->context;
		route_set_scope_ids(id);
	} else if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		route_set_scope_ids(id);
	} else if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
		event->status = -multicast_attach_qp(id, &event->param.ud.ah_attr.grh.dgid);
		if (event->status)
			event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED && id->active && id->cm.qp) {
		LANE_LOCKED(to_qp(id->cm.qp)->lane);

		id->cm.qp->state = IBV_QPS_RTS;
	}
}

static int event_dequeue(const char *call, struct rdma_event_channel *channel,
			 struct rdma_cm_event **event)
{
	struct event_entry *entry =
		event ? shim_event_queue_pop(call, &to_event_channel(channel)->queue)
		      : errno_to_null(EINVAL);

	if (!entry)
		return -1;
	*event = &to_cm_event_entry(entry)->event;
	event_finish_dequeue(*event);
	return 0;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	pthread_testcancel();
	return event_dequeue(__func__, channel, event);
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	struct cm_event_entry *entry;

	if (!event)
		return errno_to_status(EINVAL);
	entry = container_of(event, struct cm_event_entry, event);
	shim_event_source_ack(entry->entry.source, 1);
	free(entry);
	return 0;
}

void event_release(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = nullptr;
}

void event_transfer_to_new_id(struct rdma_cm_event *event)
{
	EVENTS_LOCKED();
	struct event_entry *entry = &container_of(event, struct cm_event_entry, event)->entry;

	shim_event_source_ack(entry->source, 1);
	entry->source = &to_id(event->id)->events;
	entry->source->unacked_count++;
	event->id->event = event;
}

static int event_to_errno(const struct rdma_cm_event *event)
{
	return event->event == RDMA_CM_EVENT_REJECTED || event->status > 0 ? ECONNREFUSED
									   : -event->status;
}

int event_finish_call(struct id *id, int error)
{
	if (error || !id->synchronous)
		return errno_to_status(error);
	event_release(&id->cm);
	if (event_dequeue("rdma_get_cm_event", id->cm.channel, &id->cm.event))
		return -1;
	return errno_to_status(event_to_errno(id->cm.event));
}

/* Moves the id and its queued events to `channel`, and consumes one reference to `channel`. */
static void event_move_to_channel(struct id *id, struct rdma_event_channel *channel)
{
	struct rdma_event_channel *old_channel = id->cm.channel;

	id->cm.channel = channel;
	list_for_each(pos, &to_event_channel(old_channel)->queue.entries) {
		struct event_entry *entry = list_entry(pos, struct event_entry, queue_node);

		if (entry->source == &id->events && channel != old_channel) {
			shim_event_queue_remove(entry);
			event_enqueue_entry(id, entry);
		}
	}
	event_channel_put(old_channel);
}

static int event_migrate_id(struct id *id, struct rdma_event_channel *channel)
{
	struct rdma_event_channel *next = channel ? channel : event_channel_new("rdma_migrate_id");

	if (!next)
		return errno;
	if (channel)
		to_event_channel(channel)->refcount++;
	event_move_to_channel(id, next);
	id->synchronous = !channel;
	return 0;
}

/* The ids of queued connection requests migrate with their listener. */
static int event_migrate_with_requests(struct id *id, struct rdma_event_channel *channel)
{
	SHIM_LOCKED();
	int error = id_check_state(id, "rdma_migrate_id", ANY_STATE);
	EVENTS_LOCKED();

	if (!error)
		error = event_migrate_id(id, channel);
	list_for_each(pos, &id->events.queued_entries) {
		const struct rdma_cm_event *event =
			&list_entry(pos, struct cm_event_entry, entry.source_node)->event;

		if (!error && event->listen_id)
			error = event_migrate_id(to_id(event->id), channel);
	}
	return error;
}

int rdma_migrate_id(struct rdma_cm_id *cm, struct rdma_event_channel *channel)
{
	struct id *id = to_id(cm);
	int error;

	if (id->synchronous && !channel)
		return errno_to_status(EINVAL);
	event_release(cm);
	error = event_migrate_with_requests(id, channel);
	if (!error)
		shim_event_source_wait_for_acks(&id->events);
	return errno_to_status(error);
}

const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAME(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
#define ADDED_NAME(name) [CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
	static const char *const names[] = {
		NAME(ADDR_RESOLVED),
		NAME(ADDR_ERROR),
		NAME(ROUTE_RESOLVED),
		NAME(ROUTE_ERROR),
		NAME(CONNECT_REQUEST),
		NAME(CONNECT_RESPONSE),
		NAME(CONNECT_ERROR),
		NAME(UNREACHABLE),
		NAME(REJECTED),
		NAME(ESTABLISHED),
		NAME(DISCONNECTED),
		NAME(DEVICE_REMOVAL),
		NAME(MULTICAST_JOIN),
		NAME(MULTICAST_ERROR),
		NAME(ADDR_CHANGE),
		NAME(TIMEWAIT_EXIT),
		ADDED_NAME(ADDRINFO_RESOLVED),
		ADDED_NAME(ADDRINFO_ERROR),
		ADDED_NAME(USER),
	};

	return (size_t)event < ARRAY_SIZE(names) ? names[event] : "unknown";
}

static int event_post_user_event(struct id *id, int status, uint64_t argument)
{
	EVENTS_LOCKED(); /* another thread may be waiting to dequeue the event */
	struct cm_event_entry *entry = event_post(id, CM_EVENT_USER, status);

	if (!entry)
		return ENOMEM;
	memcpy(&entry->event.param, &argument, sizeof(argument)); /* param.arg */
	return 0;
}

int event_write_user_event(struct rdma_cm_id *cm, enum rdma_cm_event_type type, int status,
			   uint64_t argument)
{
	SHIM_LOCKED();
	const int error =
		type == CM_EVENT_USER
			? id_check_state(to_id(cm), "rdma_write_cm_event", ANY_STATE)
			: shim_set_error(
				  EINVAL,
				  "rdma_write_cm_event: event is %d, not RDMA_CM_EVENT_USER (%d)",
				  type, CM_EVENT_USER);

	return errno_to_status(error ? error : event_post_user_event(to_id(cm), status, argument));
}
