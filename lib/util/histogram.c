/* SPDX-License-Identifier: BSD-3-Clause */
#include "histogram.h"

void histogram_merge(struct histogram *dst, const struct histogram *src)
{
	if (!src->count)
		return;
	if (!dst->count || src->min < dst->min)
		dst->min = src->min;
	if (src->max > dst->max)
		dst->max = src->max;
	dst->count += src->count;
	dst->sum += src->sum;
	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++)
		dst->bucket[i] += src->bucket[i];
}

uint64_t histogram_get_bucket_value(const struct histogram *histogram, unsigned int bucket)
{
	unsigned int exponent = bucket >> HISTOGRAM_STEP_BITS;
	unsigned int shift = exponent ? exponent - 1 : 0;
	uint64_t lowest = (uint64_t)(bucket - (shift << HISTOGRAM_STEP_BITS)) << shift;
	uint64_t midpoint = lowest + (UINT64_C(1) << shift) / 2;

	if (midpoint < histogram->min)
		return histogram->min;
	return midpoint > histogram->max ? histogram->max : midpoint;
}

uint64_t histogram_get_percentile(const struct histogram *histogram, double percent)
{
	/* Reduced by an epsilon, or rounding would put 99.9% of 1000 samples above rank 999. */
	double rank = (double)histogram->count * percent / 100 * (1 - 1e-12);
	uint64_t cumulative_count = 0;

	if (percent <= 0)
		return histogram->min;
	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS && percent < 100; i++) {
		cumulative_count += histogram->bucket[i];
		if ((double)cumulative_count >= rank)
			return histogram_get_bucket_value(histogram, i);
	}
	return histogram->max;
}

uint64_t histogram_count_up_to(const struct histogram *histogram, uint64_t value)
{
	uint64_t count = 0;

	for (unsigned int i = 0; i <= histogram_get_bucket_index(value); i++)
		count += histogram->bucket[i];
	return count;
}

double histogram_get_mean(const struct histogram *histogram)
{
	return histogram->count ? (double)histogram->sum / (double)histogram->count : 0;
}
