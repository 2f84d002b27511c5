/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvmet_error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static thread_local char last_error[512];

void nvmet_format_error(const char *format, ...)
{
	char message[sizeof(last_error)];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	memcpy(last_error, message, strlen(message) + 1);
}

const char *rdmanic_nvmet_error(void)
{
	return last_error;
}
