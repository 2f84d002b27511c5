// SPDX-License-Identifier: BSD-3-Clause
// Several lanes on one device, sleeping, and device counters and capabilities.
#include <poll.h>

#include "conformance/case.h"

using namespace fixture;

namespace
{

bool IsReadable(int fd)
{
	pollfd poll_entry = { fd, POLLIN, 0 };

	return poll(&poll_entry, 1, 0) == 1;
}

// Polls `node` only when its descriptor is readable or its timeout expires, as a sleeping program
// does. Returns the number of long sleeps that ended by timeout.
int SleepUntil(Node &node, const std::function<void()> &on_first_sleep,
	       const std::function<bool()> &done)
{
	constexpr uint64_t kShortNs = 50 * kMs;
	EventLoop &loop = node.loop;
	bool started = false;
	int timeout_count = 0;

	node.paused = true;
	for (int sleep_count = 0; !done(); sleep_count++) {
		uint64_t timeout_ns = 0;
		int fd = -1;

		if (sleep_count == 100000)
			throw std::runtime_error(
				"the condition is still false after 100000 wakeups");
		CheckResult(rdmanic_lane_arm(node.lane, &fd, &timeout_ns));
		const uint64_t wake_ns = loop.GetTimeNs() + std::min(timeout_ns, 5 * kSecond);

		if (timeout_ns > 0 && !IsReadable(fd) && !std::exchange(started, true))
			on_first_sleep();
		while (!IsReadable(fd) && loop.GetTimeNs() < wake_ns)
			loop.PollOnce(wake_ns);
		timeout_count += timeout_ns > kShortNs && !IsReadable(fd) ? 1 : 0;
		rdmanic_lane_poll(node.lane);
	}
	node.paused = false;
	return timeout_count;
}

} // namespace

CASE(Sleep, ARequestWakesAnArmedLane)
{
	Connect(qa, qb);
	for (uint32_t round = 0; round < 3; round++) {
		const Slice source = local_buffer.GetRange(round * 8, 8);

		loop.RunUntilIdle();
		EXPECT_EQ(SleepUntil(
				  b, [&] { qa.Post(Write(source, remote_buffer)); },
				  [&] { return remote_buffer.GetPrefix(8).HasSameBytes(source); }),
			  0);
		EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	}
}

CASE(Sleep, HasZeroTimeoutWhileWrsArePending)
{
	uint64_t timeout_ns = kInfinite;
	int fd = -1;

	Connect(qa, qb);
	loop.RunUntilIdle();
	qa.Post(Read(local_buffer, remote_buffer));
	CheckResult(rdmanic_lane_arm(a.lane, &fd, &timeout_ns));
	EXPECT_EQ(timeout_ns, 0U);
	SleepUntil(a, [] {}, [&] { return qa.send_cq.PollCompletion().has_value(); });
	EXPECT_TRUE(local_buffer.IsPoisoned());
}

CASE(Lanes, EachConnectsToEveryOther)
{
	Node second_a(loop, a);
	Node second_b(loop, b);

	for (Node *from : { &a, &second_a }) {
		for (Node *to : { &a, &second_a, &b, &second_b }) {
			const Buffer source(*from, 5 * mtu);
			const Buffer target(*to, 10 * mtu);
			Qp active(*from);
			Qp passive(*to);

			Connect(active, passive);
			ASSERT_EQ(active.Execute(Write(source.FillRandom(1), target)),
				  RDMANIC_WC_OK);
			ASSERT_EQ(passive.Execute(Read(target.GetSuffix(5 * mtu), source)),
				  RDMANIC_WC_OK);
			EXPECT_TRUE(WaitForPlacement(target.GetPrefix(5 * mtu), source));
			EXPECT_TRUE(target.GetSuffix(5 * mtu).HasSameBytes(source));
		}
	}
}

CASE(Lanes, ShareAListeningPort)
{
	Node second(loop, b);
	Conn listeners[] = { Conn(b), Conn(second) };
	const sockaddr_storage address = listeners[0].Listen(0, RDMANIC_BIND_SHARED);
	int requests[2] = {};

	listeners[1].Listen(GetPort(address), RDMANIC_BIND_SHARED);
	for (int i = 0; i < 64 && (requests[0] == 0 || requests[1] == 0); i++) {
		Qp qp(a);

		CheckResult(rdmanic_connect(qp.conn.emplace(a), qp, ToSockaddr(address), nullptr));
		loop.WaitUntil(
			[&] {
				for (int lane = 0; lane < 2; lane++) {
					if (auto event = listeners[lane].node.PopEvent(
						    RDMANIC_EVENT_CONNECT_REQUEST)) {
						rdmanic_conn_destroy(event->conn);
						requests[lane]++;
					}
				}
				return qp.conn->HasEvent(RDMANIC_EVENT_REJECTED);
			},
			"a listener to reject the request");
	}
	EXPECT_GT(requests[0], 0);
	EXPECT_GT(requests[1], 0);
}

CASE(Lanes, ClosingOneDisconnectsOnlyItsPeers)
{
	Qp peer_qp(a);

	Connect(qa, qb);
	{
		Node closing(loop, b);
		Qp qp(closing);

		Connect(peer_qp, qp);
		// Leaked, so that closing the lane destroys them.
		qp.conn->raw = nullptr;
		qp.raw = nullptr;
		qp.send_cq.raw = qp.recv_cq.raw = nullptr;
	}
	peer_qp.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	WaitForPeerExecution(qa);
}

CASE(Device, CountsItsTraffic)
{
	Connect(qa, qb);
	const uint64_t sent = a.GetCounter("tx_bytes");
	const uint64_t received = b.GetCounter("rx_bytes");

	ASSERT_EQ(qa.Execute(Write(local_buffer, remote_buffer)), RDMANIC_WC_OK);
	WaitForPeerExecution(qa);
	EXPECT_GE(a.GetCounter("tx_bytes") - sent, local_buffer.length);
	EXPECT_GE(b.GetCounter("rx_bytes") - received, local_buffer.length);
}

CASE(Device, HasOneCmAndConsistentCapabilities)
{
	EXPECT_NE(rdmanic_cap_ib_cm(a.dev), rdmanic_cap_iw_cm(a.dev));
	EXPECT_EQ(rdmanic_cap_atomics(a.dev), HasDriverCap<RDMANIC_DRIVER_CAP_ATOMICS>(a.dev));
	EXPECT_EQ(rdmanic_cap_rnr_retry(a.dev), HasVerbsCap<RDMANIC_VERBS_CAP_RC_RNR_NAK>(a.dev));
}
