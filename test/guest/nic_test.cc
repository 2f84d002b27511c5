// SPDX-License-Identifier: BSD-3-Clause
// The driver by itself, moving raw frames between the NICs at $LOCAL_PCI and $REMOTE_PCI. nic.sh
// runs it.
#include <poll.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

extern "C" {
#include "clock.h"
#include "error.h"
#include "port.h"
}

namespace
{

using Bytes = std::vector<uint8_t>;
using Mac = std::array<uint8_t, 6>;

constexpr uint64_t kTimeoutNs = 10 * NS_PER_S;
constexpr size_t kHeaderBytes = 14;
constexpr size_t kProtocolOffset = kHeaderBytes + 9;
constexpr size_t kSourceOffset = kHeaderBytes + 12;
constexpr uint8_t kExperimentalProtocol = 253;
constexpr Mac kBroadcast = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
constexpr Mac kMulticast = { 0x01, 0x00, 0x5e, 0x01, 0x02, 0x03 };
constexpr Mac kForeignMac = { 0x02, 0x00, 0x00, 0x00, 0x00, 0x09 };

std::string GetEnv(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

int Open(const std::string &address, uint32_t mtu, struct port **nic)
{
	std::string text = "pci=" + address + ",mtu=" + std::to_string(mtu);
	struct spec spec;
	int ret = spec_parse(text.c_str(), &spec);

	return ret < 0 ? ret : port_open(&spec, nic);
}

template <typename Condition> bool WaitUntil(Condition condition)
{
	for (uint64_t end = clock_get_ns() + kTimeoutNs; clock_get_ns() < end; usleep(100)) {
		if (condition())
			return true;
	}
	return false;
}

struct Port {
	Port(const char *variable, uint32_t mtu)
	{
		if (Open(GetEnv(variable), mtu, &nic) < 0)
			throw std::runtime_error(error_get_message());
		std::copy(nic->mac, nic->mac + mac.size(), mac.begin());
		AddQueue();
	}

	~Port()
	{
		while (!queues.empty())
			CloseQueue(queues.size() - 1);
		nic->ops->close(nic);
	}

	void AddQueue()
	{
		port_queue_config config = { 0, &port_counters };
		port_queue *queue = nullptr;

		if (nic->ops->queue_open(nic, &config, &queue) < 0)
			throw std::runtime_error(error_get_message());
		queues.push_back(queue);
	}

	void CloseQueue(size_t index)
	{
		queues[index]->ops->close(queues[index]);
		queues.erase(queues.begin() + static_cast<long>(index));
	}

	void Send(const std::vector<Bytes> &burst, size_t index = 0) const
	{
		port_queue *queue = queues[index];
		auto n = static_cast<uint16_t>(burst.size());
		frame frames[PORT_BURST];

		ASSERT_TRUE(WaitUntil([&] { return queue->ops->reserve(queue, frames, n) == n; }));
		for (size_t i = 0; i < n; i++) {
			std::copy(burst[i].begin(), burst[i].end(), frames[i].data);
			frames[i].len = burst[i].size();
		}
		queue->ops->transmit(queue, frames, n);
	}

	// Waits for `count` of our frames, on any queue.
	std::vector<Bytes> Receive(size_t count)
	{
		std::vector<Bytes> received;

		WaitUntil([&] {
			for (port_queue *queue : queues)
				ReceiveFromQueue(queue, received);
			return received.size() >= count;
		});
		return received;
	}

	void ReceiveFromQueue(port_queue *queue, std::vector<Bytes> &received)
	{
		frame frames[PORT_BURST];
		uint16_t n = queue->ops->receive(queue, frames, PORT_BURST, 0);

		for (uint16_t i = 0; i < n; i++) {
			if (frames[i].data[kProtocolOffset] != kExperimentalProtocol)
				continue;
			received.emplace_back(frames[i].data, frames[i].data + frames[i].len);
			received_on[queue]++;
		}
	}

	uint64_t GetStatistic(const std::string &name) const
	{
		std::map<std::string, uint64_t> all;

		nic->ops->get_statistics(
			nic,
			[](void *arg, const char *key, uint64_t value) {
				(*static_cast<decltype(all) *>(arg))[key] = value;
			},
			&all);
		return all.at(name);
	}

	struct port *nic = nullptr;
	Mac mac{};
	counters port_counters{};
	std::vector<port_queue *> queues;
	std::map<port_queue *, size_t> received_on;
};

// The ports stay open from test to test: QEMU's 8254x receives nothing for a second after it opens.
class NicPair : public testing::Test
{
protected:
	static void TearDownTestSuite()
	{
		local.reset();
		remote.reset();
	}

	static void OpenPorts(uint32_t local_mtu, uint32_t remote_mtu)
	{
		if (local && remote && local->nic->mtu == local_mtu &&
		    remote->nic->mtu == remote_mtu)
			return;
		TearDownTestSuite();
		local = std::make_unique<Port>("LOCAL_PCI", local_mtu);
		remote = std::make_unique<Port>("REMOTE_PCI", remote_mtu);
	}

	void SetUp() override
	{
		OpenPorts(1500, 1500);
	}

	// IPv4 from a random source, so that the NIC's hash has something to spread.
	Bytes MakeFrame(const Port &from, const Mac &to, size_t len)
	{
		Bytes bytes(len);
		const uint8_t ip[] = { 8,
				       0,
				       0x45,
				       0,
				       static_cast<uint8_t>((len - kHeaderBytes) >> 8),
				       static_cast<uint8_t>(len - kHeaderBytes),
				       0,
				       0,
				       0,
				       0,
				       64,
				       kExperimentalProtocol };

		for (size_t i = kSourceOffset; i < len; i++)
			bytes[i] = static_cast<uint8_t>(random());
		std::copy(to.begin(), to.end(), bytes.begin());
		std::copy(from.mac.begin(), from.mac.end(), bytes.begin() + 6);
		std::copy(std::begin(ip), std::end(ip), bytes.begin() + 12);
		return bytes;
	}

	std::vector<Bytes> MakeBurst(const Port &from, const Port &to, size_t count)
	{
		size_t longest = kHeaderBytes + from.nic->mtu;
		std::vector<Bytes> burst = { MakeFrame(from, to.mac, longest) };

		while (burst.size() < count)
			burst.push_back(MakeFrame(from, to.mac, 60 + random() % (longest - 59)));
		return burst;
	}

	void ExchangeFrames(size_t frames)
	{
		for (auto [from, to] :
		     { std::pair(&*local, &*remote), std::pair(&*remote, &*local) }) {
			for (size_t sent = 0; sent < frames;) {
				auto burst = MakeBurst(*from, *to, 1 + random() % PORT_BURST);

				from->Send(burst);
				auto received = to->Receive(burst.size());

				ASSERT_EQ(received.size(), burst.size()) << "after " << sent;
				ASSERT_TRUE(received == burst) << "after " << sent;
				sent += burst.size();
			}
		}
	}

	static inline std::unique_ptr<Port> local, remote;
	std::minstd_rand random{ 1 };
};

TEST_F(NicPair, ReportsItsAddressGenerationAndCarrier)
{
	port_state state;

	local->nic->ops->get_state(local->nic, &state);
	EXPECT_TRUE(state.up);
	EXPECT_THAT(local->mac, testing::ElementsAre(0x52, 0x54, 0, 0, testing::_, 1));
	EXPECT_EQ(local->nic->generation, GetEnv("GENERATION"));
}

TEST_F(NicPair, FramesArriveIntactAndInOrderAcrossRingWraps)
{
	ExchangeFrames(1200);
}

TEST_F(NicPair, AForkedChildThatClosesItsCopyLeavesTheNicRunning)
{
	EXPECT_EXIT((TearDownTestSuite(), _exit(0)), testing::ExitedWithCode(0), "");
	ExchangeFrames(100);
}

TEST_F(NicPair, StatisticsCountFramesAndBytes)
{
	uint64_t sent = local->GetStatistic("port_tx_bytes");
	uint64_t received = remote->GetStatistic("port_rx_frames");

	local->Send({ MakeFrame(*local, remote->mac, 100), MakeFrame(*local, remote->mac, 200) });
	ASSERT_EQ(remote->Receive(2).size(), 2U);
	EXPECT_EQ(local->GetStatistic("port_tx_bytes") - sent, 300U);
	EXPECT_EQ(remote->GetStatistic("port_rx_frames") - received, 2U);
}

TEST_F(NicPair, OnlyPromiscuousModeReceivesForeignUnicast)
{
	std::vector<Bytes> burst = { MakeFrame(*remote, kForeignMac, 64),
				     MakeFrame(*remote, kMulticast, 64),
				     MakeFrame(*remote, kBroadcast, 64) };

	remote->Send(burst);
	EXPECT_EQ(local->Receive(2), std::vector<Bytes>(burst.begin() + 1, burst.end()));
	ASSERT_EQ(local->nic->ops->set_promiscuous(local->nic, true), 0);
	remote->Send(burst);
	EXPECT_EQ(local->Receive(3), burst);
}

TEST_F(NicPair, AnArmedQueueSleepsUntilAFrameComes)
{
	port_queue *queue = local->queues[0];
	pollfd poll_fd = { queue->fd, POLLIN, 0 };

	for (int round = 0; round < 20; round++) {
		// An interrupt from the last round may still be on its way.
		ASSERT_TRUE(WaitUntil([&] {
			return local->Receive(0).empty() &&
			       queue->ops->arm(queue, 0) == TIMEOUT_INFINITE &&
			       poll(&poll_fd, 1, 2) == 0;
		}));
		remote->Send(MakeBurst(*remote, *local, 1));
		ASSERT_EQ(poll(&poll_fd, 1, kTimeoutNs / NS_PER_MS), 1) << "round " << round;
		ASSERT_TRUE(WaitUntil([&] { return queue->ops->arm(queue, 0) == 0; }));
		ASSERT_EQ(local->Receive(1).size(), 1U);
	}
}

class Queues : public NicPair
{
protected:
	void SendToLocal()
	{
		local->received_on.clear();
		for (size_t round = 0; round < 4; round++) {
			auto burst = MakeBurst(*remote, *local, PORT_BURST);

			remote->Send(burst);
			ASSERT_THAT(local->Receive(burst.size()),
				    testing::UnorderedElementsAreArray(burst));
		}
	}
};

TEST_F(Queues, EachOpenOneCarriesFramesAndNoneGoToAClosedOne)
{
	ASSERT_GT(local->nic->queue_count, 1);
	while (local->queues.size() < local->nic->queue_count)
		local->AddQueue();
	for (size_t i = 0; i < local->queues.size(); i++) {
		auto burst = MakeBurst(*local, *remote, 3);

		local->Send(burst, i);
		EXPECT_EQ(remote->Receive(burst.size()), burst);
	}
	while (!local->queues.empty()) {
		ASSERT_NO_FATAL_FAILURE(SendToLocal());
		EXPECT_EQ(local->received_on.size(), local->queues.size());
		local->CloseQueue(local->queues.size() > 1 ? 1 : 0);
	}
	local->AddQueue();
}

TEST_F(Queues, EachHasItsOwnInterrupt)
{
	std::vector<pollfd> poll_fds;

	while (local->queues.size() < local->nic->queue_count)
		local->AddQueue();
	for (port_queue *queue : local->queues) {
		ASSERT_EQ(queue->ops->arm(queue, 0), TIMEOUT_INFINITE);
		poll_fds.push_back({ queue->fd, POLLIN, 0 });
	}
	remote->Send(MakeBurst(*remote, *local, PORT_BURST));
	EXPECT_TRUE(WaitUntil([&] {
		return poll(poll_fds.data(), poll_fds.size(), 0) == local->nic->queue_count;
	}));
	EXPECT_EQ(local->Receive(PORT_BURST).size(), PORT_BURST);
}

class Jumbo : public NicPair
{
	void SetUp() override
	{
	}
};

TEST_F(Jumbo, FramesArriveIntact)
{
	OpenPorts(9000, 9000);
	ExchangeFrames(300);
}

TEST_F(Jumbo, AFrameLongerThanTheBuffersIsDroppedWhole)
{
	OpenPorts(3000, 9000);
	auto fits = MakeFrame(*remote, local->mac, 3014);

	remote->Send({ MakeFrame(*remote, local->mac, 9000), fits });
	EXPECT_EQ(local->Receive(1), std::vector<Bytes>{ fits });
}

// Descriptors, and what the kernel counts against the memlock limit.
std::string DescribeHeldResources()
{
	auto descriptors = std::filesystem::directory_iterator("/proc/self/fd");
	std::ifstream status("/proc/self/status");
	std::string line;

	while (std::getline(status, line) && line.rfind("VmLck", 0) != 0)
		;
	return line + std::to_string(std::distance(descriptors, {}));
}

TEST(Open, LeavesNothingHeldAfterClose)
{
	std::string before = DescribeHeldResources();
	auto port = std::make_unique<Port>("LOCAL_PCI", 1500);

	EXPECT_NE(DescribeHeldResources(), before);
	port.reset();
	EXPECT_EQ(DescribeHeldResources(), before);
}

TEST(Open, NamesThisProcessIfItHoldsTheDevice)
{
	Port port("LOCAL_PCI", 1500);
	std::string before = DescribeHeldResources();
	struct port *nic = nullptr;

	EXPECT_EQ(Open(GetEnv("LOCAL_PCI"), 1500, &nic), -EBUSY);
	EXPECT_THAT(error_get_message(),
		    testing::HasSubstr("this process " + std::to_string(getpid())));
	EXPECT_EQ(DescribeHeldResources(), before);
}

TEST(OpenError, NamesTheCauseAndLeavesNothingHeld)
{
	std::string before = DescribeHeldResources();
	std::string mtu = GetEnv("MTU");
	struct port *nic = nullptr;

	ASSERT_NE(GetEnv("CAUSE"), "");
	EXPECT_LT(Open(GetEnv("LOCAL_PCI"), mtu.empty() ? 1500 : std::stoi(mtu), &nic), 0);
	EXPECT_THAT(error_get_message(), testing::ContainsRegex(GetEnv("CAUSE")));
	EXPECT_EQ(DescribeHeldResources(), before);
}

} // namespace
