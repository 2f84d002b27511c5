/* SPDX-License-Identifier: BSD-3-Clause */
/* Creation and destruction of ids, and each device's verbs context, which ids share. */
#include <stdlib.h>
#include <string.h>

#include "id.h"

/* By device index. Never freed: applications use id->verbs and id->pd after destroying the id. */
static struct ibv_pd *shared_pds[MAX_DEVICES];
static struct list ids = { &ids, &ids };

/* Returns the device's shared PD, after setting it to `candidate` if this process has none. */
static struct ibv_pd *id_update_shared_pd(unsigned int index, struct ibv_pd *candidate)
{
	EVENTS_LOCKED();

	if (!shared_pds[index] || context_is_inherited(to_context(shared_pds[index]->context)))
		shared_pds[index] = candidate;
	return shared_pds[index];
}

static int id_open_shared_context(unsigned int index)
{
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;

	if (id_update_shared_pd(index, nullptr))
		return 0;
	devices = ibv_get_device_list(nullptr);
	context = devices ? ibv_open_device(devices[index]) : nullptr;
	ibv_free_device_list(devices);
	if (!context)
		return -1;
	/* Another thread may have set the shared PD meanwhile. */
	pd = id_update_shared_pd(index, ibv_alloc_pd(context));
	if (!pd || pd->context != context)
		ibv_close_device(context);
	return errno_to_status(pd ? 0 : ENOMEM);
}

/* Returns the number of devices, or 0 with errno set if one of them cannot be opened. */
static unsigned int id_open_shared_contexts(void)
{
	const unsigned int count = shim_get_device_count();

	for (unsigned int index = 0; index < count; index++) {
		if (id_open_shared_context(index))
			return 0;
	}
	return count;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	const unsigned int count = id_open_shared_contexts();
	struct ibv_context **list =
		count ? calloc(count + 1, sizeof(struct ibv_context *)) : nullptr;

	for (unsigned int index = 0; list && index < count; index++)
		list[index] = shared_pds[index]->context;
	if (num_devices)
		*num_devices = list ? (int)count : 0;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

void id_attach_device(struct id *id)
{
	id->cm.verbs = &id->context->verbs.context;
	id->cm.port_num = PORT_NUM;
	if (!id->cm.pd)
		id->cm.pd = shared_pds[id->context->device->index];
}

static void id_set_current_conn(struct id *id, unsigned int index)
{
	id->conn = id->conns[index];
	id->lane = shim_devices[index].lane;
	id->context = to_context(shared_pds[index]->context);
}

int id_reset_conn(const char *call, struct id *id, unsigned int index)
{
	struct rdmanic_conn *created = nullptr;
	struct rdmanic_conn *old = id->conns[index];
	int error = shim_convert_result(
		call, rdmanic_conn_create(shim_hold_lane(shim_devices[index].lane),
					  (enum rdmanic_port_space)id->cm.ps, id, &created));

	if (!error && id->is_datagram)
		error = shim_convert_result(call, rdmanic_conn_set_datagram(created));
	if (error && created)
		rdmanic_conn_destroy(created);
	if (error)
		return error;
	id->conns[index] = created;
	if (id->conn == old)
		id_set_current_conn(id, index);
	if (old)
		rdmanic_conn_destroy(old);
	return 0;
}

/* Destroys the conns in `conns` other than `kept`, which may be null. */
static void id_destroy_other_conns(struct id *id, const struct rdmanic_conn *kept)
{
	id_for_each_device(id, index)
	{
		if (id->conns[index] != kept) {
			rdmanic_conn_destroy(id->conns[index]);
			id->conns[index] = nullptr;
		}
	}
}

void id_select_device(struct id *id, unsigned int index)
{
	id_destroy_other_conns(id, id->conns[index]);
	id_set_current_conn(id, index);
}

static void id_hold_lanes(const struct id *id)
{
	shim_hold_lane(id->lane);
	id_for_each_device(id, index) shim_hold_lane(shim_devices[index].lane);
}

int id_check_state(const struct id *id, const char *call, uint32_t states)
{
	static const char *const names[] = {
		[ID_IDLE] = "IDLE",
		[ID_BOUND] = "BOUND",
		[ID_LISTENING] = "LISTENING",
		[ID_ADDR_RESOLVED] = "ADDR_RESOLVED",
		[ID_ROUTE_RESOLVED] = "ROUTE_RESOLVED",
		[ID_CONNECT_REQUESTED] = "CONNECT_REQUESTED",
		[ID_CONNECTING] = "CONNECTING",
		[ID_CONNECTED] = "CONNECTED",
		[ID_CLOSED] = "CLOSED",
	};

	if (context_is_inherited(id->context))
		return shim_set_inherited_error(call);
	id_hold_lanes(id);
	/* Linux returns ENOENT for a destroyed id (_ucma_find_context() in ucma.c). */
	if (!id->conn)
		return shim_set_error(ENOENT, "%s: the id is being destroyed", call);
	if (!(states & STATE_BIT(id->state)))
		return shim_set_error(EINVAL, "%s: not valid for an id in state %s", call,
				      names[id->state]);
	return 0;
}

int id_new(const char *call, struct rdma_event_channel *channel, enum rdma_port_space space,
	   struct id **out)
{
	EVENTS_LOCKED();
	struct id *id = calloc(1, sizeof(*id));

	if (!id)
		return ENOMEM;
	id->cm.channel = channel ? channel : event_channel_new(call);
	if (!id->cm.channel) {
		const int error = errno;

		free(id);
		return error ? error : ENOMEM;
	}
	if (channel)
		to_event_channel(channel)->refcount++;
	id->synchronous = !channel;
	event_source_init(&id->events);
	list_init(&id->groups);
	list_init(&id->timewait_node);
	id->cm.ps = space;
	id->bind_flags = RDMANIC_BIND_REOPENS;
	list_prepend(&ids, &id->node);
	*out = id;
	return 0;
}

/* Destroys the connection and the queued events. The id generates no further events. */
static void id_close_conn(struct id *id)
{
	if (id->conn) {
		id_destroy_other_conns(id, id->conn);
		rdmanic_conn_destroy(id->conn);
		id->conns[id->context->device->index] = nullptr;
	}
	id->conn = nullptr;
	id->state = ID_CLOSED;
	timewait_leave(id);
	shim_event_source_discard(&id->events);
}

void id_free(struct id *id)
{
	EVENTS_LOCKED();

	id_close_conn(id);
	list_for_each(pos, &id->groups)
		free(list_entry(pos, struct group, node));
	rdma_freeaddrinfo(id->addrinfo);
	event_channel_put(id->cm.channel);
	list_remove(&id->node);
	free(id);
}

/* Two SPECs may name one device, whose ports can be bound only once. */
static bool id_is_duplicate_device(unsigned int index)
{
	const char *name = rdmanic_dev_info(shim_devices[index].dev)->name;

	for (unsigned int earlier = 0; earlier < index; earlier++) {
		if (strcmp(rdmanic_dev_info(shim_devices[earlier].dev)->name, name) == 0)
			return true;
	}
	return false;
}

static int id_create_with_conns(unsigned int device_count, struct rdma_event_channel *channel,
				enum rdma_port_space space, bool is_datagram, struct id **out)
{
	SHIM_LOCKED();
	int error;

	/* Linux binds an id of RDMA_PS_IPOIB only to an InfiniBand interface. */
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB)
		return shim_set_error(
			space == RDMA_PS_IPOIB ? EOPNOTSUPP : EINVAL,
			"rdma_create_id: ps %#x is not RDMA_PS_TCP, RDMA_PS_UDP or RDMA_PS_IB",
			space);
	error = id_new("rdma_create_id", channel, space, out);
	if (error)
		return error;
	(*out)->is_datagram = space == RDMA_PS_UDP || (space == RDMA_PS_IB && is_datagram);
	(*out)->cm.qp_type = (*out)->is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
	/* A device without the port space is left out, unless none has it. */
	for (unsigned int index = 0; index < device_count && (!error || error == EOPNOTSUPP);
	     index++) {
		if (!id_is_duplicate_device(index))
			error = id_reset_conn("rdma_create_id", *out, index);
	}
	if (error == EOPNOTSUPP && (*out)->conn)
		return 0;
	if (error)
		id_free(*out);
	return error;
}

int id_create(struct rdma_event_channel *channel, enum rdma_port_space space, bool is_datagram,
	      struct rdma_cm_id **out)
{
	const unsigned int device_count = id_open_shared_contexts();
	struct id *created = nullptr;
	int error;

	if (!device_count)
		return -1;
	error = id_create_with_conns(device_count, channel, space, is_datagram, &created);
	if (!error)
		*out = &created->cm;
	return errno_to_status(error);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	if (id_create(channel, ps, false, id))
		return -1;
	(*id)->context = context;
	return 0;
}

/* Frees the ids of the connection requests that the application has not dequeued. */
static void id_free_queued_requests(struct id *listener)
{
	EVENTS_LOCKED();

	list_for_each(pos, &listener->events.queued_entries) {
		const struct rdma_cm_event *event =
			&list_entry(pos, struct cm_event_entry, entry.source_node)->event;

		if (event->listen_id)
			id_free(to_id(event->id));
	}
}

int rdma_destroy_id(struct rdma_cm_id *cm)
{
	struct id *id = to_id(cm);

	event_release(cm);
	if (context_is_inherited(id->context))
		return 0;
	{
		SHIM_LOCKED();

		id_hold_lanes(id);
		shim_flush_deferred();
		id_free_queued_requests(id);
		id_close_conn(id);
		shim_flush_and_arm();
	}
	shim_event_source_wait_for_acks(&id->events);
	id_free(id);
	return 0;
}

/* As on Linux, an id at the wildcard address belongs to no device and gets no event. */
void id_report_device_removal(const struct shim_device *device)
{
	EVENTS_LOCKED();

	list_for_each(pos, &ids) {
		struct id *id = list_entry(pos, struct id, node);

		if (id->conns[device->index] && id->cm.verbs && !id->synchronous &&
		    !context_is_inherited(id->context))
			event_post(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	}
}

/* `device` selects the ids; null means all. */
static void id_close_connected(const struct shim_device *device)
{
	EVENTS_LOCKED();

	list_for_each(pos, &ids) {
		struct id *id = list_entry(pos, struct id, node);

		if (id->state == ID_CONNECTED && !context_is_inherited(id->context) &&
		    (!device || id->context->device == device)) {
			/*
			 * The application's other threads must not receive an event during exit().
			 */
			id_close_conn(id);
			rdmanic_lane_flush(id->lane->lane);
		}
	}
}

[[gnu::constructor]] static void id_register_handler(void)
{
	shim_core.disconnect_ids = id_close_connected;
}

/* Disconnects the ids that are still connected at exit, as the kernel does. */
[[gnu::destructor]] static void id_disconnect_at_exit(void)
{
	if (!shim_lock_at_exit())
		return;
	shim_flush_deferred();
	id_close_connected(nullptr);
	shim_unlock(nullptr);
}
