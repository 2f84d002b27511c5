// SPDX-License-Identifier: BSD-3-Clause
// Which commands may execute together, and which may not execute at all.
#include <algorithm>
#include <filesystem>
#include <thread>
#include <unistd.h>

#include "fixture.h"

using testing::ElementsAre;
using testing::HasSubstr;

namespace
{

class Atomicity : public NvmetFixture
{
protected:
	void SetUp() override
	{
		StartTarget();
		AddBackend();
		CreateAssociation();
	}

	// Opens an I/O queue on a second host lane, which the fixture does not poll afterwards.
	Queue ConnectFromStalledLane()
	{
		Queue queue = NewQueue();

		stalled_host = host;
		EXPECT_EQ(rdmanic_lane_open(dev, &stalled_host.lane), 0);
		stalled_host.poll = [](void *fixture) {
			auto *test = static_cast<Atomicity *>(static_cast<NvmetFixture *>(fixture));

			rdmanic_lane_poll(test->stalled_host.lane);
			test->PollOnce();
			return 0;
		};
		EXPECT_EQ(nvme_connect_queue(queue.get(), &stalled_host, kNqn, cntlid, 2, 32), 0);
		return queue;
	}

	// Leaves a read of block 0 posted by the target, and unacknowledged.
	void PostStalledRead(const Queue &queue, uint32_t nsid)
	{
		PostCommand(queue, MakeRwCommand(nvme_cmd_read, nsid, 0, 8));
		rdmanic_lane_flush(stalled_host.lane);
		RunUntilIdle();
	}

	nvme_host stalled_host = {};
};

TEST_F(Atomicity, OverlappingCommandsNeverReachTheBackendTogether)
{
	const uint8_t opcodes[] = { nvme_cmd_read, nvme_cmd_write, nvme_cmd_write_zeroes };
	const Queue others[] = { ConnectIoQueue(2), ConnectIoQueue(3), ConnectIoQueue(4) };

	backend.defers_io = true;
	for (const Queue &other : others) {
		for (uint8_t first : opcodes) {
			for (uint8_t second : opcodes) {
				const bool both_read = first == nvme_cmd_read && second == first;

				PostCommand(io, MakeRwCommand(first, 1, 500, 30));
				PollUntil([&] { return !backend.deferred_ios.empty(); });
				PostCommand(other, MakeRwCommand(second, 1, 529, 1, kMiB));
				RunUntilIdle();
				ASSERT_EQ(backend.deferred_ios.size(), both_read ? 2U : 1U);
				backend.CompleteOldestIo();
				PollUntil([&] { return !backend.deferred_ios.empty(); });
				backend.CompleteOldestIo();
				ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
				ASSERT_EQ(nvme_queue_wait_completion(other.get()), 0);
			}
		}
	}
}

TEST_F(Atomicity, AWaitingWriteDelaysOnlyLaterCommandsThatOverlapIt)
{
	backend.defers_io = true;
	PostCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 8));
	PostCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 8));
	RunUntilIdle();
	PostCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 8));
	PostCommand(io, MakeRwCommand(nvme_cmd_write_zeroes, 1, 8, 8));
	RunUntilIdle();
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_READ, RDMANIC_NVMET_WRITE_ZEROES));
	backend.defers_io = false;
	backend.CompleteOldestIo();
	backend.CompleteOldestIo();
	for (int i = 0; i < 4; i++)
		ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_READ, RDMANIC_NVMET_WRITE_ZEROES,
						  RDMANIC_NVMET_WRITE, RDMANIC_NVMET_READ));
}

TEST_F(Atomicity, WaiterOfDisconnectedQueueNeitherExecutesNorBlocksOthers)
{
	Queue other = ConnectIoQueue(2);

	backend.defers_io = true;
	PostCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 1));
	PollUntil([&] { return !backend.deferred_ios.empty(); });
	PostCommand(other, MakeRwCommand(nvme_cmd_write, 1, 0, 1));
	RunUntilIdle();
	other.reset();
	RunUntilIdle();
	backend.defers_io = false;
	backend.CompleteOldestIo();
	ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 1)), 0);
	EXPECT_THAT(backend.GetOps(), testing::Each(RDMANIC_NVMET_READ));
}

TEST_F(Atomicity, AWriteToRamWaitsUntilAnOverlappingReadIsAcknowledged)
{
	const uint32_t nsid = AddRam();
	const Queue stalled = ConnectFromStalledLane();

	std::fill_n(data.begin(), 2 * kMiB, 0x5a);
	PostStalledRead(stalled, nsid);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 8, 8, kMiB)), 0);
	PostCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1, kMiB));
	ASSERT_TRUE(StaysEmpty(io));
	ASSERT_EQ(nvme_queue_wait_completion(stalled.get()), 0);
	EXPECT_EQ(Bytes(data.begin(), data.begin() + kBlockSize), Bytes(kBlockSize, 0));
	PollUntil([&] {
		rdmanic_lane_poll(stalled_host.lane);
		return nvme_queue_dequeue(io.get(), &io->last_completion, 1) == 1;
	});
	EXPECT_EQ(io->last_completion.status, 0);
}

TEST_F(Atomicity, UnacknowledgedReadCannotBlockAWriteIndefinitely)
{
	const uint32_t nsid = AddRam();
	const Queue stalled = ConnectFromStalledLane();

	PostStalledRead(stalled, nsid);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1, kMiB)), 0);
	EXPECT_THAT(log, HasSubstr("disconnected queue 2"));
}

TEST_F(Atomicity, ConcurrentLanesNeverReturnAMixedBlock)
{
	const uint32_t nsids[] = { AddRam(), AddFile(CreateFile(kMiB, "/dev/shm")) };
	const Queue queues[] = { ConnectIoQueue(2), ConnectIoQueue(3), ConnectIoQueue(4),
				 ConnectIoQueue(5) };
	std::vector<std::jthread> threads;

	for (auto *&lane : lanes)
		threads.emplace_back([lane = std::exchange(lane, nullptr)] {
			rdmanic_nvmet_lane_run(lane);
			rdmanic_nvmet_lane_close(lane);
		});
	const std::shared_ptr<rdmanic_nvmet> stop_at_exit(target, rdmanic_nvmet_stop);

	for (int round = 0; round < 40; round++) {
		for (uint32_t i = 0; i < 64; i++) {
			std::fill_n(data.begin() + i * NVME_PAGE_BYTES, NVME_PAGE_BYTES, round + i);
			PostCommand(queues[i % 4],
				    MakeRwCommand(i % 3 ? nvme_cmd_read : nvme_cmd_write,
						  nsids[round % 2], 0, 8, i * NVME_PAGE_BYTES));
		}
		for (uint32_t i = 0; i < 64; i++)
			ASSERT_EQ(nvme_queue_wait_completion(queues[i % 4].get()), 0);
		for (uint32_t offset = 0; offset < 64 * NVME_PAGE_BYTES; offset += kBlockSize)
			ASSERT_EQ(memcmp(&data[offset], &data[offset + 1], kBlockSize - 1), 0);
	}
}

TEST_F(Atomicity, ShutdownWaitsForWritesInProgressAndAcceptsNoMore)
{
	nvme_command shutdown = { nvme_admin_fabrics, NVME_SGL_FLAG };

	shutdown.fctype = nvme_fabrics_type_property_set;
	shutdown.property = { .offset = NVME_REG_CC, .value = 1 | 1 << NVME_CC_SHN_SHIFT };
	backend.defers_io = true;
	PostCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1));
	PollUntil([&] { return !backend.deferred_ios.empty(); });
	backend.defers_io = false;
	PostCommand(admin, shutdown);
	ASSERT_TRUE(StaysEmpty(admin));
	backend.CompleteOldestIo();
	ASSERT_EQ(nvme_queue_wait_completion(admin.get()), 0);
	EXPECT_NE(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
	EXPECT_ANY_THROW(ConnectIoQueue(2));
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_WRITE, RDMANIC_NVMET_FLUSH));
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), false, false), 0);
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), true, false), 0);
	EXPECT_EQ(ExecuteCommand(ConnectIoQueue(1), MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
}

// No lane is polled while the timer expires, so the write arrives before any timeout check.
TEST_F(Atomicity, NoWriteExecutesAfterTheKeepAliveTimeoutOfTheConnect)
{
	admin = OpenQueue(0);
	nvme_command connect = nvme_prepare_connect(admin.get(), kNqn, NVME_CNTLID_ANY);

	connect.connect.kato_ms = 1000;
	ASSERT_EQ(nvme_queue_execute(admin.get(), connect, sizeof(nvmf_connect_data)), 0);
	cntlid = admin->last_completion.result;
	ASSERT_EQ(nvme_admin_set_cc(admin.get(), true, false), 0);
	io = ConnectIoQueue(1);
	usleep(1100000);
	EXPECT_NE(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write_zeroes, 1, 0, 1)), 0);
	EXPECT_THAT(backend.calls, testing::IsEmpty());
}

TEST_F(Atomicity, AWriteDoesNotRegrowATruncatedFile)
{
	const std::string path = CreateFile(kMiB);
	const uint32_t nsid = AddFile(path);

	std::filesystem::resize_file(path, 8 * kBlockSize);
	for (uint8_t opcode : { nvme_cmd_write, nvme_cmd_write_zeroes })
		EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(opcode, nsid, 1000, 1)),
			  STATUS_WITH_TYPE(MEDIA, WRITE_FAULT));
	EXPECT_EQ(std::filesystem::file_size(path), 8 * kBlockSize);
	EXPECT_THAT(log, HasSubstr("truncated"));
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 8)), 0);
	std::filesystem::resize_file(path, kMiB);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, nsid, 500, 1)),
		  STATUS_WITH_TYPE(MEDIA, READ_ERROR));
	rdmanic_nvmet_rescan(target);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 1000, 1)), 0);
}

} // namespace
