/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <sched.h>
#include <string.h>

#include "eal_option.h"
#include "option_table.h"
#include "text.h"

constexpr uint64_t DEFAULT_TIMEOUT_NS = 5 * NS_PER_S;

static const char usage[] =
	"Usage: rdmanic-perf [OPTION...] [--listen | --connect ADDR]\n"
	"Measures RDMA message rate, bandwidth and latency. With neither --listen nor --connect\n"
	"it runs both endpoints, as two pinned processes. Defaults are in parentheses.\n";

/* True for the "024" of "1,024", where the comma is probably a thousands separator. */
static bool value_list_is_digit_group(const char *item)
{
	return item[0] == '0' && strspn(item, "0123456789") == 3;
}

static int value_list_parse(const struct setting *setting, const char *text,
			    struct value_list *list)
{
	char copy[1024];
	char *remainder = copy;
	int ret = text_copy_trimmed(copy, sizeof(copy), text);

	for (list->count = 0; ret == 0 && remainder; list->count++) {
		const char *item = strsep(&remainder, ",");

		if (list->count == MAX_LIST_VALUES)
			return set_error(E2BIG, "--%s takes at most %u values", setting->name,
					 MAX_LIST_VALUES);
		if (list->count && value_list_is_digit_group(item))
			return set_error(EINVAL,
					 "--%s '%s': a comma separates values, not thousands",
					 setting->name, text);
		ret = setting_parse_value(setting, item, &list->values[list->count]);
	}
	return ret;
}

static int options_parse_setting(const struct option_spec *spec, char *value)
{
	const struct setting *setting = setting_find(spec->name);
	struct options *options = spec->context;

	if (setting->offset == offsetof(struct test_config, size))
		return value_list_parse(setting, value, &options->sizes);
	if (setting->offset == offsetof(struct test_config, rate))
		return value_list_parse(setting, value, &options->rates);
	return setting_parse_into_config(setting, &options->config, value ? value : "on");
}

static int options_parse_cpus(const struct option_spec *spec, char *value)
{
	static const struct setting cpu = { "cpus", .kind = SETTING_COUNT, .max = CPU_SETSIZE - 1 };

	return value_list_parse(&cpu, value, spec->context);
}

/* Writes an option for each entry of `settings`, and returns their count. */
static size_t options_add_settings(struct options *options, struct option_spec *specs)
{
	static const char *const arguments[SETTING_FLAG + 1] = {
		[SETTING_COUNT] = "N",
		[SETTING_BYTES] = "BYTES",
		[SETTING_RATE] = "N",
		[SETTING_TIME] = "S",
	};
	static char choices[OPTION_TABLE_MAX_SPECS][128];
	size_t count = 0;

	for (const struct setting *setting = settings; setting->name; setting++, count++)
		specs[count] = (struct option_spec){
			.name = setting->name,
			.argument = setting->kind == SETTING_CHOICE
					    ? setting_format_choices(setting, choices[count],
								     sizeof(choices[count]))
					    : arguments[setting->kind],
			.help = setting->help,
			.heading = count == 0 ? "Workload:" : nullptr,
			/* A later option may override the workload, but not the namespace under
			   test. */
			.repeatable = setting->offset != offsetof(struct test_config, nsid),
			.parse = options_parse_setting,
			.context = options,
		};
	return count;
}

static int options_check_combination(const struct options *options)
{
	bool has_several_runs = options->sizes.count > 1 || options->rates.count > 1;

	if (options->listen && options->connect)
		return set_error(EINVAL,
				 "give --listen or --connect, or neither to run both endpoints");
	if ((options->listen || options->connect) && (options->peer_dev || options->peer_eal))
		return set_error(
			EINVAL,
			"--peer-dev and --peer-eal cannot be combined with --listen or --connect");
	if (options->listen && (options->interactive || options->hdr_path || options->html_path))
		return set_error(EINVAL, "--listen cannot be combined with -i, --hdr or --report; "
					 "give them to the client");
	if (options->sweep && (options->rates.values[0] || options->interactive))
		return set_error(EINVAL, "--sweep chooses its own rates, so it cannot be combined "
					 "with --rate or -i");
	if (options->hdr_path && (has_several_runs || options->sweep || options->interactive))
		return set_error(EINVAL, "--hdr holds one distribution: give one --size and one "
					 "--rate, without --sweep or -i");
	if (options->interactive && has_several_runs)
		return set_error(EINVAL, "-i takes one --size and one --rate, not %u and %u",
				 options->sizes.count, options->rates.count);
	return 0;
}

/* Without --peer-eal, the listener of both endpoints also uses --eal. */
static int options_check_eal(const struct options *options)
{
	const char *peer_dev = options->peer_dev ? options->peer_dev : options->dev;
	const int ret = eal_option_check("--peer-eal", options->peer_eal, peer_dev);

	if (ret < 0 || (!options->peer_eal && specs_include_dpdk_port(peer_dev)))
		return ret;
	return eal_option_check("--eal", eal_option_args, options->dev);
}

int options_parse(struct options *options, int argc, char **argv)
{
	const struct option_spec program_specs[] = {
		{ "dev", "SPEC", "the device ($RDMANIC_DEV, else local)",
		  .heading = "Endpoints and output:", .string = &options->dev },
		OPTION_EAL,
		{ "listen", nullptr, "serve one client, which chooses the workload, and exit",
		  .flag = &options->listen },
		{ "connect", "ADDR[:PORT]", "run as the client of a listener",
		  .string = &options->connect },
		{ "port", "N", "the listener's port (18515)", .number = &options->port, .min = 1,
		  .max = UINT16_MAX },
		{ "peer-dev", "SPEC", "the listener's device, when running both endpoints",
		  .string = &options->peer_dev },
		{ "peer-eal", "ARGS", "the EAL arguments of that listener",
		  .string = &options->peer_eal },
		{ "lanes", "N", "threads at each endpoint (1)", .repeatable = true,
		  .number = &options->lane_count, .min = 1, .max = MAX_LANES },
		{ "cpus", "N[,N...]",
		  "cores for the lanes; with both endpoints, they\nalternate between the client "
		  "and the listener",
		  .repeatable = true, .parse = options_parse_cpus, .context = &options->cpus },
		{ "timeout", "S", "fail if the peer does not respond for this long (5)",
		  .repeatable = true, .duration_ns = &options->timeout_ns },
		{ "json", nullptr, "print one JSON object per line", .flag = &options->json },
		{ "histogram", nullptr, "also print all percentiles and a histogram",
		  .flag = &options->histogram },
		{ "sweep", nullptr, "measure the capacity, then open loops at fractions of it",
		  .flag = &options->sweep },
		{ "hdr", "FILE", "write HdrHistogram's percentile format", .repeatable = true,
		  .string = &options->hdr_path },
		{ "report", "FILE.html", "write an HTML report with plots", .repeatable = true,
		  .string = &options->html_path },
		{ "interactive", nullptr, "read commands at a prompt", 'i',
		  .flag = &options->interactive },
		OPTION_VERSION,
		OPTION_HELP,
	};
	struct option_spec specs[OPTION_TABLE_MAX_SPECS];
	const size_t setting_count = options_add_settings(options, specs);
	const struct option_table table = {
		.usage = usage,
		.version = rdmanic_version(),
		.specs = specs,
		.spec_count = setting_count + RTE_DIM(program_specs),
	};
	int index;

	/* Each setting is one word of the configuration. */
	static_assert(TEST_CONFIG_WORDS + RTE_DIM(program_specs) <= RTE_DIM(specs));
	memcpy(specs + setting_count, program_specs, sizeof(program_specs));
	*options = (struct options){
		.sizes.count = 1,
		.rates.count = 1,
		.command = argv,
		.lane_count = 1,
		.timeout_ns = DEFAULT_TIMEOUT_NS,
	};
	test_config_init(&options->config);
	index = option_table_parse(&table, argc, argv);
	if (index < 0)
		return index;
	if (index < argc)
		return set_error(EINVAL, "argument '%s' belongs to no option", argv[index]);
	index = options_check_combination(options);
	return index < 0 ? index : options_check_eal(options);
}
