#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The public headers: language versions, structure layouts and the API reference.
source "$(dirname "$0")/../lib.sh"

include=$SCRATCH/include
mkdir "$include"
cp -r "$RDMANIC_SOURCE"/lib/include/* \
	"$RDMANIC_SOURCE/drivers/net/rdmanic/ethdev/rte_pmd_rdmanic.h" "$include"
strict_flags=(-Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$include")

# compile_each_header COMPILER...
compile_each_header() {
	local header
	for header in "$include"/*.h "$include"/*/*.h; do
		"$@" "${strict_flags[@]}" - <<<"#include <${header#"$include"/}>
			int main(void) { return 0; }"
	done
}

# compile_layout_assertions COMPILER...
compile_layout_assertions() {
	"$@" "${strict_flags[@]}" "$RDMANIC_SOURCE/test/interop/public_layout.c"
}

# build_reference INCLUDE_DIRECTORY
build_reference() {
	"$RDMANIC_SOURCE/docs/reference/build.py" "$SCRATCH/reference" "$1"
}

assert_reference_builds() {
	build_reference "$include"
	grep -q 'ibv_post_send' "$SCRATCH/reference/work_8h.html"
}

# assert_omission_fails HEADER PERL_SUBSTITUTION PATTERN: edits a copy of the headers.
assert_omission_fails() {
	local copy
	copy=$(mktemp -d -p "$SCRATCH")
	cp -r "$include"/* "$copy"
	perl -0777 -pi -e "$2" "$copy/$1"
	assert_failure "$3" build_reference "$copy"
}

# assert_comment_is_required HEADER PREFIX NAME: removes the comment before the declaration of NAME.
assert_comment_is_required() {
	assert_omission_fails "$1" 's{/\*\*(?:(?!\*/).)*\*/\s*(?=\Q'"$2$3"'\E\b)}{}s' \
		"$3.* is not documented"
}

check "each header compiles alone as C11" compile_each_header cc -x c -std=c11
check "each header compiles alone as C++11" compile_each_header c++ -x c++ -std=c++11
check "layouts and positional initializers in C11" compile_layout_assertions cc -x c -std=c11
check "layouts and positional initializers in C++11" compile_layout_assertions c++ -x c++ -std=c++11
check "the reference builds" assert_reference_builds
check "an undocumented function fails it" \
	assert_comment_is_required rdmanic/queue.h 'int ' rdmanic_cq_destroy
check "an undocumented struct fails it" assert_comment_is_required rdmanic/work.h 'struct ' rdmanic_wc
check "an undocumented field fails it" assert_comment_is_required rdmanic/cm.h 'bool ' await_listener
check "an undocumented enumerator fails it" \
	assert_comment_is_required rdmanic/work.h '' RDMANIC_OP_READ
check "an undocumented macro fails it" \
	assert_comment_is_required rdmanic_roce.h '#define ' RDMANIC_CM_QKEY
check "an undocumented typedef fails it" \
	assert_comment_is_required rdmanic/trace.h 'typedef void ' rdmanic_trace_fn
check "an undocumented parameter fails it" \
	assert_omission_fails rdmanic/queue.h 's{ \* \@param solicited_only.*\n}{}' "parameter 'solicited_only'"
check "a function without its calling thread fails it" \
	assert_omission_fails rdmanic/device.h 's{ \* \@threads.*\n}{}' 'rdmanic_error .*@threads'
check "a header without a file comment fails it" \
	assert_omission_fails rdmanic_dpdk.h 's{/\*\*.*?\*/}{}s' 'rdmanic_dpdk.h is not documented'
