/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that the kernel would provide for the devices in /sys and /dev. librdmanic-shim exports
 * these functions for the preloaded library. Their `path` is absolute and normalized.
 *
 * Directories are backed by a skeleton: a tree of empty files in a temporary directory, on which
 * directory descriptors, chdir() and libc's internal calls work. Attributes are formatted when they
 * are opened.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SYSFS_DEVICES "/sys/class/infiniband"
#define SYSFS_VERBS_DEVICES "/sys/class/infiniband_verbs"
#define SYSFS_DEVICE_NODES "/dev/infiniband"

/* The beginning of the last component of a skeleton's root. */
#define SYSFS_SKELETON_PREFIX "/rdmanic-sysfs-"

constexpr size_t SYSFS_PATH_BYTES = 512;

enum sysfs_file_type : uint8_t {
	SYSFS_ABSENT,
	SYSFS_DIRECTORY,
	SYSFS_ATTRIBUTE,
	SYSFS_DEVICE_NODE,
	SYSFS_KERNEL_FILE, /* in the directory of a kernel interface */
};

/* Unless it returns SYSFS_ABSENT, stores the path of a real file of that type in `substitute`. */
enum sysfs_file_type shim_sysfs_resolve(const char *path, char substitute[SYSFS_PATH_BYTES]);

/* Returns a close-on-exec descriptor with the attribute's current text, or -1 with errno set. */
int shim_sysfs_open(const char *path);
