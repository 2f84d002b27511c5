// SPDX-License-Identifier: BSD-3-Clause
// A conformance case runs on every pair of endpoints that both have its required capabilities.
#pragma once

#include <gtest/gtest.h>

#include "support/queues.h"

namespace fixture
{

// Opened once for all cases, since a real port's link is slow to come up.
struct Endpoints {
	Endpoints(const std::string &spec_a, const std::string &spec_b, Network *network);

	EventLoop loop;
	Node a;
	Node b;
};

class ConformanceCase : public testing::Test
{
public:
	explicit ConformanceCase(Endpoints &endpoints);

protected:
	// Returns whether `target` equals `source`. On iWARP it first waits for that, since a WRITE
	// completes before its data is placed.
	bool WaitForPlacement(const Slice &target, const Slice &source);

	// Waits until the peer has executed every WR that was posted to `qp`.
	void WaitForPeerExecution(Qp &qp);

	// Posts a request that the peer must reject, and waits for both QPs to enter the error
	// state.
	void ExpectRemoteError(Qp &from, Qp &to, const Wr &wr, rdmanic_wc_status status);
	void ExpectRemoteError(const Wr &wr,
			       rdmanic_wc_status status); // on a new connection

	std::vector<uint32_t> GetBoundarySizes() const;

	EventLoop &loop;
	Node &a;
	Node &b;
	const uint32_t mtu;
	Buffer local_buffer;  // on `a`, random data
	Buffer remote_buffer; // on `b`, poisoned
	Qp qa;		      // RC, not yet connected
	Qp qb;
};

using Requirement = bool (*)(const rdmanic_dev *);

template <rdmanic_verbs_cap cap> bool HasVerbsCap(const rdmanic_dev *dev)
{
	return rdmanic_verbs_has(rdmanic_verbs_caps(dev), cap);
}

template <rdmanic_driver_cap cap> bool HasDriverCap(const rdmanic_dev *dev)
{
	return rdmanic_driver_has(rdmanic_driver_caps(dev), cap);
}

template <Requirement requirement> bool Lacks(const rdmanic_dev *dev)
{
	return !requirement(dev);
}

struct CaseEntry {
	const char *suite;
	const char *name;
	const char *file;
	int line;
	ConformanceCase *(*create)(Endpoints &);
	std::initializer_list<Requirement> requirements;
};

bool RegisterCaseEntry(const CaseEntry *entry);

} // namespace fixture

// CASE(Suite, Name, NEED...) { body }
#define CASE(suite, name, ...)                                                                     \
	struct suite##name : ConformanceCase {                                                     \
		using ConformanceCase::ConformanceCase;                                            \
		void TestBody() override;                                                          \
		static ConformanceCase *Create(Endpoints &endpoints)                               \
		{                                                                                  \
			return new suite##name(endpoints);                                         \
		}                                                                                  \
	};                                                                                         \
	static const CaseEntry entry_##suite##name = {                                             \
		#suite, #name, __FILE__, __LINE__, suite##name::Create, { __VA_ARGS__ }            \
	};                                                                                         \
	static const bool added_##suite##name = RegisterCaseEntry(&entry_##suite##name);           \
	void suite##name::TestBody()
