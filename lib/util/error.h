/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Error reporting for control calls: a negative errno, and a thread-local message for
 * rdmanic_error().
 */
#pragma once

#include <errno.h>

[[gnu::format(printf, 1, 2)]] void error_format_message(const char *format, ...);
const char *error_get_message(void);

/*
 * Sets the message and evaluates to -`err`, or to -EIO if `err` is not positive. The message names
 * the call or option, the parameter, its value, the limit and the remedy. An argument may be
 * error_get_message().
 */
#define set_error(err, ...)                                                                        \
	__extension__({                                                                            \
		int negative_errno = -(err);                                                       \
		error_format_message(__VA_ARGS__);                                                 \
		negative_errno < 0 ? negative_errno : -EIO;                                        \
	})

/*
 * Returns `ret`, from a library with its own error message. If it is negative, copies the message.
 */
static inline int error_propagate(int ret, const char *(*message)(void))
{
	return ret < 0 ? set_error(-ret, "%s", message()) : ret;
}

#define set_error_no_memory(object_name) set_error(ENOMEM, "out of memory for %s", object_name)
