/* SPDX-License-Identifier: BSD-3-Clause */
/* The IB CM's cm_protocol operations. */
#include "clock.h"
#include "ib.h"

constexpr uint16_t EPHEMERAL_PORT_BIT = 0x8000;

static int ib_lane_open(struct rdmanic_lane *lane)
{
	struct ib_lane *ib = to_ib_lane(lane);
	struct hash_table *tables[] = { &ib->ids, &ib->requests, &ib->peer_qps, &ib->ports };
	int ret = 0;

	ib->lane = lane;
	ib->hash_seed = random_get_seed();
	ib->next_id = (uint32_t)random_next(&lane->random);
	ib_delivery_init(ib);
	ib_deferred_req_init(ib);
	for (size_t i = 0; i < RTE_DIM(tables) && ret == 0; i++)
		ret = hash_table_init(tables[i]);
	if (ret == 0)
		gsi_listen(lane, ib_receive_mad);
	return ret;
}

/* Conns to lanes of this device do not count: those detect that this lane has closed. */
static bool ib_lane_is_lingering(const struct rdmanic_lane *lane)
{
	list_for_each(node, &to_ib_lane(lane)->dreq_sent_list) {
		if (!list_entry(node, struct ib_conn, linger_node)->peer_slot)
			return true;
	}
	return false;
}

static void ib_lane_close(struct rdmanic_lane *lane)
{
	struct ib_lane *ib = to_ib_lane(lane);

	gsi_listen(lane, nullptr);
	ib_delivery_fini(ib);
	timer_stop(&lane->timers, &ib->deferred_req.timer);
	hash_table_fini(&ib->ids);
	hash_table_fini(&ib->requests);
	hash_table_fini(&ib->peer_qps);
	hash_table_fini(&ib->ports);
}

static void ib_init_conn(struct rdmanic_conn *conn)
{
	ib_delivery_conn_init(to_ib_conn(conn));
}

/* IDs are sequential, so that a late message for a freed conn matches no new one. */
void ib_alloc_id(struct ib_conn *conn)
{
	struct rdmanic_lane *lane = conn->base.lane;
	struct ib_lane *ib = to_ib_lane(lane);

	hash_table_remove(&ib->ids, &conn->by_id);
	do {
		conn->id = (uint32_t)lane->slot << ID_SLOT_SHIFT |
			   ib->next_id++ % (1U << ID_SLOT_SHIFT);
	} while (hash_table_find(&ib->ids, conn->id));
	hash_table_add(&ib->ids, &conn->by_id, conn->id);
	conn->transaction_id = random_next(&lane->random);
	conn->rq_psn = (uint32_t)(random_next(&lane->random) & BTH_PSN);
	conn->route = (struct route){ .flow = ib_make_flow(&conn->base.local.ip,
							   &conn->base.peer.ip, conn->id) };
}

void ib_select_listener_slot(struct ib_conn *conn)
{
	struct rdmanic_lane *lane = conn->base.lane;
	uint8_t owner;

	if (!port_owns_address(to_cm_lane(lane)->port, &conn->base.peer.ip))
		return;
	owner = ib_find_listener_slot(lane, conn->tx_mad, &conn->base.peer.ip);
	if (owner && owner != lane->slot &&
	    !shm_slot_check_alive(to_cm_lane(lane)->shm->shm, owner))
		owner = ib_find_listener_slot(lane, conn->tx_mad, &conn->base.peer.ip);
	/* Without an owner, this lane receives its own request and rejects it. */
	ib_set_peer_slot(conn, owner ? owner : lane->slot);
}

/* Sends the REQ or SIDR_REQ in `tx_mad`. */
static void ib_send_request(struct rdmanic_conn *base)
{
	struct ib_conn *conn = to_ib_conn(base);

	ib_select_listener_slot(conn);
	ib_start_retransmit(conn, RESPONSE_TIMEOUT_NS);
	ib_send_mad(conn);
}

static int ib_start_connect(struct rdmanic_conn *base, const void *data, uint16_t len)
{
	struct ib_conn *conn = to_ib_conn(base);
	struct rdmanic_lane *lane = base->lane;
	int ret = ib_advance_qp(conn, ib_is_sidr(conn) ? RDMANIC_QP_RTS : RDMANIC_QP_INIT);

	if (ret < 0)
		return ret;
	ib_alloc_id(conn);
	/* IDs identify connections, so an unbound conn need not reserve its port. */
	if (!base->bound)
		base->local.port = (uint16_t)(conn->id | EPHEMERAL_PORT_BIT);
	conn->path_mtu = port_get_path_mtu(to_cm_lane(lane)->port);
	conn->retry_count = base->param.retry_count;
	conn->ack_timeout = base->param.ack_timeout ? base->param.ack_timeout : ACK_TIMEOUT_DEFAULT;
	ib_write_request(conn, data, len);
	conn_set_state(base, CONN_CONNECTING);
	ib_send_request(base);
	return 0;
}

static int ib_send_sidr_rep(struct ib_conn *conn, const void *data, uint16_t len)
{
	struct rdmanic_conn *base = &conn->base;
	struct rdmanic_roce_qp_attr attr = { .qkey = RDMANIC_CM_QKEY };

	if (base->qp)
		rdmanic_roce_qp_query(base->qp, &attr);
	base->qkey = attr.qkey;
	ib_write_reply(conn, data, len);
	conn_set_state(base, CONN_ENDED);
	ib_send_mad(conn);
	ib_free_if_released(conn);
	return 0;
}

static int ib_start_accept(struct rdmanic_conn *base, const void *data, uint16_t len)
{
	struct ib_conn *conn = to_ib_conn(base);
	uint64_t timeout_ns = RTE_MIN(conn->rep_timeout_ns, LONG_RESPONSE_TIMEOUT_NS);
	int ret;

	if (base->param.ack_timeout)
		conn->ack_timeout = base->param.ack_timeout;
	if (!base->param.tos)
		base->param.tos = base->peer_param.tos;
	ret = ib_advance_qp(conn, RDMANIC_QP_RTS);
	if (ret == 0)
		ret = ib_update_external_rnr_timer(conn);
	if (ret < 0)
		return ret;
	if (ib_is_sidr(conn))
		return ib_send_sidr_rep(conn, data, len);
	/* The RTU may be lost, so the QP's first packet also establishes the connection. */
	if (base->qp)
		base->qp->awaits_first_packet = true;
	ib_write_reply(conn, data, len);
	conn_set_state(base, CONN_ACCEPTING);
	ib_start_retransmit(conn, RTE_MAX(timeout_ns, RESPONSE_TIMEOUT_NS));
	ib_send_mad(conn);
	return 0;
}

void ib_send_rej(struct ib_conn *conn, enum cm_reject_reason reason, const void *data, uint16_t len)
{
	ib_stop_retransmit(conn);
	ib_write_rej(conn, reason, data, len);
	ib_send_mad(conn);
}

static void ib_reject_conn(struct rdmanic_conn *conn, enum conn_reject_reason reason,
			   const void *data, uint16_t len)
{
	ib_send_rej(to_ib_conn(conn),
		    reason == CONN_REJECT_ECE ? REJECT_VENDOR_OPTION : REJECT_CONSUMER_DEFINED,
		    data, len);
}

static void ib_establish_conn(struct rdmanic_conn *base)
{
	struct ib_conn *conn = to_ib_conn(base);

	pacer_complete(&base->pacer_entry);
	ib_stop_retransmit(conn);
	if (!conn->passive) {
		ib_write_message(conn, CM_RTU);
		ib_send_mad(conn);
	}
	if (base->qp)
		base->qp->awaits_first_packet = false;
	conn_set_established(base);
}

/* The ID is new, because it identifies the lane. The peer has seen the old one at most in an MRA.
 */
static void ib_transfer_conn(struct rdmanic_conn *from_base, struct rdmanic_conn *to_base)
{
	struct ib_conn *from = to_ib_conn(from_base);
	struct ib_conn *to = to_ib_conn(to_base);

	if (!from->passive)
		return;
	ib_alloc_id(to);
	to->passive = true;
	to->peer_id = from->peer_id;
	to->transaction_id = from->transaction_id;
	to->peer_guid = from->peer_guid;
	to->rq_psn = from->rq_psn;
	to->sq_psn = from->sq_psn;
	to->peer_qpn = from->peer_qpn;
	to->path_mtu = from->path_mtu;
	to->retry_count = from->retry_count;
	to->rnr_retry_count = from->rnr_retry_count;
	to->ack_timeout = from->ack_timeout;
	to->rep_timeout_ns = from->rep_timeout_ns;
	to->route.flow = from->route.flow;
	memcpy(to->peer_data, from->peer_data, sizeof(to->peer_data));
	to_base->peer_param.data = to->peer_data;
	ib_track_passive_conn(to);
	if (from->peer_slot)
		to->peer_epoch = from->peer_epoch;
	from->successor_slot = to_base->lane->slot;
	ib_free_if_released(from);
}

static void ib_prepare_dreq(struct ib_conn *conn)
{
	conn->transaction_id = random_next(&conn->base.lane->random);
	ib_write_message(conn, CM_DREQ);
	mad_put(conn->tx_mad, DREQ_RECEIVER_QPN, conn->peer_qpn);
	ib_start_retransmit(conn, RESPONSE_TIMEOUT_NS);
}

static void ib_disconnect_conn(struct rdmanic_conn *base)
{
	struct ib_conn *conn = to_ib_conn(base);

	if (base->state == CONN_REQUESTED || base->state == CONN_RESPONDED) {
		ib_reject_conn(base, CONN_REJECT_CONSUMER, nullptr, 0);
	} else if (ib_is_sidr(conn) ||
		   (base->state == CONN_CONNECTING && pacer_is_queued(&base->pacer_entry))) {
		ib_stop_retransmit(conn);
	} else if (base->state == CONN_CONNECTING) {
		ib_send_rej(conn, REJECT_TIMEOUT, nullptr, 0);
	} else {
		ib_prepare_dreq(conn);
		conn_set_state(base, CONN_DISCONNECTING);
		ib_send_mad(conn);
	}
}

void ib_abort_conn(struct ib_conn *conn, int error, const char *cause)
{
	ib_prepare_dreq(conn);
	ib_enqueue_mad(conn);
	conn_handle_peer_loss(&conn->base, error, cause);
	ib_free_if_released(conn);
}

static void ib_handle_qp_event(struct rdmanic_conn *base, enum qp_cm_event event)
{
	struct ib_conn *conn = to_ib_conn(base);

	if (event == QP_FIRST_PACKET && base->state == CONN_ACCEPTING)
		ib_establish_conn(base);
	else if (event == QP_PEER_LOST && ib_peer_has_exited(conn))
		ib_abort_conn(conn, ECONNRESET, CAUSE_PEER_EXITED);
	else if (event == QP_PEER_LOST)
		ib_abort_conn(
			conn, ETIMEDOUT,
			"does not answer: the QP exceeded its retry count or keepalive timeout");
}

static void ib_release_conn(struct rdmanic_conn *base)
{
	struct ib_conn *conn = to_ib_conn(base);

	ib_unbind_port(conn);
	conn->released = true;
	ib_free_if_released(conn);
}

const struct cm_protocol ib_protocol = {
	.lane_size = sizeof(struct ib_lane),
	.conn_size = sizeof(struct ib_conn),
	.connection_limits = { MAD_LEN - REQ_DATA_OFFSET - IP_CM_LEN, MAD_LEN - REP_DATA_OFFSET,
			       MAD_LEN - REJ_DATA_OFFSET },
	.sidr_limits = { MAD_LEN - SIDR_REQ_DATA_OFFSET - IP_CM_LEN, MAD_LEN - SIDR_REP_DATA_OFFSET,
			 MAD_LEN - SIDR_REP_DATA_OFFSET },
	.lane_open = ib_lane_open,
	.lane_is_lingering = ib_lane_is_lingering,
	.lane_close = ib_lane_close,
	.init = ib_init_conn,
	.bind = ib_bind_port,
	.connect = ib_start_connect,
	.retry_connect = ib_send_request,
	.send_queued = ib_send_queued_mad,
	.accept = ib_start_accept,
	.reject = ib_reject_conn,
	.establish = ib_establish_conn,
	.transfer = ib_transfer_conn,
	.disconnect = ib_disconnect_conn,
	.handle_qp_event = ib_handle_qp_event,
	.release = ib_release_conn,
};
