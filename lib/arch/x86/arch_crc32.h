/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * CRC-32 by folding with carry-less multiplication: a 16-byte block is advanced by multiplying each
 * half by a power of x, and is XORed with the block at its new position. ISA-L is tuned for long
 * buffers, whereas most packets are short, and it has no kernel for 256-bit VPCLMULQDQ.
 *
 * Include this header in one file only.
 */
#pragma once

#include <immintrin.h>
#include <stddef.h>
#include <string.h>

#include "arch_cpu.h"
#include "crc32_math.h"

/* The including file defines them. They serve the lengths that no kernel here is faster for. */
static crc32_fn crc32_update_portable;
static crc32_copy_fn crc32_copy_portable;

#define TARGET_128 __attribute__((target("pclmul,sse4.1")))
#define TARGET_256 __attribute__((target("pclmul,avx2,vpclmulqdq")))
#define TARGET_512 __attribute__((target("pclmul,avx2,avx512f,vpclmulqdq")))

constexpr uint16_t BLOCK_BYTES = 16;
constexpr uint16_t STREAM_COUNT = 4; /* independent sums, to hide the latency of PCLMULQDQ */
constexpr uint16_t BLOCKS_MAX = STREAM_COUNT * 4;
constexpr uint16_t KERNEL_128_BYTES_MAX = 256; /* ISA-L is faster above this length */

static __m128i fold_multipliers[BLOCKS_MAX + 1]; /* indexed by the distance in blocks */
static __m128i reduce_multiplier;
static __m128i barrett; /* x^95 divided by the polynomial, and the polynomial */

static void arch_crc32_init(void)
{
	/* A carry-less product of reflected operands has an extra factor of x^33. */
	uint32_t power = crc32_shift(CRC32_ONE, -33);
	uint32_t remainder = 1;
	uint64_t quotient = 0;

	for (int blocks = 0; blocks <= BLOCKS_MAX; blocks++) {
		fold_multipliers[blocks] = _mm_set_epi64x(power, crc32_shift(power, 64));
		power = crc32_shift(power, BLOCK_BYTES * 8);
	}
	reduce_multiplier = _mm_set_epi64x(0, crc32_shift(CRC32_ONE, 95));
	for (int bit = 0; bit < 64; bit++, remainder = crc32_shift(remainder, 1))
		quotient |= (uint64_t)(remainder & 1) << bit;
	barrett = _mm_set_epi64x((int64_t)CRC32_POLYNOMIAL << 1 | 1, (int64_t)quotient);
}

static TARGET_128 ARCH_INLINE __m128i crc32_load_128(const uint8_t *pos)
{
	return _mm_loadu_si128((const __m128i *)pos);
}

static TARGET_128 ARCH_INLINE __m128i crc32_fold_128(__m128i sum, __m128i multiplier,
						     __m128i addend)
{
	return _mm_clmulepi64_si128(sum, multiplier, 0x00) ^
	       _mm_clmulepi64_si128(sum, multiplier, 0x11) ^ addend;
}

static TARGET_128 ARCH_INLINE __m128i crc32_load_first_block(uint32_t crc, const uint8_t *data,
							     uint64_t ones)
{
	return (crc32_load_128(data) | _mm_cvtsi64_si128((int64_t)ones)) ^
	       _mm_cvtsi32_si128((int)crc);
}

/* `sum` is the fold of all bytes before `pos`, of which there are at least BLOCK_BYTES. */
static TARGET_128 ARCH_INLINE uint32_t crc32_finish(__m128i sum, const uint8_t *pos,
						    const uint8_t *end)
{
	/* PSHUFB masks that shift by any number of bytes. A negative entry produces a zero. */
	static const int8_t shifts[3 * BLOCK_BYTES] = {
		-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
		0,  1,	2,  3,	4,  5,	6,  7,	8,  9,	10, 11, 12, 13, 14, 15,
		-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
	};
	__m128i quotient;

	for (; end - pos >= BLOCK_BYTES; pos += BLOCK_BYTES)
		sum = crc32_fold_128(sum, fold_multipliers[1], crc32_load_128(pos));
	if (pos < end) {
		/* Splits `sum` and the remaining bytes into a partial block and a full one. */
		__m128i shift_left = crc32_load_128((const uint8_t *)shifts + (end - pos));
		__m128i shift_right =
			crc32_load_128((const uint8_t *)shifts + BLOCK_BYTES + (end - pos));
		__m128i last = _mm_blendv_epi8(_mm_shuffle_epi8(sum, shift_right),
					       crc32_load_128(end - BLOCK_BYTES), shift_right);

		sum = crc32_fold_128(_mm_shuffle_epi8(sum, shift_left), fold_multipliers[1], last);
	}
	sum = _mm_clmulepi64_si128(sum, reduce_multiplier, 0x00) ^ _mm_srli_si128(sum, 8);
	quotient = _mm_clmulepi64_si128(sum, barrett, 0x00);
	return (uint32_t)_mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, barrett, 0x10), 2);
}

static TARGET_128 uint32_t crc32_update_128(uint32_t crc, const uint8_t *data, uint32_t len,
					    uint64_t ones)
{
	if (len < BLOCK_BYTES || len > KERNEL_128_BYTES_MAX)
		return crc32_update_portable(crc, data, len, ones);
	return crc32_finish(crc32_load_first_block(crc, data, ones), data + BLOCK_BYTES,
			    data + len);
}

static TARGET_128 uint32_t crc32_copy_128(uint32_t crc, uint8_t *dst, const uint8_t *src,
					  uint32_t len)
{
	if (len < BLOCK_BYTES)
		return crc32_copy_portable(crc, dst, src, len);
	memcpy(dst, src, len);
	return crc32_update_128(crc, src, len, 0);
}

#define BROADCAST_256 _mm256_broadcastsi128_si256
#define BROADCAST_512 _mm512_broadcast_i32x4

/* Defines the kernels for vectors of `bits` bits. The 128-bit ones handle less than one vector. */
#define DEFINE_KERNELS(TARGET, bits)                                                               \
	/* Loads the vector at `offset`, and stores it at that offset of `dst` unless that is      \
	 * null. */                                                                                \
	static TARGET ARCH_INLINE __m##bits##i crc32_move_##bits(uint8_t *dst, const uint8_t *src, \
								 size_t offset)                    \
	{                                                                                          \
		const __m##bits##i vector =                                                        \
			_mm##bits##_loadu_si##bits((const void *)(src + offset));                  \
                                                                                                   \
		if (dst)                                                                           \
			_mm##bits##_storeu_si##bits((void *)(dst + offset), vector);               \
		return vector;                                                                     \
	}                                                                                          \
                                                                                                   \
	static TARGET ARCH_INLINE __m##bits##i crc32_fold_##bits(__m##bits##i sum, int vectors,    \
								 __m##bits##i addend)              \
	{                                                                                          \
		__m##bits##i multiplier =                                                          \
			BROADCAST_##bits(fold_multipliers[vectors * sizeof(sum) / BLOCK_BYTES]);   \
                                                                                                   \
		return _mm##bits##_clmulepi64_epi128(sum, multiplier, 0x00) ^                      \
		       _mm##bits##_clmulepi64_epi128(sum, multiplier, 0x11) ^ addend;              \
	}                                                                                          \
                                                                                                   \
	static TARGET ARCH_INLINE uint32_t crc32_process_##bits(                                   \
		uint32_t crc, uint8_t *dst, const uint8_t *src, size_t len, uint64_t ones)         \
	{                                                                                          \
		const size_t size = (bits) / 8;                                                    \
		size_t offset = size;                                                              \
		__m##bits##i sum =                                                                 \
			(crc32_move_##bits(dst, src, 0) | (__m##bits##i){ (int64_t)ones }) ^       \
			(__m##bits##i) { crc };                                                    \
                                                                                                   \
		if (len >= STREAM_COUNT * size) {                                                  \
			__m##bits##i second = crc32_move_##bits(dst, src, size);                   \
			__m##bits##i third = crc32_move_##bits(dst, src, 2 * size);                \
			__m##bits##i fourth = crc32_move_##bits(dst, src, 3 * size);               \
                                                                                                   \
			for (offset += 3 * size; offset + STREAM_COUNT * size <= len;              \
			     offset += STREAM_COUNT * size) {                                      \
				sum = crc32_fold_##bits(sum, STREAM_COUNT,                         \
							crc32_move_##bits(dst, src, offset));      \
				second = crc32_fold_##bits(                                        \
					second, STREAM_COUNT,                                      \
					crc32_move_##bits(dst, src, offset + size));               \
				third = crc32_fold_##bits(                                         \
					third, STREAM_COUNT,                                       \
					crc32_move_##bits(dst, src, offset + 2 * size));           \
				fourth = crc32_fold_##bits(                                        \
					fourth, STREAM_COUNT,                                      \
					crc32_move_##bits(dst, src, offset + 3 * size));           \
			}                                                                          \
			sum = crc32_fold_##bits(                                                   \
				sum, 3,                                                            \
				crc32_fold_##bits(second, 2,                                       \
						  crc32_fold_##bits(third, 1, fourth)));           \
		}                                                                                  \
		for (; offset + size <= len; offset += size)                                       \
			sum = crc32_fold_##bits(sum, 1, crc32_move_##bits(dst, src, offset));      \
		crc32_move_##bits(dst, src, len - size);                                           \
		return crc32_finish(crc32_narrow_##bits(sum), src + offset, src + len);            \
	}                                                                                          \
                                                                                                   \
	static TARGET uint32_t crc32_update_##bits(uint32_t crc, const uint8_t *data,              \
						   uint32_t len, uint64_t ones)                    \
	{                                                                                          \
		return len < (bits) / 8 ? crc32_update_128(crc, data, len, ones)                   \
					: crc32_process_##bits(crc, nullptr, data, len, ones);     \
	}                                                                                          \
                                                                                                   \
	[[gnu::nonnull]] static TARGET uint32_t crc32_copy_##bits(                                 \
		uint32_t crc, uint8_t *dst, const uint8_t *src, uint32_t len)                      \
	{                                                                                          \
		return len < (bits) / 8 ? crc32_copy_128(crc, dst, src, len)                       \
					: crc32_process_##bits(crc, dst, src, len, 0);             \
	}

static TARGET_256 ARCH_INLINE __m128i crc32_narrow_256(__m256i sum)
{
	return crc32_fold_128(_mm256_castsi256_si128(sum), fold_multipliers[1],
			      _mm256_extracti128_si256(sum, 1));
}

DEFINE_KERNELS(TARGET_256, 256)

static TARGET_512 ARCH_INLINE __m128i crc32_narrow_512(__m512i sum)
{
	return crc32_narrow_256(
		crc32_fold_256(_mm512_castsi512_si256(sum), 1, _mm512_extracti64x4_epi64(sum, 1)));
}

DEFINE_KERNELS(TARGET_512, 512)

/* Stores up to 3 kernels that this CPU supports, the fastest last. Returns their number. */
static size_t arch_crc32_list_methods(struct crc32_method *methods)
{
	size_t count = 0;

	__builtin_cpu_init();
	if (!__builtin_cpu_supports("pclmul"))
		return count;
	methods[count++] = (struct crc32_method){ "128-bit", crc32_update_128, crc32_copy_128 };
	if (!__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2"))
		return count;
	methods[count++] = (struct crc32_method){ "256-bit", crc32_update_256, crc32_copy_256 };
	if (__builtin_cpu_supports("avx512f"))
		methods[count++] =
			(struct crc32_method){ "512-bit", crc32_update_512, crc32_copy_512 };
	return count;
}
