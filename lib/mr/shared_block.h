/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory of rdmanic_mem_alloc(), which other lanes read in place.
 *
 * A block is a sealed memfd, which has no name. Its descriptor is passed only to connected peers
 * (lib/roce/reference.c), and lets them read but not write. A packet carries a struct buffer_ref in
 * place of its payload. The reference names a generation counter in the block's header and its
 * value, so the sender revokes it by incrementing the counter.
 */
#pragma once

#include "hash_table.h"
#include "mkey.h"

constexpr uint16_t REF_GENERATION_COUNT = 16384;
constexpr uint16_t BLOCK_GRANT_COUNT = 256;
constexpr int32_t REF_JUMP_BYTES = 2 << 20;
constexpr uint16_t REF_PREFETCH_BYTES = 4096;

struct shared_block_header {
	uint32_t generations[REF_GENERATION_COUNT];
};

struct shared_block {
	struct shared_block_header *header;
	uint8_t *data;
	size_t length;
	uint64_t id; /* random; 0 if the block has no descriptor, so that peers cannot map it */
	int fd;
	uint32_t mr_count;
	uint64_t grants[BLOCK_GRANT_COUNT]; /* by the peer's slot; see lib/roce/reference.h */
};

/* A reference to bytes of a block, in the format of a ring record. */
struct buffer_ref {
	uint64_t offset;
	uint64_t block_id;
	uint32_t length;
	uint32_t generation_index;
	uint32_t generation;
	uint32_t unused;
};

[[nodiscard]] int shared_block_alloc(struct mkey_table *table, size_t length, void **addr);
[[nodiscard]] int shared_block_free(struct mkey_table *table, void *addr);
void shared_blocks_free_all(struct mkey_table *table);

/*
 * Call these two without the table's lock. shared_block_get() returns null unless one block
 * contains the whole range.
 */
struct shared_block *shared_block_get(struct mkey_table *table, void *addr, size_t length);
void shared_block_put(struct shared_block *block);

/* Returns the block of a reference that the current poll made, if it has a descriptor; or null. */
struct shared_block *buffer_ref_get_block(const struct buffer_ref *ref);

static inline uint32_t mkey_get_generation_index(const struct mkey *entry)
{
	return (uintptr_t)entry / sizeof(*entry) % REF_GENERATION_COUNT;
}

static inline struct buffer_ref buffer_ref_make(const struct mkey_range *range, uint32_t length)
{
	const struct shared_block *block = range->entry->block;
	uint32_t index = mkey_get_generation_index(range->entry);
	struct buffer_ref ref = { (uint64_t)(range->host - block->data),
				  block->id,
				  length,
				  index,
				  load_relaxed(&block->header->generations[index]),
				  0 };

	return ref;
}

/* Revokes the references made through `entry`. A receiver treats their packets as lost. */
static inline void shared_block_revoke_refs(const struct mkey *entry)
{
	if (entry->block)
		__atomic_fetch_add(
			&entry->block->header->generations[mkey_get_generation_index(entry)], 1,
			__ATOMIC_SEQ_CST);
}

/* A read-only mapping of a peer's block. */
struct mapped_block {
	struct hash_node node; /* by the block's ID */
	struct mapped_block *next;
	struct shared_block_header *header;
	size_t length; /* after the header */
	uint8_t idle_ticks;
};

/* The blocks of other lanes that one lane has mapped. Zero-initialized means empty. */
struct shm_map_cache {
	struct hash_table table;
	struct mapped_block *first;
	uint64_t last_offset;
};

static inline struct mapped_block *shm_map_cache_find(const struct shm_map_cache *map_cache,
						      uint64_t block_id)
{
	struct hash_node *node =
		map_cache->first ? hash_table_find(&map_cache->table, block_id) : nullptr;

	return node ? container_of(node, struct mapped_block, node) : nullptr;
}

/* Maps `fd`, unless `block_id` is mapped. Returns false if it is invalid or resources are lacking.
 */
bool shm_map_cache_add(struct shm_map_cache *map_cache, uint64_t block_id, int fd);

/*
 * A resolved reference. A copy of `bytes` is usable only if mapped_ref_is_valid() holds after it.
 */
struct mapped_ref {
	const uint8_t *bytes;
	const uint32_t *generation;
	uint32_t expected_generation;
};

[[nodiscard]] bool mapped_block_resolve(struct mapped_block *block, const struct buffer_ref *ref,
					struct mapped_ref *mapped);

/*
 * Returns whether `ref` is more than REF_JUMP_BYTES from the previous one. Such references miss the
 * cache and the TLB, and defeat the hardware prefetcher, so the caller prefetches the next ones
 * during this copy.
 */
static inline bool shm_map_cache_detect_jump(struct shm_map_cache *map_cache,
					     const struct buffer_ref *ref)
{
	uint64_t step = ref->offset - map_cache->last_offset;

	map_cache->last_offset = ref->offset;
	return step + REF_JUMP_BYTES > 2 * REF_JUMP_BYTES;
}

/* `ref` need not be valid, because a prefetch never faults. */
static inline void shm_map_cache_prefetch(const struct shm_map_cache *map_cache,
					  const struct buffer_ref *ref, uint32_t bytes)
{
	const struct mapped_block *block = shm_map_cache_find(map_cache, ref->block_id);
	const uintptr_t start = block ? (uintptr_t)(block->header + 1) + ref->offset : 0;

	for (uint32_t offset = 0; block && offset < bytes; offset += RTE_CACHE_LINE_SIZE)
		__builtin_prefetch((const void *)(start + offset), 0, 2);
}

static inline bool mapped_ref_is_valid(const struct mapped_ref *mapped)
{
	arch_order_loads(); /* the copy's loads before that of `generation` */
	return load_acquire(mapped->generation) == mapped->expected_generation;
}

/*
 * Call at each tick. Unmaps the blocks that stay unused, so that the kernel can release freed ones.
 * Returns true if the next call will unmap one, unless it is used or added again before.
 */
bool shm_map_cache_trim(struct shm_map_cache *map_cache);
void shm_map_cache_fini(struct shm_map_cache *map_cache);
