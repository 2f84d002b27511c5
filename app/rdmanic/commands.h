/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands of the `rdmanic` program. Each returns an exit status. */
#pragma once

struct options;
struct args;

[[nodiscard]] int dev_run_command(struct args *args, struct options *options);
[[nodiscard]] int link_run_command(struct args *args, struct options *options);
[[nodiscard]] int res_run_command(struct args *args, struct options *options);
[[nodiscard]] int stat_run_command(struct args *args, struct options *options);
[[nodiscard]] int capture_run_command(struct args *args, struct options *options);

/* Parses its own options; argv[0] is "run". Returns only on failure. */
[[nodiscard]] int run_exec_program(int argc, char **argv);
