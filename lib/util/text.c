/* SPDX-License-Identifier: BSD-3-Clause */
#include "text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "compiler.h"
#include "error.h"

constexpr size_t NUMBER_BYTES = 64;

char *text_trim(char *text)
{
	size_t len;

	while (isspace((unsigned char)*text))
		text++;
	for (len = strlen(text); len > 0 && isspace((unsigned char)text[len - 1]); len--)
		text[len - 1] = '\0';
	return text;
}

int text_copy_trimmed(char *out, size_t size, const char *text)
{
	size_t len = strnlen(text, size);
	const char *trimmed;

	if (len == size)
		return set_error(EINVAL, "'%.32s...' is longer than %zu characters", text,
				 size - 1);
	memcpy(out, text, len + 1);
	trimmed = text_trim(out);
	memmove(out, trimmed, strlen(trimmed) + 1);
	return 0;
}

/*
 * Parses a leading number, exactly up to 2^64. Returns the trimmed suffix, or null if there is no
 * number. strtold() would depend on the application's locale.
 */
static const char *text_split_number(const char *text, char copy[NUMBER_BYTES], long double *number)
{
	long double divisor = 1;
	char *suffix = copy;

	if (text_copy_trimmed(copy, NUMBER_BYTES, text) < 0 ||
	    !isdigit((unsigned char)copy[copy[0] == '.']))
		return nullptr;
	errno = 0;
	*number = strtoull(copy, &suffix, strncasecmp(copy, "0x", 2) == 0 ? 16 : 10);
	if (errno == ERANGE)
		*number *= 2; /* exceeds every `max` */
	if (*suffix == '.') {
		for (suffix++; isdigit((unsigned char)*suffix); suffix++) {
			*number = *number * 10 + (*suffix - '0');
			divisor *= 10;
		}
	}
	*number /= divisor;
	return text_trim(suffix);
}

static int text_check_integer(const char *name, const char *text, long double number, uint64_t min,
			      uint64_t max, uint64_t *value)
{
	if (number < min || number > max)
		return set_error(ERANGE, "%s '%s' is outside %" PRIu64 " to %" PRIu64, name, text,
				 min, max);
	if (number != (uint64_t)number)
		return set_error(EINVAL, "%s '%s' is not a whole number", name, text);
	*value = (uint64_t)number;
	return 0;
}

int text_parse_number(const char *name, const char *text, uint64_t min, uint64_t max,
		      uint64_t *value)
{
	char copy[NUMBER_BYTES];
	long double number;
	const char *suffix = text_split_number(text, copy, &number);

	/* A '.' is rejected, because some locales write 1000 as "1.000". */
	if (!suffix || *suffix || strchr(copy, '.'))
		return set_error(EINVAL, "%s '%.64s' is not a whole number", name, text);
	return text_check_integer(name, text, number, min, max, value);
}

static bool text_is_byte_unit(const char *unit)
{
	return !*unit || !strcasecmp(unit, "b") || !strcasecmp(unit, "byte") ||
	       !strcasecmp(unit, "bytes");
}

int text_parse_size(const char *name, const char *text, uint64_t min, uint64_t max, uint64_t *bytes)
{
	static const char prefixes[] = "kmgt";
	char copy[NUMBER_BYTES];
	long double number;
	const char *unit = text_split_number(text, copy, &number);
	const char *prefix =
		unit && *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : nullptr;

	if (prefix) {
		number *= UINT64_C(1) << 10 * (prefix - prefixes + 1);
		unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
	}
	if (!unit || !text_is_byte_unit(unit) || (!prefix && strchr(copy, '.')))
		return set_error(EINVAL, "%s '%.64s' is not a size like 4096, 4k or 1MiB", name,
				 text);
	return text_check_integer(name, text, number, min, max, bytes);
}

int text_parse_duration(const char *name, const char *text, uint64_t *ns)
{
	static const struct {
		const char *name;
		double ns;
	} units[] = { { "", 1e9 },   { "s", 1e9 },    { "sec", 1e9 }, { "ms", 1e6 },
		      { "m", 60e9 }, { "min", 60e9 }, { "h", 3600e9 } };
	char copy[NUMBER_BYTES];
	long double number;
	const char *unit = text_split_number(text, copy, &number);

	for (size_t i = 0; unit && i < ARRAY_SIZE(units); i++) {
		if (strcasecmp(unit, units[i].name) != 0)
			continue;
		number = number * units[i].ns + 0.5;
		if (number < 1e6 || number > 366 * 24 * 3600e9)
			return set_error(ERANGE, "%s '%s' is outside 1 ms to 366 days", name, text);
		*ns = (uint64_t)number;
		return 0;
	}
	return set_error(EINVAL, "%s '%.64s' is not a time like 2, 0.5, 100ms or 5min", name, text);
}

int text_parse_probability(const char *name, const char *text, double *probability)
{
	char copy[NUMBER_BYTES];
	long double number;
	const char *unit = text_split_number(text, copy, &number);

	if (unit && strcmp(unit, "%") == 0)
		number /= 100;
	else if (unit && *unit)
		unit = nullptr;
	if (!unit || number > 1)
		return set_error(EINVAL, "%s '%.64s' is not a probability like 0.01 or 1%%", name,
				 text);
	*probability = (double)number;
	return 0;
}

int text_parse_bool(const char *name, const char *text, bool *value)
{
	static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*value = i % 2;
			return 0;
		}
	}
	return set_error(EINVAL, "%s: '%s' is neither 'on' nor 'off'", name, text);
}
