/* SPDX-License-Identifier: BSD-3-Clause */
/* For C programs that the shell tests build: an RC QP that is connected to itself. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <infiniband/verbs.h>

#define CHECK(condition)                                                                           \
	((condition) ? (void)0                                                                     \
		     : (printf("%s:%d: %s is false (errno %d)\n", __FILE__, __LINE__, #condition,  \
			       errno),                                                             \
			exit(1)))

constexpr int ALL_ACCESS =
	IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

struct loopback {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

/* The QP is in RESET. */
static inline struct loopback loopback_create(void)
{
	struct ibv_device **devices = ibv_get_device_list(nullptr);
	struct ibv_qp_init_attr attr = { .cap = { 16, 16, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct loopback loopback;

	CHECK(devices && devices[0]);
	CHECK(loopback.context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	CHECK(loopback.pd = ibv_alloc_pd(loopback.context));
	CHECK(loopback.cq = ibv_create_cq(loopback.context, 32, nullptr, nullptr, 0));
	attr.send_cq = attr.recv_cq = loopback.cq;
	CHECK(loopback.qp = ibv_create_qp(loopback.pd, &attr));
	return loopback;
}

static inline void loopback_connect(const struct loopback *loopback)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = loopback->qp->qp_num,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = { .grh.sgid_index = 1, .is_global = 1, .port_num = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.port_num = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	CHECK(!ibv_query_gid(loopback->context, 1, 1, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(loopback->qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(loopback->qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(loopback->qp, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void loopback_post(const struct loopback *loopback, enum ibv_wr_opcode opcode,
				 unsigned int flags, struct ibv_sge local, struct ibv_sge remote)
{
	struct ibv_send_wr *rejected, wr = { .sg_list = &local,
					     .num_sge = 1,
					     .opcode = opcode,
					     .send_flags = flags,
					     .wr.rdma = { remote.addr, remote.lkey } };

	CHECK(!ibv_post_send(loopback->qp, &wr, &rejected));
}

static inline enum ibv_wc_status loopback_wait_for_completion(const struct loopback *loopback)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(loopback->cq, 1, &wc))
		continue;
	return wc.status;
}
