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
# The first rounds of every run are eager, and so is much that the programs do on purpose.
LEAST_REPLAYED = 0.15
SHOWN_CHARACTERS = 240


def differences(first: Process, second: Process) -> list[tuple[str, str]]:
    """The lines that differ, as far as both runs got. Each names its seed and episode."""
    pairs = zip(first.stdout.splitlines(), second.stdout.splitlines(), strict=False)
    return [(a, b) for a, b in pairs if a != b]


def describe(different: list[tuple[str, str]]) -> str:
    seeds = list(dict.fromkeys(a.split()[1] for a, _ in different if a.startswith("seed ")))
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

    def play(self, lab: Lab, name: str, *wrapper: str | Path) -> Process:
        """Run all seeds. A run that fails has still printed the seeds before its failure."""
        line: Command = [self.build(lab), PTX, "0", str(PROGRAMS), str(SEEDS_PER_RESET)]
        # The programs reload their PTX, and without a cache that it can write the driver would
        # compile it each time.
        env = {"CUDA_CACHE_PATH": str(lab.scratch / "jit-cache"), "CUDA_CACHE_DISABLE": "0"}
        with lab.start(f"{self.name}-{name}", [*wrapper, *line], env, timeout=120) as process:
            process.finish(must_succeed=False)
        return process

    def run(self, lab: Lab, verdict: Verdict) -> None:
        bare = self.play(lab, "bare")
        expect_success(verdict, bare)
        for mode in ("always", "on"):
            if not verdict.problems:
                self.compare(lab, verdict, bare, mode)

    def compare(self, lab: Lab, verdict: Verdict, bare: Process, mode: str) -> None:
        # There is no recording, which would fill the archive.
        path = lab.results / f"{self.name}-{mode}.json"
        options = (f"--auto-graph={mode}", "--fail-on", "error", "--json", str(path))
        auto = self.play(lab, mode, lab.graphwarden, "run", *options, "--")
        expect_success(verdict, auto)

        if different := differences(bare, auto):
            verdict.problems.append(f"--auto-graph={mode} changed {describe(different)}")
            unsteady = differences(bare, self.play(lab, "bare-again"))
            verdict.note(f"a second bare run changed {describe(unsteady) if unsteady else 'none'}")
        if verdict.problems:
            return
        verdict.expect(bare.stdout == auto.stdout, "one run printed more than the other")

        report = Report(self.name, json.loads(path.read_text()))
        launches, replayed = int(bare.stdout.split()[-1]), report.total("auto_launches")
        patches, own = report.total("auto_patches"), report.data["processes"][0]["auto_graph"]
        verdict.expect(not report.data["simulated"], "it ran on the simulated driver")
        verdict.expect(own["worker_launches"], "the worker made no launch")
        verdict.expect(own["reused_captures"], "no capture was spared")
        if mode == "always":
            verdict.expect(replayed >= LEAST_REPLAYED * launches, "too few launches were replayed")
            verdict.expect(patches, "no executable was patched")
        verdict.note(
            f"{mode}: {PROGRAMS} programs agree; of {launches} launches {replayed / launches:.0%} "
            f"were replayed and {own['worker_launches'] / launches:.0%} made by the worker; "
            f"{patches} patches, {own['reused_captures']} captures spared, {own['rests']} "
            f"back-offs; {report.describe()}"
        )


CHECKS: list[Check] = [Differential()]
