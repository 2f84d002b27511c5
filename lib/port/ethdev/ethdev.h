/* SPDX-License-Identifier: BSD-3-Clause */
/* Private declarations of the `port` driver. */
#pragma once

#include <pthread.h>

#include <rte_ethdev.h>

#include "rx_drain.h"

constexpr uint16_t ETHDEV_MAX_QUEUES = RX_DRAIN_MAX_QUEUES;
constexpr uint16_t ETHDEV_FRAME_OVERHEAD = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;

struct ethdev_port {
	struct port base;
	uint16_t port_id;
	uint16_t rx_queue_count;
	bool started;
	bool is_virtual;    /* not on PCI: its bursts may call libc's cancellation points */
	int reservation_fd; /* an abstract socket that locks the port, or -1 */
	struct rte_mempool *pool;
	pthread_rwlock_t *intr_lock; /* read-locked around each burst, or null */
	uint64_t open_queue_mask;
	struct rx_drain drain __rte_cache_aligned;
};

static inline struct ethdev_port *to_ethdev_port(const struct port *port)
{
	return container_of(port, struct ethdev_port, base);
}

/* True in a forked child and after detach(): the port's queues and its pool must not be touched. */
static inline bool ethdev_is_detached(const struct ethdev_port *port)
{
	return unlikely(port->reservation_fd < 0);
}

/* ethdev_setup.c. An `mtu` of 0 selects the default. */
int ethdev_start(struct ethdev_port *port, const struct spec *spec, uint32_t mtu);
int ethdev_attach(struct ethdev_port *port, const char *pool, uint32_t mtu);
/* Steers the RoCE packets of `slot` to `queue`. Returns null if the PMD rejects the rule. */
struct rte_flow *ethdev_create_flow(uint16_t port_id, bool is_v4, uint8_t slot, uint16_t queue);

/* ethdev_queue.c */
int ethdev_queue_open(struct port *port, const struct port_queue_config *config,
		      struct port_queue **queue);
