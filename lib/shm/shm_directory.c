/* SPDX-License-Identifier: BSD-3-Clause */
#include "shm_directory.h"

#include "clock.h"

static uint32_t shm_get_group_bucket(const struct in6_addr *group)
{
	uint64_t state = group->s6_addr32[0] ^ group->s6_addr32[1] ^ group->s6_addr32[2] ^
			 group->s6_addr32[3];

	return (uint32_t)(random_next(&state) % SHM_GROUP_BUCKETS);
}

void shm_group_set_membership(struct shm_lane *lane, const struct in6_addr *group, bool is_member)
{
	uint32_t bucket = shm_get_group_bucket(group);

	lane->group_refcounts[bucket] += is_member ? 1 : UINT32_MAX;
	shm_assign_bit(lane->self->groups, bucket, lane->group_refcounts[bucket] != 0);
}

struct slot_set shm_group_get_lanes(const struct shm_lane *lane, const struct in6_addr *group)
{
	uint32_t bucket = shm_get_group_bucket(group);
	struct slot_set lanes = { 0 };

	slot_set_for_each(slot, &lane->segment->held) {
		if (shm_test_bit(lane->segment->slots[slot].groups, bucket))
			lanes.words[slot / 64] |= BIT(slot % 64);
	}
	return lanes;
}
