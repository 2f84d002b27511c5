/* SPDX-License-Identifier: BSD-3-Clause */
#include "sack.h"

uint32_t psn_set_find(const struct psn_set *set, uint32_t psn, uint32_t end_psn, bool is_member)
{
	while (serial_is_before(psn, end_psn)) {
		uint64_t word;

		if (!set || psn - set->first_psn >= set->end_psn - set->first_psn) {
			if (!is_member)
				return psn;
			if (!set || !serial_is_before(psn, set->first_psn))
				break;
			psn = set->first_psn;
			continue;
		}
		word = set->words[psn_set_get_index(psn)];
		word = (is_member ? word : ~word) >> psn % PSN_SET_WORD_BITS;
		if (word & 1)
			return psn;
		psn += RTE_MIN(word ? rte_bsf64(word) : PSN_SET_WORD_BITS - psn % PSN_SET_WORD_BITS,
			       set->end_psn - psn);
	}
	return end_psn;
}

uint8_t *put_sack(uint8_t *pos, uint64_t bth, const struct sack *sack, const struct psn_set *held)
{
	pos = put_bth(pos, bth, OPCODE_SACK, 0, sack->expected_psn, false);
	pos = put_be32(pos, (uint32_t)(field_prep(SACK_FLAGS, sack->flags) |
				       field_prep(SACK_SPAN, sack->end_psn - sack->expected_psn)));
	pos = put_be32(pos, sack->flags & SACK_ECHO ? sack->timestamp : 0);
	for (uint32_t psn = RTE_ALIGN_FLOOR(sack->expected_psn, PSN_SET_WORD_BITS);
	     held && serial_is_before(psn, held->end_psn); psn += PSN_SET_WORD_BITS)
		pos = put_be64(pos, held->words[psn_set_get_index(psn)]);
	return pos;
}

bool sack_parse(const struct packet *packet, uint32_t reference_psn, struct sack *sack,
		struct psn_set *held)
{
	const uint32_t bitmap_len = packet->payload_len - SACK_HEADER_LEN;
	uint32_t flags_and_span;

	if (packet->payload_len < SACK_HEADER_LEN || bitmap_len > sizeof(held->words) ||
	    bitmap_len % sizeof(uint64_t))
		return false;
	flags_and_span = get_be32(packet->payload);
	sack->flags = (uint8_t)field_get(SACK_FLAGS, flags_and_span);
	sack->timestamp = get_be32(packet->payload + 4);
	sack->expected_psn = packet_extend_psn(packet, reference_psn);
	sack->end_psn = sack->expected_psn + (uint32_t)field_get(SACK_SPAN, flags_and_span);
	held->first_psn = held->end_psn = RTE_ALIGN_FLOOR(sack->expected_psn, PSN_SET_WORD_BITS);
	for (uint32_t offset = 0; offset < bitmap_len; offset += sizeof(uint64_t)) {
		held->words[psn_set_get_index(held->end_psn)] =
			get_be64(packet->payload + SACK_HEADER_LEN + offset);
		held->end_psn += PSN_SET_WORD_BITS;
	}
	return true;
}
