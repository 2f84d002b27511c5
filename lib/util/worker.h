/* SPDX-License-Identifier: BSD-3-Clause */
/* A thread that makes calls which can block, in order, so that a polling thread does not. */
#pragma once

#include "list.h"

struct worker;

struct worker_job {
	struct list node;		     /* initialise with list_init() */
	void (*run)(struct worker_job *job); /* may free the job */
};

/* Runs `periodic_job` every `period_ns`. The thread blocks all signals. Returns 0 or -errno. */
int worker_start(const char *name, struct worker_job *periodic_job, uint64_t period_ns,
		 struct worker **worker);

/* Runs the jobs that are queued, then ends the thread and frees the worker. */
void worker_stop(struct worker *worker);

/* Does not wait. A job that is already queued runs once. */
void worker_submit(struct worker *worker, struct worker_job *job);

/*
 * Waits for all submitted jobs, and returns whether they have run. `timeout_ns` counts from the
 * start of the job that is running, if any, so that one blocked job delays its callers only once.
 */
bool worker_wait_for_jobs(struct worker *worker, uint64_t timeout_ns);
