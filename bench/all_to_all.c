/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Measures the shared memory of an all-to-all exchange on $RDMANIC_DEV. Each process WRITEs one
 * message from heap memory to every other, and checks those that it receives.
 */
#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmanic.h>
#include <rdmanic_roce.h>

#include "clock.h"

constexpr uint32_t PROCESSES_MAX = 254;
constexpr uint32_t SAMPLE_INTERVAL_US = 2000;
constexpr uint64_t WAIT_TIMEOUT_NS = 50 * NS_PER_MS;
/* The memory counts as idle once it has not decreased for this long. */
constexpr uint64_t SETTLE_NS = 800 * NS_PER_MS;

#define CHECK(call)                                                                                \
	do {                                                                                       \
		if ((call) < 0) {                                                                  \
			fprintf(stderr, "all_to_all: %s\n", rdmanic_error());                      \
			_exit(1);                                                                  \
		}                                                                                  \
	} while (0)

/* Shared by all processes. */
static struct exchange {
	uint32_t created_count;
	uint32_t connected_count;
	uint32_t finished_count;
	bool is_measured;
	uint32_t qpns[PROCESSES_MAX][PROCESSES_MAX];
	uint32_t keys[PROCESSES_MAX];
	uint64_t addresses[PROCESSES_MAX];
} *exchange;

static uint32_t process_count;
static size_t message_bytes;

struct rank {
	uint32_t index;
	struct rdmanic_dev *dev;
	struct rdmanic_lane *lane;
	struct rdmanic_cq *cq;
	struct rdmanic_qp *qps[PROCESSES_MAX];
	/*
	 * The source, then the target. Every message has the same bytes and the same target, which
	 * keeps the private memory small.
	 */
	uint8_t *buffer;
};

static void open_rank(struct rank *rank)
{
	struct rdmanic_qp_config config = { .type = RDMANIC_QP_RC,
					    .send_depth = 1,
					    .recv_depth = 1 };
	struct rdmanic_mr *mr;
	uint64_t state = 1;

	rank->buffer = calloc(2, message_bytes);
	if (!rank->buffer) {
		perror("all_to_all: calloc()");
		_exit(1);
	}
	for (size_t i = 0; i < message_bytes; i++)
		rank->buffer[i] = (uint8_t)random_next(&state);
	CHECK(rdmanic_dev_open(nullptr, &rank->dev));
	CHECK(rdmanic_lane_open(rank->dev, &rank->lane));
	CHECK(rdmanic_pd_alloc(rank->dev, &config.pd));
	CHECK(rdmanic_mr_reg(config.pd, rank->buffer, 2 * message_bytes,
			     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE, &mr));
	CHECK(rdmanic_cq_create(rank->lane, process_count, nullptr, &rank->cq));
	config.send_cq = config.recv_cq = rank->cq;
	for (uint32_t peer = 0; peer < process_count; peer++) {
		CHECK(rdmanic_qp_create(rank->lane, &config, &rank->qps[peer]));
		exchange->qpns[rank->index][peer] = rdmanic_qp_number(rank->qps[peer]);
	}
	exchange->keys[rank->index] = rdmanic_mr_key(mr);
	exchange->addresses[rank->index] = (uintptr_t)rank->buffer + message_bytes;
}

static void connect_qp(const struct rank *rank, uint32_t peer)
{
	struct rdmanic_roce_qp_attr attr = {
		.base = { .state = RDMANIC_QP_INIT, .access = RDMANIC_ACCESS_REMOTE_WRITE },
		.ah = { .sgid_index = 1 },
		.dest_qpn = exchange->qpns[peer][rank->index],
		.path_mtu = 1024,
		.timeout = 18,
		.retry_count = 7,
	};
	struct rdmanic_qp *qp = rank->qps[peer];

	CHECK(rdmanic_gid_query(rank->dev, 1, &attr.ah.dgid));
	CHECK(rdmanic_roce_qp_modify(qp, &attr, RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_ACCESS));
	attr.base.state = RDMANIC_QP_RTR;
	CHECK(rdmanic_roce_qp_modify(qp, &attr,
				     RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_PEER |
					     RDMANIC_QP_ATTR_PATH_MTU | RDMANIC_QP_ATTR_RQ_PSN));
	attr.base.state = RDMANIC_QP_RTS;
	CHECK(rdmanic_roce_qp_modify(qp, &attr,
				     RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_SQ_PSN |
					     RDMANIC_QP_ATTR_TIMEOUT |
					     RDMANIC_QP_ATTR_RETRY_COUNT));
}

/* Increments `*count`, and polls the lane until every process has done so. */
static void wait_for_all_ranks(const struct rank *rank, uint32_t *count)
{
	__atomic_add_fetch(count, 1, __ATOMIC_ACQ_REL);
	while (load_acquire(count) < process_count)
		rdmanic_lane_wait(rank->lane, WAIT_TIMEOUT_NS);
}

static void exchange_messages(const struct rank *rank)
{
	for (uint32_t i = 1; i < process_count; i++) {
		const uint32_t peer = (rank->index + i) % process_count;
		const struct rdmanic_wr write = {
			.op = RDMANIC_OP_WRITE,
			.flags = RDMANIC_WR_SIGNALED,
			.sge = { (uintptr_t)rank->buffer, (uint32_t)message_bytes,
				 exchange->keys[rank->index] },
			.remote = { .addr = exchange->addresses[peer],
				    .rkey = exchange->keys[peer] },
		};

		rdmanic_send_burst(rank->qps[peer], &write, 1);
	}
	for (uint32_t completed_count = 1; completed_count < process_count;) {
		struct rdmanic_wc wc;

		if (!rdmanic_cq_burst(rank->cq, &wc, 1)) {
			rdmanic_lane_wait(rank->lane, WAIT_TIMEOUT_NS);
		} else if (wc.status == RDMANIC_WC_OK) {
			completed_count++;
		} else {
			fprintf(stderr, "all_to_all: %s\n", rdmanic_wc_status_text(wc.status));
			_exit(1);
		}
	}
}

static void run_rank(uint32_t index)
{
	struct rank rank = { .index = index };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	open_rank(&rank);
	wait_for_all_ranks(&rank, &exchange->created_count);
	for (uint32_t peer = 0; peer < process_count; peer++)
		connect_qp(&rank, peer);
	wait_for_all_ranks(&rank, &exchange->connected_count);
	exchange_messages(&rank);
	wait_for_all_ranks(&rank, &exchange->finished_count);
	if (memcmp(rank.buffer, rank.buffer + message_bytes, message_bytes) != 0) {
		fprintf(stderr, "all_to_all: process %u received wrong data\n", index);
		_exit(1);
	}
	while (!load_acquire(&exchange->is_measured))
		rdmanic_lane_wait(rank.lane, NS_PER_S);
	rdmanic_dev_close(rank.dev);
	_exit(0);
}

/* Returns the memory of the file that process `pid` has open in /dev/shm; 0 before it has one. */
static uint64_t get_shared_bytes(pid_t pid)
{
	uint64_t bytes = 0;
	struct stat directory;
	char pattern[32];
	glob_t matches;

	snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", pid);
	if (stat("/dev/shm", &directory) < 0 || glob(pattern, 0, nullptr, &matches) != 0)
		return 0;
	for (size_t i = 0; i < matches.gl_pathc; i++) {
		struct stat file;

		if (stat(matches.gl_pathv[i], &file) == 0 && file.st_dev == directory.st_dev &&
		    (uint64_t)file.st_blocks * S_BLKSIZE > bytes)
			bytes = (uint64_t)file.st_blocks * S_BLKSIZE;
	}
	globfree(&matches);
	return bytes;
}

/* Returns false if a process has ended. */
static bool measure_exchange(pid_t pid)
{
	uint64_t peak_bytes = 0, idle_bytes = UINT64_MAX;
	uint64_t start_ns = clock_get_ns(), end_ns = start_ns, decrease_ns = start_ns;

	for (uint64_t now_ns = start_ns; now_ns - decrease_ns < SETTLE_NS;
	     now_ns = clock_get_ns()) {
		const bool is_running = load_acquire(&exchange->finished_count) < process_count;
		const uint64_t bytes = get_shared_bytes(pid);

		if (waitpid(-1, nullptr, WNOHANG) != 0)
			return false;
		if (load_acquire(&exchange->connected_count) < process_count)
			start_ns = now_ns;
		if (is_running)
			end_ns = now_ns;
		if (is_running || bytes < idle_bytes)
			decrease_ns = now_ns;
		peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
		idle_bytes = bytes;
		usleep(SAMPLE_INTERVAL_US);
	}
	printf("peak_bytes_per_process %" PRIu64 "\nidle_bytes_per_process %" PRIu64
	       "\nseconds %.3f\n",
	       peak_bytes / process_count, idle_bytes / process_count,
	       (double)(end_ns - start_ns) / NS_PER_S);
	return true;
}

int main(int argc, char **argv)
{
	int status = 0;
	pid_t pid = 0;

	if (argc == 3) {
		process_count = (uint32_t)strtoul(argv[1], nullptr, 10);
		message_bytes = strtoul(argv[2], nullptr, 10);
	}
	if (process_count < 2 || process_count > PROCESSES_MAX || !message_bytes ||
	    message_bytes > INT32_MAX) {
		fprintf(stderr,
			"usage: all_to_all PROCESS_COUNT MESSAGE_BYTES\nwith 2 to %u processes\n",
			PROCESSES_MAX);
		return 2;
	}
	exchange = mmap(nullptr, sizeof(*exchange), PROT_READ | PROT_WRITE,
			MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (uint32_t index = 0; index < process_count; index++) {
		pid = exchange == MAP_FAILED ? -1 : fork();
		if (pid < 0) {
			perror("all_to_all: mmap() or fork()");
			return 1;
		}
		if (pid == 0)
			run_rank(index);
	}
	if (!measure_exchange(pid))
		return 1;
	store_release(&exchange->is_measured, true);
	while (status == 0 && wait(&status) > 0)
		continue;
	return status != 0;
}
