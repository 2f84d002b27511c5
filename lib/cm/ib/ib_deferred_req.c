/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * perftest's server closes its listener and reopens it just as the client connects a second time. A
 * client on another stack fails at the first REJ, so its request is held for up to
 * LISTENER_TIMEOUT_NS.
 */
#include "clock.h"
#include "ib.h"

constexpr uint64_t LISTENER_POLL_INTERVAL_NS = 10 * NS_PER_MS;

static void ib_deferred_req_poll_listener(struct timer *timer, uint64_t now_ns)
{
	struct ib_lane *ib = container_of(timer, struct ib_lane, deferred_req.timer);
	struct ib_deferred_req *deferred_req = &ib->deferred_req;

	if (now_ns < deferred_req->deadline_ns &&
	    !ib_find_listener(ib->lane, deferred_req->service_id, &deferred_req->flow.dst)) {
		timer_start(&ib->lane->timers, timer, now_ns + LISTENER_POLL_INTERVAL_NS);
		return;
	}
	deferred_req->state = DEFERRED_REQ_NONE;
	ib_receive_mad(ib->lane, &deferred_req->flow, deferred_req->mad, false);
}

void ib_deferred_req_init(struct ib_lane *ib)
{
	timer_init(&ib->deferred_req.timer, ib_deferred_req_poll_listener);
}

void ib_deferred_req_expect(struct ib_lane *ib, const struct flow *flow, const uint8_t *request)
{
	struct ib_deferred_req *deferred_req = &ib->deferred_req;

	if (deferred_req->state == DEFERRED_REQ_HELD ||
	    port_owns_address(to_cm_lane(ib->lane)->port, &flow->src))
		return;
	deferred_req->state = DEFERRED_REQ_EXPECTED;
	deferred_req->service_id = mad_get(request, CM_SERVICE_ID);
	deferred_req->peer = flow->src;
}

bool ib_deferred_req_hold(struct ib_lane *ib, const struct flow *flow, const uint8_t *request)
{
	struct ib_deferred_req *deferred_req = &ib->deferred_req;
	const uint64_t service_id = mad_get(request, CM_SERVICE_ID);

	/* Compare only the port number: the second request may be in the UDP port space. */
	if (deferred_req->state == DEFERRED_REQ_NONE ||
	    (uint16_t)service_id != (uint16_t)deferred_req->service_id ||
	    !ip_equal(&flow->src, &deferred_req->peer))
		return false;
	if (deferred_req->state == DEFERRED_REQ_HELD)
		return mad_get(request, CM_SENDER_ID) == mad_get(deferred_req->mad, CM_SENDER_ID);
	deferred_req->state = DEFERRED_REQ_HELD;
	deferred_req->service_id = service_id;
	deferred_req->flow = *flow;
	memcpy(deferred_req->mad, request, MAD_LEN);
	deferred_req->deadline_ns = ib->lane->now_ns + LISTENER_TIMEOUT_NS;
	timer_start(&ib->lane->timers, &deferred_req->timer,
		    ib->lane->now_ns + LISTENER_POLL_INTERVAL_NS);
	return true;
}
