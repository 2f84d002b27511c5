/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Signal chaining for SIGSEGV and SIGBUS, the technique of the JVM's libjsig. The kernel always has
 * our handler. sigaction() and its relatives are interposed, so they change only the action that
 * our handler forwards to, and cannot block the two signals in a thread that polls.
 *
 * librdmanic and the shim's preloaded library each contain this module. The dynamic linker binds
 * every caller to the first copy, and the other one only forwards to libc.
 */
#pragma once

#include <ucontext.h>

/* Returns true if the fault was expected, after redirecting `context` to its recovery code. */
typedef bool sigchain_recover_fn(ucontext_t *context);

/*
 * Installs the handlers and unblocks both signals in the calling thread. A repeated call undoes
 * changes that bypassed the interposers; without any, it takes no lock. Not part of the public API.
 */
void rdmanic_private_claim_signals(sigchain_recover_fn *recover);
