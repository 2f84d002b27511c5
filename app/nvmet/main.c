/* SPDX-License-Identifier: BSD-3-Clause */
/* The `rdmanic-nvmet` program: its options, and a thread for each lane. */
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include <rdmanic_nvmet.h>

#include "bits.h"
#include "eal_option.h"
#include "error.h"
#include "ipaddr.h"
#include "option_table.h"
#include "program.h"
#include "text.h"

constexpr unsigned int LANES_MAX = 64;
constexpr unsigned int NSID_MAX = 256;

struct namespace_option {
	char *text; /* the argument; parsing removes its suffixes */
	struct rdmanic_nvmet_ns_attr attr;
	uint64_t nsid;
};

struct nvmet_options {
	const char *dev;
	struct rdmanic_nvmet_config config;
	bool allow_any_host;
	/* Both arrays have `argc` entries. */
	const char **hosts;
	struct namespace_option *namespaces;
	unsigned int namespace_count;
	uint64_t lane_count;
};

struct nvmet_server {
	struct rdmanic_nvmet *target;
	sem_t lane_opened;
	bool failed;
};

static void nvmet_log_message(void *context, const char *line)
{
	fprintf(stderr, "%s: %s\n", program_name, line);
}

static int nvmet_propagate_target_error(int ret)
{
	return error_propagate(ret, rdmanic_nvmet_error);
}

/* Returns 1 if `suffix` is not a namespace option, and so is part of the path. */
static int nvmet_parse_ns_suffix(char *suffix, struct namespace_option *ns)
{
	struct rdmanic_nvmet_ns_attr *attr = &ns->attr;
	uint64_t block_size;
	int ret;

	suffix += strspn(suffix, " ");
	if (strcasecmp(suffix, "ro") == 0) {
		attr->read_only = true;
		return 0;
	}
	if (strncasecmp(suffix, "uuid=", 5) == 0) {
		if (!uuid_is_null(attr->uuid))
			return set_error(EINVAL, "uuid= is given more than once in one --ns");
		return uuid_parse(text_trim(suffix + 5), attr->uuid) == 0
			       ? 0
			       : set_error(EINVAL, "uuid='%s' is not a UUID; uuidgen generates one",
					   suffix + 5);
	}
	if (strncasecmp(suffix, "nsid=", 5) == 0)
		return ns->nsid ? set_error(EINVAL, "nsid= is given more than once in one --ns")
				: text_parse_number("nsid", suffix + 5, 1, NSID_MAX, &ns->nsid);
	if (strncasecmp(suffix, "block=", 6) != 0)
		return 1;
	if (attr->block_size)
		return set_error(EINVAL, "block= is given more than once in one --ns");
	ret = text_parse_size("block", suffix + 6, 512, 4096, &block_size);
	attr->block_size = ret == 0 ? (uint32_t)block_size : 0;
	return ret;
}

static int nvmet_add_namespace(struct rdmanic_nvmet *target, struct namespace_option *ns)
{
	char *comma;
	int ret = 0;

	while ((comma = strrchr(ns->text, ',')) &&
	       (ret = nvmet_parse_ns_suffix(comma + 1, ns)) == 0)
		*comma = '\0';
	if (ret < 0)
		return ret;
	if (strncasecmp(ns->text, "ram:", 4) != 0)
		return nvmet_propagate_target_error(
			rdmanic_nvmet_add_file_ex(target, ns->text, &ns->attr, ns->nsid));
	ret = text_parse_size("the RAM size", ns->text + 4, 1, INT64_MAX, &ns->attr.bytes);
	return ret < 0 ? ret
		       : nvmet_propagate_target_error(
				 rdmanic_nvmet_add_ram_ex(target, &ns->attr, ns->nsid));
}

static void nvmet_print_namespace(const struct rdmanic_nvmet *target,
				  const struct namespace_option *ns)
{
	const struct rdmanic_nvmet_ns_attr *attr = &ns->attr;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(attr->uuid, uuid);
	printf("namespace %u: %s, %" PRIu64 " blocks of %u bytes%s, UUID %s\n",
	       rdmanic_nvmet_get_nsid(target, attr->uuid), ns->text, attr->bytes / attr->block_size,
	       attr->block_size, attr->read_only ? ", read-only" : "", uuid);
}

/* A lane is opened and closed on its own thread, since io_uring ties requests to the submitter. */
static void *nvmet_run_lane_thread(void *arg)
{
	struct nvmet_server *server = arg;
	struct rdmanic_nvmet_lane *lane = nullptr;
	int ret = rdmanic_nvmet_lane_open(server->target, &lane);

	if (ret == 0) {
		sem_post(&server->lane_opened);
		ret = rdmanic_nvmet_lane_run(lane);
	}
	if (ret < 0 && !__atomic_exchange_n(&server->failed, true, __ATOMIC_RELAXED)) {
		print_error(EXIT_FAILURE, "%s", rdmanic_nvmet_error());
		kill(getpid(), SIGTERM);
	}
	if (!lane)
		sem_post(&server->lane_opened);
	rdmanic_nvmet_lane_close(lane);
	return nullptr;
}

static bool nvmet_server_has_failed(struct nvmet_server *server)
{
	return __atomic_load_n(&server->failed, __ATOMIC_RELAXED);
}

static void nvmet_print_listener(struct rdmanic_dev *dev, const struct nvmet_server *server,
				 unsigned int lane_count)
{
	struct sockaddr_storage addr = {};
	struct in6_addr ip = {};
	uint16_t unused_port;

	rdmanic_dev_source(dev, nullptr, &addr);
	ip_from_sockaddr((struct sockaddr *)&addr, &ip, &unused_port);
	printf("serving %s on %s port %u (%s, %u lane%s)\n", rdmanic_nvmet_nqn(server->target),
	       ip_format(&ip).text, rdmanic_nvmet_port(server->target), rdmanic_dev_info(dev)->name,
	       lane_count, lane_count == 1 ? "" : "s");
	fflush(stdout);
}

static int nvmet_run_lanes(struct rdmanic_dev *dev, struct nvmet_server *server,
			   const struct nvmet_options *options, const sigset_t *signals)
{
	pthread_t threads[LANES_MAX];
	unsigned int thread_count = 0;
	int error = 0;
	int signal_number;

	sem_init(&server->lane_opened, 0, 0);
	while (thread_count < options->lane_count && !nvmet_server_has_failed(server) &&
	       !(error = pthread_create(&threads[thread_count], nullptr, nvmet_run_lane_thread,
					server))) {
		thread_count++;
		while (sem_wait(&server->lane_opened) < 0)
			;
	}
	if (!error && !nvmet_server_has_failed(server) && options->config.log) {
		for (unsigned int i = 0; i < options->namespace_count; i++)
			nvmet_print_namespace(server->target, &options->namespaces[i]);
		nvmet_print_listener(dev, server, thread_count);
	}
	while (!error && sigwait(signals, &signal_number) == 0 && signal_number == SIGHUP)
		rdmanic_nvmet_rescan(server->target);
	rdmanic_nvmet_stop(server->target);
	while (thread_count)
		pthread_join(threads[--thread_count], nullptr);
	return error ? set_error(error, "cannot create a lane thread: %s", strerror(error)) : 0;
}

static int nvmet_run_target(const struct nvmet_options *options)
{
	struct nvmet_server server = {};
	struct rdmanic_dev *dev;
	sigset_t signals;
	int ret;

	/* Blocked before any thread is created, so that every thread inherits the mask. */
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, nullptr);
	/* A closed stderr or RLIMIT_FSIZE must fail the write, not terminate the target. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (rdmanic_dev_open(options->dev, &dev) < 0)
		return print_error(EXIT_FAILURE, "%s", rdmanic_error());
	ret = nvmet_propagate_target_error(
		rdmanic_nvmet_create(dev, &options->config, &server.target));
	if (ret == 0 && options->allow_any_host)
		ret = nvmet_propagate_target_error(rdmanic_nvmet_allow_any_host(server.target));
	for (unsigned int i = 0; ret == 0 && i < options->namespace_count; i++)
		ret = nvmet_add_namespace(server.target, &options->namespaces[i]);
	if (ret == 0)
		ret = nvmet_run_lanes(dev, &server, options, &signals);
	if (ret < 0)
		print_error(EXIT_FAILURE, "%s", error_get_message());
	if (rdmanic_nvmet_destroy(server.target) < 0) {
		print_error(EXIT_FAILURE, "%s", rdmanic_nvmet_error());
		server.failed = true;
	}
	rdmanic_dev_close(dev);
	return ret < 0 || server.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int nvmet_append_namespace_option(const struct option_spec *spec, char *value)
{
	struct nvmet_options *options = spec->context;

	options->namespaces[options->namespace_count++].text = value;
	return 0;
}

static int nvmet_append_host_option(const struct option_spec *spec, char *value)
{
	struct nvmet_options *options = spec->context;

	options->hosts[options->config.host_count++] = value;
	return 0;
}

static int nvmet_parse_options(int argc, char **argv, struct nvmet_options *options)
{
	uint64_t port = RDMANIC_NVMET_PORT;
	uint64_t queue_size = 0;
	bool quiet = false;
	const struct option_spec specs[] = {
		{ "ns", "ram:SIZE|PATH",
		  "a namespace: in memory, such as ram:1G, or all of\n"
		  "an existing file or block device; may be repeated",
		  .repeatable = true, .parse = nvmet_append_namespace_option, .context = options },
		{ "dev", "SPEC", "the device ($RDMANIC_DEV, else local)", .string = &options->dev },
		OPTION_EAL,
		{ "port", "N", "the port number (4420); 0 selects a free one", .number = &port,
		  .max = UINT16_MAX },
		{ "nqn", "NQN",
		  "the subsystem NQN (derived from the machine,\nthe device and the port)",
		  .string = &options->config.nqn },
		{ "allow-host", "NQN", "allow this host to connect; may be repeated",
		  .repeatable = true, .parse = nvmet_append_host_option, .context = options },
		{ "allow-any-host", nullptr,
		  "allow every host to connect; any device but local\nneeds this or --allow-host",
		  .flag = &options->allow_any_host },
		{ "lanes", "N", "polling threads (one for each usable CPU)",
		  .number = &options->lane_count, .min = 1, .max = LANES_MAX },
		{ "queue-size", "N", "the maximum entries in an I/O queue (128)",
		  .number = &queue_size, .min = 2, .max = 128 },
		{ "quiet", nullptr, "print only fatal errors", .letter = 'q', .flag = &quiet },
		OPTION_HELP,
		OPTION_VERSION,
	};
	const struct option_table table = {
		.usage = "Usage: rdmanic-nvmet [OPTIONS] --ns ram:SIZE|PATH [--ns ...]\n"
			 "Serves namespaces over NVMe over Fabrics (RDMA).\n",
		.epilogue = "A namespace may end in ,ro  ,block=4096  ,uuid=UUID  ,nsid=N.\n"
			    "SIGHUP rereads the sizes of files and devices. SIGINT or SIGTERM "
			    "flushes and exits.\n"
			    "UUIDs and NSIDs are recorded in $XDG_STATE_HOME/rdmanic/nvmet.\n",
		.version = rdmanic_version(),
		.specs = specs,
		.spec_count = ARRAY_SIZE(specs),
	};
	const int operand_index = option_table_parse(&table, argc, argv);

	if (operand_index < 0)
		return operand_index;
	if (options->allow_any_host && options->config.host_count)
		return set_error(EINVAL, "give --allow-host or --allow-any-host, not both");
	if (operand_index < argc)
		return set_error(EINVAL, "unexpected operand '%s'; a namespace follows --ns",
				 argv[operand_index]);
	if (!options->namespace_count)
		return set_error(EINVAL, "--ns is required: name a namespace, as in --ns ram:1G");
	options->config.hosts = options->hosts;
	options->config.port = (uint16_t)port;
	options->config.queue_size = (uint16_t)queue_size;
	options->config.log = quiet ? nullptr : nvmet_log_message;
	return eal_option_check("--eal", eal_option_args, options->dev);
}

static unsigned int nvmet_count_usable_cpus(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0 || CPU_COUNT(&cpus) > (int)LANES_MAX)
		return LANES_MAX;
	return CPU_COUNT(&cpus);
}

int main(int argc, char **argv)
{
	struct nvmet_options options = {
		.hosts = calloc(argc, sizeof(*options.hosts)),
		.namespaces = calloc(argc, sizeof(*options.namespaces)),
		.lane_count = nvmet_count_usable_cpus(),
	};
	int exit_status;

	program_name = "rdmanic-nvmet";
	if (!options.hosts || !options.namespaces)
		exit_status = print_error(EXIT_FAILURE, "out of memory for the options");
	else if (nvmet_parse_options(argc, argv, &options) < 0)
		exit_status = print_error(EXIT_USAGE, "%s", error_get_message());
	else
		exit_status = nvmet_run_target(&options);
	free(options.namespaces);
	free((void *)options.hosts);
	return exit_status;
}
