/* SPDX-License-Identifier: BSD-3-Clause */
#include "datagram.h"

#include "address.h"
#include "inet.h"
#include "recv.h"
#include "send.h"
#include "tso.h"

/* A work request's Q_Key with this bit set selects the QP's own Q_Key. */
constexpr uint32_t QKEY_USE_OWN = BIT(31);
constexpr uint32_t DATAGRAM_HEADERS_MAX = BTH_LEN + DETH_LEN + IMM_LEN;

/* The payload of one datagram: a whole SEND, or the headers and one segment of a TSO request. */
struct datagram_payload {
	struct tso_layout headers;
	struct tso_segment segment;
};

static __rte_always_inline uint32_t datagram_get_payload_len(const struct datagram_payload *payload)
{
	return payload->headers.len + payload->segment.payload_len;
}

/* Returns the packet's length, or 0 on an lkey violation. */
static __rte_always_inline uint32_t datagram_build_packet(const struct roce_qp *qp,
							  const struct send_wqe *wqe,
							  const struct datagram_payload *payload,
							  uint8_t *packet)
{
	const struct rdmanic_wr *wr = &wqe->wr;
	uint64_t bth = bth_make_template(OPCODE_UD, wr->ud.qpn) |
		       (wr->flags & RDMANIC_WR_SOLICITED ? BTH_SOLICITED : 0);
	bool imm = wr->op == RDMANIC_OP_SEND_IMM;
	uint8_t *pos = put_bth(packet, bth, imm ? OPCODE_SEND_ONLY_IMM : OPCODE_SEND_ONLY,
			       datagram_get_payload_len(payload), qp->req.next_psn, false);
	uint32_t padded_len;

	pos = put_deth(pos, wr->ud.qkey & QKEY_USE_OWN ? qp->qkey : wr->ud.qkey, qp->base.qpn);
	if (imm)
		pos = put_raw32(pos, wr->imm);
	padded_len = egress_put_pad(pos, datagram_get_payload_len(payload));
	if (!send_gather(&qp->base, wqe, payload->segment.offset, pos + payload->headers.len,
			 payload->segment.payload_len))
		return 0;
	if (payload->headers.len)
		tso_put_headers(pos, wr->ud.header, &payload->headers, &payload->segment);
	return (uint32_t)(pos - packet) + padded_len;
}

/* Returns false if the egress is blocked. Otherwise the packet was sent or `wqe->status` is set. */
static __rte_always_inline bool datagram_send_packet(struct roce_qp *qp, struct send_wqe *wqe,
						     const struct datagram_payload *payload,
						     budget_t *budget)
{
	struct roce_lane *lane = roce_qp_get_lane(qp);
	struct rdmanic_ah *ah = wqe->wr.ud.ah;
	bool multicast = ip_is_multicast(&ah->route.flow.dst);
	uint8_t slot = ah->is_local && !multicast ? qpn_get_slot(wqe->wr.ud.qpn) : 0;
	uint32_t prefix_len = slot ? sizeof(struct flow) : 0;
	struct egress egress = { .lane = lane, .kind = EGRESS_DISCARD };
	bool is_dropped = false;
	uint8_t *record;
	uint32_t len;

	if ((slot || !ah->is_local) && !egress_open(&egress, lane, slot, &ah->route))
		return false;
	record = egress_reserve(&egress, prefix_len + DATAGRAM_HEADERS_MAX +
						 datagram_get_payload_len(payload) + PAD_MAX);
	if (unlikely(!record)) {
		/* Waiting for a stopped receiver would stall the datagrams to all others. */
		if (!slot || !shm_is_lane_stalled(egress.tx_ring->lane, egress.tx_ring->slot))
			return false;
		is_dropped = true;
		record = lane->scratch;
	}
	len = datagram_build_packet(qp, wqe, payload, record + prefix_len);
	if (!len) {
		wqe->status = RDMANIC_WC_LOCAL_PROTECTION;
		return true;
	}
	if (slot)
		memcpy(record, &ah->route.flow, sizeof(struct flow));
	if (multicast)
		multicast_forward(lane, 0, &ah->route.flow, record, len);
	if (unlikely(is_dropped))
		roce_qp_inc_counter(qp, COUNTER_DROP_HAND_OFF);
	else if (!multicast || !ah->is_local)
		egress_commit(&egress, prefix_len + len, slot ? RECORD_FLOW : 0, false);
	qp->req.next_psn++;
	*budget -= (budget_t)(PACKET_COST + datagram_get_payload_len(payload));
	return true;
}

static enum rdmanic_wc_status datagram_check_wqe(const struct roce_qp *qp,
						 const struct send_wqe *wqe)
{
	const struct rdmanic_ah *ah = wqe->wr.ud.ah;
	uint32_t mtu = roce_qp_get_lane(qp)->path_mtu;

	if (wqe->status)
		return wqe->status;
	if (!ah || ah->lane != roce_qp_get_lane(qp) || ah->pd != qp->base.pd)
		return RDMANIC_WC_LOCAL_OPERATION;
	if (likely(wqe->wr.op != RDMANIC_OP_TSO))
		return wqe->length > mtu ? RDMANIC_WC_LOCAL_LENGTH : RDMANIC_WC_OK;
	if (wqe->length > RDMANIC_TSO_BYTES_MAX || wqe->wr.ud.mss == 0 ||
	    wqe->wr.ud.header_bytes + (uint32_t)wqe->wr.ud.mss > mtu)
		return RDMANIC_WC_LOCAL_LENGTH;
	return RDMANIC_WC_OK;
}

/* `wqe->first_psn` counts the segments sent, since the egress may block between two of them. */
static enum tx_status datagram_send_tso_segments(struct roce_qp *qp, struct send_wqe *wqe,
						 budget_t *budget)
{
	struct datagram_payload payload = { 0 };

	if (!tso_parse(wqe->wr.ud.header, wqe->wr.ud.header_bytes, &payload.headers))
		wqe->status = RDMANIC_WC_LOCAL_OPERATION;
	for (; wqe->status == RDMANIC_WC_OK && !payload.segment.is_last; wqe->first_psn++) {
		uint32_t offset = wqe->first_psn * wqe->wr.ud.mss;
		uint32_t len = RTE_MIN(wqe->length - offset, (uint32_t)wqe->wr.ud.mss);

		payload.segment = (struct tso_segment){ wqe->first_psn, offset, len,
							offset + len == wqe->length };
		if (*budget <= 0)
			return TX_BUDGET_EXHAUSTED;
		if (!datagram_send_packet(qp, wqe, &payload, budget))
			return TX_BLOCKED;
	}
	return TX_DONE;
}

static enum tx_status datagram_send_wqe(struct roce_qp *qp, struct send_wqe *wqe, budget_t *budget)
{
	const struct datagram_payload whole = { .segment.payload_len = wqe->length };

	if (unlikely(wqe->wr.op == RDMANIC_OP_TSO))
		return datagram_send_tso_segments(qp, wqe, budget);
	return datagram_send_packet(qp, wqe, &whole, budget) ? TX_DONE : TX_BLOCKED;
}

enum tx_status datagram_transmit(struct roce_qp *qp, budget_t *budget)
{
	struct rdmanic_qp *base = &qp->base;

	while (base->sq_started != base->sq.head ||
	       (base->state == RDMANIC_QP_RTS && wqe_ring_count(&base->sq))) {
		struct send_wqe *wqe = send_get_wqe(base, base->sq.head);
		enum tx_status status;

		if (*budget <= 0)
			return TX_BUDGET_EXHAUSTED;
		if (base->sq_started == base->sq.head) {
			base->sq_started++;
			wqe->first_psn = 0;
			wqe->status = datagram_check_wqe(qp, wqe);
		}
		status = wqe->status ? TX_DONE : datagram_send_wqe(qp, wqe, budget);
		if (status != TX_DONE)
			return status;
		if (wqe->status)
			send_fail(base, wqe->status);
		else
			send_complete(base, RDMANIC_WC_OK);
	}
	send_check_drained(base);
	return TX_DONE;
}

void datagram_receive(struct roce_qp *qp, const struct rx_packet *rx)
{
	const struct recv_wqe *wqe = recv_get_current_wqe(&qp->base);
	const struct packet *packet = &rx->packet;
	bool imm = packet->op.flags & HAS_IMM;
	uint8_t flags = RDMANIC_WC_GRH | (ip_is_v4(&rx->flow->dst) ? RDMANIC_WC_IPV4 : 0) |
			(imm ? RDMANIC_WC_WITH_IMM : 0) |
			(packet->bth & BTH_SOLICITED ? RDMANIC_WC_SOLICITED : 0);
	enum rdmanic_wc_status status;
	uint8_t grh[GRH_LEN];
	struct rdmanic_wc *wc;

	if (packet->qkey != qp->qkey || !wqe) {
		roce_qp_inc_counter(qp, packet->qkey != qp->qkey ? COUNTER_DROP_BAD_QKEY
								 : COUNTER_DROP_NO_RECEIVE);
		return;
	}
	grh_put(grh, rx->flow, rx->len);
	status = recv_scatter(&qp->base, wqe, 0, grh, GRH_LEN, false);
	if (status == RDMANIC_WC_OK)
		status = recv_scatter(&qp->base, wqe, GRH_LEN, packet->payload, packet->payload_len,
				      true);
	if (status != RDMANIC_WC_OK) {
		recv_complete(&qp->base, status, 0, 0);
		qp_fail(&qp->base);
		return;
	}
	wc = recv_complete(&qp->base, RDMANIC_WC_OK, GRH_LEN + packet->payload_len, flags);
	wc->src_qpn = packet->src_qpn;
	wc->imm = imm ? packet->imm : 0;
}
