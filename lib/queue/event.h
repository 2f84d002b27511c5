/* SPDX-License-Identifier: BSD-3-Clause */
/* Pending events are bits in the object that they concern, so raising one allocates nothing. */
#pragma once

#include <rdmanic/lane.h>

#include "list.h"

struct event_source {
	void *context;	  /* first, since each completion of a QP copies it */
	struct list node; /* in the lane's `events` while `pending` is not 0 */
	uint32_t pending; /* BIT(enum rdmanic_event_type) */
	void *object;
};

void event_source_init(struct event_source *source, void *object, void *context);
void event_raise(struct rdmanic_lane *lane, struct event_source *source,
		 enum rdmanic_event_type type);
void event_cancel(struct event_source *source, enum rdmanic_event_type type);

static inline void event_source_fini(struct event_source *source)
{
	list_remove(&source->node);
}
