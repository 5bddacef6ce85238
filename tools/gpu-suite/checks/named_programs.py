"""The programs of `programs/by_name.py`, and the ways of running one."""

import contextlib
import fnmatch
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from checks.frameworks import require
from harness.batch import Batch
from harness.lab import PROGRAMS, Lab
from harness.process import Command, Env, Json, Process
from harness.report import Report, read_report, wrapper
from harness.verdict import FailedError, SkippedError, Verdict

T = TypeVar("T")

BY_NAME = PROGRAMS / "by_name.py"
HEALTHY, NUMERICAL_ERRORS = "healthy", "numerical_errors"
# Their programs compile, or import much.
SLOW_FILES = ("compiled.py", "generation.py", "distributed.py", "frameworks.py")
SECONDS, SLOW_SECONDS = 90, 180
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
SUMMARY_CHARACTERS = 160


@dataclass(frozen=True)
class Outcome:
    """What a program printed under graphwarden, and the report of it."""

    result: Json
    report: Report
    # Where its recording gives other findings.
    problems: list[str]


@dataclass(frozen=True)
class Named:
    name: str
    family: str
    file: str
    # The faulty ones, and the finding that has to show one of them, if any has to.
    lines: tuple[int, ...]
    finding: str

    @property
    def is_slow(self) -> bool:
        return self.file in SLOW_FILES

    def matches(self, pattern: str) -> bool:
        names = (self.name, Path(self.file).stem.replace("_", "-"))
        return any(fnmatch.fnmatchcase(name, pattern.replace("_", "-")) for name in names)

    def command(self, *, twin: bool = False, one_line: bool = False) -> Command:
        return [sys.executable, BY_NAME, self.name, *["--twin"] * twin, *["--one-line"] * one_line]

    def start(self, lab: Lab, label: str, command: Command, env: Env | None = None) -> Process:
        seconds = SLOW_SECONDS if self.is_slow else SECONDS
        return lab.start(f"{self.name}-{label}", command, {**caches(lab), **(env or {})}, seconds)

    def result(self, lab: Lab, label: str, command: Command, env: Env | None = None) -> Json:
        """What it printed, and the `seconds` that the whole command took."""
        began = time.monotonic()
        with self.start(lab, label, command, env) as process:
            process.finish()
        return process.json_lines()[-1] | {"seconds": time.monotonic() - began}

    def watch(
        self,
        lab: Lab,
        label: str,
        env: Env | None = None,
        *,
        twin: bool = False,
        one_line: bool = False,
        options: tuple[str, ...] = (),
    ) -> Outcome:
        name, own = f"{self.name}-{label}", Verdict(self.name)
        command = self.command(twin=twin, one_line=one_line)
        result = self.result(lab, label, [*wrapper(lab, name, *options), *command], env)
        return Outcome(result, read_report(lab, own, name), own.problems)

    def queue(self, lab: Lab, label: str, work: Callable[[], T]) -> Future[T]:
        return Batch.of(lab).add(f"{self.name}-{label}", work, is_slow=self.is_slow)


@functools.cache
def catalog() -> list[Named]:
    listed = subprocess.run([sys.executable, BY_NAME, "--list"], capture_output=True, check=True)
    return [Named(**each | {"lines": tuple(each["lines"])}) for each in json.loads(listed.stdout)]


def chosen(lab: Lab, is_wanted: Callable[[Named], object]) -> list[Named]:
    patterns = lab.plan.selection.patterns
    programs = [each for each in catalog() if is_wanted(each) and any(map(each.matches, patterns))]
    if not programs:
        raise SkippedError("--programs names none of its programs")
    for module in ("torch", "cupy"):
        require(module)
    return programs


def caches(lab: Lab) -> Env:
    """All programs share their compiled kernels. A variable that is set keeps them between runs."""
    return {name: os.environ.get(name, str(lab.scratch / name.lower())) for name in CACHES}


@contextlib.contextmanager
def apart(verdict: Verdict) -> Iterator[None]:
    """Keep one program's failure from hiding the others' results."""
    try:
        yield
    except FailedError as failure:
        errors = [line for line in failure.stderr.splitlines() if "Error" in line]
        reason = f": {errors[-1].strip()[:SUMMARY_CHARACTERS]}" if errors else ""
        verdict.fail(FailedError(f"{failure}{reason}", failure.stderr))


def lines_shown(program: Named, report: Report, finding_id: str) -> list[int]:
    """The marked lines that are among the frames of such an error or warning."""
    findings = [each for each in report.named(finding_id) if each["severity"] != "note"]
    operations = [each for finding in findings for each in finding.get("operations", [])]
    frames = [frame for operation in operations for frame in operation.get("frames", [])]
    ends = {line: f"{program.file}:{line})" for line in program.lines}
    return [line for line, end in ends.items() if any(frame.endswith(end) for frame in frames)]


def expect_silence(verdict: Verdict, outcome: Outcome) -> None:
    """No error or warning, from a run in which everything was seen."""
    report, coverage = outcome.report, outcome.report.data["coverage"]
    verdict.problems += outcome.problems
    for finding_id in sorted(report.serious):
        summary = report.named(finding_id)[0]["summary"][:SUMMARY_CHARACTERS]
        verdict.problems.append(f"{report.name} got {finding_id}: {summary}")
    verdict.expect(report.launches, f"{report.name}: no launch was seen")
    missed = "; ".join([*coverage["gaps"], *coverage["blind_spots"]])[:SUMMARY_CHARACTERS]
    verdict.expect(report.complete and not missed, f"{report.name} was not followed: {missed}")
