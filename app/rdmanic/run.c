/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * rdmanic run: executes PROGRAM with the shim preloaded. Without profiling there
 * is no intermediate process, so signals and the exit status need no forwarding.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bits.h"
#include "commands.h"
#include "eal_option.h"
#include "error.h"
#include "option_table.h"
#include "program.h"
#include "run_check.h"
#include "run_environment.h"
#include "run_profile.h"

static const char usage[] = "Usage: rdmanic run [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
			    "Runs a libibverbs or librdmacm program. It sees the devices as\n"
			    "rdmanic0, rdmanic1 and so on.\n";

/* The first --dev replaces an inherited $RDMANIC_DEV, and each further one adds a device. */
static int run_parse_device(const struct option_spec *spec, char *device)
{
	bool *has_device = spec->context;

	if (!*has_device)
		unsetenv("RDMANIC_DEV");
	*has_device = true;
	return environment_add_entry("RDMANIC_DEV", device[0] ? device : "local", ';', false);
}

/*
 * Opens the file now, so that an error is reported before the program runs. The exported path is
 * absolute, because the program may call chdir().
 */
static int run_parse_counters(const struct option_spec *spec, char *path)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	char absolute[PATH_MAX];

	if (fd < 0)
		return set_error(errno, "--counters %s: %m", path);
	close(fd);
	if (path[0] != '/' && realpath(path, absolute))
		path = absolute;
	return setenv("RDMANIC_COUNTERS", path, 1) ? set_error_no_memory("RDMANIC_COUNTERS") : 0;
}

int run_exec_program(int argc, char **argv)
{
	static struct profiling profiling;
	bool has_device = false;
	bool verbose = false;
	const struct option_spec specs[] = {
		{ "dev", "SPEC", "a device; repeat it for several ($RDMANIC_DEV, else local)", 'd',
		  .repeatable = true, .parse = run_parse_device, .context = &has_device },
		OPTION_EAL,
		{ "counters", "FILE", "each process appends its counters as a line of JSON", 'c',
		  .repeatable = true, .parse = run_parse_counters },
		{ "verbose", nullptr, "print the reason whenever a verbs call fails", 'v',
		  .flag = &verbose },
		{ "profile", nullptr, "at exit, print the requests' latency by stage",
		  .flag = &profiling.print },
		{ "profile-json", "FILE", "write the profile as JSON", .repeatable = true,
		  .string = &profiling.json_path },
		{ "hdr", "FILE", "write it in HdrHistogram's percentile format", .repeatable = true,
		  .string = &profiling.files.hdr_path },
		{ "report", "FILE.html", "write it as an HTML report with plots",
		  .repeatable = true, .string = &profiling.files.html_path },
		OPTION_HELP,
	};
	const struct option_table table = { .usage = usage,
					    .specs = specs,
					    .spec_count = RTE_DIM(specs),
					    .stop_at_operand = true };
	char **command;
	int index;

	program_name = "rdmanic run";
	index = option_table_parse(&table, argc, argv);
	if (index < 0)
		return print_error(EXIT_RUN_FAILED, "%s; see rdmanic run --help",
				   error_get_message());
	if (index == argc) {
		option_table_print_help(&table, stderr);
		return EXIT_RUN_FAILED;
	}
	if (eal_option_check("--eal", eal_option_args, nullptr) < 0)
		return print_error(EXIT_RUN_FAILED, "%s", error_get_message());
	profiling.files.command = command = argv + index;
	setenv("RDMANIC_EXPLAIN", verbose ? "all" : "hints", verbose);
	if (environment_select_shim() < 0)
		return print_error(EXIT_RUN_FAILED, "%s", error_get_message());
	run_check_program(command[0]);
	if (profiling_is_requested(&profiling) && profiling_fork(&profiling) < 0)
		return print_error(EXIT_RUN_FAILED, "profiling: %s", error_get_message());
	execvp(command[0], command);
	return print_error(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_INVOKE, "%s: %m",
			   command[0]);
}
