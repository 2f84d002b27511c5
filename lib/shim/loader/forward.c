/* SPDX-License-Identifier: BSD-3-Clause */
#include "forward.h"

#include <dlfcn.h>

#include "shim_library.h"

/* All at once, so that only the first call takes the dynamic linker's lock. */
forwarded_fn *forward_resolve_functions(size_t index)
{
	void *library = shim_library_load();

	if (!library)
		return nullptr;
	for (size_t i = 0; forwarded_names[i]; i++)
		store_release(&forwarded_functions[i],
			      (forwarded_fn *)dlsym(library, forwarded_names[i]));
	return load_relaxed(&forwarded_functions[index]);
}
