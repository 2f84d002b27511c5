/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Copies a block and computes its CRC-16/T10-DIF with AVX-512; ISA-L's copying kernel is only 128
 * bits wide. A table holds a power of x for each 8-byte word of a block, so the CRC is the sum of
 * the products of the words and their powers.
 *
 * Include this header in one file only.
 */
#pragma once

#include <immintrin.h>
#include <stddef.h>

#include "arch_cpu.h"

/* Callers of arch_crc16_copy_block() need this attribute. */
#define ARCH_CRC16_TARGET __attribute__((target("pclmul,avx512bw,vpclmulqdq")))

/* A block's length is a multiple of the step, and at most the maximum. */
constexpr size_t ARCH_CRC16_BYTES_STEP = 64;
constexpr size_t ARCH_CRC16_BYTES_MAX = 4096;

constexpr uint32_t POLYNOMIAL = 0x18bb7;
constexpr size_t WORDS_MAX = ARCH_CRC16_BYTES_MAX / sizeof(uint64_t);

/* The power of x for each word; the last word's is x^16. */
alignas(ARCH_CRC16_BYTES_STEP) static uint64_t weights[WORDS_MAX];
static uint64_t barrett; /* x^80 divided by the polynomial, without the x^64 term */

/* Multiplies `*power` by x^64 modulo the polynomial, and returns the quotient. */
static uint64_t crc16_shift_by_word(uint32_t *power)
{
	uint64_t quotient = 0;

	for (int bit = 0; bit < 64; bit++) {
		quotient = quotient << 1 | *power >> 15;
		*power = *power << 1 ^ (quotient & 1 ? POLYNOMIAL : 0);
	}
	return quotient;
}

/* Computes the tables. Returns whether this CPU supports arch_crc16_copy_block(). */
static bool arch_crc16_init(void)
{
	uint32_t power = (uint16_t)POLYNOMIAL;

	barrett = crc16_shift_by_word(&(uint32_t){ power });
	for (size_t word = WORDS_MAX; word--; crc16_shift_by_word(&power))
		weights[word] = power;
	__builtin_cpu_init();
	return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("vpclmulqdq");
}

static ARCH_CRC16_TARGET ARCH_INLINE uint16_t crc16_reduce(__m512i sums)
{
	const __m128i constants = _mm_set_epi64x(POLYNOMIAL, (int64_t)barrett);
	__m256i halves = _mm512_castsi512_si256(sums) ^ _mm512_extracti64x4_epi64(sums, 1);
	__m128i sum = _mm256_castsi256_si128(halves) ^ _mm256_extracti128_si256(halves, 1);
	__m128i quotient = _mm_srli_si128(sum, 2);

	quotient ^= _mm_srli_si128(_mm_clmulepi64_si128(quotient, constants, 0x00), 8);
	return (uint16_t)_mm_cvtsi128_si32(sum ^ _mm_clmulepi64_si128(quotient, constants, 0x10));
}

static ARCH_CRC16_TARGET ARCH_INLINE uint16_t arch_crc16_copy_block(uint8_t *dst,
								    const uint8_t *src,
								    uint32_t len)
{
	const __m512i big_endian =
		_mm512_broadcast_i32x4(_mm_set_epi64x(0x08090a0b0c0d0e0f, 0x0001020304050607));
	const uint8_t *weight = (const uint8_t *)(weights + WORDS_MAX) - len;
	__m512i sums = { 0 };

#pragma GCC unroll 8
	for (size_t offset = 0; offset < len; offset += ARCH_CRC16_BYTES_STEP) {
		__m512i words = _mm512_loadu_si512(src + offset);
		__m512i multipliers = _mm512_load_si512(weight + offset);

		_mm512_storeu_si512(dst + offset, words);
		words = _mm512_shuffle_epi8(words, big_endian);
		sums ^= _mm512_clmulepi64_epi128(words, multipliers, 0x00) ^
			_mm512_clmulepi64_epi128(words, multipliers, 0x11);
	}
	return crc16_reduce(sums);
}
