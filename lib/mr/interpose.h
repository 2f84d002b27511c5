/* SPDX-License-Identifier: BSD-3-Clause */
/* For libraries that interpose functions of libc. */
#pragma once

#include <dlfcn.h>

/*
 * The next definition of `function` in lookup order. It is resolved at first use, because other
 * libraries' constructors may call an interposer before ours have run.
 */
#define NEXT(function) NEXT_CACHED(__typeof__(function), dlsym(RTLD_NEXT, #function))
#define NEXT_CACHED(type, lookup)                                                                  \
	({                                                                                         \
		static __typeof__(type) *cached;                                                   \
		__typeof__(type) *next = __atomic_load_n(&cached, __ATOMIC_RELAXED);               \
		if (!next) {                                                                       \
			next = (lookup);                                                           \
			__atomic_store_n(&cached, next, __ATOMIC_RELAXED);                         \
		}                                                                                  \
		next;                                                                              \
	})
