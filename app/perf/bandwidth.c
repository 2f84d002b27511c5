/* SPDX-License-Identifier: BSD-3-Clause */
/* --mode bw: keeps `config.depth` messages in flight. */
#include "clock.h"
#include "endpoint.h"

/* Reading the clock for every request would lower the rate, so one quantum is timed per tick. */
struct latency_sample {
	const struct test_qp *test_qp; /* nullptr if no timed quantum is in flight */
	uint64_t outstanding_count;
	uint64_t posted_ns;
	uint64_t tick_ns;
};

static void bandwidth_set_wr_addresses(struct test_endpoint *endpoint,
				       const struct test_qp *test_qp)
{
	uint64_t slot = endpoint->next_message % endpoint->slot_count;

	for (uint32_t i = 0; i < endpoint->quantum; i++) {
		endpoint_set_wr_address(endpoint, &endpoint->wrs[i], test_qp,
					endpoint->next_message + i, slot);
		if (++slot == endpoint->slot_count)
			slot = 0;
	}
}

static int bandwidth_post_quantum(struct test_endpoint *endpoint, struct test_qp *test_qp)
{
	if (endpoint->slot_count > 1 || endpoint->config.verify ||
	    (endpoint->ah && endpoint->config.qp_count > 1))
		bandwidth_set_wr_addresses(endpoint, test_qp);
	if (unlikely(test_config_writes_payload(&endpoint->config)))
		for (uint32_t i = 0; i < endpoint->quantum; i++)
			endpoint_write_payload(endpoint, endpoint->next_message + i);
	for (uint32_t done = 0; done < endpoint->quantum; done += endpoint->config.burst) {
		uint16_t count =
			RTE_MIN(endpoint->config.burst, (uint64_t)endpoint->quantum - done);

		if (unlikely(rdmanic_send_burst(test_qp->qp, endpoint->wrs + done, count) < count))
			return set_error(ENOBUFS,
					 "rdmanic_send_burst: the send queue of depth %u is full "
					 "with %u requests outstanding",
					 endpoint->send_depth, test_qp->outstanding_count + done);
	}
	test_qp->outstanding_count += endpoint->quantum;
	endpoint->next_message += endpoint->quantum;
	return 0;
}

/* Returns the number of messages that completed, or a negative errno. */
static int bandwidth_poll_completions(struct test_endpoint *endpoint, struct latency_sample *sample)
{
	struct rdmanic_wc wcs[COMPLETION_BURST];
	uint16_t count = rdmanic_cq_burst(endpoint->cq, wcs, COMPLETION_BURST);
	int message_count = 0;

	for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++) {
		struct test_qp *test_qp = wc->qp_context;

		if (unlikely(wc->status))
			return endpoint_set_wc_error(endpoint, wc);
		test_qp->outstanding_count -= wc->id;
		message_count += (int)wc->id;
		if (likely(test_qp != sample->test_qp))
			continue;
		sample->outstanding_count -= wc->id;
		if (sample->outstanding_count == 0) {
			histogram_add(&endpoint->worker->stats.latency,
				      clock_get_ns() - sample->posted_ns, 1);
			sample->test_qp = nullptr;
		}
	}
	return message_count;
}

/*
 * On iWARP, the completion of a WRITE only means that TCP has accepted the data. This posts a
 * zero-length READ on each QP used since message `first`, and waits for it: its completion proves
 * that the earlier WRITEs have been placed.
 */
static int bandwidth_flush_writes(struct test_endpoint *endpoint, uint64_t first)
{
	struct rdmanic_wr read_wr = endpoint->wrs[endpoint->quantum - 1];
	uint64_t read_count = RTE_MIN((endpoint->next_message - first) / endpoint->quantum,
				      endpoint->config.qp_count);
	struct latency_sample no_sample = {};
	uint64_t posted_count = 0;

	read_wr.op = RDMANIC_OP_READ;
	read_wr.flags = RDMANIC_WR_SIGNALED;
	read_wr.sge.length = 0;
	read_wr.id = 1;
	for (uint64_t done = 0; done < read_count;) {
		int ret;

		if (posted_count < read_count && posted_count - done < endpoint->config.depth) {
			struct test_qp *test_qp =
				&endpoint->qps[(first / endpoint->quantum + posted_count++) %
					       endpoint->config.qp_count];

			test_qp->outstanding_count += rdmanic_send_burst(test_qp->qp, &read_wr, 1);
		}
		ret = worker_poll(endpoint->worker);
		if (ret == 0)
			ret = bandwidth_poll_completions(endpoint, &no_sample);
		if (ret < 0)
			return ret;
		done += ret;
	}
	return 0;
}

static inline bool bandwidth_can_post(const struct test_endpoint *endpoint,
				      const struct test_qp *test_qp, uint64_t completed_count)
{
	uint64_t limit = endpoint->next_message + endpoint->quantum;

	return limit - completed_count <= endpoint->config.depth &&
	       test_qp->outstanding_count + endpoint->quantum <= endpoint->send_depth;
}

int bandwidth_run_client(struct test_endpoint *endpoint, uint64_t limit)
{
	struct test_qp *test_qp = &endpoint->qps[endpoint->next_message / endpoint->quantum %
						 endpoint->config.qp_count];
	struct worker *worker = endpoint->worker;
	const uint64_t first = endpoint->next_message;
	const bool reads_responses =
		endpoint_is_rd_atomic(endpoint) && test_config_reads_payload(&endpoint->config);
	uint64_t completed_count = first;
	struct latency_sample sample = {};
	int ret;

	while (completed_count < limit) {
		while (endpoint->next_message < limit &&
		       bandwidth_can_post(endpoint, test_qp, completed_count)) {
			if (unlikely(sample.tick_ns != worker->now_ns) && !sample.test_qp)
				sample = (struct latency_sample){ test_qp,
								  test_qp->outstanding_count +
									  endpoint->quantum,
								  clock_get_ns(), worker->now_ns };
			ret = bandwidth_post_quantum(endpoint, test_qp);
			if (unlikely(ret < 0))
				return ret;
			if (++test_qp == endpoint->qps + endpoint->config.qp_count)
				test_qp = endpoint->qps;
		}
		ret = worker_poll(worker);
		if (likely(ret == 0))
			ret = bandwidth_poll_completions(endpoint, &sample);
		if (unlikely(ret < 0))
			return ret;
		if (unlikely(reads_responses))
			for (int i = 0; i < ret; i++)
				endpoint_read_payload(endpoint, completed_count + i);
		completed_count += ret;
		worker_add_progress(worker, ret);
		if (unlikely(worker_deadline_passed(worker)))
			limit = endpoint->next_message;
	}
	if (endpoint->op == RDMANIC_OP_WRITE && rdmanic_cap_iw_cm(worker->pool->dev))
		return bandwidth_flush_writes(endpoint, first);
	return 0;
}

static void bandwidth_read_payloads(struct test_endpoint *endpoint, const struct rdmanic_wc *wcs,
				    uint16_t count)
{
	for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++)
		endpoint_read_payload(endpoint,
				      endpoint->op == RDMANIC_OP_SEND
					      ? wc->id
					      : endpoint_get_message_number(endpoint, wc));
}

int bandwidth_poll_server(struct test_endpoint *endpoint)
{
	struct rdmanic_wc wcs[COMPLETION_BURST];
	int ret = worker_poll(endpoint->worker);
	uint16_t count = endpoint->rq ? COMPLETION_BURST : 0;

	while (likely(ret == 0) && count == COMPLETION_BURST) {
		count = rdmanic_cq_burst(endpoint->cq, wcs, COMPLETION_BURST);
		for (const struct rdmanic_wc *wc = wcs; wc < wcs + count; wc++)
			if (unlikely(wc->status))
				return endpoint_set_wc_error(endpoint, wc);
		for (uint16_t i = 0; unlikely(endpoint->config.verify) && ret == 0 && i < count;
		     i++)
			ret = verify_check_receive(endpoint, &wcs[i],
						   endpoint_get_message_number(endpoint, &wcs[i]));
		if (unlikely(test_config_reads_payload(&endpoint->config)))
			bandwidth_read_payloads(endpoint, wcs, count);
		if (count && ret == 0)
			ret = endpoint_repost_receives(endpoint, wcs, count);
	}
	return ret;
}
