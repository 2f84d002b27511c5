#!/bin/bash
# Unmodified programs on udp= and port=, against the kernel's Soft-RoCE.
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/../interop/verbs-lib.sh"

PERFTEST_ITERATIONS=100

run_on_rdmanic() {
	${NAMESPACE:+ip netns exec "$NAMESPACE"} rdmanic run --dev "$SPEC" --verbose \
		--counters "$SCRATCH/$1.counters" -- "${@:2}"
}

run_on_rxe() {
	"${@:2}"
}

run_server_side() {
	"$SERVER_SIDE" server "$@"
}

run_client_side() {
	"$CLIENT_SIDE" client "$@"
}

server_is_ready() {
	server_log_matches '^rdmanic: listening on port' || is_cm_listening 7174 || is_listening "$TCP_PORT" ||
		is_listening "$TCP_PORT" local0
}

# check_both_directions NAME LOCAL_ADDRESS RXE_ADDRESS COMMAND...
check_both_directions() {
	SERVER_SIDE=run_on_rxe CLIENT_SIDE=run_on_rdmanic SERVER_ADDRESS=$3 check -t 60 "$1 to rxe" "${@:4}"
	SERVER_SIDE=run_on_rdmanic CLIENT_SIDE=run_on_rxe SERVER_ADDRESS=$2 check -t 60 "$1 from rxe" "${@:4}"
}

# perftest meets its peer over TCP, and takes the first RDMA device that it finds.
run_guest_checks() {
	start_rxe 0
	create_local_namespace 0
	NAMESPACE=local0 SPEC=udp=$(local_ip 0)
	check_both_directions "udp=: rping" "$(local_ip 0)" "$(remote_ip 0)" verify_rping
	check_both_directions "udp=: ib_write_bw" "$(local_ip 0)" "$(remote_ip 0)" run_perftest write_bw -x 1 -s 20000
	SPEC=udp=$(local_ip6 0)
	check_both_directions "udp= over IPv6: rping" "$(local_ip6 0)" "$(remote_ip6 0)" verify_rping

	# The same NIC, now under DPDK's virtio driver.
	bind_vfio "$(local_pci 0)"
	export RDMANIC_EAL=--no-huge
	NAMESPACE='' SPEC=port=$(local_pci 0),ip=$(local_ip 0)/24
	check_both_directions "port=: ib_write_bw" 127.0.0.1 127.0.0.1 run_perftest write_bw -x 1 -s 20000

	load_modules 8021q
	ip link add link remote0 name remote0.7 up type vlan id 7
	ip address add 10.7.0.2/24 dev remote0.7
	SPEC=port=$(local_pci 0),ip=10.7.0.1/24,vlan=7
	check_both_directions "port= on a VLAN: rping" 10.7.0.1 10.7.0.2 verify_rping
}

in_guest --cable virtio -- run_guest_checks
