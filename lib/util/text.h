/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Parsers of option values. Each returns 0 or the result of set_error(), with a message that begins
 * with `name`.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Removes leading and trailing white space, in place. */
char *text_trim(char *text);
int text_copy_trimmed(char *out, size_t size, const char *text);

/* Decimal, or hexadecimal after 0x. */
int text_parse_number(const char *name, const char *text, uint64_t min, uint64_t max,
		      uint64_t *value);

/* 4096, 4096B, 4k, 4K, 4KB, 4 KiB, 1.5M: every unit is a power of 1024. */
int text_parse_size(const char *name, const char *text, uint64_t min, uint64_t max,
		    uint64_t *bytes);

/* 2, 0.5, 2s, 100ms, 5min, 1h. The range is 1 ms to 366 days. */
int text_parse_duration(const char *name, const char *text, uint64_t *ns);

/* 0.01 or 1%. */
int text_parse_probability(const char *name, const char *text, double *probability);

/* on, yes, true or 1; off, no, false or 0. */
int text_parse_bool(const char *name, const char *text, bool *value);
