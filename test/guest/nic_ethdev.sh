#!/bin/bash
# The net_rdmanic ethdev: Debian's testpmd bridges two kernel NICs through it, and an example shares a
# port between UDP and RDMA.
source "$(dirname "$0")/lib.sh"

pmd_library=$RDMANIC_BUILD/drivers/net/rdmanic/ethdev/librte_net_rdmanic.so
eal=(--no-huge -m 128 --no-shconf --no-telemetry)

# assert_testpmd_output COMMAND PATTERN: testpmd's answer matches.
assert_testpmd_output() {
	local start
	start=$(($(stat -c %s "$SCRATCH/testpmd.log") + 1))
	printf '%s\nshow config fwd\n' "$1" >&3
	wait_until testpmd_has_responded "$start"
	assert_output "$2" tail -c "+$start" "$SCRATCH/testpmd.log"
}

testpmd_has_responded() {
	[[ $(tail -c "+$1" "$SCRATCH/testpmd.log") == *'RX P=1/Q=0'* ]]
}

wait_for_testpmd_output() {
	until (assert_testpmd_output "$@"); do sleep 0.2; done
}

# EAL rejects a plug-in below a world-writable directory.
run_testpmd() {
	install -D -m 644 "$pmd_library" /run/pmd/librte_net_rdmanic.so
	LD_LIBRARY_PATH=$RDMANIC_BUILD/lib/core stdbuf -oL dpdk-testpmd "${eal[@]}" \
		-d /run/pmd/librte_net_rdmanic.so --vdev "net_rdmanic0,pci=$(local_pci 1)" \
		--vdev "net_rdmanic1,pci=$(local_pci 2)" -- -i --total-num-mbufs 2048 \
		--enable-scatter <"$SCRATCH/commands"
}

assert_ping_succeeds() {
	assert_output ' 0% packet loss' ip netns exec left ping -i 0.01 -W 5 "$@" "$(remote_ip 2)"
}

verify_forwarding_and_stats() {
	assert_testpmd_output start 'io packet forwarding - ports=2'
	wait_until assert_ping_succeeds -c 1
	assert_testpmd_output 'clear port xstats all' ''
	assert_ping_succeeds -c 20 -s 1472
	assert_testpmd_output 'show port stats 0' 'RX-packets: 2[0-9] .* RX-bytes: +3[0-9]{4}'
	assert_testpmd_output 'show port xstats 1' 'port_tx_frames: 2[0-9]$'
}

verify_promiscuous_mode() {
	assert_testpmd_output 'set promisc all off' ''
	assert_failure ' 100% packet loss' ip netns exec left ping -c 1 -W 0.3 "$(remote_ip 2)"
	assert_testpmd_output 'set promisc all on' ''
	assert_ping_succeeds -c 1
}

verify_mtu_change() {
	assert_failure ' 100% packet loss' ip netns exec left ping -c 1 -W 0.3 -s 8972 "$(remote_ip 2)"
	assert_testpmd_output $'stop\nport stop all\nport config mtu 0 9000\nport config mtu 1 9000' Done
	assert_testpmd_output $'port start all\nstart\nshow port info 0' 'MTU: 9000'
	wait_until assert_ping_succeeds -c 5 -s 8972 -p 0123456789abcd
}

verify_link_state() {
	assert_testpmd_output 'show port summary 0' ' up +1 Gbps'
	set_carrier 1 off
	wait_for_testpmd_output 'show port summary 0' ' down '
	set_carrier 1 on
	wait_for_testpmd_output 'show port summary 0' ' up '
}

quit_testpmd() {
	echo quit >&3
	wait_until grep -q '^Bye' "$SCRATCH/testpmd.log"
}

verify_shared_port() {
	start_server_job ethdev_echo "${eal[@]}" --no-pci --vdev "net_rdmanic0,$(local_spec 0)"
	wait_until server_log_matches echoing
	exec 4<>"/dev/udp/$(local_ip 0)/7"
	echo ordinary >&4
	[[ $(head -n 1 <&4) == ordinary ]]
	run_client rdma_client -s "$(local_ip 0)" -p 7471
	client_log_matches 'end 0'
}

run_guest_checks() {
	ip netns add left && ip netns add right || exit
	start_kernel_interface remote 1 9000 left
	start_kernel_interface remote 2 9000 right
	ip -n left route add default dev remote1
	ip -n right route add default dev remote2
	bind_vfio "$(local_pci 1)" "$(local_pci 2)"
	mkfifo "$SCRATCH/commands"
	exec 3<>"$SCRATCH/commands"
	start_job run_testpmd >"$SCRATCH/testpmd.log" 2>&1
	check -t 60 "testpmd forwards, with statistics and xstats" verify_forwarding_and_stats
	check "only promiscuous mode takes other hosts' frames" verify_promiscuous_mode
	check "a larger MTU lets jumbo frames through, in chained mbufs" verify_mtu_change
	check "the link state follows the carrier" verify_link_state
	check "testpmd quits" quit_testpmd

	bind_vfio "$(local_pci 0)"
	start_rxe 0
	check "one port carries UDP and RDMA with rxe" verify_shared_port
}

in_guest --monitor --cable virtio --cable e1000e --cable virtio-packed -- run_guest_checks
