# shellcheck shell=bash
# Runs Debian's verbs programs as a server and a client. By default both use the shim on `local`;
# a test may redefine run_server_side, run_client_side and server_is_ready, and set $SERVER_ADDRESS.

SERVER_ADDRESS=127.0.0.1
TCP_PORT=18515
# conda-forge's programs and libraries, from `scripts/setup peers`.
export PEERS=${XDG_CACHE_HOME:-$HOME/.cache}/rdmanic/peers

# run_through_shim SPEC NAME PROGRAM...: leaves the program's counters in $SCRATCH/NAME.counters.
run_through_shim() {
	rm -f "$SCRATCH/$2.counters"
	rdmanic run --dev "$1" --verbose --counters "$SCRATCH/$2.counters" -- "${@:3}"
}

run_server_side() {
	run_through_shim local server "$@"
}

run_client_side() {
	run_through_shim local client "$@"
}

server_is_ready() {
	server_log_matches '^rdmanic: listening on port' || is_listening "$TCP_PORT"
}

# get_counter NAME COUNTER: the sum over that side's processes.
get_counter() {
	awk -F '[ ,}]+' -v key="\"$2\":" '{ for (i = 1; i < NF; i++) if ($i == key) sum += $(i + 1) }
		END { printf "%.0f\n", sum }' "$SCRATCH/$1.counters"
}

# assert_shim_bytes BYTES: every side that used the shim, and one at least did, moved that much through us.
assert_shim_bytes() {
	local side bytes=
	for side in server client; do
		[[ -s $SCRATCH/$side.counters ]] || continue
		bytes=$(($(get_counter $side tx_bytes) + $(get_counter $side rx_bytes)))
		((bytes >= $1)) || fail "the $side's counters show $bytes bytes, not $1"
	done
	[[ -n $bytes ]] || fail "neither side left counters"
}

start_server() {
	rm -f "$SCRATCH"/*.counters
	start_server_job run_server_side "$@"
	wait_until server_is_ready_or_exited
}

server_is_ready_or_exited() {
	server_is_ready || [[ ! -d /proc/$SERVER ]]
}

# run_pair BYTES COMMAND...: for programs whose client is the same command plus the server's address.
run_pair() {
	start_server "${@:2}"
	run_client run_client_side "${@:2}" "$SERVER_ADDRESS"
	assert_shim_bytes "$1"
}

# run_pingpong rc|uc|ud|srq [OPTION...]: the server checks the data.
run_pingpong() {
	run_pair $((2 * 100 * 1000)) "ibv_$1_pingpong" -n 100 -s 1000 -c "${@:2}"
	client_log_matches '^100 iters in'
	if server_log_matches 'invalid data'; then
		fail "the server received other data than was sent"
	fi
}

# run_perftest TEST [OPTION...]
run_perftest() {
	local size=(-s 1000) count=(-n "$PERFTEST_ITERATIONS") bytes=1000
	[[ $1 != atomic_* ]] || size=() bytes=8
	[[ " $* " != *' -'[as]' '* ]] || size=()
	[[ " $* " != *' -n '* ]] || count=()
	run_pair $((PERFTEST_ITERATIONS * bytes)) "ib_$1" -F "${count[@]}" "${size[@]}" "${@:2}"
	client_log_matches '^ [0-9]+ +[0-9]+ +[0-9.]+ '
}
PERFTEST_ITERATIONS=200

verify_rping() {
	start_server rping -s -a "$SERVER_ADDRESS" -V -C 20 -S 5000 "$@"
	run_client run_client_side rping -c -a "$SERVER_ADDRESS" -V -v -C 20 -S 5000 "$@"
	client_log_matches 'rdma-ping-19'
	assert_shim_bytes $((2 * 20 * 5000))
}
