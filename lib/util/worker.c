/* SPDX-License-Identifier: BSD-3-Clause */
#include "worker.h"

#include <pthread.h>
#include <string.h>

#include "cancel.h"
#include "clock.h"
#include "error.h"
#include "thread.h"

struct worker {
	pthread_t thread;
	const char *name;
	struct worker_job *periodic_job;
	uint64_t period_ns;
	pthread_mutex_t lock; /* for the fields below; never held while a job runs */
	pthread_cond_t changed;
	struct list jobs;
	uint64_t submitted_count;
	uint64_t completed_count;
	uint64_t job_start_ns; /* 0 while no job runs */
	bool is_stopping;
};

/* Returns false at the deadline. */
static bool worker_wait_for_change(struct worker *worker, uint64_t deadline_ns)
{
	const struct timespec deadline = timespec_from_ns(deadline_ns);

	return pthread_cond_clockwait(&worker->changed, &worker->lock, CLOCK_MONOTONIC,
				      &deadline) == 0;
}

static void worker_run_job(struct worker *worker, struct worker_job *job)
{
	worker->job_start_ns = clock_get_ns();
	pthread_mutex_unlock(&worker->lock);
	job->run(job);
	pthread_mutex_lock(&worker->lock);
	worker->job_start_ns = 0;
}

static void *worker_run_thread(void *arg)
{
	struct worker *worker = arg;
	uint64_t next_period_ns = clock_get_ns() + worker->period_ns;

	/* Naming another thread opens a file in /proc, which a fork() would pass on. */
	pthread_setname_np(pthread_self(), worker->name);
	pthread_mutex_lock(&worker->lock);
	while (!worker->is_stopping || !list_empty(&worker->jobs)) {
		if (!list_empty(&worker->jobs)) {
			struct worker_job *job =
				list_entry(worker->jobs.next, struct worker_job, node);

			list_remove(&job->node);
			worker_run_job(worker, job);
			worker->completed_count++;
			pthread_cond_broadcast(&worker->changed);
		} else if (!worker_wait_for_change(worker, next_period_ns)) {
			worker_run_job(worker, worker->periodic_job);
			next_period_ns = clock_get_ns() + worker->period_ns;
		}
	}
	pthread_mutex_unlock(&worker->lock);
	return nullptr;
}

int worker_start(const char *name, struct worker_job *periodic_job, uint64_t period_ns,
		 struct worker **out)
{
	struct worker *worker = malloc(sizeof(*worker));
	int error;

	if (!worker)
		return set_error_no_memory("a thread");
	*worker = (struct worker){ .name = name,
				   .periodic_job = periodic_job,
				   .period_ns = period_ns,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .changed = PTHREAD_COND_INITIALIZER };
	list_init(&worker->jobs);
	error = thread_create_signals_blocked(&worker->thread, worker_run_thread, worker);
	if (error) {
		free(worker);
		return set_error(error, "cannot start thread %s: %s; see 'ulimit -u'", name,
				 strerror(error));
	}
	*out = worker;
	return 0;
}

void worker_stop(struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	worker->is_stopping = true;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
	pthread_join(worker->thread, nullptr);
	free(worker);
}

void worker_submit(struct worker *worker, struct worker_job *job)
{
	pthread_mutex_lock(&worker->lock);
	if (!list_linked(&job->node)) {
		list_append(&worker->jobs, &job->node);
		worker->submitted_count++;
		pthread_cond_broadcast(&worker->changed);
	}
	pthread_mutex_unlock(&worker->lock);
}

bool worker_wait_for_jobs(struct worker *worker, uint64_t timeout_ns)
{
	CANCEL_DISABLED();
	uint64_t expected_count, deadline_ns;
	bool is_complete;

	pthread_mutex_lock(&worker->lock);
	expected_count = worker->submitted_count;
	deadline_ns = (worker->job_start_ns ? worker->job_start_ns : clock_get_ns()) + timeout_ns;
	while (worker->completed_count < expected_count) {
		if (!worker_wait_for_change(worker, deadline_ns))
			break;
	}
	is_complete = worker->completed_count >= expected_count;
	pthread_mutex_unlock(&worker->lock);
	return is_complete;
}
