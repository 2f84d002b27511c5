/* SPDX-License-Identifier: BSD-3-Clause */
/* Connection setup and teardown, with id->qp or with a QP whose states the application changes. */
#include <string.h>

#include "id.h"

constexpr uint8_t MAX_RETRIES = 7;
constexpr uint32_t ALL_REMOTE_ACCESS =
	IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

static uint8_t cm_clamp_param(uint8_t value, uint32_t limit)
{
	return value < limit ? value : (uint8_t)limit;
}

static int cm_convert_conn_param(const char *call, const struct id *id,
				 const struct rdma_conn_param *conn_param,
				 struct rdmanic_conn_param *param)
{
	static const struct rdma_conn_param defaults = {
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = MAX_RETRIES,
		.rnr_retry_count = MAX_RETRIES,
	};
	const uint32_t depth = rdmanic_dev_info(id->context->dev)->limits.read_depth;
	const struct rdma_conn_param *in = conn_param ? conn_param : &defaults;

	*param = (struct rdmanic_conn_param){
		.data = in->private_data,
		.data_len = in->private_data ? in->private_data_len : 0,
		.initiator_depth = cm_clamp_param(in->initiator_depth, depth),
		.responder_resources = cm_clamp_param(in->responder_resources, depth),
		.retry_count = cm_clamp_param(in->retry_count, MAX_RETRIES),
		.rnr_retry_count = cm_clamp_param(in->rnr_retry_count, MAX_RETRIES),
		.ack_timeout = id->ack_timeout,
		.tos = id->tos,
		.keep_qp = true, /* until rdma_disconnect(), as on Linux */
		.qpn = id->cm.qp ? id->cm.qp->qp_num : in->qp_num,
		.srq = id->cm.qp ? id->cm.qp->srq != nullptr : in->srq,
	};
	if (id->is_datagram)
		return 0;
	if (!conn_param && !id->cm.qp)
		return shim_set_error(EINVAL, "%s: conn_param and id->qp are both NULL", call);
	if ((in->initiator_depth > depth && in->initiator_depth != RDMA_MAX_INIT_DEPTH) ||
	    (in->responder_resources > depth && in->responder_resources != RDMA_MAX_RESP_RES))
		return shim_set_error(EINVAL,
				      "%s: initiator_depth %u or responder_resources %u exceeds "
				      "the device's maximum of %u",
				      call, in->initiator_depth, in->responder_resources, depth);
	return 0;
}

/*
 * Returns the QP whose states the connection manager changes, or null. On iWARP the burst API then
 * finds it by its number.
 */
static struct rdmanic_qp *cm_get_managed_qp(const struct id *id)
{
	return id->cm.qp && !id->is_datagram ? to_qp(id->cm.qp)->qp : nullptr;
}

/* Holds the lane of the QP `qpn`, and moves the conn there unless it only resolves a UD QP. */
static int cm_move_to_qp_lane(const char *call, struct id *id, uint32_t qpn)
{
	struct shim_lane *lane = shim_find_lane(id->context->device, qpn);
	struct rdmanic_conn *conn = nullptr;
	int error;

	if (!lane || lane == id->lane)
		return 0;
	shim_hold_lane(lane);
	if (id->is_datagram)
		return 0;
	error = shim_convert_result(call, rdmanic_conn_transfer(id->conn, lane->lane, &conn));
	if (error)
		return error;
	if (id->conn != id->conns[id->context->device->index])
		rdmanic_conn_destroy(id->conn);
	id->conn = conn;
	id->lane = lane;
	return 0;
}

/* The common start of rdma_connect() and rdma_accept(). */
static int cm_prepare_handshake(const char *call, struct id *id, enum id_state state,
				const struct rdma_conn_param *conn_param,
				struct rdmanic_conn_param *param)
{
	int error = id_check_state(id, call, STATE_BIT(state));

	if (!error)
		error = cm_convert_conn_param(call, id, conn_param, param);
	if (!error)
		error = cm_move_to_qp_lane(call, id, param->qpn);
	if (error)
		return error;
	rdmanic_conn_set_flow_control(id->conn, conn_param && conn_param->flow_control);
	return shim_convert_result(
		call, rdmanic_conn_set_ece(id->conn, id->ece.vendor_id, id->ece.options));
}

/* Handles `ret`, a burst API result: on success, enters state `next` and transmits. */
static int cm_finish_transition(const char *call, struct id *id, int ret, enum id_state next)
{
	if (ret < 0)
		return shim_convert_result(call, ret);
	id->state = next;
	shim_flush_and_arm();
	return 0;
}

static int cm_connect_id(struct id *id, const struct rdma_conn_param *conn_param)
{
	SHIM_LOCKED();
	struct rdmanic_conn_param param;
	const int error =
		cm_prepare_handshake("rdma_connect", id, ID_ROUTE_RESOLVED, conn_param, &param);

	if (error)
		return error;
	id->active = true;
	/*
	 * The servers of perftest and qperf call rdma_listen() while the client connects, and rely
	 * on the latency of the kernel's CM to win that race.
	 */
	param.await_listener = true;
	return cm_finish_transition("rdma_connect", id,
				    rdmanic_connect(id->conn, cm_get_managed_qp(id),
						    &id->cm.route.addr.dst_addr, &param),
				    ID_CONNECTING);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return event_finish_call(to_id(id), cm_connect_id(to_id(id), conn_param));
}

static int cm_accept_id(struct id *id, const struct rdma_conn_param *conn_param)
{
	SHIM_LOCKED();
	struct rdmanic_conn_param param;
	int error =
		cm_prepare_handshake("rdma_accept", id, ID_CONNECT_REQUESTED, conn_param, &param);

	if (!error)
		error = cm_finish_transition(
			"rdma_accept", id, rdmanic_accept(id->conn, cm_get_managed_qp(id), &param),
			id->is_datagram ? ID_CLOSED : ID_CONNECTING);
	if (!error && id->cm.qp)
		id->cm.qp->state = IBV_QPS_RTS;
	return error;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	const int error = cm_accept_id(to_id(id), conn_param);

	if (!to_id(id)->is_datagram)
		return event_finish_call(to_id(id), error);
	if (!error)
		event_release(id);
	return errno_to_status(error);
}

static int cm_reject_id(const char *call, struct id *id, typeof(rdmanic_reject) *reject,
			const void *data, uint8_t length)
{
	SHIM_LOCKED();
	int error = id_check_state(id, call,
				   STATE_BIT(ID_CONNECT_REQUESTED) | STATE_BIT(ID_CONNECTING));

	if (!error)
		error = cm_finish_transition(call, id, reject(id->conn, data, data ? length : 0),
					     ID_CLOSED);
	return errno_to_status(error);
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return cm_reject_id(__func__, to_id(id), rdmanic_reject, private_data, private_data_len);
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return cm_reject_id(__func__, to_id(id), rdmanic_reject_ece, private_data,
			    private_data_len);
}

int rdma_establish(struct rdma_cm_id *cm)
{
	SHIM_LOCKED();
	struct id *id = to_id(cm);
	int error = cm->qp ? shim_set_error(EINVAL, "rdma_establish: id->qp must be NULL")
			   : id_check_state(id, "rdma_establish", STATE_BIT(ID_CONNECTING));

	if (!error)
		error = cm_finish_transition(__func__, id, rdmanic_establish(id->conn),
					     ID_CONNECTED);
	return errno_to_status(error);
}

/* A packet on the application's QP shows that the peer received the REP. */
int rdma_notify(struct rdma_cm_id *cm, enum ibv_event_type event)
{
	SHIM_LOCKED();
	struct id *id = to_id(cm);
	int error = id_check_state(id, "rdma_notify",
				   STATE_BIT(ID_CONNECTING) | STATE_BIT(ID_CONNECTED));

	if (!error && (event != IBV_EVENT_COMM_EST || (id->active && id->state != ID_CONNECTED)))
		error = shim_set_error(EINVAL,
				       "rdma_notify: needs event IBV_EVENT_COMM_EST on a passive "
				       "or connected id; got event %d",
				       event);
	if (!error)
		error = cm_finish_transition(__func__, id, rdmanic_establish(id->conn), id->state);
	return errno_to_status(error);
}

int rdma_disconnect(struct rdma_cm_id *cm)
{
	struct id *id = to_id(cm);
	bool event_follows;
	int error;

	if (cm->qp && cm->verbs) {
		/* NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): not in the mask */
		struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

		ibv_modify_qp(cm->qp, &attr, IBV_QP_STATE);
	}
	{
		SHIM_LOCKED();

		error = id_check_state(id, "rdma_disconnect",
				       STATE_BIT(ID_CONNECTING) | STATE_BIT(ID_CONNECTED) |
					       STATE_BIT(ID_CLOSED));
		if (!error && id->is_datagram)
			error = shim_set_error(
				EINVAL,
				"rdma_disconnect: the id is for UD QPs, which have no connection");
		if (!error) {
			shim_flush_deferred();
			error = cm_finish_transition(__func__, id, rdmanic_disconnect(id->conn),
						     id->state);
		}

		EVENTS_LOCKED();

		event_follows = id->state != ID_CLOSED || !list_empty(&id->events.queued_entries);
	}
	return event_follows ? event_finish_call(id, error) : errno_to_status(error);
}

static int cm_get_qp_attr(const struct id *id, struct ibv_qp_attr *attr, int *mask)
{
	SHIM_LOCKED();
	const enum ibv_qp_state state = attr->qp_state;
	struct rdmanic_roce_qp_attr roce = { .base.access = ALL_REMOTE_ACCESS,
					     .qkey = RDMA_UDP_QKEY };
	uint32_t unused;
	int error = id_check_state(id, "rdma_init_qp_attr", id->cm.verbs ? ANY_STATE : 0);

	if (!error && (state < IBV_QPS_INIT || state > IBV_QPS_RTS))
		error = shim_set_error(EINVAL,
				       "rdma_init_qp_attr: qp_state %d is not IBV_QPS_INIT, "
				       "IBV_QPS_RTR or IBV_QPS_RTS",
				       state);
	if (!error && state != IBV_QPS_INIT && !id->is_datagram &&
	    rdmanic_cap_ib_cm(id->context->dev))
		error = shim_convert_result("rdma_init_qp_attr",
					    rdmanic_conn_qp_attr(id->conn,
								 (enum rdmanic_qp_state)state,
								 &roce, &unused));
	if (error)
		return error;
	shim_qp_attr_to_verbs(&roce, attr);
	attr->qp_state = state;
	*mask = shim_get_required_qp_attrs(id->cm.qp_type, state);
	/*
	 * On iWARP only the connection manager moves a QP to RTR and RTS, so no attribute applies.
	 */
	if (state != IBV_QPS_INIT && !rdmanic_cap_ib_cm(id->context->dev))
		*mask = 0;
	return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	return errno_to_status(cm_get_qp_attr(to_id(id), qp_attr, qp_attr_mask));
}
