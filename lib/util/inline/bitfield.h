/* SPDX-License-Identifier: BSD-3-Clause */
/* Bit fields, each defined by its mask alone, and serial number arithmetic. */
#pragma once

#include <stdint.h>

#define BIT(n) (UINT64_C(1) << (n))
#define BITS(high, low) ((UINT64_MAX >> (63 - (high))) & (UINT64_MAX << (low)))

/* A zero `mask` denotes an absent field: field_get() and field_prep() return 0 for it. */
static inline unsigned int mask_to_shift(uint64_t mask)
{
	return mask ? (unsigned int)__builtin_ctzll(mask) : 0;
}

static inline uint64_t field_get(uint64_t mask, uint64_t word)
{
	return (word & mask) >> mask_to_shift(mask);
}

static inline uint64_t field_prep(uint64_t mask, uint64_t value)
{
	return (value << mask_to_shift(mask)) & mask;
}

/* Returns whether `a` precedes `b` modulo 2^32. */
static inline bool serial_is_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}
