// SPDX-License-Identifier: BSD-3-Clause
// Neighbour resolution and frame validation: the cases that need long timeouts or malformed frames.
#include <gmock/gmock.h>

#include "support/traffic.h"

using namespace fixture;
using testing::HasSubstr;

namespace
{

class Neighbours : public testing::Test
{
protected:
	// Receives `frame`, and returns the names of the listed counters that changed.
	std::string ClassifyFrame(const Bytes &frame)
	{
		const std::vector<std::string> names = {
			"drop_truncated",     "drop_not_ours",	     "drop_wrong_vlan",
			"drop_too_long",      "drop_bad_ip",	     "drop_bad_source",
			"drop_fragment",      "drop_other_protocol", "drop_bad_icmp",
			"drop_bad_discovery", "drop_bad_icrc",	     "address_conflicts",
			"drop_no_qp",
		};
		std::map<std::string, uint64_t> before;
		std::string changed_names;

		for (const std::string &name : names)
			before[name] = a.GetCounter(name);
		local.rx_queue.push_back(frame);
		rdmanic_lane_poll(a.lane);
		for (const std::string &name : names)
			changed_names += a.GetCounter(name) != before[name] ? name : "";
		return changed_names;
	}

	Packet MakePacketToUnknownQp(bool v4 = true) const
	{
		Packet packet;

		packet.opcode = kSendOnly;
		packet.qpn = 0x123;
		packet.dst_mac = local.mac;
		packet.src_mac = remote.mac;
		packet.src_ip = v4 ? remote.ipv4 : remote.ipv6;
		packet.dst_ip = v4 ? local.ipv4 : local.ipv6;
		return packet;
	}

	// Returns an IPv4 frame with `value` at `offset` in the IP header, and a valid checksum.
	Bytes MakeFrameWithIpByte(size_t offset, uint8_t value) const
	{
		Bytes frame = EncodeFrame(MakePacketToUnknownQp());
		uint8_t *ip = &frame[kEthernetLen];

		ip[offset] = value;
		PutBigEndian(ip + 10, 2, 0);
		PutBigEndian(ip + 10, 2, ComputeInetChecksum(ip, 20));
		return frame;
	}

	Network network;
	EventLoop loop{ &network };
	Port &local = network.AddPort();
	Port &remote = network.AddPort();
	Node a{ loop, local.spec };
};

TEST_F(Neighbours, ResolutionFailsAfterEightProbesAndIsRetriedLater)
{
	const rdmanic_ah_attr path = a.MakeAhAttr(ParseAddress("10.9.0.2"));
	Qp qp(a, MakeQpConfig(RDMANIC_QP_UD));
	const uint64_t start_ns = loop.GetTimeNs();
	const Ah ah(a, path);

	ActivateQp(qp, {});
	qp.Execute(Send({}).SetDestination(ah, 2, 0));
	EXPECT_NEAR(static_cast<double>(loop.GetTimeNs() - start_ns) / kSecond, 2.6, 0.1);
	EXPECT_EQ(a.GetCounter("neighbour_probes"), 8U);
	EXPECT_EQ(a.GetCounter("drop_unreachable"), 1U);

	loop.RunFor(2 * kSecond);
	Node b(loop, remote.spec);

	Traffic(a, b).DeliverMessages(10);
}

TEST_F(Neighbours, ActiveNeighbourIsProbedEveryTenSeconds)
{
	Node b(loop, remote.spec);
	Traffic traffic(a, b, 8);
	const auto count_probes = [&] {
		return a.GetCounter("neighbour_probes") + b.GetCounter("neighbour_probes");
	};
	const uint64_t before = count_probes();

	network.fabric.delay_ns = 100 * kUs;
	traffic.RunFor(35 * kSecond);
	EXPECT_GE(count_probes() - before, 3U);
	EXPECT_LE(count_probes() - before, 6U);
}

TEST_F(Neighbours, ChangedMacAddressIsResolved)
{
	for (const int family : { AF_INET, AF_INET6 }) {
		for (const bool announces : { true, false }) {
			const uint64_t start_ns = loop.GetTimeNs();

			remote.mac[3]++;
			remote.up = announces;
			Node b(loop, remote.spec);

			rdmanic_lane_poll(b.lane);
			remote.up = true;
			Traffic(a, b, 64, family).DeliverMessages(10);
			EXPECT_LT(loop.GetTimeNs() - start_ns, 2 * kSecond);
		}
	}
}

TEST_F(Neighbours, InvalidFramesAreCountedByCause)
{
	const auto classify_modified = [&](const std::function<void(Packet &)> &modify) {
		Packet packet = MakePacketToUnknownQp();

		modify(packet);
		return ClassifyFrame(EncodeFrame(packet));
	};
	const Bytes valid = EncodeFrame(MakePacketToUnknownQp());
	Bytes frame = valid;
	rdmanic_port_info port;

	rdmanic_port_query(a.dev, &port);
	EXPECT_EQ(ClassifyFrame(valid), "drop_no_qp");
	EXPECT_EQ(ClassifyFrame({ valid.begin(), valid.begin() + 13 }), "drop_truncated");
	EXPECT_EQ(ClassifyFrame({ valid.begin(), valid.begin() + 57 }), "drop_bad_ip");
	EXPECT_EQ(classify_modified([](Packet &packet) { packet.dst_mac[5]++; }), "drop_not_ours");
	EXPECT_EQ(classify_modified([](Packet &packet) { packet.dst_ip.s6_addr[14]++; }),
		  "drop_not_ours");
	EXPECT_EQ(classify_modified([](Packet &packet) { packet.src_ip = packet.dst_ip; }),
		  "drop_bad_source");
	EXPECT_EQ(classify_modified([](Packet &packet) { packet.dst_port++; }),
		  "drop_other_protocol");
	EXPECT_EQ(classify_modified([&](Packet &packet) { packet.payload.resize(port.mtu - 40); }),
		  "drop_too_long");
	EXPECT_EQ(ClassifyFrame(MakeFrameWithIpByte(6, 0x20)), "drop_fragment");
	EXPECT_EQ(ClassifyFrame(MakeFrameWithIpByte(9, IPPROTO_ICMP)), "drop_bad_icmp");
	EXPECT_EQ(ClassifyFrame(MakeFrameWithIpByte(5, 99)), "drop_bad_icrc");
	frame[kEthernetLen + 8]++;
	EXPECT_EQ(ClassifyFrame(frame), "drop_bad_ip");
	frame = valid;
	frame.insert(frame.begin() + 12, { 0x81, 0, 0, 5 });
	EXPECT_EQ(ClassifyFrame(frame), "drop_wrong_vlan");
	EXPECT_EQ(ClassifyFrame(MakeArpRequest({ 0x01 }, remote.ipv4, local.ipv4)),
		  "drop_bad_discovery");
	EXPECT_EQ(ClassifyFrame(MakeArpRequest(remote.mac, local.ipv4, local.ipv4)),
		  "address_conflicts");
}

TEST_F(Neighbours, TruncationOrCorruptionOfInvariantByteIsDetected)
{
	for (const bool v4 : { true, false }) {
		Packet packet = MakePacketToUnknownQp(v4);

		packet.payload.assign(16, 7);
		const Bytes valid = EncodeFrame(packet);
		const size_t bth = GetBthOffset(valid);

		for (size_t offset = kEthernetLen + (v4 ? 0 : 8); offset < valid.size(); offset++) {
			const bool is_variant =
				offset == bth - 2 || offset == bth - 1 || offset == bth + 4;
			Bytes frame = valid;

			// Receive the valid frame first, so that the corrupted one follows headers
			// that were just accepted.
			ASSERT_EQ(ClassifyFrame(valid), "drop_no_qp");
			frame[offset] ^= 0x10;
			EXPECT_EQ(ClassifyFrame(frame) == "drop_no_qp", is_variant) << offset;
			frame = valid;
			frame.resize(offset);
			EXPECT_NE(ClassifyFrame(frame), "drop_no_qp") << offset;
		}
	}
}

TEST_F(Neighbours, InvalidOptionsReportTheCause)
{
	const std::string sim = "sim=" + remote.name;

	EXPECT_THAT(GetOpenError(sim + ",ip=10.1.2"),
		    HasSubstr("ip=10.1.2: '10.1.2' is not an IP"));
	EXPECT_THAT(GetOpenError(sim + ",ip=224.0.0.9/24"),
		    HasSubstr("cannot be the address of a host"));
	EXPECT_THAT(GetOpenError(sim + ",ip=10.1.0.1/24,gw=10.2.0.1"),
		    HasSubstr("not in the subnet"));
	EXPECT_THAT(GetOpenError(sim + ",ip=10.1.0.1/24,gw=10.1.0.1"), HasSubstr("own address"));
	EXPECT_THAT(GetOpenError(sim + ",vlan=4095"), HasSubstr("vlan"));
	EXPECT_EQ(GetOpenError(sim + ", IP = 10.1.0.1 , gw=fe80::1, VLAN=4094"), "");
}

} // namespace
