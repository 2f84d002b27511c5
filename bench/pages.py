"""Writes the figures into the manual. Its table is their only record; the README quotes it."""

from itertools import groupby
from pathlib import Path
from typing import Iterator, Sequence

from bench.model import Failure, Row
from bench.placement import MIXED, SEPARATE, SHARED
from bench.table import HEADINGS, Line, format_markdown, parse_markdown

PERFORMANCE_PAGE, README = "docs/performance.md", "README.md"
BEGIN_MARKER, END_MARKER = "<!-- scripts/bench --docs writes from here -->\n", "<!-- to here -->\n"
PLACEMENT_NOTES = {SHARED: " (shared L3)", SEPARATE: " (separate L3s)", MIXED: " (mixed L3s)"}


def _split_page(path: Path) -> tuple[str, str, str]:
    """Returns the text before, between and after the markers."""
    before, _, rest = path.read_text().partition(BEGIN_MARKER)
    generated, end_marker, after = rest.partition(END_MARKER)
    if not end_marker:
        raise Failure(f"{path} lacks the line {BEGIN_MARKER.strip()} or {END_MARKER.strip()}")
    return before, generated, after


def _write_section(path: Path, heading: str, table: str) -> None:
    before, _, after = _split_page(path)
    path.write_text(f"{before}{BEGIN_MARKER}\n{heading}\n\n{table}\n{END_MARKER}{after}")


def _format_heading(machine: str) -> str:
    return f"Measured on {machine}. A ratio above 1 means that rdmanic is faster."


def read_figures(root: Path, machine: str) -> dict[str, list[Line]]:
    """Returns the manual's lines by row name. Fails if they are from another machine."""
    generated = _split_page(root / PERFORMANCE_PAGE)[1]
    figures = parse_markdown(generated)
    if figures and _format_heading(machine) not in generated:
        raise Failure(f"the figures in {PERFORMANCE_PAGE} are not from {machine}; measure all rows")
    return figures


def _format_headline(headline: str, lines: Sequence[Line]) -> Iterator[tuple[str, ...]]:
    """Yields one line for each core placement, with the ratios to all baselines."""
    for placement, group in groupby(lines, lambda line: line.placement):
        comparisons = list(group)
        ratios = "; ".join(f"{line.ratio} {line.baseline_label}" for line in comparisons)
        yield headline + PLACEMENT_NOTES.get(placement, ""), comparisons[0].value, ratios


def write_figures(
    root: Path, machine: str, rows: Sequence[Row], figures: dict[str, list[Line]]
) -> None:
    """Writes the lines that `figures` has for `rows`, in the order of `rows`."""
    lines = [line for row in rows for line in figures.get(row.name, [])]
    headlines = [
        cells
        for row in rows
        if row.headline
        for cells in _format_headline(row.headline, figures.get(row.name, []))
    ]
    heading = _format_heading(machine)
    _write_section(root / PERFORMANCE_PAGE, heading, format_markdown(HEADINGS, lines))
    readme_headings = ("Work", "rdmanic", "Against")
    _write_section(root / README, heading, format_markdown(readme_headings, headlines))
