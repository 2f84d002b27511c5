/* SPDX-License-Identifier: BSD-3-Clause */
/* Binding and listening. The device's port table decides which conns may share a port. */
#include "conn.h"

constexpr uint32_t MUTABLE_BIND_FLAGS =
	RDMANIC_BIND_REOPENS | RDMANIC_BIND_OWN_FAMILY | RDMANIC_BIND_REUSEADDR;

static uint8_t bind_flags_to_shm(uint32_t flags)
{
	return (flags & RDMANIC_BIND_SHARED ? BINDING_SHARED : 0) |
	       (flags & RDMANIC_BIND_REUSEADDR ? BINDING_REUSEADDR : 0) |
	       (flags & RDMANIC_BIND_OWN_FAMILY ? BINDING_AFONLY : 0);
}

int conn_reserve_port(struct rdmanic_conn *conn)
{
	int ret;

	conn->binding = (struct shm_binding){ .ip = conn->local.ip,
					      .port = conn->local.port,
					      .space = port_space_to_shm(conn->space),
					      .flags = bind_flags_to_shm(conn->bind_flags) };
	ret = shm_binding_add(to_cm_lane(conn->lane)->shm, &conn->binding);
	conn->local.port = conn->binding.port;
	return ret;
}

static int conn_bind(struct rdmanic_conn *conn, const struct endpoint *local, uint32_t flags)
{
	const struct endpoint previous = conn->local;
	int ret;

	conn->local = *local;
	conn->bind_flags = flags;
	ret = conn_get_protocol(conn)->bind(conn, flags & RDMANIC_BIND_SHARED);
	conn->bound = ret == 0;
	if (ret < 0)
		conn->local = previous;
	return ret;
}

static int conn_check_bind_flags(const char *call, uint32_t flags)
{
	if (flags & ~(RDMANIC_BIND_SHARED | MUTABLE_BIND_FLAGS))
		return set_error(EINVAL, "%s: flags %#x has bits that are not RDMANIC_BIND_* flags",
				 call, flags);
	return 0;
}

int rdmanic_bind(struct rdmanic_conn *conn, const struct sockaddr *addr, uint32_t flags)
{
	const struct port *port = to_cm_lane(conn->lane)->port;
	struct endpoint local;
	int ret;

	if (conn->state != CONN_IDLE)
		return conn_set_state_error(conn, "rdmanic_bind");
	if (conn->bound)
		return set_error(EINVAL, "rdmanic_bind: the conn is already bound to port %u",
				 conn->local.port);
	ret = conn_check_bind_flags(__func__, flags);
	if (ret == 0)
		ret = ip_from_sockaddr(addr, &local.ip, &local.port);
	if (ret < 0)
		return ret;
	if (!ip_is_any(&local.ip) && !port_owns_address(port, &local.ip))
		return set_error(EADDRNOTAVAIL, "rdmanic_bind: addr %s is not an address of %s",
				 ip_format(&local.ip).text, port->name);
	return conn_bind(conn, &local, flags);
}

int rdmanic_conn_set_bind_flags(struct rdmanic_conn *conn, uint32_t flags)
{
	int ret = conn->state == CONN_IDLE ? conn_check_bind_flags(__func__, flags)
					   : conn_set_state_error(conn, __func__);

	if (ret < 0)
		return ret;
	if (!conn->bound || conn->borrows_port)
		return set_error(EINVAL, "%s: rdmanic_bind() has not bound the conn", __func__);
	if ((flags ^ conn->bind_flags) & ~MUTABLE_BIND_FLAGS)
		return set_error(EINVAL, "%s: flags %#x changes RDMANIC_BIND_SHARED", __func__,
				 flags);
	ret = shm_binding_set_flags(to_cm_lane(conn->lane)->shm, &conn->binding,
				    bind_flags_to_shm(flags));
	if (ret < 0)
		return ret;
	conn->bind_flags = flags;
	if (conn_get_protocol(conn)->apply_bind_flags)
		conn_get_protocol(conn)->apply_bind_flags(conn);
	return 0;
}

/* A listener gives up RDMANIC_BIND_REUSEADDR, as in rdma_listen() of Linux's cma.c. */
static int conn_start_listening(struct rdmanic_conn *conn)
{
	struct shm_lane *shm = to_cm_lane(conn->lane)->shm;
	const uint8_t flags = conn->binding.flags;
	int ret = shm_binding_set_flags(shm, &conn->binding,
					(flags & ~BINDING_REUSEADDR) | BINDING_LISTENING);

	if (ret < 0 || !conn_get_protocol(conn)->listen)
		return ret;
	ret = conn_get_protocol(conn)->listen(conn);
	if (ret < 0)
		(void)shm_binding_set_flags(shm, &conn->binding, flags);
	return ret;
}

int rdmanic_listen(struct rdmanic_conn *conn, uint32_t backlog)
{
	const struct endpoint wildcard = { ip_from_v4(INADDR_ANY), 0 };
	int ret = 0;

	if (conn->state != CONN_IDLE && conn->state != CONN_LISTENING)
		return conn_set_state_error(conn, "rdmanic_listen");
	if (conn->borrows_port)
		return set_error(EINVAL, "rdmanic_listen: port %u is bound on another lane",
				 conn->local.port);
	if (!conn->bound)
		ret = conn_bind(conn, &wildcard, 0);
	if (ret == 0 && conn->state == CONN_IDLE)
		ret = conn_start_listening(conn);
	if (ret < 0)
		return ret;
	conn->backlog = backlog ? backlog : BACKLOG_DEFAULT;
	conn->state = CONN_LISTENING;
	return 0;
}
