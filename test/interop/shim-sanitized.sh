#!/bin/bash
# The shim's own tests again, with the whole library under ThreadSanitizer and AddressSanitizer.
source "$(dirname "$0")/../lib.sh"

# build_sanitized thread|address: scripts/test may be doing the same, with --build-only.
build_sanitized() {
	local build=$RDMANIC_BUILD/shim-$1
	flock 9
	[[ -e $build/build.ninja ]] ||
		meson setup "$build" "$RDMANIC_SOURCE" -Db_sanitize="$1" -Db_lundef=false \
			-Doptimization=1 >/dev/null
	ninja -C "$build" --quiet test/unit-shim
} 9>"$RDMANIC_BUILD/shim-sanitized.lock"

# run_sanitized thread|address [OPTION...]
run_sanitized() {
	build_sanitized "$1"
	# The sanitizers' fixed layout does not allow for the widest address randomization.
	assert_output PASSED setarch -R "$RDMANIC_BUILD/shim-$1/test/unit-shim" --gtest_brief=1 "${@:2}"
}

if [[ ${1-} == --build-only ]]; then
	build_sanitized thread && build_sanitized address
	exit
fi
# ThreadSanitizer cannot follow a child that starts threads.
check -t 300 "no data race" run_sanitized thread --gtest_filter='-Forked*'
check -t 60 "nor between the lanes of network devices" bash "$RDMANIC_SOURCE/test/interop/shim-lanes.sh" \
	setarch -R "$RDMANIC_BUILD/shim-thread/test/unit-shim"
check -t 300 "no leak and no use after free" run_sanitized address
