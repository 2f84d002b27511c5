/* SPDX-License-Identifier: BSD-3-Clause */
/* One PCI function behind a type 1 IOMMU: its registers, memory for DMA, and interrupts. */
#pragma once

#include <linux/pci_regs.h>
#include <sys/types.h>

#include "pci.h"

constexpr int VFIO_VECTORS = 16;
constexpr int VFIO_DMA_REGIONS = VFIO_VECTORS + 1;

/* Memory that is mapped for both the process and the device. */
struct dma {
	uint8_t *addr;
	uint64_t iova;
	size_t len;
};

static inline struct dma dma_slice(struct dma whole, size_t offset, size_t len)
{
	struct dma slice = { whole.addr + offset, whole.iova + offset, len };

	return slice;
}

struct vfio {
	const char *name;
	pid_t owner;
	int container;
	int group;
	int device;
	uint64_t config_offset;
	struct {
		uint8_t *addr;
		size_t len;
	} bars[PCI_STD_NUM_BARS];
	struct dma regions[VFIO_DMA_REGIONS];
	unsigned int region_count;
	uint64_t next_iova;
	int vectors[VFIO_VECTORS]; /* an eventfd each */
	unsigned int vector_count;
	bool intx;
};

/* Those that return int return 0 or a negative errno. Call vfio_close() even if vfio_open() fails.
 */
[[nodiscard]] int vfio_open(struct vfio *vfio, const struct pci_device *device);
void vfio_close(struct vfio *vfio);

/* False in a forked child, which has neither the descriptors nor the mappings. */
bool vfio_is_owner_process(const struct vfio *vfio);

/* Up to four bytes of configuration space; all ones if the device does not answer. */
uint32_t vfio_config_read(const struct vfio *vfio, unsigned int offset, size_t len);
int vfio_set_bus_master(const struct vfio *vfio, bool on);

/* Points `*addr` at `len` bytes of a memory BAR. */
[[nodiscard]] int vfio_map_bar(struct vfio *vfio, unsigned int bar, size_t offset, size_t len,
			       uint8_t **addr);

/* Writes to the device's first I/O BAR. */
[[nodiscard]] int vfio_port_write(const struct vfio *vfio, unsigned int offset, uint32_t value);

/* Zeroed memory, below 4 GiB as the device sees it. */
[[nodiscard]] int vfio_dma_alloc(struct vfio *vfio, size_t len, struct dma *dma);

/* Fills `vectors` with up to `max_count` eventfds. The device may have no vectors. */
[[nodiscard]] int vfio_enable_interrupts(struct vfio *vfio, bool msix, unsigned int max_count);

/* Clears a pending interrupt and unmasks the vector. */
void vfio_rearm_interrupt(const struct vfio *vfio, unsigned int vector);
