/* SPDX-License-Identifier: BSD-3-Clause */
/* rdmanic link */
#include <stdlib.h>
#include <string.h>

#include "admin.h"
#include "error.h"
#include "text.h"

/*
 * Bits 0 to 31 are PortInfo's CapabilityMask, and bits 32 to 63 its CapabilityMask2. See
 * ib_port_capability_mask_bits and ib_port_capability_mask2_bits in Linux's include/rdma/ib_mad.h.
 */
static const char *link_get_cap_name(unsigned int bit)
{
	static const char *const names[64] = {
		[1] = "SM",
		[2] = "NOTICE",
		[3] = "TRAP",
		[4] = "OPT_IPD",
		[5] = "AUTO_MIGR",
		[6] = "SL_MAP",
		[7] = "MKEY_NVRAM",
		[8] = "PKEY_NVRAM",
		[9] = "LED_INFO",
		[10] = "SM_DISABLED",
		[11] = "SYS_IMAGE_GUID",
		[12] = "PKEY_SW_EXT_PORT_TRAP",
		[14] = "EXTENDED_SPEEDS",
		[15] = "CAP_MASK2",
		[16] = "CM",
		[17] = "SNMP_TUNNEL",
		[18] = "REINIT",
		[19] = "DEVICE_MGMT",
		[20] = "VENDOR_CLASS",
		[21] = "DR_NOTICE",
		[22] = "CAP_MASK_NOTICE",
		[23] = "BOOT_MGMT",
		[24] = "LINK_LATENCY",
		[25] = "CLIENT_REG",
		[26] = "OTHER_LOCAL_CHANGES",
		[27] = "LINK_SPEED_WIDTH_TABLE",
		[28] = "VENDOR_SPECIFIC_MADS",
		[29] = "MCAST_PKEY_TRAP_SUPPRESSION",
		[30] = "MCAST_FDB_TOP",
		[31] = "HIERARCHY_INFO",
		[32] = "SET_NODE_DESC",
		[33] = "EXT_INFO",
		[34] = "VIRT",
		[35] = "SWITCH_PORT_STATE_TABLE",
		[36] = "LINK_WIDTH_2X",
		[37] = "LINK_SPEED_HDR",
	};

	return names[bit];
}

static json_t *link_describe_entry(const struct device_entry *entry, const struct options *options)
{
	const struct rdmanic_lane_card *card = entry->cards;
	json_t *record = device_entry_to_json("link", entry);
	const uint8_t *mac;

	if (!card)
		return record;
	json_object_set_new(record, "state", json_string(card->port.up ? "ACTIVE" : "DOWN"));
	json_object_set_new(record, "physical_state",
			    json_string(card->port.up ? "LINK_UP" : "POLLING"));
	if (card->netdev[0])
		json_object_set_new(record, "netdev", string_to_json(card->netdev));
	if (!options->details)
		return record;
	mac = card->mac;
	json_object_set_new(record, "mac",
			    json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
					 mac[3], mac[4], mac[5]));
	json_object_set_new(record, "mtu", json_integer(card->port.mtu));
	json_object_set_new(record, "path_mtu", json_integer(card->port.path_mtu));
	if (card->port.speed_mbps)
		json_object_set_new(record, "speed_mbps", json_integer(card->port.speed_mbps));
	json_object_set_new(record, "caps",
			    bits_to_json_names(card->port.capabilities, link_get_cap_name));
	return record;
}

static int link_decode_mask(const char *text, const struct options *options)
{
	const char *digits = text + strspn(text, " \t");
	uint64_t mask;

	if (text_parse_number("link decode: MASK", text, 0, UINT64_MAX, &mask) < 0)
		return print_error(EXIT_USAGE, "%s; write hexadecimal with 0x",
				   error_get_message());
	/* Other tools print hexadecimal masks as 00010000, which would parse as decimal. */
	if (digits[0] == '0' && mask && !strpbrk(digits, "xX"))
		return print_error(EXIT_USAGE,
				   "link decode: MASK '%s' could be decimal or hexadecimal; remove "
				   "the leading zeros or add the prefix 0x",
				   text);
	output_print_records(json_pack("[{soso}]", "mask",
				       json_sprintf("0x%016llx", (unsigned long long)mask), "caps",
				       bits_to_json_names(mask, link_get_cap_name)),
			     options);
	return 0;
}

static int link_to_exit_status(int ret)
{
	return ret < 0 ? print_error(EXIT_FAILURE, "%s", rdmanic_error()) : 0;
}

int link_run_command(struct args *args, struct options *options)
{
	char **argv = args->next;

	if (arg_matches_keyword(argv[0], "add"))
		return argv[1] && argv[2] && !argv[3]
			       ? link_to_exit_status(rdmanic_link_add(argv[1], argv[2]))
			       : print_error(EXIT_USAGE, "link add takes a NAME and a SPEC");
	if (arg_matches_keyword(argv[0], "delete") && arg_matches_keyword(argv[0], "decode"))
		return print_error(EXIT_USAGE, "'%s' could be decode or delete", argv[0]);
	if (arg_matches_keyword(argv[0], "delete"))
		return argv[1] && !argv[2] ? link_to_exit_status(rdmanic_link_delete(argv[1]))
					   : print_error(EXIT_USAGE, "link delete takes a NAME");
	if (arg_matches_keyword(argv[0], "decode"))
		return argv[1] && !argv[2] ? link_decode_mask(argv[1], options)
					   : print_error(EXIT_USAGE, "link decode takes a MASK");
	return args_parse_device(args, options) ? device_list_show(options, link_describe_entry)
						: EXIT_USAGE;
}
