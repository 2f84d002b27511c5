#!/bin/bash
# iWARP on the kernel's TCP: the same suite and programs as on every other link.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
create_veth_pair
ip address add fd00::2/128 dev lo

run_conformance_suite() {
	assert_output 'PASSED' "$RDMANIC_BUILD/test/conformance-suite" --gtest_brief=1 "$@"
}
check "the conformance suite passes" run_conformance_suite tcp=127.0.0.1 tcp=127.0.0.2
check "and without CRCs" run_conformance_suite tcp=lo,crc=off tcp=lo,crc=off
check "and over IPv6" run_conformance_suite tcp=::1 tcp=fd00::2

verify_transfer() {
	start_server_job in_a rdmanic-perf --dev "tcp=$1" --listen
	wait_until server_log_matches listening
	run_client in_b rdmanic-perf --dev "tcp=$2" --connect "${1%%,*}" --verify --json --seconds 0.1 \
		--size 1,5000,1M "${@:3}"
	[[ $(grep -c '"verified": *true' "$SCRATCH/client.log") == 3 ]]
}
for op in send write read; do
	check "rdmanic-perf verifies $op across a veth" verify_transfer 10.77.0.1 10.77.0.2 --op $op --qps 3
	check "and its latency, over IPv6 without CRCs" \
		verify_transfer fd77::1,crc=off fd77::2,crc=off --op $op --mode lat
done
check "and in MPA revision 1" verify_transfer 10.77.0.1 10.77.0.2,mpa=1 --op read
check "the hello example runs" assert_output . hello tcp=127.0.0.1

SERVER_ADDRESS=10.77.0.1
run_server_side() { in_a rdmanic run --dev tcp=10.77.0.1 -v -c "$SCRATCH/server.counters" -- "$@"; }
run_client_side() { in_b rdmanic run --dev tcp=10.77.0.2 -v -c "$SCRATCH/client.counters" -- "$@"; }
check "verbs programs see an iWARP device" assert_output 'transport:\s+iWARP' run_client_side ibv_devinfo
check "rping validates" verify_rping
for test in send_bw write_bw write_lat read_bw atomic_bw; do
	check "ib_$test runs" run_perftest $test -R
done

verify_atomics_in_tshark() {
	start_job tshark -i lo -w "$SCRATCH/wire.pcap" -c 100 2>"$SCRATCH/tshark.log"
	local capture_pid=$!
	wait_until grep -q 'Capture started' "$SCRATCH/tshark.log"
	run_perf --dev tcp=lo,extensions=off --op fadd --mode lat
	wait $capture_pid
	tshark -r "$SCRATCH/wire.pcap" --disable-protocol rpcordma -O iwarp_mpa,iwarp_ddp_rdmap >"$SCRATCH/decoded"
	for field in 'OpCode: Atomic Request' 'OpCode: FetchAdd' 'Add Mask: 0x0*$' 'OpCode: Atomic Response' 'Queue number: 3'; do
		grep -q "$field" "$SCRATCH/decoded" || fail "tshark decodes no '$field'"
	done
	! grep -E -m 5 'Bad CRC32|Malformed' "$SCRATCH/decoded" || fail "tshark reports an invalid FPDU"
}

run_perf() { rdmanic-perf --seconds 0.1 "$@"; }
check "atomics work without the extensions" run_perf --dev tcp=lo,extensions=off --op fadd --verify
check "tshark decodes them" verify_atomics_in_tshark
check "datagrams are rejected by name" assert_failure 'unreliable|UD' run_perf --dev tcp=lo --qp ud
check "the MTU is not ours to set" assert_failure "IP stack's MTU" run_perf --dev tcp=lo,mtu=1500
check "a mistyped switch is rejected" assert_failure "neither 'on' nor 'off'" run_perf --dev tcp=lo,crc=of
check "another host's address is rejected" assert_failure 'not an address of this host' run_perf --dev tcp=10.77.0.1
check "no listener is rejected" assert_failure 'nothing listens' run_perf --dev tcp=lo --connect 127.0.0.1
check "a host with no route is rejected" assert_failure 'unreachable' run_perf --dev tcp=lo --connect 10.77.0.1
