/* SPDX-License-Identifier: BSD-3-Clause */
#include "report.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "units.h"
#include "workload.h"

static const char *report_describe_sample(const struct test_config *config)
{
	if (config->mode == MODE_BW)
		return "the time from post to completion, under load";
	if (config->rate)
		return "a whole round trip, from when it was due";
	return latency_is_halved(config) ? "half a round trip" : "a whole round trip";
}

static json_t *test_config_to_json(const struct test_config *config)
{
	json_t *object = json_object();

	for (const struct setting *setting = settings; setting->name; setting++) {
		uint64_t value = setting_get_value(setting, config);
		char key[32];

		snprintf(key, sizeof(key), "%s", setting->name);
		for (char *dash = key; (dash = strchr(dash, '-'));)
			*dash = '_';
		if (setting->kind == SETTING_FLAG)
			json_object_set_new(object, key, json_boolean(value));
		else if (setting->kind == SETTING_CHOICE)
			json_object_set_new(object, key,
					    json_string(setting->get_choice_name(value)));
		else
			json_object_set_new(object, key, json_integer((json_int_t)value));
	}
	/* report_print_json() reports measured values in place of these settings. */
	json_object_del(object, "seconds");
	json_object_del(object, "verify");
	json_object_del(object, "profile");
	return object;
}

static int report_print_json(const struct report *report, const struct run_result *result,
			     const struct latency_result *latency_result)
{
	const struct test_config *config = &result->config;
	const struct run_stats *total = &result->total;
	json_t *object = test_config_to_json(config);
	json_t *measurements = json_pack(
		"{ss si sf sI sI sI sf sf so so sb}", "dev", report->dev->name, "lanes",
		result->lane_count, "seconds", run_result_get_seconds(result), "messages",
		(json_int_t)total->message_count, "lost", (json_int_t)total->lost_count, "unsent",
		(json_int_t)total->unsent_count, "msgs_per_s", run_result_get_rate(result),
		"bytes_per_s", run_result_get_rate(result) * (double)config->size, "lat_p50_us",
		percentile_to_json(&total->latency, 50), "lat_p99_us",
		percentile_to_json(&total->latency, 99), "verified",
		config->verify && total->message_count);
	int ret = json_object_update_new(object, measurements) |
		  json_object_update_new(object, latency_result_to_json(latency_result));

	if (ret == 0)
		json_dumpf(object, stdout, JSON_REAL_PRECISION(9));
	json_decref(object);
	putchar('\n');
	return ret < 0 ? set_error_no_memory("the results") : 0;
}

static void report_print_heading(const struct report *report, const struct run_result *result)
{
	const struct test_config *config = &result->config;

	printf("%s on %s: %" PRIu64 " %s QP%s, %u lane%s, %s memory, %s data%s\n",
	       test_config_get_choice(config, "op"), report->dev->name, config->qp_count,
	       test_config_get_choice(config, "qp"), config->qp_count > 1 ? "s" : "",
	       result->lane_count, result->lane_count > 1 ? "s" : "",
	       test_config_get_choice(config, "mem"), test_config_get_choice(config, "data"),
	       config->use_inline ? ", inline" : "");
	printf("latency is %s\n", report_describe_sample(config));
	printf("%10s %6s %9s %11s %11s %9s %9s %9s  %s\n", "size", "depth",
	       config->rate ? "offered" : "burst", "messages", "bandwidth", "p50", "p99", "max",
	       "data");
}

static void report_print_row(const struct run_result *result)
{
	const struct test_config *config = &result->config;
	const struct run_stats *total = &result->total;

	printf("%10s %6" PRIu64, format_bytes(config->size).text, config->depth);
	if (config->rate)
		printf(" %9s", format_rate((double)config->rate).text);
	else
		printf(" %9" PRIu64, config->burst);
	printf(" %11s %11s %9s %9s %9s  %s", format_rate(run_result_get_rate(result)).text,
	       format_bandwidth(run_result_get_rate(result) * (double)config->size).text,
	       percentile_format(&total->latency, 50).text,
	       percentile_format(&total->latency, 99).text,
	       percentile_format(&total->latency, 100).text,
	       config->verify && total->message_count ? "verified" : "unchecked");
	if (total->lost_count)
		printf(", %" PRIu64 " lost", total->lost_count);
	if (total->unsent_count)
		printf(", %" PRIu64 " behind schedule", total->unsent_count);
	putchar('\n');
}

int report_add_result(struct report *report, const struct run_result *result)
{
	const struct test_config *config = &result->config;
	char title[128];
	const struct latency_result latency_result = {
		.title = title,
		.sample_description = report_describe_sample(config),
		.histogram = &result->total.latency,
		.profile = config->profile ? &result->total.profile : nullptr,
		.offered_rate = (double)config->rate,
		.achieved_rate = run_result_get_rate(result),
	};
	int ret = 0;

	snprintf(title, sizeof(title), "%s of %s%s%s", test_config_get_choice(config, "op"),
		 format_bytes(config->size).text, config->rate ? " at " : "",
		 config->rate ? format_rate(latency_result.offered_rate).text : "");
	if (report->options->json) {
		ret = report_print_json(report, result, &latency_result);
	} else {
		if (!report->has_heading)
			report_print_heading(report, result);
		report_print_row(result);
		report->has_heading = !report->options->histogram && !config->profile;
		if (!report->has_heading) {
			latency_result_print(stdout, &latency_result);
			putchar('\n');
		}
	}
	if (fflush(stdout))
		return set_error(errno, "cannot write the results: %m");
	return ret < 0 ? ret : report_files_add_result(&report->files, &latency_result);
}
