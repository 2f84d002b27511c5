/* SPDX-License-Identifier: BSD-3-Clause */
#include "vfio.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rte_byteorder.h>

#include "clock.h"
#include "error.h"
#include "fork.h"

constexpr int HUGE_PAGE_BYTES = 2 << 20;
/* Above Arm's MSI window, and low enough for cards that hang on 64-bit addresses. */
constexpr int FIRST_IOVA = 256 << 20;
/* A process that was just killed holds its group until the kernel has reset the device. */
constexpr uint32_t VISIBLE_HOLDER_TIMEOUT_MS = 300;
constexpr uint32_t HIDDEN_HOLDER_TIMEOUT_MS = 3000;
constexpr uint32_t GROUP_RETRY_US = 10000;

static int vfio_set_error_from_errno(const struct vfio *vfio, const char *action)
{
	return set_error(errno, "%s: cannot %s: %s", vfio->name, action, strerror(errno));
}

static int vfio_check_binding(const struct pci_device *device)
{
	char unsafe_group[PATH_MAX];

	snprintf(unsafe_group, sizeof(unsafe_group), "/dev/vfio/noiommu-%s", device->group);
	if (!device->group[0] || access(unsafe_group, F_OK) == 0)
		return set_error(
			ENODEV,
			"%s is not behind an IOMMU; enable VT-d or AMD-Vi in the firmware and "
			"boot with intel_iommu=on, or use a udp= device",
			device->address);
	if (strcmp(device->driver, "vfio-pci") != 0)
		return set_error(ENODEV,
				 "%s is bound to %s, not vfio-pci; run: modprobe vfio-pci && "
				 "dpdk-devbind.py -b vfio-pci %s",
				 device->address, device->driver[0] ? device->driver : "no driver",
				 device->address);
	return 0;
}

static int vfio_open_group(struct vfio *vfio, const struct pci_device *device)
{
	uint64_t start_ns = clock_get_ns();
	char path[PATH_MAX], holder[2 * PCI_NAME_BYTES];

	snprintf(path, sizeof(path), "/dev/vfio/%s", device->group);
	while (FORK_OPEN_FD(&vfio->group, open(path, O_RDWR | O_CLOEXEC)) < 0) {
		const int error = errno;
		uint64_t waited_ms = (clock_get_ns() - start_ns) / NS_PER_MS;

		if (error == EACCES)
			return set_error(EACCES,
					 "%s: no permission to open %s; run: chown $USER %s",
					 vfio->name, path, path);
		if (error != EBUSY)
			return set_error(error, "%s: cannot open %s: %s", vfio->name, path,
					 strerror(error));
		if (waited_ms >= VISIBLE_HOLDER_TIMEOUT_MS &&
		    pci_find_holder(path, holder, sizeof(holder)))
			return set_error(EBUSY,
					 "%s is in use: %s holds its IOMMU group, %s; end that, or "
					 "share a udp= device",
					 vfio->name, holder, path);
		if (waited_ms >= HIDDEN_HOLDER_TIMEOUT_MS)
			return set_error(
				EBUSY,
				"%s is in use: a process of another user or container holds "
				"its IOMMU group; to find it, run as root: fuser -v %s",
				vfio->name, path);
		usleep(GROUP_RETRY_US);
	}
	return 0;
}

static void vfio_record_foreign_driver(void *arg, const struct pci_device *device)
{
	static const char *const allowed_drivers[] = { "", "vfio-pci", "pci-stub", "pcieport" };

	for (size_t i = 0; i < RTE_DIM(allowed_drivers); i++) {
		if (strcmp(device->driver, allowed_drivers[i]) == 0)
			return;
	}
	*(struct pci_device *)arg = *device;
}

static int vfio_check_group_viable(const struct vfio *vfio, const struct pci_device *device)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	struct pci_device other = { .address = "a device", .driver = "a kernel driver" };
	char directory[PATH_MAX];

	if (ioctl(vfio->group, VFIO_GROUP_GET_STATUS, &status) < 0)
		return vfio_set_error_from_errno(vfio, "query its IOMMU group");
	if (status.flags & VFIO_GROUP_FLAGS_VIABLE)
		return 0;
	snprintf(directory, sizeof(directory), "/sys/kernel/iommu_groups/%s/devices",
		 device->group);
	pci_for_each(directory, vfio_record_foreign_driver, &other);
	return set_error(
		EBUSY,
		"%s shares IOMMU group %s with %s, which is bound to %s; unbind that or bind "
		"it to vfio-pci too",
		vfio->name, device->group, other.address, other.driver);
}

static int vfio_attach_container(struct vfio *vfio)
{
	if (FORK_OPEN_FD(&vfio->container, open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC)) < 0)
		return vfio_set_error_from_errno(vfio, "open /dev/vfio/vfio");
	if (ioctl(vfio->container, VFIO_GET_API_VERSION) != VFIO_API_VERSION ||
	    ioctl(vfio->container, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0)
		return set_error(ENOTSUP,
				 "%s: VFIO offers no type 1 IOMMU; run: modprobe vfio_iommu_type1",
				 vfio->name);
	if (ioctl(vfio->group, VFIO_GROUP_SET_CONTAINER, &vfio->container) < 0)
		return vfio_set_error_from_errno(vfio, "attach its IOMMU group");
	if (ioctl(vfio->container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) == 0)
		return 0;
	if (errno == EPERM)
		return set_error(EPERM,
				 "%s: VFIO_SET_IOMMU requires interrupt remapping; enable that "
				 "in the firmware or hypervisor, and see dmesg",
				 vfio->name);
	return vfio_set_error_from_errno(vfio, "set up the IOMMU");
}

static int vfio_query_region(const struct vfio *vfio, unsigned int index,
			     struct vfio_region_info *info)
{
	*info = (struct vfio_region_info){ .argsz = sizeof(*info), .index = index };
	if (ioctl(vfio->device, VFIO_DEVICE_GET_REGION_INFO, info) < 0)
		return vfio_set_error_from_errno(vfio, "query its regions");
	return 0;
}

int vfio_open(struct vfio *vfio, const struct pci_device *device)
{
	struct vfio_region_info config;
	int ret;

	*vfio = (struct vfio){ .name = device->address,
			       .owner = getpid(),
			       .container = -1,
			       .group = -1,
			       .device = -1,
			       .next_iova = FIRST_IOVA };
	ret = vfio_check_binding(device);
	if (ret == 0)
		ret = vfio_open_group(vfio, device);
	if (ret == 0)
		ret = vfio_check_group_viable(vfio, device);
	if (ret == 0)
		ret = vfio_attach_container(vfio);
	if (ret < 0)
		return ret;

	/* The kernel resets the function here, and again when its last user is gone. */
	if (FORK_OPEN_FD(&vfio->device,
			 ioctl(vfio->group, VFIO_GROUP_GET_DEVICE_FD, device->address)) < 0)
		return vfio_set_error_from_errno(vfio, "get its device descriptor");
	ret = vfio_query_region(vfio, VFIO_PCI_CONFIG_REGION_INDEX, &config);
	vfio->config_offset = config.offset;
	return ret;
}

bool vfio_is_owner_process(const struct vfio *vfio)
{
	return vfio->owner == getpid();
}

static void vfio_unmap_all(const struct vfio *vfio)
{
	struct vfio_iommu_type1_dma_unmap unmap = { .argsz = sizeof(unmap),
						    .iova = FIRST_IOVA,
						    .size = vfio->next_iova - FIRST_IOVA };

	/* close() would do both, unless a child that has not yet called exec holds the descriptors.
	 */
	if (vfio->region_count) {
		vfio_set_bus_master(vfio, false);
		ioctl(vfio->container, VFIO_IOMMU_UNMAP_DMA, &unmap);
	}
	for (unsigned int i = 0; i < vfio->region_count; i++)
		fork_unmap(vfio->regions[i].addr, vfio->regions[i].len);
	for (size_t i = 0; i < RTE_DIM(vfio->bars); i++) {
		if (vfio->bars[i].addr)
			fork_unmap(vfio->bars[i].addr, vfio->bars[i].len);
	}
}

void vfio_close(struct vfio *vfio)
{
	if (vfio_is_owner_process(vfio))
		vfio_unmap_all(vfio);
	fork_close_fd(&vfio->device);
	fork_close_fd(&vfio->group);
	fork_close_fd(&vfio->container);
	for (unsigned int i = 0; i < vfio->vector_count; i++)
		fork_close_fd(&vfio->vectors[i]);
}

uint32_t vfio_config_read(const struct vfio *vfio, unsigned int offset, size_t len)
{
	rte_le32_t value = 0;

	if (pread(vfio->device, &value, len, (off_t)(vfio->config_offset + offset)) != (ssize_t)len)
		return UINT32_MAX;
	return rte_le_to_cpu_32(value);
}

int vfio_set_bus_master(const struct vfio *vfio, bool on)
{
	uint32_t others = vfio_config_read(vfio, PCI_COMMAND, 2) & ~PCI_COMMAND_MASTER;
	rte_le16_t command = rte_cpu_to_le_16(others | (on ? PCI_COMMAND_MASTER : 0));

	if (pwrite(vfio->device, &command, 2, (off_t)(vfio->config_offset + PCI_COMMAND)) != 2)
		return vfio_set_error_from_errno(vfio, "write PCI_COMMAND_MASTER");
	return 0;
}

static int vfio_mmap_bar(struct vfio *vfio, unsigned int bar)
{
	struct vfio_region_info info;
	int ret = vfio_query_region(vfio, VFIO_PCI_BAR0_REGION_INDEX + bar, &info);
	void *addr;

	if (ret < 0)
		return ret;
	addr = FORK_MAP(info.size, mmap(nullptr, info.size, PROT_READ | PROT_WRITE, MAP_SHARED,
					vfio->device, (off_t)info.offset));
	if (addr == MAP_FAILED)
		return vfio_set_error_from_errno(vfio, "map its registers");
	vfio->bars[bar].addr = addr;
	vfio->bars[bar].len = info.size;
	return 0;
}

int vfio_map_bar(struct vfio *vfio, unsigned int bar, size_t offset, size_t len, uint8_t **addr)
{
	bool exists = bar < PCI_STD_NUM_BARS;
	int ret = exists && !vfio->bars[bar].addr ? vfio_mmap_bar(vfio, bar) : 0;

	if (ret < 0)
		return ret;
	if (!exists || offset + len > vfio->bars[bar].len)
		return set_error(EIO, "%s: BAR %u has no %zu bytes at offset %#zx", vfio->name, bar,
				 len, offset);
	*addr = vfio->bars[bar].addr + offset;
	return 0;
}

int vfio_port_write(const struct vfio *vfio, unsigned int offset, uint32_t value)
{
	rte_le32_t data = rte_cpu_to_le_32(value);
	struct vfio_region_info info;

	for (unsigned int bar = 0; bar < PCI_STD_NUM_BARS; bar++) {
		uint32_t base = vfio_config_read(vfio, PCI_BASE_ADDRESS_0 + 4 * bar, 4);

		/* The upper half of a 64-bit BAR may look like an I/O BAR, but has no size. */
		if (!(base & PCI_BASE_ADDRESS_SPACE_IO) ||
		    vfio_query_region(vfio, VFIO_PCI_BAR0_REGION_INDEX + bar, &info) < 0 ||
		    !info.size)
			continue;
		if (pwrite(vfio->device, &data, 4, (off_t)(info.offset + offset)) != 4)
			return vfio_set_error_from_errno(vfio, "write to its I/O ports");
		return 0;
	}
	return set_error(ENODEV, "%s has no I/O ports, which its reset needs", vfio->name);
}

/* Aligned so that transparent huge pages can back it, each taking one entry of the IOMMU's TLB. */
static uint8_t *vfio_mmap_aligned(size_t len)
{
	uint8_t *start = mmap(nullptr, len + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;

	if (start == MAP_FAILED)
		return nullptr;
	if (skipped)
		munmap(start, skipped);
	munmap(start + skipped + len, HUGE_PAGE_BYTES - skipped);
	madvise(start + skipped, len, MADV_HUGEPAGE);
	/* Not inherited by fork(): copy-on-write would replace the pages that the device accesses.
	 */
	return FORK_MAP(len, start + skipped) == MAP_FAILED ? nullptr : start + skipped;
}

static int vfio_set_dma_error(const struct vfio *vfio, size_t len)
{
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };

	if (errno == ENOMEM)
		getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		return vfio_set_error_from_errno(vfio, "map memory for DMA");
	for (unsigned int i = 0; i < vfio->region_count; i++)
		len += vfio->regions[i].len;
	return set_error(
		ENOMEM,
		"%s: cannot lock %zu KiB for DMA within the memlock limit of %zu KiB; raise "
		"it with ulimit -l or in /etc/security/limits.conf, to 8 MiB a queue",
		vfio->name, len >> 10, (size_t)limit.rlim_cur >> 10);
}

int vfio_dma_alloc(struct vfio *vfio, size_t len, struct dma *dma)
{
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof(map),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.iova = vfio->next_iova,
		.size = RTE_ALIGN_CEIL(len, (size_t)getpagesize()),
	};
	uint8_t *addr = vfio_mmap_aligned(map.size);

	assert(vfio->region_count < VFIO_DMA_REGIONS);
	if (!addr)
		return set_error_no_memory("a NIC's buffers");
	map.vaddr = (uintptr_t)addr;
	if (ioctl(vfio->container, VFIO_IOMMU_MAP_DMA, &map) < 0) {
		int ret = vfio_set_dma_error(vfio, map.size);

		fork_unmap(addr, map.size);
		return ret;
	}
	*dma = (struct dma){ addr, map.iova, map.size };
	vfio->regions[vfio->region_count++] = *dma;
	vfio->next_iova += RTE_ALIGN_CEIL(map.size, HUGE_PAGE_BYTES);
	return 0;
}

int vfio_enable_interrupts(struct vfio *vfio, bool msix, unsigned int max_count)
{
	struct vfio_irq_info info = {
		.argsz = sizeof(info),
		.index = msix ? VFIO_PCI_MSIX_IRQ_INDEX : VFIO_PCI_INTX_IRQ_INDEX,
	};
	union {
		struct vfio_irq_set set;
		uint8_t bytes[sizeof(struct vfio_irq_set) + sizeof(vfio->vectors)];
	} request;

	if (ioctl(vfio->device, VFIO_DEVICE_GET_IRQ_INFO, &info) < 0)
		return vfio_set_error_from_errno(vfio, "query its interrupts");
	while (vfio->vector_count < max_count && vfio->vector_count < info.count) {
		if (FORK_OPEN_FD(&vfio->vectors[vfio->vector_count],
				 eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
			return vfio_set_error_from_errno(vfio, "create an eventfd");
		vfio->vector_count++;
	}
	request.set = (struct vfio_irq_set){
		.argsz = sizeof(request),
		.flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
		.index = info.index,
		.count = vfio->vector_count,
	};
	memcpy(request.bytes + sizeof(request.set), vfio->vectors, sizeof(vfio->vectors));
	while (vfio->vector_count) {
		/* If the host has too few vectors, the ioctl returns the number available. */
		int available = ioctl(vfio->device, VFIO_DEVICE_SET_IRQS, &request);

		if (available == 0)
			break;
		if (available < 0)
			return vfio_set_error_from_errno(vfio, "enable its interrupts");
		fork_close_fd(&vfio->vectors[--vfio->vector_count]);
		request.set.count = vfio->vector_count;
	}
	vfio->intx = !msix;
	return 0;
}

void vfio_rearm_interrupt(const struct vfio *vfio, unsigned int vector)
{
	struct vfio_irq_set unmask = {
		.argsz = sizeof(unmask),
		.flags = VFIO_IRQ_SET_DATA_NONE | VFIO_IRQ_SET_ACTION_UNMASK,
		.index = VFIO_PCI_INTX_IRQ_INDEX,
		.count = 1,
	};
	eventfd_t count;

	eventfd_read(vfio->vectors[vector], &count);
	/* VFIO masks a level-triggered line each time that it fires. */
	if (vfio->intx)
		ioctl(vfio->device, VFIO_DEVICE_SET_IRQS, &unmask);
}
