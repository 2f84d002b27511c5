// SPDX-License-Identifier: BSD-3-Clause
// The model check: random requests, state changes and faults on complete devices.
#pragma once

#include "support/network.h"

namespace fixture
{

struct Scenario {
	uint64_t seed = 1;
	uint64_t operations = 5000; // successful operations after which the run ends
	Faults faults;
	Fabric fabric;
	uint32_t mtu = 1500;
	uint32_t connection_count = 1;
	uint32_t depth = 32;
	bool ipv6 = false;
	bool two_lanes_of_one_device = false;
	bool library_memory = false; // payloads between lanes are sent by reference
	bool psns_wrap = false;	     // connects without the CM, with PSNs close to wrapping
	uint32_t features = 0;	     // the extensions that the hosts offer
	bool renegotiates = false;   // the extensions stop working at times
	bool injects_faults = false; // SQ drains, QP errors, disconnects and link loss

	// Runs on byte streams, which are lossless but have partial transfers and a limited window.
	bool iwarp = false;
	size_t max_chunk_size = 0;
	size_t stream_window = 1 << 20;
};

// Derives every field from `seed`.
Scenario MakeRandomScenario(uint64_t seed);

struct ModelStats {
	uint64_t operations = 0;
	uint64_t failed_connections = 0;
	uint64_t frames = 0;
	uint64_t dropped = 0;
	uint64_t end_ns = 0;
};

// Throws at the first violated invariant.
ModelStats RunModel(const Scenario &scenario);

} // namespace fixture
