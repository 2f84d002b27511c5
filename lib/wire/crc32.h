/* SPDX-License-Identifier: BSD-3-Clause */
/* Ethernet's CRC-32, in the conventions of crc32_math.h. */
#pragma once

#include "bits.h"
#include "crc32_math.h"

constexpr size_t CRC32_METHODS = 4;

/* The fastest method that this CPU supports. */
extern crc32_fn *crc32_update;
extern crc32_copy_fn *crc32_copy;

/* Stores the methods that this CPU supports, the fastest last. Returns their number. */
size_t crc32_list_methods(struct crc32_method methods[CRC32_METHODS]);

/* Returns `a` times `b` modulo the polynomial. */
uint32_t crc32_multiply(uint32_t a, uint32_t b);
