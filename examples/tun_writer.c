/* SPDX-License-Identifier: BSD-3-Clause */
#include "tun_writer.h"

#include <linux/virtio_net.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/uio.h>

constexpr int SEGMENTS_MAX = 128;

struct segment {
	uint8_t *ip;
	struct tcphdr *tcp; /* null unless it is a TCP data segment that can be coalesced */
	size_t headers_len;
	size_t len;
};

static struct segment coalesced; /* the first segment; len includes the payloads appended to it */
static size_t mss;
static uint32_t headers_sum;
static struct iovec iov[1 + SEGMENTS_MAX];
static int iov_count;

uint16_t compute_inet_sum(const uint8_t *bytes, size_t len, uint32_t sum)
{
	for (size_t i = 0; i < len; i += 2)
		sum += (uint32_t)bytes[i] << 8 | (i + 1 < len ? bytes[i + 1] : 0);
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)sum;
}

static size_t get_ip_header_len(const uint8_t *ip)
{
	return is_ipv4(ip) ? sizeof(struct ip) : sizeof(struct ip6_hdr);
}

static struct segment parse_segment(uint8_t *ip, size_t len)
{
	struct segment segment = { .ip = ip, .len = len };
	struct tcphdr *tcp = (struct tcphdr *)(ip + get_ip_header_len(ip));
	const struct ip6_hdr *v6 = (const struct ip6_hdr *)ip;
	const struct ip *v4 = (const struct ip *)ip;

	if (len <= get_ip_header_len(ip) + sizeof(*tcp))
		return segment;
	if (is_ipv4(ip) ? v4->ip_hl != 5 || v4->ip_p != IPPROTO_TCP || ntohs(v4->ip_off) & ~IP_DF ||
				  ntohs(v4->ip_len) != len ||
				  compute_inet_sum(ip, sizeof(*v4), 0) != UINT16_MAX
			: v6->ip6_nxt != IPPROTO_TCP || ntohs(v6->ip6_plen) != len - sizeof(*v6))
		return segment;
	segment.headers_len = get_ip_header_len(ip) + tcp->doff * 4;
	if (tcp->doff >= 5 && segment.headers_len < len && (tcp->th_flags & ~TH_PUSH) == TH_ACK)
		segment.tcp = tcp;
	return segment;
}

/* The IP addresses directly precede the TCP header, so one range covers both in the checksum. */
static size_t get_addresses_offset(const uint8_t *ip)
{
	return is_ipv4(ip) ? offsetof(struct ip, ip_src) : offsetof(struct ip6_hdr, ip6_src);
}

static uint16_t compute_headers_sum(const struct segment *segment)
{
	size_t start = get_addresses_offset(segment->ip);

	return compute_inet_sum(segment->ip + start, segment->headers_len - start,
				IPPROTO_TCP + segment->len - get_ip_header_len(segment->ip));
}

static bool is_range_equal(const void *a, const void *b, size_t start, size_t end)
{
	return memcmp((const uint8_t *)a + start, (const uint8_t *)b + start, end - start) == 0;
}

static bool can_coalesce(const struct segment *next)
{
	size_t payload_len = next->len - next->headers_len;
	size_t coalesced_payload_len = coalesced.len - coalesced.headers_len;
	size_t ip_len = get_ip_header_len(coalesced.ip);

	return coalesced.tcp && next->tcp && !coalesced.tcp->psh && iov_count <= SEGMENTS_MAX &&
	       mss % 2 == 0 && coalesced_payload_len % mss == 0 && payload_len <= mss &&
	       coalesced.len + payload_len <= UINT16_MAX &&
	       is_range_equal(coalesced.ip, next->ip, 0, 2) && /* the version, and the ECN mark */
	       is_range_equal(coalesced.ip, next->ip, get_addresses_offset(coalesced.ip),
			      ip_len + offsetof(struct tcphdr, seq)) &&
	       ntohl(next->tcp->seq) ==
		       (uint32_t)(ntohl(coalesced.tcp->seq) + coalesced_payload_len) &&
	       next->tcp->ack_seq == coalesced.tcp->ack_seq &&
	       next->tcp->window == coalesced.tcp->window &&
	       next->headers_len == coalesced.headers_len &&
	       is_range_equal(coalesced.ip, next->ip, ip_len + sizeof(struct tcphdr),
			      coalesced.headers_len);
}

/*
 * The TCP checksum is derived from the segments' checksums, not from their payload, so it is valid
 * only if theirs were. VIRTIO_NET_HDR_F_DATA_VALID is not set, so the kernel still verifies it.
 */
static struct virtio_net_hdr finalize_coalesced()
{
	struct ip *v4 = (struct ip *)coalesced.ip;

	if (is_ipv4(coalesced.ip)) {
		v4->ip_len = htons(coalesced.len);
		v4->ip_sum = 0;
		v4->ip_sum = htons(~compute_inet_sum(coalesced.ip, sizeof(*v4), 0));
	} else {
		((struct ip6_hdr *)coalesced.ip)->ip6_plen =
			htons(coalesced.len - sizeof(struct ip6_hdr));
	}
	coalesced.tcp->check = 0;
	coalesced.tcp->check = htons(compute_inet_sum(
		nullptr, 0, headers_sum + (uint16_t)~compute_headers_sum(&coalesced)));
	return (struct virtio_net_hdr){
		.gso_type =
			is_ipv4(coalesced.ip) ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6,
		.hdr_len = coalesced.headers_len,
		.gso_size = mss,
	};
}

void tun_flush(int tun_fd)
{
	static struct virtio_net_hdr offload;

	offload = iov_count > 2 ? finalize_coalesced() : (struct virtio_net_hdr){};
	iov[0] = (struct iovec){ &offload, sizeof(offload) };
	/* writev() fails for a non-IP packet or while the interface is down; the packet is dropped.
	 */
	if (iov_count)
		writev(tun_fd, iov, iov_count);
	iov_count = 0;
}

void tun_write(int tun_fd, uint8_t *ip, size_t len)
{
	const struct segment next = parse_segment(ip, len);

	if (iov_count && can_coalesce(&next)) {
		iov[iov_count++] = (struct iovec){ ip + next.headers_len, len - next.headers_len };
		headers_sum += compute_headers_sum(&next);
		coalesced.len += len - next.headers_len;
		coalesced.tcp->psh = next.tcp->psh;
		return;
	}
	tun_flush(tun_fd);
	coalesced = next;
	mss = len - next.headers_len;
	headers_sum = next.tcp ? compute_headers_sum(&next) : 0;
	iov[1] = (struct iovec){ ip, len };
	iov_count = 2;
}
