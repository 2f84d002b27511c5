// SPDX-License-Identifier: BSD-3-Clause
// The clock_source of simulated ports: a Network's time, which a sleeping lane advances.
#pragma once

#include <poll.h>

#include <algorithm>

#include "support/network.h"

extern "C" {
#include "clock_source.h"
}

namespace fixture
{

struct SimClock : clock_source {
	// Simulated time is unrelated to CPU cycles, so refresh_cycles is 0.
	SimClock()
	    : clock_source{ .get_time_ns = GetTimeNs, .sleep = AdvanceTime, .refresh_cycles = 0 }
	{
	}

	static uint64_t GetTimeNs(const clock_source *clock)
	{
		return static_cast<const SimClock *>(clock)->network->GetTimeNs();
	}

	// Time passes even with a timeout of 0, as on a real clock, so that a polling loop ends.
	static int AdvanceTime(const clock_source *clock, int fd, uint64_t timeout_ns)
	{
		Network &network = *static_cast<const SimClock *>(clock)->network;
		const uint64_t deadline_ns =
			network.GetTimeNs() + std::clamp(timeout_ns, kUs, kInfinite / 2);
		pollfd wakeup = { .fd = fd, .events = POLLIN };

		do
			network.AdvanceTo(std::min(deadline_ns, network.GetNextArrivalNs()));
		while (network.GetTimeNs() < deadline_ns && poll(&wakeup, 1, 0) == 0);
		return 0;
	}

	Network *network = nullptr;
};

} // namespace fixture
