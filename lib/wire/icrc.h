/* SPDX-License-Identifier: BSD-3-Clause */
/* The invariant CRC that ends every RoCEv2 packet. */
#pragma once

#include "crc32.h"
#include "inet.h"

/*
 * Returns the CRC after `headers`: an IP header without options, and a UDP header. The result is
 * the same for all packets of one flow and length.
 */
uint32_t icrc_compute_seed(const uint8_t *headers);

/* `packet` runs from the BTH to the last pad byte. */
static inline uint32_t icrc_finish(uint32_t seed, const uint8_t *packet, uint32_t packet_len)
{
	return ~crc32_update(seed, packet, packet_len, BITS(39, 32)); /* FECN and BECN */
}

static inline uint32_t icrc_compute(const uint8_t *headers, const uint8_t *packet,
				    uint32_t packet_len)
{
	return icrc_finish(icrc_compute_seed(headers), packet, packet_len);
}

/* Converts the `seed` of an IPv4 header with id 0 to that of the header with `ip_id`. */
uint32_t icrc_seed_with_id(uint32_t seed, uint16_t ip_id);

/*
 * Returns the XOR difference of the IPv4 id that changes the ICRC of `packet_len` bytes by
 * `syndrome`, or -1 if there is none. One random syndrome in 65,536 has a solution.
 */
int32_t icrc_solve_ip_id(uint32_t syndrome, uint32_t packet_len);

static inline void icrc_put(uint8_t *pos, uint32_t icrc)
{
	put_raw32(pos, rte_cpu_to_le_32(icrc));
}

static inline uint32_t icrc_get(const uint8_t *pos)
{
	return rte_le_to_cpu_32(get_raw32(pos));
}
