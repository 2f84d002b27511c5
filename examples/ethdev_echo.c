/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One DPDK port, two kinds of traffic: echoes UDP datagrams through the ethdev API, and the SENDs
 * of one RDMA client through the burst API. It exits when that client disconnects.
 *
 *   ethdev_echo --vdev net_rdmanic0,pci=0000:00:03.0,ip=192.0.2.1/24
 */
#include <stdio.h>
#include <stdlib.h>

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_pmd_rdmanic.h>

constexpr int PORT_ID = 0;
constexpr int BURST_SIZE = 32;
constexpr int MESSAGE_BYTES = 4096;

struct udp_headers {
	struct rte_ether_hdr ether;
	struct rte_ipv4_hdr ip;
	struct rte_udp_hdr udp;
} __attribute__((packed, aligned(2)));

static void exit_on_error(int ret, const char *operation)
{
	if (ret < 0)
		rte_exit(EXIT_FAILURE, "%s: %s\n", operation, strerror(-ret));
}

static void start_port()
{
	struct rte_mempool *pool = rte_pktmbuf_pool_create(
		"frames", 2047, BURST_SIZE, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

	exit_on_error(pool ? 0 : -rte_errno, "mbuf pool");
	exit_on_error(rte_eth_dev_configure(PORT_ID, 1, 1, &(struct rte_eth_conf){}), "configure");
	exit_on_error(rte_eth_rx_queue_setup(PORT_ID, 0, 0, SOCKET_ID_ANY, nullptr, pool),
		      "receive queue");
	exit_on_error(rte_eth_tx_queue_setup(PORT_ID, 0, 0, SOCKET_ID_ANY, nullptr),
		      "transmit queue");
	exit_on_error(rte_eth_dev_start(PORT_ID), "start");
}

/* Swaps source and destination, which changes no checksum. Returns false unless it is UDP echo. */
static bool rewrite_as_reply(struct rte_mbuf *packet)
{
	struct udp_headers *out = rte_pktmbuf_mtod(packet, struct udp_headers *), in = *out;

	if (packet->data_len < sizeof(in) || in.ether.ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
	    in.ip.version_ihl != RTE_IPV4_VHL_DEF || in.ip.next_proto_id != IPPROTO_UDP ||
	    in.udp.dst_port != RTE_BE16(7) || !rte_is_unicast_ether_addr(&in.ether.dst_addr))
		return false;
	out->ether.dst_addr = in.ether.src_addr;
	out->ether.src_addr = in.ether.dst_addr;
	out->ip.dst_addr = in.ip.src_addr;
	out->ip.src_addr = in.ip.dst_addr;
	out->udp.dst_port = in.udp.src_port;
	out->udp.src_port = in.udp.dst_port;
	return true;
}

static void echo_datagrams()
{
	struct rte_mbuf *packets[BURST_SIZE];
	uint16_t count = rte_eth_rx_burst(PORT_ID, 0, packets, BURST_SIZE);

	for (uint16_t i = 0; i < count; i++) {
		if (!rewrite_as_reply(packets[i]) || !rte_eth_tx_burst(PORT_ID, 0, &packets[i], 1))
			rte_pktmbuf_free(packets[i]);
	}
}

/* The single buffer is reposted to the receive queue when the SEND of its echo completes. */
static void echo_message(struct rdmanic_qp *qp, struct rdmanic_cq *cq, struct rdmanic_sge buffer)
{
	struct rdmanic_wr echo = { .op = RDMANIC_OP_SEND, .sge = buffer };
	struct rdmanic_wc wc;

	if (!rdmanic_cq_burst(cq, &wc, 1) || wc.status != RDMANIC_WC_OK)
		return;
	echo.sge.length = wc.length;
	if (wc.op == RDMANIC_OP_RECV)
		rdmanic_send_burst(qp, &echo, 1);
	else
		rdmanic_recv_burst(rdmanic_qp_rq(qp), &(struct rdmanic_recv_wr){ .sge = buffer },
				   1);
}

int main(int argc, char **argv)
{
	static char message[MESSAGE_BYTES];
	struct rdmanic_qp_config config = { .send_depth = 1, .recv_depth = 1, .signal_all = true };
	struct rdmanic_event event = { .type = RDMANIC_EVENT_PORT_UP };
	struct sockaddr_storage address;
	struct rdmanic_conn *listener;
	struct rdmanic_lane *lane;
	struct rdmanic_sge buffer;
	struct rdmanic_dev *dev;
	struct rdmanic_mr *mr;
	struct rdmanic_qp *qp;

	exit_on_error(rte_eal_init(argc, argv) < 0 ? -rte_errno : 0, "EAL");
	dev = rte_pmd_rdmanic_dev(PORT_ID);
	exit_on_error(dev ? 0 : -ENODEV, "port 0 must be --vdev net_rdmanic0,pci=...,ip=...");
	start_port();
	exit_on_error(rdmanic_lane_open(dev, &lane), "lane");
	exit_on_error(rdmanic_pd_alloc(dev, &config.pd), "protection domain");
	exit_on_error(rdmanic_mr_reg(config.pd, message, sizeof(message),
				     RDMANIC_ACCESS_LOCAL_WRITE, &mr),
		      "memory region");
	exit_on_error(rdmanic_cq_create(lane, 2, nullptr, &config.send_cq), "completion queue");
	config.recv_cq = config.send_cq;
	exit_on_error(rdmanic_qp_create(lane, &config, &qp), "queue pair");
	buffer = (struct rdmanic_sge){ (uintptr_t)message, sizeof(message), rdmanic_mr_key(mr) };
	rdmanic_recv_burst(rdmanic_qp_rq(qp), &(struct rdmanic_recv_wr){ .sge = buffer }, 1);
	exit_on_error(rdmanic_addr_parse("0.0.0.0", 7471, &address), "address");
	exit_on_error(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &listener), "listener");
	exit_on_error(rdmanic_bind(listener, (struct sockaddr *)&address, 0), "bind");
	exit_on_error(rdmanic_listen(listener, 1), "listen");
	fputs("echoing UDP on port 7 and RDMA on port 7471\n", stderr);

	while (event.type != RDMANIC_EVENT_DISCONNECTED) {
		echo_datagrams();
		rdmanic_lane_poll(lane);
		echo_message(qp, config.send_cq, buffer);
		if (rdmanic_event_burst(lane, &event, 1) &&
		    event.type == RDMANIC_EVENT_CONNECT_REQUEST &&
		    rdmanic_accept(event.conn, qp, nullptr) < 0)
			rdmanic_conn_destroy(event.conn);
	}
	exit_on_error(rte_eth_dev_stop(PORT_ID), "stop");
	exit_on_error(rte_eth_dev_close(PORT_ID), "close");
	return rte_eal_cleanup();
}
