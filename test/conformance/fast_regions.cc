// SPDX-License-Identifier: BSD-3-Clause
// Fast registration, SG lists with gaps, protection information and the local DMA lkey.
#include "conformance/case.h"
#include "support/regions.h"

using namespace fixture;

namespace
{

constexpr Requirement kFastRegistration = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_EXTENSIONS>;
constexpr Requirement kGaps = HasDriverCap<RDMANIC_DRIVER_CAP_SG_GAPS>;
constexpr Requirement kDmaKey = HasDriverCap<RDMANIC_DRIVER_CAP_LOCAL_DMA_LKEY>;
constexpr Requirement kIntegrity = HasDriverCap<RDMANIC_DRIVER_CAP_INTEGRITY>;

std::vector<iovec> ToIovecs(const Slice &slice)
{
	return { { slice.data, slice.length } };
}

uint32_t GetDmaLkey(const Node &node)
{
	uint32_t key;

	CheckResult(rdmanic_pd_dma_lkey(node.pd, &key));
	return key;
}

} // namespace

CASE(GapRegion, ServesEitherEndOfEveryTransfer, kGaps)
{
	Frmr local_region(a, 200);
	Frmr remote_region(b, 200);
	Random random(1);

	Connect(qa, qb);
	for (const size_t count : { 1, 2, 16, 200 }) {
		const size_t len = 1 + random.DrawBelow(count == 200 ? 300 : 60000);
		const size_t skip = random.DrawBelow(len);
		const Bytes data = MakeRandomBytes(len, count);
		const Bytes tail(data.begin() + skip, data.end());
		ScatteredBuffer local_fragments(SplitLength(len, count, random));
		ScatteredBuffer remote_fragments(SplitLength(len, count, random));
		const Slice local = local_region.Register(qa, local_fragments.fragments, len);
		const Slice remote = remote_region.Register(qb, remote_fragments.fragments, len);

		local_fragments.Scatter(data);
		EXPECT_EQ(qa.Execute(Write(local, remote)), RDMANIC_WC_OK);
		EXPECT_EQ(qa.Execute(
				  Read(local_buffer.GetPrefix(len - skip), remote.GetSuffix(skip))),
			  RDMANIC_WC_OK);
		EXPECT_EQ(remote_fragments.Gather(), data);
		EXPECT_EQ(local_buffer.GetPrefix(len - skip).CopyBytes(), tail);

		EXPECT_EQ(
			qa.Execute(Read(local, remote_buffer.GetPrefix(len).FillRandom(count + 1))),
			RDMANIC_WC_OK);
		EXPECT_EQ(local_fragments.Gather(), remote_buffer.GetPrefix(len).CopyBytes());

		qb.PostRecv(remote);
		EXPECT_EQ(qa.Execute(Send(local)), RDMANIC_WC_OK);
		EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, len);
		EXPECT_EQ(remote_fragments.Gather(), local_fragments.Gather());
		EXPECT_TRUE(local_fragments.GapsAreIntact() && remote_fragments.GapsAreIntact());
		EXPECT_EQ(qa.Execute(LocalInvalidate(local.key)), RDMANIC_WC_OK);
		EXPECT_EQ(qb.Execute(LocalInvalidate(remote.key)), RDMANIC_WC_OK);
	}
}

CASE(GapRegion, AcceptsAnAtomicOnlyInsideOneFragment, kGaps, rdmanic_cap_atomics)
{
	Frmr region(b, 2);

	Connect(qa, qb);
	const Slice remote = region.Register(
		qb, { { remote_buffer.data, 12 }, { remote_buffer.data + 64, 12 } }, 24);

	remote_buffer.GetWord() = 40;
	EXPECT_EQ(qa.Execute(FetchAdd(local_buffer.GetPrefix(8), remote, 2)), RDMANIC_WC_OK);
	EXPECT_EQ(remote_buffer.GetWord(), 42U);
	ExpectRemoteError(FetchAdd(local_buffer.GetPrefix(8), remote.GetSuffix(8), 1),
			  RDMANIC_WC_REMOTE_INVALID_REQUEST);
	EXPECT_TRUE(remote_buffer.GetSuffix(8).IsPoisoned());
}

CASE(Frmr, GrantsOnlyItsRangeRightsAndKey, kFastRegistration)
{
	Frmr region(b, 1);
	const Slice unregistered = { nullptr, Frmr::kAddr, 8, rdmanic_mr_key(region) };

	ExpectRemoteError(Read(local_buffer.GetPrefix(8), unregistered), RDMANIC_WC_REMOTE_ACCESS);
	Connect(qa, qb);
	const Slice remote = region.Register(qb, ToIovecs(remote_buffer.GetPrefix(100)), 100,
					     nullptr, RDMANIC_ACCESS_REMOTE_READ);

	EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(100), remote)), RDMANIC_WC_OK);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), unregistered), RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Read(local_buffer.GetPrefix(101), remote), RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Write(local_buffer.GetPrefix(8).FillRandom(1), remote),
			  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_EQ(qb.Execute(LocalInvalidate(remote.key)), RDMANIC_WC_OK);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), remote), RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(Frmr, IsInvalidatedByThePeersSend, kFastRegistration)
{
	Frmr region(b, 1);

	Connect(qa, qb);
	const Slice remote = region.Register(qb, ToIovecs(remote_buffer.GetPrefix(100)), 100);

	qb.PostRecv(remote_buffer.GetSuffix(100));
	qa.Post(Write(local_buffer.GetPrefix(100), remote).SetUnsignaled());
	EXPECT_EQ(qa.Execute(Send(local_buffer.GetPrefix(4)).SetInvalidateKey(remote.key)),
		  RDMANIC_WC_OK);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().invalidated_key, remote.key);
	EXPECT_TRUE(remote_buffer.GetPrefix(100).HasSameBytes(local_buffer.GetPrefix(100)));
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), remote), RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_EQ(qb.Execute(LocalInvalidate(remote.key)), RDMANIC_WC_OK);
}

CASE(Frmr, IsReregisteredInOneWrChain, kFastRegistration)
{
	Frmr region(a, 1);

	Connect(qa, qb);
	const Slice first = region.Register(qa, ToIovecs(local_buffer.GetPrefix(30000)), 30000);
	const Wr again = region.MakeRegMrWr();

	CheckResult(
		rdmanic_mr_map(region, ToIovecs(local_buffer.GetRange(30000, 30000)).data(), 1));
	qa.Post(Write(first, remote_buffer).SetUnsignaled());
	qa.Post(LocalInvalidate(first.key).SetUnsignaled());
	qa.Post(Wr(again).SetUnsignaled());
	EXPECT_EQ(qa.Execute(Write(first.WithKey(again.reg.key), remote_buffer.GetSuffix(30000))),
		  RDMANIC_WC_OK);
	EXPECT_TRUE(
		WaitForPlacement(remote_buffer.GetPrefix(60000), local_buffer.GetPrefix(60000)));
}

CASE(Frmr, RejectsInvalidRegistrations, kFastRegistration)
{
	Frmr unmapped(a, 1);
	Frmr mapped(a, 1);
	Frmr valid(a, 1);
	Wr wrapping = mapped.MakeRegMrWr();
	Wr ordinary = wrapping;

	Connect(qa, qb);
	valid.Register(qa, ToIovecs(local_buffer), local_buffer.length);
	CheckResult(rdmanic_mr_map(mapped, ToIovecs(local_buffer).data(), 1));
	wrapping.reg.addr = UINT64_MAX - 9;
	ordinary.reg.key = local_buffer.key;
	for (const Wr &wr :
	     { unmapped.MakeRegMrWr(), valid.MakeRegMrWr(), wrapping, ordinary,
	       mapped.MakeRegMrWr(RDMANIC_ACCESS_REMOTE_WRITE), mapped.MakeRegMrWr(kAllAccess) }) {
		Qp from(a);
		Qp to(b);

		Connect(from, to);
		EXPECT_EQ(from.Execute(wr), RDMANIC_WC_BIND_ERROR);
	}
	EXPECT_EQ(qa.Execute(mapped.MakeRegMrWr()), RDMANIC_WC_OK);
}

CASE(LocalDmaKey, CoversAnyLocalBuffer, kDmaKey)
{
	Bytes source = MakeRandomBytes(20000, 1);
	Bytes sink(source.size());
	const auto slice = [](Bytes &bytes, uint32_t key) {
		return Slice{ bytes.data(), reinterpret_cast<uintptr_t>(bytes.data()),
			      static_cast<uint32_t>(bytes.size()), key };
	};

	Connect(qa, qb);
	qb.PostRecv(slice(sink, GetDmaLkey(b)));
	EXPECT_EQ(qa.Execute(Send(slice(source, GetDmaLkey(a)))), RDMANIC_WC_OK);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	EXPECT_EQ(sink, source);
	EXPECT_EQ(qa.Execute(Read(slice(source, GetDmaLkey(a)), remote_buffer)), RDMANIC_WC_OK);
	EXPECT_TRUE(slice(source, 0).IsPoisoned());
}

CASE(LocalDmaKey, IsNeverARemoteKey, kDmaKey)
{
	const Slice target = remote_buffer.WithKey(GetDmaLkey(b));

	ExpectRemoteError(Write(local_buffer.GetPrefix(8), target), RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), target), RDMANIC_WC_REMOTE_ACCESS);
	if (rdmanic_cap_atomics(a.dev))
		ExpectRemoteError(FetchAdd(local_buffer.GetPrefix(8), target, 1),
				  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(LocalDmaKey, CannotBackAWindow, kDmaKey, HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW>)
{
	const MemoryWindow window(a, RDMANIC_MW_TYPE_1);

	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(Bind(window.GetNextKey(), local_buffer.WithKey(GetDmaLkey(a)),
				  kRemoteAccess)),
		  RDMANIC_WC_BIND_ERROR);
}

CASE(Integrity, IsInsertedForTheWireAndStrippedFromIt, kIntegrity, kGaps)
{
	Frmr local_region(a, 5, 100);
	Frmr remote_region(b, 5, 100);
	Random random(2);

	Connect(qa, qb);
	for (const rdmanic_pi &pi :
	     { MakePi(1, 512, RDMANIC_PI_ABSENT, true), MakePi(2, 4096, RDMANIC_PI_ABSENT, true),
	       MakePi(3, 512, RDMANIC_PI_ABSENT, true) }) {
		const Bytes data = MakeRandomBytes(12 * 4096, pi.type);
		const Bytes wire = InterleaveTuples(data, pi);
		ScatteredBuffer local_fragments(SplitLength(data.size(), 5, random));
		ScatteredBuffer remote_fragments(SplitLength(data.size(), 5, random));
		const Slice local =
			local_region.Register(qa, local_fragments.fragments, wire.size(), &pi);
		const Slice remote =
			remote_region.Register(qb, remote_fragments.fragments, wire.size(), &pi);

		local_fragments.Scatter(data);
		EXPECT_EQ(qa.Execute(Write(local, remote_buffer)), RDMANIC_WC_OK);
		EXPECT_EQ(qa.Execute(Write(local, remote)), RDMANIC_WC_OK);
		EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(wire.size()), remote)),
			  RDMANIC_WC_OK);
		EXPECT_EQ(remote_buffer.GetPrefix(wire.size()).CopyBytes(), wire);
		EXPECT_EQ(remote_fragments.Gather(), data);
		EXPECT_EQ(local_buffer.GetPrefix(wire.size()).CopyBytes(), wire);
		EXPECT_FALSE(local_region.PopPiError() || remote_region.PopPiError());
		EXPECT_EQ(qa.Execute(LocalInvalidate(local.key)), RDMANIC_WC_OK);
		EXPECT_EQ(qb.Execute(LocalInvalidate(remote.key)), RDMANIC_WC_OK);
	}
}

CASE(Integrity, FailsATransferOrOnlyRecordsItsBadBlock, kIntegrity)
{
	rdmanic_pi pi = MakePi(1, 512, RDMANIC_PI_ABSENT, true);
	const Bytes wire = InterleaveTuples(MakeRandomBytes(40 * 512, 3), pi);
	const Slice source = local_buffer.GetPrefix(wire.size());

	std::copy(wire.begin(), wire.end(), local_buffer.data);
	local_buffer.data[33 * 520 + 519] ^= 1;
	Connect(qa, qb);
	for (const bool continues_on_error : { false, true }) {
		Frmr region(b, 1, 40);

		pi.flags = continues_on_error ? RDMANIC_PI_CONTINUE : 0;
		const Wr write = Write(
			source, region.Register(qb, ToIovecs(remote_buffer.GetPrefix(40 * 512)),
						wire.size(), &pi));

		if (continues_on_error) {
			EXPECT_EQ(qa.Execute(write), RDMANIC_WC_OK);
			WaitForPeerExecution(qa);
		} else {
			ExpectRemoteError(write, RDMANIC_WC_REMOTE_ACCESS);
		}
		const rdmanic_pi_error error = region.PopPiError().value();

		EXPECT_EQ(std::tuple(error.field, error.block, error.expected, error.actual),
			  std::tuple(RDMANIC_PI_REF_TAG, 33U, 30U, 31U));
		EXPECT_EQ(remote_buffer.GetRange(39 * 512, 512).IsPoisoned(), !continues_on_error);
		EXPECT_FALSE(region.PopPiError());
	}
}
