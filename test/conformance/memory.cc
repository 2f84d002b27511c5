// SPDX-License-Identifier: BSD-3-Clause
// Keys, MRs, memory windows and library-allocated memory.
#include "conformance/case.h"

using namespace fixture;

namespace
{

constexpr Requirement kWindows = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW>;
constexpr Requirement kType2Windows = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_WINDOW_2B>;
constexpr Requirement kInvalidation = HasVerbsCap<RDMANIC_VERBS_CAP_MEM_EXTENSIONS>;

rdmanic_mr_attr QueryMr(const Buffer &buffer)
{
	rdmanic_mr_attr attr;

	rdmanic_mr_query(buffer.mr, &attr);
	return attr;
}

// Binds a window to `range`, and returns the range under the window's key.
Slice BindWindow(Qp &qp, const MemoryWindow &window, const Slice &range,
		 uint32_t access = kRemoteAccess)
{
	const uint32_t key = window.GetNextKey();

	EXPECT_EQ(qp.Execute(Bind(key, range, access)), RDMANIC_WC_OK);
	EXPECT_EQ(rdmanic_mw_key(window), key);
	return range.WithKey(key);
}

// A buffer in a protection domain that no QP belongs to.
struct ForeignPdBuffer : Buffer {
	explicit ForeignPdBuffer(Node &node) : Buffer(node, 64)
	{
		rdmanic_mr_attr attr = QueryMr(*this);

		CheckResult(rdmanic_pd_alloc(node.dev, &pd));
		attr.pd = pd;
		CheckResult(rdmanic_mr_rereg(mr, &attr));
	}

	~ForeignPdBuffer()
	{
		EXPECT_EQ(rdmanic_pd_free(pd), -EBUSY);
		Deregister();
		EXPECT_EQ(rdmanic_pd_free(pd), 0);
	}

	rdmanic_pd *pd = nullptr;
};

} // namespace

CASE(RemoteKey, MustBeRegisteredInTheQpsPd)
{
	const ForeignPdBuffer foreign_buffer(b);
	Buffer deregistered(b, 64);

	deregistered.Deregister();
	for (const Slice &target : { remote_buffer.WithKey(remote_buffer.key ^ 1),
				     remote_buffer.WithKey(remote_buffer.key ^ 0x800000),
				     Slice(deregistered), Slice(foreign_buffer) }) {
		ExpectRemoteError(Write(local_buffer.GetPrefix(8), target),
				  RDMANIC_WC_REMOTE_ACCESS);
		ExpectRemoteError(Read(local_buffer.GetPrefix(8), target),
				  RDMANIC_WC_REMOTE_ACCESS);
		EXPECT_TRUE(target.IsPoisoned());
	}
}

CASE(RemoteKey, ReachesNoByteOutsideItsRegion)
{
	rdmanic_mr_attr attr = QueryMr(remote_buffer);
	Slice wrapping = remote_buffer;

	attr.addr = remote_buffer.data + 100;
	attr.iova = remote_buffer.addr + 100;
	attr.length = 3 * mtu;
	CheckResult(rdmanic_mr_rereg(remote_buffer.mr, &attr));
	wrapping.addr = UINT64_MAX - 3;
	for (const Slice &target :
	     { remote_buffer.GetRange(99, 2), remote_buffer.GetRange(99 + 3 * mtu, 2),
	       remote_buffer.GetRange(100, 3 * mtu + 1), wrapping.GetPrefix(200) }) {
		ExpectRemoteError(Write(local_buffer.GetPrefix(target.length), target),
				  RDMANIC_WC_REMOTE_ACCESS);
		ExpectRemoteError(Read(local_buffer.GetPrefix(target.length), target),
				  RDMANIC_WC_REMOTE_ACCESS);
	}
	EXPECT_TRUE(remote_buffer.GetPrefix(100).IsPoisoned() &&
		    remote_buffer.GetSuffix(100 + 3 * mtu).IsPoisoned());
	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write(local_buffer.GetPrefix(3 * mtu), remote_buffer.GetSuffix(100))),
		  RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(remote_buffer.GetRange(100, 3 * mtu),
				     local_buffer.GetPrefix(3 * mtu)));
}

CASE(RemoteKey, GrantsOnlyItsAccess)
{
	const Buffer no_write(b, 8, kAllAccess & ~RDMANIC_ACCESS_REMOTE_WRITE);
	const Buffer no_read(b, 8, kAllAccess & ~RDMANIC_ACCESS_REMOTE_READ);

	ExpectRemoteError(Read(local_buffer.GetPrefix(8), no_read), RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_FALSE(local_buffer.GetPrefix(8).IsPoisoned());
	Connect(qa, qb);
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(8), no_write),
			  RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_TRUE(no_write.IsPoisoned());
	qb.WaitForEvent(RDMANIC_EVENT_QP_ACCESS_ERROR);
}

CASE(RemoteKey, AtomicsNeedTheirOwnAccess, rdmanic_cap_atomics)
{
	const Buffer word(b, 8, kAllAccess & ~RDMANIC_ACCESS_REMOTE_ATOMIC);

	ExpectRemoteError(FetchAdd(local_buffer.GetPrefix(8), word, 1), RDMANIC_WC_REMOTE_ACCESS);
	EXPECT_TRUE(word.IsPoisoned());
}

CASE(RemoteKey, TheQpMayForbidWhatTheKeyAllows)
{
	rdmanic_qp_attr attr{};

	Connect(qa, qb);
	attr.access = RDMANIC_ACCESS_REMOTE_READ;
	CheckResult(rdmanic_qp_modify(qb, &attr, RDMANIC_QP_ATTR_ACCESS));
	qa.Post(Write(local_buffer.GetPrefix(8), remote_buffer));
	qa.WaitForState(RDMANIC_QP_ERROR);
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(LocalKey, IsCheckedLikeARemoteOne)
{
	const ForeignPdBuffer foreign_buffer(a);
	const Buffer read_only(a, 64, 0);

	for (const Wr &wr :
	     { Write(local_buffer.GetPrefix(8).WithKey(local_buffer.key ^ 1), remote_buffer),
	       Write(foreign_buffer, remote_buffer),
	       Write(local_buffer.GetRange(local_buffer.length - 7, 8), remote_buffer),
	       Read(read_only, remote_buffer) }) {
		Qp from(a);
		Qp to(b);

		Connect(from, to);
		EXPECT_EQ(from.Execute(wr), RDMANIC_WC_LOCAL_PROTECTION);
		EXPECT_EQ(from.GetState(), RDMANIC_QP_ERROR);
	}
	EXPECT_TRUE(remote_buffer.IsPoisoned());
}

CASE(LocalKey, AReceiveNeedsLocalWrite)
{
	const Buffer read_only(b, 64, 0);

	Connect(qa, qb);
	qb.PostRecv(read_only);
	ExpectRemoteError(qa, qb, Send(local_buffer.GetPrefix(8)), RDMANIC_WC_REMOTE_OPERATION);
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().status, RDMANIC_WC_LOCAL_PROTECTION);
	EXPECT_TRUE(read_only.IsPoisoned());
}

CASE(Region, RemoteWritesNeedLocalWrite)
{
	rdmanic_mr *mr = nullptr;

	EXPECT_EQ(rdmanic_mr_reg(a.pd, local_buffer.data, 8, RDMANIC_ACCESS_REMOTE_WRITE, &mr),
		  -EINVAL);
	EXPECT_EQ(rdmanic_mr_reg(a.pd, local_buffer.data, 8, RDMANIC_ACCESS_REMOTE_ATOMIC, &mr),
		  -EINVAL);
}

CASE(Region, SupportsZeroBasedAndArbitraryIova)
{
	const Buffer zero_based(b, 100, kAllAccess | RDMANIC_ACCESS_ZERO_BASED);
	rdmanic_mr_attr attr = QueryMr(local_buffer);

	attr.iova = local_buffer.addr = 0x7000000000001234;
	CheckResult(rdmanic_mr_rereg(local_buffer.mr, &attr));
	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write(local_buffer.GetRange(7, 90), zero_based.GetSuffix(10))),
		  RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(zero_based.GetSuffix(10), local_buffer.GetRange(7, 90)));
}

CASE(Region, ReregistrationKeepsTheKeyAndChangesAccess)
{
	rdmanic_mr_attr attr = QueryMr(remote_buffer);

	Connect(qa, qb);
	ASSERT_EQ(qa.Execute(Write(local_buffer.GetPrefix(8), remote_buffer)), RDMANIC_WC_OK);
	attr.access = RDMANIC_ACCESS_REMOTE_WRITE;
	EXPECT_EQ(rdmanic_mr_rereg(remote_buffer.mr, &attr), -EINVAL);
	EXPECT_EQ(QueryMr(remote_buffer).access, kAllAccess);
	WaitForPeerExecution(qa);
	attr.access = RDMANIC_ACCESS_REMOTE_READ;
	CheckResult(rdmanic_mr_rereg(remote_buffer.mr, &attr));
	EXPECT_EQ(rdmanic_mr_key(remote_buffer.mr), remote_buffer.key);
	EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(8), remote_buffer)), RDMANIC_WC_OK);
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(8), remote_buffer),
			  RDMANIC_WC_REMOTE_ACCESS);
}

CASE(Region, DeregistrationStopsAWriteHalfWay)
{
	const Buffer source(a, 16 << 20, 0);
	Buffer target(b, source.length);

	source.GetPrefix(8).FillRandom(1);
	source.GetSuffix(source.length - 8).FillRandom(2);
	Connect(qa, qb);
	qa.Post(Write(source, target));
	loop.WaitUntil([&] { return !target.GetPrefix(8).IsPoisoned(); }, "the first bytes");
	target.Deregister();
	qa.WaitForState(RDMANIC_QP_ERROR);
	EXPECT_TRUE(target.GetSuffix(source.length - 8).IsPoisoned());
}

CASE(MemoryWindow, Type1GrantsItsRangeUntilBoundAgain, kWindows)
{
	const Buffer local_only(b, 4096, RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_MW_BIND);
	const MemoryWindow window(b, RDMANIC_MW_TYPE_1);
	Qp binder_peer(a);
	Qp binder(b);

	Connect(qa, qb);
	Connect(binder_peer, binder);
	const Slice first = BindWindow(binder, window, local_only.GetRange(64, 128),
				       RDMANIC_ACCESS_REMOTE_WRITE);

	ASSERT_EQ(qa.Execute(Write(local_buffer.GetPrefix(128), first)), RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(first, local_buffer.GetPrefix(128)));
	ExpectRemoteError(Write(local_buffer.GetPrefix(129), first), RDMANIC_WC_REMOTE_ACCESS);
	ExpectRemoteError(Read(local_buffer.GetPrefix(8), first), RDMANIC_WC_REMOTE_ACCESS);
	const Slice second = BindWindow(binder, window, local_only.GetRange(64, 8));

	EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(8), second)), RDMANIC_WC_OK);
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(8), first),
			  RDMANIC_WC_REMOTE_ACCESS);
}

CASE(MemoryWindow, KeepsItsMrBusy, kWindows)
{
	MemoryWindow window(b, RDMANIC_MW_TYPE_1);
	const rdmanic_mr_attr attr = QueryMr(remote_buffer);

	Connect(qa, qb);
	const Slice view = BindWindow(qb, window, remote_buffer.GetPrefix(8));

	EXPECT_EQ(rdmanic_mr_dereg(remote_buffer.mr), -EBUSY);
	EXPECT_EQ(rdmanic_mr_rereg(remote_buffer.mr, &attr), -EBUSY);
	window.Destroy();
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(8), view), RDMANIC_WC_REMOTE_ACCESS);
	remote_buffer.Deregister();
}

CASE(MemoryWindow, NeedsARegionThatAllowsAndCoversIt, kWindows)
{
	const Buffer unbindable(b, 64, RDMANIC_ACCESS_LOCAL_WRITE);
	const Buffer read_only(b, 64, RDMANIC_ACCESS_MW_BIND);
	const MemoryWindow window(b, RDMANIC_MW_TYPE_1);

	for (const Slice &range : { Slice(unbindable), Slice(read_only),
				    remote_buffer.GetRange(1, remote_buffer.length) }) {
		Qp from(a);
		Qp to(b);

		Connect(from, to);
		EXPECT_EQ(to.Execute(Bind(window.GetNextKey(), range, kRemoteAccess)),
			  RDMANIC_WC_BIND_ERROR);
	}
}

CASE(MemoryWindow, Type2ServesOnlyItsQpAndBindsOnce, kType2Windows)
{
	const MemoryWindow window(b, RDMANIC_MW_TYPE_2);

	Connect(qa, qb);
	const Slice view = BindWindow(qb, window, remote_buffer.GetPrefix(64));

	ExpectRemoteError(Write(local_buffer.GetPrefix(8), view), RDMANIC_WC_REMOTE_ACCESS);
	ASSERT_EQ(qa.Execute(Write(local_buffer.GetPrefix(64), view)), RDMANIC_WC_OK);
	EXPECT_TRUE(WaitForPlacement(view, local_buffer.GetPrefix(64)));
	EXPECT_EQ(qb.Execute(Bind(window.GetNextKey(), remote_buffer.GetPrefix(8), kRemoteAccess)),
		  RDMANIC_WC_BIND_ERROR);
}

CASE(Invalidate, LocalInvalidateAllowsRebindingAWindow, kType2Windows, kInvalidation)
{
	const MemoryWindow window(b, RDMANIC_MW_TYPE_2);

	Connect(qa, qb);
	const Slice first = BindWindow(qb, window, remote_buffer.GetPrefix(64));

	ASSERT_EQ(qb.Execute(LocalInvalidate(first.key)), RDMANIC_WC_OK);
	const Slice second = BindWindow(qb, window, remote_buffer.GetPrefix(64));

	EXPECT_EQ(qa.Execute(Read(local_buffer.GetPrefix(8), second)), RDMANIC_WC_OK);
	ExpectRemoteError(qa, qb, Read(local_buffer.GetPrefix(8), first), RDMANIC_WC_REMOTE_ACCESS);
}

CASE(Invalidate, SendWithInvalidateUnbindsAWindowAndReportsTheKey, kType2Windows, kInvalidation)
{
	const MemoryWindow window(b, RDMANIC_MW_TYPE_2);
	Slice view;

	Connect(qa, qb);
	for (const uint32_t size : { 8U, 2 * mtu + 1 }) {
		view = BindWindow(qb, window, remote_buffer.GetPrefix(64));
		qb.PostRecv(remote_buffer.GetSuffix(64));
		ASSERT_EQ(qa.Execute(Send(local_buffer.GetPrefix(size)).SetInvalidateKey(view.key)),
			  RDMANIC_WC_OK);
		const rdmanic_wc wc = qb.recv_cq.WaitForCompletion();

		EXPECT_EQ(wc.flags, RDMANIC_WC_WITH_INV);
		EXPECT_EQ(wc.invalidated_key, view.key);
		EXPECT_EQ(wc.length, size);
	}
	ExpectRemoteError(qa, qb, Write(local_buffer.GetPrefix(8), view), RDMANIC_WC_REMOTE_ACCESS);
}

CASE(Invalidate, AnUnknownKeyIsAnError, kInvalidation)
{
	Qp from(a);
	Qp to(b);

	Connect(qa, qb);
	EXPECT_NE(qa.Execute(LocalInvalidate(local_buffer.key ^ 1)), RDMANIC_WC_OK);
	Connect(from, to);
	to.PostRecv(remote_buffer);
	from.Post(Send(local_buffer.GetPrefix(8)).SetInvalidateKey(remote_buffer.key ^ 1));
	EXPECT_NE(to.recv_cq.WaitForCompletion().status, RDMANIC_WC_OK);
	from.WaitForState(RDMANIC_QP_ERROR);
}

CASE(LibraryMemory, SupportsSendWriteAndRead)
{
	constexpr size_t kSize = 100001;
	const Buffer local_memory(a, 2 * kSize, kAllAccess, Buffer::kLibrary);
	const Buffer remote_memory(b, 2 * kSize, kAllAccess, Buffer::kLibrary);

	EXPECT_EQ(local_memory.addr % 4096, 0U);
	EXPECT_EQ(rdmanic_mem_free(a.dev, local_memory.data), -EBUSY);
	local_memory.GetPrefix(kSize).FillRandom(3);
	Connect(qa, qb);
	qb.PostRecv(remote_memory.GetSuffix(kSize));
	qa.Post(Write(local_memory.GetPrefix(kSize), remote_memory).SetUnsignaled());
	qa.Post(Send(local_memory.GetPrefix(kSize)).SetUnsignaled());
	ASSERT_EQ(qa.Execute(Read(local_memory.GetSuffix(kSize), remote_memory)), RDMANIC_WC_OK);
	for (const Slice &copy : { remote_memory.GetPrefix(kSize), remote_memory.GetSuffix(kSize),
				   local_memory.GetSuffix(kSize) })
		EXPECT_TRUE(copy.HasSameBytes(local_memory.GetPrefix(kSize)));
}

CASE(LibraryMemory, IsCopiedOnceBetweenLanes, HasDriverCap<RDMANIC_DRIVER_CAP_SHARED_MEMORY>)
{
	Node sibling(loop, a);
	Qp peer(sibling);
	const Buffer target(sibling, 65536);

	Connect(qa, peer);
	// Each round allocates a new buffer, which may reuse the previous one's address.
	for (uint64_t round = 0; round < 3; round++) {
		const Buffer source(a, target.length, kAllAccess, Buffer::kLibrary);
		const uint64_t before = a.GetCounter("sent_by_reference");

		ASSERT_EQ(qa.Execute(Write(source.FillRandom(round), target)), RDMANIC_WC_OK);
		EXPECT_TRUE(target.HasSameBytes(source));
		EXPECT_GT(a.GetCounter("sent_by_reference"), before);
	}
}
