// SPDX-License-Identifier: BSD-3-Clause
// What a forked child inherits from the shim.
#include <filesystem>

#include <rdma/rdma_cma.h>

#include "fixture.h"
#include "support/process.h"

using fixture::ListDescriptors;
using fixture::ListSharedMappings;
using fixture::RunInChild;

TEST(ForkedDescriptors, ChildKeepsNoChannelAndDestroysInheritedOnesHarmlessly)
{
	// In a process of its own, since other tests leave the device open.
	EXPECT_TRUE(RunInChild([] {
		const auto initial_descriptors = ListDescriptors();
		const auto initial_mappings = ListSharedMappings();
		ibv_context *context = OpenDevice();
		ibv_comp_channel *completions = ibv_create_comp_channel(context);
		rdma_event_channel *events = rdma_create_event_channel();

		EXPECT_TRUE(RunInChild([&] {
			rdma_cm_event *event = nullptr;

			ASSERT_EQ(ListDescriptors(), initial_descriptors);
			EXPECT_EQ(ListSharedMappings(), initial_mappings);
			for (int i = 0; i < 32; i++)
				ASSERT_GE(open("/dev/null", O_RDONLY), 0);
			const auto reused_descriptors = ListDescriptors();

			EXPECT_EQ(GetErrno(rdma_get_cm_event(events, &event)), EIO);
			rdma_destroy_event_channel(events);
			EXPECT_EQ(ibv_destroy_comp_channel(completions), 0);
			EXPECT_EQ(ibv_close_device(context), 0);
			EXPECT_EQ(ListDescriptors(), reused_descriptors);
			EXPECT_EQ(ibv_close_device(OpenDevice()), 0);
		}));
		rdma_destroy_event_channel(events);
		EXPECT_EQ(ibv_destroy_comp_channel(completions), 0);
		EXPECT_EQ(ibv_close_device(context), 0);
	}));
}

TEST(ForkedDescriptors, ChildKeepsAFileThatReplacedTheFlushTimer)
{
	EXPECT_TRUE(RunInChild([] {
		const auto initial_descriptors = ListDescriptors();
		std::array<int, 2> pipe_fds{};
		int replaced_count = 0;

		ASSERT_NE(OpenDevice(), nullptr);
		ASSERT_EQ(pipe(pipe_fds.data()), 0);
		std::set<int> expected = initial_descriptors;

		expected.insert(pipe_fds.begin(), pipe_fds.end());
		for (const int fd : ListDescriptors()) {
			const auto target = std::filesystem::read_symlink("/proc/self/fd/" +
									  std::to_string(fd));

			if (initial_descriptors.contains(fd) || target != "anon_inode:[timerfd]")
				continue;
			ASSERT_EQ(dup2(pipe_fds[0], fd), fd);
			expected.insert(fd);
			replaced_count++;
		}
		ASSERT_GT(replaced_count, 0);
		EXPECT_TRUE(RunInChild([&] { EXPECT_EQ(ListDescriptors(), expected); }));
	}));
}
