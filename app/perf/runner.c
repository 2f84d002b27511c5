/* SPDX-License-Identifier: BSD-3-Clause */
#include "runner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "units.h"
#include "workload.h"

constexpr uint64_t PROGRESS_AFTER_NS = 2 * NS_PER_S;

static int runner_run_worker(struct worker *worker)
{
	struct worker_pool *pool = worker->pool;
	uint64_t run_count = 0;
	int ret = 0;

	while (ret == 0 && !load_acquire(&pool->shutdown_requested)) {
		if (load_acquire(&pool->run_generation) > run_count) {
			struct test_config share = test_config_get_lane_share(
				&pool->config, worker->index, pool->lane_count);

			run_count++;
			ret = pool->protocol->run(worker, &share);
			if (ret == 0)
				sem_post(&pool->run_finished);
		} else {
			ret = worker_poll(worker);
		}
	}
	if (ret < 0)
		worker_pool_set_error(pool, ret);
	/* Lanes that are still connecting read lane 0's `context`, which disconnect() frees. */
	while (!load_acquire(&pool->run_generation) && !load_acquire(&pool->shutdown_requested))
		usleep(1000);
	pool->protocol->disconnect(worker);
	return ret;
}

int runner_connect(struct worker_pool *pool, const struct sockaddr_storage *server)
{
	int ret = 0;

	while (ret == 0 && pool->worker_count < pool->lane_count) {
		struct worker *worker;

		ret = worker_pool_add_worker(pool, &worker);
		if (ret < 0)
			break;
		ret = pool->protocol->connect(worker, server);
		worker->drains_on_signal = true;
		if (ret == 0)
			ret = worker_start_thread(worker, runner_run_worker);
		if (ret < 0) {
			worker_pool_set_error(pool, ret);
			pool->protocol->disconnect(worker);
		}
	}
	return ret;
}

int runner_start(struct worker_pool *pool, const struct test_config *config)
{
	struct test_config resolved = *config;
	int ret = worker_pool_get_error(pool);

	if (ret == 0 && workload_get(config->op)->protocol != pool->protocol)
		ret = set_error(EINVAL, "--op %s needs a listener that was started with that --op",
				test_config_get_choice(config, "op"));
	if (ret == 0)
		ret = test_config_resolve(&resolved, pool->dev, pool->lane_count);
	if (ret < 0)
		return ret;
	pool->config = resolved;
	pool->barrier_count = 0;
	store_relaxed(&pool->stop_requested, false);
	store_release(&pool->run_generation, pool->run_generation + 1);
	return 0;
}

uint64_t runner_get_progress(const struct worker_pool *pool)
{
	uint64_t message_count = 0;

	for (unsigned int i = 0; i < pool->worker_count; i++)
		message_count += load_relaxed(&pool->workers[i]->progress_count);
	return message_count;
}

/* Overwrites one line on a terminal; otherwise prints one line per second. */
static void runner_show_progress(const struct worker_pool *pool, uint64_t seconds,
				 uint64_t message_count)
{
	bool is_terminal = isatty(STDERR_FILENO);

	if (pool->config.duration_ns <= PROGRESS_AFTER_NS)
		return;
	fprintf(stderr, "%s: %s of %s, %s, %s%s", format_bytes(pool->config.size).text,
		format_duration((double)(seconds * NS_PER_S)).text,
		format_duration((double)pool->config.duration_ns).text,
		format_rate((double)message_count).text,
		format_bandwidth((double)(message_count * pool->config.size)).text,
		is_terminal ? "\033[K\r" : "\n");
}

static void runner_wait_for_workers(struct worker_pool *pool)
{
	uint64_t start_ns = clock_get_ns();
	uint64_t message_count = runner_get_progress(pool);
	uint64_t seconds = 1;

	for (unsigned int finished_count = 0; finished_count < pool->lane_count;) {
		struct timespec deadline = timespec_from_ns(start_ns + seconds * NS_PER_S);

		if (sem_clockwait(&pool->run_finished, CLOCK_MONOTONIC, &deadline) == 0) {
			finished_count++;
		} else if (errno == ETIMEDOUT) {
			uint64_t previous_count = message_count;

			message_count = runner_get_progress(pool);
			runner_show_progress(pool, seconds++, message_count - previous_count);
		}
	}
	if (seconds > 1 && isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
}

int runner_finish(struct worker_pool *pool, struct run_result *result)
{
	struct run_stats *total = &result->total;

	runner_wait_for_workers(pool);
	if (worker_pool_get_error(pool) < 0)
		return worker_pool_get_error(pool);
	memset(result, 0, sizeof(*result));
	result->config = pool->config;
	result->lane_count = pool->lane_count;
	total->start_ns = TIMEOUT_INFINITE;
	for (unsigned int i = 0; i < pool->lane_count; i++) {
		const struct run_stats *lane_stats = &pool->workers[i]->stats;

		total->message_count += lane_stats->message_count;
		total->lost_count += lane_stats->lost_count;
		total->unsent_count += lane_stats->unsent_count;
		total->start_ns = RTE_MIN(total->start_ns, lane_stats->start_ns);
		total->end_ns = RTE_MAX(total->end_ns, lane_stats->end_ns);
		histogram_merge(&total->latency, &lane_stats->latency);
		profile_merge(&total->profile, &lane_stats->profile);
	}
	if (total->lost_count && !total->message_count)
		return set_error(EIO, "all %" PRIu64 " messages were lost", total->lost_count);
	return 0;
}

void runner_call_on_workers(struct worker_pool *pool, void (*callback)(struct worker *worker))
{
	for (unsigned int i = 0; i < pool->worker_count; i++) {
		store_release(&pool->workers[i]->pending_callback, callback);
		while (load_acquire(&pool->workers[i]->pending_callback) &&
		       !load_acquire(&pool->error))
			usleep(1000);
	}
}
