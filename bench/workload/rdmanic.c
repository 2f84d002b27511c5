/* SPDX-License-Identifier: BSD-3-Clause */
/* SENDs on one RC QP of the burst API. */
#include <arpa/inet.h>
#include <err.h>

#include <rdmanic.h>

#include "compiler.h"
#include "transport.h"

constexpr uint32_t MAX_SIGNAL_INTERVAL = 32;

static const struct transport_config *config;
static const char *spec;
static bool uses_library_memory;
static struct rdmanic_dev *dev;
static struct rdmanic_lane *lane;
static struct rdmanic_pd *pd;
static struct rdmanic_cq *cq;
static struct rdmanic_qp *qp;
static struct rdmanic_rq *rq;
static struct rdmanic_wr send_wrs[MAX_BURST];
static struct rdmanic_recv_wr recv_wrs[MAX_BURST];
static uint64_t posted_count;
static uint64_t signaled_count; /* `posted_count` after the last signaled request */
static uint32_t signal_interval;

const struct option_spec transport_options[] = {
	{ "dev", "SPEC", "the device", .string = &spec },
	{ "library-memory", nullptr, "use rdmanic_mem_alloc()", .flag = &uses_library_memory },
};
const size_t transport_option_count = RTE_DIM(transport_options);

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error());
}

void transport_open(const struct transport_config *transport_config)
{
	struct rdmanic_qp_config qp_config = { .send_depth = transport_config->send_depth,
					       .recv_depth = transport_config->recv_depth };

	config = transport_config;
	signal_interval = RTE_MIN(config->send_depth / 8, MAX_SIGNAL_INTERVAL);
	exit_on_error(rdmanic_dev_open(spec, &dev));
	exit_on_error(rdmanic_lane_open(dev, &lane));
	exit_on_error(rdmanic_pd_alloc(dev, &pd));
	exit_on_error(
		rdmanic_cq_create(lane, config->send_depth + config->recv_depth, nullptr, &cq));
	qp_config.pd = pd;
	qp_config.send_cq = qp_config.recv_cq = cq;
	exit_on_error(rdmanic_qp_create(lane, &qp_config, &qp));
	rq = rdmanic_qp_rq(qp);
}

uint8_t *transport_create_buffer(size_t length)
{
	struct rdmanic_mr *mr;
	void *memory;

	if (uses_library_memory)
		exit_on_error(rdmanic_mem_alloc(dev, length, &memory));
	else
		memory = driver_alloc_heap(length);
	exit_on_error(rdmanic_mr_reg(pd, memory, length, RDMANIC_ACCESS_LOCAL_WRITE, &mr));
	for (uint32_t i = 0; i < MAX_BURST; i++) {
		send_wrs[i].sge = (struct rdmanic_sge){ 0, config->send_size, rdmanic_mr_key(mr) };
		recv_wrs[i].sge = (struct rdmanic_sge){ 0, config->recv_size, rdmanic_mr_key(mr) };
	}
	return memory;
}

/* The server returns once it has accepted, so that its receives are posted before any SEND. */
void transport_connect(void)
{
	const enum rdmanic_event_type expected =
		config->is_server ? RDMANIC_EVENT_CONNECT_REQUEST : RDMANIC_EVENT_ESTABLISHED;
	struct sockaddr_in address = { AF_INET, .sin_addr = { inet_addr(config->server_address) } };
	struct rdmanic_conn_info info = {};
	struct rdmanic_event event;
	struct rdmanic_conn *conn;
	const struct sockaddr *peer;

	exit_on_error(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &conn));
	if (config->is_server) {
		exit_on_error(rdmanic_bind(conn, (struct sockaddr *)&address, 0));
		exit_on_error(rdmanic_listen(conn, 0));
		rdmanic_conn_info(conn, &info);
	}
	peer = driver_exchange_address(&info.local, sizeof(info.local));
	if (!config->is_server)
		exit_on_error(rdmanic_connect(conn, qp, peer, nullptr));
	while (!rdmanic_event_burst(lane, &event, 1))
		rdmanic_lane_poll(lane);
	if (event.type != expected)
		errx(1, "cannot connect: %s", rdmanic_event_name(event.type));
	if (config->is_server)
		exit_on_error(rdmanic_accept(event.conn, qp, nullptr));
}

void transport_post_sends(uint8_t *const *messages, uint32_t count)
{
	struct rdmanic_wr *last = &send_wrs[count - 1];

	for (uint32_t i = 0; i < count; i++)
		send_wrs[i].sge.addr = (uintptr_t)messages[i];
	posted_count += count;
	if (posted_count - signaled_count >= signal_interval) {
		last->flags = RDMANIC_WR_SIGNALED;
		last->id = signaled_count = posted_count;
	}
	if (rdmanic_send_burst(qp, send_wrs, count) < count)
		errx(1, "rdmanic_send_burst: the queue of depth %u is full", config->send_depth);
	last->flags = 0;
}

void transport_post_receives(uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		recv_wrs[i].sge.addr = (uintptr_t)messages[i];
	if (rdmanic_recv_burst(rq, recv_wrs, count) < count)
		errx(1, "rdmanic_recv_burst: the queue of depth %u is full", config->recv_depth);
}

void transport_flush(void)
{
	rdmanic_lane_flush(lane);
}

void transport_poll(struct completion_counts *counts)
{
	struct rdmanic_wc wcs[MAX_BURST];
	uint16_t count;

	rdmanic_lane_poll(lane);
	do {
		count = rdmanic_cq_burst(cq, wcs, MAX_BURST);
		for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++) {
			if (unlikely(wc->status))
				errx(1, "a request failed: %s", rdmanic_wc_status_text(wc->status));
			if (wc->op == RDMANIC_OP_RECV)
				counts->received++;
			else
				counts->sent = wc->id;
		}
	} while (count == MAX_BURST);
}

void transport_close(void)
{
	rdmanic_dev_close(dev);
}
