/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The `udp` driver: RoCEv2 over unprivileged kernel sockets. Each lane has Tx sockets, an Rx
 * socket in the SO_REUSEPORT group of port 4791, and an Rx socket for each multicast group.
 */
#include "udp.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "error.h"
#include "fork.h"
#include "netdev.h"
#include "shm_lane.h"
#include "worker.h"

constexpr uint64_t SEND_RETRY_NS = 50 * NS_PER_US;

constexpr uint64_t JOIN_TIMEOUT_NS = 100 * NS_PER_MS;

constexpr uint16_t GSO_SEGMENTS_MAX = 64;

static const struct socket_option rx_socket_options[] = {
	{ 0, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES },
	{ 0, SOL_UDP, UDP_GRO, 1 },
	{ AF_INET, SOL_IP, IP_RECVTOS, 1 },
	{ AF_INET, SOL_IP, IP_RECVTTL, 1 },
	{ AF_INET, SOL_IP, IP_MULTICAST_ALL, 0 },
	{ AF_INET6, SOL_IPV6, IPV6_RECVTCLASS, 1 },
	{ AF_INET6, SOL_IPV6, IPV6_RECVHOPLIMIT, 1 },
	{ AF_INET6, SOL_UDP, UDP_NO_CHECK6_RX, 1 }, /* RoCE peers leave the checksum 0 */
	{ 0 },
};

static int udp_get_family(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? AF_INET : AF_INET6;
}

int udp_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

int udp_create_socket(const struct in6_addr *ip, const struct socket_option *options, int *fd)
{
	if (FORK_OPEN_FD(fd, socket(udp_get_family(ip), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
				    0)) < 0)
		return -1;
	for (const struct socket_option *option = options; option->name; option++) {
		if ((!option->family || option->family == udp_get_family(ip)) &&
		    udp_set_option(*fd, option->level, option->name, option->value) < 0)
			return -1;
	}
	return 0;
}

int udp_bind_socket(const struct udp_port *port, int fd, const struct in6_addr *ip,
		    uint16_t udp_port)
{
	struct sockaddr_in6 addr;
	socklen_t len = netdev_make_sockaddr(ip, udp_port, port->ifindex, &addr);

	return bind(fd, (struct sockaddr *)&addr, len);
}

static int udp_open_rx_socket(struct udp_queue *queue, struct udp_rx_socket *rx_socket)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = rx_socket };
	const struct in6_addr *ip = &rx_socket->address;

	/* SO_REUSEPORT requires the same UID. Any user can bind a multicast group. */
	if (udp_create_socket(ip, rx_socket_options, &rx_socket->fd) < 0 ||
	    udp_set_option(rx_socket->fd, SOL_SOCKET,
			   ip_is_multicast(ip) ? SO_REUSEADDR : SO_REUSEPORT, 1) < 0 ||
	    udp_bind_socket(queue->port, rx_socket->fd, ip, ROCE_UDP_PORT) < 0)
		return -1;
	return epoll_ctl(queue->base.fd, EPOLL_CTL_ADD, rx_socket->fd, &event);
}

static void udp_close_rx_socket(struct udp_queue *queue, struct udp_rx_socket *rx_socket)
{
	if (rx_socket->fd < 0)
		return;
	/*
	 * close() alone would leave it in the epoll set while a child that has not called exec()
	 * has it.
	 */
	epoll_ctl(queue->base.fd, EPOLL_CTL_DEL, rx_socket->fd, nullptr);
	fork_close_fd(&rx_socket->fd);
}

/*
 * The kernel charges a datagram's whole allocation to the socket, and returns that charge late, so
 * only about half of the buffer holds payload (socket(7), SO_RCVBUF).
 */
static int udp_query_rx_buffer(struct udp_queue *queue)
{
	int size = 0;
	socklen_t len = sizeof(size);
	int ret = getsockopt(queue->unicast.fd, SOL_SOCKET, SO_RCVBUF, &size, &len);

	queue->base.rx_buffer_bytes = (uint32_t)size / 2;
	return ret;
}

/*
 * Joining and leaving take the kernel's RTNL lock (Linux 6.1, setsockopt_needs_rtnl() in
 * net/ipv4/ip_sockglue.c), so the port's worker does both.
 */
struct udp_group {
	struct udp_rx_socket rx_socket;
	struct group_req request;
	struct worker_job join_job;
	struct worker_job close_job;
	int join_error;
};

static int udp_set_membership(const struct udp_group *group, int option)
{
	const int level = ip_is_v4(&group->rx_socket.address) ? SOL_IP : SOL_IPV6;

	return setsockopt(group->rx_socket.fd, level, option, &group->request,
			  sizeof(group->request));
}

static void udp_run_join_job(struct worker_job *job)
{
	struct udp_group *group = container_of(job, struct udp_group, join_job);

	store_relaxed(&group->join_error,
		      udp_set_membership(group, MCAST_JOIN_GROUP) < 0 ? errno : 0);
}

static void udp_run_close_job(struct worker_job *job)
{
	struct udp_group *group = container_of(job, struct udp_group, close_job);

	/* close() would also leave the group, but fork() would wait for the RTNL lock meanwhile. */
	udp_set_membership(group, MCAST_LEAVE_GROUP);
	fork_close_fd(&group->rx_socket.fd);
	free(group);
}

static void udp_remove_group(struct udp_queue *queue, struct udp_rx_socket *rx_socket)
{
	struct udp_group *group = container_of(rx_socket, struct udp_group, rx_socket);

	epoll_ctl(queue->base.fd, EPOLL_CTL_DEL, rx_socket->fd, nullptr);
	list_remove(&rx_socket->node);
	queue->group_count--;
	/* A forked child has neither the socket nor the worker's thread. */
	if (rx_socket->fd < 0)
		udp_run_close_job(&group->close_job);
	else
		worker_submit(queue->port->base.worker, &group->close_job);
}

/* Returns 0 or an errno. After JOIN_TIMEOUT_NS the join completes in the background. */
static int udp_start_group(struct udp_queue *queue, struct udp_group *group)
{
	struct worker *worker = queue->port->base.worker;

	if (udp_open_rx_socket(queue, &group->rx_socket) < 0)
		return errno;
	worker_submit(worker, &group->join_job);
	return worker_wait_for_jobs(worker, JOIN_TIMEOUT_NS) ? group->join_error : 0;
}

void udp_retry_failed_joins(struct udp_queue *queue)
{
	list_for_each(node, &queue->groups) {
		struct udp_group *group = list_entry(node, struct udp_group, rx_socket.node);

		if (likely(!load_relaxed(&group->join_error)) || group->rx_socket.fd < 0)
			continue;
		store_relaxed(&group->join_error, 0);
		counter_inc(queue->counters, COUNTER_MULTICAST_JOIN_ERRORS);
		worker_submit(queue->port->base.worker, &group->join_job);
	}
}

static int udp_add_group(struct udp_queue *queue, const struct in6_addr *ip)
{
	const struct udp_port *port = queue->port;
	struct udp_group *group;
	int error;

	if (udp_get_family(ip) != udp_get_family(&port->address))
		return set_error(EAFNOSUPPORT,
				 "%s cannot join multicast group %s: its address family differs "
				 "from the device's",
				 port->base.name, ip_format(ip).text);
	if (queue->group_count == UDP_MAX_GROUPS)
		return set_error(ENOSPC,
				 "%s cannot join multicast group %s: the lane has reached the "
				 "limit of %d groups",
				 port->base.name, ip_format(ip).text, UDP_MAX_GROUPS);
	group = malloc(sizeof(*group));
	if (!group)
		return set_error_no_memory("a multicast group");
	*group = (struct udp_group){ .rx_socket = { .address = *ip, .member_count = 1 },
				     .request.gr_interface = port->ifindex,
				     .join_job.run = udp_run_join_job,
				     .close_job.run = udp_run_close_job };
	list_init(&group->join_job.node);
	list_init(&group->close_job.node);
	ip_to_sockaddr(ip, 0, &group->request.gr_group);
	list_append(&queue->groups, &group->rx_socket.node);
	queue->group_count++;
	error = udp_start_group(queue, group);
	if (!error)
		return 0;
	udp_remove_group(queue, &group->rx_socket);
	return set_error(error, "%s cannot join multicast group %s: %s", port->base.name,
			 ip_format(ip).text, strerror(error));
}

static int udp_update_membership(struct port_queue *base, const struct in6_addr *ip, bool member)
{
	struct udp_queue *queue = to_udp_queue(base);

	list_for_each(node, &queue->groups) {
		struct udp_rx_socket *group = list_entry(node, struct udp_rx_socket, node);

		if (!ip_equal(&group->address, ip))
			continue;
		if (member)
			group->member_count++;
		else if (--group->member_count == 0)
			udp_remove_group(queue, group);
		return 0;
	}
	return member ? udp_add_group(queue, ip) : 0;
}

static uint64_t udp_arm(struct port_queue *base, uint64_t now_ns)
{
	struct udp_queue *queue = to_udp_queue(base);
	const struct udp_receiver *receiver = &queue->receiver;

	if (receiver->segment_iter.remaining || receiver->next < receiver->count)
		return 0;
	return udp_flush(queue) ? TIMEOUT_INFINITE : SEND_RETRY_NS;
}

static void udp_queue_close(struct port_queue *base)
{
	struct udp_queue *queue = to_udp_queue(base);

	list_for_each(node, &queue->groups)
		udp_remove_group(queue, list_entry(node, struct udp_rx_socket, node));
	udp_close_rx_socket(queue, &queue->unicast);
	if (queue->sender.port) {
		udp_flush(queue);
		udp_steer_remove_socket(queue);
	}
	udp_close_tx_sockets(queue);
	fork_close_fd(&base->fd);
	munmap(queue, sizeof(*queue));
}

static const struct port_queue_ops queue_ops = {
	.receive = udp_receive,
	.reserve = udp_reserve,
	.transmit = udp_transmit,
	.arm = udp_arm,
	.resolve = udp_resolve,
	.join = udp_update_membership,
	.close = udp_queue_close,
};

static int udp_set_socket_error(const struct port *port)
{
	if (errno == EADDRINUSE)
		return set_error(
			EADDRINUSE,
			"%s: UDP port %d is in use by another user, another program or the "
			"kernel's rxe; 'ss -uanp sport = %d' shows which",
			port->name, ROCE_UDP_PORT, ROCE_UDP_PORT);
	if (errno == EADDRNOTAVAIL)
		return set_error(EADDRNOTAVAIL,
				 "%s: the address was removed from %s, or is tentative (duplicate "
				 "address detection)",
				 port->name, port->netdev);
	return set_error(errno, "%s: cannot set up a UDP socket: %m", port->name);
}

static int udp_queue_open(struct port *base, const struct port_queue_config *config,
			  struct port_queue **out)
{
	const struct udp_port *port = container_of(base, struct udp_port, base);
	/* mmap() commits memory only for the buffers that are used. */
	struct udp_queue *queue = mmap(nullptr, sizeof(*queue), PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (queue == MAP_FAILED)
		return set_error_no_memory("a lane");
	queue->base = (struct port_queue){ .ops = &queue_ops,
					   .route_epoch = 1,
					   .has_contiguous_tx = true };
	queue->port = port;
	queue->counters = config->counters;
	queue->shm = config->shm->shm;
	queue->shm_lane = config->shm;
	queue->slot = config->slot;
	queue->unicast = (struct udp_rx_socket){ .fd = -1, .address = port->address };
	queue->sender.fd = -1;
	queue->sender.max_segments = GSO_SEGMENTS_MAX;
	list_init(&queue->groups);
	udp_receiver_init(&queue->receiver);
	if (FORK_OPEN_FD(&queue->base.fd, epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    udp_open_rx_socket(queue, &queue->unicast) < 0 || udp_query_rx_buffer(queue) < 0 ||
	    udp_open_shared_socket(queue) < 0) {
		int ret = udp_set_socket_error(base);

		udp_queue_close(&queue->base);
		return ret;
	}
	udp_steer_add_socket(queue);
	*out = &queue->base;
	return 0;
}

static void udp_get_state(struct port *base, struct port_state *state)
{
	const struct udp_port *port = container_of(base, struct udp_port, base);

	netdev_update_state(base, state, !port->mtu_is_fixed);
}

static void udp_close(struct port *base)
{
	free(container_of(base, struct udp_port, base));
}

static const struct port_ops udp_ops = {
	.queue_open = udp_queue_open,
	.get_state = udp_get_state,
	.close = udp_close,
};

static int udp_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	struct udp_port *port = malloc(sizeof(*port));
	int ret;

	if (!port)
		return set_error_no_memory("a device");
	*port = (struct udp_port){
		.base = { .ops = &udp_ops,
			  .kind = PORT_PACKET,
			  .copies_multicast = true,
			  .shares_address = true },
		.mtu_is_fixed = mtu != 0,
	};
	ret = netdev_describe(spec, &port->base, &port->address);
	if (ret == 0 && mtu > port->base.mtu)
		ret = set_error(EINVAL,
				"mtu=%u exceeds the MTU %u of %s; run: ip link set %s mtu %u", mtu,
				port->base.mtu, port->base.netdev, port->base.netdev, mtu);
	if (ret < 0) {
		free(port);
		return ret;
	}
	if (mtu)
		port->base.mtu = mtu;
	port->ifindex = netdev_get_index(port->base.netdev);
	*out = &port->base;
	return 0;
}

static void udp_list(port_text_fn *report, void *arg)
{
	netdev_list("udp", report, arg);
}

static struct port_driver udp_driver = {
	.kind = "udp",
	.usage = "udp=ADDR",
	.open = udp_open,
	.list = udp_list,
};

PORT_REGISTER_DRIVER(udp_driver)
