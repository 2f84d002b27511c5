/* SPDX-License-Identifier: BSD-3-Clause */
/* Capability names, and errors that name a missing capability. */
#include "capability.h"

#include "bits.h"
#include "error.h"

#define CAP_NAME(id, name, bit, meaning) [bit] = (name),

static const char *const verbs_names[64] = { RDMANIC_VERBS_CAPS(CAP_NAME) };
static const char *const driver_names[64] = { RDMANIC_DRIVER_CAPS(CAP_NAME) };

const char *rdmanic_verbs_cap_name(unsigned int bit)
{
	return bit < RTE_DIM(verbs_names) ? verbs_names[bit] : nullptr;
}

const char *rdmanic_driver_cap_name(unsigned int bit)
{
	return bit < RTE_DIM(driver_names) ? driver_names[bit] : nullptr;
}

static const char *driver_cap_get_missing(struct rdmanic_driver_caps caps,
					  enum rdmanic_driver_cap cap)
{
	return rdmanic_driver_has(caps, cap) ? nullptr : driver_names[cap];
}

static const char *verbs_cap_get_missing(struct rdmanic_verbs_caps caps, enum rdmanic_verbs_cap cap)
{
	return rdmanic_verbs_has(caps, cap) ? nullptr : verbs_names[cap];
}

const char *cap_get_missing_for_op(struct rdmanic_verbs_caps verbs,
				   struct rdmanic_driver_caps driver, unsigned int op)
{
	switch (op) {
	case RDMANIC_OP_SEND_IMM:
	case RDMANIC_OP_WRITE_IMM:
		return driver_cap_get_missing(driver, RDMANIC_DRIVER_CAP_IMMEDIATES);
	case RDMANIC_OP_CMP_SWAP:
	case RDMANIC_OP_FETCH_ADD:
	case RDMANIC_OP_ATOMIC_WRITE:
		return driver_cap_get_missing(driver, RDMANIC_DRIVER_CAP_ATOMICS);
	case RDMANIC_OP_TSO:
		return driver_cap_get_missing(driver, RDMANIC_DRIVER_CAP_UD_TSO);
	case RDMANIC_OP_SEND_INV:
	case RDMANIC_OP_LOCAL_INV:
	case RDMANIC_OP_REG_MR:
		return verbs_cap_get_missing(verbs, RDMANIC_VERBS_CAP_MEM_EXTENSIONS);
	case RDMANIC_OP_BIND_MW:
		return rdmanic_verbs_has(verbs, RDMANIC_VERBS_CAP_MEM_WINDOW_2B)
			       ? nullptr
			       : verbs_cap_get_missing(verbs, RDMANIC_VERBS_CAP_MEM_WINDOW);
	default:
		return nullptr;
	}
}

int cap_check_missing(const char *missing_name, const char *feature)
{
	if (!missing_name)
		return 0;
	return set_error(EOPNOTSUPP, "%s needs the '%s' capability, which this device lacks",
			 feature, missing_name);
}

int driver_cap_require(struct rdmanic_driver_caps caps, enum rdmanic_driver_cap cap,
		       const char *feature)
{
	return cap_check_missing(driver_cap_get_missing(caps, cap), feature);
}

int verbs_cap_require(struct rdmanic_verbs_caps caps, enum rdmanic_verbs_cap cap,
		      const char *feature)
{
	return cap_check_missing(verbs_cap_get_missing(caps, cap), feature);
}
