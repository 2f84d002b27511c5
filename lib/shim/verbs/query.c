/* SPDX-License-Identifier: BSD-3-Clause */
/* Queries of the device, its port and its GID table. */
#include <endian.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "additions.h"
#include "objects.h"
#include "private.h"
#include "rate.h"

#undef ibv_query_port

/* A locally administered OUI, because applications apply workarounds for real vendor IDs. */
constexpr uint32_t VENDOR_ID = 0x02524e;
constexpr uint64_t CLOCK_KHZ = 1000000; /* timestamps are in nanoseconds */
constexpr uint8_t PHYS_STATE_DISABLED = 3;
constexpr uint8_t PHYS_STATE_LINK_UP = 5;

static int query_clamp_to_int(uint64_t value)
{
	return value < INT_MAX ? (int)value : INT_MAX;
}

/* The burst API enforces the limit of MRs and MWs, and has none for CQs, SRQs and PDs. */
uint32_t device_get_object_limit(const struct rdmanic_dev *dev, enum object_type type)
{
	const struct rdmanic_limits *limits = &rdmanic_dev_info(dev)->limits;

	if (type == OBJECT_PD)
		return limits->keys;
	/* rdma_create_qp() creates two CQs for each QP. */
	return type == OBJECT_CQ ? 2 * limits->qps : limits->qps;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct rdmanic_dev *dev = to_context(context)->dev;
	const struct rdmanic_dev_info *info = rdmanic_dev_info(dev);
	const struct rdmanic_limits *limits = &info->limits;
	const struct rdmanic_verbs_caps caps = rdmanic_verbs_caps(dev);
	const bool multicast =
		rdmanic_driver_has(rdmanic_driver_caps(dev), RDMANIC_DRIVER_CAP_MULTICAST);
	const int qps = query_clamp_to_int(limits->qps);
	const int keys = query_clamp_to_int(limits->keys);

	*attr = (struct ibv_device_attr){
		.node_guid = htobe64(info->guid),
		.sys_image_guid = rdmanic_verbs_has(caps, RDMANIC_VERBS_CAP_SYS_IMAGE_GUID)
					  ? htobe64(info->guid)
					  : 0,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = VENDOR_ID,
		.device_cap_flags = (uint32_t)caps.bits,
		.max_qp = query_clamp_to_int(device_get_object_limit(dev, OBJECT_QP)),
		.max_qp_wr = query_clamp_to_int(limits->queue_depth),
		.max_sge = query_clamp_to_int(limits->sge),
		.max_sge_rd = rdmanic_cap_read_multi_sge(dev) ? query_clamp_to_int(limits->sge) : 1,
		.max_cq = query_clamp_to_int(device_get_object_limit(dev, OBJECT_CQ)),
		.max_cqe = query_clamp_to_int(limits->cq_depth),
		.max_mr = keys,
		.max_pd = query_clamp_to_int(device_get_object_limit(dev, OBJECT_PD)),
		.max_mw = rdmanic_verbs_has(caps, RDMANIC_VERBS_CAP_MEM_WINDOW) ? keys : 0,
		.max_qp_rd_atom = query_clamp_to_int(limits->read_depth),
		.max_qp_init_rd_atom = query_clamp_to_int(limits->read_depth),
		.max_res_rd_atom = query_clamp_to_int((uint64_t)limits->read_depth * limits->qps),
		.atomic_cap = rdmanic_cap_atomics(dev) ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.max_mcast_grp = multicast ? query_clamp_to_int(limits->multicast_groups) : 0,
		.max_mcast_qp_attach = multicast ? qps : 0,
		.max_total_mcast_qp_attach =
			query_clamp_to_int((uint64_t)limits->multicast_groups * limits->qps),
		.max_ah = rdmanic_cap_eth_ah(dev) ? INT_MAX : 0,
		.max_srq = query_clamp_to_int(device_get_object_limit(dev, OBJECT_SRQ)),
		.max_srq_wr = query_clamp_to_int(limits->queue_depth),
		.max_srq_sge = query_clamp_to_int(limits->sge),
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	snprintf(attr->fw_ver, sizeof(attr->fw_ver), "%s", rdmanic_version());
	return 0;
}

void query_copy_struct(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, to_size < from_size ? to_size : from_size);
}

static struct ibv_odp_caps query_get_odp_caps(const struct rdmanic_dev *dev)
{
	const uint32_t messages =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t connected = messages | IBV_ODP_SUPPORT_WRITE;

	if (!rdmanic_driver_has(rdmanic_driver_caps(dev), RDMANIC_DRIVER_CAP_ODP))
		return (struct ibv_odp_caps){ 0 };
	return (struct ibv_odp_caps){
		.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.per_transport_caps = {
			.rc_odp_caps = connected | IBV_ODP_SUPPORT_READ | (rdmanic_cap_atomics(dev) ? IBV_ODP_SUPPORT_ATOMIC : 0),
			.uc_odp_caps = rdmanic_cap_unreliable(dev) ? connected : 0,
			.ud_odp_caps = rdmanic_cap_unreliable(dev) ? messages : 0,
		},
	};
}

static int verbs_query_device_ex(struct ibv_context *context,
				 const struct ibv_query_device_ex_input *input,
				 struct ibv_device_attr_ex *out, size_t size)
{
	const struct rdmanic_dev *dev = to_context(context)->dev;
	struct ibv_device_attr_ex attr = {
		.odp_caps = query_get_odp_caps(dev),
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.device_cap_flags_ex = rdmanic_verbs_caps(dev).bits,
		.phys_port_cnt_ex = 1,
	};

	if (size < sizeof(attr.orig_attr))
		return EINVAL;
	ibv_query_device(context, &attr.orig_attr);
	if (!rdmanic_op_lacks(dev, RDMANIC_OP_TSO))
		attr.tso_caps = (struct ibv_tso_caps){ RDMANIC_TSO_BYTES_MAX, 1U << IBV_QPT_UD };
	query_copy_struct(out, size, &attr, sizeof(attr));
	return 0;
}

static int verbs_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return EINVAL;
	if (values->comp_mask)
		clock_gettime(CLOCK_MONOTONIC, &values->raw_clock);
	return 0;
}

uint16_t device_get_lid(const struct rdmanic_dev *dev)
{
	return strcmp(rdmanic_dev_info(dev)->link, "local") == 0 ? LOCAL_LID : 0;
}

static int query_check_port(const char *call, uint32_t port)
{
	return port == PORT_NUM
		       ? 0
		       : shim_set_error(EINVAL,
					"%s: port_num is %u, but the device has only port 1", call,
					port);
}

static int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out,
			    size_t size)
{
	SHIM_LOCKED();
	struct rdmanic_dev *dev = to_context(context)->dev;
	struct rdmanic_port_info info;
	struct ibv_port_attr attr;

	if (query_check_port("ibv_query_port", port))
		return EINVAL;
	if (context_is_inherited(to_context(context)))
		return shim_set_inherited_error("ibv_query_port");
	rdmanic_port_query(dev, &info);
	attr = (struct ibv_port_attr){
		.state = info.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = mtu_from_bytes(info.path_mtu),
		.gid_tbl_len = query_clamp_to_int(rdmanic_gid_count(dev)),
		.port_cap_flags =
			IBV_PORT_CM_SUP | (rdmanic_cap_eth_ah(dev) ? IBV_PORT_IP_BASED_GIDS : 0),
		.max_msg_sz = rdmanic_dev_info(dev)->limits.message_bytes,
		.pkey_tbl_len = 1,
		.lid = device_get_lid(dev),
		.max_vl_num = 1,
		.active_width = port_info_get_rate(&info)->width,
		.active_speed = port_info_get_rate(&info)->speed,
		.phys_state = info.up ? PHYS_STATE_LINK_UP : PHYS_STATE_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = rdmanic_cap_eth_ah(dev) ? IBV_QPF_GRH_REQUIRED : 0,
	};
	query_copy_struct(out, size, &attr, sizeof(attr));
	return 0;
}

int verbs_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed)
{
	static const char call[] = "ibv_query_port_speed";
	constexpr uint32_t unit_mbps = 100;
	struct rdmanic_port_info info;

	if (query_check_port(call, port_num))
		return EINVAL;
	if (context_is_inherited(to_context(context)))
		return shim_set_inherited_error(call);
	rdmanic_port_query(to_context(context)->dev, &info);
	*speed = port_info_get_speed_mbps(&info) / unit_mbps;
	return 0;
}

/* The exported symbol serves applications built before port_cap_flags2 was added. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	return verbs_query_port(context, port_num, (struct ibv_port_attr *)port_attr,
				offsetof(struct ibv_port_attr, port_cap_flags2));
}

uint32_t device_map_gid_index(const struct rdmanic_dev *dev, uint32_t index)
{
	struct in6_addr gid;

	for (uint32_t i = 0; index == 0 && i < rdmanic_gid_count(dev); i++) {
		if (rdmanic_gid_query(dev, i, &gid) == 0 && !IN6_IS_ADDR_UNSPECIFIED(&gid))
			return i;
	}
	return index;
}

/* Returns ENODATA, with a zero GID in `entry`, if the table entry is empty. */
static int query_get_gid_entry(const char *call, struct ibv_context *context, uint32_t port,
			       uint32_t index, struct ibv_gid_entry *entry)
{
	CANCEL_DISABLED(); /* if_nametoindex() may be a cancellation point */
	const struct rdmanic_dev *dev = to_context(context)->dev;
	struct in6_addr gid;
	int error = query_check_port(call, port);

	if (!error)
		error = shim_convert_result(
			call, rdmanic_gid_query(dev, device_map_gid_index(dev, index), &gid));
	if (error)
		return error;
	*entry = (struct ibv_gid_entry){
		.gid_index = index,
		.port_num = port,
		.gid_type = rdmanic_cap_eth_ah(dev) ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB,
		.ndev_ifindex = if_nametoindex(rdmanic_dev_info(dev)->netdev),
	};
	memcpy(&entry->gid, &gid, sizeof(gid));
	return IN6_IS_ADDR_UNSPECIFIED(&gid) ? ENODATA : 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	const int error = query_get_gid_entry(__func__, context, port_num, (uint32_t)index, &entry);

	*gid = entry.gid;
	return errno_to_status(error == ENODATA ? 0 : error);
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       enum gid_type_sysfs *type)
{
	struct ibv_gid_entry entry = { 0 };
	const int error = query_get_gid_entry(__func__, context, port_num, index, &entry);

	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? GID_TYPE_ROCE_V2 : GID_TYPE_IB_ROCE_V1;
	return errno_to_status(error == ENODATA ? 0 : error);
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(*entry))
		return EINVAL;
	return query_get_gid_entry(__func__, context, port_num, gid_index, entry);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	const uint32_t length = rdmanic_gid_count(to_context(context)->dev);
	size_t count = 0;

	if (flags || entry_size < sizeof(*entries))
		return -EINVAL;
	for (uint32_t index = 0; index < length; index++) {
		struct ibv_gid_entry entry;

		if (query_get_gid_entry(__func__, context, PORT_NUM, index, &entry))
			continue;
		if (count == max_entries)
			return -shim_set_error(EINVAL,
					       "ibv_query_gid_table: the table has more entries "
					       "than max_entries %zu",
					       max_entries);
		query_copy_struct((char *)entries + count++ * entry_size, entry_size, &entry,
				  sizeof(entry));
	}
	return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (query_check_port(__func__, port_num) || index != 0)
		return errno_to_status(EINVAL);
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	return errno_to_status(
		query_check_port(__func__, port_num) || be16toh(pkey) != DEFAULT_PKEY ? EINVAL : 0);
}

void query_install_ops(struct verbs_context *verbs)
{
	verbs->query_device_ex = verbs_query_device_ex;
	verbs->query_port = verbs_query_port;
	verbs->query_rt_values = verbs_query_rt_values;
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
}
