// SPDX-License-Identifier: BSD-3-Clause
// A reference implementation of TSO for TCP on IP over InfiniBand, built field by field.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fixture
{

struct TcpFlow {
	using Bytes = std::vector<uint8_t>;

	bool ipv6;
	bool options; // adds options to the IP and TCP headers

	// Returns headers with CWR, PSH and FIN set, an IP ID and a sequence number close to
	// wrapping, and checksums that the device must ignore.
	Bytes BuildTemplate() const
	{
		return BuildSegment({}, 0, 0, true);
	}

	std::vector<Bytes> BuildSegments(const Bytes &payload, size_t mss) const
	{
		std::vector<Bytes> segments;

		for (size_t offset = 0; offset < payload.size() || segments.empty();
		     offset += mss) {
			const size_t end = std::min(offset + mss, payload.size());

			segments.push_back(
				BuildSegment({ payload.data() + offset, payload.data() + end },
					     segments.size(), offset, end == payload.size()));
		}
		return segments;
	}

private:
	using Words = std::vector<uint16_t>;

	static uint16_t ComputeChecksum(const Words &words)
	{
		uint32_t sum = 0;

		for (const uint16_t word : words)
			sum = (sum + word + ((sum + word) >> 16)) & 0xffff;
		return ~sum;
	}

	Words GetAddresses() const
	{
		return ipv6 ? Words{ 0xfd00, 0, 0, 0, 0, 0, 0, 1, 0xfd00, 0, 0, 0, 0, 0, 0, 2 }
			    : Words{ 0xc000, 0x0201, 0xc000, 0x0202 };
	}

	Words BuildIpHeader(uint16_t tcp_len, size_t index) const
	{
		const uint16_t len = tcp_len + (ipv6 ? 0 : 20) + (options ? 8 : 0);
		Words ip = ipv6 ? Words{ 0x6000, 0, len,
					 static_cast<uint16_t>(options ? 0x3c40 : 0x0640) }
				: Words{ static_cast<uint16_t>(options ? 0x4700 : 0x4500),
					 len,
					 static_cast<uint16_t>(0xfffe + index),
					 0x4000,
					 0x4006,
					 0 };

		ip.append_range(GetAddresses());
		if (options) // padding options only
			ip.append_range(ipv6 ? Words{ 0x0600, 0x0104, 0, 0 }
					     : Words{ 0x0101, 0x0101, 0x0101, 0x0100 });
		if (!ipv6)
			ip[5] = ComputeChecksum(ip);
		return ip;
	}

	Bytes BuildSegment(const Bytes &payload, size_t index, size_t offset, bool is_last) const
	{
		const uint32_t sequence = 0xffff'ff00 + offset;
		const uint16_t flags = (options ? 0x6010 : 0x5010) | (index == 0 ? 0x80 : 0) |
				       (is_last ? 0x09 : 0);
		const uint16_t tcp_len = (options ? 24 : 20) + payload.size();
		Words tcp = { 40000,
			      5201,
			      static_cast<uint16_t>(sequence >> 16),
			      static_cast<uint16_t>(sequence),
			      7,
			      8,
			      flags,
			      512,
			      0,
			      0 };
		Words checksum_input = { 6, tcp_len };
		Words headers = { static_cast<uint16_t>(ipv6 ? 0x86dd : 0x0800), 0 };
		Bytes bytes;

		if (options)
			tcp.append_range(Words{ 0x0101, 0x0101 });
		checksum_input.append_range(GetAddresses());
		checksum_input.append_range(tcp);
		for (size_t i = 0; i < payload.size(); i++)
			checksum_input.push_back(payload[i] << (i % 2 == 0 ? 8 : 0));
		tcp[8] = ComputeChecksum(checksum_input);
		headers.append_range(BuildIpHeader(tcp_len, index));
		headers.append_range(tcp);
		for (const uint16_t word : headers)
			bytes.insert(bytes.end(), { static_cast<uint8_t>(word >> 8),
						    static_cast<uint8_t>(word) });
		bytes.append_range(payload);
		return bytes;
	}
};

} // namespace fixture
