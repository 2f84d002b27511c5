/* SPDX-License-Identifier: BSD-3-Clause */
/* The x86 cycle counter and memory barriers. */
#pragma once

#include <stdint.h>

#define ARCH_INLINE inline __attribute__((always_inline))

/* Returns the time-stamp counter. The read is not ordered with other instructions. */
static inline uint64_t arch_read_cycles(void)
{
	return __builtin_ia32_rdtsc();
}

/* Orders earlier loads before later loads. x86 does so itself, which leaves the compiler. */
static ARCH_INLINE void arch_order_loads(void)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Orders earlier stores before later loads. A locked instruction is faster than MFENCE. */
static inline void full_barrier(void)
{
	__asm__ volatile("lock orl $0, -128(%%rsp)" ::: "memory", "cc");
}
