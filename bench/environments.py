"""The namespaces and guests in which rows run."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from bench.model import Environment
from bench.process import ROOT


@dataclass(frozen=True)
class Endpoints:
    """The command prefix and the address of the client and of the server."""

    client: tuple[str, ...] = ()
    server: tuple[str, ...] = ()
    client_address: str = "127.0.0.1"
    server_address: str = "127.0.0.1"

    def format_specs(self, port_type: str) -> tuple[str, str]:
        return f"{port_type}={self.client_address}", f"{port_type}={self.server_address}"


ONE_HOST = Endpoints()
# The namespaces of a veth or relay environment.
TWO_HOSTS = Endpoints(
    ("ip", "netns", "exec", "a"), ("ip", "netns", "exec", "b"), "10.77.0.1", "10.77.0.2"
)


def _select_congestion_control(preferred: str) -> str:
    """A namespace may use only the allowed algorithms, which always include reno (tcp(7))."""
    allowed = Path("/proc/sys/net/ipv4/tcp_allowed_congestion_control").read_text().split()
    return next(name for name in (preferred, "cubic", "reno") if name in allowed)


LOSSLESS_CONGESTION_CONTROL = _select_congestion_control("cubic")
LOSSY_CONGESTION_CONTROL = _select_congestion_control("bbr")


def _make_setup_prefix(library: str, setup: str) -> tuple[str, ...]:
    script = f'source "$0"; trap \'stop_jobs_after 0; rm -r "$SCRATCH"\' EXIT; {setup}\n"$@"'
    return ("bash", "-c", script, str(ROOT / library))


def make_guest_environment(options: str, setup: str) -> Environment:
    """A guest booted with scripts/guest `options`. `setup` may use test/guest/lib.sh."""
    boot = (str(ROOT / "scripts/guest"), "--timeout", "900", *shlex.split(options), "--")
    return Environment(boot + _make_setup_prefix("test/guest/lib.sh", setup), is_emulated=True)


def make_private_environment(setup: str = "") -> Environment:
    """New network and mount namespaces. `setup` may use test/lib.sh."""
    user = () if os.geteuid() == 0 else ("--map-root-user",)
    setup = f"RDMANIC_TEST_ISOLATED=$$; enter_private_network; {setup}"
    return Environment(
        ("unshare", *user, "--net", "--mount", *_make_setup_prefix("test/lib.sh", setup))
    )


def _make_two_host_environment(setup: str, congestion_control: str) -> Environment:
    sysctl = f"sysctl -q net.ipv4.tcp_congestion_control={congestion_control}"
    return make_private_environment(f"{setup} && in_a {sysctl} && in_b {sysctl} || exit")


def make_veth_environment(mtu: int = 1500, is_segmented: bool = False) -> Environment:
    """TWO_HOSTS on a veth, which carries GSO packets whole unless `is_segmented`."""
    setup = f"create_veth_pair {mtu}"
    if is_segmented:
        for end in "a", "b":
            setup += f" && in_{end} ethtool -K veth-{end} tso off tx-udp-segmentation off"
    return _make_two_host_environment(setup, LOSSLESS_CONGESTION_CONTROL)


def make_relay_environment(options: str, congestion_control: str) -> Environment:
    """TWO_HOSTS joined by bench/relay with `options`."""
    setup = f'source "$RDMANIC_SOURCE/test/relay-lib.sh"; start_relay {options}'
    return _make_two_host_environment(setup, congestion_control)
