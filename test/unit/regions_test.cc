// SPDX-License-Identifier: BSD-3-Clause
// Registering, advising and invalidating, where no peer is needed.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "support/regions.h"

extern "C" {
#include "mw.h"
#include "transfer.h"
}

using namespace fixture;

namespace
{

class Regions : public testing::Test
{
protected:
	int Advise(rdmanic_advice advice, const Slice &range) const
	{
		const rdmanic_sge sge = range.ToSge();

		return rdmanic_mr_advise(node.pd, advice, &sge, 1);
	}

	EventLoop loop;
	Node node{ loop, MakeUniqueName("local=regions") };
};

uint64_t GetThreadCpuNs()
{
	timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * kSecond + now.tv_nsec;
}

// Takes the minimum thread CPU time of several runs, so that load on the host has no effect.
TEST_F(Regions, ATebibyteOnDemandRegistersInUnderAMillisecond)
{
	MappedRegion sparse(node, size_t{ 1 } << 40, kOnDemand);
	uint64_t best_ns = kInfinite;

	for (int i = 0; i < 10; i++) {
		sparse.Destroy();
		const uint64_t start_ns = GetThreadCpuNs();

		CheckResult(
			rdmanic_mr_reg(node.pd, sparse.data, sparse.size, kOnDemand, &sparse.raw));
		best_ns = std::min(best_ns, GetThreadCpuNs() - start_ns);
	}
	EXPECT_LT(best_ns, kMs);
}

TEST_F(Regions, RegistrationChecksPagesUnlessOnDemand)
{
	MappedRegion memory(node, 4 * kPageSize, kOnDemand);
	const auto try_register = [&](size_t pages, uint32_t access) {
		rdmanic_mr *mr;
		const int ret = rdmanic_mr_reg(node.pd, memory.data + 1, pages * kPageSize - 1,
					       access, &mr);

		return ret < 0 ? ret : rdmanic_mr_dereg(mr);
	};

	memory.ProtectPage(1, PROT_READ);
	memory.UnmapPage(2);
	EXPECT_EQ(try_register(1, kAllAccess), 0);
	EXPECT_EQ(try_register(2, kAllAccess), -EFAULT);
	EXPECT_EQ(try_register(2, RDMANIC_ACCESS_REMOTE_READ), 0);
	EXPECT_EQ(try_register(4, RDMANIC_ACCESS_REMOTE_READ), -EFAULT);
	EXPECT_EQ(try_register(4, kOnDemand), 0);
}

TEST_F(Regions, AdviceFaultsInItsRangeAndNoMore)
{
	const MappedRegion region(node, 16 * kPageSize, kOnDemand);

	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH_NO_FAULT, region), 0);
	EXPECT_EQ(region.CountResidentPages(region.size), 0U);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH_WRITE,
			 region.GetRange(kPageSize - 1, kPageSize + 2)),
		  0);
	EXPECT_EQ(region.CountResidentPages(region.size), 3U);
}

TEST_F(Regions, BadAdviceFailsAsIbvAdviseMrDocuments)
{
	MappedRegion region(node, 3 * kPageSize, RDMANIC_ACCESS_ON_DEMAND);
	const Buffer ordinary(node, 8);

	region.UnmapPage(1);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, region.GetPrefix(kPageSize)), 0);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, region), -EFAULT);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, region.GetRange(2 * kPageSize, kPageSize + 1)),
		  -EFAULT);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, region.WithKey(region.key ^ 1)), -ENOENT);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH_WRITE, region.GetPrefix(1)), -EPERM);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, ordinary), -EINVAL);
}

TEST_F(Regions, MapRejectsAnInvalidFragmentList)
{
	const Frmr region(node, 1);
	const Buffer ordinary(node, 8);
	const iovec list[] = { { ordinary.data, 8 }, { ordinary.data, SIZE_MAX } };
	rdmanic_mr *mr;

	EXPECT_EQ(rdmanic_mr_map(region, list, 2), -EINVAL);
	EXPECT_EQ(rdmanic_mr_map(region, list + 1, 1), -EINVAL);
	EXPECT_EQ(rdmanic_mr_map(ordinary.mr, list, 1), -EINVAL);
	EXPECT_EQ(rdmanic_mr_alloc(node.pd, 0, &mr), -EINVAL);
	EXPECT_EQ(rdmanic_mr_alloc(node.pd, RDMANIC_FRAGMENTS_MAX + 1, &mr), -EINVAL);
}

TEST_F(Regions, AnMrHoldsOnlyTheBlockThatContainsIt)
{
	constexpr size_t kSizes[] = { 1, 5000, 1 << 20, 3 << 20 };
	void *blocks[std::size(kSizes)];

	for (size_t i = 0; i < std::size(kSizes); i++)
		CheckResult(rdmanic_mem_alloc(node.dev, kSizes[i], &blocks[i]));
	for (size_t i = 0; i < std::size(kSizes); i++) {
		uint8_t *last_byte = static_cast<uint8_t *>(blocks[i]) + kSizes[i] - 1;
		rdmanic_mr *mr;

		CheckResult(rdmanic_mr_reg(node.pd, last_byte, 1, kAllAccess, &mr));
		EXPECT_EQ(rdmanic_mem_free(node.dev, last_byte + 1), -EINVAL);
		EXPECT_EQ(rdmanic_mem_free(node.dev, blocks[i]), -EBUSY);
		CheckResult(rdmanic_mr_dereg(mr));
		EXPECT_EQ(rdmanic_mem_free(node.dev, blocks[i]), 0);
		EXPECT_EQ(rdmanic_mem_free(node.dev, blocks[i]), -EINVAL);
	}
}

TEST(WordCopy, MatchesMemcpyAtEveryLengthAndAlignment)
{
	const Bytes source = MakeRandomBytes(40000, 1);

	for (size_t len = 1; len < source.size() - 64; len += len < 400 ? 1 : len / 8) {
		for (size_t offset = 0; offset < 64; offset++) {
			const uint8_t *src = &source[(offset * 7 + len) % 64];
			Bytes expected(len + 128);

			memcpy(&expected[offset], src, len);
			for (const auto copy_words : { word_copy_in, word_copy_out,
						       word_copy_aligned, word_copy_to_packet }) {
				Bytes copy(expected.size());

				copy_words(&copy[offset], src, len);
				ASSERT_EQ(memcmp(copy.data(), expected.data(), copy.size()), 0)
					<< len << " bytes at offset " << offset;
			}
		}
	}
}

TEST_F(Regions, FreeingAPdInvalidatesItsDmaLkey)
{
	rdmanic_pd *pd;
	uint32_t keys[2];

	CheckResult(rdmanic_pd_alloc(node.dev, &pd));
	CheckResult(rdmanic_pd_dma_lkey(pd, &keys[0]));
	CheckResult(rdmanic_pd_dma_lkey(pd, &keys[1]));
	EXPECT_EQ(keys[0], keys[1]);
	EXPECT_EQ(rdmanic_pd_free(pd), 0);
	EXPECT_EQ(Advise(RDMANIC_ADVISE_PREFETCH, Slice().WithKey(keys[0])), -ENOENT);
}

TEST_F(Regions, NoLaneWritesThroughAnFrmrAfterInvalidation)
{
	const mkey_access_ctx ctx = { node.pd->table, node.pd, 1 };
	const Bytes ones(16384, 1);
	const Bytes zeros(ones.size());
	const Frmr region(node, 2);
	ScatteredBuffer memory({ 10000, 6384 });
	std::atomic<int> write_count = 0;
	std::atomic<bool> done = false;
	std::thread other_lane([&] {
		while (!done) {
			if (mkey_write(&ctx, rdmanic_mr_key(region), RDMANIC_ACCESS_REMOTE_WRITE,
				       Frmr::kAddr, ones.data(), ones.size(), true))
				write_count++;
			else
				std::this_thread::yield();
			mkey_put(); // as the end of a poll does
		}
	});

	CheckResult(rdmanic_mr_map(region, memory.fragments.data(), 2));
	for (int round = 0; round < 200 && !HasFailure(); round++) {
		const Wr wr = region.MakeRegMrWr();

		EXPECT_TRUE(frmr_register(&ctx, &wr));
		for (const int start_count = write_count; write_count < start_count + 2;)
			std::this_thread::yield();
		EXPECT_TRUE(mkey_invalidate(&ctx, wr.reg.key));
		memory.Scatter(zeros);
		EXPECT_EQ(memory.Gather(), zeros);
	}
	done = true;
	other_lane.join();
}

} // namespace
