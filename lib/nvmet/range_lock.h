/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reader-writer try-locks on byte ranges of a namespace, shared by all lanes. They provide the
 * atomicity that AWUN = 0 in Identify reports: no command reads or leaves a partly written block.
 *
 * Each 4 KiB page maps to one slot, modulo RANGE_SLOTS. Writers own bits of a shared bitmap. Each
 * lane counts its readers in a table that no other lane stores to, so readers on different lanes
 * share no dirty cache line. Each side stores its own state, issues a full barrier, and then loads
 * the other side's.
 */
#pragma once

#include "capsule.h"

constexpr uint32_t RANGE_SLOTS = 1 << 16;
constexpr size_t CACHE_LINE_BYTES = 64;

struct slot_range {
	uint32_t first;
	uint32_t count;
};

/* One for each namespace. */
struct range_locks {
	uint64_t oldest_waiter; /* its ticket and range, or 0; overlapping requests yield to it */
	uint32_t last_ticket;
	uint64_t writer_bits[RANGE_SLOTS / 64];
};

/* One for each lane. It is freed only with the target, since writers walk the list with no lock. */
struct reader_table {
	struct reader_table *next;
	bool in_use;
	alignas(CACHE_LINE_BYTES) uint32_t counts[][RANGE_SLOTS]; /* indexed by NSID - 1 */
};

enum range_state : uint8_t {
	RANGE_UNLOCKED,
	RANGE_READ_LOCKED,
	RANGE_WRITE_LOCKED,
};

struct range_lock {
	uint32_t *counts; /* of a read lock */
	struct slot_range range;
	uint64_t waiter; /* its value for `oldest_waiter`; 0 until an attempt fails */
	enum range_state state;
};

/* A RAM read in the send queue. It is complete once `wr_count` WRs have retired. */
struct posted_read {
	uint32_t *counts;
	struct slot_range range;
	uint32_t wr_count;
};

struct nvmet_ns;
struct nvmet_qpair;
struct rdmanic_nvmet;
struct nvmet_request;

/* `length` is not 0. */
static inline struct slot_range range_from_bytes(uint64_t offset, uint64_t length)
{
	uint64_t count =
		(offset % NVME_PAGE_BYTES + length + NVME_PAGE_BYTES - 1) / NVME_PAGE_BYTES;

	return (struct slot_range){ offset / NVME_PAGE_BYTES % RANGE_SLOTS,
				    count < RANGE_SLOTS ? (uint32_t)count : RANGE_SLOTS };
}

/* The release store orders a reader's accesses to the data before the end of its lock. */
static inline void range_add_readers(uint32_t *counts, struct slot_range range, int delta)
{
	store_release(&counts[range.first], counts[range.first] + delta);
	for (uint32_t i = 1; unlikely(i < range.count); i++) {
		uint32_t *count = &counts[(range.first + i) % RANGE_SLOTS];

		store_release(count, *count + delta);
	}
}

bool range_has_writer(const struct range_locks *locks, struct slot_range range);

/* For a reader that has counted itself and fenced. False means that range_try_lock() decides. */
static inline bool range_is_uncontended(const struct range_locks *locks, struct slot_range range)
{
	if (unlikely(load_relaxed(&locks->oldest_waiter)))
		return false;
	if (unlikely(range.count > 1))
		return !range_has_writer(locks, range);
	return !(load_acquire(&locks->writer_bits[range.first / 64]) & BIT(range.first % 64));
}

/* Locks the range of `request->io`. After a failure, call it again or call range_unlock(). */
[[nodiscard]] bool range_try_lock(struct nvmet_request *request);

/* Releases the request's lock, or cancels its wait. Does nothing if it has neither. */
void range_unlock(struct nvmet_request *request);

/* Unlocks the posted reads that the host has acknowledged, or all of them after a disconnect. */
void range_retire_reads(struct nvmet_qpair *qpair);

/* Whether a write is blocked by RAM reads of `qpair`, whose host has stopped acknowledging. */
bool range_qpair_blocks_writer(struct nvmet_qpair *qpair);

/* The caller holds the target's lock. Returns null if there is no memory. */
struct reader_table *reader_table_acquire(struct rdmanic_nvmet *target);
void reader_tables_free(struct rdmanic_nvmet *target);
