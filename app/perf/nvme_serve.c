/* SPDX-License-Identifier: BSD-3-Clause */
/* The listener for NVMe operations: the target library with one namespace in RAM. */
#include <unistd.h>

#include <rdmanic_nvmet.h>

#include "nvme.h"

constexpr uint32_t DEFAULT_NAMESPACE_BYTES = 64 << 20;
constexpr uint32_t POLL_INTERVAL_US = 10000;

static int nvme_propagate_target_error(int ret)
{
	return error_propagate(ret, rdmanic_nvmet_error);
}

static int nvme_run_target_lane(struct worker *worker)
{
	return nvme_propagate_target_error(rdmanic_nvmet_lane_run(worker->context));
}

static int nvme_start_target_lane(struct worker_pool *pool, struct rdmanic_nvmet *target,
				  struct worker *worker, unsigned int index)
{
	struct rdmanic_nvmet_lane *lane;
	int ret = nvme_propagate_target_error(rdmanic_nvmet_lane_open(target, &lane));

	if (ret < 0)
		return ret;
	worker->pool = pool;
	worker->index = index;
	worker->context = lane;
	return worker_start_thread(worker, nvme_run_target_lane);
}

/* Waits until a host has connected, and then until all have disconnected. */
static int nvme_wait_for_disconnect(struct worker_pool *pool, struct rdmanic_nvmet *target)
{
	struct rdmanic_nvmet_census controllers = { 0 };

	while (!controllers.ever || controllers.now) {
		if (stop_signal)
			return set_error(EINTR, "interrupted");
		if (worker_pool_get_error(pool) < 0)
			return worker_pool_get_error(pool);
		usleep(POLL_INTERVAL_US);
		controllers = rdmanic_nvmet_controllers(target);
	}
	return 0;
}

int nvme_serve(struct worker_pool *pool, const struct test_config *config, uint16_t port)
{
	static const char *const hosts[] = { HOST_NQN };
	const struct rdmanic_nvmet_config target_config = {
		.nqn = SCRATCH_NQN, .port = port, .hosts = hosts, .host_count = RTE_DIM(hosts)
	};
	uint64_t bytes = config->working_set ? config->working_set : DEFAULT_NAMESPACE_BYTES;
	struct rdmanic_nvmet_ns_attr attr = {
		.bytes = RTE_ALIGN_CEIL(RTE_MAX(bytes, config->size * pool->lane_count),
					NVME_PAGE_BYTES)
	};
	struct worker *workers = calloc(pool->lane_count, sizeof(*workers));
	struct rdmanic_nvmet *target;
	int ret = workers ? nvme_propagate_target_error(
				    rdmanic_nvmet_create(pool->dev, &target_config, &target))
			  : set_error_no_memory("the lanes");

	if (ret < 0) {
		free(workers);
		return ret;
	}
	ret = nvme_propagate_target_error(rdmanic_nvmet_set_state_directory(target, nullptr));
	if (ret == 0)
		ret = nvme_propagate_target_error(rdmanic_nvmet_add_ram(target, &attr));
	for (unsigned int i = 0; ret == 0 && i < pool->lane_count; i++)
		ret = nvme_start_target_lane(pool, target, &workers[i], i);
	if (ret == 0)
		ret = worker_pool_announce_address(pool, rdmanic_nvmet_port(target));
	if (ret == 0)
		ret = nvme_wait_for_disconnect(pool, target);
	rdmanic_nvmet_stop(target);
	for (unsigned int i = 0; i < pool->lane_count; i++) {
		if (workers[i].launched)
			pthread_join(workers[i].thread, nullptr);
		rdmanic_nvmet_lane_close(workers[i].context);
	}
	rdmanic_nvmet_destroy(target);
	free(workers);
	return ret;
}
