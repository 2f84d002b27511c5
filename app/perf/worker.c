/* SPDX-License-Identifier: BSD-3-Clause */
#include "worker.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

constexpr uint32_t MAX_POLLS_PER_TICK = 256;
constexpr uint32_t OVERSUBSCRIBED_POLLS_PER_TICK = 4;

constexpr uint64_t MAX_TICK_INTERVAL_NS = 200 * NS_PER_US;
constexpr uint64_t YIELD_AFTER_NS = 50 * NS_PER_US;
constexpr uint64_t SLEEP_AFTER_NS = 20 * NS_PER_MS;
constexpr uint64_t SLEEP_TIMEOUT_NS = NS_PER_MS;
constexpr uint64_t SLEEP_PERIOD_NS = 100 * NS_PER_MS;
constexpr uint64_t TIME_SLICE_NS = 2 * NS_PER_MS;
constexpr uint64_t MAX_WARM_UP_NS = 100 * NS_PER_MS;

static void *worker_run_thread(void *arg)
{
	struct worker *worker = arg;
	int ret = worker->thread_main(worker);

	if (ret < 0)
		worker_pool_set_error(worker->pool, ret);
	sem_post(&worker->pool->run_finished);
	return nullptr;
}

int worker_start_thread(struct worker *worker, int (*thread_main)(struct worker *worker))
{
	const struct worker_pool *pool = worker->pool;
	pthread_attr_t attr;
	cpu_set_t cpus;
	int error;

	pthread_attr_init(&attr);
	if (pool->pinned) {
		CPU_ZERO(&cpus);
		CPU_SET(pool->cpus[worker->index], &cpus);
		pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	}
	worker->thread_main = thread_main;
	error = pthread_create(&worker->thread, &attr, worker_run_thread, worker);
	pthread_attr_destroy(&attr);
	if (error)
		return set_error(error, "cannot start the thread of lane %u: %s", worker->index,
				 strerror(error));
	worker->launched = true;
	return 0;
}

/*
 * Adapts `polls_per_tick` to keep ticks under MAX_TICK_INTERVAL_NS apart. A poll takes nanoseconds
 * on shared memory, and milliseconds under an emulator.
 */
static void worker_schedule_tick(struct worker *worker, uint64_t elapsed_ns)
{
	uint32_t max_polls =
		worker->pool->oversubscribed ? OVERSUBSCRIBED_POLLS_PER_TICK : MAX_POLLS_PER_TICK;

	if (elapsed_ns > MAX_TICK_INTERVAL_NS && worker->polls_per_tick > 1)
		worker->polls_per_tick /= 2;
	else if (elapsed_ns < MAX_TICK_INTERVAL_NS / 4 && worker->polls_per_tick < max_polls)
		worker->polls_per_tick *= 2;
	worker->polls_to_tick = worker->polls_per_tick;
}

/* Yields or sleeps when idle, because the peer may be runnable on the same core. */
static void worker_yield_cpu(struct worker *worker)
{
	uint64_t idle_ns = worker->now_ns - worker->last_busy_ns;
	bool may_sleep = !worker->next_send_ns ||
			 worker->next_send_ns > worker->now_ns + 2 * SLEEP_TIMEOUT_NS;

	if (idle_ns <= YIELD_AFTER_NS && !worker->pool->oversubscribed)
		return;
	if (may_sleep && (idle_ns > SLEEP_AFTER_NS || worker->now_ns < worker->sleep_until_ns)) {
		worker->work_found = rdmanic_lane_poll(worker->lane);
		if (!worker->work_found)
			rdmanic_lane_wait(worker->lane, SLEEP_TIMEOUT_NS);
		return;
	}
	sched_yield();
	/*
	 * sched_yield() lets an unrelated process run for a whole time slice, whereas a sleeping
	 * thread preempts it on wake-up. After a slow yield, sleep instead.
	 */
	if (clock_get_ns() - worker->now_ns > TIME_SLICE_NS)
		worker->sleep_until_ns = worker->now_ns + SLEEP_PERIOD_NS;
}

int worker_run_tick(struct worker *worker)
{
	void (*pending_callback)(struct worker *) = load_acquire(&worker->pending_callback);
	struct worker_pool *pool = worker->pool;
	uint64_t now_ns = clock_get_ns();
	bool idle = !worker->work_found;
	int ret;

	worker_schedule_tick(worker, now_ns - worker->now_ns);
	worker->now_ns = now_ns;
	worker->work_found = 0;
	if (pending_callback) {
		pending_callback(worker);
		store_release(&worker->pending_callback, nullptr);
	}
	if (stop_signal && !worker->drains_on_signal)
		return set_error(EINTR, "interrupted");
	if (stop_signal || load_relaxed(&pool->stop_requested))
		worker->deadline_ns = 0;
	ret = worker->periodic_check ? worker->periodic_check(worker) : 0;
	if (ret < 0)
		return ret;
	if (idle)
		worker_yield_cpu(worker);
	else
		worker->last_busy_ns = now_ns;
	return worker_pool_get_error(pool);
}

static int worker_wait_at_barrier(struct worker *worker)
{
	struct worker_pool *pool = worker->pool;
	int ret = 0;

	__atomic_add_fetch(&pool->barrier_count, 1, __ATOMIC_RELAXED);
	while (ret == 0 && load_relaxed(&pool->barrier_count) < pool->lane_count)
		ret = worker_poll(worker);
	return ret;
}

static void worker_record_trace(void *arg, const struct rdmanic_trace *trace)
{
	struct worker *worker = arg;

	if (trace->qpn != worker->side_qpn)
		profile_add(&worker->stats.profile, trace->stage_ns, trace->cause);
}

static int worker_run_period(struct worker *worker, uint64_t duration_ns, int (*period)(void *arg),
			     void *arg)
{
	int ret;

	memset(&worker->stats, 0, sizeof(worker->stats));
	if (worker->pool->config.profile) {
		ret = propagate_rdmanic_error(
			rdmanic_lane_trace(worker->lane, worker_record_trace, worker));
		if (ret < 0)
			return ret;
	}
	worker->stats.start_ns = worker->now_ns = worker->last_busy_ns = clock_get_ns();
	worker->deadline_ns = worker->now_ns + duration_ns;
	ret = period(arg);
	worker->stats.end_ns = clock_get_ns();
	if (worker->pool->config.profile)
		rdmanic_lane_trace(worker->lane, nullptr, nullptr);
	return ret;
}

int worker_run_measurement(struct worker *worker, int (*period)(void *arg), void *arg)
{
	uint64_t duration_ns = worker->pool->config.duration_ns;
	int ret = worker_run_period(worker, RTE_MIN(duration_ns / 10, MAX_WARM_UP_NS), period, arg);

	if (ret == 0)
		ret = worker_wait_at_barrier(worker);
	return ret < 0 ? ret : worker_run_period(worker, duration_ns, period, arg);
}
