"""Between hosts: two namespaces, joined by a veth or by the relay."""

from dataclasses import replace
from typing import Optional

from bench.candidates import make_perf_candidate
from bench.environments import (
    LOSSLESS_CONGESTION_CONTROL,
    LOSSY_CONGESTION_CONTROL,
    TWO_HOSTS,
    make_relay_environment,
    make_veth_environment,
)
from bench.model import KIB, MIB, RATE, Row
from bench.mpi import make_mpi_row
from bench.transports import (
    Workload,
    format_size,
    make_plain_tcp_baseline,
    make_rdmanic_candidate,
    make_tcp_library_baseline,
)

VETH = make_veth_environment()
SEGMENTED_VETH = make_veth_environment(is_segmented=True)

SMALL = Workload(64, depth=512, burst=32)
PAGES = Workload(4 * KIB, depth=512, burst=32, data="cold")
MEDIUM = Workload(64 * KIB, depth=16, data="fresh")
LARGE = Workload(MIB, depth=4, data="cold")


def make_veth_row(
    name: str, workload: Workload, target: Optional[float], headline: Optional[str] = None
) -> Row:
    """`name` begins with the port type. Plain TCP, which has no framing, shows the limit."""
    baselines = [make_tcp_library_baseline(workload, target), make_plain_tcp_baseline(workload)]
    candidate = make_rdmanic_candidate(workload, name.partition("/")[0])
    work = workload.describe()
    return Row(name, work, workload.unit, candidate, baselines, environment=VETH, headline=headline)


def make_nvme_row(name: str, size: int, depth: int, headline: Optional[str] = None) -> Row:
    arguments = f"--op nvme-read --size {size} --depth {depth} --data fresh --mem heap"
    specs = TWO_HOSTS.format_specs("udp")
    workload = Workload(size, depth, burst=max(1, depth // 2), data="fresh", pattern="read")
    return Row(
        name,
        f"NVMe random reads of {format_size(size)} from 64 MiB, depth {depth}, data read",
        RATE,
        make_perf_candidate(RATE, arguments, specs=specs, hosts=TWO_HOSTS),
        [make_plain_tcp_baseline(workload)],
        environment=VETH,
        headline=headline,
    )


def force_segmentation(row: Row, headline: Optional[str] = None) -> Row:
    """Keeps only the baseline of plain TCP. The targets apply to the plain veth."""
    port_type, _, rest = row.name.partition("/")
    return replace(
        row,
        name=f"{port_type}/segmented/{rest}",
        work=f"`{row.name}` with segmentation forced",
        baselines=row.baselines[-1:],
        environment=SEGMENTED_VETH,
        headline=headline,
    )


def make_relay_row(
    name: str, rtt_ms: int, impairment: str = "", options: str = "", headline: Optional[str] = None
) -> Row:
    """The depth covers 800 MB/s at 20 ms, and the warm-up covers slow start."""
    is_long = rtt_ms > 1
    congestion_control = LOSSLESS_CONGESTION_CONTROL if is_long else LOSSY_CONGESTION_CONTROL
    workload = Workload(64 * KIB, 256, data="fresh", warm_up_seconds=0.5 if is_long else 0.1)
    options = f"--delay-us {rtt_ms * 500} {options}"
    return Row(
        f"relay/{name}",
        f"`udp=`, {rtt_ms} ms RTT{impairment}: {workload.describe()}",
        workload.unit,
        make_rdmanic_candidate(workload, "udp"),
        [make_plain_tcp_baseline(workload, 1, congestion_control)],
        environment=make_relay_environment(options, congestion_control),
        headline=headline,
        duration_factor=3 if is_long else 2,
    )


RATE_ROW = make_veth_row("udp/rate", SMALL, 12, "64 B messages on `udp=`, in bursts of 32")
MEDIUM_ROW = make_veth_row("udp/64k", MEDIUM, 1.3, "64 KiB messages on `udp=`, written and read")
LARGE_ROW = make_veth_row("udp/1M", LARGE, 1)
TCP_ROW = make_veth_row("tcp/1M", LARGE, 1.2)
NVME_ROW = make_nvme_row("udp/nvme/depth32", 4 * KIB, 32, "NVMe 4 KiB reads on `udp=`, depth 32")

ROWS = [
    RATE_ROW,
    make_veth_row("udp/latency", Workload(64, pattern="pingpong"), 1.1, "64 B latency on `udp=`"),
    make_veth_row("udp/4k", PAGES, 5),
    MEDIUM_ROW,
    LARGE_ROW,
    TCP_ROW,
    make_nvme_row("udp/nvme/depth1", 4 * KIB, 1),
    NVME_ROW,
    make_nvme_row("udp/nvme/128k", 128 * KIB, 32),
    make_mpi_row("udp/mpi/pingpong/8", "pingpong", 8, 1),
    make_mpi_row("udp/mpi/pingpong/64k", "pingpong", 64 * KIB, 1),
    make_mpi_row("udp/mpi/pingpong/1M", "pingpong", MIB, 1),
    make_mpi_row("udp/mpi/allreduce/64k", "allreduce", 64 * KIB, 1),
    make_mpi_row("udp/mpi/allreduce/1M", "allreduce", MIB, 1, "MPI allreduce on `udp=`, 1 MiB"),
    force_segmentation(RATE_ROW),
    force_segmentation(MEDIUM_ROW, "64 KiB messages on `udp=`, segmented in software"),
    force_segmentation(LARGE_ROW),
    force_segmentation(TCP_ROW),
    force_segmentation(NVME_ROW),
    make_relay_row("20ms", 20, headline="Bulk on `udp=`, 20 ms round trip"),
    make_relay_row("1ms", 1),
    make_relay_row("loss/1", 1, ", 1% loss", "--loss 1%", "Bulk on `udp=`, 1 ms and 1% loss"),
    make_relay_row("loss/5", 1, ", 5% loss", "--loss 5%"),
    make_relay_row("reorder", 1, ", 1% of packets 100 us late", "--reorder 1%"),
]
