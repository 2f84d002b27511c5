/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include <rdmanic/caps.h>

/* Returns the name of the capability that `op` needs and that is not set, or null. */
const char *cap_get_missing_for_op(struct rdmanic_verbs_caps verbs,
				   struct rdmanic_driver_caps driver, unsigned int op);

/* Returns 0 if `missing_name` is null, or else -EOPNOTSUPP with a message that names `feature`. */
int cap_check_missing(const char *missing_name, const char *feature);

/* These return 0 if `cap` is set, or else -EOPNOTSUPP with a message that names `cap`. */
[[nodiscard]] int driver_cap_require(struct rdmanic_driver_caps caps, enum rdmanic_driver_cap cap,
				     const char *feature);
[[nodiscard]] int verbs_cap_require(struct rdmanic_verbs_caps caps, enum rdmanic_verbs_cap cap,
				    const char *feature);
