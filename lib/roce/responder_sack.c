/* SPDX-License-Identifier: BSD-3-Clause */
/* The responder's half of selective repeat: it holds the requests after a gap, and reports them. */
#include "roce_qp.h"

void responder_queue_sack(struct roce_qp *qp, uint8_t flags)
{
	struct sack_state *state = &qp->resp.sack;

	if (!state->is_pending)
		state->seen_end_psn = qp->resp.expected_psn;
	state->is_pending = true;
	state->flags |= flags;
	qp_schedule(&qp->base);
}

static void responder_report_seen(struct roce_qp *qp, uint32_t end_psn, uint8_t flags)
{
	responder_queue_sack(qp, flags);
	if (serial_is_before(qp->resp.sack.seen_end_psn, end_psn))
		qp->resp.sack.seen_end_psn = end_psn;
}

bool responder_hold_request(struct roce_qp *qp, const struct packet *packet, uint32_t psn)
{
	struct responder *resp = &qp->resp;
	const uint32_t psn_count =
		packet->op.kind == PACKET_READ ? roce_count_packets(qp, packet->dma_len) : 1;
	const bool extends_run = resp->sack.requests && resp->sack.requests->psns.end_psn == psn;
	enum reorder_status status;

	/*
	 * Until a request has the expected PSN, the sender may be the QP's previous connection,
	 * whose requests must never execute.
	 */
	if (!roce_qp_is_selective(qp) || resp->nak_sent ||
	    (resp->msn == 0 && resp->message == PACKET_UNKNOWN))
		return false;
	status = reorder_insert(qp, &resp->sack.requests, resp->expected_psn, psn, psn_count,
				packet);
	if (status == REORDER_DROPPED)
		roce_qp_inc_counter(qp, COUNTER_OUT_OF_SEQUENCE);
	else if (status == REORDER_DUPLICATE)
		roce_qp_inc_counter(qp, COUNTER_DUPLICATE_REQUESTS);
	if (status != REORDER_HELD || !extends_run || packet->psn_word & BTH_ACK_REQUEST)
		responder_report_seen(qp, psn + psn_count,
				      status == REORDER_DUPLICATE ? SACK_DUPLICATE : 0);
	return true;
}

void responder_handle_sack_request(struct roce_qp *qp, const struct packet *packet, uint32_t psn)
{
	if (packet->payload_len != SACK_REQUEST_LEN) {
		roce_qp_inc_counter(qp, COUNTER_DROP_BAD_HEADER);
		return;
	}
	qp->resp.sack.timestamp = get_be32(packet->payload);
	responder_report_seen(qp, psn, SACK_ECHO);
}

bool responder_send_sack(struct roce_qp *qp, const struct egress *egress)
{
	struct sack_state *state = &qp->resp.sack;
	const struct psn_set *held = reorder_get_psns(state->requests);
	struct sack sack = { .flags = state->flags,
			     .timestamp = state->timestamp,
			     .expected_psn = qp->resp.expected_psn,
			     .end_psn = held ? held->end_psn : qp->resp.expected_psn };
	uint8_t *packet = egress_reserve(egress, BTH_LEN + SACK_HEADER_LEN + roce_qp_get_mtu(qp));

	if (!packet)
		return false;
	if (serial_is_before(sack.end_psn, state->seen_end_psn))
		sack.end_psn = state->seen_end_psn;
	egress_commit(egress, (uint32_t)(put_sack(packet, qp->bth, &sack, held) - packet), 0,
		      false);
	roce_qp_inc_counter(qp, COUNTER_SACKS_SENT);
	state->is_pending = false;
	state->flags = 0;
	return true;
}

void responder_stop_selective(struct roce_qp *qp)
{
	reorder_clear(qp, &qp->resp.sack.requests);
	psn_range_free_list(qp, &qp->resp.sack.repairs);
	qp->resp.sack.is_pending = false;
}
