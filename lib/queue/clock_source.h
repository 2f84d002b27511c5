/* SPDX-License-Identifier: BSD-3-Clause */
/* A lane's time base: CLOCK_MONOTONIC, unless its port supplies another. */
#pragma once

#include <stdint.h>

struct clock_source {
	/* Every lane of the device may call this at the same time. */
	uint64_t (*get_time_ns)(const struct clock_source *clock);

	/*
	 * Returns 0 when `fd` is readable or `timeout_ns` of this clock have passed, or a negative
	 * errno. `fd` may be -1, and `timeout_ns` may be 0.
	 */
	int (*sleep)(const struct clock_source *clock, int fd, uint64_t timeout_ns);

	/* For how many CPU cycles a lane may reuse a result of get_time_ns(). */
	uint64_t refresh_cycles;
};

extern const struct clock_source monotonic_clock_source;
