#!/bin/bash
# A few seconds of each fuzzer. scripts/fuzz runs them for longer.
source "$(dirname "$0")/../lib.sh"

build_fuzzers() {
	"$RDMANIC_SOURCE/scripts/fuzz" --list >"$SCRATCH/targets"
	[[ -s $SCRATCH/targets ]]
}
if [[ ${1-} == --build-only ]]; then
	build_fuzzers
	exit
fi
check -t 400 "the fuzzers build with clang and the sanitizers" build_fuzzers

while read -r target; do
	check -t 60 "fuzzing $target finds nothing" \
		assert_output 'executed_units: [1-9]' "$RDMANIC_SOURCE/scripts/fuzz" --seconds 2 "$target"
done <"$SCRATCH/targets"
