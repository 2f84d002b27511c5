"""The burst API on a DPDK port: memif, between two processes."""

import os
import re
import tempfile
import time
from pathlib import Path

from bench.candidates import make_perf_candidate, make_ring_baseline
from bench.model import BANDWIDTH, KIB, RATE, Baseline, Candidate, Failure, Row, Unit
from bench.process import CLIENT_CPU, SERVER_CPU, Command, run_in_background

SMALL_FRAME = 14 + 20 + 8 + 12 + 64 + 4
JUMBO_MTU = 4200
JUMBO_RING = ",bsize=4352,rsize=8"


def format_memif_vdev(role: str, options: str) -> str:
    return f"net_memif0,role={role},socket=rdmanic-bench{os.getpid()}{options}"


def make_memif_candidate(
    unit: Unit, arguments: str, mtu: int = 1500, options: str = ""
) -> Candidate:
    # Only memif's client supports zero copy, which is faster only for large frames.
    is_zero_copy = unit == BANDWIDTH
    client = (
        format_memif_vdev("client", options)
        + ",zero-copy=yes --single-file-segments" * is_zero_copy
    )
    server = format_memif_vdev("server", options)
    return make_perf_candidate(
        unit,
        f"{arguments} --eal '--vdev {client}' --peer-eal '--vdev {server}'",
        specs=(
            f"port=net_memif0,ip=10.0.0.1/24,mtu={mtu}",
            f"port=net_memif0,ip=10.0.0.2/24,mtu={mtu}",
        ),
    )


def make_testpmd_command(cpu: int, role: str, mode: str) -> Command:
    eal = f"--no-pci --no-huge --no-shconf --no-telemetry -m 512 --lcores (0,1)@{cpu}"
    forwarding = f"--total-num-mbufs 4096 --mbuf-size 4480 --auto-start --forward-mode {mode}"
    vdev = ["--vdev", format_memif_vdev(role, "")]
    return ["stdbuf", "-oL", "dpdk-testpmd", *eal.split(), *vdev, "--", *forwarding.split()]


def make_testpmd_candidate(frame: int, burst: int) -> Candidate:
    """Measures frames per second, from txonly to rxonly."""

    def measure(seconds: float) -> float:
        batch: Command = ["--burst", burst]
        sender = [
            *make_testpmd_command(CLIENT_CPU, "server", "txonly"),
            *batch,
            "--txpkts",
            frame,
        ]
        receiver = [
            *make_testpmd_command(SERVER_CPU, "client", "rxonly"),
            *batch,
            "--interactive",
        ]
        with tempfile.TemporaryDirectory() as directory:
            fifo_path = Path(directory, "stdin")
            os.mkfifo(fifo_path)
            with run_in_background([*sender, "--stats-period", 1000]) as sender_job:
                sender_job.wait_for_text("packet forwarding")
                with (
                    run_in_background(
                        ["sh", "-c", 'exec "$@" <"$0"', fifo_path, *receiver]
                    ) as receiver_job,
                    fifo_path.open("w") as commands,
                ):
                    receiver_job.wait_for_text("testpmd>")
                    for delay in 0.1, seconds:
                        time.sleep(delay)
                        print("show port stats 0", file=commands, flush=True)
                    receiver_job.wait_until(lambda: receiver_job.read_output().count("Tx-pps") == 2)
                    rates = re.findall(r"Rx-pps: +(\d+)", receiver_job.read_output())
        if not int(rates[-1]):
            raise Failure("testpmd received nothing")
        return float(rates[-1])

    return Candidate("testpmd, data unread", measure)


ROWS = [
    Row(
        "memif/rate",
        "64 B SENDs, static, depth 512, bursts of 32",
        RATE,
        make_memif_candidate(RATE, "--depth 512 --burst 32"),
        [Baseline([make_testpmd_candidate(SMALL_FRAME, 32)], 0.7)],
    ),
    Row(
        "memif/64k",
        f"64 KiB WRITEs, static, depth 64, bursts of 8, MTU {JUMBO_MTU}",
        BANDWIDTH,
        make_memif_candidate(
            BANDWIDTH, "--op write --size 64k --depth 64 --burst 8", JUMBO_MTU, JUMBO_RING
        ),
        [make_ring_baseline(BANDWIDTH, 64 * KIB, 0.9, crc=True)],
    ),
]
