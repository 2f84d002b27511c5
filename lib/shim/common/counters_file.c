/* SPDX-License-Identifier: BSD-3-Clause */
#include "counters_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "lane.h"

/* Every lane reports the same counters in the same order. */
struct counter_sums {
	uint64_t *values;
	size_t index;
	FILE *file;
};

static void counters_count_names(void *count, const char *name, uint64_t value)
{
	++*(size_t *)count;
}

static void counters_add_value(void *arg, const char *name, uint64_t value)
{
	struct counter_sums *sums = arg;

	sums->values[sums->index++] += value;
}

static void counters_print_sum(void *arg, const char *name, uint64_t value)
{
	struct counter_sums *sums = arg;

	fprintf(sums->file, ", \"%s\": %" PRIu64, name, sums->values[sums->index++]);
}

static void counters_print_line(const struct shim_device *device, FILE *file, uint64_t *values)
{
	uint32_t lane_count = 0;

	shim_for_each_lane(lane)
	{
		if (lane->device != device)
			continue;
		rdmanic_lane_counters(shim_hold_lane(lane), counters_add_value,
				      &(struct counter_sums){ .values = values });
		lane_count++;
	}
	fprintf(file, "{\"pid\": %d, \"device\": %u, \"lanes\": %u", getpid(), device->index,
		lane_count);
	rdmanic_lane_counters(device->lane->lane, counters_print_sum,
			      &(struct counter_sums){ .values = values, .file = file });
	fputs("}\n", file);
}

/* The line fits in stdio's buffer, so it does not interleave with those of other processes. */
void counters_file_append(const struct shim_device *device)
{
	CANCEL_DISABLED();
	const char *path = getenv("RDMANIC_COUNTERS");
	size_t name_count = 0;
	uint64_t *values;
	FILE *file;

	if (!path)
		return;
	rdmanic_lane_counters(shim_hold_lane(device->lane), counters_count_names, &name_count);
	values = calloc(name_count, sizeof(*values));
	file = values ? fopen(path, "ae") : nullptr;
	if (file) {
		counters_print_line(device, file, values);
		fclose(file);
	} else {
		shim_log_error(errno, "--counters: cannot open %s: %m", path);
	}
	free(values);
}
