/* SPDX-License-Identifier: BSD-3-Clause */
/* Configures and starts a DPDK port, or attaches to one that the application has started. */
#include <stdio.h>
#include <unistd.h>

#include <rte_flow.h>

#include "bth.h"
#include "clock.h"
#include "eal.h"
#include "error.h"
#include "ethdev.h"
#include "inet.h"
#include "netdev.h"
#include "text.h"

constexpr uint64_t CARRIER_TIMEOUT_NS = 5 * NS_PER_S;

constexpr uint16_t DEFAULT_QUEUES = 4;
constexpr uint16_t RING_DESCRIPTORS = 1024;
constexpr uint32_t MBUFS_PER_QUEUE = 4096; /* af_xdp posts 2048, regardless of the ring size */
constexpr uint32_t MBUF_CACHE_SIZE = 256;
constexpr uint32_t CARRIER_POLL_US = 10000;
constexpr uint32_t POOL_MTU_MIN = 512;

struct quirks {
	const char *driver;
	uint16_t queues;      /* the default; 0 means the count in its devargs */
	bool any_frame_size;  /* it reports 1518 bytes, but only its buffer size is a limit */
	bool unsafe_handlers; /* its interrupt handler can unmap the rings during a burst */
	bool waits_for_peer;  /* the link is down until another process connects */
};

static const struct quirks *ethdev_get_quirks(const struct port *port)
{
	static const struct quirks default_quirks = { .queues = DEFAULT_QUEUES };
	static const struct quirks pmd_quirks[] = {
		{ "net_memif", .queues = 1, .any_frame_size = true, .unsafe_handlers = true,
		  .waits_for_peer = true },
		{ "net_af_packet", .any_frame_size = true },
		{ "net_af_xdp", .queues = 0 },
	};

	for (size_t i = 0; i < RTE_DIM(pmd_quirks); i++) {
		if (strcmp(port->generation, pmd_quirks[i].driver) == 0)
			return &pmd_quirks[i];
	}
	return &default_quirks;
}

static int ethdev_set_step_error(const struct ethdev_port *port, const char *step, int err)
{
	return set_error(-err, "%s: cannot %s: %s%s", port->base.name, step, rte_strerror(-err),
			 eal_get_log_buffer());
}

/*
 * A stopped port may still refer to its pool, so a pool is never freed, and is reused on reopening.
 */
static int ethdev_get_pool(struct ethdev_port *port)
{
	uint32_t data_room_size =
		RTE_ALIGN_CEIL(port->base.mtu + ETHDEV_FRAME_OVERHEAD + RTE_ETHER_CRC_LEN,
			       RTE_MBUF_DEFAULT_DATAROOM / 2);
	uint32_t count = port->rx_queue_count * MBUFS_PER_QUEUE +
			 EAL_REGISTERED_THREADS * 2 * MBUF_CACHE_SIZE;
	char name[RTE_MEMPOOL_NAMESIZE];

	data_room_size =
		RTE_MAX(data_room_size, (uint32_t)RTE_MBUF_DEFAULT_DATAROOM) + RTE_PKTMBUF_HEADROOM;
	if (data_room_size > UINT16_MAX)
		return set_error(
			EINVAL,
			"%s: mtu=%u needs mbufs of %u bytes, which exceeds the limit of 65535",
			port->base.name, port->base.mtu, data_room_size);
	snprintf(name, sizeof(name), "rdmanic%hu_%hu_%hu", port->port_id, port->rx_queue_count,
		 (uint16_t)data_room_size);
	port->pool = rte_mempool_lookup(name);
	if (!port->pool)
		port->pool = rte_pktmbuf_pool_create(name, count, MBUF_CACHE_SIZE, 0,
						     (uint16_t)data_room_size,
						     rte_eth_dev_socket_id(port->port_id));
	if (!port->pool)
		return set_error(rte_errno,
				 "%s: cannot allocate %u mbufs of %u bytes%s; give DPDK more huge "
				 "pages, or a larger -m",
				 port->base.name, count, data_room_size, eal_get_log_buffer());
	return 0;
}

static int ethdev_select_mtu(struct ethdev_port *ethdev, const struct rte_eth_dev_info *info,
			     uint32_t mtu)
{
	struct port *port = &ethdev->base;
	uint32_t limit = RTE_MIN(info->max_mtu, info->max_rx_pktlen - ETHDEV_FRAME_OVERHEAD);
	uint32_t default_value = RTE_ETHER_MTU;
	struct port_state state;

	if (ethdev_get_quirks(port)->any_frame_size)
		limit = UINT16_MAX;
	/* Default to the kernel interface's MTU, since configuring the port changes that too. */
	if (port->netdev[0])
		netdev_query(port->netdev, &state,
			     ethdev_get_quirks(port)->any_frame_size ? &limit : &default_value);
	if (mtu > limit)
		return set_error(EINVAL, "%s: mtu=%u exceeds the port's maximum of %u", port->name,
				 mtu, limit);
	port->mtu = mtu ? mtu : RTE_MIN(limit, default_value);
	return 0;
}

static int ethdev_select_queue_count(struct ethdev_port *port, const struct rte_eth_dev_info *info,
				     const char *text)
{
	uint64_t limit =
		RTE_MIN(RTE_MIN(info->max_rx_queues, info->max_tx_queues), ETHDEV_MAX_QUEUES);
	uint64_t default_value = ethdev_get_quirks(&port->base)->queues;
	uint64_t queues = default_value ? RTE_MIN(default_value, limit) : limit;
	int ret = text ? text_parse_number("queues", text, 1, limit, &queues) : 0;

	port->rx_queue_count = port->base.queue_count = (uint16_t)queues;
	return ret;
}

static int ethdev_configure_port(struct ethdev_port *port, const struct rte_eth_dev_info *info,
				 uint64_t rx_offloads)
{
	/* Without RSS, frames that match no flow rule arrive on queue 0. */
	const struct rte_eth_conf conf = {
		.rxmode.mtu = ethdev_get_quirks(&port->base)->any_frame_size ? RTE_ETHER_MTU
									     : port->base.mtu,
		.rxmode.offloads = rx_offloads,
		.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
	};
	unsigned int socket = (unsigned int)rte_eth_dev_socket_id(port->port_id);
	uint16_t rx_descriptors = RING_DESCRIPTORS;
	uint16_t tx_descriptors = RING_DESCRIPTORS;
	int ret = rte_eth_dev_configure(port->port_id, port->rx_queue_count, port->rx_queue_count,
					&conf);

	if (ret == -EBUSY)
		return set_error(
			EBUSY,
			"%s was started by the application; open it with rdmanic_dev_open_port()",
			port->base.name);
	if (ret == 0)
		ret = rte_eth_dev_adjust_nb_rx_tx_desc(port->port_id, &rx_descriptors,
						       &tx_descriptors);
	if (ret < 0)
		return ethdev_set_step_error(port, "configure the port", ret);
	ret = ethdev_get_pool(port);
	if (ret < 0)
		return ret;
	for (uint16_t i = 0; i < port->rx_queue_count && ret == 0; i++) {
		ret = rte_eth_rx_queue_setup(port->port_id, i, rx_descriptors, socket, nullptr,
					     port->pool);
		if (ret == 0)
			ret = rte_eth_tx_queue_setup(port->port_id, i, tx_descriptors, socket,
						     nullptr);
	}
	return ret < 0 ? ethdev_set_step_error(port, "set up the queues", ret) : 0;
}

/* Auto-negotiation takes seconds after a reset, and applications fail on a port that is down. */
static void ethdev_wait_for_carrier(struct ethdev_port *port)
{
	uint64_t deadline_ns = clock_get_ns() + CARRIER_TIMEOUT_NS;
	struct port_state state;

	for (;;) {
		port->base.ops->get_state(&port->base, &state);
		if (state.up || clock_get_ns() > deadline_ns)
			return;
		usleep(CARRIER_POLL_US);
	}
}

int ethdev_start(struct ethdev_port *port, const struct spec *spec, uint32_t mtu)
{
	const struct quirks *quirks = ethdev_get_quirks(&port->base);
	struct rte_eth_dev_info info;
	uint64_t vlan_filter;
	uint16_t vlan = 0;
	int ret = rte_eth_dev_info_get(port->port_id, &info);

	if (ret < 0)
		return ethdev_set_step_error(port, "query the port", ret);
	ret = ethdev_select_mtu(port, &info, mtu);
	if (ret == 0)
		ret = ethdev_select_queue_count(port, &info, spec_get(spec, "queues"));
	/* Some PMDs drop tagged frames until the VLAN filter contains the tag. */
	if (ret == 0)
		ret = spec_parse_vlan(spec, &vlan);
	vlan_filter = vlan ? info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
	if (ret == 0)
		ret = ethdev_configure_port(port, &info, vlan_filter);
	if (ret < 0)
		return ret;
	/* Some PMDs ignore rxmode.mtu. */
	if (mtu && !quirks->any_frame_size)
		ret = rte_eth_dev_set_mtu(port->port_id, (uint16_t)mtu);
	if (ret < 0 && ret != -ENOTSUP)
		return ethdev_set_step_error(port, "set the MTU", ret);
	ret = rte_eth_dev_start(port->port_id);
	if (ret < 0)
		return ethdev_set_step_error(port, "start the port", ret);
	port->started = true;
	ret = vlan_filter ? rte_eth_dev_vlan_filter(port->port_id, vlan, 1) : 0;
	if (ret < 0)
		return ethdev_set_step_error(port, "add vlan= to the VLAN filter", ret);
	/*
	 * Ignore failure: virtual ports have no multicast filter, and an untrusted VF still carries
	 * IPv4.
	 */
	rte_eth_allmulticast_enable(port->port_id);
	if (quirks->unsafe_handlers)
		port->intr_lock = eal_get_intr_lock();
	if (!quirks->waits_for_peer)
		ethdev_wait_for_carrier(port);
	return 0;
}

int ethdev_attach(struct ethdev_port *port, const char *pool, uint32_t mtu)
{
	const char *name = port->base.name;
	struct rte_eth_dev_info info;
	uint16_t port_mtu;
	int pool_mtu;
	int ret = rte_eth_dev_info_get(port->port_id, &info);

	if (ret == 0)
		ret = rte_eth_dev_get_mtu(port->port_id, &port_mtu);
	if (ret < 0)
		return ethdev_set_step_error(port, "query the port", ret);
	if (!info.nb_rx_queues || info.nb_rx_queues > ETHDEV_MAX_QUEUES || !info.nb_tx_queues)
		return set_error(EINVAL,
				 "%s has %u Rx and %u Tx queues; configure 1 to %d Rx queues and a "
				 "Tx queue, then start it",
				 name, info.nb_rx_queues, info.nb_tx_queues, ETHDEV_MAX_QUEUES);
	if (rte_eth_dev_get_vlan_offload(port->port_id) & RTE_ETH_VLAN_STRIP_OFFLOAD)
		return set_error(EINVAL,
				 "%s has RTE_ETH_RX_OFFLOAD_VLAN_STRIP, which hides a frame's "
				 "VLAN; disable it",
				 name);
	port->pool = rte_mempool_lookup(pool);
	if (!port->pool)
		return set_error(ENOENT, "%s: pool=%s is not the name of a mempool", name, pool);
	pool_mtu = rte_pktmbuf_data_room_size(port->pool) - RTE_PKTMBUF_HEADROOM -
		   ETHDEV_FRAME_OVERHEAD;
	if (mtu > port_mtu)
		return set_error(EINVAL, "%s: mtu=%u exceeds the port's MTU of %u", name, mtu,
				 port_mtu);
	if (pool_mtu < (int)RTE_MAX(mtu, POOL_MTU_MIN))
		return set_error(EINVAL,
				 "%s: the mbufs of pool=%s fit an MTU of %d, below the required %u",
				 name, pool, pool_mtu, RTE_MAX(mtu, POOL_MTU_MIN));
	port->base.mtu = mtu ? mtu : RTE_MIN((uint32_t)pool_mtu, port_mtu);
	port->base.queue_count = RTE_MIN(info.nb_rx_queues, info.nb_tx_queues);
	port->rx_queue_count = info.nb_rx_queues;
	return 0;
}

struct rte_flow *ethdev_create_flow(uint16_t port_id, bool is_v4, uint8_t slot, uint16_t queue)
{
	/* NICs match 16-bit words, so mask the byte before the slot. */
	static const uint8_t slot_mask[] = { 0, UINT8_MAX };
	const uint8_t slot_pattern[] = { 0, slot };
	const struct rte_flow_item_udp udp_spec = { .hdr.dst_port = RTE_BE16(ROCE_UDP_PORT) };
	const struct rte_flow_item_udp udp_mask = { .hdr.dst_port = UINT16_MAX };
	const struct rte_flow_item_raw raw_spec = { .relative = 1,
						    .offset = BTH_SLOT_OFFSET - 1,
						    .length = sizeof(slot_pattern),
						    .pattern = slot_pattern };
	struct rte_flow_item_raw raw_mask = rte_flow_item_raw_mask;
	const struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = is_v4 ? RTE_FLOW_ITEM_TYPE_IPV4 : RTE_FLOW_ITEM_TYPE_IPV6 },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp_spec, .mask = &udp_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_RAW, .spec = &raw_spec, .mask = &raw_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action_queue destination = { .index = queue };
	const struct rte_flow_action actions[] = {
		{ .type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &destination },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	const struct rte_flow_attr attributes = { .ingress = 1 };
	struct rte_flow_error error;

	raw_mask.pattern = slot_mask;
	if (rte_flow_validate(port_id, &attributes, pattern, actions, &error) < 0)
		return nullptr;
	return rte_flow_create(port_id, &attributes, pattern, actions, &error);
}
