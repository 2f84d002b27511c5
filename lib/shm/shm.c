/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Attachments, and the allocation of slots and pools.
 *
 * File locks, which the kernel releases when a process dies, show what is in use. They are only
 * ever tried. A lane holds exclusive locks on its slot, its pool and its epoch. A process that
 * cleans up after a dead lane holds a shared lock on the slot or pool, which keeps a new lane out
 * but lets other processes repeat the work. So one that is stopped at any point withholds at most
 * that slot and pool.
 */
#include "shm.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "error.h"
#include "fork.h"
#include "list.h"
#include "shm_file.h"
#include "shm_pool.h"
#include "shm_reservation.h"

/* A slot's lock is at its number. */
constexpr off_t LOCK_FIRST_POOL = SHM_SLOTS;
static_assert(LOCK_IN_USE < SHM_FIRST_SLOT);

constexpr int32_t PAGE_BYTES = 4096;

struct shm {
	struct shm_file file;
	pid_t pid;
	pthread_mutex_t cleanup_lock; /* excludes threads, which share the locks of `file.fd` */
	struct list node;
};

/* Taken inside fork_block(), so that a child can open a device. */
static pthread_mutex_t attachments_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list attachments = { &attachments, &attachments };

int shm_attach(const char *name, struct shm **out)
{
	struct shm *shm = malloc(sizeof(*shm));
	int ret;

	if (!shm)
		return set_error_no_memory("a device");
	*shm = (struct shm){ .pid = getpid(), .cleanup_lock = PTHREAD_MUTEX_INITIALIZER };
	ret = shm_file_attach(&shm->file, name);
	if (ret < 0) {
		free(shm);
		return ret;
	}
	fork_block();
	pthread_mutex_lock(&attachments_lock);
	list_append(&attachments, &shm->node);
	pthread_mutex_unlock(&attachments_lock);
	fork_unblock();
	*out = shm;
	return 0;
}

const struct shm_file *shm_get_file(const struct shm *shm)
{
	return &shm->file;
}

int shm_reserve_address(const struct shm *shm, const char *port_name, int *fd)
{
	pid_t holder;
	const int ret = shm_reserve_name(port_name, shm->file.id, fd, &holder);

	if (ret != -EADDRINUSE)
		return ret;
	return set_error(
		EADDRINUSE,
		"%s is in use by another user, or by a process with a different /dev/shm, as in "
		"another container; share /dev/shm or use another address. "
		"'ss -xap | grep @rdmanic/%s/' shows the process",
		port_name, port_name);
}

bool shm_is_owner_process(const struct shm *shm)
{
	return shm->pid == getpid();
}

static void shm_drop_file_reference(struct shm *shm)
{
	if (shm_is_owner_process(shm))
		shm_file_drop_reference(&shm->file);
}

void shm_detach(struct shm *shm)
{
	fork_block();
	pthread_mutex_lock(&attachments_lock);
	list_remove(&shm->node);
	pthread_mutex_unlock(&attachments_lock);
	fork_unblock();
	shm_drop_file_reference(shm);
	shm_file_close(&shm->file);
	free(shm);
}

/* Many programs exit without closing their devices. */
RTE_FINI(shm_drop_file_references)
{
	fork_block();
	if (pthread_mutex_trylock(&attachments_lock) == 0) {
		list_for_each(node, &attachments)
			shm_drop_file_reference(list_entry(node, struct shm, node));
		pthread_mutex_unlock(&attachments_lock);
	}
	fork_unblock();
}

struct shm_segment *shm_get_segment(const struct shm *shm)
{
	return shm->file.segment;
}

void shm_sum_counters(const struct shm *shm, struct counters *sum)
{
	const struct shm_segment *segment = shm->file.segment;

	*sum = (struct counters){ 0 };
	slot_set_for_each(slot, &segment->ever_held) {
		for (size_t i = 0; i < COUNTER_COUNT; i++)
			sum->value[i] += load_relaxed(&segment->slots[slot].counters.value[i]);
	}
}

/* Takes a shared lock on `byte`. Fails if a lane holds it, or another thread is cleaning up. */
static bool shm_begin_cleanup(struct shm *shm, off_t byte)
{
	fork_block();
	if (pthread_mutex_trylock(&shm->cleanup_lock) == 0) {
		if (shm_try_lock_byte(shm->file.fd, F_RDLCK, byte))
			return true;
		pthread_mutex_unlock(&shm->cleanup_lock);
	}
	fork_unblock();
	return false;
}

static void shm_end_cleanup(struct shm *shm, off_t byte)
{
	shm_try_lock_byte(shm->file.fd, F_UNLCK, byte);
	pthread_mutex_unlock(&shm->cleanup_lock);
	fork_unblock();
}

/* Only the lane of that epoch ever locks this byte, so the lock proves that it is alive. */
static off_t shm_get_epoch_lock(uint8_t slot, uint32_t epoch)
{
	return (off_t)slot << 32 | epoch;
}

/* Does nothing if `epoch` is even, or is not the slot's. */
static void shm_end_epoch(struct shm_slot *slot, uint32_t epoch)
{
	if (epoch % 2)
		__atomic_compare_exchange_n(&slot->epoch, &epoch, epoch + 1, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Needs the slot's lock. `held` is cleared last, so that an interrupted reset is repeated. */
static void shm_reset_slot(struct shm_segment *segment, uint8_t number)
{
	struct shm_slot *slot = &segment->slots[number];
	uint32_t capturer = number;

	shm_end_epoch(slot, load_acquire(&slot->epoch));
	store_relaxed(&slot->armed, 0);
	store_relaxed(&slot->grant_generation, 0);
	store_relaxed(&slot->reuseport_index, 0);
	store_relaxed(&slot->is_stalled, false);
	store_relaxed(&slot->has_card, false);
	store_relaxed(&slot->removed, false);
	__atomic_compare_exchange_n(&segment->capturer, &capturer, 0, false, __ATOMIC_RELEASE,
				    __ATOMIC_RELAXED);
	memset(&slot->mapped_pools, 0, sizeof(slot->mapped_pools));
	memset(&slot->unmapped_peers, 0, sizeof(slot->unmapped_peers));
	memset(&slot->requesters, 0, sizeof(slot->requesters));
	memset(slot->groups, 0, sizeof(slot->groups));
	shm_port_table_reset(&slot->ports);
	shm_assign_bit(segment->held.words, number, false);
}

bool shm_slot_check_alive(struct shm *shm, uint8_t slot)
{
	struct shm_segment *segment = shm->file.segment;
	uint32_t epoch;

	if (!shm_test_bit(segment->held.words, slot))
		return false;
	epoch = load_acquire(&segment->slots[slot].epoch);
	if (epoch % 2 && shm_is_byte_locked(shm->file.fd, shm_get_epoch_lock(slot, epoch)))
		return true;
	/* Needs no lock, since a new lane may have taken the slot's and then been stopped. */
	shm_end_epoch(&segment->slots[slot], epoch);
	if (shm_begin_cleanup(shm, slot)) {
		shm_reset_slot(segment, slot);
		shm_end_cleanup(shm, slot);
	}
	return false;
}

static bool pool_set_is_empty(const struct pool_set *set)
{
	uint64_t any = 0;

	for (size_t i = 0; i < RTE_DIM(set->words); i++)
		any |= set->words[i];
	return !any;
}

/*
 * Removes from `pools` those that a lane owns or maps. A sender maps a pool only while its owner's
 * epoch lasts, so the owners are read first.
 */
static void shm_exclude_used_pools(const struct shm_segment *segment, struct pool_set *pools)
{
	slot_set_for_each(slot, &segment->held) {
		if (load_acquire(&segment->slots[slot].epoch) % 2) {
			const uint32_t pool = load_relaxed(&segment->slots[slot].pool) % SHM_POOLS;

			pools->words[pool / 64] &= ~BIT(pool % 64);
		}
	}
	if (pool_set_is_empty(pools))
		return;
	full_barrier(); /* pairs with the one in shm_map_peer_pool() */
	slot_set_for_each(slot, &segment->held) {
		for (size_t i = 0; i < RTE_DIM(pools->words); i++) {
			if (pools->words[i])
				pools->words[i] &=
					~load_acquire(&segment->slots[slot].mapped_pools.words[i]);
		}
	}
}

/* The result stays true while the caller holds the pool's lock. */
static bool shm_is_pool_unused(const struct shm_segment *segment, uint32_t pool)
{
	struct pool_set pools = {};

	pools.words[pool / 64] = BIT(pool % 64);
	shm_exclude_used_pools(segment, &pools);
	return !pool_set_is_empty(&pools);
}

void shm_reclaim_pools(struct shm *shm)
{
	struct shm_segment *segment = shm->file.segment;
	struct pool_set pools;

	for (size_t i = 0; i < RTE_DIM(pools.words); i++)
		pools.words[i] = load_acquire(&segment->allocated_pools.words[i]);
	shm_exclude_used_pools(segment, &pools);
	if (pool_set_is_empty(&pools))
		return;
	for (uint32_t pool = 0; pool < SHM_POOLS; pool++) {
		if (!shm_test_bit(pools.words, pool) ||
		    !shm_begin_cleanup(shm, LOCK_FIRST_POOL + pool))
			continue;
		if (shm_is_pool_unused(segment, pool)) {
			shm_pool_deallocate(shm, pool);
			shm_assign_bit(segment->allocated_pools.words, pool, false);
		}
		shm_end_cleanup(shm, LOCK_FIRST_POOL + pool);
	}
}

/* Takes the lowest free pool, so that the file grows only with the number of concurrent lanes. */
static int shm_lock_pool(struct shm *shm, int fd, struct shm_slot_lock *lock)
{
	struct shm_segment *segment = shm->file.segment;
	struct pool_set pools;

	memset(&pools, 0xff, sizeof(pools));
	shm_exclude_used_pools(segment, &pools);
	for (uint32_t pool = 0; pool < SHM_POOLS; pool++) {
		if (!shm_test_bit(pools.words, pool) ||
		    !shm_try_lock_byte(fd, F_WRLCK, LOCK_FIRST_POOL + pool))
			continue;
		if (shm_is_pool_unused(segment, pool)) {
			lock->pool = pool;
			shm_assign_bit(segment->allocated_pools.words, pool, true);
			return shm_pool_allocate(shm, pool);
		}
		shm_try_lock_byte(fd, F_UNLCK, LOCK_FIRST_POOL + pool);
	}
	return set_error(ENOSPC,
			 "all %u shared-memory pools of %.96s are mapped by lanes that are stopped "
			 "or not polled",
			 SHM_POOLS, segment->name);
}

static int shm_lock_slot(struct shm *shm, int fd, struct shm_slot_lock *lock)
{
	for (uint8_t slot = SHM_FIRST_SLOT; slot <= SHM_LAST_SLOT; slot++) {
		if (!shm_slot_check_alive(shm, slot) && shm_try_lock_byte(fd, F_WRLCK, slot)) {
			lock->slot = slot;
			return shm_file_allocate(&shm->file,
						 (off_t)offsetof(struct shm_segment, slots[slot]),
						 sizeof(struct shm_slot));
		}
	}
	return set_error(ENOSPC, "%.96s already has its limit of %d lanes", shm->file.segment->name,
			 SHM_LAST_SLOT);
}

/* Takes the lane's locks on `fd`, a file description of its own. */
static int shm_take_lane_locks(struct shm *shm, int fd, struct shm_slot_lock *lock)
{
	struct shm_segment *segment = shm->file.segment;
	int ret = shm_lock_slot(shm, fd, lock);

	if (ret < 0)
		return ret;
	shm_reset_slot(segment, lock->slot);
	lock->epoch = load_acquire(&segment->slots[lock->slot].epoch) | 1;
	if (!shm_try_lock_byte(fd, F_WRLCK, shm_get_epoch_lock(lock->slot, lock->epoch)))
		return set_error(errno, "cannot lock %s: %m", shm->file.path);
	ret = shm_lock_pool(shm, fd, lock);
	if (ret < 0)
		return ret;
	/*
	 * A mapping keeps the file description, and so its locks, after the descriptor is closed.
	 * Unlike a descriptor it is also withheld from a child of clone(), which would keep a dead
	 * lane's slot.
	 */
	lock->lock_mapping =
		FORK_MAP(PAGE_BYTES, mmap(nullptr, PAGE_BYTES, PROT_NONE, MAP_SHARED, fd, 0));
	if (lock->lock_mapping == MAP_FAILED)
		return set_error(errno, "cannot map the shared memory in %s: %m", shm->file.path);
	return 0;
}

static int shm_try_acquire_slot(struct shm *shm, struct shm_slot_lock *lock)
{
	char path[SHM_PATH_BYTES];
	int ret;
	int fd;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", shm->file.fd);
	if (FORK_OPEN_FD(&fd, open(path, O_RDWR | O_CLOEXEC)) < 0)
		return set_error(errno, "cannot open %s again: %m", shm->file.path);
	ret = shm_take_lane_locks(shm, fd, lock);
	fork_close_fd(&fd);
	if (ret < 0)
		shm_reclaim_pools(shm);
	return ret;
}

int shm_slot_acquire(struct shm *shm, struct shm_slot_lock *lock)
{
	int ret;

	if (!shm_is_owner_process(shm))
		return set_error(
			EPERM, "this device was opened before fork(); open it again in the child");
	ret = shm_try_acquire_slot(shm, lock);
	if (ret != -ENOSPC)
		return ret;
	/* Lanes that were killed may hold the memory. */
	slot_set_for_each(slot, &shm->file.segment->held)
		shm_slot_check_alive(shm, slot);
	shm_reclaim_pools(shm);
	return shm_try_acquire_slot(shm, lock);
}

void shm_slot_publish(struct shm *shm, const struct shm_slot_lock *lock)
{
	struct shm_segment *segment = shm->file.segment;
	struct shm_slot *slot = &segment->slots[lock->slot];

	slot->pid = shm->pid;
	store_relaxed(&slot->pool, lock->pool);
	shm_assign_bit(segment->ever_held.words, lock->slot, true);
	shm_assign_bit(segment->held.words, lock->slot, true);
	store_release(&slot->epoch, lock->epoch);
}

void shm_slot_release(struct shm *shm, const struct shm_slot_lock *lock)
{
	if (!shm_is_owner_process(shm))
		return;
	shm_reset_slot(shm->file.segment, lock->slot);
	fork_unmap(lock->lock_mapping, PAGE_BYTES);
	shm_reclaim_pools(shm);
}
