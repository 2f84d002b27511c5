// SPDX-License-Identifier: BSD-3-Clause
#include "sim/model.h"

#include <gtest/gtest.h>

using namespace fixture;

namespace
{

uint64_t GetEnvNumber(const char *name, uint64_t default_value)
{
	const char *text = getenv(name);

	return text != nullptr ? std::stoull(text) : default_value;
}

std::string FormatScenario(const Scenario &scenario)
{
	std::ostringstream out;

	out << "drop " << scenario.faults.drop << ", duplicate " << scenario.faults.duplicate
	    << ", reorder " << scenario.faults.reorder << ", corrupt " << scenario.faults.corrupt
	    << ", extra delay " << scenario.faults.max_extra_delay_ns << " ns, delay "
	    << scenario.fabric.delay_ns << " ns, " << scenario.fabric.gbps << " Gb/s, MTU "
	    << scenario.mtu << ", features " << scenario.features
	    << (scenario.renegotiates ? ", renegotiation" : "")
	    << (scenario.two_lanes_of_one_device ? ", one device" : "")
	    << (scenario.iwarp ? ", iWARP" : "")
	    << (scenario.library_memory ? ", library memory" : "")
	    << (scenario.psns_wrap ? ", PSN wrap" : "");
	return out.str();
}

class Loss : public testing::TestWithParam<int>
{
};

} // namespace

// MODEL_SEED is the first seed. Seeds are run until MODEL_OPERATIONS operations have succeeded.
TEST(Model, InvariantsHoldInRandomScenarios)
{
	const uint64_t operation_count = GetEnvNumber("MODEL_OPERATIONS", 1000000);
	const uint64_t first_seed = GetEnvNumber("MODEL_SEED", 1);
	uint64_t seed = first_seed;
	ModelStats total;

	for (; total.operations < operation_count; seed++) {
		ModelStats stats;

		try {
			stats = RunModel(MakeRandomScenario(seed));
		} catch (const std::exception &error) {
			ADD_FAILURE() << error.what() << "\nreplay with MODEL_SEED=" << seed
				      << " MODEL_OPERATIONS=1\n"
				      << FormatScenario(MakeRandomScenario(seed));
			stats.operations =
				operation_count / 10 + 1; // so that 10 failures end the run
		}
		total.operations += stats.operations;
		total.failed_connections += stats.failed_connections;
	}
	std::cout << "seeds " << first_seed << " to " << seed - 1 << ": " << total.operations
		  << " operations, " << total.failed_connections
		  << " connections ended by fault injection\n";
}

TEST(Model, SeedReplaysDeterministically)
{
	for (uint64_t seed = 1; seed <= 8; seed++) {
		const ModelStats first = RunModel(MakeRandomScenario(seed));
		const ModelStats second = RunModel(MakeRandomScenario(seed));

		EXPECT_EQ(std::tie(first.operations, first.frames, first.dropped, first.end_ns),
			  std::tie(second.operations, second.frames, second.dropped, second.end_ns))
			<< seed;
	}
}

TEST(Model, InvariantsHoldWhenSendingByReference)
{
	for (uint64_t seed = 1; seed <= 6; seed++) {
		Scenario scenario;

		scenario.seed = seed;
		scenario.two_lanes_of_one_device = scenario.library_memory = true;
		scenario.faults.drop = seed % 2 == 0 ? 0.01 : 0;
		EXPECT_NO_THROW(RunModel(scenario)) << "seed " << seed;
	}
}

TEST(Model, InvariantsHoldWithSelectiveRepeat)
{
	for (uint64_t seed = 1; seed <= 6; seed++) {
		Scenario scenario;

		scenario.seed = seed;
		scenario.features = seed % 2 == 0 ? 2 : UINT32_MAX;
		scenario.faults.drop = 0.05;
		scenario.fabric.delay_ns = seed <= 2 ? 500 * kUs : 2 * kUs;
		scenario.psns_wrap = true;
		scenario.renegotiates = seed > 4;
		EXPECT_NO_THROW(RunModel(scenario)) << "seed " << seed;
	}
}

TEST_P(Loss, DataArrivesIntactOnceAndInOrderAcrossPsnWrap)
{
	Scenario scenario;

	scenario.seed = GetParam();
	scenario.faults.drop = GetParam() / 100.0;
	scenario.psns_wrap = true;
	const ModelStats stats = RunModel(scenario);

	EXPECT_NEAR(double(stats.dropped) / double(stats.frames), scenario.faults.drop, 0.02);
}

INSTANTIATE_TEST_SUITE_P(Percent, Loss, testing::Values(0, 1, 10, 30));
