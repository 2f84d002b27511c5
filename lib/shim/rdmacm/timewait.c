/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * RDMA_CM_EVENT_TIMEWAIT_EXIT. Some applications free a connection only on this event; it is
 * delayed because others expect no event after DISCONNECTED.
 */
#include "id.h"

constexpr uint64_t TIMEWAIT_NS = 4 * NS_PER_S;

/* In order of timewait_expiry_ns. The first event lock protects it. */
static struct list timewait_list = { &timewait_list, &timewait_list };

static void timewait_handle_expiry(uint64_t now_ns)
{
	EVENTS_LOCKED();

	list_for_each(pos, &timewait_list) {
		struct id *id = list_entry(pos, struct id, timewait_node);

		if (id->timewait_expiry_ns > now_ns)
			break;
		timewait_leave(id);
		if (!id->synchronous && !context_is_inherited(id->context))
			event_post(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	}
}

void timewait_enter(struct id *id)
{
	EVENTS_LOCKED();

	id->timewait_expiry_ns = clock_get_ns() + TIMEWAIT_NS;
	list_append(&timewait_list, &id->timewait_node);
	store_release(&shim_core.run_periodic_work, timewait_handle_expiry);
}

void timewait_leave(struct id *id)
{
	EVENTS_LOCKED();

	list_remove(&id->timewait_node);
}
