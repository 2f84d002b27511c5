"""Results as text."""

from statistics import median
from typing import Iterator, NamedTuple, Sequence

from bench.measure import Result
from bench.model import Row


class Line(NamedTuple):
    """The cells of one table line. `name` and `work` are empty after a row's first line."""

    name: str
    work: str
    value: str
    baseline_label: str = ""
    baseline_value: str = ""
    ratio: str = ""
    target: str = ""
    is_met: str = ""
    placement: str = ""


HEADINGS = Line("Row", "Work", "rdmanic", "Peer or limit", "Theirs", "Ratio", "Target", "Met", "L3")


def format_quantity(value: float, unit: str) -> str:
    if unit == "%":
        return f"{value:.2g}%"
    if unit == "s":
        steps = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")]
    elif unit == "B":
        steps = [(2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")]
    else:
        steps = [(1e9, "G" + unit), (1e6, "M" + unit), (1e3, "k" + unit), (1.0, unit)]
    scale, name = next((step for step in steps if value >= step[0]), steps[-1])
    return f"{_format_three_digits(value / scale)} {name}"


def _format_three_digits(value: float) -> str:
    return f"{value:.{int(value < 9.995) + int(value < 99.95)}f}"


def format_lines(row: Row, result: Result) -> Iterator[Line]:
    """Yields one line for each comparison, or a single line if the row has no baseline."""
    name, work, symbol = row.name, row.work, row.unit.symbol
    if result.error:
        yield Line(name, work, "FAILED")
        return
    if not result.comparisons or row.bound is not None:
        value = median(result.series[0].values)
        line = Line(name, work, format_quantity(value, symbol))
        if row.bound is not None:
            target = f"≤ {format_quantity(row.bound, symbol)}"
            line = line._replace(target=target, is_met="yes" if value <= row.bound else "NO")
        yield line
        name = work = ""
    for item in result.comparisons:
        yield Line(
            name,
            work,
            format_quantity(item.value, symbol),
            item.baseline_label,
            format_quantity(item.baseline_value, symbol),
            (_format_three_digits(item.ratio) if item.ratio >= 0.1 else f"{item.ratio:.2g}") + "x",
            f"{item.target:g}x" if item.target else "",
            ("yes" if item.ratio >= item.target else "NO") if item.target else "",
            item.placement,
        )
        name = work = ""


def format_aligned(line: Line) -> str:
    """Leaves out the work, which --list prints."""
    return (
        f"{line.name:26} {line.value:>10}  {line.baseline_label:38} {line.baseline_value:>10} "
        f"{line.ratio:>8}  {line.target:10} {line.is_met:4} {line.placement}"
    ).rstrip()


def format_markdown(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    table = [headings, ["---"] * len(headings), *lines]
    return "".join("| " + " | ".join(cells) + " |\n" for cells in table)


def parse_markdown(text: str) -> dict[str, list[Line]]:
    """Returns the lines of each row in `text`, which has a table of format_markdown()."""
    rows: dict[str, list[Line]] = {}
    name = ""
    for text_line in [line for line in text.splitlines() if line.startswith("|")][2:]:
        line = Line(*(cell.strip() for cell in text_line.split("|")[1:-1]))
        name = line.name or name
        rows.setdefault(name, []).append(line)
    return rows


def describe_worst_gaps(results: Sequence[Result], max_count: int) -> list[str]:
    """Describes the `max_count` comparisons in which the candidate is furthest behind."""
    gaps = sorted(
        (item.ratio, result.name, item.baseline_label)
        for result in results
        for item in result.comparisons
    )
    return [
        f"{name}: {gap:.2f} of the speed of {label}"
        for gap, name, label in gaps[:max_count]
        if gap < 1
    ]
