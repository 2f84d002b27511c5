/* SPDX-License-Identifier: BSD-3-Clause */
/* rdma_getaddrinfo(): the first result of getaddrinfo(), with a QP type and a port space. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "additions.h"
#include "id.h"

/* One allocation holds a result and its addresses. */
struct addrinfo_result {
	struct rdma_addrinfo info;
	struct sockaddr_storage src;
	struct sockaddr_storage dst;
};

static void addrinfo_set_address(struct addrinfo_result *result, bool is_source,
				 const struct sockaddr *addr)
{
	struct rdma_addrinfo *info = &result->info;
	const socklen_t length = (socklen_t)sockaddr_get_length(addr);

	if (!length)
		return;
	info->ai_family = addr->sa_family;
	if (is_source) {
		info->ai_src_addr = memcpy(&result->src, addr, length);
		info->ai_src_len = length;
	} else {
		info->ai_dst_addr = memcpy(&result->dst, addr, length);
		info->ai_dst_len = length;
	}
}

static int addrinfo_get_protocol(int port_space)
{
	if (port_space == RDMA_PS_TCP)
		return IPPROTO_TCP;
	return port_space == RDMA_PS_UDP ? IPPROTO_UDP : 0;
}

static int addrinfo_resolve_name(const char *node, const char *service,
				 const struct rdma_addrinfo *hints, struct addrinfo_result *result)
{
	CANCEL_DISABLED();
	const bool passive = hints->ai_flags & RAI_PASSIVE;
	const struct addrinfo socket_hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) |
			    (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = hints->ai_family == AF_IB ? AF_UNSPEC : hints->ai_family,
		/* getaddrinfo() rejects a QP type that does not belong to the port space. */
		.ai_socktype = result->info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
		.ai_protocol = addrinfo_get_protocol(result->info.ai_port_space),
	};
	struct addrinfo *found;
	const int ret = getaddrinfo(node, service, &socket_hints, &found);

	if (ret)
		return ret;
	addrinfo_set_address(result, passive, found->ai_addr);
	freeaddrinfo(found);
	return 0;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **res)
{
	static const struct rdma_addrinfo no_hints;
	struct addrinfo_result *result;
	bool is_datagram;
	int ret;

	if (!node && !service && !hints)
		return errno_to_status(EINVAL);
	if (!hints)
		hints = &no_hints;
	result = malloc(sizeof(*result));
	if (!result)
		return -1;
	is_datagram = hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP;
	result->info = (struct rdma_addrinfo){
		.ai_flags = hints->ai_flags & RAI_PASSIVE,
		.ai_family = hints->ai_family,
		.ai_qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC,
		.ai_port_space = is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP,
	};
	if (hints->ai_qp_type)
		result->info.ai_qp_type = hints->ai_qp_type;
	if (hints->ai_port_space)
		result->info.ai_port_space = hints->ai_port_space;
	if (hints->ai_src_len)
		addrinfo_set_address(result, true, hints->ai_src_addr);
	if (hints->ai_dst_len && !node && !service)
		addrinfo_set_address(result, false, hints->ai_dst_addr);
	ret = node || service ? addrinfo_resolve_name(node, service, hints, result) : 0;
	if (ret)
		free(result);
	else
		*res = &result->info;
	return ret;
}

void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	while (res) {
		struct rdma_addrinfo *next = res->ai_next;

		free(res);
		res = next;
	}
}

static int addrinfo_store_result(const char *call, struct id *id, struct rdma_addrinfo *result)
{
	SHIM_LOCKED();
	const int error = id_check_state(id, call, ANY_STATE);

	if (error)
		return error;
	if (id->addrinfo)
		return shim_set_error(
			EBUSY, "%s: call rdma_query_addrinfo() for the previous result", call);
	if (!event_post(id, CM_EVENT_ADDRINFO_RESOLVED, 0))
		return ENOMEM;
	id->addrinfo = result;
	return 0;
}

/* As in librdmacm, the lookup is synchronous, and a failure generates no event. */
int addrinfo_resolve_for_id(struct rdma_cm_id *cm, const char *node, const char *service,
			    const struct rdma_addrinfo *hints)
{
	static const char call[] = "rdma_resolve_addrinfo";
	struct rdma_addrinfo *result;
	int error;

	if (!cm || (!node && !service && !hints))
		return errno_to_status(shim_set_error(
			EINVAL, "%s: id is NULL, or node, service and hints all are", call));
	if (hints && hints->ai_flags & RAI_FLAG_SA)
		return errno_to_status(shim_set_error(
			EOPNOTSUPP,
			"%s: ai_flags has RAI_SA, but Ethernet has no subnet administrator", call));
	error = rdma_getaddrinfo(node, service, hints, &result);
	if (error)
		return errno_to_status(shim_set_error(
			ENODATA, "%s: cannot resolve node '%s' and service '%s': %s", call,
			node ? node : "", service ? service : "", gai_strerror(error)));
	error = addrinfo_store_result(call, to_id(cm), result);
	if (error)
		rdma_freeaddrinfo(result);
	return event_finish_call(to_id(cm), error);
}

int addrinfo_take_result(struct rdma_cm_id *cm, struct rdma_addrinfo **info)
{
	SHIM_LOCKED();

	if (!cm || !info)
		return errno_to_status(
			shim_set_error(EINVAL, "rdma_query_addrinfo: id or info is NULL"));
	if (!to_id(cm)->addrinfo)
		return errno_to_status(shim_set_error(
			ENOENT,
			"rdma_query_addrinfo: id has no result of rdma_resolve_addrinfo()"));
	*info = to_id(cm)->addrinfo;
	to_id(cm)->addrinfo = nullptr;
	return 0;
}
