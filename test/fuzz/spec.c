/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes SPECs, and the sizes, durations and addresses in them. Opens only the "fuzz" port. */
#include "fuzz_target.h"
#include "port.h"
#include "text.h"

static void fuzz_check_parsers(const char *text)
{
	struct ip_prefix prefix;
	double probability;
	struct spec spec;
	uint64_t number;

	if (spec_parse(text, &spec) == 0)
		port_check_spec(&spec);
	REQUIRE(text_parse_size("size", text, 3, 1 << 30, &number) < 0 ||
		(number >= 3 && number <= 1 << 30));
	REQUIRE(text_parse_duration("time", text, &number) < 0 || number >= NS_PER_MS);
	REQUIRE(text_parse_probability("drop", text, &probability) < 0 ||
		(probability >= 0 && probability <= 1));
	REQUIRE(ip_parse_prefix(text, &prefix) < 0 ||
		(prefix.bits <= 128 && ip_in_prefix(&prefix.ip, &prefix)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char kind[] = "fuzz,";
	char *text = calloc(1, sizeof(kind) + size);
	struct rdmanic_dev *dev;

	REQUIRE(text);
	memcpy(stpcpy(text, kind), data, size);
	fuzz_check_parsers(text + strlen(kind));
	if (rdmanic_dev_open(text, &dev) == 0)
		rdmanic_dev_close(dev);
	else
		REQUIRE(rdmanic_error()[0]);
	free(text);
	return 0;
}
