/* SPDX-License-Identifier: BSD-3-Clause */
/* The file in /dev/shm that holds a device's segment and pools. No function waits for a lock. */
#pragma once

#include <fcntl.h>

#include "shm.h"

constexpr int32_t SHM_PATH_BYTES = 256;

/* Every attachment holds a shared lock on this byte. The other bytes are for the caller's locks. */
constexpr off_t LOCK_IN_USE = 0;

/* Must stay at its address while it is open. */
struct shm_file {
	int fd;
	struct shm_segment *segment;
	uint64_t id; /* unique among the files that are open at the same time */
	char path[SHM_PATH_BYTES];
};

/* Opens this user's file for the device `name` in this network namespace, or creates it. */
[[nodiscard]] int shm_file_attach(struct shm_file *file, const char *name);

/* Unlinks the file unless another attachment uses it. It stays open and mapped. */
void shm_file_drop_reference(struct shm_file *file);
void shm_file_close(struct shm_file *file);

/*
 * Accessing a hole in a full tmpfs raises SIGBUS, so pages are allocated before use. Never raises
 * SIGXFSZ.
 */
[[nodiscard]] int shm_file_allocate(const struct shm_file *file, off_t offset, size_t bytes);
void shm_file_deallocate(const struct shm_file *file, off_t offset, size_t bytes);

/* Open file description locks on one byte. `type` is F_RDLCK, F_WRLCK or F_UNLCK. */
bool shm_try_lock_byte(int fd, short type, off_t byte);
bool shm_is_byte_locked(int fd, off_t byte);
