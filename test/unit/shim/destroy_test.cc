// SPDX-License-Identifier: BSD-3-Clause
// The thread that holds an event uses its object while another thread waits to destroy it.
#include <sys/syscall.h>

#include <atomic>
#include <fstream>

#include "cm_fixture.h"

namespace
{

// Runs `destroy` on a thread, and returns once that thread waits for an acknowledgement.
class PendingDestroy
{
public:
	explicit PendingDestroy(const std::function<int()> &destroy)
	    : thread_([this, destroy] {
		      thread_id_ = gettid();
		      result_ = destroy();
	      })
	{
		EXPECT_TRUE(WaitUntil([&] { return IsInFutexWait(); }));
		// The wait might be for the shim's lock, which the progress thread takes briefly.
		std::this_thread::sleep_for(20ms);
		EXPECT_EQ(result_, kPending);
	}

	int GetResult()
	{
		thread_.join();
		return result_;
	}

private:
	static constexpr int kPending = -2;

	[[nodiscard]] bool IsInFutexWait() const
	{
		std::ifstream file("/proc/self/task/" + std::to_string(thread_id_) + "/syscall");
		long number = -1;

		return file >> number && number == SYS_futex;
	}

	std::atomic<pid_t> thread_id_ = 0;
	std::atomic<int> result_ = kPending;
	std::jthread thread_;
};

void DequeueCompletionEvent(Endpoint &endpoint)
{
	ibv_cq *cq = nullptr;
	void *context = nullptr;

	ConnectQps(endpoint.qp, endpoint.qp);
	ASSERT_EQ(ibv_req_notify_cq(endpoint.cq, 0), 0);
	ASSERT_EQ(
		endpoint.memory.PostSend(endpoint.qp, IBV_WR_RDMA_WRITE, endpoint.memory.GetSge(2)),
		0);
	ASSERT_EQ(ibv_get_cq_event(endpoint.channel, &cq, &context), 0);
}

ibv_async_event DequeueAsyncEvent(ibv_context *context, ibv_event_type expected_type)
{
	ibv_async_event event = {};

	EXPECT_EQ(ibv_get_async_event(context, &event), 0);
	EXPECT_EQ(event.event_type, expected_type);
	return event;
}

struct UnacknowledgedSrqEvent : testing::Test {
	UnacknowledgedSrqEvent()
	{
		ibv_srq_init_attr srq_attr = { nullptr, { kDepth, 1 } };
		ibv_qp_init_attr qp_attr = MakeQpAttr(endpoint.cq);

		srq = qp_attr.srq = ibv_create_srq(endpoint.pd, &srq_attr);
		qp = ibv_create_qp(endpoint.pd, &qp_attr);
		ConnectQps(qp, qp);
	}

	int PostReceive()
	{
		ibv_sge sge = endpoint.memory.GetSge(1);
		ibv_recv_wr wr = { 2, nullptr, &sge, 1 };
		ibv_recv_wr *bad_wr = nullptr;

		return ibv_post_srq_recv(srq, &wr, &bad_wr);
	}

	Endpoint endpoint;
	ibv_srq *srq;
	ibv_qp *qp;
};

TEST(UnacknowledgedEvent, CqStaysUsableAndKeepsItsChannel)
{
	Endpoint endpoint;
	ibv_wc wc;

	DequeueCompletionEvent(endpoint);
	EXPECT_EQ(ibv_destroy_cq(endpoint.cq), EBUSY) << "a CQ in use fails without waiting";
	ASSERT_EQ(ibv_destroy_qp(endpoint.qp), 0);
	PendingDestroy destroy([&] { return ibv_destroy_cq(endpoint.cq); });

	EXPECT_EQ(endpoint.channel->refcnt, 1);
	EXPECT_EQ(ibv_req_notify_cq(endpoint.cq, 0), 0);
	EXPECT_EQ(ibv_poll_cq(endpoint.cq, 1, &wc), 0);
	ibv_ack_cq_events(endpoint.cq, 1);
	EXPECT_EQ(destroy.GetResult(), 0);
	EXPECT_EQ(endpoint.channel->refcnt, 0);
}

TEST_F(UnacknowledgedSrqEvent, QpStaysUsableAndRaisesNoMoreEvents)
{
	ibv_qp_init_attr init_attr;
	ibv_qp_attr attr;

	ASSERT_EQ(ModifyQpState(qp, IBV_QPS_ERR), 0);
	ibv_async_event event = DequeueAsyncEvent(endpoint.context, IBV_EVENT_QP_LAST_WQE_REACHED);
	PendingDestroy destroy([&] { return ibv_destroy_qp(qp); });

	EXPECT_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init_attr), 0);
	EXPECT_EQ(attr.qp_state, IBV_QPS_RESET);
	EXPECT_EQ(ModifyQpState(qp, IBV_QPS_INIT), 0);
	EXPECT_EQ(ModifyQpState(qp, IBV_QPS_ERR), 0);
	EXPECT_EQ(endpoint.memory.PostSend(qp), 0);
	EXPECT_FALSE(WaitUntilReadable(endpoint.context->async_fd, 0));
	EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
	ibv_ack_async_event(&event);
	EXPECT_EQ(destroy.GetResult(), 0);
}

TEST_F(UnacknowledgedSrqEvent, SrqStaysUsable)
{
	ibv_srq_attr attr = { .srq_limit = 1 };

	ASSERT_EQ(PostReceive(), 0);
	ASSERT_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), 0);
	ASSERT_EQ(endpoint.memory.PostSend(qp), 0);
	ibv_async_event event = DequeueAsyncEvent(endpoint.context, IBV_EVENT_SRQ_LIMIT_REACHED);

	EXPECT_EQ(ibv_destroy_srq(srq), EBUSY) << "an SRQ in use fails without waiting";
	ASSERT_EQ(ibv_destroy_qp(qp), 0);
	PendingDestroy destroy([&] { return ibv_destroy_srq(srq); });

	// These would reuse the SRQ's memory if it were free.
	for (int i = 0; i < 4; i++) {
		ibv_srq_init_attr other_attr = { nullptr, { kDepth, 1 } };
		ibv_srq_attr limit = { .srq_limit = 5 };

		ibv_modify_srq(ibv_create_srq(endpoint.pd, &other_attr), &limit, IBV_SRQ_LIMIT);
	}
	EXPECT_EQ(PostReceive(), 0);
	EXPECT_EQ(ibv_query_srq(srq, &attr), 0);
	EXPECT_EQ(attr.max_wr, static_cast<uint32_t>(kDepth));
	EXPECT_EQ(attr.srq_limit, 0U);
	ibv_ack_async_event(&event);
	EXPECT_EQ(destroy.GetResult(), 0);
}

TEST(UnacknowledgedEvent, CallsOnAnIdFailWithEnoent)
{
	rdma_event_channel *channel = rdma_create_event_channel();
	rdma_cm_id *id = CreateId(channel);
	rdma_cm_event *event = nullptr;
	ibv_qp_attr attr = { IBV_QPS_RTR };
	uint8_t tos = 0;
	int mask = 0;

	ASSERT_EQ(rdma_resolve_addr(id, nullptr, LoopbackAddress(htons(1)).Get(), kTimeoutMs), 0);
	ASSERT_EQ(rdma_get_cm_event(channel, &event), 0);
	PendingDestroy destroy([&] { return rdma_destroy_id(id); });

	EXPECT_EQ(GetErrno(rdma_disconnect(id)), ENOENT);
	EXPECT_EQ(GetErrno(rdma_init_qp_attr(id, &attr, &mask)), ENOENT);
	EXPECT_EQ(GetErrno(rdma_resolve_route(id, kTimeoutMs)), ENOENT);
	EXPECT_EQ(GetErrno(rdma_migrate_id(id, channel)), ENOENT);
	EXPECT_EQ(GetErrno(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1)),
		  ENOENT);
	rdma_ack_cm_event(event);
	EXPECT_EQ(destroy.GetResult(), 0);
	rdma_destroy_event_channel(channel);
}

} // namespace
