/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The parameters of one run. The command line, the prompt, the JSON output and the listener's
 * validation all use the `settings` table.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <rdmanic.h>

enum test_mode : uint64_t {
	MODE_BW,
	MODE_LAT,
};

enum memory_type : uint64_t {
	MEMORY_SHARED,
	MEMORY_HEAP,
};

enum qp_order : uint64_t {
	ORDER_CREATION,
	ORDER_RANDOM,
};

enum data_mode : uint64_t {
	DATA_STATIC, /* neither endpoint accesses the payload */
	DATA_FRESH,  /* the sender writes each message, and the receiver reads it */
	DATA_COLD,   /* the messages cycle through COLD_WORKING_SET, and the receiver reads them */
};

constexpr uint64_t COLD_WORKING_SET = 128 << 20;

/* Every field is 64 bits wide, because MESSAGE_CONFIG sends the struct as an array of words. */
struct test_config {
	uint64_t op; /* an index for workload_get() */
	enum test_mode mode;
	uint64_t qp_type; /* enum rdmanic_qp_type */
	enum memory_type memory;
	enum data_mode data;
	enum qp_order qp_order;
	uint64_t mr_type; /* an index for mr_type_get() */
	/* For the next four, 0 makes test_config_resolve() choose the default. */
	uint64_t size;
	uint64_t depth;
	uint64_t burst;
	uint64_t signal_interval;
	/* The next three are totals; test_config_get_lane_share() divides them. */
	uint64_t qp_count;
	uint64_t idle_qp_count;
	uint64_t rate;
	uint64_t use_inline;
	uint64_t working_set;
	uint64_t offset;
	uint64_t verify;
	uint64_t nsid;
	uint64_t overwrite;
	uint64_t profile;
	uint64_t duration_ns;
	uint64_t seed;
};

constexpr size_t TEST_CONFIG_WORDS = sizeof(struct test_config) / sizeof(uint64_t);
constexpr uint64_t TEST_MAX_DEPTH = 16384;
constexpr uint64_t TEST_MAX_RATE = 1'000'000'000;
constexpr uint64_t TEST_MAX_DURATION_NS = UINT64_C(1000000000) * 3600 * 24 * 366;

enum setting_kind : uint8_t {
	SETTING_CHOICE,
	SETTING_COUNT,
	SETTING_BYTES,
	SETTING_RATE,
	SETTING_TIME,
	SETTING_FLAG,
};

struct setting {
	const char *name;
	size_t offset;
	enum setting_kind kind;
	uint64_t min;
	uint64_t max;
	const char *(*get_choice_name)(uint64_t index); /* nullptr past the last index */
	const char *help;
};

/* The last entry has a null `name`. */
extern const struct setting settings[];

const struct setting *setting_find(const char *name);
[[nodiscard]] int setting_parse_value(const struct setting *setting, const char *text,
				      uint64_t *value);
uint64_t setting_get_value(const struct setting *setting, const struct test_config *config);
void setting_set_value(const struct setting *setting, struct test_config *config, uint64_t value);
[[nodiscard]] int setting_parse_into_config(const struct setting *setting,
					    struct test_config *config, const char *text);

/* Writes "send|write|..." and returns `text`. */
const char *setting_format_choices(const struct setting *setting, char *text, size_t size);

/* Returns the selected choice of the setting `name`: for "op", "send" or another operation. */
const char *test_config_get_choice(const struct test_config *config, const char *name);

void test_config_init(struct test_config *config);

/* Fills in the defaults, and fails if `config` is inconsistent or `dev` does not support it. */
[[nodiscard]] int test_config_resolve(struct test_config *config, struct rdmanic_dev *dev,
				      unsigned int lane_count);

/* Returns one lane's share of a resolved configuration. */
struct test_config test_config_get_lane_share(const struct test_config *config,
					      unsigned int lane_index, unsigned int lane_count);

/* --verify writes and reads every message itself, so these two are false with it. */
static inline bool test_config_writes_payload(const struct test_config *config)
{
	return config->data == DATA_FRESH && !config->verify;
}

static inline bool test_config_reads_payload(const struct test_config *config)
{
	return config->data != DATA_STATIC && !config->verify;
}

/* Returns the number of consecutive messages that one QP sends in the round-robin. */
static inline uint64_t test_config_get_quantum(const struct test_config *config)
{
	if (config->mode == MODE_LAT)
		return 1;
	return config->burst > config->signal_interval ? config->burst : config->signal_interval;
}
