/* SPDX-License-Identifier: BSD-3-Clause */
/* An Ethernet port that receives the fuzzer's frames, and checks every transmitted frame. */
#include <unistd.h>

#include <rte_arp.h>
#include <rte_ether.h>

#include "extension.h"
#include "fuzz_target.h"
#include "icrc.h"
#include "port.h"

constexpr uint16_t BUFFER_COUNT = 4;
constexpr uint32_t MTU = 1500;
constexpr uint32_t BUFFER_BYTES = MTU + 36;

static const uint8_t local_mac[] = { 2, 0, 0, 0, 0, 1 };
static const uint8_t peer_mac[] = { 2, 0, 0, 0, 0, 2 };

uint64_t wire_now_ns = NS_PER_S;
uint8_t wire_last_mad[256];

static struct frame pending_frame;
static uint8_t buffers[BUFFER_COUNT][BUFFER_BYTES];

static uint16_t wire_receive(struct port_queue *queue, struct frame *frames, uint16_t n,
			     uint64_t now_ns)
{
	frames[0] = pending_frame;
	pending_frame.data = nullptr;
	return frames[0].data != nullptr;
}

static uint16_t wire_reserve(struct port_queue *queue, struct frame *frames, uint16_t n)
{
	n = RTE_MIN(n, BUFFER_COUNT);
	for (uint16_t i = 0; i < n; i++)
		frames[i].data = buffers[i];
	return n;
}

/* Checks the records that are complete in a packed datagram. */
static void wire_check_packed(const uint8_t *datagram, uint32_t len)
{
	const uint8_t *pos =
		datagram + PACKED_HEADER_LEN + get_be16(datagram + PACKED_CONTINUATION_OFFSET);

	REQUIRE(icrc_get(datagram + len) == ~crc32_update(UINT32_MAX, datagram, len, 0));
	REQUIRE(pos <= datagram + len);
	while (pos < datagram + len && get_be16(pos) &&
	       packed_record_get_len(pos) <= datagram + len - pos) {
		fuzz_target_check_packet(pos + PACKED_RECORD_HEADER_LEN, get_be16(pos));
		pos += packed_record_get_len(pos);
	}
}

static void wire_check_frame(const uint8_t *frame, uint32_t len)
{
	bool v4 = get_be16(frame + 12) == RTE_ETHER_TYPE_IPV4;
	struct flow flow;
	struct inet_packet ip = { .flow = &flow };

	REQUIRE(len <= BUFFER_BYTES && !canary_is_present(frame, len));
	if (!v4 && get_be16(frame + 12) != RTE_ETHER_TYPE_IPV6)
		return;
	REQUIRE(inet_parse(frame + ETHER_LEN, len - ETHER_LEN, v4, &ip));
	if (ip.protocol != IPPROTO_UDP)
		return;
	if (packet_is_packed(ip.payload + UDP_HEADER_LEN)) {
		wire_check_packed(ip.payload + UDP_HEADER_LEN,
				  ip.payload_len - UDP_HEADER_LEN - PACKED_CRC_LEN);
		return;
	}
	fuzz_target_check_packet(ip.payload + UDP_HEADER_LEN,
				 ip.payload_len - UDP_HEADER_LEN - ICRC_LEN);
	if (ip.payload_len ==
	    UDP_HEADER_LEN + BTH_LEN + DETH_LEN + sizeof(wire_last_mad) + ICRC_LEN)
		memcpy(wire_last_mad, ip.payload + UDP_HEADER_LEN + BTH_LEN + DETH_LEN,
		       sizeof(wire_last_mad));
}

/* The buffers hold the canary, which exposes bytes that are sent without being written. */
static void wire_transmit(struct port_queue *queue, const struct frame *frames, uint16_t n)
{
	for (uint16_t i = 0; i < n; i++) {
		wire_check_frame(frames[i].data, frames[i].len);
		canary_fill(buffers[i], RTE_ALIGN(frames[i].len, 8));
	}
}

static uint64_t wire_arm(struct port_queue *queue, uint64_t now_ns)
{
	return 0;
}

static void wire_queue_close(struct port_queue *queue)
{
}

static int wire_queue_open(struct port *port, const struct port_queue_config *config,
			   struct port_queue **out)
{
	static const struct port_queue_ops ops = { .receive = wire_receive,
						   .reserve = wire_reserve,
						   .transmit = wire_transmit,
						   .arm = wire_arm,
						   .close = wire_queue_close };
	static struct port_queue queue = { .ops = &ops, .fd = -1, .route_epoch = 1 };

	canary_fill((uint8_t *)buffers, sizeof(buffers));
	*out = &queue;
	return 0;
}

static uint64_t wire_get_time_ns(const struct clock_source *clock)
{
	return wire_now_ns;
}

static int wire_advance_time(const struct clock_source *clock, int fd, uint64_t timeout_ns)
{
	wire_now_ns += RTE_MAX(timeout_ns, NS_PER_US);
	return 0;
}

const struct clock_source wire_clock = { .get_time_ns = wire_get_time_ns,
					 .sleep = wire_advance_time };

static void wire_close(struct port *port)
{
}

static int wire_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	static const struct port_ops ops = { .queue_open = wire_queue_open, .close = wire_close };
	static struct port port;

	port = (struct port){ .ops = &ops,
			      .kind = PORT_ETHERNET,
			      .mtu = MTU,
			      .queue_count = 1,
			      .clock = &wire_clock };
	snprintf(port.name, sizeof(port.name), "fuzz=%d", getpid());
	memcpy(port.mac, local_mac, sizeof(local_mac));
	*out = &port;
	return 0;
}

static struct port_driver wire_driver = {
	.kind = "fuzz", .usage = "fuzz", .ethernet = true, .open = wire_open
};

PORT_REGISTER_DRIVER(wire_driver)

struct flow wire_get_flow(bool v6)
{
	struct flow flow = { .src_port = 0xc000, .ttl = 255 };

	REQUIRE(ip_parse(v6 ? "fd00::2" : "10.0.0.2", &flow.src) == 0 &&
		ip_parse(v6 ? "fd00::1" : "10.0.0.1", &flow.dst) == 0);
	return flow;
}

void wire_put_ether(uint8_t *frame, uint16_t type)
{
	put_be16(mempcpy(mempcpy(frame, local_mac, sizeof(local_mac)), peer_mac, sizeof(peer_mac)),
		 type);
}

/* Feeds an exactly sized heap copy, so that AddressSanitizer detects a read past its end. */
void wire_feed_frame(const uint8_t *frame, uint32_t len)
{
	uint8_t *copy = malloc(len ? len : 1);

	REQUIRE(copy);
	pending_frame = (struct frame){ .data = memcpy(copy, frame, len), .len = len };
	rdmanic_lane_poll(fuzz_target.lane);
	REQUIRE(!pending_frame.data);
	free(copy);
}

void wire_feed_packet(const struct flow *flow, const uint8_t *packet, uint32_t len)
{
	uint8_t frame[BUFFER_BYTES];
	uint8_t *ip = frame + ETHER_LEN;
	uint8_t *bth = ip + inet_put_headers(ip, flow, len, 0);

	wire_put_ether(frame, ip_is_v4(&flow->dst) ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6);
	memcpy(bth, packet, len);
	if (len >= BTH_LEN && packet_is_packed(bth))
		icrc_put(bth + len, ~crc32_update(UINT32_MAX, bth, len, 0));
	else
		put_raw32(bth + len, len >= BTH_LEN ? icrc_compute(ip, bth, len) : 0);
	wire_feed_frame(frame, (uint32_t)(bth - frame) + len + ICRC_LEN);
}

void wire_announce_peer(void)
{
	constexpr uint32_t SOLICITATION_LEN = 32;
	static const uint8_t arp_request_header[] = { 0, 1, 8, 0, 6, 4, 0, 1 };
	const struct flow v4_flow = wire_get_flow(false);
	alignas(uint16_t) uint8_t arp[ETHER_LEN + sizeof(struct rte_arp_hdr)] = {};
	struct rte_arp_hdr *arp_header =
		memcpy(arp + ETHER_LEN, arp_request_header, sizeof(arp_request_header));
	uint8_t solicitation[ETHER_LEN + IPV6_HEADER_LEN + SOLICITATION_LEN] = {
		[ETHER_LEN + IPV6_HEADER_LEN] = 135
	};
	const struct flow flow = wire_get_flow(true);
	uint8_t *icmp = solicitation + ETHER_LEN + IPV6_HEADER_LEN;
	uint16_t checksum;

	memcpy(&arp_header->arp_data.arp_sha, peer_mac, sizeof(peer_mac));
	arp_header->arp_data.arp_sip = v4_flow.src.s6_addr32[3];
	arp_header->arp_data.arp_tip = v4_flow.dst.s6_addr32[3];
	wire_put_ether(arp, RTE_ETHER_TYPE_ARP);
	wire_feed_frame(arp, sizeof(arp));
	wire_put_ether(solicitation, RTE_ETHER_TYPE_IPV6);
	inet_put_ip(solicitation + ETHER_LEN, &flow, IPPROTO_ICMPV6, SOLICITATION_LEN, 0);
	memcpy(put_be16(mempcpy(icmp + 8, &flow.dst, sizeof(flow.dst)), 0x0101), peer_mac,
	       sizeof(peer_mac));
	checksum = icmp_compute_checksum(&flow, icmp, SOLICITATION_LEN);
	memcpy(icmp + 2, &checksum, sizeof(checksum));
	wire_feed_frame(solicitation, sizeof(solicitation));
}
