// SPDX-License-Identifier: BSD-3-Clause
// SEND, WRITE and READ.
#include <algorithm>

#include "conformance/case.h"

using namespace fixture;

CASE(Send, CarriesEverySizeAndNoMore)
{
	Connect(qa, qb);
	for (const uint32_t size : GetBoundarySizes()) {
		SCOPED_TRACE(size);
		remote_buffer.Poison();
		qb.PostRecv(remote_buffer.GetSuffix(1), size);
		ASSERT_EQ(qa.Execute(Send(local_buffer.GetRange(3, size))), RDMANIC_WC_OK);
		const rdmanic_wc wc = qb.recv_cq.WaitForCompletion();

		EXPECT_EQ(wc.status, RDMANIC_WC_OK);
		EXPECT_EQ(wc.id, size);
		EXPECT_EQ(wc.length, size);
		EXPECT_TRUE(remote_buffer.GetRange(1, size).HasSameBytes(
			local_buffer.GetRange(3, size)));
		EXPECT_TRUE(remote_buffer.GetPrefix(1).IsPoisoned() &&
			    remote_buffer.GetSuffix(1 + size).IsPoisoned());
	}
}

CASE(Write, CarriesEverySizeAndNoMore)
{
	Connect(qa, qb);
	for (const uint32_t size : GetBoundarySizes()) {
		SCOPED_TRACE(size);
		remote_buffer.Poison();
		ASSERT_EQ(qa.Execute(Write(local_buffer.GetRange(3, size),
					   remote_buffer.GetSuffix(1))),
			  RDMANIC_WC_OK);
		EXPECT_TRUE(WaitForPlacement(remote_buffer.GetRange(1, size),
					     local_buffer.GetRange(3, size)));
		EXPECT_TRUE(remote_buffer.GetPrefix(1).IsPoisoned() &&
			    remote_buffer.GetSuffix(1 + size).IsPoisoned());
	}
	EXPECT_FALSE(qb.recv_cq.PollCompletion());
}

CASE(Read, CarriesEverySizeAndNoMore)
{
	Connect(qa, qb);
	for (const uint32_t size : GetBoundarySizes()) {
		SCOPED_TRACE(size);
		remote_buffer.Poison();
		qb.Post(Read(remote_buffer.GetRange(1, size), local_buffer.GetSuffix(3)));
		const rdmanic_wc wc = qb.send_cq.WaitForCompletion();

		ASSERT_EQ(wc.status, RDMANIC_WC_OK);
		EXPECT_EQ(wc.length, size);
		EXPECT_TRUE(remote_buffer.GetRange(1, size).HasSameBytes(
			local_buffer.GetRange(3, size)));
		EXPECT_TRUE(remote_buffer.GetPrefix(1).IsPoisoned() &&
			    remote_buffer.GetSuffix(1 + size).IsPoisoned());
	}
}

CASE(Send, CompletionsNameTheRequestAndTheQp)
{
	Connect(qa, qb);
	qb.PostRecv(remote_buffer, 0x1122334455667788);
	const uint64_t before_ns = loop.GetTimeNs();

	qa.Post(Send(local_buffer.GetPrefix(10)).SetId(0x8877665544332211));
	const rdmanic_wc sent = qa.send_cq.WaitForCompletion();
	const rdmanic_wc received = qb.recv_cq.WaitForCompletion();

	EXPECT_EQ(sent.id, 0x8877665544332211U);
	EXPECT_EQ(sent.op, RDMANIC_OP_SEND);
	EXPECT_EQ(sent.qpn, qa.GetQpn());
	EXPECT_EQ(sent.qp_context, &qa);
	EXPECT_EQ(received.id, 0x1122334455667788U);
	EXPECT_EQ(received.op, RDMANIC_OP_RECV);
	EXPECT_EQ(received.flags, 0);
	EXPECT_EQ(received.qpn, qb.GetQpn());
	EXPECT_EQ(received.qp_context, &qb);
	EXPECT_GE(received.timestamp_ns + kMs, before_ns);
	EXPECT_LE(received.timestamp_ns, loop.GetTimeNs());
}

CASE(Send, GathersAndScatters)
{
	const std::vector<rdmanic_sge> gather = { local_buffer.GetRange(9000, 1).ToSge(),
						  local_buffer.GetRange(10, 0).ToSge(),
						  local_buffer.GetRange(100, mtu).ToSge(),
						  local_buffer.GetRange(20000, mtu + 6).ToSge() };
	const std::vector<rdmanic_sge> scatter = { remote_buffer.GetRange(30000, 7).ToSge(),
						   remote_buffer.GetRange(0, 2 * mtu - 3).ToSge(),
						   remote_buffer.GetRange(40000, 100).ToSge() };
	rdmanic_recv_wr receive = { 1, 3 };
	Bytes sent;
	Bytes received;

	Connect(qa, qb);
	receive.sg_list = scatter.data();
	ASSERT_EQ(rdmanic_recv_burst(rdmanic_qp_rq(qb), &receive, 1), 1);
	ASSERT_EQ(qa.Execute(Send({}).SetSgList(gather)), RDMANIC_WC_OK);
	ASSERT_EQ(qb.recv_cq.WaitForCompletion().length, 2 * mtu + 7);
	for (const rdmanic_sge &sge : gather)
		std::copy_n(local_buffer.data + (sge.addr - local_buffer.addr), sge.length,
			    std::back_inserter(sent));
	for (const rdmanic_sge &sge : scatter)
		std::copy_n(remote_buffer.data + (sge.addr - remote_buffer.addr), sge.length,
			    std::back_inserter(received));
	received.resize(sent.size());
	EXPECT_TRUE(sent == received);
	EXPECT_TRUE(remote_buffer.GetSuffix(40003).IsPoisoned());
}

CASE(Write, GathersFromSeveralRegions)
{
	const Buffer other(a, mtu + 1, 0);
	const std::vector<rdmanic_sge> gather = { other.FillRandom(7).ToSge(),
						  local_buffer.GetPrefix(mtu).ToSge() };

	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write({}, remote_buffer).SetSgList(gather)), RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(remote_buffer.GetRange(mtu + 1, mtu),
				     local_buffer.GetPrefix(mtu)));
	EXPECT_TRUE(remote_buffer.GetPrefix(mtu + 1).HasSameBytes(other));
}

CASE(Read, Scatters, rdmanic_cap_read_multi_sge)
{
	const Slice first = remote_buffer.GetRange(20000, mtu + 5);
	const Slice second = remote_buffer.GetRange(1, mtu);

	Connect(qa, qb);
	ASSERT_EQ(qb.Execute(Read({}, local_buffer).SetSgList({ first.ToSge(), second.ToSge() })),
		  RDMANIC_WC_OK);
	EXPECT_TRUE(first.HasSameBytes(local_buffer.GetPrefix(mtu + 5)));
	EXPECT_TRUE(second.HasSameBytes(local_buffer.GetRange(mtu + 5, mtu)));
}

CASE(Inline, IsCopiedWhenPostedAndNeedsNoKey)
{
	const Slice source = local_buffer.GetPrefix(64).WithKey(0);
	const Bytes original = source.CopyBytes();

	Connect(qa, qb);
	qb.PostRecv(remote_buffer);
	qa.Post(Write({}, remote_buffer.GetSuffix(64))
			.SetSgList({ source.GetPrefix(5).ToSge(), source.GetSuffix(5).ToSge() })
			.AddFlag(RDMANIC_WR_INLINE));
	qa.Post(Send(source).AddFlag(RDMANIC_WR_INLINE));
	source.Poison();
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, 64U);
	EXPECT_TRUE(remote_buffer.GetPrefix(64).CopyBytes() == original);
	EXPECT_TRUE(remote_buffer.GetRange(64, 64).CopyBytes() == original);
}

CASE(Immediate, IsCarriedBySendAndWrite, rdmanic_cap_immediates)
{
	const Buffer untouched(b, 16);

	Connect(qa, qb);
	for (const uint32_t size : { 0U, 5U, 2 * mtu + 1 }) {
		remote_buffer.Poison();
		qb.PostRecv(remote_buffer);
		qb.PostRecv(untouched);
		ASSERT_EQ(qa.Execute(Send(local_buffer.GetPrefix(size)).SetImm(0x01020304)),
			  RDMANIC_WC_OK);
		ASSERT_EQ(qa.Execute(Write(local_buffer.GetPrefix(size),
					   remote_buffer.GetSuffix(30000))
					     .SetImm(size)),
			  RDMANIC_WC_OK);
		const rdmanic_wc sent = qb.recv_cq.WaitForCompletion();
		const rdmanic_wc written = qb.recv_cq.WaitForCompletion();

		EXPECT_EQ(sent.flags, RDMANIC_WC_WITH_IMM);
		EXPECT_EQ(sent.imm, 0x01020304U);
		EXPECT_EQ(written.op, RDMANIC_OP_RECV_WRITE_IMM);
		EXPECT_EQ(written.flags, RDMANIC_WC_WITH_IMM);
		EXPECT_EQ(written.imm, size);
		EXPECT_EQ(written.length, size);
		EXPECT_TRUE(
			remote_buffer.GetPrefix(size).HasSameBytes(local_buffer.GetPrefix(size)));
		EXPECT_TRUE(remote_buffer.GetRange(30000, size)
				    .HasSameBytes(local_buffer.GetPrefix(size)));
		EXPECT_TRUE(untouched.IsPoisoned());
	}
}

CASE(Immediate, FailsWithoutTheCapability, Lacks<rdmanic_cap_immediates>)
{
	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(Write(local_buffer.GetPrefix(4), remote_buffer).SetImm(1)),
		  RDMANIC_WC_LOCAL_OPERATION);
}

CASE(Burst, PostsWhatFitsAndCompletesInOrder)
{
	std::vector<rdmanic_wr> wrs;

	Connect(qa, qb);
	for (uint32_t i = 0; i < 300; i++)
		wrs.push_back(
			Write(local_buffer.GetRange(i * 200, 200), remote_buffer.GetSuffix(i * 200))
				.SetId(i));
	size_t posted = rdmanic_send_burst(qa, wrs.data(), wrs.size());

	EXPECT_EQ(posted, 64U);
	for (size_t done = 0; done < wrs.size(); done++) {
		ASSERT_EQ(qa.send_cq.WaitForCompletion().id, done);
		posted += rdmanic_send_burst(qa, wrs.data() + posted, wrs.size() - posted);
	}
	EXPECT_TRUE(
		WaitForPlacement(remote_buffer.GetPrefix(60000), local_buffer.GetPrefix(60000)));
}

CASE(Burst, UnsignalledRequestsRunAndFreeTheirSlots)
{
	Connect(qa, qb);
	for (uint32_t i = 1; i <= 256; i++) {
		Wr wr = Write(local_buffer.GetRange(i, 1), remote_buffer.GetSuffix(i)).SetId(i);

		qa.Post(i % 64 == 0 ? wr : wr.SetUnsignaled());
		if (i % 64 == 0) {
			ASSERT_EQ(qa.send_cq.WaitForCompletion().id, i);
		}
	}
	EXPECT_TRUE(
		WaitForPlacement(remote_buffer.GetRange(1, 256), local_buffer.GetRange(1, 256)));
	EXPECT_FALSE(qa.send_cq.PollCompletion());
}

CASE(Burst, SignalAllReportsEveryRequest)
{
	auto config = MakeQpConfig();

	config.signal_all = true;
	Qp signal_all_qp(a, config);

	Connect(signal_all_qp, qb);
	EXPECT_EQ(signal_all_qp.Execute(
			  Write(local_buffer.GetPrefix(8), remote_buffer).SetUnsignaled()),
		  RDMANIC_WC_OK);
}

CASE(Burst, RequestsWaitForTheConnection)
{
	qb.PostRecv(remote_buffer);
	qa.Post(Send(local_buffer.GetPrefix(100)));
	Connect(qa, qb);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, 100U);
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

CASE(Order, LaterRequestsSeeEarlierWrites)
{
	const Buffer read_buffer(a, 20000);

	Connect(qa, qb);
	qb.PostRecv(remote_buffer.GetSuffix(60000));
	qa.Post(Write(local_buffer.GetPrefix(20000), remote_buffer).SetId(1));
	qa.Post(Read(read_buffer, remote_buffer).SetId(2));
	qa.Post(Send(local_buffer.GetPrefix(1)).SetId(3));
	qb.recv_cq.WaitForCompletion();
	EXPECT_TRUE(remote_buffer.GetPrefix(20000).HasSameBytes(local_buffer.GetPrefix(20000)));
	for (uint64_t id = 1; id <= 3; id++)
		EXPECT_EQ(qa.send_cq.WaitForCompletion().id, id);
	EXPECT_TRUE(read_buffer.HasSameBytes(local_buffer.GetPrefix(20000)));
}

CASE(Order, FenceWaitsForAnEarlierRead)
{
	const Buffer echo(a, 20000);

	Connect(qa, qb);
	qb.Post(Read(remote_buffer.GetPrefix(20000), local_buffer).SetUnsignaled());
	ASSERT_EQ(qb.Execute(Write(remote_buffer.GetPrefix(20000), echo).AddFlag(RDMANIC_WR_FENCE)),
		  RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(echo, local_buffer.GetPrefix(20000)));
}

CASE(Read, RequestsAboveTheReadDepthAreQueued)
{
	rdmanic_conn_param param = MakeConnParam();

	param.initiator_depth = param.responder_resources = 2;
	Connect(qa, qb, param);
	for (uint32_t i = 0; i < 40; i++)
		qb.Post(Read(remote_buffer.GetRange(i * 1500, 1500),
			     local_buffer.GetSuffix(i * 1500)));
	for (uint32_t i = 0; i < 40; i++)
		ASSERT_EQ(qb.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(remote_buffer.GetPrefix(60000).HasSameBytes(local_buffer.GetPrefix(60000)));
}

CASE(Large, TransfersInBothDirectionsConcurrently)
{
	constexpr size_t kSize = 1 << 20;
	const Buffer local_memory(a, 2 * kSize);
	const Buffer remote_memory(b, 3 * kSize);

	local_memory.GetPrefix(kSize).FillRandom(1);
	remote_memory.GetPrefix(kSize).FillRandom(2);
	Connect(qa, qb);
	qb.PostRecv(remote_memory.GetRange(kSize, kSize));
	qa.Post(Send(local_memory.GetPrefix(kSize)));
	qb.Post(Write(remote_memory.GetPrefix(kSize), local_memory.GetSuffix(kSize)));
	qb.Post(Read(remote_memory.GetSuffix(2 * kSize), local_memory));
	for (Cq *cq : { &qa.send_cq, &qb.send_cq, &qb.send_cq, &qb.recv_cq })
		ASSERT_EQ(cq->WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(
		remote_memory.GetRange(kSize, kSize).HasSameBytes(local_memory.GetPrefix(kSize)));
	EXPECT_TRUE(local_memory.GetSuffix(kSize).HasSameBytes(remote_memory.GetPrefix(kSize)));
	EXPECT_TRUE(remote_memory.GetSuffix(2 * kSize).HasSameBytes(local_memory.GetPrefix(kSize)));
}

CASE(Rnr, SendWaitsForAReceive, rdmanic_cap_rnr_retry)
{
	const uint64_t naks = a.GetCounter("rnr_naks_received");

	Connect(qa, qb);
	qa.Post(Send(local_buffer.GetPrefix(3 * mtu)));
	loop.WaitUntil([&] { return a.GetCounter("rnr_naks_received") >= naks + 10; },
		       "ten RNR NAKs");
	EXPECT_FALSE(qa.send_cq.PollCompletion());
	qb.PostRecv(remote_buffer);
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(remote_buffer.GetPrefix(qb.recv_cq.WaitForCompletion().length)
			    .HasSameBytes(local_buffer.GetPrefix(3 * mtu)));
}

CASE(Rnr, FailsWhenRetriesAreExhausted, rdmanic_cap_rnr_retry)
{
	rdmanic_conn_param param = MakeConnParam();

	param.rnr_retry_count = 2;
	Connect(qa, qb, param);
	EXPECT_EQ(qa.Execute(Send(local_buffer.GetPrefix(8))), RDMANIC_WC_RNR_RETRY_EXCEEDED);
	EXPECT_EQ(qa.GetState(), RDMANIC_QP_ERROR);
}

CASE(Rnr, NoReceiveEndsTheConnection, Lacks<rdmanic_cap_rnr_retry>)
{
	ExpectRemoteError(Send(local_buffer.GetPrefix(8)), RDMANIC_WC_REMOTE_OPERATION);
}

CASE(Atomic, FetchAddAndCompareSwapReturnTheOldValue, rdmanic_cap_atomics)
{
	const Slice old = local_buffer.GetPrefix(8);
	const Slice word = remote_buffer.GetRange(8, 8);

	Connect(qa, qb);
	word.GetWord() = 0x00000001ffffffff;
	ASSERT_EQ(qa.Execute(FetchAdd(old, word, 0x0100000000000001)), RDMANIC_WC_OK);
	EXPECT_EQ(old.GetWord(), 0x00000001ffffffffU);
	ASSERT_EQ(qa.Execute(CmpSwap(old, word, 1, 2)), RDMANIC_WC_OK);
	EXPECT_EQ(old.GetWord(), 0x0100000200000000U);
	EXPECT_EQ(word.GetWord(), 0x0100000200000000U);
	ASSERT_EQ(qa.Execute(CmpSwap(old, word, 0x0100000200000000, 3)), RDMANIC_WC_OK);
	EXPECT_EQ(word.GetWord(), 3U);
	ASSERT_EQ(qa.Execute(AtomicWrite(word, 0x0102030405060708)), RDMANIC_WC_OK);
	EXPECT_EQ(word.GetWord(), 0x0102030405060708U);
	EXPECT_TRUE(remote_buffer.GetPrefix(8).IsPoisoned() &&
		    remote_buffer.GetSuffix(16).IsPoisoned());
}

CASE(Atomic, ManyInFlightEachRunOnce, rdmanic_cap_atomics)
{
	Connect(qa, qb);
	remote_buffer.GetWord() = 0;
	for (uint32_t i = 0; i < 60; i++)
		qa.Post(FetchAdd(local_buffer.GetRange(8 * i, 8), remote_buffer, 1));
	for (uint32_t i = 0; i < 60; i++) {
		ASSERT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_EQ(local_buffer.GetSuffix(8 * i).GetWord(), i);
	}
}

CASE(Atomic, MustBeAligned, rdmanic_cap_atomics)
{
	ExpectRemoteError(FetchAdd(local_buffer.GetPrefix(8), remote_buffer.GetSuffix(4), 1),
			  RDMANIC_WC_REMOTE_INVALID_REQUEST);
	ExpectRemoteError(AtomicWrite(remote_buffer.GetSuffix(4), 1),
			  RDMANIC_WC_REMOTE_INVALID_REQUEST);
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(Atomic, FailsWithoutTheCapability, Lacks<rdmanic_cap_atomics>)
{
	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(FetchAdd(local_buffer.GetPrefix(8), remote_buffer, 1)),
		  RDMANIC_WC_LOCAL_OPERATION);
}
