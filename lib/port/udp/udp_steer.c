/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes the kernel steer each packet to the socket of its destination lane.
 *
 * A classic BPF program, which needs no privilege, selects a socket by its index in the
 * SO_REUSEPORT group. The kernel does not expose that index, and when a socket closes it moves the
 * last one to the free index (Linux 6.1, __reuseport_detach_sock() in net/core/sock_reuseport.c).
 * Lanes therefore send a probe datagram to each index, with the index as payload. A probe for an
 * index beyond the last goes to an arbitrary socket, so a socket's index is the lowest that it has
 * received.
 *
 * While the program is stale, lanes forward packets to each other, as on other ports.
 *
 * A packet that names no lane, such as a REQ, goes to a random lane that forwards it. Lanes mark
 * those that have stalled, and the program does not select them.
 */
#include <linux/filter.h>

#include "mad.h"
#include "netdev.h"
#include "shm_lane.h"
#include "udp.h"

constexpr uint32_t INDEX_PROBE_LEN = 2; /* a big-endian index; shorter than any packet */
/* Allows for sockets without a lane, such as those of a child that has not called exec(). */
constexpr uint32_t EXTRA_SOCKET_COUNT = 8;
constexpr uint32_t MAD_ATTRIBUTE_OFFSET = BTH_LEN + DETH_LEN + 16;
/* In a SIDR_REP, the top byte of the request ID. */
constexpr uint32_t SIDR_REP_SLOT_OFFSET = BTH_LEN + DETH_LEN + MAD_HEADER_LEN;
/* In other CM MADs, the top byte of the remote communication ID. It is 0 in a REQ. */
constexpr uint32_t CM_SLOT_OFFSET = SIDR_REP_SLOT_OFFSET + 4;
constexpr uint16_t PROGRAM_MAX_LEN = 16 + 4 * SHM_SLOTS;

struct steering_program {
	unsigned short len;
	struct sock_filter code[PROGRAM_MAX_LEN];
};

static void udp_steer_emit_insn(struct steering_program *program, uint16_t code, uint32_t k,
				uint8_t skip_if_false)
{
	program->code[program->len++] = (struct sock_filter){ code, 0, skip_if_false, k };
}

static void udp_steer_emit_case(struct steering_program *program, uint32_t value, uint32_t index)
{
	udp_steer_emit_insn(program, BPF_JMP | BPF_JEQ | BPF_K, value, 1);
	udp_steer_emit_insn(program, BPF_RET | BPF_K, index, 0);
}

/* The reuseport index plus one of each slot's socket, or 0 if it is unknown. */
struct reuseport_indexes {
	uint16_t by_slot[SHM_SLOTS];
	bool is_stalled[SHM_SLOTS];
};

static struct reuseport_indexes udp_steer_read_indexes(const struct shm_segment *segment)
{
	struct reuseport_indexes indexes = { 0 };

	slot_set_for_each(slot, &segment->held) {
		indexes.by_slot[slot] = load_acquire(&segment->slots[slot].reuseport_index);
		indexes.is_stalled[slot] = load_acquire(&segment->slots[slot].is_stalled) != 0;
	}
	return indexes;
}

/* The program's packet offsets are relative to the UDP payload. */
static void udp_steer_build_program(struct steering_program *program,
				    const struct reuseport_indexes *indexes)
{
	uint32_t lane_count = 0;

	program->len = 0;
	udp_steer_emit_insn(program, BPF_LD | BPF_LEN, 0, 0);
	udp_steer_emit_insn(program, BPF_JMP | BPF_JEQ | BPF_K, INDEX_PROBE_LEN, 2);
	udp_steer_emit_insn(program, BPF_LD | BPF_H | BPF_ABS, 0, 0);
	udp_steer_emit_insn(program, BPF_RET | BPF_A, 0, 0);

	udp_steer_emit_insn(program, BPF_LD | BPF_B | BPF_ABS, BTH_SLOT_OFFSET, 0);
	udp_steer_emit_insn(program, BPF_JMP | BPF_JEQ | BPF_K, 0, 5);
	udp_steer_emit_insn(program, BPF_LD | BPF_H | BPF_ABS, MAD_ATTRIBUTE_OFFSET, 0);
	udp_steer_emit_insn(program, BPF_JMP | BPF_JEQ | BPF_K, CM_SIDR_REP, 2);
	udp_steer_emit_insn(program, BPF_LD | BPF_B | BPF_ABS, SIDR_REP_SLOT_OFFSET, 0);
	udp_steer_emit_insn(program, BPF_JMP | BPF_JA, 1, 0);
	udp_steer_emit_insn(program, BPF_LD | BPF_B | BPF_ABS, CM_SLOT_OFFSET, 0);
	for (int slot = 0; slot < SHM_SLOTS; slot++) {
		if (indexes->by_slot[slot]) {
			udp_steer_emit_case(program, slot, indexes->by_slot[slot] - 1);
			lane_count += !indexes->is_stalled[slot];
		}
	}

	/*
	 * No slot matches: select a random lane, so that a stalled one that is not marked yet does
	 * not receive every retry.
	 */
	udp_steer_emit_insn(program, BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM, 0);
	udp_steer_emit_insn(program, BPF_ALU | BPF_MOD | BPF_K, RTE_MAX(lane_count, 1U), 0);
	for (int slot = 0; slot < SHM_SLOTS; slot++) {
		if (indexes->by_slot[slot] && !indexes->is_stalled[slot])
			udp_steer_emit_case(program, --lane_count, indexes->by_slot[slot] - 1);
	}
	/* An index that is out of range makes the kernel select by hash. */
	udp_steer_emit_insn(program, BPF_RET | BPF_K, UINT32_MAX, 0);
}

/* The group has one program. The loop repeats if another lane changed an index meanwhile. */
static void udp_steer_attach_program(const struct udp_queue *queue)
{
	const struct shm_segment *segment = shm_get_segment(queue->shm);
	struct reuseport_indexes latest = udp_steer_read_indexes(segment);
	struct steering_program program;
	struct reuseport_indexes attached;

	do {
		struct sock_fprog fprog = { .filter = program.code };

		attached = latest;
		udp_steer_build_program(&program, &attached);
		fprog.len = program.len;
		setsockopt(queue->unicast.fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &fprog,
			   sizeof(fprog));
		latest = udp_steer_read_indexes(segment);
	} while (memcmp(&attached, &latest, sizeof(attached)) != 0);
}

static void udp_steer_send_probes(const struct udp_queue *queue)
{
	const struct udp_port *port = queue->port;
	uint32_t probe_count = shm_count_lanes(shm_get_segment(queue->shm)) + EXTRA_SOCKET_COUNT;
	struct sockaddr_in6 addr;
	socklen_t len = netdev_make_sockaddr(&port->address, ROCE_UDP_PORT, port->ifindex, &addr);

	for (uint32_t index = 0; index < probe_count; index++) {
		uint8_t probe[INDEX_PROBE_LEN];

		put_be16(probe, (uint16_t)index);
		sendto(queue->sender.fd, probe, sizeof(probe), 0, (struct sockaddr *)&addr, len);
	}
}

static uint16_t *udp_steer_get_index_field(const struct udp_queue *queue)
{
	return &shm_get_segment(queue->shm)->slots[queue->slot].reuseport_index;
}

void udp_steer_add_socket(struct udp_queue *queue)
{
	udp_steer_attach_program(queue);
	udp_steer_send_probes(queue);
}

void udp_steer_remove_socket(struct udp_queue *queue)
{
	if (!shm_is_owner_process(queue->shm))
		return;
	store_release(udp_steer_get_index_field(queue), 0);
	udp_steer_send_probes(queue);
}

/* Marks the lanes that have stalled, and unmarks this one. Returns whether any mark changed. */
static bool udp_steer_update_stall_marks(const struct udp_queue *queue)
{
	struct shm_segment *segment = shm_get_segment(queue->shm);
	bool has_changed = false;

	slot_set_for_each(slot, &segment->held) {
		uint8_t *mark = &segment->slots[slot].is_stalled;
		const bool is_other = slot != queue->slot;

		if ((is_other && !shm_is_lane_stalled(queue->shm_lane, slot)) ||
		    load_relaxed(mark) == is_other)
			continue;
		/* Orders this store before the loads of udp_steer_attach_program(). */
		__atomic_store_n(mark, is_other, __ATOMIC_SEQ_CST);
		has_changed = true;
	}
	return has_changed;
}

void udp_steer_run_periodic(struct udp_queue *queue)
{
	if (udp_steer_update_stall_marks(queue))
		udp_steer_attach_program(queue);
	/*
	 * A killed lane sends no probes. The kernel has moved a socket with a high index to its
	 * index, so probe again if this socket's index exceeds the lane count.
	 */
	queue->last_checked_slot =
		slot_set_next(&shm_get_segment(queue->shm)->held, queue->last_checked_slot);
	if (queue->last_checked_slot && queue->last_checked_slot != queue->slot)
		shm_slot_check_alive(queue->shm, queue->last_checked_slot);
	if (queue->has_missteered_packet || load_relaxed(udp_steer_get_index_field(queue)) >
						    shm_count_lanes(shm_get_segment(queue->shm))) {
		udp_steer_attach_program(queue);
		udp_steer_send_probes(queue);
	}
	queue->has_missteered_packet = false;
}

bool udp_steer_inspect_datagram(struct udp_queue *queue, const struct udp_segment_iter *datagram)
{
	uint16_t index, known_index;

	if (likely(datagram->remaining >= BTH_LEN)) {
		uint8_t slot = datagram->pos[BTH_SLOT_OFFSET];

		if (unlikely(slot != queue->slot) &&
		    shm_test_bit(shm_get_segment(queue->shm)->held.words, slot))
			queue->has_missteered_packet = true;
		return false;
	}
	if (datagram->remaining != INDEX_PROBE_LEN ||
	    !ip_equal(&datagram->flow->src, &queue->port->address))
		return false;
	index = get_be16(datagram->pos) + 1;
	known_index = load_relaxed(udp_steer_get_index_field(queue));
	if (!known_index || index < known_index) {
		/* Orders this store before the loads of the other lanes' indexes. */
		__atomic_store_n(udp_steer_get_index_field(queue), index, __ATOMIC_SEQ_CST);
		udp_steer_attach_program(queue);
	}
	return true;
}
