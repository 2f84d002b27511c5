/* SPDX-License-Identifier: BSD-3-Clause */
/* The monotonic clock and random numbers. */
#pragma once

#include <stdlib.h>
#include <time.h>

#include "bitfield.h"
#include "compiler.h"
#include "time_units.h"

static inline uint64_t timespec_to_ns(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return timespec_to_ns(now);
}

static inline uint64_t clock_get_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC);
}

static inline struct timespec timespec_from_ns(uint64_t ns)
{
	struct timespec time = { (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };

	return time;
}

/* Returns a cryptographically secure value. Makes a system call. */
static inline uint64_t random_get_seed(void)
{
	uint64_t seed;

	arc4random_buf(&seed, sizeof(seed));
	return seed;
}

/* SplitMix64: deterministic, and valid for any `*state`. rte_rand() needs EAL for its seed. */
static inline uint64_t random_next(uint64_t *state)
{
	uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
	return mixed ^ mixed >> 31;
}
