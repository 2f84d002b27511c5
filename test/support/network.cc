// SPDX-License-Identifier: BSD-3-Clause
#include "support/network.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <random>

namespace fixture
{
namespace
{

constexpr size_t kMinFrameLen = 60;
constexpr size_t kWireOverhead = 24; // FCS, preamble and inter-frame gap
constexpr size_t kTxRingSize = 256;
constexpr uint64_t kPsPerNs = 1000;

} // namespace

std::string MakeUniqueName(const std::string &prefix)
{
	// PIDs are not unique among containers that share /dev/shm.
	static const unsigned int salt = std::random_device()();
	static int count;

	return prefix + std::to_string(getpid()) + "-" + std::to_string(salt) + "-" +
	       std::to_string(++count);
}

Network::Network(uint64_t seed) : random_(seed)
{
	SeedLibrary(random_.DrawWord());
}

Network::~Network()
{
	for (const Port &port : ports_)
		UnregisterSimPort(port);
}

Port &Network::AddPort()
{
	Port &port = ports_.emplace_back();
	const size_t port_number = ports_.size();
	char v4[INET_ADDRSTRLEN];
	char v6[INET6_ADDRSTRLEN];

	port.mac = { 0x02, 0, 0, 0x09 };
	inet_pton(AF_INET6, "::ffff:10.9.0.0", &port.ipv4);
	inet_pton(AF_INET6, "fd00:9::", &port.ipv6);
	for (uint8_t *low_bytes : { &port.mac[4], &port.ipv4.s6_addr[14], &port.ipv6.s6_addr[14] })
		PutBigEndian(low_bytes, 2, port_number);
	inet_ntop(AF_INET, &port.ipv4.s6_addr[12], v4, sizeof(v4));
	inet_ntop(AF_INET6, &port.ipv6, v6, sizeof(v6));
	port.features = features;
	port.name = MakeUniqueName("p");
	port.spec = "sim=" + port.name + ",ip=" + v4 + "/16,ip=" + v6 + "/64";
	RegisterSimPort(*this, port);
	return port;
}

uint64_t Network::GetSerializationDelayPs(size_t frame_len) const
{
	if (fabric.gbps == 0)
		return 0;
	return static_cast<uint64_t>(
		static_cast<double>((frame_len + kWireOverhead) * 8 * kPsPerNs) / fabric.gbps);
}

size_t Network::GetTxFreeCount(const Port &port, size_t frame_len) const
{
	const uint64_t now_ps = now_ns_ * kPsPerNs;

	if (fabric.gbps == 0 || port.tx_busy_until_ps <= now_ps)
		return kTxRingSize;
	return kTxRingSize - std::min(kTxRingSize, (port.tx_busy_until_ps - now_ps) /
							   GetSerializationDelayPs(frame_len));
}

bool Network::RecordAndCheckDrop(const Bytes &frame)
{
	std::optional<Packet> packet = record || drop_if ? DecodeFrame(frame) : std::nullopt;

	if (!packet)
		return false;
	packet->sent_ns = now_ns_;
	if (record)
		recorded.push_back(*packet);
	return drop_if && drop_if(*packet);
}

void Network::Transmit(Port &from, Bytes frame)
{
	frame.resize(std::max(frame.size(), kMinFrameLen));
	// Add jitter, so that the fixed polling order of lanes does not decide the queueing order.
	if (from.tx_busy_until_ps < now_ns_ * kPsPerNs)
		from.tx_busy_until_ps =
			(now_ns_ + (fabric.gbps == 0 ? 0 : random_.DrawBelow(kUs))) * kPsPerNs;
	from.tx_busy_until_ps += GetSerializationDelayPs(frame.size());
	const uint64_t time_ns = from.tx_busy_until_ps / kPsPerNs;
	const size_t port_number = GetBigEndian(&frame[4], 2);

	stats.frames++;
	if (!from.up || RecordAndCheckDrop(frame)) {
		stats.dropped++;
	} else if ((frame[0] & 1) != 0) {
		for (Port &to : ports_) {
			if (&to != &from)
				ForwardFrame(to, frame, time_ns);
		}
	} else if (port_number >= 1 && port_number <= ports_.size() &&
		   std::equal(frame.begin(), frame.begin() + 6,
			      ports_[port_number - 1].mac.begin())) {
		ForwardFrame(ports_[port_number - 1], std::move(frame), time_ns);
	}
}

void Network::ForwardFrame(Port &to, Bytes frame, uint64_t time_ns)
{
	const bool queued = fabric.gbps == 0;

	time_ns += fabric.delay_ns;
	if (random_.DrawBool(faults.drop)) {
		stats.dropped++;
		return;
	}
	if (random_.DrawBool(faults.duplicate)) {
		stats.duplicated++;
		ScheduleFrame({ time_ns + random_.DrawBelow(faults.max_extra_delay_ns), 0, &to,
				queued, frame });
	}
	if (random_.DrawBool(faults.reorder)) {
		stats.reordered++;
		time_ns += random_.DrawBelow(faults.max_extra_delay_ns);
	}
	// Corrupt only RoCE frames: ARP has no checksum, and on Ethernet relies on the FCS.
	if (random_.DrawBool(faults.corrupt) && GetBthOffset(frame) != 0) {
		const size_t byte_offset =
			kEthernetLen + random_.DrawBelow(frame.size() - kEthernetLen);

		stats.corrupted++;
		frame[byte_offset] ^= 1U << random_.DrawBelow(8);
	}
	ScheduleFrame({ time_ns, 0, &to, queued, std::move(frame) });
}

void Network::EnqueueFrame(InFlightFrame entry)
{
	const uint64_t now_ps = now_ns_ * kPsPerNs;
	const uint64_t start_ps = std::max(entry.to->rx_busy_until_ps, now_ps);
	const auto queued_bytes = static_cast<uint64_t>(static_cast<double>(start_ps - now_ps) *
							fabric.gbps / (8 * kPsPerNs));

	if (queued_bytes + entry.frame.size() > fabric.queue_bytes) {
		stats.overflowed++;
		return;
	}
	if (queued_bytes >= fabric.ecn_min_bytes &&
	    queued_bytes - fabric.ecn_min_bytes >=
		    random_.DrawBelow(fabric.ecn_max_bytes - fabric.ecn_min_bytes) &&
	    MarkCongested(entry.frame))
		stats.marked++;
	entry.to->rx_busy_until_ps = start_ps + GetSerializationDelayPs(entry.frame.size());
	entry.expiry_ns = entry.to->rx_busy_until_ps / kPsPerNs;
	entry.queued = true;
	ScheduleFrame(std::move(entry));
}

bool Network::ExpiresLater(const InFlightFrame &a, const InFlightFrame &b)
{
	return a.expiry_ns != b.expiry_ns ? a.expiry_ns > b.expiry_ns : a.sequence > b.sequence;
}

void Network::ScheduleFrame(InFlightFrame entry)
{
	entry.sequence = next_sequence_++;
	in_flight_.push_back(std::move(entry));
	std::ranges::push_heap(in_flight_, ExpiresLater);
}

uint64_t Network::GetNextArrivalNs() const
{
	return in_flight_.empty() ? kInfinite : in_flight_.front().expiry_ns;
}

void Network::AdvanceTo(uint64_t time_ns)
{
	while (GetNextArrivalNs() <= time_ns) {
		std::ranges::pop_heap(in_flight_, ExpiresLater);
		InFlightFrame entry = std::move(in_flight_.back());
		Port &to = *entry.to;

		in_flight_.pop_back();
		now_ns_ = std::max(now_ns_, entry.expiry_ns);
		if (!entry.queued) {
			EnqueueFrame(std::move(entry));
		} else if (to.up && to.on_receive) {
			to.rx_queue.push_back(std::move(entry.frame));
			to.on_receive();
		}
	}
	now_ns_ = std::max(now_ns_, time_ns);
}

void Network::DropNext(uint8_t opcode, int skip_count)
{
	drop_if = [opcode, skip_count](const Packet &packet) mutable {
		return packet.opcode == opcode && skip_count-- == 0;
	};
}

std::vector<Packet> Network::GetRecordedPackets(uint8_t opcode) const
{
	std::vector<Packet> packets;

	std::ranges::copy_if(recorded, std::back_inserter(packets),
			     [opcode](const Packet &packet) { return packet.opcode == opcode; });
	return packets;
}

} // namespace fixture
