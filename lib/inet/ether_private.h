/* SPDX-License-Identifier: BSD-3-Clause */
/* Private declarations of lib/inet. */
#pragma once

#include "ether.h"
#include "fork.h"
#include "inet.h"
#include "neighbours.h"

constexpr uint16_t ETHER_HEADER_MAX = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
constexpr uint16_t ETHER_FRAME_MIN = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;
constexpr uint16_t ROCE_HEADERS_MAX = ETHER_HEADER_MAX + IPV6_HEADER_LEN + UDP_HEADER_LEN;
constexpr uint16_t CONTROL_FRAME_BYTES = 96;
constexpr uint16_t CTRL_TXQ_FRAMES = 64;
constexpr uint16_t ETHER_MAX_GROUPS = 1024;

/*
 * Locks one direction of the shared queue; `owner` is null if it is free. No caller waits for it.
 */
struct queue_trylock {
	const void *owner;
} __rte_cache_aligned;

/*
 * A queue of the Ethernet port. It has its own counters, since it can outlive a lane. `reported` is
 * the part that has been added to the lanes' counters.
 */
struct lower_queue {
	struct port_queue *queue;
	struct counters counters;
	struct counters reported;
};

struct multicast_group {
	struct in6_addr ip;
	uint32_t member_count;
};

struct ether_port {
	struct port base;
	struct port_ops ops;
	struct port *lower;
	struct rte_ether_addr mac;
	uint16_t vlan; /* 0 for none */
	struct in6_addr gateway;
	ether_host_fn *host;
	void *host_arg;

	uint32_t fork_generation;
	uint16_t open_queue_count;
	uint32_t lane_count;
	bool was_down;
	bool must_announce;

	/* Receives unsteered frames, and sends for the lanes that have no dedicated queue. */
	struct lower_queue shared;
	struct queue_trylock rx_lock;
	struct queue_trylock tx_lock;

	pthread_mutex_t groups_mutex;
	uint32_t group_count;
	uint32_t pending_report_count; /* groups[0..pending_report_count) need a report */
	struct multicast_group groups[ETHER_MAX_GROUPS];

	struct neighbours neighbours;
};

/* True in a forked child, where another thread of the parent may have left a mutex locked. */
static inline bool ether_is_inherited(const struct ether_port *port)
{
	return unlikely(port->fork_generation != fork_get_generation());
}

struct control_frame {
	uint8_t data[CONTROL_FRAME_BYTES];
	uint32_t len;
};

/*
 * The headers and ICRC seed of the last packet. Consecutive packets usually have the same headers.
 */
struct header_cache {
	uint8_t bytes[ROCE_HEADERS_MAX];
	uint32_t len;
	uint32_t packet_len;
	uint32_t seed;
	union {
		const struct route *route; /* sent */
		struct flow flow;	   /* received */
	};
};

/* A lane's queue on the packet port. */
struct ether_queue {
	struct port_queue base;
	struct ether_port *port;
	struct counters *counters;
	struct shm_lane *shm;
	struct port_queue *tx_queue; /* dedicated.queue if there is one, else the shared queue */
	uint32_t headroom;	     /* bytes before the BTH: the last packet's header length */
	uint32_t poll_count;
	bool holds_rx_lock; /* of the shared queue */
	bool holds_tx_lock;
	uint64_t seen_generation;
	uint64_t next_periodic_ns;
	uint64_t next_refresh_ns;
	uint32_t ctrl_txq_count;
	struct header_cache rx_header_cache;
	struct frame reserved[PORT_BURST];
	struct flow flows[PORT_BURST];
	/* ARP, ND, IGMP and MLD frames, queued because the lane may have Tx buffers reserved. */
	struct control_frame ctrl_txq[CTRL_TXQ_FRAMES];
	struct lower_queue dedicated;
};

/* A received ICMP or IGMP frame whose Ethernet and IP headers are valid. */
struct rx_frame {
	struct rte_ether_addr src_mac;
	struct inet_packet ip;
	uint64_t now_ns;
};

static inline struct ether_port *to_ether_port(const struct port *port)
{
	return container_of(port, struct ether_port, base);
}

static inline struct ether_queue *to_ether_queue(struct port_queue *queue)
{
	return container_of(queue, struct ether_queue, base);
}

/* ether_queue.c */
int ether_queue_open(struct port *port, const struct port_queue_config *config,
		     struct port_queue **queue);
/* Appends a zeroed frame to `ctrl_txq`. Returns null if that is full. */
struct control_frame *ether_alloc_ctrl_frame(struct ether_queue *queue);
/*
 * For frames longer than CONTROL_FRAME_BYTES. Rx path only. Returns null if the Tx queue is full or
 * locked.
 */
uint8_t *ether_reserve_frame(struct ether_queue *queue);
void ether_send_reserved_frame(struct ether_queue *queue, const uint8_t *end);

/* framing.c */
struct rte_ether_addr ether_map_multicast_address(const struct in6_addr *group);
uint8_t *ether_put_header(uint8_t *pos, const struct ether_port *port,
			  const struct rte_ether_addr *dst, uint16_t type, uint8_t tos);
uint8_t *ether_put_ip_headers(uint8_t *pos, const struct ether_port *port,
			      const struct rte_ether_addr *dst, const struct flow *flow,
			      uint8_t protocol, uint32_t payload_len);
uint32_t ether_pad_frame(uint8_t *frame, uint32_t len);
enum route_status ether_resolve(struct port_queue *queue, struct route *route, uint64_t now_ns);
/* Adds headers and the ICRC to `packets`, in the buffers of queue->reserved. */
void ether_encapsulate(struct ether_queue *queue, const struct frame *packets, uint16_t n);
/*
 * Replaces `frames` in place with their RoCE packets, and returns the count. Handles all other
 * frames.
 */
uint16_t ether_decapsulate(struct ether_queue *queue, struct frame *frames, uint16_t n,
			   uint64_t now_ns);

/* discovery.c */
void discovery_send_probe(struct ether_queue *queue, const struct in6_addr *target,
			  const struct rte_ether_addr *cached_mac);
void discovery_announce_addresses(struct ether_queue *queue);
void discovery_receive_arp(struct ether_queue *queue, const uint8_t *arp, uint32_t len,
			   uint64_t now_ns);
void discovery_receive_icmp(struct ether_queue *queue, const struct rx_frame *rx);
struct in6_addr discovery_get_solicited_node_group(const struct in6_addr *ip);

/* icmp.c. Returns true if the packet is consumed, and must not be passed to the host callback. */
bool icmp_receive(struct ether_queue *queue, const struct rx_frame *rx);

/* groups.c */
int groups_join(struct ether_port *port, const struct in6_addr *group);
int groups_update_membership(struct port_queue *queue, const struct in6_addr *group, bool member);
void groups_schedule_reports(struct ether_port *port);
void groups_send_reports(struct ether_queue *queue);
