#!/bin/bash
# The shell test helpers: above all, that a check can fail.
source "$(dirname "$0")/../lib.sh"
enter_private_network
create_veth_pair

run_script() {
	bash -c "source \"\$RDMANIC_SOURCE/test/lib.sh\"; $1"
}

has_exited() {
	[[ $(ps -o stat= -p "$1") != [^Z]* ]]
}

verify_jobs_are_killed() {
	run_script "job() { start_job timeout 60 sleep 60; echo \$! >'$SCRATCH/id'; }; check job job"
	wait_until has_exited "$(<"$SCRATCH/id")"
}

verify_veth_pair() {
	start_server_job in_a iperf3 --server --one-off
	wait_until is_listening 5201 a
	run_client in_b iperf3 --client 10.77.0.1 --bytes 1M
	in_b ping -c 1 fd77::1
}

verify_as_user() {
	assert_output '^CapEff:\s0+$' as_user cat /proc/self/status
	as_user cp "$RDMANIC_SOURCE/test/lib.sh" "$SCRATCH/copy"
}

check "a failure in mid-function fails the check and shows its output" \
	assert_exit_status 1 '^# diagnostic' run_script 'f() { echo diagnostic; false; true; }; check f f'
check "a hang fails at the deadline" assert_exit_status 1 'timed out after 1 s' run_script 'check -t 1 hang sleep 20'
check "a failed server fails the check" \
	assert_exit_status 1 'server exited with status 1' run_script 'f() { start_server_job false; run_client true; }; check f f'
check "a crash does not satisfy assert_failure" \
	assert_exit_status 1 'unexpected status 137' run_script "check f assert_failure '' sh -c 'kill -KILL \$\$'"
check "wrong output fails the check" assert_exit_status 1 'no match' run_script 'check f assert_output yes echo no'
check "a script that ends early fails" assert_exit_status 1 '^not ok' run_script 'check f true; exit 3'
check "a script with no check fails" assert_exit_status 1 '^not ok' run_script true
check "jobs end with their check" verify_jobs_are_killed
check "a client reaches a server across the veth pair" verify_veth_pair
check "as_user has no privilege" verify_as_user
