// SPDX-License-Identifier: BSD-3-Clause
// The maximum message size. Only `local` transfers it quickly enough for a test.
#include <sys/mman.h>
#include <unistd.h>

#include "conformance/case.h"

using namespace fixture;

namespace
{

constexpr size_t kMaxMessageBytes = size_t{ 1 } << 31;
constexpr size_t kSegmentBytes = 4 << 20;

bool IsLocal(const rdmanic_dev *dev)
{
	return strcmp(rdmanic_dev_info(dev)->link, "local") == 0;
}

// A 2 GiB mapping of three memory segments: the first, the last, and one that all others alias.
struct AliasedMapping : Slice {
	explicit AliasedMapping(Node &node)
	{
		const int fd = memfd_create("mirrored", MFD_CLOEXEC);

		EXPECT_EQ(ftruncate(fd, 3 * kSegmentBytes), 0);
		data = static_cast<uint8_t *>(mmap(nullptr, kMaxMessageBytes, PROT_NONE,
						   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
		for (size_t offset = 0; offset < kMaxMessageBytes; offset += kSegmentBytes) {
			const size_t segment_index = offset == 0 ? 0
						     : offset + kSegmentBytes < kMaxMessageBytes
							     ? 1
							     : 2;

			EXPECT_EQ(mmap(data + offset, kSegmentBytes, PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd,
				       segment_index * kSegmentBytes),
				  data + offset);
		}
		close(fd);
		CheckResult(rdmanic_mr_reg(node.pd, data, kMaxMessageBytes, kAllAccess, &mr));
		addr = reinterpret_cast<uintptr_t>(data);
		length = kMaxMessageBytes;
		key = rdmanic_mr_key(mr);
	}

	~AliasedMapping()
	{
		rdmanic_mr_dereg(mr);
		munmap(data, kMaxMessageBytes);
	}

	void FillSegments(uint64_t seed) const
	{
		GetPrefix(2 * kSegmentBytes).FillRandom(seed);
		GetSuffix(kMaxMessageBytes - kSegmentBytes).FillRandom(~seed);
	}

	bool HasSameSegments(const AliasedMapping &other) const
	{
		return GetPrefix(2 * kSegmentBytes)
			       .HasSameBytes(other.GetPrefix(2 * kSegmentBytes)) &&
		       GetSuffix(kMaxMessageBytes - kSegmentBytes)
			       .HasSameBytes(other.GetSuffix(kMaxMessageBytes - kSegmentBytes));
	}

	rdmanic_mr *mr = nullptr;
};

} // namespace

CASE(Large, TwoGibibytesInOneMessage, IsLocal)
{
	const AliasedMapping local_memory(a);
	const AliasedMapping remote_memory(b);

	Connect(qa, qb);
	qb.PostRecv(remote_memory);
	for (const Wr &wr : { Send(local_memory), Write(local_memory, remote_memory),
			      Read(local_memory, remote_memory) }) {
		(wr.op == RDMANIC_OP_READ ? remote_memory : local_memory).FillSegments(wr.op);
		ASSERT_EQ(qa.Execute(wr), RDMANIC_WC_OK);
		EXPECT_TRUE(remote_memory.HasSameSegments(local_memory));
	}
	EXPECT_EQ(qb.recv_cq.WaitForCompletion().length, kMaxMessageBytes);
}
