/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The device's memory key table. Lanes look up keys without a lock, and keep no result beyond one
 * poll. Control calls hold `lock`, and wait for the polls in progress before they reuse an entry,
 * as in RCU.
 */
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <rdmanic/memory.h>
#include <rdmanic/work.h>

#include "capability.h"
#include "list.h"
#include "mkey_pool.h"

constexpr int32_t MKEYS_MAX = 1 << 20;
constexpr uint8_t MKEY_TAG_BITS = 8;
constexpr uint32_t MKEY_TAG_MASK = (1 << MKEY_TAG_BITS) - 1;

constexpr uint32_t ACCESS_REMOTE =
	RDMANIC_ACCESS_REMOTE_READ | RDMANIC_ACCESS_REMOTE_WRITE | RDMANIC_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t ACCESS_NEEDS_LOCAL_WRITE =
	RDMANIC_ACCESS_REMOTE_WRITE | RDMANIC_ACCESS_REMOTE_ATOMIC;
/* Set for MRs and not for MWs, so an MW's key is never a valid lkey. */
constexpr uint32_t ACCESS_LOCAL_READ = 1 << 30;
/* Marks an FRMR, so that the access check also excludes it from the contiguous path. */
constexpr uint32_t ACCESS_FRMR = 1 << 29;
/* Some of the MR's pages are unmapped, so each access is checked against the holes. */
constexpr uint32_t ACCESS_HAS_HOLES = 1 << 28;

/* The capabilities that lib/mr provides on every transport. */
#define MEMORY_DRIVER_CAPS                                                                         \
	(BIT(RDMANIC_DRIVER_CAP_LOCAL_DMA_LKEY) | BIT(RDMANIC_DRIVER_CAP_SG_GAPS) |                \
	 BIT(RDMANIC_DRIVER_CAP_FAULT_GUARD) | BIT(RDMANIC_DRIVER_CAP_ODP) |                       \
	 BIT(RDMANIC_DRIVER_CAP_INTEGRITY) | BIT(RDMANIC_DRIVER_CAP_UNMAP_MONITOR))

static inline bool access_lacks_local_write(uint32_t access)
{
	return access & ACCESS_NEEDS_LOCAL_WRITE && !(access & RDMANIC_ACCESS_LOCAL_WRITE);
}

enum mkey_type : uint8_t {
	MKEY_UNUSED,
	MKEY_MR,
	MKEY_FRMR,
	MKEY_MW_TYPE_1,
	MKEY_MW_TYPE_2,
};

struct frmr;
struct mr_watch;
struct range_index;
struct shared_block;
struct unmap_monitor;

struct mkey {
	/* Lookups read this group. Except for holes, its fields change only while `key` is 0. */
	uint32_t key;
	uint32_t access;
	struct rdmanic_pd *pd;
	uint64_t iova;
	uint64_t length;
	uint8_t *host;
	uint32_t bound_qpn;	    /* a type 2 MW's QP, or 0 for any QP */
	struct shared_block *block; /* the block that contains the MR, or null */
	struct frmr *frmr;	    /* an FRMR's, in place of `host` */

	uint32_t last_key; /* the latest key, valid or not */
	enum mkey_type type;
	bool updating;		/* a bind, registration, invalidation or free is in progress */
	int32_t mw_count;	/* the MWs bound to an MR, or -1 to block binds */
	struct mkey *mr;	/* the MR that an MW is bound to */
	struct mr_watch *watch; /* an ordinary MR's, with `unmap_monitor` */
} __rte_cache_aligned;

/* One for each lane. */
struct mkey_reader {
	uint64_t sequence; /* odd during a poll */
	pid_t thread_id;   /* of the latest poll */
	struct list node;
};

struct mkey_table {
	struct mkey *entries;
	uint32_t lookup_limit; /* `used`, or 0 while lookups are suspended */

	pthread_mutex_t lock __rte_cache_aligned;
	uint32_t entry_count; /* the number of entries that keys can name */
	struct mkey_pool *pool;
	/* The unmap monitor takes these two, so their holders must neither allocate nor unmap. */
	pthread_mutex_t suspend_lock; /* held while `lookup_limit` is 0, and to change it */
	pthread_rwlock_t readers_lock;
	struct list readers;
	struct unmap_monitor *monitor; /* null without `unmap_monitor` */
	struct list monitor_node;
	struct list fork_node; /* in the process's list of tables */
	bool is_inherited;     /* created before a fork() of which this process is the child */
	struct list pds;
	uint32_t last_pd_number;
	struct range_index *blocks; /* the memory of rdmanic_mem_alloc() */
	struct rdmanic_dev *dev;
	struct rdmanic_verbs_caps verbs_caps;
	struct rdmanic_driver_caps driver_caps;
};

struct rdmanic_pd {
	struct mkey_table *table;
	uint32_t refcount;
	struct mkey *dma_key; /* allocated at first use; not counted in `users` */
	uint32_t number;
	struct list node;
};

/* The PD and QP on whose behalf a key is used. */
struct mkey_access_ctx {
	const struct mkey_table *table;
	const struct rdmanic_pd *pd;
	uint32_t qpn;
};

[[nodiscard]] int mkey_table_init(struct mkey_table *table, struct rdmanic_dev *dev);
void mkey_table_fini(struct mkey_table *table);

void mkey_reader_add(struct mkey_table *table, struct mkey_reader *reader);
void mkey_reader_remove(struct mkey_table *table, struct mkey_reader *reader);

[[nodiscard]] int pd_alloc(struct mkey_table *table, struct rdmanic_pd **pd);

static inline void pd_get(struct rdmanic_pd *pd)
{
	__atomic_fetch_add(&pd->refcount, 1, __ATOMIC_RELAXED);
}

static inline void pd_put(struct rdmanic_pd *pd)
{
	__atomic_fetch_sub(&pd->refcount, 1, __ATOMIC_RELEASE);
}

/*
 * These need the table's lock, which mkey_alloc() releases while the table grows. A new entry is
 * invalid until its `key` is set to `last_key`. The caller frees `frmr` and `watch`.
 */
[[nodiscard]] int mkey_alloc(struct rdmanic_pd *pd, enum mkey_type type, struct mkey **entry);
void mkey_free(struct mkey *entry);

/* Invalidates the key, and returns once no lane can still be using it. Needs no lock. */
void mkey_invalidate_sync(struct mkey *entry);

/*
 * For the unmap monitor. Between these calls lookups wait, and no lane is accessing memory through
 * a key that it looked up earlier.
 */
void mkey_table_suspend(struct mkey_table *table);
void mkey_table_resume(struct mkey_table *table);

static inline void mkey_mark_holes(struct mkey *entry)
{
	__atomic_fetch_or(&entry->access, ACCESS_HAS_HOLES, __ATOMIC_RELEASE);
}

/* Copies ACCESS_HAS_HOLES from MRs to the MWs that are bound to them. */
void mkey_table_mark_windows(struct mkey_table *table);

/*
 * Calls `update` on the MW or FRMR of `key`, and returns its result. Concurrent updates of one key
 * are an application error: the second returns false.
 */
typedef bool mkey_update_fn(const struct mkey_access_ctx *ctx, struct mkey *entry,
			    const struct rdmanic_wr *wr);
[[nodiscard]] bool mkey_update(const struct mkey_access_ctx *ctx, uint32_t key,
			       mkey_update_fn *update, const struct rdmanic_wr *wr);

/* Call before freeing an MW or FRMR. Waits for an update in progress, and blocks later ones. */
void mkey_block_updates(struct mkey *entry);

/* The calling thread's gettid(), or 0 before its first poll. */
extern thread_local pid_t mkey_thread_id [[gnu::tls_model("initial-exec")]];

static inline void mkey_reader_enter(struct mkey_reader *reader)
{
	if (unlikely(!mkey_thread_id))
		mkey_thread_id = gettid();
	store_relaxed(&reader->thread_id, mkey_thread_id);
	/*
	 * A full barrier between this store and the poll's loads of `key`: either
	 * mkey_invalidate_sync() sees the poll, or the poll sees the invalidation.
	 */
	__atomic_exchange_n(&reader->sequence, reader->sequence + 1, __ATOMIC_SEQ_CST);
}

/*
 * The `refcount` of the FRMR that this thread has acquired, which delays its invalidation; or null.
 * The reference is kept across packets, because an atomic instruction between copies would wait for
 * their stores.
 */
extern thread_local uint32_t *mkey_held_refcount [[gnu::tls_model("initial-exec")]];

static inline void mkey_put(void)
{
	if (unlikely(mkey_held_refcount)) {
		__atomic_fetch_sub(mkey_held_refcount, 1, __ATOMIC_RELEASE);
		mkey_held_refcount = nullptr;
	}
}

static inline void mkey_reader_leave(struct mkey_reader *reader)
{
	mkey_put();
	store_release(&reader->sequence, reader->sequence + 1);
}

/* The slow path of mkey_lookup(): waits while lookups are suspended. */
[[gnu::cold]] struct mkey *mkey_table_wait_for_entry(const struct mkey_table *table,
						     uint32_t index);

/*
 * Returns the entry that the class and offset of `key` select, whatever its state and salt; or
 * null.
 */
static inline struct mkey *mkey_lookup(const struct mkey_table *table, uint32_t key)
{
	uint32_t index = mkey_get_index(key);

	return likely(index < load_acquire(&table->lookup_limit))
		       ? &table->entries[index]
		       : mkey_table_wait_for_entry(table, index);
}

/* The slow path of mkey_resolve()'s access check: allows a range that overlaps no hole. */
[[gnu::cold]] bool mkey_allows_around_holes(const struct mkey *entry, uint32_t access,
					    uint64_t offset, uint64_t len);

/* The result of mkey_resolve(). */
struct mkey_range {
	uint8_t *host;
	struct mkey *entry;
};

/*
 * Checks `key`, its PD, its bounds and `access`. An FRMR matches only with ACCESS_FRMR in `access`.
 */
static __rte_always_inline bool mkey_resolve(const struct mkey_access_ctx *ctx, uint32_t key,
					     uint32_t access, uint64_t addr, uint64_t len,
					     struct mkey_range *range)
{
	struct mkey *entry = mkey_lookup(ctx->table, key);
	uint64_t offset;

	if (unlikely(!entry || load_acquire(&entry->key) != key))
		return false;
	offset = addr - entry->iova;
	if (unlikely(entry->pd != ctx->pd || offset > entry->length ||
		     len > entry->length - offset ||
		     (entry->bound_qpn && entry->bound_qpn != ctx->qpn)))
		return false;
	if (unlikely((entry->access & (access | ACCESS_FRMR | ACCESS_HAS_HOLES)) != access) &&
	    (!(entry->access & ACCESS_HAS_HOLES) ||
	     !mkey_allows_around_holes(entry, access, offset, len)))
		return false;
	range->host = (uint8_t *)((uintptr_t)entry->host + offset); /* `host` may be null */
	range->entry = entry;
	/* Another lane may be rebinding this MW, so load `key` again after the other fields. */
	arch_order_loads();
	return likely(load_acquire(&entry->key) == key);
}
