/* SPDX-License-Identifier: BSD-3-Clause */
/* Loads librdmanic-dpdk when a SPEC names port=, or when the program has loaded DPDK itself. */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "dpdk_module.h"
#include "ethdev_syntax.h"
#include "sibling_library.h"

#define INITIALIZE_IMPORT(name) .name = (name),

static const struct dpdk_module_imports imports = { DPDK_MODULE_IMPORTS(INITIALIZE_IMPORT) };

/* Not under a mutex, which could deadlock with the dynamic linker's lock. */
static const struct port_driver *backend;

/* Sets `backend`. The module is in librdmanic's directory, and is never unloaded. */
static int dpdk_load_module(void)
{
	typeof(rdmanic_dpdk_module_init) *init = nullptr;
	void *module;

	if (load_acquire(&backend))
		return 0;
	fork_block(); /* a child must not inherit partly initialized libraries */
	module = dlopen_sibling(&imports, DPDK_MODULE_FILE);
	if (module)
		init = (typeof(init))dlsym(module, "rdmanic_dpdk_module_init");
	if (init)
		store_release(&backend, init(&imports));
	fork_unblock();
	if (!init)
		return set_error(ELIBACC,
				 "port=: cannot load %s: %s; install it beside librdmanic, with "
				 "DPDK's libraries",
				 DPDK_MODULE_FILE, dlerror());
	return 0;
}

static int dpdk_match_eal_library(struct dl_phdr_info *library, size_t size, void *unused)
{
	return strstr(library->dlpi_name, "/librte_eal.so") != nullptr;
}

/* A program that runs EAL gets the telemetry commands, whichever port types it opens. */
[[gnu::constructor]] static void dpdk_load_module_if_eal_is_mapped(void)
{
	fork_block(); /* dl_iterate_phdr() holds a lock that a child would inherit */
	if (dl_iterate_phdr(dpdk_match_eal_library, nullptr))
		(void)dpdk_load_module(); /* opening a port= device reports the error */
	fork_unblock();
}

static int dpdk_open_port(const struct spec *spec, uint32_t mtu, struct port **port)
{
	int ret = dpdk_load_module();

	return ret < 0 ? ret : load_acquire(&backend)->open(spec, mtu, port);
}

static void dpdk_list_ports(port_text_fn *report, void *arg)
{
	dpdk_load_module_if_eal_is_mapped();
	if (load_acquire(&backend))
		load_acquire(&backend)->list(report, arg);
}

static struct port_driver dpdk_proxy_driver = {
	ETHDEV_DRIVER_SYNTAX,
	.open = dpdk_open_port,
	.list = dpdk_list_ports,
	.on_any_open = dpdk_load_module_if_eal_is_mapped,
};

PORT_REGISTER_DRIVER(dpdk_proxy_driver)
