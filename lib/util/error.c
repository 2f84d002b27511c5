/* SPDX-License-Identifier: BSD-3-Clause */
#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

constexpr size_t MESSAGE_BYTES = 512;

static thread_local char message[MESSAGE_BYTES];

void error_format_message(const char *format, ...)
{
	char text[MESSAGE_BYTES]; /* an argument may be the previous message */
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(message, text, strlen(text) + 1);
}

const char *error_get_message(void)
{
	return message;
}
