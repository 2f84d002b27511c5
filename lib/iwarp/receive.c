/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Splits the stream into FPDUs and executes them. Each FPDU is complete and validated before its
 * payload is placed.
 */
#include "error.h"
#include "mw.h"
#include "rdmap_stream.h"
#include "recv.h"

/*
 * iWARP has no RNR retry. But one read can return many SENDs, and the application can post receives
 * only between polls, so a SEND without a receive WQE stalls the stream for this long before it is
 * terminated.
 */
constexpr uint64_t RECEIVE_TIMEOUT_NS = NS_PER_S;

enum fpdu_status : uint8_t {
	FPDU_CONSUMED,
	FPDU_STALLED, /* a SEND has no receive WQE; the FPDU stays in the Rx buffer */
	FPDU_STOPPED, /* the stream is closing or has a fatal error pending */
};

struct ddp_segment {
	const uint8_t *fpdu;
	const uint8_t *payload;
	uint32_t len; /* of the payload */
	enum rdmap_opcode opcode;
	bool last;
};

static enum fpdu_status rdmap_fail_fpdu(struct rdmap_stream *rdmap, enum terminate_cause cause,
					const uint8_t *fpdu)
{
	rdmap_reject_fpdu(rdmap, cause, fpdu);
	return FPDU_STOPPED;
}

static enum fpdu_status rdmap_fail_recv_wqe(struct rdmap_stream *rdmap,
					    enum rdmanic_wc_status status,
					    enum terminate_cause cause, const uint8_t *fpdu)
{
	recv_complete(rdmap->qp, status, 0, 0);
	rdmap_record_error(rdmap, cause, fpdu);
	rdmap_terminate(rdmap);
	return FPDU_STOPPED;
}

static enum fpdu_status rdmap_complete_send_inv(struct rdmap_stream *rdmap,
						const struct ddp_segment *segment, uint32_t length,
						uint8_t flags)
{
	struct rdmanic_qp *qp = rdmap->qp;
	uint32_t key = get_be32(segment->fpdu + DDP_STAG_OFFSET);

	if (!rdmanic_verbs_has(qp->lane->verbs_caps, RDMANIC_VERBS_CAP_MEM_EXTENSIONS) ||
	    !mkey_invalidate(&qp->access_ctx, key))
		return rdmap_fail_fpdu(rdmap, TERM_CANNOT_INVALIDATE, segment->fpdu);
	recv_complete(qp, RDMANIC_WC_OK, length, flags | RDMANIC_WC_WITH_INV)->invalidated_key =
		key;
	return FPDU_CONSUMED;
}

static __rte_always_inline enum fpdu_status rdmap_handle_send(struct rdmap_stream *rdmap,
							      const struct ddp_segment *segment)
{
	struct rdmanic_qp *qp = rdmap->qp;
	const struct recv_wqe *wqe = recv_get_current_wqe(qp);
	uint8_t flags = segment->opcode >= RDMAP_SEND_SOLICITED ? RDMANIC_WC_SOLICITED : 0;
	uint32_t length = rdmap->rx_send_offset + segment->len;
	enum rdmanic_wc_status status;

	if (unlikely(!wqe))
		return FPDU_STALLED;
	status = recv_scatter(qp, wqe, rdmap->rx_send_offset, segment->payload, segment->len,
			      segment->last);
	if (unlikely(status))
		return rdmap_fail_recv_wqe(
			rdmap, status,
			status == RDMANIC_WC_LOCAL_LENGTH ? TERM_TOO_LONG : TERM_PLACEMENT_FAILURE,
			segment->fpdu);
	if (!segment->last) {
		recv_hold_wqe(qp);
		rdmap->rx_send_offset = length;
		return FPDU_CONSUMED;
	}
	rdmap->rx_send_offset = 0;
	rdmap->rx_msn[DDP_QUEUE_SEND]++;
	if (unlikely(segment->opcode == RDMAP_SEND_INV ||
		     segment->opcode == RDMAP_SEND_SOLICITED_INV))
		return rdmap_complete_send_inv(rdmap, segment, length, flags);
	if (unlikely(get_be32(segment->fpdu) & RDMAP_SEND_HAS_IMM) && rdmap->extensions)
		recv_complete(qp, RDMANIC_WC_OK, length, flags | RDMANIC_WC_WITH_IMM)->imm =
			get_raw32(segment->fpdu + DDP_STAG_OFFSET);
	else
		recv_complete(qp, RDMANIC_WC_OK, length, flags);
	return FPDU_CONSUMED;
}

/* With the WRITE before it, this is a WRITE with immediate (RFC 7306, section 6). */
static enum fpdu_status rdmap_handle_immediate(struct rdmap_stream *rdmap,
					       const struct ddp_segment *segment)
{
	const uint8_t flags =
		segment->opcode == RDMAP_IMMEDIATE_SOLICITED ? RDMANIC_WC_SOLICITED : 0;
	struct rdmanic_wc *wc;

	if (segment->len != IMMEDIATE_LEN || !segment->last || rdmap->qp->has_held_wqe)
		return rdmap_fail_fpdu(rdmap, TERM_MALFORMED, segment->fpdu);
	if (!recv_get_current_wqe(rdmap->qp))
		return FPDU_STALLED;
	wc = recv_complete(rdmap->qp, RDMANIC_WC_OK, rdmap->last_write_len,
			   flags | RDMANIC_WC_WITH_IMM);
	wc->op = RDMANIC_OP_RECV_WRITE_IMM;
	wc->imm = get_raw32(segment->payload);
	rdmap->last_write_len = 0;
	rdmap->rx_msn[DDP_QUEUE_SEND]++;
	return FPDU_CONSUMED;
}

static __rte_always_inline enum fpdu_status rdmap_handle_write(struct rdmap_stream *rdmap,
							       const struct ddp_segment *segment)
{
	const uint32_t access = RDMANIC_ACCESS_REMOTE_WRITE;
	struct rdmanic_qp *qp = rdmap->qp;
	uint32_t key = get_be32(segment->fpdu + DDP_STAG_OFFSET);
	uint64_t addr = get_be64(segment->fpdu + TAGGED_ADDR_OFFSET);

	/*
	 * Each segment has its own STag and tagged offset, and need not continue the previous one.
	 */
	if (unlikely(rdmap->write_carry.len) &&
	    (!segment->len || key != rdmap->write_key || addr != rdmap->write_end_addr) &&
	    !mkey_write_packet(&qp->access_ctx, rdmap->write_key, rdmap->write_end_addr,
			       segment->payload, 0, true, &rdmap->write_carry))
		return rdmap_fail_fpdu(rdmap, TERM_PLACEMENT_FAILURE, segment->fpdu);
	rdmap->last_write_len = rdmap->write_len + segment->len;
	rdmap->write_len = segment->last ? 0 : rdmap->last_write_len;
	if (unlikely(!segment->len)) {
		/* An RTR message or an ACK probe is not a WRITE of the peer's application. */
		qp_count_placed_write(qp, segment->last && (key != ZERO_LENGTH_STAG || addr));
		return FPDU_CONSUMED;
	}
	rdmap->write_key = key;
	rdmap->write_end_addr = addr + segment->len;
	rdmap->lane->last_one_sided_ns = qp->lane->now_ns;
	if (likely(qp->access & access &&
		   mkey_write_packet(&qp->access_ctx, key, addr, segment->payload, segment->len,
				     segment->last, &rdmap->write_carry))) {
		qp_count_placed_write(qp, segment->last);
		return FPDU_CONSUMED;
	}
	return rdmap_fail_fpdu(rdmap,
			       rdmap_get_mkey_fault_cause(qp, key, access, addr, segment->len),
			       segment->fpdu);
}

static bool rdmap_is_response_queue_full(const struct rdmap_stream *rdmap)
{
	return rdmap->reads_tail - rdmap->reads_head >= rdmap->qp->responder_resources &&
	       !rdmap->rtr_read_expected;
}

static enum fpdu_status rdmap_queue_response(struct rdmap_stream *rdmap,
					     const struct pending_response *response)
{
	rdmap->rtr_read_expected = false;
	rdmap->rx_msn[DDP_QUEUE_READ]++;
	rdmap->reads[rdmap->reads_tail++ % READ_QUEUE_SIZE] = *response;
	rdmap->lane->last_one_sided_ns = rdmap->lane->base.now_ns;
	qp_schedule(rdmap->qp);
	return FPDU_CONSUMED;
}

static enum fpdu_status rdmap_handle_read_request(struct rdmap_stream *rdmap,
						  const struct ddp_segment *segment)
{
	const uint32_t access = RDMANIC_ACCESS_REMOTE_READ;
	struct rdmanic_qp *qp = rdmap->qp;
	struct read_request request;

	if (segment->len != READ_REQUEST_LEN || !segment->last)
		return rdmap_fail_fpdu(rdmap, TERM_MALFORMED, segment->fpdu);
	if (rdmap_is_response_queue_full(rdmap))
		return rdmap_fail_fpdu(rdmap, TERM_NO_BUFFER, segment->fpdu);
	request = get_read_request(segment->payload);
	if (request.length &&
	    !(qp->access & access && mkey_check_access(&qp->access_ctx, request.source_key, access,
						       request.source_addr, request.length)))
		return rdmap_fail_fpdu(rdmap,
				       rdmap_get_mkey_fault_cause(qp, request.source_key, access,
								  request.source_addr,
								  request.length),
				       segment->fpdu);
	return rdmap_queue_response(rdmap, &(struct pending_response){ .read = request });
}

static enum fpdu_status rdmap_handle_atomic_request(struct rdmap_stream *rdmap,
						    const struct ddp_segment *segment)
{
	struct pending_response response = { .is_atomic = true };
	struct rdmap_atomic atomic;
	enum terminate_cause cause;

	if (segment->len != ATOMIC_REQUEST_LEN || !segment->last)
		return rdmap_fail_fpdu(rdmap, TERM_MALFORMED, segment->fpdu);
	if (rdmap_is_response_queue_full(rdmap))
		return rdmap_fail_fpdu(rdmap, TERM_NO_BUFFER, segment->fpdu);
	atomic = get_atomic_request(segment->payload);
	response.atomic.id = atomic.id;
	if (!rdmap_execute_atomic(rdmap, &atomic, &response.atomic.original_value, &cause))
		return rdmap_fail_fpdu(rdmap, cause, segment->fpdu);
	return rdmap_queue_response(rdmap, &response);
}

/* Completes the oldest READ or atomic request. */
static void rdmap_complete_read(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;

	if (!rdmap->rtr_read_pending)
		send_complete(qp, RDMANIC_WC_OK);
	rdmap->rtr_read_pending = false;
	rdmap->pending_read_count--;
	rdmap->rx_read_offset = 0;
	rdmap_complete_wqes(rdmap);
	if (rdmap->wqe_index != qp->sq.tail)
		qp_schedule(qp);
}

/* The payload is placed through the WQE's SGE, so the sink buffer needs no remote access rights. */
static enum fpdu_status rdmap_handle_read_response(struct rdmap_stream *rdmap,
						   const struct ddp_segment *segment)
{
	struct rdmanic_qp *qp = rdmap->qp;
	struct send_wqe *wqe = send_get_wqe(qp, qp->sq.head);
	uint32_t end = rdmap->rx_read_offset + segment->len;

	if (!rdmap->rtr_read_pending &&
	    (!rdmap_head_awaits_response(rdmap) ||
	     (op_is_rd_atomic(wqe->wr.op) && wqe->wr.op != RDMANIC_OP_READ)))
		return rdmap_fail_fpdu(rdmap, TERM_OPCODE, segment->fpdu);
	if (rdmap->rtr_read_pending || wqe->wr.op == RDMANIC_OP_WRITE_IMM) {
		if (segment->len || !segment->last)
			return rdmap_fail_fpdu(rdmap, TERM_SINK_BOUNDS, segment->fpdu);
		if (!rdmap->rtr_read_pending)
			rdmap->immediates = IMMEDIATES_CONFIRMED;
		rdmap_complete_read(rdmap);
		return FPDU_CONSUMED;
	}
	if (wqe->length && get_be32(segment->fpdu + DDP_STAG_OFFSET) != wqe->wr.sge.lkey)
		return rdmap_fail_fpdu(rdmap, TERM_SINK_KEY, segment->fpdu);
	if (end > wqe->length || (segment->last && end != wqe->length) ||
	    (segment->len && get_be64(segment->fpdu + TAGGED_ADDR_OFFSET) !=
				     wqe->wr.sge.addr + rdmap->rx_read_offset))
		return rdmap_fail_fpdu(rdmap, TERM_SINK_BOUNDS, segment->fpdu);
	if (!sgl_write(&qp->access_ctx, send_get_sgl(wqe), rdmap->rx_read_offset, segment->payload,
		       segment->len, segment->last)) {
		rdmap_fail_wqe(rdmap, RDMANIC_WC_LOCAL_PROTECTION);
		return FPDU_STOPPED;
	}
	rdmap->rx_read_offset = end;
	if (segment->last)
		rdmap_complete_read(rdmap);
	return FPDU_CONSUMED;
}

static enum fpdu_status rdmap_handle_atomic_response(struct rdmap_stream *rdmap,
						     const struct ddp_segment *segment)
{
	struct rdmanic_qp *qp = rdmap->qp;
	const struct send_wqe *wqe = send_get_wqe(qp, qp->sq.head);
	uint64_t value;

	if (!rdmap_head_awaits_response(rdmap) || wqe->wr.op <= RDMANIC_OP_READ)
		return rdmap_fail_fpdu(rdmap, TERM_OPCODE, segment->fpdu);
	if (segment->len != ATOMIC_RESPONSE_LEN || !segment->last ||
	    get_be32(segment->payload) != rdmap->rx_msn[DDP_QUEUE_ATOMIC_RESPONSE])
		return rdmap_fail_fpdu(rdmap, TERM_MALFORMED, segment->fpdu);
	value = get_be64(segment->payload + sizeof(uint32_t));
	if (wqe->length && !sgl_write(&qp->access_ctx, send_get_sgl(wqe), 0,
				      (const uint8_t *)&value, sizeof(value), true)) {
		rdmap_fail_wqe(rdmap, RDMANIC_WC_LOCAL_PROTECTION);
		return FPDU_STOPPED;
	}
	rdmap->rx_msn[DDP_QUEUE_ATOMIC_RESPONSE]++;
	rdmap_complete_read(rdmap);
	return FPDU_CONSUMED;
}

/* Checks the QN, MSN and MO, as siw_send_check_ntoh() in Linux's siw_qp_rx.c does. */
static __rte_always_inline enum fpdu_status ddp_handle_untagged(struct rdmap_stream *rdmap,
								const struct ddp_segment *segment)
{
	const uint8_t *fpdu = segment->fpdu;
	const enum ddp_queue queue = rdmap_get_queue(segment->opcode);

	if (unlikely(segment->opcode == RDMAP_TERMINATE)) {
		rdmap_handle_terminate(rdmap, segment->payload, segment->len);
		return FPDU_STOPPED;
	}
	if (unlikely(get_be32(fpdu + UNTAGGED_QN_OFFSET) != queue))
		return rdmap_fail_fpdu(rdmap, TERM_QUEUE, fpdu);
	if (unlikely(get_be32(fpdu + UNTAGGED_MSN_OFFSET) != rdmap->rx_msn[queue]))
		return rdmap_fail_fpdu(rdmap, TERM_SEQUENCE, fpdu);
	if (unlikely(get_be32(fpdu + UNTAGGED_MO_OFFSET) !=
		     (queue == DDP_QUEUE_SEND ? rdmap->rx_send_offset : 0)))
		return rdmap_fail_fpdu(rdmap, TERM_OFFSET, fpdu);
	switch (segment->opcode) {
	case RDMAP_READ_REQUEST:
		return rdmap_handle_read_request(rdmap, segment);
	case RDMAP_IMMEDIATE:
	case RDMAP_IMMEDIATE_SOLICITED:
		return rdmap_handle_immediate(rdmap, segment);
	case RDMAP_ATOMIC_REQUEST:
		return rdmap_handle_atomic_request(rdmap, segment);
	case RDMAP_ATOMIC_RESPONSE:
		return rdmap_handle_atomic_response(rdmap, segment);
	default:
		return rdmap_handle_send(rdmap, segment);
	}
}

/* The passive side may send from now on. */
static void rdmap_handle_first_fpdu(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;

	rdmap->wait_first_fpdu = false;
	qp_schedule(qp);
	if (qp->conn)
		qp->lane->notify_cm(qp, QP_FIRST_PACKET);
}

static __rte_always_inline enum fpdu_status rdmap_handle_fpdu(struct rdmap_stream *rdmap,
							      const uint8_t *fpdu, uint32_t len)
{
	uint32_t control = get_be32(fpdu);
	bool tagged = control & DDP_TAGGED;
	uint32_t header_len = ddp_get_header_len(tagged);
	uint32_t end = MPA_LENGTH_LEN + (uint32_t)field_get(FPDU_SEGMENT_LEN, control);
	const struct ddp_segment segment = { fpdu, fpdu + header_len, end - header_len,
					     (enum rdmap_opcode)field_get(RDMAP_OPCODE, control),
					     control & DDP_LAST };

	if (rdmap->crc &&
	    unlikely(fpdu_compute_crc(fpdu, len) != get_raw32(fpdu + len - MPA_CRC_LEN)))
		return rdmap_fail_fpdu(rdmap, TERM_CRC, nullptr);
	if (unlikely(end < header_len))
		return rdmap_fail_fpdu(rdmap, TERM_MALFORMED, nullptr);
	if (unlikely(field_get(DDP_VERSION, control) != IWARP_VERSION))
		return rdmap_fail_fpdu(rdmap, tagged ? TERM_TAGGED_VERSION : TERM_UNTAGGED_VERSION,
				       fpdu);
	if (unlikely(field_get(RDMAP_VERSION, control) != IWARP_VERSION))
		return rdmap_fail_fpdu(rdmap, TERM_RDMAP_VERSION, fpdu);
	if (unlikely(segment.opcode > RDMAP_ATOMIC_RESPONSE ||
		     rdmap_is_tagged(segment.opcode) != tagged))
		return rdmap_fail_fpdu(rdmap, TERM_OPCODE, fpdu);
	if (unlikely(rdmap->wait_first_fpdu) && segment.opcode != RDMAP_TERMINATE)
		rdmap_handle_first_fpdu(rdmap);
	if (!tagged)
		return ddp_handle_untagged(rdmap, &segment);
	return segment.opcode == RDMAP_WRITE ? rdmap_handle_write(rdmap, &segment)
					     : rdmap_handle_read_response(rdmap, &segment);
}

static void rdmap_stall_receive(struct rdmap_stream *rdmap)
{
	struct rdmanic_lane *lane = &rdmap->lane->base;

	list_append(&rdmap->lane->stalled, &rdmap->node);
	timer_start(&lane->timers, &rdmap->timer, lane->now_ns + RECEIVE_TIMEOUT_NS);
	lane_inc_counter(lane, COUNTER_RECEIVE_WAITS);
}

static void rdmap_process_rx_buffer(struct rdmap_stream *rdmap)
{
	struct rdmap_rx_buffer *rx = &rdmap->rx;
	enum fpdu_status result = FPDU_CONSUMED;
	uint32_t count = 0;

	while (rx->tail - rx->head >= MPA_LENGTH_LEN) {
		const uint8_t *fpdu = rx->bytes + rx->head;
		uint32_t len = fpdu_get_len(fpdu_get_segment_len(fpdu));

		if (len > rx->tail - rx->head)
			break;
		result = rdmap_handle_fpdu(rdmap, fpdu, len);
		if (unlikely(result != FPDU_CONSUMED))
			break;
		rx->head += len;
		count++;
	}
	rdmap->lane->work_count += count + (result == FPDU_STOPPED);
	counter_add(rdmap->lane->base.counters, COUNTER_RX_PACKETS, count);
	if (result == FPDU_STALLED)
		rdmap_stall_receive(rdmap);
	rdmap_update_events(rdmap);
}

void rdmap_resume_receive(struct rdmap_stream *rdmap)
{
	list_remove(&rdmap->node);
	timer_stop(&rdmap->lane->base.timers, &rdmap->timer);
	rdmap_process_rx_buffer(rdmap);
}

void rdmap_handle_receive_timeout(struct timer *timer, uint64_t now_ns)
{
	struct rdmap_stream *rdmap = container_of(timer, struct rdmap_stream, timer);

	list_remove(&rdmap->node);
	rdmap_reject_fpdu(rdmap, TERM_NO_BUFFER, rdmap->rx.bytes + rdmap->rx.head);
}

static void rdmap_handle_eof(struct rdmap_stream *rdmap, int error)
{
	struct iwarp_close_reason close_reason = { 0 };

	if (error || rdmap->send_error)
		close_reason = iwarp_errno_to_close_reason(error ? error : rdmap->send_error);
	else if (rdmap->rx.head != rdmap->rx.tail)
		close_reason =
			(struct iwarp_close_reason){ ECONNRESET,
						     "disconnected in the middle of an FPDU" };
	rdmap->lane->work_count++;
	rdmap_close(rdmap, close_reason);
}

void rdmap_receive(struct rdmap_stream *rdmap)
{
	struct rdmap_rx_buffer *rx = &rdmap->rx;
	struct iovec free_iov;
	ssize_t len;

	/* At most one partial FPDU remains. Move it to the front if its rest might not fit. */
	if (rx->head == rx->tail || rx->head > RX_BUFFER_BYTES - FPDU_MAX) {
		memmove(rx->bytes, rx->bytes + rx->head, rx->tail - rx->head);
		rx->tail -= rx->head;
		rx->head = 0;
	}
	free_iov = (struct iovec){ rx->bytes + rx->tail, RX_BUFFER_BYTES - rx->tail };
	len = rdmap->stream->ops->receive(rdmap->stream, &free_iov, 1);
	/*
	 * Call after the read: a TCP segment with a READ response also acknowledges all earlier
	 * WQEs, which must complete before that READ.
	 */
	rdmap_complete_wqes(rdmap);
	if (len > 0) {
		rx->tail += (uint32_t)len;
		rdmap->lane->work_count++;
		counter_add(rdmap->lane->base.counters, COUNTER_RX_BYTES, (uint64_t)len);
		rdmap_process_rx_buffer(rdmap);
	} else if (len != -EAGAIN) {
		rdmap_handle_eof(rdmap, (int)-len);
	}
}
