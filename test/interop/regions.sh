#!/bin/bash
# Each special kind of region between two processes, with every byte checked.
source "$(dirname "$0")/../lib.sh"
enter_private_network

verify_transfers() {
	for op in send write read; do
		assert_output '"verified": true' rdmanic-perf --json --verify --seconds 0.03 --op $op --size 4k,68k "$@"
	done
}

for region in odp gaps pi512 pi4096; do
	for dev in local tcp=127.0.0.1; do
		check "$region regions carry the right data on $dev" verify_transfers --region $region --dev $dev
	done
done
check "a size that is not whole blocks is rejected" assert_failure 'multiple of 512' rdmanic-perf --region pi512
check "gaps are rejected by name without sg_gaps" \
	assert_failure "'sg_gaps'" rdmanic-perf --region gaps --dev local,caps=-sg_gaps
