/* SPDX-License-Identifier: BSD-3-Clause */
#include "workload.h"

#include <inttypes.h>

#include "bits.h"
#include "error.h"
#include "nvme.h"
#include "session.h"

static int workload_resolve_send(struct test_config *config, struct rdmanic_dev *dev)
{
	return 0;
}

static int workload_resolve_write(struct test_config *config, struct rdmanic_dev *dev)
{
	if (workload_notifies_writes(config) && !rdmanic_cap_immediates(dev))
		return set_error(ENOTSUP,
				 "--op write --data %s needs immediate data, which %s does not "
				 "have; use --op send",
				 test_config_get_choice(config, "data"),
				 rdmanic_dev_info(dev)->name);
	return config->qp_type == RDMANIC_QP_UD
		       ? set_error(EINVAL, "--qp ud supports only --op send")
		       : 0;
}

static int workload_resolve_read(struct test_config *config, struct rdmanic_dev *dev)
{
	if (config->qp_type != RDMANIC_QP_RC)
		return set_error(EINVAL, "--op %s needs --qp rc, not %s",
				 test_config_get_choice(config, "op"),
				 test_config_get_choice(config, "qp"));
	if (config->use_inline)
		return set_error(EINVAL, "--op %s has no payload for --inline",
				 test_config_get_choice(config, "op"));
	if (config->data == DATA_FRESH)
		return set_error(EINVAL,
				 "--op %s does not support --data fresh, because the listener "
				 "cannot tell when to write; use --data cold",
				 test_config_get_choice(config, "op"));
	if (config->mode == MODE_LAT)
		config->signal_interval = 1; /* the completion is the response */
	return 0;
}

static int workload_resolve_atomic(struct test_config *config, struct rdmanic_dev *dev)
{
	if (!rdmanic_cap_atomics(dev))
		return set_error(ENOTSUP, "--op %s: %s has no atomics",
				 test_config_get_choice(config, "op"), rdmanic_dev_info(dev)->name);
	if (config->size != sizeof(uint64_t) || config->offset % sizeof(uint64_t))
		return set_error(EINVAL,
				 "--op %s: --size %" PRIu64 " must be 8, and --offset %" PRIu64
				 " a multiple of 8",
				 test_config_get_choice(config, "op"), config->size,
				 config->offset);
	return workload_resolve_read(config, dev);
}

#define RDMA_WORKLOAD(name, size, op, echoed, resolve_config)                                      \
	&(const struct workload){ name,	  &session_protocol, size, RDMANIC_OP_##op,                \
				  echoed, resolve_config }

static const struct workload *const workloads[] = {
	RDMA_WORKLOAD("send", 0, SEND, true, workload_resolve_send),
	RDMA_WORKLOAD("write", 0, WRITE, true, workload_resolve_write),
	RDMA_WORKLOAD("read", 0, READ, false, workload_resolve_read),
	RDMA_WORKLOAD("fadd", 8, FETCH_ADD, false, workload_resolve_atomic),
	RDMA_WORKLOAD("cswap", 8, CMP_SWAP, false, workload_resolve_atomic),
	&nvme_read_workload,
	&nvme_write_workload,
};

const struct workload *workload_get(uint64_t index)
{
	return index < RTE_DIM(workloads) ? workloads[index] : nullptr;
}
