/* SPDX-License-Identifier: BSD-3-Clause */
/* Loads librdmanic-shim, which implements libibverbs, librdmacm and the emulated files. */
#pragma once

/* Returns the library's handle and preserves errno, or returns null and sets it to ELIBACC. */
[[gnu::visibility("hidden")]] void *shim_library_load(void);
