/* SPDX-License-Identifier: BSD-3-Clause */
/* The device list: one ibv_device for each SPEC in $RDMANIC_DEV. */
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#include "objects.h"

static struct {
	struct ibv_device ibv;
	/*
	 * Zeroed private fields of libibverbs, which vendor libraries read to identify their
	 * devices.
	 */
	void *provider_fields[16];
} devices[MAX_DEVICES];

[[gnu::constructor]] static void device_init_all(void)
{
	for (unsigned int index = 0; index < MAX_DEVICES; index++) {
		struct ibv_device *device = &devices[index].ibv;

		device->node_type = IBV_NODE_CA;
		device->transport_type = IBV_TRANSPORT_IB;
		snprintf(device->name, sizeof(device->name), "rdmanic%u", index);
		snprintf(device->dev_name, sizeof(device->dev_name), "uverbs%u", index);
		snprintf(device->dev_path, sizeof(device->dev_path),
			 SYSFS_VERBS_DEVICES "/uverbs%u", index);
		snprintf(device->ibdev_path, sizeof(device->ibdev_path), SYSFS_DEVICES "/rdmanic%u",
			 index);
	}
}

int device_get_index(const struct ibv_device *device)
{
	for (unsigned int index = 0; index < MAX_DEVICES; index++) {
		if (device == &devices[index].ibv)
			return (int)index;
	}
	return -1;
}

/*
 * Opens no device: applications list devices and then fork(), and DPDK lists them while
 * rdmanic_dev_open() initializes EAL.
 */
struct ibv_device **ibv_get_device_list(int *num_devices)
{
	const unsigned int count = shim_get_device_count();
	struct ibv_device **list = calloc(count + 1, sizeof(struct ibv_device *));

	for (unsigned int index = 0; list && index < count; index++)
		list[index] = &devices[index].ibv;
	if (num_devices)
		*num_devices = list ? (int)count : 0;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *dev)
{
	return dev->name;
}

/* ibv_get_device_index(3) returns -1 if the kernel has no index for the device. */
int ibv_get_device_index(struct ibv_device *dev)
{
	return -1;
}

__be64 ibv_get_device_guid(struct ibv_device *dev)
{
	const int index = device_get_index(dev);
	uint64_t guid;

	if (index < 0 || shim_open(__func__, (unsigned int)index))
		return 0;
	guid = rdmanic_dev_info(shim_devices[index].dev)->guid;
	shim_close((unsigned int)index);
	return htobe64(guid);
}
