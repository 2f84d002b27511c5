/* SPDX-License-Identifier: BSD-3-Clause */
/* Initialization and shutdown of a virtio-net device. Compare vp_modern_probe() in Linux's
 * virtio/virtio_pci_modern_dev.c. */
#include "virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_net.h>
#include <linux/virtio_pci.h>

#include <rte_io.h>

#include "clock.h"
#include "error.h"

constexpr uint64_t SUPPORTED_FEATURES = BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_F_ACCESS_PLATFORM) |
					BIT(VIRTIO_F_RING_PACKED) | BIT(VIRTIO_NET_F_MAC) |
					BIT(VIRTIO_NET_F_STATUS) | BIT(VIRTIO_NET_F_SPEED_DUPLEX) |
					BIT(VIRTIO_NET_F_CTRL_VQ) | BIT(VIRTIO_NET_F_CTRL_RX) |
					BIT(VIRTIO_NET_F_MQ) | BIT(VIRTIO_F_ORDER_PLATFORM);

constexpr uint32_t DEVICE_TIMEOUT_MS = 2000;
constexpr int CAPABILITIES_MAX = 48; /* as many as fit; bounds a capability list that has a loop */
constexpr int CONTROL_RING_SIZE = 2;

struct mmio_region {
	uint8_t *addr;
	uint32_t len;
};

struct virtio_nic {
	struct nic nic;
	struct mmio_region common;
	struct mmio_region notify;
	struct mmio_region config;
	uint32_t notify_stride;
	uint64_t features;
	struct ring control;
};

static struct virtio_nic *to_virtio_nic(struct nic *nic)
{
	return container_of(nic, struct virtio_nic, nic);
}

static bool virtio_has_feature(const struct virtio_nic *dev, unsigned int feature)
{
	return dev->features & BIT(feature);
}

static uint16_t virtio_read_common16(const struct virtio_nic *dev, size_t offset)
{
	return rte_le_to_cpu_16(rte_read16(dev->common.addr + offset));
}

static void virtio_write_common16(const struct virtio_nic *dev, size_t offset, uint16_t value)
{
	rte_write16(rte_cpu_to_le_16(value), dev->common.addr + offset);
}

static void virtio_write_common32(const struct virtio_nic *dev, size_t offset, uint64_t value)
{
	rte_write32(rte_cpu_to_le_32((uint32_t)value), dev->common.addr + offset);
}

static void virtio_write_common64(const struct virtio_nic *dev, size_t offset, uint64_t value)
{
	virtio_write_common32(dev, offset, value);
	virtio_write_common32(dev, offset + 4, value >> 32);
}

static uint8_t virtio_get_status(const struct virtio_nic *dev)
{
	return rte_read8(dev->common.addr + VIRTIO_PCI_COMMON_STATUS);
}

static void virtio_add_status(const struct virtio_nic *dev, uint8_t bits)
{
	rte_write8(virtio_get_status(dev) | bits, dev->common.addr + VIRTIO_PCI_COMMON_STATUS);
}

/* Each field is read at its own width. A field beyond the end of the region reads as 0. */
static uint32_t virtio_read_config(const struct virtio_nic *dev, size_t offset, size_t len)
{
	if (offset + len > dev->config.len)
		return 0;
	if (len == 1)
		return rte_read8(dev->config.addr + offset);
	if (len == 2)
		return rte_le_to_cpu_16(rte_read16(dev->config.addr + offset));
	return rte_le_to_cpu_32(rte_read32(dev->config.addr + offset));
}

#define VIRTIO_READ_CONFIG(dev, field)                                                             \
	virtio_read_config(dev, offsetof(struct virtio_net_config, field),                         \
			   RTE_SIZEOF_FIELD(struct virtio_net_config, field))

static int virtio_map_capability(struct virtio_nic *dev, unsigned int cap)
{
	struct vfio *vfio = &dev->nic.vfio;
	struct mmio_region *regions[] = { [VIRTIO_PCI_CAP_COMMON_CFG] = &dev->common,
					  [VIRTIO_PCI_CAP_NOTIFY_CFG] = &dev->notify,
					  [VIRTIO_PCI_CAP_DEVICE_CFG] = &dev->config };
	uint32_t type = vfio_config_read(vfio, cap + VIRTIO_PCI_CAP_CFG_TYPE, 1);
	uint32_t bar = vfio_config_read(vfio, cap + VIRTIO_PCI_CAP_BAR, 1);
	struct mmio_region *region = type < RTE_DIM(regions) ? regions[type] : nullptr;

	/* A device may offer a capability type twice, the preferred one first. Only memory BARs are
	 * usable. */
	if (!region || region->addr || bar >= PCI_STD_NUM_BARS ||
	    (vfio_config_read(vfio, PCI_BASE_ADDRESS_0 + 4 * bar, 4) & PCI_BASE_ADDRESS_SPACE_IO))
		return 0;
	if (region == &dev->notify)
		dev->notify_stride = vfio_config_read(vfio, cap + VIRTIO_PCI_NOTIFY_CAP_MULT, 4);
	region->len = vfio_config_read(vfio, cap + VIRTIO_PCI_CAP_LENGTH, 4);
	return vfio_map_bar(vfio, bar, vfio_config_read(vfio, cap + VIRTIO_PCI_CAP_OFFSET, 4),
			    region->len, &region->addr);
}

static bool virtio_is_mapped(const struct virtio_nic *dev)
{
	return dev->common.addr && dev->common.len >= VIRTIO_PCI_COMMON_Q_USEDHI + 4;
}

static int virtio_map_capabilities(struct virtio_nic *dev)
{
	const struct vfio *vfio = &dev->nic.vfio;
	unsigned int cap = vfio_config_read(vfio, PCI_CAPABILITY_LIST, 1) & 0xfc;

	for (int i = 0; cap && i < CAPABILITIES_MAX; i++) {
		bool is_virtio =
			vfio_config_read(vfio, cap + PCI_CAP_LIST_ID, 1) == PCI_CAP_ID_VNDR;
		int ret = is_virtio ? virtio_map_capability(dev, cap) : 0;

		if (ret < 0)
			return ret;
		cap = vfio_config_read(vfio, cap + PCI_CAP_LIST_NEXT, 1) & 0xfc;
	}
	if (!virtio_is_mapped(dev) || !dev->notify.addr)
		return set_error(ENOTSUP,
				 "%s is a legacy virtio device; in QEMU, give it "
				 "disable-legacy=on,iommu_platform=on",
				 dev->nic.pci.address);
	return 0;
}

static bool virtio_reset_device(const struct virtio_nic *dev)
{
	struct poll_timeout timeout = poll_timeout_start(DEVICE_TIMEOUT_MS);

	rte_write8(0, dev->common.addr + VIRTIO_PCI_COMMON_STATUS);
	while (virtio_get_status(dev) != 0 && poll_timeout_sleep(&timeout))
		;
	return virtio_get_status(dev) == 0;
}

static uint64_t virtio_get_device_features(const struct virtio_nic *dev)
{
	uint64_t features = 0;

	for (unsigned int half = 0; half < 2; half++) {
		uint64_t bits;

		virtio_write_common32(dev, VIRTIO_PCI_COMMON_DFSELECT, half);
		bits = rte_le_to_cpu_32(rte_read32(dev->common.addr + VIRTIO_PCI_COMMON_DF));
		features |= bits << (32 * half);
	}
	return features;
}

static int virtio_negotiate_features(struct virtio_nic *dev, uint32_t mtu)
{
	struct nic *nic = &dev->nic;
	struct nic_limits limits = { .mtu = UINT32_MAX, .queues = 1, .msix = true };
	uint64_t offered = virtio_get_device_features(dev);
	int ret;

	dev->features = offered & SUPPORTED_FEATURES;
	/* Without these features the device treats IOVAs as physical addresses, and overwrites
	 * kernel memory. */
	if (!virtio_has_feature(dev, VIRTIO_F_ACCESS_PLATFORM) ||
	    !virtio_has_feature(dev, VIRTIO_F_VERSION_1))
		return set_error(ENOTSUP,
				 "%s bypasses the IOMMU; in QEMU, give it "
				 "disable-legacy=on,iommu_platform=on",
				 nic->pci.address);
	if (!virtio_has_feature(dev, VIRTIO_NET_F_CTRL_VQ))
		dev->features &= ~(BIT(VIRTIO_NET_F_CTRL_RX) | BIT(VIRTIO_NET_F_MQ));
	if (virtio_has_feature(dev, VIRTIO_NET_F_MQ))
		limits.queues = RTE_MAX(VIRTIO_READ_CONFIG(dev, max_virtqueue_pairs), 1U);
	if (offered & BIT(VIRTIO_NET_F_MTU))
		limits.mtu = VIRTIO_READ_CONFIG(dev, mtu);
	dev->control.number = 2 * limits.queues;
	nic_set_generation(nic, virtio_has_feature(dev, VIRTIO_F_RING_PACKED)
					? &generation_virtio_packed
					: &generation_virtio_split);
	ret = nic_alloc_rings(nic, mtu, limits);
	if (ret < 0)
		return ret;
	/* Accepting VIRTIO_NET_F_MTU requires receive buffers of the device's MTU. */
	if (limits.mtu <= nic->buffer_bytes - FRAME_OVERHEAD - NIC_BUFFER_SLACK)
		dev->features |= BIT(VIRTIO_NET_F_MTU);

	for (unsigned int half = 0; half < 2; half++) {
		virtio_write_common32(dev, VIRTIO_PCI_COMMON_GFSELECT, half);
		virtio_write_common32(dev, VIRTIO_PCI_COMMON_GF, dev->features >> (32 * half));
	}
	virtio_add_status(dev, VIRTIO_CONFIG_S_FEATURES_OK);
	if (!(virtio_get_status(dev) & VIRTIO_CONFIG_S_FEATURES_OK))
		return set_error(ENOTSUP, "%s rejects the features 0x%llx", nic->pci.address,
				 (unsigned long long)dev->features);
	return 0;
}

static int virtio_enable_ring(struct virtio_nic *dev, struct ring *ring, uint16_t vector)
{
	uint64_t doorbell;
	uint16_t size;

	virtio_write_common16(dev, VIRTIO_PCI_COMMON_Q_SELECT, ring->number);
	size = virtio_read_common16(dev, VIRTIO_PCI_COMMON_Q_SIZE);
	doorbell =
		(uint64_t)virtio_read_common16(dev, VIRTIO_PCI_COMMON_Q_NOFF) * dev->notify_stride;
	virtio_write_common16(dev, VIRTIO_PCI_COMMON_Q_MSIX, vector);
	if (size < CONTROL_RING_SIZE || doorbell + 2 > dev->notify.len ||
	    virtio_read_common16(dev, VIRTIO_PCI_COMMON_Q_MSIX) != vector)
		return set_error(
			EIO, "%s: virtqueue %u has an invalid size, notify offset or MSI-X vector",
			dev->nic.pci.address, ring->number);
	while (ring->size > size)
		ring->size /= 2;
	ring->doorbell = dev->notify.addr + doorbell;
	vring_set_interrupts(&dev->nic, ring, false);
	virtio_write_common16(dev, VIRTIO_PCI_COMMON_Q_SIZE, ring->size);
	virtio_write_common64(dev, VIRTIO_PCI_COMMON_Q_DESCLO, ring->memory.iova);
	virtio_write_common64(dev, VIRTIO_PCI_COMMON_Q_AVAILLO,
			      ring->memory.iova + VRING_DRIVER_AREA);
	virtio_write_common64(dev, VIRTIO_PCI_COMMON_Q_USEDLO,
			      ring->memory.iova + VRING_DEVICE_AREA);
	virtio_write_common16(dev, VIRTIO_PCI_COMMON_Q_ENABLE, 1);
	return 0;
}

static int virtio_enable_rings(struct virtio_nic *dev)
{
	struct nic *nic = &dev->nic;
	int ret;

	for (uint16_t i = 0; i < nic->port.queue_count; i++) {
		struct nic_queue *queue = &nic->queues[i];
		uint16_t vector = queue->port.fd < 0 ? VIRTIO_MSI_NO_VECTOR : i;

		ret = virtio_enable_ring(dev, &queue->rx, vector);
		if (ret == 0)
			ret = virtio_enable_ring(dev, &queue->tx, VIRTIO_MSI_NO_VECTOR);
		if (ret < 0)
			return ret;
	}
	if (!virtio_has_feature(dev, VIRTIO_NET_F_CTRL_VQ))
		return 0;
	dev->control.memory = dma_slice(nic->ring_memory,
					(size_t)2 * nic->port.queue_count * RING_BYTES, RING_BYTES);
	dev->control.size = CONTROL_RING_SIZE;
	return virtio_enable_ring(dev, &dev->control, VIRTIO_MSI_NO_VECTOR);
}

/* Every command that the driver sends has one argument, of `len` (1 or 2) bytes. */
static int virtio_send_command(struct virtio_nic *dev, uint8_t group, uint8_t code,
			       uint16_t argument, size_t len)
{
	const uint8_t bytes[] = { group, code, (uint8_t)argument, (uint8_t)(argument >> 8) };
	struct dma request = dma_slice(dev->control.memory, VRING_COMMAND_AREA, 2 + len);
	struct dma reply = dma_slice(dev->control.memory, VRING_COMMAND_AREA + sizeof(bytes), 1);
	struct poll_timeout timeout = poll_timeout_start(DEVICE_TIMEOUT_MS);

	/* After a time-out the device may still own the ring. */
	if (vring_is_command_done(&dev->nic, &dev->control)) {
		memcpy(request.addr, bytes, request.len);
		*reply.addr = VIRTIO_NET_ERR;
		vring_post_command(&dev->nic, &dev->control, request, reply);
		while (!vring_is_command_done(&dev->nic, &dev->control) &&
		       poll_timeout_sleep(&timeout))
			;
		if (vring_is_command_done(&dev->nic, &dev->control) && *reply.addr == VIRTIO_NET_OK)
			return 0;
	}
	return set_error(EIO, "%s: control command %u.%u failed or timed out", dev->nic.pci.address,
			 group, code);
}

static int virtio_configure_rss(struct nic *nic, uint16_t count)
{
	return virtio_send_command(to_virtio_nic(nic), VIRTIO_NET_CTRL_MQ,
				   VIRTIO_NET_CTRL_MQ_VQ_PAIRS_SET, count, 2);
}

static int virtio_set_promiscuous(struct nic *nic, bool on)
{
	if (virtio_has_feature(to_virtio_nic(nic), VIRTIO_NET_F_CTRL_RX))
		return virtio_send_command(to_virtio_nic(nic), VIRTIO_NET_CTRL_RX,
					   VIRTIO_NET_CTRL_RX_PROMISC, on, 1);
	return on ? set_error(ENOTSUP,
			      "%s lacks VIRTIO_NET_F_CTRL_RX, which promiscuous mode needs",
			      nic->pci.address)
		  : 0;
}

static int virtio_init_mac_address(struct virtio_nic *dev)
{
	uint8_t *mac = dev->nic.port.mac;
	int ret;

	/* The device's filter does not know a random MAC address, so the device stays promiscuous.
	 */
	if (!virtio_has_feature(dev, VIRTIO_NET_F_MAC)) {
		arc4random_buf(mac, ETH_ALEN);
		mac[0] = 0x02;
		dev->features &= ~BIT(VIRTIO_NET_F_CTRL_RX);
		return 0;
	}
	for (size_t i = 0; i < ETH_ALEN; i++)
		mac[i] = (uint8_t)virtio_read_config(
			dev, offsetof(struct virtio_net_config, mac) + i, 1);
	if (!virtio_has_feature(dev, VIRTIO_NET_F_CTRL_RX))
		return 0;
	ret = virtio_send_command(dev, VIRTIO_NET_CTRL_RX, VIRTIO_NET_CTRL_RX_ALLMULTI, true, 1);
	return ret < 0 ? ret : virtio_set_promiscuous(&dev->nic, false);
}

static int virtio_start(struct nic *nic, uint32_t mtu)
{
	struct virtio_nic *dev = to_virtio_nic(nic);
	int ret = virtio_map_capabilities(dev);

	if (ret < 0)
		return ret;
	if (!virtio_reset_device(dev))
		return set_error(ETIMEDOUT, "%s: the reset timed out after %u ms", nic->pci.address,
				 DEVICE_TIMEOUT_MS);
	virtio_add_status(dev, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	virtio_add_status(dev, VIRTIO_CONFIG_S_DRIVER);
	ret = virtio_negotiate_features(dev, mtu);
	if (ret == 0)
		ret = vfio_set_bus_master(&nic->vfio, true);
	if (ret == 0)
		ret = virtio_enable_rings(dev);
	if (ret < 0)
		return ret;
	virtio_add_status(dev, VIRTIO_CONFIG_S_DRIVER_OK);
	return virtio_init_mac_address(dev);
}

static void virtio_get_state(struct nic *nic, struct port_state *state)
{
	const struct virtio_nic *dev = to_virtio_nic(nic);
	uint32_t speed = virtio_has_feature(dev, VIRTIO_NET_F_SPEED_DUPLEX)
				 ? VIRTIO_READ_CONFIG(dev, speed)
				 : 0;

	/* A device that has left the bus reads as all ones, and so as in need of a reset. */
	state->up = !(virtio_get_status(dev) & VIRTIO_CONFIG_S_NEEDS_RESET) &&
		    (!virtio_has_feature(dev, VIRTIO_NET_F_STATUS) ||
		     (VIRTIO_READ_CONFIG(dev, status) & VIRTIO_NET_S_LINK_UP));
	state->speed_mbps = state->up && speed <= INT32_MAX ? speed : 0;
}

static void virtio_stop(struct nic *nic)
{
	if (virtio_is_mapped(to_virtio_nic(nic)))
		virtio_reset_device(to_virtio_nic(nic));
}

const struct nic_ops virtio_nic_ops = {
	.nic_bytes = sizeof(struct virtio_nic),
	.start = virtio_start,
	.configure_rss = virtio_configure_rss,
	.get_state = virtio_get_state,
	.set_promiscuous = virtio_set_promiscuous,
	.stop = virtio_stop,
};
