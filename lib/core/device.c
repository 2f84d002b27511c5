/* SPDX-License-Identifier: BSD-3-Clause */
#include "device.h"

#include <stdlib.h>
#include <unistd.h>

#include <rte_string_fns.h>

#include "address.h"
#include "cancel.h"
#include "cm.h"
#include "device_specs.h"
#include "error.h"
#include "ether.h"
#include "fork.h"
#include "iwarp.h"
#include "monitor.h"
#include "mw.h"
#include "padding.h"
#include "roce.h"
#include "shared_block.h"
#include "text.h"

constexpr uint32_t PORT_CAP_CM_SUPPORTED = UINT32_C(1) << 16; /* IBV_PORT_CM_SUP */

const char *rdmanic_error(void)
{
	return error_get_message();
}

const char *rdmanic_version(void)
{
	return RDMANIC_VERSION;
}

/* The modified EUI-64 of `mac`, as in an IPv6 link-local address. */
static uint64_t device_mac_to_guid(const uint8_t mac[6])
{
	const uint8_t bytes[] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };

	return get_be64(bytes);
}

static void device_fill_info(struct rdmanic_dev *dev)
{
	const bool has_multicast =
		rdmanic_driver_has(dev->driver_caps, RDMANIC_DRIVER_CAP_MULTICAST);
	const struct port *port = dev->port;

	dev->info = (struct rdmanic_dev_info){
		.name = port->name,
		.link = dev->kind,
		.transport = dev->transport->name,
		.generation = port->generation,
		.netdev = port->netdev,
		.guid = device_mac_to_guid(port->mac),
		.limits = {
			.lanes = SHM_LAST_SLOT,
			.qps = LANE_QPS,
			.queue_depth = QUEUE_DEPTH_MAX,
			.cq_depth = CQ_DEPTH_MAX,
			.sge = SGE_MAX,
			.inline_bytes = INLINE_MAX,
			.message_bytes = MESSAGE_MAX,
			.keys = MKEYS_MAX,
			.read_depth = READ_DEPTH_MAX,
			.multicast_groups = has_multicast ? MULTICAST_GROUPS_MAX : 0,
		},
	};
	cm_get_limits(port, &dev->info.limits);
	clear_trailing_padding(&dev->info.limits, reject_data);
	memcpy(dev->info.mac, port->mac, sizeof(port->mac));
}

static int device_open_port(struct rdmanic_dev *dev, const struct spec *spec)
{
	struct port *port = nullptr;
	int ret = port_open(spec, &port);

	if (ret < 0)
		return ret;
	dev->transport = port->kind == PORT_STREAM ? &iwarp_transport : &roce_transport;
	if (port->kind == PORT_ETHERNET)
		return ether_port_open(port, spec, &dev->port);
	dev->port = port;
	return 0;
}

static int device_init(struct rdmanic_dev *dev, const struct spec *spec)
{
	const char *drop = spec_get(spec, "drop");
	const char *extensions = spec_get(spec, "extensions");
	bool has_extensions = true;
	int ret = drop ? text_parse_probability("drop", drop, &dev->drop_probability) : 0;

	if (ret == 0 && extensions)
		ret = text_parse_bool("extensions", extensions, &has_extensions);
	if (ret == 0)
		ret = device_open_port(dev, spec);
	if (ret == 0 && !has_extensions)
		dev->port->disabled_features = UINT32_MAX;
	if (ret == 0)
		ret = caps_compute(dev, spec);
	if (ret == 0)
		ret = shm_attach(dev->port->name, &dev->shm);
	if (ret == 0 && dev->port->shares_address)
		ret = shm_reserve_address(dev->shm, dev->port->name, &dev->reservation_fd);
	if (ret == 0)
		ret = port_monitor_start(&dev->port_monitor, dev->port, &dev->lock);
	if (ret == 0) {
		text_copy_trimmed(dev->kind, sizeof(dev->kind), spec->kind);
		device_fill_info(dev);
	}
	return ret;
}

static bool device_spec_is_blank(const char *text)
{
	return !text || !text[strspn(text, " \t\r\n")];
}

int rdmanic_dev_open(const char *text, struct rdmanic_dev **out)
{
	CANCEL_DISABLED();
	struct rdmanic_dev *dev;
	char first_spec[SPEC_BYTES + 1]; /* so that a SPEC that is too long stays too long */
	char expanded[SPEC_BYTES];
	char alias[ALIAS_BYTES];
	struct spec spec = {};
	int ret;

	if (device_spec_is_blank(text))
		text = device_specs_copy_first(first_spec, sizeof(first_spec));
	fork_block(); /* dev_alias_expand() opens a file */
	ret = dev_alias_expand(text, expanded, alias);
	fork_unblock();
	if (ret == 0)
		ret = spec_parse(expanded, &spec);
	if (ret < 0)
		return ret;
	dev = aligned_alloc(RTE_CACHE_LINE_SIZE, sizeof(*dev));
	if (!dev)
		return set_error_no_memory("a device");
	*dev = (struct rdmanic_dev){ .lock = PTHREAD_MUTEX_INITIALIZER,
				     .reservation_fd = -1,
				     .lanes_lock = PTHREAD_MUTEX_INITIALIZER };
	memcpy(dev->alias, alias, sizeof(alias));
	list_init(&dev->lanes);
	ret = mkey_table_init(&dev->keys, dev);
	if (ret == 0)
		ret = device_init(dev, &spec);
	if (ret < 0)
		rdmanic_dev_close(dev);
	else
		*out = dev;
	return ret;
}

void rdmanic_dev_close(struct rdmanic_dev *dev)
{
	CANCEL_DISABLED();
	if (!dev)
		return;
	/* In a forked child, only the shared blocks and the copied heap remain of the device. */
	if (dev->shm && !shm_is_owner_process(dev->shm)) {
		shared_blocks_free_all(&dev->keys);
		return;
	}
	list_for_each(node, &dev->lanes)
		rdmanic_lane_close(&list_entry(node, struct core_lane, node)->base);
	port_monitor_stop(&dev->port_monitor);
	fork_close_fd(&dev->reservation_fd);
	if (dev->shm)
		shm_detach(dev->shm);
	if (dev->port)
		dev->port->ops->close(dev->port);
	mkey_table_fini(&dev->keys);
	free(dev);
}

const struct rdmanic_dev_info *rdmanic_dev_info(const struct rdmanic_dev *dev)
{
	return &dev->info;
}

struct rdmanic_port_info device_get_port_info(const struct rdmanic_dev *dev,
					      const struct port_state *state)
{
	return (struct rdmanic_port_info){
		.up = state->up,
		.speed_mbps = state->speed_mbps,
		.mtu = load_relaxed(&dev->port->mtu),
		.path_mtu = port_get_path_mtu(dev->port),
		.capabilities = PORT_CAP_CM_SUPPORTED,
	};
}

void rdmanic_dev_card(struct rdmanic_dev *dev, struct rdmanic_lane_card *card)
{
	const struct rdmanic_dev_info *info = &dev->info;

	*card = (struct rdmanic_lane_card){ .pid = getpid(),
					    .guid = info->guid,
					    .verbs_caps = dev->verbs_caps,
					    .driver_caps = dev->driver_caps };
	memcpy(card->mac, info->mac, sizeof(card->mac));
	strlcpy(card->comm, program_invocation_short_name, sizeof(card->comm));
	strlcpy(card->alias, dev->alias, sizeof(card->alias));
	strlcpy(card->link, info->link, sizeof(card->link));
	strlcpy(card->transport, info->transport, sizeof(card->transport));
	strlcpy(card->generation, info->generation, sizeof(card->generation));
	strlcpy(card->netdev, info->netdev, sizeof(card->netdev));
	rdmanic_port_query(dev, &card->port);
	clear_trailing_padding(card, port);
}

void rdmanic_port_query(struct rdmanic_dev *dev, struct rdmanic_port_info *info)
{
	const struct port_state state = port_monitor_get_state(&dev->port_monitor);

	*info = device_get_port_info(dev, &state);
	clear_trailing_padding(info, capabilities);
}

void rdmanic_dev_list(rdmanic_text_fn *report, void *arg)
{
	port_list_devices(report, arg);
}

void rdmanic_dev_tables(const struct rdmanic_dev *dev, rdmanic_text_fn *report, void *arg)
{
	if (dev->port->ops->dump_tables)
		dev->port->ops->dump_tables(dev->port, report, arg);
}

void rdmanic_dev_counters(struct rdmanic_dev *dev, rdmanic_number_fn *report, void *arg)
{
	struct counters sum;

	shm_sum_counters(dev->shm, &sum);
	counters_report(&sum, report, arg);
	if (dev->port->ops->get_statistics) {
		pthread_mutex_lock(&dev->lock);
		dev->port->ops->get_statistics(dev->port, report, arg);
		pthread_mutex_unlock(&dev->lock);
	}
}

int rdmanic_pd_alloc(struct rdmanic_dev *dev, struct rdmanic_pd **pd)
{
	return pd_alloc(&dev->keys, pd);
}

int rdmanic_mw_alloc(struct rdmanic_pd *pd, enum rdmanic_mw_type type, struct rdmanic_mw **mw)
{
	bool is_type_2 = type == RDMANIC_MW_TYPE_2;
	int ret = verbs_cap_require(
		pd->table->dev->verbs_caps,
		is_type_2 ? RDMANIC_VERBS_CAP_MEM_WINDOW_2B : RDMANIC_VERBS_CAP_MEM_WINDOW,
		is_type_2 ? "a type 2 memory window" : "a type 1 memory window");

	if (!is_type_2 && type != RDMANIC_MW_TYPE_1)
		return set_error(EINVAL,
				 "rdmanic_mw_alloc: type %d is neither RDMANIC_MW_TYPE_1 nor "
				 "RDMANIC_MW_TYPE_2",
				 type);
	return ret < 0 ? ret : mw_alloc(pd, is_type_2 ? MKEY_MW_TYPE_2 : MKEY_MW_TYPE_1, mw);
}

int rdmanic_mem_alloc(struct rdmanic_dev *dev, size_t length, void **addr)
{
	return shared_block_alloc(&dev->keys, length, addr);
}

int rdmanic_mem_free(struct rdmanic_dev *dev, void *addr)
{
	return shared_block_free(&dev->keys, addr);
}
