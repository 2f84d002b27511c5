/* SPDX-License-Identifier: BSD-3-Clause */
#include "option_table.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "program.h"
#include "text.h"

constexpr int HELP_COLUMN = 28;
/* help2man separates an option from its description at two or more spaces. */
constexpr int HELP_MIN_GAP = 2;
/* getopt_long() returns this plus the index of a long option, which no letter can equal. */
constexpr int LONG_OPTION_BASE = UCHAR_MAX + 1;

static void option_print_help(const struct option_spec *spec, FILE *stream)
{
	int column;

	if (spec->heading)
		fprintf(stream, "\n%s\n", spec->heading);
	column = spec->letter ? fprintf(stream, "  -%c, --%s", spec->letter, spec->name)
			      : fprintf(stream, "      --%s", spec->name);
	if (spec->argument)
		column += fprintf(stream, " %s", spec->argument);
	if (column + HELP_MIN_GAP > HELP_COLUMN) {
		fputc('\n', stream);
		column = 0;
	}
	for (const char *line = spec->help; *line; column = 0) {
		const int length = (int)strcspn(line, "\n");

		fprintf(stream, "%*s%.*s\n", HELP_COLUMN - column, "", length, line);
		line += length + (line[length] == '\n');
	}
}

void option_table_print_help(const struct option_table *table, FILE *stream)
{
	fputs(table->usage, stream);
	if (!table->specs[0].heading)
		fputc('\n', stream);
	for (size_t i = 0; i < table->spec_count; i++)
		option_print_help(&table->specs[i], stream);
	if (table->epilogue)
		fprintf(stream, "\n%s", table->epilogue);
}

void option_table_print_version(const struct option_table *table, FILE *stream)
{
	fprintf(stream, "%s %s\n", program_name, table->version);
}

static int option_store_value(const struct option_spec *spec, char *value)
{
	char long_name[64];

	snprintf(long_name, sizeof(long_name), "--%s", spec->name);
	if (spec->parse)
		return spec->parse(spec, value);
	if (spec->number)
		return text_parse_number(long_name, value, spec->min, spec->max, spec->number);
	if (spec->duration_ns)
		return text_parse_duration(long_name, value, spec->duration_ns);
	if (spec->variable)
		return setenv(spec->variable, value, 1) ? set_error_no_memory(long_name) : 0;
	if (spec->string)
		*spec->string = value;
	else
		*spec->flag = true;
	return 0;
}

/* `id` is a result of getopt_long(). Returns nullptr if it identifies no option. */
static const struct option_spec *option_table_find_spec(const struct option_table *table, int id)
{
	if (id >= LONG_OPTION_BASE)
		return &table->specs[id - LONG_OPTION_BASE];
	for (size_t i = 0; id && i < table->spec_count; i++)
		if (table->specs[i].letter == id)
			return &table->specs[i];
	return nullptr;
}

/* `id` is getopt_long()'s ':' or '?', and `argument` is the last element that it consumed. */
static int option_table_set_syntax_error(const struct option_table *table, int id,
					 const char *argument)
{
	const struct option_spec *spec = option_table_find_spec(table, optopt);

	if (spec && id == ':')
		return set_error(EINVAL, "--%s needs a value (%s)", spec->name, spec->argument);
	if (spec)
		return set_error(EINVAL, "'%s': --%s takes no value", argument, spec->name);
	if (optopt)
		return set_error(EINVAL, "there is no option -%c", optopt);
	return set_error(EINVAL, "there is no option %s, nor exactly one with that prefix",
			 argument);
}

/* Writes getopt_long()'s `optstring` and `longopts`. */
static void option_table_to_getopt(const struct option_table *table, char *letters,
				   struct option *long_options)
{
	letters = stpcpy(letters, table->stop_at_operand ? "+:" : ":");
	for (size_t i = 0; i < table->spec_count; i++) {
		const struct option_spec *spec = &table->specs[i];

		long_options[i] = (struct option){
			.name = spec->name,
			.has_arg = spec->argument ? required_argument : no_argument,
			.val = LONG_OPTION_BASE + (int)i,
		};
		if (spec->letter) {
			*letters++ = spec->letter;
			letters = stpcpy(letters, spec->argument ? ":" : "");
		}
	}
	long_options[table->spec_count] = (struct option){};
}

int option_table_parse(const struct option_table *table, int argc, char **argv)
{
	char letters[sizeof("+:") + 2 * OPTION_TABLE_MAX_SPECS];
	struct option long_options[OPTION_TABLE_MAX_SPECS + 1];
	bool seen[OPTION_TABLE_MAX_SPECS] = {};
	int id;

	if (table->spec_count > OPTION_TABLE_MAX_SPECS)
		return set_error(E2BIG, "option_table_parse: spec_count %zu exceeds %zu",
				 table->spec_count, OPTION_TABLE_MAX_SPECS);
	option_table_to_getopt(table, letters, long_options);
	optind = 0; /* resets all of glibc's scanning state */
	while ((id = getopt_long(argc, argv, letters, long_options, nullptr)) != -1) {
		const struct option_spec *spec = option_table_find_spec(table, id);
		int ret;

		if (!spec)
			return option_table_set_syntax_error(table, id, argv[optind - 1]);
		if (spec->print) {
			spec->print(table, stdout);
			exit(ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
		}
		if (spec->argument && !spec->repeatable && seen[spec - table->specs])
			return set_error(EINVAL, "--%s is given more than once", spec->name);
		seen[spec - table->specs] = true;
		ret = option_store_value(spec, optarg);
		if (ret < 0)
			return ret;
	}
	return optind;
}
