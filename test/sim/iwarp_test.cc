// SPDX-License-Identifier: BSD-3-Clause
// DDP and RDMAP on the stream simulator: encoding, partial transfers and protocol errors.
#include "sim/iwarp_test.h"

using namespace fixture;
using namespace fixture::iwarp;
using testing::HasSubstr;
using testing::IsEmpty;

namespace
{

struct Rdmap : testing::Test, IwarpFixture {
	Rdmap()
	{
		EstablishConnection();
	}
};

// Builds a Terminate message that includes `header_len` bytes of `terminated_header`: none, the DDP
// header, or a whole READ request.
Bytes MakeTerminate(uint16_t cause, const Bytes &terminated_header = {}, ptrdiff_t header_len = 0)
{
	const uint16_t flags = (header_len > 0 ? 0xc000 : 0) | (header_len > 20 ? 0x2000 : 0);

	return MakeUntaggedFpdu(
		kTerminate, 2, 1,
		EncodeBigEndian(cause, 2) + EncodeBigEndian(flags, 2) +
			Bytes(terminated_header.begin(), terminated_header.begin() + header_len));
}

TEST_F(Rdmap, RequestEncodingMatchesRfcs)
{
	const Slice payload = memory.GetPrefix(5).FillRandom(1);

	qp.Post(Send(payload));
	qp.Post(Write(payload, MakeRemoteSlice()));
	qp.Post(Send(payload).AddFlag(RDMANIC_WR_SOLICITED));
	qp.Post(Wr(RDMANIC_OP_SEND_INV, payload).SetInvalidateKey(77));
	qp.Post(Read(payload, MakeRemoteSlice(5)));
	qp.Post(Wr(RDMANIC_OP_SEND_INV, payload)
			.SetInvalidateKey(78)
			.AddFlag(RDMANIC_WR_SOLICITED));
	EXPECT_EQ(ReceiveBytes(),
		  MakeUntaggedFpdu(kSend, 0, 1, payload.CopyBytes()) +
			  MakeTaggedFpdu(kWrite, MakeRemoteSlice(), payload.CopyBytes()) +
			  MakeUntaggedFpdu(kSendSolicited, 0, 2, payload.CopyBytes()) +
			  MakeUntaggedFpdu(kSendInv, 0, 3, payload.CopyBytes(), 0, 77) +
			  MakeReadRequest(1, payload, MakeRemoteSlice(5)) +
			  MakeUntaggedFpdu(kSendSolicitedInv, 0, 4, payload.CopyBytes(), 0, 78));
}

TEST_F(Rdmap, FpdusEndAtTcpSegmentBoundaries)
{
	const Slice message = memory.GetPrefix(1500).FillRandom(2);
	const uint32_t first = streams.segment_size - 24;
	const uint32_t second = streams.segment_size - (24 + message.length - first) - 20;
	Slice remote_tail = MakeRemoteSlice();

	remote_tail.addr += second;
	qp.Post(Send(message));
	qp.Post(Write(message, MakeRemoteSlice()));
	EXPECT_EQ(
		ReceiveBytes(),
		MakeUntaggedFpdu(kSend & ~kLast, 0, 1, message.GetPrefix(first).CopyBytes()) +
			MakeUntaggedFpdu(kSend, 0, 1, message.GetSuffix(first).CopyBytes(), first) +
			MakeTaggedFpdu(kWrite & ~kLast, MakeRemoteSlice(),
				       message.GetPrefix(second).CopyBytes()) +
			MakeTaggedFpdu(kWrite, remote_tail, message.GetSuffix(second).CopyBytes()));
}

TEST_F(Rdmap, FpduFitsMssAndNeverStartsInLastWordOfSegment)
{
	Random random(5);

	for (int batch = 0; batch < 100; batch++) {
		for (int i = 0; i < 32; i++) {
			const Slice payload =
				memory.GetPrefix(9 + random.DrawBelow(i % 4 == 0 ? 4000 : 200));

			qp.Post(random.DrawBool(0.5)
					? Send(payload).SetUnsignaled()
					: Write(payload, MakeRemoteSlice()).SetUnsignaled());
		}
		const Bytes bytes = ReceiveBytes();

		ASSERT_GT(bytes.size(), streams.segment_size);
		for (size_t offset = 0, len = 0; offset < bytes.size(); offset += len) {
			len = ((bytes.at(offset) << 8 | bytes.at(offset + 1)) + 9UL) / 4 * 4;
			ASSERT_LE(len, streams.segment_size);
			ASSERT_NE(offset % streams.segment_size, streams.segment_size - 4);
		}
	}
}

TEST_F(Rdmap, MaximumLengthFpduIsAccepted)
{
	const Buffer large(node, 65535 - 14);
	const Bytes payload(large.length, 7);

	raw.Send(MakeTaggedFpdu(kWrite, large, payload) +
		 MakeReadRequest(1, MakeRemoteSlice(), MakeRemoteSlice()));
	EXPECT_EQ(ReceiveBytes(), MakeTaggedFpdu(kReadResponse, MakeRemoteSlice()));
	EXPECT_EQ(large.CopyBytes(), payload);
}

TEST_F(Rdmap, SendWithoutReceiveStallsStreamUntilOneIsPosted)
{
	raw.Send(MakeUntaggedFpdu(kSend, 0, 1, ToBytes("a")) +
		 MakeTaggedFpdu(kWrite, memory.GetSuffix(8), ToBytes("b")));
	loop.RunFor(900 * kMs);
	EXPECT_TRUE(memory.IsPoisoned());
	qp.PostRecv(memory.GetPrefix(8));
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().length, 1U);
	EXPECT_EQ(memory.data[8], 'b');
	loop.RunFor(2 * kSecond);
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_RTS);
}

TEST_F(Rdmap, EarlierReadResponsesPrecedeTerminate)
{
	const Bytes invalid_read = MakeReadRequest(2, MakeRemoteSlice(), memory.WithKey(5));

	raw.Send(MakeReadRequest(1, MakeRemoteSlice(), memory.GetPrefix(3)) + invalid_read +
		 MakeTaggedFpdu(kWrite, memory, ToBytes("x")));
	EXPECT_EQ(ReceiveBytes(), MakeTaggedFpdu(kReadResponse, MakeRemoteSlice(),
						 memory.GetPrefix(3).CopyBytes()) +
					  MakeTerminate(0x0100, invalid_read, 48));
	EXPECT_TRUE(memory.IsPoisoned());
}

TEST_F(Rdmap, TerminateFailsReadInTerminatedHeader)
{
	qp.Post(Read(memory.GetPrefix(4), MakeRemoteSlice(4)));
	qp.Post(Read(memory.GetPrefix(4), MakeRemoteSlice(4)));
	raw.Send(MakeTerminate(0x0101, ReceiveBytes(), 48));
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_DISCONNECTED), EACCES);
	EXPECT_THAT(GetConn().GetInfo().message,
		    HasSubstr("we sent a READ or atomic beyond the bounds"));
	EXPECT_THAT(ReceiveBytes(), IsEmpty());
}

TEST_F(Rdmap, UnsupportedOpcodeFailsAndSendsTerminate)
{
	EXPECT_EQ(qp.Execute(Wr(RDMANIC_OP_TSO, memory)), RDMANIC_WC_LOCAL_OPERATION);
	EXPECT_EQ(ReceiveBytes(), MakeTerminate(0x0000));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_DISCONNECTED), ECONNABORTED);
}

TEST_F(Rdmap, AtomicRequestsMatchRfc7306AndShareOrdWithReads)
{
	const Slice word = MakeRemoteSlice(8);

	qp.Post(Read(memory.GetRange(16, 1), MakeRemoteSlice(1)));
	qp.Post(FetchAdd(memory.GetPrefix(8), word, 5));
	qp.Post(CmpSwap(memory.GetRange(8, 8), word, 6, 7));
	EXPECT_EQ(ReceiveBytes(),
		  MakeReadRequest(1, memory.GetRange(16, 1), MakeRemoteSlice(1)) +
			  MakeAtomicRequest(2, kFetchAddCode, 1, word, { 5, 0, 0, UINT64_MAX }));
	raw.Send(MakeTaggedFpdu(kReadResponse, memory.GetRange(16, 1), { 9 }) +
		 MakeAtomicResponse(1, 1, 0x0102030405060708));
	EXPECT_EQ(ReceiveBytes(),
		  MakeAtomicRequest(3, kCmpSwapCode, 2, word, { 7, UINT64_MAX, 6, UINT64_MAX }));
	EXPECT_EQ(rdmanic_cq_waiting(qp.send_cq), 2U);
	EXPECT_EQ(memory.GetWord(), 0x0102030405060708U);

	const Bytes wrong_id = MakeAtomicResponse(2, 1, 0);

	raw.Send(wrong_id);
	EXPECT_EQ(ReceiveBytes(), MakeTerminate(0x02ff, wrong_id, 20));
}

TEST_F(Rdmap, MaskedAtomicsFollowRfc7306)
{
	memory.GetWord() = 0x80ff'00ff'ffff'ffff;
	raw.Send(MakeAtomicRequest(1, kFetchAddCode, 70, memory,
				   { 0x8001'0001'0000'0001, 0x8000'8000'8000'0000 }) +
		 MakeAtomicRequest(
			 2, kCmpSwapCode, 71, memory,
			 { 0x1234, 0xff00, 0x0100'ffff'ffff'ffff, 0xffff'0000'0000'0000 }));
	EXPECT_EQ(ReceiveBytes(), MakeAtomicResponse(1, 70, 0x80ff'00ff'ffff'ffff) +
					  MakeAtomicResponse(2, 71, 0x0100'0100'0000'0000));
	raw.Send(MakeAtomicRequest(3, kCmpSwapCode, 72, memory, { 0, UINT64_MAX, 0, 0x200 }));
	EXPECT_EQ(ReceiveBytes(), MakeAtomicResponse(3, 72, 0x0100'0100'0000'1200));
	EXPECT_EQ(memory.GetWord(), 0x0100'0100'0000'1200U);
}

TEST_F(Rdmap, ImmediateDataCompletesReceiveWithLengthOfWrite)
{
	qp.PostRecv({});
	qp.PostRecv({});
	raw.Send(MakeTaggedFpdu(kWrite & ~kLast, memory, ToBytes("abc")) +
		 MakeTaggedFpdu(kWrite, memory.GetSuffix(3), ToBytes("de")) +
		 MakeUntaggedFpdu(kImmediateSolicited, 0, 1, ToBytes("12345678")) +
		 MakeUntaggedFpdu(kImmediate, 0, 2, Bytes(8)));
	const rdmanic_wc wc = qp.recv_cq.WaitForCompletion();

	EXPECT_EQ(wc.op, RDMANIC_OP_RECV_WRITE_IMM);
	EXPECT_EQ(wc.flags, RDMANIC_WC_WITH_IMM | RDMANIC_WC_SOLICITED);
	EXPECT_EQ(wc.length, 5U);
	EXPECT_EQ(memcmp(&wc.imm, "1234", 4), 0);
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().length, 0U);
}

TEST_F(Rdmap, FirstImmediateCompletesOnlyWhenPeerHasAcceptedIt)
{
	const Slice payload = memory.GetPrefix(5).FillRandom(1);
	const Slice empty_slice = { nullptr, 0, 0, 1 };
	const Bytes write = MakeTaggedFpdu(kWrite, MakeRemoteSlice(), payload.CopyBytes());
	const Bytes data = { 1, 2, 3, 4, 0, 0, 0, 0 };
	const Wr wr = Write(payload, MakeRemoteSlice()).SetImm(htobe32(0x01020304));

	qp.Post(wr);
	qp.Post(Wr(wr).AddFlag(RDMANIC_WR_SOLICITED));
	EXPECT_EQ(ReceiveBytes(), write + MakeUntaggedFpdu(kImmediate, 0, 1, data) +
					  MakeReadRequest(1, empty_slice, empty_slice) + write +
					  MakeUntaggedFpdu(kImmediateSolicited, 0, 2, data));
	EXPECT_TRUE(qp.send_cq.StaysEmpty());
	raw.Send(MakeTaggedFpdu(kReadResponse, empty_slice));
	for (int i = 0; i < 2; i++)
		EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(qp.Execute(wr), RDMANIC_WC_OK);
}

// The mock peer acts as siw does: it echoes the request's flags, and rejects the new opcodes,
// in the standard encoding or in siw's.
TEST(RdmapFault, RequestThatPeerLacksFailsWithItsCause)
{
	for (int index = 0; index < 8; index++) {
		IwarpFixture context;
		const Slice word = context.memory.GetPrefix(8);
		const std::pair<Wr, const char *> cases[] = {
			{ Write(word, MakeRemoteSlice()).SetImm(1),
			  "does not support immediate data or atomics" },
			{ FetchAdd(word, MakeRemoteSlice(), 1),
			  "does not support immediate data or atomics" },
			{ Send(word).SetImm(1), "does not support SEND with immediate" },
			{ AtomicWrite(MakeRemoteSlice(), 1), "does not support atomic write" },
		};

		context.EstablishConnection(kRequestExtensions);
		context.qp.Post(cases[index / 2].first);
		if (context.ReceiveBytes() != MakeTerminate(0x0000))
			context.raw.Send(MakeTerminate(index % 2 == 0 ? 0x0206 : 0x2006));
		EXPECT_EQ(context.qp.send_cq.WaitForCompletion().status,
			  RDMANIC_WC_REMOTE_INVALID_REQUEST);
		EXPECT_EQ(context.WaitForEventError(RDMANIC_EVENT_DISCONNECTED), EOPNOTSUPP);
		EXPECT_THAT(context.GetConn().GetInfo().message,
			    HasSubstr(cases[index / 2].second));
	}
}

TEST(RdmapExtensions, EncodeSendWithImmediateAndAtomicWrite)
{
	IwarpFixture context;

	context.EstablishConnection(kReplyExtensions);
	context.qp.Post(Send({}).SetImm(htobe32(77)).SetUnsignaled());
	context.qp.Post(AtomicWrite(MakeRemoteSlice(), 5));
	EXPECT_EQ(context.ReceiveBytes(),
		  MakeUntaggedFpdu(kSendWithImmediate, 0, 1, {}, 0, 77) +
			  MakeAtomicRequest(1, kAtomicWriteCode, 1, MakeRemoteSlice(),
					    { 5, UINT64_MAX, 0, UINT64_MAX }));
}

TEST_F(Rdmap, EofInsideFpduIsAnError)
{
	raw.Send({ 0, 18, 0x41 });
	raw.Shutdown();
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_DISCONNECTED), ECONNRESET);
}

// A second connection on the same lane, which an error on the first must not affect.
struct UnrelatedConnection {
	explicit UnrelatedConnection(IwarpFixture &context)
	    : remote_node(context.loop, context.streams.AddHost().spec), local_qp(context.node),
	      remote_qp(remote_node)
	{
		Connect(remote_qp, local_qp);
	}

	bool DeliversMessage()
	{
		local_qp.PostRecv({});
		remote_qp.Post(Send({}));
		return local_qp.recv_cq.WaitForCompletion().status == RDMANIC_WC_OK;
	}

	Node remote_node;
	Qp local_qp;
	Qp remote_qp;
};

TEST(RdmapExtensions, OffLeavesOnlyStandardOperations)
{
	IwarpFixture context(",extensions=off");
	UnrelatedConnection other(context);

	EXPECT_EQ(context.ConnectToPeer().at(16), kCrc | kEnhanced);
	other.local_qp.PostRecv({});
	EXPECT_EQ(other.remote_qp.Execute(Write({}, {}).SetImm(3)), RDMANIC_WC_OK);
	EXPECT_EQ(other.local_qp.recv_cq.WaitForCompletion().imm, 3U);
	EXPECT_EQ(other.remote_qp.Execute(Send({}).SetImm(3)), RDMANIC_WC_REMOTE_INVALID_REQUEST);
}

TEST(RdmapFault, TcpResetClosesOnlyItsConnection)
{
	IwarpFixture context;
	UnrelatedConnection unrelated(context);

	context.EstablishConnection();
	context.qp.PostRecv(context.memory);
	context.streams.last_connection.lock()->reset = true;
	EXPECT_EQ(context.WaitForEventError(RDMANIC_EVENT_DISCONNECTED), ECONNRESET);
	EXPECT_EQ(context.qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
	EXPECT_TRUE(unrelated.DeliversMessage());
}

// Buffers with remote access, without remote access, and in another PD.
struct Targets {
	Slice accessible;
	Slice local_only;
	Slice foreign_pd;
};

struct Fault {
	const char *name;
	Bytes (*fpdu)(const Targets &);
	uint16_t cause;
	ptrdiff_t header_len;
	int error;
};

Bytes FlipBit(Bytes bytes, size_t offset)
{
	bytes.at(offset) ^= 1;
	return bytes;
}

#define FPDU(expression) []([[maybe_unused]] const Targets &targets) { return expression; }

const Fault kFaults[] = {
	{ "BadCrc", FPDU(FlipBit(MakeTaggedFpdu(kWrite, targets.accessible, ToBytes("x")), 16)),
	  0x2002, 0, EBADMSG },
	{ "WriteKey",
	  FPDU(MakeTaggedFpdu(kWrite, targets.accessible.WithKey(targets.accessible.key ^ 1),
			      ToBytes("x"))),
	  0x1100, 16, EACCES },
	{ "WriteBounds",
	  FPDU(MakeTaggedFpdu(kWrite, targets.accessible.GetSuffix(targets.accessible.length - 1),
			      ToBytes("xy"))),
	  0x1101, 16, EACCES },
	{ "WritePd", FPDU(MakeTaggedFpdu(kWrite, targets.foreign_pd, ToBytes("x"))), 0x1102, 16,
	  EACCES },
	{ "WriteAccess", FPDU(MakeTaggedFpdu(kWrite, targets.local_only, ToBytes("x"))), 0x0102, 16,
	  EACCES },
	{ "ReadKey", FPDU(MakeReadRequest(1, MakeRemoteSlice(), targets.accessible.WithKey(0))),
	  0x0100, 48, EACCES },
	{ "ReadBounds",
	  FPDU(MakeReadRequest(
		  1, MakeRemoteSlice(),
		  Slice{ nullptr, targets.accessible.addr - 1, 2, targets.accessible.key })),
	  0x0101, 48, EACCES },
	{ "ReadPd", FPDU(MakeReadRequest(1, MakeRemoteSlice(), targets.foreign_pd)), 0x0103, 48,
	  EACCES },
	{ "ReadAccess", FPDU(MakeReadRequest(1, MakeRemoteSlice(), targets.local_only)), 0x0102, 48,
	  EACCES },
	{ "ReadMsn", FPDU(MakeReadRequest(2, MakeRemoteSlice(), targets.accessible)), 0x1203, 48,
	  EPROTO },
	{ "ShortRead", FPDU(MakeUntaggedFpdu(kRead, 1, 1, Bytes(27))), 0x02ff, 20, EPROTO },
	{ "AtomicKey", FPDU(MakeAtomicRequest(1, kFetchAddCode, 0, targets.accessible.WithKey(0))),
	  0x0100, 20, EACCES },
	{ "AtomicAccess", FPDU(MakeAtomicRequest(1, kCmpSwapCode, 0, targets.local_only)), 0x0102,
	  20, EACCES },
	{ "AtomicAlignment",
	  FPDU(MakeAtomicRequest(1, kFetchAddCode, 0, targets.accessible.GetSuffix(4), { 1 })),
	  0x0207, 20, EPROTO },
	{ "AtomicWriteWithoutExtensions",
	  FPDU(MakeAtomicRequest(1, kAtomicWriteCode, 0, targets.accessible)), 0x0206, 20, EPROTO },
	{ "ShortAtomic", FPDU(MakeUntaggedFpdu(kAtomicRequest, 1, 1, Bytes(48))), 0x02ff, 20,
	  EPROTO },
	{ "UnsolicitedAtomicResponse", FPDU(MakeAtomicResponse(1, 1, 0)), 0x0206, 20, EPROTO },
	{ "ShortImmediate", FPDU(MakeUntaggedFpdu(kImmediate, 0, 2, Bytes(4))), 0x02ff, 20,
	  EPROTO },
	{ "ImmediateWithoutReceive", FPDU(MakeUntaggedFpdu(kImmediate, 0, 2, Bytes(8))), 0x1202, 20,
	  ENOBUFS },
	{ "SendMsn", FPDU(MakeUntaggedFpdu(kSend, 0, 3)), 0x1203, 20, EPROTO },
	{ "SendQueue", FPDU(MakeUntaggedFpdu(kSend, 1, 2)), 0x1201, 20, EPROTO },
	{ "SendOffset", FPDU(MakeUntaggedFpdu(kSend, 0, 2, {}, 4)), 0x1204, 20, EPROTO },
	{ "NoReceive", FPDU(MakeUntaggedFpdu(kSend, 0, 2)), 0x1202, 20, ENOBUFS },
	{ "UnsolicitedReadResponse",
	  FPDU(MakeTaggedFpdu(kReadResponse, targets.accessible, ToBytes("x"))), 0x0206, 16,
	  EPROTO },
	{ "Opcode", FPDU(MakeUntaggedFpdu(0x414c, 0, 2)), 0x0206, 20, EPROTO },
	{ "TaggedSend", FPDU(MakeTaggedFpdu(kSend | 0x8000, targets.accessible)), 0x0206, 16,
	  EPROTO },
	{ "DdpVersion", FPDU(MakeUntaggedFpdu(kSend ^ 0x0300, 0, 2)), 0x1206, 20, EPROTO },
	{ "RdmapVersion", FPDU(MakeUntaggedFpdu(kSend ^ 0x00c0, 0, 2)), 0x0205, 20, EPROTO },
	{ "ShortHeader", FPDU(MakeFpdu({ 0x41, 0x43, 0 })), 0x02ff, 0, EPROTO },
};

struct EachFault : testing::TestWithParam<Fault>, IwarpFixture {
};

TEST_P(EachFault, TerminatesOnlyItsConnectionAndReportsCause)
{
	UnrelatedConnection unrelated(*this);
	Node sibling(loop, node);
	const Buffer local_only(node, 8, RDMANIC_ACCESS_LOCAL_WRITE);
	const Buffer foreign_pd(sibling, 8);
	const Bytes fpdu = GetParam().fpdu({ memory, local_only, foreign_pd });

	EstablishConnection();
	qp.PostRecv({});
	raw.Send(MakeUntaggedFpdu(kSend, 0, 1) + fpdu +
		 MakeTaggedFpdu(kWrite, memory, ToBytes("late")));
	EXPECT_EQ(WaitForEventError(RDMANIC_EVENT_DISCONNECTED), GetParam().error);
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(qp.GetState(), RDMANIC_QP_ERROR);
	EXPECT_EQ(ReceiveBytes(), MakeTerminate(GetParam().cause, fpdu, GetParam().header_len));
	EXPECT_FALSE(is_stream_open);
	EXPECT_TRUE(memory.IsPoisoned() && local_only.IsPoisoned() && foreign_pd.IsPoisoned());
	EXPECT_TRUE(unrelated.DeliversMessage());
}

INSTANTIATE_TEST_SUITE_P(Rdmap, EachFault, testing::ValuesIn(kFaults),
			 [](const auto &info) { return info.param.name; });

TEST_F(Rdmap, SendLongerThanReceiveFailsWithLengthError)
{
	const Bytes send = MakeUntaggedFpdu(kSend, 0, 1, ToBytes("abc"));

	qp.PostRecv(memory.GetPrefix(2));
	raw.Send(send);
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_LENGTH);
	EXPECT_EQ(ReceiveBytes(), MakeTerminate(0x1205, send, 20));
}

TEST_F(Rdmap, SendWithInvalidateOfMrKeyTerminates)
{
	const Bytes send = MakeUntaggedFpdu(kSendInv, 0, 1, {}, 0, memory.key);

	qp.PostRecv(memory);
	raw.Send(send);
	EXPECT_EQ(ReceiveBytes(), MakeTerminate(0x0109, send, 20));
	EXPECT_EQ(qp.recv_cq.WaitForCompletion().status, RDMANIC_WC_FLUSHED);
}

TEST_F(Rdmap, ReadsExceedingIrdTerminate)
{
	const Bytes third = MakeReadRequest(3, MakeRemoteSlice(), MakeRemoteSlice());

	raw.Send(MakeReadRequest(1, MakeRemoteSlice(), MakeRemoteSlice()) +
		 MakeReadRequest(2, MakeRemoteSlice(), MakeRemoteSlice()) + third);
	EXPECT_EQ(ReceiveBytes(), MakeTaggedFpdu(kReadResponse, MakeRemoteSlice()) +
					  MakeTaggedFpdu(kReadResponse, MakeRemoteSlice()) +
					  MakeTerminate(0x1202, third, 48));
}

TEST(RdmapFault, ReadResponseMustMatchSinkBuffer)
{
	for (int index = 0; index < 4; index++) {
		IwarpFixture context;
		const Slice sink = context.memory.GetRange(8, 2);
		const Bytes responses[] = {
			MakeTaggedFpdu(kReadResponse, sink.WithKey(1), ToBytes("ab")),
			MakeTaggedFpdu(kReadResponse, context.memory, ToBytes("ab")),
			MakeTaggedFpdu(kReadResponse, sink, ToBytes("abc")),
			MakeTaggedFpdu(kReadResponse, sink, ToBytes("a"))
		};

		context.EstablishConnection();
		context.qp.Post(Read(sink, MakeRemoteSlice(2)));
		context.ReceiveBytes();
		context.raw.Send(responses[index]);
		EXPECT_EQ(context.ReceiveBytes(),
			  MakeTerminate(index == 0 ? 0x1100 : 0x1101, responses[index], 16));
		EXPECT_NE(context.qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_TRUE(context.memory.IsPoisoned());
	}
}

// Two devices that connect, execute every operation in both directions, and disconnect.
class Session
{
public:
	explicit Session(const std::string &options)
	    : a_(loop_, streams.AddHost().spec + options),
	      b_(loop_, streams.AddHost().spec + options)
	{
		streams.segment_size = 128;
	}

	// Returns everything that the applications can observe: completions and buffer contents.
	Bytes RunWorkload(uint32_t max_length)
	{
		Qp qa(a_);
		Qp qb(b_);
		const Buffer local_buffer(a_, 6UL * max_length);
		const Buffer remote_buffer(b_, 6UL * max_length);
		Bytes observed;

		local_buffer.FillRandom(1);
		remote_buffer.FillRandom(2);
		Connect(qa, qb);
		for (const auto &[from, to, local, remote] :
		     { std::tie(qa, qb, local_buffer, remote_buffer),
		       std::tie(qb, qa, remote_buffer, local_buffer) }) {
			to.PostRecv(remote.GetRange(max_length, max_length));
			to.PostRecv({});
			from.Post(Send(local.GetPrefix(max_length - 1)));
			from.Post(Write(local.GetPrefix(max_length),
					remote.GetRange(2UL * max_length, max_length)));
			from.Post(Read(local.GetRange(3UL * max_length, max_length - 2),
				       remote.GetRange(1, max_length - 2)));
			from.Post(Send({}).AddFlag(RDMANIC_WR_SOLICITED));
		}
		for (Cq *cq : { &qa.send_cq, &qa.send_cq, &qb.send_cq, &qb.send_cq, &qa.recv_cq,
				&qb.recv_cq }) {
			for (const rdmanic_wc &wc :
			     { cq->WaitForCompletion(), cq->WaitForCompletion() })
				observed = observed + Bytes{ wc.status, wc.op, wc.flags } +
					   EncodeBigEndian(wc.length, 4);
		}
		EXPECT_TRUE(remote_buffer.GetRange(2UL * max_length, max_length)
				    .HasSameBytes(local_buffer.GetPrefix(max_length)));
		qa.conn.reset();
		qb.WaitForState(RDMANIC_QP_ERROR);
		return observed + local_buffer.CopyBytes() + remote_buffer.CopyBytes();
	}

private:
	Network clock_;
	EventLoop loop_{ &clock_ };

public:
	StreamNetwork streams{ clock_ };

private:
	Node a_;
	Node b_;
};

TEST(PartialTransfer, SplitAtAnyOffsetGivesSameResult)
{
	for (const char *options : { "", ",extensions=off", ",mpa=1", ",mpa=1,crc=off" }) {
		Session session(options);
		StreamNetwork &streams = session.streams;
		std::shared_ptr<Connection> baseline;

		streams.on_connection = [&](Connection &) {
			baseline = streams.last_connection.lock();
		};
		const Bytes expected = session.RunWorkload(150);

		ASSERT_GT(baseline->server_to_client.written, 500U);
		for (const bool is_reply : { false, true }) {
			const auto get_pipe = [is_reply](Connection &connection) -> Pipe & {
				return is_reply ? connection.server_to_client
						: connection.client_to_server;
			};

			for (uint64_t split_offset = 1; split_offset < get_pipe(*baseline).written;
			     split_offset++) {
				streams.on_connection = [&](Connection &connection) {
					get_pipe(connection).split_offset = split_offset;
				};
				ASSERT_EQ(session.RunWorkload(150), expected)
					<< options << " at " << split_offset;
			}
		}
		streams.on_connection = nullptr;
		streams.max_chunk_size = 1;
		EXPECT_EQ(session.RunWorkload(150), expected) << options << " byte by byte";
	}
}

// Without CRCs, long payloads are sent zero-copy from the application's buffer.
TEST(PartialTransfer, RandomSplitsOfLongMessagesGiveSameResult)
{
	for (const char *options : { "", ",extensions=off", ",crc=off" }) {
		Session session(options);
		const Bytes expected = session.RunWorkload(400000);

		for (const size_t piece_max : { 700, 5000, 70000, 300000 }) {
			session.streams.max_chunk_size = piece_max;
			session.streams.window = 2 * piece_max;
			EXPECT_TRUE(session.RunWorkload(400000) == expected)
				<< options << piece_max;
		}
	}
}

TEST(Crc, CorruptedFpduIsNotPlaced)
{
	constexpr uint64_t kSetupLen = 24 + 20;
	constexpr uint64_t kWriteLen = 16 + 8 + 4;

	for (uint64_t offset = kSetupLen; offset < kSetupLen + kWriteLen; offset++) {
		IwarpFixture context;
		UnrelatedConnection unrelated(context);
		const Buffer source(unrelated.remote_node, 512);

		context.streams.last_connection.lock()->client_to_server.corrupt_offset = offset;
		unrelated.remote_qp.Post(
			Write(source.FillRandom(offset).GetPrefix(7), context.memory));
		unrelated.remote_qp.Post(Write(source, context.memory));
		unrelated.local_qp.WaitForState(RDMANIC_QP_ERROR);
		EXPECT_EQ(context.node.GetCounter("bad_fpdu_crcs"), 1U) << offset;
		EXPECT_TRUE(context.memory.IsPoisoned()) << offset;
	}
}

} // namespace
