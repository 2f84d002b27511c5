/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sent and received TERMINATE messages: the errno, counter and error text of each cause. Linux's
 * counterparts are siw_send_terminate() in siw_qp.c and siw_proc_terminate() in siw_qp_rx.c.
 */
#include "error.h"
#include "rdmap_stream.h"

struct terminate_info {
	enum terminate_cause cause;
	int error;
	enum counter counter; /* COUNTER_COUNT for none */
	const char *sent_text;
	const char *received_text;
};

#define TERMINATE_INFO(cause, error, counter, description)                                         \
	{ TERM_##cause, error, COUNTER_##counter,                                                  \
	  "was sent a TERMINATE because it sent " description,                                     \
	  "sent a TERMINATE because we sent " description }
#define ACCESS_ERROR_INFO(cause, description)                                                      \
	TERMINATE_INFO(cause, EACCES, ACCESS_ERRORS, description)
#define PROTOCOL_ERROR_INFO(cause, description)                                                    \
	TERMINATE_INFO(cause, EPROTO, INVALID_REQUESTS, description)
#define LOCAL_ERROR_INFO(cause)                                                                    \
	{ TERM_##cause, ECONNABORTED, COUNTER_COUNT,                                               \
	  "was sent a TERMINATE because a local work request failed",                              \
	  "sent a TERMINATE because one of its work requests failed" }

/* The last entry is the default for causes that are not listed. */
static const struct terminate_info terminate_infos[] = {
	LOCAL_ERROR_INFO(LOCAL_FAILURE),
	LOCAL_ERROR_INFO(PLACEMENT_FAILURE),
	ACCESS_ERROR_INFO(SOURCE_KEY, "a READ or atomic with a key that is not valid"),
	ACCESS_ERROR_INFO(SOURCE_BOUNDS, "a READ or atomic beyond the bounds of its key"),
	ACCESS_ERROR_INFO(SOURCE_FOREIGN, "a READ or atomic with a key of another PD or QP"),
	ACCESS_ERROR_INFO(SINK_KEY, "data with a key that is not valid"),
	ACCESS_ERROR_INFO(SINK_BOUNDS, "data beyond the bounds of its key"),
	ACCESS_ERROR_INFO(SINK_FOREIGN, "data with a key of another PD or QP"),
	ACCESS_ERROR_INFO(ACCESS_RIGHTS, "a request that its key does not allow"),
	ACCESS_ERROR_INFO(CANNOT_INVALIDATE, "a key that cannot be invalidated"),
	TERMINATE_INFO(NO_BUFFER, ENOBUFS, DROP_NO_RECEIVE,
		       "a message with no receive posted for it, or too many READs and atomics"),
	TERMINATE_INFO(TOO_LONG, EMSGSIZE, INVALID_REQUESTS, "a SEND longer than its receive"),
	TERMINATE_INFO(CRC, EBADMSG, BAD_FPDU_CRCS, "an FPDU with a bad CRC"),
	PROTOCOL_ERROR_INFO(SEQUENCE, "a message with an unexpected MSN"),
	PROTOCOL_ERROR_INFO(OFFSET, "a segment with an unexpected message offset"),
	PROTOCOL_ERROR_INFO(OPCODE, "an unexpected RDMAP opcode"),
	PROTOCOL_ERROR_INFO(MISALIGNED, "an atomic whose address is not a multiple of 8"),
	PROTOCOL_ERROR_INFO(INSUFFICIENT_IRD, "a READ depth (ORD) that exceeds the receiver's IRD"),
	PROTOCOL_ERROR_INFO(NO_MATCHING_RTR, "no ready message (RTR) type that both sides support"),
	PROTOCOL_ERROR_INFO(MALFORMED, "a malformed FPDU"),
};

static const struct terminate_info *terminate_get_info(uint64_t cause)
{
	const struct terminate_info *info = terminate_infos;

	while (info->cause != cause && info < &terminate_infos[RTE_DIM(terminate_infos) - 1])
		info++;
	return info;
}

/*
 * Errors in a data sink's buffer are DDP errors; access rights and READ sources are RDMAP errors.
 */
enum terminate_cause rdmap_get_mkey_fault_cause(const struct rdmanic_qp *qp, uint32_t key,
						uint32_t access, uint64_t addr, uint32_t len)
{
	bool sink = access == RDMANIC_ACCESS_REMOTE_WRITE;

	switch (mkey_diagnose_fault(&qp->access_ctx, key, addr, len)) {
	case MKEY_FAULT_INVALID:
		return sink ? TERM_SINK_KEY : TERM_SOURCE_KEY;
	case MKEY_FAULT_FOREIGN:
		return sink ? TERM_SINK_FOREIGN : TERM_SOURCE_FOREIGN;
	case MKEY_FAULT_BOUNDS:
		return sink ? TERM_SINK_BOUNDS : TERM_SOURCE_BOUNDS;
	default:
		return TERM_ACCESS_RIGHTS;
	}
}

static uint8_t terminate_get_header_len(const uint8_t *fpdu)
{
	uint32_t control = get_be32(fpdu);
	uint32_t read_header_len = UNTAGGED_HEADER_LEN + READ_REQUEST_LEN;

	if (!(control & DDP_TAGGED) && field_get(RDMAP_OPCODE, control) == RDMAP_READ_REQUEST &&
	    MPA_LENGTH_LEN + fpdu_get_segment_len(fpdu) >= read_header_len)
		return (uint8_t)read_header_len;
	return (uint8_t)ddp_get_header_len(control & DDP_TAGGED);
}

void rdmap_record_error(struct rdmap_stream *rdmap, enum terminate_cause cause, const uint8_t *fpdu)
{
	const struct terminate_info *info = terminate_get_info(cause);

	rdmap->fatal_error_pending = true;
	rdmap->terminate.cause = cause;
	rdmap->terminate.terminated_header_len = fpdu ? terminate_get_header_len(fpdu) : 0;
	if (fpdu)
		memcpy(rdmap->terminate.terminated_header, fpdu,
		       rdmap->terminate.terminated_header_len);
	to_iwarp_qp(rdmap->qp)->close_reason =
		(struct iwarp_close_reason){ info->error, info->sent_text };
	if (info->counter != COUNTER_COUNT)
		lane_inc_counter(rdmap->qp->lane, info->counter);
}

void rdmap_terminate(struct rdmap_stream *rdmap)
{
	struct rdmanic_qp *qp = rdmap->qp;
	int error = to_iwarp_qp(qp)->close_reason.error;

	/* EMSGSIZE and ECONNABORTED are reported by an error completion, so they raise no event. */
	if (error == EACCES)
		qp_raise_event(qp, RDMANIC_EVENT_QP_ACCESS_ERROR);
	else if (error == EBADMSG)
		qp_raise_event(qp, RDMANIC_EVENT_QP_FATAL);
	else if (error != EMSGSIZE && error != ECONNABORTED)
		qp_raise_event(qp, RDMANIC_EVENT_QP_REQUEST_ERROR);
	rdmap_put_terminate(rdmap);
	qp_fail(qp);
}

void rdmap_reject_fpdu(struct rdmap_stream *rdmap, enum terminate_cause cause, const uint8_t *fpdu)
{
	rdmap_record_error(rdmap, cause, fpdu);
	if (!rdmap_can_send_read_response(rdmap))
		rdmap_terminate(rdmap);
}

/* Whether the header that follows the TERMINATE's control word is an atomic request's. */
static bool terminate_is_for_atomic(const uint8_t *payload, uint32_t len)
{
	return len >= TERMINATE_LEN + UNTAGGED_HEADER_LEN &&
	       get_be32(payload) & TERMINATE_HAS_DDP &&
	       field_get(RDMAP_OPCODE, get_be32(payload + TERMINATE_LEN)) == RDMAP_ATOMIC_REQUEST;
}

/*
 * Whether the peer has rejected the opcode of an outstanding atomic or first immediate. On a
 * little-endian host siw swaps the layer and the error type (struct iwarp_terminate in Linux's
 * iwarp.h). The resulting cause otherwise occurs only during connection setup.
 */
static bool terminate_is_for_rfc7306(const struct rdmap_stream *rdmap, uint64_t cause)
{
	return (cause == TERM_OPCODE || cause == TERM_INSUFFICIENT_IRD) &&
	       (rdmap->immediates == IMMEDIATES_PROBING ||
		rdmap->atomic_request_count + 1 != rdmap->rx_msn[DDP_QUEUE_ATOMIC_RESPONSE]);
}

/*
 * Whether the TERMINATE refers to the WQE at `sq.head`. A WRITE or SEND completes on the TCP ACK,
 * so only a request with a response can still be outstanding.
 */
static bool terminate_matches_head_wqe(const struct rdmap_stream *rdmap, uint32_t control,
				       bool is_for_atomic)
{
	const uint8_t op = send_get_wqe(rdmap->qp, rdmap->qp->sq.head)->wr.op;
	uint64_t cause = field_get(TERMINATE_CAUSE, control);

	if (!rdmap_head_awaits_response(rdmap))
		return false;
	if (op != RDMANIC_OP_READ)
		return terminate_is_for_rfc7306(rdmap, cause) ||
		       (is_for_atomic && op_is_rd_atomic(op));
	return !is_for_atomic && (control & TERMINATE_HAS_RDMAP || cause == TERM_SOURCE_KEY ||
				  cause == TERM_SOURCE_BOUNDS || cause == TERM_SOURCE_FOREIGN);
}

void rdmap_handle_terminate(struct rdmap_stream *rdmap, const uint8_t *payload, uint32_t len)
{
	uint32_t control = len >= TERMINATE_LEN
				   ? get_be32(payload)
				   : (uint32_t)field_prep(TERMINATE_CAUSE, TERM_MALFORMED);
	const struct terminate_info *info = terminate_get_info(field_get(TERMINATE_CAUSE, control));
	struct rdmanic_qp *qp = rdmap->qp;

	lane_inc_counter(qp->lane, COUNTER_TERMINATES_RECEIVED);
	to_iwarp_qp(qp)->close_reason =
		(struct iwarp_close_reason){ info->error, info->received_text };
	if (terminate_is_for_rfc7306(rdmap, info->cause))
		to_iwarp_qp(qp)->close_reason =
			(struct iwarp_close_reason){ EOPNOTSUPP,
						     "does not support immediate data or atomics "
						     "(RFC 7306), and sent a TERMINATE" };
	if (terminate_matches_head_wqe(rdmap, control, terminate_is_for_atomic(payload, len))) {
		send_fail(qp, info->error == EACCES ? RDMANIC_WC_REMOTE_ACCESS
						    : RDMANIC_WC_REMOTE_INVALID_REQUEST);
	} else {
		qp_raise_event(qp, RDMANIC_EVENT_QP_FATAL);
		qp_fail(qp);
	}
}
