/* SPDX-License-Identifier: BSD-3-Clause */
/* Life cycle of an RDMAP stream: start, detach from the QP, and graceful close. */
#include "rdmap_stream.h"

#include <stdlib.h>

#include "error.h"

constexpr uint64_t CLOSE_TIMEOUT_NS = 5 * NS_PER_S;
constexpr uint32_t SEGMENT_SIZE_MIN = 128;

struct iwarp_close_reason iwarp_errno_to_close_reason(int error)
{
	if (error == ECONNRESET || error == EPIPE)
		return (struct iwarp_close_reason){ ECONNRESET, "reset the connection" };
	if (error == ETIMEDOUT)
		return (struct iwarp_close_reason){ error, "stopped responding" };
	return (struct iwarp_close_reason){ error, "is unreachable" };
}

struct iwarp_close_reason iwarp_qp_get_close_reason(const struct rdmanic_qp *qp)
{
	return ((const struct iwarp_qp *)qp)->close_reason;
}

void rdmap_update_events(struct rdmap_stream *rdmap)
{
	bool paused = rdmap->qp && (rdmap->fatal_error_pending || list_linked(&rdmap->node));

	stream_set_events(rdmap->stream,
			  (paused ? 0 : STREAM_READABLE) |
				  (rdmap_tx_buffer_is_empty(&rdmap->tx) ? 0 : STREAM_WRITABLE));
}

static void rdmap_handle_events(struct stream *stream, unsigned int events)
{
	struct rdmap_stream *rdmap = stream->owner;

	if (events & STREAM_WRITABLE)
		qp_schedule(rdmap->qp);
	if (events & STREAM_READABLE)
		rdmap_receive(rdmap);
}

void rdmap_free(struct rdmap_stream *rdmap)
{
	timer_stop(&rdmap->lane->base.timers, &rdmap->timer);
	list_remove(&rdmap->node);
	rdmap->stream->ops->close(rdmap->stream);
	free(rdmap);
}

static void rdmap_handle_close_timeout(struct timer *timer, uint64_t now_ns)
{
	rdmap_free(container_of(timer, struct rdmap_stream, timer));
}

static void rdmap_flush_and_shutdown(struct rdmap_stream *rdmap)
{
	rdmap_flush(rdmap);
	if (rdmap_tx_buffer_is_empty(&rdmap->tx))
		rdmap->stream->ops->shutdown(rdmap->stream);
}

/* Discards input until EOF: close() with unread data would send a RST and drop the unsent bytes. */
static void rdmap_handle_closing_events(struct stream *stream, unsigned int events)
{
	struct rdmap_stream *rdmap = stream->owner;
	const struct iovec discard_iov = { rdmap->rx.bytes, RX_BUFFER_BYTES };
	ssize_t len =
		events & STREAM_READABLE ? stream->ops->receive(stream, &discard_iov, 1) : -EAGAIN;

	rdmap->lane->work_count++;
	if (len <= 0 && len != -EAGAIN)
		rdmap_free(rdmap);
	else if (events & STREAM_WRITABLE)
		rdmap_flush_and_shutdown(rdmap);
}

/* The caller may still be using the stream, so it is freed in a later poll. */
void rdmap_stop(struct rdmanic_qp *qp)
{
	struct rdmap_stream *rdmap = to_iwarp_qp(qp)->rdmap;
	struct rdmanic_lane *lane = qp->lane;

	if (!rdmap)
		return;
	rdmap_complete_wqes(rdmap);
	to_iwarp_qp(qp)->rdmap = nullptr;
	rdmap->qp = nullptr;
	rdmap->stream->ready = rdmap_handle_closing_events;
	list_remove(&rdmap->flushed_node);
	list_remove(&rdmap->unacked_node);
	list_remove(&rdmap->node);
	list_append(&rdmap->lane->closing, &rdmap->node);
	timer_stop(&lane->timers, &rdmap->timer);
	timer_init(&rdmap->timer, rdmap_handle_close_timeout);
	timer_start(&lane->timers, &rdmap->timer, lane->now_ns + CLOSE_TIMEOUT_NS);
	rdmap_flush_and_shutdown(rdmap);
	if (qp->conn)
		lane->notify_cm(qp, QP_STREAM_CLOSED);
}

void rdmap_close(struct rdmap_stream *rdmap, struct iwarp_close_reason close_reason)
{
	to_iwarp_qp(rdmap->qp)->close_reason = close_reason;
	qp_fail(rdmap->qp);
}

static void rdmap_enable_fpdu_alignment(struct rdmap_stream *rdmap)
{
	uint32_t size = rdmap->stream->ops->get_segment_size(rdmap->stream);

	rdmap->segment_size = RTE_ALIGN_FLOOR(RTE_MAX(size, SEGMENT_SIZE_MIN), 4);
	rdmap->segment_free_bytes = rdmap->segment_size;
	rdmap->stream->aligned = true;
}

int iwarp_qp_start(struct rdmanic_qp *qp, struct stream *stream, const struct iwarp_params *params)
{
	const struct rdmanic_qp_attr attr = {
		.state = RDMANIC_QP_RTS,
		.access = RDMANIC_ACCESS_REMOTE_WRITE | RDMANIC_ACCESS_REMOTE_READ |
			  RDMANIC_ACCESS_REMOTE_ATOMIC,
		.initiator_depth = params->initiator_depth,
		.responder_resources = params->responder_resources,
	};
	/*
	 * An idle connection touches only the first page of each buffer, so the rest is not
	 * resident.
	 */
	struct rdmap_stream *rdmap = malloc(sizeof(*rdmap) + RX_BUFFER_BYTES + TX_BUFFER_BYTES);

	if (!rdmap)
		return set_error_no_memory("an iWARP stream's buffers");
	memset(rdmap, 0, offsetof(struct rdmap_stream, reads));
	rdmap->qp = qp;
	rdmap->lane = to_iwarp_lane(qp->lane);
	rdmap->stream = stream;
	rdmap->crc = params->crc;
	rdmap->extensions = params->extensions;
	rdmap->immediates = params->extensions ? IMMEDIATES_CONFIRMED : IMMEDIATES_UNKNOWN;
	rdmap->wait_first_fpdu = params->passive;
	rdmap->rtr_read_expected = params->passive && params->rtr == RTR_READ;
	rdmap->rx.bytes = (uint8_t *)(rdmap + 1);
	rdmap->tx.bytes = rdmap->rx.bytes + RX_BUFFER_BYTES;
	if (!params->long_fpdus)
		rdmap_enable_fpdu_alignment(rdmap);
	rdmap->wqe_index = qp->sq.head;
	for (size_t queue = 0; queue < DDP_QUEUES; queue++)
		rdmap->rx_msn[queue] = rdmap->tx_msn[queue] = 1;
	list_init(&rdmap->node);
	list_init(&rdmap->flushed_node);
	list_init(&rdmap->unacked_node);
	timer_init(&rdmap->timer, rdmap_handle_receive_timeout);
	to_iwarp_qp(qp)->rdmap = rdmap;
	to_iwarp_qp(qp)->close_reason = (struct iwarp_close_reason){ 0 };
	stream_set_owner(stream, rdmap, rdmap_handle_events, STREAM_READABLE);
	qp_apply_modify(qp, &attr,
			RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_ACCESS |
				RDMANIC_QP_ATTR_INITIATOR_DEPTH |
				RDMANIC_QP_ATTR_RESPONDER_RESOURCES);
	if (!params->passive && params->rtr) {
		rdmap_put_rtr(rdmap, params->rtr);
		rdmap_flush(rdmap);
	}
	return 0;
}

void iwarp_qp_terminate(struct rdmanic_qp *qp, enum terminate_cause cause)
{
	rdmap_reject_fpdu(to_iwarp_qp(qp)->rdmap, cause, nullptr);
}

bool iwarp_lane_is_lingering(const struct rdmanic_lane *lane)
{
	list_for_each(node, &((const struct iwarp_lane *)lane)->closing) {
		struct rdmap_stream *rdmap = list_entry(node, struct rdmap_stream, node);

		if (!rdmap_tx_buffer_is_empty(&rdmap->tx) ||
		    rdmap->stream->ops->get_unacked_bytes(rdmap->stream) > 1)
			return true;
	}
	return false;
}
