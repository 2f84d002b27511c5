/* SPDX-License-Identifier: BSD-3-Clause */
#include "pack.h"

#include "icrc.h"

/* Ends the last run, and discards it if no record was committed. */
static void pack_end_run(struct pack_stage *stage)
{
	struct roce_peer *peer = stage->current_peer;
	struct pack_run *run = &stage->runs[stage->run_count];
	struct pack_train *train;

	stage->current_peer = nullptr;
	if (!peer || run->offset == stage->len)
		return;
	stage->run_count++;
	run->end = stage->len;
	run->next = nullptr;
	if (peer->train_number) {
		train = &stage->trains[peer->train_number - 1];
		train->last_run->next = run;
		train->last_run = run;
		return;
	}
	peer->train_number = ++stage->train_count;
	stage->trains[peer->train_number - 1] =
		(struct pack_train){ .peer = peer,
				     .first_run = run,
				     .last_run = run,
				     .body_len = peer->datagram_len - PACKED_OVERHEAD };
}

bool pack_begin_run(struct pack_stage *stage, struct roce_peer *peer, uint32_t packet_len)
{
	pack_end_run(stage);
	if (stage->is_sealed || !pack_has_space(stage, peer, packet_len) ||
	    stage->run_count == PACK_RUNS_MAX || stage->train_count == PACK_TRAINS_MAX)
		return false;
	stage->runs[stage->run_count].offset = stage->len;
	stage->current_peer = peer;
	return true;
}

bool pack_seal(struct pack_stage *stage)
{
	pack_end_run(stage);
	stage->is_sealed = stage->train_count;
	return stage->is_sealed;
}

/* Returns the bytes from `offset` to the next record, given the start of an earlier record. */
static uint32_t pack_get_continuation_len(const struct pack_stage *stage, uint32_t record_offset,
					  uint32_t offset)
{
	while (record_offset < offset)
		record_offset += packed_record_get_len(stage->bytes + record_offset);
	return record_offset - offset;
}

static void pack_finish_train(struct pack_stage *stage, struct roce_peer *peer)
{
	peer->train_number = 0;
	if (++stage->sent_train_count < stage->train_count)
		return;
	stage->len = 0;
	stage->run_count = stage->train_count = stage->sent_train_count = 0;
	stage->is_sealed = false;
}

void pack_write_datagram(struct pack_stage *stage, struct frame *frame)
{
	struct pack_train *train = &stage->trains[stage->sent_train_count];
	struct roce_peer *peer = train->peer;
	uint8_t *pos = put_packed_header(frame->data, peer->slot, train->continuation_len,
					 peer->next_sequence++);
	uint32_t crc = crc32_update(UINT32_MAX, frame->data, PACKED_HEADER_LEN, 0);
	uint32_t free_len = train->body_len;

	do {
		struct pack_run *run = train->first_run;
		const uint32_t len = RTE_MIN(free_len, run->end - run->offset);

		crc = crc32_copy(crc, pos, stage->bytes + run->offset, len);
		if (run->offset + len == run->end) {
			train->continuation_len = 0;
			train->first_run = run->next;
		} else {
			train->continuation_len = pack_get_continuation_len(
				stage, run->offset + train->continuation_len, run->offset + len);
			run->offset += len;
		}
		pos += len;
		free_len -= len;
	} while (free_len && train->first_run);
	icrc_put(pos, ~crc);
	frame->len = (uint32_t)(pos - frame->data);
	frame->route = &peer->route;
	peer->flowlet_bytes += frame->len;
	if (!train->first_run)
		pack_finish_train(stage, peer);
}

void pack_write_padded(struct roce_peer *peer, const uint8_t *packet, uint32_t packet_len,
		       uint8_t *datagram, uint32_t datagram_len)
{
	const uint32_t len = datagram_len - PACKED_CRC_LEN;
	uint8_t *pos = put_packed_header(datagram, peer->slot, 0, peer->next_sequence++);

	pos = mempcpy(put_packed_record_header(pos, packet_len), packet, packet_len);
	memset(pos, 0, datagram + len - pos);
	icrc_put(datagram + len, ~crc32_update(UINT32_MAX, datagram, len, 0));
}
