/* SPDX-License-Identifier: BSD-3-Clause */
// Timers, the hash table, the payload copy, and the parsers of option values.
#include <algorithm>
#include <random>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

extern "C" {
#include "copy.h"
#include "error.h"
#include "hash_table.h"
#include "ipaddr.h"
#include "spec.h"
#include "text.h"
#include "timer.h"
}

using testing::HasSubstr;

namespace
{

std::vector<uint64_t> *expired_times;

struct TestTimer {
	struct timer timer;
	uint64_t expiry_ns = TIMEOUT_INFINITE;
};

void RecordExpiry(struct timer *timer, uint64_t)
{
	auto *entry = reinterpret_cast<TestTimer *>(timer);

	expired_times->push_back(entry->expiry_ns);
	entry->expiry_ns = TIMEOUT_INFINITE;
}

TEST(Timers, ExpireInOrderAfterRandomStartsReschedulesAndStops)
{
	std::mt19937 random(1);
	std::vector<TestTimer> entries(200);
	struct timers timers = {};
	uint64_t now = 0;

	for (TestTimer &entry : entries)
		timer_init(&entry.timer, RecordExpiry);
	for (int round = 0; round < 2000; round++) {
		std::vector<uint64_t> expected;
		std::vector<uint64_t> actual;

		for (int change = 0; change < 20; change++) {
			TestTimer &entry = entries[random() % entries.size()];

			entry.expiry_ns = random() % 4 ? now + random() % 1000 : TIMEOUT_INFINITE;
			timer_start(&timers, &entry.timer, entry.expiry_ns);
		}
		now += random() % 100;
		for (const TestTimer &entry : entries) {
			if (entry.expiry_ns <= now)
				expected.push_back(entry.expiry_ns);
		}
		std::sort(expected.begin(), expected.end());
		expired_times = &actual;
		timers_run(&timers, now);
		expired_times = nullptr;
		ASSERT_EQ(actual, expected);
	}
}

TEST(HashTable, VisitsEachLinkedNodeOnceAfterGrowth)
{
	static std::vector<uint64_t> visited_keys;
	std::vector<hash_node> nodes(1000);
	std::vector<uint64_t> expected;
	hash_table table = {};

	visited_keys.clear();
	ASSERT_EQ(hash_table_init(&table), 0);
	for (size_t i = 0; i < nodes.size(); i++)
		hash_table_add(&table, &nodes[i], i * 96);
	for (size_t i = 0; i < nodes.size(); i++) {
		if (i % 3 == 0)
			hash_table_remove(&table, &nodes[i]);
		else
			expected.push_back(i * 96);
	}
	hash_table_visit(&table, [](hash_node *node) { visited_keys.push_back(node->key); });
	EXPECT_THAT(visited_keys, testing::UnorderedElementsAreArray(expected));
	hash_table_fini(&table);
}

TEST(Copy, CopiesExactlyLenBytes)
{
	std::vector<uint8_t> src(200);

	std::generate(src.begin(), src.end(), [n = 0]() mutable { return ++n; });
	for (size_t len = 1; len < 160; len++) {
		std::vector<uint8_t> expected(200);
		std::vector<uint8_t> actual(200);

		std::copy_n(&src[1], len, &expected[3]);
		copy_bytes(&actual[3], &src[1], len);
		ASSERT_EQ(actual, expected) << len;
	}
}

TEST(Text, ParsesSizesWithAnyUnitSpelling)
{
	for (const char *text : { "4096", "4k", "4K", "4KiB", "4 kib", "4KB", " 4096 B\r\n",
				  "0x1000", "4096 bytes", "0.00390625M" }) {
		uint64_t bytes = 0;

		EXPECT_EQ(text_parse_size("size", text, 0, UINT64_MAX, &bytes), 0) << text;
		EXPECT_EQ(bytes, 4096U) << text;
	}
}

TEST(Text, InvalidSizeErrorNamesOptionAndValue)
{
	for (const char *text : { "", "k", "-1", "4x", "4,096", "4.096", "1.0001k", "4 096", "4kk",
				  "1e3", "99999999999999999999", "17000000T" }) {
		uint64_t bytes = 0;

		EXPECT_LT(text_parse_size("--size", text, 0, UINT64_MAX, &bytes), 0) << text;
		EXPECT_THAT(error_get_message(), HasSubstr(std::string("--size '") + text + "'"));
	}
}

TEST(Text, ProbabilitiesAreFractionsOrPercentages)
{
	double probability = 0;

	for (const char *text : { "0.01", ".01", "1%", "1 %" }) {
		EXPECT_EQ(text_parse_probability("drop", text, &probability), 0) << text;
		EXPECT_DOUBLE_EQ(probability, 0.01);
	}
	for (const char *text : { "5", "101%", "0,01", "often" })
		EXPECT_LT(text_parse_probability("drop", text, &probability), 0) << text;
}

std::string ReformatEndpoint(const char *text)
{
	struct in6_addr ip = {};
	uint16_t port = 7;

	return ip_parse_endpoint(text, &ip, &port) < 0 ? "invalid"
						       : ip_format_endpoint(&ip, port).text;
}

TEST(Addresses, ParsesIpv4AndIpv6Endpoints)
{
	EXPECT_EQ(ReformatEndpoint(" 192.0.2.1 "), "192.0.2.1:7");
	EXPECT_EQ(ReformatEndpoint("192.0.2.1:99"), "192.0.2.1:99");
	EXPECT_EQ(ReformatEndpoint("2001:DB8::1"), "[2001:db8::1]:7");
	EXPECT_EQ(ReformatEndpoint("[2001:db8::1]:99"), "[2001:db8::1]:99");
	EXPECT_EQ(ReformatEndpoint("localhost:99"), "127.0.0.1:99");
	for (const char *text :
	     { "", "192.0.2", "192.0.2.256", "192.0.2.1:65536", "192.0.2.1/24", "[::1" })
		EXPECT_EQ(ReformatEndpoint(text), "invalid") << text;
}

TEST(Addresses, PrefixMatchIsBitExact)
{
	struct ip_prefix prefix = {};
	struct in6_addr inside = {};
	struct in6_addr outside = {};

	ASSERT_EQ(ip_parse_prefix("10.0.4.1/22", &prefix), 0);
	ASSERT_EQ(ip_parse("10.0.7.255", &inside), 0);
	ASSERT_EQ(ip_parse("10.0.8.0", &outside), 0);
	EXPECT_TRUE(ip_in_prefix(&inside, &prefix));
	EXPECT_FALSE(ip_in_prefix(&outside, &prefix));
	EXPECT_LT(ip_parse_prefix("10.0.4.1/33", &prefix), 0);
}

TEST(Spec, IgnoresCaseSpacesAndLineEnds)
{
	struct spec spec = {};

	ASSERT_EQ(spec_parse(" PCI = 00:03.0 , IP=10.0.0.1/24,caps=-odp, -sg_gaps,\r\n", &spec), 0);
	EXPECT_STREQ(spec.kind, "pci");
	EXPECT_STREQ(spec.target, "00:03.0");
	EXPECT_STREQ(spec_get(&spec, "ip"), "10.0.0.1/24");
	ASSERT_EQ(spec.option_count, 3U);
	EXPECT_STREQ(spec.options[2].key, "caps");
	EXPECT_STREQ(spec.options[2].value, "-sg_gaps");
}

TEST(Spec, ErrorNamesTheInvalidKey)
{
	struct spec spec = {};

	EXPECT_EQ(spec_parse("local,mtu", &spec), -EINVAL);
	EXPECT_THAT(error_get_message(), HasSubstr("'mtu' has no value"));
	EXPECT_EQ(spec_parse("local,mtu=1500,MTU=9000", &spec), -EINVAL);
	EXPECT_THAT(error_get_message(), HasSubstr("'mtu' is given twice"));
	EXPECT_EQ(spec_parse(std::string(4000, 'x').c_str(), &spec), -EINVAL);
	EXPECT_THAT(error_get_message(), HasSubstr("longer than"));
}

} // namespace
