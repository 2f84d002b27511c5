/* SPDX-License-Identifier: BSD-3-Clause */
/* For libraries that load another one from their own directory. */
#pragma once

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

/*
 * Calls dlopen() on `file_name` in the directory of the library that contains `address`. $ORIGIN
 * would refer to a sanitizer's runtime, if that interposes dlopen().
 */
static inline void *dlopen_sibling(const void *address, const char *file_name)
{
	char directory[PATH_MAX], path[sizeof(directory) + NAME_MAX + 1];
	void *library;
	Dl_info info;

	dladdr1(address, &info, &library, RTLD_DL_LINKMAP);
	dlinfo(library, RTLD_DI_ORIGIN, directory);
	snprintf(path, sizeof(path), "%s/%s", directory, file_name);
	return dlopen(path, RTLD_NOW);
}
