#!/bin/bash
# The driver by itself: raw frames on every model, and every way in which opening a NIC can fail.
source "$(dirname "$0")/lib.sh"

models=(e1000 e1000-82544gc e1000-82545em e1000e virtio virtio-packed)
generations=(8254x 8254x 8254x 82574 virtio-split virtio-packed)
frames=$RDMANIC_BUILD/test/guest/guest-nic-frames

# run_frames LOCAL_PCI REMOTE_PCI FILTER
run_frames() {
	LOCAL_PCI=$1 REMOTE_PCI=$2 assert_output 'PASSED  \] [1-9]' "$frames" --gtest_brief=1 --gtest_filter="$3"
}

verify_frames() {
	GENERATION=${generations[$1]} run_frames "$(local_pci "$1")" "$(remote_pci "$1")" 'NicPair.*:Jumbo.*:Open.Leaves*'
}

# assert_open_fails ADDRESS PATTERN [WRAPPER...]
assert_open_fails() {
	LOCAL_PCI=$1 CAUSE=$2 assert_output 'PASSED  \] 1' "${@:3}" "$frames" --gtest_filter='OpenError.*'
}

get_vfio_group() {
	echo "/dev/vfio/$(basename "$(realpath "/sys/bus/pci/devices/$1/iommu_group")")"
}

assert_holder_is_named() {
	exec 3<"$(get_vfio_group "$1")"
	start_job sleep 100
	exec 3<&-
	assert_open_fails "$1" "is in use: process $! .sleep. holds"
}

verify_unprivileged_open() {
	local user=(setpriv --reuid 65534 --regid 65534 --clear-groups) frames=$SCRATCH/frames
	cp "$RDMANIC_BUILD/test/guest/guest-nic-frames" "$frames"
	assert_open_fails "$1" 'no permission to open /dev/vfio/[0-9]+; run: chown' "${user[@]}"
	chown 65534 "$(get_vfio_group "$1")"
	chmod 666 /dev/vfio/vfio
	assert_open_fails "$1" 'memlock limit of 16 KiB' prlimit --memlock=16384 "${user[@]}"
	assert_open_fails "$1" 'cannot lock 2[0-9]{3} KiB .* limit of 1024 KiB' prlimit --memlock=$((1 << 20)) "${user[@]}"
	LOCAL_PCI=$1 prlimit --memlock=$((8 << 20)) "${user[@]}" "$frames" --gtest_filter='Open.Leaves*'
}

check_open_errors() {
	local nic
	nic=$(local_pci 0)
	check "an unbound NIC is rejected" assert_open_fails "$nic" "bound to no driver, not vfio-pci; run: .* $nic"
	start_kernel_interface local 0
	check "a NIC that Linux drives is rejected" assert_open_fails "$nic" 'bound to e1000, not vfio-pci'
	check "an unsupported id is rejected" assert_open_fails 00:00.0 'unsupported PCI id 8086:29c0'
	check "an empty slot is rejected" assert_open_fails 7:1F.7 'no PCI device 0000:07:1f.7'
	bind_vfio "$nic" "$(local_pci 3)" "$(remote_pci 6)"
	check "another process that holds the group is named" assert_holder_is_named "$nic"
	check "this process is named, given no domain" run_frames 00:02.0 '' 'Open.Names*'
	check "an ordinary user needs the group and memlock" verify_unprivileged_open "$(local_pci 3)"
	MTU=9213 check "too large an MTU is rejected" assert_open_fails "$(local_pci 3)" 'mtu=9213 exceeds the maximum 9212'
	bind_vfio "$(local_pci 6)"
	check "virtio outside the IOMMU is rejected" assert_open_fails "$(local_pci 6)" 'bypasses the IOMMU'
	check "legacy virtio is rejected" assert_open_fails "$(remote_pci 6)" 'legacy virtio device'
}

run_guest_checks() {
	local pair
	check_open_errors
	for pair in "${!models[@]}"; do
		bind_vfio "$(local_pci "$pair")" "$(remote_pci "$pair")"
		check -t 60 "${models[pair]}: frames, filters, interrupts and jumbo frames" verify_frames "$pair"
	done
	bind_vfio "$(local_pci 7)" "$(local_pci 8)"
	check "e1000e: two queues" run_frames "$(local_pci 3)" "$(remote_pci 3)" 'Queues.*'
	check "virtio: four queues" run_frames "$(local_pci 7)" "$(local_pci 8)" 'Queues.*'
	check "virtio-packed: four queues" run_frames "$(local_pci 8)" "$(local_pci 7)" 'Queues.*'
}

# Only the guest is sure to have two users.
verify_local_is_private() {
	local owner=(setpriv --reuid 1000 --regid 1000 --clear-groups)
	local other_user=(setpriv --reuid 1001 --regid 1000 --clear-groups)
	local perf=$SCRATCH/rdmanic-perf

	cp "$RDMANIC_BUILD/app/rdmanic-perf" "$RDMANIC_BUILD/lib/core/librdmanic.so.1" \
		"$RDMANIC_BUILD/lib/nvmet/librdmanic-nvmet.so.1" "$SCRATCH"
	export LD_LIBRARY_PATH=$SCRATCH
	start_server_job "${owner[@]}" "$perf" --listen
	wait_until server_log_matches listening
	assert_failure 'nothing listens' "${other_user[@]}" "$perf" --connect 127.0.0.1
	assert_failure 'Permission denied' "${other_user[@]}" cat /dev/shm/*
	run_client "${owner[@]}" "$perf" --connect 127.0.0.1 --seconds 0.05
}

run_checks_without_iommu() {
	check "another user cannot reach a local device" verify_local_is_private
	check "a NIC with no IOMMU is rejected" assert_open_fails "$(local_pci 0)" 'not behind an IOMMU; enable'
}

# Only a tap gives QEMU's virtio-net more than one queue.
bridge_taps() {
	local tap
	sysctl -qw net.ipv6.conf.default.disable_ipv6=1
	ip link add switch up type bridge mcast_snooping 0
	for tap; do
		ip tuntap add "$tap" mode tap multi_queue
		ip link set "$tap" master switch up
	done
}

enter_private_network
sysctl -qew net.bridge.bridge-nf-call-iptables=0
bridge_taps split packed
options=()
for model in "${models[@]}"; do
	options+=(--cable "$model")
done
in_guest "${options[@]}" \
	--cable virtio,iommu_platform=off:virtio,iommu_platform=off,disable-legacy=off,disable-modern=on \
	--cable virtio,mq=on,vectors=10:tap=split,queues=4 \
	--cable virtio-packed,mq=on,vectors=10:tap=packed,queues=4 -- run_guest_checks
in_guest --no-iommu --cable e1000 -- run_checks_without_iommu
