"""Many QPs, threads and processes; the control path; and the cost of an idle process."""

import os
import signal
import time
from pathlib import Path
from typing import Optional

from bench.candidates import make_control_candidate, make_perf_candidate
from bench.environments import make_private_environment
from bench.model import CORE_SHARE, KIB, MEMORY, MIB, RATE, TIME, Baseline, Candidate, Row
from bench.perftest import make_shim_prefix
from bench.process import BUILD, LOCAL, Command, find_free_port, run_command, run_in_background
from bench.transports import format_size

IDLE_SECONDS = 2
# A send queue and a receive queue of one entry each.
MIN_RING_BYTES = 64 + 32
SINGLE_SENDS = "--depth 512 --burst 1 --signal 1"


def read_cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure_idle_cpu(_: float) -> float:
    """Returns the CPU percentage of a process that waits for a CQ event from a stopped peer."""
    port = find_free_port()
    command: Command = [
        *make_shim_prefix(LOCAL),
        "ibv_rc_pingpong",
        "-e",
        "-n",
        10**9,
        "-p",
        port,
    ]
    with run_in_background(command) as server:
        server.wait_for_port(port)
        with run_in_background(["stdbuf", "-oL", *command, "127.0.0.1"]) as client:
            client.wait_for_text("remote address")
            time.sleep(0.1)
            os.kill(client.process.pid, signal.SIGSTOP)
            time.sleep(0.1)
            before = read_cpu_seconds(server.process.pid)
            time.sleep(IDLE_SECONDS)
            if server.process.poll() is not None:
                raise server.make_failure("did not stay connected")
            used = read_cpu_seconds(server.process.pid) - before
            os.kill(client.process.pid, signal.SIGCONT)
    return 100 * used / IDLE_SECONDS


def make_threads_row(name: str, specs: str, headline: Optional[str] = None) -> Row:
    """`specs` has the device of each end. bench/verbs_threads.c verifies every message."""

    def make_variant(label: str, mode: str) -> Candidate:
        command: Command = [*make_shim_prefix(specs), BUILD / "bench/verbs_threads", mode, 2]
        return Candidate(
            label,
            lambda seconds: 1e6 * float(run_command([*command, seconds]).split()[-1]),
            verify=lambda: None,
        )

    return Row(
        f"threads/{name}",
        "64 B SENDs, fresh, posted singly on the shim by two threads with a connection each",
        RATE,
        make_variant("rdmanic", "threads"),
        [Baseline([make_variant("two processes", "processes")], 0.9)],
        environment=make_private_environment(),
        headline=headline,
    )


def make_all_to_all_row(process_count: int, size: int, bound: float) -> Row:
    """bench/all_to_all.c verifies every message."""

    def measure(_: float) -> float:
        program: Command = [BUILD / "bench/all_to_all", process_count, size]
        words = run_command(["env", f"RDMANIC_DEV={LOCAL}", *program]).split()
        return float(words[words.index("peak_bytes_per_process") + 1])

    return Row(
        f"memory/all-to-all/{process_count}",
        f"Peak of /dev/shm for each of {process_count} processes on `local` that WRITE "
        f"{format_size(size)} to every other",
        MEMORY,
        Candidate("rdmanic", measure, verify=lambda: None),
        bound=bound,
        max_rounds=1,
    )


ROWS = [
    Row(
        "local/qps",
        "64 B SENDs, static, depth 512, one on each of 10,000 QPs in random order",
        RATE,
        make_perf_candidate(RATE, f"{SINGLE_SENDS} --qps 10000 --order random"),
        [Baseline([make_perf_candidate(RATE, SINGLE_SENDS, "rdmanic, one QP")], 0.5)],
        headline="64 B messages, one on each of 10,000 QPs",
    ),
    make_threads_row("local", LOCAL, "Two threads of a verbs program"),
    make_threads_row("udp", "udp=127.0.0.1;udp=127.0.0.2"),
    make_all_to_all_row(64, MIB, 4 * MIB),
    make_all_to_all_row(254, 64 * KIB, 1024 * MIB / 254),
    Row(
        "memory/qp",
        f"Resident memory for each of 100,000 QPs, with {MIN_RING_BYTES} B of rings",
        MEMORY,
        make_control_candidate("bytes_per_new_qp", 100_000),
        bound=KIB + MIN_RING_BYTES,
        max_rounds=1,
    ),
    Row(
        "open/memory",
        "Resident memory of a process that has opened `local` and two lanes",
        MEMORY,
        make_control_candidate("resident", 2),
        bound=32 * MIB,
        max_rounds=1,
    ),
    Row(
        "open/time",
        "Opening `local` and two lanes",
        TIME,
        make_control_candidate("open", 2),
        bound=0.01,
    ),
    Row(
        "idle",
        "CPU use of a connected `ibv_rc_pingpong -e` that waits on the shim",
        CORE_SHARE,
        Candidate("rdmanic", measure_idle_cpu),
        bound=1,
        max_rounds=1,
    ),
]

SWEEP = [
    Row(
        "control/idle-qps",
        "64 B SENDs beside 50,000 idle QPs",
        RATE,
        make_perf_candidate(RATE, "--idle-qps 50000"),
        [Baseline([make_perf_candidate(RATE, "", "rdmanic, one QP")])],
    ),
    Row(
        "control/memory",
        "Resident memory for each of 100,000 connected QPs",
        MEMORY,
        make_control_candidate("bytes_per_qp", 100_000),
    ),
    *(
        Row(
            f"control/{key}",
            f"{work}, among 100,000",
            RATE,
            make_control_candidate(key, 100_000),
            [Baseline([make_control_candidate(key, 10_000, "among 10,000")])],
        )
        for key, work in {
            "register": "regions registered",
            "deregister": "regions deregistered",
            "create": "QPs created",
            "connect": "connections made",
            "destroy": "connected QPs destroyed",
        }.items()
    ),
]
