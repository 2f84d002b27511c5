/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls of <rdmanic/cm.h>: validation, states and events. A cm_protocol sends the messages. */
#include "conn.h"
#include "padding.h"

#include <stdio.h>
#include <stdlib.h>

constexpr uint8_t READ_DEPTH_DEFAULT = 16;
constexpr uint8_t ACK_TIMEOUT_MAX = 31;
constexpr uint32_t QPN_MAX = 0xffffff;
constexpr uint32_t VENDOR_ID_MAX = 0xffffff;
constexpr uint64_t CONNECT_RETRY_INTERVAL_NS = 10 * NS_PER_MS;

static const char *const state_descriptions[] = {
	[CONN_IDLE] = "is not connected",
	[CONN_LISTENING] = "is listening",
	[CONN_CONNECTING] = "is still connecting",
	[CONN_RESPONDED] = "waits to be established",
	[CONN_REQUESTED] = "waits to be accepted or rejected",
	[CONN_ACCEPTING] = "has been accepted",
	[CONN_ESTABLISHED] = "is connected",
	[CONN_DISCONNECTING] = "is disconnecting",
	[CONN_ENDED] = "has ended",
};

static const struct cm_protocol *cm_select_protocol(const struct port *port)
{
	return port->kind == PORT_STREAM ? &mpa_protocol : &ib_protocol;
}

static const struct private_data_limits *conn_get_data_limits(const struct rdmanic_conn *conn)
{
	return conn->qp_type == RDMANIC_QP_UD ? &conn_get_protocol(conn)->sidr_limits
					      : &conn_get_protocol(conn)->connection_limits;
}

static const char *conn_get_message(struct rdmanic_conn *conn)
{
	if (!conn->error)
		return "";
	if (!conn->message &&
	    asprintf(&conn->message, "%s %s",
		     ip_format_endpoint(&conn->peer.ip, conn->peer.port).text, conn->cause) < 0)
		conn->message = nullptr;
	return conn->message ? conn->message : conn->cause;
}

int conn_set_state_error(struct rdmanic_conn *conn, const char *call)
{
	if (conn->error)
		return set_error(conn->error, "%s: %s", call, conn_get_message(conn));
	return set_error(EINVAL, "%s: the conn %s", call, state_descriptions[conn->state]);
}

void conn_set_state(struct rdmanic_conn *conn, enum conn_state state)
{
	if (conn->state == CONN_REQUESTED && conn->listener)
		conn->listener->backlog_count--;
	if (conn->half_open && state != CONN_ACCEPTING) {
		conn->half_open = false;
		to_cm_lane(conn->lane)->half_open_count--;
	}
	timer_stop(&conn->lane->timers, &conn->retry_timer);
	conn->state = state;
}

static void conn_handle_retry_timer(struct timer *timer, uint64_t now_ns)
{
	struct rdmanic_conn *conn = container_of(timer, struct rdmanic_conn, retry_timer);

	conn_get_protocol(conn)->retry_connect(conn);
}

bool conn_schedule_connect_retry(struct rdmanic_conn *conn)
{
	struct rdmanic_lane *lane = conn->lane;

	if (conn->state != CONN_CONNECTING || lane->now_ns >= conn->retry_deadline_ns)
		return false;
	timer_reduce(&lane->timers, &conn->retry_timer, lane->now_ns + CONNECT_RETRY_INTERVAL_NS);
	return true;
}

void conn_raise_event(struct rdmanic_conn *conn, enum rdmanic_event_type event)
{
	if (list_linked(&conn->node))
		event_raise(conn->lane, &conn->events, event);
}

void conn_set_established(struct rdmanic_conn *conn)
{
	conn_set_state(conn, CONN_ESTABLISHED);
	conn_raise_event(conn, RDMANIC_EVENT_ESTABLISHED);
	lane_inc_counter(conn->lane, COUNTER_CONNECTIONS);
}

void conn_detach_qp(struct rdmanic_conn *conn)
{
	if (conn->qp && conn->qp->conn == conn)
		conn->qp->conn = nullptr;
	conn->qp = nullptr;
}

static void conn_fail_qp(struct rdmanic_conn *conn)
{
	const struct rdmanic_qp_attr error = { .state = RDMANIC_QP_ERROR };
	struct rdmanic_qp *qp = conn->qp;

	conn_detach_qp(conn);
	if (qp && qp->state != RDMANIC_QP_RESET)
		qp_apply_modify(qp, &error, RDMANIC_QP_ATTR_STATE);
}

void conn_end(struct rdmanic_conn *conn, enum rdmanic_event_type event, int error,
	      const char *cause)
{
	if (conn->state == CONN_ENDED)
		return;
	conn_set_state(conn, CONN_ENDED);
	conn->error = error;
	conn->cause = cause;
	conn_fail_qp(conn);
	conn_raise_event(conn, event);
}

void conn_handle_peer_loss(struct rdmanic_conn *conn, int error, const char *cause)
{
	enum rdmanic_event_type event = RDMANIC_EVENT_CONNECT_ERROR;

	if (conn->state == CONN_CONNECTING)
		event = RDMANIC_EVENT_UNREACHABLE;
	else if (conn->state >= CONN_ESTABLISHED)
		event = RDMANIC_EVENT_DISCONNECTED;
	conn_end(conn, event, error, cause);
}

static void conn_handle_qp_event(struct rdmanic_qp *qp, enum qp_cm_event event)
{
	struct rdmanic_conn *conn = qp->conn;

	if (event == QP_DESTROYED)
		conn_detach_qp(conn);
	conn_get_protocol(conn)->handle_qp_event(conn, event);
}

int cm_lane_open(struct rdmanic_lane *lane, const struct transport_config *config)
{
	const struct cm_protocol *protocol = cm_select_protocol(config->port);
	struct cm_lane *cm = calloc(1, protocol->lane_size);
	int ret;

	if (!cm)
		return set_error_no_memory("a lane");
	ret = pacer_init(&cm->pacer, lane, protocol->send_queued);
	if (ret < 0) {
		free(cm);
		return ret;
	}
	cm->protocol = protocol;
	cm->port = config->port;
	cm->shm = config->shm;
	cm->guid = config->guid;
	list_init(&cm->conns);
	lane->cm = cm;
	lane->notify_cm = conn_handle_qp_event;
	ret = protocol->lane_open(lane);
	if (ret < 0)
		cm_lane_close(lane);
	return ret;
}

void cm_lane_disconnect_all(struct rdmanic_lane *lane)
{
	struct list *conns = &to_cm_lane(lane)->conns;

	/* Newest first: destroying a listener may also destroy its children, which follow it. */
	for (struct list *node = conns->prev, *previous; node != conns; node = previous) {
		previous = node->prev;
		rdmanic_conn_destroy(list_entry(node, struct rdmanic_conn, node));
	}
}

bool cm_lane_is_lingering(const struct rdmanic_lane *lane)
{
	return to_cm_lane(lane)->protocol->lane_is_lingering(lane);
}

struct pacer *cm_lane_get_pacer(const struct rdmanic_lane *lane)
{
	return &to_cm_lane(lane)->pacer;
}

void cm_lane_close(struct rdmanic_lane *lane)
{
	cm_lane_disconnect_all(lane);
	to_cm_lane(lane)->protocol->lane_close(lane);
	pacer_fini(&to_cm_lane(lane)->pacer);
	free(lane->cm);
	lane->cm = nullptr;
}

void cm_get_limits(const struct port *port, struct rdmanic_limits *limits)
{
	const struct private_data_limits *data = &cm_select_protocol(port)->connection_limits;

	limits->connect_data = data->connect;
	limits->accept_data = data->accept;
	limits->reject_data = data->reject;
}

int rdmanic_conn_create(struct rdmanic_lane *lane, enum rdmanic_port_space space, void *context,
			struct rdmanic_conn **out)
{
	struct cm_lane *cm = to_cm_lane(lane);
	struct rdmanic_conn *conn;

	if (space != RDMANIC_PS_TCP && space != RDMANIC_PS_IB) {
		int ret = space == RDMANIC_PS_UDP
				  ? driver_cap_require(lane->driver_caps,
						       RDMANIC_DRIVER_CAP_UNRELIABLE,
						       "the UDP port space")
				  : set_error(EINVAL,
					      "rdmanic_conn_create: space %#x is not "
					      "RDMANIC_PS_TCP, _UDP or _IB",
					      space);

		if (ret < 0)
			return ret;
	}
	conn = calloc(1, cm->protocol->conn_size);
	if (!conn)
		return set_error_no_memory("a conn");
	conn->lane = lane;
	conn->space = space;
	conn->qp_type = space == RDMANIC_PS_UDP ? RDMANIC_QP_UD : RDMANIC_QP_RC;
	conn->local.ip = conn->peer.ip = ip_from_v4(INADDR_ANY);
	event_source_init(&conn->events, conn, context);
	timer_init(&conn->retry_timer, conn_handle_retry_timer);
	list_init(&conn->children);
	list_append(&cm->conns, &conn->node);
	cm->protocol->init(conn);
	*out = conn;
	return 0;
}

int rdmanic_conn_set_datagram(struct rdmanic_conn *conn)
{
	int ret = driver_cap_require(conn->lane->driver_caps, RDMANIC_DRIVER_CAP_UNRELIABLE,
				     __func__);

	if (ret < 0)
		return ret;
	if (conn->state != CONN_IDLE)
		return conn_set_state_error(conn, __func__);
	if (conn->space == RDMANIC_PS_TCP)
		return set_error(EINVAL, "%s: the conn is in RDMANIC_PS_TCP, which has no UD QPs",
				 __func__);
	conn->qp_type = RDMANIC_QP_UD;
	return 0;
}

int rdmanic_conn_set_ece(struct rdmanic_conn *conn, uint32_t vendor_id, uint32_t options)
{
	if (vendor_id > VENDOR_ID_MAX)
		return set_error(EINVAL, "%s: vendor_id %#x exceeds %#x", __func__, vendor_id,
				 VENDOR_ID_MAX);
	conn->ece = (struct conn_ece){ vendor_id, options };
	return 0;
}

void rdmanic_conn_peer_ece(const struct rdmanic_conn *conn, uint32_t *vendor_id, uint32_t *options)
{
	*vendor_id = conn->peer_ece.vendor_id;
	*options = conn->peer_ece.options;
}

void rdmanic_conn_set_flow_control(struct rdmanic_conn *conn, bool is_set)
{
	conn->flow_control = is_set;
}

bool rdmanic_conn_peer_flow_control(const struct rdmanic_conn *conn)
{
	return conn->peer_flow_control;
}

bool conn_check_backlog(struct rdmanic_conn *listener, const struct in6_addr *peer)
{
	struct rdmanic_lane *lane = listener->lane;

	if (listener->backlog_count < listener->backlog &&
	    (to_cm_lane(lane)->half_open_count < HALF_OPEN_MAX ||
	     port_owns_address(to_cm_lane(lane)->port, peer)))
		return true;
	lane_inc_counter(lane, COUNTER_CM_OVER_LIMIT);
	return false;
}

struct rdmanic_conn *conn_create_child(struct rdmanic_conn *listener, const struct endpoint *local,
				       const struct endpoint *peer)
{
	struct rdmanic_lane *lane = listener->lane;
	struct rdmanic_conn *conn;

	if (rdmanic_conn_create(lane, listener->space, listener->events.context, &conn) < 0)
		return nullptr;
	conn->state = CONN_REQUESTED;
	conn->qp_type = listener->qp_type;
	conn->local = *local;
	conn->peer = *peer;
	conn->half_open = !port_owns_address(to_cm_lane(lane)->port, &peer->ip);
	to_cm_lane(lane)->half_open_count += conn->half_open;
	conn->listener = listener;
	listener->backlog_count++;
	list_append(&listener->children, &conn->children);
	conn_raise_event(conn, RDMANIC_EVENT_CONNECT_REQUEST);
	return conn;
}

static void conn_destroy(struct rdmanic_conn *conn)
{
	list_remove(&conn->node);
	event_source_fini(&conn->events);
	if (conn->state >= CONN_CONNECTING && conn->state <= CONN_ESTABLISHED)
		conn_get_protocol(conn)->disconnect(conn);
	conn_end(conn, RDMANIC_EVENT_DISCONNECTED, 0, nullptr);
	list_remove(&conn->children);
	conn->listener = nullptr;
	free(conn->message);
	if (conn->bound && !conn->borrows_port)
		shm_binding_remove(to_cm_lane(conn->lane)->shm, &conn->binding);
	conn_get_protocol(conn)->release(conn);
}

void rdmanic_conn_destroy(struct rdmanic_conn *conn)
{
	lane_update_time(conn->lane);
	if (conn->state == CONN_LISTENING) {
		list_for_each(node, &conn->children) {
			struct rdmanic_conn *child =
				list_entry(node, struct rdmanic_conn, children);

			list_remove(node);
			child->listener = nullptr;
			if (child->events.pending & BIT(RDMANIC_EVENT_CONNECT_REQUEST))
				conn_destroy(child);
		}
	}
	conn_destroy(conn);
}

int rdmanic_conn_transfer(struct rdmanic_conn *conn, struct rdmanic_lane *lane,
			  struct rdmanic_conn **out)
{
	struct rdmanic_conn *successor;
	int ret;

	if (conn->state != CONN_IDLE && conn->state != CONN_REQUESTED)
		return conn_set_state_error(conn, __func__);
	if (lane->keys != conn->lane->keys)
		return set_error(EINVAL, "%s: lane does not belong to the conn's device", __func__);
	ret = rdmanic_conn_create(lane, conn->space, conn->events.context, &successor);
	if (ret < 0)
		return ret;
	successor->state = conn->state;
	successor->qp_type = conn->qp_type;
	successor->bind_flags = conn->bind_flags;
	successor->bound = successor->borrows_port = conn->bound;
	successor->half_open = conn->half_open;
	successor->local = conn->local;
	successor->peer = conn->peer;
	successor->param = conn->param;
	successor->peer_param = conn->peer_param;
	successor->ece = conn->ece;
	successor->peer_ece = conn->peer_ece;
	successor->flow_control = conn->flow_control;
	successor->peer_flow_control = conn->peer_flow_control;
	to_cm_lane(lane)->half_open_count += successor->half_open;
	lane_update_time(lane);
	conn_set_state(conn, CONN_ENDED);
	conn_get_protocol(conn)->transfer(conn, successor);
	*out = successor;
	return 0;
}

void rdmanic_conn_set_context(struct rdmanic_conn *conn, void *context)
{
	conn->events.context = context;
}

void rdmanic_conn_param_init(struct rdmanic_conn_param *param)
{
	*param = (struct rdmanic_conn_param){
		.initiator_depth = READ_DEPTH_DEFAULT,
		.responder_resources = READ_DEPTH_DEFAULT,
		.retry_count = RETRY_COUNT_MAX,
		.rnr_retry_count = RETRY_COUNT_MAX,
	};
	clear_trailing_padding(param, srq);
}

static int conn_check_private_data(const char *call, const void *data, uint16_t len, uint16_t limit)
{
	if (len > limit)
		return set_error(EINVAL,
				 "%s: data_len %u exceeds the limit of %u bytes of private data",
				 call, len, limit);
	if (len && !data)
		return set_error(EINVAL, "%s: data is NULL, but data_len is %u", call, len);
	return 0;
}

static int conn_check_qp(const char *call, const struct rdmanic_conn *conn,
			 const struct rdmanic_qp *qp)
{
	if (qp->lane != conn->lane)
		return set_error(EINVAL, "%s: QP %#x and the conn are on different lanes", call,
				 qp->qpn);
	if ((qp->type == RDMANIC_QP_UD) != (conn->qp_type == RDMANIC_QP_UD))
		return set_error(EINVAL,
				 "%s: QP %#x is in the wrong port space: UD needs RDMANIC_PS_UDP "
				 "or rdmanic_conn_set_datagram(), and RC and UC need neither",
				 call, qp->qpn);
	if (conn->state == CONN_REQUESTED && qp->type != conn->qp_type)
		return set_error(EINVAL, "%s: QP %#x is not of the requested qp_type, %s", call,
				 qp->qpn, conn->qp_type == RDMANIC_QP_UC ? "UC" : "RC");
	if (qp->type == RDMANIC_QP_UD)
		return 0;
	if (qp->conn)
		return set_error(EBUSY, "%s: QP %#x belongs to another conn", call, qp->qpn);
	if (qp->state > RDMANIC_QP_INIT)
		return set_error(
			EINVAL,
			"%s: QP %#x is in state %s, not RESET or INIT; move it to RESET first",
			call, qp->qpn, qp_state_to_string(qp->state));
	return 0;
}

static int conn_check_param(const char *call, const struct rdmanic_conn_param *param)
{
	if (param->initiator_depth > READ_DEPTH_MAX || param->responder_resources > READ_DEPTH_MAX)
		return set_error(
			EINVAL, "%s: initiator_depth %u or responder_resources %u exceeds %u", call,
			param->initiator_depth, param->responder_resources, READ_DEPTH_MAX);
	if (param->ack_timeout > ACK_TIMEOUT_MAX)
		return set_error(EINVAL, "%s: ack_timeout %u exceeds %u; it is an exponent", call,
				 param->ack_timeout, ACK_TIMEOUT_MAX);
	if (param->qpn > QPN_MAX)
		return set_error(EINVAL, "%s: qpn %#x exceeds %#x", call, param->qpn, QPN_MAX);
	return 0;
}

static void conn_set_param(struct rdmanic_conn *conn, const struct rdmanic_qp *qp,
			   const struct rdmanic_conn_param *param)
{
	struct rdmanic_conn_param *local = &conn->param;

	*local = *param;
	local->data = nullptr;
	local->retry_count = RTE_MIN(param->retry_count, RETRY_COUNT_MAX);
	local->rnr_retry_count = RTE_MIN(param->rnr_retry_count, RETRY_COUNT_MAX);
	if (qp) {
		local->qpn = qp->qpn;
		local->srq = !qp->rq->owner;
	}
	if (conn->state == CONN_REQUESTED) {
		local->initiator_depth =
			RTE_MIN(param->initiator_depth, conn->peer_param.initiator_depth);
		local->responder_resources =
			RTE_MIN(param->responder_resources, conn->peer_param.responder_resources);
	} else if (conn->qp_type != RDMANIC_QP_UD) {
		const struct rdmanic_qp *external_qp = lane_find_qp(conn->lane, local->qpn);

		conn->qp_type = external_qp && external_qp->type == RDMANIC_QP_UC ? RDMANIC_QP_UC
										  : RDMANIC_QP_RC;
	}
}

/* The common part of rdmanic_connect() and rdmanic_accept(). */
static int conn_start_handshake(struct rdmanic_conn *conn, struct rdmanic_qp *qp,
				const struct rdmanic_conn_param *param)
{
	const struct cm_protocol *protocol = conn_get_protocol(conn);
	bool accepting = conn->state == CONN_REQUESTED;
	const char *call = accepting ? "rdmanic_accept" : "rdmanic_connect";
	struct rdmanic_conn_param defaults;
	int ret;

	rdmanic_conn_param_init(&defaults);
	param = param ? param : &defaults;
	ret = conn_check_private_data(call, param->data, param->data_len,
				      accepting ? conn_get_data_limits(conn)->accept
						: conn_get_data_limits(conn)->connect);
	if (ret == 0)
		ret = conn_check_param(call, param);
	if (ret == 0 && !qp && protocol->needs_qp) {
		qp = lane_find_qp(conn->lane, param->qpn);
		if (!qp)
			ret = set_error(EINVAL,
					"%s: qp is NULL and qpn %#x is not a QP of the conn's "
					"lane, which %s requires",
					call, param->qpn, to_cm_lane(conn->lane)->port->name);
	}
	if (ret == 0 && qp)
		ret = conn_check_qp(call, conn, qp);
	if (ret < 0)
		return ret;
	lane_update_time(conn->lane);
	conn_set_param(conn, qp, param);
	conn->retry_deadline_ns =
		param->await_listener ? conn->lane->now_ns + LISTENER_TIMEOUT_NS : 0;
	conn->qp = qp;
	if (qp && qp->type != RDMANIC_QP_UD)
		qp->conn = conn;
	ret = (accepting ? protocol->accept : protocol->connect)(conn, param->data,
								 param->data_len);
	/* A UD QP serves many peers, so the end of one conn must not move it to ERROR. */
	if (ret < 0 || conn->qp_type == RDMANIC_QP_UD)
		conn_detach_qp(conn);
	return ret;
}

static int conn_select_addresses(struct rdmanic_conn *conn, const struct sockaddr *dst)
{
	const struct port *port = to_cm_lane(conn->lane)->port;
	struct endpoint peer;
	int ret = ip_from_sockaddr(dst, &peer.ip, &peer.port);

	if (ret < 0)
		return ret;
	if (ip_is_multicast(&peer.ip))
		return set_error(EINVAL, "rdmanic_connect: dst %s is a multicast address",
				 ip_format(&peer.ip).text);
	ret = port_select_source_index(port, &peer.ip);
	if (ret < 0)
		return ret;
	/* As with sockets, the wildcard means this host. */
	if (ip_is_any(&peer.ip))
		peer.ip = port->addresses[ret].ip;
	if (!conn->bound || ip_is_any(&conn->local.ip))
		conn->local.ip = port->addresses[ret].ip;
	if (ip_is_v4(&conn->local.ip) != ip_is_v4(&peer.ip))
		return set_error(
			EAFNOSUPPORT,
			"rdmanic_connect: dst %s and the bound address %s differ in IP version",
			ip_format(&peer.ip).text, ip_format(&conn->local.ip).text);
	conn->peer = peer;
	return 0;
}

int rdmanic_connect(struct rdmanic_conn *conn, struct rdmanic_qp *qp, const struct sockaddr *dst,
		    const struct rdmanic_conn_param *param)
{
	const struct endpoint local = conn->local;
	int ret = conn->state == CONN_IDLE ? conn_select_addresses(conn, dst)
					   : conn_set_state_error(conn, "rdmanic_connect");

	if (ret == 0)
		ret = conn_start_handshake(conn, qp, param);
	if (ret < 0)
		conn->local = local;
	return ret;
}

int rdmanic_accept(struct rdmanic_conn *conn, struct rdmanic_qp *qp,
		   const struct rdmanic_conn_param *param)
{
	return conn->state == CONN_REQUESTED ? conn_start_handshake(conn, qp, param)
					     : conn_set_state_error(conn, "rdmanic_accept");
}

static int conn_reject(const char *call, struct rdmanic_conn *conn, enum conn_reject_reason reason,
		       const void *data, uint16_t data_len)
{
	int ret = conn->state == CONN_REQUESTED || conn->state == CONN_RESPONDED
			  ? conn_check_private_data(call, data, data_len,
						    conn_get_data_limits(conn)->reject)
			  : conn_set_state_error(conn, call);

	if (ret < 0)
		return ret;
	lane_update_time(conn->lane);
	conn_get_protocol(conn)->reject(conn, reason, data, data_len);
	conn_set_state(conn, CONN_ENDED);
	return 0;
}

int rdmanic_reject(struct rdmanic_conn *conn, const void *data, uint16_t data_len)
{
	return conn_reject(__func__, conn, CONN_REJECT_CONSUMER, data, data_len);
}

int rdmanic_reject_ece(struct rdmanic_conn *conn, const void *data, uint16_t data_len)
{
	return conn_reject(__func__, conn, CONN_REJECT_ECE, data, data_len);
}

int rdmanic_establish(struct rdmanic_conn *conn)
{
	if (conn->state != CONN_RESPONDED && conn->state != CONN_ACCEPTING)
		return conn->state == CONN_ESTABLISHED
			       ? set_error(EISCONN,
					   "rdmanic_establish: the conn is already established")
			       : conn_set_state_error(conn, "rdmanic_establish");
	lane_update_time(conn->lane);
	conn_get_protocol(conn)->establish(conn);
	return 0;
}

int rdmanic_disconnect(struct rdmanic_conn *conn)
{
	if (conn->state < CONN_CONNECTING || conn->state == CONN_REQUESTED)
		return conn_set_state_error(conn, "rdmanic_disconnect");
	if (conn->state > CONN_ESTABLISHED)
		return 0;
	lane_update_time(conn->lane);
	conn_get_protocol(conn)->disconnect(conn);
	conn_fail_qp(conn);
	if (conn->state != CONN_DISCONNECTING)
		conn_end(conn, RDMANIC_EVENT_DISCONNECTED, 0, nullptr);
	return 0;
}

void rdmanic_conn_info(struct rdmanic_conn *conn, struct rdmanic_conn_info *info)
{
	*info = (struct rdmanic_conn_info){
		.listener = conn->listener,
		.qp_type = conn->qp_type,
		.peer_param = conn->peer_param,
		.qkey = conn->qkey,
		.error = conn->error,
		.reject_reason = conn->reject_reason,
		.message = conn_get_message(conn),
	};
	clear_trailing_padding(&info->peer_param, srq);
	clear_trailing_padding(info, message);
	ip_to_sockaddr(&conn->local.ip, conn->local.port, &info->local);
	ip_to_sockaddr(&conn->peer.ip, conn->peer.port, &info->peer);
}

void cm_for_each_conn(struct rdmanic_lane *lane,
		      void (*callback)(void *arg, struct rdmanic_conn *conn, const char *state),
		      void *arg)
{
	static const char *const state_names[] = {
		[CONN_IDLE] = "IDLE",
		[CONN_LISTENING] = "LISTEN",
		[CONN_CONNECTING] = "CONNECTING",
		[CONN_RESPONDED] = "RESPONDED",
		[CONN_REQUESTED] = "REQUESTED",
		[CONN_ACCEPTING] = "ACCEPTING",
		[CONN_ESTABLISHED] = "CONNECT",
		[CONN_DISCONNECTING] = "DISCONNECTING",
		[CONN_ENDED] = "DISCONNECT",
	};
	const struct cm_lane *cm = lane->cm;

	list_for_each(node, &cm->conns) {
		struct rdmanic_conn *conn = list_entry(node, struct rdmanic_conn, node);

		callback(arg, conn, state_names[conn->state]);
	}
}
