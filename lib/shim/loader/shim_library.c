/* SPDX-License-Identifier: BSD-3-Clause */
#include "shim_library.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compiler.h"
#include "sibling_library.h"

void *shim_library_load(void)
{
	static void *handle;
	const int saved_errno = errno;
	void *library = load_acquire(&handle);

	if (library)
		return library;
	library = dlopen_sibling(&handle, "librdmanic-shim.so");
	if (library)
		store_release(&handle, library);
	else if (getenv("RDMANIC_EXPLAIN"))
		dprintf(STDERR_FILENO, "rdmanic: cannot load the verbs shim: %s\n", dlerror());
	errno = library ? saved_errno : ELIBACC;
	return library;
}
