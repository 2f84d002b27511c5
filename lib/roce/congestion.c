/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ECN marks return as CNPs, which limit a QP's rate with a variant of DCQCN. docs/transport.md
 * specifies it. The congestion window is in cwnd.c.
 */
#include "roce_qp.h"

constexpr uint64_t CNP_INTERVAL_NS = 50 * NS_PER_US;
constexpr uint64_t DCQCN_PERIOD_NS = 55 * NS_PER_US;
constexpr uint64_t BURST_CREDIT_NS = 20 * NS_PER_US; /* the most that a late poll may catch up */
constexpr uint64_t IDLE_RESET_NS = 100 * NS_PER_MS;
constexpr uint64_t DEFAULT_RTT_NS = 20 * NS_PER_US;

/* Rates are in bytes per millisecond. */
constexpr uint32_t RATE_MBPS = 125;
constexpr uint32_t RATE_MIN = 10 * RATE_MBPS;
constexpr uint32_t RATE_UNLIMITED = 400'000 * RATE_MBPS;

constexpr uint16_t ALPHA_ONE = 1 << 15;
constexpr uint16_t ALPHA_GAIN_DIVISOR = 32;
constexpr uint64_t DECREASE_DIVISOR = 4; /* a CNP reduces the rate by alpha / 4 */
constexpr uint64_t PERIODS_PER_CHARGE_MAX = 2;
constexpr uint8_t ADDITIVE_INCREASE_PERIODS = 32;
constexpr uint8_t PERIOD_COUNT_MAX = 128;
constexpr uint32_t HYPER_INCREASE_DIVISOR = 1024;
constexpr uint64_t FRAMING_BYTES = 66; /* Ethernet with preamble and gap, IPv4 and UDP */

void congestion_on_ecn_mark(struct roce_qp *qp)
{
	uint64_t now_ns = qp->base.lane->now_ns;

	roce_qp_inc_counter(qp, COUNTER_ECN_MARKS);
	if (now_ns < qp->dcqcn.next_cnp_ns)
		return;
	qp->dcqcn.next_cnp_ns = now_ns + CNP_INTERVAL_NS;
	qp->cnp_pending = true;
	qp_schedule(&qp->base);
}

bool congestion_send_cnp(struct roce_qp *qp)
{
	uint64_t bth = (qp->bth & (BTH_PKEY | BTH_QPN)) | BTH_BECN;
	struct egress egress;
	uint8_t *pos;

	if (!roce_qp_open_egress(qp, &egress))
		return false;
	pos = egress_reserve(&egress, BTH_LEN + CNP_RESERVED_LEN);
	if (!pos)
		return false;
	memset(put_bth(pos, bth, OPCODE_CNP, 0, 0, false), 0, CNP_RESERVED_LEN);
	egress_commit(&egress, BTH_LEN + CNP_RESERVED_LEN, 0, false);
	roce_qp_inc_counter(qp, COUNTER_CNPS_SENT);
	qp->cnp_pending = false;
	return true;
}

/* An upper bound for the initial rate, since many ports do not report a link speed: cwnd / SRTT. */
static uint64_t dcqcn_get_cwnd_rate(const struct roce_qp *qp)
{
	uint64_t rtt_ns = qp->lossy->rtt.srtt_ns ? qp->lossy->rtt.srtt_ns : DEFAULT_RTT_NS;

	return (uint64_t)qp->lossy->cwnd.size * roce_qp_get_mtu(qp) * NS_PER_MS / rtt_ns;
}

void congestion_receive_cnp(struct roce_qp *qp)
{
	uint64_t now_ns = qp->base.lane->now_ns;
	struct dcqcn_state *dcqcn = &qp->dcqcn;
	uint64_t rate;

	roce_qp_inc_counter(qp, COUNTER_CNPS_RECEIVED);
	if (!qp->rate_limited) {
		dcqcn->rate = RATE_UNLIMITED;
		dcqcn->alpha = ALPHA_ONE;
		dcqcn->next_tx_ns = now_ns;
		qp->rate_limited = true;
	} else if (dcqcn->period_count == 0 &&
		   (!dcqcn->has_sent || now_ns - dcqcn->period_start_ns < qp->lossy->rtt.srtt_ns)) {
		return; /* the marked packet was sent before the last decrease */
	}
	rate = RTE_MIN((uint64_t)dcqcn->rate, dcqcn_get_cwnd_rate(qp));
	dcqcn->target_rate = RTE_MAX((uint32_t)rate, RATE_MIN);
	rate -= rate * dcqcn->alpha / ALPHA_ONE / DECREASE_DIVISOR;
	dcqcn->rate = RTE_MAX((uint32_t)rate, RATE_MIN);
	dcqcn->alpha += (ALPHA_ONE - dcqcn->alpha) / ALPHA_GAIN_DIVISOR;
	dcqcn->period_count = 0;
	dcqcn->has_sent = false;
	dcqcn->period_start_ns = now_ns;
}

/* Accurate to 6%. */
static uint32_t dcqcn_approximate_sqrt(uint32_t value)
{
	uint32_t estimate = 1U << rte_fls_u32(value) / 2;

	return (estimate + value / estimate) / 2;
}

/*
 * Call for each period without a CNP. A constant increment would suit only one link speed, and a
 * proportional one would not converge to fairness, so the increment follows the square root.
 */
static void dcqcn_increase_rate(struct dcqcn_state *dcqcn)
{
	dcqcn->alpha -= dcqcn->alpha / ALPHA_GAIN_DIVISOR;
	dcqcn->period_count += dcqcn->period_count < PERIOD_COUNT_MAX;
	dcqcn->target_rate += 2 * dcqcn_approximate_sqrt(dcqcn->target_rate);
	if (dcqcn->period_count > ADDITIVE_INCREASE_PERIODS)
		dcqcn->target_rate += dcqcn->target_rate / HYPER_INCREASE_DIVISOR *
				      (dcqcn->period_count - ADDITIVE_INCREASE_PERIODS);
	dcqcn->rate = (dcqcn->rate + dcqcn->target_rate) / 2;
}

budget_t congestion_get_budget(struct roce_qp *qp, budget_t max_budget)
{
	uint64_t now_ns = qp->base.lane->now_ns;
	struct dcqcn_state *dcqcn = &qp->dcqcn;

	if (now_ns < dcqcn->next_tx_ns)
		return 0;
	if (now_ns - dcqcn->next_tx_ns > IDLE_RESET_NS) {
		qp->rate_limited = false;
		return max_budget;
	}
	dcqcn->next_tx_ns = RTE_MAX(dcqcn->next_tx_ns + BURST_CREDIT_NS, now_ns) - BURST_CREDIT_NS;
	/*
	 * Force an AckReq: the next transmission may be much later, and rxe acknowledges only on
	 * request.
	 */
	qp->req.packets_since_ack_req = qp->req.ack_req_interval;
	return (budget_t)RTE_MIN((now_ns - dcqcn->next_tx_ns) * dcqcn->rate / NS_PER_MS + 1,
				 (uint64_t)max_budget);
}

void congestion_charge(struct roce_qp *qp, uint64_t packets, uint64_t bytes)
{
	struct dcqcn_state *dcqcn = &qp->dcqcn;
	uint64_t periods = (qp->base.lane->now_ns - dcqcn->period_start_ns) / DCQCN_PERIOD_NS;

	dcqcn->next_tx_ns +=
		(bytes + packets * (FRAMING_BYTES + qp->path.tailroom)) * NS_PER_MS / dcqcn->rate;
	dcqcn->period_start_ns += periods * DCQCN_PERIOD_NS;
	dcqcn->has_sent = true;
	/* A period without packets cannot produce an ECN mark, so few of them count. */
	for (periods = RTE_MIN(periods, PERIODS_PER_CHARGE_MAX); periods > 0; periods--)
		dcqcn_increase_rate(dcqcn);
	qp->rate_limited = dcqcn->rate < RATE_UNLIMITED;
}

static void dcqcn_handle_timer(struct timer *timer, uint64_t now_ns)
{
	qp_schedule(&container_of(timer, struct roce_qp, dcqcn.timer)->base);
}

void congestion_init(struct roce_qp *qp)
{
	timer_init(&qp->dcqcn.timer, dcqcn_handle_timer);
}
