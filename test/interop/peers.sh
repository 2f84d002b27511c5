#!/bin/bash
# conda-forge's rdma-core, UCX and libfabric through the shim, between two hosts on udp=.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
create_veth_pair

prefix=$PEERS/openmpi
PATH=$prefix/bin:$PATH
SERVER_ADDRESS=10.77.0.1

# run_on_host a|b NAME PROGRAM...: in an IPC namespace of its own, so UCX cannot use shared memory.
run_on_host() {
	ip netns exec "$1" unshare --ipc rdmanic run --dev "udp=veth-$1" --verbose \
		--counters "$SCRATCH/$2.counters" -- "${@:3}"
}

run_server_side() {
	run_on_host a server "$@"
}

run_client_side() {
	run_on_host b client "$@"
}

server_is_ready() {
	server_log_matches '^rdmanic: listening on port' || is_listening "$TCP_PORT" a
}

check "the programs are those of rdma-core 65" assert_output IBVERBS_1.17 \
	readelf --version-info "$(command -v ibv_rc_pingpong)"
check "ibv_devinfo" assert_output 'effective_speed:.*10(\.0)? Gbps' run_server_side ibv_devinfo -v
for type in rc ud; do
	check "ibv_${type}_pingpong" run_pingpong $type -g 1
done
check "rping" verify_rping
check "a listener on a loopback address does not listen on the network" assert_exit_status 255 \
	'rdma_listen: the id is bound to a loopback address' run_server_side rping -s -a 127.0.0.1

"${CC:-cc}" -o "$SCRATCH/new_calls" "$RDMANIC_SOURCE/test/interop/new_calls.c" -I"$prefix/include" \
	-L"$prefix/lib" -Wl,--disable-new-dtags,-rpath,"$prefix/lib" -libverbs -lrdmacm
run_new_calls() {
	rdmanic run --verbose -- "$SCRATCH/new_calls" "$1"
}
check "buffers, DMA handles and ibv_reg_mr_ex()" assert_output '^passed$' run_new_calls buffers
check "completion counters" assert_output '^passed$' run_new_calls counters
check "rdma_resolve_addrinfo() and rdma_write_cm_event()" assert_output '^passed$' run_new_calls cm
check "the port's speed" assert_output '^rdma-read at 10000 Mb/s$' run_server_side "$SCRATCH/new_calls" speed

# run_ucx_perftest TEST: mpi.sh checks the data that UCX transfers.
run_ucx_perftest() {
	TCP_PORT=13337 start_server ucx_perftest
	run_client run_client_side ucx_perftest $SERVER_ADDRESS -n 20 -w 1 -s 100000 -t "$1"
	client_log_matches '^Final: +20 '
	assert_shim_bytes $((20 * 100000))
}
check "UCX's tagged messages" run_ucx_perftest tag_bw
check "UCX's puts with a fence" run_ucx_perftest ucp_put_bw

# conda-forge has no fi_pingpong, so Debian's runs on its library.
mkdir "$SCRATCH/libfabric"
ln -s "$prefix"/lib/lib{{fabric,efa,atomic}.so.1,nl{,-route}-3.so.200} "$SCRATCH/libfabric"
check "fi_pingpong has libfabric 2.6" assert_output '^libfabric: 2\.6' \
	env LD_LIBRARY_PATH="$SCRATCH/libfabric" rdmanic run fi_info --version
run_fi_pingpong() {
	LD_LIBRARY_PATH=$SCRATCH/libfabric TCP_PORT=47592 run_pair $((2 * 20 * 100000)) \
		fi_pingpong -c -I 20 -S 100000 "$@"
}
check "libfabric's connected endpoints" run_fi_pingpong -e msg
check "libfabric's reliable datagrams" run_fi_pingpong -e rdm
