/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the CRC-32 kernels of every architecture share. A `crc` is the raw register of Ethernet's
 * CRC-32, with no initial or final inversion. Polynomials are bit-reflected: bit 31 is the
 * coefficient of x^0, and bit 0 that of x^31.
 */
#pragma once

#include <stdint.h>

constexpr uint32_t CRC32_POLYNOMIAL = 0xedb88320;
constexpr uint32_t CRC32_ONE = 0x80000000;

/* Returns `crc` after `len` bytes, at least 8. `ones` is ORed into the first 8, little-endian. */
typedef uint32_t crc32_fn(uint32_t crc, const uint8_t *data, uint32_t len, uint64_t ones);

/* Copies `len` bytes to `dst`, which does not overlap `src`, and returns `crc` after them. */
typedef uint32_t crc32_copy_fn(uint32_t crc, uint8_t *dst, const uint8_t *src, uint32_t len);

struct crc32_method {
	const char *name;
	crc32_fn *update;
	crc32_copy_fn *copy;
};

/* Returns `a` times x^`exponent` modulo the polynomial, in abs(`exponent`) steps. */
static inline uint32_t crc32_shift(uint32_t a, int exponent)
{
	for (; exponent > 0; exponent--)
		a = a >> 1 ^ (a & 1 ? CRC32_POLYNOMIAL : 0);
	for (; exponent < 0; exponent++)
		a = a & CRC32_ONE ? (a ^ CRC32_POLYNOMIAL) << 1 | 1 : a << 1;
	return a;
}
