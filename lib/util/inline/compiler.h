/* SPDX-License-Identifier: BSD-3-Clause */
/* Compiler helpers. DPDK defines the guarded macros with the same meaning. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#ifndef likely
#define likely(condition) __builtin_expect(!!(condition), 1)
#endif

#ifndef unlikely
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#endif

#ifndef container_of
#define container_of(ptr, type, member)                                                            \
	__extension__({                                                                            \
		const __typeof__(((type *)nullptr)->member) *member_ptr_ = (ptr);                  \
		(type *)((uintptr_t)member_ptr_ - offsetof(type, member));                         \
	})
#endif

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define ALWAYS_INLINE inline __attribute__((always_inline))

/* DPDK's unaligned_uint*_t types have natural alignment on x86. */
typedef uint16_t unaligned_u16 [[gnu::aligned(1)]];
typedef uint32_t unaligned_u32 [[gnu::aligned(1)]];
typedef uint64_t unaligned_u64 [[gnu::aligned(1)]];

/* Compiler builtins, because the C++ tests cannot share <stdatomic.h> types. */
#define load_relaxed(ptr) __atomic_load_n(ptr, __ATOMIC_RELAXED)
#define load_acquire(ptr) __atomic_load_n(ptr, __ATOMIC_ACQUIRE)
#define store_relaxed(ptr, value) __atomic_store_n(ptr, value, __ATOMIC_RELAXED)
#define store_release(ptr, value) __atomic_store_n(ptr, value, __ATOMIC_RELEASE)
