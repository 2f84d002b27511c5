/* SPDX-License-Identifier: BSD-3-Clause */
/* The CRC-16 of T10 protection information, computed while a block is copied. */
#pragma once

#include "bits.h"

constexpr uint16_t CRC16_BYTES_STEP = 64;
constexpr uint16_t CRC16_BYTES_MAX = 4096;

/* An array whose elements are `stride` bytes apart. */
struct strided_array {
	uint8_t *first;
	size_t stride;
};

static inline uint8_t *strided_array_get(struct strided_array array, size_t index)
{
	return array.first + index * array.stride;
}

/*
 * Copies `count` blocks and stores their CRCs in `crcs`. `len` is a multiple of CRC16_BYTES_STEP,
 * and at most CRC16_BYTES_MAX. No word tears in a block that is 8-byte aligned.
 */
void crc16_copy_blocks(struct strided_array dst, struct strided_array src, uint32_t len,
		       size_t count, uint16_t *crcs);
