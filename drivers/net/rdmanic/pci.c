/* SPDX-License-Identifier: BSD-3-Clause */
#include "pci.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "error.h"
#include "text.h"

constexpr int CLASS_ETHERNET = 0x020000;

/* Reads one hexadecimal number and the character that must follow it. */
static bool pci_parse_hex_field(const char **text, char separator, unsigned long max,
				unsigned long *value)
{
	size_t digits = strspn(*text, "0123456789abcdefABCDEF");

	if (digits == 0 || (*text)[digits] != separator)
		return false;
	*value = strtoul(*text, nullptr, 16);
	*text += digits + 1;
	return *value <= max;
}

int pci_parse_address(const char *text, char address[PCI_NAME_BYTES])
{
	bool has_domain = strchr(text, ':') != strrchr(text, ':');
	unsigned long domain = 0, bus, slot, function;
	const char *rest = text;

	if ((has_domain && !pci_parse_hex_field(&rest, ':', UINT32_MAX, &domain)) ||
	    !pci_parse_hex_field(&rest, ':', 0xff, &bus) ||
	    !pci_parse_hex_field(&rest, '.', 0x1f, &slot) ||
	    !pci_parse_hex_field(&rest, '\0', 7, &function))
		return set_error(
			EINVAL,
			"'%.64s' is not a PCI address like 0000:00:03.0 or 00:03.0; to list "
			"the NICs, run: rdmanic dev",
			text);
	snprintf(address, PCI_NAME_BYTES, "%04lx:%02lx:%02lx.%lx", domain, bus, slot, function);
	return 0;
}

/* The file's text without its line end, or "". */
static const char *pci_read_file(const char *path, char word[PCI_NAME_BYTES])
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len = fd < 0 ? 0 : read(fd, word, PCI_NAME_BYTES - 1);

	if (fd >= 0)
		close(fd);
	word[len > 0 ? len : 0] = '\0';
	return text_trim(word);
}

static unsigned long pci_read_attribute(const char *address, const char *name)
{
	char path[PATH_MAX], word[PCI_NAME_BYTES];

	snprintf(path, sizeof(path), PCI_DEVICES_DIRECTORY "/%s/%s", address, name);
	return strtoul(pci_read_file(path, word), nullptr, 16);
}

static const char *pci_read_link(const char *path, char target[PATH_MAX])
{
	ssize_t len = readlink(path, target, PATH_MAX - 1);

	target[len > 0 ? len : 0] = '\0';
	return target;
}

static void pci_read_link_name(const char *address, const char *port, char name[PCI_NAME_BYTES])
{
	char path[PATH_MAX], target[PATH_MAX];

	snprintf(path, sizeof(path), PCI_DEVICES_DIRECTORY "/%s/%s", address, port);
	snprintf(name, PCI_NAME_BYTES, "%s", basename(pci_read_link(path, target)));
}

int pci_lookup_device(const char *text, struct pci_device *device)
{
	int ret = pci_parse_address(text, device->address);

	if (ret < 0)
		return ret;
	device->vendor = (uint16_t)pci_read_attribute(device->address, "vendor");
	if (!device->vendor)
		return set_error(
			ENODEV,
			"this host has no PCI device %s; to list the NICs, run: rdmanic dev",
			device->address);
	device->id = (uint16_t)pci_read_attribute(device->address, "device");
	device->ethernet = pci_read_attribute(device->address, "class") == CLASS_ETHERNET;
	pci_read_link_name(device->address, "driver", device->driver);
	pci_read_link_name(device->address, "iommu_group", device->group);
	return 0;
}

void pci_for_each(const char *directory, pci_visit_fn *visit, void *arg)
{
	struct dirent **entries = nullptr;
	int count = scandir(directory, &entries, nullptr, alphasort);

	for (int i = 0; i < count; i++) {
		struct pci_device device;

		if (entries[i]->d_name[0] != '.' &&
		    pci_lookup_device(entries[i]->d_name, &device) == 0)
			visit(arg, &device);
		free(entries[i]);
	}
	free(entries);
}

bool pci_find_holder(const char *path, char *text, size_t size)
{
	char target[PATH_MAX], command[PCI_NAME_BYTES];
	glob_t descriptors = { 0 };
	long pid = 0;

	glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, nullptr, &descriptors);
	for (size_t i = 0; i < descriptors.gl_pathc && !pid; i++) {
		if (strcmp(pci_read_link(descriptors.gl_pathv[i], target), path) == 0)
			pid = strtol(descriptors.gl_pathv[i] + strlen("/proc/"), nullptr, 10);
	}
	globfree(&descriptors);
	if (!pid)
		return false;
	snprintf(target, sizeof(target), "/proc/%ld/comm", pid);
	snprintf(text, size, "%sprocess %ld (%s)", pid == getpid() ? "this " : "", pid,
		 pci_read_file(target, command));
	return true;
}
