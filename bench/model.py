"""The types that describe benchmark rows."""

from dataclasses import dataclass
from typing import Callable, Optional, Sequence

KIB, MIB = 1 << 10, 1 << 20


class Failure(Exception):
    """A run failed, or its data was wrong."""


@dataclass(frozen=True)
class Unit:
    symbol: str
    higher_is_better: bool


RATE = Unit("/s", True)
BANDWIDTH = Unit("B/s", True)
TIME = Unit("s", False)
MEMORY = Unit("B", False)
CORE_SHARE = Unit("%", False)


@dataclass(frozen=True)
class Candidate:
    """One program with one set of settings."""

    label: str
    measure: Callable[[float], float]  # takes the duration in seconds
    verify: Optional[Callable[[], object]] = None  # raises Failure on wrong data


@dataclass(frozen=True)
class Baseline:
    """Another stack or an upper bound. Every round runs all `variants`; the best is reported."""

    variants: Sequence[Candidate]
    target: Optional[float] = None  # the minimum speed of the candidate, relative to this
    separate_l3_target: Optional[float] = None  # replaces `target` if the cores share no L3


@dataclass(frozen=True)
class Environment:
    """A command that prepares a guest or namespace, and runs its remaining arguments there."""

    command: tuple[str, ...]
    is_emulated: bool = False


@dataclass(frozen=True)
class Row:
    name: str  # such as "udp/latency"
    work: str  # includes the payload mode and the batching
    unit: Unit
    candidate: Candidate
    baselines: Sequence[Baseline] = ()
    bound: Optional[float] = None  # an absolute target for the candidate
    environment: Optional[Environment] = None  # started once for all rows that share it
    headline: Optional[str] = None  # the row's description in the README, if it is there
    duration_factor: float = 1  # multiplies --seconds
    max_rounds: Optional[int] = None  # for a quantity that does not vary between runs
