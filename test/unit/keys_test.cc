// SPDX-License-Identifier: BSD-3-Clause
// The choice of keys, and what runs under the key table's lock.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "support/regions.h"

extern "C" {
#include "transfer.h"
}

using namespace fixture;

namespace
{

std::function<void()> on_munmap;

class Keys : public testing::Test
{
protected:
	// Registers an MR of length 0, which needs no system call.
	rdmanic_mr *RegisterRegion()
	{
		rdmanic_mr *mr;

		CheckResult(rdmanic_mr_reg(node.pd, &word, 0, kAllAccess, &mr));
		return mr;
	}

	// Registers and deregisters `count` regions, one at a time.
	std::vector<uint32_t> GenerateKeys(size_t count)
	{
		std::vector<uint32_t> keys(count);

		for (uint32_t &key : keys) {
			rdmanic_mr *mr = RegisterRegion();

			key = rdmanic_mr_key(mr);
			CheckResult(rdmanic_mr_dereg(mr));
		}
		return keys;
	}

	bool IsValid(uint32_t key)
	{
		const mkey_access_ctx ctx = { node.pd->table, node.pd, 1 };
		mkey_range range;

		return mkey_resolve(&ctx, key, RDMANIC_ACCESS_REMOTE_READ,
				    reinterpret_cast<uintptr_t>(&word), 0, &range);
	}

	bool IsTableLocked() const
	{
		return pthread_mutex_trylock(&node.pd->table->lock) != 0 ||
		       pthread_mutex_unlock(&node.pd->table->lock) != 0;
	}

	Network network{ 1 }; // seeds the library
	EventLoop loop{ &network };
	Node node{ loop, network.AddPort().spec };
	uint64_t word = 0;
};

size_t CountMostFrequent(const std::vector<uint32_t> &values)
{
	std::map<uint32_t, size_t> counts;
	size_t max_count = 0;

	for (const uint32_t value : values)
		max_count = std::max(max_count, ++counts[value]);
	return max_count;
}

TEST_F(Keys, AreUnpredictableFromEarlierKeys)
{
	const std::vector<uint32_t> keys = GenerateKeys(20000);
	std::map<const mkey *, uint32_t> last_keys;
	std::vector<uint32_t> index_steps;
	std::vector<uint32_t> tag_steps;

	for (size_t i = 1; i < keys.size(); i++) {
		uint32_t &last_key = last_keys[mkey_lookup(node.pd->table, keys[i])];

		index_steps.push_back((keys[i] >> 8) - (keys[i - 1] >> 8));
		if (last_key != 0)
			tag_steps.push_back((keys[i] - last_key) & 0xff);
		last_key = keys[i];
	}
	ASSERT_GT(tag_steps.size(), 10000U);
	EXPECT_LT(CountMostFrequent(index_steps), 10U);
	EXPECT_LT(CountMostFrequent(tag_steps), tag_steps.size() / 100);
}

TEST_F(Keys, DoNotRepeatWithin131072Registrations)
{
	std::vector<uint32_t> keys = GenerateKeys(131072);

	std::ranges::sort(keys);
	EXPECT_EQ(std::ranges::adjacent_find(keys), keys.end());
}

TEST_F(Keys, StayValidWhileTheTableGrowsToItsLimit)
{
	std::vector<rdmanic_mr *> regions(node.GetLimits().keys);
	rdmanic_mr *excess;

	std::ranges::generate(regions, [&] { return RegisterRegion(); });
	EXPECT_EQ(rdmanic_mr_reg(node.pd, &word, 1, 0, &excess), -ENOMEM);
	EXPECT_FALSE(IsValid(0));
	EXPECT_FALSE(IsValid(UINT32_MAX));
	for (rdmanic_mr *mr : regions) {
		const uint32_t key = rdmanic_mr_key(mr);

		ASSERT_TRUE(IsValid(key)) << key;
		CheckResult(rdmanic_mr_dereg(mr));
		ASSERT_FALSE(IsValid(key)) << key;
	}
}

TEST_F(Keys, ARequestCanChangeOnlyTheTag)
{
	const mkey_access_ctx ctx = { node.pd->table, node.pd, 1 };
	const Frmr region(node, 1);
	const iovec fragment = { &word, sizeof(word) };
	Wr wr = region.MakeRegMrWr();

	CheckResult(rdmanic_mr_map(region, &fragment, 1));
	for (uint32_t bit = 8; bit < 32; bit++) {
		wr.reg.key ^= 1U << bit;
		EXPECT_FALSE(frmr_register(&ctx, &wr)) << bit;
		wr.reg.key ^= 1U << bit;
	}
	EXPECT_TRUE(frmr_register(&ctx, &wr));
}

TEST_F(Keys, LibraryMemoryIsFreedWithoutTheTablesLock)
{
	std::vector<bool> lock_states;
	void *memory;

	CheckResult(rdmanic_mem_alloc(node.dev, kPageSize, &memory));
	on_munmap = [&] { lock_states.push_back(IsTableLocked()); };
	EXPECT_EQ(rdmanic_mem_free(node.dev, memory), 0);
	on_munmap = nullptr;
	EXPECT_EQ(lock_states, std::vector<bool>{ false });
}

TEST_F(Keys, DeregistrationWaitsForAPollWithoutTheTablesLock)
{
	rdmanic_mr *mr = RegisterRegion();
	const uint32_t key = rdmanic_mr_key(mr);
	std::atomic<bool> is_deregistered = false;
	mkey_reader reader = {};

	mkey_reader_add(node.pd->table, &reader);
	mkey_reader_enter(&reader);
	std::thread thread([&] { is_deregistered = rdmanic_mr_dereg(mr) == 0; });

	while (IsValid(key))
		std::this_thread::yield();
	EXPECT_FALSE(IsTableLocked());
	EXPECT_FALSE(is_deregistered);
	mkey_reader_leave(&reader);
	thread.join();
	EXPECT_TRUE(is_deregistered);
	mkey_reader_remove(node.pd->table, &reader);
}

} // namespace

extern "C" int munmap(void *address, size_t length) noexcept
{
	static const auto next = reinterpret_cast<decltype(&munmap)>(dlsym(RTLD_NEXT, "munmap"));

	if (on_munmap)
		on_munmap();
	return next(address, length);
}
