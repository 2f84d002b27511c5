"""Measures each row against its baselines, and fails if data verification fails."""

import argparse
import json
import os
import platform
import re
import signal
import sys
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Iterator, Sequence

from bench import pages, table
from bench.groups import ROWS, SWEEP
from bench.measure import Result, measure_in_environment, measure_row, print_result_for_parent
from bench.model import Baseline, Candidate, Failure, Row
from bench.process import BUILD, ROOT, use_other_build

DEFAULT_ROUNDS, DEFAULT_SECONDS, SHORT_SECONDS = 5, 0.15, 0.05


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help="such as udp/latency, relay or '*/64k' (all)")
    add("--list", action="store_true", help="only list the rows and their work")
    add("--quick", action="store_true", help="one short round: a check, not a measurement")
    add("--sweep", action="store_true", help="the wide sweep and the control path, not the targets")
    add("--rounds", type=int, help=f"{DEFAULT_ROUNDS}, or 1 for --quick and --sweep")
    add(
        "--seconds",
        type=float,
        help=f"of each run: {DEFAULT_SECONDS}, or {SHORT_SECONDS} for those",
    )
    add("--against", type=Path, metavar="BUILD", help="compare with that build, not with the peers")
    add("--json", action="store_true", help="print every sample as JSON instead of a table")
    add("--out", type=Path, default=BUILD / "results", help="the directory for that JSON")
    add("--docs", action="store_true", help="update these rows in the manual and the README")
    add("--no-build", action="store_true", help="install and build nothing")
    add("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    is_short_run = args.quick or args.sweep
    if args.rounds is None:
        args.rounds = 1 if is_short_run else DEFAULT_ROUNDS
    if args.seconds is None:
        args.seconds = SHORT_SECONDS if is_short_run else DEFAULT_SECONDS
    if args.rounds < 1 or not 0.001 <= args.seconds <= 5:
        parser.error(
            f"--rounds {args.rounds} must be at least 1, "
            f"and --seconds {args.seconds} from 0.001 to 5"
        )
    if args.docs and (is_short_run or args.against or args.rounds < DEFAULT_ROUNDS):
        parser.error(
            f"--docs needs --rounds of at least {DEFAULT_ROUNDS}, "
            "and no --quick, --sweep or --against"
        )
    if args.against and not (args.against / "lib/core/librdmanic.so").exists():
        parser.error(f"--against {args.against} has no lib/core/librdmanic.so")
    return args


def select_rows(rows: Sequence[Row], names: Sequence[str]) -> list[Row]:
    def matches_name(row: Row, name: str) -> bool:
        return fnmatch(row.name.lower() + "/", name.lower().strip("/ ") + "/*")

    for name in names:
        if not any(matches_name(row, name) for row in rows):
            raise Failure(f"no row is named '{name}'; see --list")
    return [row for row in rows if not names or any(matches_name(row, name) for name in names)]


def compare_with_build(row: Row, directory: Path) -> Row:
    """Returns `row` with one baseline: its own candidate on the libraries in `directory`."""

    def measure(seconds: float) -> float:
        with use_other_build(directory.resolve()):
            return row.candidate.measure(seconds)

    return replace(row, baselines=[Baseline([Candidate(str(directory), measure)])])


def measure_all(rows: Sequence[Row], args: argparse.Namespace) -> Iterator[Result]:
    child_arguments = ["--rounds", str(args.rounds), "--seconds", str(args.seconds)]
    child_arguments += ["--sweep"] * args.sweep
    if args.against:
        child_arguments += ["--against", str(args.against.resolve())]
    measured_environments = set()
    for row in rows:
        if row.environment is None:
            yield measure_row(row, args.rounds, args.seconds)
        elif row.environment not in measured_environments:
            measured_environments.add(row.environment)
            names = [other.name for other in rows if other.environment == row.environment]
            yield from measure_in_environment(row.environment, names, child_arguments)


def describe_machine() -> str:
    cpu = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    model = f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})"
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {system}, Linux {kernel}"


def save_results(results: Sequence[Result], args: argparse.Namespace) -> None:
    method = {"machine": describe_machine(), "rounds": args.rounds, "seconds": args.seconds}
    text = json.dumps({**method, "rows": [asdict(result) for result in results]}, indent=1)
    path = args.out / ("sweep.json" if args.sweep else "targets.json")
    args.out.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    print(text if args.json else f"\nEvery sample is in {path}")


def report_rows(rows: Sequence[Row], args: argparse.Namespace) -> list[Result]:
    """Prints each result as it arrives. --docs also writes it at once, to outlast an interrupt."""
    out = sys.stderr if args.json else sys.stdout
    machine = describe_machine()
    figures = pages.read_figures(ROOT, machine) if args.docs and args.names else {}
    rows_by_name = {row.name: row for row in rows}
    results = []
    print(table.format_aligned(table.HEADINGS), file=out, flush=True)
    for result in measure_all(rows, args):
        results.append(result)
        lines = list(table.format_lines(rows_by_name[result.name], result))
        print("\n".join(map(table.format_aligned, lines)), file=out, flush=True)
        if result.error:
            print(f"bench: {result.name}: {result.error}", file=sys.stderr)
        elif args.docs:
            figures[result.name] = lines
            pages.write_figures(ROOT, machine, ROWS, figures)
    if args.sweep:
        print("\nThe worst gaps:", *table.describe_worst_gaps(results, 15), sep="\n  ", file=out)
    return results


def main() -> int:
    args = parse_arguments()
    rows = select_rows(SWEEP if args.sweep else ROWS, args.names)
    if args.against:
        rows = [compare_with_build(row, args.against) for row in rows]
    if args.list:
        print("\n".join(f"{row.name:26} {row.work}" for row in rows))
        return 0
    if args.here:
        for row in rows:
            if row.name in args.names:
                print_result_for_parent(measure_row(row, args.rounds, args.seconds))
        return 0
    results = report_rows(rows, args)
    save_results(results, args)
    return int(any(result.error for result in results))


if __name__ == "__main__":
    # The measured programs are in process groups of their own, so they must be ended from here.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
