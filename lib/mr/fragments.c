/* SPDX-License-Identifier: BSD-3-Clause */
#include "fragments.h"

uint32_t fragments_count_partial_bytes(const struct fragments *list, uint64_t end)
{
	const struct fragment *fragment = fragment_iter_seek(list, end).fragment;
	const uint64_t offset = end - fragment->begin;

	return (uint32_t)RTE_MIN(offset, (uint64_t)word_get_offset(fragment->host + offset));
}
