"""Measures rows, interleaving their candidates within each round."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Iterator, Optional, Sequence

from bench.model import Baseline, Candidate, Environment, Failure, Row
from bench.placement import MIXED, SEPARATE, SHARED, probe_placement

RESULT_PREFIX = "result: "
# Rounds for the candidates that have too few samples in the prevailing core placement.
MAX_EXTRA_ROUNDS = 3


@dataclass
class Series:
    """A candidate's samples, and the core placement during each."""

    label: str
    values: list[float] = field(default_factory=list)
    placements: list[str] = field(default_factory=list)

    def select_values(self, placement: str) -> list[float]:
        """MIXED selects all values."""
        pairs = zip(self.values, self.placements)
        return [value for value, actual in pairs if placement in (actual, MIXED)]


@dataclass
class Comparison:
    """The medians of a row's candidate and of the best variant of a baseline, in one placement."""

    placement: str
    value: float
    baseline_label: str
    baseline_value: float
    ratio: float  # above 1 if the row's candidate is faster
    target: Optional[float]


@dataclass
class Result:
    name: str
    series: list[Series] = field(default_factory=list)  # the row's candidate is first
    comparisons: list[Comparison] = field(default_factory=list)
    verified: bool = False
    error: Optional[str] = None


def parse_result(text: str) -> Result:
    fields = json.loads(text)
    result = Result(**fields)
    result.series = [Series(**item) for item in fields["series"]]
    result.comparisons = [Comparison(**item) for item in fields["comparisons"]]
    return result


def _compare_with_baseline(
    row: Row, baseline: Baseline, series: dict[Candidate, Series], placement: str
) -> Comparison:
    def get_median(candidate: Candidate) -> float:
        value = median(series[candidate].select_values(placement))
        if value <= 0:
            raise Failure(f"{candidate.label} has a median of {value}, which must be positive")
        return value

    best = (max if row.unit.higher_is_better else min)(baseline.variants, key=get_median)
    value, baseline_value = get_median(row.candidate), get_median(best)
    ratio = value / baseline_value if row.unit.higher_is_better else baseline_value / value
    target = baseline.target
    if placement == SEPARATE and baseline.separate_l3_target:
        target = baseline.separate_l3_target
    return Comparison(placement, value, best.label, baseline_value, ratio, target)


def _count_comparable_samples(series: dict[Candidate, Series], placement: str) -> int:
    return min(len(item.select_values(placement)) for item in series.values())


def _get_prevailing_placement(series: dict[Candidate, Series]) -> str:
    placements = [placement for item in series.values() for placement in item.placements]
    return max(SHARED, SEPARATE, key=placements.count)


def _select_placements(series: dict[Candidate, Series], min_count: int) -> list[str]:
    """Returns those with `min_count` samples of every candidate, or else the one with the most."""
    counts = {name: _count_comparable_samples(series, name) for name in (SHARED, SEPARATE)}
    required_count = max(1, min(min_count, max(counts.values())))
    return [name for name, count in counts.items() if count >= required_count] or [MIXED]


def _run_round(
    order: Sequence[Candidate], series: dict[Candidate, Series], seconds: float, probes: bool
) -> None:
    before = probe_placement() if probes else ""
    for candidate in order:
        series[candidate].values.append(candidate.measure(seconds))
        after = probe_placement() if probes else ""
        series[candidate].placements.append(after if after == before else MIXED)
        before = after


def measure_row(row: Row, rounds: int, seconds: float) -> Result:
    order = [row.candidate, *(variant for item in row.baselines for variant in item.variants)]
    series = {candidate: Series(candidate.label) for candidate in order}
    result = Result(row.name, list(series.values()))
    probes = bool(row.baselines) and not (row.environment and row.environment.is_emulated)
    rounds = min(rounds, row.max_rounds or rounds)
    min_count = (rounds + 1) // 2
    seconds *= row.duration_factor
    try:
        for candidate in order:
            if candidate.verify:
                candidate.verify()
        result.verified = row.candidate.verify is not None
        for _ in range(rounds):
            _run_round(order, series, seconds, probes)
            order.reverse()
        for _ in range(MAX_EXTRA_ROUNDS if probes else 0):
            prevailing = _get_prevailing_placement(series)
            order = [
                item for item in order if len(series[item].select_values(prevailing)) < min_count
            ]
            if order:
                _run_round(order, series, seconds, probes)
        placements = _select_placements(series, min_count) if probes else [""]
        result.comparisons = [
            _compare_with_baseline(row, baseline, series, placement)
            for placement in placements
            for baseline in row.baselines
        ]
    except Failure as failure:
        result.error = str(failure)
    return result


def print_result_for_parent(result: Result) -> None:
    print(RESULT_PREFIX + json.dumps(asdict(result)), flush=True)


def measure_in_environment(
    environment: Environment, names: Sequence[str], arguments: Sequence[str]
) -> Iterator[Result]:
    """Measures the rows `names` by running this program again inside `environment`."""
    missing = list(names)
    other_output = []
    program = [sys.executable, "-B", "-m", "bench", *arguments, "--here", *names]
    with subprocess.Popen(
        [*environment.command, *program],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as child:
        assert child.stdout
        for line in (raw.decode(errors="replace") for raw in child.stdout):
            if line.startswith(RESULT_PREFIX):
                result = parse_result(line.removeprefix(RESULT_PREFIX))
                missing.remove(result.name)
                yield result
            else:
                other_output.append(line)
    for name in missing:
        yield Result(
            name, error="the row did not run; last output:\n" + "".join(other_output[-20:])
        )
