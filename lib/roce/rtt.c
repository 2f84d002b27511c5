/* SPDX-License-Identifier: BSD-3-Clause */
#include "rtt.h"

#include <stdlib.h>
#include <string.h>

/* alpha and beta of RFC 6298, section 2. */
constexpr uint32_t SRTT_GAIN_DIVISOR = 8;
constexpr uint32_t RTTVAR_GAIN_DIVISOR = 4;

/* 4.3 s. The minimum follows a longer route after one to two periods. */
constexpr unsigned int MIN_PERIOD_SHIFT = 32;

void rtt_start_timing(struct rtt_estimator *rtt, uint32_t psn, uint32_t min_distance,
		      uint64_t now_ns)
{
	if (rtt->timed_count == TIMED_PACKETS_MAX ||
	    (rtt->timed_count && psn - rtt->timed[rtt->timed_count - 1].psn < min_distance))
		return;
	rtt->timed[rtt->timed_count++] = (struct timed_packet){ psn, (uint32_t)now_ns };
}

uint32_t rtt_finish_timing(struct rtt_estimator *rtt, uint32_t end_psn, uint64_t now_ns)
{
	uint8_t finished_count = 0;
	uint32_t sample_ns;

	while (finished_count < rtt->timed_count &&
	       serial_is_before(rtt->timed[finished_count].psn, end_psn))
		finished_count++;
	if (!finished_count)
		return 0;
	sample_ns = rtt_measure(rtt->timed[finished_count - 1].sent_ns, now_ns);
	rtt->timed_count -= finished_count;
	memmove(rtt->timed, rtt->timed + finished_count, rtt->timed_count * sizeof(*rtt->timed));
	return sample_ns;
}

void rtt_cancel_range(struct rtt_estimator *rtt, uint32_t first_psn, uint32_t end_psn)
{
	uint8_t kept_count = 0;

	for (uint8_t i = 0; i < rtt->timed_count; i++) {
		if (rtt->timed[i].psn - first_psn >= end_psn - first_psn)
			rtt->timed[kept_count++] = rtt->timed[i];
	}
	rtt->timed_count = kept_count;
}

void rtt_update_average(struct rtt_estimator *rtt, uint32_t sample_ns)
{
	const uint32_t deviation_ns = (uint32_t)abs((int32_t)(sample_ns - rtt->srtt_ns));

	if (!rtt->srtt_ns) {
		rtt->srtt_ns = sample_ns;
		rtt->rttvar_ns = sample_ns / 2;
		return;
	}
	rtt->rttvar_ns += deviation_ns / RTTVAR_GAIN_DIVISOR - rtt->rttvar_ns / RTTVAR_GAIN_DIVISOR;
	rtt->srtt_ns += sample_ns / SRTT_GAIN_DIVISOR - rtt->srtt_ns / SRTT_GAIN_DIVISOR;
}

void rtt_add_sample(struct rtt_estimator *rtt, uint32_t sample_ns, uint64_t now_ns)
{
	const uint8_t period = (uint8_t)(now_ns >> MIN_PERIOD_SHIFT);

	if (!rtt->min_ns) {
		rtt->min_ns = rtt->period_min_ns = sample_ns;
	} else if (period != rtt->period) {
		rtt->min_ns = rtt->period_min_ns;
		rtt->period_min_ns = sample_ns;
	}
	rtt->period = period;
	rtt->period_min_ns = RTE_MIN(rtt->period_min_ns, sample_ns);
	rtt->min_ns = RTE_MIN(rtt->min_ns, sample_ns);
	rtt->latest_ns = sample_ns;
	rtt_update_average(rtt, sample_ns);
}
