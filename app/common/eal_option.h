/* SPDX-License-Identifier: BSD-3-Clause */
/* The --eal option, which is an error unless a port= device can use it. */
#pragma once

#include "option_table.h"

#define OPTION_EAL                                                                                 \
	{ "eal", "ARGS", "DPDK EAL arguments, for a port= device ($RDMANIC_EAL)",                  \
	  .parse = eal_option_parse }

/* The value of --eal, or nullptr. */
extern const char *eal_option_args;

/* Sets `eal_option_args` and $RDMANIC_EAL. */
[[nodiscard]] int eal_option_parse(const struct option_spec *spec, char *value);

/* `specs` holds SPECs or aliases, separated by ';'. nullptr means $RDMANIC_DEV. */
bool specs_include_dpdk_port(const char *specs);

/* Fails if `args`, the value of `option`, is not blank and none of `specs` is a port= device. */
[[nodiscard]] int eal_option_check(const char *option, const char *args, const char *specs);
