/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps pthread_cancel() from unwinding a library call. wrappers.c covers librdmanic's own calls
 * into libc. CANCEL_DISABLED() is for the rest: calls into DPDK, formatted output, and the shim.
 */
#pragma once

#include <pthread.h>

/* Returns the previous cancelability state. */
static inline int cancel_disable(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void cancel_restore(const int *state)
{
	pthread_setcancelstate(*state, nullptr);
}

/* Disables cancellation to the end of the block. It costs two atomic instructions. */
#define CANCEL_DISABLED()                                                                          \
	const int cancel_state __attribute__((cleanup(cancel_restore), unused)) = cancel_disable()
