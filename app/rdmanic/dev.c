/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic dev */
#include <string.h>

#include "admin.h"

static json_t *guid_to_json(uint64_t guid)
{
	return json_sprintf("%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32),
			    (uint16_t)(guid >> 16), (uint16_t)guid);
}

static json_t *dev_list_pids(const struct device_entry *entry)
{
	json_t *pids = json_array();

	for (uint32_t i = 0; i < entry->lane_count; i++) {
		uint32_t first = 0;

		while (entry->cards[first].pid != entry->cards[i].pid)
			first++;
		if (first == i)
			json_array_append_new(pids, json_integer(entry->cards[i].pid));
	}
	return pids;
}

static json_t *dev_describe_entry(const struct device_entry *entry, const struct options *options)
{
	const struct rdmanic_lane_card *card = entry->cards;
	json_t *record = device_entry_to_json("dev", entry);

	if (!card)
		return record;
	json_object_set_new(record, "transport", string_to_json(card->transport));
	if (card->generation[0])
		json_object_set_new(record, "generation", string_to_json(card->generation));
	json_object_set_new(record, "node_guid", guid_to_json(card->guid));
	json_object_set_new(record, "lanes", json_integer(entry->lane_count));
	if (entry->lane_count)
		json_object_set_new(record, "pids", dev_list_pids(entry));
	json_object_set_new(record, "verbs_caps",
			    bits_to_json_names(card->verbs_caps.bits, rdmanic_verbs_cap_name));
	json_object_set_new(record, "driver_caps",
			    bits_to_json_names(card->driver_caps.bits, rdmanic_driver_cap_name));
	if (json_object_size(entry->tables))
		json_object_set(record, "tables", entry->tables);
	return record;
}

int dev_run_command(struct args *args, struct options *options)
{
	return args_parse_device(args, options) ? device_list_show(options, dev_describe_entry)
						: EXIT_USAGE;
}
