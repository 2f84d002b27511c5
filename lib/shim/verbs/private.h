/* SPDX-License-Identifier: BSD-3-Clause */
/* Functions that libibverbs exports and programs call, but that no installed header declares. */
#pragma once

#include <infiniband/verbs.h>

enum gid_type_sysfs : unsigned int {
	GID_TYPE_IB_ROCE_V1,
	GID_TYPE_ROCE_V2,
};

int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       enum gid_type_sysfs *type);
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);
