/* SPDX-License-Identifier: BSD-3-Clause */
/* Unaligned big-endian fields. Each is loaded once, because another process may be changing it. */
#pragma once

#include <string.h>

#include <rte_byteorder.h>

#include "bits.h"

static inline uint32_t get_raw32(const uint8_t *pos)
{
	return *(const volatile unaligned_u32 *)pos;
}

static inline uint16_t get_be16(const uint8_t *pos)
{
	uint16_t raw = *(const volatile unaligned_u16 *)pos;

	return rte_be_to_cpu_16(raw);
}

static inline uint32_t get_be32(const uint8_t *pos)
{
	return rte_be_to_cpu_32(get_raw32(pos));
}

static inline uint64_t get_be64(const uint8_t *pos)
{
	uint64_t raw = *(const volatile unaligned_u64 *)pos;

	return rte_be_to_cpu_64(raw);
}

/* These return the position after the field. */
static inline uint8_t *put_raw32(uint8_t *pos, uint32_t value)
{
	memcpy(pos, &value, sizeof(value));
	return pos + sizeof(value);
}

static inline uint8_t *put_be16(uint8_t *pos, uint16_t value)
{
	value = rte_cpu_to_be_16(value);
	memcpy(pos, &value, sizeof(value));
	return pos + sizeof(value);
}

static inline uint8_t *put_be32(uint8_t *pos, uint32_t value)
{
	return put_raw32(pos, rte_cpu_to_be_32(value));
}

static inline uint8_t *put_be64(uint8_t *pos, uint64_t value)
{
	value = rte_cpu_to_be_64(value);
	memcpy(pos, &value, sizeof(value));
	return pos + sizeof(value);
}
