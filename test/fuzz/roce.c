/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes RoCE packets in valid frames, against QPs with outstanding requests. */
#include "fuzz_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint8_t selector = input_read_byte(&input);
	struct flow flow = wire_get_flow(selector & 1);
	uint8_t packet[FUZZ_PACKET_BYTES];

	fuzz_target_open(WIRE_SPEC);
	wire_announce_peer();
	fuzz_target_begin_input(&flow.src, 0x1234);
	while (input.left) {
		uint8_t delay_log2 = input_read_byte(&input);

		flow.tos = delay_log2 >> 6;
		wire_feed_packet(&flow, packet, fuzz_target_build_packet(&input, packet));
		fuzz_target_poll(delay_log2);
	}
	fuzz_target_end_input();
	return 0;
}
