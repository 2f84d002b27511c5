/* SPDX-License-Identifier: BSD-3-Clause */
/* The formats are those of Linux 6.1's drivers/infiniband/core/sysfs.c and uverbs_main.c. */
#include "attributes.h"

#include <stdio.h>
#include <string.h>

#include "objects.h"
#include "rate.h"

#define FORMAT_TEXT(...) ((void)snprintf(query->text, SYSFS_TEXT_BYTES, __VA_ARGS__))

/* uverbs_main.c: IB_UVERBS_MAJOR and IB_UVERBS_BASE_MINOR. */
constexpr int UVERBS_MAJOR = 231;
constexpr int UVERBS_BASE_MINOR = 192;

struct attribute_query {
	const struct sysfs_file *file;
	struct ibv_context *context;
	struct rdmanic_dev *dev;
	struct ibv_port_attr port;
	char *text;
	int error;
};

struct sysfs_entry {
	const char *suffix; /* of the path; the GID index follows a trailing '/' */
	enum sysfs_file_type type;
	const char *text; /* the constant text, or a parameter of `format` */
	void (*format)(struct attribute_query *query);
	bool is_device_unused; /* `format` needs only query->file */
};

static void attribute_format_groups(struct attribute_query *query, const uint8_t *bytes,
				    size_t size)
{
	for (size_t i = 0, length = 0; i < size; i += 2)
		length += (size_t)snprintf(query->text + length, SYSFS_TEXT_BYTES - length,
					   "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
}

static void attribute_format_guid(struct attribute_query *query)
{
	const __be64 guid = ibv_get_device_guid(query->file->device);

	attribute_format_groups(query, (const uint8_t *)&guid, sizeof(guid));
}

static void attribute_format_device_name(struct attribute_query *query)
{
	FORMAT_TEXT("%s", query->file->device->name);
}

static void attribute_format_device_number(struct attribute_query *query)
{
	FORMAT_TEXT("%d:%d", UVERBS_MAJOR, UVERBS_BASE_MINOR + query->file->device_index);
}

static void attribute_format_version(struct attribute_query *query)
{
	FORMAT_TEXT("%s", rdmanic_version());
}

static void attribute_format_spec(struct attribute_query *query)
{
	FORMAT_TEXT("%s", rdmanic_dev_info(query->dev)->name);
}

static void attribute_format_interface(struct attribute_query *query)
{
	FORMAT_TEXT("%s", rdmanic_dev_info(query->dev)->netdev);
}

static void attribute_format_node_type(struct attribute_query *query)
{
	FORMAT_TEXT("%s", rdmanic_cap_iw_cm(query->dev) ? "4: RNIC" : "1: CA");
}

static void attribute_format_state(struct attribute_query *query)
{
	FORMAT_TEXT("%s", query->port.state == IBV_PORT_ACTIVE ? "4: ACTIVE" : "1: DOWN");
}

static void attribute_format_physical_state(struct attribute_query *query)
{
	FORMAT_TEXT("%s", query->port.state == IBV_PORT_ACTIVE ? "5: LinkUp" : "3: Disabled");
}

static void attribute_format_rate(struct attribute_query *query)
{
	struct rdmanic_port_info info;

	rdmanic_port_query(query->dev, &info);
	FORMAT_TEXT("%s", port_info_get_rate(&info)->text);
}

static void attribute_format_lid(struct attribute_query *query)
{
	FORMAT_TEXT("0x%x", query->port.lid);
}

static void attribute_format_capabilities(struct attribute_query *query)
{
	FORMAT_TEXT("0x%08x", query->port.port_cap_flags);
}

static struct ibv_gid_entry attribute_get_gid_entry(struct attribute_query *query)
{
	struct ibv_gid_entry entry = {};

	if (ibv_query_gid_ex(query->context, PORT_NUM, (uint32_t)query->file->gid_index, &entry, 0))
		query->error = ENODATA;
	return entry;
}

static void attribute_format_gid(struct attribute_query *query)
{
	const struct ibv_gid_entry entry = attribute_get_gid_entry(query);

	attribute_format_groups(query, entry.gid.raw, sizeof(entry.gid));
	query->error = 0; /* an empty entry reads as zeros */
}

static void attribute_format_gid_type(struct attribute_query *query)
{
	FORMAT_TEXT("%s", attribute_get_gid_entry(query).gid_type == IBV_GID_TYPE_ROCE_V2
				  ? "RoCE v2"
				  : "IB/RoCE v1");
}

static void attribute_format_gid_interface(struct attribute_query *query)
{
	attribute_format_interface(query);
	if (!attribute_get_gid_entry(query).ndev_ifindex)
		query->error = ENODATA;
}

/* The data counters are in units of 4 bytes (Documentation/ABI/stable/sysfs-class-infiniband). */
static void attribute_match_counter(void *arg, const char *name, uint64_t value)
{
	struct attribute_query *query = arg;

	/* The port's statistics follow the device's counters, and may have the same names. */
	if (!query->text[0] && strcmp(name, query->file->entry->text) == 0)
		FORMAT_TEXT("%llu", (unsigned long long)value / (strstr(name, "_bytes") ? 4 : 1));
}

static void attribute_format_counter(struct attribute_query *query)
{
	rdmanic_dev_counters(query->dev, attribute_match_counter, query);
}

static const struct sysfs_entry common_entries[] = {
	{ SYSFS_DEVICES, SYSFS_DIRECTORY },
	{ SYSFS_VERBS_DEVICES, SYSFS_DIRECTORY },
	{ SYSFS_VERBS_DEVICES "/abi_version", SYSFS_ATTRIBUTE, "6" },
	{ SYSFS_DEVICE_NODES, SYSFS_DIRECTORY },
	{ SYSFS_DEVICE_NODES "/rdma_cm", SYSFS_DEVICE_NODE },
	{},
};

static const struct sysfs_entry node_entries[] = { { "", SYSFS_DEVICE_NODE }, {} };

static const struct sysfs_entry verbs_entries[] = {
	{ "", SYSFS_DIRECTORY },
	{ "/abi_version", SYSFS_ATTRIBUTE, "1" },
	{ "/dev", SYSFS_ATTRIBUTE, nullptr, attribute_format_device_number, true },
	{ "/ibdev", SYSFS_ATTRIBUTE, nullptr, attribute_format_device_name, true },
	{},
};

static const struct sysfs_entry device_entries[] = {
	{ "", SYSFS_DIRECTORY },
	{ "/board_id", SYSFS_ATTRIBUTE, nullptr, attribute_format_spec },
	{ "/device", SYSFS_DIRECTORY },
	{ SYSFS_NET_DIRECTORY, SYSFS_DIRECTORY, nullptr, attribute_format_interface },
	{ "/fw_ver", SYSFS_ATTRIBUTE, nullptr, attribute_format_version, true },
	{ "/hca_type", SYSFS_ATTRIBUTE, "rdmanic" },
	{ "/hw_rev", SYSFS_ATTRIBUTE, "0x0" },
	{ "/node_desc", SYSFS_ATTRIBUTE, "rdmanic" },
	{ "/node_guid", SYSFS_ATTRIBUTE, nullptr, attribute_format_guid },
	{ "/node_type", SYSFS_ATTRIBUTE, nullptr, attribute_format_node_type },
	{ "/sys_image_guid", SYSFS_ATTRIBUTE, nullptr, attribute_format_guid },
	{ "/ports", SYSFS_DIRECTORY },
	{ "/ports/1", SYSFS_DIRECTORY },
	{ "/ports/1/cap_mask", SYSFS_ATTRIBUTE, nullptr, attribute_format_capabilities },
	{ "/ports/1/counters", SYSFS_DIRECTORY },
	{ "/ports/1/counters/port_rcv_data", SYSFS_ATTRIBUTE, "rx_bytes",
	  attribute_format_counter },
	{ "/ports/1/counters/port_rcv_packets", SYSFS_ATTRIBUTE, "rx_packets",
	  attribute_format_counter },
	{ "/ports/1/counters/port_xmit_data", SYSFS_ATTRIBUTE, "tx_bytes",
	  attribute_format_counter },
	{ "/ports/1/counters/port_xmit_packets", SYSFS_ATTRIBUTE, "tx_packets",
	  attribute_format_counter },
	{ "/ports/1/gid_attrs", SYSFS_DIRECTORY },
	{ "/ports/1/gid_attrs/ndevs", SYSFS_DIRECTORY },
	{ "/ports/1/gid_attrs/ndevs/", SYSFS_ATTRIBUTE, nullptr, attribute_format_gid_interface },
	{ "/ports/1/gid_attrs/types", SYSFS_DIRECTORY },
	{ "/ports/1/gid_attrs/types/", SYSFS_ATTRIBUTE, nullptr, attribute_format_gid_type },
	{ "/ports/1/gids", SYSFS_DIRECTORY },
	{ "/ports/1/gids/", SYSFS_ATTRIBUTE, nullptr, attribute_format_gid },
	{ "/ports/1/lid", SYSFS_ATTRIBUTE, nullptr, attribute_format_lid },
	{ "/ports/1/lid_mask_count", SYSFS_ATTRIBUTE, "0" },
	{ "/ports/1/link_layer", SYSFS_ATTRIBUTE, "Ethernet" },
	{ "/ports/1/phys_state", SYSFS_ATTRIBUTE, nullptr, attribute_format_physical_state },
	{ "/ports/1/pkeys", SYSFS_DIRECTORY },
	{ "/ports/1/pkeys/0", SYSFS_ATTRIBUTE, "0xffff" },
	{ "/ports/1/rate", SYSFS_ATTRIBUTE, nullptr, attribute_format_rate },
	{ "/ports/1/sm_lid", SYSFS_ATTRIBUTE, "0x0" },
	{ "/ports/1/sm_sl", SYSFS_ATTRIBUTE, "0" },
	{ "/ports/1/state", SYSFS_ATTRIBUTE, nullptr, attribute_format_state },
	{},
};

static bool sysfs_visit_entries(const char *prefix, const struct sysfs_entry *entries,
				struct sysfs_file *file, sysfs_visit_fn *visit, void *arg)
{
	for (const struct sysfs_entry *entry = entries; entry->suffix; entry++) {
		const int length =
			snprintf(file->path, sizeof(file->path), "%s%s", prefix, entry->suffix);
		const bool is_per_gid = file->path[length - 1] == '/';

		file->entry = entry;
		file->type = entry->type;
		for (file->gid_index = 0; file->gid_index < (is_per_gid ? RDMANIC_GID_COUNT : 1);
		     file->gid_index++) {
			if (is_per_gid)
				snprintf(file->path + length, sizeof(file->path) - (size_t)length,
					 "%d", file->gid_index);
			if (visit(file, arg))
				return true;
		}
	}
	return false;
}

bool sysfs_for_each_file(struct sysfs_file *file, sysfs_visit_fn *visit, void *arg)
{
	int device_count = 0;
	struct ibv_device **devices = ibv_get_device_list(&device_count);
	bool is_ended;

	*file = (struct sysfs_file){};
	is_ended = sysfs_visit_entries("", common_entries, file, visit, arg);
	for (int i = 0; i < device_count && !is_ended; i++) {
		char node[IBV_SYSFS_PATH_MAX];

		file->device = devices[i];
		file->device_index = i;
		snprintf(node, sizeof(node), SYSFS_DEVICE_NODES "/%s", devices[i]->dev_name);
		is_ended = sysfs_visit_entries(node, node_entries, file, visit, arg) ||
			   sysfs_visit_entries(devices[i]->dev_path, verbs_entries, file, visit,
					       arg) ||
			   sysfs_visit_entries(devices[i]->ibdev_path, device_entries, file, visit,
					       arg);
	}
	ibv_free_device_list(devices);
	return is_ended;
}

int sysfs_format_file(const struct sysfs_file *file, char text[SYSFS_TEXT_BYTES])
{
	const struct sysfs_entry *entry = file->entry;
	struct attribute_query query = { .file = file, .text = text };

	snprintf(text, SYSFS_TEXT_BYTES, "%s", entry->format ? "" : entry->text);
	if (!entry->format)
		return 0;
	if (!entry->is_device_unused) {
		query.context = ibv_open_device(file->device);
		if (!query.context)
			return errno;
		query.dev = to_context(query.context)->dev;
		query.error = ibv_query_port(query.context, PORT_NUM, &query.port);
	}
	if (!query.error)
		entry->format(&query);
	if (query.context)
		ibv_close_device(query.context);
	return query.error;
}
