"""Rows that run bench/mpi_time.c on the shim and on MPI's own transports."""

from typing import Optional

from bench.candidates import get_measurement, parse_last_json
from bench.environments import ONE_HOST, TWO_HOSTS, Endpoints, make_veth_environment
from bench.model import TIME, Baseline, Candidate, Row
from bench.perftest import make_shim_endpoints
from bench.process import BUILD, CLIENT_CPU, LOCAL, PEERS, SERVER_CPU, Command
from bench.process import describe_peer, run_command
from bench.transports import format_size

OPEN_MPI = describe_peer("Open MPI", "openmpi")
MPICH = describe_peer("MPICH", "mpich", "mpich")
SUBNET = "10.77.0.0/24"

# The launcher runs in the client's namespace, and the other rank reaches it across the veth.
OPEN_MPI_TWO_HOSTS = (
    f"PMIX_MCA_ptl_base_if_include={SUBNET} PRTE_MCA_prte_pmix_remote_connections=1"
)
# As in docs/cluster.md, without shared memory.
OPEN_MPI_SHIM = (
    "OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any OMPI_MCA_btl=self "
    "UCX_TLS=rc_v,ud_v,self"
)
OPEN_MPI_TCP = f"OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include={SUBNET}"
OPEN_MPI_SHM = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=sm,self"
MPICH_SHM = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp"
MPICH_TCP = f"{MPICH_SHM} MPIR_CVAR_NOLOCAL=1"


def _make_candidate(
    label: str, implementation: str, variables: str, hosts: Endpoints, operation: str, size: int
) -> Candidate:
    """Every run verifies its data."""
    launcher: Command = [PEERS / implementation / "bin/mpiexec"]
    if implementation == "openmpi":
        launcher = [*launcher, "--allow-run-as-root", "--bind-to", "none"]
        # Its shared-memory collectives would bypass the transport that is measured.
        variables += " OMPI_MCA_coll=self,basic,libnbc,tuned"
        if hosts.server_address == TWO_HOSTS.server_address:
            launcher = [*TWO_HOSTS.client, *launcher]
            variables += f" {OPEN_MPI_TWO_HOSTS}"

    def measure(seconds: float) -> float:
        program: Command = [BUILD / f"bench/mpi_time-{implementation}", operation, size, seconds]
        client: Command = ["-n", 1, "taskset", "-c", CLIENT_CPU, *hosts.client, *program]
        server: Command = ["-n", 1, "taskset", "-c", SERVER_CPU, *hosts.server, *program]
        output = run_command(["env", *variables.split(), *launcher, *client, ":", *server])
        return get_measurement(parse_last_json(output), TIME)

    return Candidate(label, measure, verify=lambda: None)


def make_mpi_row(
    name: str, operation: str, size: int, target: float, headline: Optional[str] = None
) -> Row:
    """`name` begins with the port type: `local`, or `udp` for a veth."""
    if name.startswith("local/"):
        hosts, specs, environment, transport = ONE_HOST, (LOCAL, LOCAL), None, "shared memory"
        peers = [(OPEN_MPI, "openmpi", OPEN_MPI_SHM), (MPICH, "mpich", MPICH_SHM)]
    else:
        hosts, specs, transport = TWO_HOSTS, TWO_HOSTS.format_specs("udp"), "TCP"
        environment = make_veth_environment()
        peers = [(OPEN_MPI, "openmpi", OPEN_MPI_TCP), (MPICH, "mpich", MPICH_TCP)]
    shim = make_shim_endpoints(*specs, hosts)
    variants = [
        _make_candidate(f"{label}, {transport}", implementation, variables, hosts, operation, size)
        for label, implementation, variables in peers
    ]
    return Row(
        name,
        f"MPI {operation} of {format_size(size)}, static, Open MPI over UCX on the shim",
        TIME,
        _make_candidate("rdmanic", "openmpi", OPEN_MPI_SHIM, shim, operation, size),
        [Baseline(variants, target)],
        environment=environment,
        headline=headline,
    )
