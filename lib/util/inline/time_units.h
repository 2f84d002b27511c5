/* SPDX-License-Identifier: BSD-3-Clause */
/* Time units, as 64-bit nanosecond counts. */
#pragma once

#include <stdint.h>

/*
 * DPDK defines NS_PER_S as an int macro, so 3 * NS_PER_S would overflow. Its header is included
 * first wherever it is reachable, so that a later include cannot shadow the constant.
 */
#if __has_include(<rte_cycles.h>)
#include <rte_cycles.h>
#undef NS_PER_S
#endif

constexpr uint64_t NS_PER_US = 1000;
constexpr uint64_t NS_PER_MS = 1000 * NS_PER_US;
constexpr uint64_t NS_PER_S = 1000 * NS_PER_MS;
constexpr uint64_t TIMEOUT_INFINITE = UINT64_MAX;
