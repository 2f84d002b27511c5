#!/bin/bash
# The emulated /sys/class/infiniband and /dev/infiniband, and changes of the GID table.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
cd "$SCRATCH" || exit
export TMPDIR=$SCRATCH
create_unaddressed_veth host
ip address add 10.77.0.1/24 dev host0
devices=/sys/class/infiniband

# run_shell SCRIPT: with three devices.
run_shell() {
	rdmanic run --dev local --dev udp=10.77.0.1 --dev tcp=10.77.0.1 -- sh -ec "$1"
}

# assert_shell_output EXPECTED SCRIPT: the lines are joined by spaces.
assert_shell_output() {
	local output
	output=$(run_shell "$2" | xargs)
	[[ $output == "$1" ]] || fail "the output is '$output', not '$1'"
}

# run_calls OPTION...
run_calls() {
	"${CC:-cc}" -D_GNU_SOURCE "$@" -o calls "$RDMANIC_SOURCE/test/interop/discovery_calls.c"
	assert_output '^passed$' rdmanic run ./calls
}
check "each libc call finds the files" run_calls
check "and so does its fortified, large-file variant" run_calls -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64

check "ls lists every device" assert_shell_output \
	'rdmanic0 rdmanic1 rdmanic2 abi_version uverbs0 uverbs1 uverbs2 rdma_cm uverbs0 uverbs1 uverbs2' \
	"ls $devices; ls ${devices}_verbs; ls /dev/infiniband"
check "each has its own attributes" assert_shell_output '1: CA 1: CA 4: RNIC lo host0 host0' \
	"cd $devices; cat */node_type; for device in *; do ls \$device/device/net; done"
check "grep reads the tree" assert_shell_output "$devices/rdmanic1/ports/1/gid_attrs/ndevs/1" \
	"grep -rsl host0 $devices/rdmanic1 | grep '/1\$'"
check "ibstat" assert_output 'State: Active.*Rate: 10 .*Link layer: Ethernet' \
	run_shell 'ibstat rdmanic1 | xargs'
check "ibstatus" assert_output "'rdmanic1' port 1 status: *default gid: *(0000:){5}ffff:0a4d:0001 .* 4: ACTIVE" \
	run_shell 'ibstatus | tr -s "\n\t" " "'
check "a listing opens no device" assert_output '^state$' \
	rdmanic run --dev nonsense ls $devices/rdmanic0/ports/1
check "an attribute of a device that cannot be opened says why" assert_failure 'rdmanic: .*nonsense' \
	rdmanic run --dev nonsense cat $devices/rdmanic0/ports/1/state

verify_counters() {
	local count
	start_job rdmanic run ibv_asyncwatch >watcher.log # keeps the device open
	wait_until grep -q 'async event FD' watcher.log
	run_pingpong rc -g 1
	count=$(rdmanic run cat $devices/rdmanic0/ports/1/counters/port_rcv_data)
	((count == ($(get_counter server rx_bytes) + $(get_counter client rx_bytes)) / 4))
}
check "the port's counters are the device's" verify_counters

verify_skeleton_repair() {
	find "$SCRATCH"/rdmanic-sysfs-* -name state -delete
	assert_shell_output '4: ACTIVE' "cat $devices/rdmanic0/ports/1/state"
}
check "files that a cleaner of /tmp has removed are restored" verify_skeleton_repair

verify_occupied_name() {
	local name
	name=$(basename "$SCRATCH"/rdmanic-sysfs-*-3-0)
	mkdir occupied elsewhere
	ln -s ../elsewhere "occupied/$name"
	TMPDIR=$SCRATCH/occupied assert_shell_output '4: ACTIVE' "cat $devices/rdmanic0/ports/1/state"
	rmdir elsewhere
}
check "a skeleton's name that is not the user's directory is skipped" verify_occupied_name

verify_skeleton_removal() {
	mkdir temporary
	TMPDIR=$SCRATCH/temporary run_shell "ls $devices/rdmanic0/device/net; rm -r temporary"
}
check "a program removes a directory that contains a skeleton" verify_skeleton_removal

"${CC:-cc}" -o gid_watch "$RDMANIC_SOURCE/test/interop/gid_watch.c" -libverbs

is_last_table() {
	[[ $(tail -n 1 server.log) == "$1" ]]
}

# assert_table_after 'add|delete ADDRESS' TABLE: gid_watch prints the table only after an event.
assert_table_after() {
	# shellcheck disable=SC2086
	ip address $1 dev host0
	wait_until is_last_table "$2"
}

verify_local_gid_changes() {
	local fixed='0=fe80::1 1=::ffff:127.0.0.1 2=::1 3=::ffff:10.77.0.1' host
	start_server_job rdmanic run ./gid_watch
	wait_until is_last_table "$fixed"
	assert_table_after 'add 10.78.0.1/24' "$fixed 4=::ffff:10.78.0.1"
	assert_table_after 'add fd78::1/64 nodad' "$fixed 4=::ffff:10.78.0.1 5=fd78::1"
	assert_table_after 'delete 10.78.0.1/24' "$fixed 5=fd78::1"
	assert_table_after 'add 10.78.0.1/24' "$fixed 4=::ffff:10.78.0.1 5=fd78::1"
	assert_table_after 'delete fd78::1/64' "$fixed 4=::ffff:10.78.0.1"

	# Once every entry has been used, those of removed addresses are used again.
	for host in {6..15}; do
		ip address add "10.79.0.$host/32" dev host1
	done
	wait_until server_log_matches ' 15=::ffff:10.79.0.15$'
	ip address flush dev host1
	wait_until is_last_table "$fixed 4=::ffff:10.78.0.1"
	assert_table_after 'add 10.80.0.1/24' "$fixed 4=::ffff:10.78.0.1 15=::ffff:10.80.0.1"
}
check "the GID table of local follows the host's addresses" verify_local_gid_changes

# verify_socket_gid_changes udp|tcp: index 0 stands for the first entry that is not empty.
verify_socket_gid_changes() {
	local table='0=::ffff:10.77.0.1 1=::ffff:10.77.0.1'
	start_server_job rdmanic run --dev "$1=10.77.0.1" ./gid_watch
	wait_until is_last_table "$table"
	assert_table_after 'delete 10.77.0.1/24' empty
	assert_table_after 'add 10.77.0.1/24' "$table"
}
for kind in udp tcp; do
	check "the GID of $kind= leaves and returns with its address" verify_socket_gid_changes $kind
done
