"""The shim beside other tools in one process. Nothing here depends on timing."""

import sys
from dataclasses import dataclass

from checks.frameworks import require
from harness.lab import PROGRAMS, Check, Lab, tool, traced_into
from harness.process import Command, Process
from harness.report import read_report, wrapper
from harness.verdict import Verdict


@dataclass(frozen=True)
class PyTorch:
    name: str
    # Those that torchrun starts. With none, the program runs inside the profiler.
    workers: int = 0

    def process(self, lab: Lab) -> Process:
        launcher = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={self.workers}",
        ]
        command: Command = [
            *wrapper(lab, self.name),
            sys.executable,
            *(launcher if self.workers else []),
            PROGRAMS / "torch_in_company.py",
        ]
        return lab.once(
            self.name,
            lambda: lab.run(self.name, command, {"GLOO_SOCKET_IFNAME": "lo"}, timeout=150),
        )

    def prepare(self, lab: Lab) -> None:
        require("torch")
        self.process(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        results, report = self.process(lab).json_lines(), read_report(lab, verdict, self.name)
        verdict.stderr = self.process(lab).stderr
        verdict.expect(all(result["right"] for result in results), f"it gave {results}")
        report.expect_clean(verdict)
        users = [each for each in report.data["processes"] if each["totals"]["graph_launches"]]
        seen = sorted((each["rank"], each["totals"]["graph_launches"]) for each in users)
        ranks = range(self.workers) if self.workers else [None]
        verdict.expect(seen == [(rank, results[0]["replays"]) for rank in ranks], f"it saw {seen}")
        for each in users:
            verdict.note(f"{each['command']}, rank {each['rank']}, devices {each['devices']}")


@dataclass(frozen=True)
class Scenario:
    """A race has to be repaired, and kernels that wait on each other must be left alone."""

    name: str
    # `nsys` or `compute-sanitizer`, and whether it starts graphwarden or graphwarden starts it.
    other: str = ""
    is_outside: bool = False
    scenario: str = "alloc-race"

    def prepare(self, lab: Lab) -> None:
        pass

    def run(self, lab: Lab, verdict: Verdict) -> None:
        trace = lab.scratch / self.name
        other: Command = []
        if self.other == "nsys":
            other = traced_into(trace)
        elif self.other:
            other = [tool(self.other), "--error-exitcode", "1", "--report-api-errors", "no"]
        own = wrapper(lab, self.name)
        scenario: Command = [
            lab.graphwarden,
            "kernels",
            "run",
            self.scenario,
            "--json",
            "--rounds",
            "20",
        ]
        words = [*other, *own] if self.is_outside else [*own, *other]
        process = lab.run(self.name, [*words, *scenario])
        verdict.stderr = process.stderr
        report = read_report(lab, verdict, self.name)
        verdict.note(report.describe())
        verdict.expect('"wrong":0' in "".join(process.stdout.split()), f"it gave {process.stdout}")
        verdict.expect(
            report.complete and report.data["coverage"]["calls"], "its calls were not seen"
        )
        if not self.other:
            verdict.expect(not report.serious, "it is a correct program")
        elif self.other == "nsys":
            report.expect_serious(verdict, "alloc-not-ordered")
            traces = [path.stat().st_size for path in lab.scratch.glob(f"{self.name}.*")]
            verdict.expect(any(traces), "Nsight Systems wrote no trace")


CHECKS: list[Check] = [
    PyTorch("company-profiler"),
    PyTorch("company-torchrun", workers=2),
    Scenario("company-nsys-inside", "nsys"),
    Scenario("company-nsys-outside", "nsys", is_outside=True),
    Scenario("company-sanitizer-inside", "compute-sanitizer"),
    Scenario("company-sanitizer-outside", "compute-sanitizer", is_outside=True),
    Scenario("company-flag", scenario="flag-order"),
]
