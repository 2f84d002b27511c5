/* SPDX-License-Identifier: BSD-3-Clause */
#include "pattern.h"

#include <endian.h>
#include <string.h>

#include "clock.h"

constexpr size_t WORD_BYTES = sizeof(uint64_t);
constexpr uint64_t WORD_INCREMENT = 0x9e3779b97f4a7c15;

uint64_t pattern_get_word(uint64_t seed, uint64_t index)
{
	return random_next(&seed) + index * WORD_INCREMENT;
}

void pattern_fill(uint8_t *data, size_t start, size_t end, uint64_t seed)
{
	uint64_t word = pattern_get_word(seed, start / WORD_BYTES);

	for (; start + WORD_BYTES <= end; start += WORD_BYTES, word += WORD_INCREMENT) {
		uint64_t bytes = htole64(word);

		memcpy(data + start, &bytes, WORD_BYTES);
	}
	for (; start < end; start++, word >>= 8)
		data[start] = (uint8_t)word;
}

size_t pattern_find_mismatch(const uint8_t *data, size_t start, size_t end, uint64_t seed)
{
	uint64_t word = pattern_get_word(seed, start / WORD_BYTES);

	for (; start + WORD_BYTES <= end; start += WORD_BYTES, word += WORD_INCREMENT) {
		uint64_t bytes;

		memcpy(&bytes, data + start, WORD_BYTES);
		if (le64toh(bytes) != word)
			break;
	}
	for (; start < end && data[start] == (uint8_t)word; word >>= 8)
		start++;
	return start;
}

uint64_t pattern_read_bytes(const uint8_t *data, size_t length)
{
	/* Independent accumulators, so that the loads limit the speed and the additions do not. */
	typedef uint64_t word_pair [[gnu::vector_size(2 * WORD_BYTES), gnu::aligned(1)]];
	word_pair sums[4] = {};
	size_t offset = 0;

	for (; offset + sizeof(sums) <= length; offset += sizeof(sums)) {
		const word_pair *pairs = (const word_pair *)(data + offset);

		sums[0] += pairs[0];
		sums[1] += pairs[1];
		sums[2] += pairs[2];
		sums[3] += pairs[3];
	}
	sums[0] += sums[1] + sums[2] + sums[3];
	for (; offset < length; offset++)
		sums[0][0] += data[offset];
	return sums[0][0] + sums[0][1];
}
