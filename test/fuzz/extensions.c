/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes probes, packed datagrams and selective repeat, against QPs that negotiate. */
#include "extension.h"
#include "fuzz_target.h"
#include "sack.h"

constexpr uint32_t PEER_QPN = 0x071234;
constexpr uint32_t MAD_OFFSET = BTH_LEN + DETH_LEN;
constexpr uint32_t PROBE_FIELDS_LEN = PROBE_TESTED_MTU_OFFSET + sizeof(uint16_t);
constexpr uint32_t BODY_LEN_MAX = 1400;
constexpr uint32_t DATAGRAMS_MAX = 4;

/* Changes one byte of `bytes`, if the input asks for it. */
static void mutate_byte(struct input *input, uint8_t *bytes, uint32_t len)
{
	const uint8_t offset = input_read_byte(input);

	if (offset && offset <= len)
		bytes[offset - 1] ^= input_read_byte(input);
}

/* Answers the lane's latest probe, with any features and MTUs. */
static void feed_answer(struct input *input, const struct flow *flow, uint8_t slot)
{
	uint8_t packet[MAD_OFFSET + sizeof(wire_last_mad)];
	uint8_t *mad = put_deth(put_bth(packet, bth_make_template(OPCODE_UD, GSI_QPN),
					OPCODE_SEND_ONLY, 0, 0, false),
				GSI_QKEY, GSI_QPN);

	memcpy(mad, wire_last_mad, sizeof(wire_last_mad));
	put_be16(mad + PROBE_TYPE_OFFSET, PROBE_ANSWER);
	mad[PROBE_SRC_SLOT_OFFSET] = PEER_QPN >> 16;
	mad[PROBE_DST_SLOT_OFFSET] = slot;
	put_be16(mad + PROBE_TESTED_MTU_OFFSET, 1500 - 8 * input_read_byte(input));
	mutate_byte(input, mad, PROBE_FIELDS_LEN);
	wire_feed_packet(flow, packet, sizeof(packet));
}

/* Cuts records into datagrams, and feeds those in any order, with losses and duplicates. */
static void feed_train(struct input *input, const struct flow *flow, uint8_t slot)
{
	const uint32_t body_len = BODY_LEN_MAX - 4 * input_read_byte(input);
	const uint64_t first_sequence = (uint64_t)input_read_byte(input) - DATAGRAMS_MAX;
	uint8_t records[DATAGRAMS_MAX * BODY_LEN_MAX + PACKED_RECORD_HEADER_LEN +
			FUZZ_PACKET_BYTES];
	uint32_t continuation_lens[2 * DATAGRAMS_MAX] = {};
	uint32_t len = 0;

	for (uint8_t count = input_read_byte(input) % 8 + 1;
	     count && len < DATAGRAMS_MAX * body_len; count--) {
		const uint32_t packet_len = RTE_ALIGN_FLOOR(
			fuzz_target_build_packet(input, records + len + PACKED_RECORD_HEADER_LEN),
			4);
		const uint32_t start = len;

		put_packed_record_header(records + len, packet_len);
		len += PACKED_RECORD_HEADER_LEN + packet_len;
		if (len / body_len != start / body_len)
			continuation_lens[len / body_len] = len % body_len;
	}
	for (uint8_t count = input_read_byte(input) % 8 + 1; count; count--) {
		const uint32_t index = input_read_byte(input) % ((len - 1) / body_len + 1);
		const uint32_t datagram_len =
			PACKED_HEADER_LEN + RTE_MIN(body_len, len - index * body_len);
		uint8_t datagram[PACKED_HEADER_LEN + BODY_LEN_MAX];

		memcpy(put_packed_header(datagram, slot, continuation_lens[index],
					 first_sequence + index),
		       records + (size_t)index * body_len, datagram_len - PACKED_HEADER_LEN);
		mutate_byte(input, datagram, datagram_len);
		wire_feed_packet(flow, datagram, datagram_len);
	}
}

/* Feeds a request or a response with a PSN near the expected one, or a packet that recovers one. */
static void feed_selective(struct input *input, const struct flow *flow)
{
	const uint8_t selector = input_read_byte(input);
	uint8_t packet[FUZZ_PACKET_BYTES];
	uint32_t len = RTE_ALIGN_FLOOR(fuzz_target_build_packet(input, packet), 4);

	switch (selector % 4) {
	case 0:
		packet[0] = OPCODE_SACK;
		put_be32(packet + BTH_LEN, get_be32(packet + BTH_LEN) & (SACK_FLAGS | 0xf));
		len = BTH_LEN + SACK_HEADER_LEN + selector / 4 % 3 * sizeof(uint64_t);
		break;
	case 1:
		packet[0] = OPCODE_SACK_REQUEST;
		len = BTH_LEN + SACK_REQUEST_LEN;
		break;
	default:
		if (packet[0] == OPCODE_READ_REQUEST && selector & 1)
			packet[0] = OPCODE_READ_RETRY;
	}
	wire_feed_packet(flow, packet, len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const struct flow flow = wire_get_flow(input_read_byte(&input) & 1);
	uint8_t slot;

	fuzz_target_open(WIRE_SPEC);
	wire_announce_peer();
	fuzz_target_begin_input(&flow.src, PEER_QPN);
	slot = rdmanic_qp_number(fuzz_target.qps[0]) >> 16;
	while (input.left) {
		const uint8_t selector = input_read_byte(&input);

		if (selector & 0x80)
			feed_train(&input, &flow, slot);
		else if (selector & 0x40)
			feed_selective(&input, &flow);
		else
			feed_answer(&input, &flow, slot);
		fuzz_target_poll(selector);
	}
	fuzz_target_end_input();
	return 0;
}
