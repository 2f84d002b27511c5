/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes whole frames: Ethernet, VLAN, IP and UDP headers, ARP, neighbour discovery and echo. */
#include <rte_ether.h>

#include "fuzz_target.h"
#include "inet.h"

enum frame_kind : uint8_t {
	FRAME_RAW,
	FRAME_ETHERNET,
	FRAME_ARP,
	FRAME_IP,
	FRAME_ICMP,
	FRAME_KIND_COUNT
};

/* Returns the frame's length. Later kinds have more valid headers, and so reach deeper parsers. */
static uint32_t fuzz_build_frame(struct input *input, uint8_t *frame)
{
	uint8_t selector = input_read_byte(input);
	enum frame_kind frame_kind = selector % FRAME_KIND_COUNT;
	bool v6 = selector & 0x80;
	struct flow flow = wire_get_flow(v6);
	uint32_t len = input_read_byte(input);
	uint8_t *pos = frame_kind == FRAME_RAW ? frame : frame + ETHER_LEN;
	uint16_t checksum = 0;

	wire_put_ether(frame, frame_kind == FRAME_ARP ? RTE_ETHER_TYPE_ARP
			      : v6		      ? RTE_ETHER_TYPE_IPV6
						      : RTE_ETHER_TYPE_IPV4);
	if (frame_kind >= FRAME_IP) {
		flow.src.s6_addr[15] ^= input_read_byte(input);
		pos += inet_put_ip(pos, &flow,
				   frame_kind == FRAME_IP ? input_read_byte(input)
				   : v6			  ? IPPROTO_ICMPV6
							  : IPPROTO_ICMP,
				   len, 0);
	}
	input_read(input, pos, len);
	if (frame_kind == FRAME_ICMP && len >= 4) {
		memcpy(pos + 2, &checksum, sizeof(checksum));
		checksum = icmp_compute_checksum(&flow, pos, len);
		memcpy(pos + 2, &checksum, sizeof(checksum));
	}
	return (uint32_t)(pos - frame) + len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const struct flow flow = wire_get_flow(input_read_byte(&input) & 1);
	uint8_t frame[FUZZ_PACKET_BYTES];

	fuzz_target_open(WIRE_SPEC);
	fuzz_target_begin_input(&flow.src, 0x1234);
	while (input.left) {
		wire_feed_frame(frame, fuzz_build_frame(&input, frame));
		fuzz_target_poll(input_read_byte(&input));
	}
	fuzz_target_end_input();
	return 0;
}
