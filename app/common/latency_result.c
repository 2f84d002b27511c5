/* SPDX-License-Identifier: BSD-3-Clause */
#include "latency_result.h"

#include <inttypes.h>
#include <math.h>

#include "bits.h"
#include "units.h"

constexpr uint64_t OUTLIER_FACTOR = 4;
constexpr unsigned int TERMINAL_BINS = 16;
constexpr int BAR_COLUMNS = 40;
constexpr int HDR_TICKS_PER_HALVING = 5;

const struct percentile percentiles[PERCENTILE_COUNT] = {
	{ "min", 0 },	   { "p50", 50 },	{ "p90", 90 },	       { "p99", 99 },
	{ "p99.9", 99.9 }, { "p99.99", 99.99 }, { "p99.999", 99.999 }, { "max", 100 },
};

const char *const stage_names[PROFILE_STAGES] = { "post", "transmit", "peer", "acknowledge",
						  "completion" };
const char *const cause_names[PROFILE_CAUSES] = { "retransmit", "rnr",	  "not-polled",
						  "wake-up",	"queued", "peer" };

struct outliers profile_count_outliers(const struct profile *profile)
{
	struct outliers outliers = {
		.threshold_ns = OUTLIER_FACTOR * histogram_get_percentile(&profile->total, 50)
	};

	for (unsigned int cause = 0; cause < PROFILE_CAUSES; cause++) {
		const struct histogram *totals = &profile->by_cause[cause];

		outliers.count[cause] =
			totals->count - histogram_count_up_to(totals, outliers.threshold_ns);
		outliers.total += outliers.count[cause];
	}
	return outliers;
}

struct bins histogram_to_bins(const struct histogram *histogram, unsigned int requested_count)
{
	double min_ns = fmax((double)histogram->min, 1);
	double span = log(((double)histogram->max + 1) / min_ns);
	struct bins bins = { .count = histogram->max - histogram->min < requested_count
					      ? 1
					      : requested_count };

	for (unsigned int i = 0; i <= bins.count; i++)
		bins.edge_ns[i] = min_ns * exp(span * i / bins.count);
	for (unsigned int bucket = 0, bin = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
		while (bin + 1 < bins.count && (double)histogram_get_bucket_value(
						       histogram, bucket) >= bins.edge_ns[bin + 1])
			bin++;
		bins.samples[bin] += histogram->bucket[bucket];
		bins.max_sample_count = RTE_MAX(bins.max_sample_count, bins.samples[bin]);
	}
	return bins;
}

struct format_buffer percentile_format(const struct histogram *histogram, double percent)
{
	return histogram->count
		       ? format_duration((double)histogram_get_percentile(histogram, percent))
		       : (struct format_buffer){ "-" };
}

static void latency_print_percentiles(FILE *stream, const char *name,
				      const struct histogram *histogram)
{
	fprintf(stream, "  %-11s %8s", name,
		histogram->count ? format_duration(histogram_get_mean(histogram)).text : "-");
	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		fprintf(stream, " %8s", percentile_format(histogram, percentiles[i].percent).text);
	fputc('\n', stream);
}

static void latency_print_heading(FILE *stream)
{
	fprintf(stream, "  %-11s %8s", "", "mean");
	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		fprintf(stream, " %8s", percentiles[i].name);
	fputc('\n', stream);
}

/* Bar lengths are logarithmic in the sample count, so that the tail is visible. */
static void latency_print_histogram(FILE *stream, const struct histogram *histogram)
{
	const struct bins bins = histogram_to_bins(histogram, TERMINAL_BINS);

	fprintf(stream, "\n  %8s %12s\n", "from", "samples");
	for (unsigned int i = 0; i < bins.count; i++) {
		double bar_fraction =
			log1p((double)bins.samples[i]) / log1p((double)bins.max_sample_count);

		fprintf(stream, "  %8s %12" PRIu64 " ", format_duration(bins.edge_ns[i]).text,
			bins.samples[i]);
		for (long column = lround(bar_fraction * BAR_COLUMNS); column > 0; column--)
			fputc('#', stream);
		fputc('\n', stream);
	}
}

static void latency_print_profile(FILE *stream, const struct profile *profile)
{
	const struct outliers outliers = profile_count_outliers(profile);

	fprintf(stream, "\nfrom post to collection, %" PRIu64 " requests traced\n",
		profile->total.count);
	if (!profile->total.count)
		return;
	latency_print_heading(stream);
	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++)
		latency_print_percentiles(stream, stage_names[stage], &profile->stage[stage]);
	latency_print_percentiles(stream, "total", &profile->total);
	fprintf(stream, "\noutliers, above %s: %" PRIu64 "\n",
		format_duration((double)outliers.threshold_ns).text, outliers.total);
	for (unsigned int cause = 0; cause < PROFILE_CAUSES; cause++)
		if (outliers.count[cause])
			fprintf(stream, "  %-11s %8" PRIu64 ", up to %s\n", cause_names[cause],
				outliers.count[cause],
				format_duration((double)profile->by_cause[cause].max).text);
}

void latency_result_print(FILE *stream, const struct latency_result *result)
{
	fprintf(stream, "\n%s: %" PRIu64 " samples, each %s\n", result->title,
		result->histogram->count, result->sample_description);
	if (!result->histogram->count)
		return;
	latency_print_heading(stream);
	latency_print_percentiles(stream, "latency", result->histogram);
	latency_print_histogram(stream, result->histogram);
	if (result->profile)
		latency_print_profile(stream, result->profile);
}

static double ns_to_us(uint64_t ns)
{
	return (double)ns / NS_PER_US;
}

json_t *percentile_to_json(const struct histogram *histogram, double percent)
{
	return histogram->count ? json_real(ns_to_us(histogram_get_percentile(histogram, percent)))
				: json_null();
}

static json_t *histogram_to_json(const struct histogram *histogram)
{
	json_t *object =
		json_pack("{sI so}", "samples", (json_int_t)histogram->count, "mean",
			  histogram->count ? json_real(histogram_get_mean(histogram) / NS_PER_US)
					   : json_null());

	for (unsigned int i = 0; i < PERCENTILE_COUNT; i++)
		json_object_set_new(object, percentiles[i].name,
				    percentile_to_json(histogram, percentiles[i].percent));
	return object;
}

static json_t *profile_to_json(const struct profile *profile)
{
	const struct outliers outliers = profile_count_outliers(profile);
	json_t *stages = json_object();
	json_t *causes = json_object();

	for (unsigned int stage = 0; stage < PROFILE_STAGES; stage++)
		json_object_set_new(stages, stage_names[stage],
				    histogram_to_json(&profile->stage[stage]));
	json_object_set_new(stages, "total", histogram_to_json(&profile->total));
	for (unsigned int cause = 0; cause < PROFILE_CAUSES; cause++)
		json_object_set_new(
			causes, cause_names[cause],
			json_pack("{sI so}", "count", (json_int_t)outliers.count[cause], "max_us",
				  outliers.count[cause]
					  ? json_real(ns_to_us(profile->by_cause[cause].max))
					  : json_null()));
	return json_pack("{so so so}", "stages_us", stages, "outliers_above_us",
			 profile->total.count ? json_real(ns_to_us(outliers.threshold_ns))
					      : json_null(),
			 "outliers", causes);
}

json_t *latency_result_to_json(const struct latency_result *result)
{
	return json_pack("{ss so so*}", "latency", result->sample_description, "lat_us",
			 histogram_to_json(result->histogram), "profile",
			 result->profile ? profile_to_json(result->profile) : nullptr);
}

static double histogram_get_stddev(const struct histogram *histogram)
{
	double squares = 0;

	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++) {
		double deviation = (double)histogram_get_bucket_value(histogram, i) -
				   histogram_get_mean(histogram);

		squares += deviation * deviation * (double)histogram->bucket[i];
	}
	return histogram->count ? sqrt(squares / (double)histogram->count) : 0;
}

void latency_result_write_hdr(FILE *stream, const struct latency_result *result)
{
	const struct histogram *histogram = result->histogram;
	uint64_t cumulative_count = 0;

	fprintf(stream, "%12s %14s %10s %14s\n\n", "Value", "Percentile", "TotalCount",
		"1/(1-Percentile)");
	if (!histogram->count)
		return;
	/* The percentile step halves each time that the distance to 100% halves. */
	for (int tick = 0; cumulative_count < histogram->count; tick++) {
		double tail_fraction =
			ldexp(1 - 0.5 * (tick % HDR_TICKS_PER_HALVING) / HDR_TICKS_PER_HALVING,
			      -(tick / HDR_TICKS_PER_HALVING));
		uint64_t value = histogram_get_percentile(histogram, 100 * (1 - tail_fraction));

		cumulative_count = histogram_count_up_to(histogram, value);
		fprintf(stream, "%12.3f %2.12f %10" PRIu64 " %14.2f\n", ns_to_us(value),
			1 - tail_fraction, cumulative_count, 1 / tail_fraction);
	}
	fprintf(stream, "%12.3f %2.12f %10" PRIu64 "\n", ns_to_us(histogram->max), 1.0,
		histogram->count);
	fprintf(stream, "#[Mean    = %12.3f, StdDeviation   = %12.3f]\n",
		histogram_get_mean(histogram) / NS_PER_US,
		histogram_get_stddev(histogram) / NS_PER_US);
	fprintf(stream, "#[Max     = %12.3f, Total count    = %12" PRIu64 "]\n",
		ns_to_us(histogram->max), histogram->count);
	fprintf(stream, "#[Buckets = %12d, SubBuckets     = %12d]\n",
		HISTOGRAM_VALUE_BITS - HISTOGRAM_STEP_BITS, 2 << HISTOGRAM_STEP_BITS);
}
