/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Bridges a TUN interface to a UD QP, with IP over InfiniBand (IPoIB) framing.
 *
 *     ip_over_ud [--dev SPEC] [--no-tso] INTERFACE
 *
 * The kernel passes up to 64 KiB of TCP data per read, and one TSO request segments it.
 * Packets for an unknown address go to a multicast group, with multicast loopback blocked. The GID
 * and QPN for an IP address are learned from the packets that it sends.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <rdmanic_roce.h>

#include "tun_writer.h"

constexpr char MULTICAST_GROUP[] = "239.79.1.1";

constexpr int SEND_DEPTH = 16;
constexpr int RECV_DEPTH = 1024;
constexpr int POLLS_MAX = 4;
constexpr int PEER_TABLE_SIZE = 256;
constexpr int PACKET_MAX = 65536;
constexpr int PATH_MTU_MAX = 4096;

struct ipoib_header {
	uint16_t ether_type;
	uint16_t reserved;
};

struct tx_buffer {
	struct ipoib_header ipoib;
	uint8_t ip[PACKET_MAX];
};

struct rx_buffer {
	uint8_t grh[RDMANIC_GRH_BYTES];
	struct ipoib_header ipoib;
	uint8_t ip[PATH_MTU_MAX];
};

struct peer {
	struct in6_addr ip;
	struct in6_addr gid;
	struct rdmanic_ah *ah;
	uint32_t qpn;
};

static struct rdmanic_dev *dev;
static struct rdmanic_lane *lane;
static struct rdmanic_pd *pd;
static struct rdmanic_cq *cq;
static struct rdmanic_qp *qp;
static uint32_t lkey;
static int tun_fd;

static struct tx_buffer tx_buffers[SEND_DEPTH];
static struct rx_buffer rx_buffers[RECV_DEPTH];
static uint64_t posted_count, completed_count, tso_count, received_count;
static struct peer multicast_peer = { .qpn = RDMANIC_MULTICAST_QPN };
/* After a collision, packets for the evicted address are multicast. */
static struct peer peers[PEER_TABLE_SIZE]; /* indexed by the IP address's last byte */
static volatile sig_atomic_t stop_requested;

static void exit_on_error(int result)
{
	if (result < 0)
		errx(1, "%s", rdmanic_error());
}

static struct in6_addr get_ip_address(const uint8_t *ip, bool source)
{
	struct in6_addr address = {};

	if (is_ipv4(ip))
		memcpy(&address.s6_addr32[3],
		       ip + (source ? offsetof(struct ip, ip_src) : offsetof(struct ip, ip_dst)),
		       4);
	else
		memcpy(&address,
		       ip + (source ? offsetof(struct ip6_hdr, ip6_src)
				    : offsetof(struct ip6_hdr, ip6_dst)),
		       sizeof(address));
	return address;
}

static const struct peer *lookup_peer(const uint8_t *ip)
{
	const struct in6_addr address = get_ip_address(ip, false);
	const struct peer *peer = &peers[address.s6_addr[15]];

	return peer->ah && IN6_ARE_ADDR_EQUAL(&peer->ip, &address) ? peer : &multicast_peer;
}

static void learn_peer(const struct rx_buffer *packet, uint32_t qpn)
{
	const struct in6_addr address = get_ip_address(packet->ip, true);
	struct peer *peer = &peers[address.s6_addr[15]];
	struct rdmanic_ah_attr ah_attr;

	if (rdmanic_ah_attr_from_grh(dev, packet->grh, &ah_attr) < 0)
		return;
	if (!peer->ah || !IN6_ARE_ADDR_EQUAL(&peer->gid, &ah_attr.dgid)) {
		struct rdmanic_ah *ah;

		if (rdmanic_ah_create(lane, pd, &ah_attr, &ah) < 0)
			return;
		if (peer->ah)
			rdmanic_ah_destroy(peer->ah);
		peer->ah = ah;
		peer->gid = ah_attr.dgid;
	}
	peer->ip = address;
	peer->qpn = qpn;
}

/* TSO requires checksum offload, so unsegmented packets also arrive with a partial checksum. */
static void finish_checksum(uint8_t *start, size_t len, size_t checksum_offset)
{
	uint16_t sum = compute_inet_sum(start, len, 0);

	sum = sum == UINT16_MAX ? sum : ~sum; /* in UDP, 0 means no checksum */
	start[checksum_offset] = (uint8_t)(sum >> 8);
	start[checksum_offset + 1] = (uint8_t)sum;
}

static bool send_from_tun()
{
	struct tx_buffer *packet = &tx_buffers[posted_count % SEND_DEPTH];
	struct virtio_net_hdr offload;
	const struct iovec iov[] = { { &offload, sizeof(offload) }, { packet->ip, PACKET_MAX } };
	const ssize_t len = readv(tun_fd, iov, 2) - (ssize_t)sizeof(offload);
	struct rdmanic_wr wr = { .op = RDMANIC_OP_SEND };
	const struct peer *peer;

	if (len < 0 && errno != EAGAIN)
		err(1, "cannot read the TUN interface");
	if (len < 0)
		return false;
	packet->ipoib.ether_type = htons(is_ipv4(packet->ip) ? ETH_P_IP : ETH_P_IPV6);
	peer = lookup_peer(packet->ip);
	wr.ud.ah = peer->ah;
	wr.ud.qpn = peer->qpn;
	wr.ud.qkey = RDMANIC_CM_QKEY;
	if (offload.gso_type != VIRTIO_NET_HDR_GSO_NONE) {
		const struct tcphdr *tcp = (const struct tcphdr *)(packet->ip + offload.csum_start);

		wr.op = RDMANIC_OP_TSO;
		wr.ud.header = packet;
		wr.ud.header_bytes = sizeof(packet->ipoib) + offload.csum_start + tcp->doff * 4;
		wr.ud.mss = offload.gso_size;
		tso_count++;
	} else if (offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) {
		finish_checksum(packet->ip + offload.csum_start, len - offload.csum_start,
				offload.csum_offset);
	}
	wr.sge = (struct rdmanic_sge){ (uintptr_t)packet + wr.ud.header_bytes,
				       sizeof(packet->ipoib) + len - wr.ud.header_bytes, lkey };
	posted_count += rdmanic_send_burst(qp, &wr, 1);
	return true;
}

static void post_receive(uint64_t index)
{
	const struct rdmanic_recv_wr wr = { .id = index,
					    .sge = { (uintptr_t)&rx_buffers[index],
						     sizeof(rx_buffers[index]), lkey } };

	rdmanic_recv_burst(rdmanic_qp_rq(qp), &wr, 1);
}

static void deliver_to_tun(const struct rdmanic_wc *wc)
{
	struct rx_buffer *packet = &rx_buffers[wc->id];

	if (wc->length < offsetof(struct rx_buffer, ip) + sizeof(struct ip))
		return;
	learn_peer(packet, wc->src_qpn);
	tun_write(tun_fd, packet->ip, wc->length - offsetof(struct rx_buffer, ip));
	received_count++;
}

static uint16_t process_completions()
{
	static struct rdmanic_wc wcs[SEND_DEPTH + RECV_DEPTH];
	const uint16_t count = rdmanic_cq_burst(cq, wcs, SEND_DEPTH + RECV_DEPTH);

	for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status != RDMANIC_WC_OK)
			errx(1, "a datagram failed: %s", rdmanic_wc_status_text(wc->status));
		if (wc->op != RDMANIC_OP_RECV) {
			completed_count++;
			continue;
		}
		deliver_to_tun(wc);
		post_receive(wc->id); /* the buffer is not overwritten before the next poll */
	}
	tun_flush(tun_fd);
	return count;
}

static void sleep_until_work()
{
	struct pollfd fds[] = { { .events = POLLIN },
				{ .fd = posted_count - completed_count < SEND_DEPTH ? tun_fd : -1,
				  .events = POLLIN } };
	uint64_t timeout_ns;

	exit_on_error(rdmanic_lane_arm(lane, &fds[0].fd, &timeout_ns));
	ppoll(fds, 2, &(struct timespec){ timeout_ns / 1000000000, timeout_ns % 1000000000 },
	      nullptr);
}

static void open_qp(bool tso)
{
	struct rdmanic_qp_config config = {
		.type = RDMANIC_QP_UD,
		.send_depth = SEND_DEPTH,
		.recv_depth = RECV_DEPTH,
		.signal_all = true,
		.tso_header_bytes = tso ? RDMANIC_TSO_HEADER_MAX : 0,
		.block_multicast_loopback = true,
	};
	struct rdmanic_roce_qp_attr attr = { .qkey = RDMANIC_CM_QKEY };
	struct sockaddr_storage group;
	struct rdmanic_ah_attr ah_attr;

	exit_on_error(rdmanic_lane_open(dev, &lane));
	exit_on_error(rdmanic_pd_alloc(dev, &pd));
	exit_on_error(rdmanic_pd_dma_lkey(pd, &lkey));
	exit_on_error(rdmanic_cq_create(lane, SEND_DEPTH + RECV_DEPTH, nullptr, &cq));
	config.pd = pd;
	config.send_cq = config.recv_cq = cq;
	exit_on_error(rdmanic_qp_create(lane, &config, &qp));
	for (attr.base.state = RDMANIC_QP_INIT; attr.base.state <= RDMANIC_QP_RTS;
	     attr.base.state++)
		exit_on_error(rdmanic_roce_qp_modify(qp, &attr,
						     RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_QKEY));
	for (uint64_t index = 0; index < RECV_DEPTH; index++)
		post_receive(index);
	exit_on_error(rdmanic_addr_parse(MULTICAST_GROUP, 0, &group));
	exit_on_error(rdmanic_ah_attr_from_addr(dev, (struct sockaddr *)&group, &ah_attr));
	exit_on_error(rdmanic_ah_create(lane, pd, &ah_attr, &multicast_peer.ah));
	exit_on_error(rdmanic_multicast_attach(qp, &ah_attr.dgid));
}

static void open_tun(const char *name, bool tso)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
	const int control_fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct rdmanic_port_info port;

	if (snprintf(request.ifr_name, IFNAMSIZ, "%s", name) >= IFNAMSIZ)
		errx(2, "INTERFACE '%s' is longer than %d characters", name, IFNAMSIZ - 1);
	tun_fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
	if (tun_fd < 0 || ioctl(tun_fd, TUNSETIFF, &request) < 0 ||
	    ioctl(tun_fd, TUNSETOFFLOAD, tso ? TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 : 0) < 0)
		err(1, "cannot create %s, which needs /dev/net/tun and CAP_NET_ADMIN", name);
	rdmanic_port_query(dev, &port);
	request.ifr_mtu = (int)(port.path_mtu - sizeof(struct ipoib_header));
	if (ioctl(control_fd, SIOCSIFMTU, &request) < 0)
		err(1, "cannot set the MTU of %s", name);
	close(control_fd);
	printf("%s is ready, with MTU %d: give it an address and bring it up\n", request.ifr_name,
	       request.ifr_mtu);
	fflush(stdout);
}

static void handle_stop_signal(int signal_number)
{
	stop_requested = true;
}

int main(int argc, char **argv)
{
	static const struct option options[] = { { "dev", required_argument, nullptr, 'd' },
						 { "no-tso", no_argument, nullptr, 'n' },
						 { "help", no_argument, nullptr, 'h' },
						 {} };
	const char *spec = nullptr;
	bool tso = true;
	int option;

	while ((option = getopt_long(argc, argv, "h", options, nullptr)) == 'd' || option == 'n') {
		spec = option == 'd' ? optarg : spec;
		tso &= option != 'n';
	}
	if (option != -1 || optind != argc - 1) {
		fputs("usage: ip_over_ud [--dev SPEC] [--no-tso] INTERFACE\n",
		      option == 'h' ? stdout : stderr);
		return option == 'h' ? 0 : 2;
	}
	signal(SIGINT, handle_stop_signal);
	signal(SIGTERM, handle_stop_signal);
	exit_on_error(rdmanic_dev_open(spec, &dev));
	open_qp(tso);
	open_tun(argv[optind], tso);
	while (!stop_requested) {
		uint32_t work_count = 0;

		while (posted_count - completed_count < SEND_DEPTH && send_from_tun())
			work_count++;
		for (int poll_count = 0; poll_count < POLLS_MAX && rdmanic_lane_poll(lane);
		     poll_count++)
			work_count++;
		if (work_count + process_completions() == 0)
			sleep_until_work();
	}
	printf("posted %lu requests, %lu of them TSO; received %lu packets\n", posted_count,
	       tso_count, received_count);
	rdmanic_dev_close(dev);
	return 0;
}
