"""Candidates for rdmanic-perf, bench/ring and bench/control."""

import json
import shlex
from typing import Any, Optional

from bench.environments import Endpoints
from bench.model import RATE, TIME, KIB, Baseline, Candidate, Failure, Unit
from bench.process import BUILD, CLIENT_CPU, LOCAL, SERVER_CPU, Command
from bench.process import run_command, run_in_background

VERIFY_SECONDS = 0.03


def parse_last_json(output: str) -> Any:
    lines = [line for line in output.splitlines() if line.startswith("{")]
    if not lines:
        raise Failure(f"no JSON result in the output: {output}")
    return json.loads(lines[-1])


def get_measurement(result: Any, unit: Unit) -> float:
    """Returns the measurement in `unit` from a result in the format of rdmanic-perf --json."""
    if unit == TIME:
        return float(result.get("lat_p50_us") or result["lat_mean_us"]) / 1e6
    return float(result["msgs_per_s" if unit == RATE else "bytes_per_s"])


def make_perf_candidate(
    unit: Unit,
    arguments: str,
    label: str = "rdmanic",
    specs: tuple[str, str] = (LOCAL, LOCAL),
    hosts: Optional[Endpoints] = None,
) -> Candidate:
    """rdmanic-perf, with the client's and the listener's SPEC in `specs`."""
    program: Command = [BUILD / "app/rdmanic-perf", *shlex.split(arguments)]

    def run_once(*extra_arguments: str) -> Any:
        client: Command = [*program, "--json", "--dev", specs[0], *extra_arguments]
        if hosts is None:
            peer_arguments = ["--peer-dev", specs[1], "--cpus", f"{CLIENT_CPU},{SERVER_CPU}"]
            return parse_last_json(run_command([*client, *peer_arguments]))
        listener: Command = [*program, "--listen", "--dev", specs[1], "--cpus", SERVER_CPU]
        with run_in_background([*hosts.server, *listener]) as job:
            job.wait_for_text("listening")
            connect: Command = ["--connect", hosts.server_address, "--cpus", CLIENT_CPU]
            output = run_command([*hosts.client, *client, *connect])
            job.finish()
        return parse_last_json(output)

    def verify() -> None:
        if not run_once("--verify", "--seconds", str(VERIFY_SECONDS))["verified"]:
            raise Failure(f"rdmanic-perf {arguments} verified nothing")

    return Candidate(
        label, lambda seconds: get_measurement(run_once("--seconds", str(seconds)), unit), verify
    )


def _run_ring(seconds: float, *arguments: int | str) -> Any:
    command: Command = [BUILD / "bench/ring", seconds, CLIENT_CPU, SERVER_CPU, *arguments]
    return parse_last_json(run_command(command))


def measure_cache_line_latency(seconds: float) -> float:
    """Returns half of the round-trip time of a word between the two cores."""
    return get_measurement(_run_ring(seconds, 64, 64, 1, 1, "latency"), TIME)


def make_ring_baseline(
    unit: Unit, size: int, target: Optional[float] = None, crc: bool = False
) -> Baseline:
    """The limit of any design that copies into shared memory and out again."""
    # (bytes in a slot, slots in the ring, slots per index update)
    ring_configs = [(4 * KIB, 64, 4), (4 * KIB, 512, 16), (16 * KIB, 64, 1)]
    if size < 4 * KIB:
        ring_configs = [(size, 1024, 32)]

    def make_variant(slot: int, slots: int, batch: int) -> Candidate:
        arguments: list[int | str] = [size, slot, slots, batch, *["crc"] * crc]
        return Candidate(
            "a bare ring with CRC" if crc else "a bare ring",
            lambda seconds: get_measurement(_run_ring(seconds, *arguments), unit),
            lambda: _run_ring(VERIFY_SECONDS, *arguments, "verify"),
        )

    return Baseline([make_variant(*config) for config in ring_configs], target)


def make_control_candidate(key: str, count: int, label: str = "rdmanic") -> Candidate:
    """The measurement `key` that bench/control.c prints for `count` objects."""
    command: Command = ["taskset", "-c", CLIENT_CPU, BUILD / "bench/control", LOCAL, count]
    return Candidate(label, lambda _: float(parse_last_json(run_command(command))[key]))
