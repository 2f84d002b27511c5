// SPDX-License-Identifier: BSD-3-Clause
// conformance-suite [--gtest_...] [SPEC_A SPEC_B]. With no SPECs: `local`, then the simulators.
#include <algorithm>
#include <iostream>

#include "conformance/case.h"
#include "support/stream_network.h"

namespace fixture
{
namespace
{

constexpr size_t kBufferBytes = 65536;

std::vector<const CaseEntry *> &GetCases()
{
	static std::vector<const CaseEntry *> cases;

	return cases;
}

void RegisterCases(Endpoints &endpoints)
{
	const std::string prefix = rdmanic_dev_info(endpoints.a.dev)->link + std::string("/");
	const auto is_satisfied = [&](Requirement requirement) {
		return requirement(endpoints.a.dev) && requirement(endpoints.b.dev);
	};

	for (const CaseEntry *entry : GetCases()) {
		if (std::all_of(entry->requirements.begin(), entry->requirements.end(),
				is_satisfied))
			testing::RegisterTest(
				(prefix + entry->suite).c_str(), entry->name, nullptr, nullptr,
				entry->file, entry->line,
				[entry, &endpoints] { return entry->create(endpoints); });
	}
}

int RunOnSpecs(const std::string &spec_a, const std::string &spec_b)
{
	Endpoints endpoints(spec_a, spec_b, nullptr);

	RegisterCases(endpoints);
	return RUN_ALL_TESTS();
}

int RunOnLocalAndSimulator()
{
	const std::string local_spec = MakeUniqueName("local=conformance");
	Endpoints local(local_spec, local_spec, nullptr);
	Network network;
	const Port &first = network.AddPort();
	Endpoints simulated(first.spec, network.AddPort().spec, &network);
	Network stream_clock;
	StreamNetwork streams(stream_clock);
	const std::string first_host = streams.AddHost().spec;
	Endpoints streamed(first_host + ",crc=off", streams.AddHost().spec + ",crc=off",
			   &stream_clock);

	streams.max_chunk_size = 9000;
	streams.window = 20000;
	RegisterCases(local);
	RegisterCases(simulated);
	RegisterCases(streamed);
	return RUN_ALL_TESTS();
}

} // namespace

bool RegisterCaseEntry(const CaseEntry *entry)
{
	GetCases().push_back(entry);
	return true;
}

Endpoints::Endpoints(const std::string &spec_a, const std::string &spec_b, Network *network)
    : loop(network), a(loop, spec_a), b(loop, spec_b)
{
	for (const Node *node : { &a, &b }) {
		loop.WaitUntil(
			[node] {
				rdmanic_port_info port;

				rdmanic_port_query(node->dev, &port);
				return port.up;
			},
			"the port to come up");
	}
}

ConformanceCase::ConformanceCase(Endpoints &endpoints)
    : loop(endpoints.loop), a(endpoints.a), b(endpoints.b),
      mtu(std::min(a.GetPathMtu(), b.GetPathMtu())), local_buffer(a, kBufferBytes),
      remote_buffer(b, kBufferBytes), qa(a), qb(b)
{
	static uint64_t seed;

	local_buffer.FillRandom(++seed);
	a.paused = b.paused = false;
}

bool ConformanceCase::WaitForPlacement(const Slice &target, const Slice &source)
{
	if (rdmanic_cap_iw_cm(a.dev))
		loop.WaitUntil([&] { return target.HasSameBytes(source); }, "the data");
	return target.HasSameBytes(source);
}

void ConformanceCase::WaitForPeerExecution(Qp &qp)
{
	const Buffer local_memory(qp.node, 1);
	const Buffer remote_memory(&qp.node == &b ? a : b, 1);

	ASSERT_EQ(qp.Execute(Read(local_memory, remote_memory)), RDMANIC_WC_OK);
}

void ConformanceCase::ExpectRemoteError(Qp &from, Qp &to, const Wr &wr, rdmanic_wc_status status)
{
	const rdmanic_wc_status actual_status = from.Execute(wr);

	// On iWARP, a SEND or WRITE has completed before the Terminate message arrives.
	if (!rdmanic_cap_iw_cm(a.dev) ||
	    (wr.op >= RDMANIC_OP_READ && wr.op <= RDMANIC_OP_ATOMIC_WRITE)) {
		EXPECT_EQ(actual_status, status);
	}
	from.WaitForState(RDMANIC_QP_ERROR);
	to.WaitForState(RDMANIC_QP_ERROR);
}

void ConformanceCase::ExpectRemoteError(const Wr &wr, rdmanic_wc_status status)
{
	Qp from(a);
	Qp to(b);

	Connect(from, to);
	ExpectRemoteError(from, to, wr, status);
}

std::vector<uint32_t> ConformanceCase::GetBoundarySizes() const
{
	// 16 KiB is the packet size of shared memory.
	return { 0,	  1,	       2,	    3,	   4,	    63,
		 64,	  65,	       mtu - 1,	    mtu,   mtu + 1, 2 * mtu - 1,
		 2 * mtu, 2 * mtu + 1, 3 * mtu + 2, 16384, 16385,   60001 };
}

} // namespace fixture

int main(int argc, char **argv)
{
	testing::InitGoogleTest(&argc, argv);
	if (argc != 1 && argc != 3) {
		std::cerr << "usage: " << argv[0] << " [--gtest_OPTION...] [SPEC_A SPEC_B]\n";
		return 2;
	}
	try {
		return argc == 3 ? fixture::RunOnSpecs(argv[1], argv[2])
				 : fixture::RunOnLocalAndSimulator();
	} catch (const std::exception &error) {
		std::cerr << argv[0] << ": " << error.what() << "\n";
		return 1;
	}
}
