"""What `graphwarden run` costs whole programs, and a launch beside what other tools do."""

import statistics
import sys
from dataclasses import dataclass, replace

from checks import auto_programs
from checks.auto_graph import Comparison, Rates
from checks.frameworks import require
from harness import gcc
from harness.arms import BARE, RUN, Arm
from harness.lab import PROGRAMS, Check, Lab, tool, traced_into
from harness.process import Command
from harness.report import live_report, wrapper
from harness.spread import with_interval
from harness.turns import Runner, take_rounds
from harness.verdict import Verdict

# A second bare process shows how far two equal ones differ.
CONTROL = "bare-again"


@dataclass(frozen=True)
class WholeProgram(Comparison):
    def arms(self, lab: Lab) -> list[Arm]:
        further = [replace(arm, options=()) for arm in lab.plan.further_arms]
        return [Arm(BARE), Arm(RUN, ()), Arm(CONTROL), *further]

    def note_rates(self, lab: Lab, verdict: Verdict, rates: Rates) -> None:
        bare = rates[BARE]
        low, median, high = statistics.quantiles(bare)
        verdict.note(
            f"bare: {median:.1f} {self.program.unit} "
            f"(quartiles {low:.1f}, {high:.1f}; {len(bare)} rounds)"
        )
        for arm in [arm for arm in rates if arm != BARE]:
            ratios = [ours / theirs for ours, theirs in zip(rates[arm], bare, strict=True)]
            verdict.note(f"{arm}/{BARE}: {with_interval(ratios, 4)}")
        report = live_report(lab, f"{self.name}-{RUN}")
        calls = report.data["coverage"]["calls"]
        busy_ms = sum(key["busy_ms"] for key in report.cache_keys())
        launches = [report.total(f"{kind}_launches") for kind in ("kernel", "graph")]
        verdict.note(
            f"{calls} calls ({launches[0]} kernel and {launches[1]} graph launches, "
            f"{report.total('updates')} updates) in steps of {busy_ms:.0f} ms together"
        )
        verdict.expect(report.complete, f"coverage is {report.data['coverage']}")


class Beside:
    """A process for each tool. They take their turns through files, since the tools keep stdin."""

    name = "cost-beside"
    RELAY = 'mkfifo "$0"; cat <&0 >"$0" & "$@" </dev/null >&2'

    def start(self, lab: Lab, arm: str, outside: Command, *options: str) -> Runner:
        name, library = (
            f"{self.name}-{arm}",
            gcc.build(lab, "plain-launches.so", "plain_launches.c", "-shared", "-fPIC"),
        )
        turns, answers = lab.scratch / f"{name}.turns", lab.results / f"{name}.out"
        program: Command = [
            sys.executable,
            PROGRAMS / "plain_launches.py",
            library,
            turns,
            answers,
            *options,
        ]
        process = lab.start(name, ["bash", "-c", self.RELAY, turns, *outside, *program])
        return Runner(lab.cleanup.enter_context(process))

    def runners(self, lab: Lab) -> dict[str, Runner]:
        def start_all() -> dict[str, Runner]:
            trace = traced_into(lab.scratch / "beside")
            runners = {
                BARE: self.start(lab, BARE, []),
                CONTROL: self.start(lab, CONTROL, []),
                "graphwarden": self.start(
                    lab, "graphwarden", wrapper(lab, self.name, keep_recording=False)
                ),
                "Nsight Systems": self.start(lab, "nsys", trace),
                "PyTorch's profiler": self.start(lab, "profiler", [], "--profiler"),
                "compute-sanitizer": self.start(lab, "sanitizer", [tool("compute-sanitizer")]),
            }
            for runner in runners.values():
                runner.wait_until_started(lab)
            return runners

        return lab.once(self.name, start_all)

    def prepare(self, lab: Lab) -> None:
        require("torch")
        self.runners(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        verdict.measurement = True
        runners = self.runners(lab)
        take_rounds(lab, list(runners.values()), 1.5 * lab.plan.rounds_factor)
        for runner in runners.values():
            runner.process.end()
        bare = runners.pop(BARE).turns[1:]
        for kind in ("kernel", "replay"):
            own = with_interval([turn[kind] for turn in bare], 0)
            verdict.note(f"bare {kind}: {own} ns in {len(bare)} rounds")
            for arm, runner in runners.items():
                if runner.failure:
                    raise runner.failure
                added = [
                    ours[kind] - its[kind] for ours, its in zip(runner.turns[1:], bare, strict=True)
                ]
                verdict.note(f"  {arm} adds {with_interval(added, 0)} ns")


CHECKS: list[Check] = [
    Beside(),
    WholeProgram("cost-llama-healthy", auto_programs.PLAIN_DECODING, seconds=4),
    WholeProgram("cost-llama-storm", auto_programs.STORM, seconds=7),
    WholeProgram("cost-mlx", auto_programs.MLX, seconds=3),
]
