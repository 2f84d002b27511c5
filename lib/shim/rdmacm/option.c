/* SPDX-License-Identifier: BSD-3-Clause */
/* An id's options, with the rules of Linux's drivers/infiniband/core/cma.c, and its ECE options. */
#include <stdio.h>

#include "id.h"

constexpr uint8_t MAX_ACK_TIMEOUT = 31;
constexpr uint32_t VENDOR_ID_MASK = 0xffffff;
constexpr uint32_t UNCONNECTED_STATES =
	STATE_BIT(ID_BOUND) | STATE_BIT(ID_ADDR_RESOLVED) | STATE_BIT(ID_ROUTE_RESOLVED);

static bool option_read_bindv6only(void)
{
	CANCEL_DISABLED();
	FILE *file = fopen("/proc/sys/net/ipv6/bindv6only", "re");
	const bool is_set = file && fgetc(file) == '1';

	if (file)
		fclose(file);
	return is_set;
}

void option_set_bind_defaults(struct id *id, const struct sockaddr *addr)
{
	if (!id->has_afonly_option && addr->sa_family == AF_INET6 && option_read_bindv6only())
		id->bind_flags |= RDMANIC_BIND_OWN_FAMILY;
}

static int option_set_bind_flag(struct id *id, uint32_t flag, bool is_set, uint32_t valid_states)
{
	const uint32_t flags = is_set ? id->bind_flags | flag : id->bind_flags & ~flag;
	int error = id_check_state(id, "rdma_set_option", valid_states);

	id_for_each_device(id, index)
	{
		if (!error && STATE_BIT(id->state) & UNCONNECTED_STATES)
			error = shim_convert_result(
				"rdma_set_option",
				rdmanic_conn_set_bind_flags(id->conns[index], flags));
	}
	if (!error)
		id->bind_flags = flags;
	return error;
}

static int option_set_id_option(struct id *id, int name, const void *value, size_t length)
{
	SHIM_LOCKED();
	const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
	int error = id_check_state(id, "rdma_set_option", ANY_STATE);

	if (error)
		return error;
	if (name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return shim_set_error(
			ENOSYS, "rdma_set_option: optname %d is unknown at level RDMA_OPTION_ID",
			name);
	if (length != (is_flag ? sizeof(int) : sizeof(uint8_t)))
		return shim_set_error(EINVAL,
				      "rdma_set_option: optlen is %zu, but optname %d needs %zu",
				      length, name, is_flag ? sizeof(int) : sizeof(uint8_t));
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->tos = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (id->cm.qp_type != IBV_QPT_RC || *(const uint8_t *)value > MAX_ACK_TIMEOUT)
			return shim_set_error(
				EINVAL,
				"rdma_set_option: RDMA_OPTION_ID_ACK_TIMEOUT needs a value of at "
				"most %u and an RC id; got %u and qp_type %d",
				MAX_ACK_TIMEOUT, *(const uint8_t *)value, id->cm.qp_type);
		id->ack_timeout = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_AFONLY:
		error = option_set_bind_flag(id, RDMANIC_BIND_OWN_FAMILY, *(const int *)value,
					     STATE_BIT(ID_IDLE) | STATE_BIT(ID_BOUND));
		id->has_afonly_option |= !error;
		return error;
	default:
		return option_set_bind_flag(id, RDMANIC_BIND_REUSEADDR, *(const int *)value,
					    *(const int *)value ? ~STATE_BIT(ID_LISTENING)
								: STATE_BIT(ID_IDLE));
	}
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	if (level != RDMA_OPTION_ID)
		return errno_to_status(level == RDMA_OPTION_IB ? EOPNOTSUPP : ENOSYS);
	return errno_to_status(option_set_id_option(to_id(id), optname, optval, optlen));
}

static int option_check_ece_call(const char *call, struct rdma_cm_id *id, const struct ibv_ece *ece)
{
	if (!id || id->qp || !ece)
		return shim_set_error(EINVAL, "%s: id or ece is NULL, or id->qp is set", call);
	return id_check_state(to_id(id), call, ANY_STATE);
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	SHIM_LOCKED();
	int error = option_check_ece_call(__func__, id, ece);

	if (!error && (!ece->vendor_id || ece->comp_mask))
		error = shim_set_error(EINVAL,
				       "rdma_set_local_ece: needs a vendor_id and comp_mask 0; got "
				       "%#x and %#x",
				       ece->vendor_id, ece->comp_mask);
	if (!error)
		to_id(id)->ece = (struct ibv_ece){ ece->vendor_id & VENDOR_ID_MASK, ece->options };
	return errno_to_status(error);
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	SHIM_LOCKED();
	const int error = option_check_ece_call(__func__, id, ece);

	if (!error) {
		rdmanic_conn_peer_ece(to_id(id)->conn, &ece->vendor_id, &ece->options);
		ece->comp_mask = 0;
	}
	return errno_to_status(error);
}
