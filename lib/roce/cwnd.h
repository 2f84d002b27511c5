/* SPDX-License-Identifier: BSD-3-Clause */
/* A requester's congestion window and pacing. Both count PSNs, so they include READ responses. */
#pragma once

#include "rtt.h"

/* On a lossless path the window is constant, and the ring size is the effective limit. */
constexpr uint32_t CWND_LOSSLESS = 16384;
constexpr uint32_t CWND_UNRELIABLE = 128; /* UC has no ACKs that could change it */
constexpr uint32_t CWND_INITIAL = 16;
constexpr uint32_t CWND_MAX = 65536;

enum loss_kind : uint8_t {
	LOSS_SELECTIVE, /* only the lost packets are retransmitted */
	LOSS_GO_BACK_N,
	LOSS_TAIL, /* go-back-N after an RTO: no later packet arrived either */
};

/* A round is the time in which the packets that were in flight at its start are delivered. */
struct cwnd {
	uint32_t size;
	uint32_t ssthresh;	/* slow start runs while size < ssthresh */
	uint32_t increment;	/* the growth in this round, in 1/256 packet */
	uint32_t credit;	/* delivered packets times `increment`, not yet added to `size` */
	uint32_t delivered_psn; /* after the last PSN that is known to have arrived */
	uint32_t round_end_psn;
	uint32_t recovery_psn;	  /* the last decrease accounts for losses before it */
	uint32_t round_min_ns;	  /* the minimum RTT of this round, or 0 */
	uint32_t standing_rtt_ns; /* the minimum RTT of the last round */
	uint32_t plateau_size;	  /* CUBIC's W_max */
	uint32_t reno_size;	  /* CUBIC's W_est, in 1/256 packet */
	uint32_t epoch_ms;	  /* when the cubic function reaches `plateau_size` */
	uint32_t undrained_size;  /* `size` before the drain test in progress, or 0 */
	uint32_t undrained_rtt_ns;
	uint32_t lossy_rtt_ns; /* the RTT at the loss that set `lossy_rounds` */
	uint16_t sent_count;   /* packets whose fate is known, for the loss rate */
	uint16_t lost_count;
	uint8_t unqueued_rounds;     /* consecutive */
	uint8_t limited_rounds;	     /* nonzero if the window was recently in use */
	uint8_t lossy_rounds;	     /* nonzero after a recent loss without a queue */
	int8_t drain_countdown;	     /* rounds until the next step of the drain test */
	uint8_t queued_sample_count; /* consecutive, in slow start */
	uint64_t next_tx_ns;
};

void cwnd_init(struct cwnd *cwnd, uint32_t size, uint32_t first_psn);
void cwnd_on_rtt_sample(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint64_t now_ns);

/* The PSNs before `end_psn` have left the network; those from `max_psn` on were never sent. */
void cwnd_on_delivered(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint32_t end_psn,
		       uint32_t max_psn, uint64_t now_ns);

/* `count` packets were lost, which were sent when the next new PSN was `psn`. */
void cwnd_on_loss(struct cwnd *cwnd, const struct rtt_estimator *rtt, enum loss_kind kind,
		  uint32_t psn, uint32_t count, uint32_t max_psn, uint64_t now_ns);

/* A packet that was taken for lost has arrived, so the path's losses do not all mean congestion. */
void cwnd_on_spurious_loss(struct cwnd *cwnd, const struct rtt_estimator *rtt);

/* Returns the number of packets that pacing allows now. If that is 0, wait for `next_tx_ns`. */
uint32_t cwnd_get_pacing_allowance(struct cwnd *cwnd, const struct rtt_estimator *rtt,
				   uint64_t now_ns);
void cwnd_on_sent(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint32_t count,
		  uint32_t in_flight_count);
