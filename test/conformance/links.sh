#!/bin/bash
# The conformance suite over kernel sockets and over DPDK's virtual ports.
source "$(dirname "$0")/../guest/lib.sh"
enter_private_network

run_suite() {
	"$RDMANIC_BUILD/test/conformance-suite" --gtest_brief=1 "$@"
}

# run_on_ports DRIVER FIRST_ARGUMENTS SECOND_ARGUMENTS [SPEC_OPTIONS]
run_on_ports() {
	RDMANIC_EAL="--vdev ${1}0,$2 --vdev ${1}1,$3" run_suite \
		"port=${1}0,ip=10.77.0.1/24,ip=fd77::1/64${4-}" \
		"port=${1}1,ip=10.77.0.2/24,ip=fd77::2/64${4-}"
}

run_on_udp_ipv6() {
	create_unaddressed_veth six
	ip address add fd77::1/64 dev six0 nodad
	ip address add fd77::2/64 dev six0 nodad
	run_suite udp=fd77::1 udp=fd77::2
}

run_on_af_packet() {
	create_unaddressed_veth packet
	run_on_ports net_af_packet iface=packet0,qpairs=2 iface=packet1
}

# Loading its BPF program takes the real root, which only the guest is sure to have.
check_af_xdp() {
	load_modules veth
	create_unaddressed_veth xdp
	mount -t bpf bpf /sys/fs/bpf
	check -t 120 "af_xdp" run_on_ports net_af_xdp iface=xdp0 iface=xdp1
}

check -t 60 "udp" run_suite udp=127.0.0.1 udp=127.0.0.2
check -t 60 "udp over IPv6" run_on_udp_ipv6
check -t 60 "memif, with two queues, jumbo frames and a VLAN" \
	run_on_ports net_memif role=server role=client,bsize=8192 ,queues=2,mtu=4200,vlan=7
check -t 60 "af_packet" run_on_af_packet
in_guest -- check_af_xdp
