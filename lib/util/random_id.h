/* SPDX-License-Identifier: BSD-3-Clause */
/* Random IDs for files, sockets and other objects that processes must not name alike. */
#pragma once

#include <stdint.h>
#include <sys/random.h>

/*
 * Unlike random_get_seed(), this differs between two runs that replay one seed. A request of up to
 * 256 bytes is never partial or interrupted (getrandom(2)).
 */
static inline uint64_t random_get_id(void)
{
	uint64_t id = 0;

	return getrandom(&id, sizeof(id), 0) == sizeof(id) ? id : 0;
}
