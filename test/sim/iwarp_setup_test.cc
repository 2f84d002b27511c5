// SPDX-License-Identifier: BSD-3-Clause
// The encoding of MPA requests and replies, and the handling of invalid ones.
#include <sys/mman.h>

#include "sim/iwarp_test.h"

using namespace fixture;
using namespace fixture::iwarp;
using testing::HasSubstr;
using testing::IsEmpty;

namespace
{

struct Mpa : testing::Test, IwarpFixture {
};

rdmanic_conn_param MakeParam(uint8_t initiator_depth, uint8_t responder_resources)
{
	rdmanic_conn_param param = MakeConnParam();

	param.data = "hello";
	param.data_len = 5;
	param.initiator_depth = initiator_depth;
	param.responder_resources = responder_resources;
	return param;
}

Bytes GetPeerPrivateData(const Conn &conn)
{
	const rdmanic_conn_param param = conn.GetInfo().peer_param;
	const auto *data = static_cast<const uint8_t *>(param.data);

	return { data, data + param.data_len };
}

TEST_F(Mpa, RequestUsesRevision2WithCrcAndRtr)
{
	EXPECT_EQ(ConnectToPeer(MakeParam(5, 3)),
		  MakeMpaRequest(kCrc | kEnhanced | kRequestExtensions, 2,
				 EncodeIrdOrd(kPeerToPeer | 3, kRtrWrite | kRtrRead | 5) +
					 ToBytes("hello")));
	raw.Send(MakeMpaReply(kCrc | kEnhanced, 2,
			      EncodeIrdOrd(kPeerToPeer | 4, kRtrWrite | 2) + ToBytes("hi")));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_ESTABLISHED), 0);
	EXPECT_EQ(GetPeerPrivateData(GetConn()), ToBytes("hi"));
	EXPECT_EQ(ReceiveBytes(), MakeEmptyWrite());
	rdmanic_qp_attr attr;

	rdmanic_qp_query(qp, &attr);
	EXPECT_EQ(attr.initiator_depth, 4);
	EXPECT_EQ(attr.responder_resources, 2);
}

TEST_F(Mpa, ReadRtrGeneratesNoCompletion)
{
	const Slice empty_slice = { nullptr, 0, 0, 1 };

	ConnectToPeer();
	raw.Send(MakeMpaReply(kCrc | kEnhanced, 2, EncodeIrdOrd(kPeerToPeer | 1, kRtrRead | 1)));
	qp.Post(Read(memory.GetPrefix(2), MakeRemoteSlice(2)).SetId(7));
	EXPECT_EQ(ReceiveBytes(), MakeReadRequest(1, empty_slice, empty_slice));
	raw.Send(MakeTaggedFpdu(kReadResponse, empty_slice));
	EXPECT_EQ(ReceiveBytes(), MakeReadRequest(2, memory, MakeRemoteSlice(2)));
	raw.Send(MakeTaggedFpdu(kReadResponse, memory, ToBytes("ok")));
	EXPECT_EQ(qp.send_cq.WaitForCompletion().id, 7U);
	EXPECT_TRUE(qp.send_cq.StaysEmpty());
}

TEST_F(Mpa, PassiveSideWaitsForRtr)
{
	const rdmanic_conn_param param = MakeParam(9, 1);

	ConnectFromPeer(MakeMpaRequest(
		kEnhanced, 2, EncodeIrdOrd(kPeerToPeer | 6, kRtrRead | 7) + ToBytes("hi")));
	EXPECT_EQ(GetPeerPrivateData(WaitForRequest()), ToBytes("hi"));
	CheckResult(rdmanic_accept(GetConn(), qp, &param));
	qp.Post(Send({}));
	EXPECT_EQ(ReceiveBytes(),
		  MakeMpaReply(kCrc | kEnhanced, 2,
			       EncodeIrdOrd(kPeerToPeer | 1, kRtrRead | 6) + ToBytes("hello")));
	EXPECT_FALSE(GetConn().HasEvent(RDMANIC_EVENT_ESTABLISHED));
	raw.Send(MakeReadRequest(1, MakeRemoteSlice(), MakeRemoteSlice()));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_ESTABLISHED), 0);
	EXPECT_EQ(ReceiveBytes(),
		  MakeTaggedFpdu(kReadResponse, MakeRemoteSlice()) + MakeUntaggedFpdu(kSend, 0, 1));
}

// RFC 6581, section 9.1.
constexpr uint16_t kNotNegotiated = 0x3fff;

TEST_F(Mpa, ReplyWithIrdOrd3fffKeepsLocalValues)
{
	rdmanic_qp_attr attr;

	ConnectToPeer(MakeParam(5, 3));
	raw.Send(MakeMpaReply(kCrc | kEnhanced, 2, EncodeIrdOrd(kNotNegotiated, kNotNegotiated)));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_ESTABLISHED), 0);
	rdmanic_qp_query(qp, &attr);
	EXPECT_EQ(attr.initiator_depth, 5);
	EXPECT_EQ(attr.responder_resources, 3);
}

TEST(MpaRequest, BoundaryIrdOrdValuesGetMatchingReply)
{
	const std::pair<Bytes, Bytes> cases[] = {
		{ EncodeIrdOrd(kNotNegotiated, 2), EncodeIrdOrd(2, kNotNegotiated) },
		{ EncodeIrdOrd(2, kNotNegotiated), EncodeIrdOrd(kNotNegotiated, 2) },
		{ EncodeIrdOrd(kNotNegotiated - 1, kNotNegotiated - 1), EncodeIrdOrd(3, 5) },
		{ EncodeIrdOrd(0, 0), EncodeIrdOrd(0, 0) },
		{ EncodeIrdOrd(kPeerToPeer, kRtrRead), EncodeIrdOrd(kPeerToPeer | 1, kRtrRead) },
	};
	const rdmanic_conn_param param = MakeParam(5, 3);

	for (const auto &[requested, expected] : cases) {
		IwarpFixture context;
		rdmanic_qp_attr attr;

		context.ConnectFromPeer(MakeMpaRequest(kEnhanced, 2, requested));
		CheckResult(rdmanic_accept(context.WaitForRequest(), context.qp, &param));
		EXPECT_EQ(context.ReceiveBytes(),
			  MakeMpaReply(kCrc | kEnhanced, 2, expected + ToBytes("hello")));
		rdmanic_qp_query(context.qp, &attr);
		EXPECT_LE(attr.initiator_depth, 5);
		EXPECT_LE(attr.responder_resources, 3);
	}
}

TEST_F(Mpa, MaximumLengthReadIsSegmented)
{
	void *memory = mmap(nullptr, UINT32_MAX, PROT_READ,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	rdmanic_mr *mr = nullptr;

	CheckResult(rdmanic_mr_reg(node.pd, memory, UINT32_MAX,
				   RDMANIC_ACCESS_REMOTE_READ | RDMANIC_ACCESS_ON_DEMAND, &mr));
	streams.window = 4096;
	EstablishConnection();
	raw.Send(MakeReadRequest(
		1, MakeRemoteSlice(),
		{ nullptr, reinterpret_cast<uintptr_t>(memory), UINT32_MAX, rdmanic_mr_key(mr) }));
	const Bytes expected = MakeTaggedFpdu(kReadResponse & ~kLast, MakeRemoteSlice(),
					      Bytes(streams.segment_size - 20));
	Bytes received = ReceiveBytes();

	received.resize(expected.size());
	EXPECT_EQ(received, expected);
	CheckResult(rdmanic_mr_dereg(mr));
	munmap(memory, UINT32_MAX);
}

TEST_F(Mpa, SendCompletesOnTcpAckAfterOneProbe)
{
	EstablishConnection();
	streams.delay_ns = 5 * kMs;
	const uint64_t start_ns = loop.GetTimeNs();

	EXPECT_EQ(qp.Execute(Send({})), RDMANIC_WC_OK);
	EXPECT_GE(loop.GetTimeNs() - start_ns, 5 * kMs);
	EXPECT_LT(loop.GetTimeNs() - start_ns, 7 * kMs);
	loop.RunFor(20 * kMs);
	EXPECT_EQ(ReceiveBytes(), MakeUntaggedFpdu(kSend, 0, 1) + MakeEmptyWrite());
}

TEST_F(Mpa, ActiveSideSendsFirstInRevision1)
{
	ConnectFromPeer(MakeMpaRequest(0, 1, ToBytes("data")));
	EXPECT_EQ(GetPeerPrivateData(WaitForRequest()), ToBytes("data"));
	CheckResult(rdmanic_accept(GetConn(), qp, nullptr));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_ESTABLISHED), 0);
	qp.Post(Send({}));
	EXPECT_EQ(ReceiveBytes(), MakeMpaReply(kCrc, 1));
	raw.Send(MakeEmptyWrite());
	EXPECT_EQ(ReceiveBytes(), MakeUntaggedFpdu(kSend, 0, 1));
}

TEST_F(Mpa, Revision1ReplyIsAccepted)
{
	ConnectToPeer();
	raw.Send(MakeMpaReply(kCrc, 1, ToBytes("data")));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_ESTABLISHED), 0);
	EXPECT_EQ(GetPeerPrivateData(GetConn()), ToBytes("data"));
	EXPECT_THAT(ReceiveBytes(), IsEmpty());
}

TEST(MpaOptions, RevisionIsConfigurableAndEitherSideEnablesCrc)
{
	for (const uint8_t crc_flag : { uint8_t{ 0 }, kCrc }) {
		IwarpFixture context(",mpa=1,crc=OFF");
		Bytes send = MakeUntaggedFpdu(kSend, 0, 1);

		EXPECT_EQ(context.ConnectToPeer(MakeParam(1, 1)),
			  MakeMpaRequest(kRequestExtensions, 1, ToBytes("hello")));
		context.raw.Send(MakeMpaReply(crc_flag, 1));
		context.qp.Post(Send({}));
		if (crc_flag == 0)
			std::fill(send.end() - 4, send.end(), 0);
		EXPECT_EQ(context.ReceiveBytes(), send);
	}
}

TEST(MpaOptions, FpduExceedsMssWithoutCrcIfNegotiated)
{
	for (const uint8_t long_fpdu_flag : { uint8_t{ 0 }, kLongFpdus }) {
		IwarpFixture context(",crc=off");

		EXPECT_EQ(context.ConnectToPeer().at(16),
			  kEnhanced | kLongFpdus | kRequestExtensions);
		context.raw.Send(MakeMpaReply(kEnhanced | long_fpdu_flag, 2, EncodeIrdOrd(1, 1)));
		context.qp.Post(Send(context.memory.GetPrefix(2000)));
		EXPECT_EQ(context.ReceiveBytes().size(), 2000U + (long_fpdu_flag != 0 ? 24 : 48));
	}
}

TEST_F(Mpa, AwaitListenerRetriesUntilListenerExists)
{
	rdmanic_conn_param param = MakeConnParam();

	param.await_listener = true;
	listener.Destroy();
	CheckResult(rdmanic_connect(qp.conn.emplace(node), qp, ToSockaddr(address), &param));
	loop.RunFor(400 * kMs);
	Conn late_listener(node);

	late_listener.Listen(GetPort(address));
	Conn(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)).Destroy();
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_REJECTED), ECONNRESET);
}

TEST_F(Mpa, ReopeningListenerKeepsPendingConnectionsFor500Ms)
{
	for (const uint64_t pause_ns : { 400 * kMs, 600 * kMs }) {
		RawStream first(streams);
		RawStream second(streams);
		std::optional<Conn> server(node);
		const sockaddr_storage server_address = server->Listen(0, RDMANIC_BIND_REOPENS);

		first.Connect(server_address);
		first.Send(MakeMpaRequest(0, 1));
		Conn(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST)).Destroy();
		server.reset();
		loop.RunFor(4 * kSecond);
		second.Connect(server_address);
		second.Send(MakeMpaRequest(0, 1));
		loop.RunFor(pause_ns);
		server.emplace(node).Listen(GetPort(server_address));
		loop.RunUntilIdle();
		EXPECT_EQ(second.Receive(), pause_ns < 500 * kMs);
		EXPECT_EQ(node.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST).has_value(),
			  pause_ns < 500 * kMs);
	}
}

TEST(MpaRequest, UnsupportedOrMalformedRequestIsRejected)
{
	for (const auto &[request, reply] :
	     { std::pair{ MakeMpaRequest(kMarkers, 1), MakeMpaReply(kCrc | kReject, 1) },
	       std::pair{ MakeMpaRequest(0, 3), MakeMpaReply(kCrc | kReject, 2) },
	       std::pair{ ToBytes("GET / HTTP/1.0\r\n"), Bytes{} },
	       std::pair{ MakeMpaRequest(kEnhanced, 2, { 1, 2, 3 }), Bytes{} },
	       std::pair{ MakeMpaRequest(0, 1, Bytes(513)), Bytes{} } }) {
		IwarpFixture context;

		context.ConnectFromPeer(request);
		EXPECT_EQ(context.ReceiveBytes(), reply);
		EXPECT_FALSE(context.is_stream_open);
		EXPECT_FALSE(context.node.PopEvent(RDMANIC_EVENT_CONNECT_REQUEST));
		EXPECT_EQ(context.node.GetCounter("cm_bad_requests"), 1U);
	}
}

TEST(MpaReply, EachInvalidReplyHasDistinctError)
{
	const std::tuple<Bytes, rdmanic_event_type, int, const char *> cases[] = {
		{ MakeMpaReply(kMarkers, 1), RDMANIC_EVENT_CONNECT_ERROR, EPROTONOSUPPORT,
		  "markers" },
		{ MakeMpaReply(0, 3), RDMANIC_EVENT_CONNECT_ERROR, EPROTONOSUPPORT, "revision" },
		{ ToBytes("SSH-2.0-"), RDMANIC_EVENT_CONNECT_ERROR, EPROTO,
		  "does not speak iWARP" },
		{ MakeMpaReply(kReject | kEnhanced, 2), RDMANIC_EVENT_REJECTED, ECONNRESET,
		  "rejected" },
		{ MakeMpaReply(kEnhanced, 2, EncodeIrdOrd(1, 129)), RDMANIC_EVENT_CONNECT_ERROR,
		  EPROTO, "depth" },
		{ MakeMpaReply(kEnhanced, 2, EncodeIrdOrd(kPeerToPeer, 0)),
		  RDMANIC_EVENT_CONNECT_ERROR, EPROTO, "ready message" },
		{ ToBytes("MPA ID R"), RDMANIC_EVENT_UNREACHABLE, ETIMEDOUT, "never answered" },
	};

	for (const auto &[reply, event, error, expected_message] : cases) {
		IwarpFixture context;

		context.ConnectToPeer();
		context.raw.Send(reply);
		EXPECT_EQ(context.WaitForEventError(event), error) << expected_message;
		EXPECT_THAT(context.GetConn().GetInfo().message, HasSubstr(expected_message));
		EXPECT_EQ(context.qp.GetState(), RDMANIC_QP_ERROR);
		context.ReceiveBytes();
		EXPECT_FALSE(context.is_stream_open);
	}
}

TEST_F(Mpa, ConnectToUnresponsiveHostTimesOut)
{
	const uint64_t start_ns = loop.GetTimeNs();

	streams.hosts.back().is_unresponsive = true;
	CheckResult(rdmanic_connect(qp.conn.emplace(node), qp, ToSockaddr(raw.Listen()), nullptr));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_UNREACHABLE), ETIMEDOUT);
	EXPECT_LT(loop.GetTimeNs() - start_ns, 6 * kSecond);
}

TEST_F(Mpa, IncompleteRequestTimesOut)
{
	ConnectFromPeer(ToBytes("MPA ID Req"));
	loop.RunFor(4 * kSecond);
	EXPECT_TRUE(raw.Receive());
	loop.RunFor(2 * kSecond);
	EXPECT_FALSE(raw.Receive());
	EXPECT_EQ(node.GetCounter("cm_bad_requests"), 1U);
}

TEST_F(Mpa, MissingRtrTimesOut)
{
	ConnectFromPeer(MakeMpaRequest(kEnhanced, 2, EncodeIrdOrd(kPeerToPeer, kRtrWrite)));
	CheckResult(rdmanic_accept(WaitForRequest(), qp, nullptr));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_CONNECT_ERROR), ETIMEDOUT);
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_ERROR);
}

TEST_F(Mpa, AcceptFailsAfterPeerCloses)
{
	ConnectFromPeer(MakeMpaRequest(0, 1));
	WaitForRequest();
	raw.Shutdown();
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_REJECTED), ETIMEDOUT);
	EXPECT_EQ(rdmanic_accept(GetConn(), qp, nullptr), -ETIMEDOUT);
}

TEST_F(Mpa, QpReachesRtsOnlyThroughConnect)
{
	qp.SetState(RDMANIC_QP_INIT);
	EXPECT_THROW(qp.SetState(RDMANIC_QP_RTR), std::runtime_error);
	EXPECT_EQ(rdmanic_connect(qp.conn.emplace(node), nullptr, ToSockaddr(address), nullptr),
		  -EINVAL);
}

} // namespace
