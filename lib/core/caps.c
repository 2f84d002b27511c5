/* SPDX-License-Identifier: BSD-3-Clause */
/* A device's capabilities: those of its transport, minus those that its SPEC clears. */
#include <strings.h>

#include "device.h"
#include "error.h"
#include "roce.h"
#include "unmap_monitor.h"

static bool caps_name_equals(const char *name, const char *token, size_t len)
{
	return name && strlen(name) == len && strncasecmp(name, token, len) == 0;
}

static int caps_clear_by_name(struct rdmanic_dev *dev, const char *token, size_t len)
{
	bool known = false;

	for (unsigned int bit = 0; bit < 64; bit++) {
		if (caps_name_equals(rdmanic_verbs_cap_name(bit), token, len)) {
			dev->verbs_caps.bits &= ~BIT(bit);
			known = true;
		}
		if (caps_name_equals(rdmanic_driver_cap_name(bit), token, len)) {
			dev->driver_caps.bits &= ~BIT(bit);
			known = true;
		}
	}
	return known ? 0
		     : set_error(EINVAL,
				 "caps=: no capability is called '%.*s'; 'rdmanic dev' lists them",
				 (int)len, token);
}

/* `list` has the form "-odp", "-odp-sg_gaps" or "-odp -sg_gaps". */
static int caps_clear_list(struct rdmanic_dev *dev, const char *list)
{
	static const char separators[] = "- \t";
	int ret = 0;

	if (list[0] != '-')
		return set_error(EINVAL,
				 "caps=%s: capabilities can only be cleared, as in caps=-atomics",
				 list);
	do {
		size_t len;

		list += strspn(list, separators);
		len = strcspn(list, separators);
		ret = caps_clear_by_name(dev, list, len);
		list += len;
	} while (ret == 0 && *list);
	return ret;
}

#define DRIVER_CAP(name) BIT(RDMANIC_DRIVER_CAP_##name)
#define VERBS_CAP(name) BIT(RDMANIC_VERBS_CAP_##name)

static void caps_clear_dependents(struct rdmanic_dev *dev)
{
	uint64_t *driver = &dev->driver_caps.bits;
	uint64_t *verbs = &dev->verbs_caps.bits;

	if (!(*driver & DRIVER_CAP(UNRELIABLE)))
		*driver &= ~(DRIVER_CAP(MULTICAST) | DRIVER_CAP(UD_TSO));
	if (!(*driver & DRIVER_CAP(MULTICAST)))
		*driver &= ~DRIVER_CAP(BLOCK_MULTICAST_LOOPBACK);
	if (!(*driver & DRIVER_CAP(FAULT_GUARD)))
		*driver &= ~DRIVER_CAP(ODP);
	if (!(*verbs & VERBS_CAP(MEM_EXTENSIONS))) {
		*driver &= ~(DRIVER_CAP(SG_GAPS) | DRIVER_CAP(INTEGRITY));
		*verbs &= ~VERBS_CAP(MEM_WINDOW_2B);
	}
}

int caps_compute(struct rdmanic_dev *dev, const struct spec *spec)
{
	int ret = 0;

	dev->verbs_caps.bits = dev->transport->verbs_caps;
	dev->driver_caps.bits = dev->transport->driver_caps | BIT(RDMANIC_DRIVER_CAP_USER_DELETE);
	for (size_t i = 0; i < spec->option_count && ret == 0; i++) {
		if (strcmp(spec->options[i].key, "caps") == 0)
			ret = caps_clear_list(dev, spec->options[i].value);
	}
	if (ret == 0 && dev->driver_caps.bits & DRIVER_CAP(UNMAP_MONITOR))
		ret = unmap_monitor_attach(&dev->keys);
	if (!dev->keys.monitor)
		dev->driver_caps.bits &= ~DRIVER_CAP(UNMAP_MONITOR);
	caps_clear_dependents(dev);
	dev->keys.verbs_caps = dev->verbs_caps;
	dev->keys.driver_caps = dev->driver_caps;
	return ret;
}

struct rdmanic_verbs_caps rdmanic_verbs_caps(const struct rdmanic_dev *dev)
{
	return dev->verbs_caps;
}

struct rdmanic_driver_caps rdmanic_driver_caps(const struct rdmanic_dev *dev)
{
	return dev->driver_caps;
}

const char *rdmanic_op_lacks(const struct rdmanic_dev *dev, enum rdmanic_op op)
{
	return cap_get_missing_for_op(dev->verbs_caps, dev->driver_caps, op);
}

bool rdmanic_cap_ib_cm(const struct rdmanic_dev *dev)
{
	return dev->transport == &roce_transport;
}

bool rdmanic_cap_iw_cm(const struct rdmanic_dev *dev)
{
	return dev->port->kind == PORT_STREAM;
}

bool rdmanic_cap_ib_mad(const struct rdmanic_dev *dev)
{
	return rdmanic_cap_ib_cm(dev);
}

bool rdmanic_cap_eth_ah(const struct rdmanic_dev *dev)
{
	return rdmanic_cap_ib_cm(dev);
}

bool rdmanic_cap_read_multi_sge(const struct rdmanic_dev *dev)
{
	return dev->transport->read_multi_sge;
}

bool rdmanic_cap_rnr_retry(const struct rdmanic_dev *dev)
{
	return rdmanic_verbs_has(dev->verbs_caps, RDMANIC_VERBS_CAP_RC_RNR_NAK);
}

bool rdmanic_cap_atomics(const struct rdmanic_dev *dev)
{
	return rdmanic_driver_has(dev->driver_caps, RDMANIC_DRIVER_CAP_ATOMICS);
}

bool rdmanic_cap_immediates(const struct rdmanic_dev *dev)
{
	return rdmanic_driver_has(dev->driver_caps, RDMANIC_DRIVER_CAP_IMMEDIATES);
}

bool rdmanic_cap_unreliable(const struct rdmanic_dev *dev)
{
	return rdmanic_driver_has(dev->driver_caps, RDMANIC_DRIVER_CAP_UNRELIABLE);
}
