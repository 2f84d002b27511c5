/* SPDX-License-Identifier: BSD-3-Clause */
/* The net_rdmanic ethdev: a device's non-RDMA traffic, as a DPDK port with one Rx and one Tx queue.
 */
#pragma once

#include <ethdev_driver.h>
#include <rte_ring.h>
#include <rte_spinlock.h>

#include <rdmanic.h>
#include <rdmanic_dpdk.h>

constexpr int PMD_BURST = 64;
constexpr int PMD_HEADER_MAX = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
constexpr int PMD_FRAME_MAX = 16384;
constexpr int PMD_RING_SIZE = 1024;
constexpr int PMD_SPEC_BYTES = 512;

struct pmd_internals {
	struct rte_eth_dev_data *data;
	struct rdmanic_dev *dev;
	struct rdmanic_lane *lane; /* polled by the receive burst */
	bool dev_is_exported;
	char spec[PMD_SPEC_BYTES]; /* without mtu= */
	uint32_t dev_mtu;
	struct rte_ether_addr mac;

	/* Any lane may receive a frame for the port, so `lock` protects these. */
	rte_spinlock_t lock;
	bool rx_enabled;
	struct rte_mempool *pool;
	struct rte_ring *rx_ring;
	uint64_t rx_packets, rx_bytes, rx_missed, rx_errors;

	uint64_t tx_packets __rte_cache_aligned;
	uint64_t tx_bytes, tx_errors;
	uint8_t linear_buffer[PMD_FRAME_MAX];

	/* The totals at the last statistics reset. */
	struct rte_eth_stats stats_base;
	uint64_t *xstats_base;
};

rdmanic_other_frame_fn pmd_handle_frame;
uint16_t pmd_rx_burst(void *queue, struct rte_mbuf **packets, uint16_t n);
uint16_t pmd_tx_burst(void *queue, struct rte_mbuf **packets, uint16_t n);

int pmd_stats_get(struct rte_eth_dev *eth, struct rte_eth_stats *stats);
int pmd_stats_reset(struct rte_eth_dev *eth);
int pmd_xstats_get(struct rte_eth_dev *eth, struct rte_eth_xstat *xstats, unsigned int n);
int pmd_xstats_get_names(struct rte_eth_dev *eth, struct rte_eth_xstat_name *names, unsigned int n);
int pmd_xstats_reset(struct rte_eth_dev *eth);
