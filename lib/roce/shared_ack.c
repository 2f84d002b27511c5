/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Unrequested acknowledgements between lanes.
 *
 * A delayed ACK is lost if the responder exits or blocks, and an immediate one adds a cache line
 * transfer to each round trip. So the responder delays the packet, and stores the PSN in a word of
 * the requester's slot. The requester loads that word only on a timeout or when the responder has
 * died, so the store normally hits the responder's cache.
 */
#include "roce_qp.h"

/* A word is 0 while it is free. The two QP fields identify the connection that owns it. */
constexpr uint64_t SHARED_ACK_PSN = BITS(23, 0);
constexpr uint64_t SHARED_ACK_RESPONDER_QPN = BITS(47, 24);
constexpr uint64_t SHARED_ACK_REQUESTER_INDEX = BITS(63, 48);

struct shared_ack {
	uint64_t *word;
	uint64_t owner;
};

static struct shared_ack shared_ack_find(const struct roce_qp *qp, uint8_t requester_slot,
					 uint32_t requester_qpn, uint32_t responder_qpn)
{
	struct shm_slot *slot = &roce_qp_get_lane(qp)->shm->segment->slots[requester_slot];
	/* Odd, so that all words are used; longer than a cache line, to avoid false sharing. */
	constexpr uint32_t STRIDE = RTE_CACHE_LINE_SIZE / sizeof(uint64_t) + 1;

	return (struct shared_ack){
		.word = &slot->shared_acks[requester_qpn * STRIDE % RTE_DIM(slot->shared_acks)],
		.owner = field_prep(SHARED_ACK_REQUESTER_INDEX, requester_qpn % LANE_QPS) |
			 field_prep(SHARED_ACK_RESPONDER_QPN, responder_qpn),
	};
}

static struct shared_ack shared_ack_find_outgoing(const struct roce_qp *qp)
{
	return shared_ack_find(qp, qp->path.peer_slot, (uint32_t)field_get(BTH_QPN, qp->bth),
			       qp->base.qpn);
}

static struct shared_ack shared_ack_find_incoming(const struct roce_qp *qp)
{
	return shared_ack_find(qp, qp->base.lane->slot, qp->base.qpn,
			       (uint32_t)field_get(BTH_QPN, qp->bth));
}

/* Returns false if another connection owns the word. */
static bool shared_ack_exchange(struct shared_ack ack, uint64_t value)
{
	uint64_t current = load_relaxed(ack.word);

	if (current && (current & ~SHARED_ACK_PSN) != ack.owner)
		return false;
	/*
	 * Release: the payload stores before the PSN that acknowledges them. Pairs with
	 * shared_ack_load().
	 */
	return current == value || __atomic_compare_exchange_n(ack.word, &current, value, false,
							       __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

bool shared_ack_store(struct roce_qp *qp)
{
	const struct shared_ack ack = shared_ack_find_outgoing(qp);

	if (!shared_ack_exchange(
		    ack, ack.owner | field_prep(SHARED_ACK_PSN,
						(qp->resp.expected_psn - 1) & SHARED_ACK_PSN)))
		return false;
	qp->resp.has_shared_ack = true;
	return true;
}

void shared_ack_clear_outgoing(struct roce_qp *qp)
{
	/* The ACK packet must be visible before the word is cleared. */
	shm_flush_tx_rings(roce_qp_get_lane(qp)->shm);
	shared_ack_exchange(shared_ack_find_outgoing(qp), 0);
	qp->resp.has_shared_ack = false;
}

void shared_ack_clear_incoming(const struct roce_qp *qp)
{
	if (qp->path.kind == ROCE_PATH_SHM)
		shared_ack_exchange(shared_ack_find_incoming(qp), 0);
}

bool shared_ack_load(const struct roce_qp *qp, uint32_t *psn)
{
	const struct shared_ack ack = shared_ack_find_incoming(qp);
	const uint64_t value = load_acquire(ack.word);

	*psn = (uint32_t)field_get(SHARED_ACK_PSN, value);
	return qp->path.kind == ROCE_PATH_SHM && value && (value & ~SHARED_ACK_PSN) == ack.owner;
}
