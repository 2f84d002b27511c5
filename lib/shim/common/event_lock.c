/* SPDX-License-Identifier: BSD-3-Clause */
/* The locks are static, so that fork() can acquire them all and they outlive their queues. */
#include "event_lock.h"

constexpr unsigned int CHANNEL_LOCK_COUNT = 15;

struct event_lock shim_event_locks[1 + CHANNEL_LOCK_COUNT];

struct event_lock *event_lock_assign(void)
{
	static unsigned int assigned_count;

	return &shim_event_locks[1 + (__atomic_fetch_add(&assigned_count, 1, __ATOMIC_RELAXED) %
				      CHANNEL_LOCK_COUNT)];
}

void event_lock_prepare_fork(void)
{
	for (unsigned int i = 0; i <= CHANNEL_LOCK_COUNT; i++)
		pthread_mutex_lock(&shim_event_locks[i].mutex);
}

void event_lock_resume_parent(void)
{
	for (unsigned int i = 0; i <= CHANNEL_LOCK_COUNT; i++)
		pthread_mutex_unlock(&shim_event_locks[i].mutex);
}

/* Also called in a forked child, whose thread ID is not that of a recursive mutex's owner. */
[[gnu::constructor]] void event_lock_init_all(void)
{
	for (unsigned int i = 0; i <= CHANNEL_LOCK_COUNT; i++)
		shim_event_locks[i] = (struct event_lock){ PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
							   PTHREAD_COND_INITIALIZER };
}
