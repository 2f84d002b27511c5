/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lane's Tx sockets. Messages leave by one shared socket, with two exceptions.
 *
 * Packed datagrams use a connected socket for each flow, which saves a route lookup and gives each
 * ECMP path its own source port. Standard packets cannot: a connected socket numbers its packets
 * from a random IPv4 id, which the ICRC covers.
 *
 * A packet that waits for ARP stays charged to its socket for seconds, so a few absent hosts fill
 * the shared one. A destination that finds it full gets an overflow socket with the same source
 * port. One absent host cannot fill that, since the neighbour's queue is limited to half of a stock
 * send buffer (Linux 6.1, __neigh_event_send() in net/core/neighbour.c).
 */
#include "fork.h"
#include "netdev.h"
#include "udp.h"

/* In calls of udp_close_idle_sockets(), which are 100 ms apart. */
constexpr uint8_t IDLE_PERIODS_MAX = 50;

/*
 * The ICRC covers the IPv4 id. With DF set, an unconnected socket sends id 0 (Linux 6.1,
 * ip_select_ident_segs() in include/net/ip.h).
 */
static const struct socket_option tx_socket_options[] = {
	{ 0, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES },
	{ 0, SOL_SOCKET, SO_RCVBUF, 0 }, /* it is never read */
	{ AF_INET, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ AF_INET6, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ 0 },
};

/* A `src_port` of 0 selects an ephemeral one. Returns 0, or -1 with errno set. */
static int udp_open_tx_socket(const struct udp_port *port, uint16_t src_port, int *fd)
{
	/* IPv4 selects the multicast interface from the bound address. */
	if (udp_create_socket(&port->address, tx_socket_options, fd) < 0 ||
	    (!ip_is_v4(&port->address) &&
	     udp_set_option(*fd, SOL_IPV6, IPV6_MULTICAST_IF, (int)port->ifindex) < 0) ||
	    (src_port && udp_set_option(*fd, SOL_SOCKET, SO_REUSEPORT, 1) < 0))
		return -1;
	return udp_bind_socket(port, *fd, &port->address, src_port);
}

int udp_open_shared_socket(struct udp_queue *queue)
{
	struct udp_sender *sender = &queue->sender;
	struct sockaddr_in6 bound = { 0 };
	socklen_t len = sizeof(bound);

	/* SO_REUSEPORT follows bind(), which could otherwise select another lane's port. */
	if (udp_open_tx_socket(queue->port, 0, &sender->fd) < 0 ||
	    udp_set_option(sender->fd, SOL_SOCKET, SO_REUSEPORT, 1) < 0 ||
	    getsockname(sender->fd, (struct sockaddr *)&bound, &len) < 0)
		return -1;
	sender->port = ntohs(bound.sin6_port); /* sin_port has the same offset */
	return 0;
}

static struct udp_flow_socket *udp_find_socket(struct udp_socket_cache *cache,
					       const struct udp_flow_key *key)
{
	for (struct udp_flow_socket *entry = cache->entries; entry < cache->entries + cache->count;
	     entry++) {
		if (memcmp(&entry->key, key, sizeof(*key)) == 0) {
			entry->idle_period_count = 0;
			return entry;
		}
	}
	return nullptr;
}

static bool udp_is_entry_free(const struct udp_flow_socket *entry)
{
	return entry->idle_period_count == IDLE_PERIODS_MAX;
}

static void udp_free_entry(struct udp_flow_socket *entry)
{
	fork_close_fd(&entry->fd);
	*entry = (struct udp_flow_socket){ .fd = -1, .idle_period_count = IDLE_PERIODS_MAX };
}

/* Returns an entry for `key` without a socket, or null if the cache is full. */
static struct udp_flow_socket *udp_alloc_entry(struct udp_socket_cache *cache,
					       const struct udp_flow_key *key)
{
	struct udp_flow_socket *entry = cache->entries;

	while (entry < cache->entries + cache->count && !udp_is_entry_free(entry))
		entry++;
	if (entry == cache->entries + UDP_CACHED_SOCKETS_MAX)
		return nullptr;
	cache->count += entry == cache->entries + cache->count;
	*entry = (struct udp_flow_socket){ .key = *key, .fd = -1 };
	return entry;
}

static int udp_connect_socket(const struct udp_port *port, struct udp_flow_socket *entry)
{
	const struct udp_flow_key *key = &entry->key;
	const bool is_v4 = ip_is_v4(&key->dst);
	const int level = is_v4 ? SOL_IP : SOL_IPV6;
	struct sockaddr_in6 addr;
	socklen_t len = netdev_make_sockaddr(&key->dst, ROCE_UDP_PORT, port->ifindex, &addr);

	if (udp_open_tx_socket(port, 0, &entry->fd) < 0 ||
	    udp_set_option(entry->fd, level, is_v4 ? IP_TOS : IPV6_TCLASS, key->tos) < 0 ||
	    udp_set_option(entry->fd, level, is_v4 ? IP_TTL : IPV6_UNICAST_HOPS, key->ttl) < 0)
		return -1;
	return connect(entry->fd, (struct sockaddr *)&addr, len);
}

int udp_get_connected_socket(struct udp_queue *queue, const struct flow *flow)
{
	const struct udp_flow_key key = { flow->dst, flow->src_port, flow->tos, flow->ttl };
	struct udp_socket_cache *cache = &queue->sender.connected;
	struct udp_flow_socket *entry = udp_find_socket(cache, &key);

	if (unlikely(!entry)) {
		entry = udp_alloc_entry(cache, &key);
		if (entry && udp_connect_socket(queue->port, entry) < 0)
			fork_close_fd(&entry->fd);
	}
	return entry ? entry->fd : -1;
}

int udp_get_unconnected_socket(struct udp_queue *queue, const struct in6_addr *dst)
{
	const struct udp_flow_socket *entry =
		udp_find_socket(&queue->sender.overflow, &(struct udp_flow_key){ .dst = *dst });

	return entry && entry->fd >= 0 ? entry->fd : queue->sender.fd;
}

bool udp_add_overflow_socket(struct udp_queue *queue, const struct in6_addr *dst)
{
	const struct udp_flow_key key = { .dst = *dst };
	struct udp_sender *sender = &queue->sender;
	struct udp_socket_cache *cache = &sender->overflow;
	struct udp_flow_socket *entry;

	if (udp_find_socket(cache, &key))
		return false;
	/* Closing a socket discards none of its packets. */
	while (!(entry = udp_alloc_entry(cache, &key)))
		udp_free_entry(&cache->entries[sender->eviction_count++ % UDP_CACHED_SOCKETS_MAX]);
	if (udp_open_tx_socket(queue->port, sender->port, &entry->fd) < 0)
		fork_close_fd(&entry->fd);
	return entry->fd >= 0;
}

static void udp_age_cache(struct udp_socket_cache *cache, uint8_t period_count)
{
	for (struct udp_flow_socket *entry = cache->entries; entry < cache->entries + cache->count;
	     entry++) {
		if (entry->idle_period_count + period_count < IDLE_PERIODS_MAX)
			entry->idle_period_count += period_count;
		else if (!udp_is_entry_free(entry))
			udp_free_entry(entry);
	}
	while (cache->count && udp_is_entry_free(&cache->entries[cache->count - 1]))
		cache->count--;
}

void udp_close_idle_sockets(struct udp_queue *queue)
{
	udp_age_cache(&queue->sender.connected, 1);
	udp_age_cache(&queue->sender.overflow, 1);
}

void udp_close_tx_sockets(struct udp_queue *queue)
{
	udp_age_cache(&queue->sender.connected, IDLE_PERIODS_MAX);
	udp_age_cache(&queue->sender.overflow, IDLE_PERIODS_MAX);
	fork_close_fd(&queue->sender.fd);
}
