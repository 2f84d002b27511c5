/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic-perf: a listener, a client, or both as two processes. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "prompt.h"
#include "units.h"
#include "workload.h"

/* The child writes one line to its parent: its address, or this prefix and an error message. */
constexpr char ERROR_PREFIX = '!';
constexpr unsigned int CHILD_EXIT_TIMEOUT_MS = 2000;

/*
 * Validates --cpus. Without it, when running both endpoints, selects every core in the process's
 * affinity mask.
 */
static int perf_select_cpus(struct options *options)
{
	struct value_list *cpus = &options->cpus;
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return set_error(errno, "sched_getaffinity: %m");
	for (unsigned int i = 0; i < cpus->count; i++)
		if (!CPU_ISSET(cpus->values[i], &allowed))
			return set_error(EINVAL,
					 "--cpus: the process's affinity mask has no core %" PRIu64,
					 cpus->values[i]);
	if (cpus->count || options->listen || options->connect)
		return 0;
	for (int cpu = 0; cpu < CPU_SETSIZE && cpus->count < MAX_LIST_VALUES; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus->values[cpus->count++] = cpu;
	return 0;
}

static void perf_init_pool(struct worker_pool *pool, const struct options *options,
			   bool is_listener)
{
	const struct value_list *cpus = &options->cpus;
	unsigned int endpoint_count = options->listen || options->connect ? 1 : 2;
	cpu_set_t cores;

	*pool = (struct worker_pool){
		.protocol = workload_get(options->config.op)->protocol,
		.lane_count = options->lane_count,
		.pinned = cpus->count > 0,
		.timeout_ns = options->timeout_ns,
		.report_fd = -1,
	};
	CPU_ZERO(&cores);
	if (!pool->pinned)
		sched_getaffinity(0, sizeof(cores), &cores);
	for (unsigned int i = 0; i < cpus->count; i++)
		CPU_SET(cpus->values[i], &cores);
	pool->oversubscribed = (unsigned int)CPU_COUNT(&cores) < endpoint_count * pool->lane_count;
	for (unsigned int lane = 0; pool->pinned && lane < MAX_LANES; lane++)
		pool->cpus[lane] = (int)cpus->values[(lane * endpoint_count +
						      (endpoint_count == 2 && is_listener)) %
						     cpus->count];
}

static int perf_close_pool(struct worker_pool *pool, int ret)
{
	if (ret < 0)
		worker_pool_set_error(pool, ret);
	return worker_pool_close(pool);
}

static int perf_run_listener(const struct options *options, const char *spec, int report_fd)
{
	struct test_config config = options->config;
	uint16_t port = options->port;
	struct worker_pool pool;
	int ret;

	perf_init_pool(&pool, options, true);
	pool.report_fd = report_fd;
	if (!port && report_fd < 0)
		port = pool.protocol->default_port;
	for (unsigned int i = 0; i < options->sizes.count; i++)
		config.size = RTE_MAX(config.size, options->sizes.values[i]);
	ret = worker_pool_open(&pool, spec);
	if (ret == 0)
		ret = pool.protocol->serve(&pool, &config, port);
	return perf_close_pool(&pool, ret);
}

static struct test_config perf_get_config(const struct options *options, unsigned int size,
					  unsigned int rate)
{
	struct test_config config = options->config;

	config.size = options->sizes.values[size];
	config.rate = options->sweep ? TEST_MAX_RATE : options->rates.values[rate];
	return config;
}

/* Validates every combination of size and rate before the first one runs. */
static int perf_check_configs(const struct options *options, struct rdmanic_dev *dev)
{
	int ret = 0;

	for (unsigned int size = 0; size < options->sizes.count; size++) {
		for (unsigned int rate = 0; ret == 0 && rate < options->rates.count; rate++) {
			struct test_config config = perf_get_config(options, size, rate);

			ret = test_config_resolve(&config, dev, options->lane_count);
		}
	}
	return ret;
}

static int perf_run_config(struct worker_pool *pool, const struct test_config *config,
			   struct run_result *result)
{
	int ret = runner_start(pool, config);

	return ret < 0 ? ret : runner_finish(pool, result);
}

static int perf_run_size(struct worker_pool *pool, struct report *report, unsigned int size)
{
	static const double load_fractions[] = { 0.01, 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95 };
	const struct options *options = report->options;
	unsigned int count = options->sweep ? RTE_DIM(load_fractions) : options->rates.count;
	struct test_config config = perf_get_config(options, size, 0);
	static struct run_result result;
	double capacity = 0;
	int ret = 0;

	if (options->sweep) {
		ret = perf_run_config(pool, &config, &result);
		capacity = run_result_get_rate(&result);
	}
	for (unsigned int i = 0; ret == 0 && !stop_signal && i < count; i++) {
		config.rate = options->sweep ? RTE_MAX((uint64_t)(capacity * load_fractions[i]),
						       options->lane_count)
					     : options->rates.values[i];
		ret = perf_run_config(pool, &config, &result);
		if (ret == 0)
			ret = report_add_result(report, &result);
	}
	html_report_end_series(&report->files.html, format_bytes(result.config.size).text);
	return ret;
}

static int perf_run_all(struct worker_pool *pool, const struct options *options)
{
	struct report report = {
		.options = options,
		.dev = rdmanic_dev_info(pool->dev),
		.files = { .hdr_path = options->hdr_path,
			   .html_path = options->html_path,
			   .command = options->command },
	};
	const struct test_config first = perf_get_config(options, 0, 0);
	int ret = report_files_open(&report.files);

	if (ret == 0 && options->interactive)
		ret = prompt_run(pool, &report, &first);
	else
		for (unsigned int size = 0; ret == 0 && !stop_signal && size < options->sizes.count;
		     size++)
			ret = perf_run_size(pool, &report, size);
	if (ret < 0)
		worker_pool_set_error(pool, ret);
	return report_files_close(&report.files);
}

static int perf_open_client(struct worker_pool *pool, const struct options *options)
{
	int ret = worker_pool_open(pool, options->dev);

	if (ret == -EBUSY && !options->connect && !options->peer_dev)
		return set_error(
			EBUSY,
			"%s; the listener needs its own device: give --peer-dev or --connect",
			error_get_message());
	return ret < 0 ? ret : perf_check_configs(options, pool->dev);
}

static int perf_run_client(const struct options *options, const char *address)
{
	struct sockaddr_storage server;
	struct worker_pool pool;
	int ret;

	perf_init_pool(&pool, options, false);
	ret = propagate_rdmanic_error(rdmanic_addr_parse(
		address, options->port ? options->port : pool.protocol->default_port, &server));
	if (ret < 0)
		return ret;
	ret = perf_open_client(&pool, options);
	if (ret == 0)
		ret = runner_connect(&pool, &server);
	if (ret == 0)
		ret = perf_run_all(&pool, options);
	return perf_close_pool(&pool, ret);
}

[[noreturn]] static void perf_run_child(const struct options *options, pid_t parent, int report_fd)
{
	int ret;

	/* The terminal sends SIGINT to both processes; the parent shuts the run down. */
	signal(SIGINT, SIG_IGN);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	if (options->peer_eal)
		setenv("RDMANIC_EAL", options->peer_eal, 1);
	ret = perf_run_listener(options, options->peer_dev ? options->peer_dev : options->dev,
				report_fd);
	if (ret < 0)
		dprintf(report_fd, "%c%s\n", ERROR_PREFIX, error_get_message());
	exit(ret < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/*
 * Returns the child's wait status. Sends SIGTERM first if `terminate` is set, and SIGKILL after a
 * timeout.
 */
static int perf_wait_for_child(pid_t child, bool terminate)
{
	int status = 0;

	if (terminate)
		kill(child, SIGTERM);
	for (unsigned int ms = 0; waitpid(child, &status, WNOHANG) == 0; ms++) {
		if (ms == (terminate ? 1 : 15) * CHILD_EXIT_TIMEOUT_MS)
			kill(child, SIGKILL);
		usleep(1000);
	}
	return status;
}

static int perf_run_both_endpoints(const struct options *options)
{
	char line[1024] = "";
	pid_t parent = getpid();
	FILE *from_child;
	int pipe_fds[2];
	pid_t child;
	int ret;

	child = pipe2(pipe_fds, O_CLOEXEC) < 0 ? -1 : fork();
	if (child < 0)
		return set_error(errno, "cannot start the listener: %m");
	if (child == 0)
		perf_run_child(options, parent, pipe_fds[1]);
	close(pipe_fds[1]);
	from_child = fdopen(pipe_fds[0], "r");
	if (!from_child || !fgets(line, sizeof(line), from_child))
		ret = set_error(ECHILD, "the listener exited before it was ready");
	else if (line[0] == ERROR_PREFIX)
		ret = set_error(ECHILD, "%.*s", (int)strcspn(line + 1, "\n"), line + 1);
	else
		ret = perf_run_client(options, strtok(line, "\n"));
	if (perf_wait_for_child(child, ret < 0) && ret == 0)
		ret = set_error(ECHILD, "the listener failed%s%s",
				fgets(line, sizeof(line), from_child) ? ": " : "",
				line[0] == ERROR_PREFIX ? strtok(line + 1, "\n") : "");
	if (from_child)
		fclose(from_child);
	return ret;
}

int main(int argc, char **argv)
{
	static struct options options;
	int ret;

	program_name = "rdmanic-perf";
	if (options_parse(&options, argc, argv) < 0 || perf_select_cpus(&options) < 0)
		return print_error(EXIT_USAGE, "%s", error_get_message());
	program_catch_stop_signals(SA_RESETHAND); /* a second signal kills the process */
	signal(SIGPIPE, SIG_IGN);
	if (options.listen)
		ret = perf_run_listener(&options, options.dev, -1);
	else if (options.connect)
		ret = perf_run_client(&options, options.connect);
	else
		ret = perf_run_both_endpoints(&options);
	if (stop_signal)
		return EXIT_SIGNAL_BASE + stop_signal;
	return ret < 0 ? print_error(EXIT_FAILURE, "%s", error_get_message()) : EXIT_SUCCESS;
}
