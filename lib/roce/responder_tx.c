/* SPDX-License-Identifier: BSD-3-Clause */
/* Transmits an RC responder's READ responses and atomic ACKs in order, then its ACKs or NAK. */
#include <stdlib.h>

#include "error.h"
#include "reference.h"
#include "roce_qp.h"

/* Limits how long one long READ keeps a stream of short ones on the slower by-reference path. */
constexpr uint8_t SHORT_REFERENCES_MAX = 16;

int responder_alloc_resources(struct roce_qp *qp, uint32_t requested_count)
{
	struct responder *resp = &qp->resp;
	uint32_t old_count = resp->resources ? resp->res_mask + 1 : 0;
	uint32_t count = rte_align32pow2(requested_count);
	struct resp_res *resources;

	if (count <= old_count)
		return 0;
	resources = calloc(count, sizeof(*resources));
	if (!resources)
		return set_error_no_memory("a QP's responder resources");
	for (uint32_t index = resp->res_tail - old_count;
	     resp->resources && index != resp->res_tail; index++)
		resources[index & (count - 1)] = resp->resources[index & resp->res_mask];
	free(resp->resources);
	resp->resources = resources;
	resp->res_mask = count - 1;
	return 0;
}

void responder_queue_fatal_nak(struct roce_qp *qp, enum syndrome syndrome, uint32_t psn)
{
	roce_qp_inc_counter(qp, syndrome == SYNDROME_ACCESS ? COUNTER_ACCESS_ERRORS
							    : COUNTER_INVALID_REQUESTS);
	if (syndrome == SYNDROME_ACCESS)
		qp_raise_event(&qp->base, RDMANIC_EVENT_QP_ACCESS_ERROR);
	qp->resp.syndrome = syndrome;
	qp->resp.nak_psn = psn;
	qp->resp.fatal_error_pending = true;
	qp_schedule(&qp->base);
}

static uint8_t *responder_put_read_headers(const struct roce_qp *qp, const struct resp_res *res,
					   uint8_t *pos, uint32_t unpadded_len)
{
	static const uint8_t opcodes[] = { OPCODE_READ_MIDDLE, OPCODE_READ_FIRST, OPCODE_READ_LAST,
					   OPCODE_READ_ONLY };
	unsigned int segment_flags = (res->next_psn == res->start_psn ? IS_FIRST : 0) |
				     (res->next_psn + 1 == res->end_psn ? IS_LAST : 0);

	pos = put_bth(pos, qp->bth, opcodes[segment_flags], unpadded_len, res->next_psn, false);
	return segment_flags ? put_aeth(pos, SYNDROME_ACK_NO_CREDITS, res->msn) : pos;
}

/* The rkey was invalidated while the READ response was being sent. */
static void responder_abort_read(struct roce_qp *qp, struct resp_res *res)
{
	if (!res->replay) {
		qp->resp.res_head = qp->resp.res_tail;
		responder_queue_fatal_nak(qp, SYNDROME_ACCESS, res->next_psn);
	}
	res->next_psn = res->end_psn;
}

/* Whether the requester has yet to copy a response that was sent by reference. */
static bool responder_has_unread_ref(struct roce_qp *qp)
{
	struct responder *resp = &qp->resp;

	if (egress_is_position_reached(roce_qp_get_lane(qp), &qp->path, resp->reference_position))
		resp->reference_position = 0;
	return resp->reference_position != 0;
}

/*
 * Sends one packet of a READ response; an atomic write's response is an empty one. Returns false if
 * the egress is blocked.
 *
 * READs must load memory in order, and a reference is loaded only when the requester copies it. So
 * the responses that follow an unread reference also go by reference, or wait until it is read.
 */
static bool responder_send_read_response(struct roce_qp *qp, const struct egress *egress,
					 struct resp_res *res, budget_t *budget)
{
	struct responder *resp = &qp->resp;
	uint32_t len = RTE_MIN(res->remaining, roce_qp_get_mtu(qp));
	const bool is_long = egress_can_send_by_ref(egress, len) && qp->path.by_reference;
	const bool follows_reference = unlikely(resp->reference_position) && len;
	uint8_t *packet;
	struct buffer_ref ref;

	*budget -= (budget_t)len;
	if ((is_long || (follows_reference && egress_can_send_by_ref(egress, REF_BYTES_MIN) &&
			 resp->short_reference_count < SHORT_REFERENCES_MAX &&
			 responder_has_unread_ref(qp))) &&
	    mkey_make_ref(&qp->base.access_ctx, res->rkey, RDMANIC_ACCESS_REMOTE_READ, res->value,
			  len, &ref) &&
	    !res->carry.len && (len == res->remaining || (ref.offset + len) % WORD_BYTES == 0) &&
	    reference_grant(qp, egress, &ref)) {
		packet = egress_reserve_by_ref(egress, &ref);
		if (!packet)
			return false;
		qp->has_sent_refs = true;
		delivery_record_ack(qp, egress, res->receive_count);
		resp->reference_position = egress_get_ring_position(egress);
		resp->short_reference_count = is_long ? 0 : resp->short_reference_count + 1;
		egress_commit_by_ref(
			egress, (uint32_t)(responder_put_read_headers(qp, res, packet, 0) - packet),
			len, false);
	} else if (follows_reference && responder_has_unread_ref(qp)) {
		return false;
	} else {
		uint8_t *payload;
		uint32_t padded_len;

		packet = egress_reserve(egress, TRANSPORT_HEADERS_MAX + len);
		if (!packet)
			return false;
		payload = responder_put_read_headers(qp, res, packet, len);
		padded_len = egress_put_pad(payload, len);
		if (!mkey_read_packet(&qp->base.access_ctx, res->rkey, res->value, payload, len,
				      res->remaining - len, &res->carry)) {
			responder_abort_read(qp, res);
			return true;
		}
		if (read_repair_needs_digest(qp))
			read_repair_record(qp, res->next_psn, payload, len);
		egress_commit(egress, (uint32_t)(payload - packet) + padded_len, 0, false);
		delivery_record_ack(qp, egress, res->receive_count);
	}
	res->value += len;
	res->remaining -= len;
	res->next_psn++;
	return true;
}

static bool responder_send_atomic_ack(struct roce_qp *qp, const struct egress *egress,
				      struct resp_res *res)
{
	constexpr uint32_t PACKET_LEN = BTH_LEN + AETH_LEN + ATOMIC_LEN;
	uint8_t *pos = egress_reserve(egress, PACKET_LEN);

	if (!pos)
		return false;
	pos = put_bth(pos, qp->bth, OPCODE_ATOMIC_ACK, 0, res->next_psn++, false);
	put_be64(put_aeth(pos, SYNDROME_ACK_NO_CREDITS, res->msn), res->value);
	egress_commit(egress, PACKET_LEN, 0, false);
	delivery_record_ack(qp, egress, res->receive_count);
	return true;
}

static bool responder_send_ack(struct roce_qp *qp, const struct egress *egress)
{
	struct responder *resp = &qp->resp;
	uint8_t *pos = egress_reserve(egress, BTH_LEN + AETH_LEN);
	/* An ACK has the last executed PSN; a NAK has the PSN that was rejected or is missing. */
	uint32_t psn = resp->fatal_error_pending
			       ? resp->nak_psn
			       : resp->expected_psn - (resp->syndrome == SYNDROME_ACK_NO_CREDITS);

	if (!pos)
		return false;
	put_aeth(put_bth(pos, qp->bth, OPCODE_ACK, 0, psn, false), resp->syndrome, resp->msn);
	egress_commit(egress, BTH_LEN + AETH_LEN, 0, false);
	delivery_record_ack(qp, egress, qp->delivery.completed_count);
	if (resp->has_shared_ack)
		shared_ack_clear_outgoing(qp);
	resp->syndrome = 0;
	list_remove(&resp->delayed_ack_node);
	return true;
}

enum tx_status responder_transmit(struct roce_qp *qp, const struct egress *egress, budget_t *budget)
{
	struct responder *resp = &qp->resp;

	if (unlikely(resp->sack.repairs)) {
		const enum tx_status status = read_repair_transmit(qp, egress, budget);

		if (status != TX_DONE)
			return status;
	}
	while (resp->res_head != resp->res_tail) {
		struct resp_res *res = &resp->resources[resp->res_head & resp->res_mask];

		if (res->next_psn == res->end_psn) {
			resp->res_head++;
			continue;
		}
		if (*budget <= 0)
			return TX_BUDGET_EXHAUSTED;
		*budget -= PACKET_COST;
		if (!(res->kind == PACKET_ATOMIC
			      ? responder_send_atomic_ack(qp, egress, res)
			      : responder_send_read_response(qp, egress, res, budget)))
			return TX_BLOCKED;
	}
	if (resp->syndrome && !responder_send_ack(qp, egress))
		return TX_BLOCKED;
	if (unlikely(resp->sack.is_pending) && !responder_send_sack(qp, egress))
		return TX_BLOCKED;
	return TX_DONE;
}

static void responder_flush_delayed_ack(struct roce_qp *qp)
{
	if (list_linked(&qp->resp.delayed_ack_node) && !qp->resp.syndrome)
		qp->resp.syndrome = SYNDROME_ACK_NO_CREDITS;
	list_remove(&qp->resp.delayed_ack_node);
}

/* The ACK of a complete message may be delayed only if a shared ACK replaces it. */
void responder_ack_unrequested(struct roce_qp *qp)
{
	if (!list_linked(&qp->resp.delayed_ack_node) || qp->resp.syndrome)
		return;
	if (qp->path.lossless && !responder_has_tx_work(qp) && shared_ack_store(qp)) {
		delivery_record_ack(qp, nullptr, qp->delivery.completed_count);
	} else {
		responder_flush_delayed_ack(qp);
		qp_schedule(&qp->base);
	}
}

void responder_flush_delayed_acks(struct roce_lane *lane)
{
	timer_stop(&lane->base.timers, &lane->delayed_ack_timer);
	list_for_each(node, &lane->delayed_ack_list) {
		struct roce_qp *qp = list_entry(node, struct roce_qp, resp.delayed_ack_node);

		responder_flush_delayed_ack(qp);
		qp_schedule(&qp->base);
	}
}

/*
 * Called when the QP stops. Without a final ACK, the peer would fail requests that were executed.
 */
void responder_flush_responses(struct roce_qp *qp)
{
	struct responder *resp = &qp->resp;
	struct egress egress;

	responder_flush_delayed_ack(qp);
	if (resp->syndrome && resp->res_head == resp->res_tail && roce_qp_open_egress(qp, &egress))
		responder_send_ack(qp, &egress);
	resp->syndrome = 0;
	resp->fatal_error_pending = false;
	resp->res_head = resp->res_tail;
}

void responder_revoke_refs(struct roce_qp *qp)
{
	for (uint32_t i = 0; qp->resp.resources && i <= qp->resp.res_mask; i++) {
		if (qp->resp.resources[i].kind == PACKET_READ)
			mkey_revoke_refs(&qp->base.access_ctx, qp->resp.resources[i].rkey);
	}
}
