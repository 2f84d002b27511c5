"""In one guest: the rdmanic PMD against DPDK's, and the shim against Linux's rxe and siw."""

import subprocess
from functools import cache
from typing import Optional

from bench.environments import ONE_HOST, Endpoints, make_guest_environment
from bench.model import RATE, TIME, Baseline, Candidate, Failure, Row, Unit
from bench.perftest import make_perftest_candidate, make_shim_endpoints
from bench.process import BUILD, LOCAL

# Each model has two NIC pairs: rdmanic's, then DPDK's. DPDK has no driver for the 82544GC.
MODELS = ["e1000", "e1000-82545em", "e1000e", "virtio", "virtio-packed"]
RXE_PAIR = 2 * len(MODELS)
GUEST = make_guest_environment(
    " ".join(f"--cable {model}:{model}" for model in MODELS for _ in range(2)) + " --cable virtio",
    f"echo 128 >/proc/sys/vm/nr_hugepages; start_rxe {RXE_PAIR};"
    f"for n in $(seq 0 {RXE_PAIR - 1}); do bind_vfio $(local_pci $n) $(remote_pci $n); done",
)
SIW_GUEST = make_guest_environment("--cable virtio", "start_siw 0")
# siw cannot resolve 127.0.0.1, so use the guest's own address, which is also looped back.
SIW_HOSTS = Endpoints(client_address="10.0.0.2", server_address="10.0.0.2")


def get_pci_addresses(nic_pair: int) -> list[str]:
    return [f"0000:00:{2 * nic_pair + 2 + end:02x}.0" for end in range(2)]


@cache
def start_nic_loop() -> "subprocess.Popen[str]":
    """Shared by all rows, because opening a NIC takes seconds. It exits at end of input."""
    allowed = [
        f"-a{nic}" for model in range(len(MODELS)) for nic in get_pci_addresses(2 * model + 1)
    ]
    return subprocess.Popen(
        [BUILD / "bench/nic_loop", "-l", "0", "--in-memory", "--no-telemetry", *allowed],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def make_driver_candidate(label: str, driver: str, nic_pair: int) -> Candidate:
    def measure(seconds: float) -> float:
        process, output = start_nic_loop(), ""
        assert process.stdin and process.stdout
        print(driver, *get_pci_addresses(nic_pair), seconds, file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("rate "):
                return float(line.split()[1])
            output += line
        start_nic_loop.cache_clear()
        raise Failure(f"nic_loop exited:\n{output[-2000:]}")

    # Every run checks its frames. `verify` also absorbs an 8254x's initial 1 s Rx delay.
    return Candidate(label, measure, verify=lambda: measure(0.1))


def make_pmd_row(index: int, model: str) -> Row:
    return Row(
        f"guest/pmd/{model}",
        "64 B frames between two emulated NICs, bursts of 32, one core, no IP or RDMA",
        RATE,
        make_driver_candidate("rdmanic", "rdmanic", 2 * index),
        [Baseline([make_driver_candidate("DPDK's driver", "dpdk", 2 * index + 1)], 1)],
        environment=GUEST,
    )


def make_rxe_row(name: str, unit: Unit, test: str, headline: Optional[str] = None) -> Row:
    return Row(
        f"guest/rxe/{name}",
        f"`{test} -s 64` on the shim and `local`, static, posted singly",
        unit,
        make_perftest_candidate(unit, test, 64, "rdmanic", make_shim_endpoints(LOCAL, LOCAL)),
        [Baseline([make_perftest_candidate(unit, test, 64, "Linux's rxe", ONE_HOST)])],
        environment=GUEST,
        headline=headline,
    )


def make_siw_row(op: str) -> Row:
    test = f"ib_{op}_bw -R -x 0"
    shim = make_shim_endpoints(*SIW_HOSTS.format_specs("tcp"), SIW_HOSTS)
    return Row(
        f"guest/siw/{op}",
        f"`{test} -s 64` on the shim and `tcp=`, static, posted singly",
        RATE,
        make_perftest_candidate(RATE, test, 64, "rdmanic", shim),
        [Baseline([make_perftest_candidate(RATE, test, 64, "Linux's siw, no CRC", SIW_HOSTS)])],
        environment=SIW_GUEST,
    )


ROWS = [
    make_rxe_row("rate", RATE, "ib_write_bw -N", "Unmodified perftest, 64 B WRITEs, in QEMU"),
    *(make_pmd_row(index, model) for index, model in enumerate(MODELS)),
]

SWEEP = [make_rxe_row("latency", TIME, "ib_send_lat"), make_siw_row("write"), make_siw_row("send")]
