"""One host: the burst API and the shim on `local`."""

from dataclasses import replace
from typing import Optional

from bench.candidates import make_ring_baseline, measure_cache_line_latency
from bench.model import KIB, MIB, RATE, Baseline, Candidate, Row
from bench.mpi import make_mpi_row
from bench.perftest import DEPTH, make_perftest_candidate, make_shim_endpoints
from bench.process import LOCAL
from bench.transports import Workload, make_rdmanic_candidate, make_ucx_shm_baseline

BATCHED = Workload(64, depth=512, burst=32)
SINGLE = Workload(64, depth=DEPTH)
PINGPONG = Workload(64, pattern="pingpong")
MEDIUM = Workload(64 * KIB, depth=16, data="fresh")
LARGE = Workload(MIB, depth=4, data="cold")


def make_local_row(
    name: str,
    workload: Workload,
    target: float,
    headline: Optional[str] = None,
    separate_l3_target: Optional[float] = None,
    limit: Optional[Baseline] = None,
) -> Row:
    ucx = make_ucx_shm_baseline(workload, target, separate_l3_target)
    return Row(
        f"local/{name}",
        workload.describe(),
        workload.unit,
        make_rdmanic_candidate(workload, "local"),
        [ucx, limit] if limit else [ucx],
        headline=headline,
    )


def make_perftest_row(
    name: str, test: str, workload: Workload, target: float, headline: Optional[str] = None
) -> Row:
    """perftest has its own loop, so `test` must be equivalent to `workload`."""
    endpoints = make_shim_endpoints(LOCAL, LOCAL)
    return Row(
        f"local/shim/{name}",
        f"`{test} -s {workload.size}` on the shim, static, posted singly",
        workload.unit,
        make_perftest_candidate(workload.unit, test, workload.size, "rdmanic", endpoints),
        [make_ucx_shm_baseline(workload, target)],
        headline=headline,
    )


ROWS = [
    make_local_row(
        "rate",
        BATCHED,
        3,
        "64 B messages between processes, in bursts of 32",
        limit=make_ring_baseline(RATE, 64),
    ),
    make_local_row("flushed", SINGLE, 1.2, "64 B messages between processes, one at a time"),
    make_local_row(
        "latency",
        PINGPONG,
        1,
        "64 B latency between processes",
        limit=Baseline([Candidate("one cache line", measure_cache_line_latency)]),
    ),
    make_local_row("64k", MEDIUM, 1.3, "64 KiB messages between processes, written and read"),
    make_local_row("1M", LARGE, 1.2, separate_l3_target=2),
    Row(
        "local/library",
        f"{LARGE.describe()}, from `rdmanic_mem_alloc()`",
        LARGE.unit,
        # The receiver's first access to each page of the sender's causes a page fault.
        make_rdmanic_candidate(replace(LARGE, warm_up_seconds=0.1), "local", "--library-memory"),
        [make_ucx_shm_baseline(LARGE)],
    ),
    make_perftest_row("rate", f"ib_send_bw -N -t {DEPTH} -Q 32", SINGLE, 1.2),
    make_perftest_row("latency", "ib_send_lat", PINGPONG, 0.8),
    make_mpi_row(
        "local/mpi/pingpong/8", "pingpong", 8, 0.8, "MPI ping-pong between processes, 8 B"
    ),
    make_mpi_row("local/mpi/pingpong/64k", "pingpong", 64 * KIB, 0.8),
]
