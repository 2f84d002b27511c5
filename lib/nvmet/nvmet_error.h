/* SPDX-License-Identifier: BSD-3-Clause */
/* The message of rdmanic_nvmet_error(). librdmanic's own message cannot be set from outside it. */
#pragma once

#include <errno.h>

#include <rdmanic_nvmet.h>

/* An argument may be the current message. */
[[gnu::format(printf, 1, 2)]] void nvmet_format_error(const char *format, ...);

/* Returns `ret`, the result of a librdmanic call. If it is negative, copies rdmanic_error(). */
static inline int nvmet_propagate_error(int ret)
{
	if (ret < 0)
		nvmet_format_error("%s", rdmanic_error());
	return ret;
}

/* Sets the message, and evaluates to -`error`, or to -EIO if `error` is 0. */
#define set_error(error, ...)                                                                      \
	__extension__({                                                                            \
		const int negated_error = -(error);                                                \
		nvmet_format_error(__VA_ARGS__);                                                   \
		negated_error < 0 ? negated_error : -EIO;                                          \
	})

#define set_error_no_memory(object) set_error(ENOMEM, "out of memory for %s", object)
