/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The layout of keys, and the choice of unpredictable ones.
 *
 *     | class: 4 bits | offset: 11 + class bits | salt: 17 - class bits |
 *
 * Each class, from 1 up, is a run of the table's entries that is twice as long as the one before.
 * So the table stays dense, a key gives its entry's index with no memory access, and every bit
 * below the class can be random. The salt's low 8 bits are the tag, which requests may change.
 */
#pragma once

#include "bits.h"

constexpr uint32_t MKEY_CLASS_SHIFT = 28;
constexpr uint32_t MKEY_CLASS_UNIT = 1U << MKEY_CLASS_SHIFT;
constexpr uint32_t MKEY_SALT_BITS_BASE = 17;
constexpr uint32_t MKEY_FIRST_CLASS_SIZE = 1 << 12;
/* Classes 1 to 9; a later one would have no space for the tag. */
constexpr uint32_t MKEY_POOL_MAX_SIZE = (1 << 21) - MKEY_FIRST_CLASS_SIZE;
/* An index is reused only after this many others have been freed. */
constexpr uint32_t MKEY_QUARANTINE_SIZE = 1024;

/* Zero-initialized means empty. Not thread-safe. */
struct mkey_pool {
	uint32_t size; /* the number of indexes in the classes that are open */
	uint32_t live_count;
	uint64_t free_count; /* since the start */
	uint32_t random_count;
	uint32_t random_words[256];
	uint32_t quarantine[MKEY_QUARANTINE_SIZE];
	uint64_t busy[MKEY_POOL_MAX_SIZE / 64]; /* a bit for each live or quarantined index */
};

/* Returns at least MKEY_POOL_MAX_SIZE for a key of no valid class, such as 0 or all ones. */
static inline uint32_t mkey_get_index(uint32_t key)
{
	const uint32_t salt_bits = (MKEY_SALT_BITS_BASE - (key >> MKEY_CLASS_SHIFT)) % 32;

	return ((key % MKEY_CLASS_UNIT | MKEY_CLASS_UNIT) >> salt_bits) - MKEY_FIRST_CLASS_SIZE;
}

/* Returns the size that the pool needs before the next mkey_pool_alloc_index(). */
uint32_t mkey_pool_get_required_size(const struct mkey_pool *pool);

uint32_t mkey_pool_alloc_index(struct mkey_pool *pool);
void mkey_pool_free_index(struct mkey_pool *pool, uint32_t index);

/* Returns the first live or quarantined index that is at least `index`, or else the pool's size. */
uint32_t mkey_pool_find_busy(const struct mkey_pool *pool, uint32_t index);

/* Returns a new key for `index`. `last_key` is its previous one, or 0. */
uint32_t mkey_pool_make_key(struct mkey_pool *pool, uint32_t index, uint32_t last_key);
