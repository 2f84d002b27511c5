#!/bin/bash
# What users get from meson install, from the .deb and from a subproject, away from the checkout.
source "$(dirname "$0")/../lib.sh"
enter_private_network
PATH=${PATH#"$RDMANIC_BUILD/app:$RDMANIC_BUILD/examples:"}
cd "$SCRATCH" || exit

# verify_installed_programs PREFIX
verify_installed_programs() {
	assert_output '"verified": ?true' as_user "$1/bin/rdmanic-perf" --op write --size 4k --seconds 0.1 --verify --json
	assert_output 'port=net_null0@' as_user env RDMANIC_EAL='--vdev net_null0' "$1/bin/rdmanic" dev show port=net_null0
	start_server_job as_user "$1/bin/rdmanic" run -- ibv_rc_pingpong -n 20 -c
	wait_until is_listening 18515
	run_client as_user "$1/bin/rdmanic" run -- ibv_rc_pingpong -n 20 -c 127.0.0.1
	client_log_matches '^20 iters in'
	assert_output "^ *librdmanic.so.1 => $1/" eval "ldd '$1/bin/rdmanic-nvmet' | expand"
}

prefix="$SCRATCH/some prefix"
verify_meson_install() {
	meson install -C "$RDMANIC_BUILD" --no-rebuild --quiet --destdir "$SCRATCH/stage"
	mv "$(dirname "$(find "$SCRATCH/stage" -type d -name bin)")" "$prefix"
	verify_installed_programs "$prefix"
}
check "an installed tree works from any prefix, for an ordinary user" verify_meson_install

verify_exports() {
	local library symbol
	library=$(find "$prefix" -name librdmanic.so.1)
	assert_output 'SONAME +librdmanic.so.1' objdump -p "$library"
	nm --dynamic --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' >exported
	grep -qx rdmanic_send_burst exported
	for symbol in rdmanic_private_claim_signals sigaction signal bsd_signal ssignal sysv_signal \
		__sysv_signal sigset sigignore sigprocmask pthread_sigmask sighold sigblock sigsetmask; do
		grep -qx -- "$symbol" exported || fail "$symbol is not exported"
		sed -i "/^$symbol\$/d" exported
	done
	while read -r symbol; do
		grep -rqw -- "$symbol" "$prefix/include" || fail "$symbol is exported but in no header"
	done <exported
}
check "the library is versioned and exports only its API and the signal interposers" verify_exports

compile_installed_headers() {
	local header
	for header in "$prefix"/include/*.h "$prefix"/include/rdmanic/*.h; do
		cc -std=c11 -pedantic -Wall -Wextra -Werror -fsyntax-only -I"$prefix/include" -x c \
			-include "$header" - <<<'int main(void);'
		c++ -std=c++11 -Wall -Wextra -Werror -fsyntax-only -I"$prefix/include" -x c++ "$header"
	done
}
check "each header compiles alone, as C11 and as C++" compile_installed_headers

verify_pkg_config() {
	local libdir flags
	cp -a "$prefix" plain # pkg-config's output cannot carry a space through $(...)
	libdir=$(dirname "$(find "$SCRATCH/plain" -name librdmanic.so)")
	read -ra flags < <(PKG_CONFIG_PATH=$libdir/pkgconfig pkg-config --cflags --libs rdmanic)
	cc "$prefix/share/doc/rdmanic/examples/hello.c" -o hello "${flags[@]}"
	assert_output 'hello from the lane' as_user env LD_LIBRARY_PATH="$libdir" ./hello
	cat >name.cc <<-'END'
		#include <iostream>
		#include <rdmanic.h>
		int main()
		{
			rdmanic_dev *dev;
			if (rdmanic_dev_open("local=cxx", &dev) < 0)
				return 1;
			std::cout << rdmanic_dev_info(dev)->name << '\n';
			rdmanic_dev_close(dev);
		}
	END
	c++ name.cc -o name "${flags[@]}"
	assert_output '^local=cxx$' as_user env LD_LIBRARY_PATH="$libdir" ./name
}
check "outside C and C++ programs build with pkg-config" verify_pkg_config

verify_man_pages() {
	export MANPATH=$prefix/share/man MANWIDTH=200
	assert_output 'link add NAME SPEC' man rdmanic
	assert_output '--counters' man rdmanic-run
	assert_output '--verify' man rdmanic-perf
	assert_output '--nqn' man rdmanic-nvmet
	assert_output 'rdmanic_lane_poll' man librdmanic
}
check "each program has a man page" verify_man_pages

get_completions() {
	COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
	_rdmanic "$prefix/bin/$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
	echo "${COMPREPLY[*]}"
}

verify_completion() {
	# shellcheck source=packaging/completion.bash
	source "$prefix/share/bash-completion/completions/rdmanic-perf"
	assert_output '^res run$' get_completions rdmanic -j r
	assert_output '^decode delete$' get_completions rdmanic link de
	assert_output '^pci= port=$' get_completions rdmanic-perf --dev p
	assert_output '^lat$' get_completions rdmanic-perf --mode l
	assert_output '^--nqn --ns$' get_completions rdmanic-nvmet --n
}
check "bash completes commands, options and values" verify_completion

verify_deb() {
	local deb
	git -c safe.directory='*' clone --quiet "file://$RDMANIC_SOURCE" clone
	deb=$(env -u RDMANIC_BUILD clone/scripts/package)
	assert_output 'librte-eal[0-9]+' dpkg-deb --field "$deb" Depends
	dpkg-deb --extract "$deb" unpacked
	rm -rf clone/build-package
	verify_installed_programs "$SCRATCH/unpacked/usr"
}
check -t 300 "a clone builds a .deb whose programs work" verify_deb

verify_subproject() {
	mkdir -p parent/subprojects
	mv clone parent/subprojects/rdmanic
	cp "$RDMANIC_SOURCE/examples/hello.c" parent
	cat >parent/meson.build <<-'END'
		project('parent', 'c', default_options: ['c_std=c11', 'werror=true'])
		executable('hello', 'hello.c', dependencies: dependency('rdmanic'),
			override_options: ['c_std=c2x'])
	END
	meson setup --force-fallback-for=rdmanic parent/build parent
	ninja -C parent/build hello
	assert_output 'hello from the lane' parent/build/hello
	RDMANIC_DEV=port=net_null0,ip=192.0.2.1/24 RDMANIC_EAL='--vdev net_null0' \
		assert_output 'hello from the lane' parent/build/hello
}
check -t 200 "it works as a Meson subproject" verify_subproject
