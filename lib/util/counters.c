/* SPDX-License-Identifier: BSD-3-Clause */
#include "counters.h"

#define COUNTER_NAME(id, name) #name,

const char *counter_get_name(enum counter counter)
{
	static const char *const names[] = { COUNTERS(COUNTER_NAME) };

	return names[counter];
}
