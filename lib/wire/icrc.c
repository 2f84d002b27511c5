/* SPDX-License-Identifier: BSD-3-Clause */
#include "icrc.h"

#include <pthread.h>

#include "bth.h"

constexpr uint16_t IP_ID_TO_BTH_BYTES = IPV4_HEADER_LEN - IPV4_ID_OFFSET + UDP_HEADER_LEN;
constexpr uint16_t WORDS_MAX = (IP_ID_TO_BTH_BYTES + TRANSPORT_HEADERS_MAX + 4096) / 4;

static uint32_t lrh_crc; /* the CRC after the 8 bytes of 0xff that replace the LRH */
/* A CRC is linear, so each byte of the IPv4 id contributes an independent term to the seed. */
static uint32_t ip_id_terms[2][256];
/* Entry n is x^(-32n), which reverses the CRC's shift over n 32-bit words. */
static uint32_t inverse_powers[WORDS_MAX + 1];

RTE_INIT(icrc_init_seed_tables)
{
	lrh_crc = crc32_shift(UINT32_MAX, 32);
	for (uint32_t byte = 0; byte < 2; byte++) {
		uint32_t *terms = ip_id_terms[byte];

		for (uint32_t bit = 1; bit < 256; bit <<= 1) {
			uint32_t term = crc32_shift(bit << 8 * byte, IP_ID_TO_BTH_BYTES * 8);

			for (uint32_t lower = 0; lower < bit; lower++)
				terms[bit | lower] = terms[lower] ^ term;
		}
	}
}

uint32_t icrc_compute_seed(const uint8_t *headers)
{
	/*
	 * The fields that a router may change, and the UDP checksum, are replaced by ones, as in
	 * rxe_icrc_hdr() of Linux's rxe_icrc.c.
	 */
	static const uint8_t v4_ones[IPV4_HEADER_LEN + UDP_HEADER_LEN] = { [1] = 0xff,	[8] = 0xff,
									   [10] = 0xff, 0xff,
									   [26] = 0xff, 0xff };
	static const uint8_t v6_ones[IPV6_HEADER_LEN + UDP_HEADER_LEN] = {
		0x0f, 0xff, 0xff, 0xff, [7] = 0xff, [46] = 0xff, 0xff
	};
	uint8_t masked[sizeof(v6_ones)];

	if (inet_header_is_v4(headers)) {
		for (size_t i = 0; i < sizeof(v4_ones); i++)
			masked[i] = headers[i] | v4_ones[i];
		return crc32_update(lrh_crc, masked, sizeof(v4_ones), 0);
	}
	for (size_t i = 0; i < sizeof(v6_ones); i++)
		masked[i] = headers[i] | v6_ones[i];
	return crc32_update(lrh_crc, masked, sizeof(v6_ones), 0);
}

uint32_t icrc_seed_with_id(uint32_t seed, uint16_t ip_id)
{
	return seed ^ ip_id_terms[0][ip_id >> 8] ^ ip_id_terms[1][ip_id & UINT8_MAX];
}

static void icrc_init_inverse_powers(void)
{
	inverse_powers[0] = CRC32_ONE;
	for (size_t word_count = 1; word_count <= WORDS_MAX; word_count++)
		inverse_powers[word_count] = crc32_shift(inverse_powers[word_count - 1], -32);
}

int32_t icrc_solve_ip_id(uint32_t syndrome, uint32_t packet_len)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t word_count = (IP_ID_TO_BTH_BYTES + packet_len) / 4;
	uint32_t id_bits;

	if (packet_len % 4 || word_count > WORDS_MAX)
		return -1;
	pthread_once(&once, icrc_init_inverse_powers);
	/* The error in the little-endian word that begins with the id. */
	id_bits = crc32_multiply(syndrome, inverse_powers[word_count]);
	return id_bits > UINT16_MAX ? -1 : rte_bswap16((uint16_t)id_bits);
}
