/* SPDX-License-Identifier: BSD-3-Clause */
/* Detects programs into which the dynamic linker cannot preload the shim. */
#pragma once

/*
 * Prints a warning if the program that execvp() would run for `command` cannot get the shim. That
 * is not an error, because the programs that it starts may.
 */
void run_check_program(const char *command);
