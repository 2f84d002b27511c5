// SPDX-License-Identifier: BSD-3-Clause
// Packet framing (IP, UDP, padding and the ICRC), and the UD and UC services.
#include "sim/mock_peer_test.h"

using namespace fixture;

using Framing = MockPeerTest;

TEST_F(Framing, IcrcCoversOnlyInvariantFields)
{
	peer.ConnectQp(qp);
	Packet write = MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(5), data.GetPrefix(5));

	write.ip_id = 0x1234;
	const Bytes valid_frame = peer.BuildFrame(write);
	const size_t ip = kEthernetLen;
	const size_t bth = GetBthOffset(valid_frame);
	const auto flip_bits = [&](size_t offset, uint8_t bits) {
		Bytes frame = valid_frame;

		frame[offset] ^= bits;
		PutBigEndian(&frame[ip + 10], 2, 0);
		PutBigEndian(&frame[ip + 10], 2, ComputeInetChecksum(&frame[ip], 20));
		return frame;
	};
	// The IP ID and flags, source port, PSN, payload, padding and ICRC.
	const std::pair<size_t, uint8_t> covered[] = { { ip + 5, 1 },	{ ip + 6, 0x40 },
						       { ip + 21, 1 },	{ bth + 11, 1 },
						       { bth + 28, 1 }, { bth + 35, 1 },
						       { bth + 36, 1 } };

	for (const auto &[offset, bits] : covered)
		peer.SendFrame(flip_bits(offset, bits));
	EXPECT_TRUE(peer.ReceivePacketsFor().empty());
	EXPECT_EQ(node.GetCounter("drop_bad_icrc"), std::size(covered));
	EXPECT_TRUE(memory.IsPoisoned());
	// TOS, TTL, the UDP checksum and the BTH's fifth byte.
	for (const size_t offset : { ip + 1, ip + 8, ip + 27, bth + 4 }) {
		peer.SendFrame(flip_bits(offset, 0x04));
		ExpectAck(0);
	}
}

TEST_F(Framing, Ipv6IcrcMasksTrafficClassFlowLabelAndHopLimit)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();

	attr.ah.traffic_class = 0x68;
	attr.ah.flow_label = 0x54321;
	attr.ah.hop_limit = 9;
	peer.ipv6 = true;
	peer.ConnectQp(qp, attr);
	Bytes frame = peer.BuildFrame(
		MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(5), data.GetPrefix(5)));

	PutBigEndian(&frame[kEthernetLen], 4, 0x6fc12345);
	frame[kEthernetLen + 7] = 3;
	peer.SendFrame(frame);
	const Packet ack = ExpectAck(0);

	EXPECT_EQ(ack.tos & 0xfc, 0x68);
	EXPECT_EQ(ack.flow_label, 0x54321U);
	EXPECT_EQ(ack.ttl, 9);
}

TEST_F(Framing, PayloadIsSegmentedAtPathMtuAndZeroPadded)
{
	ASSERT_EQ(node.GetPathMtu(), kMtu);
	peer.ConnectQp(qp);
	qp.Post(Write(data.GetPrefix(2 * kMtu + 1), memory));
	const std::vector<Packet> sent = peer.ReceivePacketsFor();

	ASSERT_EQ(sent.size(), 3U);
	EXPECT_EQ(sent[0].opcode, kWriteFirst);
	EXPECT_EQ(sent[0].dma_len, 2 * kMtu + 1);
	EXPECT_EQ(sent[0].payload, data.GetPrefix(kMtu).CopyBytes());
	EXPECT_EQ(sent[1].opcode, kWriteMiddle);
	EXPECT_EQ(sent[1].payload, data.GetRange(kMtu, kMtu).CopyBytes());
	EXPECT_EQ(sent[2].opcode, kWriteLast);
	EXPECT_EQ(sent[2].payload, data.GetRange(2 * kMtu, 1).CopyBytes());
	EXPECT_EQ(sent[2].pad, Bytes(3, 0));
}

TEST_F(Framing, TrailingFrameBytesAreIgnored)
{
	peer.ConnectQp(qp);
	qp.PostRecv(memory);
	Bytes frame = peer.BuildFrame(MakeRequest(kSendOnly, 0, data.GetPrefix(1)));

	frame.resize(frame.size() + 21, 0x77);
	peer.SendFrame(frame);
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().length, 1U);
	EXPECT_TRUE(memory.GetSuffix(1).IsPoisoned());
}

TEST_F(Framing, AckUsesPort4791AndSetsMigReq)
{
	peer.ConnectQp(qp);
	for (const uint32_t psn : { 0, 1 }) {
		Packet write = MakeRdmaRequest(kWriteOnly, psn, {});

		write.migrated = psn == 0;
		write.src_port = psn == 0 ? 7 : 65535;
		peer.SendPacket(write);
		const Packet ack = ExpectAck(psn); // the mock peer receives only on port 4791

		EXPECT_TRUE(ack.migrated);
		EXPECT_EQ(ack.qpn, MockPeer::kQpn);
		EXPECT_EQ(ack.pkey, 0xffff);
	}
}

TEST_F(Framing, DroppedPacketsAreCountedByCause)
{
	const Packet write = MakeRdmaRequest(kWriteOnly, 0, memory.GetPrefix(4), data.GetPrefix(4));
	Packet invalid[] = { write, write, write, write };
	const Qp reset_qp(node);

	peer.ConnectQp(qp);
	invalid[0].pkey = 0x8001;
	invalid[1].qpn = qp.GetQpn() ^ 0x8000;
	invalid[2].qpn = reset_qp.GetQpn();
	invalid[3].src_ip = network.AddPort().ipv4;
	for (const Packet &packet : invalid)
		peer.SendPacket(packet);
	peer.SendPacket(MakeAck(77));
	EXPECT_TRUE(peer.ReceivePacketsFor().empty());
	for (const char *counter : { "drop_bad_pkey", "drop_no_qp", "drop_qp_state",
				     "drop_wrong_peer", "drop_stale_response" })
		EXPECT_EQ(node.GetCounter(counter), 1U) << counter;
	EXPECT_TRUE(memory.IsPoisoned());
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_RTS);
}

using Unreliable = MockPeerTest;

TEST_F(Unreliable, UdIpv4HeaderFillsLast20BytesOfGrh)
{
	Qp ud(node, MakeQpConfig(RDMANIC_QP_UD));
	rdmanic_roce_qp_attr attr{};
	Packet datagram{ kUdSend, 99, data.GetPrefix(6).CopyBytes(), ud.GetQpn() };

	attr.qkey = datagram.qkey = 0x11111111;
	datagram.src_qpn = MockPeer::kQpn;
	datagram.tos = 0x20;
	ActivateQp(ud, attr);
	ud.PostRecv(memory);
	peer.SendPacket(datagram);
	const rdmanic_wc wc = ud.recv_cq.WaitForCompletion();
	const uint8_t *ip = memory.data + 20;

	EXPECT_EQ(wc.length, 46U);
	EXPECT_EQ(wc.src_qpn, MockPeer::kQpn);
	EXPECT_EQ(GetBigEndian(ip, 4), 0x45200000U + 20 + 8 + 12 + 8 + 8 + 4);
	EXPECT_EQ(ComputeInetChecksum(ip, 20), 0);
	EXPECT_EQ(memcmp(ip + 12, &peer.port.ipv4.s6_addr[12], 4), 0);
	EXPECT_EQ(memcmp(ip + 16, &port.ipv4.s6_addr[12], 4), 0);
	EXPECT_TRUE(memory.GetRange(40, 6).HasSameBytes(data.GetPrefix(6)));

	const Ah ah(node, node.MakeAhAttr(peer.GetAddress()));

	ud.Post(Send(data.GetPrefix(6)).SetDestination(ah, MockPeer::kQpn, 0x22222222));
	const Packet reply = peer.ReceivePacket();

	EXPECT_EQ(reply.opcode, kUdSend);
	EXPECT_EQ(reply.qkey, 0x22222222U);
	EXPECT_EQ(reply.src_qpn, ud.GetQpn());
}

TEST_F(Unreliable, UcDropsIncompleteMessageAndResumesAtNextFirstPacket)
{
	Qp uc(node, MakeQpConfig(RDMANIC_QP_UC));

	peer.ConnectQp(uc);
	uc.PostRecv(memory, 1);
	uc.PostRecv(memory.GetSuffix(8192), 2);
	peer.SendPacket({ kUc + kSendFirst, 0, data.GetPrefix(kMtu).CopyBytes() });
	peer.SendPacket({ kUc + kSendLast, 2, data.GetPrefix(8).CopyBytes() });
	peer.SendPacket({ kUc + kSendMiddle, 4, data.GetPrefix(kMtu).CopyBytes() });
	peer.SendPacket({ kUc + kSendLast, 5, data.GetPrefix(8).CopyBytes() });
	peer.SendPacket({ kUc + kSendFirst, 900, data.GetRange(5000, kMtu).CopyBytes() });
	peer.SendPacket({ kUc + kSendLast, 901, data.GetRange(5000 + kMtu, 3).CopyBytes() });
	const rdmanic_wc wc = uc.recv_cq.WaitForCompletion();

	EXPECT_EQ(wc.id, 1U);
	EXPECT_TRUE(memory.GetPrefix(wc.length).HasSameBytes(data.GetRange(5000, kMtu + 3)));
	EXPECT_TRUE(uc.recv_cq.StaysEmpty());
	EXPECT_TRUE(peer.ReceivePacketsFor().empty());
}
