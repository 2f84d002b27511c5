/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lane's pool holds everything that other lanes send to it, so a lane that stops reading
 * exhausts only its own memory.
 *
 * Each sender claims a small mailbox, where its ring starts, and claims an extent when it needs
 * more space. The receiver frees an extent when the ring leaves it. The mailboxes and the first
 * RESERVED_BUFFER_COUNT extents have memory as long as the lane is open, so that every sender can
 * make progress when /dev/shm is full. The other extents have memory only while they are in use.
 */
#pragma once

#include "shm.h"

enum extent_class : uint8_t {
	/* Holds one full packet. A sender leaves it at the next flush, so an idle one holds none.
	 */
	EXTENT_BUFFER,
	/* A sender keeps these while it is busy, and needs no atomic instruction to reuse them. */
	EXTENT_SMALL_RING,
	EXTENT_LARGE_RING,
	EXTENT_MAILBOX,
};

constexpr uint32_t BUFFER_BYTES = 20 * 1024;
constexpr uint32_t SMALL_RING_BYTES = 64 * 1024;
constexpr uint32_t RING_BYTES = 1024 * 1024;
constexpr uint32_t MAILBOX_BYTES = 896;

/* Extents are numbered by class. */
constexpr uint8_t RESERVED_BUFFER_COUNT = 2;
constexpr uint8_t FIRST_SMALL_RING = 32;
constexpr uint8_t FIRST_LARGE_RING = FIRST_SMALL_RING + 8;
constexpr uint8_t EXTENT_COUNT = FIRST_LARGE_RING + 2;
/* As an extent number: the ring's own mailbox. */
constexpr uint8_t MAILBOX_EXTENT = EXTENT_COUNT;

/* A mailbox, and the state that the two ends of its ring share. */
struct shm_ring {
	uint64_t consumed;
	uint32_t is_sender_waiting; /* the sender sleeps until there is space */
	uint8_t data[MAILBOX_BYTES] __rte_aligned(128);
};

constexpr uint64_t SENDER_SLOT = BITS(7, 0);
constexpr uint64_t SENDER_EPOCH = BITS(39, 8);

/* Separate from struct shm_ring, since it seldom changes and the sender reads it for each flush. */
struct mailbox_state {
	uint64_t sender;    /* SENDER_SLOT and SENDER_EPOCH; 0 if the mailbox is free */
	uint32_t is_polled; /* if not, the receiver ignores the ring until `pending_senders` is set
			     */
};

/* Zero-initialized means unused. Other processes can write it, so its contents are untrusted. */
struct shm_pool {
	uint8_t buffers[FIRST_SMALL_RING][BUFFER_BYTES];
	uint8_t small_rings[FIRST_LARGE_RING - FIRST_SMALL_RING][SMALL_RING_BYTES];
	uint8_t large_rings[EXTENT_COUNT - FIRST_LARGE_RING][RING_BYTES];

	/* The number of the mailbox whose ring holds each extent, or 0. */
	uint8_t owners[EXTENT_COUNT];
	/* Only an extent's owner changes this. */
	uint8_t has_memory[EXTENT_COUNT] __rte_aligned(128);
	uint64_t sequence_seed;
	struct slot_set waiting_senders __rte_aligned(128); /* they found no space */

	/* Numbered from SHM_FIRST_SLOT to SHM_LAST_SLOT, but not by the sender's slot. */
	struct mailbox_state states[SHM_SLOTS] __rte_aligned(128);
	struct shm_ring mailboxes[SHM_SLOTS];
} __rte_aligned(4096);

/* One lane's mapping of its own pool or of a peer's. */
struct shm_pool_map {
	struct shm_pool *pool;
	struct shm *shm;
	uint32_t number;
	uint8_t denied_classes; /* a bit for each class that could not get memory */
};

/* Discards the previous contents of pool `number`, and allocates its permanent memory. */
[[nodiscard]] int shm_pool_allocate(struct shm *shm, uint32_t number);
void shm_pool_deallocate(struct shm *shm, uint32_t number);

[[nodiscard]] int shm_pool_map(struct shm_pool_map *map, struct shm *shm, uint32_t number);
void shm_pool_unmap(struct shm_pool_map *map);

static inline enum extent_class extent_get_class(uint8_t extent)
{
	if (extent < FIRST_LARGE_RING)
		return extent < FIRST_SMALL_RING ? EXTENT_BUFFER : EXTENT_SMALL_RING;
	return extent < EXTENT_COUNT ? EXTENT_LARGE_RING : EXTENT_MAILBOX;
}

uint32_t extent_get_size(uint8_t extent);
uint8_t *shm_pool_get_extent(struct shm_pool *pool, uint8_t extent, uint8_t mailbox);

/* For a sender. These return 0 and MAILBOX_EXTENT if none is available. */
uint8_t shm_pool_claim_mailbox(struct shm_pool *pool, uint8_t slot, uint32_t epoch);
uint8_t shm_pool_claim_extent(struct shm_pool_map *map, enum extent_class extent_class,
			      uint8_t mailbox);

/* For the receiver. Returns the mailbox of the earliest holder of `slot` that has one, or 0. */
uint8_t shm_pool_find_mailbox(const struct shm_pool *pool, uint8_t slot, uint32_t *epoch);

/* Call after the sender has exited. Also frees its extents. */
void shm_pool_free_mailbox(struct shm_pool_map *map, uint8_t mailbox);

/* The receiver's record of how long each extent has been free. */
struct extent_usage {
	uint8_t idle_ticks[EXTENT_COUNT];
};

/* Call several times a second. Returns the memory of extents that have stayed free. */
void shm_pool_trim(struct shm_pool_map *map, struct extent_usage *usage);

/* Unless a buffer is available, gives memory to one more, even beyond the pool's share of /dev/shm.
 */
void shm_pool_add_buffer(struct shm_pool_map *map);
