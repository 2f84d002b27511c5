/* SPDX-License-Identifier: BSD-3-Clause */
/* Device aliases: the names that `rdmanic link add` stores. */
#pragma once

#include "spec.h"

constexpr int ALIAS_BYTES = 32;

/*
 * Copies `text` to `spec`. If the part before the first comma is an alias, replaces it with the
 * stored SPEC and copies it to `alias`; otherwise `alias` is "".
 */
[[nodiscard]] int dev_alias_expand(const char *text, char spec[SPEC_BYTES],
				   char alias[ALIAS_BYTES]);
