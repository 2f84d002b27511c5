/* SPDX-License-Identifier: BSD-3-Clause */
#include "mkey_pool.h"

#include <stdlib.h>

/* A salt advances by random steps, so small that it wraps only after this many. */
constexpr uint32_t MIN_SALT_PERIOD = 128;

/* Returns a cryptographically random number below `limit`. */
static uint32_t mkey_pool_get_random(struct mkey_pool *pool, uint32_t limit)
{
	/* In batches, since glibc makes a system call each time. */
	if (pool->random_count == 0) {
		arc4random_buf(pool->random_words, sizeof(pool->random_words));
		pool->random_count = RTE_DIM(pool->random_words);
	}
	return (uint32_t)((uint64_t)pool->random_words[--pool->random_count] * limit >> 32);
}

/* An eighth stays available, which bounds the probes and leaves the next index a wide choice. */
uint32_t mkey_pool_get_required_size(const struct mkey_pool *pool)
{
	return pool->live_count + 2 * MKEY_QUARANTINE_SIZE < pool->size - pool->size / 8
		       ? pool->size
		       : 2 * pool->size + MKEY_FIRST_CLASS_SIZE;
}

uint32_t mkey_pool_alloc_index(struct mkey_pool *pool)
{
	uint32_t index;

	do
		index = mkey_pool_get_random(pool, pool->size);
	while (pool->busy[index / 64] & BIT(index % 64));
	store_relaxed(&pool->busy[index / 64], pool->busy[index / 64] | BIT(index % 64));
	pool->live_count++;
	return index;
}

void mkey_pool_free_index(struct mkey_pool *pool, uint32_t index)
{
	uint32_t *oldest = &pool->quarantine[pool->free_count % MKEY_QUARANTINE_SIZE];
	uint64_t *word = &pool->busy[*oldest / 64];

	if (pool->free_count++ >= MKEY_QUARANTINE_SIZE)
		store_relaxed(word, *word & ~BIT(*oldest % 64));
	*oldest = index;
	pool->live_count--;
}

uint32_t mkey_pool_find_busy(const struct mkey_pool *pool, uint32_t index)
{
	for (; index < pool->size; index = RTE_ALIGN_FLOOR(index, 64) + 64) {
		const uint64_t bits = load_relaxed(&pool->busy[index / 64]) >> index % 64;

		if (bits)
			return index + mask_to_shift(bits);
	}
	return pool->size;
}

uint32_t mkey_pool_make_key(struct mkey_pool *pool, uint32_t index, uint32_t last_key)
{
	const uint32_t position = index + MKEY_FIRST_CLASS_SIZE;
	const uint32_t salt_bits = MKEY_CLASS_SHIFT + 1 - rte_fls_u32(position);
	const uint32_t salt_count = 1U << salt_bits;
	const uint32_t salt =
		last_key ? last_key + 1 + mkey_pool_get_random(pool, salt_count / MIN_SALT_PERIOD)
			 : mkey_pool_get_random(pool, salt_count);

	return (MKEY_SALT_BITS_BASE - salt_bits) << MKEY_CLASS_SHIFT |
	       (position << salt_bits) % MKEY_CLASS_UNIT | salt % salt_count;
}
