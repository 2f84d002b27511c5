/* SPDX-License-Identifier: BSD-3-Clause */
#include "fault_guard.h"

#include <string.h>

#include "sigchain.h"

thread_local struct fault_guard_thread fault_guard_thread [[gnu::tls_model("initial-exec")]];

/* The linker concatenates the entries and defines these bounds. */
extern const struct fault_guard_fixup __start_guard_fixups[] __attribute__((visibility("hidden")));
extern const struct fault_guard_fixup __stop_guard_fixups[] __attribute__((visibility("hidden")));

/* The signal fences keep the accesses of `statement` between the two stores to `jmp_buf`. */
#define GUARDED(statement)                                                                         \
	do {                                                                                       \
		void *buffer[5];                                                                   \
		if (__builtin_setjmp(buffer)) {                                                    \
			fault_guard_thread.jmp_buf = nullptr;                                      \
			return false;                                                              \
		}                                                                                  \
		fault_guard_thread.jmp_buf = buffer;                                               \
		__atomic_signal_fence(__ATOMIC_SEQ_CST);                                           \
		statement;                                                                         \
		__atomic_signal_fence(__ATOMIC_SEQ_CST);                                           \
		fault_guard_thread.jmp_buf = nullptr;                                              \
	} while (0)

bool fault_guard_call(bool (*body)(void *arg), void *arg)
{
	bool result;

	GUARDED(result = body(arg));
	return result;
}

bool fault_guard_memcpy(uint8_t *dst, const uint8_t *src, size_t len)
{
	GUARDED(memcpy(dst, src, len));
	return true;
}

bool fault_guard_word_copy_in(uint8_t *dst, const uint8_t *src, size_t len)
{
	GUARDED(word_copy_in(dst, src, len));
	return true;
}

bool fault_guard_word_copy_to_packet(uint8_t *dst, const uint8_t *src, size_t len)
{
	GUARDED(word_copy_to_packet(dst, src, len));
	return true;
}

/* Entered by a return from the signal handler, so that the kernel restores the signal mask. */
ARCH_REALIGN_STACK static void fault_guard_abort_call(void)
{
	__builtin_longjmp(fault_guard_thread.jmp_buf, 1);
}

static uintptr_t fault_guard_resolve_offset(const int32_t *field)
{
	return (uintptr_t)field + *field;
}

static bool fault_guard_recover(ucontext_t *context)
{
	uintptr_t *pc = arch_get_program_counter(context);

	for (const struct fault_guard_fixup *fixup = __start_guard_fixups;
	     fixup < __stop_guard_fixups; fixup++) {
		if (*pc >= fault_guard_resolve_offset(&fixup->begin) &&
		    *pc < fault_guard_resolve_offset(&fixup->end)) {
			*pc = fault_guard_resolve_offset(&fixup->resume);
			return true;
		}
	}
	if (fault_guard_thread.jmp_buf)
		*pc = (uintptr_t)fault_guard_abort_call;
	return fault_guard_thread.jmp_buf;
}

void fault_guard_install(void)
{
	rdmanic_private_claim_signals(fault_guard_recover);
}

void fault_guard_renew(uint64_t tsc)
{
	fault_guard_install();
	fault_guard_thread.checked_tsc = tsc;
}
