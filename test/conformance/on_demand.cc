// SPDX-License-Identifier: BSD-3-Clause
// On-demand paging, and MRs whose pages are unmapped, replaced or protected.
#include <sys/mman.h>
#include <unistd.h>

#include "conformance/case.h"
#include "support/regions.h"

using namespace fixture;

namespace
{

constexpr Requirement kOdp = HasDriverCap<RDMANIC_DRIVER_CAP_ODP>;
constexpr Requirement kFaultGuard = HasDriverCap<RDMANIC_DRIVER_CAP_FAULT_GUARD>;
constexpr Requirement kUnmapMonitor = HasDriverCap<RDMANIC_DRIVER_CAP_UNMAP_MONITOR>;

rdmanic_wc_status ExecuteOnNewConnection(Node &from, Node &to, const Wr &wr)
{
	Qp from_qp(from);
	Qp to_qp(to);

	Connect(from_qp, to_qp);
	return from_qp.Execute(wr);
}

} // namespace

CASE(OnDemand, MakesResidentOnlyThePagesThatAreTouched, kOdp)
{
	constexpr size_t kCheckedBytes = size_t{ 1 } << 30;
	const MappedRegion sparse(b, size_t{ 1 } << 40, kOnDemand);

	EXPECT_EQ(sparse.CountResidentPages(kCheckedBytes), 0U);
	Connect(qa, qb);
	for (const size_t offset :
	     { size_t{ 0 }, kCheckedBytes / 2, sparse.size - 2 * kPageSize }) {
		const Slice target = sparse.GetRange(offset, 2 * kPageSize);

		EXPECT_EQ(qa.Execute(Write(local_buffer.GetPrefix(target.length), target)),
			  RDMANIC_WC_OK);
		WaitForPeerExecution(qa);
		EXPECT_TRUE(target.HasSameBytes(local_buffer.GetPrefix(target.length)));
	}
	EXPECT_EQ(sparse.CountResidentPages(kCheckedBytes), 4U);
}

CASE(OnDemand, FollowsARangeThatIsRemapped, kOdp)
{
	MappedRegion region(b, 3 * kPageSize, kOnDemand);
	const Slice sink = local_buffer.GetPrefix(region.length);

	Connect(qa, qb);
	region.FillRandom(1);
	EXPECT_EQ(qa.Execute(Read(sink, region)), RDMANIC_WC_OK);
	region.RemapPage(1);
	region.GetRange(kPageSize, kPageSize).FillRandom(2);
	EXPECT_FALSE(sink.HasSameBytes(region));
	EXPECT_EQ(qa.Execute(Read(sink, region)), RDMANIC_WC_OK);
	EXPECT_TRUE(sink.HasSameBytes(region));
}

CASE(OnDemand, CanCoverTheWholeAddressSpace, kOdp)
{
	rdmanic_mr *implicit_mr;

	CheckResult(rdmanic_mr_reg(b.pd, nullptr, SIZE_MAX, kOnDemand, &implicit_mr));
	const Slice target = remote_buffer.WithKey(rdmanic_mr_key(implicit_mr));

	Connect(qa, qb);
	EXPECT_EQ(qa.Execute(Write(local_buffer, target)), RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(remote_buffer, local_buffer));
	// Unmapped, non-canonical, kernel and wrapping addresses.
	for (const uint64_t addr : { 0UL, 1UL << 62, 0xffff'8880'0000'0000, UINT64_MAX - 3 }) {
		ExpectRemoteError(Read(local_buffer.GetPrefix(8), { nullptr, addr, 8, target.key }),
				  RDMANIC_WC_REMOTE_ACCESS);
		ExpectRemoteError(
			Write(local_buffer.GetPrefix(800), { nullptr, addr, 800, target.key }),
			RDMANIC_WC_REMOTE_ACCESS);
	}
	EXPECT_EQ(rdmanic_mr_dereg(implicit_mr), 0);
}

CASE(OnDemand, FailsARequestForAnUnmappedOrProtectedPage, kOdp)
{
	MappedRegion region(b, 8 * kPageSize, kOnDemand);

	region.ProtectPage(1, PROT_READ);
	ExpectRemoteError(Write(local_buffer.GetPrefix(2 * kPageSize), region),
			  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_EQ(ExecuteOnNewConnection(a, b, Read(local_buffer.GetPrefix(2 * kPageSize), region)),
		  RDMANIC_WC_OK);
	if (rdmanic_cap_atomics(a.dev))
		ExpectRemoteError(
			FetchAdd(local_buffer.GetPrefix(8), region.GetSuffix(kPageSize), 1),
			RDMANIC_WC_REMOTE_ACCESS);
	Connect(qa, qb);
	region.UnmapPage(5);
	ExpectRemoteError(qa, qb, Read(local_buffer.GetPrefix(region.length), region),
			  RDMANIC_WC_REMOTE_ACCESS);
}

CASE(OnDemand, FailsARequestPastTheEndOfATruncatedFile, kOdp)
{
	const int file = memfd_create("truncated", 0);

	ASSERT_EQ(ftruncate(file, 2 * kPageSize), 0);
	const MappedRegion region(b, 2 * kPageSize, kOnDemand, file);

	region.FillRandom(1);
	ASSERT_EQ(ftruncate(file, kPageSize), 0);
	close(file);
	EXPECT_EQ(ExecuteOnNewConnection(a, b, Read(local_buffer.GetPrefix(kPageSize), region)),
		  RDMANIC_WC_OK);
	ExpectRemoteError(Read(local_buffer.GetPrefix(kPageSize + 1), region),
			  RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Write(local_buffer.GetPrefix(16), region.GetSuffix(kPageSize)),
			  RDMANIC_WC_REMOTE_ACCESS);
}

CASE(UnmapMonitor, DeniesRemoteAccessOnlyToAReplacedPage, kUnmapMonitor)
{
	MappedRegion region(b, 3 * kPageSize, kAllAccess);
	const Slice replaced = region.GetRange(kPageSize, kPageSize);

	region.RemapPage(1);
	replaced.Poison();
	ExpectRemoteError(Write(local_buffer.GetPrefix(8), replaced), RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), replaced), RDMANIC_WC_REMOTE_ACCESS);
	if (rdmanic_cap_atomics(a.dev))
		ExpectRemoteError(FetchAdd(local_buffer.GetPrefix(8), replaced, 1),
				  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_TRUE(replaced.IsPoisoned());
	Connect(qa, qb);
	for (const Slice &intact :
	     { region.GetPrefix(kPageSize), region.GetSuffix(2 * kPageSize) }) {
		EXPECT_EQ(qa.Execute(Write(local_buffer.GetPrefix(kPageSize), intact)),
			  RDMANIC_WC_OK);
		EXPECT_TRUE(WaitForPlacement(intact, local_buffer.GetPrefix(kPageSize)));
	}
}

CASE(UnmapMonitor, CoversLocalBuffers, kUnmapMonitor)
{
	MappedRegion region(a, kPageSize, kAllAccess);

	Connect(qa, qb);
	qa.PostRecv(region);
	region.RemapPage(0);
	region.Poison();
	EXPECT_EQ(ExecuteOnNewConnection(a, b, Write(region, remote_buffer)),
		  RDMANIC_WC_LOCAL_PROTECTION);
	qb.Post(Send(remote_buffer.GetPrefix(8).FillRandom(1)));
	EXPECT_EQ(qa.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_PROTECTION);
	EXPECT_TRUE(region.IsPoisoned());
}

CASE(UnmapMonitor, CoversWindows, kUnmapMonitor, HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW>)
{
	MappedRegion region(b, 2 * kPageSize, kAllAccess);
	const MemoryWindow window(b, RDMANIC_MW_TYPE_1);
	const Slice bound = region.WithKey(window.GetNextKey());

	Connect(qa, qb);
	ASSERT_EQ(qb.Execute(Bind(bound.key, region, kRemoteAccess)), RDMANIC_WC_OK);
	region.RemapPage(1);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), bound.GetSuffix(kPageSize)),
			  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(kPageSize), bound)), RDMANIC_WC_OK);
	EXPECT_EQ(qb.Execute(Bind(window.GetNextKey(), region, kRemoteAccess)),
		  RDMANIC_WC_BIND_ERROR);
}

CASE(FaultGuard, CoversAnOrdinaryRegionThatAPeerStillWritesTo, kFaultGuard)
{
	MappedRegion region(b, 3 * kPageSize, kAllAccess);

	Connect(qa, qb);
	region.UnmapPage(1);
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(region.length), region),
			  RDMANIC_WC_REMOTE_ACCESS);
}

CASE(FaultGuard, CoversLocalBuffers, kFaultGuard)
{
	MappedRegion region(a, 2 * kPageSize, kAllAccess);

	region.ProtectPage(1, PROT_NONE);
	EXPECT_EQ(ExecuteOnNewConnection(a, b, Write(region, remote_buffer)),
		  RDMANIC_WC_LOCAL_PROTECTION);
	EXPECT_EQ(ExecuteOnNewConnection(a, b, Read(region, remote_buffer)),
		  RDMANIC_WC_LOCAL_PROTECTION);
	Connect(qa, qb);
	qa.PostRecv(region);
	qb.Post(Send(remote_buffer.GetPrefix(region.length)));
	EXPECT_EQ(qa.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_PROTECTION);
}

CASE(FaultGuard, CoversAFastRegionAndLeavesItUsable, kFaultGuard,
     HasDriverCap<RDMANIC_DRIVER_CAP_INTEGRITY>)
{
	const rdmanic_pi pi = MakePi(1, 4096, RDMANIC_PI_ABSENT, true);
	MappedRegion memory(b, 2 * kPageSize, kAllAccess);
	Frmr region(b, 1, 2);

	memory.ProtectPage(1, PROT_NONE);
	Connect(qa, qb);
	for (const rdmanic_pi *protection : { &pi, static_cast<const rdmanic_pi *>(nullptr) }) {
		const Slice remote = region.Register(qb, { { memory.data, memory.size } },
						     memory.size, protection);

		ExpectRemoteError(Read(local_buffer.GetPrefix(remote.length), remote),
				  RDMANIC_WC_REMOTE_ACCESS);
		EXPECT_EQ(qb.Execute(LocalInvalidate(remote.key)), RDMANIC_WC_OK);
	}
}
