/* SPDX-License-Identifier: BSD-3-Clause */
/* The basic helpers of this project and of DPDK, for code that depends on DPDK. */
#pragma once

#include <rte_bitops.h>
#include <rte_branch_prediction.h>
#include <rte_common.h>

#include "arch_cpu.h"
#include "bitfield.h"
#include "compiler.h"
#include "time_units.h"
