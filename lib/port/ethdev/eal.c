/* SPDX-License-Identifier: BSD-3-Clause */
#include "eal.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wordexp.h>

#include <rte_alarm.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_random.h>
#include <rte_version.h>

#include "clock.h"
#include "error.h"
#include "text.h"

constexpr int EAL_MAX_ARGS = 128;
constexpr size_t LOG_BUFFER_BYTES = 320;
constexpr uint32_t INTR_UNLOCKED_US = 20000;
constexpr uint32_t INTR_LOCKED_US = 100;

/* rte_eal_init() can run once in a process, and keeps pointers into `argv`. */
static struct {
	bool is_owner;
	int init_errno;
	int argc;
	char *argv[EAL_MAX_ARGS + 1];
	char lcores[32];
	char allow[32];
	wordexp_t user_args;
	char *applied_text; /* the last $RDMANIC_EAL that took effect */
	pthread_key_t thread_key;
	unsigned int registered_count;
} eal;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[LOG_BUFFER_BYTES];

/* Keeps the first messages when the buffer is full, since they give the root cause. */
static ssize_t eal_append_log(void *cookie, const char *text, size_t len)
{
	size_t used;

	pthread_mutex_lock(&log_lock);
	used = strlen(log_text);
	snprintf(log_text + used, sizeof(log_text) - used, "%.*s", (int)len, text);
	pthread_mutex_unlock(&log_lock);
	return (ssize_t)len;
}

const char *eal_get_log_buffer(void)
{
	static char suffix[LOG_BUFFER_BYTES + sizeof(" (DPDK log: )")];
	char *text;

	pthread_mutex_lock(&log_lock);
	text = text_trim(log_text);
	for (char *end = strchr(text, '\n'); end; end = strchr(end, '\n'))
		*end = ' ';
	suffix[0] = '\0';
	if (text[0])
		snprintf(suffix, sizeof(suffix), " (DPDK log: %s)", text);
	log_text[0] = '\0';
	pthread_mutex_unlock(&log_lock);
	return suffix;
}

bool eal_is_running(void)
{
	return rte_lcore_count() != 0 && !eal.init_errno;
}

bool eal_is_owned(void)
{
	return eal.is_owner;
}

/* Whether an argument in $RDMANIC_EAL starts with one of `options`. */
static bool eal_has_user_option(const char *const *options)
{
	for (; *options; options++) {
		for (size_t i = 0; i < eal.user_args.we_wordc; i++) {
			if (strncmp(eal.user_args.we_wordv[i], *options, strlen(*options)) == 0)
				return true;
		}
	}
	return false;
}

#define HAS_USER_OPTION(...) eal_has_user_option((const char *const[]){ __VA_ARGS__, nullptr })

static void eal_add_arg(const char *arg)
{
	eal.argv[eal.argc++] = (char *)arg;
}

/* Adds defaults that minimize EAL's resource use, for options that $RDMANIC_EAL does not set. */
static void eal_add_default_args(const char *pci_address)
{
	bool has_pci_list = HAS_USER_OPTION("-a", "--allow", "-b", "--block");

	if (!HAS_USER_OPTION("-l", "-c", "--lcores")) {
		snprintf(eal.lcores, sizeof(eal.lcores), "--lcores=0@%d", sched_getcpu());
		eal_add_arg(eal.lcores);
	}
	if (!HAS_USER_OPTION("--file-prefix", "--proc-type", "--in-memory", "--no-shconf")) {
		eal_add_arg(pci_address && !HAS_USER_OPTION("--no-huge", "--legacy-mem")
				    ? "--in-memory"
				    : "--no-shconf");
		if (!HAS_USER_OPTION("--telemetry"))
			eal_add_arg("--no-telemetry");
	}
	if (pci_address && !has_pci_list && !HAS_USER_OPTION("--no-pci")) {
		snprintf(eal.allow, sizeof(eal.allow), "-a%s", pci_address);
		eal_add_arg(eal.allow);
	} else if (!has_pci_list) {
		eal_add_arg("--no-pci");
		if (!HAS_USER_OPTION("--huge", "--no-huge", "--socket-mem", "--in-memory", "-m")) {
			eal_add_arg("--no-huge");
			eal_add_arg("-m512");
		}
	}
	if (HAS_USER_OPTION("--no-huge") && !HAS_USER_OPTION("-m"))
		eal_add_arg("-m512");
}

static int eal_split_args(const char *variable, wordexp_t *args)
{
	char *text = strdupa(variable);

	for (char *end = strpbrk(text, "\r\n"); end; end = strpbrk(end, "\r\n"))
		*end = ' ';
	if (wordexp(text, args, WRDE_NOCMD) != 0)
		return set_error(
			EINVAL,
			"--eal or RDMANIC_EAL: cannot split '%s' into arguments; check the quotes",
			text);
	if (args->we_wordc > EAL_MAX_ARGS / 2) {
		wordfree(args);
		return set_error(E2BIG,
				 "--eal or RDMANIC_EAL: the argument count exceeds the limit of %d",
				 EAL_MAX_ARGS / 2);
	}
	return 0;
}

static int eal_build_args(const char *text, const char *pci_address)
{
	const int ret = eal_split_args(text, &eal.user_args);

	if (ret < 0)
		return ret;
	eal_add_arg("rdmanic");
	eal_add_default_args(pci_address);
	for (size_t i = 0; i < eal.user_args.we_wordc; i++)
		eal_add_arg(eal.user_args.we_wordv[i]);
	return 0;
}

/* If `**args` is an option that adds a device, returns its value and advances `*args` to it. */
static const char *eal_get_device_option(char ***args)
{
	static const char *const options[] = { "--vdev", "--allow", "-a" };

	for (size_t i = 0; i < RTE_DIM(options); i++) {
		const size_t length = strlen(options[i]);
		const bool is_long = options[i][1] == '-';
		const char *arg = **args;

		if (strncmp(arg, options[i], length) != 0)
			continue;
		if (!arg[length])
			return (*args)[1] ? *++*args : nullptr;
		if (!is_long || arg[length] == '=')
			return arg + length + is_long;
	}
	return nullptr;
}

static int eal_probe_device(const char *devargs)
{
	const char *name = strndupa(devargs, strcspn(devargs, ","));
	const char *args = strchr(devargs, ',');
	const struct rte_devargs *existing;
	struct rte_eth_dev_info info;
	uint16_t port_id;

	/* rte_dev_probe() succeeds for a device that exists, but ignores the arguments. */
	if (rte_eth_dev_get_port_by_name(name, &port_id) < 0 ||
	    rte_eth_dev_info_get(port_id, &info) < 0)
		return rte_dev_probe(devargs) == 0
			       ? 0
			       : set_error(ENODEV,
					   "--eal or RDMANIC_EAL: cannot add the device '%s' to "
					   "the running EAL%s",
					   devargs, eal_get_log_buffer());
	existing = rte_dev_devargs(info.device);
	if (!args || (existing && existing->args && strcmp(existing->args, args + 1) == 0))
		return 0;
	return set_error(EEXIST,
			 "--eal or RDMANIC_EAL: '%s' cannot take effect, because EAL already has "
			 "%s with other arguments",
			 devargs, name);
}

/* Once EAL is running, only the options that add a device can take effect. */
static int eal_apply_to_running_eal(const char *text)
{
	const char *devices[EAL_MAX_ARGS];
	size_t device_count = 0;
	wordexp_t words;
	int ret = eal_split_args(text, &words);

	if (ret < 0)
		return ret;
	for (char **arg = words.we_wordv; *arg && ret == 0; arg++) {
		devices[device_count] = eal_get_device_option(&arg);
		if (!devices[device_count++])
			ret = set_error(
				EINVAL,
				"--eal or RDMANIC_EAL: '%s' cannot take effect, because %s has "
				"initialized EAL; only --vdev and -a can",
				*arg, eal.is_owner ? "an earlier port= device" : "the application");
	}
	for (size_t i = 0; i < device_count && ret == 0; i++)
		ret = eal_probe_device(devices[i]);
	wordfree(&words);
	return ret;
}

static void *eal_run_init(void *unused)
{
	if (rte_eal_init(eal.argc, eal.argv) < 0)
		eal.init_errno = rte_errno ? rte_errno : EINVAL;
	return nullptr;
}

static void eal_unregister_thread(void *unused)
{
	rte_thread_unregister();
	__atomic_sub_fetch(&eal.registered_count, 1, __ATOMIC_RELAXED);
}

static int eal_initialize(const char *text, const char *pci_address)
{
	sigset_t all_signals, saved_mask;
	pthread_t thread;
	const int ret = eal_build_args(text, pci_address);

	if (ret < 0)
		return ret;
	if (!HAS_USER_OPTION("--log-level")) {
		rte_openlog_stream(fopencookie(nullptr, "w",
					       (cookie_io_functions_t){ .write = eal_append_log }));
		rte_log_set_global_level(RTE_LOG_WARNING);
	}

#if RTE_VERSION < RTE_VERSION_NUM(24, 11, 0, 0)
	/* rte_rand() is seeded at load time, so forked processes would generate the same MAC. */
	rte_srand(random_get_seed());
#endif

	/*
	 * Use a temporary thread: rte_eal_init() sets its caller's CPU affinity, and EAL's threads
	 * inherit the caller's signal mask.
	 */
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
	eal.init_errno = pthread_create(&thread, nullptr, eal_run_init, nullptr);
	pthread_sigmask(SIG_SETMASK, &saved_mask, nullptr);
	if (!eal.init_errno)
		pthread_join(thread, nullptr);
	if (eal.init_errno)
		return set_error(eal.init_errno,
				 "rte_eal_init() failed: %s%s; check --eal or RDMANIC_EAL, and add "
				 "--no-huge if there are no huge pages",
				 rte_strerror(eal.init_errno), eal_get_log_buffer());
	eal.is_owner = pthread_key_create(&eal.thread_key, eal_unregister_thread) == 0;
	return 0;
}

int eal_start(const char *pci_address)
{
	const char *text = getenv("RDMANIC_EAL");
	int ret;

	if (eal.init_errno)
		return set_error(
			eal.init_errno,
			"rte_eal_init() failed earlier in this process, and cannot be retried");
	if (!text)
		text = "";
	if (eal.applied_text && strcmp(eal.applied_text, text) == 0)
		return 0;
	ret = eal_is_running() ? eal_apply_to_running_eal(text) : eal_initialize(text, pci_address);
	if (ret == 0) {
		free(eal.applied_text);
		eal.applied_text = strdup(text);
	}
	return ret;
}

void eal_register_thread(void)
{
	static thread_local bool is_attempted;

	if (is_attempted || !eal.is_owner)
		return;
	is_attempted = true;
	if (__atomic_add_fetch(&eal.registered_count, 1, __ATOMIC_RELAXED) <=
		    EAL_REGISTERED_THREADS &&
	    rte_thread_register() == 0)
		pthread_setspecific(eal.thread_key, &eal);
	else
		__atomic_sub_fetch(&eal.registered_count, 1, __ATOMIC_RELAXED);
}

static pthread_rwlock_t intr_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static unsigned int intr_lock_user_count;
static bool has_intr_alarm; /* cleared by the alarm's last callback */

/*
 * An alarm callback, so it runs on the interrupt thread. That thread holds `intr_lock` for writing
 * except while it sleeps here.
 */
static void eal_yield_intr_lock(void *is_locked)
{
	if (is_locked) {
		pthread_rwlock_unlock(&intr_lock);
		usleep(INTR_UNLOCKED_US);
	}
	pthread_rwlock_wrlock(&intr_lock);
	if (!load_acquire(&intr_lock_user_count) ||
	    rte_eal_alarm_set(INTR_LOCKED_US, eal_yield_intr_lock, &intr_lock) < 0) {
		pthread_rwlock_unlock(&intr_lock);
		store_release(&has_intr_alarm, false);
	}
}

pthread_rwlock_t *eal_get_intr_lock(void)
{
	store_release(&intr_lock_user_count, intr_lock_user_count + 1);
	if (intr_lock_user_count > 1)
		return &intr_lock;
	store_release(&has_intr_alarm, true);
	if (rte_eal_alarm_set(1, eal_yield_intr_lock, nullptr) == 0)
		return &intr_lock;
	store_release(&intr_lock_user_count, 0);
	return nullptr;
}

void eal_put_intr_lock(void)
{
	store_release(&intr_lock_user_count, intr_lock_user_count - 1);
	if (intr_lock_user_count)
		return;
	/* The first callback never runs in a forked child, which has no interrupt thread. */
	if (rte_eal_alarm_cancel(eal_yield_intr_lock, nullptr) > 0)
		return;
	while (load_acquire(&has_intr_alarm))
		usleep(INTR_LOCKED_US);
	/* Waits until the interrupt thread has left the callback. */
	rte_eal_alarm_cancel(eal_yield_intr_lock, (void *)-1);
}
