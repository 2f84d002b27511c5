/* SPDX-License-Identifier: BSD-3-Clause */
/* The command line of rdmanic-perf. */
#pragma once

#include "worker.h"

/* Enough for --cpus to name a core for every lane of both endpoints. */
constexpr unsigned int MAX_LIST_VALUES = 2 * MAX_LANES;

struct value_list {
	uint64_t values[MAX_LIST_VALUES];
	unsigned int count;
};

struct options {
	struct test_config config;
	struct value_list sizes; /* never empty: a single 0 selects the default */
	struct value_list rates; /* never empty: a single 0 selects a closed loop */
	struct value_list cpus;
	const char *dev;
	const char *peer_dev;
	const char *peer_eal;
	const char *connect;
	bool listen;
	bool json;
	bool histogram;
	bool sweep;
	bool interactive;
	const char *hdr_path;
	const char *html_path;
	char **command; /* argv, for the HTML report */
	uint64_t port;	/* 0 for the protocol's default */
	uint64_t lane_count;
	uint64_t timeout_ns;
};

/* Exports --eal as RDMANIC_EAL. Exits after --help or --version. */
[[nodiscard]] int options_parse(struct options *options, int argc, char **argv);
