/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Close-on-fork descriptors (POSIX's FD_CLOFORK, which Linux lacks), so that a forked child does
 * not keep a backing file locked or open. In the child, each variable that held one is -1.
 */
#pragma once

#include <sys/types.h>

#include "list.h"

/* Zero-initialize it. It must stay at its address until clofork_close_fd(). */
struct clofork_entry {
	struct list node;
	int *owner; /* the variable that holds the descriptor; null unless it is tracked */
	/* These identify the file, in case the application closes the descriptor and reuses it. */
	dev_t device;
	ino_t inode;
};

/*
 * Between these two, which do not nest, fork() waits and cancellation is disabled. Pass the result
 * of the first to the second.
 */
[[nodiscard]] int clofork_block_fork(void);
void clofork_unblock_fork(int cancel_state);

/* Stores `fd` in `*owner`, and tracks it unless it is negative. fork() must be blocked. */
void clofork_track_fd(struct clofork_entry *entry, int *owner, int fd);

/* Closes `*owner` unless it is negative, and sets it to -1. */
void clofork_close_fd(struct clofork_entry *entry, int *owner);

/* Tracks the result of `call`, a descriptor or -1 with errno set, and evaluates to it. */
#define CLOFORK_OPEN_FD(entry, owner, call)                                                        \
	__extension__({                                                                            \
		const int saved_cancel_state = clofork_block_fork();                               \
		clofork_track_fd(entry, owner, call);                                              \
		clofork_unblock_fork(saved_cancel_state);                                          \
		*(owner);                                                                          \
	})
