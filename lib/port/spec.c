/* SPDX-License-Identifier: BSD-3-Clause */
#include "spec.h"

#include <ctype.h>
#include <string.h>

#include "error.h"
#include "text.h"

constexpr uint64_t VLAN_ID_MAX = 4094;

static struct spec_option spec_split_token(char *token)
{
	char *key = text_trim(strsep(&token, "="));

	for (char *pos = key; *pos; pos++)
		*pos = (char)tolower((unsigned char)*pos);
	return (struct spec_option){ key, token ? text_trim(token) : nullptr };
}

static int spec_add_option(struct spec *spec, struct spec_option option)
{
	const char *previous = spec->option_count ? spec->options[spec->option_count - 1].key : "";

	/* In "caps=-odp,-sg_gaps", the value continues after the comma. */
	if (!option.value && option.key[0] == '-' && strcmp(previous, "caps") == 0)
		option = (struct spec_option){ previous, option.key };
	if (!option.value || !option.value[0])
		return set_error(EINVAL, "SPEC option '%s' has no value; write %s=VALUE",
				 option.key, option.key);
	if (spec_get(spec, option.key) && strcmp(option.key, "ip") != 0 &&
	    strcmp(option.key, "caps") != 0)
		return set_error(EINVAL, "SPEC option '%s' is given twice", option.key);
	if (spec->option_count == SPEC_OPTIONS)
		return set_error(E2BIG, "SPEC option '%s' exceeds the limit of %d options",
				 option.key, SPEC_OPTIONS);
	spec->options[spec->option_count++] = option;
	return 0;
}

int spec_parse(const char *text, struct spec *spec)
{
	char *rest = spec->buffer;
	struct spec_option first;
	int ret = text_copy_trimmed(spec->buffer, sizeof(spec->buffer), text);

	if (ret < 0)
		return ret;
	first = spec_split_token(strsep(&rest, ","));
	spec->kind = first.key;
	spec->target = first.value ? first.value : "";
	spec->option_count = 0;
	while (rest && ret == 0) {
		struct spec_option option = spec_split_token(strsep(&rest, ","));

		if (option.key[0] || option.value)
			ret = spec_add_option(spec, option);
	}
	return ret;
}

const char *spec_get(const struct spec *spec, const char *key)
{
	for (size_t i = 0; i < spec->option_count; i++) {
		if (strcmp(spec->options[i].key, key) == 0)
			return spec->options[i].value;
	}
	return nullptr;
}

int spec_parse_vlan(const struct spec *spec, uint16_t *vlan)
{
	const char *text = spec_get(spec, "vlan");
	uint64_t id = 0;
	int ret = text ? text_parse_number("vlan", text, 1, VLAN_ID_MAX, &id) : 0;

	*vlan = (uint16_t)id;
	return ret;
}
