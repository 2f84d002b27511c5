/* SPDX-License-Identifier: BSD-3-Clause */
/* Private declarations of the `udp` driver. */
#pragma once

#include <netinet/udp.h>

#include "extension.h"
#include "ip_id.h"
#include "list.h"
#include "port.h"

/* The largest path MTU, its headers and the ICRC. */
constexpr uint32_t UDP_PACKET_BYTES = 4096 + 64;
constexpr uint32_t UDP_DATAGRAM_BYTES = 1 << 16; /* the largest GRO datagram */
constexpr uint16_t UDP_RX_BATCH = 16;		 /* datagrams for each recvmmsg() */
constexpr size_t UDP_CONTROL_BYTES = 3 * CMSG_SPACE(sizeof(int));
constexpr uint32_t UDP_MAX_GROUPS = 1024;
constexpr uint16_t UDP_CACHED_SOCKETS_MAX = 32;
constexpr int SOCKET_BUFFER_BYTES = 8 << 20; /* capped by net.core.[rw]mem_max */

struct socket_option {
	int family; /* AF_INET, AF_INET6, or 0 for both */
	int level;
	int name;
	int value;
};

struct udp_port {
	struct port base;
	struct in6_addr address;
	unsigned int ifindex;
	bool mtu_is_fixed;
};

struct udp_msg_control {
	struct iovec iov;
	struct sockaddr_in6 peer; /* or a sockaddr_in */
	alignas(8) uint8_t control[UDP_CONTROL_BYTES];
};

/* It has no padding. An overflow socket's key is only `dst`. */
struct udp_flow_key {
	struct in6_addr dst;
	uint16_t path; /* the flow's `src_port`; the socket has an ephemeral one */
	uint8_t tos;
	uint8_t ttl;
};

struct udp_flow_socket {
	struct udp_flow_key key;
	int fd; /* -1 if the entry is free, or the socket could not be opened */
	uint8_t idle_period_count;
};

struct udp_socket_cache {
	uint16_t count; /* the later entries are free */
	struct udp_flow_socket entries[UDP_CACHED_SOCKETS_MAX];
};

/* Packets for one destination that leave in one GSO message. */
struct udp_batch {
	struct flow flow;
	struct iovec iov;
	uint16_t segment_len;
	bool is_packed;
};

struct udp_sender {
	int fd; /* the shared socket */
	uint16_t port;
	uint16_t max_segments;
	uint16_t next; /* batches[next..count) wait for socket buffer space */
	uint16_t count;
	uint16_t eviction_count; /* selects the entry of `overflow` to evict */
	struct udp_socket_cache connected;
	struct udp_socket_cache overflow;
	struct udp_batch batches[PORT_BURST];
	struct mmsghdr messages[PORT_BURST];
	struct udp_msg_control msg_controls[PORT_BURST];
	uint8_t buffer[PORT_BURST * PACKED_MTU_MAX] __rte_cache_aligned;
};

/* Iterates over the segments of a GRO datagram. Each segment is one packet. */
struct udp_segment_iter {
	uint8_t *pos;
	uint32_t remaining;
	uint32_t segment_len;
	struct ip_id_cursor ip_ids;
	uint32_t seed_packet_len; /* the length that `seed` is valid for, with IP id 0; or 0 */
	uint32_t seed;
	const struct flow *flow;
};

struct udp_receiver {
	uint16_t next; /* messages[next..count) are not parsed yet */
	uint16_t count;
	uint16_t requested_count; /* the vlen of the next recvmmsg() */
	struct udp_segment_iter segment_iter;
	struct in6_addr dst; /* the destination address of `messages` */
	struct mmsghdr messages[UDP_RX_BATCH];
	struct udp_msg_control msg_controls[UDP_RX_BATCH];
	struct flow flows[UDP_RX_BATCH];
	uint8_t buffers[UDP_RX_BATCH][UDP_DATAGRAM_BYTES] __rte_cache_aligned;
	struct ip_id_tracker ip_id_tracker;
};

/* A socket bound to port 4791 at the local address or at a multicast group. */
struct udp_rx_socket {
	int fd;
	struct in6_addr address;
	uint32_t member_count;
	struct list node;
};

/* `base.fd` is an epoll set of the Rx sockets. */
struct udp_queue {
	struct port_queue base;
	const struct udp_port *port;
	struct counters *counters;
	struct shm *shm;
	const struct shm_lane *shm_lane;
	uint8_t slot;
	uint8_t last_checked_slot;  /* the last argument of shm_slot_check_alive() */
	bool has_missteered_packet; /* this socket received another lane's packet */
	uint32_t kernel_drops;
	uint64_t next_periodic_ns;
	struct udp_rx_socket unicast;
	struct list groups;
	uint32_t group_count;
	struct udp_sender sender;
	struct udp_receiver receiver;
};

static inline struct udp_queue *to_udp_queue(struct port_queue *queue)
{
	return container_of(queue, struct udp_queue, base);
}

/* udp.c. On failure these return -1 with errno set, and the caller closes the descriptor. */
int udp_create_socket(const struct in6_addr *ip, const struct socket_option *options, int *fd);
int udp_set_option(int fd, int level, int name, int value);
int udp_bind_socket(const struct udp_port *port, int fd, const struct in6_addr *ip,
		    uint16_t udp_port);

/* Counts and retries the joins that failed in the background. */
void udp_retry_failed_joins(struct udp_queue *queue);

/* udp_tx_socket.c */
int udp_open_shared_socket(struct udp_queue *queue); /* returns 0, or -1 with errno set */
/* Opens the socket at its first use. Returns -1 if that failed, or the lane has too many. */
int udp_get_connected_socket(struct udp_queue *queue, const struct flow *flow);
/* Returns the overflow socket of `dst` if it has one, else the shared socket. */
int udp_get_unconnected_socket(struct udp_queue *queue, const struct in6_addr *dst);
/* Returns false if `dst` already has one, or it cannot be opened. */
bool udp_add_overflow_socket(struct udp_queue *queue, const struct in6_addr *dst);
void udp_close_idle_sockets(struct udp_queue *queue);
void udp_close_tx_sockets(struct udp_queue *queue);

/* udp_send.c */
enum route_status udp_resolve(struct port_queue *queue, struct route *route, uint64_t now_ns);
uint16_t udp_reserve(struct port_queue *queue, struct frame *frames, uint16_t n);
void udp_transmit(struct port_queue *queue, const struct frame *frames, uint16_t n);
/* Sends pending messages. Returns true if none remains. */
bool udp_flush(struct udp_queue *queue);

/* udp_receive.c */
void udp_receiver_init(struct udp_receiver *receiver);
uint16_t udp_receive(struct port_queue *queue, struct frame *frames, uint16_t n, uint64_t now_ns);

/* udp_steer.c */
void udp_steer_add_socket(struct udp_queue *queue);
void udp_steer_remove_socket(struct udp_queue *queue); /* call after closing it */
void udp_steer_run_periodic(struct udp_queue *queue);
/* Returns true if the datagram was a reuseport index probe, which is not a packet. */
bool udp_steer_inspect_datagram(struct udp_queue *queue, const struct udp_segment_iter *datagram);
