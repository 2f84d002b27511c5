// SPDX-License-Identifier: BSD-3-Clause
#include "support/work.h"

#include <cstring>

namespace fixture
{
namespace
{

constexpr uint8_t kPoison = 0xee;

} // namespace

Slice Slice::GetRange(size_t offset, size_t len) const
{
	return { data + offset, addr + offset, static_cast<uint32_t>(len), key };
}

Slice Slice::GetPrefix(size_t len) const
{
	return GetRange(0, len);
}

Slice Slice::GetSuffix(size_t offset) const
{
	return GetRange(offset, length - offset);
}

Slice Slice::WithKey(uint32_t other) const
{
	return { data, addr, length, other };
}

rdmanic_sge Slice::ToSge() const
{
	return { addr, length, key };
}

const Slice &Slice::FillRandom(uint64_t seed) const
{
	Random(seed).FillBytes(data, length);
	return *this;
}

void Slice::Poison() const
{
	std::memset(data, kPoison, length);
}

bool Slice::IsPoisoned() const
{
	return length == 0 || (data[0] == kPoison && std::memcmp(data, data + 1, length - 1) == 0);
}

bool Slice::HasSameBytes(const Slice &other) const
{
	return length == other.length && std::memcmp(data, other.data, length) == 0;
}

Bytes Slice::CopyBytes() const
{
	return { data, data + length };
}

uint64_t &Slice::GetWord() const
{
	return *reinterpret_cast<uint64_t *>(data);
}

Buffer::Buffer(Node &node, size_t size, uint32_t access, Origin origin)
    : node_(node), origin_(origin)
{
	void *memory = nullptr;

	if (origin == kLibrary)
		CheckResult(rdmanic_mem_alloc(node.dev, size, &memory));
	else
		memory = new uint8_t[size];
	data = static_cast<uint8_t *>(memory);
	addr = (access & RDMANIC_ACCESS_ZERO_BASED) != 0 ? 0 : reinterpret_cast<uintptr_t>(data);
	length = size;
	Poison();
	CheckResult(rdmanic_mr_reg(node.pd, data, size, access, &mr));
	key = rdmanic_mr_key(mr);
}

Buffer::~Buffer()
{
	if (mr != nullptr)
		rdmanic_mr_dereg(mr);
	if (origin_ == kLibrary)
		rdmanic_mem_free(node_.dev, data);
	else
		delete[] data;
}

void Buffer::Deregister()
{
	CheckResult(rdmanic_mr_dereg(mr));
	mr = nullptr;
}

Wr::Wr(rdmanic_op operation, const Slice &local, const Slice &target) : rdmanic_wr{}
{
	op = operation;
	flags = RDMANIC_WR_SIGNALED;
	sge = local.ToSge();
	remote.addr = target.addr;
	remote.rkey = target.key;
}

Wr &Wr::SetId(uint64_t value)
{
	id = value;
	return *this;
}

Wr &Wr::AddFlag(rdmanic_wr_flag flag)
{
	flags |= flag;
	return *this;
}

Wr &Wr::SetUnsignaled()
{
	flags &= ~RDMANIC_WR_SIGNALED;
	return *this;
}

Wr &Wr::SetImm(uint32_t value)
{
	op = op == RDMANIC_OP_WRITE ? RDMANIC_OP_WRITE_IMM : RDMANIC_OP_SEND_IMM;
	imm = value;
	return *this;
}

Wr &Wr::SetInvalidateKey(uint32_t key)
{
	op = RDMANIC_OP_SEND_INV;
	invalidate_key = key;
	return *this;
}

Wr &Wr::SetSgList(const std::vector<rdmanic_sge> &list)
{
	sg_count = list.size();
	sg_list = list.data();
	return *this;
}

Wr &Wr::SetDestination(rdmanic_ah *ah, uint32_t qpn, uint32_t qkey)
{
	ud = { ah, qpn, qkey };
	return *this;
}

Wr Send(const Slice &local)
{
	return { RDMANIC_OP_SEND, local };
}

Wr Write(const Slice &local, const Slice &remote)
{
	return { RDMANIC_OP_WRITE, local, remote };
}

Wr Read(const Slice &local, const Slice &remote)
{
	return { RDMANIC_OP_READ, local, remote };
}

Wr FetchAdd(const Slice &local, const Slice &remote, uint64_t amount)
{
	Wr wr(RDMANIC_OP_FETCH_ADD, local, remote);

	wr.remote.operand = amount;
	return wr;
}

Wr CmpSwap(const Slice &local, const Slice &remote, uint64_t compare, uint64_t swap)
{
	Wr wr(RDMANIC_OP_CMP_SWAP, local, remote);

	wr.remote.operand = swap;
	wr.remote.compare = compare;
	return wr;
}

Wr AtomicWrite(const Slice &remote, uint64_t value)
{
	Wr wr(RDMANIC_OP_ATOMIC_WRITE, {}, remote);

	wr.remote.operand = value;
	return wr;
}

Wr Bind(uint32_t window_key, const Slice &range, uint32_t access)
{
	Wr wr(RDMANIC_OP_BIND_MW, {});

	wr.bind = { range.addr, range.length, range.key, window_key, access };
	return wr;
}

Wr LocalInvalidate(uint32_t key)
{
	Wr wr(RDMANIC_OP_LOCAL_INV, {});

	wr.invalidate_key = key;
	return wr;
}

} // namespace fixture
