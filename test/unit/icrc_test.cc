// SPDX-License-Identifier: BSD-3-Clause
// The CRC-32 kernels and the ICRC, compared with ISA-L's table-driven CRC.
#include <gtest/gtest.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <memory>
#include <random>

extern "C" {
#include "ip_id.h"
}

namespace
{

using Bytes = std::vector<uint8_t>;

class Icrc : public testing::Test
{
protected:
	Bytes MakeRandomBytes(size_t len)
	{
		Bytes bytes(len);

		std::generate(bytes.begin(), bytes.end(), std::ref(random));
		return bytes;
	}

	Bytes MakeHeaders(bool v4, uint32_t packet_len, uint16_t ip_id)
	{
		Bytes headers(IPV6_HEADER_LEN + UDP_HEADER_LEN);
		flow random_flow{};

		memcpy(&random_flow, MakeRandomBytes(sizeof(random_flow)).data(),
		       sizeof(random_flow));
		if (v4) {
			random_flow.src = ip_from_v4(random());
			random_flow.dst = ip_from_v4(random());
		}
		headers.resize(inet_put_headers(headers.data(), &random_flow, packet_len, ip_id));
		return headers;
	}

	std::mt19937 random{ static_cast<uint32_t>(GTEST_FLAG_GET(random_seed)) };
};

uint32_t ComputeReferenceIcrc(Bytes headers, const Bytes &packet)
{
	const std::vector<size_t> v4_masked = { 1, 8, 10, 11, 26, 27 };
	const std::vector<size_t> v6_masked = { 1, 2, 3, 7, 46, 47 };
	const bool v4 = headers[0] >> 4 == 4;
	Bytes all(8, 0xff);

	for (const size_t offset : v4 ? v4_masked : v6_masked)
		headers[offset] = 0xff;
	headers[0] |= v4 ? 0 : 0x0f;
	all.insert(all.end(), headers.begin(), headers.end());
	all.insert(all.end(), packet.begin(), packet.end());
	all[8 + headers.size() + 4] = 0xff;
	return crc32_gzip_refl_base(0, all.data(), all.size());
}

TEST_F(Icrc, EveryMethodAgreesWithTheLibraryAtEveryLengthAndAlignment)
{
	constexpr uint32_t kMaxLen = 4300;
	std::array<crc32_method, CRC32_METHODS> methods{};
	const size_t count = crc32_list_methods(methods.data());

	for (size_t offset = 0; offset < 64; offset++) {
		const Bytes buffer = MakeRandomBytes(offset + kMaxLen);
		const uint64_t ones = (uint64_t{ random() } << 32 | random()) * (offset % 2);
		const uint32_t start = random();
		Bytes masked(buffer.begin() + static_cast<ptrdiff_t>(offset), buffer.end());

		for (size_t i = 0; i < sizeof(ones); i++)
			masked[i] |= ones >> 8 * i;
		uint32_t expected = crc32_gzip_refl_base(~start, masked.data(), 7);

		for (uint32_t len = 8; len <= kMaxLen; len++) {
			expected = crc32_gzip_refl_base(expected, &masked[len - 1], 1);
			for (size_t i = 0; i < count; i++)
				ASSERT_EQ(methods[i].update(start, &buffer[offset], len, ones),
					  ~expected)
					<< methods[i].name << ", " << len << " bytes at " << offset;
		}
	}
}

TEST_F(Icrc, EveryMethodCopiesExactlyTheBytesThatItSums)
{
	constexpr uint32_t kMaxLen = 1500;
	std::array<crc32_method, CRC32_METHODS> methods{};
	const size_t count = crc32_list_methods(methods.data());
	const Bytes source = MakeRandomBytes(kMaxLen);

	for (uint32_t len = 1; len <= kMaxLen; len++) {
		const size_t offset = 1 + random() % 64;
		const uint32_t start = random();
		Bytes expected(offset + len + 64);

		std::copy_n(source.begin(), len, &expected[offset]);
		for (size_t i = 0; i < count; i++) {
			Bytes copy(expected.size());

			ASSERT_EQ(methods[i].copy(start, &copy[offset], source.data(), len),
				  ~crc32_gzip_refl_base(~start, &expected[offset], len));
			ASSERT_EQ(copy, expected) << methods[i].name << ", " << len << " bytes";
		}
	}
}

TEST_F(Icrc, MasksTheVariantFields)
{
	for (uint32_t len = 12; len < 300; len++) {
		const Bytes headers = MakeHeaders(len % 2 == 0, len, random());
		const Bytes packet = MakeRandomBytes(len);

		ASSERT_EQ(icrc_compute(headers.data(), packet.data(), len),
			  ComputeReferenceIcrc(headers, packet));
	}
}

TEST_F(Icrc, AnIdCanBeAddedToASeedAndRecoveredFromAnIcrc)
{
	for (uint32_t len = 12; len <= 4096 + 32; len += 4) {
		const auto ip_id = static_cast<uint16_t>(random());
		const Bytes packet = MakeRandomBytes(len);
		Bytes headers = MakeHeaders(true, len, 0);
		const uint32_t seed = icrc_compute_seed(headers.data());

		put_be16(&headers[IPV4_ID_OFFSET], ip_id);
		const uint32_t icrc = ComputeReferenceIcrc(headers, packet);

		ASSERT_EQ(icrc_finish(icrc_seed_with_id(seed, ip_id), packet.data(), len), icrc);
		ASSERT_EQ(icrc_solve_ip_id(icrc_finish(seed, packet.data(), len) ^ icrc, len),
			  ip_id);
	}
}

TEST_F(Icrc, RandomSyndromeRarelySolvesToAnId)
{
	int solved_count = 0;

	for (int i = 0; i < 1 << 21; i++)
		solved_count += icrc_solve_ip_id(random(), 1036) >= 0 ? 1 : 0;
	EXPECT_NEAR(solved_count, 32, 24);
}

TEST_F(Icrc, SettingATemplatesLengthEqualsBuildingHeaders)
{
	for (uint32_t len = 0; len < 9000; len++) {
		const std::mt19937 before = random;
		const Bytes header_template = MakeHeaders(len % 3 != 0, 0, 0);
		Bytes updated = header_template;

		random = before;
		inet_set_length(updated.data(), header_template.data(), len);
		ASSERT_EQ(updated, MakeHeaders(len % 3 != 0, len, 0)) << len;
	}
}

constexpr uint8_t kRcSendOnly = 0x04;
constexpr uint8_t kUdSendOnly = 0x64;
constexpr uint64_t kMsInNs = 1000000;

struct ErrorBurst {
	uint32_t offset;
	uint16_t bits; // of the byte at `offset` and the next, low byte first
	uint16_t id_bits;
};

class IpIdTracker : public Icrc, public testing::WithParamInterface<uint8_t>
{
protected:
	static constexpr uint32_t kPacketLen = 4096 + 32;

	// Every burst of up to 8 bits after which some id gives the original ICRC.
	static std::vector<ErrorBurst> FindAliasedBursts()
	{
		std::vector<uint32_t> syndromes = { 1 }; // of single bits, at the id's position
		std::vector<ErrorBurst> bursts;
		constexpr uint32_t kFirstBit = 24 * 8; // from the id to the BTH

		while (syndromes.size() < kFirstBit + (kPacketLen + 1) * 8)
			syndromes.push_back(crc32_shift(syndromes.back(), -1));
		for (uint32_t bit = 0; bit < kPacketLen * 8; bit++) {
			uint32_t sums[128] = { syndromes[kFirstBit + bit] };

			for (uint32_t upper = 1; upper < 128; upper++) {
				sums[upper] = sums[upper & (upper - 1)] ^
					      syndromes[kFirstBit + bit + 1 + __builtin_ctz(upper)];
				if (sums[upper] <= UINT16_MAX)
					bursts.push_back({ bit / 8,
							   uint16_t((upper * 2 + 1) << bit % 8),
							   __builtin_bswap16(sums[upper]) });
			}
		}
		return bursts;
	}

	IpIdTracker()
	{
		packet[0] = GetParam();
		sender.src = ip_from_v4(0x0100000a);
		sender.dst = ip_from_v4(0x0200000a);
	}

	void ResetTracker()
	{
		tracker = std::make_unique<ip_id_tracker>();
	}

	bool ReceivePacket(uint16_t id, const ErrorBurst &error = {})
	{
		uint8_t headers[IPV4_HEADER_LEN + UDP_HEADER_LEN];
		Bytes received = packet;
		ip_id_cursor cursor;

		inet_put_headers(headers, &sender, kPacketLen, id);
		icrc_put(&received[kPacketLen], icrc_compute(headers, packet.data(), kPacketLen));
		received[error.offset] ^= error.bits;
		received[error.offset + 1] ^= error.bits >> 8;
		inet_put_headers(headers, &sender, kPacketLen, 0);
		ip_id_begin_datagram(tracker.get(), &sender, now_ns, &cursor);
		const bool is_valid = ip_id_verify_packet(&cursor, icrc_compute_seed(headers),
							  received.data(), kPacketLen);

		ip_id_end_datagram(&cursor);
		return is_valid;
	}

	static inline const std::vector<ErrorBurst> bursts = FindAliasedBursts();
	std::unique_ptr<ip_id_tracker> tracker = std::make_unique<ip_id_tracker>();
	Bytes packet = MakeRandomBytes(kPacketLen + 4);
	flow sender{};
	uint64_t now_ns = 0;
};

INSTANTIATE_TEST_SUITE_P(Service, IpIdTracker, testing::Values(kRcSendOnly, kUdSendOnly));

TEST_P(IpIdTracker, RejectsEveryShortBurstInAFirstPacketWithIdZero)
{
	ASSERT_EQ(bursts.size(), 47U);
	for (const ErrorBurst &burst : bursts) {
		ResetTracker();
		EXPECT_FALSE(ReceivePacket(0, burst)) << burst.offset;
		EXPECT_FALSE(ReceivePacket(0, burst)) << burst.offset;
		EXPECT_TRUE(ReceivePacket(0));
	}
}

TEST_P(IpIdTracker, RejectsEveryShortBurstInGsoSegments)
{
	for (const ErrorBurst &burst : bursts) {
		for (uint16_t id = 0; id < 64; id++) {
			now_ns += 100000 * kMsInNs;
			ASSERT_TRUE(ReceivePacket(random() % 64));
			ASSERT_FALSE(ReceivePacket(id, burst)) << burst.offset << ", id " << id;
		}
	}
}

// As rxe: one counter for all QPs, which wraps around.
TEST_P(IpIdTracker, RejectsEveryShortBurstFromACounterUnderLossAndReordering)
{
	uint16_t id = random();

	for (int round = 0; round < 100; round++) {
		for (const ErrorBurst &burst : bursts) {
			sender.src_port = round % 4;
			ASSERT_TRUE(ReceivePacket(id += 1 + random() % 90));
			ASSERT_FALSE(ReceivePacket(id - 90 + random() % 180, burst))
				<< burst.offset << ", id " << id;
		}
	}
}

TEST_P(IpIdTracker, AcceptsLinuxIdsAfterAnyIdlePeriod)
{
	uint16_t id = 1000;

	for (const uint64_t idle_ms : { 1, 100, 1000, 10000, 100000 }) {
		for (int i = 0; i < 200; i++) {
			const uint16_t expected_id = id + 1;

			now_ns += idle_ms * kMsInNs;
			// An alias of the next id is the same packet as a corrupted one.
			do
				id = expected_id + random() % idle_ms;
			while (id < 64 || std::ranges::count(bursts, id ^ expected_id,
							     &ErrorBurst::id_bits) != 0);
			ASSERT_TRUE(ReceivePacket(id)) << idle_ms << " ms, id " << id;
		}
	}
}

TEST_P(IpIdTracker, AcceptsOneCounterForEachSourcePort)
{
	uint16_t ids[] = { 1000, 9000, 30000, 50000 };

	for (int i = 0; i < 8000; i++) {
		sender.src_port = i / 10 % 4;
		const uint16_t id = ids[sender.src_port] += 1 + sender.src_port;

		ASSERT_TRUE(ReceivePacket(id) || i < 40) << "id " << id;
	}
}

TEST_P(IpIdTracker, AJumpToAnAliasCostsOnePacket)
{
	for (const ErrorBurst &burst : bursts) {
		for (const bool is_retransmission : { false, true }) {
			const uint16_t id = 5001 ^ burst.id_bits;

			ResetTracker();
			ASSERT_TRUE(ReceivePacket(5000));
			EXPECT_FALSE(ReceivePacket(id));
			packet[20] += is_retransmission ? 0 : 1;
			EXPECT_TRUE(ReceivePacket(id + (is_retransmission ? 30 : 1)));
		}
	}
}

} // namespace
