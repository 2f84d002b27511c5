/* SPDX-License-Identifier: BSD-3-Clause */
#include "inet.h"

#include <rte_ip.h>
#include <rte_udp.h>

constexpr uint64_t IPV6_VERSION_BITS = BITS(31, 28);
constexpr uint64_t IPV6_CLASS = BITS(27, 20);
constexpr uint64_t IPV6_LABEL = BITS(19, 0);

constexpr uint16_t GRH_IPV4_OFFSET = GRH_LEN - IPV4_HEADER_LEN;
constexpr uint16_t IPV6_OPTION_UNIT = 8;

static uint32_t inet_put_ipv4(uint8_t *pos, const struct flow *flow, uint8_t protocol, uint16_t len,
			      uint16_t ip_id)
{
	struct rte_ipv4_hdr ip = {
		.version_ihl = RTE_IPV4_VHL_DEF,
		.type_of_service = flow->tos,
		.total_length = rte_cpu_to_be_16(IPV4_HEADER_LEN + len),
		.packet_id = rte_cpu_to_be_16(ip_id),
		.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG),
		.time_to_live = flow->ttl,
		.next_proto_id = protocol,
		.src_addr = ip_to_v4(&flow->src),
		.dst_addr = ip_to_v4(&flow->dst),
	};

	ip.hdr_checksum = rte_ipv4_cksum(&ip);
	memcpy(pos, &ip, sizeof(ip));
	return sizeof(ip);
}

static uint32_t inet_put_ipv6(uint8_t *pos, const struct flow *flow, uint8_t protocol, uint16_t len)
{
	struct rte_ipv6_hdr ip = {
		.vtc_flow = rte_cpu_to_be_32(field_prep(IPV6_VERSION_BITS, 6) |
					     field_prep(IPV6_CLASS, flow->tos) |
					     field_prep(IPV6_LABEL, flow->label)),
		.payload_len = rte_cpu_to_be_16(len),
		.proto = protocol,
		.hop_limits = flow->ttl,
	};

	memcpy(&ip.src_addr, &flow->src, sizeof(flow->src));
	memcpy(&ip.dst_addr, &flow->dst, sizeof(flow->dst));
	memcpy(pos, &ip, sizeof(ip));
	return sizeof(ip);
}

uint32_t inet_put_ip(uint8_t *pos, const struct flow *flow, uint8_t protocol, uint32_t payload_len,
		     uint16_t ip_id)
{
	return ip_is_v4(&flow->dst)
		       ? inet_put_ipv4(pos, flow, protocol, (uint16_t)payload_len, ip_id)
		       : inet_put_ipv6(pos, flow, protocol, (uint16_t)payload_len);
}

static uint16_t inet_get_udp_len(uint32_t packet_len)
{
	return (uint16_t)(UDP_HEADER_LEN + packet_len + ICRC_LEN);
}

uint32_t inet_put_headers(uint8_t *pos, const struct flow *flow, uint32_t packet_len,
			  uint16_t ip_id)
{
	uint16_t udp_len = inet_get_udp_len(packet_len);
	uint32_t ip_len = inet_put_ip(pos, flow, IPPROTO_UDP, udp_len, ip_id);
	const struct rte_udp_hdr udp = {
		.src_port = rte_cpu_to_be_16(flow->src_port),
		.dst_port = RTE_BE16(ROCE_UDP_PORT),
		.dgram_len = rte_cpu_to_be_16(udp_len),
	};

	memcpy(pos + ip_len, &udp, sizeof(udp));
	return ip_len + UDP_HEADER_LEN;
}

static void flow_init_from_ipv4(struct flow *flow, const struct rte_ipv4_hdr *ip)
{
	*flow = (struct flow){
		.src = ip_from_v4(ip->src_addr),
		.dst = ip_from_v4(ip->dst_addr),
		.tos = ip->type_of_service,
		.ttl = ip->time_to_live,
	};
}

static void flow_init_from_ipv6(struct flow *flow, const struct rte_ipv6_hdr *ip)
{
	uint32_t first_word = rte_be_to_cpu_32(ip->vtc_flow);

	*flow = (struct flow){
		.label = (uint32_t)field_get(IPV6_LABEL, first_word),
		.tos = (uint8_t)field_get(IPV6_CLASS, first_word),
		.ttl = ip->hop_limits,
	};
	memcpy(&flow->src, &ip->src_addr, sizeof(flow->src));
	memcpy(&flow->dst, &ip->dst_addr, sizeof(flow->dst));
}

static bool inet_parse_ipv4(const uint8_t *pos, uint32_t len, struct inet_packet *packet)
{
	struct rte_ipv4_hdr ip;
	uint32_t header_len, total_len;

	if (len < sizeof(ip))
		return false;
	memcpy(&ip, pos, sizeof(ip));
	header_len = rte_ipv4_hdr_len(&ip);
	total_len = rte_be_to_cpu_16(ip.total_length);
	if (!inet_header_is_v4(&ip.version_ihl) || header_len < sizeof(ip) ||
	    total_len < header_len || total_len > len ||
	    rte_raw_cksum(pos, header_len) != UINT16_MAX)
		return false;
	flow_init_from_ipv4(packet->flow, &ip);
	packet->payload = pos + header_len;
	packet->payload_len = total_len - header_len;
	packet->protocol = ip.next_proto_id;
	packet->has_options = header_len > sizeof(ip);
	packet->is_fragment =
		ip.fragment_offset & RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK);
	return true;
}

static bool inet_parse_ipv6(const uint8_t *pos, uint32_t len, struct inet_packet *packet)
{
	struct rte_ipv6_hdr ip;

	if (len < sizeof(ip))
		return false;
	memcpy(&ip, pos, sizeof(ip));
	flow_init_from_ipv6(packet->flow, &ip);
	packet->payload = pos + sizeof(ip);
	packet->payload_len = rte_be_to_cpu_16(ip.payload_len);
	packet->protocol = ip.proto;
	packet->has_options = ip.proto == IPPROTO_HOPOPTS;
	/* An IPv4-mapped address is rejected, because later code would treat it as IPv4. */
	if (field_get(IPV6_VERSION_BITS, rte_be_to_cpu_32(ip.vtc_flow)) != 6 ||
	    packet->payload_len > len - sizeof(ip) || ip_is_v4(&packet->flow->src) ||
	    ip_is_v4(&packet->flow->dst))
		return false;
	if (packet->has_options) {
		uint32_t options_len = IPV6_OPTION_UNIT;

		if (packet->payload_len >= options_len)
			options_len += load_relaxed(packet->payload + 1) * IPV6_OPTION_UNIT;
		if (packet->payload_len < options_len)
			return false;
		packet->protocol = packet->payload[0];
		packet->payload += options_len;
		packet->payload_len -= options_len;
	}
	packet->is_fragment = packet->protocol == IPPROTO_FRAGMENT;
	return true;
}

bool inet_parse(const uint8_t *pos, uint32_t len, bool v4, struct inet_packet *packet)
{
	return v4 ? inet_parse_ipv4(pos, len, packet) : inet_parse_ipv6(pos, len, packet);
}

uint16_t icmp_compute_checksum(const struct flow *flow, const void *message, uint32_t len)
{
	uint32_t sum = rte_raw_cksum(message, len);

	if (!ip_is_v4(&flow->dst)) {
		sum += rte_raw_cksum(&flow->src, sizeof(flow->src));
		sum += rte_raw_cksum(&flow->dst, sizeof(flow->dst));
		sum += rte_cpu_to_be_16((uint16_t)len);
		sum += RTE_BE16(IPPROTO_ICMPV6);
	}
	return (uint16_t)~rte_raw_cksum(&sum, sizeof(sum));
}

void grh_put(uint8_t grh[GRH_LEN], const struct flow *flow, uint32_t packet_len)
{
	uint32_t offset = ip_is_v4(&flow->dst) ? GRH_IPV4_OFFSET : 0;

	memset(grh, 0, offset);
	inet_put_ip(grh + offset, flow, IPPROTO_UDP, inet_get_udp_len(packet_len), 0);
}

bool grh_parse(const uint8_t grh[GRH_LEN], struct flow *flow)
{
	struct rte_ipv4_hdr v4;
	struct rte_ipv6_hdr v6;

	/* grh_put() zeroes the bytes before an IPv4 header, so the first nibble identifies IPv6. */
	if (field_get(IPV6_VERSION_BITS, get_be32(grh)) == 6) {
		memcpy(&v6, grh, sizeof(v6));
		flow_init_from_ipv6(flow, &v6);
		return true;
	}
	memcpy(&v4, grh + GRH_IPV4_OFFSET, sizeof(v4));
	flow_init_from_ipv4(flow, &v4);
	return v4.version_ihl == RTE_IPV4_VHL_DEF;
}
