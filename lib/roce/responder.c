/* SPDX-License-Identifier: BSD-3-Clause */
/* Executes the requests that an RC or UC QP receives, exactly once and in PSN order. */
#include "mw.h"
#include "recv.h"
#include "roce_qp.h"

/* Long enough for several messages to share one ACK, and shorter than any RTO. */
constexpr uint64_t DELAYED_ACK_NS = 50 * NS_PER_US;

enum resp_status : uint8_t {
	RESP_OK,
	RESP_REF_REVOKED, /* the sender revoked the payload's reference */
	RESP_RNR,
	RESP_INVALID_REQUEST,
	RESP_ACCESS_ERROR,
	/* The last two have completed a receive WQE in error. */
	RESP_RECV_INVALID_REQUEST,
	RESP_RECV_OPERATION_ERROR,
};

static __rte_always_inline void
responder_complete_recv(struct roce_qp *qp, const struct packet *packet, uint32_t length)
{
	uint16_t opcode_flags = packet->op.flags;
	uint8_t flags = (opcode_flags & HAS_IMM ? RDMANIC_WC_WITH_IMM : 0) |
			(opcode_flags & HAS_IETH ? RDMANIC_WC_WITH_INV : 0) |
			(packet->bth & BTH_SOLICITED ? RDMANIC_WC_SOLICITED : 0);
	struct rdmanic_wc *wc = recv_complete(&qp->base, RDMANIC_WC_OK, length, flags);

	qp->delivery.completed_count++;
	if (opcode_flags & (HAS_IMM | HAS_IETH)) {
		wc->imm = packet->imm;
		if (packet->op.kind == PACKET_WRITE)
			wc->op = RDMANIC_OP_RECV_WRITE_IMM;
	}
}

static __rte_always_inline enum resp_status
responder_place_send(struct roce_qp *qp, const struct rx_packet *rx, uint32_t offset)
{
	const struct recv_wqe *wqe = recv_get_current_wqe(&qp->base);
	const struct packet *packet = &rx->packet;
	bool last = packet->op.flags & IS_LAST;
	enum rdmanic_wc_status status;

	if (unlikely(!wqe))
		return RESP_RNR;
	status = recv_scatter(&qp->base, wqe, offset, packet->payload, packet->payload_len, last);
	if (!rx_packet_ref_is_valid(rx))
		return RESP_REF_REVOKED;
	if (unlikely(packet->op.flags & HAS_IETH) && status == RDMANIC_WC_OK &&
	    !mkey_invalidate(&qp->base.access_ctx, packet->imm))
		status = RDMANIC_WC_LOCAL_ACCESS;
	if (unlikely(status != RDMANIC_WC_OK)) {
		recv_complete(&qp->base, status, 0, 0);
		qp->delivery.completed_count++;
		return status == RDMANIC_WC_LOCAL_LENGTH || status == RDMANIC_WC_LOCAL_ACCESS
			       ? RESP_RECV_INVALID_REQUEST
			       : RESP_RECV_OPERATION_ERROR;
	}
	if (last)
		responder_complete_recv(qp, packet, offset + packet->payload_len);
	else
		recv_hold_wqe(&qp->base);
	return RESP_OK;
}

/*
 * The last packet of a WRITE sent by reference. The application may act on the last word, so that
 * is stored only if the reference was still valid after all loads from it. Otherwise a revoked
 * packet would deliver bytes that the sender has reused, and its retransmission a second message.
 */
static enum resp_status responder_place_referenced_write(struct roce_qp *qp,
							 const struct rx_packet *rx, uint64_t addr)
{
	const struct packet *packet = &rx->packet;
	uint8_t tail[sizeof(uint64_t)];
	const uint32_t tail_len = RTE_MIN(packet->payload_len, (uint32_t)sizeof(tail));
	const uint32_t head_len = packet->payload_len - tail_len;

	if (!mkey_write_packet(&qp->base.access_ctx, qp->resp.write_rkey, addr, packet->payload,
			       head_len, false, &qp->resp.write_carry) ||
	    !fault_guard_copy(tail, packet->payload + head_len, tail_len))
		return RESP_ACCESS_ERROR;
	if (!rx_packet_ref_is_valid(rx))
		return RESP_REF_REVOKED;
	return mkey_write_packet(&qp->base.access_ctx, qp->resp.write_rkey, addr + head_len, tail,
				 tail_len, true, &qp->resp.write_carry)
		       ? RESP_OK
		       : RESP_ACCESS_ERROR;
}

static __rte_always_inline enum resp_status
responder_place_write(struct roce_qp *qp, const struct rx_packet *rx, uint32_t offset)
{
	const struct packet *packet = &rx->packet;
	bool last = packet->op.flags & IS_LAST;
	struct responder *resp = &qp->resp;
	uint32_t end = offset + packet->payload_len;

	if (packet->op.flags & IS_FIRST) {
		if (unlikely(!(qp->base.access & RDMANIC_ACCESS_REMOTE_WRITE) ||
			     packet->dma_len > MESSAGE_MAX))
			return RESP_INVALID_REQUEST;
		/* Check the whole range first, so that a rejected WRITE modifies nothing. */
		if (!last &&
		    !mkey_check_access(&qp->base.access_ctx, packet->rkey,
				       RDMANIC_ACCESS_REMOTE_WRITE, packet->addr, packet->dma_len))
			return RESP_ACCESS_ERROR;
		resp->write_addr = packet->addr;
		resp->write_rkey = packet->rkey;
		resp->write_len = packet->dma_len;
		resp->write_carry.len = 0;
	}
	if (unlikely(last ? end != resp->write_len : end >= resp->write_len))
		return RESP_INVALID_REQUEST;
	if (packet->op.flags & HAS_IMM && !recv_get_current_wqe(&qp->base))
		return RESP_RNR;
	if (unlikely(rx->ref.generation) && last) {
		const enum resp_status status =
			responder_place_referenced_write(qp, rx, resp->write_addr + offset);

		if (status != RESP_OK)
			return status;
	} else if (!mkey_write_packet(&qp->base.access_ctx, resp->write_rkey,
				      resp->write_addr + offset, packet->payload,
				      packet->payload_len, last, &resp->write_carry)) {
		return RESP_ACCESS_ERROR;
	} else if (!rx_packet_ref_is_valid(rx)) {
		return RESP_REF_REVOKED;
	}
	if (packet->op.flags & HAS_IMM)
		responder_complete_recv(qp, packet, end);
	qp_count_placed_write(&qp->base, last);
	return RESP_OK;
}

/* Executes a SEND or WRITE packet that has the expected PSN. */
static __rte_always_inline enum resp_status responder_place_payload(struct roce_qp *qp,
								    const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	bool first = packet->op.flags & IS_FIRST;
	bool last = packet->op.flags & IS_LAST;
	struct responder *resp = &qp->resp;
	uint32_t offset = first ? 0 : resp->offset;
	enum resp_status result;

	if (unlikely(resp->message != (first ? PACKET_UNKNOWN : packet->op.kind) ||
		     (last ? packet->payload_len > roce_qp_get_mtu(qp)
			   : packet->payload_len != roce_qp_get_mtu(qp))))
		return RESP_INVALID_REQUEST;
	result = packet->op.kind == PACKET_SEND ? responder_place_send(qp, rx, offset)
						: responder_place_write(qp, rx, offset);
	if (likely(result == RESP_OK)) {
		resp->message = last ? PACKET_UNKNOWN : packet->op.kind;
		resp->offset = offset + packet->payload_len;
		resp->msn += last;
		resp->expected_psn++;
	}
	return result;
}

static enum resp_status responder_check_read(const struct roce_qp *qp, const struct packet *packet)
{
	if (!(qp->base.access & RDMANIC_ACCESS_REMOTE_READ) || packet->dma_len > MESSAGE_MAX ||
	    packet->payload_len)
		return RESP_INVALID_REQUEST;
	return mkey_check_access(&qp->base.access_ctx, packet->rkey, RDMANIC_ACCESS_REMOTE_READ,
				 packet->addr, packet->dma_len)
		       ? RESP_OK
		       : RESP_ACCESS_ERROR;
}

static void responder_set_read_source(struct resp_res *res, const struct packet *packet)
{
	res->value = packet->addr;
	res->rkey = packet->rkey;
	res->remaining = packet->dma_len;
	res->carry.len = 0;
}

static enum resp_status responder_execute_atomic(const struct roce_qp *qp,
						 const struct packet *packet, uint64_t *value)
{
	enum rdmanic_op op = packet_get_opcode(packet) == OPCODE_CMP_SWAP ? RDMANIC_OP_CMP_SWAP
									  : RDMANIC_OP_FETCH_ADD;
	uint32_t access = RDMANIC_ACCESS_REMOTE_ATOMIC;
	uint32_t payload_len = 0;
	uint64_t compare = 0;

	if (packet->op.kind == PACKET_ATOMIC_WRITE) {
		op = RDMANIC_OP_ATOMIC_WRITE;
		access = RDMANIC_ACCESS_REMOTE_WRITE;
		payload_len = ATOMIC_LEN;
	}
	if (!(qp->base.access & access) || !(qp->base.allowed_ops >> op & 1) ||
	    packet->payload_len != payload_len || (payload_len && packet->dma_len != payload_len))
		return RESP_INVALID_REQUEST;
	if (payload_len) {
		memcpy(value, packet->payload, ATOMIC_LEN);
	} else {
		*value = packet->operand;
		compare = packet->compare;
	}
	switch (mkey_execute_atomic(&qp->base.access_ctx, packet->rkey, packet->addr, op, compare,
				    value)) {
	case ATOMIC_DONE:
		return RESP_OK;
	case ATOMIC_MISALIGNED:
		return RESP_INVALID_REQUEST;
	default:
		return RESP_ACCESS_ERROR;
	}
}

/* Executes a READ or atomic request that has the expected PSN. */
static enum resp_status responder_execute_rd_atomic(struct roce_qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	bool is_read = packet->op.kind == PACKET_READ;
	uint32_t psn = resp->expected_psn;
	struct resp_res *res;
	enum resp_status result;
	uint64_t value = 0;

	if (packet->op.kind == PACKET_UNKNOWN || resp->message != PACKET_UNKNOWN ||
	    qp->base.responder_resources == 0)
		return RESP_INVALID_REQUEST;
	res = &resp->resources[resp->res_tail & resp->res_mask];
	if (res->next_psn != res->end_psn && !res->replay)
		return RESP_INVALID_REQUEST; /* the peer exceeded `responder_resources` */
	result = is_read ? responder_check_read(qp, packet)
			 : responder_execute_atomic(qp, packet, &value);
	if (result != RESP_OK)
		return result;
	resp->expected_psn += is_read ? roce_count_packets(qp, packet->dma_len) : 1;
	*res = (struct resp_res){ .first_psn = psn,
				  .end_psn = resp->expected_psn,
				  .next_psn = psn,
				  .start_psn = psn,
				  .msn = ++resp->msn,
				  .receive_count = qp->delivery.completed_count,
				  .kind = packet->op.kind,
				  .value = value };
	if (is_read)
		responder_set_read_source(res, packet);
	if (++resp->res_tail - resp->res_head > resp->res_mask + 1)
		resp->res_head++;
	/*
	 * The response acknowledges all earlier PSNs, but only an ACK packet clears a shared ACK.
	 */
	resp->syndrome = resp->has_shared_ack ? SYNDROME_ACK_NO_CREDITS : 0;
	list_remove(&resp->delayed_ack_node);
	qp_schedule(&qp->base);
	return RESP_OK;
}

static void responder_queue_ack(struct roce_qp *qp, uint8_t syndrome)
{
	qp->resp.syndrome = syndrome;
	qp_schedule(&qp->base);
}

/*
 * On a lossless path a duplicate means that the response has waited behind other QPs for a whole
 * timeout, as on a host with many more processes than cores. The requester has few retries.
 */
static void responder_expedite_response(struct roce_qp *qp)
{
	struct egress egress;
	budget_t budget = 0; /* allows only an ACK or a NAK */

	if (roce_qp_open_egress(qp, &egress) &&
	    responder_transmit(qp, &egress, &budget) == TX_BUDGET_EXHAUSTED) {
		list_remove(&qp->base.ready_node);
		list_prepend(&qp->base.lane->ready, &qp->base.ready_node);
	}
}

static void responder_handle_error(struct roce_qp *qp, enum resp_status result, uint32_t psn)
{
	if (result == RESP_RNR &&
	    !rdmanic_verbs_has(qp->base.lane->verbs_caps, RDMANIC_VERBS_CAP_RC_RNR_NAK))
		result = RESP_INVALID_REQUEST;
	if (result == RESP_REF_REVOKED) {
		roce_qp_inc_counter(qp, COUNTER_DROP_BAD_REFERENCE);
		qp->resp.write_carry.len = 0; /* it holds bytes of the revoked packet */
	} else if (result == RESP_RNR) {
		roce_qp_inc_counter(qp, COUNTER_RNR_NAKS_SENT);
		qp->resp.nak_sent = true;
		responder_queue_ack(qp, SYNDROME_RNR | qp->min_rnr_timer);
	} else if (result == RESP_ACCESS_ERROR) {
		responder_queue_fatal_nak(qp, SYNDROME_ACCESS, psn);
	} else {
		if (result == RESP_INVALID_REQUEST)
			qp_raise_event(&qp->base, RDMANIC_EVENT_QP_REQUEST_ERROR);
		responder_queue_fatal_nak(qp,
					  result == RESP_RECV_OPERATION_ERROR
						  ? SYNDROME_OPERATION
						  : SYNDROME_INVALID_REQUEST,
					  psn);
	}
}

/*
 * Replays a response, as duplicate_request() in Linux's rxe_resp.c does. An atomic must not execute
 * twice, so its saved result is sent. A READ loads the memory again.
 */
static void responder_replay_response(struct roce_qp *qp, const struct packet *packet, uint32_t psn)
{
	struct responder *resp = &qp->resp;

	for (uint32_t age = 1; resp->resources && age <= resp->res_mask + 1; age++) {
		uint32_t index = resp->res_tail - age;
		struct resp_res *res = &resp->resources[index & resp->res_mask];

		if (psn - res->first_psn >= res->end_psn - res->first_psn ||
		    res->kind != packet->op.kind)
			continue;
		if (packet_get_opcode(packet) == OPCODE_READ_RETRY) {
			if (responder_check_read(qp, packet) == RESP_OK)
				read_repair_queue(qp, packet, psn, res);
			else
				responder_queue_sack(qp, SACK_REPAIR_REJECTED);
			return;
		}
		if (res->kind == PACKET_READ) {
			/* A stale duplicate must not fail the QP, so an invalid one is dropped. */
			if (responder_check_read(qp, packet) != RESP_OK ||
			    roce_count_packets(qp, packet->dma_len) != res->end_psn - psn)
				return;
			responder_set_read_source(res, packet);
		}
		res->replay |= res->next_psn == res->end_psn;
		res->next_psn = res->start_psn = psn;
		if (serial_is_before(index, resp->res_head))
			resp->res_head = index;
		qp_schedule(&qp->base);
		return;
	}
}

/*
 * With selective repeat, only the first transmission of a READ request has no AckReq. A duplicate
 * of it was delayed or copied by the network, and its responses could fill a hole with newer data
 * than the held responses after that hole.
 */
static bool responder_is_original_read(const struct roce_qp *qp, const struct packet *packet)
{
	return packet->op.kind == PACKET_READ && !(packet->psn_word & BTH_ACK_REQUEST) &&
	       roce_qp_is_selective(qp);
}

/* As check_psn() in Linux's rxe_resp.c: one sequence NAK for each gap. */
static void responder_handle_unexpected_psn(struct roce_qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->resp;
	uint32_t psn = packet_extend_psn(packet, resp->expected_psn);

	if (packet->op.kind == PACKET_SACK_REQUEST) {
		responder_handle_sack_request(qp, packet, psn);
		return;
	}
	if (serial_is_before(resp->expected_psn, psn)) {
		if (responder_hold_request(qp, packet, psn))
			return;
		roce_qp_inc_counter(qp, COUNTER_OUT_OF_SEQUENCE);
		if (!resp->nak_sent)
			responder_queue_ack(qp, SYNDROME_SEQUENCE);
		resp->nak_sent = true;
		return;
	}
	roce_qp_inc_counter(qp, COUNTER_DUPLICATE_REQUESTS);
	if (responder_is_original_read(qp, packet))
		return;
	if (roce_qp_is_selective(qp) && packet->payload_len)
		responder_queue_sack(qp, SACK_DUPLICATE);
	if (packet->op.kind > PACKET_WRITE)
		responder_replay_response(qp, packet, psn);
	else if (!resp->syndrome)
		responder_queue_ack(qp, SYNDROME_ACK_NO_CREDITS);
	if (qp->path.lossless)
		responder_expedite_response(qp);
}

static void responder_schedule_delayed_ack(struct roce_qp *qp)
{
	struct roce_lane *lane = roce_qp_get_lane(qp);

	list_append(&lane->delayed_ack_list, &qp->resp.delayed_ack_node);
	timer_reduce(&lane->base.timers, &lane->delayed_ack_timer,
		     lane->base.now_ns + DELAYED_ACK_NS);
}

/* Executes a request that has the expected PSN. */
static __rte_always_inline void responder_execute(struct roce_qp *qp, const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	struct responder *resp = &qp->resp;
	uint32_t psn = resp->expected_psn;
	bool is_message = packet->op.kind == PACKET_SEND || packet->op.kind == PACKET_WRITE;
	enum resp_status result;

	if (unlikely(resp->nak_sent)) {
		/* A NAK that is still queued is obsolete. */
		resp->nak_sent = false;
		resp->syndrome = resp->syndrome ? SYNDROME_ACK_NO_CREDITS : 0;
	}
	result = likely(is_message) ? responder_place_payload(qp, rx)
				    : responder_execute_rd_atomic(qp, packet);
	if (unlikely(result != RESP_OK))
		responder_handle_error(qp, result, psn);
	else if (is_message && packet->psn_word & BTH_ACK_REQUEST)
		responder_queue_ack(qp, SYNDROME_ACK_NO_CREDITS);
	else if (is_message && unlikely(!list_linked(&resp->delayed_ack_node)) &&
		 (packet->op.flags & IS_LAST || qp->path.lossless))
		responder_schedule_delayed_ack(qp);
	if (likely(is_message) && (packet->op.flags & IS_LAST || unlikely(result != RESP_OK)))
		delivery_track_qp(qp);
}

/* Executes the held requests that a filled gap has put in order. */
static __rte_noinline void responder_execute_held(struct roce_qp *qp)
{
	struct responder *resp = &qp->resp;

	while (!resp->nak_sent && !resp->fatal_error_pending) {
		struct held_packet *held =
			reorder_pop(qp, &resp->sack.requests, resp->expected_psn);

		if (!held) {
			if (resp->sack.requests && roce_qp_is_selective(qp))
				responder_queue_sack(qp, 0);
			else
				responder_queue_ack(qp, SYNDROME_ACK_NO_CREDITS);
			return;
		}
		responder_execute(qp, &(struct rx_packet){ .packet = held->packet });
		pool_free(qp->peer_link.peer, POOL_PACKETS, held);
	}
}

void responder_receive(struct roce_qp *qp, const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	struct responder *resp = &qp->resp;

	if (unlikely(resp->fatal_error_pending)) {
		roce_qp_inc_counter(qp, COUNTER_DROP_QP_STATE);
		return;
	}
	if (unlikely((packet->psn_word ^ resp->expected_psn) & BTH_PSN ||
		     packet->op.kind == PACKET_SACK_REQUEST)) {
		responder_handle_unexpected_psn(qp, packet);
		return;
	}
	responder_execute(qp, rx);
	if (unlikely(resp->sack.requests))
		responder_execute_held(qp);
}

/* An incomplete message is dropped, and the next message reuses its receive WQE. */
void responder_receive_unreliable(struct roce_qp *qp, const struct rx_packet *rx)
{
	const struct packet *packet = &rx->packet;
	struct responder *resp = &qp->resp;
	uint32_t psn = packet_extend_psn(packet, resp->expected_psn);
	enum resp_status result = RESP_INVALID_REQUEST;

	if (psn != resp->expected_psn)
		roce_qp_inc_counter(qp, COUNTER_OUT_OF_SEQUENCE);
	if (packet->op.flags & IS_FIRST) {
		resp->message = PACKET_UNKNOWN;
		resp->expected_psn = psn;
	}
	if (psn == resp->expected_psn && packet->op.kind != PACKET_UNKNOWN)
		result = responder_place_payload(qp, rx);
	if (likely(result == RESP_OK))
		return;
	resp->message = PACKET_UNKNOWN;
	if (result >= RESP_RECV_INVALID_REQUEST)
		qp_fail(&qp->base);
	else if (result == RESP_RNR)
		roce_qp_inc_counter(qp, COUNTER_DROP_NO_RECEIVE);
	else
		roce_qp_inc_counter(qp, result == RESP_ACCESS_ERROR ? COUNTER_ACCESS_ERRORS
								    : COUNTER_INVALID_REQUESTS);
}
