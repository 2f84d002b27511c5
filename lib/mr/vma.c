/* SPDX-License-Identifier: BSD-3-Clause */
#include "vma.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/* struct procmap_query of Linux 6.11's include/uapi/linux/fs.h; Debian 12's headers predate it. */
struct maps_query {
	uint64_t size;
	uint64_t query_flags;
	uint64_t query_addr;
	uint64_t vma_start;
	uint64_t vma_end;
	uint64_t vma_flags;
	uint64_t vma_page_size;
	uint64_t vma_offset;
	uint64_t inode;
	uint32_t dev_major;
	uint32_t dev_minor;
	uint32_t vma_name_size;
	uint32_t build_id_size;
	uint64_t vma_name_addr;
	uint64_t build_id_addr;
};

constexpr unsigned long MAPS_QUERY_IOCTL = _IOWR('f', 17, struct maps_query);
constexpr uint64_t MAPS_QUERY_SHARED = 0x08;
constexpr uint32_t DEFAULT_MAX_MAP_COUNT = 65530;
/*
 * madvise() holds the process's mmap_lock for reading. A thread that wants it for writing then
 * blocks every later reader, which on Linux 6.1 includes a lane's page faults.
 */
constexpr uintptr_t POPULATE_CHUNK_BYTES = 2 << 20;

static bool vma_name_is_sysv(const char *name)
{
	return strncmp(name, "/SYSV", strlen("/SYSV")) == 0;
}

/* Returns false with errno set on failure. */
static bool vma_query_ioctl(FILE *maps, uintptr_t address, struct vma *vma)
{
	char name[PATH_MAX] = "";
	struct maps_query query = { .size = sizeof(query),
				    .query_addr = address,
				    .vma_name_size = sizeof(name),
				    .vma_name_addr = (uintptr_t)name };

	if (ioctl(fileno(maps), MAPS_QUERY_IOCTL, &query) < 0)
		return false;
	*vma = (struct vma){ .range = { query.vma_start, query.vma_end },
			     .is_shared = query.vma_flags & MAPS_QUERY_SHARED,
			     .is_sysv = vma_name_is_sysv(name) };
	return true;
}

/* Lines are "START-END rwxp OFFSET DEVICE INODE NAME", in ascending order (proc(5)). */
static bool vma_parse_maps(FILE *maps, uintptr_t address, struct vma *vma)
{
	char *line = nullptr;
	size_t capacity = 0;
	bool found = false;

	while (!found && getline(&line, &capacity, maps) > 0) {
		char *pos;

		vma->range.start = strtoul(line, &pos, 16);
		vma->range.end = strtoul(pos + 1, &pos, 16);
		if (vma->range.start > address)
			break;
		found = address < vma->range.end;
		vma->is_shared = pos[strlen(" rwx")] == 's';
		vma->is_sysv = vma_name_is_sysv(strchrnul(pos, '/'));
	}
	free(line);
	return found;
}

bool vma_query(uintptr_t address, struct vma *vma)
{
	FILE *maps = fopen("/proc/self/maps", "rce");

	if (!maps)
		return false;
	/* The text takes time linear in the number of VMAs, but is all that Linux 6.1 has. */
	const bool found = vma_query_ioctl(maps, address, vma) ||
			   (errno != ENOENT && vma_parse_maps(maps, address, vma));

	fclose(maps);
	return found;
}

uint32_t vma_get_max_count(void)
{
	FILE *file = fopen("/proc/sys/vm/max_map_count", "rce");
	uint32_t count = DEFAULT_MAX_MAP_COUNT;
	char text[16];

	if (!file)
		return count;
	if (fgets(text, sizeof(text), file))
		count = (uint32_t)strtoul(text, nullptr, 10);
	fclose(file);
	return count;
}

bool vma_populate(void *address, size_t length, bool writable)
{
	const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	const uintptr_t end = (uintptr_t)address + length;
	uintptr_t pos = RTE_ALIGN_FLOOR((uintptr_t)address, (uintptr_t)getpagesize());

	while (length && pos < end) {
		const size_t chunk_bytes = RTE_MIN(end - pos, POPULATE_CHUNK_BYTES);

		if (madvise((void *)pos, chunk_bytes, advice) < 0)
			return false;
		pos += chunk_bytes;
	}
	return true;
}

void *vma_map_alias(struct address_range range)
{
	const size_t length = range.end - range.start;
	uint8_t *alias = mmap(nullptr, length, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct vma vma;

	if (alias == MAP_FAILED)
		return nullptr;
	for (uintptr_t pos = range.start; pos < range.end; pos = vma.range.end) {
		/* With an old_size of 0, mremap(2) duplicates a shared mapping. */
		if (!vma_query(pos, &vma) || !vma.is_shared ||
		    mremap((void *)pos, 0, RTE_MIN(vma.range.end, range.end) - pos,
			   MREMAP_MAYMOVE | MREMAP_FIXED,
			   alias + (pos - range.start)) == MAP_FAILED) {
			munmap(alias, length);
			return nullptr;
		}
	}
	madvise(alias, length, MADV_DONTFORK);
	return alias;
}
