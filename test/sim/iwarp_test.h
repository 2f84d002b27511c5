// SPDX-License-Identifier: BSD-3-Clause
// A device on the stream simulator, and a mock peer whose bytes the test encodes. This shares no
// code with lib/wire, so that an error there is not mirrored in the tests.
#pragma once

#include <gmock/gmock.h>

#include "support/queues.h"
#include "support/stream_network.h"

namespace fixture::iwarp
{

// The flags that follow the key in an MPA request or reply.
constexpr uint8_t kMarkers = 0x80;
constexpr uint8_t kCrc = 0x40;
constexpr uint8_t kReject = 0x20;
constexpr uint8_t kEnhanced = 0x10;
constexpr uint8_t kLongFpdus = 0x08;
constexpr uint8_t kRequestExtensions = 0x02;
constexpr uint8_t kReplyExtensions = 0x01;

// The control flags in the high bits of the IRD and ORD fields.
constexpr uint16_t kPeerToPeer = 0x8000;
constexpr uint16_t kRtrWrite = 0x8000;
constexpr uint16_t kRtrRead = 0x4000;

// The DDP and RDMAP control bytes of the last segment of a message.
constexpr uint16_t kLast = 0x4000;
constexpr uint16_t kWrite = 0xc140;
constexpr uint16_t kRead = 0x4141;
constexpr uint16_t kReadResponse = 0xc142;
constexpr uint16_t kSend = 0x4143;
constexpr uint16_t kSendInv = 0x4144;
constexpr uint16_t kSendSolicited = 0x4145;
constexpr uint16_t kSendSolicitedInv = 0x4146;
constexpr uint16_t kTerminate = 0x4147;
constexpr uint16_t kImmediate = 0x4148;
constexpr uint16_t kImmediateSolicited = 0x4149;
constexpr uint16_t kAtomicRequest = 0x414a;
constexpr uint16_t kAtomicResponse = 0x414b;
constexpr uint16_t kSendWithImmediate = 0x4153; // an extension of rdmanic

inline Bytes operator+(Bytes left, const Bytes &right)
{
	left.append_range(right);
	return left;
}

inline Bytes EncodeBigEndian(uint64_t value, int len)
{
	Bytes bytes;

	while (len-- > 0)
		bytes.push_back(value >> 8 * len);
	return bytes;
}

inline Bytes ToBytes(const std::string &text)
{
	return { text.begin(), text.end() };
}

inline Bytes MakeMpaRequest(uint8_t flags, uint8_t revision, const Bytes &data = {})
{
	return ToBytes("MPA ID Req Frame") + Bytes{ flags, revision } +
	       EncodeBigEndian(data.size(), 2) + data;
}

inline Bytes MakeMpaReply(uint8_t flags, uint8_t revision, const Bytes &data = {})
{
	return ToBytes("MPA ID Rep Frame") + Bytes{ flags, revision } +
	       EncodeBigEndian(data.size(), 2) + data;
}

inline Bytes EncodeIrdOrd(uint16_t ird, uint16_t ord)
{
	return EncodeBigEndian(ird, 2) + EncodeBigEndian(ord, 2);
}

inline Bytes MakeFpdu(const Bytes &segment)
{
	Bytes fpdu = EncodeBigEndian(segment.size(), 2) + segment;
	uint32_t crc = UINT32_MAX;

	fpdu.resize((fpdu.size() + 3) / 4 * 4);
	for (const uint8_t byte : fpdu) {
		crc ^= byte;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
	}
	for (int shift = 0; shift < 32; shift += 8)
		fpdu.push_back(~crc >> shift);
	return fpdu;
}

inline Bytes MakeTaggedFpdu(uint16_t control, const Slice &target, const Bytes &payload = {})
{
	return MakeFpdu(EncodeBigEndian(control, 2) + EncodeBigEndian(target.key, 4) +
			EncodeBigEndian(target.addr, 8) + payload);
}

inline Bytes MakeUntaggedFpdu(uint16_t control, uint32_t queue, uint32_t msn,
			      const Bytes &payload = {}, uint32_t offset = 0, uint32_t key = 0)
{
	return MakeFpdu(EncodeBigEndian(control, 2) + EncodeBigEndian(key, 4) +
			EncodeBigEndian(queue, 4) + EncodeBigEndian(msn, 4) +
			EncodeBigEndian(offset, 4) + payload);
}

inline Bytes MakeReadRequest(uint32_t msn, const Slice &sink, const Slice &source)
{
	return MakeUntaggedFpdu(kRead, 1, msn,
				EncodeBigEndian(sink.key, 4) + EncodeBigEndian(sink.addr, 8) +
					EncodeBigEndian(source.length, 4) +
					EncodeBigEndian(source.key, 4) +
					EncodeBigEndian(source.addr, 8));
}

constexpr uint32_t kFetchAddCode = 0;
constexpr uint32_t kCmpSwapCode = 2;
constexpr uint32_t kAtomicWriteCode = 15; // an extension of rdmanic

// RFC 7306, figure 4. `operands` are the Add or Swap Data and Mask, and the Compare Data and Mask.
inline Bytes MakeAtomicRequest(uint32_t msn, uint32_t code, uint32_t id, const Slice &target,
			       const std::array<uint64_t, 4> &operands = {})
{
	Bytes header = EncodeBigEndian(code, 4) + EncodeBigEndian(id, 4) +
		       EncodeBigEndian(target.key, 4) + EncodeBigEndian(target.addr, 8);

	for (const uint64_t operand : operands)
		header = header + EncodeBigEndian(operand, 8);
	return MakeUntaggedFpdu(kAtomicRequest, 1, msn, header);
}

inline Bytes MakeAtomicResponse(uint32_t msn, uint32_t id, uint64_t value)
{
	return MakeUntaggedFpdu(kAtomicResponse, 3, msn,
				EncodeBigEndian(id, 4) + EncodeBigEndian(value, 8));
}

// Returns an arbitrary buffer of the mock peer.
inline Slice MakeRemoteSlice(uint32_t length = 0)
{
	return { nullptr, 0x1122334455667788, length, 0xabcdef01 };
}

inline Bytes MakeEmptyWrite()
{
	return MakeTaggedFpdu(kWrite, { nullptr, 0, 0, 1 });
}

struct IwarpFixture {
	explicit IwarpFixture(const std::string &options = "")
	    : node(loop, streams.AddHost().spec + options)
	{
	}

	// Runs the event loop for 200 us, and returns the bytes that the mock peer has received
	// since the last call.
	Bytes ReceiveBytes()
	{
		loop.RunFor(200 * kUs);
		is_stream_open = raw.Receive();
		return std::exchange(raw.received, {});
	}

	// Connects the mock peer to `listener`, and sends `request`.
	void ConnectFromPeer(const Bytes &request)
	{
		raw.Connect(address);
		raw.Send(request);
	}

	Conn &WaitForRequest()
	{
		return qp.conn.emplace(node, node.WaitForEvent(RDMANIC_EVENT_CONNECT_REQUEST));
	}

	// Connects the device to the mock peer. Returns the device's MPA request.
	Bytes ConnectToPeer(const rdmanic_conn_param &param = MakeConnParam())
	{
		CheckResult(rdmanic_connect(qp.conn.emplace(node), qp, ToSockaddr(raw.Listen()),
					    &param));
		loop.WaitUntil([this] { return raw.Accept(); }, "the TCP connection");
		return ReceiveBytes();
	}

	// Establishes a connection with CRCs, an IRD and ORD of 2, and FPDUs of at most one
	// segment.
	void EstablishConnection(uint8_t extra_flags = 0)
	{
		ConnectToPeer();
		raw.Send(MakeMpaReply(kCrc | kEnhanced | extra_flags, 2, EncodeIrdOrd(2, 2)));
		GetConn().WaitForEvent(RDMANIC_EVENT_ESTABLISHED);
	}

	Conn &GetConn()
	{
		return qp.conn.value(); // NOLINT(bugprone-unchecked-optional-access): it throws
	}

	int WaitForEventError(rdmanic_event_type type)
	{
		GetConn().WaitForEvent(type);
		return GetConn().GetInfo().error;
	}

	Network clock;
	EventLoop loop{ &clock };
	StreamNetwork streams{ clock };
	Node node;
	RawStream raw{ streams };
	Buffer memory{ node, 8192 };
	Qp qp{ node };
	Conn listener{ node };
	sockaddr_storage address = listener.Listen();
	bool is_stream_open = true;
};

} // namespace fixture::iwarp
