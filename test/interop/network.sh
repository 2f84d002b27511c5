#!/bin/bash
# The udp= and port= links against Linux's own stack.
source "$(dirname "$0")/../lib.sh"
enter_private_network

run_cases() {
	assert_output 'PASSED  \] [1-9]' "$RDMANIC_BUILD/test/interop/network-cases" --gtest_filter="$1"
}

# segment_in_software INTERFACE [NAMESPACE]: a veth would pass on unsegmented messages.
segment_in_software() {
	${2:+ip netns exec "$2"} ethtool -K "$1" tx-udp-segmentation off
}

create_unaddressed_veth host
create_unaddressed_veth wire
create_unaddressed_veth absent
segment_in_software wire0
ip -batch - <<-END || exit
	link set wire1 address 02:00:00:00:00:02 arp off
	address add 10.77.0.1/16 dev wire0
	address add 10.66.0.1/16 dev absent0
	link set absent1 arp off
	ntable change name arp_cache dev absent0 retrans 60000
	address add fd77::1/64 dev wire0 nodad
	address add fe80::1/64 dev wire0 nodad
END

check -t 60 "lanes and processes share a udp= address" run_cases 'Udp.*'
check -t 60 "udp= works with stock socket buffers" run_cases 'UdpSocket.*'
RDMANIC_EAL='--vdev net_af_packet0,iface=wire1' check -t 90 "port= meets Linux" run_cases 'LinuxPeer.*'
check -t 60 "a port that the host program configured" run_cases 'HostPort.*'
