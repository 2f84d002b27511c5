/* SPDX-License-Identifier: BSD-3-Clause */
/* Polling a hardware condition with a timeout and exponential backoff. */
#pragma once

#include "bits.h"

/* Use: `while (!is_done()) if (!poll_timeout_sleep(&timeout)) return -ETIMEDOUT;` */
struct poll_timeout {
	uint64_t deadline_ns;
	unsigned int interval_us;
	bool expired;
};

struct poll_timeout poll_timeout_start(unsigned int ms);
bool poll_timeout_sleep(struct poll_timeout *timeout);

/* Delays for at least `us` microseconds, even if signals interrupt the sleep. */
void delay_us(unsigned int us);
