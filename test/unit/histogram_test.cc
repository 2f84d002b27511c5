// SPDX-License-Identifier: BSD-3-Clause
#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include <gtest/gtest.h>

extern "C" {
#include "histogram.h"
#include "units.h"
}

namespace
{

TEST(Histogram, PercentilesOfMergedHalvesMatchTheSortedSamples)
{
	for (unsigned int seed = 0; seed < 20; seed++) {
		std::mt19937_64 random(seed);
		auto all = std::make_unique<histogram>(), half = std::make_unique<histogram>();
		std::vector<uint64_t> samples(1000UL << seed % 8);

		for (uint64_t &sample : samples) {
			sample = random() >> (24 + random() % 40);
			histogram_add(random() % 2 != 0 ? all.get() : half.get(), sample, 1);
		}
		histogram_merge(all.get(), half.get());
		std::sort(samples.begin(), samples.end());
		for (uint64_t per_100k : { 1000, 50000, 90000, 99000, 99900, 99990, 99999 }) {
			uint64_t exact = samples[(samples.size() * per_100k + 99999) / 100000 - 1];

			EXPECT_NEAR(histogram_get_percentile(all.get(), per_100k / 1000.0), exact,
				    exact * 0.002)
				<< "seed " << seed << " at " << per_100k;
		}
		EXPECT_EQ(histogram_get_percentile(all.get(), 0), samples.front());
		EXPECT_EQ(histogram_get_percentile(all.get(), 100), samples.back());
		EXPECT_EQ(histogram_count_up_to(all.get(), samples.back()), samples.size());
	}
}

TEST(Histogram, KeepsTheExactMaximumPastItsRange)
{
	auto samples = std::make_unique<histogram>();

	EXPECT_EQ(histogram_get_percentile(samples.get(), 50), 0U);
	histogram_add(samples.get(), 10, 3);
	histogram_add(samples.get(), UINT64_C(1) << 50, 1);
	EXPECT_EQ(histogram_get_percentile(samples.get(), 75), 10U);
	EXPECT_EQ(histogram_get_percentile(samples.get(), 100), UINT64_C(1) << 50);
}

TEST(Units, ShowThreeDigitsAndExactSizes)
{
	EXPECT_STREQ(format_duration(999).text, "999 ns");
	EXPECT_STREQ(format_duration(999.9).text, "1.00 us");
	EXPECT_STREQ(format_duration(3600e9).text, "3600 s");
	EXPECT_STREQ(format_rate(17.24e6).text, "17.2 M/s");
	EXPECT_STREQ(format_bytes(4096).text, "4 KiB");
	EXPECT_STREQ(format_bytes(4097).text, "4097 B");
}

} // namespace
