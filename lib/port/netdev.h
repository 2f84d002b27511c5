/* SPDX-License-Identifier: BSD-3-Clause */
/* Kernel network interfaces, for ports that use sockets. */
#pragma once

#include "port.h"

/*
 * spec->target is a local IP address or an interface name. Sets the port's `name`, `netdev`, `mac`,
 * `mtu` and `addresses`, and stores its one address in `*address`.
 */
int netdev_describe(const struct spec *spec, struct port *port, struct in6_addr *address);

/*
 * Like if_nametoindex() and getifaddrs(), but a concurrent fork() does not inherit their sockets.
 */
struct ifaddrs;
unsigned int netdev_get_index(const char *name);
int netdev_get_addresses(struct ifaddrs **addresses);

/* Calls port->update_addresses(). Blocks while any process holds the RTNL lock. */
int netdev_scan_addresses(struct port *port);

/*
 * Opens a socket for the kernel's notifications of address changes, as with FORK_OPEN_FD(). `*fd`
 * is -1 where a sandbox has none.
 */
void netdev_watch_addresses(int *fd);

/* Reads the pending notifications without blocking, and returns whether there were any. */
bool netdev_read_address_changes(int fd);

/* Fails if the interface does not exist. Blocks while any process holds the RTNL lock. */
int netdev_query(const char *name, struct port_state *state, uint32_t *mtu);

/* port_ops.get_state for a port from netdev_describe(). Updates port->mtu if `follows_mtu`. */
void netdev_update_state(struct port *port, struct port_state *state, bool follows_mtu);

/* Reports "KIND=ADDRESS" and the interface, for each address of this host. */
void netdev_list(const char *kind, port_text_fn *report, void *arg);

/* Like ip_to_sockaddr(), with the scope that a link-local address needs. */
socklen_t netdev_make_sockaddr(const struct in6_addr *ip, uint16_t port, unsigned int ifindex,
			       struct sockaddr_in6 *addr);
