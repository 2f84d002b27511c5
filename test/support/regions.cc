// SPDX-License-Identifier: BSD-3-Clause
#include "support/regions.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <system_error>

namespace fixture
{
namespace
{

constexpr size_t kGapLen = 3;
constexpr uint8_t kCanary = 0xa5;

void CheckSyscall(bool succeeded, const char *call)
{
	if (!succeeded)
		throw std::system_error(errno, std::generic_category(), call);
}

} // namespace

ScatteredBuffer::ScatteredBuffer(const std::vector<size_t> &lengths)
    : memory_(std::ranges::fold_left(lengths, kGapLen * (lengths.size() + 1), std::plus()), kCanary)
{
	uint8_t *pos = memory_.data() + memory_.size();

	for (const size_t len : lengths) {
		pos -= kGapLen + len;
		fragments.push_back({ pos, len });
	}
}

Bytes ScatteredBuffer::Gather() const
{
	Bytes bytes;

	for (const iovec &fragment : fragments)
		std::copy_n(static_cast<uint8_t *>(fragment.iov_base), fragment.iov_len,
			    std::back_inserter(bytes));
	return bytes;
}

void ScatteredBuffer::Scatter(const Bytes &bytes)
{
	const uint8_t *source = bytes.data();

	for (const iovec &fragment : fragments) {
		std::memcpy(fragment.iov_base, source, fragment.iov_len);
		source += fragment.iov_len;
	}
}

bool ScatteredBuffer::GapsAreIntact() const
{
	const auto is_intact = [](const uint8_t *gap) {
		return std::count(gap, gap + kGapLen, kCanary) == kGapLen;
	};

	return is_intact(memory_.data()) &&
	       std::ranges::all_of(fragments, [&](const iovec &fragment) {
		       return is_intact(static_cast<uint8_t *>(fragment.iov_base) +
					fragment.iov_len);
	       });
}

std::vector<size_t> SplitLength(size_t total, size_t count, Random &random)
{
	std::vector<size_t> boundaries(count, total);

	std::generate(boundaries.begin() + 1, boundaries.end(),
		      [&] { return random.DrawBelow(total + 1); });
	std::ranges::sort(boundaries);
	std::adjacent_difference(boundaries.begin(), boundaries.end(), boundaries.begin());
	return boundaries;
}

Bytes MakeRandomBytes(size_t len, uint64_t seed)
{
	Bytes bytes(len);

	Random(seed).FillBytes(bytes.data(), len);
	return bytes;
}

Frmr::Frmr(Node &owner, uint32_t max_fragments, uint32_t max_blocks)
    : Handle(owner, rdmanic_mr_dereg)
{
	CheckResult(max_blocks != 0 ? rdmanic_mr_alloc_pi(node.pd, max_fragments, max_blocks, &raw)
				    : rdmanic_mr_alloc(node.pd, max_fragments, &raw));
}

Wr Frmr::MakeRegMrWr(uint32_t access) const
{
	Wr wr(RDMANIC_OP_REG_MR, {});

	wr.reg = { kAddr, rdmanic_key_next(rdmanic_mr_key(raw)), access };
	return wr;
}

Slice Frmr::Register(Qp &qp, const std::vector<iovec> &list, size_t length, const rdmanic_pi *pi,
		     uint32_t access)
{
	CheckResult(rdmanic_mr_map_pi(raw, list.data(), list.size(), pi));
	if (const auto status = qp.Execute(MakeRegMrWr(access)); status != RDMANIC_WC_OK)
		throw std::runtime_error(std::string("REG_MR failed: ") +
					 rdmanic_wc_status_text(status));
	return { nullptr, kAddr, static_cast<uint32_t>(length), rdmanic_mr_key(raw) };
}

std::optional<rdmanic_pi_error> Frmr::PopPiError()
{
	rdmanic_pi_error error;

	return rdmanic_mr_pi_error(raw, &error) ? std::optional(error) : std::nullopt;
}

MappedRegion::MappedRegion(Node &owner, size_t bytes, uint32_t access, int fd)
    : Handle(owner, rdmanic_mr_dereg), size(bytes)
{
	void *memory =
		mmap(nullptr, size, PROT_READ | PROT_WRITE,
		     fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, fd, 0);

	CheckSyscall(memory != MAP_FAILED, "mmap");
	madvise(memory, size, MADV_NOHUGEPAGE); // so that a fault populates one page
	data = static_cast<uint8_t *>(memory);
	addr = reinterpret_cast<uintptr_t>(data);
	length = std::min<size_t>(size, UINT32_MAX);
	CheckResult(rdmanic_mr_reg(node.pd, data, size, access, &raw));
	key = rdmanic_mr_key(raw);
}

MappedRegion::~MappedRegion()
{
	Destroy();
	munmap(data, size);
}

void MappedRegion::UnmapPage(size_t page)
{
	CheckSyscall(munmap(data + page * kPageSize, kPageSize) == 0, "munmap");
}

void MappedRegion::RemapPage(size_t page)
{
	CheckSyscall(mmap(data + page * kPageSize, kPageSize, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
		     "mmap");
}

void MappedRegion::ProtectPage(size_t page, int protection)
{
	CheckSyscall(mprotect(data + page * kPageSize, kPageSize, protection) == 0, "mprotect");
}

size_t MappedRegion::CountResidentPages(size_t bytes) const
{
	Bytes pages(bytes / kPageSize);

	CheckSyscall(mincore(data, bytes, pages.data()) == 0, "mincore");
	return std::ranges::count_if(pages, [](uint8_t page) { return page & 1; });
}

uint16_t ComputeCrcBitwise(const uint8_t *data, size_t len)
{
	uint16_t crc = 0;

	for (size_t bit = 0; bit < 8 * len; bit++) {
		const bool feedback = ((crc >> 15) ^ (data[bit / 8] >> (7 - bit % 8))) & 1;

		crc = static_cast<uint16_t>(crc << 1) ^ (feedback ? 0x8bb7 : 0);
	}
	return crc;
}

Bytes GetTuples(const Bytes &data, const rdmanic_pi &pi)
{
	Bytes tuples;

	for (size_t block = 0; block < data.size() / pi.block_bytes; block++) {
		const uint64_t guard =
			ComputeCrcBitwise(&data[block * pi.block_bytes], pi.block_bytes);
		const uint32_t ref_tag = pi.ref_tag + (pi.type == 3 ? 0 : block);
		const uint64_t tuple = guard << 48 | uint64_t{ pi.app_tag } << 32 | ref_tag;

		for (int shift = 56; shift >= 0; shift -= 8)
			tuples.push_back(tuple >> shift);
	}
	return tuples;
}

Bytes InterleaveTuples(const Bytes &data, const rdmanic_pi &pi)
{
	const Bytes tuples = GetTuples(data, pi);
	Bytes interleaved;

	for (size_t block = 0; block < data.size() / pi.block_bytes; block++) {
		std::copy_n(&data[block * pi.block_bytes], pi.block_bytes,
			    std::back_inserter(interleaved));
		std::copy_n(&tuples[block * 8], 8, std::back_inserter(interleaved));
	}
	return interleaved;
}

rdmanic_pi MakePi(uint8_t type, uint32_t block_bytes, rdmanic_pi_layout in_memory, bool on_wire)
{
	// The reference tag wraps after three blocks.
	return { type, on_wire, in_memory, nullptr, block_bytes, UINT32_MAX - 2, 0x1234 };
}

} // namespace fixture
