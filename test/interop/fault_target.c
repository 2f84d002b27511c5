/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A verbs program that installs a crash handler and blocks all signals, and immediately receives a
 * WRITE to an inaccessible page. It then faults in its own code, which must reach that handler.
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <infiniband/verbs.h>

constexpr size_t PAGE_BYTES = 4096;
constexpr int HANDLER_EXIT_STATUS = 7;

#define REQUIRE(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static void handle_crash(int signal_number)
{
	_exit(HANDLER_EXIT_STATUS);
}

static void connect_loopback(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
		.port_num = 1,
	};

	REQUIRE(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	REQUIRE(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static enum ibv_wc_status execute_write(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, 8, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { sge.addr + offset, mr->rkey } };
	struct ibv_send_wr *bad_wr;
	struct ibv_wc wc;

	REQUIRE(!ibv_post_send(qp, &wr, &bad_wr));
	while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
		;
	return wc.status;
}

int main(void)
{
	char *pages = mmap(nullptr, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_device **devices = ibv_get_device_list(nullptr);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	sigset_t all_signals;

	REQUIRE(devices && (context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
	REQUIRE(mr = ibv_reg_mr(pd, pages, 2 * PAGE_BYTES,
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					IBV_ACCESS_ON_DEMAND));
	REQUIRE(init.send_cq = init.recv_cq = ibv_create_cq(context, 2, nullptr, nullptr, 0));
	REQUIRE(qp = ibv_create_qp(pd, &init));
	connect_loopback(qp);
	REQUIRE(!mprotect(pages + PAGE_BYTES, PAGE_BYTES, PROT_NONE));
	REQUIRE(execute_write(qp, mr, 8) == IBV_WC_SUCCESS);

	signal(SIGSEGV, handle_crash);
	sigfillset(&all_signals);
	pthread_sigmask(SIG_BLOCK, &all_signals, nullptr);
	REQUIRE(execute_write(qp, mr, PAGE_BYTES) != IBV_WC_SUCCESS);
	fputs("the WRITE failed\n", stderr);
	*(volatile char *)(pages + PAGE_BYTES) = 1;
	return 0;
}
