/* SPDX-License-Identifier: BSD-3-Clause */
/* The round-trip time estimator of RFC 6298, and a windowed minimum. */
#pragma once

#include "bits.h"

constexpr uint32_t RTT_MAX_NS = NS_PER_S;
constexpr uint8_t TIMED_PACKETS_MAX = 4;

/* Short intervals are measured with the low 32 bits of the time, which wrap after 4.3 s. */
struct timed_packet {
	uint32_t psn;
	uint32_t sent_ns;
};

/* All times are 0 before the first sample. */
struct rtt_estimator {
	uint32_t srtt_ns;
	uint32_t rttvar_ns;
	uint32_t latest_ns;
	uint32_t min_ns;	/* over the current and the previous period */
	uint32_t period_min_ns; /* over the current period */
	uint8_t period;		/* the low bits of its number */
	uint8_t timed_count;
	struct timed_packet timed[TIMED_PACKETS_MAX]; /* in PSN order */
};

/* Times `psn`, unless a packet less than `min_distance` PSNs before it is being timed. */
void rtt_start_timing(struct rtt_estimator *rtt, uint32_t psn, uint32_t min_distance,
		      uint64_t now_ns);

/* Stops timing the PSNs before `end_psn`. Returns the RTT of the last of them, or 0 if none. */
uint32_t rtt_finish_timing(struct rtt_estimator *rtt, uint32_t end_psn, uint64_t now_ns);

/* Karn's rule (RFC 6298, section 3): a packet that may be sent again gives no sample. */
static inline void rtt_cancel_timing(struct rtt_estimator *rtt)
{
	rtt->timed_count = 0;
}

void rtt_cancel_range(struct rtt_estimator *rtt, uint32_t first_psn, uint32_t end_psn);

/* Returns the time since `start_ns` as a sample: from 1 to RTT_MAX_NS. */
static inline uint32_t rtt_measure(uint32_t start_ns, uint64_t now_ns)
{
	return RTE_MIN((uint32_t)now_ns - start_ns, RTT_MAX_NS - 1) + 1;
}

/* Updates SRTT and RTTVAR only, for an approximate sample. */
void rtt_update_average(struct rtt_estimator *rtt, uint32_t sample_ns);
void rtt_add_sample(struct rtt_estimator *rtt, uint32_t sample_ns, uint64_t now_ns);
