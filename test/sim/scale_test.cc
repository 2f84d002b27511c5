// SPDX-License-Identifier: BSD-3-Clause
// Tens of thousands of connections: CM pacing, keepalive, and the teardown of their QPs.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>

#include "support/queues.h"
#include "support/stream_network.h"

using namespace fixture;

namespace
{

constexpr uint16_t kPort = 7471;
// The MADs that a socket buffer of 208 KiB holds, at 1,280 bytes of kernel memory each.
constexpr size_t kSocketFrames = 166;

// A lane that counts its events, and accepts requests at a limited rate.
struct Host : Node {
	using Node::Node;

	rdmanic_qp *CreateQp()
	{
		struct rdmanic_qp_config config{};
		rdmanic_qp *qp = nullptr;

		if (cq == nullptr)
			CheckResult(rdmanic_cq_create(lane, 1 << 17, nullptr, &cq));
		config.pd = pd;
		config.send_cq = config.recv_cq = cq;
		config.send_depth = config.recv_depth = 4;
		CheckResult(rdmanic_qp_create(lane, &config, &qp));
		return qps.emplace_back(qp);
	}

	sockaddr_storage Listen(uint16_t port = kPort, uint32_t backlog = 0) const
	{
		rdmanic_conn *listener = nullptr;

		CheckResult(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr, &listener));
		CheckResult(rdmanic_bind(listener, ToSockaddr(GetAddress(port)), 0));
		CheckResult(rdmanic_listen(listener, backlog));
		return GetAddress(port);
	}

	void StartConnects(const sockaddr_storage &address, size_t count)
	{
		for (size_t i = 0; i < count; i++) {
			CheckResult(rdmanic_conn_create(lane, RDMANIC_PS_TCP, nullptr,
							&conns.emplace_back()));
			CheckResult(rdmanic_connect(conns.back(), CreateQp(), ToSockaddr(address),
						    nullptr));
		}
	}

	void PollEvents()
	{
		rdmanic_lane_poll(lane);
		for (rdmanic_event event; rdmanic_event_burst(lane, &event, 1) == 1;) {
			event_counts[event.type]++;
			if (event.type == RDMANIC_EVENT_CONNECT_REQUEST)
				requests.push_back(event.conn);
		}
		for (; !requests.empty() && loop.GetTimeNs() >= next_accept_ns;
		     requests.pop_front()) {
			CheckResult(rdmanic_accept(conns.emplace_back(requests.front()), CreateQp(),
						   nullptr));
			next_accept_ns = loop.GetTimeNs() + accept_interval_ns;
		}
	}

	size_t GetEstablishedCount() const
	{
		return event_counts[RDMANIC_EVENT_ESTABLISHED];
	}

	size_t GetDisconnectedCount() const
	{
		return event_counts[RDMANIC_EVENT_DISCONNECTED];
	}

	rdmanic_cq *cq = nullptr;
	std::vector<rdmanic_qp *> qps;
	std::vector<rdmanic_conn *> conns;
	std::deque<rdmanic_conn *> requests;
	size_t event_counts[RDMANIC_EVENT_DEVICE_REMOVED + 1] = {};
	uint64_t accept_interval_ns = 0;
	uint64_t next_accept_ns = 0;
};

class Scale : public testing::Test
{
protected:
	// Its port drops frames like a socket with Linux's default buffer.
	Host &AddHost()
	{
		Port &port = network.AddPort();
		Host &host = hosts.emplace_back(loop, port.spec);

		port.on_receive = [&port, wake = port.on_receive] {
			if (port.rx_queue.size() > kSocketFrames)
				port.rx_queue.pop_back();
			wake();
		};
		return host;
	}

	// Polls each lane once in every `poll_interval_ns`. Returns the elapsed time.
	uint64_t RunUntil(const std::function<bool()> &predicate,
			  uint64_t timeout_ns = 30 * kSecond)
	{
		const uint64_t start_ns = loop.GetTimeNs();

		while (!predicate() && loop.GetTimeNs() - start_ns < timeout_ns) {
			network.AdvanceTo(loop.GetTimeNs() + poll_interval_ns);
			for (Host &host : hosts) {
				if (!host.paused)
					host.PollEvents();
			}
		}
		return loop.GetTimeNs() - start_ns;
	}

	void RunFor(uint64_t duration_ns)
	{
		RunUntil([] { return false; }, duration_ns);
	}

	// Returns the elapsed time.
	uint64_t ConnectAll(Host &active, Host &passive, const sockaddr_storage &address,
			    size_t count)
	{
		const size_t active_count = active.GetEstablishedCount() + count;
		const size_t passive_count = passive.GetEstablishedCount() + count;

		active.StartConnects(address, count);
		const uint64_t elapsed_ns = RunUntil([&] {
			return active.GetEstablishedCount() == active_count &&
			       passive.GetEstablishedCount() == passive_count;
		});

		EXPECT_EQ(active.GetEstablishedCount(), active_count);
		EXPECT_EQ(passive.GetEstablishedCount(), passive_count);
		return elapsed_ns;
	}

	uint64_t GetRetryCount() const
	{
		uint64_t count = 0;

		for (const Host &host : hosts)
			count += host.GetCounter("cm_retries");
		return count;
	}

	Network network;
	StreamNetwork streams{ network };
	EventLoop loop{ &network };
	std::list<Host> hosts;
	Host &client = AddHost();
	Host &server = AddHost();
	uint64_t poll_interval_ns = 200 * kUs;
};

} // namespace

TEST_F(Scale, BurstsOfConnectsAndDisconnectsNeedNoRetry)
{
	constexpr size_t kCount = 16000;

	EXPECT_LT(ConnectAll(client, server, server.Listen(), kCount), kSecond);
	for (rdmanic_conn *conn : server.conns)
		CheckResult(rdmanic_disconnect(conn));
	EXPECT_LT(RunUntil([&] { return server.GetDisconnectedCount() == kCount; }), kSecond);
	EXPECT_EQ(client.GetDisconnectedCount(), kCount);
	EXPECT_EQ(GetRetryCount(), 0U);
}

TEST_F(Scale, ConnectsOutlastResponseTimeoutAtSlowListener)
{
	server.accept_interval_ns = 4 * kMs;
	EXPECT_GT(ConnectAll(client, server, server.Listen(), 2000), 7 * kSecond);
	EXPECT_LT(GetRetryCount(), 20U);
	EXPECT_EQ(server.GetCounter("cm_over_limit"), 0U);
}

TEST_F(Scale, ConnectsAdaptToSmallBacklog)
{
	server.accept_interval_ns = kMs;
	EXPECT_LT(ConnectAll(client, server, server.Listen(kPort, 3), 1000), 2 * kSecond);
}

TEST_F(Scale, ConnectsAreRejectedIfBacklogStaysFull)
{
	server.next_accept_ns = kInfinite;
	client.StartConnects(server.Listen(kPort, 8), 200);
	EXPECT_LT(RunUntil([&] { return client.event_counts[RDMANIC_EVENT_REJECTED] == 192; }),
		  2 * kSecond);
}

TEST_F(Scale, ListenerMayWaitForAllRequestsBeforeAccepting)
{
	constexpr size_t kCount = 1000;

	server.next_accept_ns = kInfinite;
	client.StartConnects(server.Listen(), kCount);
	EXPECT_LT(RunUntil([&] { return server.requests.size() == kCount; }), 2 * kSecond);
	server.next_accept_ns = 0;
	EXPECT_LT(RunUntil([&] { return server.GetEstablishedCount() == kCount; }), 20 * kMs);
}

TEST_F(Scale, ConnectsSurviveLossOnLongPath)
{
	constexpr size_t kCount = 2000;

	network.fabric.delay_ns = 20 * kMs;
	network.faults.drop = 0.01;
	ConnectAll(client, server, server.Listen(), kCount);
	EXPECT_LT(GetRetryCount(), kCount / 4);
}

TEST_F(Scale, ConnectsOfManyClientsNeedFewRetries)
{
	constexpr size_t kCount = 16000;
	constexpr size_t kClientCount = 32;
	const sockaddr_storage address = server.Listen();

	for (size_t i = 0; i < kClientCount; i++)
		AddHost().StartConnects(address, kCount / kClientCount);
	RunUntil([&] { return server.GetEstablishedCount() == kCount; });
	EXPECT_EQ(server.GetEstablishedCount(), kCount);
	EXPECT_LT(GetRetryCount(), kCount / 5);
}

TEST_F(Scale, UnresponsivePeersDelayNoOtherConnect)
{
	constexpr size_t kPerPeerCount = 200;
	Host &stopped_lane = hosts.emplace_back(loop, server);
	const sockaddr_storage address = server.Listen();

	for (int i = 0; i < 16; i++)
		client.StartConnects(ParseAddress("10.9.1." + std::to_string(i) + ":1"),
				     kPerPeerCount);
	client.StartConnects(stopped_lane.Listen(kPort + 1), kPerPeerCount);
	stopped_lane.paused = true;
	EXPECT_LT(ConnectAll(client, server, address, 500), 20 * kMs);
	EXPECT_LT(RunUntil([&] {
			  return client.event_counts[RDMANIC_EVENT_UNREACHABLE] ==
				 17 * kPerPeerCount;
		  }),
		  5500 * kMs);
}

TEST_F(Scale, ConnectsBetweenLanesDoNotOverflowBacklog)
{
	Host &sibling = hosts.emplace_back(loop, client);

	sibling.accept_interval_ns = 200 * kUs;
	ConnectAll(client, sibling, sibling.Listen(), 3000);
}

TEST_F(Scale, IwarpConnectsDoNotOverflowBacklog)
{
	Host &active = hosts.emplace_back(loop, streams.AddHost().spec);
	Host &passive = hosts.emplace_back(loop, streams.AddHost().spec);

	poll_interval_ns = 10 * kMs;
	passive.accept_interval_ns = 20 * kMs;
	EXPECT_GT(ConnectAll(active, passive, passive.Listen(kPort, 200), 400), 7 * kSecond);
}

TEST_F(Scale, DrainSendsEveryQueuedDisconnect)
{
	constexpr size_t kCount = 150;

	ConnectAll(client, server, server.Listen(), kCount);
	std::ranges::for_each(client.conns, rdmanic_conn_destroy);
	rdmanic_lane_drain(client.lane);
	client.paused = true;
	RunFor(10 * kMs);
	EXPECT_EQ(server.GetDisconnectedCount(), kCount);
}

TEST_F(Scale, KeepaliveSamplesLivePeerAndDetectsDeadOneIn11Seconds)
{
	constexpr size_t kCount = 25000;

	ConnectAll(client, server, server.Listen(), kCount);
	poll_interval_ns = kMs;
	RunFor(15 * kSecond);
	EXPECT_EQ(client.GetDisconnectedCount(), 0U);
	EXPECT_LE(client.GetCounter("probes_sent"), 15 * 32U);
	server.paused = true;
	RunUntil([&] { return client.GetDisconnectedCount() > 0; }, 8 * kSecond);
	EXPECT_EQ(client.GetDisconnectedCount(), 0U);
	EXPECT_LT(RunUntil([&] { return client.GetDisconnectedCount() == kCount; }), 3 * kSecond);
}

// The peer's address and slot stay the same, as after the restart of a process or a standard host.
TEST_F(Scale, KeepaliveFailsOnlyOldConnectionsOfRestartedPeer)
{
	const sockaddr_storage address = server.Listen();
	size_t dead_count = 0;

	poll_interval_ns = 500 * kUs;
	for (const size_t live_count : { 5, 3000, 3000 }) {
		const size_t old_count = server.qps.size();

		for (; dead_count < old_count; dead_count++)
			CheckResult(rdmanic_qp_destroy(server.qps[dead_count]));
		const uint64_t elapsed_ns = ConnectAll(client, server, address, live_count);

		RunFor(11200 * kMs - elapsed_ns);
		EXPECT_EQ(client.GetDisconnectedCount(), old_count);
	}
	EXPECT_TRUE(std::all_of(client.qps.begin() + 3005, client.qps.end(),
				[](auto *qp) { return rdmanic_qp_state(qp) == RDMANIC_QP_RTS; }));
}

TEST_F(Scale, KeepaliveDetectsDeadLaneBesideLiveOne)
{
	Host &dead_lane = hosts.emplace_back(loop, server);

	ConnectAll(client, server, server.Listen(), 3000);
	ConnectAll(client, dead_lane, dead_lane.Listen(kPort + 1), 100);
	dead_lane.paused = true;
	poll_interval_ns = kMs;
	RunFor(11200 * kMs);
	EXPECT_EQ(client.GetDisconnectedCount(), 100U);
}

TEST_F(Scale, KeepaliveToleratesLossAndPauseOfPeer)
{
	ConnectAll(client, server, server.Listen(), 3000);
	poll_interval_ns = 500 * kUs;
	network.faults.drop = 0.02;
	server.paused = true;
	RunFor(5 * kSecond);
	server.paused = false;
	RunFor(12 * kSecond);
	EXPECT_EQ(client.GetDisconnectedCount() + server.GetDisconnectedCount(), 0U);
}

// The completions of each QP are spread over the CQ, and the application polls between
// destructions.
TEST_F(Scale, DestroyingQpsRemovesOnlyTheirCompletionsInLinearTime)
{
	constexpr size_t kCount = 30000;
	const rdmanic_qp_attr error = { RDMANIC_QP_ERROR };
	const Wr wr = Send({});

	for (size_t i = 0; i < kCount; i++)
		CheckResult(rdmanic_qp_modify(client.CreateQp(), &error, RDMANIC_QP_ATTR_STATE));
	const std::clock_t start = std::clock();

	for (size_t i = 0; i < 4 * kCount; i++)
		ASSERT_EQ(rdmanic_send_burst(client.qps[i % kCount], &wr, 1), 1);
	const std::clock_t posted = std::clock();

	for (size_t i = 0; i < kCount; i += 2) {
		rdmanic_wc wc;

		CheckResult(rdmanic_qp_destroy(client.qps[i]));
		ASSERT_EQ(rdmanic_cq_burst(client.cq, &wc, 1), 1);
		ASSERT_EQ(wc.qpn, rdmanic_qp_number(client.qps[i + 1]));
		ASSERT_EQ(rdmanic_cq_waiting(client.cq), 4 * kCount - 5 * (i / 2 + 1));
	}
	// In CPU time, the ratio is about 3. A scan of the CQ for each QP makes it over 500.
	EXPECT_LT(std::clock() - posted, 100 * (posted - start));
}

TEST_F(Scale, CqMatchesModelUnderPurgesAndResizes)
{
	constexpr uint32_t kDepth = 16;
	Random random(1);
	Cq cq(client, kDepth);
	struct rdmanic_qp_config config = MakeQpConfig();
	std::deque<Qp> qps;
	std::deque<std::pair<uint32_t, uint64_t>> expected; // QPN and ID

	config.send_cq = config.recv_cq = cq;
	while (qps.size() < 2 * kDepth)
		qps.emplace_back(client, config).SetState(RDMANIC_QP_ERROR);
	for (uint64_t id = 0; id < 20000; id++) {
		Qp &qp = qps[random.DrawBelow(3) * kDepth / 2 + random.DrawBelow(2)];
		const uint64_t action = random.DrawBelow(100);

		if (action < 70 && expected.size() < kDepth) {
			qp.Post(Send({}).SetId(id));
			expected.emplace_back(qp.GetQpn(), id);
		} else if (action < 80) {
			qp.SetState(RDMANIC_QP_RESET);
			qp.SetState(RDMANIC_QP_ERROR);
			std::erase_if(expected, [&](auto wc) { return wc.first == qp.GetQpn(); });
		} else if (action == 80) {
			CheckResult(rdmanic_cq_resize(cq, kDepth));
		} else if (!expected.empty()) {
			ASSERT_EQ(cq.PollCompletion().value_or(rdmanic_wc{}).id,
				  expected.front().second);
			expected.pop_front();
		}
		ASSERT_EQ(rdmanic_cq_waiting(cq), expected.size());
	}
	EXPECT_EQ(client.GetCounter("cq_overflows"), 0U);
}
