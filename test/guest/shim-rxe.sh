#!/bin/bash
# Debian's verbs programs between the shim on a VFIO NIC and Linux's rxe, each in both roles.
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/../interop/verbs-lib.sh"

PERFTEST_ITERATIONS=20

run_side() {
	if [[ $1 == "$LOCAL_ROLE" ]]; then
		run_through_shim "$(local_spec 0),ip=$(local_ip6 0)/64" "$@"
	else
		"${@:2}"
	fi
}

run_server_side() {
	run_side server "$@"
}

run_client_side() {
	run_side client "$@"
}

server_is_ready() {
	server_log_matches '^rdmanic: listening on port' || is_listening "$TCP_PORT" ||
		is_cm_listening '[0-9]+'
}

# run_with_cm local_ip|local_ip6 COMMAND...: the client finds the server over the pair, not loopback.
run_with_cm() {
	local address=$1
	[[ $LOCAL_ROLE == server ]] || address=${address/local/remote}
	SERVER_ADDRESS=$("$address" 0) "${@:2}"
}

# check_program_matrix IPv4|IPv6 GID bw|lat
check_program_matrix() {
	local test type name="over $1, with us as the $LOCAL_ROLE"
	for type in rc uc ud srq; do
		check "ibv_${type}_pingpong $name" run_pingpong $type -g "$2"
	done
	for test in 'send -c RC' 'send -c UC' 'send -c UD' 'write -c RC' 'write -c UC' 'read -c RC' \
		'atomic -A FETCH_AND_ADD' 'atomic -A CMP_AND_SWAP'; do
		read -ra test <<<"ib_${test/ /_$3 }"
		check "${test[*]} $name" run_perftest "${test[0]#ib_}" "${test[@]:1}" -x "$2"
	done
}

run_guest_checks() {
	bind_vfio "$(local_pci 0)"
	start_rxe 0
	for LOCAL_ROLE in server client; do
		check "rping over IPv4, with us as the $LOCAL_ROLE" run_with_cm local_ip verify_rping
		check "rping over IPv6, with us as the $LOCAL_ROLE" run_with_cm local_ip6 verify_rping
		check "ib_write_bw -R, with us as the $LOCAL_ROLE" run_with_cm local_ip run_perftest write_bw -R
		check_program_matrix IPv4 1 bw
		check_program_matrix IPv6 2 lat
	done
}
in_guest --cable e1000e -- run_guest_checks
