"""The cost of fragmented, ODP and PI memory regions, and the gain from TSO."""

import json
from contextlib import ExitStack

from bench.candidates import make_perf_candidate
from bench.environments import TWO_HOSTS, make_veth_environment
from bench.model import BANDWIDTH, KIB, MIB, Baseline, Candidate, Row
from bench.process import BUILD, Command, find_free_port, run_command, run_in_background

# For each --region: its description, and its target ratio to an ordinary region.
REGIONS = {
    "gaps": ("16 fragments", 0.9),
    "odp": ("resident ODP pages", 0.7),
    "pi512": ("PI on 512 B blocks", 0.5),
    "pi4096": ("PI on 4 KiB blocks", 0.5),
}


def make_region_row(region: str, op: str, size: int) -> Row:
    text, target = REGIONS[region]
    arguments = f"--op {op} --size {size} --mem heap"
    ordinary = make_perf_candidate(BANDWIDTH, arguments, "an ordinary region")
    return Row(
        f"regions/{region}/{op}/{size // KIB}k",
        f"{size // KIB} KiB {op.upper()}, {text}",
        BANDWIDTH,
        make_perf_candidate(BANDWIDTH, f"{arguments} --region {region}"),
        [Baseline([ordinary], target if (op, size) == ("write", 64 * KIB) else None)],
    )


def make_tunnel_candidate(label: str, *options: str) -> Candidate:
    def measure(seconds: float) -> float:
        port = find_free_port()
        with ExitStack() as jobs:
            hosts = zip([TWO_HOSTS.client, TWO_HOSTS.server], TWO_HOSTS.format_specs("udp"))
            for host, (prefix, spec) in enumerate(hosts, 1):
                bridge: Command = [BUILD / "examples/ip_over_ud", "--dev", spec, *options]
                jobs.enter_context(run_in_background([*prefix, *bridge, "ud0"])).wait_for_text(
                    "ready"
                )
                run_command([*prefix, "ip", "address", "add", f"10.78.0.{host}/24", "dev", "ud0"])
                run_command([*prefix, "ip", "link", "set", "ud0", "up"])
            server = jobs.enter_context(
                run_in_background([*TWO_HOSTS.server, "iperf3", "-s", "-1", "-p", port])
            )
            server.wait_for_port(port)
            # iperf3 -t takes whole seconds.
            client: Command = [
                "iperf3",
                "-c",
                "10.78.0.2",
                "-p",
                port,
                "-J",
                "-t",
                max(1, round(seconds)),
            ]
            result = json.loads(run_command([*TWO_HOSTS.client, *client]))
        return float(result["end"]["sum_received"]["bits_per_second"]) / 8

    return Candidate(label, measure)


def make_tso_row(mtu: int, target: float | None) -> Row:
    return Row(
        f"tso/{mtu}",
        f"iperf3 through `ip_over_ud` on `udp=` with TSO, MTU {mtu}, unpinned",
        BANDWIDTH,
        make_tunnel_candidate("rdmanic"),
        [Baseline([make_tunnel_candidate("without TSO", "--no-tso")], target)],
        environment=make_veth_environment(mtu),
    )


SWEEP = [
    *(
        make_region_row(region, op, size)
        for region in REGIONS
        for op in ("write", "read")
        for size in (4 * KIB, 64 * KIB, MIB)
    ),
    make_tso_row(1500, 2),
    make_tso_row(9000, None),
]
