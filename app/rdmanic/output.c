/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Prints records as JSON or as text. In text, scalars share a line, and each array and object
 * starts its own.
 */
#include <stdlib.h>
#include <string.h>

#include "admin.h"

/* JSON strings are UTF-8. If `text` is not, each non-ASCII byte becomes '?'. */
json_t *string_to_json(const char *text)
{
	json_t *value = json_string(text);
	char *ascii = value ? nullptr : strdup(text);

	if (!ascii)
		return value;
	for (char *pos = ascii; *pos; pos++) {
		if (*pos & 0x80)
			*pos = '?';
	}
	value = json_string(ascii);
	free(ascii);
	return value;
}

json_t *bits_to_json_names(uint64_t bits, const char *(*get_bit_name)(unsigned int bit))
{
	json_t *names = json_array();

	for (unsigned int bit = 0; bit < 64; bit++) {
		if (bits >> bit & 1)
			json_array_append_new(
				names,
				json_string(get_bit_name(bit) ? get_bit_name(bit) : "UNKNOWN"));
	}
	return names;
}

void output_add_fields(json_t *totals, const struct rdmanic_field *fields, uint32_t count)
{
	for (const struct rdmanic_field *field = fields; field < fields + count; field++) {
		json_int_t sum = json_integer_value(json_object_get(totals, field->name)) +
				 strtoll(field->value, nullptr, 10);

		json_object_set_new(totals, field->name, json_integer(sum));
	}
}

static void output_print_scalar(const json_t *value)
{
	if (json_is_integer(value)) {
		printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
	} else if (json_is_real(value)) {
		printf("%.1f", json_real_value(value));
	} else {
		/* Other processes supply these strings, so replace control characters. */
		for (const char *pos = json_string_value(value); pos && *pos; pos++)
			putchar((unsigned char)*pos < ' ' || *pos == 0x7f ? '?' : *pos);
	}
}

static void output_print_list(const char *name, const json_t *list)
{
	printf("\n    %s: <", name);
	for (size_t i = 0; i < json_array_size(list); i++) {
		fputs(i ? ", " : "", stdout);
		output_print_scalar(json_array_get(list, i));
	}
	putchar('>');
}

static void output_print_table(const char *name, json_t *table)
{
	const char *key;
	json_t *value;

	printf("\n    %s:", name);
	json_object_foreach(table, key, value) {
		printf("\n        %-30s ", key);
		output_print_scalar(value);
	}
}

static void output_print_record(json_t *record)
{
	const char *separator = "";
	const char *key;
	json_t *value;

	json_object_foreach(record, key, value) {
		if (json_is_array(value)) {
			output_print_list(key, value);
		} else if (json_is_object(value)) {
			output_print_table(key, value);
		} else {
			printf("%s%s ", separator, key);
			output_print_scalar(value);
			separator = " ";
		}
	}
	putchar('\n');
}

void output_print_records(json_t *records, const struct options *options)
{
	if (options->json) {
		json_dumpf(records, stdout,
			   JSON_REAL_PRECISION(12) |
				   (options->pretty ? JSON_INDENT(4) : JSON_COMPACT));
		putchar('\n');
	}
	for (size_t i = 0; !options->json && i < json_array_size(records); i++)
		output_print_record(json_array_get(records, i));
	json_decref(records);
}
