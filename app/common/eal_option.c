/* SPDX-License-Identifier: BSD-3-Clause */
#include "eal_option.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdmanic_monitor.h>

#include "error.h"
#include "text.h"

const char *eal_option_args;

int eal_option_parse(const struct option_spec *spec, char *value)
{
	eal_option_args = value;
	return setenv("RDMANIC_EAL", value, 1) ? set_error_no_memory("--eal") : 0;
}

static bool spec_is_dpdk_port(const char *spec)
{
	char *kind = strndupa(spec, strcspn(spec, "=,"));

	return strcasecmp(text_trim(kind), "port") == 0;
}

struct alias_lookup {
	const char *name;
	bool is_dpdk_port;
};

static void eal_option_visit_alias(void *arg, const char *name, const char *spec)
{
	struct alias_lookup *lookup = arg;

	if (strcmp(name, lookup->name) == 0)
		lookup->is_dpdk_port = spec_is_dpdk_port(spec);
}

static const char *specs_or_default(const char *specs)
{
	if (!specs)
		specs = getenv("RDMANIC_DEV");
	return specs ? specs : "local";
}

bool specs_include_dpdk_port(const char *specs)
{
	for (char *rest = strdupa(specs_or_default(specs)); rest;) {
		char *spec = strsep(&rest, ";");
		struct alias_lookup lookup = { .is_dpdk_port = spec_is_dpdk_port(spec) };

		lookup.name = text_trim(strsep(&spec, ","));
		rdmanic_link_list(eal_option_visit_alias, &lookup);
		if (lookup.is_dpdk_port)
			return true;
	}
	return false;
}

int eal_option_check(const char *option, const char *args, const char *specs)
{
	if (!args || !*text_trim(strdupa(args)) || specs_include_dpdk_port(specs))
		return 0;
	return set_error(EINVAL, "%s '%s' cannot take effect, because '%s' is not a port= device",
			 option, args, specs_or_default(specs));
}
