/* SPDX-License-Identifier: BSD-3-Clause */
/* libibverbs's functions for reading sysfs, which work without the preloaded library too. */
#include "sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "core.h"
#include "private.h"

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text without its newline, or -1 with errno set. */
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	CANCEL_DISABLED();
	char path[PATH_MAX];
	ssize_t length;
	int fd;

	if (snprintf(path, sizeof(path), "%s/%s", dir, file) >= (int)sizeof(path))
		return errno_to_status(ENAMETOOLONG);
	fd = shim_sysfs_open(path);
	if (fd < 0 && errno == ENOENT)
		fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	length = read(fd, buf, size);
	close(fd);
	if (length < 0)
		return -1;
	length -= length > 0 && buf[length - 1] == '\n';
	if ((size_t)length >= size)
		return errno_to_status(EOVERFLOW);
	buf[length] = '\0';
	return (int)length;
}
