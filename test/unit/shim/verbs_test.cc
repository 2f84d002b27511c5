// SPDX-License-Identifier: BSD-3-Clause
// Behaviour that the shim adds to the burst API: progress, descriptors, batches, fork and threads.
#include <dlfcn.h>

#include <atomic>
#include <csignal>
#include <vector>

#include "fixture.h"

namespace
{

struct ConnectedQps : testing::Test {
	ConnectedQps()
	{
		ConnectQps(a.qp, b.qp);
	}

	// Replaces `a.qp` with an extended QP, and `b.qp` with its peer.
	ibv_qp_ex *CreateExtendedQp()
	{
		ibv_qp_init_attr plain = MakeQpAttr(b.cq);
		ibv_qp_init_attr_ex attr = {
			nullptr,   a.cq,
			a.cq,	   nullptr,
			plain.cap, IBV_QPT_RC,
			1,	   IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			a.pd
		};

		attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND;
		a.qp = ibv_create_qp_ex(a.context, &attr);
		b.qp = ibv_create_qp(b.pd, &plain);
		ConnectQps(a.qp, b.qp);
		return ibv_qp_to_qp_ex(a.qp);
	}

	// Streams WRITEs for long enough to meet the conditions for deferring single posts.
	void StreamWrites()
	{
		const auto deadline = std::chrono::steady_clock::now() + 10ms;

		while (std::chrono::steady_clock::now() < deadline) {
			for (int i = 0; i < kDepth; i++)
				ASSERT_EQ(a.memory.PostSend(a.qp, IBV_WR_RDMA_WRITE,
							    b.memory.GetSge(2)),
					  0);
			for (int i = 0; i < kDepth; i++)
				ASSERT_EQ(WaitForCompletion(a.cq).status, IBV_WC_SUCCESS);
		}
	}

	Endpoint a;
	Endpoint b;
};

void IgnoreSignal(int /*signal*/)
{
}

TEST_F(ConnectedQps, AWriteIsPlacedWhileTheApplicationMakesNoCalls)
{
	for (uint64_t value = 1; value <= 3; value++) {
		// Long enough for the progress thread to enter its long sleep.
		std::this_thread::sleep_for(5ms);
		a.memory.word[0] = value << 56;
		ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
		ASSERT_EQ(a.memory.PostSend(a.qp, IBV_WR_RDMA_WRITE, b.memory.GetSge(3)), 0);
		ASSERT_TRUE(WaitUntilReadable(a.channel->fd));

		ibv_cq *cq = nullptr;
		void *cq_context = nullptr;
		ASSERT_EQ(ibv_get_cq_event(a.channel, &cq, &cq_context), 0);
		EXPECT_EQ(cq, a.cq);
		EXPECT_EQ(cq_context, &a);
		EXPECT_EQ(b.memory.word[3], value << 56);
		EXPECT_FALSE(WaitUntilReadable(a.channel->fd, 0));
		ibv_ack_cq_events(cq, 1);
	}
}

TEST_F(ConnectedQps, APostAfterAStreamIsTransmittedWithoutAnotherCall)
{
	const volatile uint64_t &target = b.memory.word[3];

	StreamWrites();
	a.memory.word[0] = 7;
	ASSERT_EQ(a.memory.PostSend(a.qp, IBV_WR_RDMA_WRITE, b.memory.GetSge(3)), 0);
	EXPECT_TRUE(WaitUntil([&] { return target == 7; }));
}

TEST_F(ConnectedQps, APostAfterAStreamIsTransmittedBeforeItsQpEntersErr)
{
	ASSERT_EQ(b.memory.PostReceive(b.qp), 0);
	StreamWrites();
	ASSERT_EQ(a.memory.PostSend(a.qp), 0);
	ASSERT_EQ(ModifyQpState(a.qp, IBV_QPS_ERR), 0);
	EXPECT_EQ(WaitForCompletion(b.cq).status, IBV_WC_SUCCESS);
}

TEST_F(ConnectedQps, DescriptorsHonourNonBlocking)
{
	ibv_async_event event;
	ibv_cq *cq = nullptr;
	void *cq_context = nullptr;

	fcntl(a.channel->fd, F_SETFL, O_NONBLOCK);
	fcntl(a.context->async_fd, F_SETFL, O_NONBLOCK);
	EXPECT_EQ(GetErrno(ibv_get_cq_event(a.channel, &cq, &cq_context)), EAGAIN);
	EXPECT_EQ(GetErrno(ibv_get_async_event(a.context, &event)), EAGAIN);
}

TEST_F(ConnectedQps, ASignalInterruptsAWaitUnlessItRestartsCalls)
{
	for (const int flags : { 0, SA_RESTART }) {
		struct sigaction action = {};
		std::atomic<int> error = -1;

		action.sa_handler = IgnoreSignal;
		action.sa_flags = flags;
		sigaction(SIGUSR1, &action, nullptr);
		std::thread waiter([&] {
			ibv_cq *cq = nullptr;
			void *cq_context = nullptr;

			error = GetErrno(ibv_get_cq_event(a.channel, &cq, &cq_context));
		});
		for (int i = 0; error < 0 && i < (flags ? 20 : kTimeoutMs); i++) {
			pthread_kill(waiter.native_handle(), SIGUSR1);
			std::this_thread::sleep_for(1ms);
		}
		if (error < 0) {
			ibv_req_notify_cq(a.cq, 0);
			a.memory.PostSend(a.qp, IBV_WR_RDMA_WRITE, b.memory.GetSge(3));
		}
		waiter.join();
		EXPECT_EQ(error, flags ? 0 : EINTR);
	}
}

TEST_F(ConnectedQps, DestroyWaitsForAcknowledgementsAndDiscardsQueuedEvents)
{
	ibv_async_event event;
	std::atomic<bool> destroyed = false;

	ibv_req_notify_cq(b.cq, 0);
	ASSERT_EQ(b.memory.PostReceive(b.qp), 0);
	ASSERT_EQ(a.memory.PostSend(a.qp, IBV_WR_RDMA_WRITE, a.memory.GetSge(3)), 0);
	EXPECT_EQ(WaitForCompletion(a.cq).status, IBV_WC_REM_ACCESS_ERR);
	ASSERT_EQ(ibv_get_async_event(b.context, &event), 0);
	EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	EXPECT_EQ(event.element.qp, b.qp);

	std::thread destroyer([&] { destroyed = ibv_destroy_qp(b.qp) == 0; });
	std::this_thread::sleep_for(20ms);
	EXPECT_FALSE(destroyed);
	ibv_ack_async_event(&event);
	destroyer.join();
	EXPECT_TRUE(destroyed);

	EXPECT_TRUE(WaitUntilReadable(b.channel->fd));
	EXPECT_EQ(ibv_destroy_cq(b.cq), 0);
	EXPECT_FALSE(WaitUntilReadable(b.channel->fd, 0));
}

TEST_F(ConnectedQps, SrqRaisesLimitAndLastWqeEvents)
{
	ibv_srq_init_attr srq = { nullptr, { kDepth, 1, 1 } };
	ibv_qp_init_attr attr = MakeQpAttr(b.cq);
	ibv_recv_wr wr = {};
	ibv_recv_wr *bad_wr = nullptr;
	ibv_async_event event;

	attr.srq = ibv_create_srq(b.pd, &srq);
	ibv_qp *qp = ibv_create_qp(b.pd, &attr);
	ASSERT_EQ(ModifyQpState(a.qp, IBV_QPS_RESET), 0);
	ConnectQps(a.qp, qp);
	EXPECT_EQ(b.memory.PostReceive(qp), EINVAL);
	ASSERT_EQ(ibv_post_srq_recv(attr.srq, &wr, &bad_wr), 0);
	srq.attr.srq_limit = 1;
	ASSERT_EQ(ibv_modify_srq(attr.srq, &srq.attr, IBV_SRQ_LIMIT), 0);

	// The receive buffer is too small for the message, which moves the QP to ERR.
	ASSERT_EQ(a.memory.PostSend(a.qp), 0);
	for (unsigned missing =
		     1U << IBV_EVENT_SRQ_LIMIT_REACHED | 1U << IBV_EVENT_QP_LAST_WQE_REACHED;
	     missing;) {
		ASSERT_TRUE(WaitUntilReadable(b.context->async_fd));
		ASSERT_EQ(ibv_get_async_event(b.context, &event), 0);
		if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
			EXPECT_EQ(event.element.srq, attr.srq);
		else
			EXPECT_EQ(event.element.qp, qp);
		missing &= ~(1U << event.event_type);
		ibv_ack_async_event(&event);
	}
}

TEST_F(ConnectedQps, CqOverflowRaisesAnEventAndFailsPolling)
{
	ibv_qp_init_attr attr = MakeQpAttr(ibv_create_cq(a.context, 1, nullptr, nullptr, 0));
	ibv_qp *qp = ibv_create_qp(a.pd, &attr);
	ibv_async_event event;
	ibv_wc wc;

	ConnectQps(qp, qp);
	for (int i = 0; i < kDepth; i++)
		a.memory.PostSend(qp, IBV_WR_RDMA_WRITE, a.memory.GetSge(3));
	ASSERT_TRUE(WaitUntilReadable(a.context->async_fd));
	ASSERT_EQ(ibv_get_async_event(a.context, &event), 0);
	EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
	EXPECT_TRUE(WaitUntil([&] { return ibv_poll_cq(attr.send_cq, 1, &wc) < 0; }));
}

TEST_F(ConnectedQps, WrCompletePostsAllRequestsOrNone)
{
	ibv_qp_ex *ex = CreateExtendedQp();
	const auto write = [&](size_t index, uint64_t value) {
		ibv_wr_rdma_write(ex, b.memory.mr->rkey, b.memory.GetSge(index).addr);
		ibv_wr_set_inline_data(ex, &value, sizeof(value));
	};

	ibv_wr_start(ex);
	write(0, 1);
	ibv_wr_abort(ex);
	ibv_wr_start(ex);
	write(1, 1);
	ibv_wr_set_inline_data(ex, nullptr, 1 << 20);
	EXPECT_EQ(ibv_wr_complete(ex), EINVAL);

	// No receive is posted, so this SEND keeps its entry in the send queue.
	ASSERT_EQ(a.memory.PostSend(a.qp), 0);
	ibv_wr_start(ex);
	for (int i = 0; i < kDepth; i++)
		write(2, 1);
	EXPECT_EQ(ibv_wr_complete(ex), ENOMEM);

	ibv_wr_start(ex);
	write(3, 33);
	write(4, 44);
	ASSERT_EQ(ibv_wr_complete(ex), 0);
	ASSERT_EQ(b.memory.PostReceive(b.qp), 0);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(WaitForCompletion(a.cq).status, IBV_WC_SUCCESS);
	EXPECT_EQ(b.memory.word, (std::array<uint64_t, 8>{ 0, 0, 0, 33, 44 }));
}

TEST_F(ConnectedQps, TimestampsLieBetweenPostingAndPolling)
{
	const auto now = [] {
		return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch() /
					     1ns);
	};
	const uint64_t tolerance_ns = 1000000;
	ibv_cq_init_attr_ex cq_attr = { kDepth, nullptr, nullptr, 0,
					IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &cq_attr);
	ibv_qp_init_attr attr = MakeQpAttr(ibv_cq_ex_to_cq(cq));
	ibv_qp *qp = ibv_create_qp(a.pd, &attr);
	ibv_poll_cq_attr poll = {};

	ConnectQps(qp, qp);
	EXPECT_EQ(ibv_start_poll(cq, &poll), ENOENT);
	const uint64_t before = now();
	ASSERT_EQ(a.memory.PostSend(qp, IBV_WR_RDMA_READ, a.memory.GetSge(3)), 0);
	ASSERT_TRUE(WaitUntil([&] { return ibv_start_poll(cq, &poll) == 0; }));
	EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RDMA_READ);
	EXPECT_GE(ibv_wc_read_completion_wallclock_ns(cq), before - tolerance_ns);
	EXPECT_LE(ibv_wc_read_completion_wallclock_ns(cq), now() + tolerance_ns);
	EXPECT_EQ(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

using Forked = ConnectedQps;

TEST_F(Forked, AChildReopensTheDeviceWithoutAffectingItsParent)
{
	const pid_t child = ForkChild([&] {
		Endpoint endpoint;

		ConnectQps(endpoint.qp, endpoint.qp);
		EXPECT_EQ(endpoint.memory.PostSend(endpoint.qp, IBV_WR_RDMA_WRITE,
						   endpoint.memory.GetSge(3)),
			  0);
		EXPECT_EQ(WaitForCompletion(endpoint.cq).status, IBV_WC_SUCCESS);
		EXPECT_EQ(a.memory.PostSend(a.qp), EIO);
		EXPECT_EQ(GetErrno(ibv_alloc_pd(a.context)), EIO);
		EXPECT_EQ(ibv_destroy_qp(a.qp), 0);
		EXPECT_EQ(ibv_close_device(b.context), 0);
	});

	EXPECT_EQ(WaitForExit(child), 0);
	ASSERT_EQ(b.memory.PostReceive(b.qp), 0);
	ASSERT_EQ(a.memory.PostSend(a.qp), 0);
	EXPECT_EQ(WaitForCompletion(b.cq).status, IBV_WC_SUCCESS);
}

void ExecuteFetchAdd(ibv_qp *qp, const WordBuffer &from, const WordBuffer &to)
{
	ibv_sge sge = from.GetSge(0);
	ibv_send_wr wr = { 0, nullptr, &sge, 1, IBV_WR_ATOMIC_FETCH_AND_ADD };
	ibv_send_wr *bad_wr = nullptr;

	wr.wr.atomic = { to.GetSge(3).addr, 1, 0, to.mr->rkey };
	ASSERT_EQ(ibv_post_send(qp, &wr, &bad_wr), 0);
	ASSERT_EQ(WaitForCompletion(qp->send_cq).status, IBV_WC_SUCCESS);
}

TEST_F(ConnectedQps, ThreadsShareAQpWhileOtherContextsOpenAndClose)
{
	const int thread_count = 3;
	const int round_count = 2000;
	std::vector<std::thread> threads;

	threads.reserve(thread_count + 1);
	for (int i = 0; i < thread_count; i++)
		threads.emplace_back([&] {
			for (int round = 0; round < round_count; round++)
				ExecuteFetchAdd(a.qp, a.memory, b.memory);
		});
	threads.emplace_back([] {
		for (int round = 0; round < round_count / 20; round++) {
			Endpoint endpoint;

			ConnectQps(endpoint.qp, endpoint.qp);
			ibv_req_notify_cq(endpoint.cq, 0);
			ExecuteFetchAdd(endpoint.qp, endpoint.memory, endpoint.memory);
		}
	});
	for (std::thread &thread : threads)
		thread.join();
	EXPECT_EQ(std::atomic_ref(b.memory.word[3]).load(), thread_count * round_count);
}

TEST(Threads, OpenAndCloseConcurrently)
{
	const auto open_and_close = [] {
		for (int round = 0; round < 20; round++) {
			const Endpoint endpoint;

			EXPECT_NE(endpoint.qp, nullptr);
		}
	};
	std::thread other(open_and_close);

	open_and_close();
	other.join();
}

TEST(Rates, AgreeWithTheSystemLibrary)
{
	void *system = dlopen(SYSTEM_VERBS, RTLD_NOW | RTLD_LOCAL);

	ASSERT_NE(system, nullptr) << dlerror();
	const auto call_system_library = [&](const char *name, int value) {
		return reinterpret_cast<int (*)(int)>(dlsym(system, name))(value);
	};
	for (int code = 0; code <= IBV_RATE_1200_GBPS; code++) {
		const auto rate = static_cast<ibv_rate>(code);
		const int mult = call_system_library("ibv_rate_to_mult", code);
		const int mbps = call_system_library("ibv_rate_to_mbps", code);

		EXPECT_EQ(ibv_rate_to_mult(rate), mult) << code;
		EXPECT_EQ(ibv_rate_to_mbps(rate), mbps) << code;
		EXPECT_EQ(mult_to_ibv_rate(mult), call_system_library("mult_to_ibv_rate", mult));
		EXPECT_EQ(mbps_to_ibv_rate(mbps), call_system_library("mbps_to_ibv_rate", mbps));
	}
}

} // namespace
