#!/bin/bash
# RDMA through VFIO on every model, against Linux's rxe.
source "$(dirname "$0")/nic-lib.sh"

e1000e=3 split=4 packed=5

# verify_rping_client SPEC ADDRESS
verify_rping_client() {
	start_server_job rping -s -a "$2" -p 7174 -C 3 -S 10000 -V -v
	wait_until is_cm_listening 7174
	run_client rping_example -c -a "$2" -C 3 -S 10000 --dev "$1"
	client_log_matches '3 pings verified'
	server_log_matches rdma-ping-2
}

verify_rping_server() {
	start_server_job rping_example -s --dev "$(local_spec "$1"),mtu=9000"
	wait_until server_log_matches listening
	wait_until ping -c 1 -W 2 "$(local_ip "$1")"
	assert_output ' 0% packet loss' ping -c 3 -i 0.01 -w 10 -s 8972 -M 'do' "$(local_ip "$1")"
	run_client rping -c -a "$(local_ip "$1")" -p 7174 -C 3 -S 10000 -V -v
	client_log_matches rdma-ping-2
	server_log_matches '3 pings echoed'
}

# run_perftest_side rdmanic|rxe PAIR PROGRAM [SERVER]
run_perftest_side() {
	local program=("$3" -x 1 -F -n 50 -s 5000 "${@:4}")
	if [[ $1 == rdmanic ]]; then
		rdmanic run --dev "$(local_spec "$2"),mtu=9000" -- "${program[@]}"
	else
		"${program[@]}" -d "rxe$2"
	fi
}

# run_perftest CLIENT SERVER PAIR PROGRAM: they meet over loopback, and then use the NIC pair.
run_perftest() {
	start_server_job run_perftest_side "$2" "$3" "$4"
	wait_until is_listening 18515
	run_client run_perftest_side "$1" "$3" "$4" 127.0.0.1
	client_log_matches '^ 5000 +50 '
}

run_guest_checks() {
	local pair program
	for pair in "${!models[@]}"; do
		bind_vfio "$(local_pci "$pair")"
		start_rxe "$pair" 9000
		check "${models[pair]}: rping client" \
			verify_rping_client "$(local_spec "$pair")" "$(remote_ip "$pair")"
		check "${models[pair]}: ping and rping server, with jumbo frames" verify_rping_server "$pair"
	done
	check "rping over IPv6" \
		verify_rping_client "pci=$(local_pci $e1000e),ip=$(local_ip6 $e1000e)/64" "$(remote_ip6 $e1000e)"
	for pair in $split $packed; do
		for program in ib_write_bw ib_read_bw ib_send_bw; do
			check "${models[pair]}: $program to rxe" run_perftest rdmanic rxe "$pair" $program
			check "${models[pair]}: $program from rxe" run_perftest rxe rdmanic "$pair" $program
		done
	done
}

in_guest "${captured_pairs[@]}" -- run_guest_checks
check_captures
check "every NIC sent RoCE in jumbo frames" assert_every_nic_sent 'infiniband && frame.len > 4096'
