/* SPDX-License-Identifier: BSD-3-Clause */
/* Error output, exit statuses and termination signals, for all programs. */
#pragma once

#include <signal.h>

constexpr int EXIT_USAGE = 2;
/* A shell reports death by signal N as this plus N. */
constexpr int EXIT_SIGNAL_BASE = 128;

/* The prefix of error messages. main() sets it first. */
extern const char *program_name;

/* SIGINT or SIGTERM, once program_catch_stop_signals() has caught one; until then 0. */
extern volatile sig_atomic_t stop_signal;

/*
 * Prints "PROGRAM: MESSAGE" on stderr, with a reference to --help if `exit_status` is EXIT_USAGE.
 * Returns `exit_status`.
 */
[[gnu::format(printf, 2, 3)]] int print_error(int exit_status, const char *format, ...);

/* Makes SIGINT and SIGTERM set `stop_signal`. `sa_flags` is passed to sigaction(). */
void program_catch_stop_signals(int sa_flags);
