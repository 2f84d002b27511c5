/* SPDX-License-Identifier: BSD-3-Clause */
/* PCI addresses, and what sysfs and /proc say about a device. */
#pragma once

#include "bits.h"

#define PCI_DEVICES_DIRECTORY "/sys/bus/pci/devices"

constexpr int PCI_NAME_BYTES = 64;

struct pci_device {
	char address[PCI_NAME_BYTES]; /* in sysfs's format */
	char driver[PCI_NAME_BYTES];  /* "" if unbound */
	char group[PCI_NAME_BYTES];   /* the IOMMU group's number, or "" */
	uint16_t vendor;
	uint16_t id;
	bool ethernet;
};

/* Takes [DOMAIN:]BUS:SLOT.FUNCTION in either case, with or without leading zeros. */
int pci_parse_address(const char *text, char address[PCI_NAME_BYTES]);

[[nodiscard]] int pci_lookup_device(const char *text, struct pci_device *device);

/* Visits each device in a sysfs directory, in order of address. */
typedef void pci_visit_fn(void *arg, const struct pci_device *device);
void pci_for_each(const char *directory, pci_visit_fn *visit, void *arg);

/* Describes a process that has `path` open. Returns false if none is visible in /proc. */
bool pci_find_holder(const char *path, char *text, size_t size);
