/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic stat */
#include <stdlib.h>

#include "admin.h"
#include "clock.h"

static void stat_add_counter(void *counters, const char *name, uint64_t value)
{
	json_object_set_new(counters, name, json_integer((json_int_t)value));
}

/* Sums the rows, because several processes may each have a socket on the port. */
static void stat_add_port_statistic(void *counters, const struct rdmanic_lane_card *lane,
				    const char *kind, const struct rdmanic_field *fields,
				    uint32_t count)
{
	output_add_fields(counters, fields, count);
}

static int stat_read_device(void *records, const char *name, struct rdmanic_monitor *monitor)
{
	json_t *record = json_pack("{sos{}}", "dev", string_to_json(name), "counters");
	json_t *port = json_object();
	struct rdmanic_lane_card card;
	int ret = 0;

	rdmanic_monitor_counters(monitor, stat_add_counter, json_object_get(record, "counters"));
	if (rdmanic_monitor_lanes(monitor, &card, 1) && card.generation[0])
		ret = rdmanic_monitor_ask(monitor, RDMANIC_ASK_STATISTICS, stat_add_port_statistic,
					  port);
	if (json_object_size(port))
		json_object_set(record, "port", port);
	json_decref(port);
	json_array_append_new(records, record);
	return ret < 0 ? print_error(EXIT_FAILURE, "%s", rdmanic_error()) : 0;
}

static int stat_sample_device(void *sample, const char *name, struct rdmanic_monitor *monitor)
{
	json_t *counters = json_object();

	rdmanic_monitor_counters(monitor, stat_add_counter, counters);
	json_object_set_new(sample, name, counters);
	return 0;
}

/*
 * Omits the counters that did not change. A counter that decreased restarted from 0 when the device
 * was closed and reopened.
 */
static json_t *stat_compute_rates(const json_t *before, json_t *after, double seconds)
{
	json_t *rates = json_object();
	const char *name;
	json_t *value;

	json_object_foreach(after, name, value) {
		json_int_t current = json_integer_value(value);
		json_int_t delta = current - json_integer_value(json_object_get(before, name));

		if (delta < 0)
			delta = current;
		if (delta)
			json_object_set_new(rates, name, json_real((double)delta / seconds));
	}
	return rates;
}

static void stat_print_rates(const json_t *before, json_t *after, double seconds,
			     const struct options *options)
{
	json_t *records = json_array();
	json_t *counters;
	const char *name;

	json_object_foreach(after, name, counters)
		json_array_append_new(records,
				      json_pack("{soso}", "dev", string_to_json(name), "per_second",
						stat_compute_rates(json_object_get(before, name),
								   counters, seconds)));
	output_print_records(records, options);
	fflush(stdout);
}

static int stat_watch_rates(const struct options *options)
{
	const struct timespec interval = timespec_from_ns(options->interval_ns);
	json_t *before = json_object();
	uint64_t before_ns = clock_get_ns();
	int status = device_for_each_open(options, stat_sample_device, before);

	program_catch_stop_signals(0);
	for (uint64_t report_count = 0;
	     status == 0 && (!options->count || report_count < options->count); report_count++) {
		json_t *after;
		uint64_t after_ns;

		if (stop_signal || nanosleep(&interval, nullptr) < 0)
			break;
		after = json_object();
		after_ns = clock_get_ns();
		status = device_for_each_open(options, stat_sample_device, after);
		stat_print_rates(before, after, (double)(after_ns - before_ns) / NS_PER_S, options);
		json_decref(before);
		before = after;
		before_ns = after_ns;
	}
	json_decref(before);
	return status;
}

int stat_run_command(struct args *args, struct options *options)
{
	bool watching = args_consume_keyword(args, "watch");
	json_t *records;
	int status;

	if (!args_parse_device(args, options))
		return EXIT_USAGE;
	if (watching)
		return stat_watch_rates(options);
	records = json_array();
	status = device_for_each_open(options, stat_read_device, records);
	if (status == 0 && !options->json && json_array_size(records) == 0)
		print_error(0, "no device is in use");
	output_print_records(records, options);
	return status;
}
