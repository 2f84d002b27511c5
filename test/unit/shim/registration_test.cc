// SPDX-License-Identifier: BSD-3-Clause
// Traffic continues while a memory call faults pages in.
#include <dlfcn.h>
#include <sys/mman.h>

#include <future>
#include <utility>

#include "fixture.h"

namespace
{

thread_local std::function<void()> *on_populate;

class Registration : public testing::Test
{
protected:
	// Runs `call`, and blocks its first MADV_POPULATE_WRITE until a concurrent WRITE completes.
	void ExpectProgressDuring(const std::function<void()> &call)
	{
		std::future<ibv_wc_status> write_status;
		std::function<void()> hook = [&] {
			write_status = std::async(std::launch::async, [&] {
				EXPECT_EQ(endpoint.memory.PostSend(endpoint.qp, IBV_WR_RDMA_WRITE,
								   endpoint.memory.GetSge(1)),
					  0);
				return WaitForCompletion(endpoint.cq).status;
			});
			EXPECT_EQ(write_status.wait_for(std::chrono::milliseconds(kTimeoutMs)),
				  std::future_status::ready);
		};

		ConnectQps(endpoint.qp, endpoint.qp);
		on_populate = &hook;
		call();
		on_populate = nullptr;
		ASSERT_TRUE(write_status.valid());
		EXPECT_EQ(write_status.get(), IBV_WC_SUCCESS);
	}

	Endpoint endpoint;
	uint64_t word = 0;
};

TEST_F(Registration, DoesNotStopTraffic)
{
	ExpectProgressDuring([&] {
		EXPECT_NE(ibv_reg_mr(endpoint.pd, &word, sizeof(word), kAllAccess), nullptr);
	});
}

TEST_F(Registration, OfANewRangeForAnExistingKeyDoesNotStopTraffic)
{
	const WordBuffer other(endpoint.pd);

	ExpectProgressDuring([&] {
		EXPECT_EQ(ibv_rereg_mr(other.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &word,
				       sizeof(word), 0),
			  0);
	});
}

} // namespace

extern "C" [[gnu::visibility("default")]] int madvise(void *address, size_t length,
						      int advice) noexcept
{
	static const auto next = reinterpret_cast<decltype(&madvise)>(dlsym(RTLD_NEXT, "madvise"));

	if (advice == MADV_POPULATE_WRITE && on_populate != nullptr)
		(*std::exchange(on_populate, nullptr))();
	return next(address, length, advice);
}
