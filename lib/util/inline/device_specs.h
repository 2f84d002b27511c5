/* SPDX-License-Identifier: BSD-3-Clause */
/* $RDMANIC_DEV as a list of SPECs that are separated by ';'. SPEC N is the device rdmanicN. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr unsigned int MAX_DEVICES = 16;

/* Returns SPEC `index`, which has `*length` bytes, or "" if there is none. Skips blank entries. */
static inline const char *device_specs_get(unsigned int index, size_t *length)
{
	const char *list = getenv("RDMANIC_DEV");

	for (const char *spec = list ? list : "";; spec += *length, index--) {
		spec += strspn(spec, "; \t\r\n");
		*length = strcspn(spec, ";");
		if (!index || !*length)
			return spec;
	}
}

/* Copies the first SPEC, or the default one, to `buffer` and returns that. */
static inline const char *device_specs_copy_first(char *buffer, size_t size)
{
	size_t length;
	const char *spec = device_specs_get(0, &length);

	snprintf(buffer, size, "%.*s%s", (int)length, spec, length ? "" : "local");
	return buffer;
}

/* At least 1, because an empty list selects the default device. */
static inline unsigned int device_specs_count(void)
{
	unsigned int count = 1;
	size_t length;

	while (count < MAX_DEVICES && *device_specs_get(count, &length))
		count++;
	return count;
}
