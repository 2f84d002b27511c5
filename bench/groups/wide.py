"""The wide sweep: every operation, QP type and port type, at sizes that no target covers."""

from typing import Iterator

from bench.candidates import make_perf_candidate
from bench.environments import Endpoints, make_veth_environment
from bench.model import BANDWIDTH, KIB, MIB, RATE, TIME, Baseline, Candidate, Row, Unit
from bench.perftest import DEPTH, make_perftest_candidate, make_shim_endpoints
from bench.process import LOCAL
from bench.transports import Workload, make_rdmanic_candidate
from bench.transports import make_tcp_library_baseline, make_ucx_shm_baseline

SIZES = (1, 61, 64, 257, KIB, 4 * KIB - 1, 4 * KIB + 1, 20_011, 64 * KIB, MIB + 3, 8 * MIB)
FEW_SIZES = (1, KIB, 20_011, 8 * MIB)
DATAGRAM_BYTES = KIB

# Each port type's SPEC at the client and at the listener.
PORT_SPECS = {
    "local": (LOCAL, LOCAL),
    "udp": ("udp=127.83.0.1", "udp=127.83.0.2"),
    "tcp": ("tcp=127.83.0.1", "tcp=127.83.0.2"),
}


def make_port_candidate(
    port_type: str, unit: Unit, arguments: str, label: str = "rdmanic"
) -> Candidate:
    return make_perf_candidate(unit, arguments, label, PORT_SPECS[port_type])


def make_peer_row(port_type: str, size: int, pattern: str) -> Row:
    """Fresh SENDs against UCX's shared memory, or against the libraries over TCP on a veth."""
    depth = max(4, min(512, MIB // size))
    burst = 1 if pattern == "pingpong" or size > 4 * KIB else 32
    workload = Workload(size, depth, burst, "fresh", pattern)
    is_local = port_type == "local"
    return Row(
        f"{port_type}/send/{'latency' if pattern == 'pingpong' else 'deep'}/{size}",
        workload.describe(),
        workload.unit,
        make_rdmanic_candidate(workload, port_type),
        [make_ucx_shm_baseline(workload) if is_local else make_tcp_library_baseline(workload)],
        environment=None if is_local else make_veth_environment(),
    )


def make_row(port_type: str, name: str, unit: Unit, size: int, change: str, base: str) -> Row:
    """The baseline is rdmanic with `base` and without `change`."""
    common = f"--size {size} --mode {'lat' if unit == TIME else 'bw'} {base}"
    baseline = Baseline([make_port_candidate(port_type, unit, common, f"rdmanic {base}")])
    candidate = make_port_candidate(port_type, unit, f"{common} {change}")
    mode = "latency" if unit == TIME else "deep"
    return Row(
        f"{port_type}/{name}/{mode}/{size}", f"{size} B, {change}", unit, candidate, [baseline]
    )


def get_stream_unit(size: int) -> Unit:
    return RATE if size < 4 * KIB else BANDWIDTH


def make_common_rows(port_type: str) -> Iterator[Row]:
    for size in SIZES if port_type == "local" else FEW_SIZES:
        for pattern in "stream", "pingpong":
            yield make_peer_row(port_type, size, pattern)
        for unit in get_stream_unit(size), TIME:
            yield make_row(port_type, "write", unit, size, "--op write", "--op send")
        yield make_row(port_type, "read", get_stream_unit(size), size, "--op read", "--op send")
    for size in FEW_SIZES:
        yield make_row(port_type, "read", TIME, size, "--op read", "--op send")
        yield make_row(
            port_type, "cold", get_stream_unit(size), size, "--working-set 256M", "--op write"
        )
        yield make_row(
            port_type, "unaligned", get_stream_unit(size), size, "--offset 3", "--op write"
        )
        yield make_row(port_type, "heap", get_stream_unit(size), size, "--mem heap", "--op write")
    yield make_row(
        port_type, "nvme", RATE, 4 * KIB, "--op nvme-read", "--op write --working-set 64M"
    )
    for change in "--inline", "--burst 1", "--depth 1", "--qps 64", "--qps 10000 --burst 1":
        name = change.replace("--", "").replace(" ", "")
        yield make_row(port_type, name, RATE, 64, change, "--op send")


def make_loss_row(port_type: str, loss: str) -> Row:
    arguments = "--op write --size 64k --mem heap"
    dev, peer_dev = (f"{spec},drop={loss}" for spec in PORT_SPECS[port_type])
    return Row(
        f"{port_type}/drop/{loss}",
        f"64 KiB WRITEs, {loss} of packets dropped",
        BANDWIDTH,
        make_perf_candidate(BANDWIDTH, arguments, specs=(dev, peer_dev)),
        [Baseline([make_port_candidate(port_type, BANDWIDTH, arguments, "no loss")])],
    )


def make_roce_rows(port_type: str) -> Iterator[Row]:
    for unit in RATE, TIME:
        for op in "fadd", "cswap":
            yield make_row(port_type, op, unit, 8, f"--op {op}", "--op read")
        for size in 64, DATAGRAM_BYTES:
            yield make_row(port_type, "ud", unit, size, "--qp ud", "--qp rc")
    for loss in "0.1%", "1%":
        yield make_loss_row(port_type, loss)
    for size in FEW_SIZES:
        yield make_row(port_type, "uc-send", get_stream_unit(size), size, "--qp uc", "--op send")
        yield make_row(port_type, "uc-write", get_stream_unit(size), size, "--qp uc", "--op write")


def make_shim_row(
    port_type: str, op: str, unit: Unit, size: int, options: str = "", perf_options: str = ""
) -> Row:
    """perftest with `options`, against rdmanic-perf with the equivalent `perf_options`."""
    dev, peer_dev = PORT_SPECS[port_type]
    address = peer_dev.partition("=")[2] if port_type == "tcp" else "127.0.0.1"
    test = f"ib_{'atomic' if op == 'fadd' else op}"
    perf_arguments = f"--op {op} --size {size} --mem heap {perf_options}"
    if unit == TIME:
        test, perf_arguments = f"{test}_lat {options}", f"{perf_arguments} --mode lat --signal 1"
    else:
        test = f"{test}_bw -N -t {DEPTH} -Q 1 {options}"
        perf_arguments = f"--depth {DEPTH} --burst 1 --signal 1 {perf_arguments}"
    test += " -R -x 0" * (port_type == "tcp")
    candidate = make_perftest_candidate(
        unit,
        test,
        size,
        "shim",
        make_shim_endpoints(dev, peer_dev, Endpoints(server_address=address)),
    )
    variant = options.replace(" ", "").lower()
    name = f"{port_type}/shim/{op}{variant}/{'latency' if unit == TIME else 'deep'}/{size}"
    baseline = Baseline([make_port_candidate(port_type, unit, perf_arguments, "burst API")])
    return Row(name, f"{size} B, {test}", unit, candidate, [baseline])


def make_shim_rows(port_type: str) -> Iterator[Row]:
    for op in "send", "write", "read":
        for size in FEW_SIZES:
            for unit in get_stream_unit(size), TIME:
                yield make_shim_row(port_type, op, unit, size)
    yield make_shim_row(port_type, "write", RATE, 64, "-I 64", "--inline")
    yield make_shim_row(port_type, "write", RATE, 64, "-q 64", "--qps 64")
    yield make_shim_row(port_type, "send", RATE, 64, "--use-srq")
    if port_type == "tcp":
        return
    for unit in RATE, TIME:
        yield make_shim_row(port_type, "fadd", unit, 8)
        yield make_shim_row(port_type, "write", unit, 61, "-c UC", "--qp uc")
    # perftest's streams of SENDs never end if one is lost, which UC and UD allow.
    yield make_shim_row(port_type, "send", TIME, 61, "-c UD", "--qp ud")


SWEEP = [
    *(row for port_type in PORT_SPECS for row in make_common_rows(port_type)),
    *(row for port_type in ("local", "udp") for row in make_roce_rows(port_type)),
    *(row for port_type in PORT_SPECS for row in make_shim_rows(port_type)),
]
