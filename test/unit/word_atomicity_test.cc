// SPDX-License-Identifier: BSD-3-Clause
// No aligned word tears in a WRITE's placement or a READ's source. The tests single-step every
// access to the region, and so act as a concurrent thread that runs after each instruction.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>

#include "support/regions.h"
#include "support/stream_network.h"

using namespace fixture;

namespace
{

constexpr size_t kRegionBytes = 80 * kPageSize;

// Calls `on_access` after each instruction that accesses `view`, with the offsets that it may have
// touched. The callback must use another mapping of the same memory.
class AccessTracer
{
public:
	using Callback = std::function<void(size_t begin, size_t end)>;

	AccessTracer(uint8_t *view, size_t size, int protection, Callback on_access)
	    : view_(view), size_(size), protection_(protection), on_access_(std::move(on_access))
	{
		current = this;
		InstallHandler(SIGSEGV, HandleFault);
		InstallHandler(SIGTRAP, HandleStep);
		mprotect(view_, size_, PROT_NONE);
	}

	~AccessTracer()
	{
		mprotect(view_, size_, protection_);
		signal(SIGSEGV, SIG_DFL);
	}

private:
	static constexpr greg_t kTrapFlag = 1 << 8; // of RFLAGS
	static constexpr size_t kAccessBytesMax = 64;

	static void InstallHandler(int number, void (*handler)(int, siginfo_t *, void *))
	{
		struct sigaction action = {};

		action.sa_sigaction = handler;
		action.sa_flags = SA_SIGINFO;
		sigaction(number, &action, nullptr);
	}

	static void HandleFault(int, siginfo_t *info, void *context)
	{
		current->offset_ = static_cast<uint8_t *>(info->si_addr) - current->view_;
		if (current->offset_ >= current->size_)
			std::abort();
		mprotect(current->view_, current->size_, current->protection_);
		static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL] |= kTrapFlag;
	}

	static void HandleStep(int, siginfo_t *, void *context)
	{
		const size_t line = current->offset_ / kAccessBytesMax * kAccessBytesMax;

		static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
		mprotect(current->view_, current->size_, PROT_NONE);
		current->on_access_(line - std::min(line, kAccessBytesMax),
				    std::min(current->size_, line + 2 * kAccessBytesMax));
	}

	static inline AccessTracer *current;
	uint8_t *view_;
	size_t size_;
	int protection_;
	Callback on_access_;
	size_t offset_ = 0;
};

// Each aligned word of 2, 4 and 8 bytes must have one value in `labels`, which starts at `offset`.
template <typename T>
testing::AssertionResult CheckWords(const T *labels, size_t offset, size_t len)
{
	for (const size_t width : { 2, 4, 8 }) {
		for (size_t index = -offset % width; index + width <= len; index += width) {
			if (!std::equal(labels + index + 1, labels + index + width, labels + index))
				return testing::AssertionFailure()
				       << "the " << width << "-byte word at byte " << index
				       << " of " << len << " from offset " << offset << " is torn";
		}
	}
	return testing::AssertionSuccess();
}

enum Transport {
	kLocal,
	kRoce,
	kIwarp
};

struct Range {
	size_t offset;
	size_t len;
};

class WordAtomicity : public testing::TestWithParam<Transport>
{
protected:
	WordAtomicity()
	{
		Connect(requester_qp, responder_qp);
	}

	~WordAtomicity() override
	{
		close(fd);
	}

	std::string MakeSpec()
	{
		const std::string spec =
			GetParam() == kLocal ? local_spec
			: GetParam() == kRoce
				? network.AddPort().spec
				: streams.AddHost().spec + ",extensions=off"; // short FPDUs

		return spec + ",caps=-fault_guard"; // the tracer needs the faults
	}

	static int CreateMemory()
	{
		const int memory_fd = memfd_create("region", MFD_CLOEXEC);

		EXPECT_EQ(ftruncate(memory_fd, kRegionBytes), 0);
		return memory_fd;
	}

	// Every path of the copies, then messages of several packets.
	std::vector<Range> ListRanges() const
	{
		std::vector<Range> ranges;

		for (size_t offset = 0; offset < 8; offset++) {
			for (const size_t len :
			     { 1, 2, 3, 4, 7, 8, 13, 16, 24, 40, 64, 72, 131, 300 })
				ranges.push_back({ offset, len });
		}
		for (const size_t offset : { 0, 3, 4 }) {
			ranges.push_back({ offset, packet_bytes + 2 });
			ranges.push_back({ offset, 2 * packet_bytes + 24 });
		}
		return ranges;
	}

	// `remote` names the bytes from `offset` of the region. A consumer clears each byte that it
	// sees, unless the responder must read them back.
	void CheckWrite(const Slice &remote, size_t offset, bool clears = true,
			size_t memory_len = 0)
	{
		const size_t len = memory_len != 0 ? memory_len : remote.length;
		std::vector<uint32_t> store_steps(offset + len + kPageSize);
		size_t stored_bytes = 0;
		uint32_t step = 0;

		std::memset(alias.data, 0, kRegionBytes);
		std::memset(local.data, 0xff, remote.length);
		const AccessTracer tracer(
			region.data, kRegionBytes, PROT_READ | PROT_WRITE,
			[&](size_t begin, size_t end) {
				step++;
				for (size_t i = begin; i < end; i++) {
					if (alias.data[i] == 0 || (!clears && store_steps[i] != 0))
						continue;
					store_steps.at(i) = step;
					stored_bytes++;
					alias.data[i] = clears ? 0 : alias.data[i];
				}
			});
		ASSERT_EQ(requester_qp.Execute(Write(local.GetPrefix(remote.length), remote)),
			  RDMANIC_WC_OK);
		// On iWARP a WRITE completes before it is placed.
		ASSERT_EQ(requester_qp.Execute(Read(local.GetPrefix(0), remote.GetPrefix(0))),
			  RDMANIC_WC_OK);
		ASSERT_TRUE(CheckWords(&store_steps[offset], offset, len));
		ASSERT_EQ(stored_bytes, len) << "from offset " << offset;
		ASSERT_EQ(store_steps[offset + len - 1], std::ranges::max(store_steps));
	}

	// A producer gives the words around each load a new value.
	static AccessTracer::Callback MakeProducer(uint8_t *memory)
	{
		return [memory, value = uint8_t{ 0 }](size_t begin, size_t end) mutable {
			std::memset(memory + begin, ++value, end - begin);
		};
	}

	// If `block_bytes` is not 0, each block on the wire has a tuple that is not in the region.
	void CheckRead(const Slice &remote, size_t offset, size_t block_bytes = 0)
	{
		const AccessTracer tracer(region.data, kRegionBytes, PROT_READ | PROT_WRITE,
					  MakeProducer(alias.data));

		ASSERT_EQ(requester_qp.Execute(Read(local.GetPrefix(remote.length), remote)),
			  RDMANIC_WC_OK);
		Bytes loaded;

		for (size_t i = 0; i < remote.length; i++) {
			if (block_bytes == 0 ||
			    i % (block_bytes + RDMANIC_PI_TUPLE_BYTES) < block_bytes)
				loaded.push_back(local.data[i]);
		}
		ASSERT_TRUE(CheckWords(loaded.data(), offset, loaded.size()));
	}

	// The region's addresses start at an aligned one, whatever `range.offset` is.
	Slice RegisterFrmr(Frmr &frmr, Range range, const rdmanic_pi *pi = nullptr)
	{
		return frmr.Register(responder_qp, { { region.data + range.offset, range.len } },
				     range.len, pi);
	}

	const std::string local_spec = MakeUniqueName("local=words");
	Network network{ 1 };
	StreamNetwork streams{ network, 1 };
	EventLoop loop{ GetParam() == kLocal ? nullptr : &network };
	Node requester{ loop, MakeSpec() }, responder{ loop, MakeSpec() };
	const size_t packet_bytes = GetParam() == kLocal  ? 16384
				    : GetParam() == kRoce ? requester.GetPathMtu()
							  : 2 * streams.segment_size;
	const int fd = CreateMemory();
	MappedRegion region{ responder, kRegionBytes, kAllAccess, fd };
	MappedRegion alias{ responder, kRegionBytes, kAllAccess, fd };
	Buffer local{ requester, kRegionBytes };
	Qp requester_qp{ requester }, responder_qp{ responder };
};

TEST_P(WordAtomicity, WriteStoresEachWordOnceAndTheLastOneLast)
{
	for (const Range range : ListRanges())
		ASSERT_NO_FATAL_FAILURE(
			CheckWrite(region.GetRange(range.offset, range.len), range.offset));
}

TEST_P(WordAtomicity, ReadLoadsEachWordWhole)
{
	for (const Range range : ListRanges())
		ASSERT_NO_FATAL_FAILURE(
			CheckRead(region.GetRange(range.offset, range.len), range.offset));
}

TEST_P(WordAtomicity, FastRegionUsesTheAlignmentOfItsMemory)
{
	for (const Range range :
	     { Range{ 0, 8 }, Range{ 5, 45 }, Range{ 3, 2 * packet_bytes + 9 } }) {
		Frmr frmr(responder, 1);
		const Slice remote = RegisterFrmr(frmr, range);

		ASSERT_NO_FATAL_FAILURE(CheckWrite(remote, range.offset));
		ASSERT_NO_FATAL_FAILURE(CheckRead(remote, range.offset));
	}
}

TEST_P(WordAtomicity, ProtectedRegionKeepsWordsWhole)
{
	for (const Range range : { Range{ 0, 3 * 4096 }, Range{ 3, 4096 } }) {
		Bytes tuples(3 * RDMANIC_PI_TUPLE_BYTES);
		rdmanic_pi pi = MakePi(1, 4096, RDMANIC_PI_SEPARATE, false);
		Frmr frmr(responder, 1, 3);

		pi.tuples = tuples.data();
		pi.flags = RDMANIC_PI_IGNORE_GUARD; // the producer changes the data
		const Slice remote = RegisterFrmr(frmr, range, &pi);

		ASSERT_NO_FATAL_FAILURE(CheckWrite(remote, range.offset, false));
		ASSERT_NO_FATAL_FAILURE(CheckRead(remote, range.offset));
	}
}

TEST_P(WordAtomicity, ProtectedRegionKeepsWordsThatSpanBlocksWhole)
{
	for (rdmanic_pi pi : { MakePi(1, 4096, RDMANIC_PI_SEPARATE, false),
			       MakePi(1, 4096, RDMANIC_PI_SEPARATE, true),
			       MakePi(1, 4096, RDMANIC_PI_INTERLEAVED, true),
			       MakePi(1, 512, RDMANIC_PI_ABSENT, true) }) {
		const size_t block_count = pi.block_bytes == 512 ? 70 : 3;
		const bool is_interleaved = pi.in_memory == RDMANIC_PI_INTERLEAVED;
		const size_t len = block_count *
				   (pi.block_bytes + (is_interleaved ? RDMANIC_PI_TUPLE_BYTES : 0));
		Bytes tuples(block_count * RDMANIC_PI_TUPLE_BYTES);
		Frmr frmr(responder, 1, block_count);

		SCOPED_TRACE(testing::Message() << pi.in_memory << ", on_wire " << pi.on_wire);
		pi.tuples = pi.in_memory == RDMANIC_PI_SEPARATE ? tuples.data() : nullptr;
		pi.flags = RDMANIC_PI_IGNORE_GUARD | RDMANIC_PI_IGNORE_REF_TAG;
		pi.app_tag_ignored = UINT16_MAX;
		const size_t wire_stride =
			pi.block_bytes + (pi.on_wire ? RDMANIC_PI_TUPLE_BYTES : 0);
		const Slice remote = frmr.Register(responder_qp, { { region.data + 3, len } },
						   block_count * wire_stride, &pi);
		const Slice source =
			local.GetSuffix(kRegionBytes / 2).GetPrefix(remote.length).FillRandom(len);

		ASSERT_NO_FATAL_FAILURE(CheckWrite(remote, 3, false, len));
		ASSERT_NO_FATAL_FAILURE(
			CheckRead(remote, 3, remote.length > len ? pi.block_bytes : 0));
		ASSERT_EQ(requester_qp.Execute(Write(source, remote)), RDMANIC_WC_OK);
		ASSERT_EQ(requester_qp.Execute(Read(local.GetPrefix(remote.length), remote)),
			  RDMANIC_WC_OK);
		for (size_t i = 0; i < block_count; i++) {
			const uint8_t *expected = source.data + i * wire_stride;

			ASSERT_EQ(std::memcmp(region.data + 3 + i * len / block_count, expected,
					      pi.block_bytes),
				  0);
			ASSERT_EQ(
				std::memcmp(local.data + i * wire_stride, expected, pi.block_bytes),
				0);
		}
	}
}

TEST_P(WordAtomicity, UnalignedMessagesOfSeveralPacketsKeepTheirData)
{
	for (const Range range : ListRanges()) {
		const Slice source =
			local.GetPrefix(range.len).FillRandom(range.len + range.offset);
		const Slice sink = local.GetRange(kRegionBytes / 2, range.len);
		const Slice remote = region.GetRange(range.offset, range.len);

		ASSERT_EQ(requester_qp.Execute(Write(source, remote)), RDMANIC_WC_OK);
		ASSERT_EQ(requester_qp.Execute(Read(sink, remote)), RDMANIC_WC_OK);
		ASSERT_TRUE(remote.HasSameBytes(source) && sink.HasSameBytes(source)) << range.len;
	}
}

INSTANTIATE_TEST_SUITE_P(Transports, WordAtomicity, testing::Values(kLocal, kRoce, kIwarp));

using RoceWordAtomicity = WordAtomicity;

TEST_P(RoceWordAtomicity, ReadOfSeveralRequestsLoadsEachWordWhole)
{
	CheckRead(region.GetRange(3, 65 * packet_bytes), 3);
}

INSTANTIATE_TEST_SUITE_P(Transports, RoceWordAtomicity, testing::Values(kRoce));

using LocalWordAtomicity = WordAtomicity;

// The block of library memory that this process has mapped with `permissions`.
uint8_t *FindBlock(const std::string &permissions)
{
	std::ifstream maps("/proc/self/maps");

	for (std::string line; std::getline(maps, line);) {
		void *address;

		if (line.contains("memfd:rdmanic-block") && line.contains(permissions) &&
		    std::sscanf(line.c_str(), "%p", &address) == 1)
			return static_cast<uint8_t *>(address);
	}
	throw std::runtime_error("no block is mapped " + permissions);
}

TEST_P(LocalWordAtomicity, ReadByReferenceLoadsEachWordWhole)
{
	constexpr size_t kLen = 3000;
	const Buffer shared(responder, 2 * kPageSize, kAllAccess, Buffer::kLibrary);
	const std::vector<rdmanic_sge> split = { local.GetPrefix(1501).ToSge(),
						 local.GetRange(1501, kLen - 1501).ToSge() };

	ASSERT_EQ(requester_qp.Execute(Read(local.GetPrefix(kLen), shared)),
		  RDMANIC_WC_OK); // maps it
	const size_t header_bytes = shared.data - FindBlock(" rw-s ");
	const AccessTracer tracer(FindBlock(" r--s ") + header_bytes, shared.length, PROT_READ,
				  MakeProducer(shared.data));

	for (const size_t offset : { 0, 3 }) {
		for (const size_t sink_offset : { 0, 3, 4 }) {
			const Slice sink = local.GetRange(sink_offset, kLen);

			ASSERT_EQ(requester_qp.Execute(Read(sink, shared.GetSuffix(offset))),
				  RDMANIC_WC_OK);
			ASSERT_TRUE(CheckWords(sink.data, offset, kLen));
		}
	}
	ASSERT_EQ(requester_qp.Execute(Read(local, shared).SetSgList(split)), RDMANIC_WC_OK);
	EXPECT_TRUE(CheckWords(local.data, 0, kLen));
	EXPECT_EQ(responder.GetCounter("sent_by_reference"), 8U);
}

INSTANTIATE_TEST_SUITE_P(Transports, LocalWordAtomicity, testing::Values(kLocal));

} // namespace
