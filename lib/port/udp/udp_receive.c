/* SPDX-License-Identifier: BSD-3-Clause */
/* The Rx path. With UDP_GRO, one datagram can contain several packets. */
#include <sys/epoll.h>

#include <linux/sock_diag.h>

#include "udp.h"

constexpr uint64_t PERIODIC_INTERVAL_NS = 100 * NS_PER_MS;

constexpr uint32_t LARGE_DATAGRAM_BYTES = 8192;
/* A GRO datagram of this size is probably not the last of its message. */
constexpr uint32_t BUSY_DATAGRAM_BYTES = 48 * 1024;

static void udp_reset_message(struct udp_receiver *receiver, int i)
{
	struct udp_msg_control *msg_control = &receiver->msg_controls[i];

	receiver->messages[i].msg_hdr = (struct msghdr){
		.msg_name = &msg_control->peer,
		.msg_namelen = sizeof(msg_control->peer),
		.msg_iov = &msg_control->iov,
		.msg_iovlen = 1,
		.msg_control = msg_control->control,
		.msg_controllen = sizeof(msg_control->control),
	};
}

void udp_receiver_init(struct udp_receiver *receiver)
{
	receiver->requested_count = 1;
	for (int i = 0; i < UDP_RX_BATCH; i++) {
		receiver->msg_controls[i].iov =
			(struct iovec){ receiver->buffers[i], UDP_DATAGRAM_BYTES };
		udp_reset_message(receiver, i);
	}
}

/* epoll reports ready sockets round-robin, so none starves. */
static const struct udp_rx_socket *udp_select_rx_socket(struct udp_queue *queue)
{
	struct epoll_event event;

	if (!queue->group_count)
		return &queue->unicast;
	return epoll_wait(queue->base.fd, &event, 1, 0) == 1 ? event.data.ptr : nullptr;
}

static void udp_read_datagrams(struct udp_queue *queue)
{
	const struct udp_rx_socket *rx_socket = udp_select_rx_socket(queue);
	struct udp_receiver *receiver = &queue->receiver;
	int count;

	if (!rx_socket)
		return;
	count = recvmmsg(rx_socket->fd, receiver->messages, receiver->requested_count, 0, nullptr);
	/*
	 * A vlen above the number of queued datagrams adds latency to the first. Large datagrams
	 * are read one at a time, so that each is processed while it is in the cache.
	 */
	receiver->requested_count =
		count > 0 && receiver->messages[0].msg_len < LARGE_DATAGRAM_BYTES ? UDP_RX_BATCH
										  : 1;
	receiver->dst = rx_socket->address;
	receiver->next = 0;
	receiver->count = (uint16_t)RTE_MAX(count, 0);
}

static void udp_parse_cmsgs(struct msghdr *message, struct flow *flow, uint32_t *segment_len)
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		int value = *CMSG_DATA(control); /* IP_TOS is a byte, and the others are ints */

		if (control->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(control), sizeof(value));
		if (control->cmsg_level == SOL_UDP)
			*segment_len = (uint32_t)value;
		else if (control->cmsg_type ==
			 (control->cmsg_level == SOL_IP ? IP_TOS : IPV6_TCLASS))
			flow->tos = (uint8_t)value;
		else
			flow->ttl = (uint8_t)value;
	}
}

static void udp_begin_datagram(struct udp_queue *queue, uint64_t now_ns)
{
	struct udp_receiver *receiver = &queue->receiver;
	struct udp_segment_iter *segment_iter = &receiver->segment_iter;
	int i = receiver->next++;
	struct mmsghdr *message = &receiver->messages[i];
	struct flow *flow = &receiver->flows[i];

	*flow = (struct flow){ .dst = receiver->dst };
	*segment_iter = (struct udp_segment_iter){
		.pos = receiver->buffers[i],
		.remaining = message->msg_len,
		.segment_len = message->msg_len,
		.flow = flow,
	};
	ip_from_sockaddr(message->msg_hdr.msg_name, &flow->src, &flow->src_port);
	udp_parse_cmsgs(&message->msg_hdr, flow, &segment_iter->segment_len);
	udp_reset_message(receiver, i);
	if (udp_steer_inspect_datagram(queue, segment_iter)) {
		segment_iter->remaining = 0;
	} else if (ip_equal(&flow->src, &queue->port->address)) {
		/* Lanes of this device use the shared-memory rings, also for multicast. */
		if (!ip_is_multicast(&flow->dst))
			counter_inc(queue->counters, COUNTER_DROP_BAD_SOURCE);
		segment_iter->remaining = 0;
	} else if (!segment_iter->remaining) {
		counter_inc(queue->counters, COUNTER_DROP_TRUNCATED);
	} else if (ip_is_v4(&flow->dst)) {
		ip_id_begin_datagram(&receiver->ip_id_tracker, flow, now_ns, &segment_iter->ip_ids);
	}
}

static bool udp_verify_icrc(struct udp_segment_iter *segment_iter, const uint8_t *packet,
			    uint32_t len)
{
	bool is_valid;

	if (len != segment_iter->seed_packet_len) {
		uint8_t headers[IPV6_HEADER_LEN + UDP_HEADER_LEN];

		inet_put_headers(headers, segment_iter->flow, len, 0);
		segment_iter->seed = icrc_compute_seed(headers);
		segment_iter->seed_packet_len = len;
	}
	if (!ip_is_v4(&segment_iter->flow->dst))
		return icrc_finish(segment_iter->seed, packet, len) == icrc_get(packet + len);
	/* A UDP socket does not report the IPv4 id, which the ICRC covers. */
	is_valid = ip_id_verify_packet(&segment_iter->ip_ids, segment_iter->seed, packet, len);
	if (!segment_iter->remaining)
		ip_id_end_datagram(&segment_iter->ip_ids);
	return is_valid;
}

static bool udp_extract_packet(struct udp_queue *queue, struct frame *frame)
{
	struct udp_segment_iter *segment_iter = &queue->receiver.segment_iter;
	uint32_t len = RTE_MIN(segment_iter->remaining, segment_iter->segment_len);
	enum counter drop_counter = COUNTER_DROP_BAD_ICRC;

	*frame = (struct frame){ segment_iter->pos, len - ICRC_LEN, .flow = segment_iter->flow };
	segment_iter->pos += len;
	segment_iter->remaining -= len;
	if (len < BTH_LEN + ICRC_LEN)
		drop_counter = COUNTER_DROP_TRUNCATED;
	else if (packet_is_packed(frame->data))
		return true;
	else if (len > UDP_PACKET_BYTES)
		drop_counter = COUNTER_DROP_TOO_LONG;
	else if (udp_verify_icrc(segment_iter, frame->data, frame->len))
		return true;
	counter_inc(queue->counters, drop_counter);
	return false;
}

static void udp_count_socket_drops(struct udp_queue *queue)
{
	uint32_t meminfo[SK_MEMINFO_VARS];
	socklen_t len = sizeof(meminfo);

	if (getsockopt(queue->unicast.fd, SOL_SOCKET, SO_MEMINFO, meminfo, &len) < 0)
		return;
	counter_add(queue->counters, COUNTER_DROP_IN_SOCKET,
		    meminfo[SK_MEMINFO_DROPS] - queue->kernel_drops);
	queue->kernel_drops = meminfo[SK_MEMINFO_DROPS];
}

uint16_t udp_receive(struct port_queue *base, struct frame *frames, uint16_t n, uint64_t now_ns)
{
	struct udp_queue *queue = to_udp_queue(base);
	struct udp_receiver *receiver = &queue->receiver;
	uint16_t count = 0;

	if (unlikely(now_ns >= queue->next_periodic_ns)) {
		queue->next_periodic_ns = now_ns + PERIODIC_INTERVAL_NS;
		udp_count_socket_drops(queue);
		udp_retry_failed_joins(queue);
		udp_close_idle_sockets(queue);
		udp_steer_run_periodic(queue);
	}
	udp_flush(queue);
	if (!receiver->segment_iter.remaining && receiver->next == receiver->count)
		udp_read_datagrams(queue);
	base->is_rx_busy =
		receiver->count == UDP_RX_BATCH ||
		(receiver->count && receiver->messages[0].msg_len >= BUSY_DATAGRAM_BYTES);
	while (count < n) {
		if (receiver->segment_iter.remaining)
			count += udp_extract_packet(queue, &frames[count]);
		else if (receiver->next < receiver->count)
			udp_begin_datagram(queue, now_ns);
		else
			break;
	}
	return count;
}
