/* SPDX-License-Identifier: BSD-3-Clause */
/* The IB CM: connection setup, and SIDR for UD QPs. mad.h has the message layouts. */
#pragma once

#include <rdmanic_roce.h>

#include "bth.h"
#include "conn.h"
#include "gsi.h"
#include "hash_table.h"
#include "inet.h"
#include "mad.h"
#include "shm_directory.h"

constexpr unsigned int ID_SLOT_SHIFT = 24;

/* How long a message is retransmitted. */
constexpr uint64_t RESPONSE_TIMEOUT_NS = 5 * NS_PER_S;
/* The same for a live lane that does not poll; also the limit of `rep_timeout_ns`. */
constexpr uint64_t LONG_RESPONSE_TIMEOUT_NS = 20 * NS_PER_S;

struct ib_conn {
	struct rdmanic_conn base;
	uint32_t id; /* the local communication ID; its top byte is the lane's slot */
	uint32_t peer_id;
	uint64_t transaction_id;
	uint64_t peer_guid;
	uint32_t rq_psn;
	uint32_t sq_psn;
	uint32_t peer_qpn;
	uint32_t path_mtu;
	bool passive;
	bool released;		/* by rdmanic_conn_destroy() */
	uint8_t successor_slot; /* the lane to which a passive conn was transferred, or 0 */

	/* Attributes for the QP. */
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t ack_timeout;

	/* Set if the peer is a lane of this device. */
	uint8_t peer_slot;
	uint32_t peer_epoch;
	struct list keepalive_node;

	bool awaits_response; /* to `tx_mad` */
	uint64_t retransmit_interval_ns;
	uint64_t request_time_ns;
	uint64_t deadline_ns;
	uint64_t rep_timeout_ns; /* the REQ's response timeout, times its attempts */
	struct timer timer;
	struct list tx_queue_node;
	struct list linger_node; /* in `dreq_sent_list` or `timewait_list` */

	struct hash_node by_id;
	struct hash_node by_request;
	struct hash_node by_peer_qp;
	struct hash_node by_port;

	struct route route;
	uint8_t tx_mad[MAD_LEN]; /* the last message sent, for retransmission */
	uint8_t peer_data[MAD_LEN - REP_DATA_OFFSET];
};

/*
 * The last remote host that connected to a RDMANIC_BIND_REOPENS listener, and its next request if
 * that arrived while the port had no listener.
 */
struct ib_deferred_req {
	enum : uint8_t {
		DEFERRED_REQ_NONE,
		DEFERRED_REQ_EXPECTED,
		DEFERRED_REQ_HELD
	} state;
	uint64_t service_id;
	struct in6_addr peer;
	struct flow flow;
	uint8_t mad[MAD_LEN];
	uint64_t deadline_ns;
	struct timer timer;
};

struct ib_lane {
	struct cm_lane base;
	struct rdmanic_lane *lane;
	uint64_t hash_seed; /* random, so that peers cannot force hash collisions */
	uint32_t next_id;
	struct hash_table ids;
	struct hash_table requests; /* passive conns by `peer_id`: detects duplicates */
	struct hash_table peer_qps; /* detects stale connections */
	struct hash_table ports;
	struct ib_deferred_req deferred_req;

	struct list tx_queue; /* conns waiting for Tx space or address resolution */
	struct timer tx_queue_timer;
	struct list keepalive_lists[SHM_SLOTS]; /* by `peer_slot`, oldest first */
	struct timer keepalive_timer;

	/*
	 * Released conns whose last message is unsent or unacknowledged, and released passive conns
	 * that are kept to detect duplicate requests.
	 */
	struct list dreq_sent_list;
	struct list timewait_list;
	uint32_t timewait_count;
};

static inline struct ib_conn *to_ib_conn(struct rdmanic_conn *conn)
{
	return (struct ib_conn *)conn;
}

static inline struct ib_lane *to_ib_lane(const struct rdmanic_lane *lane)
{
	return lane->cm;
}

static inline bool ib_is_sidr(const struct ib_conn *conn)
{
	return conn->base.qp_type == RDMANIC_QP_UD;
}

static inline uint8_t ib_id_to_slot(uint64_t id)
{
	return (uint8_t)(id >> ID_SLOT_SHIFT);
}

static inline enum cm_message ib_get_message_type(const uint8_t *mad)
{
	return (enum cm_message)mad_get(mad, MAD_ATTRIBUTE);
}

/* ib_calls.c */
void ib_alloc_id(struct ib_conn *conn);

/* If the peer is on this device, selects the lane to which the request is sent. */
void ib_select_listener_slot(struct ib_conn *conn);
void ib_send_rej(struct ib_conn *conn, enum cm_reject_reason reason, const void *data,
		 uint16_t len);

/* Ends the conn at once, and queues a DREQ in case the peer is still reachable. */
void ib_abort_conn(struct ib_conn *conn, int error, const char *cause);

/* ib_message.c. The ib_write_*() functions that take a conn write its `tx_mad`. */
void ib_write_request(struct ib_conn *conn, const void *data, uint16_t len);
void ib_write_reply(struct ib_conn *conn, const void *data, uint16_t len);
void ib_write_rej(struct ib_conn *conn, enum cm_reject_reason reason, const void *data,
		  uint16_t len);
void ib_write_message(struct ib_conn *conn, enum cm_message message);
void ib_write_response(uint8_t *mad, enum cm_message message, const uint8_t *request_mad,
		       uint32_t id);
void ib_write_stateless_rej(uint8_t *mad, const uint8_t *request_mad, enum cm_reject_reason reason);
const uint8_t *ib_get_ip_cm_header(const uint8_t *request);
void ib_read_request(struct ib_conn *conn, const uint8_t *mad);
void ib_read_reply(struct ib_conn *conn, const uint8_t *mad);
void ib_read_private_data(struct ib_conn *conn, const uint8_t *mad, size_t offset);

/* ib_delivery.c */
void ib_delivery_init(struct ib_lane *ib);
void ib_delivery_fini(struct ib_lane *ib);
void ib_delivery_conn_init(struct ib_conn *conn);
struct flow ib_make_flow(const struct in6_addr *src, const struct in6_addr *dst, uint32_t id);
void ib_set_peer_slot(struct ib_conn *conn, uint8_t slot);
bool ib_peer_has_exited(const struct ib_conn *conn);
void ib_send_mad(struct ib_conn *conn);
void ib_enqueue_mad(struct ib_conn *conn);

/* For a new `tx_mad`. While the pacer has it queued, the two calls above do nothing. */
void ib_start_retransmit(struct ib_conn *conn, uint64_t timeout_ns);
pacer_send_fn ib_send_queued_mad;
void ib_extend_deadline(struct ib_conn *conn, uint64_t deadline_ns);
void ib_stop_retransmit(struct ib_conn *conn);

/* Sends `response_mad` once, with no state: if it is lost, the peer retransmits. */
void ib_send_response(struct rdmanic_lane *lane, const struct flow *flow,
		      const uint8_t *request_mad, const uint8_t *response_mad);

/*
 * Call after anything that may have ended the conn. If it is released and has no message
 * outstanding, frees it or, if it is passive, moves it to `timewait_list`.
 */
void ib_free_if_released(struct ib_conn *conn);

/* ib_ports.c */
int ib_bind_port(struct rdmanic_conn *conn, bool shared);
void ib_unbind_port(struct ib_conn *conn);
struct rdmanic_conn *ib_find_listener(struct rdmanic_lane *lane, uint64_t service_id,
				      const struct in6_addr *ip);

/* Returns the slot of the lane for `request`, a REQ or SIDR_REQ to `ip`, or 0. */
uint8_t ib_find_listener_slot(struct rdmanic_lane *lane, const uint8_t *request,
			      const struct in6_addr *ip);

/* ib_qp.c. ib_advance_qp() moves the conn's QP, if any, through each state up to `state`. */
[[nodiscard]] int ib_advance_qp(struct ib_conn *conn, enum rdmanic_qp_state state);
[[nodiscard]] int ib_update_external_rnr_timer(const struct ib_conn *conn);

/* ib_receive.c */
gsi_receive_fn ib_receive_mad;

/* Indexes a conn by its request and by the peer's QP, and watches for the exit of a local peer. */
void ib_track_passive_conn(struct ib_conn *conn);

/*
 * ib_deferred_req.c. ib_deferred_req_hold() is for a request that has no listener. It returns true
 * if the request is held, and must not be rejected yet.
 */
void ib_deferred_req_init(struct ib_lane *ib);
void ib_deferred_req_expect(struct ib_lane *ib, const struct flow *flow, const uint8_t *request);
bool ib_deferred_req_hold(struct ib_lane *ib, const struct flow *flow, const uint8_t *request);
