/* SPDX-License-Identifier: BSD-3-Clause */
/* The `port` driver: any DPDK port, through the public ethdev API. Lookup, locking and port_ops. */
#include "ethdev.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_dev.h>
#include <rte_pci.h>

#include "cancel.h"
#include "dpdk_resources.h"
#include "eal.h"
#include "error.h"
#include "ethdev_syntax.h"
#include "fork.h"
#include "netdev.h"
#include "random_id.h"
#include "shm_reservation.h"
#include "text.h"

/* The ethdev control API is not thread-safe. */
static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;

static int ethdev_set_busy_error(const char *target, pid_t holder)
{
	char command[32] = "";
	char path[32];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/comm", holder);
	file = fopen(path, "re");
	if (!file)
		return set_error(EBUSY,
				 "port=%s is in use by a process that is not visible in /proc",
				 target);
	/* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): control path only */
	if (!fgets(command, sizeof(command), file))
		command[0] = '\0';
	fclose(file);
	return set_error(
		EBUSY,
		"port=%s is in use by process %d (%s); stop that process, or share a udp= device",
		target, holder, text_trim(command));
}

static int ethdev_lock_port(struct ethdev_port *port, const char *target, const char *identity)
{
	char name[sizeof(port->base.name)];
	pid_t holder;
	int ret;

	snprintf(name, sizeof(name), "port=%.60s", identity);
	ret = shm_reserve_name(name, random_get_id(), &port->reservation_fd, &holder);
	return ret == -EADDRINUSE ? ethdev_set_busy_error(target, holder) : ret;
}

static int ethdev_set_not_found_error(const char *target)
{
	char names[256] = "";
	uint16_t port_id;

	RTE_ETH_FOREACH_DEV(port_id)
	{
		char name[RTE_ETH_NAME_MAX_LEN];
		size_t len = strlen(names);

		if (rte_eth_dev_get_name_by_port(port_id, name) == 0)
			snprintf(names + len, sizeof(names) - len, " %s", name);
	}
	return set_error(
		ENODEV,
		"port=%s: DPDK has no such port%s; its ports are:%s. Bind a PCI device to "
		"vfio-pci, or create a virtual device: --eal '--vdev net_af_packet0,iface=eth0'",
		target, eal_get_log_buffer(), names[0] ? names : " none");
}

static int ethdev_find_port(const char *target, uint16_t *port_id)
{
	uint64_t number;

	if (text_parse_number("port", target, 0, RTE_MAX_ETHPORTS - 1, &number) == 0) {
		*port_id = (uint16_t)number;
		return rte_eth_dev_is_valid_port(*port_id) ? 0 : ethdev_set_not_found_error(target);
	}
	if (rte_eth_dev_get_port_by_name(target, port_id) == 0 ||
	    (rte_dev_probe(target) == 0 && rte_eth_dev_get_port_by_name(target, port_id) == 0))
		return 0;
	if (!rte_eal_has_pci() && strchr(target, ':'))
		return set_error(ENODEV,
				 "port=%s: EAL was initialized with --no-pci; open this port "
				 "first, or pass --eal '-a %s'",
				 target, target);
	return ethdev_set_not_found_error(target);
}

static int ethdev_query_identity(struct ethdev_port *ethdev, const char *target)
{
	struct port *port = &ethdev->base;
	char name[RTE_ETH_NAME_MAX_LEN];
	struct rte_eth_dev_info info;
	struct rte_ether_addr mac = { 0 };
	struct rte_pci_addr pci;
	int ret = rte_eth_dev_info_get(ethdev->port_id, &info);

	if (ret == 0)
		ret = rte_eth_dev_get_name_by_port(ethdev->port_id, name);
	if (ret == 0)
		ret = rte_eth_macaddr_get(ethdev->port_id, &mac);
	if (ret < 0)
		return set_error(-ret, "port=%s: cannot query the ethdev: %s", target,
				 rte_strerror(-ret));
	if (!rte_is_valid_assigned_ether_addr(&mac))
		return set_error(EINVAL, "port=%s has no valid unicast MAC address", target);
	memcpy(port->mac, &mac, sizeof(port->mac));
	snprintf(port->generation, sizeof(port->generation), "%s", info.driver_name);
	if (info.if_index)
		if_indextoname(info.if_index, port->netdev);
	/*
	 * Virtual ports of different processes can have the same name, so the MAC is part of the
	 * device name.
	 */
	ethdev->is_virtual = rte_pci_addr_parse(name, &pci) != 0;
	if (!ethdev->is_virtual)
		snprintf(port->name, sizeof(port->name), "port=%s", name);
	else
		snprintf(port->name, sizeof(port->name), "port=%s@" RTE_ETHER_ADDR_PRT_FMT, name,
			 RTE_ETHER_ADDR_BYTES(&mac));
	return 0;
}

static int ethdev_acquire_port(struct ethdev_port *port, const struct spec *spec, uint32_t mtu)
{
	const char *pool = spec_get(spec, "pool");
	const char *target = spec->target;
	char address[PCI_PRI_STR_SIZE];
	struct rte_pci_addr pci;
	bool is_pci = rte_pci_addr_parse(target, &pci) == 0;
	int ret = 0;

	if (!target[0])
		return set_error(EINVAL, "port=: the target is empty; give a PCI address, an "
					 "ethdev name or a port id");
	/* Lock before probing, since DPDK reports a busy device as absent. */
	if (is_pci) {
		rte_pci_device_name(&pci, address, sizeof(address));
		target = address;
		ret = ethdev_lock_port(port, target, target);
	}
	/* The application that owns a pool has set up its ports. */
	if (ret == 0 && !(pool && eal_is_running()))
		ret = eal_start(is_pci ? target : nullptr);
	if (ret == 0)
		ret = ethdev_find_port(target, &port->port_id);
	if (ret == 0)
		ret = ethdev_query_identity(port, target);
	if (ret == 0 && !is_pci)
		ret = ethdev_lock_port(port, target,
				       port->base.netdev[0] ? port->base.netdev
							    : port->base.name + strlen("port="));
	if (ret < 0)
		return ret;
	return pool ? ethdev_attach(port, pool, mtu) : ethdev_start(port, spec, mtu);
}

static void ethdev_get_state(struct port *port, struct port_state *state)
{
	CANCEL_DISABLED();
	struct rte_eth_link status;
	uint32_t mtu;

	*state = (struct port_state){ 0 };
	if (ethdev_is_detached(to_ethdev_port(port)))
		return;
	/* af_packet and af_xdp always report link up at 10 Gb/s, so query their interface. */
	if (port->netdev[0] && netdev_query(port->netdev, state, &mtu) == 0)
		return;
	if (rte_eth_link_get_nowait(to_ethdev_port(port)->port_id, &status) < 0)
		return;
	state->up = status.link_status == RTE_ETH_LINK_UP;
	if (status.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN)
		state->speed_mbps = status.link_speed;
}

static int ethdev_set_promiscuous(struct port *port, bool on)
{
	CANCEL_DISABLED();
	uint16_t port_id = to_ethdev_port(port)->port_id;
	int ret = -ENODEV;

	if (!ethdev_is_detached(to_ethdev_port(port)))
		ret = on ? rte_eth_promiscuous_enable(port_id)
			 : rte_eth_promiscuous_disable(port_id);
	return ret < 0 ? set_error(-ret, "%s: cannot change promiscuous mode: %s", port->name,
				   rte_strerror(-ret))
		       : 0;
}

static void ethdev_get_statistics(struct port *port, port_number_fn *report, void *arg)
{
	CANCEL_DISABLED();
	struct rte_eth_stats stats;

	if (ethdev_is_detached(to_ethdev_port(port)) ||
	    rte_eth_stats_get(to_ethdev_port(port)->port_id, &stats) < 0)
		return;
	report(arg, "port_rx_frames", stats.ipackets);
	report(arg, "port_rx_bytes", stats.ibytes);
	report(arg, "port_rx_missed", stats.imissed);
	report(arg, "port_rx_errors", stats.ierrors);
	report(arg, "port_rx_no_mbuf", stats.rx_nombuf);
	report(arg, "port_tx_frames", stats.opackets);
	report(arg, "port_tx_bytes", stats.obytes);
	report(arg, "port_tx_errors", stats.oerrors);
}

/* Stops the ethdev without closing it, so that it can be reopened. Needs `ports_lock`. */
static void ethdev_release_port(struct ethdev_port *port)
{
	if (port->intr_lock)
		pthread_rwlock_rdlock(port->intr_lock);
	if (port->started)
		rte_eth_dev_stop(port->port_id);
	if (port->intr_lock) {
		pthread_rwlock_unlock(port->intr_lock);
		eal_put_intr_lock();
	}
	fork_close_fd(&port->reservation_fd);
}

static void ethdev_detach(struct port *base)
{
	if (ethdev_is_detached(to_ethdev_port(base)))
		return;
	pthread_mutex_lock(&ports_lock);
	dpdk_resources_begin_tracking();
	ethdev_release_port(to_ethdev_port(base));
	dpdk_resources_end_tracking(-1);
	pthread_mutex_unlock(&ports_lock);
}

static void ethdev_close(struct port *base)
{
	ethdev_detach(base);
	free(to_ethdev_port(base));
}

static const struct port_ops ethdev_ops = {
	.queue_open = ethdev_queue_open,
	.get_state = ethdev_get_state,
	.set_promiscuous = ethdev_set_promiscuous,
	.get_statistics = ethdev_get_statistics,
	.detach = ethdev_detach,
	.close = ethdev_close,
};

static int ethdev_open(const struct spec *spec, uint32_t mtu, struct port **out)
{
	struct ethdev_port *port;
	int ret;

	if (dpdk_resources_are_released())
		return set_error(
			EPERM,
			"port=%s: this process was forked while a port= device was open, and "
			"DPDK cannot be initialized again; call fork() first, or exec()",
			spec->target);
	port = aligned_alloc(RTE_CACHE_LINE_SIZE, sizeof(*port));
	if (!port)
		return set_error_no_memory("a device");
	*port = (struct ethdev_port){
		.base = { .ops = &ethdev_ops, .kind = PORT_ETHERNET, .operations_can_block = true },
		.reservation_fd = -1
	};
	pthread_mutex_lock(&ports_lock);
	eal_get_log_buffer(); /* discards earlier messages */
	dpdk_resources_begin_tracking();
	ret = ethdev_acquire_port(port, spec, mtu);
	if (ret < 0) {
		ethdev_release_port(port);
		free(port);
	} else {
		*out = &port->base;
	}
	dpdk_resources_end_tracking(ret < 0 ? 0 : 1);
	pthread_mutex_unlock(&ports_lock);
	return ret;
}

/* Lists nothing unless EAL is running. */
static void ethdev_list(port_text_fn *report, void *arg)
{
	uint16_t port_id;

	if (!eal_is_running() || dpdk_resources_are_released())
		return;
	RTE_ETH_FOREACH_DEV(port_id)
	{
		char spec[sizeof("port=") + RTE_ETH_NAME_MAX_LEN] = "port=";
		struct rte_eth_dev_info info;

		if (rte_eth_dev_get_name_by_port(port_id, spec + strlen(spec)) == 0 &&
		    rte_eth_dev_info_get(port_id, &info) == 0)
			report(arg, spec, info.driver_name);
	}
}

static struct port_driver ethdev_driver = {
	ETHDEV_DRIVER_SYNTAX,
	.open = ethdev_open,
	.list = ethdev_list,
};

PORT_REGISTER_DRIVER(ethdev_driver)
