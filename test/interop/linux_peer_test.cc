// SPDX-License-Identifier: BSD-3-Clause
// The Ethernet stack against Linux. network.sh assigns 10.77.0.1 and fd77::1 to wire0, and passes
// its veth peer wire1 to DPDK.
#include <gmock/gmock.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <spawn.h>
#include <sys/wait.h>

#include <list>
#include <thread>

#include "support/traffic.h"

using namespace fixture;
using testing::HasSubstr;

namespace
{

constexpr const char *kPortSpec =
	"port=net_af_packet0,ip=10.77.0.2/16,ip=10.77.0.3/16,ip=fd77::2/64";

class LinuxPeer : public testing::Test
{
protected:
	// Runs `command` while polling the lanes. Returns true if its exit status is 0.
	bool RunCommand(std::string command)
	{
		std::string shell = "sh";
		std::string flag = "-ec";
		const std::array<char *, 4> argv = { shell.data(), flag.data(), command.data(),
						     nullptr };
		int status = -1;
		pid_t pid = 0;

		if (posix_spawnp(&pid, "sh", nullptr, nullptr, argv.data(), environ) != 0)
			return false;
		loop.WaitUntil([&] { return waitpid(pid, &status, WNOHANG) == pid; }, command);
		return status == 0;
	}

	void SetUp() override
	{
		ASSERT_TRUE(RunCommand("ip neighbour flush all"));
	}

	EventLoop loop;
	Node port{ loop, kPortSpec };
};

TEST_F(LinuxPeer, EchoRequestsOfEverySizeGetReplies)
{
	EXPECT_TRUE(
		RunCommand("for size in 0 1 56 1451 1452; do"
			   "  for address in 10.77.0.2 10.77.0.3 fd77::2 fe80::ff:fe00:2%wire0; do"
			   "    ping -c1 -W5 -s$size -p5aa5 $address >$SCRATCH/ping;"
			   "    if grep -Ei 'wrong|bad|dup' $SCRATCH/ping; then exit 1; fi;"
			   "  done;"
			   "done"));
	EXPECT_EQ(port.GetCounter("echo_replies"), 20U);
	EXPECT_TRUE(RunCommand(
		"ip neighbour show fd77::2 | grep 'lladdr 02:00:00:00:00:02 REACHABLE'"));
	EXPECT_FALSE(RunCommand("ping -c1 -W0.2 10.77.0.4"));
}

TEST_F(LinuxPeer, DuplicateAddressDetectionFailsForLocalIpv6Address)
{
	EXPECT_TRUE(RunCommand(
		"ip address add fd77::2/64 dev wire0;"
		"until ip address show dev wire0 | grep -q dadfailed; do sleep 0.05; done;"
		"ip address del fd77::2/64 dev wire0"));
}

// Linux segments the udp= port's GSO messages, so this also verifies the IPv4 IDs that the port
// predicts for the ICRC.
TEST_F(LinuxPeer, MessagesAreDeliveredInBothDirectionsOverIpv4AndIpv6)
{
	for (const auto &[spec, family] :
	     { std::pair{ "udp=10.77.0.1", AF_INET }, { "udp=fd77::1", AF_INET6 } }) {
		Node udp(loop, spec);

		for (const uint32_t size : { 1, 64, 1024, 70001 }) {
			Traffic(port, udp, size, family).DeliverMessages(100);
			Traffic(udp, port, size, family).DeliverMessages(100);
		}
		EXPECT_EQ(udp.GetCounter("drop_bad_icrc") + port.GetCounter("drop_bad_icrc"), 0U);
	}
}

TEST_F(LinuxPeer, TrafficClassAndHopLimitArePreserved)
{
	for (const auto &[spec, family] :
	     { std::pair{ "udp=10.77.0.1", AF_INET }, { "udp=fd77::1", AF_INET6 } }) {
		Node udp(loop, spec);

		for (const auto &[from, to] : { std::pair{ &udp, &port }, { &port, &udp } }) {
			rdmanic_ah_attr path = from->MakeAhAttr(to->GetAddress(0, family));

			path.traffic_class = 46 << 2;
			path.hop_limit = 9;
			const Bytes header = GetDatagramHeader(*from, *to, path);
			const bool v4 = family == AF_INET;

			EXPECT_EQ((v4 ? header[21] : GetBigEndian(header.data(), 2) >> 4 & 0xff) >>
					  2,
				  46U);
			EXPECT_EQ(header[v4 ? 28 : 7], 9);
		}
	}
}

TEST_F(LinuxPeer, TrafficResumesAfterLinkFlap)
{
	Node udp(loop, "udp=10.77.0.1");
	Traffic outbound(port, udp);
	Traffic inbound(udp, port);

	for (int round = 0; round < 2; round++) {
		outbound.DeliverMessages(100);
		inbound.DeliverMessages(100);
		ASSERT_TRUE(RunCommand("ip link set wire1 down"));
		outbound.PollOnce();
		inbound.PollOnce();
		udp.WaitForEvent(RDMANIC_EVENT_PORT_DOWN);
		port.WaitForEvent(RDMANIC_EVENT_PORT_DOWN);
		ASSERT_TRUE(RunCommand("ip link set wire1 up"));
		udp.WaitForEvent(RDMANIC_EVENT_PORT_UP);
		port.WaitForEvent(RDMANIC_EVENT_PORT_UP);
	}
	outbound.DeliverMessages(100);
	inbound.DeliverMessages(100);
}

TEST_F(LinuxPeer, EndpointsNegotiateSmallerMtu)
{
	Node udp(loop, "udp=10.77.0.1,mtu=600");

	Traffic(port, udp).DeliverMessages(100);
	Traffic(udp, port).DeliverMessages(100);
}

TEST_F(LinuxPeer, ReducedPathMtuFailsRequestAndIsCounted)
{
	Node udp(loop, "udp=10.77.0.1");
	Traffic traffic(udp, port);

	ASSERT_TRUE(RunCommand("ip route add 10.77.0.2 dev wire0 mtu 800"));
	EXPECT_THAT([&] { traffic.DeliverMessages(100); },
		    testing::ThrowsMessage<std::runtime_error>(HasSubstr("a SEND failed")));
	EXPECT_GT(udp.GetCounter("path_mtu_exceeded"), 0U);
	EXPECT_EQ(traffic.delivered_count, 0U);
	EXPECT_TRUE(RunCommand("ip route del 10.77.0.2"));
}

TEST_F(LinuxPeer, FullNeighbourTableKeepsActivePeer)
{
	const sockaddr_ll link_address = { AF_PACKET, 0,
					   static_cast<int>(if_nametoindex("wire0")) };
	const int fd = socket(AF_PACKET, SOCK_RAW, 0);
	const in6_addr target = port.MakeAhAttr(port.GetAddress()).dgid;
	Node udp(loop, "udp=10.77.0.1");
	Traffic traffic(port, udp, 64);
	uint64_t neighbour_count = 0;

	for (uint32_t host = 256; host < 40000; host++) {
		in6_addr ip = target;

		PutBigEndian(&ip.s6_addr[14], 2, host);
		const Bytes frame =
			MakeArpRequest({ 2, 1, 0, 0, ip.s6_addr[14], ip.s6_addr[15] }, ip, target);

		sendto(fd, frame.data(), frame.size(), 0,
		       reinterpret_cast<const sockaddr *>(&link_address), sizeof(link_address));
		if (host % 32 == 0)
			traffic.DeliverMessages(1);
	}
	close(fd);
	rdmanic_dev_counters(
		port.dev,
		[](void *count, const char *name, uint64_t value) {
			if (strcmp(name, "neighbours") == 0)
				*static_cast<uint64_t *>(count) = value;
		},
		&neighbour_count);
	EXPECT_EQ(neighbour_count, 4096U);

	// The existing peer needs no new ARP exchange, and a new peer still gets a table entry.
	ASSERT_TRUE(RunCommand("sysctl -qw net.ipv4.conf.wire0.arp_ignore=8"));
	Traffic(port, udp).DeliverMessages(10);
	ASSERT_TRUE(RunCommand("sysctl -qw net.ipv4.conf.wire0.arp_ignore=0"));
	Node new_peer(loop, "udp=fd77::1");

	Traffic(port, new_peer, 64, AF_INET6).DeliverMessages(10);
}

TEST_F(LinuxPeer, LanesOnThreadsShareOneQueueWhileOthersCloseOrIdle)
{
	std::list<std::thread> threads;

	port.paused = true;
	for (int i = 0; i < 4; i++) {
		threads.emplace_back([this, i] {
			for (int iteration = 0; iteration <= i; iteration++) {
				EventLoop thread_loop;
				Node lane(thread_loop, port);
				Node udp(thread_loop, "udp=10.77.0.1");

				Traffic(lane, udp).DeliverMessages(200);
				Traffic(udp, lane).DeliverMessages(200);
			}
		});
	}
	for (std::thread &thread : threads)
		thread.join();
}

TEST_F(LinuxPeer, OpeningBusyPortReportsOwnerProcess)
{
	const std::string owner_message =
		"in use by process " + std::to_string(getpid()) + " (network-cases)";

	EXPECT_THAT(GetOpenError(kPortSpec), HasSubstr(owner_message));
	EXPECT_TRUE(RunCommand("RDMANIC_EAL='--vdev net_af_packet7,iface=wire1' "
			       "rdmanic dev show port=net_af_packet7 2>&1 | grep -F '" +
			       owner_message + "'"));
	EXPECT_THAT(GetOpenError("port=net_nothing"), HasSubstr("its ports are: net_af_packet0"));
	Node udp(loop, "udp=10.77.0.1");

	Traffic(port, udp).DeliverMessages(10);
}

} // namespace
