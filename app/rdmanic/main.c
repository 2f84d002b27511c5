/* SPDX-License-Identifier: BSD-3-Clause */
/* The `rdmanic` program: options and command dispatch. The syntax follows iproute2's `rdma`. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "admin.h"
#include "bits.h"
#include "eal_option.h"
#include "error.h"
#include "option_table.h"

static const char usage[] =
	"Usage: rdmanic [OPTIONS] COMMAND\n"
	"\n"
	"  dev [show] [DEVICE]            devices, their generations and capabilities\n"
	"  link [show] [DEVICE]           ports and their state\n"
	"  link add NAME SPEC             store NAME as an alias for SPEC\n"
	"  link delete NAME               delete an alias\n"
	"  link decode MASK               name the bits of a port capability mask\n"
	"  res [show] [qp|cq|srq|cm_id|mr|pd] [dev DEVICE] [FIELD VALUE]...\n"
	"                                 the resources of running programs\n"
	"  stat [show|watch] [DEVICE] [--interval S] [--count N]\n"
	"                                 counters; or their rates, periodically\n"
	"  capture [DEVICE] -w FILE [--count N] [--seconds S]\n"
	"                                 write traffic to a pcap file\n"
	"  run [--dev SPEC] -- PROGRAM    run an unmodified verbs program\n";

static const char epilogue[] =
	"Commands may be abbreviated. A DEVICE is a SPEC, such as local, udp=192.0.2.1 or\n"
	"pci=0000:00:03.0,ip=192.0.2.1/24, or the NAME of one.\n";

bool arg_matches_keyword(const char *arg, const char *keyword)
{
	return arg && arg[0] && strncasecmp(arg, keyword, strlen(arg)) == 0;
}

bool args_consume_keyword(struct args *args, const char *keyword)
{
	bool matches = arg_matches_keyword(*args->next, keyword);

	args->next += matches;
	return matches;
}

bool args_parse_device(struct args *args, struct options *options)
{
	if (!args_consume_keyword(args, "show"))
		args_consume_keyword(args, "list");
	if (args->next[0] && args->next[1] && !args_consume_keyword(args, "dev"))
		args_consume_keyword(args, "link");
	if (*args->next && !options->dev)
		options->dev = *args->next++;
	if (*args->next) {
		print_error(EXIT_USAGE, "argument '%s' was not expected after DEVICE '%s'",
			    *args->next, options->dev);
		return false;
	}
	if (options->dev && eal_option_check("--eal", eal_option_args, options->dev) < 0) {
		print_error(EXIT_USAGE, "%s", error_get_message());
		return false;
	}
	return true;
}

static int admin_dispatch_command(struct args *args, struct options *options)
{
	static const struct {
		const char *name;
		int (*run)(struct args *args, struct options *options);
		bool opens_devices;
	} commands[] = {
		{ "dev", dev_run_command, true }, { "link", link_run_command, true },
		{ "resource", res_run_command },  { "statistic", stat_run_command },
		{ "stats", stat_run_command },	  { "capture", capture_run_command },
	};

	for (size_t i = 0; i < RTE_DIM(commands); i++) {
		int status;

		if (!args_consume_keyword(args, commands[i].name))
			continue;
		if (eal_option_args && !commands[i].opens_devices)
			return print_error(EXIT_USAGE,
					   "--eal cannot take effect, because '%s' opens no device",
					   commands[i].name);
		status = commands[i].run(args, options);
		return fflush(stdout) == 0
			       ? status
			       : print_error(EXIT_FAILURE, "cannot write to standard output: %m");
	}
	return print_error(EXIT_USAGE, "'%s' is not a command", *args->next);
}

int main(int argc, char **argv)
{
	struct options options = { .interval_ns = NS_PER_S };
	const struct option_spec specs[] = {
		{ "details", nullptr, "show more fields", 'd',
		  "Options:", .flag = &options.details },
		{ "json", nullptr, "print JSON", 'j', .flag = &options.json },
		{ "pretty", nullptr, "indent the JSON", 'p', .flag = &options.pretty },
		{ "dev", "DEVICE", "select one device", .string = &options.dev },
		OPTION_EAL,
		{ "write", "FILE", "the output of capture; - is standard output", 'w',
		  .repeatable = true, .string = &options.output },
		{ "count", "N", "stop after N frames, or N reports of stat watch", 'c',
		  .repeatable = true, .number = &options.count, .min = 1, .max = UINT64_MAX },
		{ "interval", "S", "the period of stat watch (1)", 'i', .repeatable = true,
		  .duration_ns = &options.interval_ns },
		{ "seconds", "S", "stop capture after this time", .repeatable = true,
		  .duration_ns = &options.duration_ns },
		OPTION_VERSION,
		OPTION_HELP,
	};
	struct option_table table = {
		.usage = usage,
		.epilogue = epilogue,
		.version = rdmanic_version(),
		.specs = specs,
		.spec_count = RTE_DIM(specs),
		.stop_at_operand = true,
	};
	struct args args;
	int index;

	program_name = "rdmanic";
	/* The first pass stops at the command, because `run` has its own option table. */
	index = option_table_parse(&table, argc, argv);
	/* "r" alone abbreviates "resource", as in iproute2. */
	if (index >= 0 && arg_matches_keyword(argv[index], "run") && argv[index][1]) {
		if (options.dev)
			setenv("RDMANIC_DEV", options.dev, 1);
		return run_exec_program(argc - index, argv + index);
	}
	table.stop_at_operand = false;
	if (index >= 0)
		index = option_table_parse(&table, argc, argv);
	if (index < 0)
		return print_error(EXIT_USAGE, "%s", error_get_message());
	args.next = argv + index;
	if (!*args.next) {
		option_table_print_help(&table, stderr);
		return EXIT_USAGE;
	}
	if (args_consume_keyword(&args, "help") ||
	    (args.next[1] && strcmp(args.next[1], "help") == 0)) {
		option_table_print_help(&table, stdout);
		return ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	return admin_dispatch_command(&args, &options);
}
