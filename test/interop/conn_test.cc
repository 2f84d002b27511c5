// SPDX-License-Identifier: BSD-3-Clause
// Connection scaling and limits on real ports. connections.sh runs these in a network namespace.
#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "support/queues.h"

using namespace fixture;

namespace
{

size_t CountDescriptors()
{
	const std::filesystem::directory_iterator entries("/proc/self/fd");

	return std::distance(begin(entries), end(entries));
}

size_t GetHeapBytes()
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

// Returns the SPEC of a `local=` device, or of a `kind` port on 127.0.0.`host`.
std::string MakeSpec(const std::string &kind, int host)
{
	static const std::string local = MakeUniqueName("local=conn");

	return kind == "local" ? local : kind + "=127.0.0." + std::to_string(host);
}

bool DeliversMessage(Qp &from, Qp &to)
{
	to.PostRecv({});
	return from.Execute(Send({})) == RDMANIC_WC_OK &&
	       to.recv_cq.WaitForCompletion().status == RDMANIC_WC_OK;
}

struct NodePair {
	explicit NodePair(const std::string &kind)
	    : a(loop, MakeSpec(kind, 1)), b(loop, MakeSpec(kind, 2))
	{
	}

	// Passes each event to `handle` until `is_done` returns true. Bypasses Node's event list,
	// whose search is linear.
	void DispatchEventsUntil(const std::function<bool()> &is_done,
				 const std::function<void(const rdmanic_event &)> &handle)
	{
		loop.WaitUntil(
			[&] {
				for (const Node *node : { &a, &b }) {
					for (rdmanic_event event;
					     rdmanic_event_burst(node->lane, &event, 1) == 1;)
						handle(event);
				}
				return is_done();
			},
			"events");
	}

	// The lane owns the returned connection.
	rdmanic_conn *StartConnect(const sockaddr_storage &address, rdmanic_qp *qp = nullptr) const
	{
		rdmanic_conn *conn = nullptr;

		CheckResult(rdmanic_conn_create(a.lane, RDMANIC_PS_TCP, nullptr, &conn));
		CheckResult(rdmanic_connect(conn, qp, ToSockaddr(address), nullptr));
		return conn;
	}

	EventLoop loop;
	Node a;
	Node b;
};

struct AnyTransport : testing::TestWithParam<const char *>, NodePair {
	AnyTransport() : NodePair(GetParam())
	{
	}

	// Cycles through the ways to end a connection: rejection, or either side destroying its QP
	// or its connection first.
	void ConnectAndDisconnect(const sockaddr_storage &address, int count)
	{
		for (int i = 0; i < count; i++) {
			Qp qps[] = { Qp(a), Qp(b) };
			Conn active_conn(a);

			CheckResult(
				rdmanic_connect(active_conn, qps[0], ToSockaddr(address), nullptr));
			Conn passive_conn(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

			if (i % 5 == 4) {
				passive_conn.Destroy();
				active_conn.WaitForEvent(RDMANIC_EVENT_REJECTED);
				continue;
			}
			CheckResult(rdmanic_accept(passive_conn, qps[1], nullptr));
			passive_conn.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
			ASSERT_TRUE(DeliversMessage(qps[0], qps[1]));
			if (i % 5 >= 2)
				qps[i % 2].Destroy();
			(i % 2 == 0 ? active_conn : passive_conn).Destroy();
			(i % 2 == 0 ? passive_conn : active_conn)
				.WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
		}
		loop.RunUntilIdle();
	}
};

TEST_P(AnyTransport, NoMemoryOrDescriptorLeakOver10000Connections)
{
	Conn listener(b);
	const sockaddr_storage address = listener.Listen();

	ConnectAndDisconnect(address, 500);
	const size_t descriptor_count = CountDescriptors();
	const size_t heap = GetHeapBytes();

	ConnectAndDisconnect(address, 10000);
	// Each udp= lane caches up to 32 connected sockets, one for each ECMP path that it has
	// used.
	const size_t cached_socket_limit = std::string(GetParam()) == "udp" ? 2 * 32 : 0;

	EXPECT_LE(CountDescriptors(), descriptor_count + cached_socket_limit);
	// Less than the minimum allocation size per connection.
	EXPECT_LT(GetHeapBytes(), heap + 10000 * 8UL);
}

TEST_P(AnyTransport, RequestsBeyondBacklogAreRejectedWhileTrafficContinues)
{
	constexpr size_t kBacklog = 8;
	constexpr size_t kRequestCount = 200;
	Qp from(a);
	Qp to(b);
	Conn listener(b);
	const sockaddr_storage address = listener.Listen();
	std::deque<Qp> flood;
	size_t rejected_count = 0;
	size_t pending_count = 0;

	Connect(from, to);
	CheckResult(rdmanic_listen(listener, kBacklog));
	while (flood.size() < kRequestCount)
		StartConnect(address, flood.emplace_back(a));
	DispatchEventsUntil([&] { return rejected_count + pending_count == kRequestCount; },
			    [&](const rdmanic_event &event) {
				    rejected_count += event.type == RDMANIC_EVENT_REJECTED ? 1 : 0;
				    pending_count +=
					    event.type == RDMANIC_EVENT_CONNECT_REQUEST ? 1 : 0;
			    });
	EXPECT_EQ(pending_count, kBacklog);
	EXPECT_GE(b.GetCounter("cm_over_limit"), rejected_count);
	EXPECT_TRUE(DeliversMessage(from, to));
}

TEST_P(AnyTransport, ClosingLaneDisconnectsItsPeers)
{
	Qp remaining_qp(b);
	Conn listener(b);
	std::optional<Node> closing_node(std::in_place, loop, a);
	rdmanic_conn *conn = nullptr;
	{
		Qp qp(*closing_node);

		CheckResult(
			rdmanic_conn_create(closing_node->lane, RDMANIC_PS_TCP, nullptr, &conn));
		CheckResult(rdmanic_connect(conn, qp, ToSockaddr(listener.Listen()), nullptr));
		remaining_qp.conn.emplace(b, b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));
		CheckResult(rdmanic_accept(*remaining_qp.conn, remaining_qp, nullptr));
		remaining_qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
		qp.raw = nullptr;
		qp.send_cq.raw = qp.recv_cq.raw = nullptr;
	}
	closing_node.reset();
	remaining_qp.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	EXPECT_EQ(remaining_qp.conn->GetInfo().error, 0);
}

TEST_P(AnyTransport, RequestsAreDistributedOverSharedListeners)
{
	Node sibling(loop, b);
	Conn first(b);
	Conn second(sibling);
	const sockaddr_storage address = first.Listen(0, RDMANIC_BIND_SHARED);
	std::deque<Qp> client_qps;
	size_t counts[2] = {};

	second.Listen(GetPort(address), RDMANIC_BIND_SHARED);
	while (client_qps.size() < 64)
		StartConnect(address, client_qps.emplace_back(a));
	loop.WaitUntil(
		[&] {
			counts[0] += b.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST) ? 1 : 0;
			counts[1] += sibling.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST) ? 1 : 0;
			return counts[0] + counts[1] == client_qps.size();
		},
		"every request");
	EXPECT_GT(std::min(counts[0], counts[1]), 0U);
}

INSTANTIATE_TEST_SUITE_P(Conn, AnyTransport, testing::Values("local", "udp", "tcp"),
			 [](const auto &info) { return info.param; });

TEST(IbCm, Establishes100000ConcurrentConnections)
{
	constexpr size_t kCount = 100000;
	NodePair pair("local");
	Conn listener(pair.b);
	const sockaddr_storage address = listener.Listen();
	std::vector<rdmanic_conn *> conns;
	size_t counts[RDMANIC_EVENT_DISCONNECTED + 1] = {};
	const auto handle = [&](const rdmanic_event &event) {
		counts[event.type]++;
		if (event.type == RDMANIC_EVENT_CONNECT_REQUEST)
			CheckResult(rdmanic_accept(event.conn, nullptr, nullptr));
		else if (event.type == RDMANIC_EVENT_CONNECT_RESPONSE)
			CheckResult(rdmanic_establish(event.conn));
		else
			ASSERT_TRUE(event.type == RDMANIC_EVENT_ESTABLISHED ||
				    event.type == RDMANIC_EVENT_DISCONNECTED);
	};

	CheckResult(rdmanic_listen(listener, kCount));
	while (conns.size() < kCount)
		conns.push_back(pair.StartConnect(address));
	pair.DispatchEventsUntil([&] { return counts[RDMANIC_EVENT_ESTABLISHED] == 2 * kCount; },
				 handle);
	for (rdmanic_conn *conn : conns)
		rdmanic_conn_destroy(conn);
	pair.DispatchEventsUntil([&] { return counts[RDMANIC_EVENT_DISCONNECTED] == kCount; },
				 handle);
	EXPECT_EQ(counts[RDMANIC_EVENT_CONNECT_REQUEST], kCount);
}

TEST(IbCm, HalfOpenLimitAppliesRegardlessOfBacklog)
{
	constexpr size_t kLimit = 16384;
	NodePair pair("udp");
	Qp from(pair.a);
	Qp to(pair.b);
	std::deque<Conn> listeners;
	size_t pending_count = 0;
	size_t rejected_count = 0;

	Connect(from, to);
	for (size_t request_count = 0; request_count < kLimit + 640;) {
		// Further requests to one listener would be paced.
		const sockaddr_storage address = listeners.emplace_back(pair.b).Listen();

		for (int i = 0; i < 16; i++, request_count++)
			pair.StartConnect(address);
		pair.DispatchEventsUntil(
			[&] { return pending_count + rejected_count == request_count; },
			[&](const rdmanic_event &event) {
				(event.type == RDMANIC_EVENT_CONNECT_REQUEST ? pending_count
									     : rejected_count)++;
			});
	}
	EXPECT_EQ(pending_count, kLimit);
	EXPECT_TRUE(DeliversMessage(from, to));
}

TEST(Mpa, IdlePendingConnectionsAreBoundedAndDoNotBlockNewOnes)
{
	constexpr size_t kLimit = 256;
	NodePair pair("tcp");
	Qp from(pair.a);
	Qp to(pair.b);
	Qp late_qp(pair.a);
	Conn listener(pair.b);
	const sockaddr_storage address = listener.Listen();
	std::vector<int> flood(2 * kLimit);

	Connect(from, to);
	const size_t descriptor_count = CountDescriptors();

	for (int &fd : flood) {
		fd = socket(AF_INET, SOCK_STREAM, 0);
		ASSERT_EQ(connect(fd, ToSockaddr(address), sizeof(sockaddr_in)), 0);
		ASSERT_TRUE(DeliversMessage(from, to));
	}
	pair.StartConnect(address, late_qp);
	pair.b.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST);
	EXPECT_LE(CountDescriptors(), descriptor_count + flood.size() + kLimit + 2);
	EXPECT_GT(pair.b.GetCounter("cm_over_limit"), 0U);
	std::ranges::for_each(flood, close);
}

} // namespace
