/* SPDX-License-Identifier: BSD-3-Clause */
/* Interoperates with rdma-core's rping: the server READs the client's text and WRITEs it back. */
#include <endian.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdmanic.h>

#define USAGE "usage: rping_example -s|-c [-a ADDR[:PORT]] [-C COUNT] [-S SIZE] [--dev SPEC]"
#define SGE(buffer, length) ((struct rdmanic_sge){ (uintptr_t)(buffer), length, key })

static struct {
	struct { /* rping's buffer descriptor message, big-endian */
		uint64_t addr;
		uint32_t key, size;
	} received, outgoing;
	char text[65536], echo[65536];
} buffers;
static struct rdmanic_qp_config config = { .send_depth = 4, .recv_depth = 1, .signal_all = true };
static struct rdmanic_lane *lane;
static struct rdmanic_qp *qp;
static uint32_t key, posted_count, completed_count, received_count, ping_count, is_server;

static void exit_on_error(int ret)
{
	if (ret < 0)
		errx(1, "%s", rdmanic_error());
}

/* Polls until *count reaches expected_count. Returns false if the client disconnects first. */
static bool wait_for_count(const uint32_t *count, uint32_t expected_count)
{
	struct rdmanic_conn_info info;
	struct rdmanic_event event;
	struct rdmanic_wc wc;

	while (*count < expected_count) {
		if (rdmanic_cq_burst(config.send_cq, &wc, 1)) {
			if (wc.status && wc.status != RDMANIC_WC_FLUSHED)
				errx(1, "%s", rdmanic_wc_status_text(wc.status));
			*(wc.op == RDMANIC_OP_RECV ? &received_count : &completed_count) +=
				!wc.status;
		} else if (!rdmanic_event_burst(lane, &event, 1)) {
			rdmanic_lane_wait(lane, 1000000000);
		} else if (event.type == RDMANIC_EVENT_CONNECT_REQUEST) {
			if (rdmanic_accept(event.conn, qp, nullptr) < 0)
				rdmanic_conn_destroy(event.conn); /* one client only */
		} else if (event.type == RDMANIC_EVENT_DISCONNECTED && is_server) {
			return false;
		} else if (event.type >= RDMANIC_EVENT_REJECTED &&
			   event.type <= RDMANIC_EVENT_DISCONNECTED) {
			rdmanic_conn_info(event.conn, &info);
			errx(1, "%s %s", rdmanic_event_name(event.type), info.message);
		}
	}
	return true;
}

static bool post_and_wait(uint8_t op, void *buffer, uint32_t length)
{
	struct rdmanic_wr wr = { .op = op, .sge = SGE(buffer, length) };

	wr.remote.addr = be64toh(buffers.received.addr);
	wr.remote.rkey = be32toh(buffers.received.key);
	return wait_for_count(&completed_count, posted_count += rdmanic_send_burst(qp, &wr, 1));
}

/* SENDs a descriptor of `buffer` unless it is null, then waits for the peer's message. */
static bool exchange_messages(const char *buffer, uint32_t size)
{
	uint32_t expected_count = received_count + 1;

	rdmanic_recv_burst(rdmanic_qp_rq(qp),
			   &(struct rdmanic_recv_wr){
				   .sge = SGE(&buffers.received, sizeof(buffers.received)) },
			   1);
	buffers.outgoing = (typeof(buffers.outgoing)){ htobe64((uintptr_t)buffer), htobe32(key),
						       htobe32(size) };
	return (!buffer || post_and_wait(RDMANIC_OP_SEND, &buffers.outgoing, 16)) &&
	       wait_for_count(&received_count, expected_count);
}

static void run_server()
{
	for (bool connected = exchange_messages(nullptr, 0);
	     connected && be32toh(buffers.received.size) < sizeof(buffers.text);) {
		connected = post_and_wait(RDMANIC_OP_READ, buffers.text,
					  be32toh(buffers.received.size)) &&
			    exchange_messages("", 0) &&
			    post_and_wait(RDMANIC_OP_WRITE, buffers.text, strlen(buffers.text) + 1);
		ping_count += connected;
		connected = connected && exchange_messages("", 0);
	}
}

static void run_client(uint32_t count, uint32_t size)
{
	for (; ping_count < count; ping_count++) {
		for (uint32_t i = sprintf(buffers.text, "rdma-ping-%u: ", ping_count); i < size - 1;
		     i++)
			buffers.text[i] = (char)('A' + (ping_count + i) % 58);
		exchange_messages(buffers.text, size);
		exchange_messages(buffers.echo, size);
		if (memcmp(buffers.text, buffers.echo, size) != 0)
			errx(1, "ping %u: the echoed data differs from the sent data", ping_count);
	}
}

int main(int argc, char **argv)
{
	const struct option options[] = { { "dev", required_argument, nullptr, 'D' }, {} };
	const char *option_values[128] = { ['a'] = "::", ['C'] = "10", ['S'] = "64" };
	struct sockaddr_storage addr;
	struct rdmanic_conn *conn;
	struct rdmanic_dev *dev;
	struct rdmanic_mr *mr;
	long count, size;

	for (int option; (option = getopt_long(argc, argv, "sca:C:S:", options, nullptr)) > 0;)
		option_values[option] = optarg ? optarg : "";
	count = strtol(option_values['C'], nullptr, 0);
	size = strtol(option_values['S'], nullptr, 0);
	is_server = option_values['s'] != nullptr;
	if (option_values['?'] || !option_values['s'] == !option_values['c'] || count < 1 ||
	    size < 26 || size > 65535)
		errx(2, USAGE "\nSIZE is 26 to 65535 bytes");
	exit_on_error(rdmanic_addr_parse(option_values['a'], 7174, &addr));
	exit_on_error(rdmanic_dev_open(option_values['D'], &dev));
	exit_on_error(rdmanic_lane_open(dev, &lane));
	exit_on_error(rdmanic_pd_alloc(dev, &config.pd));
	exit_on_error(rdmanic_mr_reg(config.pd, &buffers, sizeof(buffers),
				     RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE |
					     RDMANIC_ACCESS_REMOTE_READ,
				     &mr));
	key = rdmanic_mr_key(mr);
	exit_on_error(rdmanic_cq_create(lane, 8, nullptr, &config.send_cq));
	config.recv_cq = config.send_cq;
	exit_on_error(rdmanic_qp_create(lane, &config, &qp));
	exit_on_error(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &conn));
	if (is_server) {
		exit_on_error(rdmanic_bind(conn, (struct sockaddr *)&addr, 0));
		exit_on_error(rdmanic_listen(conn, 1));
		warnx("listening");
		run_server();
	} else {
		exit_on_error(rdmanic_connect(conn, qp, (struct sockaddr *)&addr, nullptr));
		run_client(count, size);
	}
	printf("%u pings %s\n", ping_count, is_server ? "echoed" : "verified");
	rdmanic_dev_close(dev);
	return ping_count == 0;
}
