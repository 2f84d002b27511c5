/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The shared-memory segment that joins into one device all lanes, in any of one user's processes,
 * that opened a port of the same name. Each lane holds a numbered slot.
 */
#pragma once

#include "bits.h"
#include "counters.h"
#include "shm_ports.h"

constexpr uint16_t SHM_SLOTS = 256;
/* The slot is a QPN's top byte: 0 would include QPs 0 and 1, and 255 the multicast QPN. */
constexpr uint16_t SHM_FIRST_SLOT = 1;
constexpr uint16_t SHM_LAST_SLOT = 254;
/* More than the slots, since a stopped process keeps the pools of its peers from being reused. */
constexpr uint32_t SHM_POOLS = 4096;
constexpr uint16_t SHM_GROUP_BUCKETS = 1024;
constexpr uint16_t SHM_CARD_BYTES = 256;
constexpr uint16_t SHM_NAME_BYTES = 128;

/* The types of the records that lanes send to a monitor, which holds a slot but runs no lane. */
enum monitor_record : uint8_t {
	MONITOR_FRAME = 0x80,
	MONITOR_ROW,
	MONITOR_END,
};

struct slot_set {
	uint64_t words[SHM_SLOTS / 64];
};

struct pool_set {
	uint64_t words[SHM_POOLS / 64];
};

/* The traffic for which a sleeping lane asks to be woken. */
enum shm_wake : uint8_t {
	WAKE_ONE_SIDED = 1,
	WAKE_ANY = 2,
};

/* Above the enum shm_wake bits of `armed`: distinguishes one sleep from the next. */
constexpr uint64_t ARMED_COUNT = BITS(31, 8);

/* Zero-initialized means free. Other processes can write a slot, so its contents are untrusted. */
struct shm_slot {
	/*
	 * Senders read this cache line for every burst, so it holds only fields that seldom change.
	 */
	uint32_t epoch;			 /* odd while a lane holds the slot */
	uint32_t armed;			 /* enum shm_wake and ARMED_COUNT */
	uint32_t grant_generation;	 /* see lib/roce/reference.h */
	struct slot_set pending_senders; /* senders whose ring is new, or was parked */
	uint64_t woken_ns;		 /* when it was last woken, for tracing */

	int32_t pid __rte_cache_aligned;
	uint16_t reuseport_index; /* see udp_steer.c */
	uint8_t has_descriptors;  /* a peer has connected to the listener */
	uint8_t is_stalled;	  /* see udp_steer.c */
	uint64_t listener_id;
	uint64_t doorbell_id;		/* see shm_socket.h */
	uint32_t heartbeat;		/* counts the lane's ticks */
	uint32_t check_count;		/* counts the times that peers have found it alive */
	uint32_t pool;			/* the number of its struct shm_pool */
	struct slot_set unmapped_peers; /* it failed to map their pools, or they its */
	struct pool_set mapped_pools;	/* those that it can write to */

	/* Between lanes and monitors. */
	uint8_t card[SHM_CARD_BYTES] __rte_aligned(8); /* a lane's description of itself */
	uint8_t has_card;
	uint8_t capturing; /* the segment's `capturer`, as this lane last read it */
	uint8_t removed;
	uint32_t query; /* a monitor's */
	struct slot_set requesters;

	uint64_t groups[SHM_GROUP_BUCKETS / 64];
	struct shm_port_table ports;

	/* Acknowledgements that responders store for this lane's QPs. See lib/roce/shared_ack.c. */
	uint64_t shared_acks[512] __rte_cache_aligned;

	struct counters counters __rte_cache_aligned; /* outlive the lane */
} __rte_aligned(4096);

/* The start of the file. The pools follow it. */
struct shm_segment {
	uint64_t file_state; /* see shm_file.c */
	struct slot_set held;
	struct slot_set ever_held;
	struct pool_set allocated_pools; /* those that may have memory */
	uint32_t capturer;		 /* the slot of the monitor that is capturing, or 0 */
	char name[SHM_NAME_BYTES];
	struct shm_slot slots[SHM_SLOTS];
};

/* One process's attachment. */
struct shm;

/* Calls `report` for each segment that this user has open in this network namespace. */
void shm_list_segments(void (*report)(void *arg, const char *name, const char *text), void *arg);

[[nodiscard]] int shm_attach(const char *name, struct shm **shm);
void shm_detach(struct shm *shm);
struct shm_segment *shm_get_segment(const struct shm *shm);
const struct shm_file *shm_get_file(const struct shm *shm);

/*
 * SO_REUSEPORT admits any process of the same user, but lanes forward packets to each other only
 * within a segment. Returns -EADDRINUSE if `port_name` is reserved for another segment. Otherwise
 * the reservation lasts until fork_close_fd(fd), or the end of the process.
 */
[[nodiscard]] int shm_reserve_address(const struct shm *shm, const char *port_name, int *fd);

/* Returns false in a child of fork(), whose copy of `shm` has no descriptor and no lock. */
bool shm_is_owner_process(const struct shm *shm);

void shm_sum_counters(const struct shm *shm, struct counters *sum);

struct shm_slot_lock {
	uint8_t slot;
	uint32_t epoch;
	uint32_t pool;
	void *lock_mapping;
};

/* Takes a slot and a pool. Other lanes use them after shm_slot_publish(). */
[[nodiscard]] int shm_slot_acquire(struct shm *shm, struct shm_slot_lock *lock);
void shm_slot_publish(struct shm *shm, const struct shm_slot_lock *lock);
void shm_slot_release(struct shm *shm, const struct shm_slot_lock *lock);

/* Returns whether the holder of `slot` is alive. If it is not, frees the slot. */
bool shm_slot_check_alive(struct shm *shm, uint8_t slot);

/* Returns the memory of the pools that no live lane owns or maps. */
void shm_reclaim_pools(struct shm *shm);

/* Bitmaps that other lanes read. */
static inline bool shm_test_bit(const uint64_t *words, uint32_t bit)
{
	return load_acquire(&words[bit / 64]) >> bit % 64 & 1;
}

static inline void shm_assign_bit(uint64_t *words, uint32_t bit, bool value)
{
	uint64_t *word = &words[bit / 64];

	if (value)
		__atomic_fetch_or(word, BIT(bit % 64), __ATOMIC_SEQ_CST);
	else
		__atomic_fetch_and(word, ~BIT(bit % 64), __ATOMIC_SEQ_CST);
}

/* Returns the first member of `set` after `slot`, or 0. */
static inline uint8_t slot_set_next(const struct slot_set *set, unsigned int slot)
{
	for (slot++; slot < SHM_SLOTS; slot = (slot | 63) + 1) {
		uint64_t rest = load_acquire(&set->words[slot / 64]) >> slot % 64;

		if (rest)
			return (uint8_t)(slot + mask_to_shift(rest));
	}
	return 0;
}

/* Continues at the first member after the last. Returns 0 if `set` is empty. */
static inline uint8_t slot_set_next_cyclic(const struct slot_set *set, unsigned int slot)
{
	const uint8_t next = slot_set_next(set, slot);

	return next ? next : slot_set_next(set, 0);
}

static inline uint32_t shm_count_lanes(const struct shm_segment *segment)
{
	uint32_t count = 0;

	for (size_t i = 0; i < RTE_DIM(segment->held.words); i++)
		count += (uint32_t)__builtin_popcountll(load_relaxed(&segment->held.words[i]));
	return count;
}

#define slot_set_for_each(slot, set)                                                               \
	for (uint8_t slot = slot_set_next(set, 0); slot; (slot) = slot_set_next(set, slot))
