#!/usr/bin/env python3
"""Run graphwarden's GPU checks and benchmarks, and print a table. Exits 1 if any check fails."""

import argparse
import contextlib
import itertools
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checks
from checks.comparison import Comparison
from checks.named_programs import catalog
from harness.archive import MIB, write_archive
from harness.arms import Plan, Selection, parse_arm
from harness.lab import HERE, Check, Lab, tool
from harness.verdict import FailedError, SkippedError, Verdict, table

# The processes that wait for their turns may take this share of the GPU's free memory, less what
# each check's other preparations take on average.
WAITING_SHARE = 0.8
GIB_FOR_A_CHECK = 1


def parse_arguments() -> tuple[argparse.Namespace, list[Check]]:
    names = ", ".join(check.name for check in checks.ALL)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Checks: {names}.")
    parser.add_argument(
        "--bundle", type=Path, default=HERE.parent.parent / ".gpu", help="what pack.sh filled"
    )
    parser.add_argument("--out", type=Path, help="where results.tar.gz goes (default: the bundle)")
    parser.add_argument(
        "--only", metavar="NAME,...", help="checks, or families such as llama, to run"
    )
    parser.add_argument(
        "--limit", type=float, default=1800, metavar="SECONDS", help="time for the whole run"
    )
    parser.add_argument(
        "--archive-mib", type=float, default=15, metavar="MIB", help="largest results.tar.gz"
    )
    turns = parser.add_argument_group("the benchmarks of whole programs")
    turns.add_argument(
        "--rounds", type=float, default=1, metavar="FACTOR", help="scale the number of rounds"
    )
    turns.add_argument(
        "--processes", type=int, default=3, metavar="COUNT", help="for each arm (default: 3)"
    )
    turns.add_argument(
        "--arm",
        type=parse_arm,
        action="append",
        default=[],
        metavar="NAME:VAR=VALUE,...",
        help="a further arm, with these variables, binary=PATH or shim=PATH; can be repeated",
    )
    turns.add_argument(
        "--no-run-arm", action="store_true", help="in `auto`, leave out plain `graphwarden run`"
    )
    turns.add_argument(
        "--sample", action="store_true", help="keep stack samples of each arm, for shares.py"
    )
    short = parser.add_argument_group("the family `allocators`")
    short.add_argument(
        "--programs",
        type=lambda text: tuple(text.split(",")),
        default=Selection.patterns,
        metavar="NAME,...",
        help="programs, their files or patterns such as 'cupy-*' (default: all)",
    )
    short.add_argument("--quick", action="store_true", help="leave out bare runs and twins")
    short.add_argument(
        "--jobs",
        type=int,
        default=Selection.jobs,
        metavar="COUNT",
        help="programs at a time (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    for pattern in args.programs:
        if not any(program.matches(pattern) for program in catalog()):
            parser.error(f"no program is named {pattern!r}; programs/by_name.py --help lists them")
    if not args.rounds > 0:
        parser.error("--rounds must be above 0")
    if args.processes < 1:
        parser.error("--processes must be at least 1")
    if len({arm.name for arm in args.arm}) < len(args.arm):
        parser.error("two arms have the same name")

    wanted = set()
    for word in args.only.split(",") if args.only else ():
        matches = {check.name for check in checks.named(word)}
        if not matches:
            parser.error(f"no check is named {word!r}; there are {names}")
        wanted |= matches
    if not os.access(args.bundle / "graphwarden", os.X_OK):
        parser.error(f"{args.bundle} has no executable graphwarden: run pack.sh")
    args.out = args.out or args.bundle
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "results.tar.gz").touch()
    except OSError as error:
        parser.error(f"cannot write to {args.out}: {error.strerror}")
    return args, [check for check in checks.ALL if not wanted or check.name in wanted]


@contextlib.contextmanager
def recorded_in(verdict: Verdict) -> Iterator[None]:
    """Time a stage of a check, and keep its exception from stopping the others."""
    start = time.monotonic()
    try:
        yield
    except SkippedError as reason:
        verdict.skipped = str(reason)
    except FailedError as failure:
        verdict.problems.append(str(failure))
        verdict.stderr = failure.stderr
    except Exception as error:
        verdict.problems.append(f"{type(error).__name__}: {error}")
        verdict.stderr += traceback.format_exc(limit=-1)
    verdict.seconds = time.monotonic() - start


def find_card(lab: Lab) -> tuple[str, float]:
    """Its description, and its free memory in GiB, or 0 where it does not say."""
    fields = "--query-gpu=name,driver_version,memory.free"
    answer = lab.run("card", [tool("nvidia-smi"), fields, "--format=csv,noheader,nounits"])
    name, driver, mib = answer.stdout.partition("\n")[0].rsplit(", ", 2)
    return f"{name}, driver {driver}", int(mib) / 1024 if mib.isdigit() else 0


def early_starters(lab: Lab, selected: list[Check], free_gib: float) -> set[str]:
    """The first comparisons, as many as fit. They end before a later one starts."""
    spare_gib = WAITING_SHARE * free_gib - GIB_FOR_A_CHECK * len(selected)
    comparisons = [check for check in selected if isinstance(check, Comparison)]
    needs = itertools.accumulate(check.gib(lab) for check in comparisons)
    return {check.name for check, gib in zip(comparisons, needs, strict=True) if gib <= spare_gib}


def run_checks(lab: Lab, selected: list[Check]) -> Iterator[Verdict]:
    def prepare(check: Check) -> Verdict:
        verdict = Verdict(check.name)
        with recorded_in(verdict):
            check.prepare(lab)
        return verdict

    with ThreadPoolExecutor(len(selected)) as pool:
        verdicts = list(pool.map(prepare, selected))
    slowest = max(verdicts, key=lambda verdict: verdict.seconds)
    print(f"prepared in {slowest.seconds:.1f} s (slowest: {slowest.name})", flush=True)

    for check, verdict in zip(selected, verdicts, strict=True):
        if not verdict.problems and not verdict.skipped:
            with recorded_in(verdict):
                check.run(lab, verdict)
        print(verdict.progress(), flush=True)
        yield verdict


def main() -> int:
    args, selected = parse_arguments()
    start, archive = time.monotonic(), args.out / "results.tar.gz"
    with tempfile.TemporaryDirectory(prefix="gpu-suite-") as scratch:
        arms, selection = tuple(args.arm), Selection(args.programs, args.quick, args.jobs)
        plan = Plan(args.rounds, args.processes, not args.no_run_arm, arms, args.sample, selection)
        lab = Lab(args.bundle.resolve(), Path(scratch), args.limit, plan)
        try:
            card, free_gib = find_card(lab)
        except (SkippedError, FailedError) as reason:
            card = "No GPU"
            verdicts = [Verdict(check.name, skipped=str(reason)) for check in selected]
        else:
            lab.early_starters = early_starters(lab, selected, free_gib)
            verdicts = []
            with lab.cleanup:
                for verdict in run_checks(lab, selected):
                    verdicts.append(verdict)
                    # A run that is killed still leaves its figures.
                    (args.out / "table.txt").write_text(table(card, verdicts) + "\n")
        text = table(card, verdicts)
        (lab.results / "table.txt").write_text(text + "\n")
        for name in write_archive(lab.results, archive, args.archive_mib):
            print(f"{name} is left out of the archive, which would be too large")
    size = archive.stat().st_size / MIB
    print(f"\n{time.monotonic() - start:.0f} s; logs in {archive} ({size:.1f} MiB)\n\n{text}")
    return int(any(verdict.problems for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
