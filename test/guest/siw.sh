#!/bin/bash
# iWARP against Linux's siw, across a NIC pair whose traffic tshark then reads.
source "$(dirname "$0")/nvmet_lib.sh"
source "$(dirname "$0")/../interop/verbs-lib.sh"
PERFTEST_ITERATIONS=50

run_on_rdmanic() {
	ip netns exec local0 rdmanic run --dev "$SPEC" -v -c "$SCRATCH/$1.counters" -- "${@:2}"
}

# run_in_role server|client [-6] [SPEC_OPTIONS] -- COMMAND...: we play that role, and siw the other.
run_in_role() {
	local role=$1 family=
	shift
	[[ $1 != -6 ]] || { family=6 && shift; }
	SPEC=tcp=$("local_ip$family" 0)
	[[ $1 == -- ]] || { SPEC+=,$1 && shift; }
	if [[ $role == server ]]; then
		SERVER_ADDRESS=$("local_ip$family" 0)
		run_server_side() { run_on_rdmanic server "$@"; }
		run_client_side() { "$@"; }
	else
		SERVER_ADDRESS=$("remote_ip$family" 0)
		run_server_side() { "$@"; }
		run_client_side() { run_on_rdmanic client "$@"; }
	fi
	"${@:2}"
}

server_is_ready() {
	server_log_matches '^rdmanic: listening on port' || [[ -n $(ss -Hltn) ]]
}

verify_atomic_is_rejected() {
	start_server ib_atomic_bw -R -F -n 5
	assert_failure 'does not support immediate data or atomics' run_client_side ib_atomic_bw -R -F -n 5 "$SERVER_ADDRESS"
}

run_guest_checks() {
	create_local_namespace 0
	start_siw 0
	local role test
	for role in server client; do
		check "rping, as the $role" run_in_role $role -- verify_rping
		check "rping over IPv6, as the $role" run_in_role $role -6 -- verify_rping
		for test in send_bw write_bw read_bw; do
			check "ib_$test, as the $role" run_in_role $role -- run_perftest $test -R -s 20000
		done
	done
	# Revision 1 has no READ depths, which leaves siw with none.
	check "ib_write_bw in MPA revision 1" run_in_role client mpa=1 -- run_perftest write_bw -R
	check "an atomic fails, and names what siw lacks" run_in_role client -- verify_atomic_is_rejected
	check "rping without CRCs" run_in_role client crc=off -- verify_rping

	TARGET_SPEC=tcp=$(local_ip 0) TARGET_IP=$(local_ip 0) TARGET_PREFIX=(ip netns exec local0)
	check -t 90 "Linux's NVMe host stores data on our target" verify_linux_host
}
in_guest --cable virtio --pcap "$SCRATCH/wire.pcap" -- run_guest_checks

decode_capture() {
	tshark -r "$SCRATCH/wire.pcap" --disable-protocol rpcordma "$@"
}

verify_capture() {
	local source_filter
	source_filter="(ip.src == $(local_ip 0) || ipv6.src == $(local_ip6 0))"
	decode_capture -Y "$source_filter && iwarp_mpa" -O iwarp_mpa,iwarp_ddp_rdmap >"$SCRATCH/decoded"
	(($(grep -c 'Good CRC32' "$SCRATCH/decoded") > 2000))
	for opcode in 'Write' 'Read Request' 'Read Response' 'Send'; do
		grep -q "OpCode: $opcode " "$SCRATCH/decoded"
	done
	! grep -E -m 5 'Bad CRC32|Malformed' "$SCRATCH/decoded" || fail "tshark found fault"
}
check -t 60 "tshark decodes every operation, with good CRCs" verify_capture
