/* SPDX-License-Identifier: BSD-3-Clause */
#include "dpdk_resources.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_common.h>
#include <rte_eal.h>

#include "eal.h"
#include "fork.h"

enum resource_kind : uint8_t {
	RESOURCE_UNRELATED,
	RESOURCE_GENERIC,   /* DPDK opens such resources while tracking; so can the application */
	RESOURCE_DPDK_NAMED /* its name identifies it as DPDK's, and it can appear at any time */
};

/* A descriptor, or a shared mapping if `fd` is -1. */
struct resource {
	enum resource_kind kind;
	int fd;
	uintptr_t start;
	size_t length;
	ino_t inode;
	struct sockaddr_un address; /* of a Unix socket; otherwise zero */
};

struct resource_list {
	struct resource *items;
	size_t count;
};

typedef void resource_fn(const struct resource *resource, void *arg);

/* Changed only inside fork_block(). */
static struct {
	bool has_started;
	bool is_tracking;
	bool is_released;
	int open_port_count;
	char runtime_directory[PATH_MAX]; /* EAL's, with symbolic links resolved as in /proc */
	struct resource_list application; /* not DPDK's, as of the start of the last tracking */
	struct resource_list dpdk;	  /* as of the end of the last tracking */
} tracker;

static bool path_is_in_directory(const char *path, const char *directory)
{
	const size_t len = strlen(directory);

	return len && strncmp(path, directory, len) == 0 && path[len] == '/';
}

/* `name` is a link target in /proc/self/fd, or a path in /proc/self/maps. */
static enum resource_kind resource_classify_name(const char *name)
{
	static const struct {
		const char *pattern;
		enum resource_kind kind;
	} kinds[] = {
		/* DPDK's rte_eth_memif.c, eal_memory.c, eal_memalloc.c and eal_filesystem.h */
		{ "/memfd:memif*", RESOURCE_DPDK_NAMED },
		{ "/memfd:nohuge *", RESOURCE_DPDK_NAMED },
		{ "/memfd:seg_[0-9]*", RESOURCE_DPDK_NAMED },
		{ "/*/rtemap_[0-9]*", RESOURCE_DPDK_NAMED },
		{ "/*huge*/*map_[0-9]*", RESOURCE_GENERIC }, /* huge pages, with --file-prefix */
		{ "/dev/vfio/*", RESOURCE_GENERIC },
		{ "*\\[vfio-device\\]", RESOURCE_GENERIC },
		{ "/dev/uio*", RESOURCE_GENERIC },
		{ "/sys/devices/*/resource[0-9]*", RESOURCE_GENERIC },
		{ "/dev/infiniband/*", RESOURCE_GENERIC },
		{ "/dev/net/tun", RESOURCE_GENERIC },
		{ "/dev/vhost-*", RESOURCE_GENERIC },
		{ "anon_inode:bpf*", RESOURCE_GENERIC },
		{ "socket:*", RESOURCE_GENERIC }, /* the rings of AF_PACKET and AF_XDP */
	};

	if (path_is_in_directory(name, tracker.runtime_directory))
		return RESOURCE_DPDK_NAMED;
	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		if (fnmatch(kinds[i].pattern, name, 0) == 0)
			return kinds[i].kind;
	}
	return RESOURCE_UNRELATED;
}

static int socket_get_option(int fd, int option)
{
	int value = -1;

	getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* Also sets `socket->address`. */
static enum resource_kind resource_classify_socket(struct resource *socket)
{
	const int family = socket_get_option(socket->fd, SO_DOMAIN);
	socklen_t len = sizeof(socket->address) - 1; /* keeps the path terminated */
	socklen_t peer_len = sizeof(socket->address);
	struct sockaddr_un peer;

	if (family != AF_UNIX)
		return family == AF_PACKET || family == AF_XDP ? RESOURCE_GENERIC
							       : RESOURCE_UNRELATED;
	getsockname(socket->fd, (struct sockaddr *)&socket->address, &len);
	if (path_is_in_directory(socket->address.sun_path, rte_eal_get_runtime_dir()))
		return RESOURCE_DPDK_NAMED;

	/* memif uses SOCK_SEQPACKET, and never socketpair(), whose ends are both unnamed. */
	const bool is_pair = len == sizeof(sa_family_t) &&
			     getpeername(socket->fd, (struct sockaddr *)&peer, &peer_len) == 0 &&
			     peer_len == sizeof(sa_family_t);

	return !is_pair && socket_get_option(socket->fd, SO_TYPE) == SOCK_SEQPACKET
		       ? RESOURCE_GENERIC
		       : RESOURCE_UNRELATED;
}

static void resources_visit_descriptor(const char *number, resource_fn *visit, void *arg)
{
	struct resource resource = { .fd = (int)strtol(number, nullptr, 10) };
	char path[sizeof("/proc/self/fd/") + NAME_MAX];
	char name[PATH_MAX] = "";
	struct stat file;

	snprintf(path, sizeof(path), "/proc/self/fd/%s", number);
	if (readlink(path, name, sizeof(name) - 1) < 0 || fstat(resource.fd, &file) < 0)
		return;
	resource.inode = file.st_ino;
	resource.kind = S_ISSOCK(file.st_mode) ? resource_classify_socket(&resource)
					       : resource_classify_name(name);
	if (resource.kind != RESOURCE_UNRELATED)
		visit(&resource, arg);
}

/* `line` is "START-END rwxs OFFSET DEVICE INODE NAME" (proc(5)). */
static void resources_visit_mapping(char *line, resource_fn *visit, void *arg)
{
	struct resource resource = { .fd = -1 };
	char *pos;

	line[strcspn(line, "\n")] = '\0';
	resource.start = strtoul(line, &pos, 16);
	resource.length = strtoul(pos + 1, &pos, 16) - resource.start;
	if (pos[strlen(" rwx")] != 's')
		return;
	for (int skipped_fields = 0; skipped_fields < 3; skipped_fields++)
		pos = strchr(pos + 1, ' ');
	resource.inode = strtoul(pos, &pos, 10);
	resource.kind = resource_classify_name(pos + strspn(pos, " "));
	if (resource.kind != RESOURCE_UNRELATED)
		visit(&resource, arg);
}

/* Visits the process's resources of the kinds that DPDK uses. Call inside fork_block(). */
static void resources_for_each(resource_fn *visit, void *arg)
{
	struct dirent **entries = nullptr;
	const int count = scandir("/proc/self/fd", &entries, nullptr, nullptr);
	size_t capacity = 0;
	char *line = nullptr;
	FILE *maps;

	if (!tracker.runtime_directory[0] &&
	    !realpath(rte_eal_get_runtime_dir(), tracker.runtime_directory))
		tracker.runtime_directory[0] = '\0';
	for (int i = 0; i < count; i++) {
		resources_visit_descriptor(entries[i]->d_name, visit, arg);
		free(entries[i]);
	}
	free((void *)entries);
	maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return;
	while (getline(&line, &capacity, maps) > 0)
		resources_visit_mapping(line, visit, arg);
	free(line);
	fclose(maps);
}

/* An accepted socket has its listener's address, and counts as the same resource. */
static bool resource_list_contains(const struct resource_list *list,
				   const struct resource *resource)
{
	const char *path = resource->address.sun_path;
	const bool is_named = path[0] || path[1]; /* an abstract name starts with a null byte */

	for (size_t i = 0; i < list->count; i++) {
		const struct resource *item = &list->items[i];

		if (item->fd == resource->fd && item->start == resource->start &&
		    item->inode == resource->inode)
			return true;
		if (is_named &&
		    memcmp(&item->address, &resource->address, sizeof(item->address)) == 0)
			return true;
	}
	return false;
}

static void resource_list_append(struct resource_list *list, const struct resource *resource)
{
	struct resource *items = reallocarray(list->items, list->count + 1, sizeof(*items));

	if (!items)
		return;
	list->items = items;
	items[list->count++] = *resource;
}

static bool resource_belongs_to_dpdk(const struct resource *resource)
{
	return tracker.has_started && !resource_list_contains(&tracker.application, resource) &&
	       (tracker.is_tracking || resource->kind == RESOURCE_DPDK_NAMED ||
		resource_list_contains(&tracker.dpdk, resource));
}

static void resource_collect_application(const struct resource *resource, void *list)
{
	if (!resource_belongs_to_dpdk(resource))
		resource_list_append(list, resource);
}

static void resource_collect_dpdk(const struct resource *resource, void *list)
{
	if (resource_belongs_to_dpdk(resource))
		resource_list_append(list, resource);
}

static void resource_list_rebuild(struct resource_list *list, resource_fn *collect)
{
	struct resource_list current = {};

	resources_for_each(collect, &current);
	free(list->items);
	*list = current;
}

/* A mapping becomes private zero pages, so that pointers into it remain valid. */
static void resource_release(const struct resource *resource, void *unused)
{
	if (!resource_belongs_to_dpdk(resource))
		return;
	if (resource->fd >= 0) {
		close(resource->fd);
		return;
	}
	/* NOLINTNEXTLINE(bugprone-unused-return-value,performance-no-int-to-ptr): cannot report */
	(void)mmap((void *)resource->start, resource->length, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

/*
 * Scans in the child, where no other thread runs, since EAL's interrupt thread accepts memif peers
 * and maps their regions at any time. The handler is registered after the first malloc(), so it
 * runs after the allocator's own (pthread_atfork(3)).
 */
static void dpdk_resources_release_in_child(void)
{
	const int saved_errno = errno;

	if (tracker.is_released || (!tracker.open_port_count && !tracker.is_tracking))
		return;
	fork_block();
	resources_for_each(resource_release, nullptr);
	tracker.is_released = true;
	fork_unblock();
	errno = saved_errno;
}

void dpdk_resources_begin_tracking(void)
{
	if (eal_is_running() && !eal_is_owned())
		return;
	if (!tracker.has_started)
		pthread_atfork(nullptr, nullptr, dpdk_resources_release_in_child);
	fork_block();
	resource_list_rebuild(&tracker.application, resource_collect_application);
	tracker.has_started = tracker.is_tracking = true;
	fork_unblock();
}

void dpdk_resources_end_tracking(int port_count_change)
{
	if (!tracker.is_tracking)
		return;
	fork_block();
	resource_list_rebuild(&tracker.dpdk, resource_collect_dpdk);
	tracker.open_port_count += port_count_change;
	tracker.is_tracking = false;
	fork_unblock();
}

bool dpdk_resources_are_released(void)
{
	return tracker.is_released;
}
