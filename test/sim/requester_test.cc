// SPDX-License-Identifier: BSD-3-Clause
// The RC requester, against responses from a mock peer.
#include <algorithm>

#include "sim/mock_peer_test.h"

using namespace fixture;

class Requester : public MockPeerTest
{
protected:
	// Expects the next packet to be a READ request with `psn` for `source`.
	void ExpectRead(uint32_t psn, const Slice &source)
	{
		const Packet request = peer.ReceivePacket();

		EXPECT_EQ(request.opcode, kReadRequest);
		EXPECT_EQ(request.psn, psn);
		EXPECT_EQ(request.addr, source.addr);
		EXPECT_EQ(request.dma_len, source.length);
	}

	void SendReadResponse(uint8_t opcode, uint32_t psn)
	{
		peer.SendPacket({ opcode, psn, data.GetRange(psn * kMtu, kMtu).CopyBytes() });
	}

	void PostWrites(int count)
	{
		for (int id = 0; id < count; id++)
			qp.Post(Write(data.GetPrefix(4), memory).SetId(id));
		ASSERT_EQ(peer.ReceivePacketsFor().size(), size_t(count));
	}
};

TEST_F(Requester, ReadConsumesOnePsnPerResponseAndAtLeastOne)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.sq_psn = 0xffffff;
	peer.ConnectQp(qp, attr);
	qp.Post(Read(memory.GetPrefix(2 * kMtu + 1), data));
	qp.Post(Read({}, data));
	qp.Post(Send({}));
	ExpectRead(0xffffff, data.GetPrefix(2 * kMtu + 1));
	ExpectRead(2, data.GetPrefix(0));
	EXPECT_EQ(peer.ReceivePacket().psn, 3U);
}

TEST_F(Requester, AcksAreCumulativeRegardlessOfCredits)
{
	peer.ConnectQp(qp);
	PostWrites(4);
	peer.SendPacket(MakeAck(2, 0x05));
	for (uint64_t id = 0; id < 3; id++)
		EXPECT_EQ(qp.send_cq.WaitForCompletion().id, id);
	peer.SendPacket(MakeAck(1));
	peer.SendPacket(MakeAck(4)); // for a PSN that was never sent
	EXPECT_TRUE(qp.send_cq.StaysEmpty());
}

TEST_F(Requester, SetsAckReqBeforeWindowIsFull)
{
	peer.ConnectQp(qp);
	qp.Post(Write(data, memory).SetUnsignaled());
	qp.Post(Write(data, memory));
	while (!qp.send_cq.PollCompletion()) {
		for (const Packet &packet : peer.ReceivePacketsFor(4 * kUs)) {
			if (packet.ack_request)
				peer.SendPacket(MakeAck(packet.psn));
		}
		ASSERT_EQ(node.GetCounter("retransmits"), 0U);
	}
}

TEST_F(Requester, BurstOfSignaledMessagesRequestsFewAcks)
{
	peer.ConnectQp(qp);
	for (int i = 0; i < 15; i++)
		qp.Post(Write(data.GetPrefix(4), memory));
	const std::vector<Packet> sent = peer.ReceivePacketsFor();

	ASSERT_EQ(sent.size(), 15U);
	EXPECT_EQ(std::ranges::count(sent, true, &Packet::ack_request), 4);
	EXPECT_TRUE(sent.back().ack_request);
}

TEST_F(Requester, TimeoutRewindsOnlyAfterProbeShowsLoss)
{
	peer.ConnectQp(qp);
	PostWrites(4);
	EXPECT_EQ(peer.ReceivePacket().psn, 0U);
	peer.SendPacket(MakeAck(0));
	const std::vector<Packet> probes = peer.ReceivePacketsFor();

	ASSERT_EQ(probes.size(), 1U);
	EXPECT_EQ(probes[0].psn, 0U);
	EXPECT_EQ(probes[0].dma_len, 0U);
	peer.SendPacket(MakeAck(0));
	EXPECT_EQ(peer.ReceivePacketsFor().size(), 3U);
}

TEST_F(Requester, SequenceNakAcknowledgesEarlierPsnsAndRetransmits)
{
	peer.ConnectQp(qp);
	PostWrites(4);
	peer.SendPacket(MakeAck(2, kNakSequence));
	const std::vector<Packet> retransmitted = peer.ReceivePacketsFor(8 * kUs);

	ASSERT_EQ(retransmitted.size(), 2U);
	EXPECT_EQ(retransmitted[0].psn, 2U);
	EXPECT_EQ(qp.send_cq.PollCompletion().value().id, 0U);
	EXPECT_EQ(qp.send_cq.PollCompletion().value().id, 1U);
	EXPECT_FALSE(qp.send_cq.PollCompletion());
}

TEST_F(Requester, AckBeyondOutstandingReadRetransmitsIt)
{
	peer.ConnectQp(qp);
	qp.Post(Read(memory.GetPrefix(kMtu), data));
	qp.Post(Send({}));
	ASSERT_EQ(peer.ReceivePacketsFor().size(), 2U);
	peer.SendPacket(MakeAck(1));
	ExpectRead(0, data.GetPrefix(kMtu));
	EXPECT_EQ(node.GetCounter("early_timeouts"), 0U);
	EXPECT_FALSE(qp.send_cq.PollCompletion());
	SendReadResponse(kReadOnly, 0);
	peer.SendPacket(MakeAck(1));
	EXPECT_EQ(qp.send_cq.WaitForCompletion().op, RDMANIC_OP_READ);
	EXPECT_EQ(qp.send_cq.WaitForCompletion().op, RDMANIC_OP_SEND);
}

TEST_F(Requester, RetriedReadAcceptsAnyResponseOpcode)
{
	for (const uint8_t first_opcode : { kReadMiddle, kReadFirst }) {
		for (const uint8_t last_opcode : { kReadLast, kReadOnly }) {
			Qp reader(node);

			memory.Poison();
			peer.ConnectQp(reader);
			reader.Post(Read(memory.GetPrefix(4 * kMtu), data));
			ExpectRead(0, data.GetPrefix(4 * kMtu));
			SendReadResponse(kReadFirst, 0);
			SendReadResponse(kReadMiddle, 2);
			ExpectRead(1, data.GetRange(kMtu, 3 * kMtu));
			SendReadResponse(first_opcode, 1);
			SendReadResponse(kReadMiddle, 2);
			ExpectRead(3, data.GetRange(3 * kMtu, kMtu));
			SendReadResponse(last_opcode, 3);
			EXPECT_EQ(reader.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
			EXPECT_TRUE(
				memory.GetPrefix(4 * kMtu).HasSameBytes(data.GetPrefix(4 * kMtu)));
		}
	}
}

TEST_F(Requester, ResponseWithInvalidLengthIsNotPlaced)
{
	peer.ConnectQp(qp);
	qp.Post(Read(memory.GetPrefix(8), data));
	peer.ReceivePacket();
	SendReadResponse(kReadOnly, 0);
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_BAD_RESPONSE);
	EXPECT_TRUE(memory.IsPoisoned());
}

TEST_F(Requester, AtomicsAreBigEndianAndImmediatesAreNotSwapped)
{
	Packet response{ kAtomicAck, 0 };

	peer.ConnectQp(qp);
	qp.Post(CmpSwap(memory.GetPrefix(8), data, 0x0102030405060708, 0x1112131415161718));
	qp.Post(Send({}).SetImm(htonl(0x0a0b0c0d)).AddFlag(RDMANIC_WR_SOLICITED));
	const Packet atomic = peer.ReceivePacket();
	const Packet send = peer.ReceivePacket();

	EXPECT_EQ(atomic.opcode, kCmpSwap);
	EXPECT_EQ(atomic.compare, 0x0102030405060708U);
	EXPECT_EQ(atomic.operand, 0x1112131415161718U);
	EXPECT_EQ(send.imm, 0x0a0b0c0dU);
	EXPECT_TRUE(send.solicited);
	response.operand = 0x2122232425262728;
	peer.SendPacket(response);
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(memory.GetWord(), response.operand);
}

TEST_F(Requester, FatalNakFailsItsRequestAndFlushesLaterOnes)
{
	const std::pair<uint8_t, rdmanic_wc_status> naks[] = {
		{ kNakInvalid, RDMANIC_WC_REMOTE_INVALID_REQUEST },
		{ kNakAccess, RDMANIC_WC_REMOTE_ACCESS },
		{ kNakOperation, RDMANIC_WC_REMOTE_OPERATION },
	};

	for (const auto &[syndrome, status] : naks) {
		qp.SetState(RDMANIC_QP_RESET);
		peer.ConnectQp(qp);
		PostWrites(3);
		peer.SendPacket(MakeAck(1, syndrome));
		EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_EQ(qp.send_cq.WaitForCompletion().status, status);
		EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
		EXPECT_EQ(qp.Execute(Send({}).SetUnsignaled()), RDMANIC_WC_FLUSHED);
	}
}

TEST_F(Requester, FailsOnlyAfterRetryCountIsExhausted)
{
	for (const uint8_t retry_count : { 0, 3, 7 }) {
		rdmanic_roce_qp_attr attr = MakeRoceAttr();
		const uint64_t timeout_ns = uint64_t{ 4096 } << attr.timeout;
		const uint64_t start_ns = loop.GetTimeNs();

		attr.retry_count = retry_count;
		qp.SetState(RDMANIC_QP_RESET);
		peer.ConnectQp(qp, attr);
		EXPECT_EQ(qp.Execute(Send({})), RDMANIC_WC_RETRY_EXCEEDED);
		EXPECT_GE(loop.GetTimeNs() - start_ns, (retry_count + 1) * timeout_ns);
		EXPECT_LT(loop.GetTimeNs() - start_ns, (retry_count + 2) * timeout_ns);
		// Early retransmissions do not count against retry_count, and back off.
		const size_t sent_count = peer.ReceivePacketsFor().size();

		EXPECT_GT(sent_count, retry_count + 1U);
		EXPECT_LT(sent_count, 100U);
	}
}

TEST_F(Requester, ZeroTimeoutIsInfinite)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.timeout = attr.retry_count = 0;
	peer.ConnectQp(qp, attr);
	qp.Post(Send({}));
	peer.ReceivePacketsFor(100 * kSecond);
	peer.SendPacket(MakeAck(0));
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

TEST_F(Requester, WaitsForRnrTimerEvenIfSequenceNakFollows)
{
	const uint64_t wait_us[32] = {
		655360, 10,    20,    30,    40,    60,	    80,	    120,    160,    240,   320,
		480,	640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240, 15360,
		20480,	30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520
	};

	peer.ConnectQp(qp);
	qp.Post(Send({}));
	peer.ReceivePacket();
	// Sends more than seven NAKs: an rnr_retry_count of 7 is infinite.
	for (uint8_t code = 0; code < 32; code++) {
		const uint64_t start_ns = loop.GetTimeNs();

		peer.SendPacket(MakeAck(0, kNakRnr + code));
		peer.SendPacket(MakeAck(0, kNakSequence));
		const uint64_t waited_us = (peer.ReceivePacket().sent_ns - start_ns) / kUs;

		EXPECT_GE(waited_us, wait_us[code]);
		EXPECT_LE(waited_us, wait_us[code] + 5);
	}
	peer.SendPacket(MakeAck(0));
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
}

TEST_F(Requester, InitiatorDepthLimitsOutstandingReads)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.base.initiator_depth = 2;
	peer.ConnectQp(qp, attr);
	for (int i = 0; i < 4; i++)
		qp.Post(Read(memory.GetPrefix(kMtu), data));
	EXPECT_EQ(peer.ReceivePacketsFor().size(), 2U);
	SendReadResponse(kReadOnly, 0);
	EXPECT_EQ(peer.ReceivePacketsFor(8 * kUs).size(), 1U);
}
