/* SPDX-License-Identifier: BSD-3-Clause */
/* Declarations that the commands of the `rdmanic` program share. */
#pragma once

#include <jansson.h>

#include <rdmanic_monitor.h>

#include "commands.h"
#include "program.h"

constexpr size_t DEVICE_NAME_BYTES = 128;
constexpr uint32_t MAX_LANES = 256;

struct options {
	bool details;
	bool json;
	bool pretty;
	const char *dev; /* nullptr unless the command line names a device */
	const char *output;
	uint64_t interval_ns;
	uint64_t duration_ns; /* 0 for no limit */
	uint64_t count;	      /* 0 for no limit */
};

/* main.c */

/* A cursor over the null-terminated operands of the command line. */
struct args {
	char **next;
};

/* True if `arg` is a non-empty prefix of `keyword`, ignoring case. `arg` may be nullptr. */
bool arg_matches_keyword(const char *arg, const char *keyword);

/* Advances `args` and returns true if the next operand matches `keyword`. */
bool args_consume_keyword(struct args *args, const char *keyword);

/*
 * Parses "[show] [[dev] DEVICE]" into `options->dev`. If an operand follows, prints a usage error
 * and returns false.
 */
[[nodiscard]] bool args_parse_device(struct args *args, struct options *options);

/* output.c: each command builds an array of records (objects), to print as JSON or as text. */

json_t *string_to_json(const char *text);
json_t *bits_to_json_names(uint64_t bits, const char *(*get_bit_name)(unsigned int bit));

/* Adds the numeric value of each field to the member of `totals` with the same name. */
void output_add_fields(json_t *totals, const struct rdmanic_field *fields, uint32_t count);

/* Also releases `records`. */
void output_print_records(json_t *records, const struct options *options);

/* devices.c */

/* Converts a SPEC or an alias to the name that the device has while it is open. */
void device_get_canonical_name(const char *text, char name[DEVICE_NAME_BYTES]);

/* True if a process has the device with the canonical name `name` open. */
bool device_is_open(const char *name);

typedef int device_visit_fn(void *arg, const char *name, struct rdmanic_monitor *monitor);

/* Calls `visit` for `options->dev`, or else for each open device. Returns an exit status. */
[[nodiscard]] int device_for_each_open(const struct options *options, device_visit_fn *visit,
				       void *arg);

/* The available information about one device. */
struct device_entry {
	const char *name;
	const char *alias; /* or nullptr */
	const char *note;  /* the reason why `cards` is nullptr, if it is */
	/* One for each lane of an open device; or a single one, if this process probed it. */
	const struct rdmanic_lane_card *cards;
	uint32_t lane_count;
	json_t *tables; /* the driver's generation tables, with --details; or nullptr */
};

typedef json_t *device_describe_fn(const struct device_entry *entry, const struct options *options);

/* Returns a record with the device's name under the key `heading`, its alias and its note. */
json_t *device_entry_to_json(const char *heading, const struct device_entry *entry);

/* Prints `options->dev`, or else every device. Returns an exit status. */
[[nodiscard]] int device_list_show(const struct options *options, device_describe_fn *describe);
