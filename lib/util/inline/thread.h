/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <pthread.h>
#include <signal.h>

/*
 * pthread_create() for a library thread. It blocks all signals, so that they are delivered to the
 * application's threads. Returns 0 or an errno.
 */
[[nodiscard]] static inline int thread_create_signals_blocked(pthread_t *thread,
							      void *(*run)(void *), void *arg)
{
	pthread_attr_t attributes;
	sigset_t signals;
	int error;

	sigfillset(&signals);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &signals);
	error = pthread_create(thread, &attributes, run, arg);
	pthread_attr_destroy(&attributes);
	return error;
}
