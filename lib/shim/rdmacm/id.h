/* SPDX-License-Identifier: BSD-3-Clause */
/* An rdma_cm_id wraps a burst API connection, and adds librdmacm's address and route states. */
#pragma once

#include <rdma/rdma_cma.h>

#include "objects.h"
#include "progress.h"

enum id_state : uint8_t {
	ID_IDLE,
	ID_BOUND,
	ID_LISTENING,
	ID_ADDR_RESOLVED,
	ID_ROUTE_RESOLVED,
	ID_CONNECT_REQUESTED,
	ID_CONNECTING,
	ID_CONNECTED,
	ID_CLOSED,
};

struct event_channel {
	struct rdma_event_channel cm;
	struct event_queue queue;
	uint32_t refcount; /* one for the application and one for each id */
};

struct group {
	struct list node;
	union ibv_gid gid;
	bool send_only;
};

struct id {
	struct rdma_cm_id cm;
	struct list node; /* the first event lock protects it */
	/*
	 * By device index, on each device's first lane. A specific address leaves only its device's
	 * conn.
	 */
	struct rdmanic_conn *conns[MAX_DEVICES];
	/*
	 * The first of `conns`, or the conn that continues it on the QP's lane. It is null once
	 * destruction has begun.
	 */
	struct rdmanic_conn *conn;
	struct shim_lane *lane;	 /* of `conn` */
	struct context *context; /* of the device of `conn` */
	enum id_state state;
	struct event_source events;
	bool synchronous; /* it has a private channel, and calls wait for their event */
	bool active;
	bool is_datagram; /* it resolves a UD QP instead of connecting */
	bool has_afonly_option;
	uint32_t bind_flags;
	struct ibv_ece ece;
	uint8_t tos;
	uint8_t ack_timeout;
	struct ibv_sa_path_rec path;
	struct rdma_addrinfo *addrinfo; /* from rdma_resolve_addrinfo(), until it is queried */
	struct list groups;
	uint64_t timewait_expiry_ns;
	struct list timewait_node;
	/* The attributes of the QP that rdma_get_request() creates for each request. */
	bool has_qp_template;
	struct ibv_qp_init_attr qp_template;
};

struct cm_event_entry {
	struct event_entry entry;
	struct rdma_cm_event event;
	uint8_t data[UINT8_MAX];
};

#define to_id(ptr) container_of(ptr, struct id, cm)
#define to_event_channel(ptr) container_of(ptr, struct event_channel, cm)
#define to_cm_event_entry(ptr) container_of(ptr, struct cm_event_entry, entry)

#define id_for_each_device(id, index)                                                              \
	for (unsigned int index = 0; (index) < MAX_DEVICES; (index)++)                             \
		if ((id)->conns[index])

/*
 * Unless stated otherwise, these return 0 or a positive errno, and require the locks of the id's
 * lanes: from id_check_state() with the control mutex, or as an event handler.
 */

/* id.c */
[[nodiscard]] int id_new(const char *call, struct rdma_event_channel *channel,
			 enum rdma_port_space space, struct id **out);
void id_free(struct id *id);

/* rdma_create_id() for any QP type. Call it without a lock. Returns 0, or -1 with errno set. */
int id_create(struct rdma_event_channel *channel, enum rdma_port_space space, bool is_datagram,
	      struct rdma_cm_id **out);

/* Posts RDMA_CM_EVENT_DEVICE_REMOVAL. Requires the lock of the device's first lane. */
void id_report_device_removal(const struct shim_device *device);
void id_attach_device(struct id *id);

/* Replaces the id's conn on device `index` by a new idle one, or creates it. */
[[nodiscard]] int id_reset_conn(const char *call, struct id *id, unsigned int index);

/* Keeps only the id's conn on device `index`. */
void id_select_device(struct id *id, unsigned int index);

/*
 * Holds the id's lanes. Returns EIO in a forked child, ENOENT while rdma_destroy_id() waits for
 * acknowledgements, and EINVAL unless the id is in one of `states`, a mask of STATE_BIT() values.
 */
#define STATE_BIT(state) (1U << (state))
constexpr uint32_t ANY_STATE = UINT32_MAX;
[[nodiscard]] int id_check_state(const struct id *id, const char *call, uint32_t states);

/* option.c. Call it before binding `addr`. */
void option_set_bind_defaults(struct id *id, const struct sockaddr *addr);

/* route.c */
size_t sockaddr_get_length(const struct sockaddr *addr);
union ibv_gid sockaddr_to_gid(const struct sockaddr *addr);
void route_init_from_request(struct id *id, const struct rdmanic_conn_info *info);

/* Completes the link-local addresses of an id. It can block, so call it without a lane's lock. */
void route_set_scope_ids(struct id *id);

/* event.c */
struct rdma_event_channel *event_channel_new(const char *call);
void event_channel_put(struct rdma_event_channel *channel);

/*
 * Queues an event and returns it, or null if allocation fails. A caller that fills it in must hold
 * the first event lock.
 */
struct cm_event_entry *event_post(struct id *id, enum rdma_cm_event_type type, int status);

/* Acknowledges id->event, which a synchronous call left. Call it without a lock. */
void event_release(struct rdma_cm_id *id);

/*
 * Transfers a CONNECT_REQUEST event to its new id, so that the listener can be destroyed first.
 * Call it without a lock.
 */
void event_transfer_to_new_id(struct rdma_cm_event *event);

/*
 * Ends a call that generates an event, and waits for the event if the id is synchronous. Call it
 * without a lock. Returns 0, or -1 with errno set.
 */
int event_finish_call(struct id *id, int error);

/* Sets ud->ah_attr for `addr`, a UD peer or a multicast group. */
int event_set_path(const char *call, const struct id *id, const struct sockaddr *addr,
		   struct rdma_ud_param *ud);

/* timewait.c */
void timewait_enter(struct id *id);
void timewait_leave(struct id *id);

/* multicast.c. Call it without a lock. */
int multicast_attach_qp(struct id *id, const union ibv_gid *gid);
