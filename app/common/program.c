/* SPDX-License-Identifier: BSD-3-Clause */
#include "program.h"

#include <stdarg.h>
#include <stdio.h>

const char *program_name;
volatile sig_atomic_t stop_signal;

int print_error(int exit_status, const char *format, ...)
{
	char message[BUFSIZ];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	/* One call for each line, so that the lines of several threads do not interleave. */
	if (exit_status == EXIT_USAGE)
		fprintf(stderr, "%s: %s; see %s --help\n", program_name, message, program_name);
	else
		fprintf(stderr, "%s: %s\n", program_name, message);
	return exit_status;
}

static void program_handle_stop_signal(int signal_number)
{
	stop_signal = signal_number;
}

void program_catch_stop_signals(int sa_flags)
{
	const struct sigaction action = { .sa_handler = program_handle_stop_signal,
					  .sa_flags = sa_flags };

	sigaction(SIGINT, &action, nullptr);
	sigaction(SIGTERM, &action, nullptr);
}
