#!/bin/bash
# Whole programs on udp= and port=: through a Linux router, and killed and restarted.
source "$(dirname "$0")/../lib.sh"
enter_private_network

# a: udp= on 10.77.0.1 -- b: the router -- here: port= on 10.88.0.2
create_veth_pair
create_unaddressed_veth lan
ip link set lan1 netns b
ip -n b -batch - <<-END || exit
	address add 10.88.0.1/24 dev lan1
	address add fd88::1/64 dev lan1 nodad
	address add fe80::1/64 dev lan1 nodad
	link set lan1 up
END
in_b sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
in_b ethtool -K lan1 tx-udp-segmentation off
ip -n a route add default via 10.77.0.2
ip -n a route add default via fd77::2
wait_until link_is_up lan0

export RDMANIC_EAL='--vdev net_af_packet0,iface=lan0'
port=port=net_af_packet0,ip=10.88.0.2/24,ip=fd88::2/64
checked=(--verify --op write --size '64,100k' --seconds 0.1)

# start_listener COMMAND...
start_listener() {
	start_server_job "$@" --listen --timeout 20
	wait_until server_log_matches 'listening on'
}

# verify_routed_transfer GATEWAY UDP_ADDRESS
verify_routed_transfer() {
	start_listener in_a rdmanic-perf --dev "udp=$2"
	run_client rdmanic-perf --dev "$port,gw=$1" --connect "$2" --timeout 20 "${checked[@]}"
}

verify_gateway_is_required() {
	assert_failure 'unreachable' rdmanic-perf --dev "$port" --connect 10.77.0.1
}

# A bridge that snoops forwards a group only to ports that have reported it.
verify_mld_reports() {
	ip -n b link add switch up type bridge mcast_snooping 1
	ip -n b link set lan1 master switch
	start_listener rdmanic-perf --dev "$port"
	wait_until bridge_has_group ff02::1:ff00:2
}

bridge_has_group() {
	[[ $(in_b bridge mdb show) == *"port lan1 grp $1 "* ]]
}

# verify_peer_kills SERVER_SPEC SERVER_EAL CLIENT_SPEC CLIENT_EAL ADDRESS: each end is killed in turn.
verify_peer_kills() {
	local server=(rdmanic-perf --dev "$1" --eal "$2") killed_side status
	local client=(rdmanic-perf --dev "$3" --eal "$4" --connect "$5")
	for killed_side in server client; do
		start_listener "${server[@]}"
		start_job "${client[@]}" --op read --size 64,64,64,64,64,64,64,64,64,64,64,64 \
			--seconds 0.3 --timeout 1 --json >"$SCRATCH/client.log" 2>&1
		local ends=("$SERVER" $!)
		wait_until grep -q '^{' "$SCRATCH/client.log"
		[[ $killed_side == server ]] || ends=("${ends[1]}" "${ends[0]}")
		kill_job "${ends[0]}"
		status=0
		wait "${ends[1]}" || status=$?
		((status == 1)) || fail "when the $killed_side was killed, the other ended with status $status"
	done
	start_listener "${server[@]}"
	run_client "${client[@]}" --timeout 20 "${checked[@]}"
}

check "IPv4 crosses a router" verify_routed_transfer 10.88.0.1 10.77.0.1
check "IPv6 crosses a router known by its link-local address" verify_routed_transfer fe80::1 fd77::1
check "without gw= another subnet is unreachable" verify_gateway_is_required
check "a bridge learns our solicited-node groups" verify_mld_reports
check -t 90 "udp: either end is killed, and restarts" verify_peer_kills udp=127.0.0.1 '' udp=127.0.0.2 '' 127.0.0.1
check -t 90 "memif: either end is killed, and restarts" verify_peer_kills \
	port=net_memif0,ip=10.0.0.1 '--vdev net_memif0,role=server' \
	port=net_memif0,ip=10.0.0.2 '--vdev net_memif0,role=client' 10.0.0.1
