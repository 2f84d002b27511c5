// SPDX-License-Identifier: BSD-3-Clause
// The IB CM's retries: of a refused request with `await_listener`, and of a DREQ at lane close.
#include <gtest/gtest.h>

#include "support/queues.h"

using namespace fixture;

namespace
{

constexpr uint16_t kListenPort = 7471;
constexpr uint8_t kUdSendOpcode = 0x64;

struct ConnectRetry : testing::Test {
	void StartConnect(const Node &peer)
	{
		rdmanic_conn_param param = MakeConnParam();

		param.await_listener = true;
		CheckResult(rdmanic_connect(qp.conn.emplace(client), qp,
					    ToSockaddr(peer.GetAddress(kListenPort)), &param));
	}

	void ExpectRequestReachesLateListener(Node &peer)
	{
		StartConnect(peer);
		loop.RunFor(400 * kMs);
		Conn listener(peer);
		const uint64_t listen_ns = loop.GetTimeNs();

		listener.Listen(kListenPort);
		const Conn child(peer, peer.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

		EXPECT_LT(loop.GetTimeNs() - listen_ns, 15 * kMs);
	}

	Network network;
	EventLoop loop{ &network };
	Node client{ loop, network.AddPort().spec };
	Node server{ loop, network.AddPort().spec };
	Qp qp{ client };
};

TEST_F(ConnectRetry, ReachesLateListenerOnAnotherHost)
{
	ExpectRequestReachesLateListener(server);
}

TEST_F(ConnectRetry, ReachesLateListenerOnAnotherLane)
{
	Node sibling(loop, client);

	ExpectRequestReachesLateListener(sibling);
}

TEST_F(ConnectRetry, IsRefusedAfterListenerTimeout)
{
	const uint64_t start_ns = loop.GetTimeNs();

	StartConnect(server);
	client.WaitForEvent(RDMANIC_EVENT_REJECTED);
	EXPECT_EQ(qp.conn->GetInfo().error, ECONNREFUSED);
	EXPECT_GE(loop.GetTimeNs() - start_ns, 500 * kMs);
	EXPECT_LT(loop.GetTimeNs() - start_ns, 515 * kMs);
}

TEST_F(ConnectRetry, ClosingLaneRetransmitsLostDreq)
{
	{
		Node closing(loop, network.AddPort().spec);
		Qp closing_qp(closing);

		Connect(closing_qp, qp);
		loop.RunUntilIdle();
		network.DropNext(kUdSendOpcode);
	}
	loop.RunUntilIdle();
	EXPECT_EQ(network.stats.dropped, 1U);
	EXPECT_TRUE(client.PopEvent(RDMANIC_EVENT_DISCONNECTED).has_value());
}

TEST_F(ConnectRetry, ARetransmittedRequestDoesNotDuplicateAConnOnAnotherLane)
{
	Node sibling(loop, server);
	Qp accepting_qp(sibling);
	Conn listener(server);
	rdmanic_conn *successor = nullptr;

	listener.Listen(kListenPort);
	StartConnect(server);
	const Conn child(server, server.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	EXPECT_EQ(rdmanic_conn_transfer(child, client.lane, &successor), -EINVAL);
	EXPECT_EQ(rdmanic_conn_transfer(listener, sibling.lane, &successor), -EINVAL);
	CheckResult(rdmanic_conn_transfer(child, sibling.lane, &successor));
	loop.RunFor(100 * kMs);
	EXPECT_GT(server.GetCounter("cm_duplicates"), 0U);
	CheckResult(rdmanic_accept(successor, accepting_qp, nullptr));
	client.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	sibling.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	EXPECT_FALSE(server.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST).has_value());
	CheckResult(rdmanic_disconnect(*qp.conn));
	sibling.WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	rdmanic_conn_destroy(successor);
}

TEST_F(ConnectRetry, AnAbortedRequestReachesAConnOnAnotherLane)
{
	Node sibling(loop, server);
	Conn listener(server);
	rdmanic_conn *successor = nullptr;

	listener.Listen(kListenPort);
	StartConnect(server);
	const Conn child(server, server.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_conn_transfer(child, sibling.lane, &successor));
	sibling.paused = true;
	qp.conn->Destroy();
	loop.RunFor(kMs);
	sibling.paused = false;
	EXPECT_EQ(sibling.WaitForEvent(RDMANIC_EVENT_REJECTED).conn, successor);
	rdmanic_conn_destroy(successor);
}

} // namespace
