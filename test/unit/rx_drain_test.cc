// SPDX-License-Identifier: BSD-3-Clause
// The reader of queue 0 drains the Rx queues that are not open.
#include <gmock/gmock.h>

#include <array>
#include <vector>

extern "C" {
#include "rx_drain.h"
}

using testing::ElementsAre;

namespace
{

class RxDrain : public testing::Test
{
protected:
	void SetUp() override
	{
		pending_frames.fill(2);
	}

	// Returns one frame, whose length is the index of its queue.
	static uint16_t ReceiveFrame(port_queue *, uint16_t index, frame *frames, uint16_t,
				     uint64_t)
	{
		if (!pending_frames.at(index))
			return 0;
		pending_frames.at(index)--;
		frames[0].len = index;
		return 1;
	}

	std::vector<uint32_t> ReceiveQueueIndexes(size_t max_count = SIZE_MAX)
	{
		std::vector<uint32_t> indexes;
		frame received{};

		while (indexes.size() < max_count &&
		       rx_drain_receive(&drain, ReceiveFrame, nullptr, &received, 1, 0))
			indexes.push_back(received.len);
		return indexes;
	}

	static inline std::array<int, RX_DRAIN_MAX_QUEUES> pending_frames;
	rx_drain drain{};
};

TEST_F(RxDrain, PollsQueueZeroAndUnownedQueuesRoundRobin)
{
	rx_drain_update(&drain, 4, BIT(0) | BIT(2));
	EXPECT_THAT(ReceiveQueueIndexes(), ElementsAre(1, 3, 0, 1, 3, 0));
}

TEST_F(RxDrain, WrapsAtTheMaximumQueueCount)
{
	rx_drain_update(&drain, RX_DRAIN_MAX_QUEUES, BITS(62, 0));
	EXPECT_THAT(ReceiveQueueIndexes(), ElementsAre(63, 0, 63, 0));
}

TEST_F(RxDrain, SkipsALockedQueue)
{
	rx_drain_update(&drain, 3, BIT(0));
	ASSERT_TRUE(rx_drain_trylock(&drain, 1));
	EXPECT_THAT(ReceiveQueueIndexes(), ElementsAre(2, 0, 2, 0));
	rx_drain_unlock(&drain, 1);
	EXPECT_THAT(ReceiveQueueIndexes(), ElementsAre(1, 1));
}

TEST_F(RxDrain, HoldsTheLockUntilTheNextReceive)
{
	rx_drain_update(&drain, 2, BIT(0));
	ASSERT_THAT(ReceiveQueueIndexes(1), ElementsAre(1));
	EXPECT_FALSE(rx_drain_trylock(&drain, 1));
	rx_drain_update(&drain, 2, BIT(0) | BIT(1));
	EXPECT_THAT(ReceiveQueueIndexes(1), ElementsAre(0));
	EXPECT_TRUE(rx_drain_trylock(&drain, 1));
}

} // namespace
