/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The RTO and the ACK timeout of an RC requester. A timeout may mean only that the peer is slow or
 * that the RTT has risen, so it sends a probe. The requester rewinds when the reply shows a loss.
 */
#include "roce_qp.h"

/*
 * The ACK timeout attribute is tens of milliseconds or more, too slow for recovery on a lossy path.
 * The RTO (the `early_timeouts` counter) is derived from the RTT instead, and does not consume
 * `retry_count`.
 */
constexpr uint64_t RTO_MARGIN_MIN_NS = 100 * NS_PER_US; /* G in RFC 6298 */
constexpr uint64_t RTO_RATE_LIMITED_MIN_NS = NS_PER_MS; /* queueing delay may rise suddenly */
constexpr uint64_t RTO_INITIAL_NS = 2 * NS_PER_MS;
constexpr uint64_t RTO_LOSSLESS_NS = 32 * NS_PER_MS;
constexpr uint64_t RTO_MAX_NS = NS_PER_S;
constexpr uint64_t RTTVAR_MULTIPLIER = 4;    /* K in RFC 6298 */
constexpr uint64_t RTOS_PER_ACK_TIMEOUT = 8; /* limits the backoff */
constexpr uint8_t BACKOFF_MAX = 16;

/* The RTO expiries, or the ACK timeouts, after which a slow peer is an unlikely cause. */
constexpr uint8_t PERSISTENT_EXPIRY_COUNT = 3;

/* After this long and this many RTOs without progress, the peer may have lost its extensions. */
constexpr uint64_t RENEGOTIATION_MIN_NS = 100 * NS_PER_MS;
constexpr uint64_t RENEGOTIATION_RTOS = 4;

/* Returns 0 before the first sample. Half an SRTT covers the wait for the next AckReq. */
static uint64_t timeout_get_estimate_ns(const struct rtt_estimator *rtt)
{
	const uint64_t margin_ns = RTE_MAX(RTTVAR_MULTIPLIER * rtt->rttvar_ns, rtt->srtt_ns / 2U);

	return rtt->srtt_ns
		       ? RTE_MIN(rtt->srtt_ns + RTE_MAX(margin_ns, RTO_MARGIN_MIN_NS), RTO_MAX_NS)
		       : 0;
}

static uint64_t timeout_get_rto_deadline_ns(const struct roce_qp *qp)
{
	const struct requester *req = &qp->req;
	const uint64_t max_ns =
		qp->timeout ? ib_timeout_to_ns(qp->timeout) / RTOS_PER_ACK_TIMEOUT : RTO_MAX_NS;
	uint64_t base_ns = timeout_get_estimate_ns(&qp->lossy->rtt);

	if (!base_ns)
		base_ns = qp->path.lossless ? RTO_LOSSLESS_NS : RTO_INITIAL_NS;
	else if (qp->rate_limited)
		base_ns = RTE_MAX(base_ns, RTO_RATE_LIMITED_MIN_NS);
	return req->rto_start_ns + RTE_MAX(base_ns, RTE_MIN(base_ns << req->backoff, max_ns));
}

static uint64_t timeout_get_ack_deadline_ns(const struct roce_qp *qp)
{
	return qp->timeout ? qp->req.ack_timeout_start_ns +
				     RTE_MAX(ib_timeout_to_ns(qp->timeout),
					     timeout_get_estimate_ns(&qp->lossy->rtt))
			   : TIMEOUT_INFINITE;
}

void timeout_start_timer(struct roce_qp *qp)
{
	timer_reduce(&qp->base.lane->timers, &qp->req.timer,
		     RTE_MIN(timeout_get_rto_deadline_ns(qp), timeout_get_ack_deadline_ns(qp)));
}

static void timeout_queue_probe(struct roce_qp *qp, enum probe_kind kind)
{
	qp->req.probe.pending = kind;
	qp_schedule(&qp->base);
}

/* Whether a duplicate ACK could answer a probe that was sent before the outstanding packets. */
static bool timeout_is_reply_ambiguous(const struct requester *req)
{
	return req->unacked_psn == req->probe.previous_reply_psn;
}

/* A retransmission repairs a loss one RTT sooner, but a long READ is too costly to repeat. */
static enum probe_kind timeout_select_probe(const struct roce_qp *qp, bool ack_timed_out)
{
	const struct requester *req = &qp->req;
	bool retransmits = ack_timed_out || req->probe.expiry_count == 1;

	if (requester_is_long_read_unacked(qp))
		retransmits = ack_timed_out && (req->retries_used > PERSISTENT_EXPIRY_COUNT ||
						req->retries_used == qp->retry_count);
	if (timeout_is_reply_ambiguous(req))
		retransmits |= req->probe.expiry_count % PERSISTENT_EXPIRY_COUNT == 0;
	return retransmits ? PROBE_FIRST_UNACKED : PROBE_EMPTY_WRITE;
}

static void timeout_start_probing(struct roce_qp *qp, bool ack_timed_out)
{
	struct requester *req = &qp->req;
	struct probe_state *probe = &req->probe;

	completer_suspend_selective(qp);
	if (!probe->is_active) {
		probe->is_active = true;
		probe->end_psn = req->next_psn;
		probe->previous_reply_psn = probe->reply_psn;
	}
	if (!probe->expiry_count)
		probe->stall_start_ns = (uint32_t)req->rto_start_ns;
	probe->expiry_count += probe->expiry_count < UINT8_MAX;
	req->backoff = RTE_MIN(probe->expiry_count, BACKOFF_MAX);
	rtt_cancel_timing(&qp->lossy->rtt);
	timeout_queue_probe(qp, timeout_select_probe(qp, ack_timed_out));
}

static void timeout_handle_expiry(struct roce_qp *qp, bool ack_timed_out, uint64_t now_ns)
{
	struct requester *req = &qp->req;

	roce_qp_inc_counter(qp, ack_timed_out ? COUNTER_ACK_TIMEOUTS : COUNTER_EARLY_TIMEOUTS);
	if (ack_timed_out) {
		if (req->retries_used++ >= qp->retry_count) {
			completer_fail_wqe(qp, RDMANIC_WC_RETRY_EXCEEDED);
			return;
		}
		req->ack_timeout_start_ns = now_ns;
		qp->lossy->route.epoch = 0; /* resolve the next hop again */
	}
	if (ack_timed_out ||
	    (qp->path.features &&
	     now_ns - req->ack_timeout_start_ns >=
		     RTE_MAX(RENEGOTIATION_MIN_NS,
			     RENEGOTIATION_RTOS * timeout_get_estimate_ns(&qp->lossy->rtt))))
		peer_renegotiate(qp);
	if (requester_is_selective(qp)) {
		/* The reply gives an RTT sample, which ends the backoff. */
		req->backoff += req->backoff < BACKOFF_MAX;
		rtt_cancel_timing(&qp->lossy->rtt);
		timeout_queue_probe(qp, PROBE_SACK_REQUEST);
	} else if (req->rewound || req->next_psn == req->unacked_psn) {
		/* A retransmission was lost too. The responder sends no second NAK for a gap. */
		req->single_packet = true;
		req->probe.reply_psn = req->unacked_psn + 1;
		req->backoff += req->backoff < BACKOFF_MAX;
		completer_handle_loss(qp, LOSS_TAIL);
	} else {
		timeout_start_probing(qp, ack_timed_out);
	}
	req->rto_start_ns = now_ns;
	timeout_start_timer(qp);
}

static void timeout_handle_timer(struct timer *timer, uint64_t now_ns)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, req.timer);
	struct requester *req = &qp->req;
	bool ack_timed_out;

	if (req->rnr_waiting) {
		req->rnr_waiting = false;
		req->ack_timeout_start_ns = req->rto_start_ns = now_ns;
		qp_schedule(&qp->base);
		timeout_start_timer(qp);
		return;
	}
	completer_apply_shared_ack(qp);
	if (req->unacked_psn == req->max_psn)
		return;
	ack_timed_out = now_ns >= timeout_get_ack_deadline_ns(qp);
	if (ack_timed_out || now_ns >= timeout_get_rto_deadline_ns(qp)) {
		if (!egress_has_backlog(roce_qp_get_lane(qp), &qp->path) &&
		    (req->next_psn != req->unacked_psn || now_ns > qp->lossy->cwnd.next_tx_ns)) {
			timeout_handle_expiry(qp, ack_timed_out, now_ns);
			return;
		}
		/* No loss: the packets wait for a live peer to read them, or for pacing. */
		req->ack_timeout_start_ns = req->rto_start_ns = now_ns;
	}
	timeout_start_timer(qp);
}

void timeout_init(struct roce_qp *qp)
{
	timer_init(&qp->req.timer, timeout_handle_timer);
}

void timeout_stop_probing(struct requester *req)
{
	req->probe.is_active = false;
	req->probe.pending = PROBE_NONE;
	req->probe.expiry_count = 0;
}

void timeout_on_progress(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	struct probe_state *probe = &req->probe;

	if (probe->expiry_count) {
		probe->expiry_count = 0;
		/* Karn's rule: until there is a valid sample, the RTO must outlast such a stall. */
		req->backoff += req->backoff >= PERSISTENT_EXPIRY_COUNT;
		if (!qp->path.lossless)
			probe->stall_ns = rtt_measure(probe->stall_start_ns, qp->base.lane->now_ns);
		/* The remaining packets are either lost or about to be acknowledged. */
		timeout_queue_probe(qp, PROBE_EMPTY_WRITE);
	}
	if (!serial_is_before(req->unacked_psn, probe->end_psn))
		timeout_stop_probing(req);
}

void timeout_on_stale_response(struct roce_qp *qp, const struct packet *packet, uint32_t psn)
{
	struct requester *req = &qp->req;
	struct probe_state *probe = &req->probe;

	if (probe->is_active && psn + 1 == req->unacked_psn && packet->op.kind == PACKET_ACK &&
	    !timeout_is_reply_ambiguous(req)) {
		/* The probe overtook the packets before it, so they were lost. */
		req->backoff = 0;
		probe->reply_psn = psn;
		completer_handle_loss(qp, LOSS_TAIL);
	} else if (probe->stall_ns) {
		/*
		 * Both the original and the probe were answered, so the stall was a round trip.
		 * Karn's rule alone gives no sample if the RTT exceeds the limit of the backoff.
		 */
		rtt_update_average(&qp->lossy->rtt, probe->stall_ns);
		probe->stall_ns = 0;
	}
}
