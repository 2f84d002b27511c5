/* SPDX-License-Identifier: BSD-3-Clause */
/* The QP attributes that follow from the REQ and the REP. */
#include "ib.h"
#include "padding.h"

/*
 * The rnr_retry_count in the local REQ or REP limits the peer's retries. A short min_rnr_timer
 * suits infinite retries, but would exhaust a finite count before a busy application posts its
 * receive. A finite count gets the timer that Linux always sets (cm_init_qp_rtr_attr() in
 * drivers/infiniband/core/cm.c).
 */
constexpr uint8_t RNR_TIMER_INFINITE_RETRY = 8; /* 0.16 ms */
constexpr uint8_t RNR_TIMER_FINITE_RETRY = 0;	/* 655 ms */

static uint32_t ib_get_qp_access(const struct rdmanic_conn_param *param)
{
	return RDMANIC_ACCESS_REMOTE_WRITE |
	       (param->responder_resources
			? RDMANIC_ACCESS_REMOTE_READ | RDMANIC_ACCESS_REMOTE_ATOMIC
			: 0);
}

static uint8_t ib_find_gid_index(const struct port *port, const struct in6_addr *ip)
{
	int source;

	for (uint8_t i = 0; i < port->address_count; i++) {
		if (ip_equal(&port->addresses[i].ip, ip))
			return i;
	}
	source = port_select_source_index(port, ip);
	return source < 0 ? 0 : (uint8_t)source;
}

static uint32_t ib_get_qp_attr_mask(const struct rdmanic_conn *conn, enum rdmanic_qp_state state)
{
	uint32_t mask;
	uint32_t rc_mask;

	if (conn->qp_type == RDMANIC_QP_UD)
		return state == RDMANIC_QP_RTS ? RDMANIC_QP_ATTR_SQ_PSN : RDMANIC_QP_ATTR_QKEY;
	if (state == RDMANIC_QP_INIT)
		return RDMANIC_QP_ATTR_ACCESS;
	if (state == RDMANIC_QP_RTR) {
		mask = RDMANIC_QP_ATTR_PEER | RDMANIC_QP_ATTR_PATH_MTU | RDMANIC_QP_ATTR_RQ_PSN;
		rc_mask = RDMANIC_QP_ATTR_RESPONDER_RESOURCES | RDMANIC_QP_ATTR_MIN_RNR_TIMER;
	} else {
		mask = RDMANIC_QP_ATTR_SQ_PSN;
		rc_mask = RDMANIC_QP_ATTR_INITIATOR_DEPTH | RDMANIC_QP_ATTR_TIMEOUT |
			  RDMANIC_QP_ATTR_RETRY_COUNT | RDMANIC_QP_ATTR_RNR_RETRY_COUNT;
	}
	return mask | (conn->qp_type == RDMANIC_QP_RC ? rc_mask : 0);
}

static uint32_t ib_fill_qp_attr(const struct ib_conn *conn, enum rdmanic_qp_state state,
				struct rdmanic_roce_qp_attr *attr)
{
	const struct rdmanic_conn *base = &conn->base;
	const struct flow *flow = &conn->route.flow;

	*attr = (struct rdmanic_roce_qp_attr){
		.base = { .state = state,
			  .access = ib_get_qp_access(&base->param),
			  .initiator_depth = base->param.initiator_depth,
			  .responder_resources = base->param.responder_resources },
		.ah = { .dgid = base->peer.ip,
			.flow_label = flow->label,
			.sgid_index =
				ib_find_gid_index(to_cm_lane(base->lane)->port, &base->local.ip),
			.hop_limit = DEFAULT_TTL,
			.traffic_class = base->param.tos },
		.dest_qpn = conn->peer_qpn,
		.path_mtu = conn->path_mtu,
		.rq_psn = conn->rq_psn,
		.sq_psn = conn->sq_psn,
		.qkey = RDMANIC_CM_QKEY,
		.timeout = conn->ack_timeout,
		.retry_count = conn->retry_count,
		.rnr_retry_count = conn->rnr_retry_count,
		.min_rnr_timer = base->param.rnr_retry_count == RETRY_COUNT_MAX
					 ? RNR_TIMER_INFINITE_RETRY
					 : RNR_TIMER_FINITE_RETRY,
	};
	clear_trailing_padding(&attr->base, draining);
	clear_trailing_padding(&attr->ah, traffic_class);
	clear_trailing_padding(attr, min_rnr_timer);
	return RDMANIC_QP_ATTR_STATE | ib_get_qp_attr_mask(base, state);
}

int rdmanic_conn_qp_attr(const struct rdmanic_conn *conn, enum rdmanic_qp_state state,
			 struct rdmanic_roce_qp_attr *attr, uint32_t *mask)
{
	if (to_ib_lane(conn->lane)->base.protocol != &ib_protocol)
		return set_error(EOPNOTSUPP,
				 "rdmanic_conn_qp_attr: %s is an iWARP device, where only "
				 "rdmanic_connect() and rdmanic_accept() move a QP to RTS",
				 to_cm_lane(conn->lane)->port->name);
	if (state < RDMANIC_QP_INIT || state > RDMANIC_QP_RTS)
		return set_error(EINVAL, "rdmanic_conn_qp_attr: state %d is not INIT, RTR or RTS",
				 state);
	if (state != RDMANIC_QP_INIT && conn->qp_type != RDMANIC_QP_UD &&
	    (conn->state < CONN_RESPONDED || conn->state > CONN_ESTABLISHED))
		return set_error(EINVAL,
				 "rdmanic_conn_qp_attr: state %s needs a conn that has received a "
				 "request or a response, and has not ended",
				 qp_state_to_string(state));
	*mask = ib_fill_qp_attr((const struct ib_conn *)conn, state, attr);
	return 0;
}

int ib_advance_qp(struct ib_conn *conn, enum rdmanic_qp_state state)
{
	struct rdmanic_qp *qp = conn->base.qp;
	int ret = 0;

	if (!qp || (qp->type == RDMANIC_QP_UD && qp->state > RDMANIC_QP_RTR))
		return 0;
	/* INIT to INIT is not skipped: the access flags depend on `responder_resources`. */
	for (enum rdmanic_qp_state next = qp->state == RDMANIC_QP_RTR ? RDMANIC_QP_RTS
								      : RDMANIC_QP_INIT;
	     next <= state && ret == 0; next++) {
		struct rdmanic_roce_qp_attr attr;
		uint32_t mask = ib_fill_qp_attr(conn, next, &attr);

		ret = rdmanic_roce_qp_modify(qp, &attr, mask);
	}
	return ret;
}

/*
 * A QP that the application moved to RTR before rdmanic_accept() has the min_rnr_timer for the
 * REQ's rnr_retry_count, but the peer uses the REP's.
 */
int ib_update_external_rnr_timer(const struct ib_conn *conn)
{
	const struct rdmanic_conn *base = &conn->base;
	struct rdmanic_qp *qp = lane_find_qp(base->lane, base->param.qpn);
	struct rdmanic_roce_qp_attr attr;

	if (base->qp || !qp || qp->type != RDMANIC_QP_RC ||
	    base->param.rnr_retry_count == RETRY_COUNT_MAX ||
	    base->peer_param.rnr_retry_count != RETRY_COUNT_MAX)
		return 0;
	rdmanic_roce_qp_query(qp, &attr);
	if (attr.dest_qpn != conn->peer_qpn || attr.min_rnr_timer != RNR_TIMER_INFINITE_RETRY)
		return 0;
	attr.min_rnr_timer = RNR_TIMER_FINITE_RETRY;
	return rdmanic_roce_qp_modify(qp, &attr, RDMANIC_QP_ATTR_MIN_RNR_TIMER);
}
