/* SPDX-License-Identifier: BSD-3-Clause */
/* The net_rdmanic virtual device, and the control of its port. */
#include "rdmanic_ethdev.h"

#include <stdlib.h>
#include <strings.h>

#include <ethdev_vdev.h>
#include <rte_pci.h>
#include <rte_string_fns.h>

#include "rte_pmd_rdmanic.h"

RTE_LOG_REGISTER(pmd_logtype, pmd.net.rdmanic, NOTICE)

static int pmd_log_error(int ret, const char *message)
{
	rte_log(RTE_LOG_ERR, pmd_logtype, "net_rdmanic: %s\n", message);
	return ret;
}

static void pmd_close_device(struct pmd_internals *internals)
{
	rdmanic_dev_close(internals->dev);
	internals->dev = nullptr;
	internals->dev_mtu = 0;
	free(internals->xstats_base);
	internals->xstats_base = nullptr;
}

static int pmd_open_device(struct pmd_internals *internals, const char *spec)
{
	struct rdmanic_port_info port;
	int ret;

	ret = rdmanic_dev_open(spec, &internals->dev);
	if (ret == 0)
		ret = rdmanic_dev_receive_frames(internals->dev, pmd_handle_frame, internals);
	if (ret == 0)
		ret = rdmanic_lane_open(internals->dev, &internals->lane);
	if (ret == 0 && internals->data->promiscuous)
		ret = rdmanic_dev_set_promiscuous(internals->dev, true);
	if (ret < 0) {
		pmd_log_error(ret, rdmanic_error());
		pmd_close_device(internals);
		return ret;
	}
	rdmanic_port_query(internals->dev, &port);
	internals->dev_mtu = port.mtu;
	memcpy(&internals->mac, rdmanic_dev_info(internals->dev)->mac, sizeof(internals->mac));
	return 0;
}

static int pmd_reopen_device(struct pmd_internals *internals, uint32_t mtu)
{
	char spec[PMD_SPEC_BYTES + sizeof(",mtu=4294967295")];

	snprintf(spec, sizeof(spec), "%s,mtu=%u", internals->spec, mtu);
	pmd_close_device(internals);
	return pmd_open_device(internals, spec);
}

/* The port's MTU is a limit of its own. The NIC's buffers are sized when the device opens. */
static int pmd_mtu_set(struct rte_eth_dev *eth, uint16_t mtu)
{
	struct pmd_internals *internals = eth->data->dev_private;
	uint32_t old_mtu = internals->dev_mtu;
	int ret;

	if (mtu <= old_mtu)
		return 0;
	if (internals->dev_is_exported)
		return pmd_log_error(
			-EBUSY,
			"the MTU cannot grow while RDMA uses the device; add mtu= to --vdev");
	if (eth->data->dev_started)
		return pmd_log_error(-EBUSY, "stop the port before you raise its MTU");
	ret = pmd_reopen_device(internals, mtu);
	if (ret < 0 && old_mtu)
		pmd_reopen_device(internals, old_mtu);
	return ret;
}

static int pmd_dev_configure(struct rte_eth_dev *eth)
{
	if (eth->data->dev_conf.intr_conf.rxq)
		return pmd_log_error(-ENOTSUP, "the port has no receive interrupts; RDMA lanes do");
	return pmd_mtu_set(eth, eth->data->mtu);
}

static int pmd_dev_infos_get(struct rte_eth_dev *eth, struct rte_eth_dev_info *info)
{
	const struct pmd_internals *internals = eth->data->dev_private;

	if (!internals->dev)
		return -ENODEV;
	info->max_mtu = RTE_MIN(rdmanic_dev_max_mtu(internals->dev),
				(uint32_t)(PMD_FRAME_MAX - PMD_HEADER_MAX));
	info->max_rx_pktlen = info->max_mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
	info->min_rx_bufsize = RTE_ETHER_MIN_LEN;
	info->max_mac_addrs = 1;
	info->max_rx_queues = 1;
	info->max_tx_queues = 1;
	info->rx_offload_capa = RTE_ETH_RX_OFFLOAD_SCATTER;
	info->tx_offload_capa = RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	return 0;
}

static int pmd_rx_queue_setup(struct rte_eth_dev *eth, uint16_t queue, uint16_t descriptors,
			      unsigned int socket, const struct rte_eth_rxconf *config,
			      struct rte_mempool *pool)
{
	struct pmd_internals *internals = eth->data->dev_private;

	internals->pool = pool;
	eth->data->rx_queues[queue] = internals;
	return 0;
}

static int pmd_tx_queue_setup(struct rte_eth_dev *eth, uint16_t queue, uint16_t descriptors,
			      unsigned int socket, const struct rte_eth_txconf *config)
{
	eth->data->tx_queues[queue] = eth->data->dev_private;
	return 0;
}

static int pmd_link_update(struct rte_eth_dev *eth, int wait_to_complete)
{
	const struct pmd_internals *internals = eth->data->dev_private;
	struct rdmanic_port_info port = { 0 };
	struct rte_eth_link link = { .link_duplex = RTE_ETH_LINK_FULL_DUPLEX,
				     .link_autoneg = RTE_ETH_LINK_AUTONEG };

	if (internals->dev)
		rdmanic_port_query(internals->dev, &port);
	link.link_status = port.up;
	link.link_speed = port.up && !port.speed_mbps ? RTE_ETH_SPEED_NUM_UNKNOWN : port.speed_mbps;
	return rte_eth_linkstatus_set(eth, &link);
}

static void pmd_set_running(struct rte_eth_dev *eth, bool running)
{
	struct pmd_internals *internals = eth->data->dev_private;
	uint8_t state = running ? RTE_ETH_QUEUE_STATE_STARTED : RTE_ETH_QUEUE_STATE_STOPPED;

	rte_spinlock_lock(&internals->lock);
	internals->rx_enabled = running && eth->data->nb_rx_queues && internals->pool;
	rte_spinlock_unlock(&internals->lock);
	eth->data->rx_queue_state[0] = state;
	eth->data->tx_queue_state[0] = state;
}

static int pmd_dev_start(struct rte_eth_dev *eth)
{
	const struct pmd_internals *internals = eth->data->dev_private;

	if (!internals->dev)
		return -ENODEV;
	if (internals->pool &&
	    !(eth->data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_SCATTER) &&
	    rte_pktmbuf_data_room_size(internals->pool) <
		    RTE_PKTMBUF_HEADROOM + PMD_HEADER_MAX + internals->dev_mtu)
		return pmd_log_error(
			-EINVAL, "a frame may not fit one mbuf; enable RTE_ETH_RX_OFFLOAD_SCATTER");
	pmd_set_running(eth, true);
	return 0;
}

static int pmd_dev_stop(struct rte_eth_dev *eth)
{
	struct pmd_internals *internals = eth->data->dev_private;
	void *packet;

	pmd_set_running(eth, false);
	while (internals->rx_ring && rte_ring_sc_dequeue(internals->rx_ring, &packet) == 0)
		rte_pktmbuf_free(packet);
	return 0;
}

static int pmd_dev_close(struct rte_eth_dev *eth)
{
	struct pmd_internals *internals = eth->data->dev_private;

	pmd_dev_stop(eth);
	pmd_close_device(internals);
	rte_free(internals->rx_ring);
	eth->data->mac_addrs = nullptr; /* ethdev would free it */
	return 0;
}

static int pmd_set_promiscuous(const struct rte_eth_dev *eth, bool on)
{
	const struct pmd_internals *internals = eth->data->dev_private;

	return internals->dev ? rdmanic_dev_set_promiscuous(internals->dev, on) : -ENODEV;
}

static int pmd_promiscuous_enable(struct rte_eth_dev *eth)
{
	return pmd_set_promiscuous(eth, true);
}

static int pmd_promiscuous_disable(struct rte_eth_dev *eth)
{
	return pmd_set_promiscuous(eth, false);
}

static const struct eth_dev_ops pmd_ops = {
	.dev_configure = pmd_dev_configure,
	.dev_infos_get = pmd_dev_infos_get,
	.dev_start = pmd_dev_start,
	.dev_stop = pmd_dev_stop,
	.dev_close = pmd_dev_close,
	.rx_queue_setup = pmd_rx_queue_setup,
	.tx_queue_setup = pmd_tx_queue_setup,
	.link_update = pmd_link_update,
	.mtu_set = pmd_mtu_set,
	.promiscuous_enable = pmd_promiscuous_enable,
	.promiscuous_disable = pmd_promiscuous_disable,
	.stats_get = pmd_stats_get,
	.stats_reset = pmd_stats_reset,
	.xstats_get = pmd_xstats_get,
	.xstats_get_names = pmd_xstats_get_names,
	.xstats_reset = pmd_xstats_reset,
};

struct rdmanic_dev *rte_pmd_rdmanic_dev(uint16_t port_id)
{
	struct pmd_internals *internals;

	if (!rte_eth_dev_is_valid_port(port_id) || rte_eth_devices[port_id].dev_ops != &pmd_ops)
		return nullptr;
	internals = rte_eth_devices[port_id].data->dev_private;
	internals->dev_is_exported = true;
	return internals->dev;
}

/* EAL gives every NIC on vfio-pci to DPDK's own driver before it looks at --vdev. */
static void pmd_detach_dpdk_driver(const char *address)
{
	char name[RTE_ETH_NAME_MAX_LEN];
	struct rte_pci_addr parsed;
	struct rte_device *device;
	uint16_t port;

	if (rte_pci_addr_parse(address, &parsed) != 0)
		return;
	rte_pci_device_name(&parsed, name, sizeof(name));
	if (rte_eth_dev_get_port_by_name(name, &port) != 0 ||
	    rte_eth_devices[port].data->dev_configured)
		return;
	device = rte_eth_devices[port].device;
	rte_eth_dev_close(port);
	rte_dev_remove(device);
}

/* The value in " key = value", or null. */
static const char *pmd_get_argument_value(const char *argument, const char *key)
{
	argument += strspn(argument, " \t");
	if (strncasecmp(argument, key, strlen(key)) != 0)
		return nullptr;
	argument += strlen(key) + strspn(argument + strlen(key), " \t");
	return *argument == '=' ? argument + 1 : nullptr;
}

static int pmd_parse_arguments(const char *arguments, char spec[PMD_SPEC_BYTES])
{
	char buffer[PMD_SPEC_BYTES], *rest = buffer;
	const char *address;

	if (rte_strscpy(buffer, arguments ? arguments : "", sizeof(buffer)) < 0)
		return pmd_log_error(-E2BIG, "the --vdev arguments exceed 511 characters");
	strlcpy(spec, strsep(&rest, ","), PMD_SPEC_BYTES);
	address = pmd_get_argument_value(spec, "pci");
	if (!address)
		return pmd_log_error(-EINVAL, "the first argument must be pci=, as in --vdev "
					      "net_rdmanic0,pci=0000:00:03.0");
	pmd_detach_dpdk_driver(address);
	while (rest) {
		const char *argument = strsep(&rest, ",");

		if (!pmd_get_argument_value(argument, "mtu"))
			snprintf(spec + strlen(spec), PMD_SPEC_BYTES - strlen(spec), ",%s",
				 argument);
	}
	return 0;
}

static int pmd_init_ethdev(struct rte_eth_dev *eth, const char *arguments)
{
	struct pmd_internals *internals = eth->data->dev_private;
	int ret;

	internals->data = eth->data;
	internals->rx_ring = rte_zmalloc("net_rdmanic", rte_ring_get_memsize(PMD_RING_SIZE),
					 RTE_CACHE_LINE_SIZE);
	if (!internals->rx_ring)
		return -ENOMEM;
	rte_ring_init(internals->rx_ring, "rx_ring", PMD_RING_SIZE, RING_F_SP_ENQ | RING_F_SC_DEQ);
	ret = pmd_open_device(internals, arguments);
	eth->data->mac_addrs = &internals->mac;
	eth->data->mtu = internals->dev_mtu;
	eth->data->all_multicast = true;
	eth->dev_ops = &pmd_ops;
	eth->rx_pkt_burst = pmd_rx_burst;
	eth->tx_pkt_burst = pmd_tx_burst;
	return ret;
}

static int pmd_vdev_probe(struct rte_vdev_device *vdev)
{
	char spec[PMD_SPEC_BYTES];
	struct rte_eth_dev *eth;
	int ret;

	if (rte_eal_process_type() != RTE_PROC_PRIMARY)
		return pmd_log_error(-ENOTSUP, "a secondary process cannot share the NIC");
	ret = pmd_parse_arguments(rte_vdev_device_args(vdev), spec);
	if (ret < 0)
		return ret;
	eth = rte_eth_vdev_allocate(vdev, sizeof(struct pmd_internals));
	if (!eth)
		return -ENOMEM;
	memcpy(((struct pmd_internals *)eth->data->dev_private)->spec, spec, sizeof(spec));
	ret = pmd_init_ethdev(eth, rte_vdev_device_args(vdev));
	if (ret < 0) {
		pmd_dev_close(eth);
		rte_eth_dev_release_port(eth);
		return ret;
	}
	rte_eth_dev_probing_finish(eth);
	return 0;
}

static int pmd_vdev_remove(struct rte_vdev_device *vdev)
{
	struct rte_eth_dev *eth = rte_eth_dev_allocated(rte_vdev_device_name(vdev));

	if (!eth)
		return 0;
	pmd_dev_close(eth);
	return rte_eth_dev_release_port(eth);
}

static struct rte_vdev_driver pmd_driver = { .probe = pmd_vdev_probe, .remove = pmd_vdev_remove };

RTE_PMD_REGISTER_VDEV(net_rdmanic, pmd_driver);
RTE_PMD_REGISTER_PARAM_STRING(net_rdmanic, "pci=<address> ip=<address/length> mtu=<bytes>");
