/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The burst API in one thread: connects two QPs of one lane, WRITEs a burst of words to the
 * responder's memory, and READs them back.
 *
 *	hello [SPEC]
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <rdmanic.h>

constexpr int WORD_COUNT = 4;
constexpr int WORD_BYTES = 8;

static struct rdmanic_lane *lane;
static struct {
	char source[WORD_COUNT][WORD_BYTES];
	char remote[WORD_COUNT][WORD_BYTES];
	char read_back[WORD_COUNT][WORD_BYTES];
} buffers = { .source = { "hello", "from", "the", "lane" } };

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error());
}

static void connect_loopback(struct rdmanic_dev *dev, struct rdmanic_qp *requester_qp,
			     struct rdmanic_qp *responder_qp)
{
	struct rdmanic_conn *listener, *conn;
	struct rdmanic_conn_info info;
	struct rdmanic_event event;

	exit_on_error(
		rdmanic_dev_source(dev, nullptr, &info.local)); /* port 0 selects a free port */
	exit_on_error(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &listener));
	exit_on_error(rdmanic_bind(listener, (struct sockaddr *)&info.local, 0));
	exit_on_error(rdmanic_listen(listener, 0));
	rdmanic_conn_info(listener, &info);

	exit_on_error(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &conn));
	exit_on_error(rdmanic_connect(conn, requester_qp, (struct sockaddr *)&info.local, nullptr));
	for (int established_count = 0; established_count < 2;) {
		rdmanic_lane_poll(lane); /* all progress happens in this call */
		if (!rdmanic_event_burst(lane, &event, 1))
			continue;
		if (event.type == RDMANIC_EVENT_CONNECT_REQUEST)
			exit_on_error(rdmanic_accept(event.conn, responder_qp, nullptr));
		else if (event.type == RDMANIC_EVENT_ESTABLISHED)
			established_count++;
		else if (event.type <= RDMANIC_EVENT_DISCONNECTED)
			errx(1, "cannot connect: %s", rdmanic_event_name(event.type));
	}
}

int main(int argc, char **argv)
{
	struct rdmanic_qp_config config = { .send_depth = WORD_COUNT + 1, .recv_depth = 1 };
	struct rdmanic_wr wrs[WORD_COUNT + 1];
	struct rdmanic_qp *requester_qp, *responder_qp;
	struct rdmanic_dev *dev;
	struct rdmanic_mr *mr;
	struct rdmanic_wc wc;
	uint32_t key;

	exit_on_error(rdmanic_dev_open(argc > 1 ? argv[1] : nullptr, &dev));
	exit_on_error(rdmanic_lane_open(dev, &lane));
	exit_on_error(rdmanic_pd_alloc(dev, &config.pd));
	exit_on_error(rdmanic_mr_reg(config.pd, &buffers, sizeof(buffers),
				     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE |
					     RDMANIC_ACCESS_REMOTE_READ,
				     &mr));
	key = rdmanic_mr_key(mr);
	exit_on_error(rdmanic_cq_create(lane, 16, nullptr, &config.send_cq));
	config.recv_cq = config.send_cq;
	exit_on_error(rdmanic_qp_create(lane, &config, &requester_qp));
	exit_on_error(rdmanic_qp_create(lane, &config, &responder_qp));
	connect_loopback(dev, requester_qp, responder_qp);

	for (int i = 0; i < WORD_COUNT; i++)
		wrs[i] = (struct rdmanic_wr){
			.op = RDMANIC_OP_WRITE,
			.sge = { (uintptr_t)buffers.source[i], WORD_BYTES, key },
			.remote = { (uintptr_t)buffers.remote[i], key },
		};
	/* Requests complete in order, so the last one's completion covers the whole burst. */
	wrs[WORD_COUNT] = (struct rdmanic_wr){
		.op = RDMANIC_OP_READ,
		.flags = RDMANIC_WR_SIGNALED,
		.sge = { (uintptr_t)buffers.read_back, sizeof(buffers.read_back), key },
		.remote = { (uintptr_t)buffers.remote, key },
	};
	if (rdmanic_send_burst(requester_qp, wrs, WORD_COUNT + 1) != WORD_COUNT + 1)
		errx(1, "the send queue is full");
	while (!rdmanic_cq_burst(config.send_cq, &wc, 1))
		rdmanic_lane_poll(lane);
	if (wc.status != RDMANIC_WC_OK)
		errx(1, "%s", rdmanic_wc_status_text(wc.status));

	for (int i = 0; i < WORD_COUNT; i++)
		printf("%s%c", buffers.read_back[i], i < WORD_COUNT - 1 ? ' ' : '\n');
	rdmanic_dev_close(dev); /* also frees every object created on it */
	return memcmp(buffers.source, buffers.read_back, sizeof(buffers.source)) != 0;
}
