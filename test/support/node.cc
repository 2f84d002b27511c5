// SPDX-License-Identifier: BSD-3-Clause
#include "support/node.h"

#include <algorithm>
#include <stdexcept>

extern "C" {
#include "clock.h"
#include "ipaddr.h"
}

namespace fixture
{
namespace
{

constexpr uint64_t kTickNs = kUs;
constexpr int kIdleStepsBeforeSleep = 8;

} // namespace

void CheckResult(int result)
{
	if (result < 0)
		throw std::runtime_error(std::string(rdmanic_error()) + " (" + strerror(-result) +
					 ")");
}

uint64_t EventLoop::GetTimeNs() const
{
	return network_ != nullptr ? network_->GetTimeNs() : clock_get_ns();
}

// Relies on the timeout from rdmanic_lane_arm(), so that an incorrect one stalls the test.
uint64_t EventLoop::GetWakeTimeNs() const
{
	uint64_t wake_ns = network_->GetNextArrivalNs();

	for (const Node *node : nodes_) {
		uint64_t timeout_ns = kInfinite;
		int fd = -1;

		if (!node->paused)
			CheckResult(rdmanic_lane_arm(node->lane, &fd, &timeout_ns));
		wake_ns = std::min(wake_ns, GetTimeNs() + std::min(timeout_ns, kSecond));
	}
	return wake_ns;
}

void EventLoop::PollOnce(uint64_t limit_ns)
{
	if (network_ != nullptr) {
		const uint64_t wake_ns = idle_steps_ >= kIdleStepsBeforeSleep ? GetWakeTimeNs() : 0;

		network_->AdvanceTo(std::min(limit_ns, std::max(wake_ns, GetTimeNs() + kTickNs)));
	}
	idle_steps_ = std::min(idle_steps_ + 1, kIdleStepsBeforeSleep);
	for (Node *node : nodes_) {
		if (!node->paused && rdmanic_lane_poll(node->lane) > 0)
			idle_steps_ = 0;
	}
}

void EventLoop::WaitUntil(const std::function<bool()> &predicate, const std::string &description)
{
	const uint64_t deadline_ns = GetTimeNs() + timeout_ns;

	while (!predicate()) {
		if (GetTimeNs() > deadline_ns)
			throw std::runtime_error("timed out after " + std::to_string(timeout_ns) +
						 " ns waiting for " + description);
		PollOnce();
	}
}

void EventLoop::RunFor(uint64_t duration_ns)
{
	const uint64_t end_ns = GetTimeNs() + duration_ns;

	while (GetTimeNs() < end_ns)
		PollOnce(end_ns);
}

void EventLoop::RunUntilIdle()
{
	// Several short runs, so that a process that is descheduled still polls at least 50 times.
	for (int i = 0; i < 50; i++)
		RunFor(100 * kUs);
}

Node::Node(EventLoop &loop, const std::string &spec) : loop(loop), dev(nullptr)
{
	CheckResult(rdmanic_dev_open(spec.c_str(), &dev));
	device_.reset(dev, rdmanic_dev_close);
	OpenLane();
}

Node::Node(EventLoop &loop, const Node &sibling)
    : loop(loop), dev(sibling.dev), device_(sibling.device_)
{
	OpenLane();
}

void Node::OpenLane()
{
	CheckResult(rdmanic_lane_open(dev, &lane));
	CheckResult(rdmanic_pd_alloc(dev, &pd));
	loop.nodes_.push_back(this);
}

Node::~Node()
{
	loop.nodes_.erase(std::ranges::find(loop.nodes_, this));
	rdmanic_lane_close(lane);
	rdmanic_pd_free(pd);
}

const rdmanic_limits &Node::GetLimits() const
{
	return rdmanic_dev_info(dev)->limits;
}

uint32_t Node::GetPathMtu() const
{
	rdmanic_port_info info;

	rdmanic_port_query(dev, &info);
	return info.path_mtu;
}

uint64_t Node::GetCounter(const std::string &name) const
{
	struct CounterQuery {
		const std::string &name;
		std::optional<uint64_t> value;
	} counter_query{ name, {} };

	rdmanic_lane_counters(
		lane,
		[](void *arg, const char *counter, uint64_t value) {
			if (auto *query = static_cast<CounterQuery *>(arg); query->name == counter)
				query->value = value;
		},
		&counter_query);
	if (!counter_query.value)
		throw std::invalid_argument("GetCounter: unknown counter name " + name);
	return *counter_query.value;
}

sockaddr_storage Node::GetAddress(uint16_t port, int family) const
{
	const sockaddr_storage any_v6 = ParseAddress("::");
	sockaddr_storage address;
	in6_addr ip;
	uint16_t unused_port = 0;

	CheckResult(rdmanic_dev_source(dev, family == AF_INET6 ? ToSockaddr(any_v6) : nullptr,
				       &address));
	CheckResult(ip_from_sockaddr(ToSockaddr(address), &ip, &unused_port));
	ip_to_sockaddr(&ip, port, &address);
	return address;
}

rdmanic_ah_attr Node::MakeAhAttr(const sockaddr_storage &address) const
{
	rdmanic_ah_attr path{};

	CheckResult(rdmanic_ah_attr_from_addr(dev, ToSockaddr(address), &path));
	return path;
}

std::optional<rdmanic_event> Node::PopEvent(rdmanic_event_type type, const void *object)
{
	rdmanic_event event;

	while (rdmanic_event_burst(lane, &event, 1) == 1)
		events_.push_back(event);
	const auto found = std::ranges::find_if(events_, [&](const auto &queued) {
		return queued.type == type && (object == nullptr || queued.object == object);
	});
	if (found == events_.end())
		return std::nullopt;
	event = *found;
	events_.erase(found);
	return event;
}

rdmanic_event Node::WaitForEvent(rdmanic_event_type type, const void *object)
{
	std::optional<rdmanic_event> event;

	try {
		loop.WaitUntil([&] { return (event = PopEvent(type, object)).has_value(); },
			       rdmanic_event_name(type));
	} catch (const std::runtime_error &error) {
		std::string message = error.what();

		for (const rdmanic_event &other : events_)
			message += std::string("; received ") + rdmanic_event_name(other.type);
		throw std::runtime_error(message);
	}
	return event.value_or(rdmanic_event{});
}

void Node::DiscardEvents(const void *object)
{
	std::erase_if(events_, [&](const auto &queued) { return queued.object == object; });
}

sockaddr_storage ParseAddress(const std::string &text)
{
	sockaddr_storage address;

	CheckResult(rdmanic_addr_parse(text.c_str(), 0, &address));
	return address;
}

uint16_t GetPort(const sockaddr_storage &address)
{
	in6_addr ip;
	uint16_t port = 0;

	CheckResult(ip_from_sockaddr(ToSockaddr(address), &ip, &port));
	return port;
}

} // namespace fixture
