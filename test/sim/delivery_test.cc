// SPDX-License-Identifier: BSD-3-Clause
// The order of READs between lanes, and the acknowledgement of messages that were delivered.
#include <gtest/gtest.h>

#include <list>

#include "support/queues.h"

extern "C" {
#include "shared_block.h"
}

using namespace fixture;

namespace
{

enum class Topology {
	kTwoPorts,
	kOneDevice
};

class QpPairTest : public testing::Test
{
protected:
	explicit QpPairTest(Topology topology)
	    : receiver(topology == Topology::kOneDevice ? Node(loop, sender)
							: Node(loop, network.AddPort().spec))
	{
		ConnectWithoutCm(sender_qp, receiver_qp);
	}

	// Waits for a receive completion, and then stops polling the receiver's lane.
	rdmanic_wc ReceiveAndBlock(Qp &qp)
	{
		std::optional<rdmanic_wc> wc;

		loop.WaitUntil([&] { return (wc = qp.recv_cq.PollCompletion()).has_value(); },
			       "a receive");
		receiver.paused = true;
		return *wc;
	}

	static void ExpectAllAcknowledged(Qp &qp)
	{
		qp.node.loop.WaitUntil(
			[&] { return rdmanic_send_room(qp) == MakeQpConfig().send_depth; },
			"an empty send queue");
		EXPECT_EQ(qp.GetState(), RDMANIC_QP_RTS);
	}

	Network network;
	EventLoop loop{ &network };
	Node sender{ loop, network.AddPort().spec };
	Node receiver;
	Buffer local_buffer{ sender, 1 << 20 };
	Buffer remote_buffer{ receiver, 1 << 20 };
	Buffer shared_buffer{ receiver, 1 << 20, kAllAccess, Buffer::kLibrary };
	Qp sender_qp{ sender };
	Qp receiver_qp{ receiver };
};

class Delivery : public QpPairTest, public testing::WithParamInterface<Topology>
{
protected:
	Delivery() : QpPairTest(GetParam())
	{
	}

	// Also resolves the next hop in both directions.
	void ExchangeMessages(int round_count)
	{
		for (int round = 0; round < round_count; round++) {
			receiver_qp.PostRecv(remote_buffer);
			sender_qp.PostRecv(local_buffer);
			sender_qp.Post(Send({}));
			receiver_qp.recv_cq.WaitForCompletion();
			receiver_qp.Post(Send({}));
			sender_qp.recv_cq.WaitForCompletion();
			ASSERT_EQ(sender_qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
			ASSERT_EQ(receiver_qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		}
	}
};

class ByReference : public QpPairTest
{
protected:
	ByReference() : QpPairTest(Topology::kOneDevice)
	{
	}

	// The responder executes the posted requests; the requester has not received a response
	// yet.
	void PollEachLaneOnce()
	{
		rdmanic_lane_poll(sender.lane);
		rdmanic_lane_poll(receiver.lane);
	}
};

} // namespace

TEST_P(Delivery, FirstMessageIsAcknowledged)
{
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Send(local_buffer.GetPrefix(8)));
	ReceiveAndBlock(receiver_qp);
	ExpectAllAcknowledged(sender_qp);
}

TEST_P(Delivery, LastPingPongMessageIsAcknowledged)
{
	ExchangeMessages(5);
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Send(local_buffer.GetPrefix(8)));
	ReceiveAndBlock(receiver_qp);
	ExpectAllAcknowledged(sender_qp);
}

TEST_P(Delivery, UnsignaledMessagesAreAcknowledged)
{
	ExchangeMessages(1);
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Write(local_buffer.GetPrefix(8), remote_buffer).SetImm(1).SetUnsignaled());
	ReceiveAndBlock(receiver_qp);
	ExpectAllAcknowledged(sender_qp);
}

// Uses more QPs than one poll serves, and more than a lane has shared ACK words.
TEST_P(Delivery, EachOfManyQpsIsAcknowledged)
{
	std::list<Qp> sender_qps;
	std::list<Qp> receiver_qps;

	ExchangeMessages(1);
	for (int i = 0; i < 600; i++) {
		ConnectWithoutCm(sender_qps.emplace_back(sender),
				 receiver_qps.emplace_back(receiver));
		receiver_qps.back().PostRecv(remote_buffer);
		sender_qps.back().Post(Send({}).SetUnsignaled());
	}
	ReceiveAndBlock(receiver_qps.back());
	for (Qp &qp : sender_qps)
		ExpectAllAcknowledged(qp);
}

TEST_P(Delivery, SendAfterLongReadIsAcknowledged)
{
	ExchangeMessages(1);
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Read(local_buffer, remote_buffer));
	sender_qp.Post(Send({}));
	ReceiveAndBlock(receiver_qp);
	ExpectAllAcknowledged(sender_qp);
}

TEST_P(Delivery, SendAfterReadOfLibraryMemoryIsAcknowledgedWhenQpIsDestroyed)
{
	ExchangeMessages(1);
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Read(local_buffer.GetPrefix(4096), shared_buffer));
	sender_qp.Post(Send({}));
	ReceiveAndBlock(receiver_qp);
	receiver_qp.Destroy();
	ExpectAllAcknowledged(sender_qp);
}

INSTANTIATE_TEST_SUITE_P(Roce, Delivery,
			 testing::Values(Topology::kTwoPorts, Topology::kOneDevice));

TEST_F(ByReference, LaterReadNeverReturnsOlderData)
{
	const Slice record = shared_buffer.GetPrefix(4096);

	for (const Slice &version :
	     { shared_buffer.GetRange(4096, 8), remote_buffer.GetPrefix(8) }) {
		record.GetWord() = version.GetWord() = 1;
		sender_qp.Post(Read(local_buffer.GetPrefix(4096), record).SetUnsignaled());
		sender_qp.Post(Read(local_buffer.GetRange(4096, 8), version));
		PollEachLaneOnce();
		version.GetWord() = record.GetWord() = 2;
		ASSERT_EQ(sender_qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_GE(local_buffer.GetSuffix(4096).GetWord(), local_buffer.GetWord());
	}
}

TEST_F(ByReference, ReadsWithShortLastPacketsArePipelined)
{
	constexpr uint32_t kReadCount = 16;

	for (uint32_t i = 0; i < kReadCount; i++)
		sender_qp.Post(Read(local_buffer.GetPrefix(16384 + 8), shared_buffer));
	for (int i = 0; i < 4; i++)
		rdmanic_lane_poll(sender.lane);
	for (int i = 0; i < 4; i++)
		rdmanic_lane_poll(receiver.lane);
	EXPECT_EQ(receiver.GetCounter("sent_by_reference"), 2 * kReadCount);
}

TEST_F(ByReference, FencedRequestsDoNotAffectAnEarlierRead)
{
	const Slice source = local_buffer.GetRange(8192, 8).FillRandom(1);

	for (Wr wr : { Write(source, shared_buffer), FetchAdd(source, shared_buffer, 1) }) {
		const Bytes expected = shared_buffer.GetPrefix(4096).FillRandom(2).CopyBytes();

		sender_qp.Post(Read(local_buffer.GetPrefix(4096), shared_buffer).SetUnsignaled());
		ASSERT_EQ(sender_qp.Execute(wr.AddFlag(RDMANIC_WR_FENCE)), RDMANIC_WC_OK);
		EXPECT_EQ(local_buffer.GetPrefix(4096).CopyBytes(), expected);
	}
}

TEST_F(ByReference, DeferredReceiveDoesNotDelayOtherQpsOnItsCq)
{
	auto config = MakeQpConfig();

	config.recv_cq = receiver_qp.recv_cq;
	Qp other_sender_qp(sender);
	Qp other_receiver_qp(receiver, config);

	ConnectWithoutCm(other_sender_qp, other_receiver_qp);
	receiver_qp.PostRecv(remote_buffer, 1);
	other_receiver_qp.PostRecv(remote_buffer, 2);
	sender_qp.Post(Read(local_buffer.GetPrefix(4096), shared_buffer));
	sender_qp.Post(Send({}));
	other_sender_qp.Post(Send({}));
	PollEachLaneOnce();
	ASSERT_EQ(rdmanic_cq_waiting(receiver_qp.recv_cq), 1U);
	EXPECT_EQ(receiver_qp.recv_cq.WaitForCompletion().id, 2U);
	rdmanic_cq_notify(receiver_qp.recv_cq, false);
	receiver_qp.recv_cq.WaitForEvent(RDMANIC_EVENT_CQ_NOTIFY);
	const rdmanic_wc wc = receiver_qp.recv_cq.WaitForCompletion();

	EXPECT_EQ(wc.id, 1U);
	EXPECT_EQ(wc.flags, 0);
}

TEST_F(ByReference, DeferredReceiveCompletesBeforeFlushedReceives)
{
	receiver_qp.PostRecv(remote_buffer);
	receiver_qp.PostRecv(remote_buffer);
	sender_qp.Post(Read(local_buffer.GetPrefix(4096), shared_buffer));
	sender_qp.Post(Send({}));
	PollEachLaneOnce();
	receiver_qp.SetState(RDMANIC_QP_ERROR);
	EXPECT_EQ(receiver_qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(receiver_qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
}

// The WRITE's target begins with its own reference's generation word, so the copy revokes it.
TEST_F(ByReference, WriteRevokedDuringCopyDoesNotStoreLastWord)
{
	const Buffer block(sender, 8192, kAllAccess, Buffer::kLibrary);
	const Slice source = block.GetSuffix(4096).FillRandom(1);
	const auto *entry = reinterpret_cast<const mkey *>(block.mr);
	auto *start = reinterpret_cast<uint8_t *>(
		&entry->block->header->generations[mkey_get_generation_index(entry)]);
	rdmanic_mr *mr = nullptr;

	CheckResult(rdmanic_mr_reg(receiver.pd, start, source.length, kAllAccess, &mr));
	const Slice target = { start, reinterpret_cast<uintptr_t>(start), source.length,
			       rdmanic_mr_key(mr) };
	const Bytes expected = target.GetSuffix(target.length - 4).CopyBytes();

	sender_qp.Post(Write(source, target));
	PollEachLaneOnce();
	EXPECT_EQ(receiver.GetCounter("drop_bad_reference"), 1U);
	EXPECT_EQ(target.GetSuffix(target.length - 4).CopyBytes(), expected);
	EXPECT_EQ(sender_qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(target.HasSameBytes(source));
	CheckResult(rdmanic_mr_dereg(mr));
}
