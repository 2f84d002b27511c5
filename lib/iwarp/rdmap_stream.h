/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An RDMAP stream: a TCP connection in RDMA mode. It outlives its QP until it has closed
 * gracefully.
 */
#pragma once

#include "iwarp.h"
#include "send.h"

constexpr uint32_t RX_BUFFER_BYTES = 256 * 1024;
/* A batch ends at this size. The Tx buffer also fits one more FPDU, and after it an Immediate Data
 * message, a READ request and a TERMINATE. */
constexpr uint32_t TX_BATCH_BYTES = 256 * 1024;
constexpr uint32_t TRAILING_FPDU_BYTES_MAX = 256;
constexpr uint32_t TX_BUFFER_BYTES = TX_BATCH_BYTES + FPDU_MAX + TRAILING_FPDU_BYTES_MAX;
constexpr uint32_t TX_BATCH_IOV_MAX = 128;
/* A power of two that holds READ_DEPTH_MAX READ and atomic requests and an RTR READ. */
constexpr uint32_t READ_QUEUE_SIZE = 2 * READ_DEPTH_MAX;
/* Adapters may treat STag 0 specially even at length 0; see siw_qp_mpa_rts() in Linux's siw_qp.c.
 */
constexpr uint32_t ZERO_LENGTH_STAG = 1;

struct rdmap_rx_buffer {
	uint8_t *bytes;
	uint32_t head; /* offset of the next FPDU */
	uint32_t tail;
};

/*
 * Unsent stream bytes, in order. While a batch is built, a large payload may stay in application
 * memory as a zcopy_segment, with its range reserved here. Whatever the socket does not accept
 * immediately is then copied into that range.
 */
struct rdmap_tx_buffer {
	uint8_t *bytes;
	uint32_t head;
	uint32_t tail;
	uint32_t position; /* stream position of bytes[0] */
};

/* A READ of the peer, or the result of its atomic, which was executed on arrival. */
struct pending_response {
	bool is_atomic;
	union {
		struct read_request read;
		struct {
			uint32_t id;
			uint64_t original_value;
		} atomic;
	};
};

/*
 * RFC 7306 has no negotiation (section 1.1), and a peer without it sends a TERMINATE. A zero-length
 * READ therefore follows the first WRITE with immediate, which completes only with its response.
 */
enum immediate_support : uint8_t {
	IMMEDIATES_UNKNOWN,
	IMMEDIATES_PROBING,
	IMMEDIATES_CONFIRMED,
};

struct pending_terminate {
	enum terminate_cause cause;
	uint8_t terminated_header_len;
	uint8_t terminated_header[UNTAGGED_HEADER_LEN + READ_REQUEST_LEN];
};

struct rdmap_stream {
	struct rdmanic_qp *qp; /* null once the stream is closing */
	struct iwarp_lane *lane;
	struct stream *stream;
	bool crc;
	bool extensions; /* as in struct iwarp_params */
	enum immediate_support immediates;
	bool wait_first_fpdu; /* passive side: send nothing until an FPDU arrives */

	struct rdmap_rx_buffer rx;
	uint32_t rx_msn[DDP_QUEUES];   /* expected MSN of each untagged queue */
	uint32_t rx_send_offset;       /* bytes placed of the current SEND */
	uint32_t rx_read_offset;       /* bytes placed of the oldest outstanding READ */
	uint32_t pending_read_count;   /* outstanding READ and atomic requests */
	struct word_carry write_carry; /* of the current WRITE */
	uint32_t write_key;
	uint32_t write_len;	 /* bytes placed of the current WRITE */
	uint32_t last_write_len; /* for the Immediate Data message that may follow */
	uint64_t write_end_addr;
	bool rtr_read_pending;	/* the oldest outstanding READ is the RTR message */
	bool rtr_read_expected; /* the peer's first READ is its RTR message */

	struct rdmap_tx_buffer tx;
	uint32_t segment_size;	     /* the TCP MSS, or 0 if FPDUs may span segments */
	uint32_t segment_free_bytes; /* in the TCP segment that contains `tx.tail` */
	uint32_t tx_msn[DDP_QUEUES];
	uint32_t wqe_index;	     /* the first WQE that is not completely in `tx` */
	uint32_t tx_wqe_offset;	     /* bytes of that WQE that are in FPDUs */
	uint32_t tx_response_offset; /* the same for the READ response at `reads_head` */
	struct word_carry read_carry;
	uint32_t atomic_request_count;
	const char *unsupported_cause; /* why a WQE has status REMOTE_INVALID_REQUEST */
	int send_error;
	uint64_t last_send_ns;
	bool ack_probe_sent; /* the latest send was the ACK probe */

	/* `terminate` is sent after the responses to earlier READs. Receiving has stopped. */
	bool fatal_error_pending;
	struct pending_terminate terminate;

	struct list node; /* in the lane's `stalled` or `closing` list */
	struct list flushed_node;
	struct list unacked_node;
	struct timer timer;
	/* The peer's READ and atomic requests that have no complete response yet. */
	uint32_t reads_head;
	uint32_t reads_tail;
	struct pending_response reads[READ_QUEUE_SIZE];
};

struct iwarp_qp {
	struct rdmanic_qp base;
	struct rdmap_stream *rdmap;
	struct iwarp_close_reason close_reason;
};

struct iwarp_lane {
	struct rdmanic_lane base;
	const struct port *port;
	struct stream_set *streams;
	bool polling;	     /* false in a flush, which generates no completions */
	uint32_t work_count; /* events processed in this poll */
	struct list stalled; /* streams whose next SEND has no receive WQE */
	struct list flushed; /* streams that a flush has served since the last poll */
	struct list unacked; /* streams whose oldest WQE waits for a TCP ACK */
	bool unacked_added;  /* since the lane was last armed */
	struct list closing;
	/*
	 * When the lane last had work that the application does not poll for: an incoming WRITE or
	 * READ, or a partial send.
	 */
	uint64_t last_one_sided_ns;
};

static inline struct iwarp_qp *to_iwarp_qp(struct rdmanic_qp *qp)
{
	return (struct iwarp_qp *)qp;
}

static inline struct iwarp_lane *to_iwarp_lane(struct rdmanic_lane *lane)
{
	return (struct iwarp_lane *)lane;
}

static inline bool rdmap_tx_buffer_is_empty(const struct rdmap_tx_buffer *tx)
{
	return tx->head == tx->tail;
}

static inline bool rdmap_has_pending_reads(const struct rdmap_stream *rdmap)
{
	return rdmap->reads_head != rdmap->reads_tail;
}

static inline bool rdmap_can_send_read_response(const struct rdmap_stream *rdmap)
{
	return rdmap_has_pending_reads(rdmap) && !rdmap->send_error;
}

/*
 * Whether a started WQE completes with a response instead of a TCP ACK. While the peer is probed,
 * the oldest WRITE with immediate does, and the later ones cannot reach `sq.head`.
 */
static inline bool rdmap_wqe_awaits_response(const struct rdmap_stream *rdmap,
					     const struct send_wqe *wqe)
{
	return op_is_rd_atomic(wqe->wr.op) ||
	       (wqe->wr.op == RDMANIC_OP_WRITE_IMM && rdmap->immediates == IMMEDIATES_PROBING);
}

/* Whether the next response is for the WQE at `sq.head`. */
static inline bool rdmap_head_awaits_response(const struct rdmap_stream *rdmap)
{
	return rdmap->pending_read_count && !rdmap->rtr_read_pending &&
	       rdmap_wqe_awaits_response(rdmap, send_get_wqe(rdmap->qp, rdmap->qp->sq.head));
}

/* atomic.c. Executes a request, and on failure returns false and sets `*cause`. */
[[nodiscard]] bool rdmap_execute_atomic(const struct rdmap_stream *rdmap,
					const struct rdmap_atomic *atomic, uint64_t *original_value,
					enum terminate_cause *cause);
struct rdmap_atomic rdmap_make_atomic(const struct rdmanic_wr *wr, uint32_t id);

/* rdmap_stream.c */
void rdmap_update_events(struct rdmap_stream *rdmap);
void rdmap_stop(struct rdmanic_qp *qp);
void rdmap_close(struct rdmap_stream *rdmap, struct iwarp_close_reason close_reason);
void rdmap_free(struct rdmap_stream *rdmap);

/* receive.c */
void rdmap_receive(struct rdmap_stream *rdmap);
void rdmap_resume_receive(struct rdmap_stream *rdmap);
timer_fn rdmap_handle_receive_timeout;

/* transmit.c */
void rdmap_transmit(struct rdmap_stream *rdmap);
void rdmap_complete_wqes(struct rdmap_stream *rdmap);
void rdmap_poll_ack(struct rdmap_stream *rdmap);
uint64_t rdmap_get_ack_poll_timeout_ns(const struct rdmap_stream *rdmap);
void rdmap_flush(struct rdmap_stream *rdmap);
/* Sends a TERMINATE and completes the WQE at `sq.head` with `status`. */
void rdmap_fail_wqe(struct rdmap_stream *rdmap, enum rdmanic_wc_status status);
void rdmap_put_rtr(struct rdmap_stream *rdmap, enum mpa_rtr rtr);
void rdmap_put_terminate(struct rdmap_stream *rdmap);

/* terminate.c. `fpdu` is the FPDU that caused the error, or null. */
void rdmap_record_error(struct rdmap_stream *rdmap, enum terminate_cause cause,
			const uint8_t *fpdu);
void rdmap_reject_fpdu(struct rdmap_stream *rdmap, enum terminate_cause cause, const uint8_t *fpdu);
void rdmap_terminate(struct rdmap_stream *rdmap);
void rdmap_handle_terminate(struct rdmap_stream *rdmap, const uint8_t *payload, uint32_t len);
enum terminate_cause rdmap_get_mkey_fault_cause(const struct rdmanic_qp *qp, uint32_t key,
						uint32_t access, uint64_t addr, uint32_t len);
