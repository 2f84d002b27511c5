/* SPDX-License-Identifier: BSD-3-Clause */
/* Sequential reads of a fuzzer's input. Reads past its end return zeros. */
#pragma once

#include <sanitizer/lsan_interface.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: assertion failed: %s\n", __FILE__, __LINE__,       \
				#condition);                                                       \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

/* Excludes a function from coverage and comparison tracing. */
#ifdef __clang__
#define FUZZER_BLIND [[clang::no_sanitize("coverage"), gnu::noinline]]
#else
#define FUZZER_BLIND
#endif

struct input {
	const uint8_t *next;
	size_t left;
};

static inline void input_read(struct input *input, void *out, size_t len)
{
	size_t available = len < input->left ? len : input->left;

	memcpy(out, input->next, available);
	memset((uint8_t *)out + available, 0, len - available);
	input->next += available;
	input->left -= available;
}

static inline uint8_t input_read_byte(struct input *input)
{
	uint8_t byte;

	input_read(input, &byte, 1);
	return byte;
}

/*
 * Brackets the setup of objects that live until the process exits. LeakSanitizer does not scan the
 * key table, an anonymous mapping, so it would report what only a registered region points to.
 */
static inline void permanent_allocations_begin(void)
{
	__lsan_disable();
}

static inline void permanent_allocations_end(void)
{
	__lsan_enable();
}
