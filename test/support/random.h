// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>
#include <cstdint>

namespace fixture
{

// A generator whose sequence depends only on the seed; <random>'s distributions differ between C++
// libraries.
class Random
{
public:
	explicit Random(uint64_t seed) : state_(seed)
	{
	}

	uint64_t DrawWord();
	uint64_t DrawBelow(uint64_t limit); // returns 0 if `limit` is 0
	bool DrawBool(double probability);
	void FillBytes(void *data, size_t len);

private:
	uint64_t state_;
};

// Makes the library's subsequent random values (QPNs, keys, PSNs, CM IDs) depend only on `seed`.
void SeedLibrary(uint64_t seed);

} // namespace fixture
