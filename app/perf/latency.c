/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --mode lat. The response to a SEND or WRITE is the listener's echo, with the same operation. The
 * response to a READ or atomic is its own completion.
 */
#include <string.h>

#include "endpoint.h"
#include "schedule.h"

/* A UC or UD message with no response after this time counts as lost. */
constexpr uint64_t LOSS_TIMEOUT_NS = 100 * NS_PER_MS;

struct rx_completion {
	uint64_t message;
	struct rdmanic_wc wc; /* valid if the message consumed a receive */
};

static inline uint64_t wrap_index(uint64_t number, uint64_t count)
{
	return count == 1 ? 0 : number % count;
}

static int latency_retry_post(struct test_endpoint *endpoint, struct test_qp *test_qp)
{
	int ret = 0;

	while (ret == 0 && !rdmanic_send_burst(test_qp->qp, endpoint->wrs, 1))
		ret = worker_poll(endpoint->worker);
	return ret;
}

static inline int latency_post_message(struct test_endpoint *endpoint, uint64_t message)
{
	struct test_qp *test_qp = &endpoint->qps[wrap_index(message, endpoint->config.qp_count)];
	uint64_t slot = wrap_index(message, endpoint->slot_count);
	struct rdmanic_wr *wr = endpoint->wrs;

	endpoint_set_wr_address(endpoint, wr, test_qp, message, slot);
	wr->id = message;
	wr->flags &= ~RDMANIC_WR_SIGNALED;
	if (++test_qp->outstanding_count == endpoint->config.signal_interval) {
		wr->flags |= RDMANIC_WR_SIGNALED;
		test_qp->outstanding_count = 0;
	}
	if (unlikely(test_config_writes_payload(&endpoint->config)))
		endpoint_write_payload(endpoint, message);
	if (endpoint->echoed && !endpoint->uses_receives)
		endpoint->source
			.memory[endpoint_get_offset(endpoint, slot) + endpoint->config.size - 1] =
			endpoint_get_tag(endpoint, message);
	if (unlikely(!rdmanic_send_burst(test_qp->qp, wr, 1)))
		return latency_retry_post(endpoint, test_qp);
	return 0;
}

static inline bool latency_write_has_arrived(const struct test_endpoint *endpoint, uint64_t message)
{
	uint64_t last_offset =
		endpoint_get_offset(endpoint, wrap_index(message, endpoint->slot_count)) +
		endpoint->config.size - 1;

	return load_acquire(&endpoint->sink.memory[last_offset]) ==
	       endpoint_get_tag(endpoint, message);
}

/*
 * Returns 1 if a message arrived, 0 if none did, or a negative errno. An echoed RC WRITE has no
 * completion, so only the slot of `expected_message` is polled.
 */
static inline int latency_dequeue_completion(struct test_endpoint *endpoint,
					     uint64_t expected_message,
					     struct rx_completion *completion)
{
	struct rdmanic_wc *wc = &completion->wc;

	if (endpoint->echoed && !endpoint->uses_receives &&
	    latency_write_has_arrived(endpoint, expected_message)) {
		completion->message = expected_message;
		return 1;
	}
	while (rdmanic_cq_burst(endpoint->cq, wc, 1)) {
		if (unlikely(wc->status))
			return endpoint_set_wc_error(endpoint, wc);
		if (!endpoint->echoed || wc->op >= RDMANIC_OP_RECV) {
			completion->message = endpoint->echoed
						      ? endpoint_get_message_number(endpoint, wc)
						      : wc->id;
			return 1;
		}
	}
	return 0;
}

/* As latency_dequeue_completion(). Reading the payload is part of the measured latency. */
static inline int latency_poll_completion(struct test_endpoint *endpoint, uint64_t expected_message,
					  struct rx_completion *completion)
{
	int ret = latency_dequeue_completion(endpoint, expected_message, completion);

	if (ret > 0 && unlikely(test_config_reads_payload(&endpoint->config)))
		endpoint_read_payload(endpoint,
				      endpoint->uses_receives && endpoint->op == RDMANIC_OP_SEND
					      ? completion->wc.id
					      : completion->message);
	return ret;
}

/*
 * Verifies the data and reposts the receive. The listener and the closed loop call this after they
 * have sent the next message, which keeps it off the critical path.
 */
static inline int latency_process_completion(struct test_endpoint *endpoint,
					     const struct rx_completion *completion,
					     bool is_expected)
{
	int ret = 0;

	if (!endpoint->uses_receives)
		return 0;
	if (unlikely(endpoint->config.verify) && is_expected)
		ret = verify_check_receive(endpoint, &completion->wc, completion->message);
	return ret < 0 ? ret : endpoint_repost_receives(endpoint, &completion->wc, 1);
}

int latency_poll_server(struct test_endpoint *endpoint)
{
	struct rx_completion completion;
	int ret = worker_poll(endpoint->worker);

	while (likely(ret == 0) &&
	       (ret = latency_poll_completion(endpoint, endpoint->next_message, &completion)) > 0) {
		endpoint->next_message++;
		ret = latency_post_message(endpoint, completion.message);
		rdmanic_lane_flush(endpoint->worker->lane);
		if (likely(ret == 0))
			ret = latency_process_completion(endpoint, &completion, true);
	}
	return ret;
}

static inline int latency_send_request(struct test_endpoint *endpoint)
{
	int ret = latency_post_message(endpoint, endpoint->next_message++);

	rdmanic_lane_flush(endpoint->worker->lane);
	return ret;
}

/* Returns 1 when the response to the last message arrives, 0 if it is lost, or a negative errno. */
static inline int latency_wait_for_response(struct test_endpoint *endpoint, uint64_t post_ns,
					    struct rx_completion *completion)
{
	for (;;) {
		int ret = worker_poll(endpoint->worker);

		if (likely(ret == 0))
			ret = latency_poll_completion(endpoint, endpoint->next_message - 1,
						      completion);
		if (ret > 0 && unlikely(completion->message != endpoint->next_message - 1))
			ret = latency_process_completion(endpoint, completion,
							 false); /* it was counted as lost */
		if (ret ||
		    (!endpoint->reliable && endpoint->worker->now_ns > post_ns + LOSS_TIMEOUT_NS))
			return ret;
	}
}

/*
 * A sample is the interval between two consecutive posts, so that the clock is read while a message
 * is in flight.
 */
int latency_run_closed_loop(struct test_endpoint *endpoint, uint64_t limit)
{
	struct worker *worker = endpoint->worker;
	const uint64_t first = endpoint->next_message;
	uint64_t post_ns = clock_get_ns();
	int ret = latency_send_request(endpoint);
	struct rx_completion completion = {};
	bool continues = true;

	while (likely(ret == 0) && continues) {
		int response_count = latency_wait_for_response(endpoint, post_ns, &completion);
		uint64_t now_ns;

		if (unlikely(response_count < 0))
			return response_count;
		continues = endpoint->next_message < limit && !worker_deadline_passed(worker);
		if (likely(continues))
			ret = latency_send_request(endpoint);
		now_ns = clock_get_ns();
		if (unlikely(!response_count)) {
			worker->stats.lost_count++;
		} else if (likely(ret == 0)) {
			/*
			 * The last interval includes no post, so it would be too short. Record it
			 * only if it is the only sample.
			 */
			if (likely(continues) || endpoint->next_message == first + 1)
				histogram_add(&worker->stats.latency,
					      (now_ns - post_ns) >> endpoint->echoed, 1);
			worker_add_progress(worker, 1);
			ret = latency_process_completion(endpoint, &completion, true);
		}
		post_ns = now_ns;
	}
	return ret;
}

static void latency_retire_message(struct test_endpoint *endpoint, struct schedule *schedule,
				   uint64_t message)
{
	endpoint->post_times_ns[message % endpoint->config.depth] = 0;
	while (schedule->oldest_outstanding < endpoint->next_message &&
	       !endpoint->post_times_ns[schedule->oldest_outstanding % endpoint->config.depth])
		schedule->oldest_outstanding++;
}

static void latency_expire_oldest(struct test_endpoint *endpoint, struct schedule *schedule,
				  uint64_t now_ns)
{
	if (schedule->oldest_outstanding < endpoint->next_message &&
	    now_ns >
		    endpoint->post_times_ns[schedule->oldest_outstanding % endpoint->config.depth] +
			    LOSS_TIMEOUT_NS) {
		endpoint->worker->stats.lost_count++;
		latency_retire_message(endpoint, schedule, schedule->oldest_outstanding);
	}
}

static int latency_poll_responses(struct test_endpoint *endpoint, struct schedule *schedule)
{
	struct worker *worker = endpoint->worker;
	struct rx_completion completion;
	uint64_t now_ns = 0;
	int ret = 0;

	while (ret == 0 && (ret = latency_poll_completion(endpoint, schedule->oldest_outstanding,
							  &completion)) > 0) {
		bool is_expected = completion.message >= schedule->oldest_outstanding &&
				   completion.message < endpoint->next_message;

		if (is_expected) {
			now_ns = now_ns ? now_ns : clock_get_ns();
			histogram_add(
				&worker->stats.latency,
				now_ns - schedule_get_send_time_ns(schedule, completion.message),
				1);
			worker_add_progress(worker, 1);
			latency_retire_message(endpoint, schedule, completion.message);
		}
		ret = latency_process_completion(endpoint, &completion, is_expected);
	}
	return ret;
}

int latency_run_open_loop(struct test_endpoint *endpoint, uint64_t limit)
{
	struct schedule schedule = schedule_start(endpoint->next_message, endpoint->config.rate);
	struct worker *worker = endpoint->worker;
	uint64_t stop_ns = TIMEOUT_INFINITE;
	int ret = 0;

	while (ret == 0 && schedule.oldest_outstanding < limit) {
		uint64_t now_ns = clock_get_ns();

		while (ret == 0 && endpoint->next_message < limit &&
		       schedule_get_send_time_ns(&schedule, endpoint->next_message) <= now_ns &&
		       endpoint->next_message - schedule.oldest_outstanding <
			       endpoint->config.depth) {
			endpoint->post_times_ns[endpoint->next_message % endpoint->config.depth] =
				now_ns;
			ret = latency_post_message(endpoint, endpoint->next_message++);
		}
		worker->next_send_ns = schedule_get_send_time_ns(&schedule, endpoint->next_message);
		if (ret == 0)
			ret = worker_poll(worker);
		if (ret == 0)
			ret = latency_poll_responses(endpoint, &schedule);
		if (!endpoint->reliable)
			latency_expire_oldest(endpoint, &schedule, now_ns);
		if (now_ns >= worker->deadline_ns && stop_ns == TIMEOUT_INFINITE) {
			stop_ns = now_ns;
			limit = endpoint->next_message;
		}
	}
	worker->next_send_ns = 0;
	if (stop_ns != TIMEOUT_INFINITE)
		schedule_record_backlog(&worker->stats, &schedule, endpoint->next_message, stop_ns);
	worker->now_ns = clock_get_ns();
	return ret;
}
