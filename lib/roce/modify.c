/* SPDX-License-Identifier: BSD-3-Clause */
/* A RoCE QP's attributes, and the engine's part of its state transitions. */
#include <stdlib.h>

#include "address.h"
#include "error.h"
#include "inet.h"
#include "padding.h"
#include "roce.h"
#include "roce_qp.h"

constexpr uint32_t ROCE_ATTRS = BITS(16, 8);
constexpr uint32_t COMMON_ATTRS = BITS(4, 0);
constexpr uint8_t DEFAULT_TIMEOUT = 17;	 /* 0.54 s */
constexpr uint8_t DEFAULT_RNR_TIMER = 7; /* 0.12 ms */
constexpr uint8_t TIMER_CODE_MAX = 31;
constexpr uint8_t RETRY_MAX = 7;

/* For error messages about attributes that only this call accepts. */
#define MODIFY_CALL "rdmanic_roce_qp_modify"

void roce_qp_init(struct rdmanic_qp *base)
{
	struct roce_qp *qp = to_roce_qp(base);
	struct roce_lane *lane = roce_qp_get_lane(qp);

	memset(base + 1, 0, sizeof(*qp) - sizeof(*base));
	qp->lossy = &lane->default_lossy_state;
	qp->path = lane->port_path;
	qp->path_mtu = lane->path_mtu;
	qp->timeout = DEFAULT_TIMEOUT;
	qp->retry_count = RETRY_MAX;
	qp->rnr_retry_count = RNR_RETRY_INFINITE;
	qp->min_rnr_timer = DEFAULT_RNR_TIMER;
	list_init(&qp->resp.delayed_ack_node);
	list_init(&qp->delivery.node);
	list_init(&qp->keepalive_node);
	timeout_init(qp);
	congestion_init(qp);
	if (base->type == RDMANIC_QP_UD && lane_find_qp(base->lane, base->qpn) == base)
		list_append(&lane->datagram_qps, &qp->keepalive_node);
}

void roce_qp_stop(struct rdmanic_qp *base)
{
	struct roce_qp *qp = to_roce_qp(base);
	struct roce_lane *lane = roce_qp_get_lane(qp);

	/*
	 * The flush returns the buffers to the application, so unread references must be revoked.
	 */
	if (qp->has_sent_refs && egress_has_backlog(lane, &qp->path)) {
		requester_revoke_refs(qp);
		responder_revoke_refs(qp);
	}
	qp->has_sent_refs = false;
	responder_flush_responses(qp);
	egress_flush(lane);
	delivery_stop(qp);
	scoreboard_clear(qp);
	responder_stop_selective(qp);
	peer_detach(qp);
	shared_ack_clear_incoming(qp);
	timer_stop(&lane->base.timers, &qp->req.timer);
	timer_stop(&lane->base.timers, &qp->dcqcn.timer);
	if (base->type != RDMANIC_QP_UD)
		list_remove(&qp->keepalive_node);
}

void roce_qp_reset(struct rdmanic_qp *base)
{
	struct roce_qp *qp = to_roce_qp(base);

	list_remove(&qp->keepalive_node);
	free(qp->resp.resources);
	if (roce_qp_owns_lossy_state(qp))
		free(qp->lossy);
	roce_qp_init(base);
}

static bool roce_qp_is_transition(const struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr,
				  uint32_t mask, enum rdmanic_qp_state from,
				  enum rdmanic_qp_state to)
{
	return mask & RDMANIC_QP_ATTR_STATE && qp->state == from && attr->state == to;
}

static int roce_qp_set_limit_error(const char *name, unsigned int value, unsigned int limit)
{
	return set_error(EINVAL, MODIFY_CALL ": %s %u exceeds the limit of %u", name, value, limit);
}

static int roce_qp_check_attr(const struct roce_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			      uint32_t mask)
{
	const uint32_t rtr_attrs = RDMANIC_QP_ATTR_PEER | RDMANIC_QP_ATTR_RQ_PSN;
	const struct rdmanic_qp *base = &qp->base;
	uint32_t port_mtu = roce_qp_get_lane(qp)->path_mtu;

	if (mask & ~(ROCE_ATTRS | COMMON_ATTRS))
		return set_error(EINVAL, MODIFY_CALL ": mask %#x has unknown attributes %#x", mask,
				 mask & ~(ROCE_ATTRS | COMMON_ATTRS));
	if (base->type != RDMANIC_QP_UD &&
	    roce_qp_is_transition(base, &attr->base, mask, RDMANIC_QP_INIT, RDMANIC_QP_RTR) &&
	    (mask & rtr_attrs) != rtr_attrs)
		return set_error(EINVAL,
				 "QP %#x: state RTR requires RDMANIC_QP_ATTR_PEER and _RQ_PSN, but "
				 "mask is %#x; connect the QP, or pass them to " MODIFY_CALL "()",
				 base->qpn, mask);
	if ((mask & (rtr_attrs | RDMANIC_QP_ATTR_PATH_MTU) && base->state > RDMANIC_QP_INIT) ||
	    (mask & RDMANIC_QP_ATTR_SQ_PSN && base->state > RDMANIC_QP_RTR))
		return set_error(EINVAL,
				 MODIFY_CALL ": mask %#x changes the peer, path_mtu or a PSN of QP "
					     "%#x in state %s; move it to RESET first",
				 mask, base->qpn, qp_state_to_string(base->state));
	if (mask & RDMANIC_QP_ATTR_PEER && base->type == RDMANIC_QP_UD)
		return set_error(EINVAL,
				 MODIFY_CALL ": RDMANIC_QP_ATTR_PEER is invalid for UD QP %#x; set "
					     "ud.ah in each work request",
				 base->qpn);
	if (mask & RDMANIC_QP_ATTR_PATH_MTU &&
	    (!rte_is_power_of_2(attr->path_mtu) || attr->path_mtu < PATH_MTU_MIN ||
	     attr->path_mtu > port_mtu))
		return set_error(
			EINVAL,
			MODIFY_CALL
			": path_mtu %u is not a power of two from %u to %u, the limit of %s",
			attr->path_mtu, PATH_MTU_MIN, port_mtu,
			to_roce_lane(base->lane)->port->name);
	if (mask & RDMANIC_QP_ATTR_TIMEOUT && attr->timeout > TIMER_CODE_MAX)
		return roce_qp_set_limit_error("timeout", attr->timeout, TIMER_CODE_MAX);
	if (mask & RDMANIC_QP_ATTR_MIN_RNR_TIMER && attr->min_rnr_timer > TIMER_CODE_MAX)
		return roce_qp_set_limit_error("min_rnr_timer", attr->min_rnr_timer,
					       TIMER_CODE_MAX);
	if (mask & RDMANIC_QP_ATTR_RETRY_COUNT && attr->retry_count > RETRY_MAX)
		return roce_qp_set_limit_error("retry_count", attr->retry_count, RETRY_MAX);
	if (mask & RDMANIC_QP_ATTR_RNR_RETRY_COUNT && attr->rnr_retry_count > RETRY_MAX)
		return roce_qp_set_limit_error("rnr_retry_count", attr->rnr_retry_count, RETRY_MAX);
	return 0;
}

static int roce_qp_resolve_peer(struct roce_qp *qp, const struct rdmanic_roce_qp_attr *attr,
				struct route *route, uint8_t *slot)
{
	struct roce_lane *lane = roce_qp_get_lane(qp);
	int ret = route_from_attr(MODIFY_CALL, lane->port, &attr->ah,
				  qp->base.qpn ^ attr->dest_qpn * 31, route);

	if (ret < 0)
		return ret;
	if (attr->dest_qpn > BTH_QPN)
		return set_error(EINVAL, MODIFY_CALL ": dest_qpn %#x exceeds the limit of %#x",
				 attr->dest_qpn, (uint32_t)BTH_QPN);
	if (ip_is_multicast(&route->flow.dst))
		return set_error(EINVAL,
				 MODIFY_CALL ": ah.dgid %s is a multicast address, but a connected "
					     "QP requires a unicast peer",
				 ip_format(&route->flow.dst).text);
	*slot = 0;
	if (!route_is_local(lane->port, route))
		return 0;
	/*
	 * No lane has slot 255, so packets for a QPN without a slot are dropped, as on a network.
	 */
	*slot = qpn_get_slot(attr->dest_qpn) ? qpn_get_slot(attr->dest_qpn) : SHM_SLOTS - 1;
	/* Allocate the ring now, so that the data path does not, and a failure can be reported. */
	return shm_get_tx_ring(lane->shm, *slot) || errno == ESRCH ? 0 : -errno;
}

/* `slot` is the peer lane's, or 0 for a peer behind the port. The caller sets `mtu_shift`. */
static struct roce_path roce_qp_select_path(const struct roce_qp *qp, uint8_t slot)
{
	const struct roce_lane *lane = roce_qp_get_lane(qp);

	if (!slot)
		return lane->port_path;
	return (struct roce_path){
		.kind = ROCE_PATH_SHM,
		.peer_slot = slot,
		.lossless = lane->drop_probability == 0,
		/* A reference is in use until it is acknowledged, and UC has no ACKs. */
		.by_reference = qp->base.type == RDMANIC_QP_RC &&
				rdmanic_driver_has(lane->base.driver_caps,
						   RDMANIC_DRIVER_CAP_SHARED_MEMORY),
	};
}

/* Allocates the state only if the path to `slot` needs it. Returns 0 or -ENOMEM. */
static int roce_qp_alloc_lossy_state(struct roce_qp *qp, uint8_t slot)
{
	struct lossy_state *state;

	if (roce_qp_owns_lossy_state(qp) || roce_qp_select_path(qp, slot).lossless)
		return 0;
	state = calloc(1, sizeof(*state));
	if (!state)
		return set_error_no_memory("a QP's congestion control state");
	qp->lossy = state;
	return 0;
}

static void roce_qp_set_peer(struct roce_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			     const struct route *route, uint8_t slot)
{
	const struct roce_lane *lane = roce_qp_get_lane(qp);
	bool reliable = qp->base.type == RDMANIC_QP_RC;

	if (slot)
		peer_detach(qp);
	qp->ah = attr->ah;
	if (roce_qp_owns_lossy_state(qp)) {
		qp->lossy->route = *route;
		qp->lossy->route.flow.tos = (route->flow.tos & ~TOS_ECN) | ECN_CAPABLE;
	}
	qp->bth = bth_make_template(reliable ? OPCODE_RC : OPCODE_UC, attr->dest_qpn);
	qp->path = roce_qp_select_path(qp, slot);
	qp->peer_epoch = shm_get_slot_epoch(lane->shm, slot);
	shared_ack_clear_incoming(qp);
}

static void roce_qp_set_attr(struct roce_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			     uint32_t mask)
{
	if (mask & RDMANIC_QP_ATTR_PATH_MTU)
		qp->path_mtu = attr->path_mtu;
	if (mask & RDMANIC_QP_ATTR_RQ_PSN)
		qp->resp.expected_psn = attr->rq_psn;
	if (mask & RDMANIC_QP_ATTR_SQ_PSN)
		qp->req.unacked_psn = qp->req.next_psn = qp->req.max_psn = attr->sq_psn;
	if (mask & RDMANIC_QP_ATTR_QKEY)
		qp->qkey = attr->qkey;
	if (mask & RDMANIC_QP_ATTR_TIMEOUT)
		qp->timeout = attr->timeout;
	if (mask & RDMANIC_QP_ATTR_RETRY_COUNT)
		qp->retry_count = attr->retry_count;
	if (mask & RDMANIC_QP_ATTR_RNR_RETRY_COUNT)
		qp->rnr_retry_count = attr->rnr_retry_count;
	if (mask & RDMANIC_QP_ATTR_MIN_RNR_TIMER)
		qp->min_rnr_timer = attr->min_rnr_timer;
	if (mask & (RDMANIC_QP_ATTR_PEER | RDMANIC_QP_ATTR_SQ_PSN))
		requester_start(qp);
	qp->path.mtu_shift =
		(uint8_t)rte_log2_u32(roce_qp_uses_port(qp) ? qp->path_mtu : SHM_PATH_MTU);
}

static void roce_qp_start_keepalive(struct roce_qp *qp)
{
	struct roce_lane *lane = roce_qp_get_lane(qp);

	if (qp->base.conn && qp->path.kind == ROCE_PATH_SHM) {
		list_append(&lane->local_keepalive_qps, &qp->keepalive_node);
		if (qp->peer_epoch % 2 == 0 ||
		    shm_get_slot_epoch(lane->shm, qp->path.peer_slot) != qp->peer_epoch)
			lane->seen_peer_exit_count--; /* the peer has exited: force a scan */
	} else if (qp->base.conn && qp->base.type == RDMANIC_QP_RC) {
		list_append(&lane->remote_keepalive_qps, &qp->keepalive_node);
	}
}

/* Validates, then applies, the engine's part of an attribute change. */
static int roce_qp_apply_attr(struct roce_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			      uint32_t mask)
{
	int ret = roce_qp_check_attr(qp, attr, mask);
	struct route route;
	uint8_t slot = 0;

	if (ret == 0 && mask & RDMANIC_QP_ATTR_PEER)
		ret = roce_qp_resolve_peer(qp, attr, &route, &slot);
	if (ret == 0 && mask & RDMANIC_QP_ATTR_PEER)
		ret = roce_qp_alloc_lossy_state(qp, slot);
	if (ret == 0 && mask & RDMANIC_QP_ATTR_RESPONDER_RESOURCES &&
	    qp->base.type == RDMANIC_QP_RC)
		ret = responder_alloc_resources(qp, attr->base.responder_resources);
	if (ret == 0 && mask & RDMANIC_QP_ATTR_PEER && qp->base.type == RDMANIC_QP_RC && !slot)
		ret = peer_attach(qp, &route.flow, attr->dest_qpn);
	if (ret < 0)
		return ret;
	if (mask & RDMANIC_QP_ATTR_PEER)
		roce_qp_set_peer(qp, attr, &route, slot);
	roce_qp_set_attr(qp, attr, mask);
	if (roce_qp_is_transition(&qp->base, &attr->base, mask, RDMANIC_QP_RTR, RDMANIC_QP_RTS))
		roce_qp_start_keepalive(qp);
	if (roce_qp_is_transition(&qp->base, &attr->base, mask, RDMANIC_QP_SQE, RDMANIC_QP_RTS)) {
		qp->req.wqe_index = qp->base.sq.head;
		qp->req.unacked_psn = qp->req.max_psn = qp->req.next_psn;
	}
	return 0;
}

int roce_qp_prepare(struct rdmanic_qp *base, const struct rdmanic_qp_attr *attr, uint32_t mask)
{
	const struct rdmanic_roce_qp_attr roce_attr = { .base = *attr };

	return roce_qp_apply_attr(to_roce_qp(base), &roce_attr, mask);
}

static int roce_qp_check_transport(const char *call, const struct rdmanic_qp *qp)
{
	/* A traced lane has a copy of its transport. */
	if (qp->lane->transport->name != roce_transport.name)
		return set_error(EOPNOTSUPP, "%s: %s is not a RoCE device; see rdmanic_cap_ib_cm()",
				 call, to_roce_lane(qp->lane)->port->name);
	return 0;
}

int rdmanic_roce_qp_modify(struct rdmanic_qp *qp, const struct rdmanic_roce_qp_attr *attr,
			   uint32_t mask)
{
	int ret = roce_qp_check_transport(__func__, qp);

	if (ret == 0)
		ret = qp_check_modify(__func__, qp, &attr->base, mask);
	if (ret == 0)
		ret = roce_qp_apply_attr(to_roce_qp(qp), attr, mask);
	if (ret == 0)
		qp_apply_modify(qp, &attr->base, mask);
	return ret;
}

int rdmanic_roce_qp_query(const struct rdmanic_qp *base, struct rdmanic_roce_qp_attr *attr)
{
	const struct roce_qp *qp = to_roce_qp(base);
	int ret = roce_qp_check_transport(__func__, base);

	if (ret < 0)
		return ret;
	*attr = (struct rdmanic_roce_qp_attr){
		.ah = qp->ah,
		.dest_qpn = (uint32_t)field_get(BTH_QPN, qp->bth),
		.path_mtu = qp->path_mtu,
		.rq_psn = qp->resp.expected_psn & BTH_PSN,
		.sq_psn = (base->type == RDMANIC_QP_UD ? qp->req.next_psn : qp->req.max_psn) &
			  BTH_PSN,
		.qkey = qp->qkey,
		.timeout = qp->timeout,
		.retry_count = qp->retry_count,
		.rnr_retry_count = qp->rnr_retry_count,
		.min_rnr_timer = qp->min_rnr_timer,
	};
	clear_trailing_padding(&attr->ah, traffic_class);
	clear_trailing_padding(attr, min_rnr_timer);
	rdmanic_qp_query(base, &attr->base);
	return 0;
}
