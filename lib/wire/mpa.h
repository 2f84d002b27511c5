/* SPDX-License-Identifier: BSD-3-Clause */
/* MPA (RFC 5044 and RFC 6581): the request and reply frames, and FPDU framing. */
#pragma once

#include "bytes.h"

constexpr uint16_t MPA_KEY_LEN = 16;
constexpr uint16_t MPA_HEADER_LEN = MPA_KEY_LEN + 4;
constexpr uint16_t MPA_IRD_ORD_LEN = 4; /* first in the private data of an enhanced frame */
constexpr uint16_t MPA_DATA_MAX = 512;
/* As IRD or ORD: the applications agree on the depth, not MPA (RFC 6581, section 9.1). */
constexpr uint16_t MPA_DEPTH_NOT_NEGOTIATED = 0x3fff;
constexpr uint16_t MPA_SETUP_MAX = MPA_HEADER_LEN + MPA_DATA_MAX;

/* An FPDU is a length, a DDP segment of that length, padding to four bytes, and a CRC. */
constexpr uint16_t MPA_LENGTH_LEN = 2;
constexpr uint16_t MPA_CRC_LEN = 4;
constexpr int32_t FPDU_MAX = (1 << 16) + 8;

/* The zero-length ready-to-receive (RTR) message, after which the responder may send. */
enum mpa_rtr : uint8_t {
	RTR_WRITE = 1 << 0,
	RTR_READ = 1 << 1,
};

/* A request or a reply. */
struct mpa_setup {
	uint8_t revision;
	bool markers;
	bool crc;
	bool is_reject;
	bool long_fpdus; /* Linux's siw: FPDUs need not fit a TCP segment */
	bool extensions; /* the sender is rdmanic, and accepts its additions to RDMAP */
	bool enhanced;	 /* `peer_to_peer`, `rtr`, `ird` and `ord` are valid */
	bool peer_to_peer;
	uint8_t rtr; /* a mask of enum mpa_rtr */
	uint16_t ird;
	uint16_t ord;
	const void *data;
	uint16_t data_len;
};

/* Returns the length of `frame`, at most MPA_SETUP_MAX. */
size_t mpa_setup_write(uint8_t *frame, bool is_reply, const struct mpa_setup *setup);

/*
 * Parses the first `len` bytes of `frame`. Returns the number of bytes still missing, or -1 if they
 * are invalid. If it returns 0, `*setup` is complete and points into `frame`.
 */
int mpa_setup_read(const uint8_t *frame, size_t len, bool is_reply, struct mpa_setup *setup);

static inline uint32_t fpdu_get_segment_len(const uint8_t *fpdu)
{
	return (uint32_t)fpdu[0] << 8 | fpdu[1];
}

static inline uint32_t fpdu_get_len(uint32_t segment_len)
{
	return RTE_ALIGN(MPA_LENGTH_LEN + segment_len, 4) + MPA_CRC_LEN;
}

/* Returns the CRC-32C of the `len` bytes without the CRC field, in that field's byte order. */
uint32_t fpdu_compute_crc(const uint8_t *fpdu, uint32_t len);
