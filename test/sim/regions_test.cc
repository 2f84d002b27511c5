// SPDX-License-Identifier: BSD-3-Clause
// FRMRs with gaps and T10 PI, on a network that drops, duplicates and reorders packets.
#include <gtest/gtest.h>

#include "support/regions.h"

using namespace fixture;

TEST(LossyNetwork, ProtectedBlocksSurviveRetransmission)
{
	for (uint64_t seed = 1; seed <= 12; seed++) {
		Network network(seed);
		EventLoop loop(&network);
		Node a(loop, network.AddPort().spec);
		Node b(loop, network.AddPort().spec);
		Qp qa(a);
		Qp qb(b);
		Random random(seed);
		const uint32_t block_bytes = seed % 2 == 0 ? 512 : 4096;
		const rdmanic_pi local_pi = MakePi(1, block_bytes, RDMANIC_PI_ABSENT, true);
		const rdmanic_pi remote_pi = MakePi(1, block_bytes, RDMANIC_PI_INTERLEAVED, true);
		const Bytes data = MakeRandomBytes(200 * 1024, seed);
		const Bytes wire_bytes = InterleaveTuples(data, local_pi);
		ScatteredBuffer local_memory(SplitLength(data.size(), 16, random));
		ScatteredBuffer remote_memory(SplitLength(wire_bytes.size(), 16, random));
		Frmr local_mr(a, 16, 400);
		Frmr remote_mr(b, 16, 400);

		SCOPED_TRACE(seed);
		ConnectWithoutCm(qa, qb);
		const Slice local =
			local_mr.Register(qa, local_memory.fragments, wire_bytes.size(), &local_pi);
		const Slice remote = remote_mr.Register(qb, remote_memory.fragments,
							wire_bytes.size(), &remote_pi);

		network.faults = { 0.03, 0.05, 0.05 };
		local_memory.Scatter(data);
		ASSERT_EQ(qa.Execute(Write(local, remote)), RDMANIC_WC_OK);
		ASSERT_EQ(remote_memory.Gather(), wire_bytes);
		local_memory.Scatter(Bytes(data.size()));
		ASSERT_EQ(qa.Execute(Read(local, remote)), RDMANIC_WC_OK);
		ASSERT_EQ(local_memory.Gather(), data);
		EXPECT_FALSE(local_mr.PopPiError() || remote_mr.PopPiError());
		EXPECT_GT(a.GetCounter("retransmits"), 0U);
		EXPECT_GT(b.GetCounter("duplicate_requests"), 0U);
	}
}
