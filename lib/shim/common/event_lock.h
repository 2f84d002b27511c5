/* SPDX-License-Identifier: BSD-3-Clause */
/* The innermost locks of the shim, which protect event queues and event sources. */
#pragma once

#include <pthread.h>

struct event_lock {
	alignas(128) pthread_mutex_t mutex; /* recursive */
	pthread_cond_t acknowledged;
};

/*
 * The first is for asynchronous and CM events, and for the state that their handlers share between
 * lanes. Completion channels use the others, so that independent threads do not contend.
 */
extern struct event_lock shim_event_locks[];

/* Returns the lock for a new completion channel. */
struct event_lock *event_lock_assign(void);

void event_lock_prepare_fork(void);
void event_lock_resume_parent(void);
void event_lock_init_all(void);

static inline struct event_lock *event_lock_acquire(struct event_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	return lock;
}

static inline void event_lock_release(struct event_lock *const *lock)
{
	pthread_mutex_unlock(&(*lock)->mutex);
}

/* These hold an event lock to the end of the block, which must contain no cancellation point. */
#define EVENT_LOCK_HELD(lock)                                                                      \
	[[gnu::cleanup(event_lock_release), maybe_unused]] struct event_lock *const event_guard =  \
		event_lock_acquire(lock)
#define EVENTS_LOCKED() EVENT_LOCK_HELD(shim_event_locks)
