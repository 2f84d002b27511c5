/* SPDX-License-Identifier: BSD-3-Clause */
/* Received CM MADs: validation, forwarding to the owning lane, and the state machine. */
#include "clock.h"
#include "ib.h"

/* Service timeouts, as exponents: 8.6 s in a sent MRA, and at most 69 s from a received one. */
constexpr uint8_t MRA_TIMEOUT = 21;
constexpr uint8_t MRA_TIMEOUT_MAX = 24;
/* How far MRAs can extend the deadline, from `request_time_ns`. */
constexpr uint64_t MRA_TOTAL_TIMEOUT_NS = 300 * NS_PER_S;
constexpr uint64_t MTU_CODE_256 = 1;
/* A MAD_ATTRIBUTE that is valid only between lanes: REQ_GUID and REQ_QPN name a reused QP. */
constexpr uint16_t ATTRIBUTE_QP_REUSED = 0xff00;

struct mad_recv {
	struct rdmanic_lane *lane;
	const struct flow *flow;
	const uint8_t *mad;
	enum cm_message message;
	uint32_t sender_id;
	bool forwarded;
};

static uint64_t ib_hash_peer(const struct mad_recv *rx, uint64_t first, uint64_t second)
{
	uint64_t state = to_ib_lane(rx->lane)->hash_seed ^ first;

	return ip_hash(&rx->flow->src, random_next(&state) ^ second);
}

static uint64_t ib_hash_request(const struct mad_recv *rx)
{
	return ib_hash_peer(rx, rx->sender_id, rx->message == CM_SIDR_REQ);
}

static bool ib_is_from_peer(const struct ib_conn *conn, const struct mad_recv *rx)
{
	return ip_equal(&conn->base.peer.ip, &rx->flow->src);
}

static struct ib_conn *ib_find_request(const struct mad_recv *rx)
{
	hash_table_for_each_match(node, &to_ib_lane(rx->lane)->requests, ib_hash_request(rx)) {
		struct ib_conn *conn = container_of(node, struct ib_conn, by_request);

		if (conn->peer_id == rx->sender_id && ib_is_from_peer(conn, rx))
			return conn;
	}
	return nullptr;
}

static void ib_send_stateless_rej(const struct mad_recv *rx, enum cm_reject_reason reason)
{
	uint8_t response_mad[MAD_LEN];

	ib_write_stateless_rej(response_mad, rx->mad, reason);
	ib_send_response(rx->lane, rx->flow, rx->mad, response_mad);
}

/* The application has not accepted or rejected yet: asks the peer to extend its timeout. */
static void ib_send_mra(const struct ib_conn *conn, const struct mad_recv *rx)
{
	uint8_t response_mad[MAD_LEN];

	ib_write_response(response_mad, CM_MRA, rx->mad, conn->id);
	mad_put(response_mad, MRA_SERVICE_TIMEOUT, MRA_TIMEOUT);
	ib_send_response(rx->lane, rx->flow, rx->mad, response_mad);
}

/* A duplicate REQ, SIDR_REQ or REP: the response was lost, or does not exist yet. */
static void ib_handle_duplicate(const struct ib_conn *conn, const struct mad_recv *rx)
{
	enum cm_message sent = ib_get_message_type(conn->tx_mad);

	lane_inc_counter(rx->lane, COUNTER_CM_DUPLICATES);
	if (conn->base.state == CONN_REQUESTED || conn->base.state == CONN_RESPONDED) {
		if (!ib_is_sidr(conn))
			ib_send_mra(conn, rx);
	} else if (sent == CM_REJ || sent == CM_SIDR_REP || sent == CM_RTU ||
		   conn->base.state == CONN_ACCEPTING) {
		ib_send_response(rx->lane, rx->flow, rx->mad, conn->tx_mad);
	}
}

static bool ib_is_reuse_report(const struct mad_recv *rx)
{
	return rx->forwarded && mad_get(rx->mad, MAD_ATTRIBUTE) == ATTRIBUTE_QP_REUSED;
}

static void ib_report_reused_qp(const struct ib_conn *transferred, const struct mad_recv *rx)
{
	uint8_t mad[MAD_LEN] = {};

	mad_put(mad, MAD_ATTRIBUTE, ATTRIBUTE_QP_REUSED);
	mad_put(mad, CM_SENDER_ID, rx->sender_id);
	mad_put(mad, REQ_GUID, transferred->peer_guid);
	mad_put(mad, REQ_QPN, transferred->peer_qpn);
	gsi_forward(rx->lane, transferred->successor_slot, rx->flow, mad);
}

/*
 * If the peer's QP `qpn` has an established conn, that conn is stale: aborts it and returns true.
 * Only its own lane knows the state of a transferred conn, so that lane aborts it, and the new
 * connection proceeds.
 */
static bool ib_abort_stale_conn(const struct mad_recv *rx, uint64_t guid, uint64_t qpn)
{
	const bool is_report = ib_is_reuse_report(rx);

	hash_table_for_each_match(node, &to_ib_lane(rx->lane)->peer_qps,
				  ib_hash_peer(rx, guid, qpn)) {
		struct ib_conn *old = container_of(node, struct ib_conn, by_peer_qp);

		/* A report can arrive after the new conn itself was transferred to this lane. */
		if (old->peer_guid != guid || old->peer_qpn != qpn || !ib_is_from_peer(old, rx) ||
		    (is_report && old->peer_id == rx->sender_id))
			continue;
		if (old->successor_slot && !is_report)
			ib_report_reused_qp(old, rx);
		if (old->base.state == CONN_ESTABLISHED) {
			ib_abort_conn(old, ECONNRESET,
				      "reused its QP in a new connection, so this one is stale");
			return true;
		}
	}
	return false;
}

static void ib_record_peer_qp(struct ib_conn *conn, const struct mad_recv *rx)
{
	/* The QPN is 0 if the application only exchanges private data. */
	if (conn->peer_qpn)
		hash_table_add(&to_ib_lane(rx->lane)->peer_qps, &conn->by_peer_qp,
			       ib_hash_peer(rx, conn->peer_guid, conn->peer_qpn));
}

void ib_track_passive_conn(struct ib_conn *conn)
{
	const struct flow flow = { .src = conn->base.peer.ip };
	const struct mad_recv rx = { .lane = conn->base.lane,
				     .flow = &flow,
				     .message = ib_is_sidr(conn) ? CM_SIDR_REQ : CM_REQ,
				     .sender_id = conn->peer_id };

	hash_table_add(&to_ib_lane(rx.lane)->requests, &conn->by_request, ib_hash_request(&rx));
	ib_record_peer_qp(conn, &rx);
	if (port_owns_address(to_cm_lane(rx.lane)->port, &flow.src))
		ib_set_peer_slot(conn, ib_id_to_slot(conn->peer_id));
}

/* This function and the next return a cm_reject_reason, or 0. */
static int ib_check_req(const struct mad_recv *rx)
{
	const uint8_t *mad = rx->mad;
	uint64_t type = mad_get(mad, REQ_SERVICE_TYPE);
	uint64_t mtu = mad_get(mad, REQ_MTU);
	bool has_uc = rdmanic_driver_has(rx->lane->driver_caps, RDMANIC_DRIVER_CAP_UNRELIABLE);

	if (type > (has_uc ? SERVICE_UC : SERVICE_RC) || mad_get(mad, REQ_EXTENDED_TYPE))
		return REJECT_BAD_SERVICE_TYPE;
	if (memcmp(mad + REQ_SENDER_GID_OFFSET, &rx->flow->src, sizeof(rx->flow->src)) != 0 ||
	    memcmp(mad + REQ_RECEIVER_GID_OFFSET, &rx->flow->dst, sizeof(rx->flow->dst)) != 0)
		return REJECT_BAD_GID;
	if (mtu < MTU_CODE_256 || (uint32_t)PATH_MTU_MIN << (mtu - MTU_CODE_256) >
					  port_get_path_mtu(to_cm_lane(rx->lane)->port))
		return REJECT_BAD_MTU;
	return ib_abort_stale_conn(rx, mad_get(mad, REQ_GUID), mad_get(mad, REQ_QPN)) ? REJECT_STALE
										      : 0;
}

static int ib_create_passive_conn(const struct mad_recv *rx)
{
	const uint8_t *ip_header = ib_get_ip_cm_header(rx->mad);
	uint64_t service_id = mad_get(rx->mad, CM_SERVICE_ID);
	struct rdmanic_conn *listener = ib_find_listener(rx->lane, service_id, &rx->flow->dst);
	const struct endpoint local = { rx->flow->dst, (uint16_t)service_id };
	const struct endpoint peer = { rx->flow->src,
				       (uint16_t)mad_get(ip_header, IP_CM_SOURCE_PORT) };
	struct ib_conn *conn;
	int reason;

	if (!listener || (listener->qp_type == RDMANIC_QP_UD) != (rx->message == CM_SIDR_REQ))
		return REJECT_NO_LISTENER;
	if (mad_get(ip_header, IP_CM_VERSION) != 0)
		return REJECT_UNSUPPORTED;
	reason = rx->message == CM_REQ ? ib_check_req(rx) : 0;
	if (reason)
		return reason;
	conn = conn_check_backlog(listener, &peer.ip)
		       ? to_ib_conn(conn_create_child(listener, &local, &peer))
		       : nullptr;
	if (!conn)
		return REJECT_NO_RESOURCES;
	conn->passive = true;
	ib_alloc_id(conn);
	ib_read_request(conn, rx->mad);
	ib_track_passive_conn(conn);
	if (listener->bind_flags & RDMANIC_BIND_REOPENS)
		ib_deferred_req_expect(to_ib_lane(rx->lane), rx->flow, rx->mad);
	return 0;
}

/* Returns false if this lane must handle the MAD. */
static bool ib_forward_mad(const struct mad_recv *rx, uint8_t slot)
{
	return !rx->forwarded && slot && slot != rx->lane->slot &&
	       gsi_forward(rx->lane, slot, rx->flow, rx->mad) != -EHOSTUNREACH;
}

static void ib_handle_request(const struct mad_recv *rx)
{
	struct ib_conn *conn = ib_find_request(rx);
	int reason;

	if (conn) {
		ib_handle_duplicate(conn, rx);
		return;
	}
	if (ib_forward_mad(rx, ib_find_listener_slot(rx->lane, rx->mad, &rx->flow->dst)))
		return;
	reason = ib_create_passive_conn(rx);
	if (reason && (reason != REJECT_NO_LISTENER ||
		       !ib_deferred_req_hold(to_ib_lane(rx->lane), rx->flow, rx->mad)))
		ib_send_stateless_rej(rx, reason);
}

/* The peer has responded to `tx_mad`. */
static void ib_complete_exchange(struct ib_conn *conn)
{
	pacer_complete(&conn->base.pacer_entry);
	ib_stop_retransmit(conn);
}

/* For a request that the listener's full backlog refused. Returns true if it will be repeated. */
static bool ib_requeue_request(struct ib_conn *conn)
{
	return conn->base.state == CONN_CONNECTING && pacer_requeue(&conn->base.pacer_entry);
}

static void ib_handle_rep(struct ib_conn *conn, const struct mad_recv *rx)
{
	struct rdmanic_conn *base = &conn->base;

	if (base->state != CONN_CONNECTING) {
		ib_handle_duplicate(conn, rx);
		return;
	}
	ib_complete_exchange(conn);
	ib_read_reply(conn, rx->mad);
	/* The peer may have accepted on another lane than its listener's. */
	if (conn->peer_slot && conn->peer_slot != ib_id_to_slot(conn->peer_id))
		ib_set_peer_slot(conn, ib_id_to_slot(conn->peer_id));
	if (ib_abort_stale_conn(rx, conn->peer_guid, conn->peer_qpn)) {
		ib_send_rej(conn, REJECT_STALE, nullptr, 0);
		conn_end(base, RDMANIC_EVENT_CONNECT_ERROR, ESTALE,
			 "replied with a QP that had a stale connection; try again");
		return;
	}
	ib_record_peer_qp(conn, rx);
	conn_set_state(base, CONN_RESPONDED);
	if (!base->qp) {
		conn_raise_event(base, RDMANIC_EVENT_CONNECT_RESPONSE);
	} else if (ib_advance_qp(conn, RDMANIC_QP_RTS) == 0) {
		ib_protocol.establish(base);
	} else {
		ib_send_rej(conn, REJECT_CONSUMER_DEFINED, nullptr, 0);
		conn_end(base, RDMANIC_EVENT_CONNECT_ERROR, EINVAL, CAUSE_QP_NOT_READY);
	}
}

/*
 * Reselects the peer slot at once: the lane that rejected the request may close before the retry.
 */
static bool ib_schedule_connect_retry(struct ib_conn *conn)
{
	if (!conn_schedule_connect_retry(&conn->base))
		return false;
	pacer_complete(&conn->base.pacer_entry);
	ib_select_listener_slot(conn);
	return true;
}

static void ib_handle_sidr_rep(struct ib_conn *conn, const struct mad_recv *rx)
{
	struct rdmanic_conn *base = &conn->base;
	uint64_t status = mad_get(rx->mad, SIDR_REP_STATUS);

	if (base->state != CONN_CONNECTING ||
	    (status == SIDR_NO_LISTENER && ib_schedule_connect_retry(conn)) ||
	    (status == SIDR_NO_QP && ib_requeue_request(conn)))
		return;
	ib_complete_exchange(conn);
	ib_read_private_data(conn, rx->mad, SIDR_REP_DATA_OFFSET);
	base->reject_reason = (uint16_t)status;
	if (status == SIDR_FOUND) {
		base->peer_param.qpn = (uint32_t)mad_get(rx->mad, SIDR_REP_QPN);
		base->qkey = (uint32_t)mad_get(rx->mad, SIDR_REP_QKEY);
		conn_end(base, RDMANIC_EVENT_ESTABLISHED, 0, nullptr);
	} else if (status == SIDR_REJECTED) {
		conn_end(base, RDMANIC_EVENT_UNREACHABLE, ECONNRESET, CAUSE_REJECTED);
	} else {
		conn_end(base, RDMANIC_EVENT_UNREACHABLE, ECONNREFUSED,
			 status == SIDR_NO_QP ? CAUSE_BUSY : CAUSE_NO_LISTENER);
	}
}

static void ib_handle_mra(struct ib_conn *conn, const struct mad_recv *rx)
{
	uint64_t acked_message = mad_get(rx->mad, CM_MSG_RESPONSE);
	uint64_t code = RTE_MIN(mad_get(rx->mad, MRA_SERVICE_TIMEOUT), (uint64_t)MRA_TIMEOUT_MAX);
	uint64_t deadline_ns = RTE_MIN(rx->lane->now_ns + ib_timeout_to_ns(code),
				       conn->request_time_ns + MRA_TOTAL_TIMEOUT_NS);

	if ((conn->base.state == CONN_CONNECTING && acked_message == CM_MSG_RESPONSE_REQ) ||
	    (conn->base.state == CONN_ACCEPTING && acked_message == CM_MSG_RESPONSE_REP))
		ib_extend_deadline(conn, deadline_ns);
}

/* The REQ sets the path MTU for both sides, so a peer with a smaller MTU can only send a REJ. */
static void ib_retry_with_smaller_mtu(struct ib_conn *conn)
{
	uint8_t data[MAD_LEN - REQ_DATA_OFFSET - IP_CM_LEN];

	memcpy(data, ib_get_ip_cm_header(conn->tx_mad) + IP_CM_LEN, sizeof(data));
	conn->path_mtu /= 2;
	ib_alloc_id(conn);
	ib_write_request(conn, data, sizeof(data));
	ib_send_mad(conn);
}

static void ib_handle_rej(struct ib_conn *conn, const struct mad_recv *rx)
{
	static const struct {
		int error;
		const char *cause;
	} reject_errors[] = {
		[REJECT_NO_RESOURCES] = { ECONNREFUSED, CAUSE_BUSY },
		[REJECT_TIMEOUT] = { ETIMEDOUT, CAUSE_ABORTED },
		[REJECT_BAD_ID] = { ECONNRESET,
				    "rejected the connection: invalid communication ID" },
		[REJECT_NO_LISTENER] = { ECONNREFUSED, CAUSE_NO_LISTENER },
		[REJECT_BAD_SERVICE_TYPE] = { EPROTOTYPE,
					      "rejected the connection: unsupported QP type" },
		[REJECT_STALE] = { ESTALE, "had a stale connection to this QP; try again" },
		[REJECT_CONSUMER_DEFINED] = { ECONNRESET, CAUSE_REJECTED },
		[REJECT_VENDOR_OPTION] = { ECONNRESET, "rejected the connection's ECE options" },
	};
	struct rdmanic_conn *base = &conn->base;
	uint64_t reason = mad_get(rx->mad, REJ_REASON);
	bool known = reason < RTE_DIM(reject_errors) && reject_errors[reason].error;

	if ((reason == REJECT_NO_LISTENER && ib_schedule_connect_retry(conn)) ||
	    (reason == REJECT_NO_RESOURCES && ib_requeue_request(conn)))
		return;
	if (base->state == CONN_CONNECTING && reason == REJECT_BAD_MTU &&
	    conn->path_mtu > PATH_MTU_MIN) {
		ib_retry_with_smaller_mtu(conn);
		return;
	}
	ib_complete_exchange(conn);
	if (base->state == CONN_ENDED)
		return;
	ib_read_private_data(conn, rx->mad, REJ_DATA_OFFSET);
	base->reject_reason = (uint16_t)reason;
	conn_end(base,
		 base->state < CONN_ESTABLISHED ? RDMANIC_EVENT_REJECTED
						: RDMANIC_EVENT_DISCONNECTED,
		 known ? reject_errors[reason].error : EPROTO,
		 known ? reject_errors[reason].cause
		       : "rejected the request as invalid; see reject_reason");
}

static void ib_send_stateless_drep(const struct mad_recv *rx)
{
	uint8_t response_mad[MAD_LEN];

	ib_write_response(response_mad, CM_DREP, rx->mad,
			  (uint32_t)mad_get(rx->mad, CM_RECEIVER_ID));
	ib_send_response(rx->lane, rx->flow, rx->mad, response_mad);
}

static void ib_handle_dreq(struct ib_conn *conn, const struct mad_recv *rx)
{
	struct rdmanic_conn *base = &conn->base;

	if (base->state == CONN_REQUESTED || mad_get(rx->mad, DREQ_RECEIVER_QPN) != base->param.qpn)
		return;
	/* Only a peer that received the REP can send a DREQ, so its RTU was lost. */
	if (base->state == CONN_ACCEPTING)
		ib_protocol.establish(base);
	ib_complete_exchange(conn);
	if (base->param.keep_qp && base->state == CONN_ESTABLISHED)
		conn_detach_qp(base);
	if (base->state == CONN_CONNECTING)
		conn_end(base, RDMANIC_EVENT_REJECTED, ECONNRESET,
			 "disconnected during connection setup");
	else
		conn_end(base, RDMANIC_EVENT_DISCONNECTED, 0, nullptr);
	conn->transaction_id = mad_get(rx->mad, MAD_TRANSACTION);
	conn->peer_id = rx->sender_id;
	ib_write_message(conn, CM_DREP);
	ib_send_mad(conn);
}

static void ib_dispatch_mad(struct ib_conn *conn, const struct mad_recv *rx)
{
	switch (rx->message) {
	case CM_REP:
		if (!conn->passive)
			ib_handle_rep(conn, rx);
		break;
	case CM_SIDR_REP:
		ib_handle_sidr_rep(conn, rx);
		break;
	case CM_MRA:
		ib_handle_mra(conn, rx);
		break;
	case CM_REJ:
		ib_handle_rej(conn, rx);
		break;
	case CM_RTU:
		if (conn->base.state == CONN_ACCEPTING)
			ib_protocol.establish(&conn->base);
		break;
	case CM_DREQ:
		ib_handle_dreq(conn, rx);
		break;
	default:
		if (ib_get_message_type(conn->tx_mad) == CM_DREQ) {
			ib_complete_exchange(conn);
			conn_end(&conn->base, RDMANIC_EVENT_DISCONNECTED, 0, nullptr);
		}
	}
	ib_free_if_released(conn);
}

static struct ib_conn *ib_find_conn(const struct mad_recv *rx, uint32_t id)
{
	struct hash_node *node = hash_table_find(&to_ib_lane(rx->lane)->ids, id);
	struct ib_conn *conn = node ? container_of(node, struct ib_conn, by_id) : nullptr;

	if (!conn || !ib_is_from_peer(conn, rx) || ib_is_sidr(conn) != (rx->message == CM_SIDR_REP))
		return nullptr;
	/*
	 * A stateless REJ has sender ID 0. On an active conn that has its REP, such a REJ responds
	 * to a late duplicate of the REQ that reached another lane, and is ignored.
	 */
	if (conn->peer_id && conn->peer_id != rx->sender_id &&
	    (rx->message != CM_REJ || rx->sender_id || !conn->passive))
		return nullptr;
	return conn;
}

/* A peer that aborts before the REP does not know the local ID, which identifies the lane. */
static void ib_handle_rej_without_id(const struct mad_recv *rx)
{
	struct ib_conn *conn = ib_find_request(rx);

	if (conn && conn->base.state != CONN_ENDED) {
		ib_dispatch_mad(conn, rx);
	} else {
		/* A conn that has ended here may continue on another lane. */
		slot_set_for_each(slot, &to_cm_lane(rx->lane)->shm->segment->held)
			ib_forward_mad(rx, slot);
	}
}

static void ib_handle_conn_mad(const struct mad_recv *rx)
{
	uint32_t id = rx->message == CM_SIDR_REP ? rx->sender_id
						 : (uint32_t)mad_get(rx->mad, CM_RECEIVER_ID);
	struct ib_conn *conn;

	if (ib_forward_mad(rx, ib_id_to_slot(id)))
		return;
	conn = ib_find_conn(rx, id);
	if (conn)
		ib_dispatch_mad(conn, rx);
	else if (rx->message == CM_REJ && id == 0)
		ib_handle_rej_without_id(rx);
	else if (rx->message == CM_DREQ)
		ib_send_stateless_drep(rx);
	else if (rx->message == CM_REP)
		ib_send_stateless_rej(rx, REJECT_BAD_ID);
	else
		lane_inc_counter(rx->lane, COUNTER_CM_DUPLICATES);
}

void ib_receive_mad(struct rdmanic_lane *lane, const struct flow *flow, const uint8_t *mad,
		    bool forwarded)
{
	const struct mad_recv rx = { .lane = lane,
				     .flow = flow,
				     .mad = mad,
				     .message = ib_get_message_type(mad),
				     .sender_id = (uint32_t)mad_get(mad, CM_SENDER_ID),
				     .forwarded = forwarded };
	/* A MAD from the port with one of this device's source addresses is forged or looped. */
	bool has_valid_addresses =
		(forwarded || !port_owns_address(to_cm_lane(lane)->port, &flow->src)) &&
		!ip_is_multicast(&flow->src) && !ip_is_multicast(&flow->dst);

	if (ib_is_reuse_report(&rx))
		ib_abort_stale_conn(&rx, mad_get(mad, REQ_GUID), mad_get(mad, REQ_QPN));
	else if (mad_get(mad, MAD_BASE) != MAD_BASE_VERSION ||
		 mad_get(mad, MAD_CLASS) != MAD_CLASS_CM ||
		 mad_get(mad, MAD_CLASS_VERSION) != MAD_CM_VERSION ||
		 mad_get(mad, MAD_METHOD) != MAD_METHOD_SEND || rx.message < CM_REQ ||
		 rx.message > CM_SIDR_REP || !has_valid_addresses)
		lane_inc_counter(lane, COUNTER_DROP_BAD_MAD);
	else if (rx.message == CM_REQ || rx.message == CM_SIDR_REQ)
		ib_handle_request(&rx);
	else
		ib_handle_conn_mad(&rx);
}
