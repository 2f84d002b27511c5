/* SPDX-License-Identifier: BSD-3-Clause */
/* The x86 part of the fault guard: copies of up to 64 bytes, and the signal context. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

#include "arch_cpu.h"

constexpr size_t ARCH_INLINE_COPY_MIN_BYTES = 4;
constexpr size_t ARCH_INLINE_COPY_MAX_BYTES = 64;

/* For a function that is entered by a return from a signal handler, at any stack alignment. */
#define ARCH_REALIGN_STACK __attribute__((force_align_arg_pointer))

static inline uintptr_t *arch_get_program_counter(ucontext_t *context)
{
	return (uintptr_t *)&context->uc_mcontext.gregs[REG_RIP];
}

/*
 * An exception table entry: a fault from `begin` up to `end` continues at `resume`. Each field is
 * an offset from its own address. A function call would cost more than a short copy, whereas an
 * entry costs nothing until a fault.
 */
struct fault_guard_fixup {
	int32_t begin;
	int32_t end;
	int32_t resume;
};

#define GUARD_WITH_FIXUP(instructions)                                                             \
	"1:\n" instructions "\n2:\n"                                                               \
	".pushsection guard_fixups, \"aR\"\n"                                                      \
	".balign 4\n"                                                                              \
	".long 1b - ., 2b - ., %l[fault] - .\n"                                                    \
	".popsection"

/* Copies one register, at `offset` from the start (HEAD) or from the end (TAIL) of the buffers. */
#define GUARD_HEAD(mov, offset) #mov " " #offset "(%1), %%xmm7\n" #mov " %%xmm7, " #offset "(%0)\n"
#define GUARD_TAIL(mov, offset)                                                                    \
	#mov " " #offset "(%1,%2), %%xmm7\n" #mov " %%xmm7, " #offset "(%0,%2)\n"
#define GUARD_COPY(moves)                                                                          \
	__asm__ goto(GUARD_WITH_FIXUP(moves)::"r"(dst), "r"(src), "r"(len)                         \
		     : "xmm7", "memory"                                                            \
		     : fault)

/* Returns false on a fault. The moves overlap, at multiples of 8 bytes if `len` is one. */
static ARCH_INLINE bool arch_copy_inline(uint8_t *dst, const uint8_t *src, size_t len)
{
	if (len >= 32)
		GUARD_COPY(GUARD_HEAD(movups, 0) GUARD_HEAD(movups, 16) GUARD_TAIL(movups, -32)
				   GUARD_TAIL(movups, -16));
	else if (len >= 16)
		GUARD_COPY(GUARD_HEAD(movups, 0) GUARD_TAIL(movups, -16));
	else if (len >= 8)
		GUARD_COPY(GUARD_HEAD(movq, 0) GUARD_TAIL(movq, -8));
	else
		GUARD_COPY(GUARD_HEAD(movd, 0) GUARD_TAIL(movd, -4));
	return true;
fault:
	return false;
}

/*
 * Returns false on a fault. `dst` and `len` are multiples of 8. Each word is stored once, and the
 * last one last, since every x86 store is a release.
 */
static ARCH_INLINE bool arch_store_words_inline(uint8_t *dst, const uint8_t *src, size_t len)
{
	if (len == 64) {
		GUARD_COPY(GUARD_HEAD(movups, 0) GUARD_HEAD(movups, 16) GUARD_HEAD(movups, 32)
				   GUARD_HEAD(movq, 48) GUARD_HEAD(movq, 56));
		return true;
	}
	for (; len > 16; len -= 16, dst += 16, src += 16)
		GUARD_COPY(GUARD_HEAD(movups, 0));
	if (len == 16)
		GUARD_COPY(GUARD_HEAD(movq, 0));
	GUARD_COPY(GUARD_TAIL(movq, -8));
	return true;
fault:
	return false;
}
