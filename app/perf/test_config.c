/* SPDX-License-Identifier: BSD-3-Clause */
#include "test_config.h"

#include <inttypes.h>

#include "clock.h"
#include "error.h"
#include "mr_type.h"
#include "workload.h"

constexpr uint64_t DEFAULT_SIZE = 64;
constexpr uint64_t DEFAULT_DEPTH = 512;
constexpr uint64_t DEFAULT_BYTES_IN_FLIGHT = 4 << 20;
constexpr uint64_t DEFAULT_BURST = 32;
constexpr uint64_t DEFAULT_LATENCY_SIGNAL = 64;
/* Above this size the default depth is 1: more would cost much memory and gain little. */
constexpr uint64_t HUGE_MESSAGE_BYTES = 64 << 20;

void test_config_init(struct test_config *config)
{
	*config = (struct test_config){ .duration_ns = NS_PER_S };
}

/* A listener receives its configuration from the network, so no parser has checked it. */
static int test_config_check_ranges(const struct test_config *config)
{
	for (const struct setting *setting = settings; setting->name; setting++) {
		uint64_t value = setting_get_value(setting, config);

		if (value > setting->max ||
		    (setting->get_choice_name && !setting->get_choice_name(value)))
			return set_error(ERANGE,
					 "--%s %" PRIu64 " exceeds %" PRIu64
					 " or is not a valid choice",
					 setting->name, value, setting->max);
	}
	return 0;
}

static void test_config_set_window_defaults(struct test_config *config)
{
	uint64_t min_depth = config->size > HUGE_MESSAGE_BYTES ? 1 : 4;

	if (!config->depth && config->mode == MODE_LAT && !config->rate)
		config->depth = 1;
	if (!config->depth) {
		config->depth = RTE_MIN(DEFAULT_BYTES_IN_FLIGHT / config->size, DEFAULT_DEPTH);
		config->depth = RTE_MAX(config->depth, min_depth);
		if (config->mode == MODE_BW)
			config->depth = RTE_MAX(config->depth, 2 * test_config_get_quantum(config));
		config->depth = RTE_MIN(config->depth, TEST_MAX_DEPTH);
	}
	if (!config->burst && config->mode == MODE_BW)
		config->burst = RTE_MIN(config->depth / 8, DEFAULT_BURST);
	if (!config->burst)
		config->burst = 1;
	/* --profile traces only signaled requests, so it signals all of them. */
	if (!config->signal_interval && config->mode == MODE_LAT && !config->profile)
		config->signal_interval =
			RTE_MAX(DEFAULT_LATENCY_SIGNAL / config->qp_count, UINT64_C(4));
	if (!config->signal_interval)
		config->signal_interval = config->burst;
}

static int test_config_check_consistency(const struct test_config *config, unsigned int lane_count)
{
	if (config->qp_count < lane_count)
		return set_error(EINVAL, "--qps %" PRIu64 " must be at least --lanes %u",
				 config->qp_count, lane_count);
	if (config->rate && config->rate < lane_count)
		return set_error(EINVAL, "--rate %" PRIu64 " must be at least --lanes %u",
				 config->rate, lane_count);
	if (test_config_get_quantum(config) > config->depth)
		return set_error(EINVAL, "--burst or --signal %" PRIu64 " exceeds --depth %" PRIu64,
				 test_config_get_quantum(config), config->depth);
	if (config->mode == MODE_LAT && config->burst > 1)
		return set_error(EINVAL, "--burst %" PRIu64 " must be 1 with --mode lat or --rate",
				 config->burst);
	if (config->mode == MODE_LAT && config->depth > 1 && !config->rate)
		return set_error(EINVAL,
				 "--depth %" PRIu64
				 " must be 1 with --mode lat, unless --rate is set",
				 config->depth);
	return 0;
}

static int test_config_check_device_limits(const struct test_config *config,
					   struct rdmanic_dev *dev, unsigned int lane_count)
{
	const struct rdmanic_dev_info *info = rdmanic_dev_info(dev);
	const struct test_config largest_share = test_config_get_lane_share(config, 0, lane_count);
	struct rdmanic_port_info port;

	rdmanic_port_query(dev, &port);
	if (config->qp_type != RDMANIC_QP_RC && !rdmanic_cap_unreliable(dev))
		return set_error(ENOTSUP, "--qp %s: %s has no UC or UD queue pairs",
				 test_config_get_choice(config, "qp"), info->name);
	if (config->qp_type == RDMANIC_QP_UD && config->size > port.path_mtu)
		return set_error(EMSGSIZE,
				 "--size %" PRIu64 ": a UD message on %s holds at most %u bytes",
				 config->size, info->name, port.path_mtu);
	if (config->size > info->limits.message_bytes)
		return set_error(EMSGSIZE,
				 "--size %" PRIu64 ": a message on %s holds at most %u bytes",
				 config->size, info->name, info->limits.message_bytes);
	if (config->use_inline && config->size > info->limits.inline_bytes)
		return set_error(EMSGSIZE,
				 "--size %" PRIu64 " exceeds the --inline limit of %s, %u bytes",
				 config->size, info->name, info->limits.inline_bytes);
	if (largest_share.qp_count + largest_share.idle_qp_count >= info->limits.qps)
		return set_error(ERANGE,
				 "--qps and --idle-qps put %" PRIu64
				 " QPs on one lane, and the limit is %u; use more --lanes",
				 largest_share.qp_count + largest_share.idle_qp_count,
				 info->limits.qps - 1);
	return 0;
}

int test_config_resolve(struct test_config *config, struct rdmanic_dev *dev,
			unsigned int lane_count)
{
	const struct workload *workload = workload_get(config->op);
	int ret = test_config_check_ranges(config);

	if (ret < 0)
		return ret;
	if (config->rate)
		config->mode = MODE_LAT;
	if (!config->size)
		config->size = workload->default_size ? workload->default_size : DEFAULT_SIZE;
	if (!config->qp_count)
		config->qp_count = lane_count;
	if (config->data == DATA_COLD && !config->working_set)
		config->working_set = COLD_WORKING_SET;
	if (!config->seed)
		config->seed = random_get_seed();
	test_config_set_window_defaults(config);
	ret = test_config_check_consistency(config, lane_count);
	if (ret == 0)
		ret = test_config_check_device_limits(config, dev, lane_count);
	if (ret == 0)
		ret = mr_type_check_config(config);
	return ret < 0 ? ret : workload->resolve_config(config, dev);
}

static uint64_t divide_among_lanes(uint64_t total, unsigned int lane_index, unsigned int lane_count)
{
	return total / lane_count + (lane_index < total % lane_count);
}

struct test_config test_config_get_lane_share(const struct test_config *config,
					      unsigned int lane_index, unsigned int lane_count)
{
	struct test_config share = *config;

	share.qp_count = divide_among_lanes(config->qp_count, lane_index, lane_count);
	share.idle_qp_count = divide_among_lanes(config->idle_qp_count, lane_index, lane_count);
	share.rate = divide_among_lanes(config->rate, lane_index, lane_count);
	share.seed += lane_index;
	return share;
}
