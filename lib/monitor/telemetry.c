/* SPDX-License-Identifier: BSD-3-Clause */
/* Device counters for dpdk-telemetry.py. DPDK serves these commands while EAL is running. */
#include "telemetry.h"

#include <errno.h>
#include <string.h>

#include <rte_telemetry.h>
#include <rte_version.h>

#include <rdmanic_monitor.h>

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define rte_tel_data_add_dict_uint rte_tel_data_add_dict_u64
#endif

static void telemetry_add_device_name(void *data, const char *name, const char *unused)
{
	rte_tel_data_add_array_string(data, name);
}

static int telemetry_handle_list(const char *command, const char *params, struct rte_tel_data *data)
{
	rte_tel_data_start_array(data, RTE_TEL_STRING_VAL);
	rdmanic_monitor_list(telemetry_add_device_name, data);
	return 0;
}

struct counters_request {
	const char *device_name;
	struct rte_tel_data *data;
	int ret;
};

static void telemetry_add_counter(void *data, const char *name, uint64_t value)
{
	rte_tel_data_add_dict_uint(data, name, value);
}

static void telemetry_add_counters_if_match(void *arg, const char *name, const char *unused)
{
	struct counters_request *request = arg;
	struct rdmanic_monitor *monitor;

	if (strcmp(name, request->device_name) != 0)
		return;
	request->ret = rdmanic_monitor_open(name, &monitor);
	if (request->ret < 0)
		return;
	rte_tel_data_start_dict(request->data);
	rdmanic_monitor_counters(monitor, telemetry_add_counter, request->data);
	rdmanic_monitor_close(monitor);
}

static int telemetry_handle_counters(const char *command, const char *params,
				     struct rte_tel_data *data)
{
	struct counters_request request = { params ? params : "", data, -ENODEV };

	rdmanic_monitor_list(telemetry_add_counters_if_match, &request);
	return request.ret;
}

void telemetry_register_commands(void)
{
	rte_telemetry_register_cmd("/rdmanic/list", telemetry_handle_list,
				   "Returns the devices in use. Takes no parameters");
	rte_telemetry_register_cmd("/rdmanic/counters", telemetry_handle_counters,
				   "Returns a device's counters. Parameters: its name");
}
