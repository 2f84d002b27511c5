/* SPDX-License-Identifier: BSD-3-Clause */
/* The `tcp` driver: streams over kernel TCP sockets, bound to one local address. */
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/sockios.h>

#include "error.h"
#include "fork.h"
#include "netdev.h"
#include "stream.h"

/* A connection to an unresponsive host fails after 15 s, whether it is sending or idle. */
constexpr int USER_TIMEOUT_MS = 15000;
constexpr int KEEPALIVE_IDLE_S = 5;
constexpr int KEEPALIVE_INTERVAL_S = 2;
constexpr int DEFAULT_MSS = 536;

struct tcp_port {
	struct stream_port base;
	struct in6_addr address;
	unsigned int ifindex;
};

/* `base.fd` is an epoll set that contains only `sockets_epoll_fd`, and only while `is_armed`. */
struct tcp_set {
	struct stream_set base;
	const struct tcp_port *port;
	int sockets_epoll_fd;
	bool is_armed;
	int event_count;
	struct epoll_event events[PORT_BURST];
};

struct tcp_stream {
	struct stream base;
	struct tcp_set *set;
	int fd;
};

static const struct stream_ops stream_ops;

static int tcp_get_fd(const struct stream *stream)
{
	return ((const struct tcp_stream *)stream)->fd;
}

static void tcp_set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static socklen_t tcp_make_sockaddr(const struct stream *stream, const struct endpoint *endpoint,
				   struct sockaddr_in6 *addr)
{
	return netdev_make_sockaddr(&endpoint->ip, endpoint->port,
				    ((const struct tcp_stream *)stream)->set->port->ifindex, addr);
}

static void tcp_update_local_endpoint(struct stream *stream)
{
	struct sockaddr_storage addr;
	socklen_t len = sizeof(addr);

	if (getsockname(tcp_get_fd(stream), (struct sockaddr *)&addr, &len) == 0)
		ip_from_sockaddr((struct sockaddr *)&addr, &stream->local.ip, &stream->local.port);
}

static int tcp_set_port_error(const struct stream *stream, const char *action)
{
	int error = errno;

	return set_error(error, "cannot %s TCP port %s: %s", action,
			 ip_format_endpoint(&stream->local.ip, stream->local.port).text,
			 strerror(error));
}

static int tcp_bind(struct stream *stream, uint16_t port, bool shared, bool reserve)
{
	struct sockaddr_in6 addr;
	socklen_t len;

	/* A restarted server must be able to bind while its old connections are in TIME_WAIT. */
	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEADDR, reserve);
	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEPORT, shared);
	tcp_set_option(tcp_get_fd(stream), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, !reserve);
	stream->local.port = port;
	len = tcp_make_sockaddr(stream, &stream->local, &addr);
	if (bind(tcp_get_fd(stream), (struct sockaddr *)&addr, len) < 0)
		return tcp_set_port_error(stream, "bind");
	/* Cleared until listen() or connect(), so that no other socket can bind the port. */
	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEADDR, 0);
	tcp_update_local_endpoint(stream);
	return 0;
}

static void tcp_set_address_reuse(struct stream *stream, bool is_allowed)
{
	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEADDR, is_allowed);
}

static int tcp_listen(struct stream *stream)
{
	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEADDR, 1);
	return listen(tcp_get_fd(stream), SOMAXCONN) < 0 ? tcp_set_port_error(stream, "listen on")
							 : 0;
}

static int tcp_connect(struct stream *stream, const struct endpoint *peer, uint8_t tos)
{
	struct sockaddr_in6 addr;
	socklen_t len = tcp_make_sockaddr(stream, peer, &addr);

	tcp_set_option(tcp_get_fd(stream), SOL_SOCKET, SO_REUSEADDR, 1);
	if (tos && ip_is_v4(&peer->ip))
		tcp_set_option(tcp_get_fd(stream), IPPROTO_IP, IP_TOS, tos);
	else if (tos)
		tcp_set_option(tcp_get_fd(stream), IPPROTO_IPV6, IPV6_TCLASS, tos);
	if (connect(tcp_get_fd(stream), (struct sockaddr *)&addr, len) < 0 &&
	    errno != EINPROGRESS) {
		/* Linux returns EINVAL for a loopback source with a remote destination. */
		int error = errno == EINVAL ? ENETUNREACH : errno;

		return set_error(error, "cannot connect from %s to %s: %s",
				 ip_format(&stream->local.ip).text,
				 ip_format_endpoint(&peer->ip, peer->port).text, strerror(error));
	}
	stream->peer = *peer;
	tcp_update_local_endpoint(stream);
	return 0;
}

/* Call inside the fork_block() that created `fd`. */
static int tcp_alloc_stream(struct tcp_set *set, int fd, struct stream **out)
{
	struct tcp_stream *stream = malloc(sizeof(*stream));

	if (!stream) {
		close(fd);
		return set_error_no_memory("a connection");
	}
	*stream = (struct tcp_stream){
		.base = { .ops = &stream_ops, .local.ip = set->port->address },
		.set = set,
	};
	if (fork_track_fd(&stream->fd, fd) < 0) {
		free(stream);
		return set_error_no_memory("a connection");
	}
	*out = &stream->base;
	return 0;
}

static int tcp_accept(struct stream *listener, struct stream **stream)
{
	struct sockaddr_storage addr;
	socklen_t len = sizeof(addr);
	int ret;
	int fd;

	fork_block();
	fd = accept4(tcp_get_fd(listener), (struct sockaddr *)&addr, &len,
		     SOCK_NONBLOCK | SOCK_CLOEXEC);
	ret = fd < 0 ? -errno : tcp_alloc_stream(((struct tcp_stream *)listener)->set, fd, stream);
	fork_unblock();
	if (ret != 0)
		return ret;
	(*stream)->local = listener->local;
	ip_from_sockaddr((struct sockaddr *)&addr, &(*stream)->peer.ip, &(*stream)->peer.port);
	return 0;
}

static ssize_t tcp_receive(struct stream *stream, const struct iovec *iov, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count };
	ssize_t len = count == 1 ? recv(tcp_get_fd(stream), iov->iov_base, iov->iov_len, 0)
				 : recvmsg(tcp_get_fd(stream), &message, 0);

	return len < 0 ? -errno : len;
}

static ssize_t tcp_send(struct stream *stream, const struct iovec *iov, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count };
	int flags = MSG_NOSIGNAL | (stream->aligned ? MSG_EOR : 0);
	ssize_t len = count == 1 ? send(tcp_get_fd(stream), iov->iov_base, iov->iov_len, flags)
				 : sendmsg(tcp_get_fd(stream), &message, flags);

	return len < 0 ? -errno : len;
}

static void tcp_shutdown(struct stream *stream)
{
	shutdown(tcp_get_fd(stream), SHUT_WR);
}

static uint32_t tcp_get_segment_size(struct stream *stream)
{
	int size = DEFAULT_MSS;
	socklen_t len = sizeof(size);

	getsockopt(tcp_get_fd(stream), IPPROTO_TCP, TCP_MAXSEG, &size, &len);
	return (uint32_t)size;
}

static uint32_t tcp_get_unacked_bytes(struct stream *stream)
{
	int bytes = 0;

	/* write_seq - snd_una, also after a reset (Linux, tcp_ioctl()). It takes no lock. */
	ioctl(tcp_get_fd(stream), SIOCOUTQ, &bytes);
	return (uint32_t)bytes;
}

/* A socket with no events is removed, since epoll always reports EPOLLERR and EPOLLHUP. */
static void tcp_set_events(struct stream *stream, unsigned int events)
{
	struct epoll_event event = { .events = (events & STREAM_READABLE ? EPOLLIN : 0) |
					       (events & STREAM_WRITABLE ? EPOLLOUT : 0),
				     .data.ptr = stream };
	int operation = events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;

	epoll_ctl(((struct tcp_stream *)stream)->set->sockets_epoll_fd,
		  stream->events ? operation : EPOLL_CTL_ADD, tcp_get_fd(stream), &event);
}

static void tcp_close_stream(struct stream *stream)
{
	struct tcp_set *set = ((struct tcp_stream *)stream)->set;

	for (int i = 0; i < set->event_count; i++) {
		if (set->events[i].data.ptr == stream)
			set->events[i].data.ptr = nullptr;
	}
	/*
	 * A child between fork() and exec() shares the socket, so close() alone would leave it in
	 * the epoll set and connected.
	 */
	stream_set_events(stream, 0);
	shutdown(tcp_get_fd(stream), SHUT_RDWR);
	fork_close_fd(&((struct tcp_stream *)stream)->fd);
	free(stream);
}

static const struct stream_ops stream_ops = {
	.bind = tcp_bind,
	.set_address_reuse = tcp_set_address_reuse,
	.listen = tcp_listen,
	.connect = tcp_connect,
	.accept = tcp_accept,
	.receive = tcp_receive,
	.send = tcp_send,
	.shutdown = tcp_shutdown,
	.get_segment_size = tcp_get_segment_size,
	.get_unacked_bytes = tcp_get_unacked_bytes,
	.set_events = tcp_set_events,
	.close = tcp_close_stream,
};

/* Accepted sockets inherit these options from their listener. */
static int tcp_create_stream(struct tcp_set *set, struct stream **stream)
{
	int fd = socket(ip_is_v4(&set->port->address) ? AF_INET : AF_INET6,
			SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return set_error(
			errno, "cannot create a TCP socket: %m%s",
			errno == EMFILE
				? "; each connection needs a file descriptor, so raise 'ulimit -n'"
				: "");
	tcp_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	tcp_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	tcp_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	tcp_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
	tcp_set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, USER_TIMEOUT_MS);
	return tcp_alloc_stream(set, fd, stream);
}

static int tcp_open_stream(struct stream_set *base, struct stream **stream)
{
	int ret;

	fork_block();
	ret = tcp_create_stream((struct tcp_set *)base, stream);
	fork_unblock();
	return ret;
}

static void tcp_adopt_stream(struct stream_set *set, struct stream *stream)
{
	((struct tcp_stream *)stream)->set = (struct tcp_set *)set;
}

static void tcp_poll_set(struct stream_set *base)
{
	struct tcp_set *set = (struct tcp_set *)base;

	set->event_count = epoll_wait(set->sockets_epoll_fd, set->events, PORT_BURST, 0);
	for (int i = 0; i < set->event_count; i++) {
		struct stream *stream = set->events[i].data.ptr;
		uint32_t epoll_events = set->events[i].events;
		unsigned int events = (epoll_events & ~EPOLLOUT ? STREAM_READABLE : 0) |
				      (epoll_events & ~EPOLLIN ? STREAM_WRITABLE : 0);

		if (stream && events & stream->events)
			stream->ready(stream, events & stream->events);
	}
	set->event_count = 0;
}

static uint64_t tcp_arm_set(struct stream_set *base, bool wake)
{
	struct tcp_set *set = (struct tcp_set *)base;
	struct epoll_event event = { .events = EPOLLIN };

	if (set->is_armed != wake && epoll_ctl(base->fd, wake ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
					       set->sockets_epoll_fd, &event) < 0)
		return NS_PER_MS;
	set->is_armed = wake;
	return TIMEOUT_INFINITE;
}

static void tcp_close_set(struct stream_set *base)
{
	fork_close_fd(&((struct tcp_set *)base)->sockets_epoll_fd);
	fork_close_fd(&base->fd);
	free(base);
}

static const struct stream_set_ops set_ops = {
	.open = tcp_open_stream,
	.adopt = tcp_adopt_stream,
	.poll = tcp_poll_set,
	.arm = tcp_arm_set,
	.close = tcp_close_set,
};

static int tcp_open_set(struct stream_port *port, struct stream_set **out)
{
	struct tcp_set *set = calloc(1, sizeof(*set));
	int ret;

	if (!set)
		return set_error_no_memory("a lane");
	set->port = (struct tcp_port *)port;
	set->base.ops = &set_ops;
	FORK_OPEN_FD(&set->base.fd, epoll_create1(EPOLL_CLOEXEC));
	FORK_OPEN_FD(&set->sockets_epoll_fd, epoll_create1(EPOLL_CLOEXEC));
	if (set->base.fd < 0 || set->sockets_epoll_fd < 0) {
		ret = set_error(errno, "%s: epoll_create1() failed for a lane: %m",
				port->base.name);
		tcp_close_set(&set->base);
		return ret;
	}
	*out = &set->base;
	return 0;
}

static void tcp_get_state(struct port *port, struct port_state *state)
{
	netdev_update_state(port, state, true);
}

static void tcp_close_port(struct port *port)
{
	free(port);
}

static const struct port_ops tcp_ops = { .get_state = tcp_get_state, .close = tcp_close_port };

static int tcp_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	struct tcp_port *port = calloc(1, sizeof(*port));
	int ret;

	if (!port)
		return set_error_no_memory("a device");
	ret = stream_port_configure(&port->base, spec);
	if (ret == 0)
		ret = netdev_describe(spec, &port->base.base, &port->address);
	if (ret < 0) {
		free(port);
		return ret;
	}
	port->base.base.ops = &tcp_ops;
	port->base.set_open = tcp_open_set;
	port->ifindex = netdev_get_index(port->base.base.netdev);
	*out = &port->base.base;
	return 0;
}

static void tcp_list(port_text_fn *report, void *arg)
{
	netdev_list("tcp", report, arg);
}

static struct port_driver tcp_driver = {
	.kind = "tcp",
	.usage = "tcp=ADDR",
	.options = stream_port_options,
	.open = tcp_open,
	.list = tcp_list,
};

PORT_REGISTER_DRIVER(tcp_driver)
