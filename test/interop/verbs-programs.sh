#!/bin/bash
# Debian's other verbs programs through the shim on `local`.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network

# libfabric and UCX pass over loopback, so the host gets an address of its own.
HOST_ADDRESS=10.77.0.1
ip link add host0 type veth peer host1
ip address add $HOST_ADDRESS/24 dev host0
ip link set host0 up
ip link set host1 up
wait_until link_is_up host0

verify_devinfo() {
	run_client_side ibv_devinfo -v >"$SCRATCH/client.log"
	client_log_matches 'hca_id:.*rdmanic0'
	client_log_matches 'state:.*PORT_ACTIVE'
	client_log_matches 'GID\[ *1\]:.*::ffff:127.0.0.1, RoCE v2'
}
check "ibv_devinfo -v" verify_devinfo

verify_rping_at() {
	SERVER_ADDRESS=$1 verify_rping "${@:2}"
}
check "rping -V" verify_rping
check "rping -V with the program's own QP" verify_rping -q
check "rping -V over IPv6" verify_rping_at ::1
check "rping -V to the host's own address" verify_rping_at $HOST_ADDRESS

run_cm_example() {
	start_server "$@" -c 4 -C 10 -S 1000
	run_client run_client_side "$@" -c 4 -C 10 -S 1000 -s $SERVER_ADDRESS
	assert_shim_bytes $((2 * 4 * 10 * 1000))
}
check "ucmatose" run_cm_example ucmatose
check "ucmatose, migrating its ids" run_cm_example ucmatose -m
check "udaddy" run_cm_example udaddy

run_mckey() {
	start_server_job run_server_side stdbuf -oL mckey -m 239.1.2.3 -b $SERVER_ADDRESS -C 10 -S 1000
	wait_until server_log_matches 'joined dgid'
	run_client run_client_side mckey -m 239.1.2.3 -b $SERVER_ADDRESS -C 10 -S 1000 -s
	assert_shim_bytes $((10 * 1000))
}
check "mckey" run_mckey

run_rdma_client() {
	start_server rdma_server
	run_client run_client_side rdma_client -s $SERVER_ADDRESS
	client_log_matches 'end 0'
	assert_shim_bytes 32
}
check "rdma_server and rdma_client" run_rdma_client

run_qperf_with_cm() {
	TCP_PORT=19765 start_server qperf
	run_client run_client_side qperf -cm1 -t 1 $SERVER_ADDRESS rc_bw rc_lat rc_rdma_read_bw \
		rc_rdma_write_lat ver_rc_fetch_add quit
	(($(grep -Ec ' = +[1-9]' "$SCRATCH/client.log") == 5))
	(($(get_counter server rx_bytes) > 1000000))
}
check "qperf -cm1" run_qperf_with_cm

# A forked job ends in _exit() and so leaves no counters: the server's is a thread. fio allows no
# RNR retries, so the server posts a receive for every block.
run_fio_engine() {
	local job=(fio --name=rdma --ioengine=rdma --port=8998 --bs=64k --size=16m)
	start_server "${job[@]}" --rw=read --iodepth=256 --thread
	run_client run_client_side "${job[@]}" --rw=write --iodepth=4 --hostname=$SERVER_ADDRESS --verb="$1"
	client_log_matches 'io=16.0MiB'
	assert_shim_bytes $((16 << 20))
}
for verb in write read send; do
	check "fio's rdma engine, $verb" run_fio_engine $verb
done

run_fi_pingpong() {
	TCP_PORT=47592 SERVER_ADDRESS=$HOST_ADDRESS run_pair $((2 * 100 * 1000)) \
		fi_pingpong -c -I 100 -S 1000 "$@"
}
check "fi_pingpong, connected" run_fi_pingpong -p verbs -e msg
check "fi_pingpong, reliable datagrams" run_fi_pingpong -p 'verbs;ofi_rxm' -e rdm
check "fi_pingpong, datagrams" run_fi_pingpong -p verbs -e dgram
# Its monitor and ours both ask the kernel for the buffers' mappings.
FI_MR_CACHE_MONITOR=userfaultfd check "fi_pingpong, with libfabric's userfaultfd monitor" \
	run_fi_pingpong -p verbs -e msg

run_ucx_perftest() {
	local program=(ucx_perftest)
	[[ $(ucx_perftest -h 2>&1) != *'an MPI application'* ]] || program+=(-P 0)
	TCP_PORT=13337 start_server "${program[@]}" "$@"
	run_client run_client_side "${program[@]}" $SERVER_ADDRESS -n 1000 -w 10 -s 1000 "$@"
	client_log_matches '^Final: +1000 '
	assert_shim_bytes $((1000 * 1000))
}
for test in am_lat am_bw put_bw get; do
	check "ucx_perftest $test on rc_verbs" run_ucx_perftest -x rc_verbs -d rdmanic0:1 -D zcopy -t $test
done
for test in am_lat am_bw; do
	check "ucx_perftest $test on ud_verbs" run_ucx_perftest -x ud_verbs -d rdmanic0:1 -D bcopy -t $test
done
for transport in rc_v ud_v; do
	UCX_TLS=$transport check "ucx_perftest tag_bw on $transport" run_ucx_perftest -t tag_bw
done
