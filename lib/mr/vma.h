/* SPDX-License-Identifier: BSD-3-Clause */
/* The process's virtual memory areas (VMAs), as the kernel reports them. */
#pragma once

#include "range_index.h"

struct vma {
	struct address_range range;
	bool is_shared;
	bool is_sysv; /* a System V segment */
};

/* Returns false if `address` is unmapped, or if /proc/self/maps cannot be read. */
bool vma_query(uintptr_t address, struct vma *vma);

/* Returns vm.max_map_count. */
uint32_t vma_get_max_count(void);

/* Faults pages in. Returns false unless all are mapped and readable or, if asked, writable. */
bool vma_populate(void *address, size_t length, bool writable);

/*
 * Maps the pages of the page-aligned `range` at a second address, for munmap() to release.
 * Returns null unless all of them are in shared mappings that the kernel can duplicate.
 */
void *vma_map_alias(struct address_range range);
