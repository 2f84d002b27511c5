/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds request packets from the send queue of an RC or UC QP. */
#include "reference.h"
#include "roce_qp.h"
#include "send.h"

constexpr uint32_t ACK_REQS_PER_WINDOW = 4;
constexpr uint32_t ACK_REQ_INTERVAL_MAX = 256;

constexpr uint32_t READ_CHUNK_DEFAULT = 64; /* packets in a READ request */
constexpr uint32_t READ_CHUNK_MAX = 4096;
constexpr uint32_t READ_CHUNK_BYTES_MAX = 8 << 20; /* RXE_PORT_MAX_MSG_SZ in Linux's rxe_param.h */
constexpr uint32_t READ_WINDOWS =
	4; /* requests stay outstanding while a hole before them is filled */
constexpr uint32_t SHORT_READ_PACKETS = 4;

enum request_status : uint8_t {
	REQUEST_SENT,
	REQUEST_NO_BUFFER,
	REQUEST_DEFERRED, /* an earlier WQE must complete first */
};

/* Indexed by operation, then by the packet's IS_FIRST and IS_LAST flags. */
static const uint8_t message_opcodes[][4] = {
	[RDMANIC_OP_SEND] = { OPCODE_SEND_MIDDLE, OPCODE_SEND_FIRST, OPCODE_SEND_LAST,
			      OPCODE_SEND_ONLY },
	[RDMANIC_OP_SEND_IMM] = { OPCODE_SEND_MIDDLE, OPCODE_SEND_FIRST, OPCODE_SEND_LAST_IMM,
				  OPCODE_SEND_ONLY_IMM },
	[RDMANIC_OP_SEND_INV] = { OPCODE_SEND_MIDDLE, OPCODE_SEND_FIRST, OPCODE_SEND_LAST_INV,
				  OPCODE_SEND_ONLY_INV },
	[RDMANIC_OP_WRITE] = { OPCODE_WRITE_MIDDLE, OPCODE_WRITE_FIRST, OPCODE_WRITE_LAST,
			       OPCODE_WRITE_ONLY },
	[RDMANIC_OP_WRITE_IMM] = { OPCODE_WRITE_MIDDLE, OPCODE_WRITE_FIRST, OPCODE_WRITE_LAST_IMM,
				   OPCODE_WRITE_ONLY_IMM },
};

void requester_start(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	const uint32_t lossy_size = qp->base.type == RDMANIC_QP_RC ? CWND_INITIAL : CWND_UNRELIABLE;
	const uint32_t size = qp->path.lossless ? CWND_LOSSLESS : lossy_size;

	if (roce_qp_owns_lossy_state(qp)) {
		/* Pacing needs `cwnd` to have had every sample. */
		qp->lossy->rtt = (struct rtt_estimator){};
		cwnd_init(&qp->lossy->cwnd, size, req->unacked_psn);
	}
	req->ack_req_interval = (uint16_t)(size / ACK_REQS_PER_WINDOW);
	/* The first packet is timed, since QPs that start together soon fill the queue. */
	req->packets_since_ack_req = qp->path.lossless ? 0 : req->ack_req_interval;
	req->read_chunk_shifts[0] = req->read_chunk_shifts[1] =
		(uint8_t)rte_log2_u32(READ_CHUNK_DEFAULT);
	req->ack_req_psn = req->probe.reply_psn = req->unacked_psn - 1;
}

/* Starts a WQE. Returns false if it must wait or has failed. */
static __rte_always_inline bool requester_assign_psns(struct roce_qp *qp, struct send_wqe *wqe)
{
	if (unlikely(qp->base.state != RDMANIC_QP_RTS))
		return false;
	if (unlikely(wqe_needs_slow_path(wqe)) &&
	    !send_prepare(&qp->base, wqe, qp->req.rd_atomic_count))
		return false;
	wqe->first_psn = qp->req.next_psn;
	wqe->end_psn = wqe->first_psn +
		       (op_is_local(wqe->wr.op)
				? 0
				: roce_count_packets(qp, wqe->length + read_get_skew(qp, wqe)));
	qp->base.sq_started++;
	return true;
}

/* The first such packet of a transmit round is timed, since it waits least behind the others. */
static __rte_always_inline void requester_record_ack_req(struct roce_qp *qp)
{
	struct requester *req = &qp->req;

	req->packets_since_ack_req = 0;
	if (qp->path.lossless)
		return;
	if (req->ack_req_psn - req->max_psn > req->next_psn - req->max_psn ||
	    serial_is_before(req->next_psn, req->max_psn))
		req->ack_req_psn = req->next_psn;
}

/* Whether the next WQE follows `wqe` at once, and can request the ACK that `wqe` needs. */
static bool requester_can_defer_ack_req(const struct roce_qp *qp, const struct send_wqe *wqe)
{
	const struct send_wqe *next_wqe = send_get_wqe(&qp->base, qp->req.wqe_index + 1);

	if (qp->req.wqe_index + 1 == qp->base.sq.tail || qp->base.state != RDMANIC_QP_RTS ||
	    next_wqe->status || op_is_local(next_wqe->wr.op))
		return false;
	return !(wqe->wr.flags & RDMANIC_WR_SIGNALED) ||
	       (next_wqe->wr.flags & RDMANIC_WR_SIGNALED && !wqe_needs_slow_path(next_wqe) &&
		next_wqe->length <= roce_qp_get_mtu(qp));
}

/*
 * Decides the AckReq bit. Linux's rxe acknowledges only on request (acknowledge() in rxe_resp.c),
 * so request an ACK well before the window or the send queue fills, and on the last packet before
 * the QP goes idle. On a lossless path the responder sends a delayed ACK in that last case.
 */
static __rte_always_inline bool requester_update_ack_req(struct roce_qp *qp,
							 const struct send_wqe *wqe, bool last)
{
	struct requester *req = &qp->req;
	const uint32_t unacked_count = req->next_psn + 1 - req->unacked_psn;
	const uint32_t count = ++req->packets_since_ack_req;
	bool ack_req = count > req->ack_req_interval || (last && count > qp->base.sq.mask / 4) ||
		       (unacked_count >= req->window && count >= unacked_count);

	if (last && !ack_req)
		ack_req = qp->path.lossless ? wqe->wr.flags & RDMANIC_WR_SIGNALED
					    : !requester_can_defer_ack_req(qp, wqe);
	if (ack_req)
		requester_record_ack_req(qp);
	return ack_req && qp->base.type == RDMANIC_QP_RC;
}

/* A packet of a SEND or WRITE. */
struct segment {
	const struct send_wqe *wqe;
	uint32_t psn;
	unsigned int flags; /* IS_FIRST and IS_LAST */
	bool is_resent;	    /* out of order, and not at `next_psn` */
};

static __rte_always_inline uint8_t *requester_put_headers(struct roce_qp *qp,
							  struct segment segment, uint8_t *pos,
							  uint32_t unpadded_len)
{
	const struct send_wqe *wqe = segment.wqe;
	const struct rdmanic_wr *wr = &wqe->wr;
	bool last = segment.flags & IS_LAST;
	bool solicited = last && wr->flags & RDMANIC_WR_SOLICITED && wr->op != RDMANIC_OP_WRITE;

	pos = put_bth(pos, qp->bth | field_prep(BTH_SOLICITED, solicited),
		      message_opcodes[wr->op][segment.flags], unpadded_len, segment.psn,
		      segment.is_resent || requester_update_ack_req(qp, wqe, last));
	if (likely(wr->op == RDMANIC_OP_SEND))
		return pos;
	if (wr->op >= RDMANIC_OP_WRITE && segment.flags & IS_FIRST)
		pos = put_reth(pos, wr->remote.addr, wr->remote.rkey, wqe->length);
	if (!last || wr->op == RDMANIC_OP_WRITE)
		return pos;
	return wr->op == RDMANIC_OP_SEND_INV ? put_be32(pos, wr->invalidate_key)
					     : put_raw32(pos, wr->imm);
}

static enum request_status requester_send_by_ref(struct roce_qp *qp, const struct egress *egress,
						 struct segment segment,
						 const struct buffer_ref *ref)
{
	uint8_t *packet = egress_reserve_by_ref(egress, ref);

	if (!packet)
		return REQUEST_NO_BUFFER;
	qp->has_sent_refs = true;
	egress_commit_by_ref(egress,
			     (uint32_t)(requester_put_headers(qp, segment, packet, 0) - packet),
			     ref->length, segment.wqe->wr.op >= RDMANIC_OP_WRITE);
	return REQUEST_SENT;
}

static __rte_always_inline enum request_status
requester_send_message_packet(struct roce_qp *qp, const struct egress *egress, struct send_wqe *wqe,
			      uint32_t psn, bool is_resent, budget_t *budget)
{
	uint32_t offset = (psn - wqe->first_psn) << qp->path.mtu_shift;
	bool last = psn + 1 == wqe->end_psn;
	const struct segment segment = { wqe, psn,
					 (offset == 0 ? IS_FIRST : 0) | (last ? IS_LAST : 0),
					 is_resent };
	uint32_t len = last ? wqe->length - offset : roce_qp_get_mtu(qp);
	uint8_t *payload;
	uint8_t *packet;
	uint32_t padded_len;
	struct buffer_ref ref;

	*budget -= (budget_t)len;
	if (unlikely(egress_can_send_by_ref(egress, len)) && qp->path.by_reference &&
	    !(wqe->wr.flags & RDMANIC_WR_INLINE) &&
	    sgl_make_ref(&qp->base.access_ctx, send_get_sgl(wqe), offset, len, &ref) &&
	    reference_grant(qp, egress, &ref))
		return requester_send_by_ref(qp, egress, segment, &ref);
	packet = egress_reserve(egress, TRANSPORT_HEADERS_MAX + len);
	if (unlikely(!packet))
		return REQUEST_NO_BUFFER;
	payload = requester_put_headers(qp, segment, packet, len);
	padded_len = egress_put_pad(payload, len);
	if (unlikely(!send_gather(&qp->base, wqe, offset, payload, len))) {
		wqe->status = RDMANIC_WC_LOCAL_PROTECTION;
		return REQUEST_DEFERRED;
	}
	egress_commit(egress, (uint32_t)(payload - packet) + padded_len, 0,
		      wqe->wr.op >= RDMANIC_OP_WRITE);
	return REQUEST_SENT;
}

/* Requests the responses from `psn` to before `end_psn`. Returns false if the egress is blocked. */
static bool requester_send_rd_atomic(struct roce_qp *qp, const struct egress *egress,
				     const struct send_wqe *wqe, uint32_t psn, uint32_t end_psn,
				     uint8_t read_opcode)
{
	const struct rdmanic_wr *wr = &wqe->wr;
	uint8_t *packet = egress_reserve(egress, TRANSPORT_HEADERS_MAX);
	uint8_t *pos;

	if (!packet)
		return false;
	if (wr->op == RDMANIC_OP_READ) {
		uint32_t offset = read_get_offset(qp, wqe, psn - wqe->first_psn);
		/* See responder_is_original_read(). */
		bool ack_req = !roce_qp_is_selective(qp) || serial_is_before(psn, qp->req.max_psn);

		pos = put_bth(packet, qp->bth, read_opcode, 0, psn, ack_req);
		pos = put_reth(pos, wr->remote.addr + offset, wr->remote.rkey,
			       read_get_offset(qp, wqe, end_psn - wqe->first_psn) - offset);
	} else if (wr->op == RDMANIC_OP_ATOMIC_WRITE) {
		pos = put_bth(packet, qp->bth, OPCODE_ATOMIC_WRITE, 0, psn, true);
		pos = mempcpy(put_reth(pos, wr->remote.addr, wr->remote.rkey, ATOMIC_LEN),
			      &wr->remote.operand, ATOMIC_LEN);
	} else {
		bool swap = wr->op == RDMANIC_OP_CMP_SWAP;

		pos = put_bth(packet, qp->bth, swap ? OPCODE_CMP_SWAP : OPCODE_FETCH_ADD, 0, psn,
			      true);
		pos = put_atomic_eth(pos, wr->remote.addr, wr->remote.rkey, wr->remote.operand,
				     swap ? wr->remote.compare : 0);
	}
	egress_commit(egress, (uint32_t)(pos - packet), 0, true);
	return true;
}

uint32_t requester_get_request_end_psn(const struct roce_qp *qp, const struct send_wqe *wqe,
				       uint32_t psn)
{
	return op_is_message(wqe->wr.op)
		       ? psn + 1
		       : wqe->first_psn + read_get_request_end(qp, wqe, psn - wqe->first_psn);
}

/*
 * Sizes READ requests so that `initiator_depth` of them fill the window, and one does not exceed
 * it. The size changes at most once per RTT, when no request has the size before the current one.
 */
static void requester_update_read_chunk(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	const uint32_t cwnd = qp->lossy->cwnd.size;
	uint32_t count =
		RTE_MIN(READ_CHUNK_DEFAULT, qp->lossy->cwnd.ssthresh < CWND_MAX ? cwnd / 2 : cwnd);

	if (serial_is_before(req->next_psn, req->max_psn) ||
	    req->read_chunk_psn - req->unacked_psn - 1 < req->next_psn - req->unacked_psn)
		return;
	count = RTE_MAX(count, RTE_MIN(READ_WINDOWS * cwnd / qp->base.initiator_depth, cwnd));
	count = RTE_MIN(count, RTE_MIN(READ_CHUNK_MAX, READ_CHUNK_BYTES_MAX >> qp->path.mtu_shift));
	req->read_chunk_shifts[0] = req->read_chunk_shifts[1];
	req->read_chunk_shifts[1] = (uint8_t)(rte_fls_u32(count) - 1);
	req->read_chunk_psn = req->next_psn;
}

static enum request_status requester_send_next_rd_atomic(struct roce_qp *qp,
							 const struct egress *egress,
							 const struct send_wqe *wqe)
{
	struct requester *req = &qp->req;
	uint32_t end_psn;

	if (req->rd_atomic_count >= qp->base.initiator_depth)
		return REQUEST_DEFERRED;
	if (!qp->path.lossless)
		requester_update_read_chunk(qp);
	end_psn = requester_get_request_end_psn(qp, wqe, req->next_psn);
	if (!requester_send_rd_atomic(qp, egress, wqe, req->next_psn, end_psn, OPCODE_READ_REQUEST))
		return REQUEST_NO_BUFFER;
	/* The responder would load the memory again for a late copy of this request. */
	if (wqe->wr.op == RDMANIC_OP_READ && !roce_qp_is_selective(qp) &&
	    serial_is_before(req->max_psn, end_psn)) {
		req->goes_back_n = true;
		req->go_back_end_psn = end_psn;
	}
	requester_record_ack_req(qp);
	req->next_psn = end_psn;
	req->rd_atomic_count++;
	return REQUEST_SENT;
}

static __rte_always_inline enum tx_status
requester_send_packets(struct roce_qp *qp, const struct egress *egress, budget_t *budget)
{
	struct requester *req = &qp->req;

	while (req->wqe_index != qp->base.sq.tail) {
		struct send_wqe *wqe = send_get_wqe(&qp->base, req->wqe_index);
		enum request_status result = REQUEST_SENT;

		if (*budget <= 0)
			return TX_BUDGET_EXHAUSTED;
		*budget -= PACKET_COST;
		if (req->wqe_index == qp->base.sq_started ? !requester_assign_psns(qp, wqe)
							  : wqe->status != RDMANIC_WC_OK)
			return TX_DONE;
		if (likely(req->next_psn != wqe->end_psn)) {
			if (unlikely(req->next_psn - req->unacked_psn >= req->window))
				return TX_DONE;
			if (likely(op_is_message(wqe->wr.op))) {
				result = requester_send_message_packet(
					qp, egress, wqe, req->next_psn, false, budget);
				req->next_psn += result == REQUEST_SENT;
			} else {
				result = requester_send_next_rd_atomic(qp, egress, wqe);
			}
		}
		if (unlikely(result != REQUEST_SENT))
			return result == REQUEST_NO_BUFFER ? TX_BLOCKED : TX_DONE;
		req->wqe_index += req->next_psn == wqe->end_psn;
	}
	return TX_DONE;
}

bool requester_is_long_read_unacked(const struct roce_qp *qp)
{
	const uint32_t psn = qp->req.unacked_psn;

	return requester_get_request_end_psn(qp, send_get_wqe(&qp->base, qp->base.sq.head), psn) -
		       psn >
	       SHORT_READ_PACKETS;
}

bool requester_resend(struct roce_qp *qp, const struct egress *egress, struct send_wqe *wqe,
		      uint32_t psn, uint32_t end_psn, budget_t *budget)
{
	const uint8_t read_opcode = qp->req.has_holes ? OPCODE_READ_RETRY : OPCODE_READ_REQUEST;
	enum request_status status = REQUEST_DEFERRED;

	*budget -= PACKET_COST;
	if (!op_is_message(wqe->wr.op))
		status = requester_send_rd_atomic(qp, egress, wqe, psn, end_psn, read_opcode)
				 ? REQUEST_SENT
				 : REQUEST_NO_BUFFER;
	else if (wqe->status == RDMANIC_WC_OK)
		status = requester_send_message_packet(qp, egress, wqe, psn, true, budget);
	if (status == REQUEST_SENT)
		counter_add(qp->base.lane->counters, COUNTER_RETRANSMITS, end_psn - psn);
	else if (status == REQUEST_DEFERRED) /* the WQE fails when it is the oldest */
		completer_rewind_requester(qp);
	return status != REQUEST_NO_BUFFER;
}

/* A responder acknowledges a duplicate without executing it (duplicate_request() in rxe_resp.c). */
bool requester_send_empty_write(struct roce_qp *qp, const struct egress *egress)
{
	uint8_t *pos = egress_reserve(egress, BTH_LEN + RETH_LEN);

	if (!pos)
		return false;
	put_reth(put_bth(pos, qp->bth, OPCODE_WRITE_ONLY, 0, qp->req.unacked_psn - 1, true), 0, 0,
		 0);
	egress_commit(egress, BTH_LEN + RETH_LEN, 0, false);
	qp->req.probe.reply_psn = qp->req.next_psn;
	return true;
}

static bool requester_send_sack_request(struct roce_qp *qp, const struct egress *egress)
{
	uint8_t *pos = egress_reserve(egress, BTH_LEN + SACK_REQUEST_LEN);

	if (!pos)
		return false;
	put_be32(put_bth(pos, qp->bth, OPCODE_SACK_REQUEST, 0, qp->req.next_psn, false),
		 (uint32_t)qp->base.lane->now_ns);
	egress_commit(egress, BTH_LEN + SACK_REQUEST_LEN, 0, false);
	return true;
}

static __rte_noinline bool requester_send_probe(struct roce_qp *qp, const struct egress *egress,
						budget_t *budget)
{
	struct requester *req = &qp->req;
	const enum probe_kind kind = req->probe.pending;

	if (kind == PROBE_FIRST_UNACKED) {
		struct send_wqe *wqe = send_get_wqe(&qp->base, qp->base.sq.head);

		if (!requester_resend(qp, egress, wqe, req->unacked_psn,
				      requester_get_request_end_psn(qp, wqe, req->unacked_psn),
				      budget))
			return false;
		req->probe.reply_psn = req->next_psn;
	} else if (kind == PROBE_EMPTY_WRITE || requester_is_selective(qp)) {
		if (!(kind == PROBE_EMPTY_WRITE ? requester_send_empty_write(qp, egress)
						: requester_send_sack_request(qp, egress)))
			return false;
		roce_qp_inc_counter(qp, COUNTER_LOSS_PROBES_SENT);
	}
	req->probe.pending = PROBE_NONE;
	return true;
}

/* What the congestion window and pacing allow in one transmit round. */
struct tx_allowance {
	uint32_t in_flight_count; /* before the round */
	uint32_t count;
	uint32_t resent_count; /* of those, the ones that filled holes */
	bool is_paced;	       /* pacing is the stricter limit */
};

/* Retransmits lost packets, and sets `window` for the new ones. */
static enum tx_status requester_begin_round(struct roce_qp *qp, const struct egress *egress,
					    struct tx_allowance *allowance, budget_t *budget)
{
	struct requester *req = &qp->req;
	enum tx_status status = TX_DONE;
	uint32_t paced_count;
	uint32_t cwnd;

	if (unlikely(req->has_holes))
		allowance->in_flight_count = scoreboard_update(qp);
	if (likely(!req->has_holes))
		allowance->in_flight_count = req->next_psn - req->unacked_psn;
	cwnd = req->single_packet ? 1 : qp->lossy->cwnd.size;
	cwnd -= RTE_MIN(cwnd, allowance->in_flight_count);
	paced_count =
		cwnd_get_pacing_allowance(&qp->lossy->cwnd, &qp->lossy->rtt, qp->base.lane->now_ns);
	allowance->count = RTE_MIN(cwnd, paced_count);
	allowance->is_paced = paced_count < RTE_MAX(cwnd, 1U);
	if (unlikely(req->has_holes) && paced_count)
		status = scoreboard_transmit(qp, egress, allowance->count, &allowance->resent_count,
					     budget);
	req->ack_req_interval =
		(uint16_t)RTE_MIN(qp->lossy->cwnd.size / ACK_REQS_PER_WINDOW, ACK_REQ_INTERVAL_MAX);
	req->window = req->next_psn - req->unacked_psn;
	if (status == TX_DONE && allowance->count > allowance->resent_count)
		req->window += allowance->count - allowance->resent_count;
	/* A packet that the reorder buffer cannot hold would be sent in vain. */
	if (unlikely(req->has_holes))
		req->window = RTE_MIN(req->window, psn_set_get_capacity(roce_qp_get_mtu(qp)));
	return status;
}

static void requester_account_sent(struct roce_qp *qp, const struct tx_allowance *allowance,
				   uint32_t new_count)
{
	struct requester *req = &qp->req;
	const uint32_t count = allowance->resent_count + new_count;
	const uint32_t in_flight_count = allowance->in_flight_count + count;

	if (count)
		cwnd_on_sent(&qp->lossy->cwnd, &qp->lossy->rtt, count, in_flight_count);
	if (count && !allowance->in_flight_count)
		req->rto_start_ns = qp->base.lane->now_ns;
	if (serial_is_before(req->max_psn, req->next_psn) &&
	    req->ack_req_psn - req->max_psn < req->next_psn - req->max_psn)
		rtt_start_timing(&qp->lossy->rtt, req->ack_req_psn,
				 in_flight_count / (TIMED_PACKETS_MAX + 1), qp->base.lane->now_ns);
	if (allowance->is_paced && count >= allowance->count)
		requester_schedule_at(qp, qp->lossy->cwnd.next_tx_ns);
	/* Only a later packet can show that a retransmission was lost. */
	if (allowance->resent_count && !new_count && req->has_holes)
		req->probe.pending = PROBE_SACK_REQUEST;
}

static void requester_start_timer(struct roce_qp *qp)
{
	struct requester *req = &qp->req;

	req->ack_timeout_start_ns = req->rto_start_ns = qp->base.lane->now_ns;
	if (!qp->path.lossless || req->timer.expiry_ns == TIMEOUT_INFINITE)
		timeout_start_timer(qp);
}

enum tx_status requester_transmit(struct roce_qp *qp, const struct egress *egress, budget_t *budget)
{
	struct rdmanic_qp *base = &qp->base;
	struct requester *req = &qp->req;
	uint32_t old_max_psn = req->max_psn;
	uint32_t old_head = base->sq.head;
	uint32_t old_next_psn;
	budget_t remaining;
	enum tx_status status = TX_DONE;
	struct tx_allowance allowance = {};

	if (req->rnr_waiting)
		return TX_DONE;
	if (qp->path.lossless)
		req->window = req->single_packet ? 1 : CWND_LOSSLESS;
	else
		status = requester_begin_round(qp, egress, &allowance, budget);
	old_next_psn = req->next_psn;
	remaining = *budget;
	if (likely(status == TX_DONE))
		status = requester_send_packets(qp, egress, &remaining);
	*budget = remaining;
	if (!qp->path.lossless)
		requester_account_sent(qp, &allowance, req->next_psn - old_next_psn);
	if (serial_is_before(old_max_psn, req->next_psn))
		req->max_psn = req->next_psn;
	if (unlikely(old_next_psn != old_max_psn))
		counter_add(base->lane->counters, COUNTER_RETRANSMITS,
			    RTE_MIN(req->next_psn - old_next_psn, old_max_psn - old_next_psn));
	if (base->type == RDMANIC_QP_UC)
		req->unacked_psn = req->next_psn;
	else if (req->unacked_psn == old_max_psn && req->max_psn != old_max_psn)
		requester_start_timer(qp);
	if (unlikely(req->probe.pending) && !requester_send_probe(qp, egress, budget))
		status = TX_BLOCKED;
	completer_complete_wqes(qp);
	if (status != TX_DONE || req->wqe_index == base->sq.tail)
		return status;
	if (req->wqe_index == base->sq.head && send_get_wqe(base, req->wqe_index)->status &&
	    (base->state == RDMANIC_QP_RTS || req->wqe_index != base->sq_started)) {
		send_fail(base, send_get_wqe(base, req->wqe_index)->status);
		return TX_DONE;
	}
	/*
	 * The WQEs that blocked the next one may have completed locally, so no ACK will reschedule
	 * the QP.
	 */
	return base->sq.head != old_head ||
			       (base->type == RDMANIC_QP_UC && req->next_psn != old_next_psn)
		       ? TX_BUDGET_EXHAUSTED
		       : TX_DONE;
}

void requester_revoke_refs(struct roce_qp *qp)
{
	for (uint32_t index = qp->base.sq.head; index != qp->base.sq_started; index++) {
		const struct send_wqe *wqe = send_get_wqe(&qp->base, index);
		struct sgl sgl = send_get_sgl(wqe);

		if (!op_is_message(wqe->wr.op) || wqe->wr.flags & RDMANIC_WR_INLINE ||
		    wqe->length < REF_BYTES_MIN)
			continue;
		for (uint32_t i = 0; i < sgl.count; i++)
			mkey_revoke_refs(&qp->base.access_ctx, sgl.sges[i].lkey);
	}
}
