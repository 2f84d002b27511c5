#!/bin/bash
# Many connections, floods of them, and peers that are killed or stopped at any moment.
source "$(dirname "$0")/../lib.sh"
enter_private_network

check -t 100 "connections scale, and keep to their limits" \
	assert_output PASSED "$RDMANIC_BUILD/test/interop/interop-conn" --gtest_brief=1

RANDOM=${SEED:-1}
ops=(send write read)

start_pair() {
	start_server_job rdmanic-perf "${listener[@]}" --listen
	wait_until server_log_matches 'listening|rdmanic-perf:'
	start_job rdmanic-perf "${connector[@]}" --verify --size 64,100k --qps 4 \
		--timeout 30 "$@" >"$SCRATCH/client.log" 2>&1
	CLIENT=$!
}

# The longer pauses fall in the traffic, the shorter ones in the set-up.
sleep_random_interval() {
	sleep "$(printf '0.%03d' $((RANDOM % 2 ? RANDOM % 20 : RANDOM % 200)))"
}

# The survivor must learn of it from the device, well before the program's own time-out.
# verify_peer_kills ROUNDS SECONDS
verify_peer_kills() {
	local round status start_seconds
	for ((round = 0; round < $1; round++)); do
		start_pair --op "${ops[round % 3]}" --seconds 60
		sleep_random_interval
		start_seconds=$SECONDS status=0
		if ((round % 2)); then
			kill_job "$SERVER"
			wait "$CLIENT" || status=$?
			client_log_matches 'refused|gone|reset|hung up|disconnected|flushed|left|lost the peer|retries|unreachable|not answer'
		else
			kill_job "$CLIENT"
			# A client that died before it had asked leaves the listener waiting for another.
			rdmanic-perf "${connector[@]}" --seconds 0.01 && continue
			wait "$SERVER" || status=$?
		fi
		((status == 1)) || fail "round $round: the survivor exited with status $status"
		((SECONDS - start_seconds < $2)) || fail "round $round: the survivor took $((SECONDS - start_seconds)) s"
	done
}

verify_peer_stops() {
	local id
	start_pair --op write --seconds 0.5
	for id in "$SERVER" "$CLIENT" "$SERVER" "$CLIENT"; do
		sleep_random_interval
		kill -STOP "$id" || break
		sleep_random_interval
		kill -CONT "$id"
	done
	wait "$CLIENT"
	wait "$SERVER"
}

# check_port_type NAME ROUNDS SECONDS
check_port_type() {
	check -t 90 "on $1, the survivor of a kill is told and a restart works at once" \
		verify_peer_kills "$2" "$3"
	check "on $1, a peer that is stopped for a while carries on" verify_peer_stops
}

for spec in "local=$(get_unique_name)" tcp=127.0.0.1; do
	listener=(--dev "$spec") connector=(--dev "$spec" --connect 127.0.0.1)
	check_port_type "${spec%=*}" 12 10
done

# On a network port only a timeout detects a dead peer, which takes seconds.
listener=(--dev udp=127.0.0.1) connector=(--dev udp=127.0.0.2 --connect 127.0.0.1)
check_port_type udp 3 20

create_unaddressed_veth cable
listener=(--dev 'port=net_af_packet0,ip=10.77.0.1' --eal '--vdev net_af_packet0,iface=cable0')
connector=(--dev 'port=net_af_packet0,ip=10.77.0.2' --eal '--vdev net_af_packet0,iface=cable1' --connect 10.77.0.1)
check_port_type port 3 20
