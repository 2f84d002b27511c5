/* SPDX-License-Identifier: BSD-3-Clause */
/* A lane's bound conns, by service ID. The device's port table leads a request to the lane. */
#include "clock.h"
#include "ib.h"

int ib_bind_port(struct rdmanic_conn *conn, bool shared)
{
	const int ret = conn_reserve_port(conn);

	if (ret == 0)
		hash_table_add(&to_ib_lane(conn->lane)->ports, &to_ib_conn(conn)->by_port,
			       field_prep(SERVICE_ID_SPACE, conn->space) | conn->local.port);
	return ret;
}

void ib_unbind_port(struct ib_conn *conn)
{
	hash_table_remove(&to_ib_lane(conn->base.lane)->ports, &conn->by_port);
}

struct rdmanic_conn *ib_find_listener(struct rdmanic_lane *lane, uint64_t service_id,
				      const struct in6_addr *ip)
{
	hash_table_for_each_match(node, &to_ib_lane(lane)->ports, service_id) {
		struct rdmanic_conn *conn = &container_of(node, struct ib_conn, by_port)->base;

		if (conn->state == CONN_LISTENING && shm_binding_matches(&conn->binding, ip))
			return conn;
	}
	return nullptr;
}

uint8_t ib_find_listener_slot(struct rdmanic_lane *lane, const uint8_t *request,
			      const struct in6_addr *ip)
{
	const uint64_t service_id = mad_get(request, CM_SERVICE_ID);
	/* Every lane computes the same hash, so a retransmission reaches the same listener. */
	uint64_t state = mad_get(request, CM_SENDER_ID);

	return shm_binding_find_slot(
		to_cm_lane(lane)->shm, port_space_to_shm(field_get(SERVICE_ID_SPACE, service_id)),
		&(struct endpoint){ *ip, (uint16_t)service_id }, (uint32_t)random_next(&state));
}
