// SPDX-License-Identifier: BSD-3-Clause
// Teardown in any order, seeded. The sanitizer run checks the same tests for leaked memory.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <random>
#include <thread>
#include <vector>

#include "cm_fixture.h"

namespace
{

using Steps = std::vector<std::function<int()>>;

long CountEntries(const char *directory)
{
	return std::distance(std::filesystem::directory_iterator(directory), {});
}

// Runs up to `count` steps in random order. A step that returns EBUSY is retried later.
void RunInRandomOrder(Steps steps, size_t count, std::mt19937 &random)
{
	for (int attempt_count = 0; count && !steps.empty(); attempt_count++) {
		std::shuffle(steps.begin(), steps.end(), random);
		const int error = steps.back()();

		ASSERT_LT(attempt_count, 10000) << "a step keeps returning EBUSY";
		if (error == EBUSY)
			continue;
		ASSERT_EQ(error, 0);
		steps.pop_back();
		count--;
	}
}

// Creates one object of each type, with outstanding requests and queued events.
void BuildAndTearDown(std::mt19937 &random)
{
	ibv_context *context = OpenDevice();
	ibv_comp_channel *channel = ibv_create_comp_channel(context);
	ibv_td_init_attr td_attr = {};
	ibv_parent_domain_init_attr parent = { ibv_alloc_pd(context),
					       ibv_alloc_td(context, &td_attr) };
	ibv_pd *pd = ibv_alloc_parent_domain(context, &parent);
	ibv_cq *cq = ibv_create_cq(context, 4 * kDepth, nullptr, channel, 0);
	const WordBuffer memory(pd);
	ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	ibv_ah_attr path = { {}, 1, 0, 0, 0, 0, 1 };
	ibv_ah *ah = ibv_create_ah(pd, &path);
	ibv_srq_init_attr srq_attr = { nullptr, { kDepth, 1 } };
	ibv_qp_init_attr attr = MakeQpAttr(cq);
	ibv_qp *sender = ibv_create_qp(pd, &attr);
	attr.srq = ibv_create_srq(pd, &srq_attr);
	ibv_qp *receiver = ibv_create_qp(pd, &attr);
	attr.qp_type = IBV_QPT_UD;
	ibv_qp *member = ibv_create_qp(pd, &attr);
	const ibv_gid group = { { 0xff, 0x0e, 1 } };

	ASSERT_EQ(ibv_attach_mcast(member, &group, 0), 0);
	ConnectQps(sender, receiver);
	ibv_req_notify_cq(cq, 0);
	ASSERT_EQ(memory.PostSend(sender, IBV_WR_RDMA_READ, memory.GetSge(3)), 0);
	ASSERT_EQ(memory.PostSend(sender), 0);
	const Steps steps = {
		[&] { return ibv_dealloc_pd(parent.pd); },
		[&] { return ibv_dealloc_td(parent.td); },
		[&] { return ibv_dealloc_pd(pd); },
		[&] { return ibv_destroy_cq(cq); },
		[&] { return ibv_dereg_mr(memory.mr); },
		[&] { return ibv_dealloc_mw(mw); },
		[&] { return ibv_destroy_ah(ah); },
		[&] { return ibv_destroy_srq(attr.srq); },
		[&] { return ibv_destroy_qp(sender); },
		[&] { return ibv_destroy_qp(receiver); },
		[&] { return ibv_destroy_qp(member); },
		[&] { return ibv_detach_mcast(member, &group, 0); },
	};
	RunInRandomOrder(steps, random() % (2 * steps.size()), random);
	EXPECT_EQ(ibv_close_device(context), 0);
	EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
}

// Destroys a connection at a random stage of its setup.
void ConnectAndTearDown(std::mt19937 &random)
{
	const unsigned stage = random() % 3;
	rdma_event_channel *channel = rdma_create_event_channel();
	rdma_cm_id *listener = CreateListener(channel);
	rdma_cm_id *client = CreateResolvedId(channel, rdma_get_src_port(listener));
	Steps steps = {
		[&] { return rdma_destroy_event_channel(channel), 0; },
		[&] { return rdma_destroy_id(listener); },
		[&] { return rdma_destroy_ep(client), 0; },
	};

	ASSERT_EQ(rdma_connect(client, nullptr), 0);
	ASSERT_TRUE(WaitUntilReadable(channel->fd));
	if (stage > 0) {
		rdma_cm_id *server = ExpectCmEvent(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;

		AddQp(server);
		ASSERT_EQ(stage > 1 ? rdma_accept(server, nullptr) : 0, 0);
		steps.emplace_back([server] { return rdma_destroy_ep(server), 0; });
	}
	RunInRandomOrder(steps, steps.size(), random);
}

void ExpectNoLeaks(void (*run_round)(std::mt19937 &))
{
	std::mt19937 first(0);

	run_round(first);
	const long descriptors = CountEntries("/proc/self/fd");
	const long threads = CountEntries("/proc/self/task");

	for (unsigned seed = 1; seed <= 200 && !testing::Test::HasFailure(); seed++) {
		std::mt19937 random(seed);

		SCOPED_TRACE(seed);
		run_round(random);
	}
	EXPECT_EQ(CountEntries("/proc/self/fd"), descriptors);
	EXPECT_TRUE(WaitUntil([&] { return CountEntries("/proc/self/task") <= threads; }));
}

TEST(Teardown, OfVerbsObjects)
{
	ExpectNoLeaks(BuildAndTearDown);
}

TEST(Teardown, OfAnObjectAfterItsContextIsHarmless)
{
	ibv_context *context = OpenDevice();
	ibv_cq *cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);

	ASSERT_EQ(ibv_close_device(context), 0);
	EXPECT_EQ(ibv_destroy_cq(cq), 0);
}

// rping's event thread exits the process on any error.
TEST(Teardown, WaitOnADestroyedChannelBlocksUntilASignal)
{
	rdma_event_channel *channel = rdma_create_event_channel();
	const auto previous_handler = signal(SIGUSR2, [](int) {});
	std::atomic<int> error = 0;

	rdma_destroy_event_channel(channel);
	std::thread thread([&] {
		rdma_cm_event *event;

		error = rdma_get_cm_event(channel, &event) != 0 ? errno : -1;
	});
	for (; error == 0; usleep(1000))
		pthread_kill(thread.native_handle(), SIGUSR2);
	thread.join();
	signal(SIGUSR2, previous_handler);
	EXPECT_EQ(error, EINTR);
}

TEST(Teardown, OfConnections)
{
	ExpectNoLeaks(ConnectAndTearDown);
}

} // namespace
