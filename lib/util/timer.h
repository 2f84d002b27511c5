/* SPDX-License-Identifier: BSD-3-Clause */
/* Timers in an intrusive pairing heap. They neither allocate nor read a clock. */
#pragma once

#include "bits.h"

struct timer;
typedef void timer_fn(struct timer *timer, uint64_t now_ns);

struct timer {
	uint64_t expiry_ns; /* TIMEOUT_INFINITE while stopped */
	timer_fn *expire;
	struct timer *child;
	struct timer *sibling;
	struct timer *prev; /* the previous sibling or, for a first child, the parent */
};

struct timers {
	struct timer *first;
};

void timer_init(struct timer *timer, timer_fn *expire);

/* Starts or reschedules `timer`. An `expiry_ns` of TIMEOUT_INFINITE stops it. */
void timer_start(struct timers *timers, struct timer *timer, uint64_t expiry_ns);
void timer_stop(struct timers *timers, struct timer *timer);

/* Stops a bounded number of expired timers and calls their `expire`. Returns that number. */
uint32_t timers_run(struct timers *timers, uint64_t now_ns);

/*
 * Reschedules `timer` only to an earlier time. For a deadline that usually advances: the timer
 * expires early, and its callback checks the deadline and restarts it.
 */
static inline void timer_reduce(struct timers *timers, struct timer *timer, uint64_t expiry_ns)
{
	if (expiry_ns < timer->expiry_ns)
		timer_start(timers, timer, expiry_ns);
}

static inline uint64_t timers_get_next_expiry(const struct timers *timers)
{
	return timers->first ? timers->first->expiry_ns : TIMEOUT_INFINITE;
}
