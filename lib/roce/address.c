/* SPDX-License-Identifier: BSD-3-Clause */
#include "address.h"

#include <stdlib.h>

#include "error.h"
#include "inet.h"
#include "padding.h"
#include "roce_qp.h"

constexpr uint32_t SOURCE_PORT_COUNT = 0x4000;
constexpr uint32_t FLOW_LABEL_MAX = 0xfffff;

int route_from_attr(const char *call, const struct port *port, const struct rdmanic_ah_attr *attr,
		    uint32_t entropy, struct route *route)
{
	struct flow flow = {
		.dst = attr->dgid,
		.label = attr->flow_label & FLOW_LABEL_MAX,
		.src_port = (uint16_t)(SOURCE_PORT_FIRST +
				       (attr->flow_label ? attr->flow_label : entropy) %
					       SOURCE_PORT_COUNT),
		.tos = attr->traffic_class,
		.ttl = attr->hop_limit ? attr->hop_limit : DEFAULT_TTL,
	};

	if (attr->sgid_index >= port->address_count ||
	    ip_is_any(&port->addresses[attr->sgid_index].ip))
		return set_error(EINVAL, "%s: sgid_index %u is not a GID of %s", call,
				 attr->sgid_index, port->name);
	flow.src = port->addresses[attr->sgid_index].ip;
	if (port->kind == PORT_ABSENT) {
		/*
		 * The QPN identifies the peer. The addresses are used only for a UD receive's GRH.
		 */
		if (ip_is_any(&flow.dst))
			flow.dst = flow.src;
		if (ip_is_v4(&flow.src) != ip_is_v4(&flow.dst))
			flow.src = port->addresses[ip_is_v4(&flow.dst)].ip;
	} else if (ip_is_any(&flow.dst)) {
		return set_error(EINVAL,
				 "%s: dgid is zero, but RoCE requires the peer's GID; GID 1 is the "
				 "IPv4 address",
				 call);
	} else if (ip_is_v4(&flow.src) != ip_is_v4(&flow.dst)) {
		return set_error(EINVAL,
				 "%s: sgid_index %u (%s) and dgid %s have different IP versions",
				 call, attr->sgid_index, ip_format(&flow.src).text,
				 ip_format(&flow.dst).text);
	}
	*route = (struct route){ .flow = flow };
	return 0;
}

static int ah_attr_init(const struct port *port, const struct in6_addr *local,
			const struct in6_addr *remote, struct rdmanic_ah_attr *attr)
{
	int index = port_select_source_index(port, port_owns_address(port, local) ? local : remote);

	if (index < 0)
		return index;
	*attr = (struct rdmanic_ah_attr){ .dgid = *remote,
					  .sgid_index = (uint8_t)index,
					  .hop_limit = DEFAULT_TTL };
	clear_trailing_padding(attr, traffic_class);
	return 0;
}

int ah_attr_from_addr(const struct port *port, const struct sockaddr *dst,
		      struct rdmanic_ah_attr *attr)
{
	struct in6_addr ip;
	uint16_t port_number;
	int ret = ip_from_sockaddr(dst, &ip, &port_number);

	return ret < 0 ? ret : ah_attr_init(port, &ip, &ip, attr);
}

int ah_attr_from_grh(const struct port *port, const void *grh, struct rdmanic_ah_attr *attr)
{
	struct flow flow;
	int ret;

	if (!grh_parse(grh, &flow))
		return set_error(EINVAL,
				 "grh is not a valid IPv4 or IPv6 header; pass the first %d bytes "
				 "of a UD receive buffer",
				 (int)GRH_LEN);
	ret = ah_attr_init(port, &flow.dst, &flow.src, attr);
	if (ret == 0) {
		attr->flow_label = flow.label;
		attr->traffic_class = flow.tos & ~TOS_ECN;
	}
	return ret;
}

int rdmanic_ah_create(struct rdmanic_lane *lane, struct rdmanic_pd *pd,
		      const struct rdmanic_ah_attr *attr, struct rdmanic_ah **out)
{
	int ret = driver_cap_require(lane->driver_caps, RDMANIC_DRIVER_CAP_UNRELIABLE, __func__);
	struct rdmanic_ah *ah;
	struct route route;

	if (ret == 0 && (!pd || pd->table != lane->keys))
		ret = set_error(
			EINVAL,
			"rdmanic_ah_create: pd is NULL or does not belong to the lane's device");
	if (ret == 0)
		ret = route_from_attr(__func__, to_roce_lane(lane)->port, attr, lane->slot, &route);
	if (ret < 0)
		return ret;
	ah = malloc(sizeof(*ah));
	if (!ah)
		return set_error_no_memory("an address handle");
	*ah = (struct rdmanic_ah){ .route = route,
				   .is_local = route_is_local(to_roce_lane(lane)->port, &route),
				   .pd = pd,
				   .lane = to_roce_lane(lane) };
	pd_get(pd);
	list_append(&ah->lane->address_handles, &ah->node);
	*out = ah;
	return 0;
}

void rdmanic_ah_destroy(struct rdmanic_ah *ah)
{
	pd_put(ah->pd);
	list_remove(&ah->node);
	list_append(&ah->lane->retired_handles, &ah->node);
	ah_free_retired(ah->lane);
}

void ah_free_retired(struct roce_lane *lane)
{
	if (list_empty(&lane->retired_handles))
		return;
	list_for_each(node, &lane->datagram_qps) {
		if (wqe_ring_count(&list_entry(node, struct roce_qp, keepalive_node)->base.sq))
			return;
	}
	list_for_each(node, &lane->retired_handles)
		free(list_entry(node, struct rdmanic_ah, node));
	list_init(&lane->retired_handles);
}

void ah_destroy_all(struct roce_lane *lane)
{
	list_for_each(node, &lane->address_handles)
		rdmanic_ah_destroy(list_entry(node, struct rdmanic_ah, node));
	ah_free_retired(lane);
}
