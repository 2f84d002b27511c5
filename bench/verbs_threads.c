/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The message rate of independent workers of a verbs program, as threads or as processes. Each
 * worker drives both ends of one RC connection, from the first device to the last. With threads,
 * the main thread creates every object, which tells the shim least about who will use it.
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#include "clock.h"

constexpr uint32_t DEPTH = 64;
constexpr uint32_t MESSAGE_WORDS = 8;
constexpr int POLL_BURST = 32;
constexpr int MAX_WORKERS = 64;
constexpr uint8_t IPV4_GID_INDEX = 1;
constexpr uint32_t POLLS_PER_CLOCK_READ = 64;

enum side : uint8_t {
	SENDER,
	RECEIVER,
	SIDE_COUNT
};

struct worker {
	alignas(128) uint64_t messages[SIDE_COUNT][DEPTH][MESSAGE_WORDS];
	struct ibv_cq *cqs[SIDE_COUNT];
	struct ibv_qp *qps[SIDE_COUNT];
	struct ibv_mr *mrs[SIDE_COUNT];
	uint64_t posted_count;
	uint64_t completed_count;
	uint64_t received_count;
	double messages_per_s;
	pthread_t thread;
};

/* Shared with the worker processes. */
static struct benchmark {
	pthread_barrier_t barrier;
	uint64_t duration_ns;
	struct worker workers[MAX_WORKERS];
} *benchmark;

static void *require_object(void *object, const char *call)
{
	if (!object)
		err(EXIT_FAILURE, "%s", call);
	return object;
}

static void require_success(int error, const char *call)
{
	if (error)
		errx(EXIT_FAILURE, "%s: %s", call, strerror(error > 0 ? error : errno));
}

static void open_domains(struct ibv_pd *pds[SIDE_COUNT])
{
	int count = 0;
	struct ibv_device **devices =
		require_object(ibv_get_device_list(&count), "ibv_get_device_list");

	if (!count)
		errx(EXIT_FAILURE, "there is no RDMA device; use rdmanic run");
	for (int side = 0; side < SIDE_COUNT; side++) {
		struct ibv_context *context =
			side && count == 1 ? pds[SENDER]->context
					   : ibv_open_device(devices[side ? count - 1 : 0]);

		pds[side] = require_object(ibv_alloc_pd(require_object(context, "ibv_open_device")),
					   "ibv_alloc_pd");
	}
	ibv_free_device_list(devices);
}

static void connect_qp(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .grh.sgid_index = IPV4_GID_INDEX, .is_global = 1, .port_num = 1 },
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 17,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	require_success(ibv_query_gid(peer->context, 1, IPV4_GID_INDEX, &attr.ah_attr.grh.dgid),
			"ibv_query_gid");
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require_success(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
				"ibv_modify_qp");
}

static struct ibv_sge worker_get_sge(const struct worker *worker, enum side side, uint64_t sequence)
{
	return (struct ibv_sge){ (uintptr_t)worker->messages[side][sequence % DEPTH],
				 sizeof(worker->messages[0][0]), worker->mrs[side]->lkey };
}

static void worker_post_receive(const struct worker *worker, uint64_t sequence)
{
	struct ibv_sge sge = worker_get_sge(worker, RECEIVER, sequence);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad_wr;

	require_success(ibv_post_recv(worker->qps[RECEIVER], &wr, &bad_wr), "ibv_post_recv");
}

static void worker_post_send(struct worker *worker)
{
	struct ibv_sge sge = worker_get_sge(worker, SENDER, worker->posted_count);
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_send_wr *bad_wr;

	worker->messages[SENDER][worker->posted_count % DEPTH][0] = worker->posted_count;
	worker->posted_count++;
	require_success(ibv_post_send(worker->qps[SENDER], &wr, &bad_wr), "ibv_post_send");
}

static void worker_create_objects(struct worker *worker, struct ibv_pd *const pds[SIDE_COUNT],
				  int cq_count)
{
	for (int side = 0; side < SIDE_COUNT; side++) {
		struct ibv_context *context = pds[side]->context;
		const bool shares_cq = side && cq_count == 1 && context == pds[SENDER]->context;
		struct ibv_cq *cq =
			shares_cq ? worker->cqs[SENDER]
				  : ibv_create_cq(context, 2 * DEPTH, nullptr, nullptr, 0);
		struct ibv_qp_init_attr attr = { .send_cq = require_object(cq, "ibv_create_cq"),
						 .recv_cq = cq,
						 .cap = { DEPTH, DEPTH, 1, 1 },
						 .qp_type = IBV_QPT_RC,
						 .sq_sig_all = 1 };

		worker->cqs[side] = cq;
		worker->qps[side] =
			require_object(ibv_create_qp(pds[side], &attr), "ibv_create_qp");
		worker->mrs[side] = require_object(ibv_reg_mr(pds[side], worker->messages[side],
							      sizeof(worker->messages[side]),
							      IBV_ACCESS_LOCAL_WRITE),
						   "ibv_reg_mr");
	}
	connect_qp(worker->qps[SENDER], worker->qps[RECEIVER]);
	connect_qp(worker->qps[RECEIVER], worker->qps[SENDER]);
	for (uint32_t sequence = 0; sequence < DEPTH; sequence++)
		worker_post_receive(worker, sequence);
}

static void worker_poll_cq(struct worker *worker, struct ibv_cq *cq)
{
	struct ibv_wc wcs[POLL_BURST];
	const int count = ibv_poll_cq(cq, POLL_BURST, wcs);

	require_success(count < 0 ? -count : 0, "ibv_poll_cq");
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		const uint64_t sequence = worker->received_count;

		if (wc->status != IBV_WC_SUCCESS)
			errx(EXIT_FAILURE, "a completion failed: %s",
			     ibv_wc_status_str(wc->status));
		if (wc->opcode == IBV_WC_SEND) {
			worker->completed_count++;
			continue;
		}
		if (worker->messages[RECEIVER][sequence % DEPTH][0] != sequence)
			errx(EXIT_FAILURE, "message %lu has the wrong payload", sequence);
		worker_post_receive(worker, worker->received_count++);
	}
}

/* Worker N gets the Nth of the allowed CPUs, cyclically. */
static void worker_pin_to_cpu(const struct worker *worker)
{
	cpu_set_t cpus;
	int cpu = -1;

	require_success(sched_getaffinity(0, sizeof(cpus), &cpus), "sched_getaffinity");
	for (long skipped = (worker - benchmark->workers) % CPU_COUNT(&cpus); skipped >= 0;) {
		cpu++;
		skipped -= CPU_ISSET(cpu, &cpus) != 0;
	}
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	require_success(sched_setaffinity(0, sizeof(cpus), &cpus), "sched_setaffinity");
}

static void *worker_run_loop(void *arg)
{
	struct worker *worker = arg;
	uint64_t elapsed_ns = 0;
	uint64_t start_ns;

	worker_pin_to_cpu(worker);
	pthread_barrier_wait(&benchmark->barrier);
	start_ns = clock_get_ns();
	for (uint32_t poll_count = 1; elapsed_ns < benchmark->duration_ns; poll_count++) {
		while (worker->posted_count - worker->completed_count < DEPTH &&
		       worker->posted_count - worker->received_count < DEPTH)
			worker_post_send(worker);
		if (worker->cqs[RECEIVER] != worker->cqs[SENDER])
			worker_poll_cq(worker, worker->cqs[RECEIVER]);
		worker_poll_cq(worker, worker->cqs[SENDER]);
		if (poll_count % POLLS_PER_CLOCK_READ == 0)
			elapsed_ns = clock_get_ns() - start_ns;
	}
	worker->messages_per_s = (double)worker->received_count * NS_PER_S / (double)elapsed_ns;
	return nullptr;
}

static void benchmark_run_threads(int worker_count, int cq_count)
{
	struct ibv_pd *pds[SIDE_COUNT];

	open_domains(pds);
	for (int i = 0; i < worker_count; i++)
		worker_create_objects(&benchmark->workers[i], pds, cq_count);
	for (int i = 0; i < worker_count; i++)
		require_success(pthread_create(&benchmark->workers[i].thread, nullptr,
					       worker_run_loop, &benchmark->workers[i]),
				"pthread_create");
	for (int i = 0; i < worker_count; i++)
		pthread_join(benchmark->workers[i].thread, nullptr);
}

static void benchmark_run_processes(int worker_count, int cq_count)
{
	int status;

	for (int i = 0; i < worker_count; i++) {
		const pid_t pid = fork();
		struct ibv_pd *pds[SIDE_COUNT];

		require_success(pid < 0 ? errno : 0, "fork");
		if (pid)
			continue;
		/* If another worker fails, this one ends with the parent instead of waiting. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		open_domains(pds);
		worker_create_objects(&benchmark->workers[i], pds, cq_count);
		worker_run_loop(&benchmark->workers[i]);
		exit(EXIT_SUCCESS);
	}
	while (wait(&status) > 0) {
		if (status)
			errx(EXIT_FAILURE, "a worker failed with wait status %#x", status);
	}
}

int main(int argc, char **argv)
{
	const bool uses_threads = argc > 1 && strcmp(argv[1], "threads") == 0;
	const long worker_count = argc > 2 ? strtol(argv[2], nullptr, 10) : 0;
	const double seconds = argc > 3 ? strtod(argv[3], nullptr) : 0;
	const long cq_count = argc > 4 ? strtol(argv[4], nullptr, 10) : 1;
	pthread_barrierattr_t attr;
	double messages_per_s = 0;

	if (!(seconds > 0) || (!uses_threads && strcmp(argv[1], "processes") != 0) ||
	    worker_count < 1 || worker_count > MAX_WORKERS || cq_count < 1 || cq_count > SIDE_COUNT)
		errx(2,
		     "usage: verbs_threads threads|processes WORKER_COUNT SECONDS "
		     "[CQS_PER_WORKER], "
		     "with 1 to %d workers and 1 or 2 CQs",
		     MAX_WORKERS);
	benchmark = mmap(nullptr, sizeof(*benchmark), PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (benchmark == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	benchmark->duration_ns = (uint64_t)(seconds * NS_PER_S);
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&benchmark->barrier, &attr, (unsigned int)worker_count);
	(uses_threads ? benchmark_run_threads : benchmark_run_processes)((int)worker_count,
									 (int)cq_count);
	for (int i = 0; i < worker_count; i++)
		messages_per_s += benchmark->workers[i].messages_per_s;
	printf("%.3f\n", messages_per_s / 1e6);
	return 0;
}
