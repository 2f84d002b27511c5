/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The Tx path. Equal-sized packets for one destination form a batch, sent as one UDP GSO message.
 */
#include <errno.h>

#include "netdev.h"
#include "udp.h"

/* The content of route.cache: the kernel's IP and UDP headers for a zero-length packet. */
struct route_headers {
	uint8_t bytes[IPV6_HEADER_LEN + UDP_HEADER_LEN];
};

static_assert(sizeof(struct route_headers) <= ROUTE_CACHE_BYTES, "it must fit route.cache");

enum route_status udp_resolve(struct port_queue *base, struct route *route, uint64_t now_ns)
{
	const struct udp_queue *queue = to_udp_queue(base);
	struct flow flow = route->flow;

	flow.src = queue->port->address;
	flow.src_port = queue->sender.port;
	if (ip_is_v4(&flow.dst) != ip_is_v4(&flow.src) || ip_is_any(&flow.dst))
		return ROUTE_UNREACHABLE;
	inet_put_headers(route->cache, &flow, 0, 0);
	route->epoch = base->route_epoch;
	return ROUTE_READY;
}

static void udp_count_send_error(struct udp_queue *queue, int err)
{
	enum counter counter = COUNTER_DROP_UNREACHABLE;

	if (err == EMSGSIZE || err == EINVAL)
		counter = COUNTER_PATH_MTU_EXCEEDED;
	/* Linux rejects GSO with IPsec, and before 6.11 without checksum offload. */
	if (err == EIO)
		queue->sender.max_segments = 1;
	counter_inc(queue->counters, counter);
}

static void udp_add_cmsg(struct msghdr *message, int level, int type, const void *value, size_t len)
{
	struct cmsghdr *control =
		(struct cmsghdr *)((uint8_t *)message->msg_control + message->msg_controllen);

	memset(control, 0, CMSG_SPACE(len));
	control->cmsg_len = CMSG_LEN(len);
	control->cmsg_level = level;
	control->cmsg_type = type;
	memcpy(CMSG_DATA(control), value, len);
	message->msg_controllen += CMSG_SPACE(len);
}

/* Fills in messages[index] for batches[index]. */
static struct msghdr *udp_build_message(struct udp_queue *queue, uint16_t index, bool is_connected)
{
	struct udp_sender *sender = &queue->sender;
	struct udp_batch *batch = &sender->batches[index];
	struct udp_msg_control *msg_control = &sender->msg_controls[index];
	struct msghdr *message = &sender->messages[index].msg_hdr;
	const struct flow *flow = &batch->flow;
	const bool is_v4 = ip_is_v4(&flow->dst);
	const int level = is_v4 ? SOL_IP : SOL_IPV6;
	const int ttl = flow->ttl ? flow->ttl : DEFAULT_TTL;
	const int tos = flow->tos;

	*message = (struct msghdr){ .msg_iov = &batch->iov,
				    .msg_iovlen = 1,
				    .msg_control = msg_control->control };
	if (batch->iov.iov_len > batch->segment_len)
		udp_add_cmsg(message, SOL_UDP, UDP_SEGMENT, &batch->segment_len,
			     sizeof(batch->segment_len));
	if (is_connected)
		return message;
	message->msg_name = &msg_control->peer;
	message->msg_namelen = netdev_make_sockaddr(&flow->dst, ROCE_UDP_PORT, queue->port->ifindex,
						    &msg_control->peer);
	udp_add_cmsg(message, level, is_v4 ? IP_TOS : IPV6_TCLASS, &tos, sizeof(tos));
	udp_add_cmsg(message, level, is_v4 ? IP_TTL : IPV6_HOPLIMIT, &ttl, sizeof(ttl));
	return message;
}

/* These send batches from `next`, and return their number, or -1 with errno set. */
static int udp_send_connected(struct udp_queue *queue, int fd)
{
	const struct udp_batch *batch = &queue->sender.batches[queue->sender.next];
	ssize_t ret;

	/* The call fails once for each ICMP error that an earlier datagram caused. */
	do {
		ret = batch->iov.iov_len == batch->segment_len
			      ? send(fd, batch->iov.iov_base, batch->iov.iov_len, 0)
			      : sendmsg(fd, udp_build_message(queue, queue->sender.next, true), 0);
	} while (unlikely(ret < 0) && errno == ECONNREFUSED);
	return ret < 0 ? -1 : 1;
}

static int udp_send_unconnected(struct udp_queue *queue)
{
	struct udp_sender *sender = &queue->sender;
	const struct in6_addr *dst = &sender->batches[sender->next].flow.dst;
	const int fd = udp_get_unconnected_socket(queue, dst);
	uint16_t end = sender->next;
	int sent;

	do {
		udp_build_message(queue, end++, false);
	} while (end < sender->count && !sender->batches[end].is_packed &&
		 udp_get_unconnected_socket(queue, &sender->batches[end].flow.dst) == fd);
	sent = sendmmsg(fd, sender->messages + sender->next, end - sender->next, 0);
	if (likely(sent >= 0) || errno != EAGAIN)
		return sent;
	if (udp_add_overflow_socket(queue, dst))
		return 0;
	errno = EAGAIN;
	return -1;
}

bool udp_flush(struct udp_queue *queue)
{
	struct udp_sender *sender = &queue->sender;

	while (sender->next < sender->count) {
		const struct udp_batch *batch = &sender->batches[sender->next];
		const int fd =
			batch->is_packed ? udp_get_connected_socket(queue, &batch->flow) : -1;
		const int sent =
			fd >= 0 ? udp_send_connected(queue, fd) : udp_send_unconnected(queue);

		if (sent < 0 && errno == EAGAIN)
			return false;
		if (sent < 0)
			udp_count_send_error(queue, errno);
		else
			counter_add(queue->counters, COUNTER_SOCKET_SENDS, sent);
		sender->next += sent < 0 ? 1 : sent;
	}
	return true;
}

uint16_t udp_reserve(struct port_queue *base, struct frame *frames, uint16_t n)
{
	struct udp_queue *queue = to_udp_queue(base);

	if (!udp_flush(queue))
		return 0;
	frames[0].data = queue->sender.buffer;
	return n;
}

static void udp_add_batch(struct udp_sender *sender, const struct frame *frames, uint16_t count)
{
	const struct frame *last = &frames[count - 1];

	sender->batches[sender->count++] = (struct udp_batch){
		.flow = frames->route->flow,
		.iov = { frames->data, last->data + last->len + ICRC_LEN - frames->data },
		.segment_len = (uint16_t)(frames->len + ICRC_LEN),
		.is_packed = packet_is_packed(frames->data),
	};
}

/* The receiver steers a GRO datagram as a unit, so the destination lane must also match. */
static bool udp_has_same_destination(const struct frame *a, const struct frame *b)
{
	const struct flow *flow_a = &a->route->flow;
	const struct flow *flow_b = &b->route->flow;

	return a->data[BTH_SLOT_OFFSET] == b->data[BTH_SLOT_OFFSET] &&
	       packet_is_packed(a->data) == packet_is_packed(b->data) &&
	       (flow_a == flow_b || (ip_equal(&flow_a->dst, &flow_b->dst) &&
				     flow_a->tos == flow_b->tos && flow_a->ttl == flow_b->ttl));
}

/* The frame count of the next GSO message. All have one length, but the last may be shorter. */
static uint16_t udp_get_batch_size(const struct udp_sender *sender, const struct frame *frames,
				   uint16_t n)
{
	uint32_t max_count = RTE_MIN(n, sender->max_segments);
	uint16_t count = 1;

	if (max_count > 1)
		max_count = RTE_MIN(max_count, GSO_MESSAGE_BYTES_MAX / (frames[0].len + ICRC_LEN));
	while (count < max_count && frames[count].len <= frames[0].len &&
	       frames[count - 1].len == frames[0].len &&
	       udp_has_same_destination(frames, &frames[count]))
		count++;
	return count;
}

static uint32_t udp_compute_icrc_seed(const struct frame *frame)
{
	const struct route_headers *cached = (const void *)frame->route->cache;
	struct route_headers headers = *cached;

	inet_set_length(headers.bytes, cached->bytes, frame->len);
	return icrc_compute_seed(headers.bytes);
}

/*
 * The headers differ only in the last packet's length and in the IPv4 id, which GSO increments from
 * 0 (Linux 6.1, inet_gso_segment() in net/ipv4/af_inet.c).
 */
static void udp_write_icrcs(const struct frame *batch, uint16_t count)
{
	bool is_v4 = ip_is_v4(&batch->route->flow.dst);
	uint32_t seed = udp_compute_icrc_seed(batch);

	for (uint16_t i = 0; i < count; i++) {
		uint8_t *packet = batch[i].data;
		uint32_t len = batch[i].len;
		uint32_t icrc;

		if (len != batch->len)
			seed = udp_compute_icrc_seed(&batch[i]);
		icrc = icrc_finish(is_v4 ? icrc_seed_with_id(seed, i) : seed, packet, len);
		icrc_put(packet + len, icrc);
	}
}

void udp_transmit(struct port_queue *base, const struct frame *frames, uint16_t n)
{
	struct udp_queue *queue = to_udp_queue(base);
	struct udp_sender *sender = &queue->sender;

	if (n == 0)
		return;
	sender->next = sender->count = 0;
	for (uint16_t first = 0, count; first < n; first += count) {
		count = udp_get_batch_size(sender, frames + first, n - first);
		if (!packet_is_packed(frames[first].data))
			udp_write_icrcs(frames + first, count);
		udp_add_batch(sender, frames + first, count);
	}
	udp_flush(queue);
}
