/* SPDX-License-Identifier: BSD-3-Clause */
/* --op nvme-read and nvme-write. Each lane is a host with a controller of its own. */
#pragma once

#include "nvme_host.h"
#include "worker.h"
#include "workload.h"

#define HOST_NQN "nqn.2014-08.org.nvmexpress:uuid:3e9a41f6-27d8-4b05-b6c3-90af5d1e7c24"

/* The subsystem of rdmanic-perf's own listener, which needs no --overwrite. */
#define SCRATCH_NQN "nqn.2014-08.org.nvmexpress:uuid:7d0c6a0e-93b5-4c1f-8a62-e15f3b94d7c8"

constexpr uint32_t NVME_QUEUES_MAX = 64;

struct nvme_initiator {
	struct worker *worker;
	struct nvme_host host;
	char subsystem_nqn[NVMF_NQN_SIZE + 1];
	uint16_t cntlid;
	uint16_t queue_size;
	uint32_t queues_granted;
	uint32_t queue_count;
	uint32_t in_capsule_max;
	uint64_t transfer_max;
	struct nvme_queue admin;
	struct nvme_queue queues[NVME_QUEUES_MAX];
};

/* The part of a namespace that one lane accesses. */
struct nvme_extent {
	uint32_t nsid;
	uint8_t block_shift;
	uint64_t first_index; /* in units of `config->size` */
	uint64_t index_count;
};

extern const struct workload nvme_read_workload;
extern const struct workload nvme_write_workload;

int nvme_serve(struct worker_pool *pool, const struct test_config *config, uint16_t port);

/*
 * Runs the test on the first `queue_count` queues. If `fill` is set, writes the whole extent first.
 */
int nvme_run_load(struct nvme_initiator *initiator, const struct test_config *config,
		  const struct nvme_extent *extent, uint32_t queue_count, bool fill);
