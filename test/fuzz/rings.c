/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes what another process can write to a shared ring: records, prefixes, lengths, jumps. */
#include <unistd.h>

#include "device.h"
#include "fuzz_target.h"
#include "reference.h"

constexpr size_t SHARED_BLOCK_BYTES = 4096;

static uint64_t fuzz_get_block_id(void)
{
	static struct rdmanic_mr *mr;
	const struct shared_block *block;
	void *memory;

	if (!mr) {
		permanent_allocations_begin();
		REQUIRE(rdmanic_mem_alloc(fuzz_target.dev, SHARED_BLOCK_BYTES, &memory) == 0 &&
			rdmanic_mr_reg(fuzz_target.pd, memory, SHARED_BLOCK_BYTES, 0, &mr) == 0);
		permanent_allocations_end();
	}
	block = ((const struct mkey *)mr)->block;
	REQUIRE(shm_map_cache_add(&to_roce_lane(fuzz_target.lane)->map_cache, block->id,
				  block->fd));
	return block->id;
}

/* A buffer_ref names a block that the lane has mapped, or an unknown one. */
static uint32_t fuzz_build_record(struct input *input, uint8_t type, uint8_t *record)
{
	struct flow flow = wire_get_flow(false);
	uint8_t *pos = record;
	struct buffer_ref ref;

	if (type & RECORD_FLOW) {
		input_read(input, &flow.dst, input_read_byte(input) % (sizeof(flow.dst) + 1));
		pos = mempcpy(pos, &flow, sizeof(flow));
	} else if (type & RECORD_BUFFER_REF) {
		input_read(input, &ref, sizeof(ref));
		ref.block_id = ref.block_id & 1 ? ref.block_id : fuzz_get_block_id();
		pos = mempcpy(pos, &ref, sizeof(ref));
	}
	return (uint32_t)(pos - record) + fuzz_target_build_packet(input, pos);
}

static void fuzz_corrupt_ring(struct input *input, struct burst_header *burst,
			      struct shm_rx_ring *rx_ring)
{
	uint8_t selector = input_read_byte(input);

	if (selector == 1)
		input_read(input, &burst->bytes, sizeof(burst->bytes));
	else if (selector == 2)
		input_read(input, burst + 1, 3); /* the first record's length */
	else if (selector == 3 && rx_ring->reader.ring)
		input_read(input, &rx_ring->reader.ring->consumed, sizeof(uint64_t));
	else if (selector == 4)
		burst->bytes = BURST_JUMP | input_read_byte(input);
}

/* Changes the lane's pool, except for the state of the peer's mailbox, which the harness needs. */
static void fuzz_corrupt_pool(struct input *input, struct shm_tx_ring *tx_ring)
{
	struct shm_pool *pool = tx_ring->map.pool;
	const uint8_t selector = input_read_byte(input);
	uint8_t index;

	if (selector < 1 || selector > 4)
		return;
	index = input_read_byte(input);
	if (selector == 1) {
		pool->owners[index % EXTENT_COUNT] = input_read_byte(input);
	} else if (selector == 2) {
		shm_assign_bit(pool->waiting_senders.words, index, true);
	} else if (selector == 3) {
		shm_assign_bit(tx_ring->peer->pending_senders.words, index, true);
	} else if (index != tx_ring->writer.cursor.mailbox) {
		input_read(input, &pool->states[index], sizeof(pool->states[index]));
		shm_run_periodic(to_roce_lane(fuzz_target.lane)->shm);
	}
}

/* The lane outlives the input, so it must not keep extents or mailboxes that no sender holds. */
static void fuzz_restore_pool(struct shm_lane *lane)
{
	shm_run_periodic(lane);
	memset(lane->map.pool->owners, 0, sizeof(lane->map.pool->owners));
	for (size_t mailbox = 0; mailbox < SHM_SLOTS; mailbox++) {
		const uint64_t slot =
			field_get(SENDER_SLOT, lane->map.pool->states[mailbox].sender);

		if (!lane->rx_rings[slot].reader.ring)
			lane->map.pool->states[mailbox] = (struct mailbox_state){};
	}
}

static void fuzz_check_responses(struct shm_lane *peer_lane, struct shm_rx_ring *rx_ring)
{
	shm_activate_pending_rings(peer_lane);
	while (rx_ring->reader.ring && ring_has_burst(&rx_ring->reader)) {
		struct burst burst = ring_open_burst(&rx_ring->reader);
		struct record record;

		while (burst_next(&burst, &record)) {
			uint32_t prefix = record.type & RECORD_FLOW ? sizeof(struct flow) : 0;

			fuzz_target_check_packet(record.bytes + prefix, record.len - prefix);
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct shm_lane *peer_lane;
	struct shm_tx_ring *tx_ring;
	struct shm_rx_ring *rx_ring;
	char spec[32];

	snprintf(spec, sizeof(spec), "local=fuzz-%d", getpid());
	fuzz_target_open(spec);
	REQUIRE(shm_lane_open(fuzz_target.dev->shm, &peer_lane) == 0);
	tx_ring = shm_get_tx_ring(peer_lane, fuzz_target.lane->slot);
	rx_ring = &peer_lane->rx_rings[fuzz_target.lane->slot];
	REQUIRE(tx_ring);
	fuzz_target_begin_input(&in6addr_loopback,
				(uint32_t)peer_lane->slot_lock.slot << QPN_SLOT_SHIFT);
	while (input.left) {
		uint8_t record[2 * FUZZ_PACKET_BYTES];
		uint8_t type = input_read_byte(&input);
		uint32_t len = fuzz_build_record(&input, type, record);
		uint8_t *pos = ring_reserve(&tx_ring->writer, len);
		struct burst_header *burst = tx_ring->writer.burst;

		if (!pos)
			break;
		memcpy(pos, record, len);
		shm_commit_record(peer_lane, tx_ring, len, type, false);
		shm_flush_tx_rings(peer_lane);
		fuzz_corrupt_ring(&input, burst, rx_ring);
		fuzz_corrupt_pool(&input, tx_ring);
		fuzz_target_poll(0);
		fuzz_check_responses(peer_lane, rx_ring);
	}
	fuzz_target_end_input();
	shm_lane_close(peer_lane);
	fuzz_restore_pool(to_roce_lane(fuzz_target.lane)->shm);
	return 0;
}
