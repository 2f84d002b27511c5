#!/bin/bash
# A device is not affected by a forked child, another container or user, a stopped peer or a slow
# kernel call, and fits in a container.
source "$(dirname "$0")/../lib.sh"
enter_private_network
create_unaddressed_veth fork
mount -t tmpfs tmpfs /dev/shm

run_cases() {
	assert_output 'PASSED  \] [1-9]' "$RDMANIC_BUILD/test/interop/isolation-cases" --gtest_filter="$1"
}

# assert_all_to_all_fits SHM_SIZE PROCESS_COUNT MESSAGE_BYTES
assert_all_to_all_fits() {
	local figures peak_bytes idle_bytes
	figures=$(with_dev_shm "$1" "$RDMANIC_BUILD/bench/all_to_all" "$2" "$3")
	echo "$figures"
	peak_bytes=$(awk '/^peak/ {print $2}' <<<"$figures")
	idle_bytes=$(awk '/^idle/ {print $2}' <<<"$figures")
	((peak_bytes <= 4 << 20))
	((idle_bytes <= 400 << 10))
}

# with_dev_shm SIZE COMMAND...
with_dev_shm() {
	# shellcheck disable=SC2016
	unshare --mount sh -c 'mount -t tmpfs -o "size=$0" tmpfs /dev/shm && exec "$@"' "$@"
}

check -t 60 "a forked child keeps nothing of a device" run_cases 'Fork*'
check -t 60 "processes with separate /dev/shm" run_cases 'SeparateDevShm.*'
RDMANIC_EAL='--vdev net_null0,no-rx=1' check -t 90 "no poll blocks" run_cases 'Blocked*:HeldLock.*'
check -t 60 "stopped peers, limits and library memory" run_cases 'StoppedLane.*:*Limit.*:LibraryMemory.*'
# Root of a user namespace has no second ID.
if grep -Eq '^ *0 +0 +4294967295$' /proc/self/uid_map; then
	RDMANIC_EAL='--vdev net_null0,no-rx=1' check -t 60 "another user" run_cases 'OtherUser.*'
fi
check -t 120 "64 processes exchange 1 MiB each in 64 MiB" assert_all_to_all_fits 64m 64 1048576
check -t 120 "254 processes fit in 1 GiB" assert_all_to_all_fits 1g 254 20000
check "lanes that fill /dev/shm still exchange messages" assert_all_to_all_fits 1400k 4 1048576
check "a lane that does not fit names the cause" assert_failure 'out of shared memory.*/dev/shm' \
	with_dev_shm 1m "$RDMANIC_BUILD/bench/all_to_all" 4 1
