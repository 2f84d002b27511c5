/* SPDX-License-Identifier: BSD-3-Clause */
#include "stream.h"

#include "error.h"
#include "text.h"

const char *const stream_port_options[] = { "crc", "mpa", nullptr };

int stream_port_configure(struct stream_port *port, const struct spec *spec)
{
	const char *crc = spec_get(spec, "crc");
	const char *mpa = spec_get(spec, "mpa");
	uint64_t revision = 2;
	int ret = 0;

	if (spec_get(spec, "mtu"))
		return set_error(
			EINVAL,
			"mtu=%s: a %s device uses the IP stack's MTU; change it with 'ip link set'",
			spec_get(spec, "mtu"), spec->kind);
	if (spec_get(spec, "drop"))
		return set_error(EINVAL,
				 "drop=%s: a %s device cannot drop packets, since the kernel "
				 "handles them; use 'tc qdisc' with netem",
				 spec_get(spec, "drop"), spec->kind);
	port->base.kind = PORT_STREAM;
	port->request_crc = true;
	if (crc)
		ret = text_parse_bool("crc", crc, &port->request_crc);
	if (ret == 0 && mpa)
		ret = text_parse_number("mpa", mpa, 1, 2, &revision);
	port->mpa_revision = (uint8_t)revision;
	return ret;
}
