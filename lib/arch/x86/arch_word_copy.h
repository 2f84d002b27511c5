/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The x86 part of word_copy.c. A vector move at an 8-byte boundary is split only at multiples of
 * 8 bytes, so it tears no word. Stores become visible in program order, except among those of one
 * string instruction.
 */
#pragma once

#include <stddef.h>

#include "arch_cpu.h"

/* From this length glibc's memcpy() uses a string instruction on processors with FSRM. */
constexpr size_t ARCH_STRING_COPY_MIN_BYTES = 2112;

/* X(vector_bytes, function attributes, whether the processor has them), widest first. The tuning
 * keeps GCC from splitting unaligned 32-byte moves. */
#define ARCH_VECTOR_WIDTHS(X)                                                                      \
	X(64, [[gnu::target("avx512f,tune=haswell")]], __builtin_cpu_supports("avx512f"))          \
	X(32, [[gnu::target("avx2,tune=haswell")]], __builtin_cpu_supports("avx2"))                \
	X(16, , true)

/*
 * Acquires whole destination cache lines without reading them. REP MOVSB would be atomic only for
 * single bytes.
 */
static ARCH_INLINE void arch_copy_string(uint8_t *dst, const uint8_t *src, size_t word_count)
{
	__asm__ volatile("rep movsq" : "+D"(dst), "+S"(src), "+c"(word_count)::"memory");
}

/* Orders earlier stores before later ones. */
static ARCH_INLINE void arch_order_stores(void)
{
	__atomic_signal_fence(__ATOMIC_RELEASE);
}
