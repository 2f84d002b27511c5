/* SPDX-License-Identifier: BSD-3-Clause */
/* Latency histograms over many traces. Stages and causes are indexed as in <rdmanic/trace.h>. */
#pragma once

#include "histogram.h"

/* The environment variable that names the directory of each lane's struct profile file. */
#define PROFILE_DIRECTORY_VARIABLE "RDMANIC_PROFILE_DIRECTORY"

constexpr uint16_t PROFILE_STAGES = 5;
constexpr uint16_t PROFILE_CAUSES = 6;

/* Zero-initialized means empty. */
struct profile {
	struct histogram total;
	struct histogram stage[PROFILE_STAGES];
	/* `total`, split by cause, because the outlier threshold is known only after the run. */
	struct histogram by_cause[PROFILE_CAUSES];
};

static inline void profile_add(struct profile *profile, const uint64_t stage_ns[PROFILE_STAGES],
			       unsigned int cause)
{
	uint64_t total_ns = 0;

	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++) {
		histogram_add(&profile->stage[stage], stage_ns[stage], 1);
		total_ns += stage_ns[stage];
	}
	histogram_add(&profile->total, total_ns, 1);
	histogram_add(&profile->by_cause[cause], total_ns, 1);
}

static inline void profile_merge(struct profile *dst, const struct profile *src)
{
	histogram_merge(&dst->total, &src->total);
	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++)
		histogram_merge(&dst->stage[stage], &src->stage[stage]);
	for (unsigned int cause = 0; cause < PROFILE_CAUSES; cause++)
		histogram_merge(&dst->by_cause[cause], &src->by_cause[cause]);
}
