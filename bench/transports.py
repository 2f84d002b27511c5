"""Candidates for bench/workload, which runs one workload on rdmanic, UCX, libfabric and TCP."""

import tempfile
from dataclasses import dataclass
from typing import Any, Optional, Sequence

from bench.candidates import VERIFY_SECONDS, get_measurement, parse_last_json
from bench.environments import LOSSLESS_CONGESTION_CONTROL, ONE_HOST, TWO_HOSTS, Endpoints
from bench.model import BANDWIDTH, KIB, MIB, RATE, TIME, Baseline, Candidate, Failure, Unit
from bench.process import BUILD, CLIENT_CPU, LOCAL, SERVER_CPU, Command
from bench.process import describe_peer, run_command, run_in_background

UCX = describe_peer("UCX", "ucx")
LIBFABRIC = describe_peer("libfabric", "libfabric1")


def format_size(size: int) -> str:
    scale, name = next(
        step for step in [(MIB, "MiB"), (KIB, "KiB"), (1, "B")] if size % step[0] == 0
    )
    return f"{size // scale} {name}"


@dataclass(frozen=True)
class Workload:
    """The options of bench/workload/driver.c, which every transport of a row gets."""

    size: int
    depth: int = 128
    burst: int = 1  # 1 also transmits after each post
    data: str = "static"
    pattern: str = "stream"
    warm_up_seconds: float = 0.03

    @property
    def unit(self) -> Unit:
        if self.pattern == "pingpong":
            return TIME
        return RATE if self.size < 4 * KIB or self.pattern == "read" else BANDWIDTH

    def describe(self) -> str:
        text = f"{format_size(self.size)} SENDs, {self.data}"
        if self.pattern == "pingpong":
            return f"{text}, latency"
        batching = "each flushed" if self.burst == 1 else f"bursts of {self.burst}"
        return f"{text}, depth {self.depth}, {batching}"

    def format_arguments(self) -> list[str]:
        text = f"--pattern {self.pattern} --data {self.data} --size {self.size}"
        text += f" --depth {self.depth} --burst {self.burst}" + " --flush" * (self.burst == 1)
        return text.split()


def _make_candidate(
    label: str,
    transport: str,
    workload: Workload,
    hosts: Endpoints,
    variables: str = "",
    options: str = "",
    specs: Sequence[str] = (),
) -> Candidate:
    def run_once(*arguments: str | float) -> Any:
        def make_command(is_server: bool) -> Command:
            return [
                *(hosts.server if is_server else hosts.client),
                *("env", *variables.split()),
                *("taskset", "-c", SERVER_CPU if is_server else CLIENT_CPU),
                BUILD / f"bench/workload-{transport}",
                *("--control", control.name, "--server", hosts.server_address),
                *("--local", hosts.server_address if is_server else hosts.client_address),
                *(["--dev", specs[is_server]] if specs else []),
                *["--listen"] * is_server,
                *workload.format_arguments(),
                *options.split(),
                *arguments,
            ]

        with (
            tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="bench-control.") as control,
            run_in_background(make_command(True)) as server,
        ):
            try:
                output = run_command(make_command(False))
            except Failure as failure:
                raise Failure(f"{failure}\nThe server printed:\n{server.read_output()}") from None
            server.finish()
        return parse_last_json(output)

    def measure(seconds: float) -> float:
        result = run_once("--seconds", seconds, "--warm-up", workload.warm_up_seconds)
        return get_measurement(result, workload.unit)

    return Candidate(
        label,
        measure,
        lambda: run_once("--verify", "--seconds", VERIFY_SECONDS, "--warm-up", 0.001),
    )


def make_rdmanic_candidate(workload: Workload, port_type: str, options: str = "") -> Candidate:
    """Runs on ONE_HOST for `local`, and otherwise between TWO_HOSTS."""
    is_local = port_type == "local"
    hosts = ONE_HOST if is_local else TWO_HOSTS
    specs = (LOCAL, LOCAL) if is_local else hosts.format_specs(port_type)
    return _make_candidate("rdmanic", "rdmanic", workload, hosts, options=options, specs=specs)


def make_ucx_shm_baseline(
    workload: Workload, target: Optional[float] = None, separate_l3_target: Optional[float] = None
) -> Baseline:
    def make_variant(name: str, variables: str = "", options: str = "") -> Candidate:
        variables = f"UCX_TLS=posix,cma,self {variables}"
        return _make_candidate(f"{UCX}, {name}", "ucx", workload, ONE_HOST, variables, options)

    if workload.size <= 4 * KIB:
        variants = [make_variant("tags"), make_variant("active messages", "", "--active-messages")]
    else:
        variants = [
            make_variant("defaults"),
            make_variant("eager", "UCX_RNDV_THRESH=inf"),
            make_variant("eager, 32 KiB segments", "UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE=32k"),
        ]
    return Baseline(variants, target, separate_l3_target)


def make_tcp_library_baseline(workload: Workload, target: Optional[float] = None) -> Baseline:
    """The best of libfabric and UCX over TCP, between TWO_HOSTS."""

    def make_variant(label: str, transport: str, variables: str = "") -> Candidate:
        return _make_candidate(label, transport, workload, TWO_HOSTS, variables)

    variants = [make_variant(f"{LIBFABRIC} tcp", "fabric")]
    if workload.burst > 1:
        # Both make a system call for each message, so only Nagle's algorithm joins a burst.
        variants += [
            make_variant(f"{LIBFABRIC} tcp, Nagle", "fabric", "FI_TCP_NODELAY=0"),
            make_variant(f"{UCX} tcp, Nagle", "ucx", "UCX_TLS=tcp UCX_TCP_NODELAY=n"),
        ]
    else:
        eager = "UCX_RNDV_THRESH=inf UCX_TCP_TX_SEG_SIZE=128k UCX_TCP_RX_SEG_SIZE=128k"
        variants.append(make_variant(f"{UCX} tcp", "ucx", f"UCX_TLS=tcp {eager}"))
    return Baseline(variants, target)


def make_plain_tcp_baseline(
    workload: Workload,
    target: Optional[float] = None,
    congestion_control: str = LOSSLESS_CONGESTION_CONTROL,
) -> Baseline:
    """Between TWO_HOSTS, whose environment must select `congestion_control`."""
    label = f"plain TCP, {congestion_control}"
    return Baseline([_make_candidate(label, "tcp", workload, TWO_HOSTS)], target)
