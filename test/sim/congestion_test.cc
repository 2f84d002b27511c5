// SPDX-License-Identifier: BSD-3-Clause
// CNPs, the congestion window, and bandwidth sharing between flows. Time is simulated, so the
// results are deterministic.
#include <algorithm>
#include <numeric>

#include "sim/mock_peer_test.h"

using namespace fixture;

namespace
{

constexpr uint8_t kEcnCongested = 3;
constexpr uint32_t kPathMtu = 1024;
constexpr uint32_t kAllFeatures = UINT32_MAX;

using Cnp = MockPeerTest;

struct Workload {
	rdmanic_op op = RDMANIC_OP_WRITE;
	uint32_t message_bytes = 65536;
	uint32_t depth = 8;
	uint8_t read_depth = 16;
	uint64_t post_interval_ns = 20 * kUs;
	uint32_t features = 0;
};

// Several hosts that each stream messages to one sink.
class Incast
{
public:
	Incast(size_t sender_count, const Fabric &fabric, const Workload &workload = {})
	    : workload_(workload), loop_(&network), sink_(loop_, AddHost()),
	      target_(sink_, workload.message_bytes)
	{
		network.fabric = fabric;
		while (flows_.size() < sender_count)
			flows_.emplace_back(loop_, AddHost(), sink_, workload);
		active_count = sender_count;
	}

	// Returns the sum of a counter over all hosts.
	uint64_t SumCounter(const std::string &name) const
	{
		uint64_t sum = sink_.GetCounter(name);

		for (const Flow &flow : flows_)
			sum += flow.node.GetCounter(name);
		return sum;
	}

	// Returns the retransmissions and probes as a fraction of the first flow's packets.
	double GetRepeatedFraction() const
	{
		return double(SumCounter("retransmits") + SumCounter("loss_probes_sent")) /
		       flows_[0].GetDeliveredPacketCount(workload_);
	}

	// Returns each active flow's throughput as a fraction of the link capacity.
	std::vector<double> MeasureShares(uint64_t duration_ns)
	{
		// A full packet has 1024 bytes of payload and 82 bytes of headers and inter-frame
		// gap.
		const double capacity = network.fabric.gbps / 8 * double(duration_ns) / (1024 + 82);
		std::vector<double> shares(active_count);

		for (size_t i = 0; i < active_count; i++)
			shares[i] = flows_[i].GetDeliveredPacketCount(workload_);
		for (const uint64_t end_ns = loop_.GetTimeNs() + duration_ns;
		     loop_.GetTimeNs() < end_ns; loop_.RunFor(workload_.post_interval_ns)) {
			for (size_t i = 0; i < active_count; i++)
				RefillSendQueue(flows_[i]);
		}
		for (size_t i = 0; i < active_count; i++)
			shares[i] = ((flows_[i].GetDeliveredPacketCount(workload_) -
				      uint32_t(shares[i])) &
				     kPsnMask) /
				    capacity;
		return shares;
	}

	// Returns the time of an 8-byte WRITE on another QP between the first flow's hosts.
	uint64_t MeasureSmallWriteNs()
	{
		Qp from(flows_[0].node);
		Qp to(sink_);

		ConnectWithoutCm(from, to);
		const uint64_t start_ns = loop_.GetTimeNs();

		EXPECT_EQ(from.Execute(Write(flows_[0].source.GetPrefix(8), target_)),
			  RDMANIC_WC_OK);
		return loop_.GetTimeNs() - start_ns;
	}

	Network network;
	size_t active_count;

private:
	struct Flow {
		Flow(EventLoop &loop, const std::string &spec, Node &sink, const Workload &workload)
		    : node(loop, spec), source(node, workload.message_bytes), sender(node),
		      receiver(sink)
		{
			rdmanic_roce_qp_attr attr = MakeRoceAttr();

			attr.base.initiator_depth = attr.base.responder_resources =
				workload.read_depth;
			ConnectWithoutCm(sender, receiver, attr);
		}

		// Counts packets, because messages are too coarse a unit.
		uint32_t GetDeliveredPacketCount(const Workload &workload) const
		{
			rdmanic_roce_qp_attr attr;

			CheckResult(rdmanic_roce_qp_query(receiver, &attr));
			return workload.op == RDMANIC_OP_READ
				       ? completed_count * (workload.message_bytes / kPathMtu)
				       : attr.rq_psn;
		}

		Node node;
		Buffer source;
		Qp sender;
		Qp receiver;
		uint32_t posted_count = 0;
		uint32_t completed_count = 0;
	};

	std::string AddHost()
	{
		network.features = workload_.features;
		return network.AddPort().spec;
	}

	void RefillSendQueue(Flow &flow)
	{
		Qp &qp = workload_.op == RDMANIC_OP_READ ? flow.receiver : flow.sender;

		for (; std::optional<rdmanic_wc> wc = qp.send_cq.PollCompletion();
		     flow.completed_count++)
			ASSERT_EQ(wc->status, RDMANIC_WC_OK);
		for (; flow.posted_count - flow.completed_count < workload_.depth;
		     flow.posted_count++)
			qp.Post(workload_.op == RDMANIC_OP_READ ? Read(target_, flow.source)
								: Write(flow.source, target_));
	}

	const Workload workload_;
	EventLoop loop_;
	Node sink_;
	Buffer target_;
	std::deque<Flow> flows_;
};

double SumShares(const std::vector<double> &shares)
{
	return std::ranges::fold_left(shares, 0.0, std::plus());
}

double ComputeJainIndex(const std::vector<double> &shares)
{
	return SumShares(shares) * SumShares(shares) / double(shares.size()) /
	       std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.0);
}

// The queue holds about one packet for each of 100 senders.
Fabric MakeShallowBufferFabric(double gbps)
{
	return { 2 * kUs, gbps, 128 << 10, 8 << 10, 96 << 10 };
}

struct IncastParams {
	size_t sender_count;
	double gbps;
	rdmanic_op op;
	uint64_t warmup_ns;
	uint64_t duration_ns;
};

class Fairness : public testing::TestWithParam<IncastParams>
{
};

struct LongPathParams {
	uint64_t rtt_ns;
	Workload workload;
};

class LongPath : public testing::TestWithParam<LongPathParams>
{
};

// A link whose bandwidth-delay product is 1,000 packets.
Fabric MakeLongFabric(uint64_t rtt_ns, uint64_t queue_bytes = kInfinite)
{
	return { rtt_ns / 2, 1000 * (kPathMtu + 82) * 8.0 / double(rtt_ns), queue_bytes };
}

constexpr Workload kBulkWrites{ RDMANIC_OP_WRITE, 1 << 18, 32, 16, 200 * kUs };
constexpr Workload kBulkReads{ RDMANIC_OP_READ, 1 << 18, 32, 16, 200 * kUs };

} // namespace

TEST_F(Cnp, EcnMarksTriggerOneCnpPerInterval)
{
	peer.ConnectQp(qp);
	for (uint32_t psn = 0; psn < 10; psn++) {
		Packet write = MakeRdmaRequest(kWriteOnly, psn, {});

		write.ack_request = false;
		write.tos = kEcnCongested;
		peer.SendPacket(write);
	}
	network.record = true;
	loop.RunFor(40 * kUs);
	const std::vector<Packet> cnps = network.GetRecordedPackets(kCnp);

	ASSERT_EQ(cnps.size(), 1U);
	EXPECT_TRUE(cnps[0].becn);
	EXPECT_EQ(cnps[0].psn, 0U);
	EXPECT_EQ(cnps[0].qpn, MockPeer::kQpn);
	EXPECT_EQ(cnps[0].payload, Bytes(16, 0));
	EXPECT_EQ(node.GetCounter("ecn_marks"), 10U);
}

TEST_F(Cnp, ReducesSendRateAndConsumesNoPsn)
{
	Packet cnp{ kCnp, 0, Bytes(16, 0) };

	cnp.becn = true;
	cnp.tos = kEcnCongested; // a marked CNP must not trigger a CNP
	peer.ConnectQp(qp);
	peer.SendPacket(cnp);
	peer.SendPacket(MakeRdmaRequest(kWriteOnly, 0, {}));
	ExpectAck(0);
	qp.Post(Write(data.GetPrefix(16 * kMtu), memory));
	const std::vector<Packet> sent = peer.ReceivePacketsFor(50 * kUs);

	ASSERT_EQ(sent.size(), 16U);
	EXPECT_GT(sent.back().sent_ns - sent.front().sent_ns, 10 * kUs)
		<< "without rate limiting, one poll transmits all packets";
	EXPECT_EQ(sent[0].tos & 3, 2) << "the packet must be ECN-capable";
	EXPECT_EQ(node.GetCounter("cnps_sent"), 0U);
}

TEST_P(Fairness, SendersSaturateLinkAndShareItFairly)
{
	const IncastParams params = GetParam();
	Incast incast(params.sender_count, MakeShallowBufferFabric(params.gbps), { params.op });
	incast.MeasureShares(params.warmup_ns);
	const std::vector<double> shares = incast.MeasureShares(params.duration_ns);

	std::cout << params.sender_count << " senders at " << params.gbps
		  << " Gb/s: " << SumShares(shares) << " of the link, Jain's index "
		  << ComputeJainIndex(shares) << ", " << incast.network.stats.overflowed << " of "
		  << incast.network.stats.frames << " frames lost\n";
	EXPECT_GE(SumShares(shares), 0.9);
	EXPECT_GE(ComputeJainIndex(shares), 0.9);
	EXPECT_GT(incast.network.stats.marked, 0U);
}

const IncastParams kIncastParams[] = {
	{ 100, 10, RDMANIC_OP_WRITE, 0, 100 * kMs },
	{ 100, 100, RDMANIC_OP_WRITE, 10 * kMs, 10 * kMs },
	{ 2, 25, RDMANIC_OP_WRITE, 0, 40 * kMs },
	{ 16, 25, RDMANIC_OP_READ, 0, 50 * kMs },
};

INSTANTIATE_TEST_SUITE_P(Incast, Fairness, testing::ValuesIn(kIncastParams));

TEST(Incast, LastSenderRecoversFullBandwidth)
{
	Incast incast(16, MakeShallowBufferFabric(10));

	incast.MeasureShares(10 * kMs);
	incast.active_count = 1;
	incast.MeasureShares(20 * kMs);
	EXPECT_GE(SumShares(incast.MeasureShares(5 * kMs)), 0.97);
}

TEST(Incast, CwndPreventsCollapseWithoutEcn)
{
	Incast incast(16, { 2 * kUs, 10, 128 << 10 });
	const std::vector<double> shares = incast.MeasureShares(50 * kMs);

	EXPECT_GE(SumShares(shares), 0.7);
}

TEST(Loss, ThroughputStaysAboveMinimumForEachDropRate)
{
	for (const auto &[drop, min_share] :
	     { std::pair(0.0, 0.99), std::pair(0.001, 0.85), std::pair(0.01, 0.5) }) {
		Incast incast(1, { 5 * kUs, 25 });

		incast.network.faults.drop = drop;
		const double share = SumShares(incast.MeasureShares(30 * kMs));
		EXPECT_GE(share, min_share) << drop;
	}
}

// The ACK timeout is 67 ms, so it is shorter than the longest RTT.
TEST_P(LongPath, WindowFillsPathAndFewPacketsAreRepeated)
{
	const auto [rtt_ns, workload] = GetParam();
	Incast incast(1, MakeLongFabric(rtt_ns), workload);

	incast.MeasureShares(15 * rtt_ns);
	const double share = SumShares(incast.MeasureShares(20 * rtt_ns));

	std::cout << share << " of the link, " << incast.GetRepeatedFraction() << " repeated\n";
	EXPECT_GE(share, 0.9);
	EXPECT_LT(incast.GetRepeatedFraction(), 0.01);
}

const LongPathParams kLongPathParams[] = {
	{ kMs, kBulkWrites },	    { 20 * kMs, kBulkWrites },
	{ 200 * kMs, kBulkWrites }, { 20 * kMs, kBulkReads },
	{ 200 * kMs, kBulkReads },  { 20 * kMs, { RDMANIC_OP_READ, 1 << 20, 4, 4, 200 * kUs } },
};

INSTANTIATE_TEST_SUITE_P(Lossless, LongPath, testing::ValuesIn(kLongPathParams));

TEST(RttRise, FewPacketsAreRepeated)
{
	constexpr Workload kPingPong{ RDMANIC_OP_WRITE, 64, 1, 16, kMs };

	for (const Workload &workload : { kBulkWrites, kBulkReads, kPingPong }) {
		Incast incast(1, { 500 * kUs, 0.05 }, workload);
		const uint64_t scale = workload.depth == 1 ? 200 : 2;

		incast.MeasureShares(scale * 100 * kMs);
		for (const uint64_t rtt_ns : { 20 * kMs, 200 * kMs }) {
			incast.network.fabric.delay_ns = rtt_ns / 2;
			incast.MeasureShares(scale * 5 * rtt_ns);
		}
		EXPECT_LT(incast.GetRepeatedFraction(), 0.01) << "op " << int{ workload.op } << ", "
							      << workload.message_bytes << " bytes";
		// Once the RTT is learned, no timer expires.
		const uint64_t timeout_count = incast.SumCounter("early_timeouts");

		incast.MeasureShares(2 * kSecond);
		EXPECT_EQ(incast.SumCounter("early_timeouts"), timeout_count);
		EXPECT_EQ(incast.SumCounter("sequence_naks_received"), 0U);
	}
}

TEST(Incast, SelectiveRepeatSharesLinkWithoutEcn)
{
	for (const size_t sender_count : { 8, 100 }) {
		Incast incast(sender_count, { 2 * kUs, 10, 128 << 10 },
			      { .features = kAllFeatures });

		// The hosts negotiate before the queue fills.
		incast.active_count = 0;
		incast.MeasureShares(3 * kMs);
		incast.active_count = sender_count;
		incast.MeasureShares(25 * kMs);
		const std::vector<double> shares = incast.MeasureShares(30 * kMs);

		std::cout << sender_count << " senders: " << SumShares(shares)
			  << " of the link, Jain's index " << ComputeJainIndex(shares) << "\n";
		EXPECT_GE(SumShares(shares), 0.9);
		EXPECT_GE(ComputeJainIndex(shares), 0.9);
	}
}

TEST(Loss, SelectiveRepeatHoldsRateUnderLossAndReordering)
{
	for (const auto &[op, faults, min_share] :
	     { std::tuple(RDMANIC_OP_WRITE, Faults{ .drop = 0.01 }, 0.9),
	       std::tuple(RDMANIC_OP_WRITE, Faults{ .drop = 0.05 }, 0.8),
	       std::tuple(RDMANIC_OP_READ, Faults{ .drop = 0.01 }, 0.85),
	       std::tuple(RDMANIC_OP_WRITE,
			  Faults{ .reorder = 0.01, .max_extra_delay_ns = 500 * kUs }, 0.9) }) {
		Incast incast(1, { 500 * kUs, 2, 1 << 20 },
			      { .op = op, .depth = 64, .features = kAllFeatures });

		incast.network.faults = faults;
		incast.MeasureShares(60 * kMs);
		EXPECT_GE(SumShares(incast.MeasureShares(80 * kMs)), min_share) << faults.drop;
		EXPECT_LT(incast.GetRepeatedFraction(), 0.005 + 4 * faults.drop);
	}
}

// The sender could queue 18 RTTs of data, and TCP CUBIC would.
TEST(Queue, BulkTrafficYieldsToGrowingQueue)
{
	Incast incast(1, { 500 * kUs, 2 }, { .depth = 64, .features = kAllFeatures });

	incast.MeasureShares(30 * kMs);
	for (int i = 0; i < 5; i++) {
		EXPECT_GE(SumShares(incast.MeasureShares(30 * kMs)), 0.9);
		EXPECT_LT(incast.MeasureSmallWriteNs(), 2 * kMs);
	}
}
