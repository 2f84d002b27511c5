/* SPDX-License-Identifier: BSD-3-Clause */
/* Provides the emulated files of /sys and /dev as real files and descriptors. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attributes.h"
#include "core.h"

/* Leaves half of a substitute path for what is below the root. */
constexpr size_t SKELETON_ROOT_BYTES = SYSFS_PATH_BYTES / 2;

static bool skeleton_create_file(const struct sysfs_file *file, void *root_fd)
{
	const int fd = *(int *)root_fd;
	const char *name = file->path + 1;

	if (file->type == SYSFS_DIRECTORY)
		return mkdirat(fd, name, 0755) && errno != EEXIST;
	if (file->type == SYSFS_DEVICE_NODE)
		return symlinkat("/dev/null", fd, name) && errno != EEXIST;
	return mknodat(fd, name, S_IFREG | 0444, 0) && errno != EEXIST;
}

/*
 * Each process creates the files that are missing, so it needs no lock, and restores what a cleaner
 * of temporary files has removed.
 */
static bool skeleton_create_files(const char *root)
{
	static const char *const parents[] = { "dev", "sys", "sys/class" };
	int root_fd = open(root, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct sysfs_file file;
	bool has_failed;

	if (root_fd < 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(parents); i++)
		mkdirat(root_fd, parents[i], 0755);
	has_failed = sysfs_for_each_file(&file, skeleton_create_file, &root_fd);
	close(root_fd);
	return !has_failed;
}

/*
 * A skeleton depends only on the version and the device count, so a user's processes share it. A
 * name that another user has taken is skipped.
 */
static bool skeleton_prepare_in(const char *parent, char root[SKELETON_ROOT_BYTES])
{
	static ino_t complete_inode;
	int device_count = 0;
	struct stat status;
	bool is_new;

	ibv_free_device_list(ibv_get_device_list(&device_count));
	for (unsigned int attempt = 0;; attempt++) {
		if (snprintf(root, SKELETON_ROOT_BYTES, "%s" SYSFS_SKELETON_PREFIX "%u-%s-%d-%u",
			     parent, geteuid(), rdmanic_version(), device_count,
			     attempt) >= (int)SKELETON_ROOT_BYTES)
			return false;
		is_new = mkdir(root, 0700) == 0;
		if (lstat(root, &status))
			return false;
		if (is_new || (S_ISDIR(status.st_mode) && status.st_uid == geteuid()))
			break;
	}
	if ((is_new || load_relaxed(&complete_inode) != status.st_ino) &&
	    !skeleton_create_files(root))
		return false;
	store_relaxed(&complete_inode, status.st_ino);
	return true;
}

/* /dev/shm is writable even in a container whose root is read-only. */
static bool skeleton_prepare(char root[SKELETON_ROOT_BYTES])
{
	const char *const parents[] = { secure_getenv("TMPDIR"), "/tmp", "/dev/shm" };

	for (size_t i = 0; i < ARRAY_SIZE(parents); i++) {
		if (parents[i] && parents[i][0] == '/' && skeleton_prepare_in(parents[i], root))
			return true;
	}
	shim_log_error(errno, "cannot create the directory %s for " SYSFS_DEVICES ": %m", root);
	return false;
}

/* Returns the rest of `path` if it is `directory` or is below it, and otherwise null. */
static const char *sysfs_skip_directory(const char *path, const char *directory)
{
	const size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/')
		       ? path + length
		       : nullptr;
}

static bool sysfs_is_net_directory(const struct sysfs_file *file)
{
	return strstr(file->path, SYSFS_NET_DIRECTORY);
}

static bool sysfs_match_path(const struct sysfs_file *file, void *path)
{
	const char *rest = sysfs_skip_directory(path, file->path);

	return rest && (!rest[0] || sysfs_is_net_directory(file));
}

/* `rest` is below SYSFS_NET_DIRECTORY, whose only entry stands for /sys/class/net/`interface`. */
static enum sysfs_file_type sysfs_resolve_interface(const char *root, const char *interface,
						    const char *rest,
						    char substitute[SYSFS_PATH_BYTES])
{
	char target[SYSFS_PATH_BYTES], link[2 * SYSFS_PATH_BYTES];

	snprintf(target, sizeof(target), "/sys/class/net/%s", interface);
	if (rest[0]) {
		rest = sysfs_skip_directory(rest + 1, interface);
		return rest && snprintf(substitute, SYSFS_PATH_BYTES, "%s/.%s", target, rest) <
					       (int)SYSFS_PATH_BYTES
			       ? SYSFS_KERNEL_FILE
			       : SYSFS_ABSENT;
	}
	snprintf(substitute, SYSFS_PATH_BYTES, "%s/net-%s", root, interface);
	snprintf(link, sizeof(link), "%s/%s", substitute, interface);
	mkdir(substitute, 0755);
	return symlink(target, link) && errno != EEXIST ? SYSFS_ABSENT : SYSFS_DIRECTORY;
}

enum sysfs_file_type shim_sysfs_resolve(const char *path, char substitute[SYSFS_PATH_BYTES])
{
	CANCEL_DISABLED();
	char root[SKELETON_ROOT_BYTES], interface[SYSFS_TEXT_BYTES];
	struct sysfs_file file;

	if (!sysfs_for_each_file(&file, sysfs_match_path, (void *)path))
		return SYSFS_ABSENT;
	if (file.type == SYSFS_DEVICE_NODE) {
		snprintf(substitute, SYSFS_PATH_BYTES, "/dev/null");
		return file.type;
	}
	if (!skeleton_prepare(root))
		return SYSFS_ABSENT;
	if (sysfs_is_net_directory(&file) && sysfs_format_file(&file, interface) == 0 &&
	    interface[0])
		return sysfs_resolve_interface(root, interface, path + strlen(file.path),
					       substitute);
	return snprintf(substitute, SYSFS_PATH_BYTES, "%s%s", root, path) < (int)SYSFS_PATH_BYTES
		       ? file.type
		       : SYSFS_ABSENT;
}

int shim_sysfs_open(const char *path)
{
	CANCEL_DISABLED();
	char text[SYSFS_TEXT_BYTES];
	struct sysfs_file file;
	int error, fd;

	if (!sysfs_for_each_file(&file, sysfs_match_path, (void *)path) ||
	    file.type != SYSFS_ATTRIBUTE)
		return errno_to_status(ENOENT);
	error = sysfs_format_file(&file, text);
	/* On Linux the open() succeeds and read() fails with EINVAL, as on an epoll descriptor. */
	if (error == ENODATA)
		return epoll_create1(EPOLL_CLOEXEC);
	if (error)
		return errno_to_status(error);
	fd = memfd_create("sysfs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd >= 0) {
		dprintf(fd, "%s\n", text);
		lseek(fd, 0, SEEK_SET);
		fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
	}
	return fd;
}
