// SPDX-License-Identifier: BSD-3-Clause
// Recovery from individual faults between two devices.
#include <gtest/gtest.h>

#include <utility>

#include "support/mock_peer.h"

using namespace fixture;

namespace
{

constexpr uint32_t kLength = 5000; // five packets

class Recovery : public testing::Test
{
protected:
	Network network;
	EventLoop loop{ &network };
	Port &port = network.AddPort();
	Node a{ loop, port.spec };
	Node b{ loop, network.AddPort().spec };
	Buffer local_buffer{ a, 65536 };
	Buffer remote_buffer{ b, 65536 };
	Qp qa{ a };
	Qp qb{ b };
};

constexpr uint32_t kSelectiveRepeatFeature = 2;
constexpr uint8_t kFirstManufacturerOpcode = 0xc0;
constexpr uint8_t kSack = 0xc8;

// Two hosts with selective repeat but without packing, so that a filter sees each packet.
class Selective : public testing::Test
{
protected:
	Selective()
	{
		ConnectAndWarmUp(qa, qb, local_buffer);
	}

	Port &AddPort()
	{
		network.features = kSelectiveRepeatFeature;
		return network.AddPort();
	}

	void ConnectAndWarmUp(Qp &from, Qp &to, const Slice &source)
	{
		Connect(from, to);
		loop.RunUntilIdle();
		EXPECT_EQ(from.Execute(Write(source, remote_buffer)), RDMANIC_WC_OK);
	}

	// Drops the first `count` transmissions of the next packet with `opcode`.
	void DropRepeatedly(uint8_t opcode, int count)
	{
		network.drop_if = [opcode, count,
				   psn = std::optional<uint32_t>()](const Packet &packet) mutable {
			if (packet.opcode != opcode)
				return false;
			psn = psn.value_or(packet.psn);
			return packet.psn == psn && count-- > 0;
		};
	}

	Network network;
	EventLoop loop{ &network };
	Port &remote_port = AddPort();
	Node a{ loop, AddPort().spec };
	Node b{ loop, remote_port.spec };
	Buffer local_buffer{ a, 16384 };
	Buffer remote_buffer{ b, 16384 };
	Qp qa{ a };
	Qp qb{ b };
};

} // namespace

TEST_F(Recovery, WriteExecutesOnceWhenAckIsLost)
{
	Connect(qa, qb);
	network.DropNext(kAck);
	qa.Post(Write(local_buffer.GetPrefix(8).FillRandom(1), remote_buffer));
	loop.WaitUntil([&] { return !remote_buffer.GetPrefix(8).IsPoisoned(); }, "the first copy");
	remote_buffer.Poison();
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(b.GetCounter("duplicate_requests"), 1U);
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

// The second lost packet may be the NAK or the retransmission.
TEST_F(Recovery, AnyTwoLossesRecoverWithin1MsWithoutAckTimeout)
{
	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write(local_buffer, remote_buffer)), RDMANIC_WC_OK);
	for (const Wr &wr : { Write(local_buffer.GetPrefix(kLength), remote_buffer),
			      Read(local_buffer.GetPrefix(kLength), remote_buffer) }) {
		for (int first = 0; first < 6; first++) {
			for (int second = first + 1; second < 14; second++) {
				const uint64_t start_ns = loop.GetTimeNs();
				int sent_count = 0;

				local_buffer.GetPrefix(kLength).FillRandom(start_ns);
				network.drop_if = [&](const Packet &) {
					const int index = sent_count++;
					return index == first || index == second;
				};
				ASSERT_EQ(qa.Execute(wr), RDMANIC_WC_OK);
				network.drop_if = nullptr;
				EXPECT_LT(loop.GetTimeNs() - start_ns, kMs)
					<< first << " and " << second;
				EXPECT_TRUE(remote_buffer.GetPrefix(kLength).HasSameBytes(
					local_buffer.GetPrefix(kLength)));
			}
		}
	}
	EXPECT_GT(a.GetCounter("early_timeouts"), 0U);
	EXPECT_EQ(a.GetCounter("ack_timeouts"), 0U);
}

TEST_F(Recovery, ConnectionSurvivesLossOfEachCmMessage)
{
	// REQ, REP, RTU, DREQ and DREP.
	for (int lost_index = 0; lost_index < 5; lost_index++) {
		const uint64_t dropped = network.stats.dropped;
		Qp from(a);
		Qp to(b);

		network.DropNext(kUdSend, lost_index);
		Connect(from, to);
		CheckResult(rdmanic_disconnect(*from.conn));
		from.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
		to.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
		loop.RunFor(kSecond);
		EXPECT_EQ(network.stats.dropped, dropped + 1);
		EXPECT_FALSE(b.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST));
	}
}

TEST_F(Recovery, LinkFlapLosesNoData)
{
	Connect(qa, qb);
	qb.PostRecv(remote_buffer);
	qb.PostRecv(remote_buffer);
	qa.Post(Send(local_buffer.FillRandom(1)));
	loop.WaitUntil([&] { return !remote_buffer.GetPrefix(8).IsPoisoned(); },
		       "the first packet");
	port.up = false;
	a.WaitForEvent(RDMANIC_EVENT_PORT_DOWN);
	EXPECT_FALSE(qa.send_cq.PollCompletion());
	loop.RunFor(kSecond);
	port.up = true;
	a.WaitForEvent(RDMANIC_EVENT_PORT_UP);
	EXPECT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, local_buffer.length);
	EXPECT_TRUE(remote_buffer.HasSameBytes(local_buffer));
	EXPECT_TRUE(qb.recv_cq.StaysEmpty());
}

TEST_F(Recovery, KeepaliveDisconnectsOnlyUnresponsivePeer)
{
	Connect(qa, qb);
	loop.RunFor(60 * kSecond);
	ASSERT_EQ(qa.GetState(), RDMANIC_QP_RTS);
	b.paused = true;
	const uint64_t start_ns = loop.GetTimeNs();

	qa.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	EXPECT_LT(loop.GetTimeNs() - start_ns, 13 * kSecond);
}

TEST_F(Recovery, UcDeliversOnlyCompleteMessagesUnderFaults)
{
	Qp from(a, MakeQpConfig(RDMANIC_QP_UC));
	Qp to(b, MakeQpConfig(RDMANIC_QP_UC));
	int delivered_count = 0;

	Connect(from, to);
	local_buffer.FillRandom(1);
	network.faults = { 0.05, 0.05, 0.05, 0.05 };
	to.PostRecv(remote_buffer);
	for (uint32_t offset = 0; offset < 3000; offset++) {
		ASSERT_EQ(from.Execute(
				  Send(local_buffer.GetRange(offset, offset + 1)).SetImm(offset)),
			  RDMANIC_WC_OK);
		if (const std::optional<rdmanic_wc> wc = to.recv_cq.PollCompletion()) {
			ASSERT_TRUE(
				remote_buffer.GetPrefix(wc->length)
					.HasSameBytes(local_buffer.GetRange(wc->imm, wc->imm + 1)))
				<< wc->imm;
			to.PostRecv(remote_buffer);
			delivered_count++;
		}
	}
	EXPECT_GT(delivered_count, 1500);
	EXPECT_GT(b.GetCounter("drop_bad_icrc"), 100U);
	EXPECT_GT(std::min(network.stats.duplicated, network.stats.reordered), 100U);
}

TEST_F(Selective, OnlyLostPacketsAreRetransmitted)
{
	for (const uint8_t opcode :
	     { kWriteFirst, kWriteMiddle, kWriteLast, kReadFirst, kReadMiddle, kReadLast }) {
		const uint64_t retransmit_count = a.GetCounter("retransmits");
		const int loss_count = opcode == kWriteMiddle || opcode == kReadMiddle ? 3 : 1;

		local_buffer.FillRandom(opcode);
		DropRepeatedly(opcode, loss_count);
		ASSERT_EQ(qa.Execute(opcode < kReadFirst ? Write(local_buffer, remote_buffer)
							 : Read(local_buffer, remote_buffer)),
			  RDMANIC_WC_OK);
		EXPECT_TRUE(remote_buffer.HasSameBytes(local_buffer));
		EXPECT_EQ(a.GetCounter("retransmits") - retransmit_count, uint64_t(loss_count))
			<< int{ opcode };
	}
	EXPECT_EQ(a.GetCounter("ack_timeouts") + a.GetCounter("sequence_naks_received"), 0U);
}

TEST_F(Selective, ReadOfChangedMemoryIsLoadedAgainInOrder)
{
	network.DropNext(kReadMiddle);
	qa.Post(Read(local_buffer, remote_buffer.FillRandom(1)));
	loop.WaitUntil([&] { return network.stats.dropped == 1; }, "the lost response");
	remote_buffer.FillRandom(2);
	ASSERT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(local_buffer.GetRange(1024, 15360)
			    .HasSameBytes(remote_buffer.GetRange(1024, 15360)));
	EXPECT_EQ(b.GetCounter("read_repairs_rejected"), 1U);
}

TEST_F(Selective, DuplicateReadRequestFillsNoHoleWithNewerData)
{
	network.record = true;
	network.DropNext(kReadMiddle);
	qa.Post(Read(local_buffer, remote_buffer.FillRandom(1)));
	loop.WaitUntil([&] { return network.stats.dropped == 1; }, "the lost response");
	remote_buffer.FillRandom(2);
	remote_port.rx_queue.push_back(EncodeFrame(network.GetRecordedPackets(kReadRequest).at(0)));
	ASSERT_EQ(qa.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_TRUE(local_buffer.GetRange(1024, 15360)
			    .HasSameBytes(remote_buffer.GetRange(1024, 15360)));
}

TEST_F(Selective, SackBeforeRtsDoesNotStopFirstSend)
{
	MockPeer peer(network, loop, remote_port);
	rdmanic_roce_qp_attr attr = MakeRoceAttr();
	Packet sack = { .opcode = kSack, .payload = Bytes(8) };
	Qp qp(b);

	peer.SendArpRequest();
	attr.ah = b.MakeAhAttr(peer.GetAddress());
	attr.dest_qpn = MockPeer::kQpn;
	ActivateQp(qp, attr, RDMANIC_QP_RTR);
	sack.qpn = qp.GetQpn();
	sack.payload[0] = 1; // it answers a SACK request, with an RTT that enables pacing
	PutBigEndian(&sack.payload[4], 4, uint32_t(loop.GetTimeNs() - kMs));
	peer.SendPacket(sack);
	loop.WaitUntil([&] { return b.GetCounter("sacks_received") == 1; }, "the SACK");
	ActivateQp(qp, attr);
	network.record = true;
	qp.Post(Send(remote_buffer.GetPrefix(8)));
	loop.RunFor(100 * kUs);
	EXPECT_EQ(network.GetRecordedPackets(kSendOnly).size(), 1U);
}

TEST_F(Selective, HeldSendWaitsForReceive)
{
	qb.PostRecv(remote_buffer, 0);
	network.DropNext(kSendOnly);
	for (int i = 0; i < 3; i++)
		qa.Post(Send(local_buffer.GetPrefix(i + 1)));
	for (uint32_t i = 0; i < 3; i++) {
		EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, i + 1);
		EXPECT_TRUE(qb.recv_cq.StaysEmpty());
		qb.PostRecv(remote_buffer, i + 1);
	}
	EXPECT_GE(b.GetCounter("held_out_of_order"), 2U);
}

TEST_F(Selective, PeerThatFillsItsShareOfPoolLeavesRestToOthers)
{
	const Buffer source(a, 8 << 20);
	const Buffer target(b, 8 << 20);
	Node c(loop, AddPort().spec);
	const Buffer other_buffer(c, 16384);
	Qp other_from(c);
	Qp other_to(b);
	std::deque<Qp> qps;

	ConnectAndWarmUp(other_from, other_to, other_buffer);
	for (int i = 0; i < 3; i++) {
		Qp &from = qps.emplace_back(a);

		ConnectAndWarmUp(from, qps.emplace_back(b), local_buffer);
	}
	for (size_t i = 0; i < qps.size(); i += 2)
		qps[i].Post(Write(source, target));
	network.drop_if = [](const Packet &packet) { return packet.opcode == kWriteFirst; };
	loop.WaitUntil([&] { return b.GetCounter("reorder_pool_full") > 0; }, "a full share");
	a.paused = true;
	loop.RunUntilIdle();
	DropRepeatedly(kWriteMiddle, 1);
	EXPECT_EQ(other_from.Execute(Write(other_buffer, remote_buffer)), RDMANIC_WC_OK);
	EXPECT_EQ(c.GetCounter("retransmits"), 1U);
}

TEST_F(Selective, RecoveryContinuesIfPeerStopsUsingExtensions)
{
	bool has_lost = false;

	network.drop_if = [&](const Packet &packet) {
		if (packet.opcode == kWriteMiddle)
			return !std::exchange(has_lost, true);
		return packet.opcode >= kFirstManufacturerOpcode || packet.opcode == kUdSend;
	};
	EXPECT_EQ(qa.Execute(Write(local_buffer.FillRandom(1), remote_buffer)), RDMANIC_WC_OK);
	EXPECT_TRUE(remote_buffer.HasSameBytes(local_buffer));
	EXPECT_EQ(a.GetCounter("renegotiations"), 1U);
}

TEST_F(Selective, PeerRestartsWithoutExtensionsDuringRecovery)
{
	Port &port = AddPort();
	{
		Node first(loop, port.spec);
		const Buffer target(first, 16384);
		Qp from(a);
		Qp to(first);

		Connect(from, to);
		ASSERT_EQ(from.Execute(Write(local_buffer, target)), RDMANIC_WC_OK);
		DropRepeatedly(kWriteMiddle, INT32_MAX);
		from.Post(Write(local_buffer, target));
		loop.WaitUntil([&] { return a.GetCounter("sacks_received") > 0; }, "a SACK");
	}
	port.features = 0;
	Node second(loop, port.spec);
	const Buffer target(second, 16384);
	Qp from(a);
	Qp to(second);

	network.record = true;
	DropRepeatedly(kWriteMiddle, 1);
	Connect(from, to);
	EXPECT_EQ(from.Execute(Write(local_buffer.FillRandom(1), target)), RDMANIC_WC_OK);
	EXPECT_TRUE(target.HasSameBytes(local_buffer));
	EXPECT_EQ(a.GetCounter("sequence_naks_received"), 1U);
	EXPECT_TRUE(network.GetRecordedPackets(kSack).empty());
}
