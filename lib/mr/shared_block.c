/* SPDX-License-Identifier: BSD-3-Clause */
#include "shared_block.h"

#include <fcntl.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "error.h"
#include "fork.h"
#include "random_id.h"
#include "range_index.h"

constexpr uint32_t EXPORTED_BLOCKS_MAX = 1024;
/* Blocks use at most this fraction of the process's descriptors. */
constexpr uint32_t DESCRIPTOR_LIMIT_DIVISOR = 8;
/* Without these a peer could change the memory, or truncate it and so raise SIGBUS in another. */
constexpr int BLOCK_SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;

constexpr uint32_t MAPPED_BLOCKS_MAX = 4096;
constexpr uint8_t UNMAP_IDLE_TICKS = 3;

/* The blocks that have a descriptor, by the low bits of their IDs. */
static struct shared_block *exported_blocks[EXPORTED_BLOCKS_MAX];

/* A block that this process allocated. */
struct owned_block {
	struct shared_block block;
	struct range_node node; /* in the key table's `blocks` */
};

/* Returns the block that contains `addr`, or null. Needs the table's lock. */
static struct owned_block *owned_block_find(struct mkey_table *table, void *addr)
{
	const struct address_range byte = { (uintptr_t)addr, (uintptr_t)addr + 1 };
	struct range_node *node = range_index_search(table->blocks, byte, nullptr, nullptr);

	return node ? container_of(node, struct owned_block, node) : nullptr;
}

struct shared_block *buffer_ref_get_block(const struct buffer_ref *ref)
{
	return ref->block_id ? load_relaxed(&exported_blocks[ref->block_id % EXPORTED_BLOCKS_MAX])
			     : nullptr;
}

static size_t shared_block_get_size(const struct shared_block *block)
{
	return sizeof(*block->header) + block->length;
}

static bool shared_block_assign_id(struct shared_block *block)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	for (uint32_t index = 0;
	     index < EXPORTED_BLOCKS_MAX && index < limit.rlim_cur / DESCRIPTOR_LIMIT_DIVISOR;
	     index++) {
		struct shared_block *current = load_relaxed(&exported_blocks[index]);

		if (!current &&
		    __atomic_compare_exchange_n(&exported_blocks[index], &current, block, false,
						__ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
			block->id = (random_get_id() | 1) * EXPORTED_BLOCKS_MAX + index;
			return true;
		}
	}
	return false;
}

static void shared_block_close_file(struct shared_block *block)
{
	if (block->id)
		store_relaxed(&exported_blocks[block->id % EXPORTED_BLOCKS_MAX], nullptr);
	block->id = 0;
	fork_close_fd(&block->fd);
}

/* Returns false if the process's limits allow no such file. Exceeding RLIMIT_FSIZE would kill it.
 */
static bool shared_block_create_file(struct shared_block *block)
{
	const size_t size = shared_block_get_size(block);
	struct rlimit limit;

	getrlimit(RLIMIT_FSIZE, &limit);
	/* The mode keeps other processes from opening the file through /proc. */
	return size <= limit.rlim_cur && shared_block_assign_id(block) &&
	       FORK_OPEN_FD(&block->fd,
			    memfd_create("rdmanic-block", MFD_CLOEXEC | MFD_ALLOW_SEALING)) >= 0 &&
	       ftruncate(block->fd, (off_t)size) == 0 && fchmod(block->fd, 0) == 0;
}

/*
 * Needs fork_block(). The anonymous mapping comes first because, unlike a memfd, it fails at once
 * if it exceeds the host's memory. It remains if the block gets no file.
 */
static bool shared_block_map(struct shared_block *block)
{
	const size_t size = shared_block_get_size(block);
	void *header =
		mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool is_mapped = true;

	if (header == MAP_FAILED)
		return false;
	if (shared_block_create_file(block))
		is_mapped = mmap(header, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
				 block->fd, 0) != MAP_FAILED &&
			    fcntl(block->fd, F_ADD_SEALS, BLOCK_SEALS) == 0;
	else
		shared_block_close_file(block);
	/* A child of fork() inherits the data, but not the generation counters. */
	if (!is_mapped || fork_track_mapping(header, sizeof(*block->header)) == MAP_FAILED) {
		munmap(header, size);
		shared_block_close_file(block);
		return false;
	}
	block->header = header;
	block->data = (uint8_t *)(block->header + 1);
	return true;
}

static void owned_block_free(struct owned_block *owned)
{
	shared_block_close_file(&owned->block);
	fork_unmap(owned->block.header, shared_block_get_size(&owned->block));
	free(owned);
}

int shared_block_alloc(struct mkey_table *table, size_t length, void **addr)
{
	struct owned_block *owned;
	bool is_mapped;
	size_t size;

	if (length == 0 || ckd_add(&size, sizeof(struct shared_block_header), length))
		return set_error(EINVAL, "rdmanic_mem_alloc: length %zu is outside 1 to %zu",
				 length, SIZE_MAX - sizeof(struct shared_block_header));
	owned = malloc(sizeof(*owned));
	if (!owned)
		return set_error_no_memory("shared memory");
	owned->block = (struct shared_block){ .length = length, .fd = -1 };
	fork_block();
	is_mapped = shared_block_map(&owned->block);
	fork_unblock();
	if (!is_mapped) {
		free(owned);
		return set_error(ENOMEM, "rdmanic_mem_alloc: out of memory for length %zu", length);
	}
	*addr = owned->block.data;
	owned->node.range = (struct address_range){ (uintptr_t)*addr, (uintptr_t)*addr + length };
	pthread_mutex_lock(&table->lock);
	range_index_insert(table->blocks, &owned->node);
	pthread_mutex_unlock(&table->lock);
	return 0;
}

int shared_block_free(struct mkey_table *table, void *addr)
{
	struct owned_block *owned;
	int ret = 0;

	pthread_mutex_lock(&table->lock);
	owned = owned_block_find(table, addr);

	const uint32_t mr_count = owned ? load_acquire(&owned->block.mr_count) : 0;

	if (!owned || owned->block.data != addr) {
		ret = set_error(EINVAL,
				"rdmanic_mem_free: addr %p is not from rdmanic_mem_alloc() "
				"on this device",
				addr);
	} else if (mr_count) {
		ret = set_error(EBUSY,
				"rdmanic_mem_free: the memory at %p still has %u MRs; "
				"deregister them first",
				addr, mr_count);
	} else {
		range_index_remove(table->blocks, &owned->node);
	}
	pthread_mutex_unlock(&table->lock);
	/* Freeing the pages takes time in proportion to their number. */
	if (owned && ret == 0)
		owned_block_free(owned);
	return ret;
}

static bool owned_block_remove(struct range_node *node, void *index)
{
	range_index_remove(index, node);
	owned_block_free(container_of(node, struct owned_block, node));
	return false;
}

void shared_blocks_free_all(struct mkey_table *table)
{
	range_index_search(table->blocks, (struct address_range){ 0, UINTPTR_MAX },
			   owned_block_remove, table->blocks);
}

struct shared_block *shared_block_get(struct mkey_table *table, void *addr, size_t length)
{
	struct shared_block *block = nullptr;
	struct owned_block *owned;

	pthread_mutex_lock(&table->lock);
	owned = owned_block_find(table, addr);
	if (owned && length <= owned->node.range.end - (uintptr_t)addr) {
		block = &owned->block;
		__atomic_fetch_add(&block->mr_count, 1, __ATOMIC_RELAXED);
	}
	pthread_mutex_unlock(&table->lock);
	return block;
}

void shared_block_put(struct shared_block *block)
{
	if (block)
		__atomic_fetch_sub(&block->mr_count, 1, __ATOMIC_RELEASE);
}

static bool mapped_block_map(struct mapped_block *block, int fd)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	if (seals < 0 || (seals & BLOCK_SEALS) != BLOCK_SEALS || fstat(fd, &file) < 0 ||
	    file.st_size < (off_t)sizeof(*block->header))
		return false;
	block->length = (size_t)file.st_size - sizeof(*block->header);
	block->header = FORK_MAP((size_t)file.st_size,
				 mmap(nullptr, (size_t)file.st_size, PROT_READ, MAP_SHARED, fd, 0));
	return block->header != MAP_FAILED;
}

bool shm_map_cache_add(struct shm_map_cache *map_cache, uint64_t block_id, int fd)
{
	struct mapped_block *block = shm_map_cache_find(map_cache, block_id);

	if (block) {
		block->idle_ticks = 0;
		return true;
	}
	if (map_cache->table.count == MAPPED_BLOCKS_MAX ||
	    (!map_cache->table.buckets && !hash_table_try_init(&map_cache->table)))
		return false;
	block = calloc(1, sizeof(*block));
	if (!block || !mapped_block_map(block, fd)) {
		free(block);
		return false;
	}
	block->next = map_cache->first;
	map_cache->first = block;
	hash_table_add(&map_cache->table, &block->node, block_id);
	return true;
}

bool mapped_block_resolve(struct mapped_block *block, const struct buffer_ref *ref,
			  struct mapped_ref *mapped)
{
	if (ref->offset > block->length || ref->length > block->length - ref->offset ||
	    ref->generation_index >= REF_GENERATION_COUNT)
		return false;
	block->idle_ticks = 0;
	*mapped = (struct mapped_ref){ (const uint8_t *)(block->header + 1) + ref->offset,
				       &block->header->generations[ref->generation_index],
				       ref->generation };
	return mapped_ref_is_valid(mapped);
}

static void shm_map_cache_remove(struct shm_map_cache *map_cache, struct mapped_block **link)
{
	struct mapped_block *block = *link;

	*link = block->next;
	hash_table_remove(&map_cache->table, &block->node);
	fork_unmap(block->header, sizeof(*block->header) + block->length);
	free(block);
}

bool shm_map_cache_trim(struct shm_map_cache *map_cache)
{
	bool will_unmap = false;

	for (struct mapped_block **link = &map_cache->first; *link;) {
		if (++(*link)->idle_ticks == UNMAP_IDLE_TICKS) {
			shm_map_cache_remove(map_cache, link);
		} else {
			will_unmap |= (*link)->idle_ticks == UNMAP_IDLE_TICKS - 1;
			link = &(*link)->next;
		}
	}
	return will_unmap;
}

void shm_map_cache_fini(struct shm_map_cache *map_cache)
{
	while (map_cache->first)
		shm_map_cache_remove(map_cache, &map_cache->first);
	hash_table_fini(&map_cache->table);
}
