/* SPDX-License-Identifier: BSD-3-Clause */
#include "endpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "mr_type.h"
#include "workload.h"

constexpr uint32_t DATAGRAM_QKEY = 0x70657266;
/* UC and UD have no flow control, so their receivers post more receives. */
constexpr uint64_t UNRELIABLE_RECEIVES = 4096;
constexpr uint64_t UNRELIABLE_RECEIVE_BYTES = 16 << 20;
constexpr uint64_t VERIFY_BATCH_MESSAGES = 4096;
constexpr uint64_t VERIFY_BATCH_BYTES = 512 << 10;

static uint64_t round_up_to_multiple(uint64_t value, uint64_t step)
{
	return (value + step - 1) / step * step;
}

static void endpoint_size_queues(struct test_endpoint *endpoint)
{
	const struct test_config *config = &endpoint->config;
	uint64_t depth_per_qp = (config->depth + config->qp_count - 1) / config->qp_count;

	endpoint->quantum = test_config_get_quantum(config);
	if (config->mode == MODE_BW)
		endpoint->send_depth = round_up_to_multiple(depth_per_qp, endpoint->quantum);
	else
		endpoint->send_depth = depth_per_qp + 2 * config->signal_interval;
	endpoint->recv_depth = 2 * config->depth;
	if (!endpoint->reliable) {
		uint64_t min_recv_depth =
			RTE_MIN(UNRELIABLE_RECEIVE_BYTES / config->size, UNRELIABLE_RECEIVES);

		endpoint->recv_depth = RTE_MAX((uint64_t)endpoint->recv_depth, min_recv_depth);
	}
}

static uint32_t endpoint_get_grh_bytes(const struct test_endpoint *endpoint)
{
	return endpoint->config.qp_type == RDMANIC_QP_UD ? RDMANIC_GRH_BYTES : 0;
}

static void endpoint_size_buffers(struct test_endpoint *endpoint)
{
	const struct test_config *config = &endpoint->config;
	uint64_t min_slot_count = 1;

	endpoint->headroom =
		round_up_to_multiple(endpoint_get_grh_bytes(endpoint), RTE_CACHE_LINE_SIZE) +
		config->offset;
	endpoint->stride =
		round_up_to_multiple(endpoint->headroom + config->size, RTE_CACHE_LINE_SIZE);
	endpoint->wire_stride = mr_type_get_wire_bytes(config, endpoint->stride);
	endpoint->wire_size = mr_type_get_wire_bytes(config, config->size);
	if (config->verify) {
		min_slot_count =
			RTE_MIN(VERIFY_BATCH_BYTES / endpoint->stride, VERIFY_BATCH_MESSAGES);
		min_slot_count =
			RTE_MAX(min_slot_count,
				endpoint->uses_receives ? endpoint->recv_depth : config->depth);
	} else if (config->data != DATA_STATIC) {
		/* A slot must not be reused while its message is in flight or unread. */
		min_slot_count = endpoint->uses_receives ? endpoint->recv_depth : config->depth;
	} else if (endpoint->echoed && !endpoint->uses_receives) {
		min_slot_count = config->depth; /* a tag must stay until it is polled */
	}
	endpoint->slot_count = RTE_MAX(round_up_to_multiple(config->working_set, endpoint->stride) /
					       endpoint->stride,
				       min_slot_count);
	if (config->verify)
		endpoint->slot_count =
			round_up_to_multiple(endpoint->slot_count, endpoint->quantum);
}

static bool endpoint_has_source(const struct test_endpoint *endpoint)
{
	return endpoint->echoed || endpoint->is_client != endpoint_is_rd_atomic(endpoint);
}

static bool endpoint_has_sink(const struct test_endpoint *endpoint)
{
	return endpoint->echoed || !endpoint_has_source(endpoint);
}

static int endpoint_check_memory(const struct test_endpoint *endpoint)
{
	uint64_t ram_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * getpagesize();
	uint64_t buffer_bytes = (endpoint_has_source(endpoint) + endpoint_has_sink(endpoint)) *
				endpoint->slot_count * endpoint->stride;
	uint64_t queue_bytes =
		endpoint->config.qp_count * endpoint->send_depth * sizeof(struct rdmanic_wr);
	uint64_t required_bytes = (buffer_bytes + queue_bytes) * endpoint->worker->pool->lane_count;

	/* Use at most 40% of RAM, since the other endpoint may be on this host too. */
	if (required_bytes > ram_bytes / 5 * 2)
		return set_error(ENOMEM,
				 "each endpoint would need %" PRIu64
				 " MiB, more than 40%% of this host's %" PRIu64
				 " MiB; lower --size, --depth or --working-set",
				 required_bytes >> 20, ram_bytes >> 20);
	return 0;
}

static int ud_qp_move_to_rts(struct rdmanic_qp *qp)
{
	struct rdmanic_roce_qp_attr attr = { .qkey = DATAGRAM_QKEY };
	uint32_t mask = RDMANIC_QP_ATTR_STATE | RDMANIC_QP_ATTR_QKEY;
	int ret = 0;

	while (ret == 0 && attr.base.state++ < RDMANIC_QP_RTS)
		ret = rdmanic_roce_qp_modify(qp, &attr, mask);
	return ret;
}

static int endpoint_create_qp(struct test_endpoint *endpoint, struct test_qp *test_qp,
			      bool posts_receives)
{
	const struct test_config *config = &endpoint->config;
	bool active = test_qp < endpoint->qps + config->qp_count;
	struct rdmanic_qp_config qp_config = {
		.type = config->qp_type,
		.pd = endpoint->worker->pool->pd,
		.send_cq = endpoint->cq,
		.recv_cq = endpoint->cq,
		.srq = config->qp_count > 1 ? endpoint->rq : nullptr,
		.send_depth = active && (endpoint->is_client || endpoint->echoed)
				      ? endpoint->send_depth
				      : 1,
		.recv_depth = active && posts_receives && !endpoint->rq ? endpoint->recv_depth : 1,
		.inline_bytes = active && config->use_inline ? config->size : 0,
		.context = test_qp,
	};
	int ret = rdmanic_qp_create(endpoint->worker->lane, &qp_config, &test_qp->qp);

	if (ret == 0 && posts_receives && !endpoint->rq)
		endpoint->rq = rdmanic_qp_rq(test_qp->qp);
	if (ret == 0 && config->qp_type == RDMANIC_QP_UD)
		ret = ud_qp_move_to_rts(test_qp->qp);
	return ret;
}

/*
 * Returns the indexes of `qps` in the order in which to create them, or nullptr. The round-robin
 * follows the indexes, so a shuffle makes it visit QPNs and QP memory in random order.
 */
static uint32_t *endpoint_make_creation_order(const struct test_endpoint *endpoint)
{
	uint32_t *indexes = calloc(endpoint->total_qp_count, sizeof(*indexes));
	uint64_t random_state = endpoint->config.seed;

	for (uint32_t i = 0; indexes && i < endpoint->total_qp_count; i++) {
		bool shuffles =
			endpoint->config.qp_order == ORDER_RANDOM && i < endpoint->config.qp_count;
		uint32_t other = shuffles ? random_next(&random_state) % (i + 1) : i;

		indexes[i] = indexes[other];
		indexes[other] = i;
	}
	return indexes;
}

static int endpoint_create_queues(struct test_endpoint *endpoint)
{
	const struct test_config *config = &endpoint->config;
	const struct worker_pool *pool = endpoint->worker->pool;
	const struct rdmanic_srq_attr srq_attr = { .pd = pool->pd, .depth = endpoint->recv_depth };
	struct rdmanic_lane *lane = endpoint->worker->lane;
	bool posts_receives = endpoint->uses_receives && endpoint_has_sink(endpoint);
	uint32_t send_cqe_count =
		config->mode == MODE_BW ? config->depth : config->qp_count * endpoint->send_depth;
	uint32_t *indexes = endpoint_make_creation_order(endpoint);
	struct rdmanic_ah_attr ah_attr;
	int ret;

	if (!indexes)
		return set_error_no_memory("the queue pairs");
	ret = rdmanic_cq_create(lane, send_cqe_count + (posts_receives ? endpoint->recv_depth : 0),
				nullptr, &endpoint->cq);
	if (ret == 0 && posts_receives && config->qp_count > 1)
		ret = rdmanic_srq_create(lane, &srq_attr, &endpoint->rq);
	for (uint32_t i = 0; ret == 0 && i < endpoint->total_qp_count; i++) {
		ret = endpoint_create_qp(endpoint, &endpoint->qps[indexes[i]], posts_receives);
		if (i % 1024 == 0)
			rdmanic_lane_poll(lane);
	}
	free(indexes);
	if (ret == 0 && config->qp_type == RDMANIC_QP_UD) {
		ret = rdmanic_ah_attr_from_addr(
			pool->dev, (struct sockaddr *)&endpoint->channel->peer, &ah_attr);
		if (ret == 0)
			ret = rdmanic_ah_create(lane, pool->pd, &ah_attr, &endpoint->ah);
	}
	return propagate_rdmanic_error(ret);
}

int endpoint_create(struct test_endpoint **out, struct channel *channel,
		    const struct test_config *config, bool is_client)
{
	const struct workload *workload = workload_get(config->op);
	struct test_endpoint *endpoint = *out = malloc(sizeof(*endpoint));
	int ret;

	if (!endpoint)
		return set_error_no_memory("the endpoint");
	*endpoint = (struct test_endpoint){
		.worker = channel->worker,
		.channel = channel,
		.config = *config,
		.op = workload->op,
		.is_client = is_client,
		.reliable = config->qp_type == RDMANIC_QP_RC,
		.echoed = config->mode == MODE_LAT && workload->echoed,
		.total_qp_count = config->qp_count + config->idle_qp_count,
	};
	endpoint->uses_receives = endpoint->op == RDMANIC_OP_SEND || !endpoint->reliable ||
				  workload_notifies_writes(config);
	endpoint_size_queues(endpoint);
	endpoint_size_buffers(endpoint);
	ret = endpoint_check_memory(endpoint);
	if (ret < 0)
		return ret;
	endpoint->qps = calloc(endpoint->total_qp_count, sizeof(*endpoint->qps));
	endpoint->wrs =
		aligned_alloc(RTE_CACHE_LINE_SIZE, endpoint->quantum * sizeof(*endpoint->wrs));
	endpoint->post_times_ns = calloc(config->depth, sizeof(*endpoint->post_times_ns));
	if (!endpoint->qps || !endpoint->wrs || !endpoint->post_times_ns)
		return set_error_no_memory("the queue pairs");
	return endpoint_create_queues(endpoint);
}

void endpoint_destroy(struct test_endpoint *endpoint)
{
	if (!endpoint)
		return;
	for (uint32_t i = 0; endpoint->qps && i < endpoint->total_qp_count; i++) {
		if (endpoint->qps[i].conn)
			rdmanic_conn_destroy(endpoint->qps[i].conn);
		if (endpoint->qps[i].qp)
			rdmanic_qp_destroy(endpoint->qps[i].qp);
		if (i % COMPLETION_BURST == 0)
			rdmanic_lane_poll(endpoint->worker->lane);
	}
	if (endpoint->rq && endpoint->config.qp_count > 1)
		rdmanic_srq_destroy(endpoint->rq);
	if (endpoint->ah)
		rdmanic_ah_destroy(endpoint->ah);
	if (endpoint->cq)
		rdmanic_cq_destroy(endpoint->cq);
	buffer_free(&endpoint->source, endpoint->worker->pool->dev);
	buffer_free(&endpoint->sink, endpoint->worker->pool->dev);
	free(endpoint->post_times_ns);
	free(endpoint->wrs);
	free(endpoint->qps);
	free(endpoint);
}

static void endpoint_set_recv_slot(struct test_endpoint *endpoint, struct rdmanic_recv_wr *wr,
				   uint64_t slot)
{
	wr->id = slot;
	wr->sge.addr = endpoint->sink.addr + endpoint_get_wire_offset(endpoint, slot) -
		       endpoint_get_grh_bytes(endpoint);
}

static void endpoint_set_next_recv_slot(struct test_endpoint *endpoint, struct rdmanic_recv_wr *wr)
{
	endpoint_set_recv_slot(endpoint, wr, endpoint->recv_slot);
	if (++endpoint->recv_slot == endpoint->slot_count)
		endpoint->recv_slot = 0;
}

static void endpoint_post_initial_receives(struct test_endpoint *endpoint)
{
	for (unsigned int i = 0; i < COMPLETION_BURST; i++) {
		endpoint->recv_wrs[i].sge.length =
			endpoint_get_grh_bytes(endpoint) + endpoint->wire_size;
		endpoint->recv_wrs[i].sge.lkey = endpoint->sink.key;
		endpoint_set_recv_slot(endpoint, &endpoint->recv_wrs[i], 0);
	}
	for (uint32_t i = 0; i < endpoint->recv_depth; i++) {
		endpoint_set_next_recv_slot(endpoint, endpoint->recv_wrs);
		rdmanic_recv_burst(endpoint->rq, endpoint->recv_wrs, 1);
	}
}

int endpoint_prepare_buffers(struct test_endpoint *endpoint, uint64_t addr_and_key[2])
{
	const struct buffer *exposed_buffer =
		endpoint_is_rd_atomic(endpoint) ? &endpoint->source : &endpoint->sink;
	const struct slot_layout layout = { endpoint->slot_count, endpoint->stride,
					    endpoint->headroom, endpoint->config.size };
	int ret = 0;

	if (endpoint_has_source(endpoint))
		ret = buffer_create(&endpoint->source, endpoint->worker, &endpoint->config, &layout,
				    endpoint->qps->qp);
	if (ret == 0 && endpoint_has_sink(endpoint))
		ret = buffer_create(&endpoint->sink, endpoint->worker, &endpoint->config, &layout,
				    endpoint->qps->qp);
	if (ret == 0 && endpoint->rq)
		endpoint_post_initial_receives(endpoint);
	addr_and_key[0] = exposed_buffer->addr;
	addr_and_key[1] = exposed_buffer->key;
	return ret;
}

void endpoint_set_target(struct test_endpoint *endpoint, const uint64_t addr_and_key[2])
{
	struct rdmanic_wr wr = {
		.op = endpoint->op,
		.flags = endpoint->config.use_inline ? RDMANIC_WR_INLINE : 0,
		.sge.length = endpoint->wire_size,
		.sge.lkey =
			endpoint_is_rd_atomic(endpoint) ? endpoint->sink.key : endpoint->source.key,
	};
	uint64_t covered_count = 0;

	endpoint->remote_addr = addr_and_key[0];
	endpoint->remote_key = (uint32_t)addr_and_key[1];
	/* Immediate data lets the receiver of a WRITE count or read it. */
	if (endpoint->uses_receives && endpoint->op == RDMANIC_OP_WRITE)
		wr.op = RDMANIC_OP_WRITE_IMM;
	else if (!endpoint->reliable && (endpoint->echoed || endpoint->config.verify))
		wr.op = RDMANIC_OP_SEND_IMM;
	if (endpoint->ah) {
		wr.ud.ah = endpoint->ah;
		wr.ud.qkey = DATAGRAM_QKEY;
	} else {
		wr.remote.rkey = endpoint->remote_key;
		wr.remote.operand = endpoint->op == RDMANIC_OP_FETCH_ADD ? ATOMIC_ADDEND : 0;
	}
	endpoint_set_wr_address(endpoint, &wr, endpoint->qps, 0, 0);
	/* The `id` of a signaled request is the number of requests that its completion covers. */
	for (uint32_t i = 0; i < endpoint->quantum; i++) {
		endpoint->wrs[i] = wr;
		if (++covered_count == endpoint->config.signal_interval ||
		    i == endpoint->quantum - 1) {
			endpoint->wrs[i].flags |= RDMANIC_WR_SIGNALED;
			endpoint->wrs[i].id = covered_count;
			covered_count = 0;
		}
	}
}

int endpoint_repost_receives(struct test_endpoint *endpoint, const struct rdmanic_wc *wcs,
			     unsigned int count)
{
	/* Receives may complete out of order, and with --verify no two may share a slot. */
	if (endpoint->config.verify)
		for (unsigned int i = 0; i < count; i++)
			endpoint_set_recv_slot(endpoint, &endpoint->recv_wrs[i], wcs[i].id);
	else if (endpoint->slot_count > 1)
		for (unsigned int i = 0; i < count; i++)
			endpoint_set_next_recv_slot(endpoint, &endpoint->recv_wrs[i]);
	if (unlikely(rdmanic_recv_burst(endpoint->rq, endpoint->recv_wrs, count) < count))
		return set_error(
			ENOBUFS,
			"rdmanic_recv_burst: cannot repost %u receives to a queue of depth %u",
			count, endpoint->recv_depth);
	endpoint->received_count += count;
	return 0;
}

int endpoint_set_wc_error(struct test_endpoint *endpoint, const struct rdmanic_wc *wc)
{
	/* A flush status is only a symptom; the tick reports the event that caused it. */
	int ret = worker_run_tick(endpoint->worker);

	if (ret < 0)
		return ret;
	return set_error(EIO, "%s with %s failed on QP %#x: %s",
			 test_config_get_choice(&endpoint->config, "op"),
			 endpoint->channel->peer_name.text, wc->qpn,
			 rdmanic_wc_status_text(wc->status));
}

uint64_t endpoint_get_message_number(struct test_endpoint *endpoint, const struct rdmanic_wc *wc)
{
	struct test_qp *test_qp = wc->qp_context;
	uint64_t index = test_qp - endpoint->qps;
	uint64_t qp_sequence;

	if (!endpoint->reliable) {
		endpoint->last_imm_message +=
			(int32_t)(le32toh(wc->imm) - (uint32_t)endpoint->last_imm_message);
		return endpoint->last_imm_message;
	}
	qp_sequence = test_qp->received_count++;
	if (endpoint->quantum == 1)
		return qp_sequence * endpoint->config.qp_count + index;
	return (qp_sequence / endpoint->quantum * endpoint->config.qp_count + index) *
		       endpoint->quantum +
	       qp_sequence % endpoint->quantum;
}
