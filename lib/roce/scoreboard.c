/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The requester's half of selective repeat. It keeps the missing PSNs as holes: requests that the
 * responder lacks, and responses that have not arrived. As in RACK (Linux's net/ipv4/
 * tcp_recovery.c), a hole is lost one reordering window after a packet that was sent later arrived.
 *
 *   unacked_psn          executed_psn        reported_psn        next_psn
 *        |  response holes    |  request holes    |   in flight     |
 */
#include "roce_qp.h"
#include "send.h"

constexpr uint32_t REORDER_WINDOW_DIVISOR = 4; /* of the minimum RTT */
constexpr uint32_t REORDER_STEP_MIN_NS = 10 * NS_PER_US;
constexpr uint32_t REORDER_EXTRA_MAX_NS = 500 * NS_PER_US; /* or the SRTT, if that is longer */
constexpr uint32_t REORDER_DECAY_DIVISOR = 64;

void psn_range_free(struct roce_qp *qp, struct psn_range **link)
{
	struct psn_range *range = *link;

	*link = range->next;
	pool_free(qp->peer_link.peer, POOL_RANGES, range);
}

void psn_range_free_list(struct roce_qp *qp, struct psn_range **link)
{
	while (*link)
		psn_range_free(qp, link);
}

void scoreboard_clear(struct roce_qp *qp)
{
	struct scoreboard *board = &qp->lossy->scoreboard;

	psn_range_free_list(qp, &board->request_holes);
	psn_range_free_list(qp, &board->response_holes);
	reorder_clear(qp, &board->responses);
	qp->req.has_holes = false;
}

/* Activates the scoreboard, or brings it up to the responses that arrived in order. */
static void scoreboard_synchronize(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	struct scoreboard *board = &qp->lossy->scoreboard;

	if (!req->has_holes || serial_is_before(board->executed_psn, req->unacked_psn))
		board->executed_psn = req->unacked_psn;
	if (!req->has_holes || serial_is_before(board->reported_psn, board->executed_psn))
		board->reported_psn = board->executed_psn;
	req->has_holes = true;
}

/* The binary search relies on `psn` being outstanding. */
static uint32_t scoreboard_find_wqe_index(const struct roce_qp *qp, uint32_t psn)
{
	uint32_t index = qp->base.sq.head;

	for (uint32_t count = qp->base.sq_started - index; count > 1;) {
		const uint32_t half = count / 2;

		if (serial_is_before(psn, send_get_wqe(&qp->base, index + half - 1)->end_psn)) {
			count = half;
		} else {
			index += half;
			count -= half;
		}
	}
	return index;
}

/* Appends a hole to the list at `*link`. Returns the link after it, or null if the pool is full. */
static struct psn_range **scoreboard_append_hole(struct roce_qp *qp, struct psn_range **link,
						 uint32_t first_psn, uint32_t end_psn)
{
	while (*link)
		link = &(*link)->next;
	*link = pool_alloc(qp->peer_link.peer, POOL_RANGES);
	if (!*link)
		return nullptr;
	**link = (struct psn_range){
		.first_psn = first_psn,
		.end_psn = end_psn,
		.hole = { .state = HOLE_OVERTAKEN,
			  .time_ns = (uint32_t)qp->base.lane->now_ns,
			  .next_psn = first_psn },
	};
	return &(*link)->next;
}

/* Ends `hole` before `end_psn`, and moves its part from `next_psn` on to a new hole. */
[[nodiscard]] static bool scoreboard_split_hole(struct roce_qp *qp, struct psn_range *hole,
						uint32_t end_psn, uint32_t next_psn)
{
	if (serial_is_before(next_psn, hole->end_psn)) {
		struct psn_range *rest = pool_alloc(qp->peer_link.peer, POOL_RANGES);

		if (!rest)
			return false;
		*rest = *hole;
		rest->first_psn = next_psn;
		hole->next = rest;
	}
	hole->end_psn = end_psn;
	return true;
}

/* Removes the PSNs before `first_psn`, and those of `arrived`. Returns false if the pool is full.
 */
[[nodiscard]] static bool scoreboard_fill_holes(struct roce_qp *qp, struct psn_range **link,
						uint32_t first_psn, const struct psn_set *arrived)
{
	while (*link) {
		struct psn_range *hole = *link;
		uint32_t psn =
			serial_is_before(hole->first_psn, first_psn) ? first_psn : hole->first_psn;

		hole->first_psn = psn_set_find(arrived, psn, hole->end_psn, false);
		if (hole->first_psn == hole->end_psn) {
			psn_range_free(qp, link);
			continue;
		}
		psn = psn_set_find(arrived, hole->first_psn, hole->end_psn, true);
		if (!scoreboard_split_hole(qp, hole, psn,
					   psn_set_find(arrived, psn, hole->end_psn, false)))
			return false;
		link = &hole->next;
	}
	return true;
}

/* The responder has sent every response before `end_psn`. Returns false if the pool is full. */
[[nodiscard]] static bool scoreboard_advance_executed(struct roce_qp *qp, uint32_t end_psn)
{
	struct scoreboard *board = &qp->lossy->scoreboard;
	struct psn_range **link = &board->response_holes;

	if (!serial_is_before(board->executed_psn, end_psn))
		return true;
	for (uint32_t index = scoreboard_find_wqe_index(qp, board->executed_psn);
	     board->executed_psn != end_psn; index++) {
		const struct send_wqe *wqe = send_get_wqe(&qp->base, index);
		const uint32_t psn =
			serial_is_before(wqe->end_psn, end_psn) ? wqe->end_psn : end_psn;

		if (op_is_rd_atomic(wqe->wr.op)) {
			link = scoreboard_append_hole(qp, link, board->executed_psn, psn);
			if (!link)
				return false;
			rtt_cancel_range(&qp->lossy->rtt, board->executed_psn, psn);
		}
		board->executed_psn = psn;
	}
	return true;
}

/* The PSNs before `end_psn` have arrived or are holes. */
static void scoreboard_advance_reported(struct roce_qp *qp, uint32_t end_psn)
{
	struct requester *req = &qp->req;

	if (serial_is_before(qp->lossy->scoreboard.reported_psn, end_psn)) {
		qp->lossy->scoreboard.reported_psn = end_psn;
		req->ack_timeout_start_ns = req->rto_start_ns = qp->base.lane->now_ns;
		completer_on_delivered(qp, end_psn);
	}
	qp_schedule(&qp->base);
}

void scoreboard_on_duplicate(struct roce_qp *qp)
{
	struct scoreboard *board = &qp->lossy->scoreboard;
	const struct rtt_estimator *rtt = &qp->lossy->rtt;
	const uint32_t step_ns = RTE_MAX(rtt->min_ns / REORDER_WINDOW_DIVISOR, REORDER_STEP_MIN_NS);

	if (!board->has_resent)
		return;
	board->has_resent = false;
	roce_qp_inc_counter(qp, COUNTER_SPURIOUS_RETRANSMITS);
	cwnd_on_spurious_loss(&qp->lossy->cwnd, rtt);
	board->reorder_extra_ns = RTE_MIN(board->reorder_extra_ns / 2 * 3 + step_ns,
					  RTE_MAX(rtt->srtt_ns, REORDER_EXTRA_MAX_NS));
}

bool scoreboard_on_ack(struct roce_qp *qp, uint32_t end_psn)
{
	scoreboard_synchronize(qp);
	if (!scoreboard_advance_executed(qp, end_psn))
		return false;
	scoreboard_advance_reported(qp, end_psn);
	return true;
}

bool scoreboard_on_response(struct roce_qp *qp, const struct packet *packet, uint32_t psn)
{
	struct scoreboard *board = &qp->lossy->scoreboard;
	enum reorder_status status;

	scoreboard_synchronize(qp);
	if (!scoreboard_advance_executed(qp, psn))
		return false;
	status = reorder_insert(qp, &board->responses, qp->req.unacked_psn, psn, 1, packet);
	if (status == REORDER_DUPLICATE)
		scoreboard_on_duplicate(qp);
	else if (status == REORDER_HELD && board->executed_psn == psn)
		board->executed_psn++;
	return scoreboard_on_ack(qp, psn + 1);
}

/* A SACK request that was sent at `timestamp` has overtaken the retransmissions before it. */
static void scoreboard_apply_echo(struct psn_range *hole, uint32_t timestamp, uint32_t now_ns)
{
	for (; hole; hole = hole->next) {
		if (hole->hole.state == HOLE_RESENT &&
		    !serial_is_before(timestamp, hole->hole.time_ns))
			hole->hole = (struct hole){ HOLE_OVERTAKEN, now_ns, hole->hole.next_psn };
	}
}

bool scoreboard_on_sack(struct roce_qp *qp, const struct sack *sack, const struct psn_set *held)
{
	struct scoreboard *board = &qp->lossy->scoreboard;

	if (!scoreboard_on_ack(qp, sack->expected_psn))
		return false;
	if (serial_is_before(board->reported_psn, sack->end_psn) &&
	    !scoreboard_append_hole(qp, &board->request_holes, board->reported_psn, sack->end_psn))
		return false;
	if (!scoreboard_fill_holes(qp, &board->request_holes, board->executed_psn, held))
		return false;
	for (const struct psn_range *hole = board->request_holes; hole; hole = hole->next) {
		if (serial_is_before(board->reported_psn, hole->end_psn))
			rtt_cancel_range(&qp->lossy->rtt, hole->first_psn, hole->end_psn);
	}
	scoreboard_advance_reported(qp, sack->end_psn);
	if (sack->flags & SACK_ECHO) {
		const uint32_t now_ns = (uint32_t)qp->base.lane->now_ns;

		scoreboard_apply_echo(board->request_holes, sack->timestamp, now_ns);
		scoreboard_apply_echo(board->response_holes, sack->timestamp, now_ns);
	}
	/* A responder discards a held request that finds no receive, and its NAK can be lost. */
	return sack->expected_psn != board->executed_psn ||
	       board->executed_psn == board->reported_psn ||
	       (board->request_holes && board->request_holes->first_psn == board->executed_psn);
}

/* A READ request is one packet, however many PSNs it has. */
static uint32_t scoreboard_count_packets(const struct roce_qp *qp, const struct psn_range *hole)
{
	const struct send_wqe *wqe =
		send_get_wqe(&qp->base, scoreboard_find_wqe_index(qp, hole->first_psn));

	return op_is_rd_atomic(wqe->wr.op) && !serial_is_before(hole->first_psn,
								qp->lossy->scoreboard.executed_psn)
		       ? 1
		       : hole->end_psn - hole->first_psn;
}

/*
 * Updates the states of a list's holes. Packets before `arrived_psn` have arrived in the list's
 * direction. Returns the number of PSNs that may still be in the network.
 */
static uint32_t scoreboard_detect_losses(struct roce_qp *qp, struct psn_range *range,
					 uint32_t arrived_psn)
{
	struct requester *req = &qp->req;
	const uint64_t now_ns = qp->base.lane->now_ns;
	const uint32_t window_ns = qp->lossy->rtt.min_ns / REORDER_WINDOW_DIVISOR +
				   qp->lossy->scoreboard.reorder_extra_ns;
	uint32_t in_flight_count = 0;

	for (; range; range = range->next) {
		const uint32_t count = range->end_psn - range->first_psn;
		struct hole *hole = &range->hole;
		uint32_t age_ns;

		if (hole->state == HOLE_RESENT && serial_is_before(hole->next_psn, arrived_psn))
			*hole = (struct hole){ HOLE_OVERTAKEN, (uint32_t)now_ns, hole->next_psn };
		age_ns = (uint32_t)now_ns - hole->time_ns;
		if (hole->state == HOLE_OVERTAKEN && age_ns < window_ns) {
			requester_schedule_at(qp, now_ns + window_ns - age_ns);
		} else if (hole->state == HOLE_OVERTAKEN) {
			hole->state = HOLE_LOST;
			cwnd_on_loss(&qp->lossy->cwnd, &qp->lossy->rtt, LOSS_SELECTIVE,
				     hole->next_psn, scoreboard_count_packets(qp, range),
				     req->max_psn, now_ns);
		}
		in_flight_count += hole->state == HOLE_LOST ? 0 : count;
	}
	return in_flight_count;
}

uint32_t scoreboard_update(struct roce_qp *qp)
{
	struct requester *req = &qp->req;
	struct scoreboard *board = &qp->lossy->scoreboard;

	scoreboard_synchronize(qp);
	if (!roce_qp_is_selective(qp) ||
	    !scoreboard_fill_holes(qp, &board->request_holes, board->executed_psn, nullptr) ||
	    !scoreboard_fill_holes(qp, &board->response_holes, req->unacked_psn,
				   reorder_get_psns(board->responses))) {
		completer_handle_loss(qp, LOSS_GO_BACK_N);
		return 0;
	}
	if (req->unacked_psn == board->reported_psn)
		scoreboard_clear(qp);
	return req->next_psn - board->reported_psn +
	       scoreboard_detect_losses(qp, board->response_holes, board->executed_psn) +
	       scoreboard_detect_losses(qp, board->request_holes, board->reported_psn);
}

/* Retransmits the first PSNs of a lost `hole`, and splits the others off. */
static enum tx_status scoreboard_resend_hole(struct roce_qp *qp, const struct egress *egress,
					     struct psn_range *hole, uint32_t max_count,
					     budget_t *budget)
{
	struct requester *req = &qp->req;
	const bool is_response =
		serial_is_before(hole->first_psn, qp->lossy->scoreboard.executed_psn);
	uint32_t psn = hole->first_psn;
	enum tx_status status = TX_DONE;

	while (serial_is_before(psn, hole->end_psn) && psn - hole->first_psn < max_count) {
		struct send_wqe *wqe = send_get_wqe(&qp->base, scoreboard_find_wqe_index(qp, psn));
		uint32_t end_psn = requester_get_request_end_psn(qp, wqe, psn);

		/* A READ that has not executed must keep its boundaries. */
		if (is_response)
			end_psn = psn +
				  RTE_MIN(RTE_MIN(end_psn - psn, hole->end_psn - psn), max_count);
		if (*budget <= 0 || !requester_resend(qp, egress, wqe, psn, end_psn, budget)) {
			status = *budget <= 0 ? TX_BUDGET_EXHAUSTED : TX_BLOCKED;
			break;
		}
		if (!req->has_holes)
			return TX_DONE; /* the WQE has failed, and `hole` is freed */
		psn = end_psn;
	}
	if (psn == hole->first_psn)
		return status;
	if (serial_is_before(psn, hole->end_psn) && !scoreboard_split_hole(qp, hole, psn, psn)) {
		completer_handle_loss(qp, LOSS_GO_BACK_N);
		return TX_DONE;
	}
	hole->hole = (struct hole){ .state = HOLE_RESENT,
				    .time_ns = (uint32_t)qp->base.lane->now_ns,
				    .next_psn = req->next_psn };
	return status;
}

enum tx_status scoreboard_transmit(struct roce_qp *qp, const struct egress *egress,
				   uint32_t max_count, uint32_t *sent_count, budget_t *budget)
{
	struct requester *req = &qp->req;
	struct scoreboard *board = &qp->lossy->scoreboard;
	struct psn_range *const lists[] = { board->response_holes, board->request_holes };

	for (size_t i = 0; i < RTE_DIM(lists); i++) {
		for (struct psn_range *hole = lists[i]; hole; hole = hole->next) {
			enum tx_status status;

			if (hole->hole.state != HOLE_LOST)
				continue;
			/* The oldest PSN blocks all completions, so it does not wait for the
			 * window. */
			if (*sent_count >= max_count && hole->first_psn != req->unacked_psn)
				return TX_DONE;
			status = scoreboard_resend_hole(
				qp, egress, hole,
				*sent_count < max_count ? max_count - *sent_count : 1, budget);
			if (!req->has_holes)
				return TX_DONE;
			if (hole->hole.state == HOLE_RESENT) {
				*sent_count += hole->end_psn - hole->first_psn;
				board->has_resent = true;
				board->reorder_extra_ns -=
					board->reorder_extra_ns / REORDER_DECAY_DIVISOR;
			}
			if (status != TX_DONE)
				return status;
		}
	}
	return TX_DONE;
}
