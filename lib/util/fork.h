/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Descriptors and mappings that a child of fork() does not inherit. O_CLOEXEC covers exec only.
 *
 * In the child, each descriptor is closed and the variable that holds it is -1, and each mapping
 * is replaced by private zero pages. Destroying an inherited object therefore touches neither the
 * parent's resources nor a descriptor number or address that the child has reused.
 *
 * This file depends on libc alone, so that the shim can link its own copy.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Evaluates `call`, which returns a descriptor or -1, and stores the result in `*owner`. No fork()
 * intervenes, so `call` must not block. `*owner` must stay at its address until fork_close_fd().
 * Returns the descriptor, or -1 with errno set.
 */
#define FORK_OPEN_FD(owner, call)                                                                  \
	__extension__({                                                                            \
		fork_block();                                                                      \
		const int tracked_fd = fork_track_fd(owner, call);                                 \
		fork_unblock();                                                                    \
		tracked_fd;                                                                        \
	})

/* Closes `*owner` unless it is negative, and sets it to -1. Preserves errno. */
void fork_close_fd(int *owner);

/*
 * Evaluates `call`, an mmap() or shmat() of `length` bytes. No fork() intervenes.
 * Returns the address, or MAP_FAILED with errno set.
 */
#define FORK_MAP(length, call)                                                                     \
	__extension__({                                                                            \
		fork_block();                                                                      \
		void *const tracked_address = fork_track_mapping(call, length);                    \
		fork_unblock();                                                                    \
		tracked_address;                                                                   \
	})

/* munmap() for a mapping from FORK_MAP(). */
void fork_unmap(void *address, size_t length);

/* Call before removing a mapping from FORK_MAP() by other means, such as shmdt(). */
void fork_untrack_mapping(void *address);

/*
 * For resources that one call does not create, such as a socket pair. Between fork_block() and
 * fork_unblock(), which nest and preserve errno, fork() waits and cancellation is disabled.
 */
void fork_block(void);
void fork_unblock(void);

/* Increases in a child, so an object that stores it at creation can tell that it is inherited. */
uint32_t fork_get_generation(void);

/* Both pass a failure through, and release the resource if they fail themselves. */
int fork_track_fd(int *owner, int fd);
void *fork_track_mapping(void *address, size_t length);
