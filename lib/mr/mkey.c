/* SPDX-License-Identifier: BSD-3-Clause */
#include "mkey.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "clock.h"
#include "error.h"
#include "shared_block.h"
#include "unmap_monitor.h"
#include "vma.h"

constexpr size_t ENTRIES_BYTES = MKEY_POOL_MAX_SIZE * sizeof(struct mkey);
constexpr size_t TABLE_BYTES =
	ENTRIES_BYTES + sizeof(struct mkey_pool) + sizeof(struct range_index);
/* How long mkey_table_suspend() lets a poll run before it checks whether that thread is blocked. */
constexpr uint64_t SUSPEND_SPIN_NS = 10 * NS_PER_US;
constexpr uint64_t SUSPEND_TIMEOUT_NS = 100 * NS_PER_MS;

thread_local uint32_t *mkey_held_refcount [[gnu::tls_model("initial-exec")]];
thread_local pid_t mkey_thread_id [[gnu::tls_model("initial-exec")]];

static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list tables = { &tables, &tables };

/* Takes each table's `lock`, so that the child inherits a consistent table. */
static void mkey_prepare_fork(void)
{
	pthread_mutex_lock(&tables_lock);
	list_for_each(node, &tables)
		pthread_mutex_lock(&list_entry(node, struct mkey_table, fork_node)->lock);
}

static void mkey_finish_fork(void)
{
	list_for_each(node, &tables)
		pthread_mutex_unlock(&list_entry(node, struct mkey_table, fork_node)->lock);
	pthread_mutex_unlock(&tables_lock);
}

/* Polls and a mkey_table_suspend() that fork() interrupted never finish in the child. */
static void mkey_reset_in_child(void)
{
	mkey_thread_id = 0;
	list_for_each(node, &tables) {
		struct mkey_table *table = list_entry(node, struct mkey_table, fork_node);

		table->is_inherited = true;
		list_init(&table->readers);
		pthread_rwlock_init(&table->readers_lock, nullptr);
		pthread_mutex_init(&table->suspend_lock, nullptr);
		table->lookup_limit = table->entry_count;
	}
	mkey_finish_fork();
}

[[gnu::constructor]] static void mkey_register_fork_handlers(void)
{
	pthread_atfork(mkey_prepare_fork, mkey_finish_fork, mkey_reset_in_child);
}

static void mkey_table_set_size(struct mkey_table *table, uint32_t size)
{
	pthread_mutex_lock(&table->suspend_lock);
	table->entry_count = table->pool->size = size;
	store_release(&table->lookup_limit, size);
	pthread_mutex_unlock(&table->suspend_lock);
}

int mkey_table_init(struct mkey_table *table, struct rdmanic_dev *dev)
{
	*table = (struct mkey_table){ .lock = PTHREAD_MUTEX_INITIALIZER,
				      .suspend_lock = PTHREAD_MUTEX_INITIALIZER,
				      .readers_lock = PTHREAD_RWLOCK_INITIALIZER,
				      .dev = dev };
	list_init(&table->readers);
	list_init(&table->pds);
	table->entries = mmap(nullptr, TABLE_BYTES, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (table->entries == MAP_FAILED)
		return set_error_no_memory("the key table");
	table->pool = RTE_PTR_ADD(table->entries, ENTRIES_BYTES);
	table->blocks = RTE_PTR_ADD(table->pool, sizeof(struct mkey_pool));
	mkey_table_set_size(table, MKEY_FIRST_CLASS_SIZE);
	pthread_mutex_lock(&tables_lock);
	list_append(&tables, &table->fork_node);
	pthread_mutex_unlock(&tables_lock);
	return 0;
}

/* Visits a superset of the entries in use, and touches no others. */
#define mkey_table_for_each_index(index, table)                                                    \
	for (uint32_t index = mkey_pool_find_busy((table)->pool, 0);                               \
	     (index) < (table)->entry_count;                                                       \
	     (index) = mkey_pool_find_busy((table)->pool, (index) + 1))

void mkey_table_fini(struct mkey_table *table)
{
	if (table->entries == MAP_FAILED)
		return;
	pthread_mutex_lock(&tables_lock);
	list_remove(&table->fork_node);
	pthread_mutex_unlock(&tables_lock);
	mkey_table_for_each_index(index, table)
	{
		free(table->entries[index].frmr);
		mr_watch_destroy(table->monitor, table->entries[index].watch);
	}
	unmap_monitor_detach(table);
	list_for_each(node, &table->pds)
		free(list_entry(node, struct rdmanic_pd, node));
	shared_blocks_free_all(table);
	munmap(table->entries, TABLE_BYTES);
}

void mkey_reader_add(struct mkey_table *table, struct mkey_reader *reader)
{
	pthread_rwlock_wrlock(&table->readers_lock);
	list_append(&table->readers, &reader->node);
	pthread_rwlock_unlock(&table->readers_lock);
}

void mkey_reader_remove(struct mkey_table *table, struct mkey_reader *reader)
{
	pthread_rwlock_wrlock(&table->readers_lock);
	list_remove(&reader->node);
	pthread_rwlock_unlock(&table->readers_lock);
}

int pd_alloc(struct mkey_table *table, struct rdmanic_pd **out)
{
	struct rdmanic_pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return set_error_no_memory("a protection domain");
	pd->table = table;
	pthread_mutex_lock(&table->lock);
	list_append(&table->pds, &pd->node);
	pd->number = ++table->last_pd_number;
	pthread_mutex_unlock(&table->lock);
	*out = pd;
	return 0;
}

int rdmanic_pd_free(struct rdmanic_pd *pd)
{
	uint32_t refcount = load_acquire(&pd->refcount);

	if (refcount)
		return set_error(EBUSY,
				 "rdmanic_pd_free: the PD still has %u MRs, MWs, queues or "
				 "address handles; destroy them first",
				 refcount);
	if (pd->dma_key)
		mkey_invalidate_sync(pd->dma_key);
	pthread_mutex_lock(&pd->table->lock);
	if (pd->dma_key) {
		pd_get(pd);
		mkey_free(pd->dma_key);
	}
	list_remove(&pd->node);
	pthread_mutex_unlock(&pd->table->lock);
	free(pd);
	return 0;
}

/* Entries are chosen at random, so a new class is faulted in at once, with the lock released. */
static void mkey_table_grow(struct mkey_table *table, uint32_t size)
{
	void *start = &table->entries[table->entry_count];
	const size_t length = (size - table->entry_count) * sizeof(struct mkey);

	pthread_mutex_unlock(&table->lock);
	madvise(start, length, MADV_HUGEPAGE);
	vma_populate(start, length, true);
	pthread_mutex_lock(&table->lock);
	if (size > table->entry_count)
		mkey_table_set_size(table, size);
}

int mkey_alloc(struct rdmanic_pd *pd, enum mkey_type type, struct mkey **out)
{
	struct mkey_table *table = pd->table;
	uint32_t size;

	while ((size = mkey_pool_get_required_size(table->pool)) > table->entry_count)
		mkey_table_grow(table, size);
	if (table->pool->live_count == MKEYS_MAX)
		return set_error(
			ENOMEM, "cannot allocate a key: the device has its limit of %d MRs and MWs",
			MKEYS_MAX);

	const uint32_t index = mkey_pool_alloc_index(table->pool);
	struct mkey *entry = &table->entries[index];

	store_relaxed(&entry->last_key, mkey_pool_make_key(table->pool, index, entry->last_key));
	entry->pd = pd;
	entry->type = type;
	entry->bound_qpn = 0;
	entry->block = nullptr;
	entry->host = nullptr;
	entry->iova = entry->length = entry->access = 0;
	store_release(&entry->mw_count, 0);
	/* Work requests must not update an ordinary MR. */
	store_release(&entry->updating, type == MKEY_MR);
	pd_get(pd);
	*out = entry;
	return 0;
}

static bool mkey_try_begin_update(struct mkey *entry)
{
	return !__atomic_exchange_n(&entry->updating, true, __ATOMIC_ACQUIRE);
}

bool mkey_update(const struct mkey_access_ctx *ctx, uint32_t key, mkey_update_fn *update,
		 const struct rdmanic_wr *wr)
{
	struct mkey *entry = mkey_lookup(ctx->table, key);
	bool is_updated;

	if (!entry || !mkey_try_begin_update(entry))
		return false;
	/* A request may choose the tag, and must match the rest of the salt. */
	is_updated = (load_relaxed(&entry->last_key) ^ key) >> MKEY_TAG_BITS == 0 &&
		     update(ctx, entry, wr);
	store_release(&entry->updating, false);
	return is_updated;
}

void mkey_block_updates(struct mkey *entry)
{
	/* In a forked child, the thread that set `updating` does not exist. */
	while (!mkey_try_begin_update(entry) && !entry->pd->table->is_inherited)
		sched_yield();
}

/* Returns false if the thread sleeps, or if its state cannot be read. Does not allocate. */
static bool thread_is_runnable(pid_t thread_id)
{
	char text[64];

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread_id);

	const int fd = open(text, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	// NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): procfs does not block
	const ssize_t length = read(fd, text, sizeof(text) - 1);

	close(fd);
	text[RTE_MAX(length, 0)] = '\0';

	/* "PID (NAME) STATE ...", as in proc(5). */
	const char *name_end = strrchr(text, ')');

	return name_end && strncmp(name_end, ") R", strlen(") R")) == 0;
}

/*
 * A poll that sleeps is not copying, and may be waiting for the unmap monitor: in a lookup, in
 * free(), or for a lock that the unmapping thread holds. The timeout covers one that spins for it.
 */
static bool mkey_reader_may_be_copying(const struct mkey_reader *reader, uint64_t elapsed_ns)
{
	return elapsed_ns < SUSPEND_SPIN_NS ||
	       (elapsed_ns < SUSPEND_TIMEOUT_NS &&
		thread_is_runnable(load_relaxed(&reader->thread_id)));
}

/* Waits for the polls in progress; with `only_copying`, only for those that may access memory. */
static void mkey_table_wait_for_polls(struct mkey_table *table, bool only_copying)
{
	pthread_rwlock_rdlock(&table->readers_lock);
	list_for_each(node, &table->readers) {
		const struct mkey_reader *reader = list_entry(node, struct mkey_reader, node);
		const uint64_t sequence = __atomic_load_n(&reader->sequence, __ATOMIC_SEQ_CST);
		const uint64_t start_ns = only_copying && sequence % 2 ? clock_get_ns() : 0;

		while (sequence % 2 && load_acquire(&reader->sequence) == sequence &&
		       (!only_copying ||
			mkey_reader_may_be_copying(reader, clock_get_ns() - start_ns)))
			sched_yield();
	}
	pthread_rwlock_unlock(&table->readers_lock);
}

void mkey_invalidate_sync(struct mkey *entry)
{
	__atomic_store_n(&entry->key, 0, __ATOMIC_SEQ_CST);
	mkey_table_wait_for_polls(entry->pd->table, false);
	shared_block_revoke_refs(entry);
}

void mkey_free(struct mkey *entry)
{
	struct mkey_table *table = entry->pd->table;

	pd_put(entry->pd);
	/* Requests may have used any tag, so the next key must differ above the tag. */
	if (entry->type != MKEY_MR)
		store_relaxed(&entry->last_key, entry->last_key | MKEY_TAG_MASK);
	entry->type = MKEY_UNUSED;
	entry->frmr = nullptr;
	entry->watch = nullptr;
	mkey_pool_free_index(table->pool, (uint32_t)(entry - table->entries));
}

void mkey_table_suspend(struct mkey_table *table)
{
	pthread_mutex_lock(&table->suspend_lock);
	/* A full barrier: either this call sees a poll, or that poll's lookups see the limit. */
	__atomic_store_n(&table->lookup_limit, 0, __ATOMIC_SEQ_CST);
	mkey_table_wait_for_polls(table, true);
}

void mkey_table_resume(struct mkey_table *table)
{
	store_release(&table->lookup_limit, table->entry_count);
	pthread_mutex_unlock(&table->suspend_lock);
}

struct mkey *mkey_table_wait_for_entry(const struct mkey_table *table, uint32_t index)
{
	pthread_mutex_t *suspend_lock = (pthread_mutex_t *)&table->suspend_lock;
	uint32_t limit;

	while ((limit = load_acquire(&table->lookup_limit)) == 0) {
		pthread_mutex_lock(suspend_lock);
		pthread_mutex_unlock(suspend_lock);
	}
	return index < limit ? &table->entries[index] : nullptr;
}

void mkey_table_mark_windows(struct mkey_table *table)
{
	mkey_table_for_each_index(index, table)
	{
		const struct mkey *mr = load_relaxed(&table->entries[index].mr);

		if (mr && load_relaxed(&mr->access) & ACCESS_HAS_HOLES)
			mkey_mark_holes(&table->entries[index]);
	}
}

bool mkey_allows_around_holes(const struct mkey *entry, uint32_t access, uint64_t offset,
			      uint64_t len)
{
	const struct mkey *mr = load_relaxed(&entry->mr);
	const struct mr_watch *watch = (mr ? mr : entry)->watch;
	const uintptr_t start = (uintptr_t)entry->host + offset;

	return (entry->access & (access | ACCESS_FRMR)) == access &&
	       !(watch && mr_watch_has_hole(watch, (struct address_range){ start, start + len }));
}
