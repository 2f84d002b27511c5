/* SPDX-License-Identifier: BSD-3-Clause */
/* Encapsulates and decapsulates RoCE packets, and dispatches other received frames. */
#include "copy.h"
#include "ether_private.h"
#include "extension.h"
#include "icrc.h"

constexpr uint64_t VLAN_PRIORITY = BITS(15, 13);
constexpr uint64_t VLAN_ID = BITS(11, 0);
constexpr uint64_t TOS_PRECEDENCE = BITS(7, 5);

/* The content of route.cache: the headers of a zero-length packet. */
struct header_template {
	uint8_t bytes[ROCE_HEADERS_MAX];
	uint8_t len;
	uint8_t ip_offset;
};

static_assert(sizeof(struct header_template) <= ROUTE_CACHE_BYTES, "it must fit route.cache");

struct rte_ether_addr ether_map_multicast_address(const struct in6_addr *group)
{
	const uint8_t *ip = group->s6_addr;

	if (ip_is_v4(group))
		return (struct rte_ether_addr){ { 0x01, 0x00, 0x5e, ip[13] & 0x7f, ip[14],
						  ip[15] } };
	return (struct rte_ether_addr){ { 0x33, 0x33, ip[12], ip[13], ip[14], ip[15] } };
}

uint8_t *ether_put_header(uint8_t *pos, const struct ether_port *port,
			  const struct rte_ether_addr *dst, uint16_t type, uint8_t tos)
{
	pos = mempcpy(pos, dst, sizeof(*dst));
	pos = mempcpy(pos, &port->mac, sizeof(port->mac));
	if (port->vlan) {
		pos = put_be16(pos, RTE_ETHER_TYPE_VLAN);
		pos = put_be16(pos,
			       (uint16_t)(port->vlan | field_prep(VLAN_PRIORITY,
								  field_get(TOS_PRECEDENCE, tos))));
	}
	return put_be16(pos, type);
}

static uint16_t ether_get_type(const struct flow *flow)
{
	return ip_is_v4(&flow->dst) ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6;
}

uint8_t *ether_put_ip_headers(uint8_t *pos, const struct ether_port *port,
			      const struct rte_ether_addr *dst, const struct flow *flow,
			      uint8_t protocol, uint32_t payload_len)
{
	pos = ether_put_header(pos, port, dst, ether_get_type(flow), flow->tos);
	return pos + inet_put_ip(pos, flow, protocol, payload_len, 0);
}

uint32_t ether_pad_frame(uint8_t *frame, uint32_t len)
{
	if (likely(len >= ETHER_FRAME_MIN))
		return len;
	memset(frame + len, 0, ETHER_FRAME_MIN - len);
	return ETHER_FRAME_MIN;
}

static enum route_status ether_resolve_next_hop(struct ether_queue *queue,
						const struct route *route,
						struct rte_ether_addr *mac, uint64_t now_ns)
{
	struct ether_port *port = queue->port;
	const struct in6_addr *next_hop = &route->flow.dst;
	struct neighbour_result result;

	if (ip_is_multicast(next_hop)) {
		*mac = ether_map_multicast_address(next_hop);
		return ROUTE_READY;
	}
	if (!inet_is_unicast(next_hop))
		return ROUTE_UNREACHABLE;
	if (!port_is_on_subnet(&port->base, next_hop))
		next_hop = &port->gateway;
	if (ip_is_any(next_hop) || ether_is_inherited(port))
		return ROUTE_UNREACHABLE;
	result = neighbours_find(&port->neighbours, next_hop, route->epoch == 0, now_ns);
	if (result.table_full)
		counter_inc(queue->counters, COUNTER_NEIGHBOURS_FULL);
	if (result.probe != PROBE_NONE)
		discovery_send_probe(queue, next_hop,
				     result.probe == PROBE_UNICAST ? &result.mac : nullptr);
	*mac = result.mac;
	return result.status;
}

enum route_status ether_resolve(struct port_queue *base, struct route *route, uint64_t now_ns)
{
	struct header_template *header = (struct header_template *)route->cache;
	struct ether_queue *queue = to_ether_queue(base);
	const struct flow *flow = &route->flow;
	struct rte_ether_addr mac;
	enum route_status status;
	uint8_t *ip;

	if (ip_is_v4(&flow->src) != ip_is_v4(&flow->dst))
		return ROUTE_UNREACHABLE;
	status = ether_resolve_next_hop(queue, route, &mac, now_ns);
	if (status != ROUTE_READY)
		return status;
	ip = ether_put_header(header->bytes, queue->port, &mac, ether_get_type(flow), flow->tos);
	header->ip_offset = (uint8_t)(ip - header->bytes);
	header->len = (uint8_t)(header->ip_offset + inet_put_headers(ip, flow, 0, 0));
	route->epoch = base->route_epoch;
	return ROUTE_READY;
}

static void ether_build_headers(struct header_cache *cache, const struct frame *packet)
{
	const struct header_template *cached_route = (const void *)packet->route->cache;
	uint8_t *ip = cache->bytes + cached_route->ip_offset;

	memcpy(cache->bytes, cached_route->bytes, sizeof(cache->bytes));
	inet_set_length(ip, cached_route->bytes + cached_route->ip_offset, packet->len);
	cache->len = cached_route->len;
	cache->packet_len = packet->len;
	cache->seed = icrc_compute_seed(ip);
	cache->route = packet->route;
}

void ether_encapsulate(struct ether_queue *queue, const struct frame *packets, uint16_t n)
{
	struct header_cache cache;

	for (uint16_t i = 0; i < n; i++) {
		uint8_t *frame = queue->reserved[i].data;
		uint32_t len = packets[i].len;
		uint8_t *packet;

		if (i == 0 || packets[i].route != cache.route || len != cache.packet_len)
			ether_build_headers(&cache, &packets[i]);
		packet = frame + cache.len;
		/* reserve() predicted the header length from the previous packet. */
		if (unlikely(packet != packets[i].data)) {
			memmove(packet, packets[i].data, len + ICRC_LEN);
			queue->headroom = cache.len;
		}
		if (!packet_is_packed(packet))
			icrc_put(packet + len, icrc_finish(cache.seed, packet, len));
		copy_bytes(frame, cache.bytes, cache.len);
		queue->reserved[i].len = ether_pad_frame(frame, cache.len + len + ICRC_LEN);
	}
}

/* The parsers return one of these, or the enum counter of the drop reason. */
enum frame_result : int {
	FRAME_IS_ROCE = COUNTER_COUNT,
	FRAME_CONSUMED,
	FRAME_PASS_TO_HOST, /* processed, and also passed to the host callback */
};

static int ether_strip_headers(const struct header_cache *cache, struct frame *frame)
{
	uint8_t *packet = frame->data + cache->len;
	uint32_t len = cache->packet_len;

	frame->data = packet;
	frame->len = len;
	return packet_is_packed(packet) ||
			       icrc_finish(cache->seed, packet, len) == icrc_get(packet + len)
		       ? FRAME_IS_ROCE
		       : COUNTER_DROP_BAD_ICRC;
}

static bool ether_matches_cache(const struct header_cache *cache, const struct frame *frame)
{
	constexpr uint32_t MIN_HEADERS_LEN = RTE_ETHER_HDR_LEN + IPV4_HEADER_LEN + UDP_HEADER_LEN;
	uint32_t extra_len = cache->len - MIN_HEADERS_LEN;

	/* Two fixed-size comparisons, which may overlap, cover every header length. */
	return cache->len && frame->len >= cache->len + cache->packet_len + ICRC_LEN &&
	       memcmp(frame->data, cache->bytes, MIN_HEADERS_LEN) == 0 &&
	       (!extra_len ||
		memcmp(frame->data + extra_len, cache->bytes + extra_len, MIN_HEADERS_LEN) == 0);
}

static int ether_parse_roce(struct header_cache *cache, const uint8_t *header,
			    const struct inet_packet *ip, struct frame *frame)
{
	const uint8_t *udp = ip->payload;

	if (ip->payload_len < UDP_HEADER_LEN + BTH_LEN + ICRC_LEN)
		return COUNTER_DROP_TRUNCATED;
	if (get_be16(udp + UDP_LEN_OFFSET) != ip->payload_len || ip->has_options)
		return COUNTER_DROP_BAD_IP;
	cache->len = (uint32_t)(udp + UDP_HEADER_LEN - frame->data);
	cache->packet_len = ip->payload_len - UDP_HEADER_LEN - ICRC_LEN;
	cache->seed = icrc_compute_seed(header);
	cache->flow = *ip->flow;
	copy_bytes(cache->bytes, frame->data, cache->len);
	return ether_strip_headers(cache, frame);
}

static int ether_parse_ip(struct ether_queue *queue, struct frame *frame, uint32_t offset,
			  bool is_v4, struct flow *flow, uint64_t now_ns)
{
	const struct port *port = &queue->port->base;
	const uint8_t *header = frame->data + offset;
	struct rx_frame rx = { .ip.flow = flow, .now_ns = now_ns };
	struct inet_packet *ip = &rx.ip;

	if (!inet_parse(header, frame->len - offset, is_v4, ip))
		return COUNTER_DROP_BAD_IP;
	if (!port_owns_address(port, &flow->dst) && !ip_is_multicast(&flow->dst))
		return COUNTER_DROP_NOT_OURS;
	if (ip->is_fragment)
		return COUNTER_DROP_FRAGMENT;
	if (likely(ip->protocol == IPPROTO_UDP && ip->payload_len >= UDP_HEADER_LEN &&
		   get_be16(ip->payload + UDP_DST_PORT_OFFSET) == ROCE_UDP_PORT)) {
		/*
		 * Lanes of this device use the shared-memory rings, so a local source is invalid.
		 */
		if (!inet_is_unicast(&flow->src) || port_owns_address(port, &flow->src))
			return COUNTER_DROP_BAD_SOURCE;
		flow->src_port = get_be16(ip->payload);
		return ether_parse_roce(&queue->rx_header_cache, header, ip, frame);
	}
	if (ip->protocol != (is_v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6) && ip->protocol != IPPROTO_IGMP)
		return COUNTER_DROP_OTHER_PROTOCOL;
	memcpy(&rx.src_mac, frame->data + RTE_ETHER_ADDR_LEN, sizeof(rx.src_mac));
	return icmp_receive(queue, &rx) ? FRAME_CONSUMED : FRAME_PASS_TO_HOST;
}

[[gnu::noinline]] static int ether_parse_frame(struct ether_queue *queue, struct frame *frame,
					       struct flow *flow, uint64_t now_ns)
{
	const struct ether_port *port = queue->port;
	const uint8_t *data = frame->data;
	uint32_t offset = RTE_ETHER_HDR_LEN;
	uint16_t vlan = 0;
	uint16_t type;

	if (frame->len < ETHER_HEADER_MAX)
		return COUNTER_DROP_TRUNCATED;
	if (memcmp(data, &port->mac, sizeof(port->mac)) != 0 && !(data[0] & RTE_ETHER_GROUP_ADDR))
		return COUNTER_DROP_NOT_OURS;
	type = get_be16(data + offset - sizeof(type));
	if (type == RTE_ETHER_TYPE_VLAN) {
		vlan = (uint16_t)field_get(VLAN_ID, get_be16(data + offset));
		offset += RTE_VLAN_HLEN;
		type = get_be16(data + offset - sizeof(type));
	}
	if (vlan != port->vlan)
		return COUNTER_DROP_WRONG_VLAN;
	if (frame->len - offset > RTE_MAX(port->base.mtu, (uint32_t)ETHER_FRAME_MIN))
		return COUNTER_DROP_TOO_LONG;
	if (likely(type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6))
		return ether_parse_ip(queue, frame, offset, type == RTE_ETHER_TYPE_IPV4, flow,
				      now_ns);
	if (type != RTE_ETHER_TYPE_ARP)
		return COUNTER_DROP_OTHER_PROTOCOL;
	/* A hub or an AF_PACKET socket can loop back the port's own frames. */
	if (memcmp(data + RTE_ETHER_ADDR_LEN, &port->mac, sizeof(port->mac)) != 0)
		discovery_receive_arp(queue, data + offset, frame->len - offset, now_ns);
	return FRAME_PASS_TO_HOST;
}

static bool ether_is_for_host(int result)
{
	return result != FRAME_CONSUMED && result != COUNTER_DROP_BAD_ICRC &&
	       result != COUNTER_DROP_BAD_SOURCE && result != COUNTER_DROP_TRUNCATED;
}

uint16_t ether_decapsulate(struct ether_queue *queue, struct frame *frames, uint16_t n,
			   uint64_t now_ns)
{
	const struct ether_port *port = queue->port;
	uint16_t count = 0;

	for (uint16_t i = 0; i < n; i++) {
		struct frame frame = { frames[i].data, frames[i].len,
				       .flow = &queue->flows[count] };
		int result;

		if (likely(ether_matches_cache(&queue->rx_header_cache, &frame))) {
			queue->flows[count] = queue->rx_header_cache.flow;
			result = ether_strip_headers(&queue->rx_header_cache, &frame);
		} else {
			result = ether_parse_frame(queue, &frame, &queue->flows[count], now_ns);
		}
		if (likely(result == FRAME_IS_ROCE))
			frames[count++] = frame;
		else if (port->host && ether_is_for_host(result))
			port->host(port->host_arg, frame.data, frame.len);
		else if (result < COUNTER_COUNT)
			counter_inc(queue->counters, result);
	}
	return count;
}
