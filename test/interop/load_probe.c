/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Prints the name of the first device. With an argument, it finds libibverbs's functions in that
 * library with dlopen(), and otherwise in those that it is linked to.
 */
#include <dlfcn.h>
#include <stdio.h>

#include <infiniband/verbs.h>

int main(int argc, char **argv)
{
	struct ibv_device **devices;

#ifdef USE_DLOPEN
	void *library = dlopen(argv[1], RTLD_NOW);
	typeof(ibv_get_device_list) *get_list;

	if (!library) {
		puts(dlerror());
		return 1;
	}
	get_list = (typeof(get_list))dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
	devices = get_list ? get_list(nullptr) : nullptr;
#else
	devices = ibv_get_device_list(nullptr);
#endif
	puts(devices && devices[0] ? devices[0]->name : "no device");
	return 0;
}
