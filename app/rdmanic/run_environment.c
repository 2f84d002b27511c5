/* SPDX-License-Identifier: BSD-3-Clause */
#include "run_environment.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bits.h"
#include "error.h"

/*
 * A preloaded library satisfies every dependency on its soname, whatever the DT_RPATH. These are
 * links to libibverbs.so.1 and librdmacm.so.1 whose names rdma-core does not use, so that a search
 * by name also finds only ours.
 */
static const char *const preloaded_libraries[] = { "librdmanic-rdmacm.so", "librdmanic-ibverbs.so",
						   "librdmanic-preload.so" };

/* docs/cluster.md gives the reason for each. */
static const struct {
	const char *variable;
	const char *value;
	const char *alternative; /* another variable with which the user may have made the choice */
} defaults[] = {
	{ "UCX_TLS", "^tcp", "UCX_NET_DEVICES" },
	{ "UCX_FENCE_MODE", "weak" },
	{ "UCX_WARN_UNUSED_ENV_VARS", "n" },
	{ "FI_PROVIDER", "verbs" },
	{ "OMPI_MCA_opal_common_ucx_devices", "any", "OMPI_MCA_pml_ucx_devices" },
	{ "OMPI_MCA_pml", "" },
	{ "OMPI_MCA_osc", "" },
};

int environment_add_entry(const char *variable, const char *entry, char separator, bool is_first)
{
	const char *old_value = getenv(variable);
	char *value;
	int ret;

	if (!old_value || !old_value[0])
		return setenv(variable, entry, 1) ? set_error_no_memory(variable) : 0;
	if (asprintf(&value, "%s%c%s", is_first ? entry : old_value, separator,
		     is_first ? old_value : entry) < 0)
		return set_error_no_memory(variable);
	ret = setenv(variable, value, 1) ? set_error_no_memory(variable) : 0;
	free(value);
	return ret;
}

/* The shim has one fixed path relative to this executable when installed, and one in a build tree.
 */
static int environment_find_shim(char directory[PATH_MAX])
{
	static const char *const relative_directories[] = { SHIM_FROM_BINDIR, SHIM_FROM_BUILD_DIR };
	char executable[PATH_MAX];
	const char *bin_directory;

	if (!realpath("/proc/self/exe", executable))
		return set_error(errno, "/proc/self/exe: %m");
	bin_directory = dirname(executable);
	for (size_t i = 0; i < RTE_DIM(relative_directories); i++) {
		char candidate[2 * PATH_MAX];

		snprintf(candidate, sizeof(candidate), "%s/%s/%s", bin_directory,
			 relative_directories[i], preloaded_libraries[0]);
		if (access(candidate, F_OK) || !realpath(dirname(candidate), directory))
			continue;
		if (strpbrk(directory, ":;"))
			return set_error(EINVAL,
					 "LD_LIBRARY_PATH cannot hold a path with ':' or ';': %s",
					 directory);
		return 0;
	}
	return set_error(ENOENT, "the verbs shim is not in %s/%s", bin_directory, SHIM_FROM_BINDIR);
}

/*
 * Either variable suffices for most programs, so a script may replace one. LD_PRELOAD cannot hold
 * a path with a space, and then has only the file names.
 */
static int environment_preload_shim(const char *directory)
{
	int ret = environment_add_entry("LD_LIBRARY_PATH", directory, ':', true);

	for (size_t i = 0; i < RTE_DIM(preloaded_libraries) && ret == 0; i++) {
		char path[2 * PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", directory, preloaded_libraries[i]);
		ret = environment_add_entry("LD_PRELOAD",
					    strchr(directory, ' ') ? preloaded_libraries[i] : path,
					    ':', true);
	}
	return ret;
}

/* See lib/shim/preload/sanitizers.c. The user's options follow, and so take precedence. */
static int environment_configure_sanitizers(const char *directory)
{
	char suppressions[2 * PATH_MAX];
	const int ret =
		environment_add_entry("ASAN_OPTIONS", "verify_asan_link_order=0", ':', true);

	snprintf(suppressions, sizeof(suppressions), "suppressions=\"%s/tsan.supp\"", directory);
	return ret < 0 ? ret : environment_add_entry("TSAN_OPTIONS", suppressions, ':', true);
}

int environment_select_shim(void)
{
	char directory[PATH_MAX];
	int ret = environment_find_shim(directory);

	if (ret == 0)
		ret = environment_preload_shim(directory);
	if (ret == 0)
		ret = environment_configure_sanitizers(directory);
	for (size_t i = 0; i < RTE_DIM(defaults) && ret == 0; i++) {
		if (defaults[i].alternative && getenv(defaults[i].alternative))
			continue;
		if (setenv(defaults[i].variable, defaults[i].value, 0))
			ret = set_error_no_memory(defaults[i].variable);
	}
	return ret;
}
