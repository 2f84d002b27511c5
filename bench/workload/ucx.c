/* SPDX-License-Identifier: BSD-3-Clause */
/* UCP's tagged or active messages. UCX's environment variables select its transport. */
#include <err.h>
#include <string.h>

#include <ucp/api/ucp.h>

#include "compiler.h"
#include "transport.h"

constexpr unsigned int MESSAGE_ID = 1;

/* Requests in posting order; nullptr for one that completed during its call. */
struct request_ring {
	void *entries[MAX_DEPTH];
	uint64_t posted_count;
	uint64_t completed_count;
};

static const struct transport_config *config;
static bool uses_active_messages;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_request_param_t request_param;
static struct request_ring send_ring;
static struct request_ring recv_ring; /* for active messages, the entries are the buffers */

const struct option_spec transport_options[] = {
	{ "active-messages", nullptr, "use eager active messages instead of tags",
	  .flag = &uses_active_messages },
};
const size_t transport_option_count = RTE_DIM(transport_options);

static void exit_on_error(const char *function, ucs_status_t status)
{
	if (unlikely(status != UCS_OK))
		errx(1, "%s: %s", function, ucs_status_string(status));
}

static ucs_status_t handle_active_message(void *arg, const void *header, size_t header_length,
					  void *data, size_t length,
					  const ucp_am_recv_param_t *param)
{
	if (recv_ring.completed_count == recv_ring.posted_count || length != config->recv_size)
		errx(1, "no receive is posted for an active message of %zu bytes", length);
	memcpy(recv_ring.entries[recv_ring.completed_count++ % MAX_DEPTH], data, length);
	return UCS_OK;
}

void transport_open(const struct transport_config *transport_config)
{
	const ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = uses_active_messages ? UCP_FEATURE_AM : UCP_FEATURE_TAG,
	};
	const ucp_worker_params_t worker_params = { .field_mask =
							    UCP_WORKER_PARAM_FIELD_THREAD_MODE,
						    .thread_mode = UCS_THREAD_MODE_SINGLE };
	const ucp_am_handler_param_t handler = {
		.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
		.id = MESSAGE_ID,
		.cb = handle_active_message,
	};

	config = transport_config;
	exit_on_error("ucp_init", ucp_init(&params, nullptr, &context));
	exit_on_error("ucp_worker_create", ucp_worker_create(context, &worker_params, &worker));
	if (!uses_active_messages)
		return;
	exit_on_error("ucp_worker_set_am_recv_handler",
		      ucp_worker_set_am_recv_handler(worker, &handler));
	request_param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
	request_param.flags = UCP_AM_SEND_FLAG_EAGER;
}

uint8_t *transport_create_buffer(size_t length)
{
	return driver_alloc_heap(length);
}

void transport_connect(void)
{
	ucp_worker_attr_t attr = { .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS };
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };

	exit_on_error("ucp_worker_query", ucp_worker_query(worker, &attr));
	params.address = driver_exchange_address(attr.address, attr.address_length);
	exit_on_error("ucp_ep_create", ucp_ep_create(worker, &params, &endpoint));
	ucp_worker_release_address(worker, attr.address);
}

static void ring_add_entry(struct request_ring *ring, void *entry)
{
	if (UCS_PTR_IS_ERR(entry))
		exit_on_error("posting a request", UCS_PTR_STATUS(entry));
	ring->entries[ring->posted_count++ % MAX_DEPTH] = entry;
}

static void ring_retire_requests(struct request_ring *ring)
{
	for (; ring->completed_count < ring->posted_count; ring->completed_count++) {
		void *request = ring->entries[ring->completed_count % MAX_DEPTH];
		ucs_status_t status = request ? ucp_request_check_status(request) : UCS_OK;

		if (status == UCS_INPROGRESS)
			return;
		exit_on_error("completing a request", status);
		if (request)
			ucp_request_free(request);
	}
}

/* UCP has no call that posts several messages. */
void transport_post_sends(uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		ring_add_entry(&send_ring,
			       uses_active_messages
				       ? ucp_am_send_nbx(endpoint, MESSAGE_ID, nullptr, 0,
							 messages[i], config->send_size,
							 &request_param)
				       : ucp_tag_send_nbx(endpoint, messages[i], config->send_size,
							  MESSAGE_ID, &request_param));
}

void transport_post_receives(uint8_t *const *messages, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		ring_add_entry(&recv_ring,
			       uses_active_messages
				       ? messages[i]
				       : ucp_tag_recv_nbx(worker, messages[i], config->recv_size,
							  MESSAGE_ID, UINT64_MAX, &request_param));
}

/* UCP transmits during the post. */
void transport_flush(void)
{
}

void transport_poll(struct completion_counts *counts)
{
	ucp_worker_progress(worker);
	ring_retire_requests(&send_ring);
	if (!uses_active_messages)
		ring_retire_requests(&recv_ring);
	*counts =
		(struct completion_counts){ send_ring.completed_count, recv_ring.completed_count };
}

/* UCX's shared memory is unlinked at its creation. */
void transport_close(void)
{
}
