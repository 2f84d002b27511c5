// SPDX-License-Identifier: BSD-3-Clause
// The rings against a mock device that, unlike QEMU's, corrupts frames, completes out of order and
// writes invalid descriptors. Its descriptor layouts are independent of the driver's tables.
#include <algorithm>
#include <deque>
#include <random>
#include <set>
#include <vector>

#include <gtest/gtest.h>

extern "C" {
#include "e1000.h"
#include "virtio.h"
}

namespace
{

constexpr uint16_t kRingSize = 64;
constexpr uint32_t kBufferBytes = 2048;
constexpr uint64_t kIova = 0x10000000;
constexpr int kRounds = 10000; // enough for the 16-bit counters to wrap

TEST(PciAddress, AcceptsAnyCaseAndOptionalDomain)
{
	char address[PCI_NAME_BYTES];

	for (const char *text :
	     { "0000:0a:1f.3", "0a:1f.3", "A:1F.3", "0:a:1f.3", "00000000:0A:1f.3" }) {
		ASSERT_EQ(pci_parse_address(text, address), 0) << text;
		EXPECT_STREQ(address, "0000:0a:1f.3");
	}
	ASSERT_EQ(pci_parse_address("10000:01:00.0", address), 0);
	EXPECT_STREQ(address, "10000:01:00.0");
}

TEST(PciAddress, MalformedAddressIsRejected)
{
	char address[PCI_NAME_BYTES];

	for (const char *text :
	     { "", "eth0", "00:03", "03.0", "00:20.0", "00:03.8", "100:03.0", "0:0:0:3.0",
	       "-1:03.0", "00:03.0/..", "00:03.", "8086:10d3", "fffffffffffffffff:00:03.0" })
		EXPECT_EQ(pci_parse_address(text, address), -EINVAL) << text;
}

class Rings : public testing::Test
{
protected:
	void InitQueue(const nic_generation *generation)
	{
		size_t offset = 0;

		nic_set_generation(&device, generation);
		ops = &generation->ring->ops;
		queue.nic = &device;
		for (ring *current_ring : { &queue.rx, &queue.tx }) {
			current_ring->memory = AllocDma(offset, RING_BYTES);
			current_ring->buffers =
				AllocDma(offset, size_t{ kRingSize } * kBufferBytes);
			current_ring->size = kRingSize;
			current_ring->buffer_shift = mask_to_shift(kBufferBytes);
			current_ring->doorbell = current_ring == &queue.rx ? &rx_tail : &tx_tail;
		}
		generation->ring->refill_rx(&queue);
	}

	dma AllocDma(size_t &offset, size_t len)
	{
		offset += len;
		return { memory.data() + offset - len, kIova + offset - len, len };
	}

	uint8_t &GetByte(uint64_t iova)
	{
		return memory.at(iova - kIova);
	}

	template <typename T> T &GetField(const ring &statistic, size_t offset)
	{
		return *reinterpret_cast<T *>(&GetByte(statistic.memory.iova + offset));
	}

	// A frame is identified by its length and its first byte.
	using FrameId = std::pair<uint32_t, uint8_t>;

	FrameId MakeFrameId()
	{
		return { 60 + random() % 1400, random() };
	}

	// The caller may read the frames until its next call, whatever the device does meanwhile.
	template <typename Device>
	void ReceiveAndCompare(std::deque<FrameId> &expected, Device device)
	{
		frame frames[PORT_BURST];
		uint16_t count = ops->receive(&queue.port, frames, 1 + random() % PORT_BURST, 0);

		device();
		ASSERT_LE(count, expected.size());
		for (uint16_t i = 0; i < count; i++, expected.pop_front())
			ASSERT_EQ(FrameId(frames[i].len, frames[i].data[0]), expected.front());
		frame_count += count;
	}

	void SendRandomBurst(std::deque<FrameId> &sent)
	{
		frame frames[PORT_BURST];
		uint16_t free_count = ops->reserve(&queue.port, frames, 1 + random() % PORT_BURST);
		uint16_t count = random() % (free_count + 1);

		for (uint16_t i = 0; i < count; i++) {
			sent.push_back(MakeFrameId());
			std::tie(frames[i].len, frames[i].data[0]) = sent.back();
		}
		ops->transmit(&queue.port, frames, count);
		frame_count += count;
	}

	nic device{};
	nic_queue &queue = device.queues[0];
	const port_queue_ops *ops = nullptr;
	std::vector<uint8_t> memory =
		std::vector<uint8_t>(2 * (RING_BYTES + size_t{ kRingSize } * kBufferBytes));
	uint32_t rx_tail = 0, tx_tail = 0;
	size_t frame_count = 0;
	std::minstd_rand random{ 7 };
};

struct E1000Layout {
	uint16_t id;
	size_t status_offset, errors_offset, length_offset; // bytes into the descriptor
	bool overwrites_address;
};

class E1000Rings : public Rings, public testing::WithParamInterface<E1000Layout>
{
protected:
	void SetUp() override
	{
		InitQueue(nic_model_find(0x8086, GetParam().id)->generation);
	}

	uint32_t GetFreeCount() const
	{
		return (rx_tail - head) % kRingSize;
	}

	void WriteBack(FrameId frame_id, bool last, uint8_t errors)
	{
		size_t base = size_t{ 16 } * head;

		GetByte(GetField<uint64_t>(queue.rx, base)) = frame_id.second;
		if (GetParam().overwrites_address)
			GetField<uint64_t>(queue.rx, base) = random();
		GetField<uint16_t>(queue.rx, base + GetParam().length_offset) = frame_id.first;
		GetField<uint8_t>(queue.rx, base + GetParam().errors_offset) = errors;
		GetField<uint8_t>(queue.rx, base + GetParam().status_offset) = last ? 3 : 1;
		head = (head + 1) % kRingSize;
	}

	uint32_t head = 0;
};

TEST_P(E1000Rings, OnlyWholeUndamagedFramesAreDelivered)
{
	constexpr uint8_t kErrors[] = { 0x01, 0x02, 0x04, 0x10, 0x80 };
	constexpr uint8_t kChecksumErrors = 0x60; // the driver ignores these
	std::deque<FrameId> expected;
	uint64_t damaged = 0, oversize = 0;
	auto deliver_frames = [&] {
		for (auto left = random() % 40; left && GetFreeCount() >= 3; left--) {
			auto kind = random() % 10;

			if (kind == 0) {
				WriteBack(MakeFrameId(), true,
					  kErrors[damaged++ % std::size(kErrors)]);
			} else if (kind == 1) {
				for (bool last : { false, false, true })
					WriteBack(MakeFrameId(), last, 0);
				oversize++;
			} else {
				expected.push_back(MakeFrameId());
				WriteBack(expected.back(), true, kind == 2 ? kChecksumErrors : 0);
			}
		}
	};

	for (int round = 0; round < kRounds; round++)
		ASSERT_NO_FATAL_FAILURE(ReceiveAndCompare(expected, deliver_frames));
	for (int round = 0; round < kRingSize; round++)
		ReceiveAndCompare(expected, [] {});
	EXPECT_TRUE(expected.empty());
	EXPECT_GT(frame_count, UINT16_MAX);
	EXPECT_EQ(queue.statistics[PORT_RX_DAMAGED], damaged);
	EXPECT_EQ(queue.statistics[PORT_RX_OVERSIZE], oversize);
}

TEST_P(E1000Rings, SlowNicSendsEachFrameOnceWithPcixAlignment)
{
	std::deque<FrameId> sent;

	queue.e1000.shift_frame_ends = true;
	for (int round = 0; round < kRounds; round++) {
		SendRandomBurst(sent);
		for (auto left = random() % 40; left && head != tx_tail; left--, sent.pop_front()) {
			size_t base = size_t{ 16 } * head;
			uint64_t address = GetField<uint64_t>(queue.tx, base);
			uint16_t len = GetField<uint16_t>(queue.tx, base + 8);
			uint8_t command = GetField<uint8_t>(queue.tx, base + 11);

			ASSERT_EQ(FrameId(len, GetByte(address)), sent.front());
			ASSERT_TRUE((address + len - 1) & 4);
			ASSERT_EQ(command & ~8, 3); // end of packet, insert FCS
			GetField<uint8_t>(queue.tx, base + 12) |= (command & 8) >> 3;
			head = (head + 1) % kRingSize;
		}
	}
	EXPECT_GT(frame_count, UINT16_MAX);
}

INSTANTIATE_TEST_SUITE_P(Generations, E1000Rings,
			 testing::Values(E1000Layout{ 0x100e, 12, 13, 8, false },
					 E1000Layout{ 0x10d3, 8, 11, 12, true }));

class VirtioRings : public Rings, public testing::WithParamInterface<bool>
{
protected:
	struct Buffer {
		uint64_t address;
		uint32_t len;
		uint16_t id;
	};

	static constexpr uint16_t kAvailable = 1 << 7, kUsed = 1 << 15;

	void SetUp() override
	{
		InitQueue(GetParam() ? &generation_virtio_packed : &generation_virtio_split);
	}

	bool IsAvailable(const ring &statistic)
	{
		if (!GetParam())
			return GetField<uint16_t>(statistic, VRING_DRIVER_AREA + 2) != fetched;
		return (GetField<uint16_t>(statistic, 16 * (fetched % kRingSize) + 14) &
			(kAvailable | kUsed)) == (fetched / kRingSize % 2 ? kUsed : kAvailable);
	}

	void FetchAvailable(const ring &statistic)
	{
		for (; IsAvailable(statistic); fetched++) {
			size_t slot = fetched % kRingSize;
			uint16_t id = GetField<uint16_t>(
				statistic,
				GetParam() ? 16 * slot + 12 : VRING_DRIVER_AREA + 4 + 2 * slot);
			size_t base = 16 * (GetParam() ? slot : id);

			held.push_back({ GetField<uint64_t>(statistic, base),
					 GetField<uint32_t>(statistic, base + 8), id });
		}
	}

	Buffer PopRandomBuffer()
	{
		std::swap(held[random() % held.size()], held.back());
		Buffer buffer = held.back();

		held.pop_back();
		return buffer;
	}

	void MarkUsed(const ring &statistic, uint16_t id, uint32_t len)
	{
		size_t slot = used % kRingSize;

		if (GetParam()) {
			GetField<uint32_t>(statistic, 16 * slot + 8) = len;
			GetField<uint16_t>(statistic, 16 * slot + 12) = id;
			GetField<uint16_t>(statistic, 16 * slot + 14) =
				used / kRingSize % 2 ? 0 : kAvailable | kUsed;
		} else {
			GetField<uint32_t>(statistic, VRING_DEVICE_AREA + 4 + 8 * slot) = id;
			GetField<uint32_t>(statistic, VRING_DEVICE_AREA + 8 + 8 * slot) = len;
			GetField<uint16_t>(statistic, VRING_DEVICE_AREA + 2) = used + 1;
		}
		used++;
	}

	std::vector<Buffer> held;
	uint16_t fetched = 0, used = 0;
};

TEST_P(VirtioRings, BuffersMayBeFilledInAnyOrder)
{
	std::deque<FrameId> expected;
	auto deliver_frames = [&] {
		FetchAvailable(queue.rx);
		for (auto left = random() % 40; left && !held.empty(); left--) {
			Buffer buffer = PopRandomBuffer();

			expected.push_back(MakeFrameId());
			GetByte(buffer.address + 12) = expected.back().second;
			MarkUsed(queue.rx, buffer.id, 12 + expected.back().first);
		}
	};

	for (int round = 0; round < kRounds; round++)
		ASSERT_NO_FATAL_FAILURE(ReceiveAndCompare(expected, deliver_frames));
	EXPECT_GT(frame_count, UINT16_MAX);
}

TEST_P(VirtioRings, FramesMayBeSentInAnyOrder)
{
	std::multiset<FrameId> waiting;

	for (int round = 0; round < kRounds; round++) {
		std::deque<FrameId> sent;

		SendRandomBurst(sent);
		waiting.insert(sent.begin(), sent.end());
		FetchAvailable(queue.tx);
		for (auto left = random() % 40; left && !held.empty(); left--) {
			Buffer buffer = PopRandomBuffer();

			ASSERT_TRUE(
				waiting.extract({ buffer.len - 12, GetByte(buffer.address + 12) }));
			MarkUsed(queue.tx, buffer.id, 0);
		}
	}
	EXPECT_EQ(waiting.size(), held.size());
	EXPECT_GT(frame_count, UINT16_MAX);
}

TEST_P(VirtioRings, InvalidIdsAndLengthsAreCountedAndDropped)
{
	frame frames[PORT_BURST];

	MarkUsed(queue.rx, kRingSize, 100);
	MarkUsed(queue.rx, 1, kBufferBytes + 1);
	MarkUsed(queue.rx, 2, 11);
	MarkUsed(queue.rx, 3, 112);
	ASSERT_EQ(ops->receive(&queue.port, frames, PORT_BURST, 0), 1);
	EXPECT_EQ(frames[0].len, 100U);
	EXPECT_EQ(queue.statistics[PORT_BAD_DESCRIPTORS], 3U);
}

INSTANTIATE_TEST_SUITE_P(SplitAndPacked, VirtioRings, testing::Bool());

} // namespace
