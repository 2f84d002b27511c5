/* SPDX-License-Identifier: BSD-3-Clause */
#include "lock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Consecutive acquisitions that earn the bias: they save more than one revocation costs. */
constexpr uint32_t BIAS_THRESHOLD = 1024;

static bool has_membarrier;

/* At load time, because registration takes milliseconds once the process has several threads. */
[[gnu::constructor]] static void lock_register_membarrier(void)
{
	has_membarrier =
		syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

/* Returns false if `deadline`, which may be null, has passed. Preserves errno. */
static bool lock_wait_futex(uint32_t *word, uint32_t value, const struct timespec *deadline)
{
	const int saved_errno = errno;
	const bool timed_out =
		syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME, value,
			deadline, nullptr, FUTEX_BITSET_MATCH_ANY) < 0 &&
		errno == ETIMEDOUT;

	errno = saved_errno;
	return !timed_out;
}

void shim_lock_wake_revoker(struct thread_slot *slot)
{
	syscall(SYS_futex, &slot->in_critical_section, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void lock_init(struct biased_lock *lock)
{
	*lock = (struct biased_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

/* Requires the mutex. Returns false if the bias owner still holds the lock at `deadline`. */
static bool lock_revoke_bias(struct biased_lock *lock, const struct timespec *deadline)
{
	struct thread_slot *slot = lock->bias_owner;

	if (!slot)
		return true;
	__atomic_store_n(&lock->bias_owner, nullptr, __ATOMIC_SEQ_CST);
	/*
	 * Orders the owner's store to `in_critical_section` before its load of `bias_owner`: either
	 * this thread sees the store, or the owner sees the revocation.
	 */
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	while (load_acquire(&slot->in_critical_section)) {
		if (!lock_wait_futex(&slot->in_critical_section, 1, deadline))
			return false;
	}
	return true;
}

static void lock_update_bias(struct biased_lock *lock)
{
	void *self = __builtin_thread_pointer();

	lock->consecutive_count = lock->last_thread == self ? lock->consecutive_count + 1 : 0;
	lock->last_thread = self;
	if (lock->consecutive_count != BIAS_THRESHOLD || !has_membarrier)
		return;
	for (struct thread_slot *slot = lock->slots; slot < lock->slots + THREAD_SLOT_COUNT;
	     slot++) {
		if (!slot->thread)
			store_relaxed(&slot->thread, self);
		if (slot->thread == self) {
			store_release(&lock->bias_owner, slot);
			return;
		}
	}
}

/* Requires the mutex. Returns false if the bias owner still holds the lock at `deadline`. */
static bool lock_finish_acquire(struct biased_lock *lock, const struct timespec *deadline)
{
	store_relaxed(&lock->mutex_owner, __builtin_thread_pointer());
	if (!lock_revoke_bias(lock, deadline))
		return false;
	lock->holder = nullptr;
	lock_update_bias(lock);
	return true;
}

/*
 * ThreadSanitizer checks no lock order for a timed lock. It would report one between lanes, since
 * it does not know that the control mutex serializes the threads that hold several.
 */
void shim_lock_slow_path(struct biased_lock *lock)
{
	static const struct timespec never = { .tv_sec = LONG_MAX };

	if (pthread_mutex_trylock(&lock->mutex)) {
		__atomic_add_fetch(&lock->waiter_count, 1, __ATOMIC_RELAXED);
		pthread_mutex_timedlock(&lock->mutex, &never);
		__atomic_sub_fetch(&lock->waiter_count, 1, __ATOMIC_RELAXED);
	}
	lock_finish_acquire(lock, nullptr);
}

bool lock_try_acquire(struct biased_lock *lock)
{
	return lock_acquire_biased(lock) ||
	       (!lock_is_contended(lock) && pthread_mutex_trylock(&lock->mutex) == 0 &&
		lock_finish_acquire(lock, nullptr));
}

bool lock_acquire_until(struct biased_lock *lock, const struct timespec *deadline)
{
	return pthread_mutex_timedlock(&lock->mutex, deadline) == 0 &&
	       lock_finish_acquire(lock, deadline);
}

bool lock_is_held_by_caller(const struct biased_lock *lock)
{
	const void *self = __builtin_thread_pointer();

	for (const struct thread_slot *slot = lock->slots; slot < lock->slots + THREAD_SLOT_COUNT;
	     slot++) {
		if (load_relaxed(&slot->thread) == self && slot->in_critical_section)
			return true;
	}
	return load_relaxed(&lock->mutex_owner) == self;
}
