/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For the generated sources of libibverbs and librdmacm. `rdmanic run` preloads both into every
 * process, so they depend on libc alone and load librdmanic-shim at their first call.
 */
#pragma once

#include <errno.h>

#include "compiler.h"

/*
 * Every forwarded function has at most six parameters. They and its result are integers or
 * pointers, which the ABI passes in the same registers whatever their types.
 */
typedef long forwarded_fn(long, long, long, long, long, long);

extern const char *const forwarded_names[]; /* null-terminated */
extern forwarded_fn *forwarded_functions[];

/* Fills `forwarded_functions`, and returns its entry `index`, or null with errno set. */
[[gnu::cold]] forwarded_fn *forward_resolve_functions(size_t index);

#define DEFINE_FORWARDER(name, index, failure)                                                     \
	forwarded_fn name;                                                                         \
	long name(long a, long b, long c, long d, long e, long f)                                  \
	{                                                                                          \
		forwarded_fn *function = load_acquire(&forwarded_functions[index]);                \
                                                                                                   \
		if (unlikely(!function))                                                           \
			function = forward_resolve_functions(index);                               \
		return function ? function(a, b, c, d, e, f) : (failure);                          \
	}

#define DEFINE_STUB(name, failure)                                                                 \
	long name(void);                                                                           \
	long name(void)                                                                            \
	{                                                                                          \
		errno = EOPNOTSUPP;                                                                \
		return failure;                                                                    \
	}
