#!/bin/bash
# Debian's perftest and pingpongs through the shim on `local`.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network

for type in rc uc ud srq; do
	check "ibv_${type}_pingpong" run_pingpong $type -g 1
	check "ibv_${type}_pingpong -e" run_pingpong $type -g 1 -e
	check "ibv_${type}_pingpong with no GID" run_pingpong $type
done
check "ibv_rc_pingpong over IPv6" run_pingpong rc -g 2
check "ibv_rc_pingpong with ibv_wr_ calls and timestamps" run_pingpong rc -g 1 -N -t

check_perftest() {
	check "ib_$*" run_perftest "$@"
}

for kind in bw lat; do
	# perftest rejects UC with -R.
	check_perftest "send_$kind" -c UC
	check_perftest "write_$kind" -c UC
	for cm in '' -R; do
		check_perftest "send_$kind" -c RC $cm
		check_perftest "send_$kind" -c UD $cm
		check_perftest "write_$kind" $cm
		check_perftest "read_$kind" $cm
		check_perftest "atomic_$kind" -A FETCH_AND_ADD $cm
		check_perftest "atomic_$kind" -A CMP_AND_SWAP $cm
	done
	for operation in send read atomic; do
		check_perftest "${operation}_$kind" -e
	done
	for type in RC UD; do
		check_perftest "send_$kind" -c $type --use-srq
	done
done
for operation in send write read atomic; do
	check_perftest "${operation}_bw" -b
	check_perftest "${operation}_bw" -q 16
done
check_perftest send_bw -q 16 --use-srq -R
for operation in send write read; do
	check_perftest "${operation}_bw" --odp
done
check_perftest write_bw -I 236 -s 200 -l 8 -n 2000

PERFTEST_ITERATIONS=10
check_perftest send_bw -a
check_perftest write_lat -a
check_perftest read_bw -a
check_perftest send_bw -a -c UD
