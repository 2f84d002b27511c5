/* SPDX-License-Identifier: BSD-3-Clause */
/* Detects the death of an idle connection's peer, since a killed process sends no DREQ. */
#include "clock.h"
#include "roce_qp.h"

constexpr uint64_t ROUND_INTERVAL_NS = NS_PER_S;
constexpr uint32_t SAMPLE_QPS = 32;
/* This many suspects in one round start a sweep of all the peer's QPs. */
constexpr uint32_t SWEEP_THRESHOLD = SAMPLE_QPS / 4;

/* A round is divided into batches, so that its probes do not overflow the peer's socket buffer. */
constexpr uint64_t BATCH_INTERVAL_NS = NS_PER_MS;
constexpr uint32_t BATCHES_PER_SWEEP_MAX = 400;
constexpr uint32_t BATCH_CHECKS_MAX = 1024;

/* Values of `idle_check_count`, before a check increments it. */
constexpr uint8_t IDLE_CHECKS_PROBE = 1;
constexpr uint8_t IDLE_CHECKS_SUSPECT = IDLE_CHECKS_PROBE + 2;
constexpr uint8_t IDLE_CHECKS_MAX = 10;

/*
 * A lane's exit increments `peer_exit_count`, so the list is scanned only then. A QP fails after
 * the packets that its peer left in the ring have been processed.
 */
static void keepalive_check_local_peers(struct roce_lane *lane)
{
	struct shm_lane *shm = lane->shm;
	bool all_handled = true;

	list_for_each(node, &lane->local_keepalive_qps) {
		struct roce_qp *qp = list_entry(node, struct roce_qp, keepalive_node);

		if (shm_get_slot_epoch(shm, qp->path.peer_slot) == qp->peer_epoch &&
		    qp->peer_epoch % 2)
			continue;
		if (shm_has_unread(shm, qp->path.peer_slot, qp->peer_epoch)) {
			all_handled = false;
		} else {
			completer_apply_shared_ack(qp);
			qp_handle_peer_loss(&qp->base);
		}
	}
	if (all_handled)
		lane->seen_peer_exit_count = shm->peer_exit_count;
}

static void keepalive_move_qp(struct roce_qp *qp, struct list *list)
{
	list_remove(&qp->keepalive_node);
	list_append(list, &qp->keepalive_node);
}

/* Returns whether it sends a probe. */
static bool keepalive_check_qp(struct keepalive *keepalive, struct roce_qp *qp)
{
	keepalive_move_qp(qp, &keepalive->watched_qps);
	/* With requests outstanding, `retry_count` detects a dead peer. */
	if (qp->req.unacked_psn != qp->req.max_psn) {
		qp->idle_check_count = 0;
	} else if (qp->idle_check_count == IDLE_CHECKS_MAX) {
		qp_handle_peer_loss(&qp->base);
	} else if (qp->idle_check_count++ >= IDLE_CHECKS_PROBE) {
		qp->probe_pending = true;
		qp_schedule(&qp->base);
		return true;
	}
	return false;
}

static bool keepalive_check_watched_qp(struct keepalive *keepalive)
{
	struct roce_qp *qp =
		list_entry(keepalive->watched_qps.next, struct roce_qp, keepalive_node);

	if (!qp->idle_check_count && !keepalive->kept_count) {
		keepalive_move_qp(qp, &keepalive->verified_qps);
		return false;
	}
	keepalive->kept_count -= !qp->idle_check_count;
	keepalive->suspect_count += qp->idle_check_count == IDLE_CHECKS_SUSPECT;
	return keepalive_check_qp(keepalive, qp);
}

/* A QP of a sweep that never answers fails in the same round as the suspects. */
static bool keepalive_check_verified_qp(struct keepalive *keepalive, bool is_sweep)
{
	struct roce_qp *qp =
		list_entry(keepalive->verified_qps.next, struct roce_qp, keepalive_node);
	bool is_probed;

	qp->idle_check_count = is_sweep ? IDLE_CHECKS_SUSPECT : IDLE_CHECKS_PROBE;
	is_probed = keepalive_check_qp(keepalive, qp);
	keepalive->sampled_count += is_probed;
	return is_probed;
}

/* Returns true if the round has ended. */
static bool keepalive_run_batch(struct keepalive *keepalive)
{
	uint32_t probe_budget =
		RTE_MAX(keepalive->lane->qp_count / BATCHES_PER_SWEEP_MAX, SAMPLE_QPS);

	for (uint32_t i = 0; i < BATCH_CHECKS_MAX && probe_budget; i++) {
		const bool is_sweep = keepalive->suspect_count >= SWEEP_THRESHOLD;

		if (keepalive->watched_qps.next != &keepalive->round_end)
			probe_budget -= keepalive_check_watched_qp(keepalive);
		else if (!list_empty(&keepalive->verified_qps) &&
			 (is_sweep || keepalive->sampled_count < SAMPLE_QPS))
			probe_budget -= keepalive_check_verified_qp(keepalive, is_sweep);
		else
			return true;
	}
	return false;
}

static void keepalive_handle_timer(struct timer *timer, uint64_t now_ns)
{
	struct keepalive *keepalive = container_of(timer, struct keepalive, timer);
	struct timers *timers = &keepalive->lane->timers;

	if (!list_linked(&keepalive->round_end)) {
		list_append(&keepalive->watched_qps, &keepalive->round_end);
		keepalive->next_round_ns = now_ns + ROUND_INTERVAL_NS;
		keepalive->kept_count = list_empty(&keepalive->verified_qps) ? SAMPLE_QPS : 0;
		keepalive->suspect_count = keepalive->sampled_count = 0;
	}
	if (!keepalive_run_batch(keepalive)) {
		timer_start(timers, timer, now_ns + BATCH_INTERVAL_NS);
		return;
	}
	list_remove(&keepalive->round_end);
	if (!list_empty(&keepalive->watched_qps) || !list_empty(&keepalive->verified_qps))
		timer_start(timers, timer, keepalive->next_round_ns);
}

void keepalive_init(struct keepalive *keepalive, struct rdmanic_lane *lane)
{
	keepalive->lane = lane;
	list_init(&keepalive->watched_qps);
	list_init(&keepalive->verified_qps);
	list_init(&keepalive->round_end);
	timer_init(&keepalive->timer, keepalive_handle_timer);
}

void keepalive_fini(struct keepalive *keepalive)
{
	timer_stop(&keepalive->lane->timers, &keepalive->timer);
}

/* A random phase spreads the rounds of many peers over the interval. */
static void keepalive_add_new_qps(struct roce_lane *lane)
{
	struct rdmanic_lane *base = &lane->base;

	list_for_each(node, &lane->remote_keepalive_qps) {
		struct roce_qp *qp = list_entry(node, struct roce_qp, keepalive_node);
		struct keepalive *keepalive = &qp->peer_link.peer->keepalive;

		keepalive_move_qp(qp, &keepalive->watched_qps);
		if (keepalive->timer.expiry_ns == TIMEOUT_INFINITE)
			timer_start(&base->timers, &keepalive->timer,
				    base->now_ns + random_next(&base->random) % ROUND_INTERVAL_NS);
	}
}

void keepalive_run_periodic(struct roce_lane *lane)
{
	if (lane->seen_peer_exit_count != lane->shm->peer_exit_count)
		keepalive_check_local_peers(lane);
	keepalive_add_new_qps(lane);
}

bool keepalive_send_probe(struct roce_qp *qp, const struct egress *egress)
{
	if (!requester_send_empty_write(qp, egress))
		return false;
	roce_qp_inc_counter(qp, COUNTER_PROBES_SENT);
	qp->probe_pending = false;
	return true;
}
