/* SPDX-License-Identifier: BSD-3-Clause */
/* Test data: each word is a function of a seed and of the word's index. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t pattern_get_word(uint64_t seed, uint64_t index);

/* Writes the pattern to `data` at offsets [start, end). `start` must be a multiple of 8. */
void pattern_fill(uint8_t *data, size_t start, size_t end, uint64_t seed);

/* Loads every byte of `data`, as a program that uses a message would. Returns their checksum. */
uint64_t pattern_read_bytes(const uint8_t *data, size_t length);

/* Returns the offset of the first byte that pattern_fill() would change, or `end`. */
size_t pattern_find_mismatch(const uint8_t *data, size_t start, size_t end, uint64_t seed);
