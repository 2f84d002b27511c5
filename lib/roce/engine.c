/* SPDX-License-Identifier: BSD-3-Clause */
/* The RoCE lane: open and close, the Tx scheduler, and arming before a sleep. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "address.h"
#include "datagram.h"
#include "error.h"
#include "fork.h"
#include "reference.h"
#include "roce.h"
#include "unpack.h"

constexpr uint64_t PERIODIC_INTERVAL_NS = 100 * NS_PER_MS;
/* For this long after `one_sided_ns`, the port also wakes a one-sided arm. */
constexpr uint64_t ONE_SIDED_WAKE_PERIOD_NS = 100 * NS_PER_MS;
constexpr uint64_t STALL_SLEEP_NS = 16 * NS_PER_US;
constexpr uint32_t STALL_BACKOFF_SHIFT_MAX = 8;

constexpr budget_t POLL_BUDGET = 256 * 1024;
/* Large, since each flush waits for its stores to reach the receiving core. */
constexpr budget_t SHM_QUANTUM = POLL_BUDGET;
/* A quantum of full packets fills one UDP GSO message, since a socket's cost is per message. */
constexpr uint32_t PORT_QUANTUM_BYTES = 65000;

static __rte_always_inline enum tx_status roce_qp_transmit_connected(struct roce_qp *qp,
								     budget_t *budget)
{
	enum tx_status responder_status = TX_DONE;
	enum tx_status requester_status = TX_DONE;
	struct egress egress;
	budget_t quantum;

	if (!roce_qp_open_egress(qp, &egress) ||
	    (unlikely(qp->probe_pending) && !keepalive_send_probe(qp, &egress)))
		return TX_BLOCKED;
	/* The requester has its own quantum, so that a long READ response cannot starve it. */
	quantum = *budget;
	if (responder_has_tx_work(qp))
		responder_status = responder_transmit(qp, &egress, budget);
	if (unlikely(qp->resp.fatal_error_pending)) {
		if (responder_status == TX_DONE)
			qp_fail(&qp->base);
		return responder_status;
	}
	if (requester_has_tx_work(qp) && qp->base.state != RDMANIC_QP_SQE) {
		*budget -= quantum;
		requester_status = requester_transmit(qp, &egress, &quantum);
		*budget += quantum;
	}
	return qp->base.state == RDMANIC_QP_ERROR ? TX_DONE
						  : RTE_MAX(responder_status, requester_status);
}

/*
 * Transmits for a QP that DCQCN rate-limits, or that must send a CNP. ACKs and NAKs are not charged
 * to `budget`.
 */
static __rte_noinline enum tx_status roce_qp_transmit_rate_limited(struct roce_qp *qp,
								   budget_t *budget)
{
	struct rdmanic_lane *lane = qp->base.lane;
	budget_t allowed = qp->rate_limited ? congestion_get_budget(qp, *budget) : *budget;
	budget_t remaining = allowed;
	uint64_t packets;
	uint64_t bytes;
	enum tx_status status;

	if (qp->cnp_pending && !congestion_send_cnp(qp))
		return TX_BLOCKED;
	packets = lane->counters->value[COUNTER_TX_PACKETS];
	bytes = lane->counters->value[COUNTER_TX_BYTES];
	status = roce_qp_transmit_connected(qp, &remaining);
	*budget -= allowed - remaining;
	if (!qp->rate_limited || qp->base.state == RDMANIC_QP_ERROR)
		return status;
	packets = lane->counters->value[COUNTER_TX_PACKETS] - packets;
	if (remaining != allowed && packets)
		congestion_charge(qp, packets, lane->counters->value[COUNTER_TX_BYTES] - bytes);
	if (status != TX_BUDGET_EXHAUSTED || qp->dcqcn.next_tx_ns <= lane->now_ns)
		return status;
	timer_start(&lane->timers, &qp->dcqcn.timer, qp->dcqcn.next_tx_ns);
	return TX_DONE;
}

static enum tx_status roce_qp_transmit(struct roce_qp *qp, budget_t *budget)
{
	if (qp->base.type == RDMANIC_QP_UD)
		return datagram_transmit(qp, budget);
	return unlikely(qp->rate_limited | qp->cnp_pending)
		       ? roce_qp_transmit_rate_limited(qp, budget)
		       : roce_qp_transmit_connected(qp, budget);
}

/* Serves the ready QPs round-robin, until each has had one quantum or POLL_BUDGET is spent. */
static uint32_t roce_lane_transmit(struct rdmanic_lane *base)
{
	struct roce_lane *lane = to_roce_lane(base);
	uint64_t packets_before = base->counters->value[COUNTER_TX_PACKETS];
	const struct rdmanic_qp *first_rescheduled = nullptr;
	budget_t budget = POLL_BUDGET;
	bool all_blocked = true;
	uint32_t packets;

	while (budget > 0 && !list_empty(&base->ready)) {
		struct rdmanic_qp *qp = list_entry(base->ready.next, struct rdmanic_qp, ready_node);
		const bool uses_port = roce_qp_uses_port(to_roce_qp(qp));
		const budget_t quantum = uses_port ? lane->port_quantum : SHM_QUANTUM;
		const uint64_t packets_before_qp = base->counters->value[COUNTER_TX_PACKETS];
		budget_t remaining = quantum;
		enum tx_status status;

		if (qp == first_rescheduled)
			break;
		list_remove(&qp->ready_node);
		status = roce_qp_transmit(to_roce_qp(qp), &remaining);
		/* QPs that wait for a stopped lane must not take the turns of the others. */
		if (likely(status != TX_BLOCKED) || uses_port ||
		    base->counters->value[COUNTER_TX_PACKETS] != packets_before_qp)
			budget -= RTE_MAX(quantum - remaining, PACKET_COST);
		all_blocked &= status == TX_BLOCKED;
		if (status != TX_DONE) {
			qp_schedule(qp);
			first_rescheduled = first_rescheduled ? first_rescheduled : qp;
		}
	}
	egress_flush(lane);
	packets = (uint32_t)(base->counters->value[COUNTER_TX_PACKETS] - packets_before);
	lane->stall_count = all_blocked && !packets ? lane->stall_count + 1 : 0;
	if (!list_empty(&lane->delivery_list))
		packets += delivery_finish_transmit(lane);
	return packets ? packets : !all_blocked;
}

static void roce_lane_set_port_wakeup(struct roce_lane *lane, bool enable)
{
	struct epoll_event event = { .events = enable ? EPOLLIN : 0 };

	if (lane->port_queue->fd >= 0 && lane->port_armed != enable)
		epoll_ctl(lane->sleep_fd, EPOLL_CTL_MOD, lane->port_queue->fd, &event);
	lane->port_armed = enable;
}

static uint64_t roce_lane_arm(struct rdmanic_lane *base, bool one_sided, int *fd)
{
	struct roce_lane *lane = to_roce_lane(base);
	uint64_t sleep_ns = delivery_get_sleep_ns(lane);

	*fd = lane->sleep_fd >= 0 ? lane->sleep_fd : lane->shm->doorbell_fd;
	if (!one_sided)
		responder_flush_delayed_acks(lane);
	if (!pack_is_empty(&lane->stage))
		sleep_ns = RTE_MIN(sleep_ns, STALL_SLEEP_NS);
	if (!list_empty(&base->ready)) {
		if (!lane->stall_count)
			return 0;
		shm_arm_tx_space(lane->shm);
		sleep_ns = RTE_MIN(sleep_ns, STALL_SLEEP_NS << RTE_MIN(lane->stall_count,
								       STALL_BACKOFF_SHIFT_MAX));
	}
	if (!shm_arm_doorbell(lane->shm, one_sided ? WAKE_ONE_SIDED : WAKE_ANY))
		return 0;
	if (lane->port_queue) {
		roce_lane_set_port_wakeup(lane, !one_sided || (lane->one_sided_ns &&
							       base->now_ns - lane->one_sided_ns <
								       ONE_SIDED_WAKE_PERIOD_NS));
		if (lane->port_armed)
			sleep_ns = RTE_MIN(sleep_ns, lane->port_queue->ops->arm(lane->port_queue,
										base->now_ns));
	}
	return sleep_ns;
}

static void roce_lane_run_periodic(struct timer *timer, uint64_t now_ns)
{
	struct roce_lane *lane = container_of(timer, struct roce_lane, periodic_timer);

	keepalive_run_periodic(lane);
	reference_run_periodic(lane);
	ah_free_retired(lane);
	peer_table_run_periodic(lane);
	timer_start(&lane->base.timers, timer, now_ns + PERIODIC_INTERVAL_NS);
}

static void roce_lane_handle_delayed_ack_timer(struct timer *timer, uint64_t now_ns)
{
	responder_flush_delayed_acks(container_of(timer, struct roce_lane, delayed_ack_timer));
}

static void roce_lane_close(struct rdmanic_lane *base)
{
	struct roce_lane *lane = to_roce_lane(base);

	multicast_detach_all(lane);
	ah_destroy_all(lane);
	shm_map_cache_fini(&lane->map_cache);
	fork_close_fd(&lane->sleep_fd);
	if (!pack_is_empty(&lane->stage))
		egress_flush(lane);
	peer_table_fini(lane);
	recovery_pools_destroy(lane);
	free(lane->unpacker);
	if (lane->port_queue)
		lane->port_queue->ops->close(lane->port_queue);
}

static int roce_lane_open_port(struct roce_lane *lane)
{
	const struct port_queue_config config = { .slot = lane->base.slot,
						  .counters = lane->base.counters,
						  .shm = lane->shm };
	struct epoll_event readable = { .events = EPOLLIN };
	struct port *port = lane->port;
	int ret = port->ops->queue_open(port, &config, &lane->port_queue);

	if (ret < 0 || lane->port_queue->fd < 0)
		return ret;
	lane->port_armed = true;
	FORK_OPEN_FD(&lane->sleep_fd, epoll_create1(EPOLL_CLOEXEC));
	if (lane->sleep_fd < 0 ||
	    epoll_ctl(lane->sleep_fd, EPOLL_CTL_ADD, lane->shm->doorbell_fd, &readable) < 0 ||
	    epoll_ctl(lane->sleep_fd, EPOLL_CTL_ADD, lane->port_queue->fd, &readable) < 0) {
		ret = set_error(errno,
				"rdmanic_lane_open: cannot set up the lane's epoll descriptor: %m");
		roce_lane_close(&lane->base);
	}
	return ret;
}

static int roce_lane_open_peers(struct roce_lane *lane)
{
	int ret = peer_table_init(lane);

	if (ret < 0 || !(lane->peers.features & PEER_FEATURE_PACKING))
		return ret;
	lane->unpacker = unpacker_create(lane->base.counters, lane->peers.hash_seed);
	return lane->unpacker ? 0 : set_error_no_memory("a lane's reassembly buffers");
}

static int roce_lane_open(struct rdmanic_lane *base, const struct transport_config *config)
{
	struct roce_lane *lane = to_roce_lane(base);
	int ret;

	lane->shm = config->shm;
	lane->port = config->port;
	lane->drop_probability = config->drop_probability;
	lane->path_mtu = port_get_path_mtu(lane->port);
	lane->port_quantum =
		(budget_t)(PORT_QUANTUM_BYTES / (lane->path_mtu + TRANSPORT_HEADERS_MAX) *
			   (lane->path_mtu + PACKET_COST));
	lane->port_path = (struct roce_path){ .kind = ROCE_PATH_PORT, .tailroom = ICRC_LEN };
	cwnd_init(&lane->default_lossy_state.cwnd, CWND_LOSSLESS, 0);
	lane->sleep_fd = -1;
	/* The slot's previous owner may have been killed. */
	memset(lane->shm->self->shared_acks, 0, sizeof(lane->shm->self->shared_acks));
	list_init(&lane->delivery_list);
	list_init(&lane->delayed_ack_list);
	list_init(&lane->local_keepalive_qps);
	list_init(&lane->remote_keepalive_qps);
	list_init(&lane->datagram_qps);
	list_init(&lane->groups);
	list_init(&lane->address_handles);
	list_init(&lane->retired_handles);
	timer_init(&lane->delayed_ack_timer, roce_lane_handle_delayed_ack_timer);
	timer_init(&lane->periodic_timer, roce_lane_run_periodic);
	timer_start(&base->timers, &lane->periodic_timer, base->now_ns + PERIODIC_INTERVAL_NS);
	ret = lane->port->kind == PORT_ABSENT ? 0 : roce_lane_open_port(lane);
	if (ret < 0)
		return ret;
	ret = hash_table_init(&lane->group_table);
	if (ret == 0)
		ret = roce_lane_open_peers(lane);
	if (ret == 0)
		ret = recovery_pools_create(lane);
	if (ret < 0)
		roce_lane_close(base);
	return ret;
}

#define CAP_BIT(id, name, bit, description) | BIT(bit)

static uint32_t roce_qp_get_first_unsent(struct rdmanic_qp *qp)
{
	return qp->type == RDMANIC_QP_UD ? qp->sq.head : to_roce_qp(qp)->req.wqe_index;
}

const struct transport_ops roce_transport = {
	.name = "RoCEv2",
	.lane_size = sizeof(struct roce_lane),
	.qp_size = sizeof(struct roce_qp),
	.verbs_caps = 0 RDMANIC_VERBS_CAPS(CAP_BIT),
	.driver_caps = 0 RDMANIC_DRIVER_CAPS(CAP_BIT),
	.read_multi_sge = true,
	.lane_open = roce_lane_open,
	.lane_close = roce_lane_close,
	.receive = ingress_poll,
	.transmit = roce_lane_transmit,
	.arm = roce_lane_arm,
	.qp_init = roce_qp_init,
	.get_first_unsent = roce_qp_get_first_unsent,
	.qp_prepare = roce_qp_prepare,
	.qp_stop = roce_qp_stop,
	.qp_reset = roce_qp_reset,
};
