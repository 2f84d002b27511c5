// SPDX-License-Identifier: BSD-3-Clause
// Data transfers, durability and I/O errors.
#include <filesystem>
#include <fstream>
#include <random>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#include "fixture.h"

using testing::ElementsAre;
using testing::HasSubstr;

namespace
{

class Io : public NvmetFixture
{
protected:
	void SetUp() override
	{
		StartTarget();
		AddBackend();
		CreateAssociation();
	}

	// Sends `cmd` with `length` bytes of 0x5a as in-capsule data.
	int ExecuteInCapsule(const nvme_command &cmd, uint32_t length)
	{
		memcpy(data.data(), &cmd, sizeof(cmd));
		std::fill_n(data.begin() + sizeof(cmd), length, 0x5a);
		PostCapsule(io, sizeof(cmd) + length);
		return nvme_queue_wait_completion(io.get());
	}

	nvme_command WithFua(nvme_command cmd)
	{
		cmd.rw.control = NVME_IO_FUA;
		return cmd;
	}
};

TEST_F(Io, MalformedCommandsFailWithoutBackendIo)
{
	const uint64_t block_count = backend.bytes.size() / kBlockSize;
	nvme_command cmd = MakeRwCommand(nvme_cmd_write, 1, 0, 2);

	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_compare, 1, 0, 1)),
		  STATUS(INVALID_OPCODE));
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(0xff, 1, 0, 1)), STATUS(INVALID_OPCODE));
	for (uint32_t nsid : { 0U, 2U, 257U, NVME_NSID_BROADCAST })
		EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1)),
			  STATUS(INVALID_NS));
	for (uint64_t first : { block_count - 1, UINT64_MAX, UINT64_C(1) << 55 })
		EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, first, 2)),
			  STATUS(LBA_RANGE));
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, kMiB / kBlockSize + 1)),
		  STATUS(INVALID_FIELD));
	EXPECT_EQ(ExecuteDeallocate(1, { { 0, 1, 0 }, { 0, 2, block_count - 1 } }),
		  STATUS(LBA_RANGE));
	for (uint8_t flags : { 0x00, 0x41, 0xc0 }) {
		nvme_command flagged = cmd;

		flagged.flags = flags;
		EXPECT_EQ(ExecuteCommand(io, flagged), STATUS(INVALID_FIELD));
	}
	cmd.sgl = nvme_make_keyed_sgl(cmd.sgl.addr, 2 * kBlockSize - 1, data_key);
	EXPECT_EQ(ExecuteCommand(io, cmd), STATUS(SGL_INVALID_DATA));
	cmd.sgl.word = field_prep(SGL_TYPE, 0x20) | 2 * kBlockSize;
	EXPECT_EQ(ExecuteCommand(io, cmd), STATUS(SGL_INVALID_TYPE));
	cmd.sgl = nvme_make_in_capsule_sgl(2 * kBlockSize);
	EXPECT_EQ(ExecuteInCapsule(cmd, 2 * kBlockSize - 1), STATUS(SGL_INVALID_DATA));
	cmd.sgl.addr = UINT64_MAX - 100;
	EXPECT_EQ(ExecuteInCapsule(cmd, NVME_PAGE_BYTES), STATUS(SGL_INVALID_OFFSET));
	cmd.sgl.addr = 0;
	cmd.opcode = nvme_cmd_read;
	EXPECT_EQ(ExecuteInCapsule(cmd, NVME_PAGE_BYTES), STATUS(SGL_INVALID_TYPE));
	EXPECT_THAT(backend.calls, testing::IsEmpty());
}

TEST_F(Io, InCapsuleDataStartsAtItsOffset)
{
	nvme_command cmd = MakeRwCommand(nvme_cmd_write, 1, 1, 1);

	cmd.sgl = nvme_make_in_capsule_sgl(kBlockSize);
	cmd.sgl.addr = NVME_PAGE_BYTES - kBlockSize;
	memcpy(data.data(), &cmd, sizeof(cmd));
	std::fill_n(data.begin() + sizeof(cmd) + NVME_PAGE_BYTES - kBlockSize, kBlockSize, 0x5a);
	PostCapsule(io, sizeof(cmd) + NVME_PAGE_BYTES);
	ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
	EXPECT_EQ(Bytes(&backend.bytes[kBlockSize], &backend.bytes[2 * kBlockSize]),
		  Bytes(kBlockSize, 0x5a));
}

TEST_F(Io, InvalidCapsuleOrKeyDisconnectsOnlyItsQueue)
{
	nvme_command out_of_bounds = MakeRwCommand(nvme_cmd_write, 1, 0, 256);
	const Queue queues[] = { ConnectIoQueue(2), ConnectIoQueue(3), ConnectIoQueue(4),
				 ConnectIoQueue(5, 2) };

	PostCapsule(queues[0], sizeof(nvme_command) - 1);
	PostCapsule(queues[1], sizeof(nvme_command) + NVME_PAGE_BYTES + 1);
	out_of_bounds.sgl.addr += data.size() - 128 * kBlockSize;
	PostCommand(queues[2], out_of_bounds);
	backend.defers_io = true;
	for (int i = 0; i < 5; i++)
		PostCommand(queues[3], MakeRwCommand(nvme_cmd_flush, 1, 0, 1));
	for (const Queue &queue : queues)
		WaitForDisconnect(queue);
	EXPECT_THAT(backend.GetOps(), testing::Each(RDMANIC_NVMET_FLUSH));
	backend.defers_io = false;
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
}

TEST_F(Io, ResponseInvalidatesTheKeyIfRequested)
{
	const iovec page = { data.data(), NVME_PAGE_BYTES };
	nvme_command cmd = MakeRwCommand(nvme_cmd_read, 1, 0, 1);
	rdmanic_wr reg = {};
	rdmanic_mr *mr;

	ASSERT_EQ(rdmanic_mr_alloc(host.pd, 1, &mr), 0);
	ASSERT_EQ(rdmanic_mr_map(mr, &page, 1), 0);
	reg.op = RDMANIC_OP_REG_MR;
	reg.reg = { 0, rdmanic_mr_key(mr),
		    RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE };
	ASSERT_EQ(rdmanic_send_burst(io->qp, &reg, 1), 1);
	cmd.sgl = nvme_make_keyed_sgl(0, kBlockSize, reg.reg.key);
	ASSERT_EQ(ExecuteCommand(io, cmd), 0);
	cmd.sgl.word |= field_prep(SGL_TYPE, SGL_KEYED_INVALIDATE);
	ASSERT_EQ(ExecuteCommand(io, cmd), 0);
	EXPECT_LT(ExecuteCommand(io, cmd), 0);
}

TEST_F(Io, AnEmptyDescriptorHasNoKeyToInvalidate)
{
	nvme_command flush = MakeRwCommand(nvme_cmd_flush, 1, 0, 1);

	flush.sgl = { 0, field_prep(SGL_TYPE, SGL_KEYED_INVALIDATE) };
	EXPECT_EQ(ExecuteCommand(io, flush), 0);
}

TEST_F(Io, TheLargestValueOfEachCountIsAccepted)
{
	const uint64_t block_count = UINT64_C(1) << 33;
	const uint32_t nsid = AddFile(CreateFile(block_count * kBlockSize, "/dev/shm"));
	std::vector<nvme_dsm_range> ranges(256, { 0, 1, block_count - 1 });
	nvme_command write = MakeRwCommand(nvme_cmd_write, nsid, block_count / 2 - 1, 2);

	ranges[255] = { 0, UINT32_MAX, 1 };
	write.cid = UINT16_MAX;
	write.sgl = nvme_make_keyed_sgl(write.sgl.addr, 0xffffff, data_key);
	ASSERT_EQ(ExecuteAdmin(nvme_admin_set_features, NVME_FEAT_FID_KATO, UINT32_MAX), 0);
	EXPECT_EQ(ExecuteDeallocate(nsid, ranges), 0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write_zeroes, nsid, block_count - 65536,
						   65536)),
		  0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write_zeroes, nsid, block_count - 65535,
						   65536)),
		  STATUS(LBA_RANGE));
	EXPECT_EQ(ExecuteCommand(io, write), 0);
	EXPECT_EQ(io->last_completion.cid, UINT16_MAX);
	ASSERT_EQ(
		nvme_admin_run_identify(admin.get(), NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0xfffffffd),
		0);
	EXPECT_EQ(GetAdminData<uint32_t>(), 0U);
}

TEST_F(Io, CommandCompletesOnlyAfterItsBackendIo)
{
	backend.defers_io = true;
	for (uint8_t opcode :
	     { nvme_cmd_write, nvme_cmd_read, nvme_cmd_flush, nvme_cmd_write_zeroes }) {
		PostCommand(io, MakeRwCommand(opcode, 1, 0, 1));
		EXPECT_TRUE(StaysEmpty(io));
		std::thread([&] { backend.CompleteOldestIo(); }).join();
		EXPECT_EQ(nvme_queue_wait_completion(io.get()), 0);
	}
}

TEST_F(Io, FuaAndADisabledCacheMakeCommandsDurable)
{
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
	EXPECT_FALSE(backend.calls.back().fua);
	ASSERT_EQ(ExecuteCommand(io, WithFua(MakeRwCommand(nvme_cmd_write, 1, 0, 1))), 0);
	EXPECT_TRUE(backend.calls.back().fua);
	backend.calls.clear();
	ASSERT_EQ(ExecuteCommand(io, WithFua(MakeRwCommand(nvme_cmd_write_zeroes, 1, 0, 1))), 0);
	ASSERT_EQ(ExecuteCommand(io, WithFua(MakeRwCommand(nvme_cmd_read, 1, 0, 1))), 0);
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_WRITE_ZEROES, RDMANIC_NVMET_FLUSH,
						  RDMANIC_NVMET_FLUSH, RDMANIC_NVMET_READ));
	backend.calls.clear();
	ASSERT_EQ(ExecuteAdmin(nvme_admin_set_features, NVME_FEAT_FID_VOLATILE_WC, 0), 0);
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), 0);
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_FLUSH, RDMANIC_NVMET_WRITE));
	EXPECT_TRUE(backend.calls.back().fua);
}

TEST_F(Io, FlushingEveryNamespaceReachesEach)
{
	AddRam(kMiB, true);
	AddBackend();
	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_flush, NVME_NSID_BROADCAST, 0, 1)), 0);
	EXPECT_THAT(backend.GetOps(), ElementsAre(RDMANIC_NVMET_FLUSH, RDMANIC_NVMET_FLUSH));
}

TEST_F(Io, BackendErrorsReturnAStatusAndNoData)
{
	backend.result = -ENOSPC;
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 1)), STATUS(CAP_EXCEEDED));
	EXPECT_THAT(log, HasSubstr("No space left"));
	backend.result = -EIO;
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_flush, 1, 0, 1)),
		  STATUS_WITH_TYPE(MEDIA, WRITE_FAULT));
	data[0] = 0x77;
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 1)),
		  STATUS_WITH_TYPE(MEDIA, READ_ERROR));
	EXPECT_EQ(data[0], 0x77);
	EXPECT_LT(nvme_admin_set_cc(admin.get(), true, true), 0);
}

TEST_F(Io, ReadOnlyNamespaceRejectsWrites)
{
	const uint32_t nsid = AddRam(kMiB, true);

	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1)),
		  STATUS(NS_WRITE_PROTECTED));
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write_zeroes, nsid, 0, 1)),
		  STATUS(NS_WRITE_PROTECTED));
	EXPECT_EQ(ExecuteDeallocate(nsid, { { 0, 1, 0 } }), STATUS(NS_WRITE_PROTECTED));
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, nsid, 0, 1)), 0);
}

TEST_F(Io, InflightWriteAfterDisconnectCannotOverwriteANewerOne)
{
	const uint32_t other = AddRam();

	for (uint32_t count : { 1, 512 }) {
		const Bytes old_data(count * kBlockSize, 1);
		const Bytes new_data(count * kBlockSize, 2);

		backend.defers_io = true;
		std::copy(old_data.begin(), old_data.end(), data.begin());
		PostCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, count));
		PollUntil([&] { return !backend.deferred_ios.empty(); });
		admin.reset();
		WaitForDisconnect(io);
		CreateAssociation();
		backend.defers_io = false;

		// These writes would reuse the in-flight write's buffers if it had released them.
		std::copy(new_data.begin(), new_data.end(), data.begin());
		for (uint16_t id = 2; id < 10; id++)
			ASSERT_EQ(ExecuteCommand(ConnectIoQueue(id),
						 MakeRwCommand(nvme_cmd_write, other, 0, count)),
				  0);
		PostCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, count));
		EXPECT_TRUE(StaysEmpty(io));
		backend.CompleteOldestIo();
		EXPECT_TRUE(std::equal(old_data.begin(), old_data.end(), backend.bytes.begin()));
		ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
		EXPECT_TRUE(std::equal(new_data.begin(), new_data.end(), backend.bytes.begin()));
	}
}

TEST_F(Io, InflightReadAfterDisconnectCannotCorruptAnotherBuffer)
{
	rdmanic_nvmet_lane_close(std::exchange(lanes[1], nullptr));
	CreateAssociation();
	backend.defers_io = true;
	PostCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 512));
	PollUntil([&] { return backend.deferred_ios.size() == 1; });
	CreateAssociation();
	std::fill_n(data.begin(), 512 * kBlockSize, 3);
	PostCommand(io, MakeRwCommand(nvme_cmd_write, 1, 0, 512));
	PollUntil([&] { return backend.deferred_ios.size() == 2; });
	backend.CompleteOldestIo();
	backend.CompleteOldestIo();
	ASSERT_EQ(nvme_queue_wait_completion(io.get()), 0);
	EXPECT_EQ(std::count(backend.bytes.begin(), backend.bytes.end(), 3), 512 * kBlockSize);
}

TEST_F(Io, MoreLargeTransfersThanThereAreBuffersAllFinish)
{
	std::vector<Queue> queues;

	rdmanic_nvmet_lane_close(std::exchange(lanes[1], nullptr));
	CreateAssociation();
	backend.defers_io = true;
	for (uint16_t id = 2; id < 14; id++) {
		queues.push_back(ConnectIoQueue(id));
		for (int i = 0; i < 6; i++)
			PostCommand(queues.back(),
				    MakeRwCommand(nvme_cmd_read, 1, 0, kMiB / kBlockSize));
	}
	RunUntilIdle();
	EXPECT_EQ(backend.deferred_ios.size(), 32U);
	backend.defers_io = false;
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, 0, 8)), 0)
		<< "a page needs nothing from the pool";
	queues.erase(queues.begin() + 7, queues.begin() + 10); // while they wait
	RunUntilIdle();
	while (!backend.deferred_ios.empty())
		backend.CompleteOldestIo();
	for (const Queue &queue : queues)
		for (int i = 0; i < 6; i++)
			ASSERT_EQ(nvme_queue_wait_completion(queue.get()), 0);
}

TEST_F(Io, AFileThatShrinksFailsTheReadsPastItsEnd)
{
	const std::string path = CreateFile(kMiB);
	const uint32_t nsid = AddFile(path);

	ASSERT_EQ(truncate(path.c_str(), 200 * kBlockSize), 0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, nsid, 0, 200)), 0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, nsid, 0, 512)),
		  STATUS_WITH_TYPE(MEDIA, READ_ERROR));
	rdmanic_nvmet_rescan(target);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 512)),
		  STATUS(LBA_RANGE));
}

// Counts the descriptors of `path`, of io_uring instances and of eventfds.
int CountTargetDescriptors(const std::string &path)
{
	int count = 0;

	for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
		const std::string name = std::filesystem::read_symlink(entry);

		count += name == path || name == "anon_inode:[io_uring]" ||
			 name == "anon_inode:[eventfd]";
	}
	return count;
}

TEST_F(Io, ForkedChildInheritsNoDescriptorOfTheTarget)
{
	const std::string path = std::filesystem::canonical(CreateFile(kMiB, "/dev/shm"));
	const uint32_t nsid = AddFile(path);
	int wait_status;

	ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1)), 0);
	ASSERT_GE(CountTargetDescriptors(path), 4); // the file, an io_uring and two eventfds
	const pid_t child = fork();

	if (child == 0) {
		alarm(20);
		rdmanic_nvmet_lane_close(lanes[0]); // must not disconnect the parent's queues
		rdmanic_nvmet_lane_close(lanes[1]);
		_exit(CountTargetDescriptors(path));
	}
	ASSERT_EQ(waitpid(child, &wait_status, 0), child);
	EXPECT_EQ(wait_status, 0);
	EXPECT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_write, nsid, 0, 1)), 0);
}

struct ModelParams {
	const char *name;
	const char *options;
	const char *directory; // null for RAM
};

// Checks concurrent random commands on two queues against a model of the namespace.
class Model : public NvmetFixture, public testing::WithParamInterface<ModelParams>
{
protected:
	static constexpr uint32_t kBlockCount = 8 * kMiB / kBlockSize;

	// Commands of one round do not overlap, and each uses its namespace offset in `data`.
	std::vector<nvme_command> GenerateRound()
	{
		static const uint8_t opcodes[] = { nvme_cmd_write, nvme_cmd_write, nvme_cmd_read,
						   nvme_cmd_read, nvme_cmd_write_zeroes };
		const uint32_t max_count = 4U << (random() % 10);
		std::vector<nvme_command> round;

		for (uint32_t offset = random() % 1024;
		     offset < kBlockCount && round.size() < 250;) {
			uint32_t count =
				std::min<uint32_t>(1 + random() % max_count, kBlockCount - offset);

			round.push_back(MakeRwCommand(opcodes[random() % 5], 1, offset, count,
						      offset * kBlockSize));
			round.back().rw.control = random() % 200 ? 0 : NVME_IO_FUA;
			offset += count + random() % 16;
		}
		return round;
	}

	void PrepareData(const nvme_command &cmd)
	{
		const size_t offset = cmd.rw.slba * kBlockSize;
		const size_t length = (cmd.rw.nlb + 1) * kBlockSize;

		for (size_t i = 0; i < length; i += kBlockSize / 2)
			memset(&data[offset + i], static_cast<int>(random()), kBlockSize / 2);
		if (cmd.opcode == nvme_cmd_write_zeroes)
			memset(&data[offset], 0, length);
		if (cmd.opcode != nvme_cmd_read)
			memcpy(&model[offset], &data[offset], length);
	}

	std::mt19937 random{ static_cast<uint32_t>(
		testing::UnitTest::GetInstance()->random_seed()) };
	Bytes model = Bytes(kBlockCount * kBlockSize);
};

TEST_P(Model, EveryReadReturnsTheLatestWrite)
{
	SCOPED_TRACE("--gtest_random_seed=" +
		     std::to_string(testing::UnitTest::GetInstance()->random_seed()));
	StartTarget(GetParam().options);
	if (GetParam().directory)
		AddFile(CreateFile(model.size(), GetParam().directory));
	else
		AddRam(model.size());
	CreateAssociation();
	const Queue queues[] = { ConnectIoQueue(2), ConnectIoQueue(3) };

	for (int rounds = 0; rounds < 25; rounds++) {
		const std::vector<nvme_command> round = GenerateRound();
		const uint32_t first = random() % (kBlockCount - 100);
		const uint32_t count = 1 + random() % 99;

		for (size_t i = 0; i < round.size(); i++) {
			PrepareData(round[i]);
			PostCommand(queues[i % 2], round[i]);
		}
		for (size_t i = 0; i < round.size(); i++)
			ASSERT_EQ(nvme_queue_wait_completion(queues[i % 2].get()), 0)
				<< error_get_message();
		for (const nvme_command &cmd : round) {
			const size_t offset = cmd.rw.slba * kBlockSize;

			ASSERT_EQ(memcmp(&data[offset], &model[offset],
					 (cmd.rw.nlb + 1) * kBlockSize),
				  0);
		}
		ASSERT_EQ(ExecuteDeallocate(1, { { 0, 0, 0 }, { 0, count, first } }), 0);
		// Deallocated blocks have undefined contents, but their neighbours must not change.
		ASSERT_EQ(ExecuteCommand(io, MakeRwCommand(nvme_cmd_read, 1, first, count)), 0);
		memcpy(&model[first * kBlockSize], data.data(), count * kBlockSize);
	}
	if (GetParam().directory) {
		std::ifstream(files[0]).read(reinterpret_cast<char *>(data.data()),
					     kBlockCount * kBlockSize);
		EXPECT_EQ(memcmp(data.data(), model.data(), model.size()), 0);
	}
}

INSTANTIATE_TEST_SUITE_P(
	Io, Model,
	testing::Values(ModelParams{ "Ram", "" }, ModelParams{ "File", "", "/var/tmp" },
			ModelParams{ "Tmpfs", "", "/dev/shm" },
			ModelParams{ "Lossy", ",drop=1%", "/dev/shm" },
			ModelParams{ "NoGapsOrDmaKey", ",caps=-sg_gaps,caps=-local_dma_lkey" },
			ModelParams{ "NoRnrOrInvalidate",
				     ",caps=-rc_rnr_nak_gen,caps=-mem_mgt_extensions" }),
	[](const auto &info) { return info.param.name; });

} // namespace
