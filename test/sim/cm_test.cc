// SPDX-License-Identifier: BSD-3-Clause
// The IB connection manager, against MADs that the tests encode independently of the library.
#include <algorithm>

#include "sim/mock_peer_test.h"

using namespace fixture;

namespace
{

enum Attribute : uint16_t {
	kReq = 0x10,
	kMra,
	kRej,
	kRep,
	kRtu,
	kDreq,
	kDrep,
	kSidrReq,
	kSidrRep,
};

constexpr uint32_t kGsiQkey = 0x80010000;
constexpr uint32_t kPeerId = 0xc0ffee01;
constexpr uint64_t kPeerTransaction = 0x0102030405060708;
constexpr uint16_t kPort = 7471;
constexpr size_t kHeaderLen = 24;

// Offsets are relative to the end of the common MAD header.
struct Mad {
	explicit Mad(Bytes received) : bytes(std::move(received))
	{
	}

	Mad(Attribute attribute, uint64_t transaction, uint32_t local_id, uint32_t remote_id)
	    : bytes(256)
	{
		PutBigEndian(&bytes[0], 4, 0x01070203);
		PutBigEndian(&bytes[8], 8, transaction);
		PutBigEndian(&bytes[16], 2, attribute);
		SetField(0, 4, local_id).SetField(4, 4, remote_id);
	}

	uint64_t GetTransactionId() const
	{
		return GetBigEndian(&bytes[8], 8);
	}

	uint64_t GetField(size_t offset, size_t len) const
	{
		return GetBigEndian(&bytes[kHeaderLen + offset], len);
	}

	Mad &SetField(size_t offset, size_t len, uint64_t value)
	{
		PutBigEndian(&bytes[kHeaderLen + offset], len, value);
		return *this;
	}

	uint8_t *GetFieldAddress(size_t offset)
	{
		return &bytes[kHeaderLen + offset];
	}

	Bytes bytes;
};

class Cm : public MockPeerTest
{
protected:
	Cm()
	{
		peer.SendArpRequest();
	}

	void SendMad(const Mad &mad)
	{
		Packet packet{ kUdSend, 0, mad.bytes, 1 };

		packet.qkey = kGsiQkey;
		packet.src_qpn = 1;
		peer.SendPacket(packet);
	}

	Mad ExpectMad(Attribute attribute)
	{
		const Packet packet = peer.ReceivePacket();

		EXPECT_EQ(packet.opcode, kUdSend);
		EXPECT_EQ(packet.qpn, 1U);
		EXPECT_EQ(packet.src_qpn, 1U);
		EXPECT_EQ(packet.qkey, kGsiQkey);
		if (packet.payload.size() != 256)
			throw std::runtime_error("MAD length " +
						 std::to_string(packet.payload.size()) +
						 " is not 256");
		EXPECT_EQ(GetBigEndian(&packet.payload[0], 4), 0x01070203U);
		EXPECT_EQ(GetBigEndian(&packet.payload[16], 2), attribute);
		return Mad(packet.payload);
	}

	void PutIpHeader(uint8_t *pos)
	{
		PutBigEndian(pos, 4, 0x00400000 + 50000);
		memcpy(pos + 16, &peer.port.ipv4.s6_addr[12], 4);
		memcpy(pos + 32, &port.ipv4.s6_addr[12], 4);
	}

	Mad MakeReq(uint32_t id = kPeerId)
	{
		Mad req(kReq, kPeerTransaction, id, 0);

		req.SetField(8, 8, 0x01060000 + kPort).SetField(16, 8, 0x1234);
		req.SetField(32, 3, MockPeer::kQpn)
			.SetField(35, 1, 3)
			.SetField(39, 1, 5); // responder resources, initiator depth
		req.SetField(43, 1, 16 << 3)
			.SetField(44, 3, 0x111111)
			.SetField(47, 1, 16 << 3 | 4); // timeouts, PSN, retries
		req.SetField(48, 2, 0xffff)
			.SetField(50, 1, 2 << 4 | 6)
			.SetField(51, 1, 3 << 4); // MTU 512, RNR and CM retries
		req.SetField(52, 4, 0xffffffff).SetField(93, 1, 64).SetField(95, 1, 17 << 3);
		memcpy(req.GetFieldAddress(56), &peer.port.ipv4, 16);
		memcpy(req.GetFieldAddress(72), &port.ipv4, 16);
		PutIpHeader(req.GetFieldAddress(140));
		return req;
	}

	// Starts an active connection. Returns the device's REQ.
	Mad StartConnect(const rdmanic_conn_param &param = MakeConnParam())
	{
		CheckResult(rdmanic_connect(qp.conn.emplace(node), qp,
					    ToSockaddr(peer.GetAddress(kPort)), &param));
		peer.qpn = qp.GetQpn();
		return ExpectMad(kReq);
	}

	static Mad MakeResponse(Attribute attribute, const Mad &mad)
	{
		return { attribute, mad.GetTransactionId(), kPeerId, uint32_t(mad.GetField(0, 4)) };
	}

	static Mad MakeRep(const Mad &req)
	{
		return MakeResponse(kRep, req)
			.SetField(12, 3, MockPeer::kQpn)
			.SetField(20, 3, 0x222222)
			.SetField(24, 1, 2)
			.SetField(25, 1, 1)
			.SetField(27, 1, 5 << 5);
	}

	// Accepts a REQ from the mock peer. Returns the device's REP.
	Mad AcceptRequest()
	{
		listener.Listen(kPort);
		SendMad(MakeReq());
		CheckResult(rdmanic_accept(
			qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)), qp,
			nullptr));
		peer.qpn = qp.GetQpn();
		return ExpectMad(kRep);
	}

	Mad EstablishConnection()
	{
		Mad rep = AcceptRequest();

		SendMad(MakeResponse(kRtu, rep));
		qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
		return rep;
	}

	rdmanic_roce_qp_attr QueryQpAttr()
	{
		rdmanic_roce_qp_attr attr;

		CheckResult(rdmanic_roce_qp_query(qp, &attr));
		return attr;
	}

	// Each side starts at the PSN that the other side announced.
	void ExpectPsns(uint32_t local_psn, uint32_t remote_psn)
	{
		peer.SendPacket(MakeRdmaRequest(kWriteOnly, local_psn, {}));
		ExpectAck(local_psn);
		qp.Post(Send({}));
		const Packet sent = peer.ReceivePacket();

		EXPECT_EQ(sent.psn, remote_psn);
		EXPECT_EQ(sent.qpn, MockPeer::kQpn);
	}

	Conn listener{ node };
};

} // namespace

TEST_F(Cm, ReqLayoutMatchesLinux)
{
	rdmanic_conn_param param = MakeConnParam();

	param.data = data.data;
	param.data_len = 56;
	param.responder_resources = 3;
	param.initiator_depth = 5;
	param.retry_count = 4;
	param.rnr_retry_count = 6;
	Mad req = StartConnect(param);

	EXPECT_EQ(req.GetField(8, 8), 0x01060000U + kPort);
	EXPECT_EQ(req.GetField(32, 4), qp.GetQpn() << 8 | 3);
	EXPECT_EQ(req.GetField(39, 1), 5U);
	EXPECT_EQ(req.GetField(43, 1) >> 1 & 3, 0U); // RC
	EXPECT_EQ(req.GetField(47, 1) & 7, 4U);
	EXPECT_EQ(req.GetField(48, 3), 0xffff36U); // the P_Key, MTU 1024 and the RNR retries
	EXPECT_EQ(req.GetField(52, 4), 0xffffffffU);
	EXPECT_EQ(memcmp(req.GetFieldAddress(56), &port.ipv4, 16), 0);
	EXPECT_EQ(memcmp(req.GetFieldAddress(72), &peer.port.ipv4, 16), 0);
	EXPECT_EQ(req.GetField(140, 4), 0x00400000U + GetPort(qp.conn->GetInfo().local));
	EXPECT_EQ(req.GetField(152, 8), 0x0a090001U);
	EXPECT_EQ(req.GetField(168, 8), 0x0a090002U);
	EXPECT_EQ(memcmp(req.GetFieldAddress(176), data.data, 56), 0);
}

TEST_F(Cm, Ipv6ReqCarriesFullAddresses)
{
	peer.ipv6 = true;
	Mad req = StartConnect();

	EXPECT_EQ(req.GetField(141, 1), 0x60U);
	EXPECT_EQ(memcmp(req.GetFieldAddress(144), &port.ipv6, 16), 0);
	EXPECT_EQ(memcmp(req.GetFieldAddress(160), &peer.port.ipv6, 16), 0);
}

TEST_F(Cm, ActiveSideSetsQpAttributesFromRep)
{
	const Mad req = StartConnect();
	Mad rep = MakeRep(req);

	memcpy(rep.GetFieldAddress(36), data.data, 196);
	SendMad(rep);
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	EXPECT_EQ(memcmp(qp.conn->GetInfo().peer_param.data, data.data, 196), 0);
	const Mad rtu = ExpectMad(kRtu);

	EXPECT_EQ(rtu.GetTransactionId(), req.GetTransactionId());
	EXPECT_EQ(rtu.GetField(0, 8), req.GetField(0, 4) << 32 | kPeerId);
	EXPECT_EQ(QueryQpAttr().base.initiator_depth, 2);
	EXPECT_EQ(QueryQpAttr().base.responder_resources, 1);
	EXPECT_EQ(QueryQpAttr().rnr_retry_count, 5);
	ExpectPsns(req.GetField(44, 3), 0x222222);
}

TEST_F(Cm, PassiveSideSetsQpAttributesFromReq)
{
	const Mad rep = EstablishConnection();

	EXPECT_EQ(rep.GetTransactionId(), kPeerTransaction);
	EXPECT_EQ(rep.GetField(4, 4), kPeerId);
	EXPECT_EQ(rep.GetField(12, 3), qp.GetQpn());
	EXPECT_EQ(rep.GetField(24, 2), 0x0503U);
	EXPECT_EQ(GetPort(qp.conn->GetInfo().peer), 50000);
	EXPECT_EQ(QueryQpAttr().path_mtu, 512U);
	EXPECT_EQ(QueryQpAttr().retry_count, 4);
	EXPECT_EQ(QueryQpAttr().rnr_retry_count, 6);
	EXPECT_EQ(QueryQpAttr().timeout, 17);
	EXPECT_EQ(QueryQpAttr().min_rnr_timer, 8)
		<< "0.16 ms, since the local REP allows unlimited retries";
	ExpectPsns(rep.GetField(20, 3), 0x111111);
}

TEST_F(Cm, FiniteRnrRetryCountUsesLinuxRnrTimer)
{
	rdmanic_conn_param param = MakeConnParam();

	param.rnr_retry_count = 6;
	SendMad(MakeRep(StartConnect(param)));
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	EXPECT_EQ(QueryQpAttr().min_rnr_timer, 0) << "655 ms";
}

TEST_F(Cm, AcceptUpdatesRnrTimerOfQpAlreadyInRtr)
{
	rdmanic_conn_param param = MakeConnParam();

	listener.Listen(kPort);
	SendMad(MakeReq().SetField(50, 1, 2 << 4 | 7));
	Conn &conn = qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	for (const auto state : { RDMANIC_QP_INIT, RDMANIC_QP_RTR }) {
		rdmanic_roce_qp_attr attr;
		uint32_t mask = 0;

		CheckResult(rdmanic_conn_qp_attr(conn, state, &attr, &mask));
		CheckResult(rdmanic_roce_qp_modify(qp, &attr, mask));
	}
	param.qpn = qp.GetQpn();
	param.rnr_retry_count = 6;
	CheckResult(rdmanic_accept(conn, nullptr, &param));
	EXPECT_EQ(QueryQpAttr().min_rnr_timer, 0) << "655 ms";
}

TEST_F(Cm, ReqWithMaximumValuesIsAccepted)
{
	rdmanic_conn_param param = MakeConnParam();
	Mad req = MakeReq();

	req.SetField(35, 1, 255).SetField(39, 1, 255);		  // both depths
	req.SetField(43, 1, 31 << 3).SetField(44, 4, 0xffffffff); // timeouts, PSN, retries
	req.SetField(50, 1, 2 << 4 | 7)
		.SetField(51, 1, 15 << 4)
		.SetField(95, 1, 31 << 3); // retries, ACK timeout
	param.initiator_depth = param.responder_resources = 128;
	listener.Listen(kPort);
	SendMad(req);
	CheckResult(rdmanic_accept(
		qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)), qp,
		&param));
	peer.qpn = qp.GetQpn();
	const Mad rep = ExpectMad(kRep);

	EXPECT_EQ(rep.GetField(24, 2), 0x8080U);
	EXPECT_EQ(QueryQpAttr().timeout, 31);
	SendMad(MakeResponse(kRtu, rep));
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	ExpectPsns(rep.GetField(20, 3), 0xffffff);
}

TEST_F(Cm, ReqWithZeroValuesIsAccepted)
{
	Mad req = MakeReq();

	req.SetField(35, 1, 0)
		.SetField(39, 1, 0)
		.SetField(43, 5, 0)
		.SetField(50, 2, 1 << 12)
		.SetField(95, 1, 0);
	listener.Listen(kPort);
	SendMad(req);
	CheckResult(rdmanic_accept(
		qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)), qp,
		nullptr));
	peer.qpn = qp.GetQpn();
	const Mad rep = ExpectMad(kRep);

	EXPECT_EQ(rep.GetField(24, 2), 0U);
	EXPECT_EQ(QueryQpAttr().timeout, 0);
	EXPECT_EQ(QueryQpAttr().retry_count, 0);
	EXPECT_EQ(QueryQpAttr().path_mtu, 256U);
	SendMad(MakeResponse(kRtu, rep));
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	ExpectPsns(rep.GetField(20, 3), 0);
}

TEST_F(Cm, DuplicateReqCreatesNoSecondConnection)
{
	const Mad rep = AcceptRequest();

	SendMad(MakeReq());
	EXPECT_EQ(ExpectMad(kRep).bytes, rep.bytes);
	SendMad(MakeResponse(kRtu, rep));
	SendMad(MakeReq());
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	loop.RunUntilIdle();
	EXPECT_FALSE(node.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST));
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_RTS);
}

TEST_F(Cm, DuplicateRepRetransmitsRtu)
{
	const Mad rep = MakeRep(StartConnect());

	for (int i = 0; i < 2; i++) {
		SendMad(rep);
		ExpectMad(kRtu);
		EXPECT_EQ(qp.conn->HasEvent(RDMANIC_EVENT_ESTABLISHED), i == 0);
	}
}

TEST_F(Cm, RejOfDuplicateReqIsIgnoredOnceEstablished)
{
	const Mad req = StartConnect();

	SendMad(MakeRep(req));
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	SendMad(MakeResponse(kRej, req).SetField(0, 4, 0).SetField(10, 2, 8));
	loop.RunUntilIdle();
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_RTS);
}

TEST_F(Cm, DataBeforeRtuEstablishesConnection)
{
	const Mad rep = AcceptRequest();

	qp.PostRecv(memory);
	peer.SendPacket(MakeRequest(kSendOnly, rep.GetField(20, 3), data.GetPrefix(8)));
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
}

TEST_F(Cm, ReqWithoutResponseIsRetransmittedAndTimesOut)
{
	const Mad req = StartConnect();

	EXPECT_EQ(ExpectMad(kReq).bytes, req.bytes);
	qp.conn->WaitForEvent(RDMANIC_EVENT_UNREACHABLE);
	EXPECT_EQ(qp.conn->GetInfo().error, ETIMEDOUT);
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_ERROR);
}

TEST_F(Cm, MraExtendsResponseTimeout)
{
	const Mad req = StartConnect();

	SendMad(MakeResponse(kMra, req).SetField(9, 1, 23 << 3)); // 34 s
	loop.RunFor(33 * kSecond);
	SendMad(MakeRep(req));
	qp.conn->WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
}

TEST_F(Cm, DreqForUnknownIdGetsDrep)
{
	SendMad({ kDreq, kPeerTransaction, kPeerId, 0x00abcdef });
	const Mad drep = ExpectMad(kDrep);

	EXPECT_EQ(drep.GetTransactionId(), kPeerTransaction);
	EXPECT_EQ(drep.GetField(0, 8), uint64_t{ 0x00abcdef } << 32 | kPeerId);
}

TEST_F(Cm, SimultaneousDreqsDisconnectOnce)
{
	const Mad rep = EstablishConnection();

	CheckResult(rdmanic_disconnect(*qp.conn));
	const Mad dreq = ExpectMad(kDreq);

	EXPECT_EQ(dreq.GetField(8, 3), MockPeer::kQpn);
	SendMad(MakeResponse(kDreq, rep).SetField(8, 3, qp.GetQpn()));
	ExpectMad(kDrep);
	SendMad(MakeResponse(kDrep, dreq));
	qp.conn->WaitForEvent(RDMANIC_EVENT_DISCONNECTED);
	EXPECT_TRUE(peer.ReceivePacketsFor(60 * kSecond).empty());
	EXPECT_FALSE(qp.conn->HasEvent(RDMANIC_EVENT_DISCONNECTED));
}

TEST_F(Cm, RejCarriesReasonAndPrivateData)
{
	SendMad(MakeReq(1));
	EXPECT_EQ(ExpectMad(kRej).GetField(10, 2), 8U);

	listener.Listen(kPort);
	SendMad(MakeReq(2));
	const Conn passive_conn(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_reject(passive_conn, data.data, 148));
	Mad rej = ExpectMad(kRej);

	EXPECT_EQ(rej.GetField(4, 4), 2U);
	EXPECT_EQ(rej.GetField(10, 2), 28U);
	EXPECT_EQ(memcmp(rej.GetFieldAddress(84), data.data, 148), 0);
}

TEST_F(Cm, NewReqFromConnectedQpIsRejectedAsStale)
{
	EstablishConnection();
	SendMad(MakeReq(kPeerId + 1));
	const std::vector<Packet> responses = peer.ReceivePacketsFor();

	EXPECT_TRUE(std::ranges::any_of(responses, [](const Packet &packet) {
		return GetBigEndian(&packet.payload[16], 2) == kRej &&
		       Mad(packet.payload).GetField(10, 2) == 10;
	}));
	EXPECT_FALSE(node.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST));
}

TEST_F(Cm, NewReqFromConnectedQpAbortsATransferredConn)
{
	Node sibling(loop, node);
	Qp sibling_qp(sibling);
	rdmanic_conn *successor = nullptr;

	listener.Listen(kPort);
	SendMad(MakeReq());
	const Conn request(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_conn_transfer(request, sibling.lane, &successor));
	CheckResult(rdmanic_accept(successor, sibling_qp, nullptr));
	SendMad(MakeResponse(kRtu, ExpectMad(kRep)));
	sibling.WaitForEvent(RDMANIC_EVENT_ESTABLISHED);

	// Neither a duplicate nor the REQ of another QP makes the conn stale.
	SendMad(MakeReq());
	SendMad(MakeReq(kPeerId + 1).SetField(32, 3, MockPeer::kQpn + 1));
	loop.RunUntilIdle();
	EXPECT_FALSE(sibling.PopEvent(RDMANIC_EVENT_DISCONNECTED));
	SendMad(MakeReq(kPeerId + 2));
	loop.RunUntilIdle();
	EXPECT_TRUE(sibling.PopEvent(RDMANIC_EVENT_DISCONNECTED));
	rdmanic_conn_destroy(successor);
}

TEST_F(Cm, SidrRepCarriesQpnAndRdmaCmQkey)
{
	Conn service(node, RDMANIC_PS_UDP);
	Qp ud(node, MakeQpConfig(RDMANIC_QP_UD));
	Mad req(kSidrReq, kPeerTransaction, kPeerId, 0xffff0000);

	service.Listen(kPort);
	PutIpHeader(req.SetField(8, 8, 0x01110000 + kPort).GetFieldAddress(16));
	SendMad(req);
	const Conn passive_conn(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));

	CheckResult(rdmanic_accept(passive_conn, ud, nullptr));
	const Mad rep = ExpectMad(kSidrRep);

	EXPECT_EQ(rep.GetField(0, 5), uint64_t{ kPeerId } << 8); // and status 0
	EXPECT_EQ(rep.GetField(8, 3), ud.GetQpn());
	EXPECT_EQ(rep.GetField(12, 8), 0x01110000U + kPort);
	EXPECT_EQ(rep.GetField(20, 4), 0x01234567U);
}
