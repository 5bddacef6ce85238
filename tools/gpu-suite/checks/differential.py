"""Generated programs give the same memory and return codes with --auto-graph as without."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.lab import HERE, Check, Lab, tool
from harness.process import Command, Process
from harness.report import Report
from harness.verdict import SkippedError, Verdict

ROOT = HERE.parent.parent
SOURCES = ROOT / "tools/cli/tests/differential/program"
PTX = ROOT / "kernels/cuda/differential.ptx"

PROGRAMS = 500
# A reset takes as long as dozens of programs.
SEEDS_PER_RESET = 250
SHOWN_CHARACTERS = 240


@dataclass(frozen=True)
class Mode:
    name: str
    programs_per_process: int
    # The first rounds of every run are eager, and so is much that the programs do on purpose.
    least_replayed: float


ALWAYS = Mode("always", PROGRAMS, least_replayed=0.15)
# These programs gain nothing, so a process that ran them all would back off for nearly all.
ON = Mode("on", 25, least_replayed=0.02)


def seed_lines(process: Process) -> list[str]:
    return [line for line in process.stdout.splitlines() if line.startswith("seed ")]


def accepted_launches(process: Process) -> int:
    """Each process of the run ends by printing its count."""
    lines = process.stdout.splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("launches "))


def differences(first: Process, second: Process) -> list[tuple[str, str]]:
    """The lines that differ, as far as both runs got. Each names its seed and episode."""
    pairs = zip(seed_lines(first), seed_lines(second), strict=False)
    return [(a, b) for a, b in pairs if a != b]


def describe(different: list[tuple[str, str]]) -> str:
    seeds = list(dict.fromkeys(a.split()[1] for a, _ in different))
    a, b = (line[:SHOWN_CHARACTERS] for line in different[0])
    return f"{len(seeds)} seeds ({', '.join(seeds[:8])}); first '{a}' against '{b}'"


def expect_success(verdict: Verdict, process: Process) -> None:
    if process.exit_status != 0:
        said = [line for line in process.stderr.splitlines() if line.startswith("differential:")]
        reason = f": {said[0]}" if said else ""
        verdict.problems.append(f"{process.name} exited with {process.exit_status}{reason}")
        verdict.stderr = verdict.stderr or process.stderr


@dataclass(frozen=True)
class Differential:
    name: str = "auto-differential"

    def build(self, lab: Lab) -> Path:
        if not SOURCES.is_dir() or not PTX.is_file():
            raise SkippedError(f"needs {SOURCES} and {PTX}")
        program = lab.scratch / "differential"
        sources = sorted(SOURCES.glob("*.c"))
        command: Command = [tool("gcc"), "-O2", "-pthread", "-o", program, *sources, "-ldl"]
        lab.once(f"build {self.name}", lambda: lab.run(f"{self.name}-build", command))
        return program

    def prepare(self, lab: Lab) -> None:
        self.build(lab)

    def play(self, lab: Lab, name: str, per_process: int, *wrapper: str | Path) -> Process:
        """Run all seeds. A run that fails has still printed the seeds before its failure."""
        firsts = " ".join(map(str, range(0, PROGRAMS, per_process)))
        loop = (
            f'for first in {firsts}; do "$@" $first {per_process} {SEEDS_PER_RESET} || exit; done'
        )
        line: Command = ["sh", "-c", loop, "sh", self.build(lab), PTX]
        # The programs reload their PTX, and without a cache that it can write the driver would
        # compile it each time.
        env = {"CUDA_CACHE_PATH": str(lab.scratch / "jit-cache"), "CUDA_CACHE_DISABLE": "0"}
        with lab.start(f"{self.name}-{name}", [*wrapper, *line], env, timeout=120) as process:
            process.finish(must_succeed=False)
        return process

    def run(self, lab: Lab, verdict: Verdict) -> None:
        bare = self.play(lab, "bare", PROGRAMS)
        expect_success(verdict, bare)
        for mode in (ALWAYS, ON):
            if not verdict.problems:
                self.compare(lab, verdict, bare, mode)

    def compare(self, lab: Lab, verdict: Verdict, bare: Process, mode: Mode) -> None:
        # There is no recording, which would fill the archive.
        path = lab.results / f"{self.name}-{mode.name}.json"
        options = (f"--auto-graph={mode.name}", "--fail-on", "error", "--json", str(path))
        wrapper: Command = [lab.graphwarden, "run", *options, "--"]
        auto = self.play(lab, mode.name, mode.programs_per_process, *wrapper)
        expect_success(verdict, auto)

        if different := differences(bare, auto):
            verdict.problems.append(f"--auto-graph={mode.name} changed {describe(different)}")
            unsteady = differences(bare, self.play(lab, "bare-again", PROGRAMS))
            verdict.note(f"a second bare run changed {describe(unsteady) if unsteady else 'none'}")
        if verdict.problems:
            return
        verdict.expect(seed_lines(bare) == seed_lines(auto), "one run printed more than the other")
        launches = accepted_launches(bare)
        verdict.expect(
            accepted_launches(auto) == launches, "the runs made different numbers of launches"
        )

        report = Report(self.name, json.loads(path.read_text()))
        replayed, patches = report.total("auto_launches"), report.total("auto_patches")
        by_worker, spared, back_offs = (
            sum(process["auto_graph"][field] for process in report.data["processes"])
            for field in ("worker_launches", "reused_captures", "rests")
        )
        verdict.expect(not report.data["simulated"], "it ran on the simulated driver")
        verdict.expect(by_worker, "the worker made no launch")
        verdict.expect(spared, "no capture was spared")
        verdict.expect(replayed >= mode.least_replayed * launches, "too few launches were replayed")
        verdict.expect(patches, "no executable was patched")
        verdict.expect(back_offs or mode == ALWAYS, "it never backed off")
        verdict.note(
            f"{mode.name}: {PROGRAMS} programs agree; of {launches} launches "
            f"{replayed / launches:.0%} were replayed and {by_worker / launches:.0%} made by the "
            f"worker; {patches} patches, {spared} captures spared, {back_offs} back-offs; "
            f"{report.describe()}"
        )


CHECKS: list[Check] = [Differential()]
