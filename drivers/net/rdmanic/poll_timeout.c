/* SPDX-License-Identifier: BSD-3-Clause */
#include "poll_timeout.h"

#include "clock.h"

constexpr uint32_t SPIN_BELOW_US = 100;
constexpr uint32_t MAX_POLL_INTERVAL_US = 4000;

void delay_us(unsigned int us)
{
	uint64_t end_ns = clock_get_ns() + us * NS_PER_US;
	struct timespec end = timespec_from_ns(end_ns);

	while (clock_get_ns() < end_ns) {
		if (us >= SPIN_BELOW_US)
			clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, nullptr);
	}
}

struct poll_timeout poll_timeout_start(unsigned int ms)
{
	return (struct poll_timeout){ .deadline_ns = clock_get_ns() + ms * NS_PER_MS,
				      .interval_us = 8 };
}

bool poll_timeout_sleep(struct poll_timeout *timeout)
{
	/* The caller checks its condition once more after the deadline, in case this thread was
	 * descheduled. */
	if (timeout->expired)
		return false;
	delay_us(timeout->interval_us);
	timeout->interval_us =
		RTE_MIN(2 * timeout->interval_us, (unsigned int)MAX_POLL_INTERVAL_US);
	timeout->expired = clock_get_ns() >= timeout->deadline_ns;
	return true;
}
