/* SPDX-License-Identifier: BSD-3-Clause */
/* The directory of the lanes that have joined each multicast group. */
#pragma once

#include "shm_lane.h"

/* Reference-counted: each call with `is_member` set needs one with it clear. */
void shm_group_set_membership(struct shm_lane *lane, const struct in6_addr *group, bool is_member);

/* Returns a superset of the lanes in `group`, since groups are hashed. */
struct slot_set shm_group_get_lanes(const struct shm_lane *lane, const struct in6_addr *group);
