/* SPDX-License-Identifier: BSD-3-Clause */
/* The formats of selective repeat, which docs/selective-repeat.md specifies. */
#pragma once

#include "bth.h"

constexpr uint16_t SACK_HEADER_LEN = 8;
constexpr uint16_t SACK_REQUEST_LEN = 4; /* a timestamp */

constexpr uint64_t SACK_FLAGS = BITS(31, 24);
constexpr uint64_t SACK_SPAN = BITS(23, 0);

enum sack_flag : uint8_t {
	SACK_ECHO = 1 << 0,	       /* it answers a SACK request, and has its timestamp */
	SACK_DUPLICATE = 1 << 1,       /* a request arrived twice */
	SACK_REPAIR_REJECTED = 1 << 2, /* a READ response cannot be repeated */
};

constexpr uint32_t PSN_SET_WORD_BITS = 64;
constexpr uint32_t PSN_SET_WORDS = 128;

/*
 * A set of PSNs in [first_psn, end_psn). The bitmap is indexed modulo its size, and only the words
 * of that range are valid.
 */
struct psn_set {
	uint32_t first_psn;
	uint32_t end_psn;
	uint64_t words[PSN_SET_WORDS];
};

struct sack {
	uint8_t flags; /* enum sack_flag */
	uint32_t timestamp;
	uint32_t expected_psn; /* the responder has executed every earlier PSN */
	uint32_t end_psn;      /* the earlier PSNs have arrived or are missing */
};

/* The largest range of a set whose SACK fits a packet of `path_mtu`, at any alignment. */
static inline uint32_t psn_set_get_capacity(uint32_t path_mtu)
{
	return RTE_MIN(path_mtu * 8, PSN_SET_WORDS * PSN_SET_WORD_BITS) - PSN_SET_WORD_BITS;
}

static inline uint32_t psn_set_get_index(uint32_t psn)
{
	return psn / PSN_SET_WORD_BITS % PSN_SET_WORDS;
}

static inline uint64_t psn_set_get_bit(uint32_t psn)
{
	return UINT64_C(1) << psn % PSN_SET_WORD_BITS;
}

/* A null `set` is empty. */
static inline bool psn_set_contains(const struct psn_set *set, uint32_t psn)
{
	return set && psn - set->first_psn < set->end_psn - set->first_psn &&
	       set->words[psn_set_get_index(psn)] & psn_set_get_bit(psn);
}

/* Returns the first PSN in [psn, end_psn) whose membership is `is_member`, or else `end_psn`. */
uint32_t psn_set_find(const struct psn_set *set, uint32_t psn, uint32_t end_psn, bool is_member);

/* Writes a whole packet. `held` is null, or begins at `expected_psn`. */
uint8_t *put_sack(uint8_t *pos, uint64_t bth, const struct sack *sack, const struct psn_set *held);

/* Returns false if `packet` is malformed. Its PSN is extended relative to `reference_psn`. */
[[nodiscard]] bool sack_parse(const struct packet *packet, uint32_t reference_psn,
			      struct sack *sack, struct psn_set *held);
