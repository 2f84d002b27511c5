/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds batches of FPDUs from send WQEs and READ responses. Each batch is one system call. */
#include "error.h"
#include "rdmap_stream.h"

/* Below this length, a copy costs less than an additional iovec. */
constexpr uint32_t ZCOPY_BYTES_MIN = 2048;
/* The longest payload whose FPDU needs no padding and whose length fits MPA's length field. */
constexpr uint32_t FPDU_PAYLOAD_MAX = (1 << 16) - UNTAGGED_HEADER_LEN;

constexpr uint64_t ACK_PROBE_DELAY_NS = 50 * NS_PER_US;
constexpr uint64_t ACK_POLL_INTERVAL_MIN_NS = 10 * NS_PER_US;
constexpr uint64_t ACK_POLL_INTERVAL_MAX_NS = 10 * NS_PER_MS;

/* A payload that is sent from application memory. */
struct zcopy_segment {
	uint32_t offset; /* of the range that is reserved for it in the Tx buffer */
	uint32_t len;
	const uint8_t *bytes;
};

struct tx_batch {
	struct rdmap_stream *rdmap;
	uint32_t fpdu_count;
	uint32_t zcopy_count;
	struct zcopy_segment zcopy_segments[TX_BATCH_IOV_MAX / 2 - 1];
};

static __rte_always_inline bool tx_batch_is_full(const struct tx_batch *batch)
{
	return batch->rdmap->tx.tail >= TX_BATCH_BYTES ||
	       batch->zcopy_count == RTE_DIM(batch->zcopy_segments);
}

static __rte_always_inline uint8_t *rdmap_get_next_fpdu(const struct rdmap_stream *rdmap)
{
	return rdmap->tx.bytes + rdmap->tx.tail;
}

/* Adds padding and the CRC to the FPDU whose payload ends at `end`, and advances `tx.tail`. */
static __rte_always_inline void rdmap_finalize_fpdu(struct rdmap_stream *rdmap, uint8_t *end)
{
	uint8_t *fpdu = rdmap_get_next_fpdu(rdmap);
	uint32_t len = fpdu_get_len((uint32_t)(end - fpdu) - MPA_LENGTH_LEN);

	put_raw32(end, 0);
	put_raw32(fpdu + len - MPA_CRC_LEN, rdmap->crc ? fpdu_compute_crc(fpdu, len) : 0);
	rdmap->tx.tail += len;
	if (len >= rdmap->segment_free_bytes)
		rdmap->segment_free_bytes += rdmap->segment_size;
	rdmap->segment_free_bytes -= len;
}

/*
 * Returns how many of a message's `remaining` bytes go into the next FPDU. Adapters place data
 * fastest when each TCP segment begins with an FPDU, so a message is split at segment boundaries.
 */
static __rte_always_inline uint32_t rdmap_get_payload_len(const struct rdmap_stream *rdmap,
							  bool tagged, uint32_t remaining)
{
	const uint32_t word = 4;
	uint32_t overhead = ddp_get_header_len(tagged) + MPA_CRC_LEN;
	uint32_t free_bytes = rdmap->segment_free_bytes;

	if (!rdmap->segment_size)
		return RTE_MIN(remaining, FPDU_PAYLOAD_MAX);
	/* A peer's READ may ask for up to UINT32_MAX bytes. */
	if (likely((uint64_t)remaining + overhead + 2ULL * word <= free_bytes))
		return remaining;
	/* No payload fits, so this FPDU spans two segments, and the next restores alignment. */
	if (free_bytes <= overhead)
		return RTE_MIN(remaining, rdmap->segment_size / 2);
	/* Wireshark loses FPDU framing if a segment ends with only the first word of an FPDU. */
	if (remaining > word && remaining < free_bytes &&
	    RTE_ALIGN(remaining, word) + overhead + word == free_bytes)
		return free_bytes - overhead - 2 * word;
	return RTE_MIN(remaining, free_bytes - overhead);
}

/*
 * With CRCs the payload is copied, since the application may change it between the CRC computation
 * and the kernel's copy.
 */
static __rte_always_inline bool rdmap_can_zcopy(const struct rdmap_stream *rdmap, uint32_t len)
{
	return len >= ZCOPY_BYTES_MIN && !rdmap->crc;
}

static bool tx_batch_add_zcopy(struct tx_batch *batch, const uint8_t *pos, const uint8_t *bytes,
			       uint32_t len)
{
	if (bytes)
		batch->zcopy_segments[batch->zcopy_count++] =
			(struct zcopy_segment){ (uint32_t)(pos - batch->rdmap->tx.bytes), len,
						bytes };
	return bytes;
}

/*
 * Copies the unsent zero-copy bytes to the Tx buffer. Returns false if another thread has unmapped
 * them.
 */
static bool tx_batch_copy_unsent(const struct tx_batch *batch)
{
	const struct rdmap_tx_buffer *tx = &batch->rdmap->tx;

	for (uint32_t i = 0; i < batch->zcopy_count; i++) {
		const struct zcopy_segment *segment = &batch->zcopy_segments[i];
		uint32_t sent_bytes = tx->head > segment->offset ? tx->head - segment->offset : 0;

		if (sent_bytes < segment->len &&
		    !fault_guard_memcpy(tx->bytes + segment->offset + sent_bytes,
					segment->bytes + sent_bytes, segment->len - sent_bytes))
			return false;
	}
	return true;
}

/* Closes without a TERMINATE, which cannot follow a partly sent FPDU whose payload is gone. */
static void rdmap_abort_stream(struct rdmap_stream *rdmap)
{
	rdmap->tx.tail = rdmap->tx.head;
	qp_raise_event(rdmap->qp, RDMANIC_EVENT_QP_FATAL);
	rdmap_close(
		rdmap,
		(struct iwarp_close_reason){
			EFAULT,
			"was disconnected because a send buffer was unmapped during the send" });
}

static void rdmap_send_tx_buffer(struct rdmap_stream *rdmap,
				 const struct zcopy_segment *zcopy_segments, uint32_t zcopy_count)
{
	struct rdmap_tx_buffer *tx = &rdmap->tx;
	struct iovec iov[TX_BATCH_IOV_MAX];
	uint32_t offset = tx->head;
	int count = 0;
	ssize_t len;

	for (const struct zcopy_segment *segment = zcopy_segments; zcopy_count--; segment++) {
		iov[count++] = (struct iovec){ tx->bytes + offset, segment->offset - offset };
		iov[count++] = (struct iovec){ (void *)segment->bytes, segment->len };
		offset = segment->offset + segment->len;
	}
	iov[count++] = (struct iovec){ tx->bytes + offset, tx->tail - offset };
	len = rdmap->stream->ops->send(rdmap->stream, iov, count);
	if (len > 0) {
		tx->head += (uint32_t)len;
		rdmap->last_send_ns = rdmap->lane->base.now_ns;
		rdmap->ack_probe_sent = false;
		rdmap->lane->work_count++;
		counter_add(rdmap->lane->base.counters, COUNTER_TX_BYTES, (uint64_t)len);
	} else if (len != -EAGAIN && len != -EFAULT) {
		/* Keep receiving: unread data may include a TERMINATE with the cause. */
		rdmap->send_error = (int)-len;
		tx->tail = tx->head;
	}
	if (rdmap_tx_buffer_is_empty(tx)) {
		tx->position += tx->head;
		tx->head = tx->tail = 0;
		rdmap->segment_free_bytes = rdmap->segment_size;
	} else {
		rdmap->lane->last_one_sided_ns = rdmap->lane->base.now_ns;
	}
}

void rdmap_flush(struct rdmap_stream *rdmap)
{
	if (!rdmap_tx_buffer_is_empty(&rdmap->tx))
		rdmap_send_tx_buffer(rdmap, nullptr, 0);
	rdmap_update_events(rdmap);
}

/* Starts an untagged message of one FPDU, and returns the position of its `len` bytes. */
static uint8_t *rdmap_put_untagged_header(struct rdmap_stream *rdmap, enum rdmap_opcode opcode,
					  uint32_t len)
{
	const enum ddp_queue queue = rdmap_get_queue(opcode);

	return put_untagged(put_ddp_control(rdmap_get_next_fpdu(rdmap), opcode, len, true), 0,
			    queue, rdmap->tx_msn[queue]++, 0);
}

static void rdmap_put_read_request(struct rdmap_stream *rdmap, const struct read_request *request)
{
	uint8_t *pos = rdmap_put_untagged_header(rdmap, RDMAP_READ_REQUEST, READ_REQUEST_LEN);

	rdmap_finalize_fpdu(rdmap, put_read_request(pos, request));
	rdmap->pending_read_count++;
}

static void rdmap_put_empty_read(struct rdmap_stream *rdmap)
{
	rdmap_put_read_request(rdmap, &(struct read_request){ .sink_key = ZERO_LENGTH_STAG,
							      .source_key = ZERO_LENGTH_STAG });
}

/* The Request Identifier equals the MSN of the response. */
static void rdmap_put_atomic_request(struct rdmap_stream *rdmap, const struct rdmanic_wr *wr)
{
	const struct rdmap_atomic atomic = rdmap_make_atomic(wr, ++rdmap->atomic_request_count);
	uint8_t *pos = rdmap_put_untagged_header(rdmap, RDMAP_ATOMIC_REQUEST, ATOMIC_REQUEST_LEN);

	rdmap_finalize_fpdu(rdmap, put_atomic_request(pos, &atomic));
	rdmap->pending_read_count++;
}

/* Verbs' 32 bits are the first half of the 64, as in build_rdma_write() of Linux's cxgb4. */
static void rdmap_put_immediate(struct tx_batch *batch, const struct rdmanic_wr *wr)
{
	struct rdmap_stream *rdmap = batch->rdmap;
	uint8_t *pos = rdmap_put_untagged_header(
		rdmap,
		wr->flags & RDMANIC_WR_SOLICITED ? RDMAP_IMMEDIATE_SOLICITED : RDMAP_IMMEDIATE,
		IMMEDIATE_LEN);

	rdmap_finalize_fpdu(rdmap, put_raw32(put_raw32(pos, wr->imm), 0));
	batch->fpdu_count++;
	if (unlikely(rdmap->immediates == IMMEDIATES_UNKNOWN)) {
		rdmap->immediates = IMMEDIATES_PROBING;
		rdmap_put_empty_read(rdmap);
		batch->fpdu_count++;
	}
}

static void rdmap_put_empty_write(struct rdmap_stream *rdmap)
{
	rdmap_finalize_fpdu(
		rdmap, put_tagged(put_ddp_control(rdmap_get_next_fpdu(rdmap), RDMAP_WRITE, 0, true),
				  ZERO_LENGTH_STAG, 0));
}

void rdmap_put_rtr(struct rdmap_stream *rdmap, enum mpa_rtr rtr)
{
	rdmap->rtr_read_pending = rtr == RTR_READ;
	if (rtr == RTR_READ)
		rdmap_put_empty_read(rdmap);
	else
		rdmap_put_empty_write(rdmap);
}

void rdmap_put_terminate(struct rdmap_stream *rdmap)
{
	const struct pending_terminate *terminate = &rdmap->terminate;
	uint64_t word = field_prep(TERMINATE_CAUSE, terminate->cause);
	uint8_t *pos = put_ddp_control(rdmap_get_next_fpdu(rdmap), RDMAP_TERMINATE,
				       TERMINATE_LEN + terminate->terminated_header_len, true);

	if (terminate->terminated_header_len)
		word |= TERMINATE_HAS_LENGTH | TERMINATE_HAS_DDP;
	if (terminate->terminated_header_len > UNTAGGED_HEADER_LEN)
		word |= TERMINATE_HAS_RDMAP;
	pos = put_be32(put_untagged(pos, 0, DDP_QUEUE_TERMINATE, 1, 0), (uint32_t)word);
	rdmap_finalize_fpdu(rdmap, mempcpy(pos, terminate->terminated_header,
					   terminate->terminated_header_len));
	lane_inc_counter(&rdmap->lane->base, COUNTER_TERMINATES_SENT);
}

static __rte_always_inline bool wr_is_write(const struct rdmanic_wr *wr)
{
	return wr->op == RDMANIC_OP_WRITE || wr->op == RDMANIC_OP_WRITE_IMM;
}

static __rte_always_inline uint8_t *rdmap_put_message_header(const struct rdmap_stream *rdmap,
							     const struct rdmanic_wr *wr,
							     uint32_t len, bool last)
{
	bool invalidates = wr->op == RDMANIC_OP_SEND_INV;
	enum rdmap_opcode send =
		wr->flags & RDMANIC_WR_SOLICITED ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
	uint8_t *pos = rdmap_get_next_fpdu(rdmap);
	uint8_t *end;

	if (wr_is_write(wr))
		return put_tagged(put_ddp_control(pos, RDMAP_WRITE, len, last), wr->remote.rkey,
				  wr->remote.addr + rdmap->tx_wqe_offset);
	end = put_untagged(put_ddp_control(pos, send + invalidates, len, last),
			   invalidates ? wr->invalidate_key : 0, DDP_QUEUE_SEND,
			   rdmap->tx_msn[DDP_QUEUE_SEND], rdmap->tx_wqe_offset);
	if (unlikely(wr->op == RDMANIC_OP_SEND_IMM))
		put_raw32(put_be32(pos, get_be32(pos) | RDMAP_SEND_HAS_IMM), wr->imm);
	return end;
}

/*
 * Appends FPDUs until the message ends, the batch is full or an lkey check fails. Returns true if
 * the message has ended.
 */
static __rte_always_inline bool rdmap_put_message(struct tx_batch *batch, struct send_wqe *wqe)
{
	struct rdmap_stream *rdmap = batch->rdmap;
	const struct rdmanic_qp *qp = rdmap->qp;

	do {
		uint32_t len = rdmap_get_payload_len(rdmap, wr_is_write(&wqe->wr),
						     wqe->length - rdmap->tx_wqe_offset);
		bool last = rdmap->tx_wqe_offset + len == wqe->length;
		uint8_t *pos = rdmap_put_message_header(rdmap, &wqe->wr, len, last);

		if (!(unlikely(rdmap_can_zcopy(rdmap, len)) &&
		      tx_batch_add_zcopy(batch, pos,
					 sgl_get_host_addr(&qp->access_ctx, send_get_sgl(wqe),
							   rdmap->tx_wqe_offset, len),
					 len)) &&
		    unlikely(!send_gather(qp, wqe, rdmap->tx_wqe_offset, pos, len))) {
			wqe->status = RDMANIC_WC_LOCAL_PROTECTION;
			rdmap->tx_wqe_offset = 0;
			return false;
		}
		rdmap_finalize_fpdu(rdmap, pos + len);
		batch->fpdu_count++;
		rdmap->tx_wqe_offset = last ? 0 : rdmap->tx_wqe_offset + len;
	} while (rdmap->tx_wqe_offset && !tx_batch_is_full(batch));
	if (rdmap->tx_wqe_offset)
		return false;
	if (unlikely(wqe->wr.op == RDMANIC_OP_WRITE_IMM))
		rdmap_put_immediate(batch, &wqe->wr);
	else
		rdmap->tx_msn[DDP_QUEUE_SEND] += wqe->wr.op != RDMANIC_OP_WRITE;
	return true;
}

/*
 * As rdmap_put_message(), for a READ response. The payload is always copied, since the kernel's
 * copy could tear a word that is being modified.
 */
static bool rdmap_put_read_response(struct tx_batch *batch, const struct read_request *request)
{
	struct rdmap_stream *rdmap = batch->rdmap;
	const struct mkey_access_ctx *access_ctx = &rdmap->qp->access_ctx;

	do {
		uint32_t len = rdmap_get_payload_len(rdmap, true,
						     request->length - rdmap->tx_response_offset);
		uint64_t source = request->source_addr + rdmap->tx_response_offset;
		bool last = rdmap->tx_response_offset + len == request->length;
		uint8_t *pos =
			put_ddp_control(rdmap_get_next_fpdu(rdmap), RDMAP_READ_RESPONSE, len, last);

		pos = put_tagged(pos, request->sink_key,
				 request->sink_addr + rdmap->tx_response_offset);
		if (!mkey_read_packet(access_ctx, request->source_key, source, pos, len,
				      request->length - rdmap->tx_response_offset - len,
				      &rdmap->read_carry)) {
			/* The STag was invalidated after the request was validated. */
			rdmap_record_error(rdmap, TERM_SOURCE_KEY, nullptr);
			rdmap->reads_head = rdmap->reads_tail;
			rdmap->tx_response_offset = rdmap->read_carry.len = 0;
			return false;
		}
		rdmap_finalize_fpdu(rdmap, pos + len);
		batch->fpdu_count++;
		rdmap->tx_response_offset = last ? 0 : rdmap->tx_response_offset + len;
	} while (rdmap->tx_response_offset && !tx_batch_is_full(batch));
	return !rdmap->tx_response_offset;
}

/* Continues the response at `reads_head`. Returns true if it has ended. */
static bool rdmap_put_response(struct tx_batch *batch)
{
	struct rdmap_stream *rdmap = batch->rdmap;
	const struct pending_response *response =
		&rdmap->reads[rdmap->reads_head % READ_QUEUE_SIZE];

	if (response->is_atomic) {
		uint8_t *pos = rdmap_put_untagged_header(rdmap, RDMAP_ATOMIC_RESPONSE,
							 ATOMIC_RESPONSE_LEN);

		rdmap_finalize_fpdu(rdmap, put_be64(put_be32(pos, response->atomic.id),
						    response->atomic.original_value));
		batch->fpdu_count++;
	} else if (!rdmap_put_read_response(batch, &response->read)) {
		return false;
	}
	rdmap->reads_head++;
	return true;
}

static void rdmap_put_responses(struct tx_batch *batch)
{
	while (rdmap_has_pending_reads(batch->rdmap) && !tx_batch_is_full(batch)) {
		if (!rdmap_put_response(batch))
			return;
	}
}

/* Returns the close reason's cause if a peer without the extensions cannot be sent `op`, else null.
 */
static const char *rdmap_get_unsupported_cause(const struct rdmap_stream *rdmap, uint8_t op)
{
	if (op == RDMANIC_OP_SEND_IMM)
		return "does not support SEND with immediate, which needs rdmanic's extensions at "
		       "both ends; standard iWARP has only WRITE with immediate";
	if (op == RDMANIC_OP_ATOMIC_WRITE)
		return "does not support atomic write, which needs rdmanic's extensions at both "
		       "ends";
	if (op == RDMANIC_OP_WRITE_IMM && rdmap->immediates == IMMEDIATES_UNKNOWN &&
	    !rdmap->qp->initiator_depth)
		return "may not support immediate data (RFC 7306): initiator_depth is 0, and "
		       "testing for it needs a READ";
	return nullptr;
}

/* For a peer without the extensions. Returns false if the WQE must wait, or has failed. */
static bool rdmap_check_standard_wqe(struct rdmap_stream *rdmap, struct send_wqe *wqe)
{
	const char *cause = rdmap_get_unsupported_cause(rdmap, wqe->wr.op);

	if (cause && !wqe->status) {
		rdmap->unsupported_cause = cause;
		wqe->status = RDMANIC_WC_REMOTE_INVALID_REQUEST;
		return false;
	}
	return wqe->wr.op != RDMANIC_OP_WRITE_IMM || rdmap->immediates != IMMEDIATES_UNKNOWN ||
	       rdmap->pending_read_count < rdmap->qp->initiator_depth;
}

static __rte_always_inline bool rdmap_start_wqe(struct rdmap_stream *rdmap, struct send_wqe *wqe)
{
	struct rdmanic_qp *qp = rdmap->qp;

	if (unlikely(qp->state != RDMANIC_QP_RTS || rdmap->fatal_error_pending))
		return false;
	if (unlikely(!rdmap->extensions) && !rdmap_check_standard_wqe(rdmap, wqe))
		return false;
	if (unlikely(wqe_needs_slow_path(wqe))) {
		if (!send_prepare(qp, wqe, rdmap->pending_read_count) ||
		    (op_is_rd_atomic(wqe->wr.op) &&
		     rdmap->pending_read_count >= qp->initiator_depth))
			return false;
	}
	qp->sq_started++;
	return true;
}

static void rdmap_put_wqes(struct tx_batch *batch)
{
	struct rdmap_stream *rdmap = batch->rdmap;
	struct rdmanic_qp *qp = rdmap->qp;

	for (; rdmap->wqe_index != qp->sq.tail && !tx_batch_is_full(batch); rdmap->wqe_index++) {
		struct send_wqe *wqe = send_get_wqe(qp, rdmap->wqe_index);
		const struct rdmanic_wr *wr = &wqe->wr;

		if (rdmap->wqe_index == qp->sq_started ? !rdmap_start_wqe(rdmap, wqe)
						       : wqe->status != 0)
			return;
		if (likely(op_is_message(wr->op))) {
			if (!rdmap_put_message(batch, wqe))
				return;
		} else if (wr->op == RDMANIC_OP_READ) {
			rdmap_put_read_request(
				rdmap, &(struct read_request){ .sink_addr = wr->sge.addr,
							       .source_addr = wr->remote.addr,
							       .sink_key = wr->sge.lkey,
							       .source_key = wr->remote.rkey,
							       .length = wqe->length });
			batch->fpdu_count++;
		} else if (op_is_rd_atomic(wr->op)) {
			rdmap_put_atomic_request(rdmap, wr);
			batch->fpdu_count++;
		}
		wqe->end_psn = rdmap->tx.position + rdmap->tx.tail;
	}
}

/*
 * Messages must not interleave, so a partly sent one goes first. Otherwise WQEs and READ responses
 * alternate in going first, so that neither starves the other.
 */
static void rdmap_build_tx_batch(struct tx_batch *batch)
{
	struct rdmap_stream *rdmap = batch->rdmap;

	if (unlikely(rdmap->tx_wqe_offset && rdmap_has_pending_reads(rdmap))) {
		struct rdmanic_qp *qp = rdmap->qp;
		struct send_wqe *wqe = send_get_wqe(qp, rdmap->wqe_index);

		if (!rdmap_put_message(batch, wqe))
			return;
		wqe->end_psn = rdmap->tx.position + rdmap->tx.tail;
		rdmap->wqe_index++;
	} else if (unlikely(rdmap->tx_response_offset)) {
		if (!rdmap_put_response(batch))
			return;
		rdmap_put_wqes(batch);
	}
	if (!rdmap->tx_wqe_offset)
		rdmap_put_responses(batch);
	if (!rdmap->tx_response_offset)
		rdmap_put_wqes(batch);
}

/*
 * A signaled SEND or WRITE completes when the peer's TCP has acknowledged it; a READ or atomic,
 * when its response has arrived. Linux discards a closed socket's send queue if it has unread data
 * or receives more (tcp_close(), tcp_rcv_state_process()), so only acknowledged bytes survive the
 * process. An unsignaled WQE reports nothing, and completes once the socket has copied it.
 *
 * Returns whether the WQE at `sq.head` waits for a TCP ACK.
 */
static bool rdmap_complete_acked_wqes(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;
	uint32_t written = rdmap->tx.position + rdmap->tx.head;
	uint32_t acked = written;
	bool acked_is_known = false;

	while (qp->sq.head != rdmap->wqe_index) {
		const struct send_wqe *wqe = send_get_wqe(qp, qp->sq.head);

		if (rdmap_wqe_awaits_response(rdmap, wqe) ||
		    serial_is_before(written, wqe->end_psn))
			break;
		if (wqe->wr.flags & RDMANIC_WR_SIGNALED) {
			if (!acked_is_known)
				acked -= rdmap->stream->ops->get_unacked_bytes(rdmap->stream);
			acked_is_known = true;
			if (serial_is_before(acked, wqe->end_psn))
				return true;
		}
		send_complete(qp, RDMANIC_WC_OK);
	}
	send_check_drained(qp);
	return false;
}

void rdmap_complete_wqes(struct rdmap_stream *rdmap)
{
	if (rdmap_complete_acked_wqes(rdmap) && !list_linked(&rdmap->unacked_node)) {
		list_append(&rdmap->lane->unacked, &rdmap->unacked_node);
		rdmap->lane->unacked_added = true;
	}
}

/*
 * A Linux receiver that expects to reply delays its ACK by 40 ms, unless it has read two short
 * segments (ICSK_ACK_PUSHED2 in tcp_cleanup_rbuf()). A zero-length WRITE is the second one.
 */
static void rdmap_send_ack_probe(struct rdmap_stream *rdmap)
{
	if (rdmap->ack_probe_sent || rdmap->tx_wqe_offset || rdmap->tx_response_offset ||
	    rdmap->send_error || !rdmap_tx_buffer_is_empty(&rdmap->tx) ||
	    rdmap->lane->base.now_ns - rdmap->last_send_ns < ACK_PROBE_DELAY_NS)
		return;
	rdmap_put_empty_write(rdmap);
	rdmap_flush(rdmap);
	rdmap->ack_probe_sent = true;
}

void rdmap_poll_ack(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;
	uint32_t old_head = qp->sq.head;

	if (rdmap_complete_acked_wqes(rdmap)) {
		rdmap_send_ack_probe(rdmap);
	} else {
		list_remove(&rdmap->unacked_node);
		/* The next WQE may have been waiting to reach `sq.head`, to start or to fail. */
		if (rdmap->wqe_index != qp->sq.tail)
			qp_schedule(qp);
	}
	rdmap->lane->work_count += qp->sq.head != old_head;
}

/* The interval grows with the wait, so it adds at most a quarter to a long round-trip time. */
uint64_t rdmap_get_ack_poll_timeout_ns(const struct rdmap_stream *rdmap)
{
	uint64_t interval_ns = (rdmap->lane->base.now_ns - rdmap->last_send_ns) / 4;

	interval_ns = RTE_MAX(interval_ns, ACK_POLL_INTERVAL_MIN_NS);
	return RTE_MIN(interval_ns, ACK_POLL_INTERVAL_MAX_NS);
}

/* Returns the error status of the WQE at `sq.head` if it must complete now, else OK. */
static enum rdmanic_wc_status rdmap_get_head_error(const struct rdmap_stream *rdmap)
{
	const struct rdmanic_qp *qp = rdmap->qp;

	if (rdmap->wqe_index != qp->sq.head || rdmap->wqe_index == qp->sq.tail ||
	    (qp->state != RDMANIC_QP_RTS && rdmap->wqe_index == qp->sq_started))
		return RDMANIC_WC_OK;
	return send_get_wqe(qp, rdmap->wqe_index)->status;
}

void rdmap_fail_wqe(struct rdmap_stream *rdmap, enum rdmanic_wc_status status)
{
	struct rdmanic_qp *qp = rdmap->qp;

	rdmap_record_error(rdmap, TERM_LOCAL_FAILURE, nullptr);
	if (status == RDMANIC_WC_REMOTE_INVALID_REQUEST)
		to_iwarp_qp(qp)->close_reason =
			(struct iwarp_close_reason){ EOPNOTSUPP, rdmap->unsupported_cause };
	rdmap_put_terminate(rdmap);
	send_fail(qp, status);
}

void rdmap_transmit(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;
	uint32_t old_head = qp->sq.head;
	enum rdmanic_wc_status status;
	struct tx_batch batch;
	bool has_more = false;

	if (unlikely(rdmap->wait_first_fpdu))
		return;
	batch.rdmap = rdmap;
	batch.fpdu_count = batch.zcopy_count = 0;
	if (unlikely(!rdmap_tx_buffer_is_empty(&rdmap->tx)))
		rdmap_send_tx_buffer(rdmap, nullptr, 0);
	if (likely(rdmap_tx_buffer_is_empty(&rdmap->tx) && !rdmap->send_error)) {
		rdmap_build_tx_batch(&batch);
		has_more = tx_batch_is_full(&batch) || rdmap_has_pending_reads(rdmap);
		counter_add(qp->lane->counters, COUNTER_TX_PACKETS, batch.fpdu_count);
		if (!rdmap_tx_buffer_is_empty(&rdmap->tx))
			rdmap_send_tx_buffer(rdmap, batch.zcopy_segments, batch.zcopy_count);
		if (!rdmap_tx_buffer_is_empty(&rdmap->tx) && !tx_batch_copy_unsent(&batch)) {
			rdmap_abort_stream(rdmap);
			return;
		}
	}
	rdmap_update_events(rdmap);
	/*
	 * As on every transport, only a poll generates completions, so that callers can use the
	 * number of outstanding WQEs to decide when to batch.
	 */
	if (!rdmap->lane->polling) {
		if (!list_linked(&rdmap->flushed_node))
			list_append(&rdmap->lane->flushed, &rdmap->flushed_node);
		if (has_more && rdmap_tx_buffer_is_empty(&rdmap->tx))
			qp_schedule(qp);
		return;
	}
	rdmap_complete_wqes(rdmap);
	rdmap->lane->work_count += qp->sq.head != old_head;
	status = rdmap_get_head_error(rdmap);
	if (unlikely(status))
		rdmap_fail_wqe(rdmap, status);
	else if (unlikely(rdmap->fatal_error_pending) && !rdmap_can_send_read_response(rdmap))
		rdmap_terminate(rdmap);
	/* The next WQE may have been waiting for those that have just completed. */
	else if (rdmap_tx_buffer_is_empty(&rdmap->tx) &&
		 (has_more || (qp->sq.head != old_head && rdmap->wqe_index != qp->sq.tail)))
		qp_schedule(qp);
}
