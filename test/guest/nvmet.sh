#!/bin/bash
# rdmanic-nvmet on a VFIO NIC, with Linux's NVMe host over rxe.
source "$(dirname "$0")/nvmet_lib.sh"

# When Linux 6.1's rxe sends again, it repeats each later memory registration in the send queue and
# fails on it. With one command to a queue there is no later one.
verify_with_packet_loss() {
	local image
	image=$(create_image ext4.img 4M)
	TARGET_SPEC+=,drop=1%
	load_modules sch_ingress cls_matchall act_gact nvme-core
	tc qdisc add dev remote0 ingress
	tc filter add dev remote0 ingress matchall action pass random netrand drop 100
	echo 10 >/sys/module/nvme_core/parameters/admin_timeout
	start_target --ns ram:1M --ns "$image" --queue-size 2
	assert_output "subnqn: +$NQN" run_nvme_fabrics discover
	connect_host --keep-alive-tmo 30
	wait_until get_disk 2
	verify_with_fio "$(get_disk 1)" 128k 4k 12k
	verify_with_fio "$(get_disk 1)" 1M 128k 1M
	verify_ext4 "$(get_disk 2)"
	assert_output 'dropped [1-9]' tc -s filter show dev remote0 ingress
	assert_output 'drop_injected +[1-9]' rdmanic stat
}

verify_against_linux_target() {
	start_linux_target "$(remote_ip 0)"
	verify_initiator "$(remote_ip 0)"
}

verify_without_capabilities() {
	TARGET_SPEC+=,caps=-sg_gaps,caps=-local_dma_lkey,caps=-mem_mgt_extensions,caps=-rc_rnr_nak_gen
	start_target --ns ram:2M --lanes 1
	connect_host
	verify_with_fio "$(get_disk 1)" 1M 4k 1M
	assert_no_reconnect
}

verify_admin_commands() {
	local image
	image=$(create_image grown.img 1M)
	start_target --ns "$image" --ns ram:1M,block=4096,ro
	HOST_NQN=$HOST_NQN-2 assert_failure '' run_nvme_fabrics connect --nqn "$NQN"
	server_log_matches 'not on the allow list'
	connect_host
	wait_until get_disk 2
	assert_output '^mn +: rdmanic' nvme id-ctrl "$(get_controller)"
	assert_output '^4096$' blockdev --getss "$(get_disk 2)"
	assert_output '^1$' blockdev --getro "$(get_disk 2)"
	assert_failure 'Invalid Command Opcode' nvme admin-passthru --opcode 0xc1 "$(get_controller)"
	assert_output 'Invalid Command Opcode' nvme error-log --log-entries 1 "$(get_controller)"
	assert_output 'Write Zeroes' nvme effects-log --csi 0 --human-readable "$(get_controller)"
	assert_output 'value:0x0+1$' nvme get-feature --feature-id 6 "$(get_controller)"

	head -c 1M /dev/urandom | dd of="$(get_disk 1)" bs=1M iflag=fullblock oflag=direct,dsync
	assert_output 'host_write_commands\s+: [1-9]' nvme smart-log "$(get_controller)"
	blkdiscard --force --zeroout --length 128k "$(get_disk 1)"
	cmp -n 128K "$image" /dev/zero
	blkdiscard --force "$(get_disk 1)"
	assert_output '^0$' stat -c %b "$image"

	truncate -s 2M "$image"
	kill -HUP "$SERVER"
	wait_until grep -qx 4096 "/sys/block/$(basename "$(get_disk 1)")/size"
	assert_no_reconnect
	nvme reset "$(get_controller)"
	wait_until controller_has_state live
	cmp -n 2M "$(get_disk 1)" /dev/zero
}

verify_storage_errors() {
	mount --mkdir -t tmpfs -o size=256k none /run/small
	truncate -s 2M /run/small/sparse.img
	# scsi_debug's medium error: reads of sector 0x1234 fail.
	modprobe scsi_debug dev_size_mb=4 opts=2
	load_modules sd_mod
	wait_until test -b /dev/sda
	start_target --ns /run/small/sparse.img --ns /dev/sda
	connect_host
	wait_until get_disk 2
	assert_failure 'No space left' dd if=/dev/urandom of="$(get_disk 1)" bs=128k count=8 oflag=direct
	server_log_matches 'namespace 1: write .* No space left'
	assert_failure 'error reading' dd if="$(get_disk 2)" of=/dev/null skip=$((0x1234)) count=1 iflag=direct
	assert_output 'media_errors\s+: [1-9]' nvme smart-log "$(get_controller)"
	verify_with_fio "$(get_disk 2)" 1M 4k 256k
	assert_failure 'in use' mkfs.ext4 -q /dev/sda
	assert_no_reconnect
}

# The disk's own count of the cache flushes that it was sent.
get_flush_count() {
	awk '{ print $16 }' /sys/block/loop0/stat
}

verify_flush_and_fua() {
	local before
	load_modules loop crc32c_generic ext4
	losetup /dev/loop0 "$(create_image loop.img 4M)"
	start_target --ns /dev/loop0
	connect_host
	before=$(get_flush_count)
	nvme write --data /dev/zero --data-size 512 "$(get_disk 1)"
	(($(get_flush_count) == before))
	nvme write --data /dev/zero --data-size 512 --force-unit-access "$(get_disk 1)"
	(($(get_flush_count) == before + 1))
	nvme flush "$(get_disk 1)"
	(($(get_flush_count) == before + 2))
}

# Sets $uuid to that of the only namespace.
read_uuid() {
	start_target --ns "$1" --lanes 1
	stop_target
	uuid=$(sed -En 's/^namespace .* UUID //p' "$SCRATCH/server.log")
}

verify_loop_device_uuid() {
	local device first uuid
	load_modules loop
	device=$(losetup --find --show "$(create_image backing.img 1M)")
	read_uuid "$device"
	first=$uuid
	read_uuid "$device"
	[[ $uuid == "$first" ]]
	losetup --detach "$device"
	device=$(losetup --find --show "$(create_image backing.img 1M)")
	read_uuid "$device"
	losetup --detach "$device"
	[[ $uuid != "$first" ]]
}

run_guest_checks() {
	CHECK_TIMEOUT=90
	TARGET_SPEC=$(local_spec 0)
	TARGET_IP=$(local_ip 0)
	bind_vfio "$(local_pci 0)"
	start_rxe 0
	check "Linux discovers, fio verifies and ext4 passes fsck" verify_linux_host
	check "fio verifies with the optional capabilities cleared" verify_without_capabilities
	check "nvme-cli's commands, the allow list, discards and a resize" verify_admin_commands
	check "a full disk and a medium error reach the host" verify_storage_errors
	check "flush and FUA reach the disk, and a plain write does not flush" verify_flush_and_fua
	check "a loop device's UUID changes with its backing file" verify_loop_device_uuid
	check "the host reconnects to a killed target and finds its writes" verify_host_reconnects
	check "our initiator verifies against Linux's target" verify_against_linux_target
	check -t 150 "fio verifies and ext4 passes fsck with 1% loss each way" verify_with_packet_loss
}
in_guest --cable virtio -- run_guest_checks
