// SPDX-License-Identifier: BSD-3-Clause
// Lanes that one thread polls round-robin, on real or simulated ports. Every fixture throws when a
// call fails or a wait times out, which fails the test with the library's error message.
#pragma once

#include <rdmanic.h>
#include <rdmanic_roce.h>

#include "support/network.h"

namespace fixture
{

class Node;

// Throws the message of rdmanic_error() if `result` is a negative errno.
void CheckResult(int result);

class EventLoop
{
public:
	// With a `network`, uses its virtual clock, which skips ahead while all lanes are idle.
	explicit EventLoop(Network *network = nullptr) : network_(network)
	{
	}

	uint64_t GetTimeNs() const;

	// Polls each lane once. Advances the virtual clock, at most to `limit_ns`.
	void PollOnce(uint64_t limit_ns = kInfinite);
	void WaitUntil(const std::function<bool()> &predicate, const std::string &description);
	void RunFor(uint64_t duration_ns);

	// Runs for 5 ms, in which packets in flight arrive. Use it to show that none does.
	void RunUntilIdle();

	uint64_t timeout_ns = 20 * kSecond; // of WaitUntil()

private:
	friend class Node;

	uint64_t GetWakeTimeNs() const;

	Network *network_;
	std::vector<Node *> nodes_;
	int idle_steps_ = 0;
};

// A lane and a protection domain on a device.
class Node
{
public:
	Node(EventLoop &loop, const std::string &spec);
	Node(EventLoop &loop, const Node &sibling); // another lane of the sibling's device
	~Node();
	Node(const Node &) = delete;
	Node &operator=(const Node &) = delete;

	const rdmanic_limits &GetLimits() const;
	uint32_t GetPathMtu() const;
	uint64_t GetCounter(const std::string &name) const;

	// Returns the device's default source address, or its IPv6 address if `family` is AF_INET6.
	sockaddr_storage GetAddress(uint16_t port = 0, int family = AF_UNSPEC) const;
	rdmanic_ah_attr MakeAhAttr(const sockaddr_storage &address) const;

	// These dequeue the oldest event of `type`, on `object` unless it is null. Other events
	// stay queued.
	std::optional<rdmanic_event> PopEvent(rdmanic_event_type type,
					      const void *object = nullptr);
	rdmanic_event WaitForEvent(rdmanic_event_type type, const void *object = nullptr);
	void DiscardEvents(const void *object);

	EventLoop &loop;
	rdmanic_dev *dev;
	rdmanic_lane *lane = nullptr;
	rdmanic_pd *pd = nullptr;
	bool paused = false; // the event loop does not poll this lane

private:
	void OpenLane();

	std::shared_ptr<rdmanic_dev> device_;
	std::vector<rdmanic_event> events_;
};

inline const sockaddr *ToSockaddr(const sockaddr_storage &address)
{
	return reinterpret_cast<const sockaddr *>(&address);
}

sockaddr_storage ParseAddress(const std::string &text);
uint16_t GetPort(const sockaddr_storage &address);

} // namespace fixture
