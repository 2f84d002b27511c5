/* SPDX-License-Identifier: BSD-3-Clause */
/* The table-driven command-line parser of all programs. The same table generates --help. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

constexpr size_t OPTION_TABLE_MAX_SPECS = 64;

struct option_table;

/* One option. Set exactly one destination, from `flag` to `print`. */
struct option_spec {
	const char *name;     /* without "--" */
	const char *argument; /* the value's name in --help; nullptr if the option takes no value */
	const char *help;     /* may contain newlines */
	char letter;	      /* the short form, or 0 */
	const char *heading;  /* starts a new section of --help before this option; or nullptr */
	/*
	 * An option that takes a value is rejected at its second occurrence unless this is set. If
	 * it is, each occurrence overwrites the destination or calls `parse`.
	 */
	bool repeatable;

	bool *flag;	       /* set to true */
	const char **string;   /* points into argv */
	uint64_t *number;      /* from `min` to `max` */
	uint64_t *duration_ns; /* in the syntax of text_parse_duration() */
	const char *variable;  /* the name of an environment variable to set */
	/* Returns 0 or set_error(). `value` points into argv, and is nullptr without `argument`. */
	int (*parse)(const struct option_spec *spec, char *value);
	/* Called with stdout, after which the process exits. */
	void (*print)(const struct option_table *table, FILE *stream);

	uint64_t min;
	uint64_t max;
	void *context; /* for `parse` */
};

struct option_table {
	const char *usage;    /* the text of --help before the options */
	const char *epilogue; /* the text after them, or nullptr */
	const char *version;  /* for OPTION_VERSION */
	const struct option_spec *specs;
	size_t spec_count;
	bool stop_at_operand; /* otherwise options and operands may come in any order */
};

#define OPTION_HELP                                                                                \
	{ "help", nullptr, "print this help", .letter = 'h', .print = option_table_print_help }
#define OPTION_VERSION                                                                             \
	{ "version", nullptr, "print the version", .letter = 'V',                                  \
	  .print = option_table_print_version }

/*
 * Stores the options of `argv` in their destinations, and moves the operands to its end. A long
 * option may be abbreviated to a unique prefix. Returns the index of the first operand (`argc` if
 * there is none), or a negative errno with a message.
 */
[[nodiscard]] int option_table_parse(const struct option_table *table, int argc, char **argv);

/* The layout is the one that help2man and packaging/completion.bash read. */
void option_table_print_help(const struct option_table *table, FILE *stream);

/* Prints `program_name` and `table->version`. */
void option_table_print_version(const struct option_table *table, FILE *stream);
