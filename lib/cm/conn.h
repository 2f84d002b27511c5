/* SPDX-License-Identifier: BSD-3-Clause */
/* The protocol-independent part of a conn: the first member of ib_conn and mpa_conn. */
#pragma once

#include "cm.h"
#include "error.h"
#include "pacer.h"
#include "port.h"
#include "qp.h"
#include "shm_ports.h"

constexpr uint32_t BACKLOG_DEFAULT = 1024;
/* Per lane: requests from other hosts that are not yet established. */
constexpr uint32_t HALF_OPEN_MAX = 16384;
constexpr uint8_t ACK_TIMEOUT_DEFAULT = 17; /* 4.096 us * 2^17 = 0.54 s */
constexpr uint8_t RETRY_COUNT_MAX = 7;

/* Values of rdmanic_conn.cause. */
#define CAUSE_NO_LISTENER "refused the connection: nothing listens on that port"
#define CAUSE_BUSY "refused the connection: its backlog is full"
#define CAUSE_REJECTED "rejected the connection"
#define CAUSE_ABORTED "aborted the connection"
#define CAUSE_QP_NOT_READY "accepted, but the local QP could not be moved to RTS"
#define CAUSE_PEER_EXITED "is gone: its process died or closed its lane"

/* How long a request waits for a listener, with `await_listener` or RDMANIC_BIND_REOPENS. */
constexpr uint64_t LISTENER_TIMEOUT_NS = 500 * NS_PER_MS;

enum conn_state : uint8_t {
	CONN_IDLE,
	CONN_LISTENING,
	CONN_CONNECTING,
	CONN_RESPONDED, /* waits for rdmanic_establish() */
	CONN_REQUESTED, /* waits for rdmanic_accept() or rdmanic_reject() */
	CONN_ACCEPTING,
	CONN_ESTABLISHED,
	CONN_DISCONNECTING,
	CONN_ENDED,
};

enum conn_reject_reason : uint8_t {
	CONN_REJECT_CONSUMER,
	CONN_REJECT_ECE
};

/* Enhanced connection establishment. A `vendor_id` of 0 means that it is not used. */
struct conn_ece {
	uint32_t vendor_id;
	uint32_t options;
};

struct rdmanic_conn {
	struct rdmanic_lane *lane;
	struct rdmanic_qp *qp;
	struct event_source events;
	struct list node; /* in cm_lane.conns until rdmanic_conn_destroy() */
	enum conn_state state;
	enum rdmanic_port_space space;
	enum rdmanic_qp_type qp_type;
	uint32_t bind_flags;
	struct shm_binding binding; /* valid if `bound` */
	bool bound;
	bool borrows_port; /* it is `bound`, but its predecessor has the `binding` */
	bool half_open;	   /* counted in cm_lane.half_open_count */
	struct endpoint local;
	struct endpoint peer;
	struct rdmanic_conn_param param; /* local; `data` is null */
	struct rdmanic_conn_param peer_param;
	struct conn_ece ece;
	struct conn_ece peer_ece;
	bool flow_control;
	bool peer_flow_control;
	uint32_t qkey;

	struct pacer_entry pacer_entry; /* for the message that awaits a response */
	struct timer retry_timer;	/* see conn_schedule_connect_retry() */
	uint64_t retry_deadline_ns;	/* 0 without `param.await_listener` */

	struct rdmanic_conn *listener;
	struct list children; /* a listener's list head, or a child's node in it */
	uint32_t backlog;
	uint32_t backlog_count; /* children in CONN_REQUESTED */

	int error;
	uint16_t reject_reason;
	const char *cause; /* `message` is the peer's address followed by this */
	char *message;
};

struct private_data_limits {
	uint16_t connect;
	uint16_t accept;
	uint16_t reject;
};

/*
 * The caller has validated the arguments and the conn's state. Operations that return int return 0
 * or set_error()'s result.
 */
struct cm_protocol {
	size_t lane_size;
	size_t conn_size;
	struct private_data_limits connection_limits;
	struct private_data_limits sidr_limits;
	bool needs_qp; /* the application cannot change the QP's state itself */

	int (*lane_open)(struct rdmanic_lane *lane);
	bool (*lane_is_lingering)(const struct rdmanic_lane *lane);
	void (*lane_close)(struct rdmanic_lane *lane); /* also if lane_open() failed */

	void (*init)(struct rdmanic_conn *conn);
	int (*bind)(struct rdmanic_conn *conn, bool shared); /* calls conn_reserve_port() */
	void (*apply_bind_flags)(struct rdmanic_conn *conn); /* optional */
	int (*listen)(struct rdmanic_conn *conn);	     /* optional */
	int (*connect)(struct rdmanic_conn *conn, const void *data, uint16_t len);
	/* Repeats the request of connect(); see conn_schedule_connect_retry(). */
	void (*retry_connect)(struct rdmanic_conn *conn);
	pacer_send_fn *send_queued;
	int (*accept)(struct rdmanic_conn *conn, const void *data, uint16_t len);
	void (*reject)(struct rdmanic_conn *conn, enum conn_reject_reason reason, const void *data,
		       uint16_t len);
	void (*establish)(struct rdmanic_conn *conn);

	/* Moves the protocol's state to `to`, a new conn on another lane. `from` has ended. */
	void (*transfer)(struct rdmanic_conn *from, struct rdmanic_conn *to);

	/* Notifies the peer. Called in any state from CONN_CONNECTING to CONN_ESTABLISHED. */
	void (*disconnect)(struct rdmanic_conn *conn);

	/* May be called from inside the transport's receive or transmit, so it must not send. */
	void (*handle_qp_event)(struct rdmanic_conn *conn, enum qp_cm_event event);

	/* The application has destroyed the conn. Frees it, at once or after notifying the peer. */
	void (*release)(struct rdmanic_conn *conn);
};

/* The first member of ib_lane and mpa_lane. */
struct cm_lane {
	const struct cm_protocol *protocol;
	struct port *port;
	struct shm_lane *shm;
	uint64_t guid;
	struct list conns;
	uint32_t half_open_count;
	struct pacer pacer;
};

static inline struct cm_lane *to_cm_lane(const struct rdmanic_lane *lane)
{
	return (struct cm_lane *)lane->cm;
}

static inline const struct cm_protocol *conn_get_protocol(const struct rdmanic_conn *conn)
{
	return to_cm_lane(conn->lane)->protocol;
}

/* The port spaces differ in their low byte. */
static inline uint8_t port_space_to_shm(uint64_t space)
{
	return (uint8_t)space;
}

extern const struct cm_protocol ib_protocol;
extern const struct cm_protocol mpa_protocol;

/* Whether `conn` has RDMANIC_BIND_OWN_FAMILY and `ip` is of the other address family. */
static inline bool conn_is_afonly_mismatch(const struct rdmanic_conn *conn,
					   const struct in6_addr *ip)
{
	return conn->bind_flags & RDMANIC_BIND_OWN_FAMILY &&
	       ip_is_v4(&conn->local.ip) != ip_is_v4(ip);
}

/* Whether `listener` can admit another request. If not, increments cm_over_limit. */
[[nodiscard]] bool conn_check_backlog(struct rdmanic_conn *listener, const struct in6_addr *peer);

/* Creates a conn in CONN_REQUESTED and raises CONNECT_REQUEST. Returns null if out of memory. */
[[nodiscard]] struct rdmanic_conn *conn_create_child(struct rdmanic_conn *listener,
						     const struct endpoint *local,
						     const struct endpoint *peer);

/* Enters `local` in the device's port table, and replaces a port of 0 with a free one. */
[[nodiscard]] int conn_reserve_port(struct rdmanic_conn *conn);

/* Returns the conn's error if it has failed, else -EINVAL. */
int conn_set_state_error(struct rdmanic_conn *conn, const char *call);

void conn_set_state(struct rdmanic_conn *conn, enum conn_state state);
void conn_raise_event(struct rdmanic_conn *conn, enum rdmanic_event_type event);
void conn_set_established(struct rdmanic_conn *conn);

/*
 * Call when the peer reports that the port has no listener. If `param.await_listener` is set and
 * `retry_deadline_ns` has not passed, schedules cm_protocol.retry_connect() and returns true.
 * Otherwise the caller ends the conn.
 */
[[nodiscard]] bool conn_schedule_connect_retry(struct rdmanic_conn *conn);

void conn_detach_qp(struct rdmanic_conn *conn);

/*
 * Enters CONN_ENDED, moves the QP to ERROR and raises `event`. `error` is 0 for an orderly
 * disconnect; `cause` must be a string constant.
 */
void conn_end(struct rdmanic_conn *conn, enum rdmanic_event_type event, int error,
	      const char *cause);

/* Calls conn_end() with UNREACHABLE, CONNECT_ERROR or DISCONNECTED, according to the state. */
void conn_handle_peer_loss(struct rdmanic_conn *conn, int error, const char *cause);
