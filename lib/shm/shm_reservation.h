/* SPDX-License-Identifier: BSD-3-Clause */
/* Reserves an address or a port of a network namespace for one group of processes. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/*
 * The reservation lasts until fork_close_fd(fd), or the end of the process. If a process of this
 * user or of root has reserved `name` for another `group`, returns -EADDRINUSE with no error
 * message, and sets `*holder` to its PID, or to 0 if that is unknown.
 */
[[nodiscard]] int shm_reserve_name(const char *name, uint64_t group, int *fd, pid_t *holder);
