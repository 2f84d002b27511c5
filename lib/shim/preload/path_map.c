/* SPDX-License-Identifier: BSD-3-Clause */
#include "path_map.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compiler.h"
#include "interpose.h"
#include "shim_library.h"

/* It neither exists nor can be created. */
static constexpr char ABSENT_PATH[] = "/proc/0/absent";

/* Whether the working directory or an open directory may be in a skeleton. */
static enum skeleton_use : uint8_t {
	SKELETON_UNKNOWN,
	SKELETON_UNUSED,
	SKELETON_USED,
} skeleton_use;

/* Uses system calls, because libc's getcwd() may allocate and its readlink() is interposed. */
static bool path_get_directory(int directory_fd, char path[SYSFS_PATH_BYTES])
{
	const int saved_errno = errno;
	char link[32];
	long length;

	if (directory_fd == AT_FDCWD) {
		length = syscall(SYS_getcwd, path, SYSFS_PATH_BYTES - 1);
	} else {
		snprintf(link, sizeof(link), "/proc/self/fd/%d", directory_fd);
		length = syscall(SYS_readlinkat, AT_FDCWD, link, path, SYSFS_PATH_BYTES - 1);
	}
	errno = saved_errno;
	path[length > 0 ? length : 0] = '\0';
	return path[0] == '/';
}

static bool path_is_skeleton_used(void)
{
	enum skeleton_use use = load_relaxed(&skeleton_use);
	char inherited[SYSFS_PATH_BYTES];

	if (use == SKELETON_UNKNOWN) {
		const bool is_inside = path_get_directory(AT_FDCWD, inherited) &&
				       strstr(inherited, SYSFS_SKELETON_PREFIX);

		__atomic_compare_exchange_n(&skeleton_use, &use,
					    is_inside ? SKELETON_USED : SKELETON_UNUSED, false,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
	}
	return load_relaxed(&skeleton_use) == SKELETON_USED;
}

bool path_may_be_emulated(const char *path)
{
	/* libc declares path parameters nonnull but fails with EFAULT on null. */
	const char *volatile checked = path;

	return checked && path[0] &&
	       (strstr(path, "infiniband") || (path[0] != '/' && path_is_skeleton_used()));
}

static bool path_is_emulated(const char *path)
{
	static const char *const roots[] = { SYSFS_DEVICES, SYSFS_VERBS_DEVICES,
					     SYSFS_DEVICE_NODES };

	for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
		const size_t length = strlen(roots[i]);

		if (strncmp(path, roots[i], length) == 0 && (!path[length] || path[length] == '/'))
			return true;
	}
	return false;
}

/*
 * Appends `suffix` to `path` without "." and "..", and without a skeleton's root. Sets
 * `*was_emulated` if any prefix of the result was emulated. Returns false if it is too long.
 *
 * A program that has used no emulated directory, such as `rm -r /tmp`, sees a skeleton as it is.
 */
static bool path_append(char path[SYSFS_PATH_BYTES], const char *suffix, bool *was_emulated)
{
	while (*(suffix += strspn(suffix, "/"))) {
		const size_t length = strcspn(suffix, "/");
		char *end = path + strlen(path);

		if (length == 2 && memcmp(suffix, "..", 2) == 0) {
			*(end == path ? path : strrchr(path, '/')) = '\0';
		} else if (length != 1 || suffix[0] != '.') {
			if (end + length + 2 > path + SYSFS_PATH_BYTES)
				return false;
			*end = '/';
			*(char *)mempcpy(end + 1, suffix, length) = '\0';
			if (strstr(end, SYSFS_SKELETON_PREFIX) && path_is_skeleton_used())
				path[0] = '\0';
		}
		*was_emulated |= path_is_emulated(path);
		suffix += length;
	}
	return true;
}

/* Returns false if `path` does not lead through an emulated directory. */
static bool path_normalize(int directory_fd, const char *path, char normalized[SYSFS_PATH_BYTES])
{
	char directory[SYSFS_PATH_BYTES] = "";
	bool was_emulated = false;

	normalized[0] = '\0';
	return (path[0] == '/' || path_get_directory(directory_fd, directory)) &&
	       path_append(normalized, directory, &was_emulated) &&
	       path_append(normalized, path, &was_emulated) && was_emulated;
}

char *path_unmap(char *path)
{
	const char *root = path ? strstr(path, SYSFS_SKELETON_PREFIX) : nullptr;
	const char *emulated = root ? strchrnul(root + 1, '/') : "";

	return path_is_emulated(emulated) ? memmove(path, emulated, strlen(emulated) + 1) : path;
}

#define GET_SHIM_FUNCTION(name)                                                                    \
	({                                                                                         \
		void *library = shim_library_load();                                               \
		(typeof(name) *)(library ? dlsym(library, #name) : nullptr);                       \
	})

const char *path_map(int directory_fd, const char *path, struct path_mapping *mapping)
{
	const int saved_errno = errno;
	typeof(shim_sysfs_resolve) *resolve;

	mapping->type = SYSFS_ABSENT;
	if (!path_may_be_emulated(path) || !path_normalize(directory_fd, path, mapping->normalized))
		return path;
	if (!path_is_emulated(mapping->normalized))
		return mapping->normalized[0] ? mapping->normalized : "/";
	resolve = GET_SHIM_FUNCTION(shim_sysfs_resolve);
	if (resolve)
		mapping->type = resolve(mapping->normalized, mapping->substitute);
	if (mapping->type == SYSFS_DIRECTORY)
		store_relaxed(&skeleton_use, SKELETON_USED);
	errno = saved_errno;
	return mapping->type == SYSFS_ABSENT ? ABSENT_PATH : mapping->substitute;
}

bool path_fill_attribute(const struct path_mapping *mapping, int fd)
{
	typeof(shim_sysfs_open) *const open_attribute = GET_SHIM_FUNCTION(shim_sysfs_open);
	const int text_fd = open_attribute ? open_attribute(mapping->normalized) : -1;

	if (text_fd < 0)
		return false;
	dup3(text_fd, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	close(text_fd);
	return true;
}
