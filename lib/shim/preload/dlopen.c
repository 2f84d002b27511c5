/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded by `rdmanic run`. The dynamic linker matches a preloaded library by its soname only,
 * so dlopen() of "libibverbs.so" or of a full path would load rdma-core's library beside it.
 */
#include <string.h>

#include "compiler.h"
#include "interpose.h"

static const char *dlopen_get_soname(const char *file)
{
	static const char *const sonames[] = { "libibverbs.so.1", "librdmacm.so.1" };

	for (size_t i = 0; file && i < ARRAY_SIZE(sonames); i++) {
		if (strncmp(basename(file), sonames[i], strlen(sonames[i]) - strlen(".1")) == 0)
			return sonames[i];
	}
	return file;
}

/* A tail call, because the return address selects the DT_RPATH and $ORIGIN that apply. */
void *dlopen(const char *file, int mode)
{
	typeof(dlopen) *const next_dlopen = NEXT(dlopen);

	__attribute__((musttail)) return next_dlopen(dlopen_get_soname(file), mode);
}
