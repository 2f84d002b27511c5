/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Repeats single packets of READ responses.
 *
 * READs must load memory in order, but the requester keeps the packets that followed a lost one,
 * which were loaded before its repetition is. So the responder records a digest of each packet, and
 * repeats a packet only if the memory still has the same bytes. If it does not, or the digest was
 * overwritten, the requester goes back N.
 */
#include <isa-l/crc64.h>

#include "clock.h"
#include "roce_qp.h"

constexpr uint32_t QUEUED_REPAIRS_MAX = 256;

static uint64_t *read_repair_get_digest(const struct roce_qp *qp, uint32_t psn)
{
	return &roce_qp_get_lane(qp)
			->recovery_pools
			->read_digests[(psn + qp->resp.sack.digest_salt) % READ_DIGEST_COUNT];
}

static uint64_t read_repair_compute_digest(const struct roce_qp *qp, uint32_t psn,
					   const uint8_t *payload, uint32_t len)
{
	return crc64_ecma_refl((uint64_t)qp->resp.sack.digest_salt << 32 | psn, payload, len);
}

void read_repair_record(struct roce_qp *qp, uint32_t psn, const uint8_t *payload, uint32_t len)
{
	struct sack_state *state = &qp->resp.sack;

	if (!state->digest_salt)
		state->digest_salt = (uint32_t)random_next(&qp->base.lane->random) | 1;
	state->digest_count++;
	*read_repair_get_digest(qp, psn) = read_repair_compute_digest(qp, psn, payload, len);
}

void read_repair_queue(struct roce_qp *qp, const struct packet *packet, uint32_t psn,
		       const struct resp_res *res)
{
	struct psn_range **link = &qp->resp.sack.repairs;
	struct psn_range *range;
	uint32_t queued_count = 0;

	qp->resp.sack.digest_count = 0;
	if (!serial_is_before(psn, res->next_psn))
		return; /* the original has yet to be sent */
	for (; *link; link = &(*link)->next)
		queued_count++;
	range = queued_count < QUEUED_REPAIRS_MAX ? pool_alloc(qp->peer_link.peer, POOL_RANGES)
						  : nullptr;
	if (!range) {
		responder_queue_sack(qp, SACK_REPAIR_REJECTED);
		return;
	}
	*range = (struct psn_range){
		.first_psn = psn,
		.end_psn =
			psn + RTE_MIN(roce_count_packets(qp, packet->dma_len), res->next_psn - psn),
		.repair = { packet->addr, packet->rkey, packet->dma_len },
	};
	*link = range;
	qp_schedule(&qp->base);
}

enum tx_status read_repair_transmit(struct roce_qp *qp, const struct egress *egress,
				    budget_t *budget)
{
	struct psn_range *range;

	while ((range = qp->resp.sack.repairs)) {
		const uint32_t len = RTE_MIN(range->repair.remaining, roce_qp_get_mtu(qp));
		const uint32_t psn = range->first_psn;
		uint8_t *packet;
		uint8_t *payload;
		uint32_t padded_len;

		if (*budget <= 0)
			return TX_BUDGET_EXHAUSTED;
		packet = egress_reserve(egress, BTH_LEN + len + PAD_MAX);
		if (!packet)
			return TX_BLOCKED;
		*budget -= PACKET_COST + (budget_t)len;
		payload = put_bth(packet, qp->bth, OPCODE_READ_MIDDLE, len, psn, false);
		padded_len = egress_put_pad(payload, len);
		if (!mkey_read(&qp->base.access_ctx, range->repair.rkey, RDMANIC_ACCESS_REMOTE_READ,
			       range->repair.addr, payload, len) ||
		    *read_repair_get_digest(qp, psn) !=
			    read_repair_compute_digest(qp, psn, payload, len)) {
			roce_qp_inc_counter(qp, COUNTER_READ_REPAIRS_REJECTED);
			psn_range_free_list(qp, &qp->resp.sack.repairs);
			responder_queue_sack(qp, SACK_REPAIR_REJECTED);
			break;
		}
		egress_commit(egress, BTH_LEN + padded_len, 0, false);
		range->repair.addr += len;
		range->repair.remaining -= len;
		if (++range->first_psn == range->end_psn)
			psn_range_free(qp, &qp->resp.sack.repairs);
	}
	return TX_DONE;
}
