#!/bin/bash
# `rdmanic run` itself.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network

check "the exit status is the program's" assert_exit_status 42 '' rdmanic run -- sh -c 'exit 42'
check "options after the program are the program's" assert_output '^-v --dev x$' rdmanic run echo -v --dev x
check "a missing program" assert_exit_status 127 'no-such-program: No such file' rdmanic run no-such-program
check "a file that is no program" assert_exit_status 126 'Permission denied' rdmanic run /etc/passwd
check "no program" assert_exit_status 125 'Usage: rdmanic run' rdmanic run --dev local
RDMANIC_DEV=local=inherited check "each --dev adds a device" assert_output '^local=first;local=second$' \
	rdmanic run --dev local=first -d local=second printenv RDMANIC_DEV
check "--dev after the command overrides the global one" assert_output '^local=second$' \
	rdmanic --dev local=first run --dev local=second printenv RDMANIC_DEV
check "a counters file that cannot be made" assert_exit_status 125 '/none/x: No such' rdmanic run -c /none/x true
check "a bad SPEC is explained" assert_failure 'rdmanic: .*nonsense' rdmanic run -d nonsense ibv_devinfo
check "the caller's library path is kept" assert_output '/lib/shim:/mine$' \
	env LD_LIBRARY_PATH=/mine rdmanic run printenv LD_LIBRARY_PATH

verify_signal_delivery() {
	local status=0
	start_server_job rdmanic run --verbose rping -s
	wait_until server_is_ready
	kill -TERM "$SERVER"
	wait "$SERVER" || status=$?
	((status == 128 + 15))
}
check "signals reach the program" verify_signal_delivery

verify_no_output() {
	local output
	output=$(rdmanic run env -u RDMANIC_EXPLAIN RDMANIC_DEV=nonsense ibv_devinfo 2>&1) || true
	[[ $output == *rdmanic0* || $output == *Failed* ]]
	[[ $output != *'rdmanic: '* ]]
}
check "the libraries print nothing unasked" verify_no_output

# A prefix with a space in it, which is not the one that the build was configured for.
verify_relocated_install() {
	local program
	meson install -C "$RDMANIC_BUILD" --no-rebuild --quiet --destdir "$SCRATCH/some where"
	program=$(find "$SCRATCH/some where" -path '*/bin/rdmanic')
	assert_output 'some where.*/librdmanic-ibverbs.so' as_user "$program" run ldd /usr/bin/rping
	start_server_job as_user "$program" run --verbose rping -s -C 3
	wait_until server_is_ready
	run_client as_user "$program" run rping -c -a 127.0.0.1 -V -v -C 3
	client_log_matches rdma-ping-2
}
check "an installed copy serves an ordinary user" verify_relocated_install
