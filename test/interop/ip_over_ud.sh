#!/bin/bash
# Linux's TCP, in two namespaces, judges the segments that TSO makes.
source "$(dirname "$0")/../lib.sh"
enter_private_network
create_veth_pair 9000

# start_tunnel a|b HOST [OPTION...]: leaves the process's id in $!.
start_tunnel() {
	start_job ip netns exec "$1" ip_over_ud --dev "udp=10.77.0.$2" "${@:3}" ud0 >"$SCRATCH/$1.log" 2>&1
	wait_until grep -q 'ud0 is ready' "$SCRATCH/$1.log"
	ip -n "$1" -batch - <<-END
		address add 10.78.0.$2/24 dev ud0
		address add fd78::$2/64 dev ud0 nodad
		link set ud0 up
	END
}

# get_kernel_counter NAMESPACE NAME...: their sum.
get_kernel_counter() {
	ip netns exec "$1" nstat --ignore --noupdate --zeros "${@:2}" | awk '{ sum += $2 } END { print sum }'
}

# verify_transfer ADDRESS PATTERN [OPTION...]: the pattern is for the number of TSO requests.
verify_transfer() {
	local receiver sender
	start_tunnel a 1 "${@:3}"
	receiver=$!
	start_tunnel b 2 "${@:3}"
	sender=$!
	start_server_job in_a iperf3 --server --one-off
	wait_until is_listening 5201 a
	run_client in_b iperf3 --client "$1" --bytes 100M --json
	jq --exit-status '.end.sum_received.bytes > 50e6' "$SCRATCH/client.log"
	assert_output ' 0% packet loss' in_b ping -c 3 -i 0.01 -s 3001 "$1"
	kill -INT "$receiver" "$sender"
	wait "$receiver"
	wait "$sender"
	grep -E " $2 of them TSO" "$SCRATCH/b.log"
	for end in a b; do
		(($(get_kernel_counter $end TcpInCsumErrors IpInHdrErrors Ip6InHdrErrors IpInAddrErrors) == 0))
	done
}
check "iperf3 runs over IPv4 with TSO" verify_transfer 10.78.0.1 '[1-9][0-9]{2,}'
check "iperf3 runs over IPv6 with TSO" verify_transfer fd78::1 '[1-9][0-9]{2,}'
check "iperf3 runs without TSO" verify_transfer 10.78.0.1 0 --no-tso

verify_no_multicast_loopback() {
	start_tunnel a 1
	local tunnel_pid=$!
	assert_exit_status 1 '100% packet loss' in_a ping -c 3 -i 0.01 -W 0.2 10.78.0.9
	kill -INT "$tunnel_pid"
	wait "$tunnel_pid"
	grep -E 'posted ([3-9]|[0-9]{2,}) requests.* received 0 packets' "$SCRATCH/a.log"
}
check "what it sends to the group does not come back" verify_no_multicast_loopback

check "a device without ud_tso is rejected by name" \
	assert_failure "'ud_tso'" in_a ip_over_ud --dev udp=10.77.0.1,caps=-ud_tso ud0
