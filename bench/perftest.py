"""Unmodified perftest as a candidate, on the shim or on the kernel's devices."""

import re
from dataclasses import replace

from bench.environments import ONE_HOST, Endpoints
from bench.model import BANDWIDTH, MIB, TIME, Candidate, Failure, Unit
from bench.process import (
    CLIENT_CPU,
    SERVER_CPU,
    Command,
    run_in_background,
    find_free_port,
    run_command,
)

DEPTH = 128
RPING_BYTES = 1000


def make_shim_prefix(dev: str) -> tuple[str, ...]:
    """$PATH selects the build of `rdmanic`; see use_other_build()."""
    return ("rdmanic", "run", "--dev", dev, "--")


def make_shim_endpoints(dev: str, peer_dev: str, hosts: Endpoints = ONE_HOST) -> Endpoints:
    return replace(
        hosts,
        client=hosts.client + make_shim_prefix(dev),
        server=hosts.server + make_shim_prefix(peer_dev),
    )


def run_server_and_client(
    endpoints: Endpoints, server: Command, client: Command
) -> tuple[str, str]:
    """Runs a pinned server and client, and returns what each printed."""
    port = find_free_port()
    with run_in_background(
        ["taskset", "-c", SERVER_CPU, *endpoints.server, *server, "-p", port]
    ) as job:
        job.wait_for_port(port)
        output = run_command(["taskset", "-c", CLIENT_CPU, *endpoints.client, *client, "-p", port])
        return job.finish(), output


def make_perftest_candidate(
    unit: Unit, test: str, size: int, label: str, endpoints: Endpoints
) -> Candidate:
    """`test` may have options. ibv_rc_pingpong, or rping for -R, verifies the data."""
    program, *options = test.split()
    if "atomic" not in program:
        options += ["-s", str(size)]
    qps = int(options[options.index("-q") + 1]) if "-q" in options else 1
    message_rates: list[float] = []

    def run_once(count: int) -> float:
        # Round to a multiple of the largest post list and of the completion interval.
        count = max(1, count // DEPTH) * DEPTH
        command: Command = [program, "-F", "-x", 1, "-n", count, *options]
        _, output = run_server_and_client(endpoints, command, [*command, endpoints.server_address])
        row = re.search(rf"^ {size} +{count * qps} +(.*)", output, re.MULTILINE)
        if not row:
            raise Failure(f"no result row in the output: {output}")
        columns = [float(token) for token in row[1].split()]
        if unit == TIME:
            message_rates.append(1e6 / (2 * columns[3]))  # the mean, in microseconds
            return columns[2] / 1e6  # the median
        rate = columns[2] * 1e6
        message_rates.append(rate / qps)  # each QP sends `count`
        return rate * (size if unit == BANDWIDTH else 1)

    def measure(seconds: float) -> float:
        if not message_rates:
            run_once(min(2000, 256 * MIB // size))
        return run_once(int(max(message_rates) * seconds))

    def verify() -> None:
        if "-R" in options:
            rping: Command = [
                "rping",
                "-a",
                endpoints.server_address,
                "-V",
                "-C",
                20,
                "-S",
                RPING_BYTES,
            ]
            run_server_and_client(endpoints, [*rping, "-s"], [*rping, "-c"])
            return
        pingpong: Command = ["ibv_rc_pingpong", "-g", 1, "-c", "-s", size, "-n", 100]
        if (
            "invalid data"
            in run_server_and_client(endpoints, pingpong, [*pingpong, endpoints.server_address])[0]
        ):
            raise Failure(f"{label} delivered wrong data")

    return Candidate(label, measure, verify)
