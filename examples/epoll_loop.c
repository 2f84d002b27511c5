/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lanes in an application's epoll loop. One thread serves a timerfd and two lanes, and sleeps
 * whenever all three are idle. Each timer expiry SENDs a sequence number from one lane to the
 * other.
 *
 *	epoll_loop [SPEC]
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <rdmanic.h>

constexpr uint32_t MESSAGE_COUNT = 16;
constexpr long SEND_INTERVAL_NS = 2'000'000;
constexpr uint64_t NS_PER_MS = 1'000'000;

struct endpoint {
	struct rdmanic_lane *lane;
	struct rdmanic_conn *conn;
	struct rdmanic_cq *cq;
	struct rdmanic_qp *qp;
};

static uint32_t receive_buffers[MESSAGE_COUNT];
static uint32_t sent_count, received_count;

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error());
}

static void epoll_add_fd(int epoll_fd, int fd)
{
	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }) < 0)
		err(1, "epoll_ctl");
}

static struct endpoint endpoint_open(struct rdmanic_dev *dev, struct rdmanic_pd *pd, int epoll_fd)
{
	struct rdmanic_qp_config config = { .pd = pd,
					    .send_depth = MESSAGE_COUNT,
					    .recv_depth = MESSAGE_COUNT,
					    .inline_bytes = sizeof(sent_count) };
	struct endpoint endpoint;
	uint64_t timeout_ns;
	int lane_fd;

	exit_on_error(rdmanic_lane_open(dev, &endpoint.lane));
	exit_on_error(rdmanic_conn_create(endpoint.lane, RDMANIC_PS_TCP, nullptr, &endpoint.conn));
	exit_on_error(rdmanic_cq_create(endpoint.lane, MESSAGE_COUNT, nullptr, &endpoint.cq));
	config.send_cq = config.recv_cq = endpoint.cq;
	exit_on_error(rdmanic_qp_create(endpoint.lane, &config, &endpoint.qp));
	/* A lane's descriptor never changes, so it is added once. Only the lane reads it. */
	exit_on_error(rdmanic_lane_arm(endpoint.lane, &lane_fd, &timeout_ns));
	epoll_add_fd(epoll_fd, lane_fd);
	return endpoint;
}

/* Polls the lane and drains its queues: queued events and completions do not wake the loop. */
static void endpoint_poll(const struct endpoint *endpoint)
{
	struct rdmanic_event event;
	struct rdmanic_wc wc;

	rdmanic_lane_poll(endpoint->lane);
	while (rdmanic_event_burst(endpoint->lane, &event, 1)) {
		if (event.type == RDMANIC_EVENT_CONNECT_REQUEST)
			exit_on_error(rdmanic_accept(event.conn, endpoint->qp, nullptr));
		else if (event.type != RDMANIC_EVENT_ESTABLISHED)
			errx(1, "unexpected event: %s", rdmanic_event_name(event.type));
	}
	/* The SENDs are unsignaled, so every successful completion is a receive. */
	for (; rdmanic_cq_burst(endpoint->cq, &wc, 1); received_count++) {
		if (wc.status != RDMANIC_WC_OK)
			errx(1, "%s", rdmanic_wc_status_text(wc.status));
		if (receive_buffers[wc.id] != received_count)
			errx(1, "received %u, expected %u", receive_buffers[wc.id], received_count);
	}
}

/* Arms the lane, which is necessary before every wait. Returns its timeout, rounded up to ms. */
static int endpoint_arm(const struct endpoint *endpoint)
{
	uint64_t timeout_ns;
	int lane_fd;

	exit_on_error(rdmanic_lane_arm(endpoint->lane, &lane_fd, &timeout_ns));
	return (int)((timeout_ns + NS_PER_MS - 1) / NS_PER_MS);
}

static void run_event_loop(int epoll_fd, int timer_fd, const struct endpoint *sender,
			   const struct endpoint *receiver)
{
	const struct rdmanic_wr wr = { .op = RDMANIC_OP_SEND,
				       .flags = RDMANIC_WR_INLINE,
				       .sge = { (uintptr_t)&sent_count, sizeof(sent_count) } };

	while (received_count < MESSAGE_COUNT) {
		/* Arm last: a post after arming would not shorten the timeout. */
		int sender_ms = endpoint_arm(sender), receiver_ms = endpoint_arm(receiver);
		int timeout_ms = sender_ms < receiver_ms ? sender_ms : receiver_ms;
		struct epoll_event events[3];
		uint64_t expiry_count;

		if (epoll_wait(epoll_fd, events, 3, timeout_ms) < 0 && errno != EINTR)
			err(1, "epoll_wait");
		if (read(timer_fd, &expiry_count, sizeof(expiry_count)) > 0 &&
		    sent_count < MESSAGE_COUNT)
			sent_count += rdmanic_send_burst(sender->qp, &wr, 1);
		/* Poll after a timeout too, since the lane's timers run inside the poll. */
		endpoint_poll(sender);
		endpoint_poll(receiver);
	}
}

int main(int argc, char **argv)
{
	const struct itimerspec interval = { { 0, SEND_INTERVAL_NS }, { 0, SEND_INTERVAL_NS } };
	const int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	const int epoll_fd = epoll_create1(0);
	struct endpoint sender, receiver;
	struct rdmanic_conn_info info;
	struct rdmanic_dev *dev;
	struct rdmanic_pd *pd;
	struct rdmanic_mr *mr;

	if (timer_fd < 0 || epoll_fd < 0 || timerfd_settime(timer_fd, 0, &interval, nullptr) < 0)
		err(1, "cannot create the timerfd and the epoll instance");
	epoll_add_fd(epoll_fd, timer_fd);
	exit_on_error(rdmanic_dev_open(argc > 1 ? argv[1] : nullptr, &dev));
	exit_on_error(rdmanic_pd_alloc(dev, &pd));
	exit_on_error(rdmanic_mr_reg(pd, receive_buffers, sizeof(receive_buffers),
				     RDMANIC_ACCESS_LOCAL_WRITE, &mr));
	sender = endpoint_open(dev, pd, epoll_fd);
	receiver = endpoint_open(dev, pd, epoll_fd);
	for (uint32_t i = 0; i < MESSAGE_COUNT; i++) {
		const struct rdmanic_recv_wr wr = {
			.id = i,
			.sge = { (uintptr_t)&receive_buffers[i], sizeof(uint32_t),
				 rdmanic_mr_key(mr) },
		};

		rdmanic_recv_burst(rdmanic_qp_rq(receiver.qp), &wr, 1);
	}
	exit_on_error(rdmanic_dev_source(dev, nullptr, &info.local));
	exit_on_error(rdmanic_bind(receiver.conn, (struct sockaddr *)&info.local, 0));
	exit_on_error(rdmanic_listen(receiver.conn, 1));
	rdmanic_conn_info(receiver.conn, &info);
	exit_on_error(
		rdmanic_connect(sender.conn, sender.qp, (struct sockaddr *)&info.local, nullptr));

	run_event_loop(epoll_fd, timer_fd, &sender, &receiver);
	printf("%u messages verified\n", received_count);
	rdmanic_dev_close(dev);
	return 0;
}
