/* SPDX-License-Identifier: BSD-3-Clause */
/* The QP state machine. */
#include "error.h"
#include "padding.h"
#include "qp.h"
#include "recv.h"
#include "send.h"

#define STATE_BIT(name) BIT(RDMANIC_QP_##name)

constexpr uint32_t COMMON_ATTRS =
	RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_ACCESS | RDMANIC_QP_ATTR_INITIATOR_DEPTH |
	RDMANIC_QP_ATTR_RESPONDER_RESOURCES | RDMANIC_QP_ATTR_NOTIFY_DRAINED;
constexpr uint32_t QP_ACCESS_FLAGS =
	ACCESS_REMOTE | RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_MW_BIND;

static const struct {
	const char *name;
	uint64_t next_states; /* RESET and ERROR are also valid from every state */
} qp_states[] = {
	[RDMANIC_QP_RESET] = { "RESET", STATE_BIT(INIT) },
	[RDMANIC_QP_INIT] = { "INIT", STATE_BIT(INIT) | STATE_BIT(RTR) },
	[RDMANIC_QP_RTR] = { "RTR", STATE_BIT(RTS) },
	[RDMANIC_QP_RTS] = { "RTS", STATE_BIT(RTS) | STATE_BIT(SQD) },
	[RDMANIC_QP_SQD] = { "SQD", STATE_BIT(SQD) | STATE_BIT(RTS) },
	[RDMANIC_QP_SQE] = { "SQE", STATE_BIT(RTS) },
	[RDMANIC_QP_ERROR] = { "ERROR", 0 },
};

enum rdmanic_qp_state rdmanic_qp_state(const struct rdmanic_qp *qp)
{
	return qp->state;
}

const char *qp_state_to_string(enum rdmanic_qp_state state)
{
	return qp_states[state].name;
}

void qp_flush(struct rdmanic_qp *qp)
{
	while (wqe_ring_count(&qp->sq))
		send_complete(qp, RDMANIC_WC_FLUSHED);
	qp->sq_started = qp->sq.head;
	while (qp->state == RDMANIC_QP_ERROR &&
	       (qp->has_held_wqe || (qp->rq->owner && wqe_ring_count(&qp->rq->ring))))
		recv_complete(qp, RDMANIC_WC_FLUSHED, 0, 0);
}

static void qp_stop_engine(struct rdmanic_qp *qp)
{
	qp->lane->transport->qp_stop(qp);
	list_remove(&qp->ready_node);
	qp->awaits_first_packet = false;
	qp->notify_drained = false;
}

void qp_fail(struct rdmanic_qp *qp)
{
	if (qp->state == RDMANIC_QP_ERROR)
		return;
	qp_stop_engine(qp);
	qp->state = RDMANIC_QP_ERROR;
	qp_flush(qp);
	if (!qp->rq->owner)
		qp_raise_event(qp, RDMANIC_EVENT_LAST_WQE_REACHED);
}

void qp_handle_peer_loss(struct rdmanic_qp *qp)
{
	qp_fail(qp);
	if (qp->conn)
		qp->lane->notify_cm(qp, QP_PEER_LOST);
}

void qp_handle_first_packet(struct rdmanic_qp *qp)
{
	qp->awaits_first_packet = false;
	qp_raise_event(qp, RDMANIC_EVENT_COMM_ESTABLISHED);
	if (qp->conn)
		qp->lane->notify_cm(qp, QP_FIRST_PACKET);
}

static void qp_enter_reset(struct rdmanic_qp *qp)
{
	qp_stop_engine(qp);
	qp->state = RDMANIC_QP_RESET;
	qp->lane->transport->qp_reset(qp);
	qp->sq.head = qp->sq.tail = qp->sq_started = 0;
	qp->own_rq.ring.head = qp->own_rq.ring.tail = 0;
	qp->has_held_wqe = false;
	qp->lost_completion = false;
	qp->access = qp->initiator_depth = qp->responder_resources = 0;
	cq_purge(qp->send_cq, qp->qpn);
	if (qp->recv_cq != qp->send_cq)
		cq_purge(qp->recv_cq, qp->qpn);
}

int qp_check_modify(const char *call, const struct rdmanic_qp *qp,
		    const struct rdmanic_qp_attr *attr, uint32_t mask)
{
	if (mask & RDMANIC_QP_ATTR_STATE) {
		if ((unsigned int)attr->state >= RTE_DIM(qp_states))
			return set_error(EINVAL, "%s: state %d is not an enum rdmanic_qp_state",
					 call, attr->state);
		if (!((qp_states[qp->state].next_states | STATE_BIT(RESET) | STATE_BIT(ERROR)) &
		      BIT(attr->state)))
			return set_error(EINVAL, "%s: QP %#x cannot change state from %s to %s",
					 call, qp->qpn, qp_states[qp->state].name,
					 qp_states[attr->state].name);
	}
	if (mask & RDMANIC_QP_ATTR_ACCESS && attr->access & ~QP_ACCESS_FLAGS)
		return set_error(EINVAL, "%s: access %#x has flags outside the QP access flags %#x",
				 call, attr->access, QP_ACCESS_FLAGS);
	if (mask & RDMANIC_QP_ATTR_INITIATOR_DEPTH && attr->initiator_depth > READ_DEPTH_MAX)
		return set_error(EINVAL, "%s: initiator_depth %u exceeds the limit of %u", call,
				 attr->initiator_depth, (uint32_t)READ_DEPTH_MAX);
	if (mask & RDMANIC_QP_ATTR_RESPONDER_RESOURCES &&
	    attr->responder_resources > READ_DEPTH_MAX)
		return set_error(EINVAL, "%s: responder_resources %u exceeds the limit of %u", call,
				 attr->responder_resources, (uint32_t)READ_DEPTH_MAX);
	return 0;
}

static void qp_enter_state(struct rdmanic_qp *qp, enum rdmanic_qp_state state, bool notify_drained)
{
	if (state == RDMANIC_QP_RESET) {
		qp_enter_reset(qp);
	} else if (state == RDMANIC_QP_ERROR) {
		qp_fail(qp);
	} else {
		qp->state = state;
		qp->awaits_first_packet = state == RDMANIC_QP_RTR && qp->type != RDMANIC_QP_UD;
		qp->notify_drained =
			state == RDMANIC_QP_SQD && (notify_drained || qp->notify_drained);
		send_check_drained(qp);
		if (state >= RDMANIC_QP_RTS && wqe_ring_count(&qp->sq))
			qp_schedule(qp);
	}
}

void qp_apply_modify(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr, uint32_t mask)
{
	lane_update_time(qp->lane);
	if (mask & RDMANIC_QP_ATTR_ACCESS)
		qp->access = (uint8_t)attr->access;
	if (mask & RDMANIC_QP_ATTR_INITIATOR_DEPTH)
		qp->initiator_depth = attr->initiator_depth;
	if (mask & RDMANIC_QP_ATTR_RESPONDER_RESOURCES)
		qp->responder_resources = attr->responder_resources;
	if (mask & RDMANIC_QP_ATTR_STATE) {
		/*
		 * qp_stop() may look up memory keys, which requires a read-side critical section.
		 */
		bool outside_poll = qp->lane->mkey_reader.sequence % 2 == 0;

		if (outside_poll)
			mkey_reader_enter(&qp->lane->mkey_reader);
		qp_enter_state(qp, attr->state, mask & RDMANIC_QP_ATTR_NOTIFY_DRAINED);
		if (outside_poll)
			mkey_reader_leave(&qp->lane->mkey_reader);
	}
}

int rdmanic_qp_modify(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr, uint32_t mask)
{
	const struct transport_ops *transport = qp->lane->transport;
	int ret = mask & ~COMMON_ATTRS
			  ? set_error(EINVAL,
				      "rdmanic_qp_modify: mask %#x has unknown attributes %#x",
				      mask, mask & ~COMMON_ATTRS)
			  : qp_check_modify(__func__, qp, attr, mask);

	if (ret == 0 && transport->qp_prepare)
		ret = transport->qp_prepare(qp, attr, mask);
	if (ret == 0)
		qp_apply_modify(qp, attr, mask);
	return ret;
}

void rdmanic_qp_query(const struct rdmanic_qp *qp, struct rdmanic_qp_attr *attr)
{
	*attr = (struct rdmanic_qp_attr){
		.state = qp->state,
		.access = qp->access,
		.initiator_depth = qp->initiator_depth,
		.responder_resources = qp->responder_resources,
		.draining = qp->state == RDMANIC_QP_SQD && qp->sq.head != qp->sq_started,
	};
	clear_trailing_padding(attr, draining);
}
