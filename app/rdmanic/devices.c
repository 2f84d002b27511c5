/* SPDX-License-Identifier: BSD-3-Clause */
/* Device enumeration: open devices, aliases, and devices that this host could open. */
#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "admin.h"
#include "ipaddr.h"
#include "text.h"

static void json_add_string(void *object, const char *name, const char *text)
{
	json_object_set_new(object, name, string_to_json(text));
}

static json_t *list_to_json(void (*list)(rdmanic_text_fn *report, void *arg))
{
	json_t *object = json_object();

	list(json_add_string, object);
	return object;
}

static void string_to_lower(char *text)
{
	for (; *text; text++)
		*text = (char)tolower((unsigned char)*text);
}

/*
 * True if `name` is `running` without its "@MAC" suffix, or names the same kind of device by its
 * network interface.
 */
static bool device_matches_name(const char *running, const char *name)
{
	const size_t kind_len = strcspn(name, "=") + 1;
	const size_t len = strlen(name);
	struct rdmanic_monitor *monitor;
	struct rdmanic_lane_card card;
	bool matches;

	if (strncmp(running, name, len) == 0 && running[len] == '@')
		return true;
	if (strncmp(running, name, kind_len) != 0 || rdmanic_monitor_open(running, &monitor) < 0)
		return false;
	matches = rdmanic_monitor_lanes(monitor, &card, 1) &&
		  strcmp(card.netdev, name + kind_len) == 0;
	rdmanic_monitor_close(monitor);
	return matches;
}

/* Replaces `name` with the full name of an open device, if exactly one matches it. */
static void device_expand_name(char name[DEVICE_NAME_BYTES])
{
	json_t *running = list_to_json(rdmanic_monitor_list);
	const char *match = nullptr;
	unsigned int match_count = 0;
	const char *candidate;
	json_t *unused;

	json_object_foreach(running, candidate, unused) {
		if (device_matches_name(candidate, name) && !match_count++)
			match = candidate;
	}
	if (match_count == 1)
		snprintf(name, DEVICE_NAME_BYTES, "%s", match);
	json_decref(running);
}

void device_get_canonical_name(const char *text, char name[DEVICE_NAME_BYTES])
{
	json_t *aliases = list_to_json(rdmanic_link_list);
	char buffer[DEVICE_NAME_BYTES];
	char *target = buffer;
	const char *domain = "";
	struct ip_string address;
	const char *stored;
	struct in6_addr ip;
	char *kind;

	snprintf(buffer, sizeof(buffer), "%.*s", (int)strcspn(text, ","), text);
	stored = json_string_value(json_object_get(aliases, text_trim(buffer)));
	if (stored)
		snprintf(buffer, sizeof(buffer), "%.*s", (int)strcspn(stored, ","), stored);
	json_decref(aliases);
	kind = text_trim(strsep(&target, "="));
	target = target ? text_trim(target) : kind + strlen(kind);
	string_to_lower(kind);
	if (strcmp(kind, "pci") == 0) {
		string_to_lower(target);
		domain = strchr(target, ':') == strrchr(target, ':') ? "0000:" : "";
	} else if (strcmp(kind, "local") != 0 && ip_parse(target, &ip) == 0) {
		address = ip_format(&ip);
		target = address.text;
	}
	snprintf(name, DEVICE_NAME_BYTES, "%s%s%s%s", kind, *target ? "=" : "", domain, target);
	if (*target && strcmp(kind, "local") != 0)
		device_expand_name(name);
}

bool device_is_open(const char *name)
{
	json_t *running = list_to_json(rdmanic_monitor_list);
	bool found = json_object_get(running, name);

	json_decref(running);
	return found;
}

static int device_visit_open(const char *name, device_visit_fn *visit, void *arg)
{
	struct rdmanic_monitor *monitor;
	int status;

	if (rdmanic_monitor_open(name, &monitor) < 0)
		return print_error(EXIT_FAILURE, "%s", rdmanic_error());
	status = visit(arg, name, monitor);
	rdmanic_monitor_close(monitor);
	return status;
}

int device_for_each_open(const struct options *options, device_visit_fn *visit, void *arg)
{
	char requested_name[DEVICE_NAME_BYTES];
	const char *name;
	json_t *running;
	json_t *unused;
	int status = 0;

	if (options->dev) {
		device_get_canonical_name(options->dev, requested_name);
		if (!device_is_open(requested_name))
			return print_error(
				EXIT_FAILURE,
				"no process of this user has %s open in this network namespace",
				requested_name);
		return device_visit_open(requested_name, visit, arg);
	}
	running = list_to_json(rdmanic_monitor_list);
	json_object_foreach(running, name, unused)
		status |= device_visit_open(name, visit, arg);
	json_decref(running);
	return status;
}

struct device_list {
	const struct options *options;
	device_describe_fn *describe;
	json_t *records;
	json_t *seen; /* the names and aliases that are already listed */
};

static void device_list_add_entry(struct device_list *list, struct device_entry *entry)
{
	if (!entry->alias && entry->cards && entry->cards->alias[0])
		entry->alias = entry->cards->alias;
	json_array_append_new(list->records, list->describe(entry, list->options));
	json_object_set_new(list->seen, entry->name, json_true());
	if (entry->alias)
		json_object_set_new(list->seen, entry->alias, json_true());
	json_decref(entry->tables);
}

static void device_handle_table_row(void *tables, const struct rdmanic_lane_card *lane,
				    const char *kind, const struct rdmanic_field *fields,
				    uint32_t count)
{
	if (count == 1)
		json_add_string(tables, fields->name, fields->value);
}

static int device_list_add_open(void *arg, const char *name, struct rdmanic_monitor *monitor)
{
	static struct rdmanic_lane_card cards[MAX_LANES];
	struct device_entry entry = { .name = name, .cards = cards };
	struct device_list *list = arg;

	entry.lane_count = rdmanic_monitor_lanes(monitor, cards, MAX_LANES);
	if (entry.lane_count == 0)
		return 0;
	if (list->options->details && cards->generation[0]) {
		entry.tables = json_object();
		rdmanic_monitor_ask(monitor, RDMANIC_ASK_TABLES, device_handle_table_row,
				    entry.tables);
	}
	device_list_add_entry(list, &entry);
	return 0;
}

static bool device_list_probe(struct device_list *list, const char *spec)
{
	struct rdmanic_lane_card card;
	struct device_entry entry = { .cards = &card };
	struct rdmanic_dev *dev;

	if (rdmanic_dev_open(spec, &dev) < 0)
		return false;
	entry.name = rdmanic_dev_info(dev)->name;
	rdmanic_dev_card(dev, &card);
	if (list->options->details) {
		entry.tables = json_object();
		rdmanic_dev_tables(dev, json_add_string, entry.tables);
	}
	device_list_add_entry(list, &entry);
	rdmanic_dev_close(dev);
	return true;
}

static int device_list_add_requested(struct device_list *list)
{
	const char *spec = list->options->dev;
	char name[DEVICE_NAME_BYTES];
	bool running;

	device_get_canonical_name(spec, name);
	running = device_is_open(name);
	/* If the SPEC has options, first try to show the device as that SPEC configures it. */
	if (running && !strchr(spec, ','))
		device_visit_open(name, device_list_add_open, list);
	if (json_array_size(list->records) || device_list_probe(list, spec))
		return 0;
	if (running && strchr(spec, ','))
		device_visit_open(name, device_list_add_open, list);
	return json_array_size(list->records) ? 0
					      : print_error(EXIT_FAILURE, "%s", rdmanic_error());
}

static int device_list_add_all(struct device_list *list)
{
	int status = device_for_each_open(list->options, device_list_add_open, list);
	json_t *available = list_to_json(rdmanic_dev_list);
	json_t *aliases = list_to_json(rdmanic_link_list);
	const char *name;
	json_t *text;

	json_object_foreach(available, name, text) {
		/* Opening a NIC resets it and waits for its link, so it needs --details. */
		bool should_probe = strcmp(name, "local") == 0 ||
				    (list->options->details && strncmp(name, "pci=", 4) == 0);

		if (!json_object_get(list->seen, name) &&
		    !(should_probe && device_list_probe(list, name)))
			device_list_add_entry(
				list, &(struct device_entry){ .name = name,
							      .note = json_string_value(text) });
	}
	json_object_foreach(aliases, name, text) {
		if (!json_object_get(list->seen, name))
			device_list_add_entry(
				list, &(struct device_entry){ .name = json_string_value(text),
							      .alias = name,
							      .note = "not in use by this name" });
	}
	json_decref(available);
	json_decref(aliases);
	return status;
}

int device_list_show(const struct options *options, device_describe_fn *describe)
{
	struct device_list list = { options, describe, json_array(), json_object() };
	int status = options->dev ? device_list_add_requested(&list) : device_list_add_all(&list);

	if (status == 0)
		output_print_records(list.records, options);
	else
		json_decref(list.records);
	json_decref(list.seen);
	return status;
}

json_t *device_entry_to_json(const char *heading, const struct device_entry *entry)
{
	json_t *record = json_pack("{so}", heading, string_to_json(entry->name));

	if (entry->alias)
		json_object_set_new(record, "name", string_to_json(entry->alias));
	if (entry->note)
		json_object_set_new(record, "note", string_to_json(entry->note));
	return record;
}
