// SPDX-License-Identifier: BSD-3-Clause
// A lane keeps running while slow calls block. isolation.sh runs these in a namespace.
#include <dlfcn.h>
#include <glob.h>
#include <linux/sockios.h>
#include <rdmanic_monitor.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdarg>
#include <future>
#include <thread>

#include "device.h"
#include "support/process.h"
#include "support/traffic.h"

using namespace fixture;
using namespace std::chrono_literals;

namespace
{

// Simulates blocking on RTNL or NIC firmware. Calls from the main (polling) thread are counted
// instead of blocked.
std::atomic<bool> is_blocking;
std::atomic<int> main_thread_call_count;
std::atomic<int> blocked_call_count;
std::atomic<int> join_count;
std::atomic<bool> fails_next_join;

void EnterSlowCall()
{
	if (!is_blocking)
		return;
	if (gettid() == getpid()) {
		main_thread_call_count++;
		return;
	}
	blocked_call_count++;
	is_blocking.wait(true);
}

class BlockedCalls
{
public:
	BlockedCalls()
	{
		main_thread_call_count = blocked_call_count = 0;
		is_blocking = true;
	}

	~BlockedCalls()
	{
		is_blocking = false;
		is_blocking.notify_all();
		EXPECT_EQ(main_thread_call_count, 0);
	}

	BlockedCalls(const BlockedCalls &) = delete;
	BlockedCalls &operator=(const BlockedCalls &) = delete;
};

void WaitForSlowCall(EventLoop &loop)
{
	loop.WaitUntil([] { return blocked_call_count + main_thread_call_count > 0; },
		       "a slow call");
}

// Polls `node` while a monitor queries it, and returns the kinds of the reported rows.
std::set<std::string> QueryLane(Node &node, uint32_t query_mask)
{
	auto result = std::async(std::launch::async, [&] {
		std::set<std::string> kinds;
		rdmanic_monitor *monitor = nullptr;

		CheckResult(rdmanic_monitor_open(rdmanic_dev_info(node.dev)->name, &monitor));
		CheckResult(rdmanic_monitor_ask(
			monitor, query_mask,
			[](void *arg, const rdmanic_lane_card *, const char *kind,
			   const rdmanic_field *,
			   uint32_t) { static_cast<std::set<std::string> *>(arg)->insert(kind); },
			&kinds));
		rdmanic_monitor_close(monitor);
		return kinds;
	});

	node.loop.WaitUntil([&] { return result.wait_for(1ms) == std::future_status::ready; },
			    "the monitor");
	return result.get();
}

// Repeats the query, which can time out on a loaded machine.
void WaitForRow(Node &node, uint32_t query_mask, const std::string &kind)
{
	node.loop.WaitUntil([&] { return QueryLane(node, query_mask).contains(kind); }, kind);
}

// Runs `body`, and then `release`. If `body` blocks, another thread releases it and the test fails.
void ExpectNonBlocking(const std::function<void()> &body, const std::function<void()> &release)
{
	std::promise<void> done;
	auto watchdog = std::async(std::launch::async, [&, future = done.get_future()] {
		EXPECT_EQ(future.wait_for(10s), std::future_status::ready);
		release();
	});

	EXPECT_NO_THROW(body());
	done.set_value();
}

TEST(BlockedLinkQuery, TrafficAndPortQueriesContinue)
{
	for (const std::string kind : { "udp", "tcp" }) {
		EventLoop loop;
		Node local(loop, kind + "=127.0.0.1");
		Node remote(loop, kind + "=127.0.0.2");
		const BlockedCalls blocked;
		rdmanic_port_info port;

		WaitForSlowCall(loop);
		Node second_lane(loop, local);

		Traffic(second_lane, remote).DeliverMessages(100);
		rdmanic_port_query(local.dev, &port);
		EXPECT_TRUE(port.up);
	}
}

TEST(BlockedLinkQuery, DpdkPortRespondsToMonitor)
{
	EventLoop loop;
	Node node(loop, "port=net_null0,ip=192.0.2.1/24");

	WaitForRow(node, RDMANIC_ASK_STATISTICS, "statistic");
	const BlockedCalls blocked;

	WaitForSlowCall(loop);
	WaitForRow(node, RDMANIC_ASK_STATISTICS, "statistic");
}

TEST(BlockedMulticastJoin, CompletesInTheBackground)
{
	const in6_addr group = { { { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3 } } };
	EventLoop loop;
	Node node(loop, "udp=127.0.0.1");
	Qp qp(node, MakeQpConfig(RDMANIC_QP_UD));

	join_count = 0;
	{
		const BlockedCalls blocked;

		CheckResult(rdmanic_multicast_attach(qp, &group));
		CheckResult(rdmanic_multicast_detach(qp, &group));
		CheckResult(rdmanic_multicast_attach(qp, &group));
		EXPECT_EQ(join_count, 0);
	}
	loop.WaitUntil([] { return join_count == 2; }, "both joins");
	CheckResult(rdmanic_multicast_detach(qp, &group));
}

TEST(BlockedMulticastJoin, LateFailureIsCountedAndRetried)
{
	const in6_addr group = { { { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3 } } };
	EventLoop loop;
	Node node(loop, "udp=127.0.0.1");
	Qp qp(node, MakeQpConfig(RDMANIC_QP_UD));

	join_count = 0;
	fails_next_join = true;
	{
		const BlockedCalls blocked;

		CheckResult(rdmanic_multicast_attach(qp, &group));
	}
	loop.WaitUntil([] { return join_count == 1; }, "the retry");
	EXPECT_EQ(node.GetCounter("multicast_join_errors"), 1U);
}

TEST(HeldLock, MonitorQueryDoesNotBlockPollOnControlLock)
{
	EventLoop loop;
	Node node(loop, "local=held-lock");

	for (pthread_mutex_t *lock : { &node.dev->keys.lock, &node.dev->lock }) {
		std::promise<void> locked;
		std::promise<void> released;
		const std::jthread holder([&] {
			pthread_mutex_lock(lock);
			locked.set_value();
			released.get_future().wait();
			pthread_mutex_unlock(lock);
		});

		locked.get_future().wait();
		ExpectNonBlocking([&] { QueryLane(node, RDMANIC_ASK_TOTALS); },
				  [&] { released.set_value(); });
	}
	WaitForRow(node, RDMANIC_ASK_TOTALS, "totals");
}

template <typename Result> int CallDpdk(const char *name, uint16_t port, Result *result)
{
	EnterSlowCall();
	return reinterpret_cast<int (*)(uint16_t, Result *)>(dlsym(RTLD_NEXT, name))(port, result);
}

} // namespace

// The library is linked statically, so it calls these in place of libc's and DPDK's.
extern "C" {

int ioctl(int fd, unsigned long request, ...) noexcept
{
	va_list arguments;

	va_start(arguments, request);
	void *argument = va_arg(arguments, void *);

	va_end(arguments);
	if (request == SIOCETHTOOL)
		EnterSlowCall();
	return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t length) noexcept
{
	const bool is_join = level == SOL_IP && name == MCAST_JOIN_GROUP;

	if (is_join || (level == SOL_IP && name == MCAST_LEAVE_GROUP))
		EnterSlowCall();
	if (is_join && fails_next_join.exchange(false)) {
		errno = ENOBUFS;
		return -1;
	}
	const long result = syscall(SYS_setsockopt, fd, level, name, value, length);

	join_count += is_join && result == 0 ? 1 : 0;
	return static_cast<int>(result);
}

int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link *link)
{
	return CallDpdk(__func__, port, link);
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *statistics)
{
	return CallDpdk(__func__, port, statistics);
}
}
