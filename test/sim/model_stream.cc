// SPDX-License-Identifier: BSD-3-Clause
#include "sim/model_stream.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>

namespace fixture
{
namespace
{

constexpr uint32_t kTargetBytes = 65536;
constexpr uint32_t kGuardBytes = 8;
constexpr uint32_t kSlotBytes = kMaxRequestLength + 64;
constexpr uint32_t kInlineBytes = 64;
constexpr uint32_t kVersionedBytes = 16384 + 512; // between lanes, a full packet and a short one

bool RangesOverlap(uint32_t first, size_t first_len, uint32_t second, size_t second_len)
{
	return first < second + second_len && second < first + first_len;
}

Bytes ToBytes(uint64_t word)
{
	Bytes bytes(sizeof(word));

	std::memcpy(bytes.data(), &word, sizeof(word));
	return bytes;
}

// Poisons `slice` and the guard bytes after it.
Slice PoisonWithGuard(const Slice &slice)
{
	slice.GetPrefix(slice.length + kGuardBytes).Poison();
	return slice;
}

} // namespace

StreamMemory::StreamMemory(Node &from, Node &to, uint32_t queue_depth, Buffer::Origin origin,
			   Random &random)
    : depth(queue_depth), source(from, 2 * kMaxRequestLength, 0, origin),
      results(from, depth * kSlotBytes), target(to, kTargetBytes, kAllAccess, origin),
      receive_slots(to, depth * kSlotBytes),
      versioned{ { to, kVersionedBytes, kAllAccess, origin }, { to, kVersionedBytes } }
{
	source.FillRandom(random.DrawWord());
	target.FillRandom(random.DrawWord());
	IncrementVersion();
}

void StreamMemory::IncrementVersion()
{
	version++;
	for (const Buffer &buffer : versioned)
		std::fill_n(&buffer.GetWord(), buffer.length / sizeof(version), version);
}

std::vector<rdmanic_sge> Stream::SplitBuffer::GetSges() const
{
	if (split_offset == 0)
		return { slice.ToSge() };
	return { slice.GetSuffix(split_offset).ToSge(), slice.GetPrefix(split_offset).ToSge() };
}

Bytes Stream::SplitBuffer::GatherBytes(uint32_t length) const
{
	Bytes bytes(slice.length);

	std::rotate_copy(slice.data, slice.data + split_offset, slice.data + slice.length,
			 bytes.begin());
	bytes.resize(length);
	return bytes;
}

Stream::Stream(Qp &from, Qp &to, StreamMemory &memory, Random &random, bool has_extended_ops)
    : from_(from), to_(to), memory_(memory), random_(random), dev_(from.node.dev),
      completion_implies_placement_(!rdmanic_cap_iw_cm(dev_)), has_extended_ops_(has_extended_ops),
      defers_receives_(rdmanic_cap_rnr_retry(dev_) && random.DrawBool(0.3)),
      signal_probability_(random.DrawBool(0.5) ? 0.9 : 0.1), shadow_(memory.target.CopyBytes()),
      window_(to.node, RDMANIC_MW_TYPE_2)
{
}

void Stream::CheckInvariant(bool condition, uint64_t id, const char *message) const
{
	if (!condition)
		throw std::runtime_error("request " + std::to_string(id) + " of QP " +
					 std::to_string(from_.GetQpn()) + ": " + message);
}

uint32_t Stream::DrawLength()
{
	const uint64_t kind = random_.DrawBelow(200);

	if (kind < 150)
		return random_.DrawBelow(130);
	if (kind < 185) // within 2 bytes of a multiple of a path MTU
		return (256 << random_.DrawBelow(3)) * (1 + random_.DrawBelow(2)) +
		       random_.DrawBelow(5) - 2;
	return random_.DrawBelow(kind < 199 ? 4200 : kMaxRequestLength);
}

// Biased towards the start of the target, so that requests overlap.
uint32_t Stream::DrawOffset(uint32_t length)
{
	return random_.DrawBelow(random_.DrawBool(0.3) ? 256 : kTargetBytes - length + 1);
}

Stream::SplitBuffer Stream::SplitAtRandom(const Slice &slice, bool allowed)
{
	return { slice, allowed && random_.DrawBool(0.25)
				? uint32_t(random_.DrawBelow(slice.length))
				: 0 };
}

Stream::Request Stream::MakeRequest(const Wr &wr)
{
	Request request = { next_id_++, wr };

	request.wr.SetId(request.id);
	if (!random_.DrawBool(signal_probability_) && requests_.size() + 1 < memory_.depth)
		request.wr.SetUnsignaled();
	return request;
}

// Applies a write to `shadow_`. Fences it if it overlaps an outstanding READ, which could otherwise
// return the new bytes.
void Stream::RecordWrite(Request &request, Bytes bytes)
{
	const auto pos = shadow_.begin() + request.offset;

	for (const Request &earlier : requests_) {
		if (earlier.wr.op == RDMANIC_OP_READ &&
		    RangesOverlap(earlier.offset, earlier.expected_response.size(), request.offset,
				  bytes.size()))
			request.wr.AddFlag(RDMANIC_WR_FENCE);
	}
	Bytes before(pos, pos + bytes.size());

	std::ranges::copy(bytes, pos);
	changes_.push_back({ request.id, request.offset, std::move(before), std::move(bytes) });
}

Stream::Request Stream::MakeSendOrWrite(bool write)
{
	const uint32_t length = DrawLength();
	const uint32_t offset = DrawOffset(length);
	const Slice remote = memory_.target.GetSuffix(offset).WithKey(
		window_state_ == WindowState::kBound ? window_key_ : memory_.target.key);
	Request request = MakeRequest(write ? Write({}, remote) : Send({}));
	const bool has_free_receive = messages_.size() < memory_.depth;
	Wr &wr = request.wr;

	request.offset = offset;
	request.local = SplitAtRandom(
		memory_.source.GetRange(random_.DrawBelow(kMaxRequestLength), length), true);
	if (length <= kInlineBytes && random_.DrawBool(0.3))
		wr.AddFlag(RDMANIC_WR_INLINE);
	if (has_free_receive && (write || has_extended_ops_) && random_.DrawBool(0.3)) {
		wr.SetImm(random_.DrawWord());
	} else if (!write && window_state_ == WindowState::kBound && random_.DrawBool(0.2)) {
		wr.SetInvalidateKey(window_key_);
		window_state_ = WindowState::kInvalidating;
	}
	if (wr.op != RDMANIC_OP_WRITE) {
		if (random_.DrawBool(0.1))
			wr.AddFlag(RDMANIC_WR_SOLICITED);
		messages_.push_back({ request.id, wr, length,
				      write ? Bytes() : request.local.GatherBytes(length) });
		while (!defers_receives_ && posted_receive_count_ < messages_.size())
			PostReceive();
	}
	if (write)
		RecordWrite(request, request.local.GatherBytes(length));
	return request;
}

Stream::Request Stream::MakeRead(uint32_t length)
{
	const uint32_t offset = DrawOffset(length);
	Request request = MakeRequest(Read({}, memory_.target.GetSuffix(offset)));

	request.offset = offset;
	request.local = SplitAtRandom(PoisonWithGuard(memory_.results.GetRange(
					      request.id % memory_.depth * kSlotBytes, length)),
				      rdmanic_cap_read_multi_sge(dev_));
	request.expected_response.assign(shadow_.begin() + offset,
					 shadow_.begin() + offset + length);
	return request;
}

Stream::Request Stream::MakeVersionedRead()
{
	const uint32_t length = random_.DrawBool(0.05)
					? kVersionedBytes
					: std::min(DrawLength() + 8, kVersionedBytes) & ~7U;
	Request request = MakeRequest(Read({}, memory_.versioned[random_.DrawBool(0.3) ? 1 : 0]));

	request.local.slice = PoisonWithGuard(
		memory_.results.GetRange(request.id % memory_.depth * kSlotBytes, length));
	request.posted_version = memory_.version;
	return request;
}

Stream::Request Stream::MakeAtomic()
{
	const uint32_t offset = DrawOffset(8) & ~7U;
	const Slice word = memory_.target.GetSuffix(offset);
	const uint64_t operand = random_.DrawWord();
	const uint64_t kind = has_extended_ops_ ? random_.DrawBelow(4) : 1 + random_.DrawBelow(3);
	uint64_t original = 0;

	std::memcpy(&original, &shadow_[offset], sizeof(original));
	const std::pair<Wr, uint64_t> choices[] = {
		{ AtomicWrite(word, operand), operand },
		{ FetchAdd({}, word, operand), original + operand },
		{ CmpSwap({}, word, original, operand), operand },
		{ CmpSwap({}, word, ~original, operand), original },
	};
	Request request = MakeRequest(choices[kind].first);

	request.offset = offset;
	if (request.wr.op != RDMANIC_OP_ATOMIC_WRITE) {
		request.local.slice = PoisonWithGuard(
			memory_.results.GetRange(request.id % memory_.depth * kSlotBytes, 8));
		request.expected_response = ToBytes(original);
	}
	RecordWrite(request, ToBytes(choices[kind].second));
	return request;
}

void Stream::PostRequest(Request request)
{
	const std::vector<rdmanic_sge> sges = request.local.GetSges();
	Wr wr = request.wr;

	if (sges.size() > 1)
		wr.SetSgList(sges);
	else
		wr.sge = sges[0];
	from_.Post(wr);
	requests_.push_back(std::move(request));
}

bool Stream::PostRandom()
{
	const uint64_t kind = random_.DrawBelow(100);

	if (requests_.size() == memory_.depth)
		return false;
	if (kind < 2 && reverse->window_state_ == WindowState::kInvalid) {
		reverse->window_state_ = WindowState::kBinding;
		reverse->window_key_ = reverse->window_.GetNextKey();
		PostRequest(MakeRequest(
			Bind(reverse->window_key_, reverse->memory_.target, kRemoteAccess)));
	} else if (kind < 15 && rdmanic_cap_atomics(dev_)) {
		PostRequest(MakeAtomic());
	} else if (kind < 30) {
		PostRequest(MakeRead(DrawLength()));
	} else if (kind < 40) {
		PostRequest(MakeVersionedRead());
	} else {
		PostRequest(MakeSendOrWrite(kind < 70 || messages_.size() == memory_.depth));
	}
	return true;
}

bool Stream::PostBarrier()
{
	if (requests_.size() == memory_.depth)
		return false;
	Request request = MakeRead(1);

	request.wr.AddFlag(RDMANIC_WR_SIGNALED);
	PostRequest(std::move(request));
	return true;
}

bool Stream::PostAccessViolation()
{
	if (requests_.size() + 2 > memory_.depth) {
		if ((requests_.back().wr.flags & RDMANIC_WR_SIGNALED) == 0)
			PostBarrier(); // its completion frees the unsignaled entries
		return false;
	}
	for (const uint32_t key : { memory_.target.key ^ 0x10, memory_.target.key }) {
		Request request = MakeRequest(Write({}, memory_.target.WithKey(key)));

		request.local.slice = memory_.source.GetPrefix(1 + DrawLength());
		request.must_fail = true;
		PostRequest(std::move(request));
	}
	return true;
}

void Stream::PostReceive()
{
	Message &message = messages_[posted_receive_count_++];
	const Slice slot =
		memory_.receive_slots.GetSuffix(next_receive_++ % memory_.depth * kSlotBytes);

	message.buffer = SplitAtRandom(
		PoisonWithGuard(slot.GetPrefix(message.bytes.size() + random_.DrawBelow(2) * 16)),
		true);
	const std::vector<rdmanic_sge> sges = message.buffer.GetSges();
	rdmanic_recv_wr wr = { message.id, uint16_t(sges.size()) };

	wr.sg_list = sges.data();
	CheckInvariant(rdmanic_recv_burst(rdmanic_qp_rq(to_), &wr, 1) == 1, message.id,
		       "the receive queue is full below its depth");
}

void Stream::StartDraining()
{
	if (drain_ != Drain::kNone || from_.GetState() != RDMANIC_QP_RTS)
		return;
	from_.SetState(RDMANIC_QP_SQD);
	drain_ = Drain::kDraining;
	first_blocked_id_ = next_id_;
}

// Request `id` has executed at the responder, so all earlier requests must have too.
void Stream::CheckExecutedUpTo(uint64_t id)
{
	CheckInvariant(id < first_blocked_id_, id, "executed while the QP was in SQD");
	CheckInvariant(id < first_flushed_id_ && (messages_.empty() || messages_.front().id > id),
		       id, "executed, but its own or an earlier receive has not completed");
	for (; !changes_.empty() && changes_.front().id <= id; changes_.pop_front()) {
		const Change &change = changes_.front();
		const auto overlaps = [&](const Change &later) {
			return RangesOverlap(later.offset, later.after.size(), change.offset,
					     change.after.size());
		};

		CheckInvariant(std::equal(change.after.begin(), change.after.end(),
					  memory_.target.data + change.offset) ||
				       std::any_of(changes_.begin() + 1, changes_.end(), overlaps),
			       change.id, "payload is missing from the target");
	}
}

void Stream::CheckReceive(const rdmanic_wc &wc)
{
	CheckInvariant(posted_receive_count_ > 0 && wc.id == messages_.front().id, wc.id,
		       "a receive completed twice or out of order");
	const Message message = std::move(messages_.front());
	const Wr &wr = message.wr;
	const bool immediate = wr.op == RDMANIC_OP_SEND_IMM || wr.op == RDMANIC_OP_WRITE_IMM;
	const int flags = (immediate ? RDMANIC_WC_WITH_IMM : 0) |
			  (wr.op == RDMANIC_OP_SEND_INV ? RDMANIC_WC_WITH_INV : 0) |
			  ((wr.flags & RDMANIC_WR_SOLICITED) != 0 ? RDMANIC_WC_SOLICITED : 0);
	const Slice &slice = message.buffer.slice;
	Bytes expected = message.bytes;

	messages_.pop_front();
	posted_receive_count_--;
	if (wc.status != RDMANIC_WC_OK || first_flushed_id_ != kInfinite) {
		CheckInvariant(wc.status == RDMANIC_WC_FLUSHED && allowed_errors != 0, wc.id,
			       "receive completion has an unexpected status");
		first_flushed_id_ = std::min(first_flushed_id_, wc.id);
		return;
	}
	CheckInvariant(wc.op == (wr.op == RDMANIC_OP_WRITE_IMM ? RDMANIC_OP_RECV_WRITE_IMM
							       : RDMANIC_OP_RECV) &&
			       wc.flags == flags && wc.length == message.length &&
			       wc.qpn == to_.GetQpn() &&
			       (wr.op == RDMANIC_OP_SEND || wc.imm == wr.imm),
		       wc.id, "receive completion has an unexpected op, flags, length, qpn or imm");
	// Pad with the poison value, read from the first guard byte.
	expected.resize(slice.length, slice.data[slice.length]);
	CheckInvariant(slice.GetRange(slice.length, kGuardBytes).IsPoisoned() &&
			       message.buffer.GatherBytes(slice.length) == expected,
		       wc.id, "receive buffer differs from the payload");
	CheckExecutedUpTo(wc.id);
	if (wr.op == RDMANIC_OP_SEND_INV)
		window_state_ = WindowState::kInvalid;
}

// READs load memory in the order in which they were posted, each from its first word to its last.
void Stream::CheckVersions(const Request &request)
{
	const Slice &local = request.local.slice;

	for (const uint64_t version :
	     std::span(&local.GetWord(), local.length / sizeof(uint64_t))) {
		CheckInvariant(
			version >= request.posted_version && version <= memory_.version, request.id,
			"READ returned a version that was not current while it was outstanding");
		CheckInvariant(version >= read_version_ || !in_order_link, request.id,
			       "READ returned an older version than an earlier word or READ did");
		read_version_ = version;
	}
}

void Stream::CheckSuccess(const Request &request)
{
	const Slice &local = request.local.slice;
	const bool has_response =
		request.wr.op == RDMANIC_OP_READ || !request.expected_response.empty();

	CheckInvariant(!send_failed_, request.id, "succeeded after an earlier request failed");
	CheckInvariant(!request.must_fail || !completion_implies_placement_, request.id,
		       "succeeded although it is or follows an access violation");
	if (request.posted_version != 0)
		CheckVersions(request);
	else if (has_response)
		CheckInvariant(request.local.GatherBytes(local.length) ==
					       request.expected_response &&
				       local.GetRange(local.length, kGuardBytes).IsPoisoned(),
			       request.id, "response differs from the expected bytes");
	if (has_response || completion_implies_placement_)
		CheckExecutedUpTo(request.id);
	if (request.wr.op == RDMANIC_OP_BIND_MW)
		reverse->window_state_ = WindowState::kBound;
	completed_count_++;
}

void Stream::CheckSend(const rdmanic_wc &wc)
{
	CheckInvariant(!requests_.empty() && wc.id >= requests_.front().id && wc.id < next_id_,
		       wc.id, "completed twice, or was never posted");
	for (; requests_.front().id < wc.id; requests_.pop_front()) {
		CheckInvariant((requests_.front().wr.flags & RDMANIC_WR_SIGNALED) == 0,
			       requests_.front().id, "signaled, but has no completion");
		CheckSuccess(requests_.front());
	}
	const Request &request = requests_.front();

	if (wc.status == RDMANIC_WC_OK) {
		CheckInvariant(
			(request.wr.flags & RDMANIC_WR_SIGNALED) != 0 && wc.op == request.wr.op &&
				wc.qpn == from_.GetQpn() &&
				(wc.op != RDMANIC_OP_READ ||
				 wc.length == request.local.slice.length),
			wc.id,
			"send completion is unsignaled or has an unexpected op, qpn or length");
		CheckInvariant(drain_ != Drain::kDrained, wc.id,
			       "completed after the SQ_DRAINED event");
		CheckSuccess(request);
	} else {
		uint32_t allowed = allowed_errors;

		if (send_failed_)
			allowed = 1U << RDMANIC_WC_FLUSHED;
		else if (expects_access_error)
			allowed = request.must_fail ? 1U << RDMANIC_WC_REMOTE_ACCESS : 0;

		CheckInvariant((allowed >> wc.status & 1) != 0, wc.id,
			       rdmanic_wc_status_text(rdmanic_wc_status(wc.status)));
		CheckInvariant(from_.GetState() == RDMANIC_QP_ERROR, wc.id,
			       "failed, but the QP is not in ERROR");
		send_failed_ = true;
	}
	requests_.pop_front();
}

size_t Stream::ProcessCompletions()
{
	size_t count = 0;

	if (random_.DrawBool(0.3) && std::ranges::any_of(requests_, &Request::posted_version))
		memory_.IncrementVersion();
	// A receive that was deferred until the requester copied a READ response completes in the
	// next poll.
	if (from_.node.dev == to_.node.dev && rdmanic_cq_waiting(from_.send_cq) > 0)
		rdmanic_lane_poll(to_.node.lane);
	for (; std::optional<rdmanic_wc> wc = to_.recv_cq.PollCompletion(); count++)
		CheckReceive(*wc);
	for (; std::optional<rdmanic_wc> wc = from_.send_cq.PollCompletion(); count++)
		CheckSend(*wc);
	if (posted_receive_count_ < messages_.size() && random_.DrawBool(0.2)) {
		for (uint64_t n = 1 + random_.DrawBelow(messages_.size() - posted_receive_count_);
		     n > 0; n--)
			PostReceive();
	}
	if (drain_ == Drain::kDraining && from_.HasEvent(RDMANIC_EVENT_SQ_DRAINED)) {
		drain_ = Drain::kDrained;
	} else if (drain_ == Drain::kDrained && from_.GetState() == RDMANIC_QP_SQD &&
		   random_.DrawBool(0.1)) {
		from_.SetState(RDMANIC_QP_RTS);
		drain_ = Drain::kNone;
		first_blocked_id_ = kInfinite;
	}
	return count;
}

bool Stream::IsIdle() const
{
	const auto is_unsignaled = [](const Request &request) {
		return (request.wr.flags & RDMANIC_WR_SIGNALED) == 0;
	};

	// Unsignaled requests may have succeeded just before the QP entered ERROR.
	return messages_.empty() &&
	       (requests_.empty() || (!send_failed_ && from_.GetState() == RDMANIC_QP_ERROR &&
				      std::ranges::all_of(requests_, is_unsignaled)));
}

void Stream::CheckMemory()
{
	const uint8_t *actual = memory_.target.data;

	// Roll back the unconfirmed changes, newest first. The last one to execute may be partial.
	while (!std::equal(shadow_.begin(), shadow_.end(), actual)) {
		CheckInvariant(!changes_.empty(), next_id_,
			       "the target matches no prefix of the requests");
		const Change &change = changes_.back();
		const size_t placed = std::mismatch(change.after.begin(), change.after.end(),
						    actual + change.offset)
					      .first -
				      change.after.begin();
		const auto pos = shadow_.begin() + change.offset;

		std::copy(change.before.begin() + placed, change.before.end(), pos + placed);
		if (std::equal(shadow_.begin(), shadow_.end(), actual))
			return;
		std::ranges::copy(change.before, pos);
		changes_.pop_back();
	}
}

} // namespace fixture
