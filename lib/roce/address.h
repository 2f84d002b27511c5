/* SPDX-License-Identifier: BSD-3-Clause */
/* Address handles, and the conversion of address attributes to routes. */
#pragma once

#include "roce_lane.h"

struct rdmanic_ah {
	struct route route;
	bool is_local; /* the destination is a lane of this device */
	struct rdmanic_pd *pd;
	struct roce_lane *lane;
	struct list node;
};

static inline bool ah_is_remote_unicast(const struct rdmanic_ah *ah)
{
	return !ah->is_local && !ip_is_multicast(&ah->route.flow.dst);
}

/*
 * `entropy` selects the UDP source port, which switches hash for ECMP, unless `attr` has a flow
 * label. `call` is the function name for error messages.
 */
[[nodiscard]] int route_from_attr(const char *call, const struct port *port,
				  const struct rdmanic_ah_attr *attr, uint32_t entropy,
				  struct route *route);

static inline bool route_is_local(const struct port *port, const struct route *route)
{
	return port->kind == PORT_ABSENT || port_owns_address(port, &route->flow.dst);
}

int ah_attr_from_addr(const struct port *port, const struct sockaddr *dst,
		      struct rdmanic_ah_attr *attr);
int ah_attr_from_grh(const struct port *port, const void *grh, struct rdmanic_ah_attr *attr);

/* Frees the destroyed handles if no UD QP has an outstanding WQE that could refer to one. */
void ah_free_retired(struct roce_lane *lane);
void ah_destroy_all(struct roce_lane *lane);
