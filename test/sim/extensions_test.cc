// SPDX-License-Identifier: BSD-3-Clause
// Negotiation and packed datagrams. The formats are written here from docs/extensions.md, and share
// no code with the library.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "support/mock_peer.h"
#include "support/traffic.h"

using namespace fixture;

namespace
{

constexpr uint8_t kPacked = 0xc0;
constexpr uint32_t kPackingFeature = 1;
constexpr size_t kIpv4Overhead = 20 + 8;
constexpr size_t kMockSlot = MockPeer::kQpn >> 16;

// The UDP payload's length. The decoder takes 12 bytes for a BTH, and 4 for an ICRC.
size_t GetDatagramLen(const Packet &packed)
{
	return 12 + packed.payload.size() + 4;
}

bool IsProbe(const Packet &packet)
{
	return packet.opcode == kUdSend && packet.qpn == 1 && packet.payload.at(1) == 0x0e;
}

uint32_t ComputeCrc32(const uint8_t *data, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (size_t bit = 0; bit < len * 8; bit++)
		crc = crc >> 1 ^ ((crc ^ data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
	return ~crc;
}

struct PackingNetwork : Network {
	PackingNetwork()
	{
		features = kPackingFeature;
		record = true;
	}

	size_t CountRecorded(const std::function<bool(const Packet &)> &predicate) const
	{
		return std::ranges::count_if(recorded, predicate);
	}
};

class Extensions : public testing::Test
{
protected:
	void ConnectAndNegotiate(Qp &first, Qp &second)
	{
		ConnectWithoutCm(first, second);
		loop.RunFor(100 * kMs);
		network.recorded.clear();
	}

	void ExpectWriteArrives(Qp &qp, const Slice &target)
	{
		const Slice source = local_buffer.GetPrefix(target.length);

		source.FillRandom(loop.GetTimeNs());
		ASSERT_EQ(qp.Execute(Write(source, target)), RDMANIC_WC_OK);
		EXPECT_TRUE(target.HasSameBytes(source));
	}

	size_t GetLargestDatagramLen() const
	{
		size_t len = 0;

		for (const Packet &packet : network.GetRecordedPackets(kPacked))
			len = std::max(len, GetDatagramLen(packet));
		return len;
	}

	void LimitPathMtu(size_t mtu)
	{
		network.drop_if = [mtu](const Packet &packet) {
			return GetDatagramLen(packet) + kIpv4Overhead > mtu;
		};
	}

	PackingNetwork network;
	EventLoop loop{ &network };
	Port &port_a = network.AddPort();
	Port &port_b = network.AddPort();
	Node a{ loop, port_a.spec };
	Node b{ loop, port_b.spec };
	Buffer local_buffer{ a, 65536 };
	Buffer remote_buffer{ b, 65536 };
	Qp qa{ a };
	Qp qb{ b };
};

// A device, and a host that builds its own probes and datagrams.
class MockExtensions : public testing::Test
{
protected:
	MockExtensions()
	{
		peer.SendArpRequest();
		peer.ConnectQp(qp);
		data.FillRandom(1);
	}

	Packet MakeAnswer(const Packet &probe, uint32_t features, uint64_t incarnation = 7) const
	{
		Packet answer = { .opcode = kUdSend, .payload = probe.payload, .qpn = 1 };
		uint8_t *mad = answer.payload.data();

		answer.qkey = 0x80010000;
		PutBigEndian(mad + 16, 2, 2);
		std::swap(mad[24], mad[28]);
		PutBigEndian(mad + 40, 8, incarnation);
		PutBigEndian(mad + 48, 4, features);
		return answer;
	}

	// Returns the record of an RC WRITE of `len` bytes, to the same offset of `memory`.
	Bytes MakeWriteRecord(uint32_t psn, size_t offset, size_t len) const
	{
		Packet packet = { kWriteOnly, psn, data.GetRange(offset, len).CopyBytes() };

		packet.addr = memory.addr + offset;
		packet.rkey = memory.key;
		packet.dma_len = len;
		const Bytes frame = peer.BuildFrame(packet);
		Bytes record(frame.begin() + GetBthOffset(frame) - 4, frame.end() - 4);

		PutBigEndian(record.data(), 4, (record.size() - 4) << 16);
		return record;
	}

	Bytes MakeDatagram(uint64_t sequence, size_t continuation_len, const Bytes &body) const
	{
		Packet packet = { .opcode = kPacked, .payload = Bytes(4) };

		packet.qpn = (qp.GetQpn() & 0xff0000) | continuation_len;
		packet.payload.append_range(body);
		Bytes frame = peer.BuildFrame(packet);
		uint8_t *header = &frame[GetBthOffset(frame)];
		const size_t len = 16 + body.size();

		PutBigEndian(header + 8, 8, sequence);
		PutBigEndian(header + len, 4, std::byteswap(ComputeCrc32(header, len)));
		return frame;
	}

	// Three WRITEs of 400 bytes in three datagrams, which divide the last two.
	std::vector<Bytes> MakeTrain(uint64_t sequence, uint32_t psn) const
	{
		constexpr size_t kRecordLen = 4 + 12 + 16 + 400;
		Bytes records;

		for (uint32_t i = 0; i < 3; i++)
			records.append_range(MakeWriteRecord(psn + i, i * 400, 400));
		const auto start = records.begin();

		return { MakeDatagram(sequence, 0, { start, start + 500 }),
			 MakeDatagram(sequence + 1, 2 * kRecordLen - 500,
				      { start + 500, start + 1000 }),
			 MakeDatagram(sequence + 2, 3 * kRecordLen - 1000,
				      { start + 1000, records.end() }) };
	}

	void SendFrames(const std::vector<Bytes> &frames)
	{
		for (const Bytes &frame : frames)
			peer.SendFrame(frame);
		loop.RunFor(100 * kUs);
	}

	PackingNetwork network;
	EventLoop loop{ &network };
	Port &port = network.AddPort();
	Node node{ loop, port.spec };
	MockPeer peer{ network, loop, port };
	Buffer memory{ node, 4096 };
	Buffer data{ node, 4096 };
	Qp qp{ node };
};

} // namespace

TEST_F(Extensions, ManualAndCmConnectionsSendFullDatagrams)
{
	Qp active(a);
	Qp passive(b);

	Connect(active, passive);
	ConnectAndNegotiate(qa, qb);
	for (Qp *qp : { &qa, &active }) {
		ExpectWriteArrives(*qp, remote_buffer.GetPrefix(8192));
		const std::vector<Packet> packets = std::exchange(network.recorded, {});
		std::vector<size_t> lens;

		for (const Packet &packet : packets) {
			EXPECT_EQ(packet.opcode, kPacked);
			if (packet.src_mac == port_a.mac)
				lens.push_back(GetDatagramLen(packet));
		}
		// 8 records of 4 + 12 + 1024 bytes, and a RETH, in bodies of 1452 bytes.
		EXPECT_EQ(lens, (std::vector<size_t>{ 1472, 1472, 1472, 1472, 1472, 1096 }));
	}
	EXPECT_EQ(a.GetCounter("peers_negotiated"), 1U);
}

TEST_F(Extensions, RequestsOfSeveralQpsAndAnAckShareOneDatagram)
{
	Qp second_a(a);
	Qp second_b(b);

	ConnectWithoutCm(second_a, second_b);
	ConnectAndNegotiate(qa, qb);
	a.paused = true;
	qb.Post(Write(remote_buffer.GetPrefix(8), local_buffer.GetSuffix(4096)));
	loop.RunFor(10 * kUs);
	network.recorded.clear();
	qa.Post(Write(local_buffer.GetPrefix(100), remote_buffer));
	second_a.Post(Read(local_buffer.GetRange(1024, 3000), remote_buffer));
	rdmanic_lane_poll(a.lane);
	EXPECT_EQ(network.recorded.size(), 1U);
	a.paused = false;
	for (Qp *qp : { &qa, &second_a, &qb })
		EXPECT_EQ(qp->send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(a.GetCounter("retransmits") + b.GetCounter("retransmits"), 0U);
}

TEST_F(Extensions, InterleavedQpsGetOneDatagramForEachPeer)
{
	Node c(loop, network.AddPort().spec);
	const Buffer other_buffer(c, 64);
	std::deque<Qp> senders;
	std::deque<Qp> receivers;

	for (int i = 0; i < 8; i++)
		ConnectAndNegotiate(senders.emplace_back(a), receivers.emplace_back(i % 2 ? b : c));
	for (int i = 0; i < 8; i++)
		senders[i].Post(Write(local_buffer.GetRange(i * 8, 8).FillRandom(i),
				      (i % 2 ? remote_buffer : other_buffer).GetSuffix(i * 8)));
	rdmanic_lane_flush(a.lane);
	EXPECT_EQ(network.recorded.size(), 2U);
	for (int i = 0; i < 8; i++) {
		EXPECT_EQ(senders[i].send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
		EXPECT_TRUE((i % 2 ? remote_buffer : other_buffer)
				    .GetRange(i * 8, 8)
				    .HasSameBytes(local_buffer.GetRange(i * 8, 8)));
	}
}

TEST_F(Extensions, TrafficDoesNotWaitForLostProbes)
{
	network.drop_if = IsProbe;
	ConnectWithoutCm(qa, qb);
	ExpectWriteArrives(qa, remote_buffer);
	EXPECT_LT(loop.GetTimeNs(), kSecond + 5 * kMs);
	EXPECT_EQ(GetLargestDatagramLen(), 0U);
	network.drop_if = nullptr;
	loop.RunFor(100 * kMs);
	ExpectWriteArrives(qa, remote_buffer);
	EXPECT_GT(b.GetCounter("packed_datagrams_received"), 40U);
}

TEST_F(Extensions, OffSendsAndReceivesOnlyStandardPackets)
{
	Port &port_c = network.AddPort();
	Node c(loop, port_c.spec + ",extensions=off");
	Traffic to_c(a, c);
	Traffic from_c(c, a);

	to_c.DeliverMessages(50);
	loop.RunFor(10 * kSecond);
	from_c.DeliverMessages(50);
	EXPECT_EQ(network.CountRecorded([](const Packet &p) { return p.opcode > kCnp; }), 0U);
	EXPECT_EQ(c.GetCounter("peer_probes_sent"), 0U);
	EXPECT_EQ(c.GetCounter("drop_peer_probe"), a.GetCounter("peer_probes_sent"));
	EXPECT_LE(a.GetCounter("peer_probes_sent"), 8U);
	EXPECT_NE(GetOpenError("local,extensions=some").find("extensions"), std::string::npos);
}

TEST_F(Extensions, EachLaneOfAnAddressNegotiatesForItself)
{
	Node second_lane(loop, b);
	Traffic to_first(a, b);
	Traffic to_second(a, second_lane);

	loop.RunFor(100 * kMs);
	to_first.DeliverMessages(100);
	to_second.DeliverMessages(100);
	EXPECT_EQ(a.GetCounter("peers_negotiated"), 2U);
	for (const Node *lane : { &b, &second_lane })
		EXPECT_GT(lane->GetCounter("packed_datagrams_received"), 100U);
	EXPECT_GT(b.GetCounter("handed_off") + second_lane.GetCounter("handed_off"), 100U);
}

TEST_F(Extensions, PeerThatRestartsIsNegotiatedAgain)
{
	const std::string spec = network.AddPort().spec;

	for (const std::string options : { "", "", ",extensions=off", "" }) {
		Node c(loop, spec + options);
		const Buffer target(c, 8192);
		Qp from(a);
		Qp to(c);

		network.recorded.clear();
		ConnectWithoutCm(from, to);
		ExpectWriteArrives(from, target);
		loop.RunFor(20 * kMs);
		ExpectWriteArrives(from, target);
		EXPECT_EQ(GetLargestDatagramLen(), options.empty() ? 1472U : 0U);
		EXPECT_EQ(a.GetCounter("retransmits"), 0U);
	}
	EXPECT_EQ(a.GetCounter("peers_negotiated") + a.GetCounter("peer_restarts"), 3U);
}

TEST_F(Extensions, DatagramsFitASmallerPathMtu)
{
	LimitPathMtu(1450);
	ConnectAndNegotiate(qa, qb);
	ExpectWriteArrives(qa, remote_buffer);
	EXPECT_EQ(GetLargestDatagramLen(), 1400 - kIpv4Overhead);
	EXPECT_EQ(a.GetCounter("retransmits"), 0U);
}

TEST_F(Extensions, ConnectionSurvivesFallingPathMtu)
{
	ConnectAndNegotiate(qa, qb);
	for (const size_t mtu : { 1300, 1100 }) {
		LimitPathMtu(mtu);
		ExpectWriteArrives(qa, remote_buffer);
		loop.RunFor(10 * kSecond);
		network.recorded.clear();
		ExpectWriteArrives(qa, remote_buffer);
		EXPECT_LE(GetLargestDatagramLen() + kIpv4Overhead, mtu);
		EXPECT_EQ(network.GetRecordedPackets(kWriteMiddle).empty(), mtu == 1300);
	}
}

TEST_F(Extensions, ReadResponsesSurviveFallingPathMtu)
{
	ConnectAndNegotiate(qa, qb);
	LimitPathMtu(1300);
	ASSERT_EQ(qa.Execute(Read(local_buffer, remote_buffer.FillRandom(1))), RDMANIC_WC_OK);
	EXPECT_TRUE(local_buffer.HasSameBytes(remote_buffer));
}

TEST_F(Extensions, MessagesArriveIntactUnderFaultsAndAFullTxRing)
{
	network.record = false;
	network.fabric.gbps = 1;
	std::deque<Traffic> streams;

	for (const uint32_t size : { 8, 700, 3000, 60000, 60000, 60000 })
		streams.emplace_back(a, b, size, size == 700 ? AF_INET6 : AF_INET);
	streams.emplace_back(b, a, 5000);
	for (const double probability : { 0.0, 0.02 }) {
		network.faults = { probability, probability, probability, probability };
		for (Traffic &stream : streams)
			stream.PollOnce();
		for (Traffic &stream : streams)
			stream.DeliverMessages(40);
	}
	EXPECT_GT(b.GetCounter("packed_datagrams_received"), 5000U);
	EXPECT_GT(b.GetCounter("drop_bad_icrc"), 10U);
	EXPECT_EQ(b.GetCounter("drop_bad_packing"), 0U);
}

TEST_F(MockExtensions, UnansweredProbesStop)
{
	const std::vector<Packet> packets = peer.ReceivePacketsFor(60 * kSecond);

	EXPECT_EQ(packets.size(), 6U);
	for (const Packet &packet : packets) {
		ASSERT_TRUE(IsProbe(packet));
		EXPECT_EQ(packet.payload[28], kMockSlot);
	}
}

TEST_F(MockExtensions, QpnWithoutSlotIsNotProbed)
{
	rdmanic_roce_qp_attr attr = MakeRoceAttr();
	Qp other(node);

	qp.Destroy();
	attr.ah = node.MakeAhAttr(peer.GetAddress());
	attr.dest_qpn = 0x11;
	ActivateQp(other, attr);
	EXPECT_TRUE(peer.ReceivePacketsFor(kSecond).empty());
}

TEST_F(MockExtensions, InvalidAnswersEnableNothing)
{
	const Packet probe = peer.ReceivePacket();

	// The cookie, the type, the serial number and the slots.
	for (const size_t offset : { 8, 17, 20, 24, 28 }) {
		Packet answer = MakeAnswer(probe, kPackingFeature);

		answer.payload[offset] ^= 0x40;
		peer.SendPacket(answer);
	}
	peer.SendPacket(MakeAnswer(probe, kPackingFeature, 0));
	loop.RunFor(kMs);
	EXPECT_EQ(node.GetCounter("drop_peer_probe"), 6U);
	peer.SendPacket(MakeAnswer(probe, 1U << 31)); // a later version's feature
	loop.RunFor(kSecond);
	EXPECT_EQ(node.GetCounter("peers_negotiated"), 1U);
	EXPECT_EQ(node.GetCounter("packed_datagrams_sent"), 0U);
}

TEST_F(MockExtensions, QpReturnsToStandardPacketsWhenPeerChangesVersion)
{
	Packet probe = peer.ReceivePacket();

	peer.SendPacket(MakeAnswer(probe, kPackingFeature));
	loop.WaitUntil([&] { return !network.GetRecordedPackets(kPacked).empty(); },
		       "an MTU probe");
	// The rest of the header, the record's header, the BTH and the DETH precede the MAD.
	std::copy_n(&network.recorded.back().payload.at(4 + 4 + 12 + 8), 256,
		    probe.payload.begin());
	peer.SendPacket(MakeAnswer(probe, kPackingFeature));
	loop.RunFor(kMs);
	qp.Post(Send(data.GetPrefix(8)));
	loop.WaitUntil([&] { return !network.GetRecordedPackets(kSendOnly).empty(); }, "a SEND");
	EXPECT_GT(network.GetRecordedPackets(kPacked).size(), 1U);
	peer.SendPacket({ .opcode = kAck });
	EXPECT_EQ(qp.send_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(node.GetCounter("renegotiations"), 1U);
}

TEST_F(MockExtensions, DividedPacketsAreJoinedInAnyOrder)
{
	std::array order = { 0, 1, 2 };
	uint64_t sequence = UINT64_MAX - 1;

	SendFrames(MakeTrain(sequence, 0));
	EXPECT_TRUE(memory.GetPrefix(1200).HasSameBytes(data.GetPrefix(1200)));
	while (std::ranges::next_permutation(order).found) {
		const std::vector<Bytes> train = MakeTrain(sequence += 3, 0);
		const uint64_t duplicate_count = node.GetCounter("duplicate_requests");

		SendFrames({ train[order[0]], train[order[1]], train[order[2]] });
		EXPECT_EQ(node.GetCounter("duplicate_requests"), duplicate_count + 3);
	}
}

TEST_F(MockExtensions, AbandonedFragmentsDoNotDisplaceNewOnes)
{
	const std::vector<Bytes> train = MakeTrain(0, 0);

	for (uint64_t sequence = 10; sequence < 1000; sequence += 2)
		SendFrames({ MakeDatagram(sequence, 100, Bytes(100)) });
	SendFrames({ train[0], MakeDatagram(2000, 100, Bytes(100)), train[2], train[1] });
	EXPECT_TRUE(memory.GetPrefix(1200).HasSameBytes(data.GetPrefix(1200)));
	EXPECT_GT(node.GetCounter("drop_partial_packet"), 200U);
}

TEST_F(MockExtensions, MalformedDatagramsAreCountedAndPlaceNothing)
{
	const Bytes record = MakeWriteRecord(0, 0, 400);
	const Bytes head(record.begin(), record.begin() + 200);
	Bytes corrupted = MakeDatagram(0, 0, record);

	corrupted[100] ^= 1;
	SendFrames({ corrupted, MakeDatagram(10, 0, {}), MakeDatagram(20, 436, record),
		     MakeDatagram(30, 2, record), MakeDatagram(40, 0, { 0, 8, 0, 0 }),
		     MakeDatagram(50, 0, { 0xff, 0xf0, 0, 0 }), MakeDatagram(60, 0, head),
		     MakeDatagram(61, 100, Bytes(100)), MakeDatagram(71, 100, Bytes(100)),
		     MakeDatagram(70, 0, head) });
	EXPECT_EQ(node.GetCounter("drop_bad_icrc"), 1U);
	EXPECT_EQ(node.GetCounter("drop_bad_packing"), 7U);
	EXPECT_TRUE(memory.IsPoisoned());
}
