/* SPDX-License-Identifier: BSD-3-Clause */
#include <rdmanic_dpdk.h>
#include <stdio.h>

#include <rte_ether.h>
#include <rte_mempool.h>

#include "cancel.h"
#include "device.h"
#include "error.h"
#include "ether.h"

int rdmanic_dev_open_port(uint16_t port_id, const struct rte_mempool *pool, const char *options,
			  struct rdmanic_dev **dev)
{
	char spec[SPEC_BYTES];

	if (!pool)
		return set_error(
			EINVAL,
			"rdmanic_dev_open_port: pool is NULL; port_id %u needs an mbuf pool for Tx",
			port_id);
	if (snprintf(spec, sizeof(spec), "port=%u,pool=%s%s%s", port_id, pool->name,
		     options && options[0] ? "," : "", options ? options : "") >= (int)sizeof(spec))
		return set_error(
			E2BIG, "rdmanic_dev_open_port: options makes the SPEC exceed %d characters",
			SPEC_BYTES - 1);
	return rdmanic_dev_open(spec, dev);
}

static int dpdk_require_ethernet(const struct rdmanic_dev *dev, const char *call)
{
	if (!ether_port_get_lower(dev->port))
		return set_error(ENOTSUP,
				 "%s: %s has no Ethernet frames; use a port= or pci= device", call,
				 dev->port->name);
	return 0;
}

int rdmanic_dev_receive_frames(struct rdmanic_dev *dev, rdmanic_other_frame_fn *receive, void *arg)
{
	int ret = dpdk_require_ethernet(dev, __func__);

	if (ret == 0)
		ether_port_set_host(dev->port, receive, arg);
	return ret;
}

int rdmanic_dev_send_frame(struct rdmanic_dev *dev, const void *frame, uint32_t length)
{
	const struct frame tx_frame = { .data = (uint8_t *)frame, .len = length };
	uint32_t max_length = dev->port->mtu + RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
	int ret = dpdk_require_ethernet(dev, __func__);

	if (ret < 0)
		return ret;
	if (length < RTE_ETHER_HDR_LEN || length > max_length)
		return set_error(EMSGSIZE,
				 "rdmanic_dev_send_frame: length %u is outside the range of %s, %d "
				 "to %u bytes",
				 length, dev->port->name, RTE_ETHER_HDR_LEN, max_length);
	return ether_port_send(dev->port, &tx_frame, 1) ? 0 : -EAGAIN;
}

int rdmanic_dev_set_promiscuous(struct rdmanic_dev *dev, bool on)
{
	int ret;

	if (!dev->port->ops->set_promiscuous)
		return set_error(ENOTSUP, "rdmanic_dev_set_promiscuous: %s has no promiscuous mode",
				 dev->port->name);
	pthread_mutex_lock(&dev->lock);
	ret = dev->port->ops->set_promiscuous(dev->port, on);
	pthread_mutex_unlock(&dev->lock);
	return ret;
}

void rdmanic_dev_detach_port(struct rdmanic_dev *dev)
{
	CANCEL_DISABLED();
	struct port *nic = ether_port_get_lower(dev->port);

	if (!nic || !nic->ops->detach || !shm_is_owner_process(dev->shm))
		return;
	pthread_mutex_lock(&dev->lock);
	nic->ops->detach(nic);
	pthread_mutex_unlock(&dev->lock);
}

uint32_t rdmanic_dev_max_mtu(const struct rdmanic_dev *dev)
{
	const struct port *nic = ether_port_get_lower(dev->port);

	return nic ? RTE_MAX(nic->mtu, nic->max_mtu) : 0;
}

uint16_t rdmanic_dev_send_frames(struct rdmanic_dev *dev, const struct iovec *frames, uint16_t n)
{
	struct frame burst[PORT_BURST];
	uint16_t sent = 0, count = PORT_BURST;

	if (!ether_port_get_lower(dev->port))
		return 0;
	while (sent < n && count == PORT_BURST) {
		count = RTE_MIN(n - sent, PORT_BURST);
		for (uint16_t i = 0; i < count; i++) {
			burst[i].data = frames[sent + i].iov_base;
			burst[i].len = RTE_MIN(frames[sent + i].iov_len, UINT32_MAX);
		}
		count = ether_port_send(dev->port, burst, count);
		sent += count;
	}
	return sent;
}
