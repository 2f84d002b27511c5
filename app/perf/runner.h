/* SPDX-License-Identifier: BSD-3-Clause */
/* The client's main thread: it starts runs on the workers and sums their statistics. */
#pragma once

#include "worker.h"

struct run_result {
	struct test_config config;
	unsigned int lane_count;
	struct run_stats total;
};

/* Connects every lane and starts its worker thread. */
[[nodiscard]] int runner_connect(struct worker_pool *pool, const struct sockaddr_storage *server);

/* Starts a run on every worker. If `config` is rejected, the pool remains usable. */
[[nodiscard]] int runner_start(struct worker_pool *pool, const struct test_config *config);

/* Waits for the run to finish. Prints progress on stderr if it is longer than 2 s. */
[[nodiscard]] int runner_finish(struct worker_pool *pool, struct run_result *result);

/* Returns the number of messages completed since the pool was opened. */
uint64_t runner_get_progress(const struct worker_pool *pool);

/* Calls `callback` on the thread of each worker, one at a time, and waits for it. */
void runner_call_on_workers(struct worker_pool *pool, void (*callback)(struct worker *worker));

static inline double run_result_get_seconds(const struct run_result *result)
{
	return (double)(result->total.end_ns - result->total.start_ns) / NS_PER_S;
}

static inline double run_result_get_rate(const struct run_result *result)
{
	return (double)result->total.message_count / run_result_get_seconds(result);
}
