/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Copies that a concurrent thread cannot see torn. On the side that is registered memory, each
 * naturally aligned word of 2, 4 or 8 bytes lies within one access, and no byte is accessed twice.
 * memcpy() promises neither. These functions do not catch faults.
 */
#pragma once

#include "bits.h"

constexpr uint32_t WORD_BYTES = sizeof(uint64_t);

static inline uint32_t word_get_offset(const void *address)
{
	return (uintptr_t)address % WORD_BYTES;
}

/* `dst` is registered memory. The word that holds its last byte is stored after all the others. */
void word_copy_in(uint8_t *dst, const uint8_t *src, size_t len);

/* `src` is registered memory, and `dst` stays in this core's cache. */
void word_copy_out(uint8_t *dst, const uint8_t *src, size_t len);

/* Whichever side is registered memory is aligned to a word, and `dst` stays in the cache. */
void word_copy_aligned(uint8_t *dst, const uint8_t *src, size_t len);

/* `src` is registered memory, and `dst` is a packet buffer, whose cache lines another core may
 * hold. */
void word_copy_to_packet(uint8_t *dst, const uint8_t *src, size_t len);
