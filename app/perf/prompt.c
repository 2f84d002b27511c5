/* SPDX-License-Identifier: BSD-3-Clause */
#include "prompt.h"

#include <editline/readline.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "clock.h"
#include "text.h"
#include "units.h"
#include "workload.h"

struct prompt {
	struct worker_pool *pool;
	struct report *report;
	struct test_config config;
	bool running;
	bool quitting;
	uint64_t sampled_message_count;
	uint64_t sampled_ns;
};

static int prompt_show_ports(struct prompt *prompt, char *args)
{
	const struct rdmanic_dev_info *info = rdmanic_dev_info(prompt->pool->dev);
	struct rdmanic_port_info port;

	rdmanic_port_query(prompt->pool->dev, &port);
	printf("%s: %s, %s, MTU %u, path MTU %u, %u lane%s", info->name, info->transport,
	       port.up ? "up" : "down", port.mtu, port.path_mtu, prompt->pool->lane_count,
	       prompt->pool->lane_count > 1 ? "s" : "");
	if (info->generation[0])
		printf(", %s", info->generation);
	if (port.speed_mbps)
		printf(", %u Mb/s", port.speed_mbps);
	putchar('\n');
	return 0;
}

static int prompt_show_qps(struct prompt *prompt, char *args)
{
	if (!prompt->pool->protocol->show_qps)
		return set_error(ENOTSUP, "show qps is not supported with --op %s",
				 test_config_get_choice(&prompt->config, "op"));
	runner_call_on_workers(prompt->pool, prompt->pool->protocol->show_qps);
	return 0;
}

static void prompt_print_counter(void *arg, const char *name, uint64_t value)
{
	if (value)
		printf("%-28s %" PRIu64 "\n", name, value);
}

static int prompt_show_counters(struct prompt *prompt, char *args)
{
	rdmanic_dev_counters(prompt->pool->dev, prompt_print_counter, nullptr);
	return 0;
}

static void prompt_sample_progress(struct prompt *prompt)
{
	prompt->sampled_message_count = runner_get_progress(prompt->pool);
	prompt->sampled_ns = clock_get_ns();
}

static int prompt_show_stats(struct prompt *prompt, char *args)
{
	const struct prompt before = *prompt;
	double rate;

	prompt_sample_progress(prompt);
	rate = (double)(prompt->sampled_message_count - before.sampled_message_count) * NS_PER_S /
	       (double)(prompt->sampled_ns - before.sampled_ns);
	printf("%s; %" PRIu64 " messages in total; %s and %s since the last sample\n",
	       prompt->running ? "running" : "stopped", prompt->sampled_message_count,
	       format_rate(rate).text,
	       format_bandwidth(rate * (double)prompt->pool->config.size).text);
	return 0;
}

static int prompt_show_settings(struct prompt *prompt, char *args)
{
	struct test_config config = prompt->config;
	int ret = test_config_resolve(&config, prompt->pool->dev, prompt->pool->lane_count);

	for (const struct setting *setting = settings; setting->name; setting++) {
		uint64_t value = setting_get_value(setting, &config);

		printf("%-12s ", setting->name);
		if (setting->get_choice_name)
			puts(setting->get_choice_name(value));
		else if (setting->kind == SETTING_BYTES)
			puts(format_bytes(value).text);
		else if (setting->kind == SETTING_TIME)
			puts(format_duration((double)value).text);
		else
			printf("%" PRIu64 "\n", value);
	}
	return ret;
}

/* Returns the first token of `*args`, and advances `*args` past it and its delimiters. */
static const char *prompt_split_token(char **args)
{
	char *token = text_trim(*args);

	*args = token + strcspn(token, " \t=");
	if (**args)
		*(*args)++ = '\0';
	*args = text_trim(*args + strspn(*args, " \t="));
	return token;
}

static int prompt_change_setting(struct prompt *prompt, char *args)
{
	const char *name = prompt_split_token(&args);
	const struct setting *setting = setting_find(strcasecmp(name, "operation") ? name : "op");
	struct test_config defaults;

	if (!setting)
		return set_error(EINVAL, "there is no setting '%.64s'; try: show settings", name);
	if (prompt->running)
		return set_error(EBUSY, "stop before changing a setting");
	if (strcasecmp(args, "default") != 0)
		return setting_parse_into_config(setting, &prompt->config, args);
	test_config_init(&defaults);
	setting_set_value(setting, &prompt->config, setting_get_value(setting, &defaults));
	return 0;
}

static int prompt_start_run(struct prompt *prompt, uint64_t duration_ns)
{
	struct test_config config = prompt->config;
	int ret;

	if (prompt->running)
		return set_error(EBUSY, "a run is already in progress");
	config.duration_ns = duration_ns;
	prompt_sample_progress(prompt);
	ret = runner_start(prompt->pool, &config);
	prompt->running = ret == 0;
	return ret;
}

static int prompt_finish_run(struct prompt *prompt)
{
	static struct run_result result;
	int ret = runner_finish(prompt->pool, &result);

	prompt->running = false;
	prompt->report->has_heading = false;
	return ret < 0 ? ret : report_add_result(prompt->report, &result);
}

static int prompt_handle_start(struct prompt *prompt, char *args)
{
	int ret = prompt_start_run(prompt, TEST_MAX_DURATION_NS);

	/* Wait for the end of the warm-up, so that the next command sees the measured period. */
	while (ret == 0 && load_relaxed(&prompt->pool->barrier_count) < prompt->pool->lane_count &&
	       !stop_signal) {
		usleep(1000);
		ret = worker_pool_get_error(prompt->pool);
	}
	return ret;
}

static int prompt_handle_stop(struct prompt *prompt, char *args)
{
	if (!prompt->running)
		return set_error(EINVAL, "stop: no run is in progress");
	store_relaxed(&prompt->pool->stop_requested, true);
	return prompt_finish_run(prompt);
}

static int prompt_handle_run(struct prompt *prompt, char *args)
{
	int ret = prompt_start_run(prompt, prompt->config.duration_ns);

	return ret < 0 ? ret : prompt_finish_run(prompt);
}

static int prompt_handle_sleep(struct prompt *prompt, char *args)
{
	struct timespec time;
	uint64_t ns;
	int ret = text_parse_duration("sleep", args, &ns);

	if (ret < 0)
		return ret;
	time = timespec_from_ns(ns);
	nanosleep(&time, nullptr);
	return 0;
}

static int prompt_handle_quit(struct prompt *prompt, char *args)
{
	prompt->quitting = true;
	return 0;
}

static int prompt_print_help(struct prompt *prompt, char *args);

static const struct command {
	const char *verb;
	const char *object;    /* the second token, or nullptr */
	const char *arguments; /* their names in the help, or nullptr */
	int (*handler)(struct prompt *prompt, char *args);
	const char *help;
} commands[] = {
	{ "show", "ports", nullptr, prompt_show_ports, "the device" },
	{ "show", "qps", nullptr, prompt_show_qps, "the client's queue pairs" },
	{ "show", "counters", nullptr, prompt_show_counters,
	  "the device's counters that are not zero" },
	{ "show", "stats", nullptr, prompt_show_stats,
	  "the rate since the last 'start', 'run' or 'show stats'" },
	{ "show", "settings", nullptr, prompt_show_settings, "the settings of the next run" },
	{ "set", nullptr, "NAME VALUE", prompt_change_setting,
	  "change a setting; the value may be 'default'" },
	{ "start", nullptr, nullptr, prompt_handle_start, "run until stopped" },
	{ "stop", nullptr, nullptr, prompt_handle_stop, "stop the run and print the result" },
	{ "run", nullptr, nullptr, prompt_handle_run, "run for 'seconds', and print the result" },
	{ "sleep", nullptr, "S", prompt_handle_sleep, "wait, for scripts" },
	{ "help", nullptr, nullptr, prompt_print_help, "print this help" },
	{ "quit", nullptr, nullptr, prompt_handle_quit, "exit the program" },
	{ "exit", nullptr, nullptr, prompt_handle_quit, "the same as quit" },
};

static int prompt_print_help(struct prompt *prompt, char *args)
{
	for (const struct command *command = commands; command < commands + RTE_DIM(commands);
	     command++) {
		const char *suffix = command->object ? command->object : command->arguments;

		printf("%s %-*s %s\n", command->verb, 16 - (int)strlen(command->verb),
		       suffix ? suffix : "", command->help);
	}
	return 0;
}

static int prompt_execute_command(struct prompt *prompt, char *args)
{
	const char *verb = prompt_split_token(&args);
	size_t length = strlen(args);

	if (!*verb || *verb == '#')
		return 0;
	for (const struct command *command = commands; command < commands + RTE_DIM(commands);
	     command++) {
		/* The second token may be abbreviated, as in "show port". */
		bool matches = command->object
				       ? length && strncasecmp(args, command->object, length) == 0
				       : command->arguments || !length;

		if (matches && strcasecmp(verb, command->verb) == 0)
			return command->handler(prompt, args);
	}
	return set_error(EINVAL, "there is no command '%.32s%s%.32s'; try: help", verb,
			 length ? " " : "", args);
}

int prompt_run(struct worker_pool *pool, struct report *report, const struct test_config *config)
{
	struct prompt prompt = { .pool = pool, .report = report, .config = *config };
	bool is_terminal = isatty(STDIN_FILENO);
	unsigned int failure_count = 0;
	int ret = 0;
	char *line;

	prompt_sample_progress(&prompt);
	while (!prompt.quitting && !stop_signal && worker_pool_get_error(pool) == 0 &&
	       (line = readline(is_terminal ? "rdmanic-perf> " : ""))) {
		if (*line)
			add_history(line);
		if (prompt_execute_command(&prompt, line) < 0 && !load_acquire(&pool->error)) {
			fprintf(stderr, "%s\n", error_get_message());
			failure_count++;
		}
		fflush(stdout);
		free(line);
	}
	if (prompt.running)
		ret = prompt_handle_stop(&prompt, nullptr);
	if (ret == 0 && failure_count && !is_terminal)
		ret = set_error(EINVAL, "%u of the commands failed", failure_count);
	return ret;
}
