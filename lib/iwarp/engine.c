/* SPDX-License-Identifier: BSD-3-Clause */
/* The iWARP lane: open and close, polling of its streams, and arming before a sleep. */
#include "error.h"
#include "rdmap_stream.h"
#include "recv.h"

/* For this long after `last_one_sided_ns`, stream events also wake a one-sided arm. */
constexpr uint64_t ONE_SIDED_WAKE_PERIOD_NS = 100 * NS_PER_MS;
/* Another thread may post a receive while this one sleeps, and posting causes no wake-up. */
constexpr uint64_t STALLED_SLEEP_NS = NS_PER_MS;
constexpr int STREAMS_PER_POLL = 64;

struct stream_set *iwarp_get_stream_set(const struct rdmanic_lane *lane)
{
	return ((const struct iwarp_lane *)lane)->streams;
}

/* Each stream costs a system call, so a poll serves at most STREAMS_PER_POLL, round-robin. */
static void iwarp_lane_poll_acks(struct iwarp_lane *lane)
{
	const struct list *last = lane->unacked.prev;
	struct list *node = nullptr;

	for (int i = 0; i < STREAMS_PER_POLL && node != last && !list_empty(&lane->unacked); i++) {
		node = lane->unacked.next;
		list_remove(node);
		list_append(&lane->unacked, node);
		rdmap_poll_ack(list_entry(node, struct rdmap_stream, unacked_node));
	}
}

/* A TCP ACK makes no descriptor readable, so a lane that waits for one sleeps with a timeout. */
static uint64_t iwarp_lane_get_ack_timeout_ns(struct iwarp_lane *lane)
{
	uint64_t timeout_ns = TIMEOUT_INFINITE;

	list_for_each(node, &lane->unacked) {
		const struct rdmap_stream *rdmap =
			list_entry(node, struct rdmap_stream, unacked_node);

		/* Another thread may already sleep on the lane with a longer timeout. */
		if (lane->unacked_added) {
			lane->unacked_added = false;
			return 0;
		}
		timeout_ns = RTE_MIN(timeout_ns, rdmap_get_ack_poll_timeout_ns(rdmap));
	}
	return timeout_ns;
}

static uint32_t iwarp_lane_receive(struct rdmanic_lane *base)
{
	struct iwarp_lane *lane = to_iwarp_lane(base);
	bool had_events = !list_empty(&base->events);

	lane->work_count = 0;
	list_for_each(node, &lane->flushed) {
		list_remove(node);
		qp_schedule(list_entry(node, struct rdmap_stream, flushed_node)->qp);
	}
	list_for_each(node, &lane->stalled) {
		struct rdmap_stream *rdmap = list_entry(node, struct rdmap_stream, node);

		if (recv_get_current_wqe(rdmap->qp))
			rdmap_resume_receive(rdmap);
	}
	lane->streams->ops->poll(lane->streams);
	iwarp_lane_poll_acks(lane);
	lane->polling = !list_empty(&base->ready);
	/* A new connection event also counts as work. */
	return lane->work_count + (!had_events && !list_empty(&base->events));
}

/* Sends one batch for each ready QP. A QP with more to send is rescheduled at the tail. */
static uint32_t iwarp_lane_transmit(struct rdmanic_lane *base)
{
	const struct list *last = base->ready.prev;
	struct iwarp_lane *lane = to_iwarp_lane(base);
	struct list *node = nullptr;

	lane->work_count = 0;
	for (int i = 0; i < STREAMS_PER_POLL && node != last && !list_empty(&base->ready); i++) {
		struct rdmap_stream *rdmap;

		node = base->ready.next;
		list_remove(node);
		rdmap = to_iwarp_qp(list_entry(node, struct rdmanic_qp, ready_node))->rdmap;
		if (rdmap)
			rdmap_transmit(rdmap);
	}
	lane->polling = false;
	return lane->work_count;
}

static uint64_t iwarp_lane_arm(struct rdmanic_lane *base, bool one_sided, int *fd)
{
	struct iwarp_lane *lane = to_iwarp_lane(base);
	bool wake =
		!one_sided || (lane->last_one_sided_ns &&
			       base->now_ns - lane->last_one_sided_ns < ONE_SIDED_WAKE_PERIOD_NS);
	uint64_t sleep_ns = lane->streams->ops->arm(lane->streams, wake);

	*fd = lane->streams->fd;
	if (!one_sided)
		sleep_ns = RTE_MIN(sleep_ns, iwarp_lane_get_ack_timeout_ns(lane));
	list_for_each(node, &lane->stalled) {
		if (recv_get_current_wqe(list_entry(node, struct rdmap_stream, node)->qp))
			return 0;
		sleep_ns = RTE_MIN(sleep_ns, STALLED_SLEEP_NS);
	}
	return list_empty(&base->ready) && list_empty(&lane->flushed) ? sleep_ns : 0;
}

static int iwarp_lane_open(struct rdmanic_lane *base, const struct transport_config *config)
{
	struct stream_port *port = (struct stream_port *)config->port;
	struct iwarp_lane *lane = to_iwarp_lane(base);

	lane->port = config->port;
	list_init(&lane->stalled);
	list_init(&lane->flushed);
	list_init(&lane->unacked);
	list_init(&lane->closing);
	return port->set_open(port, &lane->streams);
}

static void iwarp_lane_close(struct rdmanic_lane *base)
{
	struct iwarp_lane *lane = to_iwarp_lane(base);

	list_for_each(node, &lane->closing)
		rdmap_free(list_entry(node, struct rdmap_stream, node));
	lane->streams->ops->close(lane->streams);
}

static void iwarp_qp_clear_close_reason(struct rdmanic_qp *qp)
{
	to_iwarp_qp(qp)->close_reason = (struct iwarp_close_reason){ 0 };
}

static int iwarp_qp_prepare(struct rdmanic_qp *qp, const struct rdmanic_qp_attr *attr,
			    uint32_t mask)
{
	if (mask & RDMANIC_QP_ATTR_STATE && attr->state == RDMANIC_QP_RTR)
		return set_error(
			EINVAL,
			"rdmanic_qp_modify: state RTR is not supported on iWARP device %s; "
			"rdmanic_connect() or rdmanic_accept() moves a QP from INIT to RTS",
			to_iwarp_lane(qp->lane)->port->name);
	return 0;
}

#define VERBS_CAP(id) BIT(RDMANIC_VERBS_CAP_##id)

static uint32_t iwarp_qp_get_first_unsent(struct rdmanic_qp *qp)
{
	const struct rdmap_stream *rdmap = to_iwarp_qp(qp)->rdmap;

	return rdmap ? rdmap->wqe_index : qp->sq.head;
}

const struct transport_ops iwarp_transport = {
	.name = "iWARP",
	.lane_size = sizeof(struct iwarp_lane),
	.qp_size = sizeof(struct iwarp_qp),
	.verbs_caps = VERBS_CAP(CURRENT_QP_STATE) | VERBS_CAP(PORT_ACTIVE_EVENT) |
		      VERBS_CAP(SYS_IMAGE_GUID) | VERBS_CAP(MEM_WINDOW) |
		      VERBS_CAP(MEM_EXTENSIONS) | VERBS_CAP(MEM_WINDOW_2B),
	.driver_caps = MEMORY_DRIVER_CAPS | BIT(RDMANIC_DRIVER_CAP_ATOMICS) |
		       BIT(RDMANIC_DRIVER_CAP_IMMEDIATES),
	.lane_open = iwarp_lane_open,
	.lane_close = iwarp_lane_close,
	.receive = iwarp_lane_receive,
	.transmit = iwarp_lane_transmit,
	.arm = iwarp_lane_arm,
	.qp_init = iwarp_qp_clear_close_reason,
	.get_first_unsent = iwarp_qp_get_first_unsent,
	.qp_prepare = iwarp_qp_prepare,
	.qp_stop = rdmap_stop,
	.qp_reset = iwarp_qp_clear_close_reason,
};
