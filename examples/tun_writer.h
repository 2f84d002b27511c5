/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Writes IP packets to a TUN interface, for ip_over_ud. Consecutive TCP segments are coalesced, as
 * in GRO, because one system call per segment would cost more than the rest of the tunnel.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns the one's complement sum of `bytes` and `sum`, in host byte order. */
uint16_t compute_inet_sum(const uint8_t *bytes, size_t len, uint32_t sum);

static inline bool is_ipv4(const uint8_t *ip)
{
	return ip[0] >> 4 == 4;
}

/* The packet may be modified, and must remain valid until the next tun_flush(). */
void tun_write(int tun_fd, uint8_t *ip, size_t len);
void tun_flush(int tun_fd);
