/* SPDX-License-Identifier: BSD-3-Clause */
/* A lane's poll loop, and how it sleeps and is woken. */
#include <sched.h>
#include <sys/eventfd.h>

#include "nvmet_internal.h"

constexpr uint64_t TIMEOUT_CHECK_INTERVAL_NS = 250 * NS_PER_MS;
constexpr uint64_t WRITE_DRAIN_POLL_NS = NS_PER_MS;
constexpr uint64_t LOCK_RETRY_NS = 50 * NS_PER_US;
constexpr uint64_t YIELD_AFTER_NS = 5 * NS_PER_US;
constexpr uint64_t SLEEP_AFTER_NS = 50 * NS_PER_US;

static void nvmet_lane_wake(struct rdmanic_nvmet_lane *lane, struct nvmet_request *completed)
{
	pthread_mutex_lock(&lane->wake_lock);
	if (completed) {
		completed->next_completed = lane->completed_requests;
		lane->completed_requests = completed;
	}
	if (!lane->is_wake_pending)
		eventfd_write(lane->wake_fd, 1);
	store_relaxed(&lane->is_wake_pending, true);
	pthread_mutex_unlock(&lane->wake_lock);
}

void nvmet_lane_request_check(struct rdmanic_nvmet_lane *lane)
{
	store_release(&lane->next_check_ns, 0); /* after the stores that the check reads */
	nvmet_lane_wake(lane, nullptr);
}

void rdmanic_nvmet_io_done(struct rdmanic_nvmet_io *io, int result)
{
	struct nvmet_request *request = container_of(io, struct nvmet_request, io);

	request->io_result = result;
	nvmet_lane_wake(request->qpair->lane, request);
}

static uint32_t nvmet_lane_handle_wakeup(struct rdmanic_nvmet_lane *lane)
{
	struct nvmet_request *completed;
	eventfd_t wake_count;

	pthread_mutex_lock(&lane->wake_lock);
	completed = lane->completed_requests;
	lane->completed_requests = nullptr;
	store_relaxed(&lane->is_wake_pending, false);
	eventfd_read(lane->wake_fd, &wake_count);
	pthread_mutex_unlock(&lane->wake_lock);
	while (completed) {
		struct nvmet_request *request = completed;

		completed = request->next_completed;
		backend_complete_io(request, request->io_result);
	}
	return 1;
}

void nvmet_lane_disconnect_all(struct rdmanic_nvmet_lane *lane, const char *reason)
{
	list_for_each(node, &lane->qpairs)
		qpair_disconnect(list_entry(node, struct nvmet_qpair, node), reason);
}

static const char *qpair_get_close_reason(const struct nvmet_qpair *qpair)
{
	struct rdmanic_conn_info info = { 0 };

	if (qpair->conn)
		rdmanic_conn_info(qpair->conn, &info);
	return info.error ? info.message : "the host closed the connection";
}

static void nvmet_lane_handle_event(struct rdmanic_nvmet_lane *lane,
				    const struct rdmanic_event *event)
{
	switch (event->type) {
	case RDMANIC_EVENT_CONNECT_REQUEST:
		qpair_accept(lane, event->conn);
		break;
	case RDMANIC_EVENT_REJECTED:
	case RDMANIC_EVENT_UNREACHABLE:
	case RDMANIC_EVENT_CONNECT_ERROR:
	case RDMANIC_EVENT_DISCONNECTED:
	case RDMANIC_EVENT_LAST_WQE_REACHED:
		qpair_disconnect(event->context, qpair_get_close_reason(event->context));
		break;
	case RDMANIC_EVENT_QP_REQUEST_ERROR:
	case RDMANIC_EVENT_QP_ACCESS_ERROR:
	case RDMANIC_EVENT_QP_FATAL:
		qpair_disconnect(event->context, "the QP had a request, access or fatal error");
		break;
	case RDMANIC_EVENT_DEVICE_REMOVED:
		lane->is_device_removed = true;
		nvmet_lane_disconnect_all(lane, "the device was removed");
		break;
	default:
		break;
	}
}

static uint32_t nvmet_lane_poll_events(struct rdmanic_nvmet_lane *lane)
{
	struct rdmanic_event event;
	uint32_t count = 0;

	/* One at a time, since handling an event may destroy the object that the next refers to. */
	for (; rdmanic_event_burst(lane->lane, &event, 1); count++)
		nvmet_lane_handle_event(lane, &event);
	return count;
}

static ALWAYS_INLINE void qpair_handle_completion(struct nvmet_qpair *qpair,
						  const struct rdmanic_wc *wc)
{
	if (unlikely(qpair->is_disconnected))
		return;
	if (unlikely(wc->status))
		qpair_disconnect(qpair, wc->status == RDMANIC_WC_FLUSHED
						? qpair_get_close_reason(qpair)
						: rdmanic_wc_status_text(wc->status));
	else if (wc->op >= RDMANIC_OP_RECV)
		request_start(qpair, (const uint8_t *)(uintptr_t)wc->id,
			      wc->op == RDMANIC_OP_RECV ? wc->length : 0);
	else if (wc->id)
		request_handle_transfer_done((struct nvmet_request *)(uintptr_t)wc->id);
}

/* Drains the CQ, and returns the number of completions. */
static uint32_t nvmet_lane_poll_cq(struct rdmanic_nvmet_lane *lane)
{
	struct rdmanic_recv_wr receives[COMPLETION_BURST];
	struct rdmanic_wc wcs[COMPLETION_BURST];
	uint32_t total = 0;
	uint16_t count;

	while ((count = rdmanic_cq_burst(lane->cq, wcs, COMPLETION_BURST))) {
		uint16_t srq_wr_count = 0;

		for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++) {
			struct nvmet_qpair *qpair = wc->qp_context;

			qpair_handle_completion(qpair, wc);
			if (wc->op < RDMANIC_OP_RECV)
				continue;
			if (lane->srq) {
				capsule_prepare_recv(&receives[srq_wr_count++], &lane->capsules,
						     wc->id);
			} else if (!qpair->is_disconnected) {
				capsule_prepare_recv(receives, &qpair->capsules, wc->id);
				rdmanic_recv_burst(rdmanic_qp_rq(qpair->qp), receives, 1);
			}
		}
		if (lane->read_batch_count)
			request_execute_read_batch(lane);
		if (srq_wr_count)
			rdmanic_recv_burst(lane->srq, receives, srq_wr_count);
		total += count;
	}
	return total;
}

static void nvmet_lane_check_timeouts(struct rdmanic_nvmet_lane *lane)
{
	/*
	 * An exchange, not a store: it acquires the stores that another lane made before
	 * nvmet_lane_request_check().
	 */
	__atomic_exchange_n(&lane->next_check_ns, lane->now_ns + TIMEOUT_CHECK_INTERVAL_NS,
			    __ATOMIC_SEQ_CST);
	list_for_each(node, &lane->qpairs)
		qpair_check_timeouts(list_entry(node, struct nvmet_qpair, node));
}

uint32_t rdmanic_nvmet_lane_poll(struct rdmanic_nvmet_lane *lane)
{
	/* A command's ACK leaves with its response, in the flush that ends this poll. */
	uint32_t transport_work = rdmanic_lane_receive(lane->lane);
	uint32_t target_work;

	/* The timeouts are seconds long, so the cheaper coarse clock is precise enough. */
	lane->now_ns = clock_read_ns(CLOCK_MONOTONIC_COARSE);
	list_for_each(node, &lane->reading_qpairs)
		range_retire_reads(list_entry(node, struct nvmet_qpair, reading_node));
	target_work = nvmet_lane_poll_cq(lane);
	target_work += nvmet_lane_poll_events(lane);
	if (unlikely(load_relaxed(&lane->is_wake_pending)))
		target_work += nvmet_lane_handle_wakeup(lane);
	if (unlikely(lane->now_ns >= load_relaxed(&lane->next_check_ns)))
		nvmet_lane_check_timeouts(lane);
	if (lane->uring.inflight_count)
		target_work += uring_poll(&lane->uring);
	if (unlikely(!list_empty(&lane->disconnected_qpairs))) {
		target_work += nvmet_lane_poll_cq(lane);
		list_for_each(node, &lane->disconnected_qpairs)
			qpair_try_destroy(list_entry(node, struct nvmet_qpair, node));
	}
	list_for_each(node, &lane->stalled_qpairs)
		target_work +=
			request_resume_waiters(list_entry(node, struct nvmet_qpair, stalled_node));
	if (unlikely(!list_empty(&lane->lock_waiters)))
		target_work += request_retry_locks(lane);
	return transport_work + target_work + rdmanic_lane_flush(lane->lane);
}

uint64_t rdmanic_nvmet_lane_arm(struct rdmanic_nvmet_lane *lane,
				struct pollfd fds[RDMANIC_NVMET_FDS])
{
	uint64_t timeout_ns;

	fds[0] = (struct pollfd){ .events = POLLIN };
	fds[1] = (struct pollfd){ lane->wake_fd, POLLIN, 0 };
	fds[2] = (struct pollfd){ lane->uring.is_open ? lane->uring.ring.ring_fd : -1, POLLIN, 0 };
	rdmanic_lane_arm(lane->lane, &fds[0].fd, &timeout_ns);
	/*
	 * The lane that releases a range lock or completes a write does not wake the waiters, so
	 * they poll.
	 */
	if (!list_empty(&lane->lock_waiters))
		return MIN(timeout_ns, LOCK_RETRY_NS);
	list_for_each(node, &lane->stalled_qpairs) {
		const struct nvmet_qpair *qpair =
			list_entry(node, struct nvmet_qpair, stalled_node);

		if (!list_empty(&qpair->wait_lists[WAIT_TO_MODIFY]) ||
		    !list_empty(&qpair->wait_lists[WAIT_TO_SHUT_DOWN]))
			return MIN(timeout_ns, WRITE_DRAIN_POLL_NS);
	}
	return lane->qpair_count ? MIN(timeout_ns, TIMEOUT_CHECK_INTERVAL_NS) : timeout_ns;
}

void nvmet_lane_sleep(struct rdmanic_nvmet_lane *lane)
{
	struct pollfd fds[RDMANIC_NVMET_FDS];
	uint64_t timeout_ns = rdmanic_nvmet_lane_arm(lane, fds);
	struct timespec timeout = timespec_from_ns(timeout_ns);

	if (timeout_ns)
		ppoll(fds, RDMANIC_NVMET_FDS, &timeout, nullptr);
}

int rdmanic_nvmet_lane_run(struct rdmanic_nvmet_lane *lane)
{
	uint64_t idle_since_ns = 0;

	while (!load_acquire(&lane->target->stopping) && !lane->is_device_removed) {
		uint64_t now_ns;

		if (rdmanic_nvmet_lane_poll(lane)) {
			idle_since_ns = 0;
			continue;
		}
		now_ns = clock_get_ns();
		if (!idle_since_ns)
			idle_since_ns = now_ns;
		else if (now_ns - idle_since_ns > SLEEP_AFTER_NS)
			nvmet_lane_sleep(lane);
		else if (now_ns - idle_since_ns > YIELD_AFTER_NS)
			/* The host or an io_uring worker may need this core. */
			sched_yield();
	}
	return lane->is_device_removed
		       ? set_error(ENODEV, "rdmanic_nvmet_lane_run: the device %s was removed",
				   rdmanic_dev_info(lane->target->dev)->name)
		       : 0;
}

void rdmanic_nvmet_stop(struct rdmanic_nvmet *target)
{
	store_release(&target->stopping, true);
	pthread_mutex_lock(&target->lock);
	list_for_each(node, &target->lanes)
		nvmet_lane_request_check(list_entry(node, struct rdmanic_nvmet_lane, node));
	pthread_mutex_unlock(&target->lock);
}
