/* SPDX-License-Identifier: BSD-3-Clause */
/* Discovery, connecting to the subsystem, and checking the configuration against the namespace. */
#include "nvme.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <rdmanic_nvmet.h>

#include "clock.h"

constexpr uint32_t DISCOVERY_ENTRIES_MAX = 64;
constexpr uint32_t KEYED_LENGTH_MAX = 8 << 20;

static int nvme_poll_worker(void *worker)
{
	return worker_poll(worker);
}

static int nvme_check_events(struct worker *worker)
{
	nvme_host_handle_events(&((struct nvme_initiator *)worker->context)->host);
	return 0;
}

static int nvme_discover_subsystem(struct nvme_initiator *initiator)
{
	struct nvme_queue *admin = &initiator->admin;
	const struct nvmf_disc_log_entry *entry = (const void *)admin->page;
	int ret = nvme_admin_read_log(admin, NVME_LOG_LID_DISCOVER, 0,
				      sizeof(struct nvmf_discovery_log));
	uint64_t count = ((const struct nvmf_discovery_log *)admin->page)->numrec;

	for (uint64_t i = 0; ret == 0 && i < count && i < DISCOVERY_ENTRIES_MAX; i++) {
		ret = nvme_admin_read_log(admin, NVME_LOG_LID_DISCOVER,
					  sizeof(struct nvmf_discovery_log) + i * sizeof(*entry),
					  sizeof(*entry));
		if (ret || entry->subtype != NVME_NQN_NVME || entry->trtype != NVMF_TRTYPE_RDMA ||
		    strncmp(entry->subnqn, initiator->subsystem_nqn, NVMF_NQN_SIZE) == 0)
			continue;
		if (initiator->subsystem_nqn[0])
			return set_error(ENOTUNIQ,
					 "the target offers several subsystems; allow the host %s "
					 "on only one",
					 HOST_NQN);
		memcpy(initiator->subsystem_nqn, entry->subnqn, NVMF_NQN_SIZE);
	}
	if (ret == 0 && !initiator->subsystem_nqn[0])
		return set_error(EACCES, "the target offers no subsystem to the host %s", HOST_NQN);
	return nvme_check_status(ret, "Get Log Page (Discovery)");
}

static int nvme_query_limits(struct nvme_initiator *initiator)
{
	const struct nvme_command set_num_queues = {
		.opcode = nvme_admin_set_features,
		.common = { NVME_FEAT_FID_NUM_QUEUES, (NVME_QUEUES_MAX - 1) * 0x10001 },
	};
	struct nvme_queue *admin = &initiator->admin;
	const struct nvme_id_ctrl *id = (const void *)admin->page;
	int ret = nvme_admin_get_property(admin, NVME_REG_CAP);
	uint64_t capabilities = admin->last_completion.result;
	uint64_t size = NVME_CAP_MQES(capabilities) + 1;

	if (ret == 0)
		ret = nvme_admin_run_identify(admin, NVME_IDENTIFY_CNS_CTRL, 0);
	if (ret == 0)
		ret = nvme_queue_execute(admin, set_num_queues, 0);
	if (ret)
		return nvme_check_status(ret, "Property Get, Identify or Set Features");
	size = id->maxcmd && id->maxcmd < size ? id->maxcmd : size;
	initiator->queue_size = (uint16_t)RTE_MIN(size, (uint64_t)NVME_QUEUE_SIZE_MAX);
	initiator->queues_granted =
		RTE_MIN((uint16_t)admin->last_completion.result + 1U, NVME_QUEUES_MAX);
	initiator->transfer_max = KEYED_LENGTH_MAX;
	if (id->mdts && id->mdts + NVME_CAP_MPSMIN(capabilities) < 11)
		initiator->transfer_max = (uint64_t)NVME_PAGE_BYTES
					  << (id->mdts + NVME_CAP_MPSMIN(capabilities));
	if (id->sgls & NVME_CTRL_SGLS_OFFSET && id->icdoff == 0 && id->ioccsz > 4)
		initiator->in_capsule_max = id->ioccsz * 16 - sizeof(struct nvme_command);
	return size < 2 ? set_error(EPROTO,
				    "the target's maximum queue size is %" PRIu64
				    ", but must be at least 2",
				    size)
			: 0;
}

static int nvme_connect_lane(struct worker *worker, const struct sockaddr_storage *server)
{
	struct nvme_initiator *initiator = calloc(1, sizeof(*initiator));
	int ret;

	if (!initiator)
		return set_error_no_memory("the NVMe queues");
	initiator->worker = worker;
	initiator->host = (struct nvme_host){
		.lane = worker->lane,
		.pd = worker->pool->pd,
		.target_addr = *server,
		.nqn = HOST_NQN,
		.timeout_ns = worker->pool->timeout_ns,
		.poll = nvme_poll_worker,
		.poll_arg = worker,
	};
	arc4random_buf(initiator->host.id, sizeof(initiator->host.id));
	worker->context = initiator;
	worker->periodic_check = nvme_check_events;
	ret = nvme_create_association(&initiator->admin, &initiator->host, NVME_DISC_SUBSYS_NAME,
				      &initiator->cntlid);
	if (ret == -ECONNREFUSED)
		return set_error(ECONNREFUSED,
				 "%s; start rdmanic-nvmet or another NVMe target there",
				 error_get_message());
	if (ret == 0)
		ret = nvme_discover_subsystem(initiator);
	nvme_queue_close(&initiator->admin);
	if (ret == 0)
		ret = nvme_create_association(&initiator->admin, &initiator->host,
					      initiator->subsystem_nqn, &initiator->cntlid);
	return ret < 0 ? ret : nvme_query_limits(initiator);
}

static void nvme_disconnect_lane(struct worker *worker)
{
	struct nvme_initiator *initiator = worker->context;

	if (!initiator)
		return;
	for (size_t i = 0; i < NVME_QUEUES_MAX; i++)
		nvme_queue_close(&initiator->queues[i]);
	nvme_queue_close(&initiator->admin);
	rdmanic_lane_flush(worker->lane);
	free(initiator);
	worker->context = nullptr;
	worker->periodic_check = nullptr;
}

static int nvme_select_extent(struct nvme_initiator *initiator, const struct test_config *config,
			      struct nvme_extent *extent)
{
	const struct nvme_id_ns *id = (const void *)initiator->admin.page;
	const struct worker *worker = initiator->worker;
	const struct nvme_lbaf *format;
	uint64_t bytes;
	int ret;

	extent->nsid = config->nsid ? (uint32_t)config->nsid : 1;
	ret = nvme_admin_run_identify(&initiator->admin, NVME_IDENTIFY_CNS_NS, extent->nsid);
	if (ret < 0)
		return ret;
	if (ret || id->nsze == 0)
		return set_error(ENOENT, "%s has no namespace %u", initiator->subsystem_nqn,
				 extent->nsid);
	format = &id->lbaf[id->flbas & NVME_NS_FLBAS_LOWER_MASK];
	if (format->ms || format->ds < 9 || format->ds > 20 || id->nsze > UINT64_MAX >> format->ds)
		return set_error(
			ENOTSUP,
			"namespace %u has an unsupported format (MS %u, LBADS %u, NSZE %" PRIu64
			"): MS must be 0, LBADS 9 to 20, and the size below 2^64 bytes",
			extent->nsid, format->ms, format->ds, (uint64_t)id->nsze);
	if (config->size % BIT(format->ds) || config->size > initiator->transfer_max)
		return set_error(EINVAL,
				 "--size %" PRIu64 ": the target accepts only multiples of %" PRIu64
				 ", up to %" PRIu64,
				 config->size, BIT(format->ds), initiator->transfer_max);
	bytes = id->nsze << format->ds;
	if (config->working_set)
		bytes = RTE_MIN(bytes, RTE_MAX(config->working_set,
					       config->size * worker->pool->lane_count));
	extent->block_shift = format->ds;
	extent->index_count = bytes / config->size / worker->pool->lane_count;
	extent->first_index = extent->index_count * worker->index;
	return extent->index_count
		       ? 0
		       : set_error(EINVAL,
				   "namespace %u has %" PRIu64 " bytes, less than --size %" PRIu64
				   " for each of %u lanes",
				   extent->nsid, bytes, config->size, worker->pool->lane_count);
}

/* Queues stay open between runs. */
static int nvme_open_io_queues(struct nvme_initiator *initiator, uint64_t count)
{
	int ret = 0;

	if (count > initiator->queues_granted)
		return set_error(
			ERANGE,
			"--qps, --idle-qps and --depth need %" PRIu64
			" queues, but the target grants a lane at most %u, of %u commands each",
			count, initiator->queues_granted, initiator->queue_size - 1);
	for (; ret == 0 && initiator->queue_count < count; initiator->queue_count++)
		ret = nvme_connect_queue(&initiator->queues[initiator->queue_count],
					 &initiator->host, initiator->subsystem_nqn,
					 initiator->cntlid, (uint16_t)(initiator->queue_count + 1),
					 initiator->queue_size);
	return ret;
}

static int nvme_run_lane(struct worker *worker, const struct test_config *config)
{
	struct nvme_initiator *initiator = worker->context;
	bool is_scratch = strcmp(initiator->subsystem_nqn, SCRATCH_NQN) == 0;
	bool writes = workload_get(config->op) == &nvme_write_workload;
	uint64_t queue_count =
		RTE_MAX(config->qp_count, (config->depth - 1) / (initiator->queue_size - 1) + 1);
	struct nvme_extent extent;
	int ret = nvme_select_extent(initiator, config, &extent);

	if (ret == 0 && (writes || config->verify) && !is_scratch && !config->overwrite)
		ret = set_error(
			EPERM,
			"this would destroy the data in namespace %u of %s; if you mean to, "
			"add --overwrite",
			extent.nsid, initiator->subsystem_nqn);
	if (ret == 0)
		ret = nvme_open_io_queues(initiator, queue_count + config->idle_qp_count);
	/* Filling the RAM namespace first keeps page faults out of the measurement. */
	return ret < 0 ? ret
		       : nvme_run_load(initiator, config, &extent, (uint32_t)queue_count,
				       is_scratch || (config->verify && !writes));
}

static int nvme_resolve_config(struct test_config *config, struct rdmanic_dev *dev)
{
	if (config->qp_type != RDMANIC_QP_RC || config->use_inline || config->offset ||
	    config->mr_type)
		return set_error(EINVAL,
				 "--op %s does not support --qp, --inline, --offset or --region",
				 test_config_get_choice(config, "op"));
	if (config->data == DATA_COLD)
		return set_error(EINVAL,
				 "--op %s does not support --data cold; use --data fresh with "
				 "--working-set",
				 test_config_get_choice(config, "op"));
	if (config->size % 512)
		return set_error(EINVAL, "--size %" PRIu64 " must be a multiple of 512 for --op %s",
				 config->size, test_config_get_choice(config, "op"));
	return 0;
}

static const struct protocol nvme_protocol = {
	.default_port = RDMANIC_NVMET_PORT,
	.serve = nvme_serve,
	.connect = nvme_connect_lane,
	.run = nvme_run_lane,
	.disconnect = nvme_disconnect_lane,
};

const struct workload nvme_read_workload = {
	.name = "nvme-read",
	.protocol = &nvme_protocol,
	.default_size = NVME_PAGE_BYTES,
	.resolve_config = nvme_resolve_config,
};

const struct workload nvme_write_workload = {
	.name = "nvme-write",
	.protocol = &nvme_protocol,
	.default_size = NVME_PAGE_BYTES,
	.resolve_config = nvme_resolve_config,
};
