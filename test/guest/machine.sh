#!/bin/bash
# The guest itself, with none of our code: if this fails, no other guest test means anything.
source "$(dirname "$0")/lib.sh"

models=(e1000 e1000-82544gc e1000-82545em e1000e virtio virtio-packed)

assert_own_vfio_group() {
	local group
	bind_vfio "$1"
	group=$(realpath "/sys/bus/pci/devices/$1/iommu_group")
	[[ -c /dev/vfio/${group##*/} ]]
	[[ $(ls "$group/devices") == "$1" ]]
}

run_rping() {
	start_server_job rping -s -a "$1" -p "$2" -C 3 -V
	wait_until is_cm_listening "$2"
	run_client rping -c -a "$1" -p "$2" -C 3 -V -v
	client_log_matches rdma-ping-2
}

run_guest_checks() {
	local pair
	check "both processors are up" assert_output '^2$' nproc
	for pair in "${!models[@]}"; do
		check "${models[pair]} binds to vfio-pci" assert_own_vfio_group "$(local_pci "$pair")"
	done
	start_rxe 0
	check "GID 1 is IPv4" grep -x '.*:ffff:0a00:0002' /sys/class/infiniband/rxe0/ports/1/gids/1
	check "rping over rxe, IPv4" run_rping "$(remote_ip 0)" 7001
	check "rping over rxe, IPv6" run_rping "$(remote_ip6 0)" 7002
	start_siw 3
	check "rping over siw" run_rping "$(remote_ip 3)" 7003
	create_local_namespace 3
	check "a NIC pair carries frames" ip netns exec local3 ping -c 1 "$(remote_ip 3)"
	echo written >"$SHARED/note"
}

# shellcheck disable=SC2016
verify_command_passthrough() {
	local status=0 text=$'a "b" $c \'d\'\n*'
	ip tuntap add tap0 mode tap
	ip address add "$(remote_ip 0)/24" dev tap0
	ip link set tap0 up
	"$RDMANIC_SOURCE/scripts/guest" --no-iommu --cable virtio:tap=tap0 -- bash -c '
		source "$RDMANIC_SOURCE/test/guest/lib.sh"
		trap - EXIT
		start_kernel_interface local 0
		ping -c 1 "$(remote_ip 0)" >/dev/null && [[ -z $(ls /sys/class/iommu) ]] || exit
		echo "$1"; echo "$2" >/dev/stderr; sleep 100 & exit 42' - "$text" oops \
		>"$SCRATCH/out.log" 2>"$SCRATCH/err.log" || status=$?
	[[ $status == 42 && $(<"$SCRATCH/out.log") == "$text" && $(<"$SCRATCH/err.log") == oops ]]
}

enter_private_network
options=()
for model in "${models[@]}"; do
	options+=(--cable "$model" --pcap "$SCRATCH/$model.pcap")
done
in_guest "${options[@]}" -- run_guest_checks
check "the shared directory is writable" grep -x written "$SCRATCH/note"
check "the capture holds the pair's frames" assert_output 'Echo .* reply' tshark -r "$SCRATCH/e1000e.pcap"
check -t 120 "arguments, output and status pass through, with a tap and no IOMMU" verify_command_passthrough
check "the deadline ends a guest" \
	assert_exit_status 124 'timed out' "$RDMANIC_SOURCE/scripts/guest" --timeout 1 -- sleep 100
