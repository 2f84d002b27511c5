// SPDX-License-Identifier: BSD-3-Clause
// One direction of an RC connection. It posts random requests, computes the expected effect of
// each, and throws at the first byte, completion or ordering that differs.
#pragma once

#include "support/queues.h"

namespace fixture
{

constexpr uint32_t kMaxRequestLength = 40000;

// The buffers of one direction, which successive connections reuse.
struct StreamMemory {
	StreamMemory(Node &from, Node &to, uint32_t queue_depth, Buffer::Origin origin,
		     Random &random);

	const uint32_t depth;
	Buffer source;	      // never changes
	Buffer results;	      // one slot per request, for READ and atomic results
	Buffer target;	      // remote; written only by this stream
	Buffer receive_slots; // remote; one slot per receive

	// Remote buffers in which the application repeatedly stores `version` in every word. One is
	// allocated like `target` and one on the heap, which mixes responses by reference and by
	// copy.
	Buffer versioned[2];
	uint64_t version = 0;

	void IncrementVersion();
};

class Stream
{
public:
	Stream(Qp &from, Qp &to, StreamMemory &memory, Random &random, bool has_extended_ops);

	// These return false if the send queue has too few free entries.
	bool PostRandom();
	bool PostBarrier();	    // a READ whose completion implies all earlier ones
	bool PostAccessViolation(); // a WRITE with a bad rkey, then one that must not execute

	void StartDraining();

	// Posts deferred receives, resumes a drained send queue, and checks the completions.
	// Returns their count.
	size_t ProcessCompletions();

	// Returns true if no further send or receive completion is expected.
	bool IsIdle() const;

	// Call when IsIdle(). After a failure, the target must match a prefix of the requests.
	void CheckMemory();

	uint64_t GetCompletedCount() const
	{
		return completed_count_;
	}

	Stream *reverse = nullptr;
	uint32_t allowed_errors = 0;	   // bit mask of valid statuses for the first error
	bool expects_access_error = false; // no request fails before the invalid WRITE
	bool in_order_link = false;	   // no stale response follows a retransmitted one

private:
	// A buffer posted as two SGEs: the bytes from `split_offset` on, then those before it.
	struct SplitBuffer {
		Slice slice;
		uint32_t split_offset = 0;

		std::vector<rdmanic_sge> GetSges() const;
		Bytes GatherBytes(uint32_t length) const;
	};

	struct Request {
		uint64_t id;
		Wr wr;
		SplitBuffer local;
		uint32_t offset = 0; // in the target
		Bytes expected_response;
		bool must_fail = false;
		uint64_t posted_version = 0; // 0 unless it is a READ of versioned memory
	};

	struct Change {
		uint64_t id;
		uint32_t offset;
		Bytes before;
		Bytes after;
	};

	struct Message {
		uint64_t id;
		Wr wr;
		uint32_t length;
		Bytes bytes;
		SplitBuffer buffer;
	};

	enum class Drain {
		kNone,
		kDraining,
		kDrained
	};
	enum class WindowState {
		kInvalid,
		kBinding,
		kBound,
		kInvalidating
	};

	void CheckInvariant(bool condition, uint64_t id, const char *message) const;
	uint32_t DrawLength();
	uint32_t DrawOffset(uint32_t length);
	SplitBuffer SplitAtRandom(const Slice &slice, bool allowed);
	Request MakeRequest(const Wr &wr);
	Request MakeSendOrWrite(bool write);
	Request MakeRead(uint32_t length);
	Request MakeVersionedRead();
	Request MakeAtomic();
	void RecordWrite(Request &request, Bytes bytes);
	void PostRequest(Request request);
	void PostReceive();

	void CheckExecutedUpTo(uint64_t id);
	void CheckReceive(const rdmanic_wc &wc);
	void CheckSend(const rdmanic_wc &wc);
	void CheckVersions(const Request &request);
	void CheckSuccess(const Request &request);

	Qp &from_;
	Qp &to_;
	StreamMemory &memory_;
	Random &random_;
	const rdmanic_dev *dev_;
	const bool completion_implies_placement_;
	const bool has_extended_ops_; // SEND with immediate and atomic write, unlike RFC 7306
	const bool defers_receives_;
	const double signal_probability_;

	Bytes shadow_;			  // the target after all posted requests execute
	std::deque<Request> requests_;	  // not known to be complete
	std::deque<Change> changes_;	  // not known to be placed
	std::deque<Message> messages_;	  // not yet received
	size_t posted_receive_count_ = 0; // leading `messages_` that have a receive
	uint64_t next_id_ = 0;
	uint64_t next_receive_ = 0;
	uint64_t completed_count_ = 0;
	uint64_t read_version_ = 0; // the newest that a READ has returned
	bool send_failed_ = false;
	uint64_t first_flushed_id_ = kInfinite; // the first message whose receive was flushed

	Drain drain_ = Drain::kNone;
	uint64_t first_blocked_id_ = kInfinite;

	// A memory window on the target, which the reverse stream binds and this one invalidates.
	MemoryWindow window_;
	WindowState window_state_ = WindowState::kInvalid;
	uint32_t window_key_ = 0;
};

} // namespace fixture
