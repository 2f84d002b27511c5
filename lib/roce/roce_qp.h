/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A RoCE QP, divided as in Linux's rxe (rxe_req.c, rxe_comp.c, rxe_resp.c). The requester transmits
 * requests. The completer processes responses and triggers retransmission. The responder
 * executes the peer's requests, and its Tx half transmits the responses.
 */
#pragma once

#include "egress.h"
#include "qp.h"

constexpr uint8_t RNR_RETRY_INFINITE = 7;

enum probe_kind : uint8_t {
	PROBE_NONE,
	PROBE_FIRST_UNACKED, /* a retransmission of the request at `unacked_psn` */
	PROBE_EMPTY_WRITE,   /* a duplicate that the responder only acknowledges */
	PROBE_SACK_REQUEST,
};

/* After a timeout, probes find out whether the PSNs before `end_psn` were lost. */
struct probe_state {
	uint32_t end_psn;
	uint32_t reply_psn;	     /* `next_psn` when the last probe was sent */
	uint32_t previous_reply_psn; /* the same before `is_active` was last set */
	uint32_t stall_start_ns;     /* of the wait that the timeout interrupted */
	uint32_t stall_ns;	     /* its duration, until that is used as a sample; or 0 */
	enum probe_kind pending;
	bool is_active;
	uint8_t expiry_count; /* since `unacked_psn` last advanced */
};

/* unacked_psn <= next_psn <= max_psn. Go-back-N moves `wqe_index` and `next_psn` back. */
struct requester {
	uint32_t read_chunk_psn;
	uint32_t go_back_end_psn;
	struct probe_state probe;
	struct timer timer;
	uint64_t ack_timeout_start_ns;
	uint64_t rto_start_ns;
	uint32_t wqe_index; /* the WQE that `next_psn` belongs to */
	uint32_t next_psn;
	uint32_t unacked_psn; /* the first PSN that is not acknowledged */
	uint32_t max_psn;     /* the first PSN that was never sent */
	uint32_t window;      /* the limit of next_psn - unacked_psn in this transmit round */
	uint32_t ack_req_psn; /* of a recent request with AckReq, to be timed */
	uint16_t ack_req_interval;
	uint16_t packets_since_ack_req;
	uint8_t rd_atomic_count; /* READ requests and atomics in flight */
	bool single_packet;	 /* the window is 1 packet until the next ACK */
	bool rewound;		 /* a retransmission began since `unacked_psn` last advanced */
	bool rnr_waiting;
	bool has_holes;	  /* the scoreboard is in use */
	bool goes_back_n; /* no selective repeat until `go_back_end_psn` is acknowledged */
	uint8_t retries_used;
	uint8_t rnr_retries_used;
	uint8_t backoff; /* log2 of the RTO's multiplier */
	/* log2 of the packets in a READ request: before `read_chunk_psn`, and from it on. */
	uint8_t read_chunk_shifts[2];
};

/* The DCQCN rate limit, which applies to requests and READ responses. */
struct dcqcn_state {
	uint32_t rate;	      /* the current rate, in bytes per millisecond */
	uint32_t target_rate; /* the target rate: initially the rate before the last decrease */
	uint16_t alpha;	      /* moving average of the fraction of periods with a CNP */
	uint8_t period_count; /* since the last CNP */
	bool has_sent;	      /* a packet was sent since the last CNP */
	uint64_t period_start_ns;
	uint64_t next_tx_ns;  /* earliest time of the next transmission */
	uint64_t next_cnp_ns; /* earliest time of the next CNP to the peer */
	struct timer timer;   /* schedules the QP; pacing and loss detection use it too */
};

/*
 * A responder resource, like struct resp_res in Linux's rxe_verbs.h: the response to a READ or an
 * atomic. It is kept after transmission, for duplicate requests.
 */
struct resp_res {
	uint32_t first_psn;
	uint32_t end_psn;
	uint32_t next_psn;  /* equals `end_psn` when the response has been sent */
	uint32_t start_psn; /* the PSN of the latest request, original or duplicate */
	uint32_t msn;
	uint32_t rkey;
	uint32_t remaining;
	uint32_t receive_count; /* receives completed before the request, which it acknowledges */
	uint8_t kind;		/* enum packet_kind */
	bool replay;		/* being sent again, after it was sent completely */
	uint64_t value;		/* an atomic's result, or the address of a READ's next byte */
	struct word_carry carry;
};

struct responder {
	uint32_t expected_psn;
	uint32_t msn;
	uint8_t message;  /* the enum packet_kind in progress, or PACKET_UNKNOWN */
	uint8_t syndrome; /* the AETH syndrome of the queued ACK or NAK, or 0 */
	/* A sequence or RNR NAK was queued; suppress further NAKs until `expected_psn` arrives. */
	bool nak_sent;
	/* `syndrome` is a fatal NAK; the QP moves to ERROR when it has been sent. */
	bool fatal_error_pending;
	uint32_t offset;   /* bytes placed of the message in progress */
	uint32_t res_head; /* the first resource that may have unsent packets */
	uint32_t res_tail;
	struct sack_state sack;
	uint32_t res_mask;
	uint32_t write_rkey;
	uint64_t write_addr;
	uint32_t write_len;
	struct word_carry write_carry;
	uint32_t nak_psn;
	struct resp_res *resources;
	/* The ring position of the latest response sent by reference; 0 once known to be copied. */
	uint64_t reference_position;
	uint8_t short_reference_count; /* consecutive references shorter than REF_BYTES_MIN */
	bool has_shared_ack;
	struct list delayed_ack_node;
};

/* The first `receive_count` receives are acknowledged once the egress reaches `position`. */
struct delivery_mark {
	uint32_t receive_count;
	uint64_t position; /* 0 if there is nothing to wait for */
};

/* Counts of receive completions: released <= awaited <= acked <= completed. */
struct delivery {
	struct list node;
	uint32_t completed_count;
	uint32_t released_count;
	uint32_t held_count; /* hidden in the CQ */
	struct delivery_mark awaited;
	struct delivery_mark acked;
};

/*
 * With many QPs, the cache lines that a message touches limit the message rate. Both directions use
 * the fields between `req` and `resp`, and the nearest fields of those two.
 */
struct roce_qp {
	struct rdmanic_qp base;
	struct requester req;
	uint64_t bth;		   /* template for the first 8 bytes of each BTH */
	struct lossy_state *lossy; /* never null */
	struct roce_path path;
	bool has_sent_refs;
	uint8_t idle_check_count; /* keepalive checks since the last packet from the peer */
	bool rate_limited;	  /* `dcqcn` is in effect */
	bool cnp_pending;
	bool probe_pending;
	uint8_t timeout;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t min_rnr_timer;
	struct responder resp;
	struct delivery delivery;

	uint32_t peer_epoch; /* of the peer's slot at connection time; odd while it is in use */
	uint32_t qkey;
	uint32_t path_mtu; /* the QP attribute; see `path.mtu_shift` for the effective MTU */
	struct rdmanic_ah_attr ah;
	struct list keepalive_node;
	struct peer_link peer_link;
	struct dcqcn_state dcqcn;
};

/* The benchmark row `memory/qp` allows 1 KiB, including `held_wqe` and the allocator's overhead. */
static_assert(sizeof(struct roce_qp) <= 944);

static inline struct roce_qp *to_roce_qp(const struct rdmanic_qp *qp)
{
	return (struct roce_qp *)qp;
}

static inline struct roce_lane *roce_qp_get_lane(const struct roce_qp *qp)
{
	return to_roce_lane(qp->base.lane);
}

static inline bool roce_qp_owns_lossy_state(const struct roce_qp *qp)
{
	return qp->lossy != &roce_qp_get_lane(qp)->default_lossy_state;
}

static inline bool roce_qp_uses_port(const struct roce_qp *qp)
{
	return qp->path.kind == ROCE_PATH_PORT;
}

/* Returns false while the next hop is being resolved. */
[[nodiscard]] static __rte_always_inline bool roce_qp_open_egress(struct roce_qp *qp,
								  struct egress *egress)
{
	return egress_open_path(egress, roce_qp_get_lane(qp), &qp->path, &qp->peer_link,
				&qp->lossy->route);
}

static inline uint32_t roce_qp_get_mtu(const struct roce_qp *qp)
{
	return 1U << qp->path.mtu_shift;
}

/* The number of PSNs that a message or a READ of `length` bytes occupies. */
static inline uint32_t roce_count_packets(const struct roce_qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> qp->path.mtu_shift) + 1 : 1;
}

static inline void roce_qp_inc_counter(const struct roce_qp *qp, enum counter counter)
{
	lane_inc_counter(qp->base.lane, counter);
}

/* Whether the QP may send the packets of selective repeat. */
static inline bool roce_qp_is_selective(const struct roce_qp *qp)
{
	return qp->path.features & PEER_FEATURE_SELECTIVE_REPEAT;
}

/* Whether `packet` is one of those, and valid here. The peer may finish negotiating first. */
static inline bool roce_qp_accepts_selective(const struct roce_qp *qp, const struct packet *packet)
{
	return packet_get_opcode(packet) >= OPCODE_SACK &&
	       packet_get_opcode(packet) <= OPCODE_READ_RETRY && qp->peer_link.peer &&
	       roce_qp_get_lane(qp)->recovery_pools;
}

/* modify.c */
void roce_qp_init(struct rdmanic_qp *base);
int roce_qp_prepare(struct rdmanic_qp *base, const struct rdmanic_qp_attr *attr, uint32_t mask);
void roce_qp_stop(struct rdmanic_qp *base);
void roce_qp_reset(struct rdmanic_qp *base);

/*
 * The bytes by which a READ's first packet is shortened, so that the later ones begin at aligned
 * remote addresses. No word is then divided between two requests, or by a retransmission.
 */
static inline uint32_t read_get_skew(const struct roce_qp *qp, const struct send_wqe *wqe)
{
	return unlikely(wqe->length > roce_qp_get_mtu(qp)) && wqe->wr.op == RDMANIC_OP_READ
		       ? wqe->wr.remote.addr % WORD_BYTES
		       : 0;
}

/* The offset in a READ at which packet `index` begins, or its length if there is no such packet. */
static inline uint32_t read_get_offset(const struct roce_qp *qp, const struct send_wqe *wqe,
				       uint32_t index)
{
	return index ? RTE_MIN((index << qp->path.mtu_shift) - read_get_skew(qp, wqe), wqe->length)
		     : 0;
}

/*
 * The index of the first packet after the READ request that covers packet `index`. A long READ is
 * split, so that `cwnd` also limits the responses. The boundaries do not move once they are sent,
 * because a duplicate request must lie within the original one (duplicate_request() in Linux's
 * rxe_resp.c).
 */
static inline uint32_t read_get_request_end(const struct roce_qp *qp, const struct send_wqe *wqe,
					    uint32_t index)
{
	const struct requester *req = &qp->req;
	const uint8_t shift = req->read_chunk_shifts[!serial_is_before(wqe->first_psn + index,
								       req->read_chunk_psn)];

	if (index == 0 && read_get_skew(qp, wqe))
		return 1;
	return RTE_MIN(wqe->end_psn - wqe->first_psn, (index | ((1U << shift) - 1)) + 1);
}

/* requester.c */
void requester_start(struct roce_qp *qp);
enum tx_status requester_transmit(struct roce_qp *qp, const struct egress *egress,
				  budget_t *budget);
bool requester_send_empty_write(struct roce_qp *qp, const struct egress *egress);
bool requester_is_long_read_unacked(const struct roce_qp *qp);
void requester_revoke_refs(struct roce_qp *qp);

/* The PSN after the request of `wqe` that covers `psn`. */
uint32_t requester_get_request_end_psn(const struct roce_qp *qp, const struct send_wqe *wqe,
				       uint32_t psn);

/* Retransmits PSNs of one request, without a rewind. Returns false if the egress is blocked. */
bool requester_resend(struct roce_qp *qp, const struct egress *egress, struct send_wqe *wqe,
		      uint32_t psn, uint32_t end_psn, budget_t *budget);

static inline void requester_schedule_at(struct roce_qp *qp, uint64_t time_ns)
{
	timer_reduce(&qp->base.lane->timers, &qp->dcqcn.timer, time_ns);
}

static inline bool requester_is_selective(const struct roce_qp *qp)
{
	return roce_qp_is_selective(qp) && !qp->req.goes_back_n;
}

static inline bool requester_has_tx_work(const struct roce_qp *qp)
{
	return qp->req.wqe_index != qp->base.sq.tail ||
	       unlikely(qp->req.probe.pending || qp->req.has_holes);
}

/* completer.c */
void completer_receive(struct roce_qp *qp, const struct rx_packet *rx);
void completer_apply_shared_ack(struct roce_qp *qp);
void completer_complete_wqes(struct roce_qp *qp);
void completer_on_delivered(struct roce_qp *qp, uint32_t end_psn);
void completer_suspend_selective(struct roce_qp *qp);
void completer_rewind_requester(struct roce_qp *qp);
void completer_handle_loss(struct roce_qp *qp, enum loss_kind kind);
void completer_fail_wqe(struct roce_qp *qp, enum rdmanic_wc_status status);

/* timeout.c */
void timeout_init(struct roce_qp *qp);
void timeout_start_timer(struct roce_qp *qp);
void timeout_stop_probing(struct requester *req);
void timeout_on_progress(struct roce_qp *qp); /* call while `probe.is_active` */
void timeout_on_stale_response(struct roce_qp *qp, const struct packet *packet, uint32_t psn);

/*
 * scoreboard.c. The functions that return bool return false if selective repeat cannot continue,
 * and the requester must go back N.
 */
[[nodiscard]] bool scoreboard_on_ack(struct roce_qp *qp, uint32_t end_psn);
[[nodiscard]] bool scoreboard_on_response(struct roce_qp *qp, const struct packet *packet,
					  uint32_t psn);
[[nodiscard]] bool scoreboard_on_sack(struct roce_qp *qp, const struct sack *sack,
				      const struct psn_set *held);
void scoreboard_on_duplicate(struct roce_qp *qp);
void scoreboard_clear(struct roce_qp *qp);

/* Detects losses. Returns the number of packets in flight, unless it clears `has_holes`. */
uint32_t scoreboard_update(struct roce_qp *qp);

/* Retransmits about `max_count` lost packets, and adds their number to `*sent_count`. */
enum tx_status scoreboard_transmit(struct roce_qp *qp, const struct egress *egress,
				   uint32_t max_count, uint32_t *sent_count, budget_t *budget);

/* These unlink and free the range at `*link`, and the list from there on. */
void psn_range_free(struct roce_qp *qp, struct psn_range **link);
void psn_range_free_list(struct roce_qp *qp, struct psn_range **link);

/* responder_sack.c. responder_hold_request() returns false if a standard NAK must be sent. */
bool responder_hold_request(struct roce_qp *qp, const struct packet *packet, uint32_t psn);
void responder_handle_sack_request(struct roce_qp *qp, const struct packet *packet, uint32_t psn);
void responder_queue_sack(struct roce_qp *qp, uint8_t flags);
bool responder_send_sack(struct roce_qp *qp, const struct egress *egress);
void responder_stop_selective(struct roce_qp *qp);

/* read_repair.c. `packet` is a READ retry within `res`. */
void read_repair_record(struct roce_qp *qp, uint32_t psn, const uint8_t *payload, uint32_t len);
void read_repair_queue(struct roce_qp *qp, const struct packet *packet, uint32_t psn,
		       const struct resp_res *res);
enum tx_status read_repair_transmit(struct roce_qp *qp, const struct egress *egress,
				    budget_t *budget);

/* The requester may finish negotiating first, so a connection's first responses have one too. */
static inline bool read_repair_needs_digest(const struct roce_qp *qp)
{
	return qp->peer_link.peer && roce_qp_get_lane(qp)->recovery_pools &&
	       qp->resp.sack.digest_count < (roce_qp_is_selective(qp) ? UINT16_MAX : UINT8_MAX);
}

/* responder.c */
void responder_receive(struct roce_qp *qp, const struct rx_packet *rx);
void responder_receive_unreliable(struct roce_qp *qp, const struct rx_packet *rx);

/* responder_tx.c */
[[nodiscard]] int responder_alloc_resources(struct roce_qp *qp, uint32_t requested_count);
enum tx_status responder_transmit(struct roce_qp *qp, const struct egress *egress,
				  budget_t *budget);
void responder_queue_fatal_nak(struct roce_qp *qp, enum syndrome syndrome, uint32_t psn);
void responder_flush_responses(struct roce_qp *qp);
void responder_revoke_refs(struct roce_qp *qp);
void responder_ack_unrequested(struct roce_qp *qp);
void responder_flush_delayed_acks(struct roce_lane *lane);

static inline bool responder_has_tx_work(const struct roce_qp *qp)
{
	return qp->resp.syndrome || qp->resp.res_head != qp->resp.res_tail ||
	       unlikely(qp->resp.sack.is_pending || qp->resp.sack.repairs);
}

/* delivery.c. delivery_finish_*() return the number of QPs that released held completions. */
uint32_t delivery_finish_receive(struct roce_lane *lane);
uint32_t delivery_finish_transmit(struct roce_lane *lane);
uint64_t delivery_get_sleep_ns(const struct roce_lane *lane);
void delivery_stop(struct roce_qp *qp);

/* A packet for `egress`, or a shared ACK if that is null, covers `receive_count` receives. */
void delivery_record_ack(struct roce_qp *qp, const struct egress *egress, uint32_t receive_count);

/* A message has ended, and must be acknowledged by the end of this poll. */
static inline void delivery_track_qp(struct roce_qp *qp)
{
	if (!list_linked(&qp->delivery.node))
		list_append(&roce_qp_get_lane(qp)->delivery_list, &qp->delivery.node);
}

/* shared_ack.c. The responder's word is `outgoing`, and the requester's `incoming`. */
[[nodiscard]] bool shared_ack_store(struct roce_qp *qp);
[[nodiscard]] bool shared_ack_load(const struct roce_qp *qp, uint32_t *psn);
void shared_ack_clear_outgoing(struct roce_qp *qp);
void shared_ack_clear_incoming(const struct roce_qp *qp);

/* congestion.c */
void congestion_init(struct roce_qp *qp);
void congestion_on_ecn_mark(struct roce_qp *qp);
bool congestion_send_cnp(struct roce_qp *qp);
void congestion_receive_cnp(struct roce_qp *qp);
budget_t congestion_get_budget(struct roce_qp *qp, budget_t max_budget);
void congestion_charge(struct roce_qp *qp, uint64_t packets, uint64_t bytes);

/* keepalive.c */
void keepalive_run_periodic(struct roce_lane *lane);
bool keepalive_send_probe(struct roce_qp *qp, const struct egress *egress);
