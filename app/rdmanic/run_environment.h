/* SPDX-License-Identifier: BSD-3-Clause */
/* The environment in which `rdmanic run` executes a program. */
#pragma once

/*
 * Appends `entry` to the list in the environment variable `variable`, or prepends it. Returns 0 or
 * set_error().
 */
[[nodiscard]] int environment_add_entry(const char *variable, const char *entry, char separator,
					bool is_first);

/* Preloads the shim, and sets defaults for the libraries that use it. Returns 0 or set_error(). */
[[nodiscard]] int environment_select_shim(void);
