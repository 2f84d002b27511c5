// SPDX-License-Identifier: BSD-3-Clause
// The packet simulator: Ethernet ports on one switch, with a virtual clock. Devices opened on its
// SPECs run the real lane loop, and a run depends only on the seed.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "support/packet.h"
#include "support/random.h"

namespace fixture
{

constexpr uint64_t kUs = 1000;
constexpr uint64_t kMs = 1000 * kUs;
constexpr uint64_t kSecond = 1000 * kMs;
constexpr uint64_t kInfinite = UINT64_MAX;

// Per-frame fault probabilities.
struct Faults {
	double drop = 0;
	double duplicate = 0; // the copy is delayed like a reordered frame
	double reorder = 0;
	double corrupt = 0; // flips one bit after a RoCE frame's Ethernet header
	uint64_t max_extra_delay_ns = 20 * kUs; // of a duplicated or reordered frame
};

struct Fabric {
	uint64_t delay_ns = 2 * kUs; // one way
	double gbps = 0;	     // per port and direction; 0 disables rate limit and queue
	// The switch's egress queue for each port. The ECN marking probability rises linearly from
	// 0 to 1 between the two thresholds.
	uint64_t queue_bytes = kInfinite;
	uint64_t ecn_min_bytes = kInfinite;
	uint64_t ecn_max_bytes = kInfinite;
};

struct Port {
	std::string name; // unique on the host
	std::string spec;
	Mac mac{};
	in6_addr ipv4{}; // IPv4-mapped
	in6_addr ipv6{};
	bool up = true;
	uint32_t features = 0; // enum peer_feature: what a device that opens the port may negotiate

	std::deque<Bytes> rx_queue;
	std::function<void()> on_receive;
	uint64_t tx_busy_until_ps = 0;
	uint64_t rx_busy_until_ps = 0;
};

class Network
{
public:
	explicit Network(uint64_t seed = 1);
	~Network();
	Network(const Network &) = delete;
	Network &operator=(const Network &) = delete;

	// Port n (from 1) has the addresses 10.9.0.n/16 and fd00:9::n/64. The caller may append
	// options to its `spec`.
	Port &AddPort();

	void Transmit(Port &from, Bytes frame);

	// Returns the free entries of the port's Tx ring, assuming frames of `frame_len` bytes.
	size_t GetTxFreeCount(const Port &port, size_t frame_len) const;

	uint64_t GetTimeNs() const
	{
		return now_ns_;
	}
	uint64_t GetNextArrivalNs() const;
	void AdvanceTo(uint64_t time_ns);

	// Drops the next packet with `opcode`, after forwarding `skip_count` such packets.
	void DropNext(uint8_t opcode, int skip_count = 0);

	// Returns the entries of `recorded` that have `opcode`.
	std::vector<Packet> GetRecordedPackets(uint8_t opcode) const;

	// For the ports that are added later. With 0, every packet is standard RoCEv2.
	uint32_t features = 0;
	Faults faults;
	Fabric fabric;
	std::function<bool(const Packet &)> drop_if;
	bool record = false;
	std::vector<Packet> recorded; // as transmitted, before fault injection

	struct {
		uint64_t frames, dropped, duplicated, reordered, corrupted, overflowed, marked;
	} stats{};

private:
	struct InFlightFrame {
		uint64_t expiry_ns;
		uint64_t sequence;
		Port *to;
		bool queued; // has passed the switch's egress queue
		Bytes frame;
	};

	static bool ExpiresLater(const InFlightFrame &a, const InFlightFrame &b);
	uint64_t GetSerializationDelayPs(size_t frame_len) const;
	bool RecordAndCheckDrop(const Bytes &frame);
	void ForwardFrame(Port &to, Bytes frame, uint64_t time_ns);
	void EnqueueFrame(InFlightFrame entry);
	void ScheduleFrame(InFlightFrame entry);

	Random random_;
	uint64_t now_ns_ = kSecond;
	uint64_t next_sequence_ = 0;
	std::deque<Port> ports_;
	std::vector<InFlightFrame> in_flight_; // min-heap by `expiry_ns`, then `sequence`
};

// The port driver for `sim=NAME`. A network registers each of its ports until it is destroyed.
void RegisterSimPort(Network &network, Port &port);
void UnregisterSimPort(const Port &port);

// Returns `prefix` with a suffix that is unique among live processes and earlier calls.
std::string MakeUniqueName(const std::string &prefix);

} // namespace fixture
