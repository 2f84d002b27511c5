#!/bin/bash
# MPI jobs over the shim on udp=, with four ranks on two hosts, started as docs/cluster.md says.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/verbs-lib.sh"
enter_private_network
create_veth_pair
# One interface name on every host, as in a cluster.
for end in a b; do
	ip -n $end link set veth-$end down name eth0 up
	ip -n $end link set eth0 up
done
wait_until link_is_up eth0 a
cd "$SCRATCH" || exit
printf '%s\n' '127.0.0.1 localhost' '10.77.0.1 node1' '10.77.0.2 node2' >hosts
mount --bind hosts /etc/hosts

# Stands in for ssh. The IPC namespace keeps UCX from sharing memory between the hosts.
install /dev/stdin remote <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
[ "$host" = node1 ] && namespace=a || namespace=b
exec ip netns exec $namespace unshare --uts --ipc sh -c "hostname $host; $*"
END
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$SCRATCH
export OMPI_MCA_plm_rsh_agent=$SCRATCH/remote OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_plm_ssh_agent=$SCRATCH/remote PRTE_MCA_hwloc_default_binding_policy=none
export HYDRA_LAUNCHER_EXEC=$SCRATCH/remote OMPI_CC=${CC:-cc} MPICH_CC=${CC:-cc}
export RDMANIC_COUNTERS=$SCRATCH/client.counters

manual=$RDMANIC_SOURCE/docs/cluster.md

# run_job PREFIX COMMAND [RANK_COUNT]: builds the job with the MPI in PREFIX, and runs COMMAND on the first host.
run_job() {
	local rank rank_count=${3-4}
	"$1/bin/mpicc" -O1 -o job "$RDMANIC_SOURCE/test/interop/mpi.c" -Wl,-rpath,"$1/lib"
	: >"$RDMANIC_COUNTERS"
	PATH=$1/bin:$PATH ./remote node1 "$2" >client.log 2>&1
	for ((rank = 0; rank < rank_count; rank++)); do
		client_log_matches "^rank $rank of $rank_count: 0 wrong"
	done
	if client_log_matches 'WARN|ERROR'; then
		fail "the job printed a warning"
	fi
	# At the largest size, the alltoall takes 1 MiB from each rank to each in the other half, and the
	# allreduce and the puts at least 1 MiB to each half. Both ends count each byte.
	assert_shim_bytes $((2 * (rank_count * rank_count / 2 + 2 + 2) << 20))
}
check -t 90 "Debian's Open MPI 4" run_job /usr "$(grep '^mpirun ' "$manual")"
check -t 90 "conda-forge's Open MPI 5" run_job "$PEERS/openmpi" "$(grep '^mpirun ' "$manual")"
check -t 90 "conda-forge's MPICH 5 over UCX" run_job "$PEERS/mpich" "$(grep '^mpiexec ' "$manual")"
check -t 90 "conda-forge's MPICH 5 over libfabric" run_job "$PEERS/mpich" "$(grep '^MPIR_' "$manual")"

# run_on_one_host PREFIX ROW LAUNCHER: with the variables in that row of the page's table.
run_on_one_host() {
	run_job "$1" "$(grep "^| $2 | " "$manual" | cut -d '`' -f 2) $3 -n 2 rdmanic run ./job" 2
}
check -t 90 "Open MPI 5 on local" run_on_one_host "$PEERS/openmpi" 'Open MPI' 'mpirun --oversubscribe'
for module in UCX libfabric; do
	check -t 90 "MPICH 5 over $module on local" run_on_one_host "$PEERS/mpich" "MPICH over $module" mpiexec
done

check "a variable that the user has set keeps its value" assert_output '^strong$' \
	env UCX_FENCE_MODE=strong rdmanic run printenv UCX_FENCE_MODE
check "UCX_TLS is not set against the user's UCX_NET_DEVICES" assert_output '^unset$' \
	env UCX_NET_DEVICES=eth0 rdmanic run sh -c "echo \${UCX_TLS-unset}"

verify_documented_defaults() {
	local setting
	for setting in $(env -i "$(command -v rdmanic)" run /usr/bin/env | grep -E '^(UCX|FI|OMPI)_'); do
		grep -qF "| \`$setting\` |" "$manual" || fail "the page lacks $setting"
	done
	[[ -n $setting ]]
}
check "the page lists every default" verify_documented_defaults
