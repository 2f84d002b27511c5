// SPDX-License-Identifier: BSD-3-Clause
// An application that initializes DPDK and configures its ports itself. These tests need a separate
// process.
#include <gmock/gmock.h>
#include <rdmanic_dpdk.h>
#include <rte_eal.h>
#include <rte_ethdev.h>

#include "support/traffic.h"

using namespace fixture;
using testing::HasSubstr;

namespace
{

constexpr unsigned int kMbufCount = 255;

class HostPort : public testing::Test
{
protected:
	static void SetUpTestSuite()
	{
		std::vector<std::string> args = { "host",
						  "--no-huge",
						  "--no-pci",
						  "--no-shconf",
						  "--no-telemetry",
						  "--lcores=0@" + std::to_string(sched_getcpu()),
						  "--vdev=net_af_packet0,iface=host0,qpairs=2",
						  "--vdev=net_af_packet1,iface=host1" };
		std::vector<char *> argv;

		argv.reserve(args.size());
		for (std::string &arg : args)
			argv.push_back(arg.data());
		ASSERT_GE(rte_eal_init(static_cast<int>(argv.size()), argv.data()), 0);
		pool = rte_pktmbuf_pool_create("host", kMbufCount, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
					       SOCKET_ID_ANY);
		const rte_eth_conf conf{};

		ASSERT_EQ(rte_eth_dev_configure(0, 2, 2, &conf), 0);
		for (uint16_t queue = 0; queue < 2; queue++) {
			ASSERT_EQ(rte_eth_rx_queue_setup(0, queue, 128, 0, nullptr, pool), 0);
			ASSERT_EQ(rte_eth_tx_queue_setup(0, queue, 128, 0, nullptr), 0);
		}
		ASSERT_EQ(rte_eth_dev_start(0), 0);
	}

	static inline rte_mempool *pool;
	static constexpr const char *kHostPortSpec = "port=0,pool=host,ip=10.78.0.1/24";

	EventLoop loop;
	Node peer{ loop, "port=net_af_packet1,ip=10.78.0.2/24" };
};

TEST_F(HostPort, CloseLeavesPortStartedAndFreesAllMbufs)
{
	rdmanic_dev *dev = nullptr;
	rte_eth_link link{};

	EXPECT_THAT(GetOpenError("port=0"), HasSubstr("open it with rdmanic_dev_open_port()"));
	EXPECT_EQ(rdmanic_dev_open_port(0, pool, "mtu=9000", &dev), -EINVAL);
	ASSERT_EQ(rdmanic_dev_open_port(0, pool, "ip=10.78.0.1/24", &dev), 0);
	rdmanic_dev_close(dev);
	{
		Node first(loop, kHostPortSpec);
		Node second(loop, first);

		Traffic(first, peer).DeliverMessages(500);
		Traffic(peer, second).DeliverMessages(500);
	}
	EXPECT_EQ(rte_mempool_avail_count(pool), kMbufCount);
	ASSERT_EQ(rte_eth_link_get_nowait(0, &link), 0);
	EXPECT_TRUE(link.link_status);
}

TEST_F(HostPort, TrafficResumesAfterPoolExhaustion)
{
	Node node(loop, kHostPortSpec);
	Traffic outbound(node, peer);
	Traffic inbound(peer, node);
	std::vector<rte_mbuf *> held_mbufs;

	loop.WaitUntil(
		[&] {
			while (rte_mbuf *mbuf = rte_pktmbuf_alloc(pool))
				held_mbufs.push_back(mbuf);
			outbound.PollOnce();
			inbound.PollOnce();
			return node.GetCounter("mbuf_pool_empty") > 1000;
		},
		"mbuf pool exhaustion");
	rte_pktmbuf_free_bulk(held_mbufs.data(), held_mbufs.size());
	outbound.DeliverMessages(500);
	inbound.DeliverMessages(500);
}

TEST_F(HostPort, NonRoceFramesAreDeliveredDuringRdmaTraffic)
{
	Bytes frame(200, 0xff);
	Node node(loop, kHostPortSpec);
	Traffic traffic(peer, node);
	std::vector<Bytes> received;

	PutBigEndian(&frame[12], 2, 0x88b5);
	CheckResult(rdmanic_dev_receive_frames(
		node.dev,
		[](void *frames, const uint8_t *data, uint32_t len) {
			if (GetBigEndian(data + 12, 2) != 0x0806)
				static_cast<std::vector<Bytes> *>(frames)->emplace_back(data,
											data + len);
		},
		&received));
	for (int i = 0; i < 20; i++) {
		CheckResult(rdmanic_dev_send_frame(peer.dev, frame.data(), frame.size()));
		traffic.DeliverMessages(10);
	}
	loop.WaitUntil([&] { return received.size() >= 20; }, "the frames");
	CheckResult(rdmanic_dev_receive_frames(node.dev, nullptr, nullptr));
	EXPECT_EQ(received, std::vector<Bytes>(20, frame));
	EXPECT_EQ(rdmanic_dev_send_frame(peer.dev, frame.data(), 5), -EMSGSIZE);
}

} // namespace
