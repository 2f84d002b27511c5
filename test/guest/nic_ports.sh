#!/bin/bash
# RDMA through VFIO between two of our ports: on every model, and when links and processes fail.
source "$(dirname "$0")/nic-lib.sh"

# After the recorded NIC pairs come these, one for each generation.
declare -A stress_pair=([e1000]=6 [e1000e]=7 [virtio]=8 [virtio-packed]=9)
generations=(e1000 e1000e virtio virtio-packed)

# exec_perf_on_pair PAIR OPTIONS ARGUMENT...: one process on each NIC.
exec_perf_on_pair() {
	exec rdmanic-perf --dev "$(local_spec "$1")$2" --peer-dev "$(remote_spec "$1")$2" --verify --json "${@:3}"
}

verify_transfer() {
	(exec_perf_on_pair "$@") >"$SCRATCH/results.log"
	jq -se 'length > 0 and all(.verified and .msgs_per_s > 0)' "$SCRATCH/results.log"
}

verify_documented_binding() {
	assert_output "pci=$1 .*82574L, bound to no driver" rdmanic dev
	assert_failure "run: modprobe vfio-pci && dpdk-devbind.py -b vfio-pci $1" rdmanic-perf --listen --dev "pci=$1"
	modprobe vfio-pci
	dpdk-devbind.py -b vfio-pci "$1"
	assert_output 'RXD_LENGTH.*mask 0x0000ffff00000000 shift 32' rdmanic dev -d --dev "PCI=${1#0000:}"
}

run_conformance_suite() {
	assert_output 'PASSED  \] [0-9]{3}' "$RDMANIC_BUILD/test/conformance-suite" --gtest_brief=1 \
		"$(local_spec "$1")" "$(remote_spec "$1")"
}

# start_transfer COMMAND...: starts it as $transfer, and waits for its first line of progress.
start_transfer() {
	start_job "$@" >"$SCRATCH/progress.log" 2>&1
	transfer=$!
	wait_until grep -q '1.00 s of' "$SCRATCH/progress.log"
}

verify_link_flap() {
	start_transfer verify_transfer "$1" '' --op send --size 4k --seconds 3
	set_carrier "$1" off
	sleep 0.3
	set_carrier "$1" on
	wait "$transfer"
}

verify_dead_peer_error() {
	local status=0
	start_server_job rdmanic-perf --listen --dev "$(remote_spec "$1")"
	wait_until server_log_matches listening
	start_transfer rdmanic-perf --connect "$(remote_ip "$1")" --dev "$(local_spec "$1")" --seconds 100
	kill_job "$SERVER"
	wait "$transfer" || status=$?
	((status == 1))
	grep -E 'lost the peer|retries' "$SCRATCH/progress.log"
}

# Does not wait for the killed process: each start overlaps the kernel's cleanup of the previous one.
verify_restart_after_kill() {
	local killed_pid
	RANDOM=$1
	for _ in 1 2 3; do
		start_job exec_perf_on_pair "$1" '' --size 4k --seconds 100
		killed_pid=$!
		sleep "$((RANDOM % 2)).$((RANDOM % 100))"
		kill -KILL -- "-$killed_pid"
	done
	verify_transfer "$1" '' --seconds 0.1
}

# What a killed process had in shared memory goes when the next one opens a device.
assert_no_leaks() {
	[[ -z $(ls /dev/shm) ]]
	[[ -z $(find /proc/[0-9]*/fd -lname '/dev/vfio/*') ]]
	[[ $(dmesg) != *'DMAR: [DMA'* ]]
}

run_guest_checks() {
	local pair model op=(write read send)
	check -t 60 "a NIC is listed, bound and shows its tables" verify_documented_binding "$(local_pci 3)"
	for pair in {0..9}; do
		bind_vfio "$(local_pci "$pair")" "$(remote_pci "$pair")"
	done
	for pair in "${!models[@]}"; do
		check "${models[pair]}: two ports verify their data" \
			verify_transfer "$pair" '' --op "${op[pair % 3]}" --size 100,5000 --depth 4 --seconds 0.02
	done
	for model in "${generations[@]}"; do
		check -t 90 "$model: the conformance suite" run_conformance_suite "${stress_pair[$model]}"
		check "$model: killed at random, it restarts at once" verify_restart_after_kill "${stress_pair[$model]}"
	done
	check "a dead peer is reported" verify_dead_peer_error "${stress_pair[virtio-packed]}"
	check "two lanes on two queues, with jumbo frames" \
		verify_transfer "${stress_pair[e1000e]}" ,mtu=9000 --lanes 2 --size 256k --seconds 0.3
	for model in e1000e virtio; do
		check "$model: a transfer survives a link flap" verify_link_flap "${stress_pair[$model]}"
	done
	check "nothing is left in shared memory or VFIO, and the IOMMU logged no fault" assert_no_leaks
}

options=(--monitor "${captured_pairs[@]}")
for model in "${generations[@]}"; do
	options+=(--cable "$model")
done
in_guest "${options[@]}" -- run_guest_checks
check_captures
