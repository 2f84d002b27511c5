/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Binding, listening, and address and route resolution. The device resolves routes when it
 * transmits, so both resolution calls complete at once.
 */
#include <endian.h>
#include <ifaddrs.h>
#include <string.h>

#include "id.h"

constexpr uint8_t PATH_SELECTOR_EXACTLY = 2;
constexpr uint8_t DEFAULT_HOP_LIMIT = 64;
constexpr uint8_t DEFAULT_PACKET_LIFETIME = 16;
constexpr int MIN_BACKLOG = 1024;
constexpr int EPHEMERAL_PORT_ATTEMPTS = 64;

size_t sockaddr_get_length(const struct sockaddr *addr)
{
	if (addr && addr->sa_family == AF_INET)
		return sizeof(struct sockaddr_in);
	return addr && addr->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

/* sin_port and sin6_port have the same offset. */
static __be16 *sockaddr_get_port_field(struct sockaddr_storage *addr)
{
	return &((struct sockaddr_in *)addr)->sin_port;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return *sockaddr_get_port_field(&id->route.addr.src_storage);
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return *sockaddr_get_port_field(&id->route.addr.dst_storage);
}

union ibv_gid sockaddr_to_gid(const struct sockaddr *addr)
{
	union ibv_gid gid = { 0 };

	if (addr->sa_family == AF_INET6) {
		memcpy(&gid, &((const struct sockaddr_in6 *)addr)->sin6_addr, sizeof(gid));
	} else if (addr->sa_family == AF_INET) {
		gid.raw[10] = gid.raw[11] = UINT8_MAX;
		memcpy(&gid.raw[12], &((const struct sockaddr_in *)addr)->sin_addr,
		       sizeof(struct in_addr));
	}
	return gid;
}

static bool sockaddr_is_wildcard(const struct sockaddr *addr)
{
	if (addr->sa_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)addr)->sin6_addr);
	return ((const struct sockaddr_in *)addr)->sin_addr.s_addr == INADDR_ANY;
}

static bool sockaddr_is_loopback(const struct sockaddr *addr)
{
	if (addr->sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)addr)->sin6_addr);
	return be32toh(((const struct sockaddr_in *)addr)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
	       IN_LOOPBACKNET;
}

/* An id that is bound to a loopback address which no device has can reach no peer. */
static int route_check_bound_address(const char *call, const struct id *id)
{
	if (id->state == ID_BOUND && !id->cm.verbs &&
	    sockaddr_is_loopback(&id->cm.route.addr.src_addr))
		return shim_set_error(
			EADDRNOTAVAIL,
			"%s: the id is bound to a loopback address that no device has", call);
	return 0;
}

static void route_update_gids(struct id *id)
{
	struct rdma_addr *addr = &id->cm.route.addr;

	addr->addr.ibaddr = (struct rdma_ib_addr){
		.sgid = sockaddr_to_gid(&addr->src_addr),
		.dgid = sockaddr_to_gid(&addr->dst_addr),
		.pkey = htobe16(DEFAULT_PKEY),
	};
	id_attach_device(id);
}

static bool sockaddr_is_link_local(const struct sockaddr_in6 *addr)
{
	return addr->sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&addr->sin6_addr);
}

/* Returns the index of the kernel interface that has the link-local address `ip`, or 0. */
static uint32_t route_find_scope_id(const struct in6_addr *ip)
{
	CANCEL_DISABLED();
	struct ifaddrs *entries;
	uint32_t scope_id = 0;

	if (getifaddrs(&entries) < 0)
		return 0;
	for (const struct ifaddrs *entry = entries; entry && !scope_id; entry = entry->ifa_next) {
		const struct sockaddr_in6 *addr = (const struct sockaddr_in6 *)entry->ifa_addr;

		if (addr && addr->sin6_family == AF_INET6 &&
		    IN6_ARE_ADDR_EQUAL(&addr->sin6_addr, ip))
			scope_id = addr->sin6_scope_id;
	}
	freeifaddrs(entries);
	return scope_id;
}

void route_set_scope_ids(struct id *id)
{
	struct sockaddr_in6 *src = &id->cm.route.addr.src_sin6;
	struct sockaddr_in6 *dst = &id->cm.route.addr.dst_sin6;

	if (!sockaddr_is_link_local(src))
		return;
	if (!src->sin6_scope_id)
		src->sin6_scope_id = dst->sin6_scope_id ? dst->sin6_scope_id
							: route_find_scope_id(&src->sin6_addr);
	if (sockaddr_is_link_local(dst) && !dst->sin6_scope_id)
		dst->sin6_scope_id = src->sin6_scope_id;
}

static void route_set_path_record(struct id *id)
{
	const struct rdma_ib_addr *gids = &id->cm.route.addr.addr.ibaddr;
	struct rdmanic_port_info port;

	rdmanic_port_query(id->context->dev, &port);
	id->path = (struct ibv_sa_path_rec){
		.dgid = gids->dgid,
		.sgid = gids->sgid,
		.hop_limit = DEFAULT_HOP_LIMIT,
		.traffic_class = id->tos,
		.reversible = 1,
		.numb_path = 1,
		.pkey = gids->pkey,
		.mtu_selector = PATH_SELECTOR_EXACTLY,
		.mtu = mtu_from_bytes(port.path_mtu),
		.rate_selector = PATH_SELECTOR_EXACTLY,
		.packet_life_time_selector = PATH_SELECTOR_EXACTLY,
		/* Half of the ACK timeout, as in cma_resolve_iboe_route() of Linux's cma.c. */
		.packet_life_time = id->ack_timeout ? id->ack_timeout - 1 : DEFAULT_PACKET_LIFETIME,
	};
	id->cm.route.path_rec = &id->path;
	id->cm.route.num_paths = 1;
}

void route_init_from_request(struct id *id, const struct rdmanic_conn_info *info)
{
	id->cm.route.addr.src_storage = info->local;
	id->cm.route.addr.dst_storage = info->peer;
	route_update_gids(id);
	route_set_path_record(id);
}

/* Returns the index of the device, among those of the id, that has or best reaches `addr`. */
static unsigned int route_select_device(const struct id *id, const struct sockaddr *addr)
{
	const struct rdmanic_dev *devs[MAX_DEVICES];
	unsigned int indexes[MAX_DEVICES] = {};
	uint32_t count = 0;

	id_for_each_device(id, index)
	{
		devs[count] = shim_devices[index].dev;
		indexes[count++] = index;
	}
	return indexes[sockaddr_is_wildcard(addr) ? 0 : rdmanic_dev_select(devs, count, addr)];
}

/* Sets the port of `addr` to the one that was bound. */
static int route_bind_conn(const char *call, const struct id *id, unsigned int index,
			   struct sockaddr_storage *addr)
{
	struct rdmanic_conn_info info;
	const int error = shim_convert_result(
		call, rdmanic_bind(id->conns[index], (struct sockaddr *)addr, id->bind_flags));

	if (error)
		return error;
	rdmanic_conn_info(id->conns[index], &info);
	*sockaddr_get_port_field(addr) = *sockaddr_get_port_field(&info.local);
	return 0;
}

/* Binds one port on all of the id's devices, or on none. */
static int route_try_bind_wildcard(const char *call, struct id *id, struct sockaddr_storage *addr)
{
	id_for_each_device(id, failed_index)
	{
		const int error = route_bind_conn(call, id, failed_index, addr);

		if (!error)
			continue;
		id_for_each_device(id, index)
		{
			if (index < failed_index && id_reset_conn(call, id, index))
				return ENOMEM;
		}
		return error;
	}
	return 0;
}

/* For port 0, the first device selects an ephemeral port, which may be in use on another. */
static int route_bind_wildcard(const char *call, struct id *id, struct sockaddr_storage *addr)
{
	const __be16 port = *sockaddr_get_port_field(addr);
	int error = EADDRINUSE;

	for (int attempt = 0; attempt < (port ? 1 : EPHEMERAL_PORT_ATTEMPTS) && error == EADDRINUSE;
	     attempt++) {
		*sockaddr_get_port_field(addr) = port;
		error = route_try_bind_wildcard(call, id, addr);
	}
	return error;
}

static int route_bind_id(const char *call, struct id *id, const struct sockaddr *addr)
{
	struct sockaddr_storage bound = {};
	int error = id_check_state(id, call, STATE_BIT(ID_IDLE));
	unsigned int index;

	if (!error && !sockaddr_get_length(addr))
		error = shim_set_error(EINVAL, "%s: sa_family %d is neither AF_INET nor AF_INET6",
				       call, addr ? addr->sa_family : AF_UNSPEC);
	if (error)
		return error;
	memcpy(&bound, addr, sockaddr_get_length(addr));
	if (sockaddr_is_wildcard(addr))
		option_set_bind_defaults(id, addr);
	index = route_select_device(id, addr);
	error = sockaddr_is_wildcard(addr) ? route_bind_wildcard(call, id, &bound)
					   : route_bind_conn(call, id, index, &bound);
	/*
	 * Linux binds a loopback address to no device (cma_any_addr() in cma.c). libfabric does
	 * that to enumerate devices.
	 */
	if (error && !(error == EADDRNOTAVAIL && sockaddr_is_loopback(addr)))
		return error;
	id->cm.route.addr.src_storage = bound;
	id->state = ID_BOUND;
	if (!error && !sockaddr_is_wildcard(addr)) {
		id_select_device(id, index);
		route_update_gids(id);
	}
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	SHIM_LOCKED();

	return errno_to_status(route_bind_id(__func__, to_id(id), addr));
}

/* Listens on all of the id's devices, or on none. Only a new conn undoes rdmanic_listen(). */
static int route_start_listening(const char *call, struct id *id, uint32_t backlog)
{
	id_for_each_device(id, failed_index)
	{
		const int error =
			shim_convert_result(call, rdmanic_listen(id->conns[failed_index], backlog));

		if (!error)
			continue;
		id_for_each_device(id, index)
		{
			if (index < failed_index && !id_reset_conn(call, id, index))
				route_bind_conn(call, id, index, &id->cm.route.addr.src_storage);
		}
		return error;
	}
	return 0;
}

int rdma_listen(struct rdma_cm_id *cm, int backlog)
{
	SHIM_LOCKED();
	const struct sockaddr_in any = { .sin_family = AF_INET };
	struct id *id = to_id(cm);
	int error = id_check_state(id, "rdma_listen", STATE_BIT(ID_IDLE) | STATE_BIT(ID_BOUND));

	if (!error && id->state == ID_IDLE)
		error = route_bind_id(__func__, id, (const struct sockaddr *)&any);
	if (!error)
		error = route_check_bound_address(__func__, id);
	/* Beyond the backlog, Linux leaves requests pending, but rdmanic_listen() rejects them. */
	if (!error)
		error = route_start_listening(__func__, id,
					      backlog > MIN_BACKLOG ? backlog : MIN_BACKLOG);
	if (error)
		return errno_to_status(error);
	id->state = ID_LISTENING;
	shim_flush_and_arm();
	shim_log_verbose("listening on port %u", be16toh(rdma_get_src_port(cm)));
	return 0;
}

static int route_resolve_address(struct id *id, const struct sockaddr *src,
				 const struct sockaddr *dst)
{
	SHIM_LOCKED();
	struct rdma_addr *addr = &id->cm.route.addr;
	struct sockaddr_storage source;
	unsigned int index;
	int error =
		id_check_state(id, "rdma_resolve_addr", STATE_BIT(ID_IDLE) | STATE_BIT(ID_BOUND));

	if (!error && !sockaddr_get_length(dst))
		error = shim_set_error(EINVAL,
				       "rdma_resolve_addr: dst_addr's sa_family %d is neither "
				       "AF_INET nor AF_INET6",
				       dst ? dst->sa_family : AF_UNSPEC);
	if (!error && id->state == ID_IDLE && src && src->sa_family)
		error = route_bind_id("rdma_resolve_addr", id, src);
	if (!error)
		error = route_check_bound_address("rdma_resolve_addr", id);
	if (!error && id->state == ID_BOUND && addr->src_addr.sa_family != dst->sa_family)
		error = shim_set_error(
			EINVAL,
			"rdma_resolve_addr: dst_addr's sa_family %d differs from the source's %d",
			dst->sa_family, addr->src_addr.sa_family);
	if (error)
		return error;

	index = route_select_device(id, dst);
	error = -rdmanic_dev_source(shim_devices[index].dev,
				    sockaddr_is_wildcard(dst) ? nullptr : dst, &source);
	if (error) {
		shim_log_error(error, "rdma_resolve_addr: %s", rdmanic_error());
		return event_post(id, RDMA_CM_EVENT_ADDR_ERROR, -error) ? 0 : ENOMEM;
	}
	id_select_device(id, index);
	error = id->state == ID_IDLE
			? route_bind_id("rdma_resolve_addr", id, (struct sockaddr *)&source)
			: 0;
	if (error)
		return error;
	*sockaddr_get_port_field(&source) = rdma_get_src_port(&id->cm);
	if (sockaddr_is_wildcard(&addr->src_addr))
		addr->src_storage = source;
	/* As with sockets, the wildcard destination means this host. */
	*sockaddr_get_port_field(&source) = ((const struct sockaddr_in *)dst)->sin_port;
	if (sockaddr_is_wildcard(dst))
		addr->dst_storage = source;
	else
		memmove(&addr->dst_storage, dst, sockaddr_get_length(dst));
	route_update_gids(id);
	id->state = ID_ADDR_RESOLVED;
	return event_post(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0) ? 0 : ENOMEM;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms)
{
	return event_finish_call(to_id(id), route_resolve_address(to_id(id), src_addr, dst_addr));
}

static int route_resolve_path(struct id *id)
{
	SHIM_LOCKED();
	const int error = id_check_state(id, "rdma_resolve_route", STATE_BIT(ID_ADDR_RESOLVED));

	if (error)
		return error;
	route_set_path_record(id);
	id->state = ID_ROUTE_RESOLVED;
	return event_post(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0) ? 0 : ENOMEM;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	if (!timeout_ms)
		return errno_to_status(
			shim_set_error(EINVAL, "rdma_resolve_route: timeout_ms is 0"));
	return event_finish_call(to_id(id), route_resolve_path(to_id(id)));
}
