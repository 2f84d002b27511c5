/* SPDX-License-Identifier: BSD-3-Clause */
/* The IP and UDP headers around a RoCEv2 packet. */
#pragma once

#include "bytes.h"
#include "ipaddr.h"

constexpr uint16_t ROCE_UDP_PORT = 4791;
constexpr uint16_t IPV4_HEADER_LEN = 20;
constexpr uint16_t IPV6_HEADER_LEN = 40;
constexpr uint16_t UDP_HEADER_LEN = 8;
constexpr uint16_t ICRC_LEN = 4;
constexpr uint16_t GRH_LEN = 40;
constexpr uint16_t DEFAULT_TTL = 64;

/* Offsets of header fields. */
constexpr uint16_t IPV4_LEN_OFFSET = 2;
constexpr uint16_t IPV4_ID_OFFSET = 4;
constexpr uint16_t IPV4_CHECKSUM_OFFSET = 10;
constexpr uint16_t IPV6_LEN_OFFSET = 4;
constexpr uint16_t UDP_DST_PORT_OFFSET = 2;
constexpr uint16_t UDP_LEN_OFFSET = 4;

constexpr uint64_t TOS_ECN = BITS(1, 0);

enum ecn : uint8_t {
	ECN_CAPABLE = 2,
	ECN_CONGESTED = 3,
};

static inline uint32_t inet_get_header_len(const struct flow *flow)
{
	return (ip_is_v4(&flow->dst) ? IPV4_HEADER_LEN : IPV6_HEADER_LEN) + UDP_HEADER_LEN;
}

/*
 * Writes the IP and UDP headers for `packet_len` bytes from the BTH to the last pad byte, and
 * returns their length. IPv4 has DF set. The UDP checksum is 0.
 */
uint32_t inet_put_headers(uint8_t *pos, const struct flow *flow, uint32_t packet_len,
			  uint16_t ip_id);

/* Writes only the IP header, for any `protocol`, and returns its length. */
uint32_t inet_put_ip(uint8_t *pos, const struct flow *flow, uint8_t protocol, uint32_t payload_len,
		     uint16_t ip_id);

static inline bool inet_header_is_v4(const uint8_t *header)
{
	return header[0] >> 4 == 4;
}

/*
 * `header_template` holds the headers for a `packet_len` of 0, and `pos` a copy of them. Updates
 * the lengths and the checksum at `pos`.
 */
static inline void inet_set_length(uint8_t *pos, const uint8_t *header_template,
				   uint32_t packet_len)
{
	uint16_t udp_len = (uint16_t)(UDP_HEADER_LEN + packet_len + ICRC_LEN);

	if (inet_header_is_v4(header_template)) {
		uint32_t sum =
			(uint16_t)~get_be16(header_template + IPV4_CHECKSUM_OFFSET) + packet_len;

		put_be16(pos + IPV4_LEN_OFFSET, IPV4_HEADER_LEN + udp_len);
		put_be16(pos + IPV4_CHECKSUM_OFFSET, (uint16_t)~(sum + (sum >> 16)));
		put_be16(pos + IPV4_HEADER_LEN + UDP_LEN_OFFSET, udp_len);
	} else {
		put_be16(pos + IPV6_LEN_OFFSET, udp_len);
		put_be16(pos + IPV6_HEADER_LEN + UDP_LEN_OFFSET, udp_len);
	}
}

/* Returns whether `ip` can be the address of one host on a network. */
static inline bool inet_is_unicast(const struct in6_addr *ip)
{
	if (ip_is_v4(ip) && ip_to_v4(ip) == INADDR_BROADCAST)
		return false;
	return !ip_is_any(ip) && !ip_is_multicast(ip) && !ip_is_loopback(ip);
}

struct inet_packet {
	struct flow *flow; /* provided by the caller; inet_parse() sets all but `src_port` */
	const uint8_t *payload;
	uint32_t payload_len;
	uint8_t protocol;
	bool has_options; /* IPv4 options or a hop-by-hop header, which `payload` follows */
	bool is_fragment;
};

/* Returns false if the header is invalid or of the other family, or the packet exceeds `len`. */
[[nodiscard]] bool inet_parse(const uint8_t *pos, uint32_t len, bool v4,
			      struct inet_packet *packet);

/*
 * Returns the checksum of an ICMP, ICMPv6 or IGMP message in network byte order. The result is 0 if
 * `message` contains its correct checksum.
 */
uint16_t icmp_compute_checksum(const struct flow *flow, const void *message, uint32_t len);

/*
 * These write and parse the GRH at the start of a UD receive buffer. grh_parse() returns false if
 * it holds neither an IPv4 nor an IPv6 header.
 */
void grh_put(uint8_t grh[GRH_LEN], const struct flow *flow, uint32_t packet_len);
bool grh_parse(const uint8_t grh[GRH_LEN], struct flow *flow);
