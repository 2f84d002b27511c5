/* SPDX-License-Identifier: BSD-3-Clause */
/* The state that the workers share: the device and the first error. */
#include <stdio.h>

#include "clock.h"
#include "ipaddr.h"
#include "worker.h"

struct ip_string format_sockaddr(const struct sockaddr_storage *addr)
{
	struct in6_addr ip = {};
	uint16_t port = 0;

	ip_from_sockaddr((const struct sockaddr *)addr, &ip, &port);
	return ip_format_endpoint(&ip, port);
}

int worker_pool_open(struct worker_pool *pool, const char *spec)
{
	int ret = propagate_rdmanic_error(rdmanic_dev_open(spec, &pool->dev));

	sem_init(&pool->run_finished, 0, 0);
	pthread_mutex_init(&pool->error_lock, nullptr);
	return ret < 0 ? ret : propagate_rdmanic_error(rdmanic_pd_alloc(pool->dev, &pool->pd));
}

void worker_pool_set_error(struct worker_pool *pool, int error)
{
	pthread_mutex_lock(&pool->error_lock);
	if (!pool->error) {
		snprintf(pool->error_text, sizeof(pool->error_text), "%s", error_get_message());
		store_release(&pool->error, error);
	}
	pthread_mutex_unlock(&pool->error_lock);
}

int worker_pool_get_error(struct worker_pool *pool)
{
	int error = load_acquire(&pool->error);

	return error ? set_error(-error, "%s", pool->error_text) : 0;
}

int worker_pool_close(struct worker_pool *pool)
{
	store_release(&pool->shutdown_requested, true);
	/*
	 * A listener's worker 0 adds the others, so `worker_count` is final only after it is
	 * joined. The acquire load orders the count before the reads of `workers`.
	 */
	for (unsigned int i = 0; i < load_acquire(&pool->worker_count); i++)
		if (pool->workers[i]->launched)
			pthread_join(pool->workers[i]->thread, nullptr);
	if (pool->dev)
		rdmanic_dev_close(pool->dev);
	for (unsigned int i = 0; i < pool->worker_count; i++)
		free(pool->workers[i]);
	return worker_pool_get_error(pool);
}

int worker_pool_add_worker(struct worker_pool *pool, struct worker **out)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int ret;

	if (!worker)
		return set_error_no_memory("a lane");
	ret = propagate_rdmanic_error(rdmanic_lane_open(pool->dev, &worker->lane));
	if (ret < 0) {
		free(worker);
		return ret;
	}
	worker->pool = pool;
	worker->index = pool->worker_count;
	worker->polls_to_tick = worker->polls_per_tick = 1;
	worker->now_ns = worker->last_busy_ns = clock_get_ns();
	pool->workers[worker->index] = *out = worker;
	store_release(&pool->worker_count, worker->index + 1);
	return 0;
}

int worker_pool_announce_address(struct worker_pool *pool, uint16_t port)
{
	struct sockaddr_storage addr;
	int ret = propagate_rdmanic_error(rdmanic_dev_source(pool->dev, nullptr, &addr));

	if (ret < 0)
		return ret;
	((struct sockaddr_in *)&addr)->sin_port = htons(port); /* sin6_port is at the same offset */
	if (pool->report_fd >= 0)
		dprintf(pool->report_fd, "%s\n", format_sockaddr(&addr).text);
	else
		fprintf(stderr, "listening on %s (%s)\n", format_sockaddr(&addr).text,
			rdmanic_dev_info(pool->dev)->name);
	return 0;
}
