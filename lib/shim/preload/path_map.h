/* SPDX-License-Identifier: BSD-3-Clause */
/* Maps the path argument of a libc call to an emulated file. */
#pragma once

#include "sysfs.h"

#pragma GCC visibility push(hidden)

struct path_mapping {
	enum sysfs_file_type type;	   /* SYSFS_ABSENT also for a file that is not emulated */
	char normalized[SYSFS_PATH_BYTES]; /* valid unless `type` is SYSFS_ABSENT */
	char substitute[SYSFS_PATH_BYTES];
};

/* A quick filter, which is true for every path or glob() pattern that needs path_map(). */
bool path_may_be_emulated(const char *path);

/*
 * Returns the path to pass to libc in place of `path`, which is relative to `directory_fd`.
 * Preserves errno.
 */
const char *path_map(int directory_fd, const char *path, struct path_mapping *mapping);

/* If the absolute `path` is in a skeleton, replaces it by the emulated path. Returns `path`. */
char *path_unmap(char *path);

/* Replaces the open `fd` of an attribute's substitute by its text. Returns false, with errno set.
 */
bool path_fill_attribute(const struct path_mapping *mapping, int fd);

#pragma GCC visibility pop
