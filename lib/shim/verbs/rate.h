/* SPDX-License-Identifier: BSD-3-Clause */
/* A port's speed as one of InfiniBand's rates, which are all that verbs and sysfs can express. */
#pragma once

#include <rdmanic.h>

constexpr uint32_t DEFAULT_SPEED_MBPS = 25000; /* of a port that reports none */
constexpr uint8_t WIDTH_1X = 1;
constexpr uint8_t WIDTH_4X = 2;

struct port_rate {
	uint32_t mbps;
	uint8_t width;
	uint8_t speed;
	const char *text;
};

static inline uint32_t port_info_get_speed_mbps(const struct rdmanic_port_info *info)
{
	return info->speed_mbps ? info->speed_mbps : DEFAULT_SPEED_MBPS;
}

/* Selects the lowest rate that is at least the port's speed. */
static inline const struct port_rate *port_info_get_rate(const struct rdmanic_port_info *info)
{
	static const struct port_rate rates[] = {
		{ 2500, WIDTH_1X, 1, "2.5 Gb/sec (1X SDR)" },
		{ 5000, WIDTH_1X, 2, "5 Gb/sec (1X DDR)" },
		{ 10000, WIDTH_1X, 4, "10 Gb/sec (1X QDR)" },
		{ 25000, WIDTH_1X, 32, "25 Gb/sec (1X EDR)" },
		{ 40000, WIDTH_4X, 4, "40 Gb/sec (4X QDR)" },
		{ 50000, WIDTH_1X, 64, "50 Gb/sec (1X HDR)" },
		{ 100000, WIDTH_4X, 32, "100 Gb/sec (4X EDR)" },
		{ UINT32_MAX, WIDTH_4X, 64, "200 Gb/sec (4X HDR)" },
	};
	const struct port_rate *rate = rates;

	while (rate->mbps < port_info_get_speed_mbps(info))
		rate++;
	return rate;
}
