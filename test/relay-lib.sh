# shellcheck shell=bash
# A path with delay, loss, reordering and a bottleneck, for shell tests. Source it after lib.sh.

# start_relay [OPTION...]: after enter_private_network, joins namespaces a and b through bench/relay
# with those options. They are entered and addressed as after create_veth_pair, but the interfaces
# are tun-a and tun-b. The relay is a job, so it ends with the check that started it.
start_relay() {
	[[ -n ${RDMANIC_TEST_ISOLATED-} ]] || fail "start_relay needs enter_private_network"
	local end host=1
	for end in a b; do
		ip netns delete "$end" 2>/dev/null || true
		ip netns add "$end" || exit
	done
	# Where it is permitted, the priority keeps polling processes from delaying packets.
	start_job nice -n -20 "$RDMANIC_BUILD/bench/relay" "$@" tun-a tun-b >"$SCRATCH/relay.log" 2>&1
	RELAY=$!
	wait_until test -e /sys/class/net/tun-b
	for end in a b; do
		ip link set "tun-$end" netns "$end" || exit
		# A TUN interface drops the packets that exceed txqueuelen instead of blocking the sender.
		ip -n "$end" -batch - <<-END || exit
			link set tun-$end addrgenmode none
			address add 10.77.0.$host/24 dev tun-$end
			address add fd77::$host/64 dev tun-$end nodad
			link set tun-$end txqueuelen 32767 up
			link set lo up
		END
		host=2
	done
}

# stop_relay: ends the relay, which then writes its counters.
stop_relay() {
	kill "$RELAY"
	wait "$RELAY"
}

# get_relay_counter a|b forwarded|lost|reordered|queue_drops: after stop_relay, for the packets that
# the namespace sent.
get_relay_counter() {
	grep '^{' "$SCRATCH/relay.log" | jq "select(.from == \"tun-$1\").$2"
}
