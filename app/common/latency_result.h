/* SPDX-License-Identifier: BSD-3-Clause */
/* A latency distribution with an optional profile, and its text, JSON and HdrHistogram forms. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "profile.h"
#include "units.h"

struct latency_result {
	const char *title;
	const char *sample_description; /* the interval that one sample measures */
	const struct histogram *histogram;
	const struct profile *profile; /* or nullptr */
	double offered_rate;	       /* messages per second in an open loop, otherwise 0 */
	double achieved_rate;
};

constexpr unsigned int PERCENTILE_COUNT = 8;
constexpr unsigned int MAX_BINS = 64;

struct percentile {
	const char *name;
	double percent;
};

extern const struct percentile percentiles[PERCENTILE_COUNT];
extern const char *const stage_names[PROFILE_STAGES];
extern const char *const cause_names[PROFILE_CAUSES];

/* The requests that took more than OUTLIER_FACTOR times the median, by cause. */
struct outliers {
	uint64_t threshold_ns;
	uint64_t total;
	uint64_t count[PROFILE_CAUSES];
};

struct outliers profile_count_outliers(const struct profile *profile);

/* A histogram reduced to a few bins with geometrically spaced edges. */
struct bins {
	unsigned int count;
	uint64_t max_sample_count; /* of any one bin */
	double edge_ns[MAX_BINS + 1];
	uint64_t samples[MAX_BINS];
};

/* `requested_count` is at most MAX_BINS. A range of fewer nanoseconds than that gets one bin. */
struct bins histogram_to_bins(const struct histogram *histogram, unsigned int requested_count);

/* A percentile as text, and in microseconds as JSON: "-" and null if there is no sample. */
struct format_buffer percentile_format(const struct histogram *histogram, double percent);
json_t *percentile_to_json(const struct histogram *histogram, double percent);

/* Prints the percentiles, a histogram, and the stages and outliers if there is a profile. */
void latency_result_print(FILE *stream, const struct latency_result *result);

/* Returns an object with "latency", "lat_us" and, if there is a profile, "profile". */
json_t *latency_result_to_json(const struct latency_result *result);

/* Writes HdrHistogram's percentile distribution format, in microseconds. */
void latency_result_write_hdr(FILE *stream, const struct latency_result *result);
