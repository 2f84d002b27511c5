/* SPDX-License-Identifier: BSD-3-Clause */
/* One kernel TCP connection with no framing. Both ends poll, as on the other transports. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "compiler.h"
#include "transport.h"

/* The posted messages of one direction. */
struct message_ring {
	uint8_t *messages[MAX_DEPTH];
	uint64_t posted_count;
	uint64_t completed_count;
	size_t offset; /* the bytes of the oldest message that have been transferred */
	size_t size;
};

static const struct transport_config *config;
static struct message_ring send_ring, recv_ring;
static int socket_fd;

const struct option_spec transport_options[1];
const size_t transport_option_count = 0;

void transport_open(const struct transport_config *transport_config)
{
	config = transport_config;
	send_ring.size = config->send_size;
	recv_ring.size = config->recv_size;
}

uint8_t *transport_create_buffer(size_t length)
{
	return driver_alloc_heap(length);
}

void transport_connect(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { inet_addr(config->local_address) } };
	socklen_t length = sizeof(address);
	const struct sockaddr *peer;
	const int enabled = 1;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	/* An accepted socket inherits TCP_NODELAY. */
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof(enabled)) < 0 ||
	    bind(fd, (struct sockaddr *)&address, length) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &length) < 0 ||
	    (config->is_server && listen(fd, 1) < 0))
		err(1, "cannot create a socket at %s", config->local_address);
	peer = driver_exchange_address(&address, length);
	socket_fd = config->is_server ? accept(fd, nullptr, nullptr) : fd;
	if (socket_fd < 0 || (!config->is_server && connect(fd, peer, length) < 0))
		err(1, "cannot connect to %s", config->server_address);
}

static void ring_add_messages(struct message_ring *ring, uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		ring->messages[ring->posted_count++ % MAX_DEPTH] = messages[i];
}

/* Transfers up to MAX_BURST messages in one system call. */
static void ring_transfer_messages(struct message_ring *ring)
{
	struct iovec vectors[MAX_BURST];
	struct msghdr header = {
		.msg_iov = vectors,
		.msg_iovlen = RTE_MIN(ring->posted_count - ring->completed_count, MAX_BURST),
	};
	ssize_t length;

	if (!header.msg_iovlen)
		return;
	for (size_t i = 0, offset = ring->offset; i < header.msg_iovlen; i++, offset = 0) {
		vectors[i].iov_base =
			ring->messages[(ring->completed_count + i) % MAX_DEPTH] + offset;
		vectors[i].iov_len = ring->size - offset;
	}
	length = ring == &send_ring ? sendmsg(socket_fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL)
				    : recvmsg(socket_fd, &header, MSG_DONTWAIT);
	if (length < 0 && errno == EAGAIN)
		return;
	if (length < 0)
		err(1, "%s", ring == &send_ring ? "sendmsg" : "recvmsg");
	ring->completed_count += (ring->offset + length) / ring->size;
	ring->offset = (ring->offset + length) % ring->size;
}

void transport_post_sends(uint8_t *const *messages, uint32_t count)
{
	ring_add_messages(&send_ring, messages, count);
}

void transport_post_receives(uint8_t *const *messages, uint32_t count)
{
	ring_add_messages(&recv_ring, messages, count);
}

void transport_flush(void)
{
	ring_transfer_messages(&send_ring);
}

void transport_poll(struct completion_counts *counts)
{
	ring_transfer_messages(&send_ring);
	ring_transfer_messages(&recv_ring);
	*counts =
		(struct completion_counts){ send_ring.completed_count, recv_ring.completed_count };
}

/* The reset discards unsent data, which would otherwise load the path during the next run. */
void transport_close(void)
{
	const struct linger no_linger = { .l_onoff = 1 };

	setsockopt(socket_fd, SOL_SOCKET, SO_LINGER, &no_linger, sizeof(no_linger));
	close(socket_fd);
}
