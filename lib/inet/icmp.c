/* SPDX-License-Identifier: BSD-3-Clause */
/* Received ICMP, ICMPv6 and IGMP: replies to echo requests, counts errors, dispatches the rest. */
#include <netinet/icmp6.h>
#include <netinet/igmp.h>
#include <netinet/ip_icmp.h>

#include "ether_private.h"

constexpr uint32_t ICMP_HEADER_LEN = 8;
constexpr uint32_t ICMP_CHECKSUM_OFFSET = 2;

static bool icmp_send_echo_reply(struct ether_queue *queue, const struct rx_frame *rx, uint8_t type)
{
	const struct inet_packet *ip = &rx->ip;
	const struct flow reply_flow = {
		.src = ip->flow->dst,
		.dst = ip->flow->src,
		.tos = ip->flow->tos & (uint8_t)~TOS_ECN,
		.ttl = DEFAULT_TTL,
	};
	uint16_t checksum;
	uint8_t *pos;

	if (!inet_is_unicast(&reply_flow.src) || !inet_is_unicast(&reply_flow.dst) ||
	    !rte_is_valid_assigned_ether_addr(&rx->src_mac))
		return false;
	pos = ether_reserve_frame(queue);
	if (!pos)
		return true;
	pos = ether_put_ip_headers(pos, queue->port, &rx->src_mac, &reply_flow, ip->protocol,
				   ip->payload_len);
	memcpy(pos, ip->payload, ip->payload_len);
	put_be32(pos, (uint32_t)type << 24);
	checksum = icmp_compute_checksum(&reply_flow, pos, ip->payload_len);
	memcpy(pos + ICMP_CHECKSUM_OFFSET, &checksum, sizeof(checksum));
	ether_send_reserved_frame(queue, pos + ip->payload_len);
	counter_inc(queue->counters, COUNTER_ECHO_REPLIES);
	return true;
}

bool icmp_receive(struct ether_queue *queue, const struct rx_frame *rx)
{
	const struct inet_packet *ip = &rx->ip;

	if (ip->payload_len < ICMP_HEADER_LEN ||
	    icmp_compute_checksum(ip->flow, ip->payload, ip->payload_len) != 0) {
		counter_inc(queue->counters, COUNTER_DROP_BAD_ICMP);
		return false;
	}
	if (rte_is_same_ether_addr(&rx->src_mac, &queue->port->mac))
		return false;

#define MESSAGE_TYPE(protocol, type) ((protocol) << 8 | (type))
	switch (MESSAGE_TYPE(ip->protocol, ip->payload[0])) {
	case MESSAGE_TYPE(IPPROTO_ICMP, ICMP_ECHO):
		return icmp_send_echo_reply(queue, rx, ICMP_ECHOREPLY);
	case MESSAGE_TYPE(IPPROTO_ICMPV6, ICMP6_ECHO_REQUEST):
		return icmp_send_echo_reply(queue, rx, ICMP6_ECHO_REPLY);
	case MESSAGE_TYPE(IPPROTO_ICMPV6, ND_NEIGHBOR_SOLICIT):
	case MESSAGE_TYPE(IPPROTO_ICMPV6, ND_NEIGHBOR_ADVERT):
		discovery_receive_icmp(queue, rx);
		break;
	case MESSAGE_TYPE(IPPROTO_IGMP, IGMP_MEMBERSHIP_QUERY):
	case MESSAGE_TYPE(IPPROTO_ICMPV6, MLD_LISTENER_QUERY):
		groups_schedule_reports(queue->port);
		break;
	case MESSAGE_TYPE(IPPROTO_ICMP, ICMP_DEST_UNREACH):
		counter_inc(queue->counters, ip->payload[1] == ICMP_FRAG_NEEDED
						     ? COUNTER_PATH_MTU_EXCEEDED
						     : COUNTER_ICMP_UNREACHABLE);
		break;
	case MESSAGE_TYPE(IPPROTO_ICMPV6, ICMP6_PACKET_TOO_BIG):
		counter_inc(queue->counters, COUNTER_PATH_MTU_EXCEEDED);
		break;
	case MESSAGE_TYPE(IPPROTO_ICMPV6, ICMP6_DST_UNREACH):
		counter_inc(queue->counters, COUNTER_ICMP_UNREACHABLE);
		break;
	default:
		break;
	}
	return false;
}
