/* SPDX-License-Identifier: BSD-3-Clause */
#include "mpa.h"

#include <isa-l/crc.h>

/* The word after the key. */
constexpr uint64_t SETUP_MARKERS = BIT(31);
constexpr uint64_t SETUP_CRC = BIT(30);
constexpr uint64_t SETUP_REJECT = BIT(29);
constexpr uint64_t SETUP_ENHANCED = BIT(28);
constexpr uint64_t SETUP_LONG_FPDUS = BIT(27);
/*
 * Reserved bits. They differ because siw builds its reply from the request's flags (siw_accept()
 * in Linux's siw_cm.c).
 */
constexpr uint64_t SETUP_REQUEST_EXTENSIONS = BIT(25);
constexpr uint64_t SETUP_REPLY_EXTENSIONS = BIT(24);
constexpr uint64_t SETUP_REVISION = BITS(23, 16);
constexpr uint64_t SETUP_DATA_LEN = BITS(15, 0);

/* The IRD and ORD word of an enhanced frame. */
constexpr uint64_t IRD_ORD_PEER_TO_PEER = BIT(31);
constexpr uint64_t IRD_ORD_IRD = BITS(29, 16);
constexpr uint64_t IRD_ORD_RTR_WRITE = BIT(15);
constexpr uint64_t IRD_ORD_RTR_READ = BIT(14);
constexpr uint64_t IRD_ORD_ORD = BITS(13, 0);

static const char *mpa_get_key(bool is_reply)
{
	return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

static uint64_t mpa_get_extensions_bit(bool is_reply)
{
	return is_reply ? SETUP_REPLY_EXTENSIONS : SETUP_REQUEST_EXTENSIONS;
}

size_t mpa_setup_write(uint8_t *frame, bool is_reply, const struct mpa_setup *setup)
{
	uint64_t word = field_prep(SETUP_MARKERS, setup->markers) |
			field_prep(SETUP_CRC, setup->crc) |
			field_prep(SETUP_REJECT, setup->is_reject) |
			field_prep(SETUP_ENHANCED, setup->enhanced) |
			field_prep(SETUP_LONG_FPDUS, setup->long_fpdus) |
			(setup->extensions ? mpa_get_extensions_bit(is_reply) : 0) |
			field_prep(SETUP_REVISION, setup->revision) |
			field_prep(SETUP_DATA_LEN,
				   setup->data_len + (setup->enhanced ? MPA_IRD_ORD_LEN : 0));
	uint64_t ird_ord = field_prep(IRD_ORD_PEER_TO_PEER, setup->peer_to_peer) |
			   field_prep(IRD_ORD_IRD, setup->ird) |
			   field_prep(IRD_ORD_RTR_WRITE, (setup->rtr & RTR_WRITE) != 0) |
			   field_prep(IRD_ORD_RTR_READ, (setup->rtr & RTR_READ) != 0) |
			   field_prep(IRD_ORD_ORD, setup->ord);
	uint8_t *pos = put_be32(mempcpy(frame, mpa_get_key(is_reply), MPA_KEY_LEN), (uint32_t)word);

	if (setup->enhanced)
		pos = put_be32(pos, (uint32_t)ird_ord);
	if (setup->data_len)
		pos = mempcpy(pos, setup->data, setup->data_len);
	return (size_t)(pos - frame);
}

static void mpa_parse_ird_ord(struct mpa_setup *setup)
{
	uint32_t ird_ord = get_be32(setup->data);

	setup->peer_to_peer = ird_ord & IRD_ORD_PEER_TO_PEER;
	setup->rtr = (ird_ord & IRD_ORD_RTR_WRITE ? RTR_WRITE : 0) |
		     (ird_ord & IRD_ORD_RTR_READ ? RTR_READ : 0);
	setup->ird = (uint16_t)field_get(IRD_ORD_IRD, ird_ord);
	setup->ord = (uint16_t)field_get(IRD_ORD_ORD, ird_ord);
	setup->data = (const uint8_t *)setup->data + MPA_IRD_ORD_LEN;
	setup->data_len -= MPA_IRD_ORD_LEN;
}

int mpa_setup_read(const uint8_t *frame, size_t len, bool is_reply, struct mpa_setup *setup)
{
	uint32_t word;

	if (memcmp(frame, mpa_get_key(is_reply), RTE_MIN(len, (size_t)MPA_KEY_LEN)) != 0)
		return -1;
	if (len < MPA_HEADER_LEN)
		return (int)(MPA_HEADER_LEN - len);
	word = get_be32(frame + MPA_KEY_LEN);
	*setup = (struct mpa_setup){
		.revision = (uint8_t)field_get(SETUP_REVISION, word),
		.markers = word & SETUP_MARKERS,
		.crc = word & SETUP_CRC,
		.is_reject = is_reply && word & SETUP_REJECT,
		.long_fpdus = word & SETUP_LONG_FPDUS,
		.extensions = word & mpa_get_extensions_bit(is_reply),
		.data = frame + MPA_HEADER_LEN,
		.data_len = (uint16_t)field_get(SETUP_DATA_LEN, word),
	};
	/* siw leaves the flag set in a rejection that has no data at all. */
	setup->enhanced = setup->revision >= 2 && word & SETUP_ENHANCED &&
			  !(setup->is_reject && setup->data_len < MPA_IRD_ORD_LEN);
	if (setup->data_len > MPA_DATA_MAX ||
	    (setup->enhanced && setup->data_len < MPA_IRD_ORD_LEN))
		return -1;
	if (len < (size_t)MPA_HEADER_LEN + setup->data_len)
		return (int)(MPA_HEADER_LEN + setup->data_len - len);
	if (setup->enhanced)
		mpa_parse_ird_ord(setup);
	return 0;
}

uint32_t fpdu_compute_crc(const uint8_t *fpdu, uint32_t len)
{
	return rte_cpu_to_le_32(
		~crc32_iscsi((uint8_t *)fpdu, (int)(len - MPA_CRC_LEN), UINT32_MAX));
}
