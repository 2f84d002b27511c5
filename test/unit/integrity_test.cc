// SPDX-License-Identifier: BSD-3-Clause
// Protection information through the calls of transfer.h, with packet boundaries at any offset.
#include <gmock/gmock.h>
#include <isa-l/crc.h>

#include "support/regions.h"

extern "C" {
#include "crc16.h"
#include "transfer.h"
}

using namespace fixture;

namespace
{

struct Mode {
	rdmanic_pi_layout in_memory;
	bool on_wire;
};

constexpr Mode kModes[] = { { RDMANIC_PI_ABSENT, true },
			    { RDMANIC_PI_INTERLEAVED, false },
			    { RDMANIC_PI_INTERLEAVED, true },
			    { RDMANIC_PI_SEPARATE, false },
			    { RDMANIC_PI_SEPARATE, true } };

// An FRMR of `blocks` valid blocks, and their expected bytes on the wire.
struct ProtectedMr {
	ProtectedMr(Node &node, const rdmanic_pi &initial_pi, size_t blocks, size_t fragments,
		    Random &random)
	    : pi(initial_pi), data(MakeRandomBytes(blocks * pi.block_bytes, random.DrawWord())),
	      wire(pi.on_wire ? InterleaveTuples(data, pi) : data),
	      stored(pi.in_memory == RDMANIC_PI_INTERLEAVED ? InterleaveTuples(data, pi) : data),
	      tuples(GetTuples(data, pi)), memory(SplitLength(stored.size(), fragments, random)),
	      region(node, fragments, blocks), ctx{ node.pd->table, node.pd, 1 }
	{
		const Wr wr = region.MakeRegMrWr();

		memory.Scatter(stored);
		pi.tuples = pi.in_memory == RDMANIC_PI_SEPARATE ? tuples.data() : nullptr;
		CheckResult(rdmanic_mr_map_pi(region, memory.fragments.data(), fragments, &pi));
		EXPECT_TRUE(frmr_register(&ctx, &wr));
	}

	~ProtectedMr()
	{
		mkey_put(); // as the end of a poll does
	}

	bool Read(Bytes &dst, size_t begin, size_t end)
	{
		return mkey_read(&ctx, rdmanic_mr_key(region), RDMANIC_ACCESS_REMOTE_READ,
				 Frmr::kAddr + begin, dst.data() + begin, end - begin);
	}

	bool Write(size_t begin, size_t end, bool ends_message)
	{
		return mkey_write(&ctx, rdmanic_mr_key(region), RDMANIC_ACCESS_REMOTE_WRITE,
				  Frmr::kAddr + begin, wire.data() + begin, end - begin,
				  ends_message);
	}

	// Returns the block and field of the pending error, which must exist unless `succeeded`.
	std::pair<uint64_t, int> PopError(bool succeeded)
	{
		const rdmanic_pi_error error = region.PopPiError().value_or(rdmanic_pi_error{});

		EXPECT_EQ(succeeded, error.field == 0);
		return { error.block, error.field };
	}

	rdmanic_pi pi;
	const Bytes data;
	Bytes wire;
	Bytes stored;
	Bytes tuples;
	ScatteredBuffer memory;
	Frmr region;
	const mkey_access_ctx ctx;
};

class Integrity : public testing::Test
{
protected:
	// Splits [0, len) into packets of random length, and sometimes rewinds as a retransmission
	// does.
	void ForEachPacket(size_t len, const std::function<void(size_t, size_t)> &visit)
	{
		for (size_t begin = 0; begin < len;) {
			const size_t max_len =
				std::array<size_t, 4>{ 9, 9, 1500, 20000 }[random.DrawBelow(4)];
			const size_t end = std::min(len, begin + 1 + random.DrawBelow(max_len));

			visit(begin, end);
			begin = random.DrawBool(0.1)
					? end - random.DrawBelow(std::min<size_t>(end, 1200))
					: end;
		}
	}

	EventLoop loop;
	Node node{ loop, MakeUniqueName("local=integrity") };
	Random random{ 1 };
};

std::pair<uint64_t, int> GetExpectedError(size_t wire_byte, uint32_t block_bytes)
{
	const size_t offset = wire_byte % (block_bytes + 8);

	return { wire_byte / (block_bytes + 8), offset < block_bytes + 2   ? RDMANIC_PI_GUARD
						: offset < block_bytes + 4 ? RDMANIC_PI_APP_TAG
									   : RDMANIC_PI_REF_TAG };
}

TEST(ComputeCrcBitwise, GivesTheCheckValueOfCrc16T10Dif)
{
	EXPECT_EQ(ComputeCrcBitwise(reinterpret_cast<const uint8_t *>("123456789"), 9), 0xd0db);
}

TEST(Crc16, CopiesAndAgreesWithTheLibraryAtEveryLengthAndAlignment)
{
	for (uint32_t len = CRC16_BYTES_STEP; len <= CRC16_BYTES_MAX; len += CRC16_BYTES_STEP) {
		Bytes src = MakeRandomBytes(len + 64, len);

		for (size_t begin = 0; begin < 64; begin++) {
			const size_t end = (begin * 5 + len / CRC16_BYTES_STEP) % 64;
			Bytes dst(len + 128);
			Bytes expected = dst;
			uint16_t crc = 0;

			crc16_copy_blocks({ &dst[end], 0 }, { &src[begin], 0 }, len, 1, &crc);
			std::copy_n(&src[begin], len, &expected[end]);
			ASSERT_EQ(crc, crc16_t10dif_base(0, &src[begin], len))
				<< len << " " << begin;
			ASSERT_EQ(dst, expected) << len << " " << begin;
		}
	}
}

TEST_F(Integrity, ReportsTheCorruptBlockOfABatchInEitherDirection)
{
	for (int round = 0; round < 400; round++) {
		const uint32_t block_bytes = round % 4 ? 512 : 4096;
		const Mode mode =
			round % 3 ? Mode{ RDMANIC_PI_INTERLEAVED, true } : kModes[round % 2];
		ProtectedMr blocks(node, MakePi(1, block_bytes, mode.in_memory, mode.on_wire), 40,
				   1, random);
		const bool is_write = mode.in_memory == RDMANIC_PI_ABSENT ||
				      (mode.on_wire && random.DrawBool(0.5));
		Bytes &corrupted = is_write ? blocks.wire : blocks.stored;
		const size_t offset = random.DrawBelow(40) * (block_bytes + 8) + block_bytes - 8 +
				      random.DrawBelow(16);
		Bytes actual(blocks.wire.size());

		corrupted[offset] ^= 1 << random.DrawBelow(8);
		blocks.memory.Scatter(blocks.stored);
		ASSERT_EQ(blocks.PopError(is_write ? blocks.Write(0, actual.size(), true)
						   : blocks.Read(actual, 0, actual.size())),
			  GetExpectedError(offset, block_bytes))
			<< round;
	}
}

TEST_F(Integrity, AgreesWithTheBitwiseCrcForAnySegmentationAndRetransmission)
{
	for (int round = 0; round < 600; round++) {
		const Mode mode = kModes[round % 5];
		ProtectedMr blocks(node,
				   MakePi(1 + round % 3, round % 4 == 0 ? 4096 : 512,
					  mode.in_memory, mode.on_wire),
				   1 + random.DrawBelow(round % 7 ? 8 : 80),
				   1 + random.DrawBelow(random.DrawBool(0.5) ? 2 : 40), random);
		const Bytes tuples = blocks.tuples;
		Bytes actual(blocks.wire.size());

		SCOPED_TRACE(round);
		ForEachPacket(actual.size(), [&](size_t begin, size_t end) {
			EXPECT_TRUE(blocks.Read(actual, begin, end));
		});
		ASSERT_EQ(actual, blocks.wire);
		blocks.memory.Scatter(Bytes(blocks.stored.size()));
		if (mode.in_memory == RDMANIC_PI_SEPARATE)
			std::fill(blocks.tuples.begin(), blocks.tuples.end(), 0);
		ForEachPacket(actual.size(), [&](size_t begin, size_t end) {
			EXPECT_TRUE(blocks.Write(begin, end, end == actual.size()));
		});
		ASSERT_EQ(blocks.memory.Gather(), blocks.stored);
		ASSERT_EQ(blocks.tuples, tuples);
		ASSERT_TRUE(blocks.memory.GapsAreIntact());
	}
}

TEST_F(Integrity, CatchesEverySingleBitErrorOnTheWire)
{
	for (const auto &[type, block_bytes] :
	     { std::pair(1, 512), std::pair(2, 4096), std::pair(3, 512) }) {
		ProtectedMr blocks(node, MakePi(type, block_bytes, RDMANIC_PI_ABSENT, true), 2, 3,
				   random);
		const size_t len = blocks.wire.size();

		for (size_t bit = 0; bit < 8 * len; bit++) {
			const size_t split_offset =
				std::min(len - 1, bit / 8 + random.DrawBelow(2));
			std::pair<uint64_t, int> expected = GetExpectedError(bit / 8, block_bytes);

			if (type == 3 && expected.second == RDMANIC_PI_REF_TAG)
				expected = {};
			blocks.wire[bit / 8] ^= 1 << bit % 8;
			ASSERT_EQ(blocks.PopError(blocks.Write(0, split_offset, false) &&
						  blocks.Write(split_offset, len, true)),
				  expected)
				<< bit;
			blocks.wire[bit / 8] ^= 1 << bit % 8;
		}
	}
}

TEST_F(Integrity, CatchesEverySingleBitErrorInMemoryWhicheverByteOfTheBlockIsRead)
{
	for (const bool on_wire : { false, true }) {
		ProtectedMr blocks(node, MakePi(1, 512, RDMANIC_PI_INTERLEAVED, on_wire), 2, 3,
				   random);
		Bytes actual(blocks.wire.size());

		for (size_t bit = 0; bit < 8 * blocks.stored.size(); bit++) {
			const size_t offset =
				bit / 8 / 520 * (actual.size() / 2) + random.DrawBelow(512);

			blocks.stored[bit / 8] ^= 1 << bit % 8;
			blocks.memory.Scatter(blocks.stored);
			ASSERT_EQ(blocks.PopError(blocks.Read(actual, offset, offset + 1)),
				  GetExpectedError(bit / 8, 512))
				<< bit;
			blocks.stored[bit / 8] ^= 1 << bit % 8;
		}
	}
}

TEST_F(Integrity, FlagsDisableTheirChecks)
{
	const auto get_error_field = [&](uint8_t type, uint32_t flags, uint16_t app_tag_ignored,
					 size_t ones_begin, size_t ones_end) {
		rdmanic_pi pi = MakePi(type, 512, RDMANIC_PI_ABSENT, true);

		pi.flags = flags;
		pi.app_tag_ignored = app_tag_ignored;
		ProtectedMr blocks(node, pi, 1, 1, random);

		std::fill(blocks.wire.begin() + ones_begin, blocks.wire.begin() + ones_end, 0xff);
		return blocks.PopError(blocks.Write(0, 520, true)).second;
	};

	EXPECT_EQ(get_error_field(1, RDMANIC_PI_IGNORE_GUARD, 0, 0, 9), 0);
	EXPECT_EQ(get_error_field(1, RDMANIC_PI_IGNORE_REF_TAG, 0, 516, 520), 0);
	EXPECT_EQ(get_error_field(1, 0, 0x00ff, 515, 516), 0);
	EXPECT_EQ(get_error_field(1, 0, 0x00ff, 514, 515), RDMANIC_PI_APP_TAG);
	EXPECT_EQ(get_error_field(1, 0, 0, 500, 516), RDMANIC_PI_GUARD);
	EXPECT_EQ(get_error_field(1, RDMANIC_PI_ESCAPE, 0, 500, 516), 0);
	EXPECT_EQ(get_error_field(3, RDMANIC_PI_ESCAPE, 0, 500, 516), RDMANIC_PI_GUARD);
	EXPECT_EQ(get_error_field(3, RDMANIC_PI_ESCAPE, 0, 500, 520), 0);
}

TEST_F(Integrity, RejectsAMessageThatEndsBeforeItsTuple)
{
	ProtectedMr blocks(node, MakePi(1, 512, RDMANIC_PI_ABSENT, true), 2, 1, random);

	EXPECT_EQ(blocks.PopError(blocks.Write(0, 520 + 512, true)),
		  (std::pair<uint64_t, int>(1, RDMANIC_PI_LENGTH)));
}

TEST_F(Integrity, MapErrorNamesTheInvalidParameter)
{
	Frmr region(node, 1, 2);
	Bytes memory(4096);
	const auto get_map_error = [&](const rdmanic_pi &pi, size_t len) {
		const iovec list = { memory.data(), len };

		EXPECT_EQ(rdmanic_mr_map_pi(region, &list, 1, &pi), -EINVAL);
		return rdmanic_error();
	};
	using testing::HasSubstr;

	EXPECT_THAT(get_map_error(MakePi(0, 512, RDMANIC_PI_ABSENT, true), 512),
		    HasSubstr("type 0 is not 1, 2 or 3"));
	EXPECT_THAT(get_map_error(MakePi(1, 520, RDMANIC_PI_ABSENT, true), 520),
		    HasSubstr("512 or 4096"));
	EXPECT_THAT(get_map_error(MakePi(1, 512, RDMANIC_PI_ABSENT, false), 512),
		    HasSubstr("on the wire or both"));
	EXPECT_THAT(get_map_error(MakePi(1, 512, RDMANIC_PI_SEPARATE, true), 512),
		    HasSubstr("'tuples'"));
	EXPECT_THAT(get_map_error(MakePi(1, 512, RDMANIC_PI_INTERLEAVED, true), 512),
		    HasSubstr("520-byte blocks"));
	EXPECT_THAT(get_map_error(MakePi(1, 512, RDMANIC_PI_ABSENT, true), 1536),
		    HasSubstr("max_blocks 2"));
	EXPECT_THAT(get_map_error(MakePi(1, 512, RDMANIC_PI_ABSENT, true), 0),
		    HasSubstr("at least one byte"));
}

} // namespace
