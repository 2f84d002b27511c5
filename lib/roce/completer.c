/* SPDX-License-Identifier: BSD-3-Clause */
/* Processes the responses to an RC QP's requests, completes WQEs, and triggers retransmission. */
#include "roce_qp.h"
#include "send.h"

/*
 * A standard duplicate makes the responder load a READ's memory again. Held responses would then be
 * older than those before them, so none is held until every PSN sent so far is acknowledged.
 */
void completer_suspend_selective(struct roce_qp *qp)
{
	scoreboard_clear(qp);
	qp->req.goes_back_n = true;
	qp->req.go_back_end_psn = qp->req.max_psn;
}

/* Go-back-N: transmission resumes at `unacked_psn`, as in req_retry() in Linux's rxe_req.c. */
void completer_rewind_requester(struct roce_qp *qp)
{
	struct requester *req = &qp->req;

	completer_suspend_selective(qp);
	req->wqe_index = qp->base.sq.head;
	req->next_psn = req->unacked_psn;
	req->rd_atomic_count = 0;
	req->rewound = true;
	rtt_cancel_timing(&qp->lossy->rtt);
	timeout_stop_probing(req);
	req->probe.stall_ns = 0;
	req->rto_start_ns = qp->base.lane->now_ns;
	qp_schedule(&qp->base);
}

void completer_handle_loss(struct roce_qp *qp, enum loss_kind kind)
{
	struct requester *req = &qp->req;

	if (!qp->path.lossless && (!req->rewound || kind == LOSS_TAIL))
		cwnd_on_loss(&qp->lossy->cwnd, &qp->lossy->rtt, kind, req->unacked_psn, 1,
			     req->max_psn, qp->base.lane->now_ns);
	completer_rewind_requester(qp);
	timeout_start_timer(qp);
}

void completer_fail_wqe(struct roce_qp *qp, enum rdmanic_wc_status status)
{
	send_fail(&qp->base, status);
	if (status == RDMANIC_WC_RETRY_EXCEEDED)
		qp_handle_peer_loss(&qp->base);
}

void completer_complete_wqes(struct roce_qp *qp)
{
	struct rdmanic_qp *base = &qp->base;
	struct requester *req = &qp->req;

	while (base->sq.head != base->sq_started &&
	       !serial_is_before(req->unacked_psn, send_get_wqe(base, base->sq.head)->end_psn))
		send_complete(base, RDMANIC_WC_OK);
	/* After a rewind, responses to the original packets can advance past `next_psn`. */
	if (unlikely(serial_is_before(req->next_psn, req->unacked_psn) ||
		     serial_is_before(req->wqe_index, base->sq.head))) {
		req->wqe_index = base->sq.head;
		req->next_psn = req->unacked_psn;
	}
	send_check_drained(base);
}

static void completer_add_rtt_sample(struct roce_qp *qp, uint32_t sample_ns)
{
	struct requester *req = &qp->req;
	const bool is_rto_shortened = req->backoff || !qp->lossy->rtt.srtt_ns;

	rtt_add_sample(&qp->lossy->rtt, sample_ns, qp->base.lane->now_ns);
	cwnd_on_rtt_sample(&qp->lossy->cwnd, &qp->lossy->rtt, qp->base.lane->now_ns);
	/* Karn's rule: the backoff lasts until there is a valid sample. */
	req->backoff = 0;
	req->probe.stall_ns = 0;
	if (!req->probe.is_active) /* the replies to earlier probes have arrived */
		req->probe.reply_psn = req->unacked_psn - 1;
	if (is_rto_shortened)
		timeout_start_timer(qp);
}

/* The PSNs before `end_psn` have left the network. */
void completer_on_delivered(struct roce_qp *qp, uint32_t end_psn)
{
	struct requester *req = &qp->req;
	const uint64_t now_ns = qp->base.lane->now_ns;

	if (qp->lossy->rtt.timed_count && serial_is_before(qp->lossy->rtt.timed[0].psn, end_psn))
		completer_add_rtt_sample(qp, rtt_finish_timing(&qp->lossy->rtt, end_psn, now_ns));
	if (serial_is_before(qp->lossy->cwnd.delivered_psn, end_psn))
		cwnd_on_delivered(&qp->lossy->cwnd, &qp->lossy->rtt, end_psn, req->max_psn, now_ns);
}

static void completer_on_progress(struct roce_qp *qp)
{
	struct requester *req = &qp->req;

	req->ack_timeout_start_ns = req->rto_start_ns = qp->base.lane->now_ns;
	req->retries_used = req->rnr_retries_used = 0;
	if (unlikely(req->backoff) && (req->rewound || qp->path.lossless)) {
		req->backoff = 0;
		timeout_start_timer(qp);
	}
	req->single_packet = req->rewound = false;
	if (!qp->path.lossless) {
		completer_on_delivered(qp, req->unacked_psn);
		req->goes_back_n &= serial_is_before(req->unacked_psn, req->go_back_end_psn);
	}
	completer_complete_wqes(qp);
	if (unlikely(req->probe.is_active))
		timeout_on_progress(qp);
	if (unlikely(req->rnr_waiting)) {
		req->rnr_waiting = false;
		timeout_start_timer(qp);
	}
	if (req->wqe_index != qp->base.sq.tail)
		qp_schedule(&qp->base);
}

/*
 * Acknowledges all PSNs before `psn`. Returns false if it stops at a READ or atomic whose response
 * is missing.
 */
static bool completer_ack_before(struct roce_qp *qp, uint32_t psn)
{
	struct rdmanic_qp *base = &qp->base;
	uint32_t unacked_psn = qp->req.unacked_psn;

	if (unacked_psn == psn)
		return true;
	for (;;) {
		const struct send_wqe *wqe = send_get_wqe(base, base->sq.head);

		if (unlikely(op_is_rd_atomic(wqe->wr.op)))
			break;
		if (!serial_is_before(wqe->end_psn, psn)) {
			unacked_psn = psn;
			break;
		}
		unacked_psn = wqe->end_psn;
		send_complete(base, RDMANIC_WC_OK);
	}
	if (unacked_psn != qp->req.unacked_psn) {
		qp->req.unacked_psn = unacked_psn;
		completer_on_progress(qp);
	}
	return unacked_psn == psn;
}

void completer_apply_shared_ack(struct roce_qp *qp)
{
	const struct requester *req = &qp->req;
	uint32_t psn;

	if (!shared_ack_load(qp, &psn))
		return;
	psn = req->unacked_psn + ((psn - req->unacked_psn) & BTH_PSN);
	if (psn - req->unacked_psn < req->max_psn - req->unacked_psn)
		completer_ack_before(qp, psn + 1);
}

/* Later responses reveal the same gap, and must not restart the recovery. */
static void completer_handle_lost_response(struct roce_qp *qp)
{
	if (!qp->req.rewound)
		completer_handle_loss(qp, LOSS_GO_BACK_N);
}

static void completer_handle_rnr_nak(struct roce_qp *qp, uint8_t rnr_timer)
{
	struct rdmanic_lane *lane = qp->base.lane;
	struct requester *req = &qp->req;

	roce_qp_inc_counter(qp, COUNTER_RNR_NAKS_RECEIVED);
	if (req->rnr_waiting)
		return;
	if (qp->rnr_retry_count != RNR_RETRY_INFINITE &&
	    req->rnr_retries_used++ >= qp->rnr_retry_count) {
		completer_fail_wqe(qp, RDMANIC_WC_RNR_RETRY_EXCEEDED);
		return;
	}
	completer_rewind_requester(qp);
	req->retries_used = req->backoff = 0;
	req->single_packet = req->rnr_waiting = true;
	timer_start(&lane->timers, &req->timer, lane->now_ns + rnr_timer_to_ns(rnr_timer));
}

static enum rdmanic_wc_status completer_nak_to_status(uint8_t syndrome)
{
	switch (syndrome) {
	case SYNDROME_INVALID_REQUEST:
		return RDMANIC_WC_REMOTE_INVALID_REQUEST;
	case SYNDROME_ACCESS:
		return RDMANIC_WC_REMOTE_ACCESS;
	case SYNDROME_OPERATION:
		return RDMANIC_WC_REMOTE_OPERATION;
	default:
		return RDMANIC_WC_BAD_RESPONSE;
	}
}

static void completer_handle_ack(struct roce_qp *qp, uint32_t psn, uint8_t syndrome)
{
	uint8_t kind = syndrome & SYNDROME_KIND;

	if (likely(kind == SYNDROME_ACK)) {
		if (!completer_ack_before(qp, psn + 1) &&
		    !(requester_is_selective(qp) && scoreboard_on_ack(qp, psn + 1)))
			completer_handle_lost_response(qp);
	} else if (syndrome == SYNDROME_SEQUENCE) {
		roce_qp_inc_counter(qp, COUNTER_SEQUENCE_NAKS_RECEIVED);
		completer_ack_before(qp, psn);
		if (!qp->req.rnr_waiting)
			completer_handle_loss(qp, LOSS_GO_BACK_N);
	} else if (kind == SYNDROME_RNR) {
		if (completer_ack_before(qp, psn))
			completer_handle_rnr_nak(qp, syndrome & SYNDROME_VALUE);
		else
			completer_handle_lost_response(qp);
	} else {
		/* A fatal NAK: a response that was lost before it will not be retransmitted. */
		completer_ack_before(qp, psn);
		completer_fail_wqe(qp, completer_nak_to_status(syndrome));
	}
}

/*
 * The FIRST and LAST flags are not validated, since responders differ in the opcode that begins a
 * retried READ's response (see check_ack() in Linux's rxe_comp.c).
 */
static enum rdmanic_wc_status completer_place_response(struct roce_qp *qp,
						       const struct send_wqe *wqe,
						       const struct rx_packet *rx, uint32_t psn)
{
	const struct packet *packet = &rx->packet;
	uint32_t offset = read_get_offset(qp, wqe, psn - wqe->first_psn);
	bool returns_value =
		wqe->wr.op == RDMANIC_OP_CMP_SWAP || wqe->wr.op == RDMANIC_OP_FETCH_ADD;
	const uint8_t *bytes = returns_value ? (const uint8_t *)&packet->operand : packet->payload;
	uint32_t len = returns_value ? ATOMIC_LEN : packet->payload_len;
	bool last = psn + 1 == wqe->end_psn;
	bool placed;

	if (!op_is_rd_atomic(wqe->wr.op) ||
	    returns_value != (packet->op.kind == PACKET_ATOMIC_ACK) ||
	    len != read_get_offset(qp, wqe, psn + 1 - wqe->first_psn) - offset)
		return RDMANIC_WC_BAD_RESPONSE;
	if (unlikely(rx->ref.generation) && len)
		placed = sgl_write_from_ref(&qp->base.access_ctx, send_get_sgl(wqe), offset, bytes,
					    len, last);
	else
		placed = sgl_write(&qp->base.access_ctx, send_get_sgl(wqe), offset, bytes, len,
				   last);
	return placed ? RDMANIC_WC_OK : RDMANIC_WC_LOCAL_PROTECTION;
}

static void completer_handle_response(struct roce_qp *qp, const struct rx_packet *rx, uint32_t psn)
{
	struct requester *req = &qp->req;
	enum rdmanic_wc_status status;
	const struct send_wqe *wqe;

	if (!completer_ack_before(qp, psn)) {
		if (!requester_is_selective(qp) || !scoreboard_on_response(qp, &rx->packet, psn))
			completer_handle_lost_response(qp);
		return;
	}
	wqe = send_get_wqe(&qp->base, qp->base.sq.head);
	status = completer_place_response(qp, wqe, rx, psn);
	if (status != RDMANIC_WC_OK) {
		completer_fail_wqe(qp, status);
	} else if (rx_packet_ref_is_valid(rx)) {
		req->unacked_psn = psn + 1;
		if (req->unacked_psn - wqe->first_psn ==
			    read_get_request_end(qp, wqe, psn - wqe->first_psn) &&
		    serial_is_before(psn, req->next_psn))
			req->rd_atomic_count--;
		completer_on_progress(qp);
	}
}

static __rte_noinline void completer_handle_sack(struct roce_qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->req;
	struct psn_set held;
	struct sack sack;
	bool has_gap;

	if (!sack_parse(packet, req->unacked_psn, &sack, &held)) {
		roce_qp_inc_counter(qp, COUNTER_DROP_BAD_HEADER);
		return;
	}
	if (serial_is_before(sack.expected_psn, req->unacked_psn) ||
	    serial_is_before(req->max_psn, sack.end_psn)) {
		roce_qp_inc_counter(qp, COUNTER_DROP_STALE_RESPONSE);
		return;
	}
	roce_qp_inc_counter(qp, COUNTER_SACKS_RECEIVED);
	if (sack.flags & SACK_ECHO)
		completer_add_rtt_sample(qp, rtt_measure(sack.timestamp, qp->base.lane->now_ns));
	if (sack.flags & SACK_DUPLICATE)
		scoreboard_on_duplicate(qp);
	has_gap = !completer_ack_before(qp, sack.expected_psn) || sack.end_psn != sack.expected_psn;
	if (req->rnr_waiting || (!has_gap && !req->has_holes))
		return;
	if (!requester_is_selective(qp) || sack.flags & SACK_REPAIR_REJECTED ||
	    !scoreboard_on_sack(qp, &sack, &held))
		completer_handle_lost_response(qp);
}

/* Processes the ACKs and the held responses that a filled hole has put in order. */
static __rte_noinline void completer_process_held(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	struct scoreboard *board = &qp->lossy->scoreboard;
	struct roce_peer *peer = qp->peer_link.peer; /* a failed QP has none */

	qp_schedule(&qp->base);
	while (req->has_holes) {
		struct held_packet *held;

		if (serial_is_before(req->unacked_psn, board->executed_psn))
			completer_ack_before(qp, board->executed_psn);
		held = reorder_pop(qp, &board->responses, req->unacked_psn);
		if (!held)
			return;
		completer_handle_response(qp, &(struct rx_packet){ .packet = held->packet },
					  req->unacked_psn);
		pool_free(peer, POOL_PACKETS, held);
	}
}

void completer_receive(struct roce_qp *qp, const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	struct requester *req = &qp->req;
	uint32_t psn = packet_extend_psn(packet, req->unacked_psn);

	if (unlikely(packet->op.kind == PACKET_SACK)) {
		completer_handle_sack(qp, packet);
	} else if (unlikely(psn - req->unacked_psn >= req->max_psn - req->unacked_psn)) {
		roce_qp_inc_counter(qp, COUNTER_DROP_STALE_RESPONSE);
		if (packet->op.kind != PACKET_ACK)
			scoreboard_on_duplicate(qp);
		timeout_on_stale_response(qp, packet, psn);
	} else if (packet->op.kind == PACKET_ACK) {
		completer_handle_ack(qp, psn, (uint8_t)field_get(AETH_SYNDROME, packet->aeth));
	} else {
		completer_handle_response(qp, rx, psn);
	}
	if (unlikely(req->has_holes))
		completer_process_held(qp);
}
