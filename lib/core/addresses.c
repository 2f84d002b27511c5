/* SPDX-License-Identifier: BSD-3-Clause */
/* A device's addresses, as socket addresses and as GIDs. */
#include "address.h"
#include "core_lane.h"
#include "device.h"
#include "error.h"
#include "roce.h"
#include "roce_qp.h"
#include "send.h"

int rdmanic_addr_parse(const char *text, uint16_t default_port, struct sockaddr_storage *addr)
{
	struct in6_addr ip;
	int ret = ip_parse_endpoint(text, &ip, &default_port);

	if (ret == 0)
		ip_to_sockaddr(&ip, default_port, addr);
	return ret;
}

/* IPv4 if there is one, else a routable IPv6 address, else the link-local one. */
static int device_get_default_gid_index(const struct port *port)
{
	for (int index = 1; index < port->address_count; index++) {
		if (!ip_is_any(&port->addresses[index].ip))
			return index;
	}
	return 0;
}

int rdmanic_dev_source(const struct rdmanic_dev *dev, const struct sockaddr *dst,
		       struct sockaddr_storage *src)
{
	struct in6_addr ip;
	uint16_t port;
	int index =
		dst ? ip_from_sockaddr(dst, &ip, &port) : device_get_default_gid_index(dev->port);

	if (dst && index == 0)
		index = port_select_source_index(dev->port, &ip);
	if (index < 0)
		return index;
	ip_to_sockaddr(&dev->port->addresses[index].ip, 0, src);
	return 0;
}

uint32_t rdmanic_gid_count(const struct rdmanic_dev *dev)
{
	static_assert(RDMANIC_GID_COUNT == PORT_ADDRESSES);
	return RDMANIC_GID_COUNT;
}

int rdmanic_gid_query(const struct rdmanic_dev *dev, uint32_t index, struct in6_addr *gid)
{
	if (index >= RDMANIC_GID_COUNT)
		return set_error(EINVAL,
				 "rdmanic_gid_query: index %u is out of range: %s has %d GIDs",
				 index, dev->port->name, RDMANIC_GID_COUNT);
	*gid = port_is_address_absent(dev->port, index) ? in6addr_any
							: dev->port->addresses[index].ip;
	return 0;
}

void rdmanic_gid_subscribe(struct rdmanic_lane *lane)
{
	struct core_lane *core = to_core_lane(lane);

	if (!core->reports_gid_changes)
		core->address_change_count = load_acquire(&core->dev->port->address_change_count);
	core->reports_gid_changes = true;
}

int rdmanic_ah_attr_from_addr(const struct rdmanic_dev *dev, const struct sockaddr *dst,
			      struct rdmanic_ah_attr *attr)
{
	return ah_attr_from_addr(dev->port, dst, attr);
}

int rdmanic_ah_attr_from_grh(const struct rdmanic_dev *dev, const void *grh,
			     struct rdmanic_ah_attr *attr)
{
	return ah_attr_from_grh(dev->port, grh, attr);
}

bool rdmanic_qp_uses_port(const struct rdmanic_qp *qp)
{
	const struct rdmanic_ah *ah;

	if (qp->sq.head == qp->sq.tail)
		return false;
	if (qp->lane->transport != &roce_transport)
		return true;
	if (qp->type != RDMANIC_QP_UD)
		return roce_qp_uses_port(to_roce_qp(qp));
	ah = send_get_wqe(qp, qp->sq.tail - 1)->wr.ud.ah;
	return ah && ah_is_remote_unicast(ah);
}
