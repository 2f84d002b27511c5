/* SPDX-License-Identifier: BSD-3-Clause */
/* virtio-net, version 1 and later, on PCI. */
#pragma once

#include "nic.h"

constexpr int VIRTIO_HEADER_BYTES = 12; /* before each frame */

/* Where a ring's memory holds the areas that follow its descriptors. */
constexpr int VRING_DRIVER_AREA = RING_SIZE_MAX * sizeof(struct descriptor);
/* Offset so that no used entry spans two pages: QEMU behind an IOMMU loses half of it. */
constexpr int VRING_DEVICE_AREA = VRING_DRIVER_AREA + 2048 + 4;
constexpr int VRING_COMMAND_AREA = VRING_DEVICE_AREA + 5120;

struct split_driver_area {
	rte_le16_t flags;
	rte_le16_t index;
	rte_le16_t ids[RING_SIZE_MAX];
};

struct split_device_area {
	rte_le16_t flags;
	rte_le16_t index;
	struct {
		rte_le32_t id;
		rte_le32_t len;
	} used[RING_SIZE_MAX];
};

/* Both areas of a packed ring. */
struct packed_event_area {
	rte_le16_t position;
	rte_le16_t flags;
};

/* Asks the device to raise an interrupt when it uses a buffer, or not to. */
void vring_set_interrupts(const struct nic *nic, const struct ring *ring, bool on);

/* The control ring holds one command at a time: what the device reads, then what it writes. */
void vring_post_command(const struct nic *nic, struct ring *ring, struct dma request,
			struct dma reply);
bool vring_is_command_done(const struct nic *nic, struct ring *ring);

extern const struct nic_ops virtio_nic_ops;
extern const struct ring_format virtio_split_format;
extern const struct ring_format virtio_packed_format;
