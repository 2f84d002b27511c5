#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
source "$(dirname "$0")/../lib.sh"

check -t 200 "the VFIO demo verifies its data" \
	assert_output '1 MiB .* verified' "$RDMANIC_SOURCE/scripts/demo" vfio
