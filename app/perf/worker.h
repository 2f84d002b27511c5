/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker is a thread that owns a lane. A worker pool holds the device and the workers of the
 * client or of the listener.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "bits.h"
#include "error.h"
#include "ipaddr.h"
#include "profile.h"
#include "program.h"
#include "test_config.h"

constexpr unsigned int MAX_LANES = 64;

struct run_stats {
	uint64_t message_count; /* delivered and completed */
	uint64_t lost_count;	/* sent on an unreliable QP and not delivered */
	uint64_t unsent_count;	/* scheduled by an open loop, but not posted by the deadline */
	uint64_t start_ns;
	uint64_t end_ns;
	struct histogram latency;
	struct profile profile; /* with --profile */
};

struct worker {
	struct rdmanic_lane *lane;
	uint32_t polls_to_tick;
	uint32_t polls_per_tick;
	uint32_t work_found;	 /* nonzero if a poll found work since the last tick */
	uint64_t now_ns;	 /* at the last tick */
	uint64_t last_busy_ns;	 /* the last tick that saw work */
	uint64_t deadline_ns;	 /* when the measurement loop stops posting */
	uint64_t next_send_ns;	 /* if not 0, no sleep may extend past this time */
	uint64_t sleep_until_ns; /* until this time, sleep instead of yielding */
	/* The message count for the progress display; see worker_add_progress(). */
	uint64_t progress_count;
	/* Called at each tick to service the connections. An error aborts the current operation. */
	int (*periodic_check)(struct worker *worker);
	void *context;	   /* the protocol's state */
	uint32_t side_qpn; /* the side channel's QP, which --profile excludes */
	/* Set by the main thread; called and cleared at the next tick. */
	void (*pending_callback)(struct worker *worker);
	bool drains_on_signal; /* a stop signal ends the run early instead of failing it */
	bool launched;
	unsigned int index;
	struct worker_pool *pool;
	int (*thread_main)(struct worker *worker);
	pthread_t thread;
	struct run_stats stats;
};

struct worker_pool {
	struct rdmanic_dev *dev;
	struct rdmanic_pd *pd;
	const struct protocol *protocol;
	unsigned int lane_count; /* the final `worker_count` */
	unsigned int worker_count;
	struct worker *workers[MAX_LANES];
	int cpus[MAX_LANES]; /* for each lane, if `pinned` */
	bool pinned;
	bool oversubscribed; /* there are fewer cores than workers */
	uint64_t timeout_ns;
	int report_fd; /* the pipe on which a child listener reports its address, or -1 */

	/* The main thread's requests to the workers. */
	struct test_config config;
	uint64_t run_generation; /* its release store publishes `config` and starts a run */
	bool stop_requested;	 /* ends the current run */
	bool shutdown_requested;
	unsigned int barrier_count; /* workers that have finished the warm-up */
	sem_t run_finished;

	int error; /* the first error; its release store publishes `error_text` */
	char error_text[512];
	pthread_mutex_t error_lock;
};

/* Returns `ret`. If it is an error, copies rdmanic_error() to this thread's error message. */
static inline int propagate_rdmanic_error(int ret)
{
	return error_propagate(ret, rdmanic_error);
}

struct ip_string format_sockaddr(const struct sockaddr_storage *addr);

/* The caller must have set the fields from `protocol` to `report_fd`, and zeroed the rest. */
[[nodiscard]] int worker_pool_open(struct worker_pool *pool, const char *spec);

/* Joins the workers, frees all resources, and returns the first error of any worker. */
[[nodiscard]] int worker_pool_close(struct worker_pool *pool);

/* The calling thread may use the new worker's lane until worker_start_thread(). */
[[nodiscard]] int worker_pool_add_worker(struct worker_pool *pool, struct worker **worker);
[[nodiscard]] int worker_start_thread(struct worker *worker,
				      int (*thread_main)(struct worker *worker));

/* Records `error` and the current message unless an error is recorded. Every worker then stops. */
void worker_pool_set_error(struct worker_pool *pool, int error);
[[nodiscard]] int worker_pool_get_error(struct worker_pool *pool);

/* Reports the listening address on `report_fd`, or else on stderr. */
[[nodiscard]] int worker_pool_announce_address(struct worker_pool *pool, uint16_t port);

[[nodiscard]] int worker_run_tick(struct worker *worker);

/*
 * Polls the lane. The clock is read, and periodic work runs, only at a tick: once in
 * `polls_per_tick` calls.
 */
static inline int worker_poll(struct worker *worker)
{
	worker->work_found |= rdmanic_lane_poll(worker->lane);
	return likely(--worker->polls_to_tick) ? 0 : worker_run_tick(worker);
}

static inline void worker_add_progress(struct worker *worker, uint64_t messages)
{
	store_relaxed(&worker->progress_count, worker->progress_count + messages);
}

static inline bool worker_deadline_passed(const struct worker *worker)
{
	return worker->now_ns >= worker->deadline_ns;
}

/*
 * Calls `period` once to warm up and, after a barrier of all workers, once to measure. `period`
 * must post until worker_deadline_passed(), wait for the messages in flight, and add to
 * `worker->stats`.
 */
[[nodiscard]] int worker_run_measurement(struct worker *worker, int (*period)(void *arg),
					 void *arg);
