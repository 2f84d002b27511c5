// SPDX-License-Identifier: BSD-3-Clause
// The tracer must attribute known delays and stalls in simulated time to the correct stage.
#include <numeric>

#include <gtest/gtest.h>

#include "support/queues.h"

using namespace fixture;

namespace
{

constexpr uint64_t kStallNs = 1500 * kUs; // less than the first retransmission timeout

class Trace : public testing::Test
{
protected:
	void SetUp() override
	{
		Connect(qa, qb);
		loop.RunUntilIdle();
		CheckResult(rdmanic_lane_trace(
			a.lane,
			[](void *arg, const rdmanic_trace *trace) {
				static_cast<Trace *>(arg)->traces.push_back(*trace);
			},
			this));
	}

	void StallNode(Node &node)
	{
		node.paused = true;
		loop.RunFor(kStallNs);
		node.paused = false;
	}

	// Expects one trace with `expected_ns` in `stage`, within 5%, and less than 5% of that in
	// the other stages together.
	void ExpectDelayInStage(rdmanic_stage stage, uint64_t expected_ns, rdmanic_cause cause)
	{
		ASSERT_EQ(traces.size(), 1U);
		const uint64_t *stage_ns = traces[0].stage_ns;
		uint64_t total_ns =
			std::accumulate(stage_ns, stage_ns + RDMANIC_STAGES, uint64_t{ 0 });

		EXPECT_NEAR(stage_ns[stage], expected_ns, 0.05 * expected_ns);
		EXPECT_LT(total_ns - stage_ns[stage], 0.05 * expected_ns);
		EXPECT_EQ(traces[0].cause, cause);
	}

	Network network;
	EventLoop loop{ &network };
	Node a{ loop, network.AddPort().spec }, b{ loop, network.AddPort().spec };
	Buffer local_buffer{ a, 1 << 20 }, remote_buffer{ b, 1 << 20 };
	Qp qa{ a }, qb{ b };
	const Wr write = Write(local_buffer.GetPrefix(64), remote_buffer);
	std::vector<rdmanic_trace> traces;
};

TEST_F(Trace, NetworkDelayIsInPeerStage)
{
	network.fabric.delay_ns = 400 * kUs;
	ASSERT_EQ(qa.Execute(Wr(write).SetId(77)), RDMANIC_WC_OK);
	ExpectDelayInStage(RDMANIC_STAGE_PEER, 800 * kUs, RDMANIC_CAUSE_PEER);
	EXPECT_EQ(traces.at(0).id, 77U);
	EXPECT_EQ(traces.at(0).qpn, qa.GetQpn());
}

TEST_F(Trace, PeerStallIsInPeerStage)
{
	qa.Post(Read(local_buffer.GetPrefix(64), remote_buffer));
	StallNode(b);
	qa.send_cq.WaitForCompletion();
	ExpectDelayInStage(RDMANIC_STAGE_PEER, kStallNs, RDMANIC_CAUSE_PEER);
}

TEST_F(Trace, StallAfterPostIsInPostStage)
{
	qa.Post(write);
	StallNode(a);
	qa.send_cq.WaitForCompletion();
	ExpectDelayInStage(RDMANIC_STAGE_POST, kStallNs, RDMANIC_CAUSE_NOT_POLLED);
}

TEST_F(Trace, StallBeforeAckIsInAcknowledgeStage)
{
	qa.Post(write);
	rdmanic_lane_poll(a.lane);
	StallNode(a);
	qa.send_cq.WaitForCompletion();
	ExpectDelayInStage(RDMANIC_STAGE_ACKNOWLEDGE, kStallNs, RDMANIC_CAUSE_NOT_POLLED);
}

TEST_F(Trace, UnpolledCqIsInCompletionStage)
{
	qa.Post(write);
	loop.RunFor(kStallNs);
	qa.send_cq.WaitForCompletion();
	ExpectDelayInStage(RDMANIC_STAGE_COMPLETION, kStallNs, RDMANIC_CAUSE_NOT_POLLED);
}

TEST_F(Trace, SerializationDelayIsInTransmitStage)
{
	network.fabric.gbps = 1;
	uint64_t start_ns = loop.GetTimeNs();
	ASSERT_EQ(qa.Execute(Write(local_buffer, remote_buffer)), RDMANIC_WC_OK);

	ASSERT_EQ(traces.size(), 1U);
	const uint64_t *stage_ns = traces[0].stage_ns;
	EXPECT_GT(stage_ns[RDMANIC_STAGE_TRANSMIT], stage_ns[RDMANIC_STAGE_PEER]);
	EXPECT_EQ(std::accumulate(stage_ns, stage_ns + RDMANIC_STAGES, start_ns), loop.GetTimeNs());
	EXPECT_EQ(traces[0].cause, RDMANIC_CAUSE_QUEUED);
}

TEST_F(Trace, LostPacketHasRetransmitCause)
{
	network.DropNext(kAck);
	ASSERT_EQ(qa.Execute(write), RDMANIC_WC_OK);
	ASSERT_EQ(qa.Execute(write), RDMANIC_WC_OK);
	ASSERT_EQ(traces.size(), 2U);
	EXPECT_EQ(traces[0].cause, RDMANIC_CAUSE_RETRANSMIT);
	EXPECT_EQ(traces[1].cause, RDMANIC_CAUSE_PEER);
}

TEST_F(Trace, MissingReceiveHasRnrCause)
{
	qa.Post(Send(local_buffer.GetPrefix(64)));
	loop.RunFor(kStallNs);
	qb.PostRecv(remote_buffer);
	qa.send_cq.WaitForCompletion();
	ASSERT_EQ(traces.size(), 1U);
	EXPECT_EQ(traces[0].cause, RDMANIC_CAUSE_RNR);
}

TEST_F(Trace, OnlySuccessfulSignaledRequestsAreReported)
{
	qa.Post(Wr(write).SetUnsignaled());
	ASSERT_EQ(qa.Execute(Wr(write).SetId(2)), RDMANIC_WC_OK);
	ASSERT_NE(qa.Execute(Write(local_buffer, remote_buffer.WithKey(remote_buffer.key + 1))),
		  RDMANIC_WC_OK);

	Qp next_a(a), next_b(b);
	Connect(next_a, next_b);
	ASSERT_EQ(next_a.Execute(Wr(write).SetId(3)), RDMANIC_WC_OK);
	CheckResult(rdmanic_lane_trace(a.lane, nullptr, nullptr));
	ASSERT_EQ(next_a.Execute(Wr(write).SetId(4)), RDMANIC_WC_OK);

	ASSERT_EQ(traces.size(), 2U);
	EXPECT_EQ(traces[0].id, 2U);
	EXPECT_EQ(traces[1].id, 3U);
}

TEST(TraceOnLocal, DelayFromDoorbellToPollHasWakeUpCause)
{
	EventLoop loop;
	Node a(loop, "local=" + MakeUniqueName("trace")), b(loop, a);
	Buffer local_buffer(a, 64), remote_buffer(b, 64);
	Qp qa(a), qb(b);
	rdmanic_trace trace{};
	uint64_t timeout_ns;
	int fd;

	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write(local_buffer, remote_buffer)), RDMANIC_WC_OK);
	CheckResult(rdmanic_lane_trace(
		a.lane,
		[](void *arg, const rdmanic_trace *reported) {
			*static_cast<rdmanic_trace *>(arg) = *reported;
		},
		&trace));
	qa.Post(Write(local_buffer, remote_buffer));
	rdmanic_lane_poll(a.lane);
	rdmanic_lane_arm(a.lane, &fd, &timeout_ns);
	usleep(5000);
	rdmanic_lane_poll(b.lane);
	usleep(300000);
	qa.send_cq.WaitForCompletion();

	EXPECT_GE(trace.stage_ns[RDMANIC_STAGE_PEER], 5 * kMs);
	EXPECT_GE(trace.stage_ns[RDMANIC_STAGE_ACKNOWLEDGE], 300 * kMs);
	EXPECT_EQ(trace.cause, RDMANIC_CAUSE_WAKE_UP);
}

} // namespace
