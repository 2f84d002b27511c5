/* SPDX-License-Identifier: BSD-3-Clause */
/* The RoCEv2 engine's interface. */
#pragma once

#include "lane.h"

extern const struct transport_ops roce_transport;
