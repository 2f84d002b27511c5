// SPDX-License-Identifier: BSD-3-Clause
// The RC responder, against requests from a mock peer.
#include "sim/mock_peer_test.h"

using namespace fixture;

class Responder : public MockPeerTest
{
protected:
	Packet MakeFetchAddRequest(uint32_t psn, uint64_t amount)
	{
		Packet packet = MakeRdmaRequest(kFetchAdd, psn, memory);

		packet.operand = amount;
		return packet;
	}
};

TEST_F(Responder, ReadConsumesOnePsnPerResponseAcrossWrap)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.rq_psn = 0xfffffe;
	peer.ConnectQp(qp, attr);
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 0xfffffe, data.GetPrefix(2 * kMtu + 1)));
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 1, {}));
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 2, {}));
	const std::vector<Packet> responses = peer.ReceivePacketsFor();
	const uint8_t opcodes[] = { kReadFirst, kReadMiddle, kReadLast, kReadOnly, kAck };

	ASSERT_EQ(responses.size(), 5U);
	for (uint32_t i = 0; i < 5; i++) {
		EXPECT_EQ(responses[i].opcode, opcodes[i]);
		EXPECT_EQ(responses[i].psn, (0xfffffe + i) & kPsnMask);
	}
	// A READ Response Middle packet has no AETH.
	EXPECT_EQ(responses[1].payload, data.GetRange(kMtu, kMtu).CopyBytes());
	EXPECT_EQ(responses[2].syndrome, kAckNoCredits);
}

TEST_F(Responder, PsnGapTriggersExactlyOneNak)
{
	peer.ConnectQp(qp);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 0, {}));
	ExpectAck(0);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 2, memory.GetPrefix(4), data.GetPrefix(4)));
	ExpectAck(1, kNakSequence);
	for (uint32_t psn = 3; psn < 10; psn++)
		peer.SendPacket(
			MakeRdmaRequest(kWriteOnly, psn, memory.GetPrefix(4), data.GetPrefix(4)));
	EXPECT_TRUE(peer.ReceivePacketsFor(kSecond).empty());
	EXPECT_TRUE(memory.IsPoisoned());
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 1, {}));
	ExpectAck(1);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 3, {}));
	ExpectAck(2, kNakSequence);
}

TEST_F(Responder, DuplicateSendAndWriteAreAcknowledgedButNotExecuted)
{
	const Packet write = MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(8), data.GetPrefix(8));
	const Packet send = MakeRequest(kSendOnly, 1, data.GetPrefix(8));

	peer.ConnectQp(qp);
	qp.PostRecv(memory.GetSuffix(8));
	qp.PostRecv(memory.GetSuffix(8));
	peer.SendPacket(write);
	peer.SendPacket(send);
	qp.recv_cq.WaitForCompletion();
	peer.ReceivePacketsFor();
	memory.Poison();
	for (const Packet &duplicate : { write, send }) {
		peer.SendPacket(duplicate);
		EXPECT_EQ(ExpectAck(1).msn, 2U);
	}
	EXPECT_TRUE(memory.IsPoisoned());
	EXPECT_FALSE(qp.recv_cq.PollCompletion());
	EXPECT_EQ(node.GetCounter("duplicate_requests"), 2U);
}

TEST_F(Responder, DuplicateAtomicReplaysSavedResult)
{
	peer.ConnectQp(qp);
	memory.GetWord() = 0x0102030405060708;
	for (const uint32_t psn : { 0, 1, 0, 1 }) {
		peer.SendPacket(MakeFetchAddRequest(psn, 0x10));
		const Packet response = peer.ReceivePacket();

		EXPECT_EQ(response.opcode, kAtomicAck);
		EXPECT_EQ(response.psn, psn);
		EXPECT_EQ(response.operand, 0x0102030405060708U + 0x10 * psn);
		peer.ReceivePacketsFor();
	}
	EXPECT_EQ(memory.GetWord(), 0x0102030405060728U);
}

TEST_F(Responder, PartialReadRetryReturnsCurrentData)
{
	peer.ConnectQp(qp);
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 0, data.GetPrefix(3 * kMtu)));
	ASSERT_EQ(peer.ReceivePacketsFor().size(), 3U);
	data.FillRandom(2);
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 1, data.GetRange(kMtu, 2 * kMtu)));
	const std::vector<Packet> tail = peer.ReceivePacketsFor();

	ASSERT_EQ(tail.size(), 2U);
	EXPECT_EQ(tail[0].psn, 1U);
	EXPECT_EQ(tail[0].payload, data.GetRange(kMtu, kMtu).CopyBytes());
	EXPECT_EQ(tail[1].opcode, kReadLast);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 3, {}));
	EXPECT_EQ(ExpectAck(3).msn, 2U);
}

TEST_F(Responder, MsnCountsCompletedRequestsFromOne)
{
	peer.ConnectQp(qp);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 0, {}));
	EXPECT_EQ(ExpectAck(0).msn, 1U);
	peer.SendPacket(
		MakeRdmaRequest(kWriteFirst, 1, memory.GetPrefix(kMtu + 1), data.GetPrefix(kMtu)));
	EXPECT_EQ(ExpectAck(1).msn, 1U);
	peer.SendPacket(MakeRequest(kWriteLast, 2, data.GetPrefix(1)));
	EXPECT_EQ(ExpectAck(2).msn, 2U);
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 3, data.GetPrefix(1)));
	EXPECT_EQ(peer.ReceivePacket().msn, 3U);
	peer.SendPacket(MakeFetchAddRequest(4, 1));
	EXPECT_EQ(peer.ReceivePacket().msn, 4U);
}

TEST_F(Responder, ZeroLengthRequestsSkipRkeyCheck)
{
	const Slice invalid_target = { nullptr, 0xdead0000, 0, 0xbad };

	peer.ConnectQp(qp);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 0, invalid_target));
	ExpectAck(0);
	peer.SendPacket(MakeRdmaRequest(kReadRequest, 1, invalid_target));
	EXPECT_EQ(peer.ReceivePacket().opcode, kReadOnly);
}

TEST_F(Responder, WriteWithImmediateConsumesReceiveOnLastPacket)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();
	Packet last = MakeRequest(kWriteLastImm, 1, data.GetRange(kMtu, 5));

	attr.min_rnr_timer = 13;
	last.imm = 0x01020304;
	peer.ConnectQp(qp, attr);
	peer.SendPacket(
		MakeRdmaRequest(kWriteFirst, 0, memory.GetPrefix(kMtu + 5), data.GetPrefix(kMtu)));
	ExpectAck(0);
	peer.SendPacket(last);
	ExpectAck(1, kNakRnr + 13);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 2, {}));
	EXPECT_TRUE(peer.ReceivePacketsFor().empty());
	qp.PostRecv(memory.GetSuffix(4096));
	peer.SendPacket(last);
	const rdmanic_wc wc = qp.recv_cq.WaitForCompletion();

	EXPECT_EQ(wc.length, kMtu + 5);
	EXPECT_EQ(wc.imm, htonl(0x01020304));
	EXPECT_TRUE(memory.GetPrefix(kMtu + 5).HasSameBytes(data.GetPrefix(kMtu + 5)));
	EXPECT_TRUE(memory.GetSuffix(kMtu + 5).IsPoisoned());
}

TEST_F(Responder, InvalidRkeyTriggersAccessNakAndFlushesQp)
{
	peer.ConnectQp(qp);
	qp.PostRecv(memory);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(4).WithKey(memory.key + 1),
					data.GetPrefix(4)));
	ExpectAck(0, kNakAccess);
	qp.WaitForEvent(RDMANIC_EVENT_QP_ACCESS_ERROR);
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
}

TEST_F(Responder, MalformedRequestTriggersInvalidRequestNak)
{
	const Packet first =
		MakeRdmaRequest(kWriteFirst, 0, memory.GetPrefix(kMtu + 4), data.GetPrefix(kMtu));
	const std::vector<Packet> cases[] = {
		{ MakeRequest(kSendMiddle, 0, data.GetPrefix(kMtu)) },
		{ MakeRequest(kSendFirst, 0, data.GetPrefix(kMtu - 4)) },
		{ MakeRequest(kSendOnly, 0, data.GetPrefix(kMtu + 4)) },
		{ MakeRequest(0x1f, 0) },
		{ MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(4), data.GetPrefix(8)) },
		{ MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(8), data.GetPrefix(4)) },
		{ MakeRdmaRequest(kFetchAdd, 0, memory.GetSuffix(4)) },
		{ first, MakeRequest(kSendLast, 1, data.GetPrefix(4)) },
		{ first, MakeRequest(kWriteLast, 1, data.GetPrefix(8)) },
		{ first, MakeRequest(kWriteMiddle, 1, data.GetPrefix(kMtu)) },
		{ first, MakeRdmaRequest(kReadRequest, 1, data.GetPrefix(4)) },
	};

	for (const std::vector<Packet> &packets : cases) {
		SCOPED_TRACE(&packets - cases);
		Qp responder_qp(node);

		peer.ConnectQp(responder_qp);
		responder_qp.PostRecv(memory);
		for (const Packet &packet : packets)
			peer.SendPacket(packet);
		const std::vector<Packet> responses = peer.ReceivePacketsFor();

		ASSERT_FALSE(responses.empty());
		EXPECT_EQ(responses.back().syndrome, kNakInvalid);
		EXPECT_EQ(responses.back().psn, packets.back().psn);
		EXPECT_EQ(responder_qp.GetState(), RDMANIC_QP_ERROR);
		EXPECT_TRUE(memory.GetSuffix(kMtu + 4).IsPoisoned());
	}
}
