/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a region's keys from reaching pages that replace those that were registered.
 *
 * The VMAs under each region are registered with a userfaultfd. A thread that unmaps, moves or
 * discards part of one waits in the kernel until the monitor thread reads the event. That thread
 * suspends key lookups around the read, and records the range as a hole in each region that it
 * overlaps. A VMA can belong to one userfaultfd only, so all devices of a process share a monitor.
 */
#pragma once

#include "mkey.h"
#include "range_index.h"

constexpr uint32_t MR_MAX_HOLES = 8;

/* The monitor's state for one region. */
struct mr_watch {
	struct range_node node; /* the region's pages */
	struct mkey *entry;	/* null until mr_watch_enable() */
	uint8_t *address;	/* as registered */
	/* A second mapping of shared pages that give no events, which lanes use instead; or null.
	 */
	uint8_t *alias;
	bool has_private_pages;
	uint32_t hole_count;
	struct address_range holes[MR_MAX_HOLES];
};

/* Returns 0 or a negative errno. Leaves table->monitor null if the kernel denies userfaultfd. */
int unmap_monitor_attach(struct mkey_table *table);
void unmap_monitor_detach(struct mkey_table *table);

/*
 * These make system calls and may wait for the monitor thread: call them without the table's lock.
 * mr_watch_create() returns null if it cannot allocate. `length` must not be 0.
 */
struct mr_watch *mr_watch_create(struct unmap_monitor *monitor, void *address, size_t length);
void mr_watch_enable(struct unmap_monitor *monitor, struct mkey *entry);
void mr_watch_destroy(struct unmap_monitor *monitor, struct mr_watch *watch);

/* Returns the address at which lanes access the region's first byte. */
static inline uint8_t *mr_watch_get_host(const struct mr_watch *watch)
{
	return watch->alias ? watch->alias + ((uintptr_t)watch->address - watch->node.range.start)
			    : watch->address;
}

bool mr_watch_has_hole(const struct mr_watch *watch, struct address_range range);
