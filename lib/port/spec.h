/* SPDX-License-Identifier: BSD-3-Clause */
/* A parsed device SPEC: KIND[=TARGET][,KEY=VALUE]... */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr uint16_t SPEC_BYTES = 512;
constexpr uint16_t SPEC_OPTIONS = 24;

struct spec_option {
	const char *key; /* lower case */
	const char *value;
};

/* Its strings point into `buffer`, so it must not be copied. */
struct spec {
	const char *kind;   /* lower case */
	const char *target; /* "" if there is none */
	struct spec_option options[SPEC_OPTIONS];
	size_t option_count;
	char buffer[SPEC_BYTES];
};

int spec_parse(const char *text, struct spec *spec);

/* The value of `key`, or null. Only ip= and caps= can repeat; iterate over `options` for those. */
const char *spec_get(const struct spec *spec, const char *key);

/* Stores the value of vlan= in `*vlan`, or 0 if the option is absent. */
int spec_parse_vlan(const struct spec *spec, uint16_t *vlan);
