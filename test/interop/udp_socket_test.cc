// SPDX-License-Identifier: BSD-3-Clause
// The Tx sockets of `udp=`, with Linux's stock buffer limits. network.sh runs these in a namespace,
// where nothing answers ARP in 10.66.0.0/16.
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "support/traffic.h"

using namespace fixture;

namespace
{

constexpr int kStockBufferBytes = 212992; // the default of net.core.rmem_max and wmem_max

bool has_stock_buffers;

struct StockBuffers {
	StockBuffers()
	{
		has_stock_buffers = true;
	}

	~StockBuffers()
	{
		has_stock_buffers = false;
	}
};

// The parameter is appended to the healthy peer's SPEC.
class UdpSocket : public testing::TestWithParam<const char *>, StockBuffers
{
protected:
	// Sends each host more than its ARP queue holds.
	void FloodAbsentHosts(int host_count)
	{
		const Buffer buffer(node, 1024);
		Qp qp(node, MakeQpConfig(RDMANIC_QP_UD));

		ActivateQp(qp, MakeRoceAttr());
		for (int host = 1; host <= host_count; host++) {
			const Ah ah(node, node.MakeAhAttr(
						  ParseAddress("10.66.1." + std::to_string(host))));

			for (int i = 0; i < 150; i++)
				ASSERT_EQ(qp.Execute(Send(buffer).SetDestination(ah, 0x11, 0)),
					  RDMANIC_WC_OK);
		}
	}

	static size_t CountDescriptors()
	{
		return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
	}

	EventLoop loop;
	Node node{ loop, "udp=10.66.0.1" };
	Node peer{ loop, std::string("udp=127.0.0.2,mtu=1500") + GetParam() };
};

} // namespace

// Replaces libc's function, also for the library.
extern "C" int setsockopt(int fd, int level, int name, const void *value, socklen_t len) noexcept
{
	if (has_stock_buffers && level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF) &&
	    *static_cast<const int *>(value) > kStockBufferBytes)
		value = &kStockBufferBytes;
	return static_cast<int>(syscall(SYS_setsockopt, fd, level, name, value, len));
}

TEST_P(UdpSocket, AbsentHostsDoNotBlockOtherPeers)
{
	Traffic earlier(node, peer);

	earlier.DeliverMessages(100);
	FloodAbsentHosts(16);
	earlier.DeliverMessages(100);
	Traffic(node, peer).DeliverMessages(100);
	EXPECT_EQ(peer.GetCounter("drop_bad_icrc"), 0U);
}

TEST_P(UdpSocket, ManyAbsentHostsTakeBoundedDescriptors)
{
	const size_t descriptor_count = CountDescriptors();

	FloodAbsentHosts(48);
	EXPECT_LE(CountDescriptors(), descriptor_count + 32);
	Traffic(node, peer).DeliverMessages(100);
}

TEST_P(UdpSocket, WriteAndSendTakeOneCallWhenPacked)
{
	const bool is_packed = *GetParam() == '\0';
	const Buffer source(node, 4096);
	const Buffer target(peer, 4096);
	Qp from(node);
	Qp to(peer);

	Connect(from, to);
	loop.WaitUntil(
		[&] {
			return from.Execute(Write(source, target)) == RDMANIC_WC_OK &&
			       (!is_packed || node.GetCounter("packed_datagrams_sent") > 30);
		},
		"the negotiation");
	to.PostRecv(target);
	from.Post(Write(source, target));
	from.Post(Send(source.GetPrefix(16)));
	const uint64_t send_count = node.GetCounter("socket_sends");

	rdmanic_lane_flush(node.lane);
	EXPECT_EQ(node.GetCounter("socket_sends") - send_count, is_packed ? 1U : 2U);
	EXPECT_EQ(to.recv_cq.WaitForCompletion().length, 16U);
}

INSTANTIATE_TEST_SUITE_P(, UdpSocket, testing::Values("", ",extensions=off"));
