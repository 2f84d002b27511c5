/* SPDX-License-Identifier: BSD-3-Clause */
/* The fields of struct test_config by name, for the command line and the prompt. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "error.h"
#include "mr_type.h"
#include "test_config.h"
#include "text.h"
#include "workload.h"

constexpr uint64_t MAX_QPS = 1 << 24;

#define RETURN_NAME(index, ...)                                                                    \
	static const char *const names[] = { __VA_ARGS__ };                                        \
	return (index) < RTE_DIM(names) ? names[index] : nullptr

static const char *setting_get_mode_name(uint64_t index)
{
	RETURN_NAME(index, "bw", "lat");
}

static const char *setting_get_qp_name(uint64_t index)
{
	RETURN_NAME(index, "rc", "uc", "ud");
}

static const char *setting_get_memory_name(uint64_t index)
{
	RETURN_NAME(index, "shared", "heap");
}

static const char *setting_get_data_name(uint64_t index)
{
	RETURN_NAME(index, "static", "fresh", "cold");
}

static const char *setting_get_order_name(uint64_t index)
{
	RETURN_NAME(index, "creation", "random");
}

static const char *setting_get_flag_name(uint64_t index)
{
	RETURN_NAME(index, "off", "on");
}

static const char *setting_get_op_name(uint64_t index)
{
	return workload_get(index) ? workload_get(index)->name : nullptr;
}

static const char *setting_get_region_name(uint64_t index)
{
	return mr_type_get(index) ? mr_type_get(index)->name : nullptr;
}

#define CHOICE(field, names)                                                                       \
	offsetof(struct test_config, field), SETTING_CHOICE, 0, UINT8_MAX, names
#define FLAG(field) offsetof(struct test_config, field), SETTING_FLAG, 0, 1, setting_get_flag_name
#define NUMBER(field, kind, min, max)                                                              \
	offsetof(struct test_config, field), SETTING_##kind, min, max, nullptr

const struct setting settings[] = {
	{ "op", CHOICE(op, setting_get_op_name), "the operation (send)" },
	{ "mode", CHOICE(mode, setting_get_mode_name),
	  "measure bandwidth, or each message's latency (bw)" },
	{ "size", NUMBER(size, BYTES, 1, BIT(31)), "message sizes, as in 64,4k,1M (64)" },
	{ "seconds", NUMBER(duration_ns, TIME, 1, TEST_MAX_DURATION_NS),
	  "the duration for each size (1)" },
	{ "verify", FLAG(verify), "check every byte of every message" },
	{ "data", CHOICE(data, setting_get_data_name),
	  "the payload is untouched, written and read, or\nuncached and read (static)" },
	{ "qp", CHOICE(qp_type, setting_get_qp_name), "the type of queue pair (rc)" },
	{ "qps", NUMBER(qp_count, COUNT, 1, MAX_QPS),
	  "active QPs, used round-robin (one per lane)" },
	{ "order", CHOICE(qp_order, setting_get_order_name),
	  "the order of that round-robin (creation)" },
	{ "idle-qps", NUMBER(idle_qp_count, COUNT, 0, MAX_QPS),
	  "additional QPs that carry no traffic (0)" },
	{ "depth", NUMBER(depth, COUNT, 1, TEST_MAX_DEPTH),
	  "messages in flight on a lane (by size)" },
	{ "burst", NUMBER(burst, COUNT, 1, TEST_MAX_DEPTH), "requests in one call (by depth)" },
	{ "signal", NUMBER(signal_interval, COUNT, 1, TEST_MAX_DEPTH),
	  "requests per signaled request (one burst)" },
	{ "inline", FLAG(use_inline), "copy the data into the request" },
	{ "mem", CHOICE(memory, setting_get_memory_name),
	  "rdmanic_mem_alloc() or malloc() (shared)" },
	{ "region", CHOICE(mr_type, setting_get_region_name),
	  "how the memory is registered (plain)" },
	{ "working-set", NUMBER(working_set, BYTES, 0, BIT(40)),
	  "cycle through this much memory (one message)" },
	{ "offset", NUMBER(offset, BYTES, 0, 4095), "a message's offset from a cache line (0)" },
	{ "rate", NUMBER(rate, RATE, 0, TEST_MAX_RATE),
	  "open loop: messages per second, as in 50k,1M" },
	{ "nsid", NUMBER(nsid, COUNT, 1, UINT32_MAX - 1), "the NVMe namespace (1)" },
	{ "overwrite", FLAG(overwrite), "allow destroying an NVMe target's data" },
	{ "profile", FLAG(profile), "print the requests' latency by stage" },
	{},
};

static int setting_parse_rate(const char *name, const char *text, uint64_t *rate)
{
	static const char *const units[] = { "", "/s", "k", "k/s", "M", "M/s" };
	static const double factors[] = { 1, 1, 1e3, 1e3, 1e6, 1e6 };
	double value = -1;
	char copy[64];

	if (text_copy_trimmed(copy, sizeof(copy), text) == 0 && isdigit((unsigned char)copy[0])) {
		char *unit;
		double number = strtod(copy, &unit);

		for (unsigned int i = 0; i < RTE_DIM(units); i++)
			if (strcasecmp(text_trim(unit), units[i]) == 0)
				value = number * factors[i];
	}
	if (value < 0)
		return set_error(EINVAL, "%s '%.64s' is not a rate like 5000, 50k or 1.5M", name,
				 text);
	if ((value > 0 && value < 1) || value > TEST_MAX_RATE)
		return set_error(ERANGE, "%s '%s' is outside 1 to 1000M per second", name, text);
	*rate = (uint64_t)(value + 1e-6);
	return 0;
}

const char *setting_format_choices(const struct setting *setting, char *text, size_t size)
{
	size_t used = 0;

	for (uint64_t i = 0; setting->get_choice_name(i) && used < size; i++)
		used += snprintf(text + used, size - used, "%s%s", i ? "|" : "",
				 setting->get_choice_name(i));
	return text;
}

static int setting_parse_choice(const struct setting *setting, const char *text, uint64_t *value)
{
	char buffer[128];

	if (text_copy_trimmed(buffer, sizeof(buffer), text) == 0)
		for (*value = 0; setting->get_choice_name(*value); ++*value)
			if (strcasecmp(buffer, setting->get_choice_name(*value)) == 0)
				return 0;
	return set_error(EINVAL, "%s '%.64s' is not one of %s", setting->name, text,
			 setting_format_choices(setting, buffer, sizeof(buffer)));
}

int setting_parse_value(const struct setting *setting, const char *text, uint64_t *value)
{
	switch (setting->kind) {
	case SETTING_COUNT:
		return text_parse_number(setting->name, text, setting->min, setting->max, value);
	case SETTING_BYTES:
		return text_parse_size(setting->name, text, setting->min, setting->max, value);
	case SETTING_RATE:
		return setting_parse_rate(setting->name, text, value);
	case SETTING_TIME:
		return text_parse_duration(setting->name, text, value);
	default:
		return setting_parse_choice(setting, text, value);
	}
}

const struct setting *setting_find(const char *name)
{
	for (const struct setting *setting = settings; setting->name; setting++)
		if (strcasecmp(name, setting->name) == 0)
			return setting;
	return nullptr;
}

uint64_t setting_get_value(const struct setting *setting, const struct test_config *config)
{
	return *(const uint64_t *)((const char *)config + setting->offset);
}

void setting_set_value(const struct setting *setting, struct test_config *config, uint64_t value)
{
	*(uint64_t *)((char *)config + setting->offset) = value;
}

int setting_parse_into_config(const struct setting *setting, struct test_config *config,
			      const char *text)
{
	uint64_t value = 0;
	int ret = setting_parse_value(setting, text, &value);

	if (ret == 0)
		setting_set_value(setting, config, value);
	return ret;
}

const char *test_config_get_choice(const struct test_config *config, const char *name)
{
	const struct setting *setting = setting_find(name);

	return setting->get_choice_name(setting_get_value(setting, config));
}
