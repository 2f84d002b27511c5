/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Transmission and retransmission of each conn's `tx_mad`, timewait, and detection of exited lanes.
 */
#include <limits.h>
#include <stdlib.h>

#include "clock.h"
#include "ib.h"

constexpr uint64_t RETRANSMIT_INTERVAL_MIN_NS = 25 * NS_PER_MS;
constexpr uint64_t RETRANSMIT_INTERVAL_MAX_NS = 200 * NS_PER_MS;
constexpr uint64_t RETRANSMIT_AFTER_MRA_NS = 2 * NS_PER_S;
constexpr uint64_t TX_QUEUE_INTERVAL_NS = NS_PER_MS;
constexpr uint64_t KEEPALIVE_INTERVAL_NS = 250 * NS_PER_MS;
constexpr uint64_t FLOW_LABEL_MASK = BITS(19, 0);
constexpr uint16_t UDP_SOURCE_PORT_BASE = 0xc000;

/* The limits of one run of ib_drain_tx_queue(). */
constexpr uint32_t TX_QUEUE_BUDGET = 1024;
constexpr uint32_t TX_QUEUE_FAILURES_MAX = 128;

constexpr uint32_t TIMEWAIT_CONNS_MAX = 256;

struct flow ib_make_flow(const struct in6_addr *src, const struct in6_addr *dst, uint32_t id)
{
	uint64_t state = id;
	uint64_t hash = random_next(&state);

	return (struct flow){ .src = *src,
			      .dst = *dst,
			      .label = (uint32_t)(hash & FLOW_LABEL_MASK),
			      .src_port = (uint16_t)(hash | UDP_SOURCE_PORT_BASE),
			      .ttl = DEFAULT_TTL };
}

void ib_send_response(struct rdmanic_lane *lane, const struct flow *flow,
		      const uint8_t *request_mad, const uint8_t *response_mad)
{
	uint32_t requester_id = (uint32_t)mad_get(request_mad, CM_SENDER_ID);
	struct route route = { .flow = ib_make_flow(&flow->dst, &flow->src, requester_id) };

	if (port_owns_address(to_cm_lane(lane)->port, &flow->src))
		gsi_forward(lane, ib_id_to_slot(requester_id), &route.flow, response_mad);
	else
		gsi_send(lane, &route, response_mad);
}

static void ib_free_conn(struct ib_conn *conn)
{
	struct ib_lane *ib = to_ib_lane(conn->base.lane);

	timer_stop(&ib->lane->timers, &conn->timer);
	pacer_cancel(&conn->base.pacer_entry);
	hash_table_remove(&ib->ids, &conn->by_id);
	hash_table_remove(&ib->requests, &conn->by_request);
	hash_table_remove(&ib->peer_qps, &conn->by_peer_qp);
	list_remove(&conn->tx_queue_node);
	list_remove(&conn->keepalive_node);
	list_remove(&conn->linger_node);
	free(conn);
}

static void ib_exit_timewait(struct ib_conn *conn)
{
	to_ib_lane(conn->base.lane)->timewait_count--;
	ib_free_conn(conn);
}

static void ib_handle_timewait_timer(struct timer *timer, uint64_t now_ns)
{
	ib_exit_timewait(container_of(timer, struct ib_conn, timer));
}

/* Keeps the conn in `requests`, so that a late duplicate does not create a second connection. */
static void ib_enter_timewait(struct ib_conn *conn)
{
	struct ib_lane *ib = to_ib_lane(conn->base.lane);

	if (ib->timewait_count == TIMEWAIT_CONNS_MAX)
		ib_exit_timewait(list_entry(ib->timewait_list.next, struct ib_conn, linger_node));
	hash_table_remove(&ib->ids, &conn->by_id);
	list_remove(&conn->linger_node);
	list_append(&ib->timewait_list, &conn->linger_node);
	ib->timewait_count++;
	timer_init(&conn->timer, ib_handle_timewait_timer);
	timer_start(&ib->lane->timers, &conn->timer, ib->lane->now_ns + RESPONSE_TIMEOUT_NS);
}

void ib_free_if_released(struct ib_conn *conn)
{
	struct ib_lane *ib = to_ib_lane(conn->base.lane);

	if (conn->base.state != CONN_ENDED)
		return;
	if (!conn->successor_slot || conn->released)
		hash_table_remove(&ib->peer_qps, &conn->by_peer_qp);
	if (conn->awaits_response || list_linked(&conn->tx_queue_node)) {
		if (conn->released && !list_linked(&conn->linger_node))
			list_append(&ib->dreq_sent_list, &conn->linger_node);
		return;
	}
	list_remove(&conn->keepalive_node);
	timer_stop(&ib->lane->timers, &conn->timer);
	if (conn->released && conn->passive)
		ib_enter_timewait(conn);
	else if (conn->released)
		ib_free_conn(conn);
}

void ib_stop_retransmit(struct ib_conn *conn)
{
	conn->awaits_response = false;
	pacer_cancel(&conn->base.pacer_entry);
	list_remove(&conn->tx_queue_node);
	timer_stop(&conn->base.lane->timers, &conn->timer);
}

static void ib_fail_conn(struct ib_conn *conn, int error, const char *cause)
{
	ib_stop_retransmit(conn);
	conn_handle_peer_loss(&conn->base, error, cause);
}

/* Returns false if there is no Tx space or the next hop is unresolved. */
static bool ib_try_send_mad(struct ib_conn *conn)
{
	struct rdmanic_lane *lane = conn->base.lane;
	int ret = conn->peer_slot
			  ? gsi_forward(lane, conn->peer_slot, &conn->route.flow, conn->tx_mad)
			  : gsi_send(lane, &conn->route, conn->tx_mad);

	/* An exited lane may have responded first, so ib_check_peer_slot() handles that case. */
	if (ret == -EHOSTUNREACH && !conn->peer_slot && conn->awaits_response)
		ib_fail_conn(conn, EHOSTUNREACH,
			     "is unreachable: ARP or neighbour discovery got no reply");
	return ret != -EAGAIN;
}

void ib_enqueue_mad(struct ib_conn *conn)
{
	struct ib_lane *ib = to_ib_lane(conn->base.lane);

	if (pacer_is_queued(&conn->base.pacer_entry))
		return;
	if (!list_linked(&conn->tx_queue_node))
		list_append(&ib->tx_queue, &conn->tx_queue_node);
	timer_reduce(&ib->lane->timers, &ib->tx_queue_timer,
		     ib->lane->now_ns + TX_QUEUE_INTERVAL_NS);
	if (!conn->awaits_response)
		conn->deadline_ns = ib->lane->now_ns + LONG_RESPONSE_TIMEOUT_NS;
}

void ib_send_mad(struct ib_conn *conn)
{
	list_remove(&conn->tx_queue_node);
	if (!pacer_is_queued(&conn->base.pacer_entry) && !ib_try_send_mad(conn))
		ib_enqueue_mad(conn);
}

static void ib_drain_tx_queue(struct timer *timer, uint64_t now_ns)
{
	struct ib_lane *ib = container_of(timer, struct ib_lane, tx_queue_timer);
	uint32_t failure_count = 0;

	for (uint32_t i = 0; i < TX_QUEUE_BUDGET && failure_count < TX_QUEUE_FAILURES_MAX &&
			     !list_empty(&ib->tx_queue);
	     i++) {
		struct ib_conn *conn = list_entry(ib->tx_queue.next, struct ib_conn, tx_queue_node);

		list_remove(&conn->tx_queue_node);
		if (ib_try_send_mad(conn) || now_ns >= conn->deadline_ns) {
			ib_free_if_released(conn);
		} else {
			/* Requeue at the tail, to avoid head-of-line blocking by one peer. */
			list_append(&ib->tx_queue, &conn->tx_queue_node);
			failure_count++;
		}
	}
	if (!list_empty(&ib->tx_queue))
		timer_start(&ib->lane->timers, timer,
			    now_ns + (failure_count ? TX_QUEUE_INTERVAL_NS : 1));
}

/*
 * A request's destination is its listener, and that of any other message the peer's lane, so that
 * a stopped process does not delay the others on its host. The top byte of Linux's IDs is constant
 * too (cm_alloc_id_priv() in drivers/infiniband/core/cm.c).
 */
static void ib_submit_to_pacer(struct ib_conn *conn)
{
	struct rdmanic_conn *base = &conn->base;
	struct pacer *pacer = &to_cm_lane(base->lane)->pacer;
	enum cm_message type = ib_get_message_type(conn->tx_mad);

	if (type == CM_REQ || type == CM_SIDR_REQ)
		pacer_submit(pacer, &base->pacer_entry, &base->peer.ip,
			     mad_get(conn->tx_mad, CM_SERVICE_ID), PACER_WINDOW_INITIAL);
	else if (!conn->peer_slot) /* a ring has its own flow control */
		pacer_submit(pacer, &base->pacer_entry, &base->peer.ip,
			     type << CHAR_BIT | ib_id_to_slot(conn->peer_id), PACER_WINDOW_MAX);
}

static void ib_restart_timer(struct ib_conn *conn)
{
	struct rdmanic_lane *lane = conn->base.lane;

	conn->retransmit_interval_ns = RETRANSMIT_INTERVAL_MIN_NS;
	timer_start(&lane->timers, &conn->timer,
		    pacer_is_queued(&conn->base.pacer_entry)
			    ? conn->deadline_ns
			    : lane->now_ns + RETRANSMIT_INTERVAL_MIN_NS);
}

void ib_start_retransmit(struct ib_conn *conn, uint64_t timeout_ns)
{
	struct rdmanic_lane *lane = conn->base.lane;

	conn->awaits_response = true;
	conn->request_time_ns = lane->now_ns;
	conn->deadline_ns = lane->now_ns + timeout_ns;
	list_remove(&conn->tx_queue_node);
	ib_submit_to_pacer(conn);
	ib_restart_timer(conn);
}

/* A message that waits behind others does not time out while those get their responses. */
static void ib_defer_deadline(struct ib_conn *conn)
{
	conn->request_time_ns = pacer_get_timeout_start_ns(&conn->base.pacer_entry);
	conn->deadline_ns = RTE_MAX(conn->deadline_ns, conn->request_time_ns + RESPONSE_TIMEOUT_NS);
}

void ib_send_queued_mad(struct pacer_entry *entry)
{
	struct ib_conn *conn = container_of(entry, struct ib_conn, base.pacer_entry);

	ib_defer_deadline(conn);
	ib_restart_timer(conn);
	ib_send_mad(conn);
	ib_free_if_released(conn);
}

/*
 * After an MRA: the peer has `tx_mad`, so retransmit only to recover a lost response or to detect
 * the peer's death.
 */
void ib_extend_deadline(struct ib_conn *conn, uint64_t deadline_ns)
{
	struct rdmanic_lane *lane = conn->base.lane;

	pacer_record_ack(&conn->base.pacer_entry);
	conn->deadline_ns = RTE_MAX(conn->deadline_ns, deadline_ns);
	timer_start(&lane->timers, &conn->timer,
		    RTE_MIN(lane->now_ns + RETRANSMIT_AFTER_MRA_NS, conn->deadline_ns));
}

static void ib_handle_response_timeout(struct ib_conn *conn)
{
	enum cm_message request_type = ib_get_message_type(conn->tx_mad);
	bool was_sent = !pacer_is_queued(&conn->base.pacer_entry);

	ib_fail_conn(conn, ETIMEDOUT,
		     "does not answer; check the address, and that the host has RoCEv2 enabled");
	if (was_sent && (request_type == CM_REQ || request_type == CM_REP)) {
		ib_write_rej(conn, REJECT_TIMEOUT, nullptr, 0);
		ib_try_send_mad(conn);
	}
}

static void ib_handle_retransmit_timer(struct timer *timer, uint64_t now_ns)
{
	struct ib_conn *conn = container_of(timer, struct ib_conn, timer);
	struct rdmanic_lane *lane = conn->base.lane;
	bool peer_has_backlog =
		conn->peer_slot && shm_has_backlog(to_cm_lane(lane)->shm, conn->peer_slot);
	bool is_suppressed =
		pacer_suppress_retransmit(&conn->base.pacer_entry, conn->retransmit_interval_ns);

	if (is_suppressed)
		ib_defer_deadline(conn);
	if (conn->peer_slot && shm_take_map_failure(to_cm_lane(lane)->shm, conn->peer_slot)) {
		ib_fail_conn(conn, ENOMEM,
			     "is unreachable: one of the two processes is out of memory for a "
			     "mapping; see 'ulimit -v' and vm.max_map_count");
	} else if (now_ns >= conn->deadline_ns &&
		   !(peer_has_backlog &&
		     now_ns < conn->request_time_ns + LONG_RESPONSE_TIMEOUT_NS)) {
		ib_handle_response_timeout(conn);
	} else {
		conn->retransmit_interval_ns =
			RTE_MIN(conn->retransmit_interval_ns * 2, RETRANSMIT_INTERVAL_MAX_NS);
		timer_start(
			&lane->timers, timer,
			RTE_MAX(now_ns + conn->retransmit_interval_ns,
				pacer_is_queued(&conn->base.pacer_entry) ? conn->deadline_ns : 0));
		if (!is_suppressed && !peer_has_backlog && !list_linked(&conn->tx_queue_node)) {
			lane_inc_counter(lane, COUNTER_CM_RETRIES);
			ib_send_mad(conn);
		}
	}
	ib_free_if_released(conn);
}

void ib_set_peer_slot(struct ib_conn *conn, uint8_t slot)
{
	struct ib_lane *ib = to_ib_lane(conn->base.lane);

	conn->peer_slot = slot;
	conn->peer_epoch = shm_get_slot_epoch(to_cm_lane(ib->lane)->shm, slot);
	list_remove(&conn->keepalive_node);
	list_append(&ib->keepalive_lists[slot], &conn->keepalive_node);
	timer_reduce(&ib->lane->timers, &ib->keepalive_timer,
		     ib->lane->now_ns + KEEPALIVE_INTERVAL_NS);
}

bool ib_peer_has_exited(const struct ib_conn *conn)
{
	return conn->peer_slot &&
	       (conn->peer_epoch % 2 == 0 ||
		conn->peer_epoch !=
			shm_get_slot_epoch(to_cm_lane(conn->base.lane)->shm, conn->peer_slot));
}

static void ib_check_peer_slot(struct ib_lane *ib, uint8_t slot)
{
	list_for_each(node, &ib->keepalive_lists[slot]) {
		struct ib_conn *conn = list_entry(node, struct ib_conn, keepalive_node);

		/* The unread records may include the peer's DREQ. */
		if (!ib_peer_has_exited(conn) ||
		    shm_has_unread(to_cm_lane(ib->lane)->shm, slot, conn->peer_epoch))
			break;
		ib_fail_conn(conn, conn->base.state == CONN_CONNECTING ? ECONNREFUSED : ECONNRESET,
			     CAUSE_PEER_EXITED);
		ib_free_if_released(conn);
	}
}

static void ib_handle_keepalive_timer(struct timer *timer, uint64_t now_ns)
{
	struct ib_lane *ib = container_of(timer, struct ib_lane, keepalive_timer);

	for (unsigned int slot = SHM_FIRST_SLOT; slot < SHM_SLOTS; slot++) {
		if (list_empty(&ib->keepalive_lists[slot]))
			continue;
		ib_check_peer_slot(ib, (uint8_t)slot);
		timer_reduce(&ib->lane->timers, timer, now_ns + KEEPALIVE_INTERVAL_NS);
	}
}

void ib_delivery_conn_init(struct ib_conn *conn)
{
	timer_init(&conn->timer, ib_handle_retransmit_timer);
	list_init(&conn->tx_queue_node);
	list_init(&conn->keepalive_node);
	list_init(&conn->linger_node);
}

void ib_delivery_init(struct ib_lane *ib)
{
	timer_init(&ib->tx_queue_timer, ib_drain_tx_queue);
	timer_init(&ib->keepalive_timer, ib_handle_keepalive_timer);
	list_init(&ib->tx_queue);
	list_init(&ib->dreq_sent_list);
	list_init(&ib->timewait_list);
	for (size_t slot = 0; slot < RTE_DIM(ib->keepalive_lists); slot++)
		list_init(&ib->keepalive_lists[slot]);
}

void ib_delivery_fini(struct ib_lane *ib)
{
	list_for_each(node, &ib->dreq_sent_list)
		ib_free_conn(list_entry(node, struct ib_conn, linger_node));
	list_for_each(node, &ib->timewait_list)
		ib_free_conn(list_entry(node, struct ib_conn, linger_node));
	timer_stop(&ib->lane->timers, &ib->tx_queue_timer);
	timer_stop(&ib->lane->timers, &ib->keepalive_timer);
}
