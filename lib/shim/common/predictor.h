/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A hysteresis predictor, for optimizations that save time when the application's behaviour is
 * predicted correctly and add latency otherwise. It is enabled after enough evidence and disabled
 * by one misprediction. An early misprediction doubles the evidence required.
 */
#pragma once

#include <stdint.h>

constexpr uint64_t PREDICTOR_MIN_EVIDENCE = 8;
constexpr uint8_t PREDICTOR_MAX_BACKOFF_SHIFT = 9;
/* A misprediction after this many correct predictions resets `backoff_shift`. */
constexpr uint64_t PREDICTOR_BREAK_EVEN_COUNT = 16;

/* A zeroed predictor is disabled. */
struct predictor {
	bool is_enabled;
	uint8_t backoff_shift;
	uint64_t count; /* of evidence while disabled; of correct predictions while enabled */
};

static inline void predictor_add_evidence(struct predictor *predictor)
{
	if (!predictor->is_enabled && ++predictor->count >= PREDICTOR_MIN_EVIDENCE
								    << predictor->backoff_shift)
		*predictor = (struct predictor){ .is_enabled = true,
						 .backoff_shift = predictor->backoff_shift };
}

static inline void predictor_update(struct predictor *predictor, bool was_correct)
{
	if (was_correct)
		predictor->count++;
	else if (predictor->count >= PREDICTOR_BREAK_EVEN_COUNT)
		*predictor = (struct predictor){ 0 };
	else
		*predictor = (struct predictor){ .backoff_shift = predictor->backoff_shift +
								  (predictor->backoff_shift <
								   PREDICTOR_MAX_BACKOFF_SHIFT) };
}
