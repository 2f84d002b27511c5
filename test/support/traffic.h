// SPDX-License-Identifier: BSD-3-Clause
// Verified traffic, for tests of ports and networks.
#pragma once

#include "support/queues.h"

namespace fixture
{

// Numbered SENDs on a dedicated connection. Throws unless each arrives once, intact and in order.
class Traffic
{
public:
	Traffic(Node &from, Node &to, uint32_t size = 3000, int family = AF_UNSPEC);

	// Posts SENDs until kDepth are outstanding, polls the event loop once, and checks
	// completions.
	void PollOnce();
	void DeliverMessages(uint64_t count); // waits for `count` more messages
	void RunFor(uint64_t duration_ns);

	uint64_t delivered_count = 0;

private:
	static constexpr uint32_t kDepth = 16;

	Slice GetSlot(const Slice &buffer, uint64_t sequence) const;

	const uint32_t size_;
	Buffer source_;
	Buffer sink_;
	Qp sender_;
	Qp receiver_;
	uint64_t posted_count_ = 0;
	uint64_t completed_count_ = 0;
};

// Sends a UD datagram along `path`, and returns the GRH that `to` received.
Bytes GetDatagramHeader(Node &from, Node &to, const rdmanic_ah_attr &path);

// Returns the error message from opening `spec` and one lane, or "" on success.
std::string GetOpenError(const std::string &spec);

// Builds an ARP request from `mac` and `ip` for `target`. Both IP addresses are IPv4-mapped.
Bytes MakeArpRequest(const Mac &mac, const in6_addr &ip, const in6_addr &target);

} // namespace fixture
