/* SPDX-License-Identifier: BSD-3-Clause */
#include "tso.h"

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#include "inet.h"

constexpr uint16_t IP_OFFSET = 4; /* after the EtherType and two reserved bytes (RFC 4391) */
constexpr uint16_t TCP_HEADER_LEN = sizeof(struct rte_tcp_hdr);
constexpr uint16_t IPV6_OPTION_UNIT = 8;

#define IPV4_FIELD_OFFSET(field) (IP_OFFSET + offsetof(struct rte_ipv4_hdr, field))
#define IPV6_FIELD_OFFSET(field) (IP_OFFSET + offsetof(struct rte_ipv6_hdr, field))
#define TCP_FIELD_OFFSET(field) offsetof(struct rte_tcp_hdr, field)

/* These two return the offset of the TCP header, or 0 if there is none. */
static uint32_t tso_skip_ipv4(const uint8_t *headers)
{
	uint32_t len = (headers[IP_OFFSET] & RTE_IPV4_HDR_IHL_MASK) * RTE_IPV4_IHL_MULTIPLIER;
	uint16_t fragment = get_be16(headers + IPV4_FIELD_OFFSET(fragment_offset));

	if (len < IPV4_HEADER_LEN || headers[IPV4_FIELD_OFFSET(next_proto_id)] != IPPROTO_TCP ||
	    fragment & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK))
		return 0;
	return IP_OFFSET + len;
}

static uint32_t tso_skip_ipv6(const uint8_t *headers, uint32_t len)
{
	uint8_t next = headers[IPV6_FIELD_OFFSET(proto)];
	uint32_t pos = IP_OFFSET + IPV6_HEADER_LEN;

	while ((next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS) &&
	       pos + IPV6_OPTION_UNIT <= len) {
		next = headers[pos];
		pos += (headers[pos + 1] + 1U) * IPV6_OPTION_UNIT;
	}
	return next == IPPROTO_TCP ? pos : 0;
}

bool tso_parse(const uint8_t *headers, uint32_t len, struct tso_layout *layout)
{
	uint32_t tcp_offset = 0;

	if (len < IP_OFFSET + IPV4_HEADER_LEN + TCP_HEADER_LEN)
		return false;
	if (get_be16(headers) == RTE_ETHER_TYPE_IPV4 && headers[IP_OFFSET] >> 4 == 4)
		tcp_offset = tso_skip_ipv4(headers);
	else if (get_be16(headers) == RTE_ETHER_TYPE_IPV6 && headers[IP_OFFSET] >> 4 == 6)
		tcp_offset = tso_skip_ipv6(headers, len);
	*layout = (struct tso_layout){ tcp_offset, len };
	return tcp_offset && tcp_offset + TCP_HEADER_LEN <= len &&
	       tcp_offset + (headers[tcp_offset + TCP_FIELD_OFFSET(data_off)] >> 4) *
				       sizeof(uint32_t) ==
		       len;
}

/* Returns the unfolded Internet checksum. rte_raw_cksum() adds only two bytes at a time. */
static uint64_t tso_sum_bytes(const uint8_t *pos, uint32_t len)
{
	typedef uint64_t pair_t __attribute__((vector_size(16), aligned(1)));
	pair_t low = { 0 };
	pair_t high = { 0 };

	for (; len >= sizeof(pair_t); pos += sizeof(pair_t), len -= sizeof(pair_t)) {
		low += *(const pair_t *)pos & UINT32_MAX;
		high += *(const pair_t *)pos >> 32;
	}
	return low[0] + low[1] + high[0] + high[1] + rte_raw_cksum(pos, len);
}

static void tso_put_checksum(uint8_t *pos, uint64_t sum)
{
	uint16_t checksum = (uint16_t)~rte_raw_cksum(&sum, sizeof(sum));

	memcpy(pos, &checksum, sizeof(checksum));
}

/* Returns the sum of the addresses. */
static uint64_t tso_update_ip_header(uint8_t *pos, const struct tso_layout *layout,
				     const struct tso_segment *segment)
{
	uint16_t ip_len = (uint16_t)(layout->len - IP_OFFSET + segment->payload_len);

	if (!inet_header_is_v4(pos + IP_OFFSET)) {
		put_be16(pos + IP_OFFSET + IPV6_LEN_OFFSET, ip_len - IPV6_HEADER_LEN);
		return tso_sum_bytes(pos + IPV6_FIELD_OFFSET(src_addr),
				     2 * sizeof(struct in6_addr));
	}
	put_be16(pos + IP_OFFSET + IPV4_LEN_OFFSET, ip_len);
	put_be16(pos + IP_OFFSET + IPV4_ID_OFFSET,
		 get_be16(pos + IP_OFFSET + IPV4_ID_OFFSET) + segment->index);
	put_be16(pos + IP_OFFSET + IPV4_CHECKSUM_OFFSET, 0);
	tso_put_checksum(pos + IP_OFFSET + IPV4_CHECKSUM_OFFSET,
			 tso_sum_bytes(pos + IP_OFFSET, layout->tcp_offset - IP_OFFSET));
	return tso_sum_bytes(pos + IPV4_FIELD_OFFSET(src_addr), 2 * sizeof(struct in_addr));
}

void tso_put_headers(uint8_t *pos, const uint8_t *headers, const struct tso_layout *layout,
		     const struct tso_segment *segment)
{
	uint16_t tcp_len = (uint16_t)(layout->len - layout->tcp_offset + segment->payload_len);
	uint8_t *tcp = pos + layout->tcp_offset;
	uint64_t pseudo_header;

	memcpy(pos, headers, layout->len);
	pseudo_header = tso_update_ip_header(pos, layout, segment) + RTE_BE16(IPPROTO_TCP) +
			rte_cpu_to_be_16(tcp_len);
	put_be32(tcp + TCP_FIELD_OFFSET(sent_seq),
		 get_be32(tcp + TCP_FIELD_OFFSET(sent_seq)) + segment->offset);
	if (segment->index)
		tcp[TCP_FIELD_OFFSET(tcp_flags)] &= ~RTE_TCP_CWR_FLAG;
	if (!segment->is_last)
		tcp[TCP_FIELD_OFFSET(tcp_flags)] &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
	put_be16(tcp + TCP_FIELD_OFFSET(cksum), 0);
	tso_put_checksum(tcp + TCP_FIELD_OFFSET(cksum),
			 pseudo_header + tso_sum_bytes(tcp, tcp_len));
}
