#!/bin/bash
# Programs get the shim however they were linked, or `rdmanic run` says that they cannot.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
cd "$SCRATCH" || exit

system_directory=$(pkg-config --variable=libdir libibverbs)
rpath=-Wl,--disable-new-dtags,-rpath,$system_directory

# build_probe OUTPUT OPTION...
build_probe() {
	"${CC:-cc}" -D_GNU_SOURCE -o "$1" "$RDMANIC_SOURCE/test/interop/load_probe.c" "${@:2}"
}
build_probe linked -libverbs "$rpath"
build_probe opening -DUSE_DLOPEN "$rpath"

check "a program with DT_RPATH" assert_output '^rdmanic0$' rdmanic run ./linked
check "one whose script replaces LD_LIBRARY_PATH" assert_output '^rdmanic0$' \
	rdmanic run env LD_LIBRARY_PATH="$system_directory" ./linked
check "one whose script replaces LD_PRELOAD" assert_output rdmanic0 rdmanic run env LD_PRELOAD= ibv_devinfo
for library in libibverbs.so.1 libibverbs.so "$system_directory/libibverbs.so.1" librdmacm.so; do
	check "dlopen() of $library" assert_output '^rdmanic0$' rdmanic run ./opening "$library"
done

verify_dlopen_search_path() {
	mkdir plugins
	"${CC:-cc}" -shared -o plugins/libplugin.so -x c /dev/null -Wl,--no-as-needed -libverbs
	# shellcheck disable=SC2016
	build_probe host -DUSE_DLOPEN '-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins'
	assert_output '^rdmanic0$' rdmanic run ./host libplugin.so
}
check "dlopen() of another library still searches the caller's DT_RUNPATH" verify_dlopen_search_path

verify_install_path_with_space() {
	meson install -C "$RDMANIC_BUILD" --no-rebuild --quiet --destdir "$SCRATCH/some where"
	local program
	program=$(find "$SCRATCH/some where" -path '*/bin/rdmanic')
	assert_output '^rdmanic0$' "$program" run ./linked
	find "$SCRATCH/some where" -name librdmanic-shim.so -delete
	assert_exit_status 255 'cannot load the verbs shim: .*librdmanic-shim.so' "$program" run ibv_devinfo
}
check "DT_RPATH, with a space in the shim's path" verify_install_path_with_space

verify_lazy_loading() {
	rdmanic run cat /proc/self/maps >maps.log
	grep -q /libibverbs.so maps.log
	if grep -E 'librdmanic(-shim)?\.so|libisal' maps.log; then
		fail "cat loaded the implementation"
	fi
}
check "a program that makes no verbs call does not load librdmanic" verify_lazy_loading

# A symbol counts as exported whether or not its version is the default.
list_symbols() {
	nm --dynamic --defined-only "$1" | awk '$2 != "A" { sub(/@@/, "@", $3); print $3 }' | sort
}

# assert_exports_cover DIRECTORY
assert_exports_cover() {
	local library missing
	for library in libibverbs.so.1 librdmacm.so.1; do
		list_symbols "$1/$library" >expected
		missing=$(comm -23 expected <(list_symbols "$RDMANIC_BUILD/lib/shim/$library"))
		[[ -z $missing ]] || fail "$library lacks $missing"
	done
}
check "the exports cover Debian's rdma-core" assert_exports_cover "$system_directory"
check "the exports cover conda-forge's" assert_exports_cover "$PEERS/openmpi/lib"

# load_vendor_libraries DIRECTORY: each registers its driver from a constructor.
load_vendor_libraries() {
	local library loaded_count=0
	for library in "$1"/libibverbs/lib*-rdmav*.so; do
		assert_output '^rdmanic0$' rdmanic run ./opening "$library"
		loaded_count=$((loaded_count + 1))
	done
	((loaded_count >= 15))
}
check "Debian's vendor libraries load" load_vendor_libraries "$system_directory"
check "conda-forge's vendor libraries load" load_vendor_libraries "$PEERS/openmpi/lib"

# run_sanitized address|thread [VARIABLE=VALUE]: the variable is set after `rdmanic run`.
run_sanitized() {
	[[ -e $1 ]] || "${CC:-cc}" -D_GNU_SOURCE -fsanitize="$1" -I"$RDMANIC_SOURCE/lib/util/inline" -o "$1" \
		"$RDMANIC_SOURCE/bench/verbs_threads.c" -libverbs
	# The sanitizers' fixed layout does not allow for the widest address randomization.
	assert_output '^[0-9.]+$' rdmanic run --dev udp=127.0.0.1 --dev udp=127.0.0.2 \
		setarch -R env "${@:2}" "./$1" threads 2 0.5
}
check "a program built with AddressSanitizer" run_sanitized address
check "the same, with ASAN_OPTIONS replaced" run_sanitized address ASAN_OPTIONS=detect_leaks=1
check "a program built with ThreadSanitizer" run_sanitized thread
check "the same, with TSAN_OPTIONS replaced" run_sanitized thread TSAN_OPTIONS=halt_on_error=1

verify_static_program() {
	"${CC:-cc}" -static -o static -x c - <<<'int main(void) { return 7; }'
	assert_exit_status 7 'warning: ./static is statically linked' rdmanic run ./static
	install /dev/stdin static-script <<<"#! $SCRATCH/static argument"
	PATH=$PATH:$SCRATCH assert_exit_status 7 "warning: $SCRATCH/static is statically linked" rdmanic run static-script
}
check "a static program, or a script for one, is reported and runs" verify_static_program

verify_static_library() {
	build_probe archived -s -l:libibverbs.a -lnl-route-3 -lnl-3
	assert_output 'warning: ./archived has libibverbs linked statically' rdmanic run ./archived
}
check "a program that contains libibverbs is reported" verify_static_library

check "a set-user-ID program is reported" assert_output 'warning: .*/mount is set-user-ID' \
	as_user rdmanic run mount --version

assert_no_warning() {
	local output
	output=$(rdmanic run "$@" 2>&1 >/dev/null)
	[[ -z $output ]] || fail "$output"
}
check "no warning for a script" assert_no_warning ldd --version
check "no warning for the dynamic linker" assert_no_warning /lib64/ld-linux-x86-64.so.2 ./linked
check "no warning for rdmanic itself" assert_no_warning rdmanic --version
