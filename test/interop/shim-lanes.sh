#!/bin/bash
# Threads on their own lanes, and several devices in one process, on each link that needs no NIC.
# Usage: shim-lanes.sh [UNIT_SHIM_COMMAND...]
source "$(dirname "$0")/../lib.sh"
enter_private_network

UNIT_SHIM=("${@:-$RDMANIC_BUILD/test/unit-shim}")

# run_cases SPECS PATHS ROUTES: see test/unit/shim/lanes_test.cc.
run_cases() {
	LANES_DEV=$1 LANES_PATHS=$2 LANES_ROUTES=$3 assert_output PASSED \
		"${UNIT_SHIM[@]}" --gtest_brief=1 --gtest_filter='Threads.*:Devices.*'
}

# run_on_loopback KIND
run_on_loopback() {
	run_cases "$1=127.0.0.1;$1=127.0.0.2" '127.0.0.2>127.0.0.1 127.0.0.1>127.0.0.2' \
		'127.0.0.1>rdmanic0 127.0.0.2>rdmanic1'
}

# Each port has one queue, which its lanes share.
run_on_af_packet() {
	create_unaddressed_veth packet
	RDMANIC_EAL='--vdev net_af_packet0,iface=packet0 --vdev net_af_packet1,iface=packet1' \
		run_cases 'port=net_af_packet0,ip=10.8.0.1/24;port=net_af_packet1,ip=10.8.0.2/16,gw=10.8.9.9' \
		'10.8.0.1>10.8.0.2' '10.8.0.3>rdmanic0 10.8.1.3>rdmanic1 192.0.2.1>rdmanic1'
}

# The last SPEC names the second device again.
run_on_mixed_devices() {
	create_unaddressed_veth mixed
	ip address add 10.1.0.1/16 dev mixed0
	ip address add 10.1.2.1/24 dev mixed1
	ip route add 10.3.0.0/16 via 10.1.2.9
	ip route add default via 10.1.0.9
	run_cases "local=$(get_unique_name);udp=10.1.0.1;tcp=10.1.2.1;udp=10.1.0.1" \
		'127.0.0.1>127.0.0.1 10.1.0.1>10.1.0.1 10.1.2.1>10.1.2.1' \
		'127.0.0.1>rdmanic0 10.1.0.1>rdmanic1 10.1.1.7>rdmanic1 10.1.2.7>rdmanic2
		10.3.0.7>rdmanic2 192.0.2.1>rdmanic1'
}

check "two udp= devices" run_on_loopback udp
check "two tcp= devices" run_on_loopback tcp
check "local, udp= and tcp= together" run_on_mixed_devices
# DPDK is not built with the sanitizers of another command.
(($#)) || check "two port= devices" run_on_af_packet
