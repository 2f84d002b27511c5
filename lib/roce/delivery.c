/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Acknowledges each message before its receive completion can be dequeued, since the application
 * may exit or block as soon as it has that completion.
 *
 * Normally the poll that receives a message also sends its ACK. Otherwise the completion is held in
 * the CQ: while the QP waits to be scheduled, for free buffers or for its next hop; while the ACK
 * is in the port's backlog; and while the requester has yet to copy an earlier READ response that
 * was sent by reference, without which it cannot complete the message.
 */
#include "roce_qp.h"

constexpr uint64_t HOLD_SLEEP_MIN_NS = 16 * NS_PER_US;
constexpr uint64_t HOLD_SLEEP_MAX_NS = 4 * NS_PER_MS;

void delivery_record_ack(struct roce_qp *qp, const struct egress *egress, uint32_t receive_count)
{
	struct delivery *delivery = &qp->delivery;

	if (!serial_is_before(delivery->acked.receive_count, receive_count))
		return;
	delivery->acked.receive_count = receive_count;
	delivery->acked.position = egress && egress->kind == EGRESS_PORT
					   ? egress_get_port_position(egress->lane)
					   : qp->resp.reference_position;
}

static bool delivery_is_position_reached(const struct roce_qp *qp, uint64_t position)
{
	return !position || egress_is_position_reached(roce_qp_get_lane(qp), &qp->path, position);
}

/* Makes visible the first `receive_count` receive completions, and holds the later ones. */
static void delivery_release_receives(struct roce_qp *qp, uint32_t receive_count)
{
	struct delivery *delivery = &qp->delivery;
	const uint32_t held_count = delivery->completed_count - receive_count;

	if (unlikely(held_count != delivery->held_count ||
		     (held_count && receive_count != delivery->released_count)))
		cq_hold_receives(qp->base.recv_cq, qp->base.qpn,
				 delivery->completed_count - delivery->released_count, held_count);
	delivery->released_count = receive_count;
	delivery->held_count = held_count;
	if (!held_count)
		list_remove(&delivery->node);
}

/* Returns whether a completion that an earlier call held has been released. */
static bool delivery_update_qp(struct roce_qp *qp)
{
	struct delivery *delivery = &qp->delivery;
	uint32_t receive_count = delivery->released_count;
	bool released;

	/* `awaited` stays fixed until it is reached, so that later ACKs cannot starve it. */
	while (receive_count != delivery->acked.receive_count) {
		if (receive_count == delivery->awaited.receive_count)
			delivery->awaited = delivery->acked;
		if (!delivery_is_position_reached(qp, delivery->awaited.position))
			break;
		receive_count = delivery->awaited.receive_count;
	}
	released = delivery->held_count && receive_count != delivery->released_count;
	if (released || !delivery->held_count)
		roce_qp_get_lane(qp)->delivery_progress_ns = qp->base.lane->now_ns;
	delivery_release_receives(qp, receive_count);
	return released;
}

uint32_t delivery_finish_receive(struct roce_lane *lane)
{
	uint32_t released_count = 0;

	list_for_each(node, &lane->delivery_list) {
		struct roce_qp *qp = list_entry(node, struct roce_qp, delivery.node);

		responder_ack_unrequested(qp);
		/* A scheduled QP is updated after this poll's transmit round. */
		if (!list_linked(&qp->base.ready_node))
			released_count += delivery_update_qp(qp);
	}
	return released_count;
}

uint32_t delivery_finish_transmit(struct roce_lane *lane)
{
	uint32_t released_count = 0;

	list_for_each(node, &lane->delivery_list)
		released_count +=
			delivery_update_qp(list_entry(node, struct roce_qp, delivery.node));
	return released_count;
}

uint64_t delivery_get_sleep_ns(const struct roce_lane *lane)
{
	if (list_empty(&lane->delivery_list))
		return TIMEOUT_INFINITE;
	return RTE_MIN(HOLD_SLEEP_MIN_NS + (lane->base.now_ns - lane->delivery_progress_ns),
		       HOLD_SLEEP_MAX_NS);
}

void delivery_stop(struct roce_qp *qp)
{
	delivery_release_receives(qp, qp->delivery.completed_count);
}
