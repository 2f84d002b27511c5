/* SPDX-License-Identifier: BSD-3-Clause */
#include "run_profile.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "error.h"
#include "program.h"

/* Forwards `signals` to `program` until it terminates. Returns its wait status. */
static int profiling_wait_for_program(pid_t program, const sigset_t *signals)
{
	siginfo_t info;
	int status;

	while (waitpid(program, &status, WNOHANG) != program)
		/* A signal from the terminal (SI_KERNEL) also went to the program. */
		if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
		    info.si_code != SI_KERNEL && info.si_pid != program)
			kill(program, info.si_signo);
	return status;
}

/* Merges the per-lane files in the directory `path` into `sum`, and removes the directory. */
static void profiling_merge_files(const char *path, struct profile *sum)
{
	static struct profile lane_profile;
	DIR *directory = opendir(path);
	const int directory_fd = directory ? dirfd(directory) : -1;

	for (const struct dirent *entry; directory_fd >= 0 && (entry = readdir(directory));) {
		int fd = openat(directory_fd, entry->d_name, O_RDONLY | O_CLOEXEC);

		if (fd >= 0 &&
		    read(fd, &lane_profile, sizeof(lane_profile)) == sizeof(lane_profile))
			profile_merge(sum, &lane_profile);
		if (fd >= 0)
			close(fd);
		unlinkat(directory_fd, entry->d_name, 0);
	}
	if (directory)
		closedir(directory);
	rmdir(path);
}

static int profiling_write_json(const char *path, const struct latency_result *result)
{
	json_t *object = latency_result_to_json(result);
	FILE *file = fopen(path, "we");

	if (file) {
		json_dumpf(object, file, JSON_REAL_PRECISION(9));
		fputc('\n', file);
	}
	json_decref(object);
	return file_close_output(file, path);
}

static int profiling_write_reports(struct profiling *profiling, const char *directory)
{
	static struct profile sum;
	const struct latency_result result = {
		.title = profiling->files.command[0],
		.sample_description = "a signalled request, from post to collection",
		.histogram = &sum.total,
		.profile = &sum
	};
	int ret;

	profiling_merge_files(directory, &sum);
	if (profiling->print)
		latency_result_print(stderr, &result);
	ret = report_files_add_result(&profiling->files, &result);
	if (report_files_close(&profiling->files) < 0)
		ret = -EIO;
	if (ret == 0 && profiling->json_path)
		ret = profiling_write_json(profiling->json_path, &result);
	return ret;
}

[[noreturn]] static void profiling_exit_with_status(int status, const sigset_t *mask)
{
	const struct rlimit no_core = { 0, 0 };

	if (WIFEXITED(status))
		exit(WEXITSTATUS(status));
	setrlimit(RLIMIT_CORE, &no_core);
	signal(WTERMSIG(status), SIG_DFL);
	sigprocmask(SIG_SETMASK, mask, nullptr);
	raise(WTERMSIG(status));
	exit(EXIT_SIGNAL_BASE + WTERMSIG(status));
}

int profiling_fork(struct profiling *profiling)
{
	static const int handled_signals[] = { SIGCHLD, SIGHUP,	 SIGINT,  SIGQUIT,
					       SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };
	/* On tmpfs, so that page writeback never stalls a lane. */
	char directory[] = "/dev/shm/rdmanic-profile-XXXXXX";
	sigset_t signals, old_mask;
	pid_t program;
	int status;
	int ret = file_check_writable(profiling->json_path);

	if (ret == 0)
		ret = report_files_open(&profiling->files);
	if (ret < 0)
		return ret;
	if (!mkdtemp(directory))
		return set_error(errno, "cannot create the directory %s: %m", directory);
	sigemptyset(&signals);
	for (size_t i = 0; i < sizeof(handled_signals) / sizeof(*handled_signals); i++)
		sigaddset(&signals, handled_signals[i]);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, &old_mask);
	program = fork();
	if (program < 0) {
		ret = set_error(errno, "fork: %m");
		rmdir(directory);
		return ret;
	}
	if (program == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigprocmask(SIG_SETMASK, &old_mask, nullptr);
		return setenv(PROFILE_DIRECTORY_VARIABLE, directory, 1)
			       ? set_error_no_memory(PROFILE_DIRECTORY_VARIABLE)
			       : 0;
	}
	status = profiling_wait_for_program(program, &signals);
	if (profiling_write_reports(profiling, directory) < 0) {
		print_error(EXIT_RUN_FAILED, "%s", error_get_message());
		if (status == 0)
			exit(EXIT_RUN_FAILED);
	}
	profiling_exit_with_status(status, &old_mask);
}
