/* SPDX-License-Identifier: BSD-3-Clause */
#include "fuzz_target.h"

#include "bth.h"
#include "clock.h"

#define REQUIRE_OK(call) REQUIRE((call) == 0 || !fputs(rdmanic_error(), stderr))

/* `memory` has PART_COUNT parts. Those at odd indices are regions, and the rest hold the canary. */
constexpr uint32_t PART_BYTES = 2048;
constexpr int PART_COUNT = 7;
constexpr int WRITABLE_PART = 1;
constexpr int READABLE_PART = 3;
constexpr int FOREIGN_PD_PART = 5;

constexpr uint32_t FIRST_PSN = 0xfffffc;
constexpr uint32_t QKEY = 0x11;
constexpr uint32_t FULL_ACCESS = RDMANIC_ACCESS_LOCAL_WRITE | RDMANIC_ACCESS_REMOTE_WRITE |
				 RDMANIC_ACCESS_REMOTE_READ | RDMANIC_ACCESS_REMOTE_ATOMIC;

struct fuzz_target fuzz_target;

static uint8_t memory[PART_COUNT][PART_BYTES] __rte_aligned(8);
static uint8_t initial_memory[PART_COUNT][PART_BYTES];
static struct rdmanic_mw *mw;
static uint64_t canary;

void canary_fill(uint8_t *bytes, size_t len)
{
	if (!canary)
		canary = random_get_seed();
	for (size_t offset = 0; offset + sizeof(canary) <= len; offset += sizeof(canary))
		memcpy(bytes + offset, &canary, sizeof(canary));
}

/* libFuzzer copies the operands of traced comparisons into inputs; the canary must not be one. */
FUZZER_BLIND bool canary_is_present(const uint8_t *bytes, size_t len)
{
	for (size_t offset = 0; offset + sizeof(canary) <= len; offset++) {
		if (*(const unaligned_u64 *)(bytes + offset) == canary)
			return true;
	}
	return false;
}

static void fuzz_target_register_mr(int index, struct rdmanic_pd *pd, int part, uint32_t access)
{
	struct rdmanic_mr *mr;

	permanent_allocations_begin();
	REQUIRE_OK(rdmanic_mr_reg(pd, memory[part], PART_BYTES, access, &mr));
	permanent_allocations_end();
	fuzz_target.keys[index] = rdmanic_mr_key(mr);
	fuzz_target.base_addrs[index] = memory[part];
}

void fuzz_target_open(const char *spec)
{
	struct rdmanic_pd *foreign_pd;

	if (fuzz_target.dev)
		return;
	canary_fill((uint8_t *)memory, sizeof(memory));
	memset(memory[READABLE_PART], 0, PART_BYTES);
	memcpy(initial_memory, memory, sizeof(memory));
	REQUIRE_OK(rdmanic_dev_open(spec, &fuzz_target.dev));
	REQUIRE_OK(rdmanic_lane_open(fuzz_target.dev, &fuzz_target.lane));
	REQUIRE_OK(rdmanic_pd_alloc(fuzz_target.dev, &fuzz_target.pd));
	REQUIRE_OK(rdmanic_pd_alloc(fuzz_target.dev, &foreign_pd));
	REQUIRE_OK(rdmanic_cq_create(fuzz_target.lane, 256, nullptr, &fuzz_target.cq));
	fuzz_target_register_mr(0, fuzz_target.pd, WRITABLE_PART,
				FULL_ACCESS | RDMANIC_ACCESS_MW_BIND);
	fuzz_target_register_mr(1, fuzz_target.pd, READABLE_PART, RDMANIC_ACCESS_REMOTE_READ);
	fuzz_target_register_mr(2, foreign_pd, FOREIGN_PD_PART, FULL_ACCESS);
}

struct rdmanic_qp *fuzz_target_create_qp(enum rdmanic_qp_type type)
{
	const struct rdmanic_qp_config config = { .type = type,
						  .pd = fuzz_target.pd,
						  .send_cq = fuzz_target.cq,
						  .recv_cq = fuzz_target.cq,
						  .send_depth = 8,
						  .recv_depth = 4,
						  .recv_sge = 2 };
	struct rdmanic_qp *qp;

	REQUIRE_OK(rdmanic_qp_create(fuzz_target.lane, &config, &qp));
	return qp;
}

static struct rdmanic_qp *fuzz_target_connect_qp(enum rdmanic_qp_type type,
						 const struct in6_addr *peer, uint32_t peer_qpn)
{
	struct rdmanic_roce_qp_attr attr = { .base = { RDMANIC_QP_INIT, FULL_ACCESS, 2, 2, false },
					     .dest_qpn = peer_qpn,
					     .path_mtu = TARGET_MTU,
					     .rq_psn = FIRST_PSN,
					     .sq_psn = FIRST_PSN,
					     .qkey = QKEY };
	uint32_t mask = RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_ACCESS |
			RDMANIC_QP_ATTR_INITIATOR_DEPTH | RDMANIC_QP_ATTR_RESPONDER_RESOURCES |
			RDMANIC_QP_ATTR_QKEY;
	struct rdmanic_qp *qp = fuzz_target_create_qp(type);
	struct sockaddr_storage address;

	ip_to_sockaddr(peer, 0, &address);
	REQUIRE_OK(
		rdmanic_ah_attr_from_addr(fuzz_target.dev, (struct sockaddr *)&address, &attr.ah));
	REQUIRE_OK(rdmanic_roce_qp_modify(qp, &attr, mask));
	attr.base.state = RDMANIC_QP_RTR;
	mask = type == RDMANIC_QP_UD
		       ? 0
		       : RDMANIC_QP_ATTR_PEER | RDMANIC_QP_ATTR_RQ_PSN | RDMANIC_QP_ATTR_PATH_MTU;
	REQUIRE_OK(rdmanic_roce_qp_modify(qp, &attr, RDMANIC_QP_ATTR_STATE | mask));
	attr.base.state = RDMANIC_QP_RTS;
	REQUIRE_OK(
		rdmanic_roce_qp_modify(qp, &attr, RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_SQ_PSN));
	return qp;
}

/* The last `len` bytes of the writable region, so that a one-byte overrun hits the canary. */
static struct rdmanic_sge fuzz_target_make_tail_sge(uint32_t len)
{
	return (struct rdmanic_sge){ (uintptr_t)memory[WRITABLE_PART] + PART_BYTES - len, len,
				     fuzz_target.keys[0] };
}

static void fuzz_target_post_work(void)
{
	const struct rdmanic_sge two_sges[] = { fuzz_target_make_tail_sge(3),
						fuzz_target_make_tail_sge(700) };
	const struct rdmanic_recv_wr receives[] = { { .sge = fuzz_target_make_tail_sge(61) },
						    { .sg_count = 2, .sg_list = two_sges },
						    { .sge = fuzz_target_make_tail_sge(
							      PART_BYTES) } };
	const struct rdmanic_wr requests[] = {
		{ .op = RDMANIC_OP_SEND, .sge = fuzz_target_make_tail_sge(301) },
		{ .op = RDMANIC_OP_READ, .sge = fuzz_target_make_tail_sge(515) },
		{ .op = RDMANIC_OP_FETCH_ADD, .sge = fuzz_target_make_tail_sge(8) },
		{ .op = RDMANIC_OP_WRITE_IMM,
		  .flags = RDMANIC_WR_FENCE,
		  .sge = fuzz_target_make_tail_sge(2) },
		{ .op = RDMANIC_OP_ATOMIC_WRITE },
	};
	const struct rdmanic_wr bind = { .op = RDMANIC_OP_BIND_MW,
					 .bind = { fuzz_target_make_tail_sge(100).addr, 100,
						   fuzz_target.keys[0], fuzz_target.keys[3],
						   FULL_ACCESS } };

	for (int i = 0; i < TARGET_QP_COUNT; i++)
		REQUIRE(rdmanic_recv_burst(rdmanic_qp_rq(fuzz_target.qps[i]), receives,
					   RTE_DIM(receives)) == RTE_DIM(receives));
	REQUIRE(rdmanic_send_burst(fuzz_target.qps[0], &bind, 1) == 1);
	REQUIRE(rdmanic_send_burst(fuzz_target.qps[3], requests, RTE_DIM(requests)) ==
		RTE_DIM(requests));
}

void fuzz_target_start_work(void)
{
	memset(memory[WRITABLE_PART], 0, PART_BYTES);
	REQUIRE_OK(rdmanic_mw_alloc(fuzz_target.pd, RDMANIC_MW_TYPE_2, &mw));
	fuzz_target.keys[3] = rdmanic_mw_key(mw);
	fuzz_target.base_addrs[3] = memory[WRITABLE_PART] + PART_BYTES - 100;
	fuzz_target_post_work();
	fuzz_target_poll(0);
}

void fuzz_target_begin_input(const struct in6_addr *peer, uint32_t peer_qpn)
{
	static const enum rdmanic_qp_type types[TARGET_QP_COUNT] = { RDMANIC_QP_RC, RDMANIC_QP_UC,
								     RDMANIC_QP_UD, RDMANIC_QP_RC };

	for (int i = 0; i < TARGET_QP_COUNT; i++)
		fuzz_target.qps[i] = fuzz_target_connect_qp(types[i], peer, peer_qpn);
	fuzz_target_start_work();
}

void fuzz_target_poll(uint8_t delay_log2)
{
	wire_now_ns += UINT64_C(1) << (delay_log2 % 32);
	for (int polls = 0; polls < 4 && rdmanic_lane_poll(fuzz_target.lane); polls++)
		;
}

FUZZER_BLIND void fuzz_target_end_input(void)
{
	for (int i = 0; i < TARGET_QP_COUNT; i++)
		REQUIRE_OK(rdmanic_qp_destroy(fuzz_target.qps[i]));
	rdmanic_mw_free(mw);
	REQUIRE(!canary_is_present(memory[WRITABLE_PART], PART_BYTES));
	for (int part = 0; part < PART_COUNT; part++) {
		for (size_t offset = 0; offset < PART_BYTES && part != WRITABLE_PART;
		     offset += sizeof(uint64_t))
			REQUIRE(*(uint64_t *)&memory[part][offset] ==
				*(unaligned_u64 *)&initial_memory[part][offset]);
	}
}

uint32_t fuzz_target_build_packet(struct input *input, uint8_t packet[FUZZ_PACKET_BYTES])
{
	uint8_t selector = input_read_byte(input);
	uint32_t headers_len = input_read_byte(input) % 64;
	uint32_t filler_len = input_read_byte(input) * 4U % (FUZZ_PACKET_BYTES - 64);
	uint32_t qpn = rdmanic_qp_number(fuzz_target.qps[selector % TARGET_QP_COUNT]);
	uint32_t key_index = selector / TARGET_QP_COUNT % TARGET_KEY_COUNT;
	uint8_t *extension = packet + BTH_LEN;
	uint16_t opcode_flags;

	memset(packet, selector, FUZZ_PACKET_BYTES);
	input_read(input, packet, headers_len);
	if (selector & 0x80)
		return headers_len + filler_len;
	opcode_flags = opcode_table[packet[0]].flags;
	put_be64(packet, get_be64(packet) ^ field_prep(BTH_PKEY, PKEY_DEFAULT) ^ qpn);
	put_be32(packet + 8, get_be32(packet + 8) + FIRST_PSN);
	if (opcode_flags & (HAS_RETH | HAS_ATOMIC_ETH)) {
		put_be64(extension,
			 get_be64(extension) + (uintptr_t)fuzz_target.base_addrs[key_index]);
		put_be32(extension + 8, get_be32(extension + 8) ^ fuzz_target.keys[key_index]);
	} else if (opcode_flags & (HAS_IETH | HAS_DETH)) {
		put_be32(extension,
			 get_be32(extension) ^
				 (opcode_flags & HAS_IETH ? fuzz_target.keys[key_index] : QKEY));
	}
	return headers_len + filler_len;
}

void fuzz_target_check_packet(const uint8_t *packet, uint32_t len)
{
	struct packet parsed;

	REQUIRE(!canary_is_present(packet, len));
	REQUIRE(packet_parse(packet, len, &parsed) == PACKET_OK &&
		parsed.op.kind != PACKET_UNKNOWN);
	for (const uint8_t *pad = parsed.payload + parsed.payload_len; pad < packet + len; pad++)
		REQUIRE(*pad == 0);
}
