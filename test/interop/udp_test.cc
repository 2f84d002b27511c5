// SPDX-License-Identifier: BSD-3-Clause
// Many lanes and processes on one `udp=` address. network.sh runs these in a namespace.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <list>

#include "support/traffic.h"

extern "C" {
#include "icrc.h"
}

using namespace fixture;
using testing::HasSubstr;

namespace
{

constexpr const char *kSharedSpec = "udp=127.0.0.2";

// A child process that polls a lane on the shared address until it is killed.
class LaneProcess
{
public:
	LaneProcess()
	{
		std::array<int, 2> ready{};
		char byte = 0;

		EXPECT_EQ(pipe(ready.data()), 0);
		pid = fork();
		if (pid == 0)
			RunChild(ready[1]);
		close(ready[1]);
		EXPECT_EQ(read(ready[0], &byte, 1), 1);
		close(ready[0]);
	}

	~LaneProcess()
	{
		kill(pid, SIGKILL);
		waitpid(pid, nullptr, 0);
	}

	LaneProcess(const LaneProcess &) = delete;
	LaneProcess &operator=(const LaneProcess &) = delete;

	pid_t pid;

private:
	[[noreturn]] static void RunChild(int ready)
	{
		EventLoop loop;

		// The parent's sockets would otherwise outlive its lanes.
		dup2(ready, STDIN_FILENO);
		closefrom(STDERR_FILENO + 1);
		const Node node(loop, kSharedSpec);

		alarm(60);
		rdmanic_lane_poll(node.lane);
		if (write(STDIN_FILENO, "", 1) != 1)
			_exit(1);
		for (;;)
			rdmanic_lane_wait(node.lane, kSecond);
	}
};

class Udp : public testing::Test
{
protected:
	void AddLane()
	{
		traffic.emplace_back(client, lanes.emplace_back(loop, kSharedSpec));
	}

	uint64_t GetHandOffCount()
	{
		uint64_t total = 0;

		rdmanic_dev_counters(
			lanes.front().dev,
			[](void *sum, const char *name, uint64_t value) {
				if (strcmp(name, "handed_off") == 0)
					*static_cast<uint64_t *>(sum) = value;
			},
			&total);
		return total;
	}

	// Expects traffic to continue, and waits until the kernel steers every packet to its
	// destination lane.
	void ExpectSteering()
	{
		loop.WaitUntil(
			[&] {
				const uint64_t before = GetHandOffCount();

				for (Traffic &lane_traffic : traffic)
					lane_traffic.DeliverMessages(100);
				return GetHandOffCount() == before;
			},
			"packets to be steered");
	}

	EventLoop loop;
	Node client{ loop, "udp=127.0.0.1" };
	std::list<Node> lanes;
	std::list<Traffic> traffic;
};

TEST_F(Udp, SteeringConvergesAsLanesOpenAndClose)
{
	for (int i = 0; i < 8; i++)
		AddLane();
	ExpectSteering();
	for (int round = 0; round < 6; round++) {
		traffic.pop_front();
		lanes.pop_front();
		if (round % 2 == 1)
			AddLane();
		ExpectSteering();
	}
}

TEST_F(Udp, KilledProcessesDoNotAffectOtherLanes)
{
	for (int round = 0; round < 3; round++) {
		{
			const std::array<LaneProcess, 3> killed_processes;

			AddLane();
			AddLane();
			ExpectSteering();
		}
		ExpectSteering();
	}
}

TEST_F(Udp, StoppedProcessDoesNotBlockOtherLanes)
{
	const LaneProcess stopped;

	AddLane();
	kill(stopped.pid, SIGSTOP);
	for (int i = 0; i < 8; i++)
		Traffic(client, lanes.front()).DeliverMessages(100);
}

TEST_F(Udp, RequestsAreSteeredOnlyToLanesThatPoll)
{
	for (int i = 0; i < 6; i++)
		AddLane();
	ExpectSteering();
	for (Node *running : { &lanes.front(), &lanes.back() }) {
		for (Node &lane : lanes)
			lane.paused = &lane != running;
		int consecutive_count = 0;

		// A lane needs three ticks to find that the others have stalled.
		loop.WaitUntil(
			[&] {
				const uint64_t retry_count = client.GetCounter("cm_retries");

				Traffic(client, *running).DeliverMessages(1);
				if (client.GetCounter("cm_retries") != retry_count)
					consecutive_count = 0;
				return ++consecutive_count > 12;
			},
			"connections that need no retransmission");
	}
	for (Node &lane : lanes)
		lane.paused = false;
}

// The status of a SIDR_REP is at the offset where other MADs have the destination's slot.
TEST_F(Udp, SidrRepIsSteeredToTheLaneOfItsRequest)
{
	for (int i = 0; i < 3; i++)
		AddLane();
	ExpectSteering();
	Conn listener(client, RDMANIC_PS_UDP);
	const sockaddr_storage address = listener.Listen();
	Conn conn(lanes.back(), RDMANIC_PS_UDP);

	for (Node &lane : lanes)
		lane.paused = &lane != &lanes.back();
	CheckResult(rdmanic_connect(conn, nullptr, ToSockaddr(address), nullptr));
	const Conn request(client, client.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_reject(request, nullptr, 0));
	conn.WaitForEvent(RDMANIC_EVENT_UNREACHABLE);
	EXPECT_EQ(conn.GetInfo().error, ECONNRESET);
	for (Node &lane : lanes)
		lane.paused = false;
}

TEST_F(Udp, InvalidDatagramsAreCounted)
{
	const sockaddr_storage target = ParseAddress("127.0.0.2:4791");
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	const Bytes invalid_payload(5000, 0x5a);
	const Node node(loop, kSharedSpec);

	for (const size_t len : { 0, 2, 15, 100, 5000 })
		sendto(fd, invalid_payload.data(), len, 0, ToSockaddr(target), sizeof(target));
	close(fd);
	loop.WaitUntil([&] { return node.GetCounter("drop_too_long") == 1; }, "the last datagram");
	EXPECT_EQ(node.GetCounter("drop_truncated"), 3U);
	EXPECT_EQ(node.GetCounter("rx_packets"), 0U);
}

// Each of these errors yields a packet whose ICRC is valid for a different IPv4 ID.
TEST_F(Udp, SingleByteErrorsThatAliasAnIpIdAreDropped)
{
	constexpr uint32_t kPacketLen = 128;
	constexpr uint32_t kErrorOffset = 93;
	const sockaddr_storage source = ParseAddress("127.0.0.3:4792");
	const sockaddr_storage target = ParseAddress("127.0.0.2:4791");
	const flow route = { ip_from_v4(htonl(0x7f000003)), ip_from_v4(htonl(0x7f000002)), 0,
			     4792 };
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	const Node node(loop, kSharedSpec);
	uint64_t sent_count = 0;
	uint64_t corrupted_count = 0;
	const auto send_packet = [&](uint16_t ip_id, uint8_t error) {
		Bytes packet(kPacketLen + sizeof(uint32_t));
		uint8_t headers[IPV6_HEADER_LEN * 2];

		put_be32(packet.data(), 0x6400ffff); // a UD SEND with the default P_Key
		inet_put_headers(headers, &route, kPacketLen, ip_id);
		icrc_put(&packet[kPacketLen], icrc_compute(headers, packet.data(), kPacketLen));
		packet[kErrorOffset] ^= error;
		sendto(fd, packet.data(), packet.size(), 0, ToSockaddr(target), sizeof(target));
		sent_count++;
		corrupted_count += error != 0 ? 1 : 0;
		loop.WaitUntil(
			[&] {
				return node.GetCounter("drop_bad_icrc") +
					       node.GetCounter("rx_packets") ==
				       sent_count;
			},
			"the packet");
	};

	ASSERT_EQ(bind(fd, ToSockaddr(source), sizeof(source)), 0);
	for (int error = 1; error < 256; error++)
		send_packet(0, error);
	for (int error = 0; error < 256; error++)
		send_packet(20000 + error, error);
	close(fd);
	EXPECT_EQ(node.GetCounter("drop_bad_icrc"), corrupted_count);
}

TEST_F(Udp, OpenErrorsReportTheCause)
{
	const sockaddr_storage bound_address = ParseAddress("127.0.0.3:4791");
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);

	ASSERT_EQ(bind(fd, ToSockaddr(bound_address), sizeof(bound_address)), 0);
	EXPECT_THAT(GetOpenError("udp=127.0.0.3"), HasSubstr("port 4791 is in use"));
	close(fd);
	EXPECT_EQ(GetOpenError("udp=127.0.0.3"), "");
	EXPECT_THAT(GetOpenError("udp=192.0.2.1"), HasSubstr("not an address of this host"));
	EXPECT_THAT(GetOpenError("udp=0.0.0.0"), HasSubstr("not an address of this host"));
	EXPECT_THAT(GetOpenError("udp=eth99"),
		    HasSubstr("neither an IP address nor a network interface"));
	EXPECT_THAT(GetOpenError("udp=wire1"), HasSubstr("has no IP address"));
	EXPECT_THAT(GetOpenError("udp=wire0,mtu=9000"), HasSubstr("exceeds the MTU 1500 of wire0"));
}

TEST_F(Udp, InterfaceNameSelectsAddressAndPathMtu)
{
	const Node node(loop, "udp=wire0");

	EXPECT_STREQ(rdmanic_dev_info(node.dev)->name, "udp=10.77.0.1");
	EXPECT_EQ(node.GetPathMtu(), 1024U);
	EXPECT_EQ(client.GetPathMtu(), 4096U);
}

} // namespace
