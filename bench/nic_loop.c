/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Measures frames per second from one NIC to another, on one core, with the rdmanic PMD or DPDK's.
 *
 * Usage: nic_loop EAL_ARGUMENT...
 *
 * Prints the rate for each input line "rdmanic|dpdk FROM TO SECONDS". NICs stay open between lines,
 * so that short runs of the two drivers can be interleaved.
 */
#include <err.h>
#include <stdio.h>

#include <rte_ethdev.h>

#include "clock.h"
#include "error.h"
#include "port.h"

constexpr uint16_t BURST = 32;
constexpr uint64_t WINDOW =
	128; /* frames in flight: fewer than any ring holds, so none is dropped */
constexpr uint32_t FRAME_BYTES = 64;
constexpr size_t SEQUENCE_OFFSET = 16;
constexpr uint16_t DESCRIPTOR_COUNT = 512;
constexpr uint64_t DRAIN_TIMEOUT_NS = 10 * NS_PER_S;

struct bench_port {
	char address[32];
	struct port_queue *queue; /* null with DPDK's driver */
	struct rte_mempool *pool;
	struct counters counters;
	uint16_t id;
	struct rte_ether_addr mac;
};

struct stream {
	struct bench_port *from, *to;
	uint8_t frame[FRAME_BYTES];
	uint64_t sent, received;
};

static void open_rdmanic_port(struct bench_port *port)
{
	char text[64];
	struct spec spec;
	struct port *rdmanic_port;

	snprintf(text, sizeof(text), "pci=%s", port->address);
	if (spec_parse(text, &spec) < 0 || port_open(&spec, &rdmanic_port) < 0 ||
	    rdmanic_port->ops->queue_open(
		    rdmanic_port, &(struct port_queue_config){ .counters = &port->counters },
		    &port->queue) < 0)
		errx(1, "%s", error_get_message());
	memcpy(&port->mac, rdmanic_port->mac, sizeof(port->mac));
}

static void open_dpdk_port(struct bench_port *port)
{
	/* Without it, DPDK's Intel driver writes the receive tail after every burst. */
	const struct rte_eth_rxconf rx_conf = { .rx_free_thresh = BURST };
	struct rte_eth_link link_status;

	port->pool =
		rte_pktmbuf_pool_create(port->address, 2047, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	if (!port->pool || rte_eth_dev_get_port_by_name(port->address, &port->id) != 0 ||
	    rte_eth_dev_configure(port->id, 1, 1, &(struct rte_eth_conf){ 0 }) != 0 ||
	    rte_eth_rx_queue_setup(port->id, 0, DESCRIPTOR_COUNT, 0, &rx_conf, port->pool) != 0 ||
	    rte_eth_tx_queue_setup(port->id, 0, DESCRIPTOR_COUNT, 0, nullptr) != 0 ||
	    rte_eth_dev_start(port->id) != 0 || rte_eth_macaddr_get(port->id, &port->mac) != 0 ||
	    rte_eth_link_get(port->id, &link_status) != 0)
		errx(1, "DPDK cannot start %s", port->address);
}

static struct bench_port *find_port(const char *address, bool use_rdmanic)
{
	static struct bench_port ports[RTE_MAX_ETHPORTS];

	for (struct bench_port *port = ports; port < ports + RTE_DIM(ports); port++) {
		if (!port->address[0]) {
			snprintf(port->address, sizeof(port->address), "%s", address);
			(use_rdmanic ? open_rdmanic_port : open_dpdk_port)(port);
		}
		if (strcmp(port->address, address) == 0)
			return port;
	}
	errx(1, "more than %d NICs", RTE_MAX_ETHPORTS);
}

static void write_frame(const struct stream *stream, uint8_t *data, uint64_t sequence)
{
	memcpy(data, stream->frame, FRAME_BYTES);
	memcpy(data + SEQUENCE_OFFSET, &sequence, sizeof(sequence));
}

static void check_frame(struct stream *stream, const uint8_t *data, uint32_t len)
{
	if (len != FRAME_BYTES ||
	    memcmp(data + SEQUENCE_OFFSET, &stream->received, sizeof(stream->received)) != 0)
		errx(1, "%s received a frame out of sequence or of the wrong length",
		     stream->to->address);
	stream->received++;
}

static void poll_rdmanic_ports(struct stream *stream, bool may_send)
{
	struct port_queue *out = stream->from->queue, *in = stream->to->queue;
	struct frame frames[BURST];
	uint16_t count;

	if (may_send) {
		count = out->ops->reserve(out, frames, BURST);
		for (uint16_t i = 0; i < count; i++) {
			write_frame(stream, frames[i].data, stream->sent++);
			frames[i].len = FRAME_BYTES;
		}
		out->ops->transmit(out, frames, count);
	}
	count = in->ops->receive(in, frames, BURST, 0);
	for (uint16_t i = 0; i < count; i++)
		check_frame(stream, frames[i].data, frames[i].len);
}

static void poll_dpdk_ports(struct stream *stream, bool may_send)
{
	struct rte_mbuf *packets[BURST];
	uint16_t count;

	if (may_send && rte_pktmbuf_alloc_bulk(stream->from->pool, packets, BURST) == 0) {
		for (int i = 0; i < BURST; i++) {
			write_frame(stream, rte_pktmbuf_mtod(packets[i], uint8_t *),
				    stream->sent + i);
			packets[i]->pkt_len = packets[i]->data_len = FRAME_BYTES;
		}
		count = rte_eth_tx_burst(stream->from->id, 0, packets, BURST);
		rte_pktmbuf_free_bulk(packets + count, BURST - count);
		stream->sent += count;
	}
	count = rte_eth_rx_burst(stream->to->id, 0, packets, BURST);
	for (uint16_t i = 0; i < count; i++)
		check_frame(stream, rte_pktmbuf_mtod(packets[i], uint8_t *), packets[i]->pkt_len);
	rte_pktmbuf_free_bulk(packets, count);
}

static double measure_frame_rate(struct bench_port *from, struct bench_port *to, double seconds)
{
	const struct rte_ether_hdr header = { to->mac, from->mac, RTE_BE16(0x88b5) };
	struct stream stream = { .from = from, .to = to };
	uint64_t start_ns = clock_get_ns();
	uint64_t end_ns = start_ns + (uint64_t)(seconds * NS_PER_S);
	uint64_t now_ns;

	memcpy(stream.frame, &header, sizeof(header));
	while ((now_ns = clock_get_ns()) < end_ns || stream.received < stream.sent) {
		if (now_ns > end_ns + DRAIN_TIMEOUT_NS)
			errx(1, "frames from %s were lost", from->address);
		(from->queue ? poll_rdmanic_ports : poll_dpdk_ports)(
			&stream,
			now_ns < end_ns && stream.sent - stream.received + BURST <= WINDOW);
	}
	return (double)stream.received * NS_PER_S / (double)(now_ns - start_ns);
}

int main(int argc, char **argv)
{
	char driver[16], from[32], to[32], seconds[32];

	if (rte_eal_init(argc, argv) < 0)
		errx(1, "rte_eal_init() failed");
	while (scanf("%15s %31s %31s %31s", driver, from, to, seconds) == 4) {
		bool use_rdmanic = strcmp(driver, "rdmanic") == 0;
		struct bench_port *sender = find_port(from, use_rdmanic);

		printf("rate %.0f\n", measure_frame_rate(sender, find_port(to, use_rdmanic),
							 strtod(seconds, nullptr)));
		fflush(stdout);
	}
	return 0;
}
