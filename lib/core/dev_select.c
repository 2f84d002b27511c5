/* SPDX-License-Identifier: BSD-3-Clause */
/* What a program with several devices, or several lanes, needs to choose among them. */
#include <sys/socket.h>

#include "device.h"
#include "ether.h"
#include "fork.h"
#include "inet.h"
#include "shm.h"

/* From worst to best. */
enum route_class : uint8_t {
	ROUTE_CLASS_NONE,
	ROUTE_CLASS_GATEWAY,
	ROUTE_CLASS_ON_LINK,
	ROUTE_CLASS_LOCAL_DEVICE,
	ROUTE_CLASS_OWN_ADDRESS,
};

/* Compared as a number, so each field outranks the later ones. */
static uint32_t route_make_rank(enum route_class route_class, uint8_t prefix_bits,
				bool has_kernel_source)
{
	return (uint32_t)route_class << 16 | (uint32_t)prefix_bits << 8 | has_kernel_source;
}

/* Returns the source address of the kernel's route to `dst`, or zeros. It sends no packet. */
static struct in6_addr route_get_kernel_source(const struct in6_addr *dst)
{
	struct sockaddr_storage addr;
	socklen_t len = ip_to_sockaddr(dst, ROCE_UDP_PORT, &addr);
	struct in6_addr source = {};
	uint16_t l4_port;
	int fd;

	FORK_OPEN_FD(&fd, socket(addr.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	if (fd >= 0 && connect(fd, (struct sockaddr *)&addr, len) == 0 &&
	    getsockname(fd, (struct sockaddr *)&addr, &len) == 0)
		ip_from_sockaddr((struct sockaddr *)&addr, &source, &l4_port);
	fork_close_fd(&fd);
	return source;
}

static uint32_t route_rank_port(struct port *port, const struct in6_addr *dst,
				const struct in6_addr *kernel_source)
{
	const int index = port_select_source_index(port, dst);
	const bool has_kernel_source = port_owns_address(port, kernel_source);

	if (port->kind == PORT_ABSENT)
		return port_owns_address(port, dst)
			       ? route_make_rank(ROUTE_CLASS_LOCAL_DEVICE, 0, false)
			       : 0;
	if (index < 0)
		return 0;
	if (port_owns_address(port, dst))
		return route_make_rank(ROUTE_CLASS_OWN_ADDRESS, 0, false);
	if (ip_in_prefix(dst, &port->addresses[index]))
		return route_make_rank(ROUTE_CLASS_ON_LINK, port->addresses[index].bits,
				       has_kernel_source);
	if (ether_port_get_lower(port)
		    ? !ether_port_has_gateway(port)
		    : ip_is_any(kernel_source) || ip_is_loopback(&port->addresses[index].ip))
		return 0;
	return route_make_rank(ROUTE_CLASS_GATEWAY, 0, has_kernel_source);
}

uint32_t rdmanic_dev_select(const struct rdmanic_dev *const *devs, uint32_t count,
			    const struct sockaddr *addr)
{
	struct in6_addr kernel_source;
	uint32_t best_index = 0;
	uint32_t best_rank = 0;
	struct in6_addr dst;
	uint16_t l4_port;

	if (count < 2 || ip_from_sockaddr(addr, &dst, &l4_port) < 0)
		return 0;
	kernel_source = route_get_kernel_source(&dst);
	for (uint32_t index = 0; index < count; index++) {
		const uint32_t rank = route_rank_port(devs[index]->port, &dst, &kernel_source);

		if (rank > best_rank) {
			best_index = index;
			best_rank = rank;
		}
	}
	return best_index;
}

uint32_t rdmanic_dev_lane_count(const struct rdmanic_dev *dev)
{
	return shm_count_lanes(shm_get_segment(dev->shm));
}
