/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Several lanes, one per thread. The threads share the device, the PD and the MR. Every lane
 * listens on one shared port, connects to that port, and WRITEs a buffer through whichever lane
 * accepted its request.
 *
 *	lanes [SPEC]
 */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <rdmanic.h>

constexpr int LANE_COUNT = 4;
constexpr uint32_t BUFFER_BYTES = 65536;
constexpr uint64_t WAIT_TIMEOUT_NS = 10'000'000;

struct worker {
	pthread_t thread;
	struct rdmanic_lane *lane;
	struct rdmanic_cq *cq;
	int index;
};

static struct {
	uint8_t source[LANE_COUNT][BUFFER_BYTES];
	uint8_t destination[LANE_COUNT][BUFFER_BYTES];
} buffers;
static struct sockaddr_storage listen_address;
static struct rdmanic_pd *pd;
static uint32_t key;
static atomic_int completed_count;

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error()); /* the message is thread-local */
}

static struct rdmanic_qp *worker_create_qp(const struct worker *worker)
{
	const struct rdmanic_qp_config config = {
		.pd = pd, .send_cq = worker->cq, .recv_cq = worker->cq, .send_depth = 1
	};
	struct rdmanic_qp *qp;

	exit_on_error(rdmanic_qp_create(worker->lane, &config, &qp));
	return qp;
}

static void worker_start_listener(struct worker *worker)
{
	struct rdmanic_conn_info info;
	struct rdmanic_conn *listener;

	exit_on_error(rdmanic_conn_create(worker->lane, RDMANIC_PS_TCP, nullptr, &listener));
	exit_on_error(
		rdmanic_bind(listener, (struct sockaddr *)&listen_address, RDMANIC_BIND_SHARED));
	exit_on_error(rdmanic_listen(listener, 0));
	/* The first bind selects a free port, and the other lanes bind to the same one. */
	rdmanic_conn_info(listener, &info);
	listen_address = info.local;
}

static void worker_handle_events(const struct worker *worker)
{
	struct rdmanic_event event;

	while (rdmanic_event_burst(worker->lane, &event, 1)) {
		/* A conn and its QP must be on the same lane. */
		if (event.type == RDMANIC_EVENT_CONNECT_REQUEST)
			exit_on_error(
				rdmanic_accept(event.conn, worker_create_qp(worker), nullptr));
		else if (event.type != RDMANIC_EVENT_ESTABLISHED)
			errx(1, "lane %d: unexpected event: %s", worker->index,
			     rdmanic_event_name(event.type));
	}
}

static void *worker_run(void *arg)
{
	const struct worker *worker = arg;
	const struct rdmanic_wr wr = {
		.op = RDMANIC_OP_WRITE,
		.flags = RDMANIC_WR_SIGNALED,
		.sge = { (uintptr_t)buffers.source[worker->index], BUFFER_BYTES, key },
		.remote = { (uintptr_t)buffers.destination[worker->index], key },
	};
	struct rdmanic_qp *qp = worker_create_qp(worker);
	struct rdmanic_conn *conn;
	struct rdmanic_wc wc;

	memset(buffers.source[worker->index], worker->index + 1, BUFFER_BYTES);
	exit_on_error(rdmanic_conn_create(worker->lane, RDMANIC_PS_TCP, nullptr, &conn));
	exit_on_error(rdmanic_connect(conn, qp, (struct sockaddr *)&listen_address, nullptr));
	rdmanic_send_burst(qp, &wr, 1); /* stays queued until the connection is established */

	/* Keep polling after this lane's WRITE completes: it may be another lane's responder. */
	while (completed_count < LANE_COUNT) {
		exit_on_error(rdmanic_lane_wait(worker->lane, WAIT_TIMEOUT_NS));
		worker_handle_events(worker);
		if (!rdmanic_cq_burst(worker->cq, &wc, 1))
			continue;
		if (wc.status != RDMANIC_WC_OK)
			errx(1, "lane %d: %s", worker->index, rdmanic_wc_status_text(wc.status));
		completed_count++;
	}
	return nullptr;
}

int main(int argc, char **argv)
{
	struct worker workers[LANE_COUNT];
	struct rdmanic_dev *dev;
	struct rdmanic_mr *mr;

	exit_on_error(rdmanic_dev_open(argc > 1 ? argv[1] : nullptr, &dev));
	exit_on_error(rdmanic_dev_source(dev, nullptr, &listen_address));
	exit_on_error(rdmanic_pd_alloc(dev, &pd));
	exit_on_error(rdmanic_mr_reg(pd, &buffers, sizeof(buffers),
				     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE,
				     &mr));
	key = rdmanic_mr_key(mr);
	for (int i = 0; i < LANE_COUNT; i++) {
		workers[i].index = i;
		exit_on_error(rdmanic_lane_open(dev, &workers[i].lane));
		exit_on_error(rdmanic_cq_create(workers[i].lane, 1, nullptr, &workers[i].cq));
		worker_start_listener(&workers[i]);
	}
	/* pthread_create() transfers each lane to its thread, and pthread_join() transfers it back.
	 */
	for (int i = 0; i < LANE_COUNT; i++) {
		int error = pthread_create(&workers[i].thread, nullptr, worker_run, &workers[i]);

		if (error)
			errx(1, "pthread_create: %s", strerror(error));
	}
	for (int i = 0; i < LANE_COUNT; i++)
		pthread_join(workers[i].thread, nullptr);
	rdmanic_dev_close(dev);

	if (memcmp(buffers.source, buffers.destination, sizeof(buffers.source)) != 0)
		errx(1, "the destination buffers differ from the source buffers");
	printf("%d lanes verified\n", LANE_COUNT);
	return 0;
}
