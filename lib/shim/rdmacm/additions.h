/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What librdmacm has added since rdma-core 44, as in librdmacm/rdma_cma.h of version 65. The C
 * names differ from the symbols, so that this compiles with the headers of any version.
 */
#pragma once

#include <rdma/rdma_cma.h>

constexpr int CM_EVENT_ADDRINFO_RESOLVED = RDMA_CM_EVENT_TIMEWAIT_EXIT + 1;
constexpr int CM_EVENT_ADDRINFO_ERROR = RDMA_CM_EVENT_TIMEWAIT_EXIT + 2;
constexpr int CM_EVENT_USER = RDMA_CM_EVENT_TIMEWAIT_EXIT + 3;
constexpr int RAI_FLAG_SA = 0x10;

int addrinfo_resolve_for_id(struct rdma_cm_id *cm, const char *node, const char *service,
			    const struct rdma_addrinfo *hints) __asm__("rdma_resolve_addrinfo");
int addrinfo_take_result(struct rdma_cm_id *cm,
			 struct rdma_addrinfo **info) __asm__("rdma_query_addrinfo");
int event_write_user_event(struct rdma_cm_id *cm, enum rdma_cm_event_type type, int status,
			   uint64_t argument) __asm__("rdma_write_cm_event");
