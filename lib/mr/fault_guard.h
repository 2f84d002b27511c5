/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fault guard. No memory is pinned, so registered memory can be unmapped, protected or
 * truncated while a lane accesses it. Each access has a recovery address, at which the SIGSEGV and
 * SIGBUS handler resumes it. Any other fault goes to the application's handler.
 */
#pragma once

#include "arch_fault_guard.h"
#include "word_copy.h"

constexpr int64_t FAULT_GUARD_RECHECK_CYCLES = 1 << 27; /* about 50 ms */

struct fault_guard_thread {
	void **jmp_buf;	      /* a __builtin_setjmp() buffer, during a guarded call */
	uint64_t checked_tsc; /* when the thread last checked the handlers and its mask */
};

/* Initial-exec, because the other models may allocate, which a signal handler must not. */
extern thread_local struct fault_guard_thread fault_guard_thread [[gnu::tls_model("initial-exec")]];

/* Installs the handlers, and unblocks their signals in the calling thread. */
void fault_guard_install(void);

void fault_guard_renew(uint64_t tsc);

/*
 * Each poll calls this. It covers a thread's first poll, and changes to the handlers or the mask
 * that bypass the interposers of sigchain.h.
 */
static inline void fault_guard_recheck(uint64_t tsc)
{
	if (unlikely((int64_t)(tsc - fault_guard_thread.checked_tsc) > FAULT_GUARD_RECHECK_CYCLES))
		fault_guard_renew(tsc);
}

/*
 * Returns the result of `body`, or false if it faults. A fault abandons `body`, so it must hold no
 * lock or other resource.
 */
[[nodiscard]] bool fault_guard_call(bool (*body)(void *arg), void *arg);

/* All the copies below return false on a fault. */
[[nodiscard]] bool fault_guard_memcpy(uint8_t *dst, const uint8_t *src, size_t len);
[[nodiscard]] bool fault_guard_word_copy_in(uint8_t *dst, const uint8_t *src, size_t len);
[[nodiscard]] bool fault_guard_word_copy_to_packet(uint8_t *dst, const uint8_t *src, size_t len);

/* For a source that the program does not change during the copy. */
static __rte_always_inline bool fault_guard_copy(uint8_t *dst, const uint8_t *src, size_t len)
{
	if (len >= ARCH_INLINE_COPY_MIN_BYTES && len <= ARCH_INLINE_COPY_MAX_BYTES)
		return arch_copy_inline(dst, src, len);
	return fault_guard_memcpy(dst, src, len);
}

static __rte_always_inline bool fault_guard_can_inline_words(const uint8_t *registered, size_t len)
{
	return len - 1 < ARCH_INLINE_COPY_MAX_BYTES &&
	       ((uintptr_t)registered | len) % WORD_BYTES == 0;
}

/* These two give the guarantees of word_copy.h, for `dst` and for `src`. */
static __rte_always_inline bool fault_guard_store_words(uint8_t *dst, const uint8_t *src,
							size_t len)
{
	return fault_guard_can_inline_words(dst, len) ? arch_store_words_inline(dst, src, len)
						      : fault_guard_word_copy_in(dst, src, len);
}

static __rte_always_inline bool fault_guard_load_words(uint8_t *dst, const uint8_t *src, size_t len)
{
	return fault_guard_can_inline_words(src, len)
		       ? arch_copy_inline(dst, src, len)
		       : fault_guard_word_copy_to_packet(dst, src, len);
}
