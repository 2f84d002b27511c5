// SPDX-License-Identifier: BSD-3-Clause
#include "support/random.h"

#include <sys/random.h>

#include <cstring>
#include <optional>

extern "C" {
#include "clock.h"
}

namespace fixture
{
namespace
{

std::optional<Random> library_random;

} // namespace

uint64_t Random::DrawWord()
{
	return random_next(&state_);
}

uint64_t Random::DrawBelow(uint64_t limit)
{
	return limit == 0 ? 0 : DrawWord() % limit;
}

bool Random::DrawBool(double probability)
{
	return probability > 0 && static_cast<double>(DrawWord() >> 11) * 0x1p-53 < probability;
}

void Random::FillBytes(void *data, size_t len)
{
	auto *pos = static_cast<uint8_t *>(data);
	uint64_t word = DrawWord();

	for (; len >= sizeof(word); len -= sizeof(word), pos += sizeof(word), word = DrawWord())
		std::memcpy(pos, &word, sizeof(word));
	if (len > 0)
		std::memcpy(pos, &word, len);
}

void SeedLibrary(uint64_t seed)
{
	library_random.emplace(seed);
}

} // namespace fixture

// Interposes the libc function that is librdmanic's only source of randomness.
extern "C" void arc4random_buf(void *buf, size_t size) noexcept
{
	if (fixture::library_random)
		fixture::library_random->FillBytes(buf, size);
	else if (getrandom(buf, size, 0) != static_cast<ssize_t>(size))
		abort();
}
