/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lane's Unix sockets. Their names are abstract, which leaves no file (unix(7)), and contain a
 * random ID, so that another user cannot bind one in advance. No function blocks.
 */
#pragma once

#include <stdint.h>

/* The doorbell becomes readable when it is rung. `*fd` is for fork_close_fd(). */
[[nodiscard]] int shm_doorbell_open(int *fd, uint64_t *id);
void shm_doorbell_ring(int own_fd, uint64_t id);
void shm_doorbell_drain(int fd);

/*
 * The listener receives descriptors, each with a tag, on one connection for each. Both ends check
 * that the other is the same user, and the receiver need not be running.
 */
[[nodiscard]] int shm_listener_open(int *fd, uint64_t *id);
[[nodiscard]] bool shm_send_descriptor(uint64_t listener_id, int fd, uint64_t tag);

/*
 * Passes each waiting descriptor to `handler`, and then closes it. Returns false if `handler` does,
 * or if the process has no free descriptor.
 */
typedef bool shm_descriptor_fn(void *arg, int fd, uint64_t tag);
[[nodiscard]] bool shm_receive_descriptors(int listener_fd, shm_descriptor_fn *handler, void *arg);
