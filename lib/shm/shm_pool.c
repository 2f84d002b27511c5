/* SPDX-License-Identifier: BSD-3-Clause */
#include "shm_pool.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "error.h"
#include "fork.h"
#include "shm_file.h"

constexpr size_t CONTROL_OFFSET = offsetof(struct shm_pool, owners);
constexpr size_t CONTROL_BYTES = sizeof(struct shm_pool) - CONTROL_OFFSET;

/* As an owner: the receiver, while it changes the extent's memory. */
constexpr uint8_t OWNER_RECEIVER = UINT8_MAX;
/* Leaves buffers for the other senders while the receiver is slow. */
constexpr uint32_t BUFFERS_PER_SENDER_MAX = 8;
constexpr uint8_t TRIM_IDLE_TICKS = 3;

static const struct extent_range {
	uint8_t first, end;
	uint32_t size;
	size_t offset;
} extent_classes[] = {
	[EXTENT_BUFFER] = { 0, FIRST_SMALL_RING, BUFFER_BYTES, offsetof(struct shm_pool, buffers) },
	[EXTENT_SMALL_RING] = { FIRST_SMALL_RING, FIRST_LARGE_RING, SMALL_RING_BYTES,
				offsetof(struct shm_pool, small_rings) },
	[EXTENT_LARGE_RING] = { FIRST_LARGE_RING, EXTENT_COUNT, RING_BYTES,
				offsetof(struct shm_pool, large_rings) },
	[EXTENT_MAILBOX] = { .size = MAILBOX_BYTES },
};

uint32_t extent_get_size(uint8_t extent)
{
	return extent_classes[extent_get_class(extent)].size;
}

static size_t extent_get_offset(uint8_t extent)
{
	const struct extent_range *range = &extent_classes[extent_get_class(extent)];

	return range->offset + (size_t)(extent - range->first) * range->size;
}

uint8_t *shm_pool_get_extent(struct shm_pool *pool, uint8_t extent, uint8_t mailbox)
{
	return extent == MAILBOX_EXTENT ? pool->mailboxes[mailbox].data
					: (uint8_t *)pool + extent_get_offset(extent);
}

static off_t shm_pool_get_file_offset(uint32_t number, size_t offset)
{
	return (off_t)(sizeof(struct shm_segment) + number * sizeof(struct shm_pool) + offset);
}

void shm_pool_deallocate(struct shm *shm, uint32_t number)
{
	shm_file_deallocate(shm_get_file(shm), shm_pool_get_file_offset(number, 0),
			    sizeof(struct shm_pool));
}

int shm_pool_allocate(struct shm *shm, uint32_t number)
{
	const struct shm_file *file = shm_get_file(shm);
	int ret;

	shm_pool_deallocate(shm, number);
	/* This part is last in the pool, so no sender has to extend the file. */
	ret = shm_file_allocate(file, shm_pool_get_file_offset(number, CONTROL_OFFSET),
				CONTROL_BYTES);
	return ret < 0 ? ret
		       : shm_file_allocate(file, shm_pool_get_file_offset(number, 0),
					   (size_t)RESERVED_BUFFER_COUNT * BUFFER_BYTES);
}

int shm_pool_map(struct shm_pool_map *map, struct shm *shm, uint32_t number)
{
	const struct shm_file *file = shm_get_file(shm);
	struct stat status;
	void *pool;

	if (fstat(file->fd, &status) < 0 ||
	    shm_pool_get_file_offset(number, sizeof(struct shm_pool)) > status.st_size)
		return set_error(EIO, "pool %u is beyond the end of %s", number, file->path);
	pool = FORK_MAP(sizeof(struct shm_pool),
			mmap(nullptr, sizeof(struct shm_pool), PROT_READ | PROT_WRITE, MAP_SHARED,
			     file->fd, shm_pool_get_file_offset(number, 0)));
	if (pool == MAP_FAILED)
		return set_error(
			errno,
			"cannot map %zu KiB of a lane's shared memory: %m; see 'ulimit -v' "
			"and vm.max_map_count",
			sizeof(struct shm_pool) / 1024);
	*map = (struct shm_pool_map){ .pool = pool, .shm = shm, .number = number };
	return 0;
}

void shm_pool_unmap(struct shm_pool_map *map)
{
	if (map->pool)
		fork_unmap(map->pool, sizeof(struct shm_pool));
	map->pool = nullptr;
}

uint8_t shm_pool_claim_mailbox(struct shm_pool *pool, uint8_t slot, uint32_t epoch)
{
	const uint64_t sender = field_prep(SENDER_SLOT, slot) | field_prep(SENDER_EPOCH, epoch);

	for (uint8_t mailbox = SHM_FIRST_SLOT; mailbox <= SHM_LAST_SLOT; mailbox++) {
		uint64_t current = load_relaxed(&pool->states[mailbox].sender);

		if (!current &&
		    __atomic_compare_exchange_n(&pool->states[mailbox].sender, &current, sender,
						false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
			return mailbox;
	}
	return 0;
}

uint8_t shm_pool_find_mailbox(const struct shm_pool *pool, uint8_t slot, uint32_t *epoch)
{
	uint8_t earliest = 0;

	for (uint8_t mailbox = SHM_FIRST_SLOT; mailbox <= SHM_LAST_SLOT; mailbox++) {
		const uint64_t sender = load_acquire(&pool->states[mailbox].sender);
		const uint32_t sender_epoch = (uint32_t)field_get(SENDER_EPOCH, sender);

		if (field_get(SENDER_SLOT, sender) == slot &&
		    (!earliest || (int32_t)(sender_epoch - *epoch) < 0)) {
			earliest = mailbox;
			*epoch = sender_epoch;
		}
	}
	return earliest;
}

static bool extent_has_memory(const struct shm_pool *pool, uint8_t extent)
{
	return extent < RESERVED_BUFFER_COUNT || load_relaxed(&pool->has_memory[extent]);
}

static bool extent_try_claim(struct shm_pool *pool, uint8_t extent, uint8_t owner)
{
	uint8_t current = load_relaxed(&pool->owners[extent]);

	/* Acquire: the receiver's loads from the extent before this lane's stores to it. */
	return !current && __atomic_compare_exchange_n(&pool->owners[extent], &current, owner,
						       false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

/* These two need the extent's ownership. */
static bool extent_allocate(const struct shm_pool_map *map, uint8_t extent)
{
	if (shm_file_allocate(shm_get_file(map->shm),
			      shm_pool_get_file_offset(map->number, extent_get_offset(extent)),
			      extent_get_size(extent)) < 0)
		return false;
	store_relaxed(&map->pool->has_memory[extent], true);
	return true;
}

static void extent_deallocate(const struct shm_pool_map *map, uint8_t extent)
{
	store_relaxed(&map->pool->has_memory[extent], false);
	shm_file_deallocate(shm_get_file(map->shm),
			    shm_pool_get_file_offset(map->number, extent_get_offset(extent)),
			    extent_get_size(extent));
}

/*
 * A device grows to at most 3/4 of the space that other files leave in /dev/shm, so that further
 * lanes and other programs find some. Each lane gets an equal share.
 */
static bool shm_pool_may_grow(const struct shm_pool_map *map, uint32_t bytes)
{
	const struct shm_file *file = shm_get_file(map->shm);
	uint64_t lane_bytes = sizeof(struct shm_slot) + CONTROL_BYTES + bytes;
	uint64_t file_bytes, limit_bytes;
	struct statvfs space;
	struct stat status;

	if (fstat(file->fd, &status) < 0 || fstatvfs(file->fd, &space) < 0)
		return false;
	if (space.f_blocks == 0) /* a tmpfs with size=0 has no limit */
		return true;
	for (uint8_t extent = 0; extent < EXTENT_COUNT; extent++)
		lane_bytes += extent_has_memory(map->pool, extent) ? extent_get_size(extent) : 0;
	file_bytes = (uint64_t)status.st_blocks * S_BLKSIZE;
	limit_bytes = (file_bytes + space.f_bavail * space.f_frsize) / 4 * 3;
	return file_bytes + bytes <= limit_bytes &&
	       lane_bytes * shm_count_lanes(file->segment) <= limit_bytes;
}

static uint8_t shm_pool_claim_any(struct shm_pool *pool, enum extent_class extent_class,
				  uint8_t owner, bool has_memory)
{
	for (uint8_t extent = extent_classes[extent_class].first;
	     extent < extent_classes[extent_class].end; extent++) {
		if (extent_has_memory(pool, extent) == has_memory &&
		    extent_try_claim(pool, extent, owner))
			return extent;
	}
	return MAILBOX_EXTENT;
}

static uint32_t shm_pool_count_buffers(const struct shm_pool *pool, uint8_t mailbox)
{
	uint32_t count = 0;

	for (uint8_t extent = 0; extent < FIRST_SMALL_RING; extent++)
		count += load_relaxed(&pool->owners[extent]) == mailbox;
	return count;
}

uint8_t shm_pool_claim_extent(struct shm_pool_map *map, enum extent_class extent_class,
			      uint8_t mailbox)
{
	struct shm_pool *pool = map->pool;
	uint8_t extent;

	if (extent_class == EXTENT_BUFFER &&
	    shm_pool_count_buffers(pool, mailbox) >= BUFFERS_PER_SENDER_MAX)
		return MAILBOX_EXTENT;
	extent = shm_pool_claim_any(pool, extent_class, mailbox, true);
	if (extent == MAILBOX_EXTENT && !(map->denied_classes & BIT(extent_class)))
		extent = shm_pool_claim_any(pool, extent_class, mailbox, false);
	/* `has_memory` may have changed before the claim. */
	if (extent == MAILBOX_EXTENT || extent_has_memory(pool, extent) ||
	    (shm_pool_may_grow(map, extent_get_size(extent)) && extent_allocate(map, extent)))
		return extent;
	store_release(&pool->owners[extent], 0);
	map->denied_classes |= BIT(extent_class);
	return MAILBOX_EXTENT;
}

void shm_pool_free_mailbox(struct shm_pool_map *map, uint8_t mailbox)
{
	struct shm_pool *pool = map->pool;

	for (uint8_t extent = 0; extent < EXTENT_COUNT; extent++) {
		if (load_relaxed(&pool->owners[extent]) != mailbox)
			continue;
		/* The sender may have been killed before it could set `has_memory`. */
		if (!extent_has_memory(pool, extent))
			extent_deallocate(map, extent);
		store_release(&pool->owners[extent], 0);
	}
	store_relaxed(&pool->mailboxes[mailbox].consumed, 0);
	store_relaxed(&pool->mailboxes[mailbox].is_sender_waiting, false);
	store_relaxed(&pool->states[mailbox].is_polled, false);
	store_release(&pool->states[mailbox].sender, 0);
}

void shm_pool_trim(struct shm_pool_map *map, struct extent_usage *usage)
{
	struct shm_pool *pool = map->pool;

	for (uint8_t extent = RESERVED_BUFFER_COUNT; extent < EXTENT_COUNT; extent++) {
		uint8_t *idle_ticks = &usage->idle_ticks[extent];

		if (!extent_has_memory(pool, extent) || load_relaxed(&pool->owners[extent])) {
			*idle_ticks = 0;
		} else if (++*idle_ticks >= TRIM_IDLE_TICKS &&
			   extent_try_claim(pool, extent, OWNER_RECEIVER)) {
			extent_deallocate(map, extent);
			store_release(&pool->owners[extent], 0);
		}
	}
}

void shm_pool_add_buffer(struct shm_pool_map *map)
{
	uint8_t extent;

	for (extent = 0; extent < FIRST_SMALL_RING; extent++) {
		if (extent_has_memory(map->pool, extent) &&
		    !load_relaxed(&map->pool->owners[extent]))
			return;
	}
	extent = shm_pool_claim_any(map->pool, EXTENT_BUFFER, OWNER_RECEIVER, false);
	if (extent == MAILBOX_EXTENT)
		return;
	extent_allocate(map, extent);
	store_release(&map->pool->owners[extent], 0);
}
