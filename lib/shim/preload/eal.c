/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded by `rdmanic run`. rte_eal_cleanup() frees the ports and unmaps the mbufs that a port=
 * device's threads use, and DPDK has no callback that precedes it.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "compiler.h"
#include "exit_hook.h"

int rte_eal_cleanup(void);

void (*shim_eal_cleanup_hook)(void);

static int eal_match_library(struct dl_phdr_info *library, size_t size, void *path)
{
	*(const char **)path = library->dlpi_name;
	return strstr(library->dlpi_name, "/librte_eal.so") != nullptr;
}

/*
 * RTLD_NEXT misses the DPDK of a plugin that was loaded with RTLD_LOCAL. No other library may be
 * opened: at exit, dlopen() would rerun the constructors of one whose destructors have run.
 */
static typeof(rte_eal_cleanup) *eal_find_next_cleanup(void)
{
	void *function = dlsym(RTLD_NEXT, "rte_eal_cleanup");
	const char *path;
	void *handle;

	if (function || !dl_iterate_phdr(eal_match_library, (void *)&path))
		return function;
	handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	return handle ? dlsym(handle, "rte_eal_cleanup") : nullptr;
}

int rte_eal_cleanup(void)
{
	typeof(rte_eal_cleanup) *const next_cleanup = eal_find_next_cleanup();
	void (*hook)(void) = load_acquire(&shim_eal_cleanup_hook);

	if (hook)
		hook();
	return next_cleanup ? next_cleanup() : 0;
}
