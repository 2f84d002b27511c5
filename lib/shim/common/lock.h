/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A biased lock, which protects one lane.
 *
 * The two atomic instructions of a mutex are a third of the cost of a small post. A thread that
 * acquires the mutex BIAS_THRESHOLD times in a row therefore becomes the bias owner, and then locks
 * with plain stores. Any other thread acquires the mutex and revokes the bias, using membarrier(2)
 * in place of the fences that the owner omits.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "compiler.h"

constexpr size_t THREAD_SLOT_COUNT = 64;

/*
 * A `thread_slot` is never reassigned: its thread may still store to `in_critical_section` after
 * its bias is revoked.
 */
struct thread_slot {
	void *thread;
	uint32_t in_critical_section;
};

struct biased_lock {
	struct thread_slot *bias_owner;
	struct thread_slot *holder; /* the holder's slot; null if the holder has the mutex */
	void *mutex_owner;	    /* the thread pointer, or null */
	uint32_t waiter_count;
	uint32_t consecutive_count; /* of acquisitions of the mutex by `last_thread` */
	void *last_thread;
	pthread_mutex_t mutex;
	struct thread_slot slots[THREAD_SLOT_COUNT];
};

/* Also resets a lock in a forked child, where another thread of the parent may hold the mutex. */
void lock_init(struct biased_lock *lock);

void shim_lock_slow_path(struct biased_lock *lock);
void shim_lock_wake_revoker(struct thread_slot *slot);

/* Returns false if another thread has the mutex. It may wait for a bias owner to unlock. */
[[nodiscard]] bool lock_try_acquire(struct biased_lock *lock);

/* `deadline` is on CLOCK_REALTIME. After a timeout, the lock cannot be acquired again. */
[[nodiscard]] bool lock_acquire_until(struct biased_lock *lock, const struct timespec *deadline);

/* Async-signal-safe. */
bool lock_is_held_by_caller(const struct biased_lock *lock);

static inline void lock_release_biased(const struct biased_lock *lock, struct thread_slot *slot)
{
	store_release(&slot->in_critical_section, 0);
	/* The store above before the load of `bias_owner`; see lock_revoke_bias(). */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (unlikely(load_relaxed(&lock->bias_owner) != slot))
		shim_lock_wake_revoker(slot);
}

/* Returns false if the calling thread is not the bias owner. */
static ALWAYS_INLINE bool lock_acquire_biased(struct biased_lock *lock)
{
	struct thread_slot *slot = load_acquire(&lock->bias_owner);

	if (unlikely(!slot || slot->thread != __builtin_thread_pointer()))
		return false;
	store_relaxed(&slot->in_critical_section, 1);
	/* The store above before the load of `bias_owner`; see lock_revoke_bias(). */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (unlikely(load_acquire(&lock->bias_owner) != slot)) {
		lock_release_biased(lock, slot);
		return false;
	}
	lock->holder = slot;
	return true;
}

static ALWAYS_INLINE void lock_acquire(struct biased_lock *lock)
{
	if (!lock_acquire_biased(lock))
		shim_lock_slow_path(lock);
}

static ALWAYS_INLINE void lock_release(struct biased_lock *lock)
{
	if (likely(lock->holder)) {
		lock_release_biased(lock, lock->holder);
	} else {
		store_relaxed(&lock->mutex_owner, nullptr);
		pthread_mutex_unlock(&lock->mutex);
	}
}

/* If true, a thread that acquires the lock in a loop must yield, or it starves the waiters. */
static inline bool lock_is_contended(const struct biased_lock *lock)
{
	return load_relaxed(&lock->waiter_count) != 0;
}
