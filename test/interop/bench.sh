#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# scripts/bench runs its rows, detects wrong data and updates the manual. No speed is asserted.
source "$(dirname "$0")/../lib.sh"
enter_private_network

# The programs that link to the peers are not among the default targets.
check -t 100 "the programs build" ninja -C "$RDMANIC_BUILD" bench-programs

verify_rows() {
	"$RDMANIC_SOURCE/scripts/bench" --no-build --quick --seconds 0.01 --out "$SCRATCH" --json "$@" |
		tee /dev/stderr | jq -e ".rows | length > 0 and
			all(.verified and .comparisons != [] and all(.comparisons[]; .ratio > 0))"
}
check -t 60 "every transport runs the workloads" verify_rows udp/latency udp/64k local/flushed
check -t 60 "a row runs through the relay, against another build" verify_rows relay/1ms --against="$RDMANIC_BUILD"

verify_wrong_data() {
	touch "$SCRATCH/control"
	start_job "$RDMANIC_BUILD/bench/workload-tcp" --control "$SCRATCH/control" 2>/dev/null
	assert_failure 'wrong data: byte 0 of 64 in message 1' \
		"$RDMANIC_BUILD/bench/workload-tcp" --control "$SCRATCH/control" --listen --verify
}
check "the workload driver detects wrong data" verify_wrong_data

verify_placements() {
	PYTHONPATH=$RDMANIC_SOURCE RDMANIC_PEERS=$SCRATCH /usr/bin/python3 -B - <<'END'
from bench import measure
from bench.model import TIME, Baseline, Candidate, Row

samples = []


def get_placement():
    """Changes during the ninth sample."""
    return "shared" if len(samples) < 9 else "separate"


def make_candidate(label, **latencies):
    return Candidate(label, lambda _: samples.append(label) or latencies[get_placement()])


measure.probe_placement = get_placement
peers = [make_candidate("a", shared=2, separate=40), make_candidate("b", shared=3, separate=5)]
row = Row("row", "", TIME, make_candidate("rdmanic", shared=1, separate=10), [Baseline(peers, 1, 3)])
for rounds, expected in (
    (4, [("shared", "a", 2, 1)]),
    (9, [("separate", "b", 0.5, 3)]),
):
    samples.clear()
    comparisons = measure.measure_row(row, rounds, 1).comparisons
    actual = [(item.placement, item.baseline_label, item.ratio, item.target) for item in comparisons]
    assert actual == expected, (rounds, actual)
END
}
check "a ratio compares with the best peer, within one core placement" verify_placements

verify_docs_update() {
	cd "$RDMANIC_SOURCE"
	cp -r --parents bench scripts README.md docs/performance.md test/*.sh "$SCRATCH"
	cd "$SCRATCH"
	sed -i '/^<!-- scripts/,/^<!-- to here/{/^<!--/!d}' README.md docs/performance.md
	local bench=(scripts/bench --no-build --docs --seconds 0.001 --out "$SCRATCH") line
	"${bench[@]}" open/time
	line=$(grep '^| open/time | .* [mu]s | .* ≤ 10.0 ms ' docs/performance.md)
	"${bench[@]}" udp/nvme/depth32
	grep -Fx -- "$line" docs/performance.md
	line=$(grep '^| udp/nvme/depth32 ' docs/performance.md | awk -F '|' '{ print $4 "|" $7 substr($5, 2) }')
	grep '^| NVMe 4 KiB reads' README.md | grep -F -- "$line"
	sed -i 's/^Measured on [0-9]*/Measured on 9999/' docs/performance.md
	assert_failure 'are not from .* measure all rows' "${bench[@]}" open/time
}
check -t 90 "--docs updates only the named rows, and the README quotes them" verify_docs_update
