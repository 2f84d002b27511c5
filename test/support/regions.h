// SPDX-License-Identifier: BSD-3-Clause
// FRMRs, MRs over mappings that a test modifies, and a reference implementation of T10 PI tuples.
#pragma once

#include "support/queues.h"

namespace fixture
{

constexpr size_t kPageSize = 4096;
constexpr uint32_t kFrmrAccess = RDMANIC_ACCESS_LOCAL_WRITE | kRemoteAccess;
constexpr uint32_t kOnDemand = kAllAccess | RDMANIC_ACCESS_ON_DEMAND;

// Unaligned fragments in descending address order, separated by canary bytes.
class ScatteredBuffer
{
public:
	explicit ScatteredBuffer(const std::vector<size_t> &lengths);

	Bytes Gather() const;
	void Scatter(const Bytes &bytes);
	bool GapsAreIntact() const;

	std::vector<iovec> fragments;

private:
	Bytes memory_;
};

// Returns `count` random lengths, possibly 0, whose sum is `total`.
std::vector<size_t> SplitLength(size_t total, size_t count, Random &random);

Bytes MakeRandomBytes(size_t len, uint64_t seed);

struct Frmr : Handle<rdmanic_mr> {
	static constexpr uint64_t kAddr = 0x7000'0000'0000;

	Frmr(Node &owner, uint32_t max_fragments, uint32_t max_blocks = 0);

	// Returns a REG_MR request that uses the next key.
	Wr MakeRegMrWr(uint32_t access = kFrmrAccess) const;

	// Maps `list` and executes REG_MR on `qp`. The returned slice has `length` bytes and a null
	// `data`.
	Slice Register(Qp &qp, const std::vector<iovec> &list, size_t length,
		       const rdmanic_pi *pi = nullptr, uint32_t access = kFrmrAccess);

	std::optional<rdmanic_pi_error> PopPiError();
};

// An MR over a new mapping, anonymous or of `fd`, none of whose pages has been accessed.
struct MappedRegion : Slice, Handle<rdmanic_mr> {
	MappedRegion(Node &owner, size_t size, uint32_t access, int fd = -1);
	~MappedRegion();

	// Another mapping may reuse the unmapped page, so access it before any large allocation.
	void UnmapPage(size_t page);
	void RemapPage(size_t page);
	void ProtectPage(size_t page, int protection);
	size_t CountResidentPages(size_t bytes) const;

	const size_t size;
};

// Computes the guard CRC bit by bit from the SBC-3 polynomial, independently of ISA-L.
uint16_t ComputeCrcBitwise(const uint8_t *data, size_t len);

// These return each block of `data` followed by its PI tuple, and only the tuples, respectively.
Bytes InterleaveTuples(const Bytes &data, const rdmanic_pi &pi);
Bytes GetTuples(const Bytes &data, const rdmanic_pi &pi);

rdmanic_pi MakePi(uint8_t type, uint32_t block_bytes, rdmanic_pi_layout in_memory, bool on_wire);

} // namespace fixture
