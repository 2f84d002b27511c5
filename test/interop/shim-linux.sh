#!/bin/bash
# The shim's cases of Linux's behaviour, on each link that needs no NIC.
source "$(dirname "$0")/../lib.sh"
enter_private_network
create_unaddressed_veth wire
ip address add fe80::77/64 dev wire0 nodad
export XDG_CONFIG_HOME=$SCRATCH

# run_cases SPEC FILTER
run_cases() {
	SERVER_DEV=$1 assert_output 'PASSED' rdmanic run -- \
		"$RDMANIC_BUILD/test/interop/shim-linux-cases" --gtest_brief=1 --gtest_filter="$2"
}
check -t 90 "the cases pass on local" run_cases "local=$(get_unique_name)" '*'
check -t 90 "and on udp=" run_cases udp=127.0.0.1 'AnyLink.*:RoceLink.*'
check -t 90 "and on tcp=" run_cases tcp=127.0.0.1 'AnyLink.*'
