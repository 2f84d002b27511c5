// SPDX-License-Identifier: BSD-3-Clause
// Registered buffers, and builders for work requests.
#pragma once

#include "support/node.h"

namespace fixture
{

constexpr uint32_t kRemoteAccess =
	RDMANIC_ACCESS_REMOTE_WRITE | RDMANIC_ACCESS_REMOTE_READ | RDMANIC_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kAllAccess = RDMANIC_ACCESS_LOCAL_WRITE | kRemoteAccess | RDMANIC_ACCESS_MW_BIND;

// A byte range, with the address and key by which work requests refer to it.
struct Slice {
	uint8_t *data = nullptr;
	uint64_t addr = 0;
	uint32_t length = 0;
	uint32_t key = 0;

	Slice GetRange(size_t offset, size_t len) const;
	Slice GetPrefix(size_t len) const;
	Slice GetSuffix(size_t offset) const;
	Slice WithKey(uint32_t other) const;
	rdmanic_sge ToSge() const;

	const Slice &FillRandom(uint64_t seed) const;
	void Poison() const;
	bool IsPoisoned() const;
	bool HasSameBytes(const Slice &other) const;
	Bytes CopyBytes() const;
	uint64_t &GetWord() const;
};

// An MR that is initially filled with a non-zero poison value.
class Buffer : public Slice
{
public:
	enum Origin {
		kHeap,
		kLibrary, // rdmanic_mem_alloc()
	};

	Buffer(Node &node, size_t size, uint32_t access = kAllAccess, Origin origin = kHeap);
	~Buffer();
	Buffer(const Buffer &) = delete;
	Buffer &operator=(const Buffer &) = delete;

	void Deregister();

	rdmanic_mr *mr = nullptr;

private:
	Node &node_;
	Origin origin_;
};

// A work request, signaled by default.
struct Wr : rdmanic_wr {
	Wr(rdmanic_op operation, const Slice &local, const Slice &target = {});

	Wr &SetId(uint64_t value);
	Wr &AddFlag(rdmanic_wr_flag flag);
	Wr &SetUnsignaled();
	Wr &SetImm(uint32_t value);
	Wr &SetInvalidateKey(uint32_t key);
	Wr &SetSgList(const std::vector<rdmanic_sge> &list); // `list` must outlive the post
	Wr &SetDestination(rdmanic_ah *ah, uint32_t qpn, uint32_t qkey);
};

Wr Send(const Slice &local);
Wr Write(const Slice &local, const Slice &remote);
Wr Read(const Slice &local, const Slice &remote);
Wr FetchAdd(const Slice &local, const Slice &remote, uint64_t amount);
Wr CmpSwap(const Slice &local, const Slice &remote, uint64_t compare, uint64_t swap);
Wr AtomicWrite(const Slice &remote, uint64_t value);
Wr Bind(uint32_t window_key, const Slice &range, uint32_t access);
Wr LocalInvalidate(uint32_t key);

} // namespace fixture
