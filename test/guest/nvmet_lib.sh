# shellcheck shell=bash
# Linux's NVMe over Fabrics host and target as peers, over whichever RDMA device the remote end has.
# Set TARGET_SPEC and TARGET_IP for our end. If that is in a namespace, also set TARGET_PREFIX to
# the words that enter it.

source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

NQN=nqn.2027-01.org.example:test
HOST_NQN=nqn.2027-01.org.example:host
HOST_ID=0f2b7c1e-5a43-4d86-9e10-3c7d58a4b692
TARGET_PREFIX=()

server_is_serving() {
	server_log_matches '^serving ' && return
	kill -0 "$SERVER" || fail "the target exited"
	return 1
}

# start_target ARGUMENT...: leaves its id in $SERVER. The starts of one check share their state.
start_target() {
	[[ -n ${CHECK_STATE_HOME-} ]] || CHECK_STATE_HOME=$(mktemp -d -p /run)
	start_server_job "${TARGET_PREFIX[@]}" env XDG_STATE_HOME="$CHECK_STATE_HOME" rdmanic-nvmet \
		--dev "$TARGET_SPEC" --nqn "$NQN" --allow-host "$HOST_NQN" "$@"
	wait_until server_is_serving
}

# stop_target: it must leave cleanly.
stop_target() {
	kill -TERM "$SERVER"
	wait "$SERVER" || fail "the target exited with status $?"
}

# run_nvme_fabrics discover|connect [OPTION...]
run_nvme_fabrics() {
	load_modules nvme-rdma
	nvme "$1" --transport rdma --traddr "$TARGET_IP" --trsvcid 4420 --hostnqn "$HOST_NQN" \
		--hostid "$HOST_ID" "${@:2}"
}

# connect_host [OPTION...]: until the check ends. Namespace N is then "$(get_disk N)".
connect_host() {
	trap disconnect_host EXIT
	run_nvme_fabrics connect --nqn "$NQN" --reconnect-delay 1 --ctrl-loss-tmo 20 "$@"
	wait_until get_disk 1 >/dev/null
}

disconnect_host() {
	local path
	! mountpoint -q "$SCRATCH/mnt" || umount -l "$SCRATCH/mnt"
	for path in /sys/class/nvme/nvme*/delete_controller; do
		[[ ! -e $path ]] || echo 1 >"$path"
	done
}

get_disk() {
	local found=(/dev/nvme*n"$1")
	[[ -b ${found[0]} ]] && echo "${found[0]}"
}

get_controller() {
	local found=(/sys/class/nvme/nvme*)
	echo "/dev/${found[0]##*/}"
}

controller_has_state() {
	grep -qx "$1" /sys/class/nvme/nvme*/state
}

# Linux would hide a broken connection from fio by making a new one and trying again.
assert_no_reconnect() {
	[[ $(grep -c ' serves ' "$SCRATCH/server.log") == 1 ]] || fail "the host had to reconnect"
}

# verify_with_fio DISK BYTES BLOCK_SIZE...: random writes of each size, read back and checked.
verify_with_fio() {
	local size jobs=()
	for size in "${@:3}"; do
		jobs+=(--name "$size" --bs "$size" --stonewall)
	done
	fio --filename "$1" --size "$2" --direct 1 --ioengine libaio --iodepth 16 --rw randwrite \
		--verify xxhash --verify_fatal 1 --verify_state_save 0 --thread "${jobs[@]}" \
		>"$SCRATCH/fio.log"
	[[ $(grep -c '^  *read: IOPS' "$SCRATCH/fio.log") == $(($# - 2)) ]] || fail "fio read nothing back"
}

# verify_ext4 DISK: makes a file system, fills it to the last block, remounts and checks it.
verify_ext4() {
	local mnt=$SCRATCH/mnt written
	load_modules crc32c_generic ext4
	mkdir -p "$mnt"
	head -c 1M /dev/urandom >"$SCRATCH/sample"
	mkfs.ext4 -qF "$1"
	mount "$1" "$mnt"
	cp -r "$RDMANIC_SOURCE/lib/nvmet" "$mnt/tree"
	assert_failure 'No space left' bash -c "while cat '$SCRATCH/sample'; do :; done >'$mnt/filler'; false"
	written=$(stat -c %s "$mnt/filler")
	((written > 2 ** 20))
	umount "$mnt"
	mount "$1" "$mnt"
	diff -r "$RDMANIC_SOURCE/lib/nvmet" "$mnt/tree"
	cmp -n "$written" "$mnt/filler" <(while cat "$SCRATCH/sample"; do :; done 2>/dev/null)
	umount "$mnt"
	fsck.ext4 -fn "$1"
}

# create_image NAME SIZE: prints its path.
create_image() {
	rm -f "$SCRATCH/$1"
	truncate -s "$2" "$SCRATCH/$1"
	echo "$SCRATCH/$1"
}

# Whole checks

# verify_linux_host [TARGET_OPTION...]: fio on RAM, and ext4 on a file.
verify_linux_host() {
	local image
	image=$(create_image ext4.img 8M)
	start_target --ns ram:4M --ns "$image" "$@"
	assert_output "subnqn: +$NQN" run_nvme_fabrics discover
	connect_host
	wait_until get_disk 2
	verify_with_fio "$(get_disk 1)" 2M 4k 12k 68k 256k 1M
	verify_ext4 "$(get_disk 2)"
	assert_no_reconnect
	disconnect_host
	stop_target
	fsck.ext4 -fn "$image"
}

# The target is killed in the middle of a stream of writes, which must carry on when it is back.
verify_host_reconnects() {
	local image uuid writer
	image=$(create_image kept.img 8M)
	head -c 2M /dev/urandom >"$SCRATCH/flushed"
	head -c 4M /dev/urandom >"$SCRATCH/streamed"
	start_target --ns "$image"
	connect_host --keep-alive-tmo 2
	uuid=$(cat "/sys/block/$(basename "$(get_disk 1)")/uuid")
	dd if="$SCRATCH/flushed" of="$(get_disk 1)" bs=256k oflag=direct conv=fsync
	start_job dd if="$SCRATCH/streamed" of="$(get_disk 1)" bs=8k seek=256 oflag=direct conv=fsync
	writer=$!
	wait_until cmp -s -n 8192 -i 2M:0 "$image" "$SCRATCH/streamed"
	kill_job "$SERVER"
	cmp -n 2M "$image" "$SCRATCH/flushed"
	start_target --ns "$image"
	wait "$writer"
	wait_until server_log_matches ' serves '
	server_log_matches "UUID $uuid"
	dd if="$(get_disk 1)" bs=1M count=6 iflag=direct | cmp - <(cat "$SCRATCH/flushed" "$SCRATCH/streamed")
}

# start_linux_target IP: Linux's nvmet-rdma, serving $SCRATCH/linux.img as namespace 1 of $NQN.
start_linux_target() {
	local root=/sys/kernel/config/nvmet
	local subsystem=$root/subsystems/$NQN port=$root/ports/1
	load_modules configfs nvmet nvmet-rdma
	mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	echo 1 >"$subsystem/attr_allow_any_host"
	create_image linux.img 4M | tr -d '\n' >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/buffered_io"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo rdma >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "$1" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
}

# verify_initiator IP: rdmanic-perf, on our end, against the target that start_linux_target made.
verify_initiator() {
	local perf=("${TARGET_PREFIX[@]}" rdmanic-perf --dev "$TARGET_SPEC" --connect "$1" --seconds 0.2
		--depth 8 --working-set 1M --verify)
	assert_failure 'add --overwrite' "${perf[@]}" --op nvme-write
	cmp -n 4M "$SCRATCH/linux.img" /dev/zero
	"${perf[@]}" --op nvme-write --overwrite --size 4k,128k
	assert_exit_status 1 differ cmp -n 1M "$SCRATCH/linux.img" /dev/zero
	"${perf[@]}" --op nvme-read --overwrite --size 4k,1M
}
