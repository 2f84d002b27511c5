/* SPDX-License-Identifier: BSD-3-Clause */
/* The RAM backend. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "buffers.h"

/* Zeroes the range, and returns its whole pages to the kernel. */
static void ram_zero_range(uint8_t *start, uint8_t *end)
{
	uint8_t *first_page = start + -(uintptr_t)start % NVME_PAGE_BYTES;
	uint8_t *last_page = end - (uintptr_t)end % NVME_PAGE_BYTES;

	if (first_page < last_page &&
	    madvise(first_page, (size_t)(last_page - first_page), MADV_REMOVE) == 0) {
		memset(start, 0, (size_t)(first_page - start));
		start = last_page;
	}
	memset(start, 0, (size_t)(end - start));
}

/* Reads bypass the backend: they are sent directly from `ns->ram`. */
static int ram_submit_io(void *context, struct rdmanic_nvmet_io *io)
{
	uint8_t *pos = ((struct arena *)context)->bytes + io->offset;

	if (io->op == RDMANIC_NVMET_WRITE) {
		for (uint32_t i = 0; i < io->iov_count; i++)
			pos = mempcpy(pos, io->iov[i].iov_base, io->iov[i].iov_len);
	} else if (io->op != RDMANIC_NVMET_FLUSH) {
		ram_zero_range(pos, pos + io->length);
	}
	return 0;
}

static int ram_close(struct nvmet_ns *ns)
{
	arena_close(ns->context);
	free(ns->context);
	return 0;
}

int rdmanic_nvmet_add_ram_ex(struct rdmanic_nvmet *target, struct rdmanic_nvmet_ns_attr *attr,
			     uint32_t nsid)
{
	struct nvmet_ns prototype = { .ops = { .submit = ram_submit_io, .close = ram_close },
				      .requested_id = nsid,
				      .store = { .kind = STORE_RAM, .is_empty = true } };
	struct arena *arena;
	int ret = namespace_validate_attr("the RAM namespace", attr);

	if (ret < 0)
		return ret;
	arena = calloc(1, sizeof(*arena));
	if (!arena)
		return set_error_no_memory("a namespace");
	prototype.context = arena;
	ret = arena_open(arena, target, attr->bytes, ARENA_SHARED);
	if (ret < 0) {
		ram_close(&prototype);
		return ret;
	}
	prototype.ram = arena->bytes;
	prototype.ram_lkey = arena->lkey;
	snprintf(prototype.store.name, sizeof(prototype.store.name), RAM_NAME_PREFIX "%" PRIu64,
		 attr->bytes);
	return namespace_add(target, &prototype, attr);
}

int rdmanic_nvmet_add_ram(struct rdmanic_nvmet *target, struct rdmanic_nvmet_ns_attr *attr)
{
	return rdmanic_nvmet_add_ram_ex(target, attr, 0);
}
