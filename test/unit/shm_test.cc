/* SPDX-License-Identifier: BSD-3-Clause */
// The rings, slots and directory that join lanes.
#include <barrier>
#include <csignal>
#include <deque>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include <glob.h>
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

extern "C" {
#include "error.h"
#include "shm_directory.h"
#include "shm_file.h"
}

namespace
{

using Bytes = std::vector<uint8_t>;

constexpr size_t kPacketBytes = 16384;
constexpr uint16_t kPort = 7471;

shm_binding MakeBinding(uint8_t flags = 0, uint16_t port = kPort, uint32_t ip = INADDR_LOOPBACK)
{
	return { .ip = ip_from_v4(htonl(ip)), .port = port, .flags = flags };
}

int AddBinding(struct shm_lane *lane, shm_binding binding)
{
	return shm_binding_add(lane, &binding);
}

uint8_t FindSlot(const struct shm_lane *lane, uint32_t hash = 0,
		 const shm_binding &binding = MakeBinding())
{
	const endpoint address = { binding.ip, binding.port };

	return shm_binding_find_slot(lane, binding.space, &address, hash);
}

class Shm : public testing::Test
{
protected:
	void SetUp() override
	{
		ASSERT_EQ(shm_attach(name.c_str(), &shm), 0) << error_get_message();
		ASSERT_EQ(shm_lane_open(shm, &a), 0) << error_get_message();
		ASSERT_EQ(shm_lane_open(shm, &b), 0) << error_get_message();
	}

	void TearDown() override
	{
		glob_t found = {};

		shm_lane_close(a);
		shm_lane_close(b);
		shm_detach(shm);
		EXPECT_EQ(glob(("/dev/shm/*" + name + "*").c_str(), 0, nullptr, &found),
			  GLOB_NOMATCH);
		globfree(&found);
	}

	static bool WriteRecord(struct shm_lane *sender, uint8_t receiver_slot, const Bytes &bytes,
				bool one_sided = false)
	{
		struct shm_tx_ring *tx_ring = shm_get_tx_ring(sender, receiver_slot);
		uint8_t *pos = tx_ring ? ring_reserve(&tx_ring->writer, bytes.size()) : nullptr;

		if (!pos)
			return false;
		std::copy(bytes.begin(), bytes.end(), pos);
		shm_commit_record(sender, tx_ring, bytes.size(), 0, one_sided);
		return true;
	}

	static std::vector<Bytes> ReadRecords(struct shm_lane *lane, size_t bursts = SIZE_MAX)
	{
		std::vector<Bytes> records;

		shm_activate_pending_rings(lane);
		list_for_each(node, &lane->active) {
			struct shm_rx_ring *rx_ring = list_entry(node, struct shm_rx_ring, node);

			for (; bursts && ring_has_burst(&rx_ring->reader); bursts--) {
				struct burst burst = ring_open_burst(&rx_ring->reader);
				struct record record = {};

				while (burst_next(&burst, &record))
					records.emplace_back(record.bytes,
							     record.bytes + record.len);
			}
			shm_release_rx_ring(lane, rx_ring);
		}
		return records;
	}

	static bool IsDoorbellReadable(const struct shm_lane *lane)
	{
		struct pollfd doorbell = { lane->doorbell_fd, POLLIN, 0 };

		return poll(&doorbell, 1, 0) == 1;
	}

	// Runs `work` on a lane in a child, which is then killed. Returns the slot that it had.
	template <typename Work> uint8_t RunInKilledChild(Work work)
	{
		pid_t child = fork();
		int status = 0;

		if (child == 0) {
			struct shm *child_shm = nullptr;
			struct shm_lane *lane = nullptr;

			if (shm_attach(name.c_str(), &child_shm) < 0 ||
			    shm_lane_open(child_shm, &lane) < 0)
				_exit(1);
			work(lane);
			raise(SIGKILL);
		}
		waitpid(child, &status, 0);
		EXPECT_TRUE(WIFSIGNALED(status));
		return b->slot_lock.slot + 1;
	}

	struct stat GetFileStatus() const
	{
		struct stat status = {};

		EXPECT_EQ(fstat(shm_get_file(shm)->fd, &status), 0);
		return status;
	}

	// The memory of the pools; that of a slot remains for its counters.
	size_t GetPoolBytes() const
	{
		size_t bytes = GetFileStatus().st_blocks * S_BLKSIZE;

		slot_set_for_each(slot, &a->segment->ever_held)
			bytes -= sizeof(shm_slot);
		return bytes;
	}

	struct shm_lane *OpenLane()
	{
		struct shm_lane *lane = nullptr;

		if (shm_lane_open(shm, &lane) < 0)
			throw std::runtime_error(error_get_message());
		return lane;
	}

	void RunTicks(int count)
	{
		while (count--) {
			for (struct shm_lane *lane : { a, b }) {
				shm_run_periodic(lane);
				ReadRecords(lane);
			}
		}
	}

	static size_t FillRing(struct shm_lane *sender, const struct shm_lane *receiver)
	{
		size_t count = 0;

		while (WriteRecord(sender, receiver->slot_lock.slot, Bytes(kPacketBytes)))
			count++;
		shm_flush_tx_rings(sender);
		return count;
	}

	static void ExpectDelivery(struct shm_lane *sender, struct shm_lane *receiver)
	{
		const Bytes record(kPacketBytes, 7);

		ASSERT_TRUE(WriteRecord(sender, receiver->slot_lock.slot, record));
		shm_flush_tx_rings(sender);
		EXPECT_THAT(ReadRecords(receiver), testing::Contains(record));
	}

	// Starts a traced child that uses the device `device_name`, and sends to slot 1.
	static pid_t StartTracedChild(const std::string &device_name)
	{
		const pid_t child = fork();

		if (child == 0) {
			struct shm *child_shm = nullptr;
			struct shm_lane *lane = nullptr;

			if (ptrace(PTRACE_TRACEME, 0, 0, 0) < 0 || raise(SIGSTOP) != 0 ||
			    shm_attach(device_name.c_str(), &child_shm) < 0 ||
			    shm_lane_open(child_shm, &lane) < 0)
				_exit(1);
			for (int i = 0; i < 6; i++)
				WriteRecord(lane, SHM_FIRST_SLOT, Bytes(kPacketBytes));
			shm_run_periodic(lane);
			shm_lane_close(lane);
			shm_detach(child_shm);
			_exit(0);
		}
		waitpid(child, nullptr, 0);
		return child;
	}

	// Runs `child` to its next entry to or exit from a system call. Returns false if it exits.
	static bool StepChild(pid_t child)
	{
		int status = -1;

		EXPECT_EQ(ptrace(PTRACE_SYSCALL, child, 0, 0), 0);
		waitpid(child, &status, 0);
		EXPECT_TRUE(WIFSTOPPED(status) || status == 0);
		return WIFSTOPPED(status);
	}

	std::string name = "shm-test-" + std::to_string(getpid());
	struct shm *shm = nullptr;
	struct shm_lane *a = nullptr;
	struct shm_lane *b = nullptr;
};

TEST_F(Shm, RecordsArriveInOrderThroughWrapsFullRingsAndParking)
{
	std::mt19937 random(2);
	std::deque<Bytes> sent;
	int ring_full_count = 0;

	for (int round = 0; round < 600; round++) {
		for (uint32_t count = random() % 40; count; count--) {
			Bytes bytes(size_t{ 4 } * (random() % (random() % 4 ? 40 : 5000)),
				    static_cast<uint8_t>(random()));

			if (WriteRecord(a, b->slot_lock.slot, bytes))
				sent.push_back(bytes);
			else
				ring_full_count++;
		}
		shm_flush_tx_rings(a);
		if (random() % 4 == 0)
			shm_run_periodic(b);
		for (const Bytes &record : ReadRecords(b, round == 599 ? SIZE_MAX : random() % 8)) {
			ASSERT_FALSE(sent.empty());
			ASSERT_EQ(record, sent.front());
			sent.pop_front();
		}
	}
	EXPECT_TRUE(sent.empty());
	EXPECT_GT(ring_full_count, 0);
}

TEST_F(Shm, RecordsOfManySendersArriveInOrderThroughOnePool)
{
	std::mt19937 random(3);
	std::vector<struct shm_lane *> senders(50);
	std::map<uint8_t, std::deque<Bytes>> sent;
	const auto check_records = [&](size_t burst_count) {
		for (const Bytes &record : ReadRecords(b, burst_count)) {
			ASSERT_FALSE(sent[record[0]].empty());
			ASSERT_EQ(record, sent[record[0]].front());
			sent[record[0]].pop_front();
		}
	};
	int ring_full_count = 0;

	std::ranges::generate(senders, [&] { return OpenLane(); });
	for (int round = 0; round < 8000; round++) {
		struct shm_lane *&sender = senders[random() % senders.size()];

		for (uint32_t count = random() % 6; count; count--) {
			Bytes bytes(4 + size_t{ 4 } * (random() % (random() % 3 ? 60 : 4200)),
				    static_cast<uint8_t>(random()));

			bytes[0] = sender->slot_lock.slot;
			if (WriteRecord(sender, b->slot_lock.slot, bytes))
				sent[bytes[0]].push_back(bytes);
			else
				ring_full_count++;
		}
		shm_flush_tx_rings(sender);
		if (random() % 2 == 0)
			shm_run_periodic(sender);
		if (random() % 50 == 0) {
			shm_lane_close(sender);
			sender = OpenLane();
		}
		if (random() % 40 == 0)
			shm_run_periodic(b);
		if (random() % 30 == 0) {
			ASSERT_NO_FATAL_FAILURE(check_records(random() % 200));
		}
	}
	while (!shm_is_idle(b))
		ASSERT_NO_FATAL_FAILURE(check_records(SIZE_MAX));
	for (const auto &[slot, records] : sent)
		EXPECT_TRUE(records.empty());
	EXPECT_GT(ring_full_count, 0);
	std::ranges::for_each(senders, shm_lane_close);
}

TEST_F(Shm, MemoryReturnsWhenARingIsIdle)
{
	const size_t idle_bytes = GetPoolBytes();

	FillRing(a, b);
	EXPECT_GT(GetPoolBytes(), idle_bytes + RING_BYTES);
	RunTicks(10);
	EXPECT_EQ(GetPoolBytes(), idle_bytes);
	ExpectDelivery(a, b);
}

TEST_F(Shm, MemoryReturnsWhenALaneThatHasNoPeerIsKilled)
{
	const size_t idle_bytes = GetPoolBytes();

	RunInKilledChild([](struct shm_lane *lane) { FillRing(lane, lane); });
	EXPECT_GT(GetPoolBytes(), idle_bytes + RING_BYTES);
	RunTicks(3);
	EXPECT_EQ(GetPoolBytes(), idle_bytes);
}

TEST_F(Shm, TheFileDoesNotGrowWhileLanesComeAndGo)
{
	off_t size = 0;

	for (int i = 0; i < 100; i++) {
		struct shm_lane *client = OpenLane();

		ExpectDelivery(client, a);
		ExpectDelivery(a, client);
		shm_lane_close(client);
		if (i == 2)
			size = GetFileStatus().st_size;
	}
	EXPECT_EQ(GetFileStatus().st_size, size);
}

TEST_F(Shm, AStoppedSenderDoesNotWriteToTheNextHolderOfASlot)
{
	const uint8_t slot = b->slot_lock.slot;
	struct shm_lane *sender = OpenLane();
	uint8_t *pos = ring_reserve(&shm_get_tx_ring(a, slot)->writer, kPacketBytes);

	shm_lane_close(b);
	b = OpenLane();
	ASSERT_EQ(b->slot_lock.slot, slot);
	ASSERT_TRUE(WriteRecord(sender, slot, Bytes(kPacketBytes, 1)));
	shm_flush_tx_rings(sender);
	std::fill_n(pos, kPacketBytes, 2);
	EXPECT_THAT(ReadRecords(b), testing::ElementsAre(Bytes(kPacketBytes, 1)));
	shm_lane_close(sender);
}

TEST_F(Shm, StoppedReceiversDoNotUseTheSpaceOfOthers)
{
	std::vector<struct shm_lane *> stopped_lanes(20);
	const size_t record_count = FillRing(a, b);

	RunTicks(10);
	for (struct shm_lane *&lane : stopped_lanes)
		FillRing(a, lane = OpenLane());
	EXPECT_EQ(FillRing(a, b), record_count);
	std::ranges::for_each(stopped_lanes, shm_lane_close);
}

TEST_F(Shm, SendersThatAreStoppedDuringACopyBlockNoOther)
{
	std::vector<struct shm_lane *> stopped_lanes(FIRST_SMALL_RING - 1);

	for (struct shm_lane *&lane : stopped_lanes)
		ASSERT_TRUE(WriteRecord(lane = OpenLane(), b->slot_lock.slot, Bytes(2000)));
	for (int i = 0; i < 100; i++)
		ExpectDelivery(a, b);
	std::ranges::for_each(stopped_lanes, shm_lane_close);
}

TEST_F(Shm, AProcessThatIsStoppedAtAnySystemCallBlocksNoOther)
{
	const pid_t child = StartTracedChild(name);
	int step_count = 0;

	for (; StepChild(child); step_count++) {
		struct shm *other_shm = nullptr;
		struct shm_lane *lane = nullptr;

		ASSERT_EQ(shm_attach(name.c_str(), &other_shm), 0);
		ASSERT_EQ(shm_lane_open(other_shm, &lane), 0);
		ASSERT_EQ(AddBinding(lane, MakeBinding()), 0);
		ExpectDelivery(lane, a);
		ExpectDelivery(a, lane);
		shm_lane_close(lane);
		shm_detach(other_shm);
		shm_run_periodic(a);
	}
	EXPECT_GT(step_count, 50);
}

TEST_F(Shm, AProcessThatIsKilledAtAnySystemCallLeavesNothing)
{
	shm_lane_close(OpenLane());
	const size_t idle_bytes = GetPoolBytes();

	for (int step_count = 0;; step_count += 2) {
		const pid_t child = StartTracedChild(name);

		for (int i = 0; i < step_count; i++) {
			if (!StepChild(child))
				return;
		}
		kill(child, SIGKILL);
		waitpid(child, nullptr, 0);
		RunTicks(10);
		ASSERT_EQ(shm_count_lanes(a->segment), 2U) << step_count;
		ASSERT_EQ(GetPoolBytes(), idle_bytes) << step_count;
	}
}

// One child is stopped at each point in turn, while this process creates or joins the same device.
TEST_F(Shm, ProcessesThatCreateADeviceTogetherElectOneFile)
{
	const std::string device_name = "elected-" + name;

	for (int step_count = 0;; step_count += 2) {
		const pid_t child = StartTracedChild(device_name);
		struct shm *own_shm = nullptr;
		bool has_child_joined = false;

		for (int i = 0; i < step_count; i++)
			ASSERT_TRUE(StepChild(child));
		ASSERT_EQ(shm_attach(device_name.c_str(), &own_shm), 0);
		const bool had_child_joined = shm_count_lanes(shm_get_segment(own_shm)) != 0;

		while (StepChild(child))
			has_child_joined |= shm_count_lanes(shm_get_segment(own_shm)) != 0;
		shm_detach(own_shm);
		if (had_child_joined)
			return;
		ASSERT_TRUE(has_child_joined) << step_count;
	}
}

TEST_F(Shm, AnIdleRingIsParkedUntilItsNextBurst)
{
	ASSERT_TRUE(WriteRecord(a, b->slot_lock.slot, Bytes(4)));
	shm_flush_tx_rings(a);
	EXPECT_EQ(ReadRecords(b).size(), 1U);
	shm_run_periodic(b);
	shm_run_periodic(b);
	EXPECT_TRUE(list_empty(&b->active));
	ASSERT_TRUE(WriteRecord(a, b->slot_lock.slot, Bytes(4)));
	shm_flush_tx_rings(a);
	EXPECT_TRUE(shm_has_pending_senders(b));
	EXPECT_EQ(ReadRecords(b).size(), 1U);
}

TEST_F(Shm, OnlyALaneArmedForTheTrafficIsWoken)
{
	ASSERT_TRUE(shm_arm_doorbell(b, WAKE_ONE_SIDED));
	ASSERT_TRUE(WriteRecord(a, b->slot_lock.slot, Bytes(4)));
	shm_flush_tx_rings(a);
	EXPECT_FALSE(IsDoorbellReadable(b));
	ASSERT_TRUE(WriteRecord(a, b->slot_lock.slot, Bytes(4), true));
	shm_flush_tx_rings(a);
	EXPECT_TRUE(IsDoorbellReadable(b));
	EXPECT_FALSE(shm_arm_doorbell(b, WAKE_ANY));
	EXPECT_EQ(ReadRecords(b).size(), 2U);
	EXPECT_TRUE(shm_arm_doorbell(b, WAKE_ANY));
	EXPECT_FALSE(IsDoorbellReadable(b));
}

TEST_F(Shm, AKilledLanesRecordsArriveAndItsSlotAndPortAreFreed)
{
	uint8_t slot = RunInKilledChild([&](struct shm_lane *lane) {
		AddBinding(lane, MakeBinding());
		WriteRecord(lane, a->slot_lock.slot, Bytes(8, 42));
		shm_flush_tx_rings(lane);
	});

	EXPECT_EQ(FindSlot(a), slot);
	EXPECT_THAT(ReadRecords(a), testing::ElementsAre(Bytes(8, 42)));
	shm_run_periodic(a);
	shm_run_periodic(a);
	EXPECT_EQ(FindSlot(a), 0);
	EXPECT_EQ(shm_get_tx_ring(a, slot), nullptr);
	EXPECT_EQ(a->rx_rings[slot].reader.ring, nullptr);
}

TEST_F(Shm, APortIsFreeAtOnceWhenItsHolderIsKilled)
{
	RunInKilledChild(
		[&](struct shm_lane *lane) { AddBinding(lane, MakeBinding(BINDING_SHARED)); });
	EXPECT_EQ(AddBinding(a, MakeBinding(BINDING_SHARED)), 0);
	for (uint32_t hash = 0; hash < 4; hash++)
		EXPECT_EQ(FindSlot(b, hash), a->slot_lock.slot);
}

TEST_F(Shm, APortIsSharedOnlyIfEveryBindIsShared)
{
	ASSERT_EQ(AddBinding(a, MakeBinding(BINDING_SHARED)), 0);
	EXPECT_EQ(AddBinding(b, MakeBinding()), -EADDRINUSE);
	EXPECT_THAT(error_get_message(), testing::HasSubstr("process " + std::to_string(getpid())));
	shm_binding other_space = MakeBinding();

	other_space.space = 1;
	EXPECT_EQ(AddBinding(b, other_space), 0);
	EXPECT_EQ(AddBinding(b, MakeBinding(BINDING_SHARED)), 0);
	EXPECT_NE(FindSlot(a, 0), FindSlot(a, 1));
}

TEST_F(Shm, ARequestGoesToTheLaneThatListensOnItsAddress)
{
	const shm_binding second = MakeBinding(BINDING_SHARED, kPort, INADDR_LOOPBACK + 1);

	ASSERT_EQ(AddBinding(a, MakeBinding(BINDING_LISTENING)), 0);
	ASSERT_EQ(AddBinding(a, second), 0);
	ASSERT_EQ(AddBinding(b, MakeBinding(BINDING_SHARED | BINDING_LISTENING, kPort,
					    INADDR_LOOPBACK + 1)),
		  0);
	EXPECT_EQ(AddBinding(b, MakeBinding(0, kPort, INADDR_ANY)), -EADDRINUSE);
	for (uint32_t hash = 0; hash < 4; hash++) {
		EXPECT_EQ(FindSlot(b, hash), a->slot_lock.slot);
		EXPECT_EQ(FindSlot(a, hash, second), b->slot_lock.slot);
	}
	EXPECT_EQ(FindSlot(a, 0, MakeBinding(0, kPort, INADDR_LOOPBACK + 2)), 0);
}

TEST_F(Shm, BindingsBeyondTheEntryLimitHoldTheirPorts)
{
	std::vector<shm_binding> bindings(2 * SHM_PORT_ENTRIES, MakeBinding(0, 0));

	for (shm_binding &binding : bindings)
		ASSERT_EQ(shm_binding_add(a, &binding), 0);
	for (const shm_binding &binding : bindings) {
		ASSERT_EQ(FindSlot(b, 0, binding), a->slot_lock.slot);
		ASSERT_EQ(AddBinding(b, binding), -EADDRINUSE);
		shm_binding_remove(a, &binding);
		ASSERT_EQ(FindSlot(b, 0, binding), 0);
	}
}

TEST_F(Shm, ConcurrentBindsNeverShareAPort)
{
	constexpr uint16_t kPortCount = 200;
	std::barrier barrier(2);
	const auto bind_ports = [&](struct shm_lane *lane, std::vector<bool> &is_bound) {
		for (uint16_t i = 0; i < kPortCount; i++) {
			barrier.arrive_and_wait();
			is_bound.push_back(AddBinding(lane, MakeBinding(0, kPort + i)) == 0);
		}
	};
	std::vector<bool> is_bound_by_a;
	std::vector<bool> is_bound_by_b;
	std::thread thread([&] { bind_ports(b, is_bound_by_b); });

	bind_ports(a, is_bound_by_a);
	thread.join();
	is_bound_by_b.flip();
	EXPECT_EQ(is_bound_by_a, is_bound_by_b);
}

TEST_F(Shm, OpeningALaneFailsAtTheSlotLimit)
{
	std::vector<struct shm_lane *> lanes;
	struct shm_lane *lane = nullptr;

	while (lanes.size() < 300 && shm_lane_open(shm, &lane) == 0)
		lanes.push_back(lane);
	EXPECT_EQ(lanes.size() + 2, 254U);
	EXPECT_THAT(error_get_message(), testing::HasSubstr("limit of 254 lanes"));
	for (struct shm_lane *opened_lane : lanes)
		shm_lane_close(opened_lane);
}

} // namespace
