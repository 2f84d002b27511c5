/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic res */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "admin.h"
#include "text.h"

static const struct resource_type {
	const char *name;
	uint32_t query;
	const char *filter_fields; /* besides the lane's; each has a space on both sides */
} resource_types[] = {
	{ "qp", RDMANIC_ASK_QP, " lqpn type state rqpn peer rq-psn sq-psn sends receives pdn " },
	{ "cm_id", RDMANIC_ASK_CM_ID, " state src-addr dst-addr " },
	{ "cq", RDMANIC_ASK_CQ, " cqe waiting users " },
	{ "mr", RDMANIC_ASK_MR, " mrn mrlen pdn " },
	{ "pd", RDMANIC_ASK_PD, " pdn users " },
	{ "srq", RDMANIC_ASK_SRQ, " depth receives users pdn " },
};

struct resource_list {
	uint32_t query;
	char **filters; /* alternating field names and values */
	const char *device;
	json_t *records;
	json_t *totals; /* of `device` */
};

static json_t *res_field_to_json(const struct rdmanic_field *field)
{
	return field->is_number ? json_integer(strtoll(field->value, nullptr, 10))
				: string_to_json(field->value);
}

static bool res_matches_filters(const json_t *record, char **filter)
{
	for (; *filter; filter += 2) {
		const json_t *value = json_object_get(record, filter[0]);
		uint64_t number;

		if (json_is_integer(value)
			    ? text_parse_number("", filter[1], 0, UINT64_MAX, &number) < 0 ||
				      number != (uint64_t)json_integer_value(value)
			    : !value || strcasecmp(json_string_value(value), filter[1]) != 0)
			return false;
	}
	return true;
}

static void res_handle_row(void *arg, const struct rdmanic_lane_card *lane, const char *kind,
			   const struct rdmanic_field *fields, uint32_t count)
{
	struct resource_list *list = arg;
	json_t *record;

	if (strcmp(kind, "silent") == 0) {
		print_error(0,
			    "%s: process %d is not polling lane %u, so its resources are omitted",
			    list->device, lane->pid, lane->lane);
		return;
	}
	if (list->query == RDMANIC_ASK_TOTALS) {
		output_add_fields(list->totals, fields, count);
		return;
	}
	record = json_pack("{so}", "dev", string_to_json(list->device));
	for (uint32_t i = 0; i < count; i++)
		json_object_set_new(record, fields[i].name, res_field_to_json(&fields[i]));
	json_object_update_new(record, json_pack("{sisiso}", "lane", lane->lane, "pid", lane->pid,
						 "comm", string_to_json(lane->comm)));
	if (res_matches_filters(record, list->filters))
		json_array_append(list->records, record);
	json_decref(record);
}

static int res_list_device(void *arg, const char *name, struct rdmanic_monitor *monitor)
{
	struct resource_list *list = arg;

	list->device = name;
	if (list->query == RDMANIC_ASK_TOTALS) {
		list->totals = json_pack("{so}", "dev", string_to_json(name));
		json_array_append_new(list->records, list->totals);
	}
	if (rdmanic_monitor_ask(monitor, list->query, res_handle_row, list) < 0)
		return print_error(EXIT_FAILURE, "%s", rdmanic_error());
	return 0;
}

static int res_check_filters(const struct resource_type *type, char **filter)
{
	static const char lane_fields[] = " lane pid comm ";

	for (; *filter; filter += 2) {
		char delimited_name[32];

		snprintf(delimited_name, sizeof(delimited_name), " %.28s ", *filter);
		if (!strstr(type->filter_fields, delimited_name) &&
		    !strstr(lane_fields, delimited_name))
			return print_error(EXIT_USAGE,
					   "res show %s: there is no field '%s'; the fields "
					   "are%slane pid comm",
					   type->name, *filter, type->filter_fields);
		if (!filter[1])
			return print_error(EXIT_USAGE,
					   "res show: field '%s' needs a value to match", *filter);
	}
	return 0;
}

int res_run_command(struct args *args, struct options *options)
{
	struct resource_list list = { .query = RDMANIC_ASK_TOTALS };
	const struct resource_type *type = nullptr;
	int status;

	args_consume_keyword(args, "show");
	for (size_t i = 0; i < sizeof(resource_types) / sizeof(resource_types[0]) && !type; i++)
		type = args_consume_keyword(args, resource_types[i].name) ? &resource_types[i]
									  : nullptr;
	if (type) {
		if (args->next[0] && args->next[1] &&
		    (strcmp(args->next[0], "dev") == 0 || strcmp(args->next[0], "link") == 0)) {
			options->dev = args->next[1];
			args->next += 2;
		}
		list.query = type->query;
		list.filters = args->next;
	}
	if (type ? res_check_filters(type, list.filters) != 0 : !args_parse_device(args, options))
		return EXIT_USAGE;
	list.records = json_array();
	status = device_for_each_open(options, res_list_device, &list);
	output_print_records(list.records, options);
	return status;
}
