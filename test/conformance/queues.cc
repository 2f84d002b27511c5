// SPDX-License-Identifier: BSD-3-Clause
// QP states, completion queues, shared receive queues and their events.
#include "conformance/case.h"

using namespace fixture;

CASE(Error, FlushesEverythingInOrder)
{
	Connect(qa, qb);
	qa.PostRecv(local_buffer, 11);
	qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer).SetId(1).SetUnsignaled());
	qa.Post(Read(local_buffer.GetPrefix(8), remote_buffer).SetId(2));
	qa.SetState(RDMANIC_QP_ERROR);
	qa.Post(Send(local_buffer.GetPrefix(8)).SetId(3).SetUnsignaled());
	qa.PostRecv(local_buffer, 12);
	for (const uint64_t id : { 1, 2, 3, 11, 12 }) {
		const rdmanic_wc wc = (id < 10 ? qa.send_cq : qa.recv_cq).WaitForCompletion();

		EXPECT_EQ(wc.id, id);
		EXPECT_EQ(wc.status, RDMANIC_WC_FLUSHED);
	}
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(Error, AnInvalidRequestFailsInOrder)
{
	const std::vector<rdmanic_sge> too_many(a.GetLimits().sge + 1,
						local_buffer.GetPrefix(1).ToSge());
	const std::pair<Wr, rdmanic_wc_status> invalid[] = {
		{ Wr(RDMANIC_OP_RECV, local_buffer.GetPrefix(8)), RDMANIC_WC_LOCAL_OPERATION },
		{ Send({}).SetSgList(too_many), RDMANIC_WC_LOCAL_OPERATION },
		{ Send(local_buffer).AddFlag(RDMANIC_WR_INLINE), RDMANIC_WC_LOCAL_LENGTH },
		{ Send(local_buffer.GetPrefix(a.GetLimits().message_bytes + 1)),
		  RDMANIC_WC_LOCAL_LENGTH },
	};

	for (auto [wr, status] : invalid) {
		Qp from(a);
		Qp to(b);

		Connect(from, to);
		from.Post(Read(local_buffer.GetPrefix(3 * mtu), remote_buffer));
		from.Post(wr.SetUnsignaled());
		from.Post(Write(local_buffer.GetPrefix(8).FillRandom(1),
				remote_buffer.GetSuffix(30000)));
		EXPECT_EQ(from.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_EQ(from.send_cq.WaitForCompletion().status, status);
		EXPECT_EQ(from.send_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
		EXPECT_TRUE(remote_buffer.IsPoisoned());
	}
}

CASE(Error, AReceiveThatIsTooSmallFailsBothSides)
{
	Connect(qa, qb);
	qb.PostRecv(remote_buffer.GetPrefix(mtu + 9));
	qb.PostRecv(remote_buffer);
	ExpectRemoteError(qa, qb, Send(local_buffer.GetPrefix(mtu + 10)),
			  RDMANIC_WC_REMOTE_INVALID_REQUEST);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
	EXPECT_TRUE(remote_buffer.GetSuffix(mtu + 9).IsPoisoned());
}

CASE(Error, ADeadPeerExhaustsTheRetries, rdmanic_cap_ib_cm)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.timeout = 8;
	attr.retry_count = 2;
	ConnectWithoutCm(qa, qb, attr);
	qb.Destroy();
	qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer));
	qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer));
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_RETRY_EXCEEDED);
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
}

CASE(State, RejectsAnInvalidTransitionAndChangesNothing)
{
	rdmanic_qp_attr attr = { RDMANIC_QP_RTS, RDMANIC_ACCESS_REMOTE_ATOMIC };

	EXPECT_EQ(rdmanic_qp_modify(qa, &attr, RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_ACCESS),
		  -EINVAL);
	rdmanic_qp_query(qa, &attr);
	EXPECT_EQ(attr.state, RDMANIC_QP_RESET);
	EXPECT_NE(attr.access, RDMANIC_ACCESS_REMOTE_ATOMIC);
}

CASE(State, ResetDiscardsWrsAndAllowsANewConnection)
{
	Qp second(b);

	Connect(qa, qb);
	qa.PostRecv(local_buffer, 1);
	qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer));
	qa.conn.reset();
	qa.SetState(RDMANIC_QP_RESET);
	qa.PostRecv(local_buffer, 2);
	Connect(qa, second);
	ASSERT_EQ(second.Execute(Send(remote_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	EXPECT_EQ(qa.recv_cq.WaitForCompletion().id, 2U);
	EXPECT_FALSE(qa.send_cq.PollCompletion());
}

CASE(State, DrainFinishesWhatHasStartedAndHoldsTheRest)
{
	Connect(qa, qb);
	WaitForPeerExecution(qa);
	qa.Post(Read(local_buffer.GetPrefix(30000), remote_buffer).SetId(1));
	rdmanic_lane_poll(a.lane);
	qa.SetState(RDMANIC_QP_SQD);
	qa.Post(Write(local_buffer.GetSuffix(60000), remote_buffer.GetSuffix(40000)).SetId(2));
	qa.WaitForEvent(RDMANIC_EVENT_SQ_DRAINED);
	EXPECT_EQ(qa.send_cq.PollCompletion().value().id, 1U);
	EXPECT_TRUE(qa.send_cq.StaysEmpty());
	EXPECT_TRUE(remote_buffer.IsPoisoned());
	WaitForPeerExecution(qb);
	qa.SetState(RDMANIC_QP_RTS);
	EXPECT_EQ(qa.send_cq.WaitForCompletion().id, 2U);
}

CASE(State, RtrRespondsAndReportsTheFirstPacket, rdmanic_cap_ib_cm)
{
	ActivateQp(qa, MakePeerAttr(qa, qb));
	ActivateQp(qb, MakePeerAttr(qb, qa), RDMANIC_QP_RTR);
	EXPECT_EQ(qa.Execute(Write(local_buffer.GetPrefix(8), remote_buffer)), RDMANIC_WC_OK);
	EXPECT_TRUE(qb.HasEvent(RDMANIC_EVENT_COMM_ESTABLISHED));
	EXPECT_EQ(qa.Execute(Write(local_buffer.GetPrefix(8), remote_buffer)), RDMANIC_WC_OK);
	EXPECT_FALSE(qb.HasEvent(RDMANIC_EVENT_COMM_ESTABLISHED));
}

CASE(State, ConnectsWithoutCmAtEveryPathMtuAcrossThePsnWrap, rdmanic_cap_ib_cm)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.sq_psn = 0xfffffe;
	attr.rq_psn = 0x7fffff;
	for (attr.path_mtu = 256; attr.path_mtu <= mtu; attr.path_mtu *= 2) {
		Qp from(a);
		Qp to(b);
		rdmanic_roce_qp_attr queried;

		ConnectWithoutCm(from, to, attr);
		CheckResult(rdmanic_roce_qp_query(from, &queried));
		EXPECT_EQ(queried.path_mtu, attr.path_mtu);
		EXPECT_EQ(queried.sq_psn, attr.sq_psn);
		EXPECT_EQ(queried.dest_qpn, to.GetQpn());
		remote_buffer.Poison();
		ASSERT_EQ(from.Execute(Write(local_buffer.GetPrefix(9001), remote_buffer)),
			  RDMANIC_WC_OK);
		ASSERT_EQ(to.Execute(Read(remote_buffer.GetRange(9001, 9001),
					  local_buffer.GetSuffix(9001))),
			  RDMANIC_WC_OK);
		EXPECT_TRUE(
			remote_buffer.GetPrefix(18002).HasSameBytes(local_buffer.GetPrefix(18002)));
	}
}

CASE(Cq, IsSharedAndOutlivesItsQps)
{
	Cq shared(a, 16);
	auto config = MakeQpConfig();

	config.send_cq = config.recv_cq = shared;
	Qp first(a, config);
	Qp second(a, config);

	first.PostRecv(local_buffer, 1);
	second.PostRecv(local_buffer, 2);
	first.SetState(RDMANIC_QP_ERROR);
	second.SetState(RDMANIC_QP_ERROR);
	loop.PollOnce();
	EXPECT_EQ(rdmanic_cq_destroy(shared), -EBUSY);
	first.Destroy();
	EXPECT_EQ(shared.WaitForCompletion().qpn, second.GetQpn());
	EXPECT_FALSE(shared.PollCompletion());
}

CASE(Cq, ResizeKeepsWaitingCompletions)
{
	Connect(qa, qb);
	for (uint64_t id = 0; id < 20; id++) {
		qb.PostRecv(remote_buffer, id);
		ASSERT_EQ(qa.Execute(Send(local_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	}
	WaitForPeerExecution(qa);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().id, 0U);
	EXPECT_EQ(rdmanic_cq_resize(qb.recv_cq, 16), -EINVAL);
	CheckResult(rdmanic_cq_resize(qb.recv_cq, 19));
	EXPECT_EQ(rdmanic_cq_depth(qb.recv_cq), 32U);
	EXPECT_EQ(rdmanic_cq_waiting(qb.recv_cq), 19U);
	CheckResult(rdmanic_cq_resize(qb.recv_cq, 1000));
	for (uint64_t id = 1; id < 20; id++)
		EXPECT_EQ(qb.recv_cq.PollCompletion().value().id, id);
}

CASE(Cq, OverflowIsAnEventAndStopsTheQp)
{
	Connect(qa, qb);
	CheckResult(rdmanic_cq_resize(qa.send_cq, 4));
	for (uint64_t id = 0; id < 8; id++)
		qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer).SetId(id));
	EXPECT_EQ(qa.send_cq.WaitForEvent(RDMANIC_EVENT_CQ_OVERFLOW).context, &qa.send_cq);
	qa.WaitForState(RDMANIC_QP_ERROR);
	for (uint64_t id = 0; id < 4; id++)
		EXPECT_EQ(qa.send_cq.WaitForCompletion().id, id);
}

CASE(Cq, NotifiesOnceForEachRequest)
{
	const auto notified_by = [&](const Wr &wr) {
		qb.PostRecv(remote_buffer);
		EXPECT_EQ(qa.Execute(wr), RDMANIC_WC_OK);
		EXPECT_EQ((qb.recv_cq.WaitForCompletion().flags & RDMANIC_WC_SOLICITED) != 0,
			  (wr.flags & RDMANIC_WR_SOLICITED) != 0);
		return qb.recv_cq.HasEvent(RDMANIC_EVENT_CQ_NOTIFY);
	};

	Connect(qa, qb);
	rdmanic_cq_notify(qb.recv_cq, false);
	EXPECT_TRUE(notified_by(Send(local_buffer.GetPrefix(8))));
	EXPECT_FALSE(notified_by(Send(local_buffer.GetPrefix(8))));
	rdmanic_cq_notify(qb.recv_cq, true);
	EXPECT_FALSE(notified_by(Send(local_buffer.GetPrefix(8))));
	EXPECT_TRUE(
		notified_by(Send(local_buffer.GetPrefix(2 * mtu)).AddFlag(RDMANIC_WR_SOLICITED)));
	rdmanic_cq_notify(qb.recv_cq, true);
	qb.PostRecv(remote_buffer);
	qb.SetState(RDMANIC_QP_ERROR);
	qb.recv_cq.WaitForEvent(RDMANIC_EVENT_CQ_NOTIFY);
}

CASE(Event, IsDiscardedWithItsObject)
{
	rdmanic_cq_notify(qa.recv_cq, false);
	qa.PostRecv(local_buffer);
	qa.SetState(RDMANIC_QP_ERROR);
	qa.recv_cq.WaitForCompletion();
	qa.Destroy();
	qa.recv_cq.Destroy();
	EXPECT_FALSE(a.PopEvent(RDMANIC_EVENT_CQ_NOTIFY));
}

namespace
{

struct rdmanic_qp_config MakeSrqQpConfig(const Srq &srq)
{
	auto config = MakeQpConfig();

	config.srq = srq;
	return config;
}

} // namespace

CASE(Srq, ServesInterleavedMessagesOfSeveralQps)
{
	const Srq srq(b, 4);
	Qp other(a);
	Qp first(b, MakeSrqQpConfig(srq));
	Qp second(b, MakeSrqQpConfig(srq));

	Connect(qa, first);
	Connect(other, second);
	EXPECT_EQ(rdmanic_qp_rq(first), srq.raw);
	EXPECT_EQ(rdmanic_srq_destroy(srq), -EBUSY);
	for (int round = 0; round < 3; round++) {
		remote_buffer.Poison();
		PostRecv(srq, remote_buffer.GetPrefix(32000), 0);
		PostRecv(srq, remote_buffer.GetSuffix(32000), 32000);
		qa.Post(Send(local_buffer.GetPrefix(32000)));
		other.Post(Send(local_buffer.GetRange(32000, 31000)));
		const uint64_t first_offset = first.recv_cq.WaitForCompletion().id;
		const uint64_t second_offset = second.recv_cq.WaitForCompletion().id;

		EXPECT_TRUE(remote_buffer.GetRange(first_offset, 32000)
				    .HasSameBytes(local_buffer.GetPrefix(32000)));
		EXPECT_TRUE(remote_buffer.GetRange(second_offset, 31000)
				    .HasSameBytes(local_buffer.GetRange(32000, 31000)));
	}
}

CASE(Srq, ReportsItsLimitOnce)
{
	Srq srq(b, 8);
	Qp srq_qp(b, MakeSrqQpConfig(srq));
	rdmanic_srq_attr attr;

	Connect(qa, srq_qp);
	for (int i = 0; i < 5; i++)
		PostRecv(srq, remote_buffer);
	CheckResult(rdmanic_srq_set_limit(srq, 3));
	for (int left = 4; left >= 0; left--) {
		ASSERT_EQ(qa.Execute(Send(local_buffer.GetPrefix(8))), RDMANIC_WC_OK);
		srq_qp.recv_cq.WaitForCompletion();
		EXPECT_EQ(srq.HasEvent(RDMANIC_EVENT_SRQ_LIMIT), left == 2) << left;
	}
	rdmanic_srq_query(srq, &attr);
	EXPECT_EQ(attr.limit, 0U);
}

CASE(Srq, AFailedQpLeavesTheReceivesToTheOthers)
{
	const Srq srq(b, 4);
	Qp failing(b, MakeSrqQpConfig(srq));
	Qp healthy(b, MakeSrqQpConfig(srq));

	Connect(qa, healthy);
	PostRecv(srq, remote_buffer, 7);
	failing.SetState(RDMANIC_QP_ERROR);
	failing.WaitForEvent(RDMANIC_EVENT_LAST_WQE_REACHED);
	ASSERT_EQ(qa.Execute(Send(local_buffer.GetPrefix(8))), RDMANIC_WC_OK);
	EXPECT_EQ(healthy.recv_cq.WaitForCompletion().id, 7U);
	EXPECT_FALSE(failing.recv_cq.PollCompletion());
}

CASE(Limits, AreEnforcedAndNamedInTheError)
{
	auto config = MakeQpConfig();
	rdmanic_qp *qp = nullptr;
	rdmanic_cq *cq = nullptr;

	EXPECT_EQ(rdmanic_cq_create(a.lane, a.GetLimits().cq_depth + 1, nullptr, &cq), -EINVAL);
	EXPECT_NE(strstr(rdmanic_error(), std::to_string(a.GetLimits().cq_depth).c_str()), nullptr)
		<< rdmanic_error();
	config.pd = a.pd;
	config.send_cq = config.recv_cq = qa.send_cq;
	config.send_depth = a.GetLimits().queue_depth + 1;
	EXPECT_EQ(rdmanic_qp_create(a.lane, &config, &qp), -EINVAL);
	EXPECT_NE(strstr(rdmanic_error(), std::to_string(a.GetLimits().queue_depth).c_str()),
		  nullptr)
		<< rdmanic_error();
}
