/* SPDX-License-Identifier: BSD-3-Clause */
/* The emulated files, and the text of those that are attributes. */
#pragma once

#include <infiniband/verbs.h>

#include "sysfs.h"

constexpr size_t SYSFS_TEXT_BYTES = 128;

/* The directory that lists a device's kernel interface, relative to the device's directory. */
#define SYSFS_NET_DIRECTORY "/device/net"

struct sysfs_entry;

struct sysfs_file {
	char path[SYSFS_PATH_BYTES];
	enum sysfs_file_type type;
	const struct sysfs_entry *entry;
	struct ibv_device *device; /* null for a file that is common to all */
	int device_index;
	int gid_index;
};

/* Returns true to end the enumeration. */
typedef bool sysfs_visit_fn(const struct sysfs_file *file, void *arg);

/*
 * Visits every file, each directory before its contents, and opens no device. Returns whether
 * `visit` ended the enumeration, with that file in `*file`.
 */
bool sysfs_for_each_file(struct sysfs_file *file, sysfs_visit_fn *visit, void *arg);

/*
 * Stores the text of an attribute without a newline, or the interface name for SYSFS_NET_DIRECTORY.
 * Returns 0, ENODATA for an attribute of an empty GID entry, or the errno of ibv_open_device().
 */
[[nodiscard]] int sysfs_format_file(const struct sysfs_file *file, char text[SYSFS_TEXT_BYTES]);
