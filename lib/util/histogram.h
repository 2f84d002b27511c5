/* SPDX-License-Identifier: BSD-3-Clause */
/* A log-linear histogram of durations in ns, accurate to 0.2% up to 2^40 ns (about 18 minutes). */
#pragma once

#include <stdint.h>

/* Each power of two is divided into 2^8 equal buckets. */
constexpr uint16_t HISTOGRAM_STEP_BITS = 8;
constexpr uint16_t HISTOGRAM_VALUE_BITS = 40;
constexpr uint16_t HISTOGRAM_BUCKETS = (HISTOGRAM_VALUE_BITS - HISTOGRAM_STEP_BITS + 1)
				       << HISTOGRAM_STEP_BITS;

/* Zero-initialized means empty. */
struct histogram {
	uint64_t count;
	uint64_t sum;
	uint64_t min;
	uint64_t max;
	uint64_t bucket[HISTOGRAM_BUCKETS];
};

static inline unsigned int histogram_get_bucket_index(uint64_t value)
{
	unsigned int shift;

	if (value >> HISTOGRAM_VALUE_BITS)
		return HISTOGRAM_BUCKETS - 1;
	shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(value | 1U << HISTOGRAM_STEP_BITS);
	return (shift << HISTOGRAM_STEP_BITS) + (unsigned int)(value >> shift);
}

static inline void histogram_add(struct histogram *histogram, uint64_t value, uint64_t sample_count)
{
	if (!histogram->count || value < histogram->min)
		histogram->min = value;
	if (value > histogram->max)
		histogram->max = value;
	histogram->count += sample_count;
	histogram->sum += value * sample_count;
	histogram->bucket[histogram_get_bucket_index(value)] += sample_count;
}

void histogram_merge(struct histogram *dst, const struct histogram *src);

/* Returns the midpoint of `bucket`, clamped to `min` and `max`. */
uint64_t histogram_get_bucket_value(const struct histogram *histogram, unsigned int bucket);

/* Returns the least value that `percent` of the samples do not exceed; for 100, the exact `max`. */
uint64_t histogram_get_percentile(const struct histogram *histogram, double percent);

/* Returns the number of samples in the bucket of `value` and in lower buckets. */
uint64_t histogram_count_up_to(const struct histogram *histogram, uint64_t value);

double histogram_get_mean(const struct histogram *histogram);
