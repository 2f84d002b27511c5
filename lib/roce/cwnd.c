/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The window follows CUBIC (Linux's net/ipv4/tcp_cubic.c) while the path has a queue, so that it
 * shares a bottleneck with TCP. The queueing delay adds three rules, which docs/transport.md
 * specifies: exponential growth without a queue; no decrease for a loss without a queue; and a
 * drain test that removes a queue of the QP's own making.
 */
#include "cwnd.h"

constexpr uint32_t CWND_MIN = 2;
constexpr uint32_t CWND_AFTER_TAIL_LOSS = 4;
/* Below it, a go-back-N is cheap, and an RTT reflects batching more than a queue. */
constexpr uint32_t CWND_SMALL = 128;
constexpr uint32_t FRACTION_ONE = 256;

/* CUBIC's constants, scaled for packets that have 70% of a TCP segment's payload. */
constexpr uint32_t BETA_PERCENT = 70;
constexpr uint32_t BETA_GO_BACK_N_PERCENT = 75; /* its loss recovery idles the path already */
constexpr uint32_t RENO_INCREMENT = FRACTION_ONE * 3 / 4;
constexpr uint32_t RENO_RAMP_DIVISOR = 16;
constexpr int64_t CUBIC_MS3_PER_PACKET = 1'800'000'000; /* 1 / C */
constexpr int32_t CUBIC_TIME_MAX_MS = 1 << 16;

constexpr uint32_t QUEUE_THRESHOLD_MIN_NS = 10 * NS_PER_US;
constexpr uint32_t QUEUE_THRESHOLD_DIVISOR = 8; /* of the minimum RTT */
constexpr uint8_t SLOW_START_EXIT_SAMPLES = 4;
constexpr uint32_t SLOW_START_EXIT_MIN_NS = 100 * NS_PER_US; /* a few bursts of a socket */
/* The growth without a queue is 1/8 per round, and doubles every 4 rounds up to 1/2. */
constexpr uint8_t FAST_GROWTH_SHIFT = 3;
constexpr uint8_t FAST_GROWTH_STEP_ROUNDS = 4;
constexpr uint8_t LIMITED_ROUNDS = 2;
constexpr uint8_t LOSSY_ROUNDS = 64;
constexpr uint32_t HOST_JITTER_NS =
	NS_PER_MS;			  /* a single RTT this far above the minimum is noise */
constexpr uint32_t JITTER_MULTIPLIER = 4; /* of RTTVAR */

/* A loss rate above 1/8 is congestion, even if the queue is too short to measure. */
constexpr uint32_t LOSS_RATE_MAX_DIVISOR = 8;
constexpr uint32_t LOSS_RATE_PACKETS = 64; /* the smallest sample */
constexpr uint32_t PSNS_PER_DATAGRAM = 3;  /* a lost packed datagram has parts of as many packets */

constexpr uint32_t DRAIN_THRESHOLD_MIN_NS = 200 * NS_PER_US;
constexpr int8_t DRAIN_TRIGGER_ROUNDS = 3;
constexpr int8_t DRAIN_TEST_ROUNDS = 3;
constexpr int8_t DRAIN_RETRY_ROUNDS = 100;
constexpr int8_t DRAIN_LOSSY_ROUNDS = 28; /* twice in LOSSY_ROUNDS */

/* On a shorter path, a burst is over before a timer could divide it. */
constexpr uint32_t PACING_RTT_MIN_NS = 250 * NS_PER_US;
constexpr uint32_t PACING_GAIN_PERCENT = 125;
constexpr uint32_t PACING_BURSTS_PER_WINDOW = 8;
constexpr uint32_t PACING_BURST_MIN = 4;
constexpr uint32_t PACING_BURST_MAX = 60; /* one UDP GSO message */
constexpr uint32_t PACING_CREDIT_MAX_NS = NS_PER_MS;

void cwnd_init(struct cwnd *cwnd, uint32_t size, uint32_t first_psn)
{
	*cwnd = (struct cwnd){ .size = size,
			       .ssthresh = CWND_MAX,
			       .delivered_psn = first_psn,
			       .round_end_psn = first_psn,
			       .recovery_psn = first_psn,
			       .drain_countdown = DRAIN_TRIGGER_ROUNDS };
}

static uint32_t cwnd_get_queue_threshold_ns(const struct rtt_estimator *rtt)
{
	return RTE_MAX(rtt->min_ns / QUEUE_THRESHOLD_DIVISOR, QUEUE_THRESHOLD_MIN_NS);
}

static bool cwnd_is_queued(const struct rtt_estimator *rtt, uint32_t sample_ns)
{
	return sample_ns > rtt->min_ns + cwnd_get_queue_threshold_ns(rtt);
}

static bool cwnd_is_loss_heavy(const struct cwnd *cwnd)
{
	return cwnd->lost_count * LOSS_RATE_MAX_DIVISOR >
	       RTE_MAX((uint32_t)cwnd->sent_count, LOSS_RATE_PACKETS);
}

/*
 * The queueing delay up to which the window grows quickly. A lossy path has no other way to grow
 * it, so there it also covers the jitter: a host that stalls needs a queue to stay busy.
 */
static uint32_t cwnd_get_allowed_delay_ns(const struct cwnd *cwnd, const struct rtt_estimator *rtt)
{
	const uint32_t jitter_ns = RTE_MIN(JITTER_MULTIPLIER * rtt->rttvar_ns, rtt->min_ns);

	return RTE_MAX(cwnd_get_queue_threshold_ns(rtt), cwnd->lossy_rounds ? jitter_ns : 0);
}

static bool cwnd_is_congested(const struct cwnd *cwnd, const struct rtt_estimator *rtt)
{
	return cwnd->standing_rtt_ns > rtt->min_ns + cwnd_get_allowed_delay_ns(cwnd, rtt) ||
	       cwnd_is_loss_heavy(cwnd);
}

/* Returns the window that would reduce an RTT of `from_ns` to `to_ns` at the same rate. */
static uint32_t cwnd_scale(uint32_t size, uint32_t from_ns, uint32_t to_ns)
{
	return from_ns <= to_ns ? size : (uint32_t)((uint64_t)size * to_ns / from_ns);
}

static uint32_t cwnd_get_time_ms(uint64_t now_ns)
{
	return (uint32_t)(now_ns / NS_PER_MS);
}

static uint32_t cwnd_compute_cube_root(uint64_t value)
{
	uint64_t root = 0;

	for (uint64_t bit = CUBIC_TIME_MAX_MS; bit; bit >>= 1) {
		if ((root | bit) * (root | bit) * (root | bit) <= value)
			root |= bit;
	}
	return (uint32_t)root;
}

/* A small window grows more slowly, or many senders together would overflow the queue at once. */
static uint32_t cwnd_get_reno_increment(const struct cwnd *cwnd)
{
	return RTE_MIN(RENO_INCREMENT, cwnd->size * FRACTION_ONE / RENO_RAMP_DIVISOR);
}

/* Sets the window, and starts a cubic function from it that levels off at `plateau_size`. */
static void cwnd_start_epoch(struct cwnd *cwnd, uint32_t size, uint32_t plateau_size,
			     uint64_t now_ns)
{
	cwnd->size = cwnd->ssthresh = RTE_MAX(size, CWND_MIN);
	cwnd->plateau_size = RTE_MAX(plateau_size, cwnd->size);
	cwnd->reno_size = cwnd->size * FRACTION_ONE;
	cwnd->epoch_ms = cwnd_get_time_ms(now_ns) +
			 cwnd_compute_cube_root((uint64_t)(cwnd->plateau_size - cwnd->size) *
						CUBIC_MS3_PER_PACKET);
	cwnd->increment = cwnd_get_reno_increment(cwnd);
	cwnd->credit = 0;
	cwnd->unqueued_rounds = 0;
}

/* Returns the growth for the next round, in 1/256 packet. */
static uint32_t cwnd_compute_increment(struct cwnd *cwnd, const struct rtt_estimator *rtt,
				       uint64_t now_ns)
{
	const int64_t scaled_size = (int64_t)cwnd->size * FRACTION_ONE;
	int64_t time_ms = (int32_t)(cwnd_get_time_ms(now_ns + rtt->min_ns) - cwnd->epoch_ms);
	int64_t target;

	/* Below the plateau, spare capacity may be what another flow gave up for the same loss. */
	if (!cwnd_is_congested(cwnd, rtt) &&
	    (cwnd->lossy_rounds || cwnd->size >= cwnd->plateau_size ||
	     (cwnd->size < CWND_SMALL && rtt->min_ns < PACING_RTT_MIN_NS))) {
		if (cwnd->size >= cwnd->plateau_size) {
			cwnd->plateau_size = cwnd->size;
			cwnd->epoch_ms = cwnd_get_time_ms(now_ns);
		}
		cwnd->reno_size = (uint32_t)scaled_size;
		cwnd->unqueued_rounds += cwnd->unqueued_rounds < 2 * FAST_GROWTH_STEP_ROUNDS;
		return RTE_MAX((uint32_t)scaled_size >>
				       (FAST_GROWTH_SHIFT -
					cwnd->unqueued_rounds / FAST_GROWTH_STEP_ROUNDS),
			       RENO_INCREMENT);
	}
	cwnd->unqueued_rounds = 0;
	time_ms = RTE_MAX(RTE_MIN(time_ms, CUBIC_TIME_MAX_MS), -CUBIC_TIME_MAX_MS);
	target = (int64_t)cwnd->plateau_size * FRACTION_ONE +
		 time_ms * time_ms * time_ms / (CUBIC_MS3_PER_PACKET / FRACTION_ONE);
	cwnd->reno_size =
		RTE_MIN(cwnd->reno_size + cwnd_get_reno_increment(cwnd), CWND_MAX * FRACTION_ONE);
	target = RTE_MAX(target, (int64_t)cwnd->reno_size);
	return (uint32_t)RTE_MIN(RTE_MAX(target - scaled_size, 0), scaled_size / 2);
}

static void cwnd_cancel_drain_test(struct cwnd *cwnd)
{
	cwnd->size = cwnd->undrained_size;
	cwnd->undrained_size = 0;
	cwnd->drain_countdown = DRAIN_RETRY_ROUNDS;
}

/*
 * Halves the window when a long queue persists. If the queue drains, it was this QP's, and the
 * window stays small. Otherwise other flows fill it, and yielding to them would starve the QP.
 *
 * A QP that starts behind a full queue takes that for the minimum RTT, and its losses for random
 * ones. So the test also runs periodically on a path that appears lossy, to correct the minimum.
 */
static void cwnd_run_drain_test(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint64_t now_ns)
{
	const uint32_t drained_ns = rtt->min_ns + cwnd_get_allowed_delay_ns(cwnd, rtt);
	bool is_queue_long;

	if (cwnd->undrained_size) {
		if (cwnd->standing_rtt_ns <= RTE_MAX(drained_ns, cwnd->undrained_rtt_ns / 8 * 5)) {
			const uint32_t size = cwnd_scale(cwnd->undrained_size,
							 cwnd->undrained_rtt_ns, drained_ns);

			cwnd_start_epoch(cwnd, RTE_MAX(size, cwnd->size), 0, now_ns);
			cwnd->undrained_size = 0;
			cwnd->drain_countdown =
				cwnd->lossy_rounds ? DRAIN_LOSSY_ROUNDS : DRAIN_TRIGGER_ROUNDS;
		} else if (--cwnd->drain_countdown == 0) {
			cwnd_cancel_drain_test(cwnd);
		}
		return;
	}
	is_queue_long = cwnd->standing_rtt_ns > rtt->min_ns / 2 * 3 + DRAIN_THRESHOLD_MIN_NS;
	if (!cwnd->limited_rounds || !(is_queue_long || cwnd->lossy_rounds)) {
		cwnd->drain_countdown =
			(int8_t)RTE_MAX(cwnd->drain_countdown - 1, (int)DRAIN_TRIGGER_ROUNDS);
	} else if (--cwnd->drain_countdown == 0) {
		cwnd->undrained_size = cwnd->size;
		cwnd->undrained_rtt_ns = cwnd->standing_rtt_ns;
		cwnd->size = RTE_MAX(cwnd->size / 2, CWND_MIN);
		cwnd->drain_countdown = DRAIN_TEST_ROUNDS;
	}
}

static void cwnd_end_round(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint64_t now_ns)
{
	if (cwnd->round_min_ns) {
		cwnd->standing_rtt_ns = cwnd->round_min_ns;
		cwnd->round_min_ns = 0;
		if (cwnd->size >= cwnd->ssthresh || cwnd->undrained_size)
			cwnd_run_drain_test(cwnd, rtt, now_ns);
	}
	cwnd->lossy_rounds -= cwnd->lossy_rounds > 0;
	cwnd->limited_rounds -= cwnd->limited_rounds > 0;
	if (cwnd->limited_rounds && !cwnd->undrained_size && cwnd->size >= cwnd->ssthresh)
		cwnd->increment = cwnd_compute_increment(cwnd, rtt, now_ns);
}

void cwnd_on_rtt_sample(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint64_t now_ns)
{
	if (!cwnd->round_min_ns || rtt->latest_ns < cwnd->round_min_ns)
		cwnd->round_min_ns = rtt->latest_ns;
	if (!cwnd->standing_rtt_ns || rtt->latest_ns < cwnd->standing_rtt_ns)
		cwnd->standing_rtt_ns = rtt->latest_ns;
	/* A lower minimum can show that the loss had a queue after all. */
	if (cwnd->lossy_rounds && cwnd_is_queued(rtt, cwnd->lossy_rtt_ns))
		cwnd->lossy_rounds = 0;
	if (cwnd->size >= cwnd->ssthresh || cwnd->size < CWND_SMALL || cwnd->undrained_size)
		return;
	/* Slow start ends when a queue forms, as with HyStart in tcp_cubic.c. */
	if (!cwnd_is_queued(rtt, rtt->latest_ns) ||
	    rtt->latest_ns < rtt->min_ns + SLOW_START_EXIT_MIN_NS)
		cwnd->queued_sample_count = 0;
	else if (++cwnd->queued_sample_count >= SLOW_START_EXIT_SAMPLES)
		cwnd_start_epoch(cwnd, cwnd->size, 0, now_ns);
}

static void cwnd_grow(struct cwnd *cwnd, uint32_t delivered_count)
{
	const uint64_t packet_credit = (uint64_t)cwnd->size * FRACTION_ONE;
	uint64_t credit;

	if (cwnd->size < cwnd->ssthresh) {
		cwnd->size = RTE_MIN(cwnd->size + delivered_count, cwnd->ssthresh);
		return;
	}
	credit = cwnd->credit + (uint64_t)delivered_count * cwnd->increment;
	if (credit >= packet_credit) {
		cwnd->size = (uint32_t)RTE_MIN(cwnd->size + credit / packet_credit, CWND_MAX);
		credit %= packet_credit;
	}
	cwnd->credit = (uint32_t)credit;
}

void cwnd_on_delivered(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint32_t end_psn,
		       uint32_t max_psn, uint64_t now_ns)
{
	const uint32_t count = end_psn - cwnd->delivered_psn;
	uint32_t sent_count = cwnd->sent_count + count;

	cwnd->delivered_psn = end_psn;
	for (; sent_count > 4 * LOSS_RATE_PACKETS + cwnd->size || sent_count > UINT16_MAX;
	     sent_count /= 2)
		cwnd->lost_count /= 2;
	cwnd->sent_count = (uint16_t)sent_count;
	if (cwnd->limited_rounds && !cwnd->undrained_size)
		cwnd_grow(cwnd, count);
	if (serial_is_before(cwnd->round_end_psn, end_psn)) {
		cwnd_end_round(cwnd, rtt, now_ns);
		cwnd->round_end_psn = max_psn;
		/* Keeps it within the range of serial number comparison. */
		if (end_psn - cwnd->recovery_psn > 4 * CWND_MAX &&
		    serial_is_before(cwnd->recovery_psn, end_psn))
			cwnd->recovery_psn = end_psn - 2 * CWND_MAX;
	}
}

static void cwnd_decrease(struct cwnd *cwnd, uint32_t percent, uint64_t now_ns)
{
	uint32_t size;

	if (cwnd->undrained_size)
		cwnd_cancel_drain_test(cwnd);
	size = cwnd->size;
	/* With fast convergence: a flow whose share is falling aims below its last window. */
	cwnd_start_epoch(cwnd, (size * percent + 49) / 100,
			 size < cwnd->plateau_size ? size * (100 + percent) / 200 : size, now_ns);
}

/* Returns true if it reduced the window. */
static bool cwnd_handle_selective_loss(struct cwnd *cwnd, const struct rtt_estimator *rtt,
				       uint64_t now_ns)
{
	/* In slow start, the queue grows too fast for the last round to show it. */
	const uint32_t rtt_ns =
		cwnd->size < cwnd->ssthresh ? rtt->latest_ns : cwnd->standing_rtt_ns;
	uint32_t size;

	if (cwnd_is_loss_heavy(cwnd)) {
		cwnd->lossy_rounds = 0;
	} else if (!cwnd_is_queued(rtt, rtt_ns) &&
		   (!cwnd_is_queued(rtt, rtt->latest_ns) ||
		    rtt->latest_ns < rtt->min_ns + HOST_JITTER_NS)) {
		cwnd->lossy_rounds = LOSSY_ROUNDS;
		cwnd->lossy_rtt_ns = rtt_ns;
		return false;
	}
	if (!cwnd->lossy_rounds) {
		cwnd_decrease(cwnd, BETA_PERCENT, now_ns);
		return true;
	}
	/* The loss may be random too, so remove only the excess over a short queue. */
	size = cwnd_scale(cwnd->size, cwnd->standing_rtt_ns,
			  rtt->min_ns + cwnd_get_allowed_delay_ns(cwnd, rtt) +
				  cwnd_get_queue_threshold_ns(rtt));
	if (size == cwnd->size || cwnd->undrained_size)
		return false;
	cwnd_start_epoch(cwnd, RTE_MAX(size, cwnd->size * BETA_PERCENT / 100), 0, now_ns);
	return true;
}

void cwnd_on_loss(struct cwnd *cwnd, const struct rtt_estimator *rtt, enum loss_kind kind,
		  uint32_t psn, uint32_t count, uint32_t max_psn, uint64_t now_ns)
{
	if (kind != LOSS_SELECTIVE) {
		/* Each go-back-N retransmits a window, so even random loss must reduce it. */
		cwnd->lossy_rounds = 0;
		cwnd_decrease(cwnd, BETA_GO_BACK_N_PERCENT, now_ns);
		cwnd->recovery_psn = max_psn;
		if (kind == LOSS_TAIL)
			cwnd->size = RTE_MIN(cwnd->size, CWND_AFTER_TAIL_LOSS);
		return;
	}
	cwnd->lost_count = (uint16_t)RTE_MIN(cwnd->lost_count + (count - 1) / PSNS_PER_DATAGRAM + 1,
					     UINT16_MAX);
	/*
	 * Retransmissions alone end no round, so nothing would undo repeated decreases for them
	 * while many holes remain to be filled.
	 */
	if ((serial_is_before(cwnd->recovery_psn, psn) ||
	     (psn == cwnd->recovery_psn && cwnd->size < CWND_INITIAL)) &&
	    cwnd_handle_selective_loss(cwnd, rtt, now_ns))
		cwnd->recovery_psn = max_psn;
}

void cwnd_on_spurious_loss(struct cwnd *cwnd, const struct rtt_estimator *rtt)
{
	cwnd->lossy_rounds = LOSSY_ROUNDS;
	cwnd->lossy_rtt_ns = rtt->min_ns;
}

/* Returns the time in which `count` packets are sent at the pacing rate. */
static uint64_t cwnd_get_pacing_time_ns(const struct cwnd *cwnd, uint32_t count)
{
	return (uint64_t)count * cwnd->standing_rtt_ns * 100 / (cwnd->size * PACING_GAIN_PERCENT);
}

uint32_t cwnd_get_pacing_allowance(struct cwnd *cwnd, const struct rtt_estimator *rtt,
				   uint64_t now_ns)
{
	uint32_t burst_count = cwnd->size / PACING_BURSTS_PER_WINDOW;
	uint64_t credit_ns;

	if (rtt->min_ns < PACING_RTT_MIN_NS)
		return CWND_MAX;
	if (now_ns < cwnd->next_tx_ns)
		return 0;
	burst_count = RTE_MIN(RTE_MAX(burst_count, PACING_BURST_MIN), PACING_BURST_MAX);
	/* The credit covers a late poll, and lets short messages pass without a delay. */
	credit_ns = RTE_MAX(cwnd_get_pacing_time_ns(cwnd, burst_count),
			    (uint64_t)RTE_MIN(rtt->min_ns / 2, PACING_CREDIT_MAX_NS));
	cwnd->next_tx_ns = RTE_MAX(cwnd->next_tx_ns + credit_ns, now_ns) - credit_ns;
	return RTE_MAX(burst_count, (uint32_t)((now_ns - cwnd->next_tx_ns) * cwnd->size *
					       PACING_GAIN_PERCENT / 100 / cwnd->standing_rtt_ns));
}

void cwnd_on_sent(struct cwnd *cwnd, const struct rtt_estimator *rtt, uint32_t count,
		  uint32_t in_flight_count)
{
	if (in_flight_count >= cwnd->size / 2)
		cwnd->limited_rounds = LIMITED_ROUNDS;
	if (rtt->min_ns >= PACING_RTT_MIN_NS)
		cwnd->next_tx_ns += cwnd_get_pacing_time_ns(cwnd, count);
}
