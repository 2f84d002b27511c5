/* SPDX-License-Identifier: BSD-3-Clause */
#include "word_copy.h"

#include <string.h>

#include "arch_word_copy.h"

/* Like an adapter's DMA, these accesses are synchronized by means that TSan cannot see. */
#define UNSANITIZED [[gnu::no_sanitize("thread")]]

constexpr size_t LINE_BYTES = 64;
constexpr size_t UNROLLED_BYTES = 2 * LINE_BYTES;
constexpr size_t BOUNCE_BYTES = 16384;

/* Volatile, so that the compiler neither splits, merges, repeats nor reorders the accesses. */
#define MOVE_AS(type) *(volatile type *)(dst + offset) = *(const volatile type *)(src + offset)

typedef uint16_t unit2_t __attribute__((aligned(1)));
typedef uint32_t unit4_t __attribute__((aligned(1)));
typedef uint64_t unit8_t __attribute__((aligned(1)));
typedef uint64_t unit16_t __attribute__((vector_size(16), aligned(1)));
typedef uint64_t unit32_t __attribute__((vector_size(32), aligned(1)));
typedef uint64_t unit64_t __attribute__((vector_size(64), aligned(1)));

struct copy {
	uint8_t *dst;
	const uint8_t *src;
	size_t len;
	size_t vector_bytes; /* a compile-time constant */
};

static __rte_always_inline void word_copy_advance(struct copy *copy, size_t bytes)
{
	copy->dst += bytes;
	copy->src += bytes;
	copy->len -= bytes;
}

/* If `condition` holds, moves `bytes`, a constant power of two, with the fewest accesses. */
static __rte_always_inline void word_copy_move_if(bool condition, struct copy *copy, size_t bytes)
{
	const size_t unit_bytes = RTE_MIN(bytes, copy->vector_bytes);
	const uint8_t *src = copy->src;
	uint8_t *dst = copy->dst;

	if (!condition)
		return;
#pragma GCC unroll 8
	for (size_t offset = 0; offset < bytes; offset += unit_bytes) {
		if (unit_bytes == 64)
			MOVE_AS(unit64_t);
		else if (unit_bytes == 32)
			MOVE_AS(unit32_t);
		else if (unit_bytes == 16)
			MOVE_AS(unit16_t);
		else if (unit_bytes == 8)
			MOVE_AS(unit8_t);
		else if (unit_bytes == 4)
			MOVE_AS(unit4_t);
		else if (unit_bytes == 2)
			MOVE_AS(unit2_t);
		else
			MOVE_AS(uint8_t);
	}
	word_copy_advance(copy, bytes);
}

/* Moves `bytes`, a multiple of 8 below UNROLLED_BYTES. */
static __rte_always_inline void word_copy_move_short(struct copy *copy, size_t bytes)
{
	word_copy_move_if(bytes & 64, copy, 64);
	word_copy_move_if(bytes & 32, copy, 32);
	word_copy_move_if(bytes & 16, copy, 16);
	word_copy_move_if(bytes & 8, copy, 8);
}

/* Moves all but the last 1 to 8 bytes. */
static __rte_always_inline void word_copy_move_leading(struct copy *copy, bool allows_string)
{
	if (copy->len > 2 * UNROLLED_BYTES)
		word_copy_move_short(copy, -(uintptr_t)copy->dst & (LINE_BYTES - WORD_BYTES));
	if (allows_string && copy->len >= ARCH_STRING_COPY_MIN_BYTES) {
		const size_t bytes = (copy->len - 1) & -LINE_BYTES;

		arch_copy_string(copy->dst, copy->src, bytes / WORD_BYTES);
		word_copy_advance(copy, bytes);
	}
	while (copy->len > UNROLLED_BYTES)
		word_copy_move_if(true, copy, UNROLLED_BYTES);
	word_copy_move_short(copy, copy->len - 1);
}

/* `word_offset` is that of the side whose words must not tear. */
static __rte_always_inline void word_copy_run(struct copy *copy, size_t word_offset,
					      bool allows_string)
{
	if (unlikely(word_offset)) {
		const size_t end = word_offset + copy->len;

		/* A unit that is too long leaves an address that is aligned for all shorter ones.
		 */
		word_copy_move_if((end - copy->len) & 1 && copy->len >= 1, copy, 1);
		arch_order_stores();
		word_copy_move_if((end - copy->len) & 2 && copy->len >= 2, copy, 2);
		arch_order_stores();
		word_copy_move_if((end - copy->len) & 4 && copy->len >= 4, copy, 4);
	}
	if (copy->len > WORD_BYTES)
		word_copy_move_leading(copy, allows_string);
	arch_order_stores();
	if (likely(copy->len == WORD_BYTES)) {
		word_copy_move_if(true, copy, WORD_BYTES);
		return;
	}
	word_copy_move_if(copy->len & 4, copy, 4);
	arch_order_stores();
	word_copy_move_if(copy->len & 2, copy, 2);
	arch_order_stores();
	word_copy_move_if(copy->len & 1, copy, 1);
}

#define DEFINE_KERNEL(vector_bytes, attributes, is_supported)                                      \
	attributes UNSANITIZED [[gnu::noinline]] static void word_copy_kernel_##vector_bytes(      \
		uint8_t *dst, const uint8_t *src, size_t len, size_t word_offset,                  \
		bool allows_string)                                                                \
	{                                                                                          \
		word_copy_run(&(struct copy){ dst, src, len, vector_bytes }, word_offset,          \
			      allows_string);                                                      \
	}

#define CALL_KERNEL(vector_bytes, attributes, is_supported)                                        \
	if (is_supported) {                                                                        \
		word_copy_kernel_##vector_bytes(dst, src, len, word_offset, allows_string);        \
		return;                                                                            \
	}

ARCH_VECTOR_WIDTHS(DEFINE_KERNEL)

static __rte_always_inline void word_copy_dispatch(uint8_t *dst, const uint8_t *src, size_t len,
						   size_t word_offset, bool allows_string)
{
	ARCH_VECTOR_WIDTHS(CALL_KERNEL)
}

void word_copy_in(uint8_t *dst, const uint8_t *src, size_t len)
{
	word_copy_dispatch(dst, src, len, word_get_offset(dst), true);
}

void word_copy_out(uint8_t *dst, const uint8_t *src, size_t len)
{
	word_copy_dispatch(dst, src, len, word_get_offset(src), false);
}

void word_copy_aligned(uint8_t *dst, const uint8_t *src, size_t len)
{
	word_copy_dispatch(dst, src, len, 0, false);
}

/*
 * A string instruction is fast only to an aligned destination, which here would split the source's
 * words. So the words are first loaded into this core's cache.
 */
static __rte_noinline void word_copy_through_bounce_buffer(uint8_t *dst, const uint8_t *src,
							   size_t len)
{
	alignas(LINE_BYTES) uint8_t buffer[BOUNCE_BYTES + WORD_BYTES];

	for (size_t done = 0, segment_len; done < len; done += segment_len) {
		uint8_t *bounce = buffer + word_get_offset(src + done);

		segment_len = RTE_MIN(len - done, sizeof(buffer) - word_get_offset(src + done));
		word_copy_out(bounce, src + done, segment_len);
		memcpy(dst + done, bounce, segment_len);
	}
}

void word_copy_to_packet(uint8_t *dst, const uint8_t *src, size_t len)
{
	if (len < ARCH_STRING_COPY_MIN_BYTES || word_get_offset(dst) == word_get_offset(src))
		word_copy_dispatch(dst, src, len, word_get_offset(src), true);
	else
		word_copy_through_bounce_buffer(dst, src, len);
}
