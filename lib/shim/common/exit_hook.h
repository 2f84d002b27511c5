/* SPDX-License-Identifier: BSD-3-Clause */
/* Connects libibverbs to the preloaded library's interposers of _exit(), exec and
 * rte_eal_cleanup(). */
#pragma once

/*
 * Called before the process image ends without running destructors. It must be async-signal-safe.
 * The preloaded library defines the variable, so its address is null in a process that lacks it.
 */
[[gnu::weak]] extern void (*shim_exit_hook)(void);

/* Called before rte_eal_cleanup(). The preloaded library defines this variable too. */
[[gnu::weak]] extern void (*shim_eal_cleanup_hook)(void);
