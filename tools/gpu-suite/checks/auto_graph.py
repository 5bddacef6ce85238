"""How fast programs are under `graphwarden run --auto-graph`, beside `run` alone and bare."""

import itertools
import json
import os
import statistics
from dataclasses import dataclass, field, replace

from checks import turn_programs
from checks.comparison import Comparison, reports
from checks.turn_programs import Program
from harness import gcc, samples
from harness.arms import (
    AUTO,
    AUTO_GRAPH,
    BARE,
    CAPTURED,
    DROPPED,
    OTHER_OUTPUT,
    OWN_GRAPHS,
    RUN,
    Arm,
)
from harness.lab import Check, Lab
from harness.process import Command, Env, Process
from harness.report import Report, read_report
from harness.turns import Runner
from harness.verdict import Verdict


@dataclass(frozen=True)
class Goal:
    """The least speed of the auto arm, as a multiple of another arm's."""

    base: str
    least: float

    def judge(self, verdict: Verdict, got: float) -> None:
        problem = f"{AUTO}/{self.base} is {got:.3f}, and must be at least {self.least}"
        verdict.expect(got >= self.least, problem)


NO_HARM = Goal(RUN, 0.99)
# Of the time saved that the report gives.
MOST_ERROR = 0.25
CORES = itertools.cycle(sorted(os.sched_getaffinity(0)))


def note_replays(verdict: Verdict, arm: str, report: Report) -> None:
    totals = report.data["totals"]
    replayed, launches = totals["auto_launches"], totals["kernel_launches"]
    verdict.note(
        f"{arm}: {replayed} of {launches} kernel launches ({replayed / max(launches, 1):.1%}) in "
        f"{totals['auto_graph_launches']} graph launches, {totals['auto_patches']} patches, "
        f"{totals['auto_saved_ms']:.0f} ms saved"
    )
    for process in report.data["processes"]:
        verdict.note(f"  {json.dumps(process.get('auto_graph'), separators=(',', ':'))}")
    if not report.complete:
        verdict.note(f"  coverage: {'; '.join(report.data['coverage']['gaps'])}")


@dataclass(frozen=True)
class AutoGraph(Comparison):
    seconds: float = 1.4
    gain: Goal | None = None
    # For every arm but those in `references`, which are bare.
    env: Env = field(default_factory=dict)
    references: tuple[Arm, ...] = ()
    # The program of the reference `captured`.
    captured: Program | None = None
    # The id of a finding that must be marked as repaired.
    repairs: str = ""
    # The turns' worth of work that it does to start up.
    start_up_turns: int = 0
    has_one_core: bool = False

    def arms(self, lab: Lab) -> list[Arm]:
        run = [Arm(RUN, ())] if lab.plan.with_run_arm else []
        further = [replace(arm, options=AUTO_GRAPH) for arm in lab.plan.further_arms]
        own = [Arm(BARE), *run, Arm(AUTO, AUTO_GRAPH, is_recorded=True), *further]
        return [*(replace(arm, env={**self.env, **arm.env}) for arm in own), *self.references]

    def start_program(self, lab: Lab, arm: Arm, name: str, wrap: Command) -> Process:
        if arm.name == DROPPED:
            library = gcc.build(lab, "drop_launches.so", "drop_launches.c", "-shared", "-fPIC")
            others = samples.environment(lab)["LD_PRELOAD"] if lab.plan.is_sampled else ""
            wrap = [*wrap, "env", f"LD_PRELOAD={library}:{others}"]
        if self.has_one_core:
            wrap = ["taskset", "-c", str(next(CORES)), *wrap]
        program = self.captured if self.captured and arm.name == CAPTURED else self.program
        return program.start(lab, name, wrap, arm.env)

    def judge(self, lab: Lab, verdict: Verdict, runners: list[Runner]) -> None:
        references = [arm.name for arm in self.references]
        further = [arm.name for arm in lab.plan.further_arms]
        pairs = [(AUTO, base) for base in (BARE, RUN, *references) if base not in OTHER_OUTPUT]
        pairs += [(arm, BARE) for arm in (RUN, *references)]
        pairs += [(arm, base) for arm in further for base in (AUTO, BARE)]
        ratios = self.compare_rates(verdict, runners, pairs)
        goals = [goal for goal in (self.gain, NO_HARM) if goal and (AUTO, goal.base) in ratios]
        for goal in goals:
            goal.judge(verdict, ratios[AUTO, goal.base])
        verdict.measurement = not goals

        for arm in (AUTO, *further):
            for _, report in reports(lab, runners, arm)[:1]:
                note_replays(verdict, arm, report)
        ended = reports(lab, runners, AUTO)
        for _, report in ended:
            self.judge_report(verdict, report)
            if (lab.results / f"{report.name}.gwr").exists():
                read_report(lab, verdict, report.name)
        if self.gain and ended and (AUTO, BARE) in ratios:
            self.judge_time_saved(verdict, runners, [report for _, report in ended])

    def judge_report(self, verdict: Verdict, report: Report) -> None:
        verdict.expect(report.launches, f"{report.name}: no launch was seen")
        if self.repairs:
            marks = [finding["repaired"] for finding in report.named(self.repairs)]
            problem = f"{self.repairs} is {'not marked as repaired' if marks else 'not reported'}"
            verdict.expect(marks and all(marks), f"{report.name}: {problem}")

    def judge_time_saved(self, verdict: Verdict, runners: list[Runner], all_: list[Report]) -> None:
        turns = len(runners[0].seconds) + self.start_up_turns
        milliseconds: dict[str, list[float]] = {}
        for runner in (it for it in runners if not it.failure):
            own = 1e3 * turns * statistics.mean(runner.seconds[1:])
            milliseconds.setdefault(runner.arm, []).append(own)

        def against(arm: str) -> float:
            return statistics.median(milliseconds[arm]) - statistics.median(milliseconds[AUTO])

        def describe(arm: str) -> str:
            pairs = [base - auto for base in milliseconds[arm] for auto in milliseconds[AUTO]]
            spread = f"by process {min(pairs):.0f} to {max(pairs):.0f}"
            return f"{against(arm):.0f} measured against {arm} ({spread})"

        measured = against(BARE)
        each = [report.total("auto_saved_ms") for report in all_]
        bases = ", ".join(describe(arm) for arm in (BARE, RUN) if arm in milliseconds)
        verdict.note(f"ms saved: {' '.join(map(str, each))} reported, {bases}")
        is_near = abs(statistics.median(each) - measured) <= MOST_ERROR * abs(measured)
        verdict.expect(is_near, "the time saved is too far off")


CHECKS: list[Check] = [
    AutoGraph(
        "auto-llama-storm",
        turn_programs.STORM,
        seconds=2.5,
        gain=Goal(BARE, 1.33),
        repairs="warmup-reset-storm",
    ),
    AutoGraph("auto-llama-strict", turn_programs.STRICT, seconds=2.5, gain=Goal(BARE, 1.4)),
    AutoGraph(
        "auto-llama-no-graphs",
        turn_programs.PLAIN_DECODING,
        seconds=1,
        gain=Goal(OWN_GRAPHS, 0.95),
        env={"GGML_CUDA_DISABLE_GRAPHS": "1"},
        references=(Arm(OWN_GRAPHS),),
    ),
    AutoGraph(
        "auto-transformers",
        turn_programs.TRANSFORMERS,
        seconds=2,
        gain=Goal(BARE, 1.25),
        references=(Arm(CAPTURED),),
        captured=turn_programs.TRANSFORMERS_CAPTURED,
        start_up_turns=1,
    ),
    AutoGraph(
        "auto-amp-training",
        turn_programs.AMP_TRAINING,
        gain=Goal(BARE, 1.1),
        references=(Arm(DROPPED), Arm(CAPTURED)),
        captured=turn_programs.AMP_TRAINING_CAPTURED,
        start_up_turns=1,
    ),
    AutoGraph(
        "auto-resnet-1",
        turn_programs.RESNET_1,
        gain=Goal(BARE, 1.35),
        references=(Arm(DROPPED), Arm(CAPTURED)),
        captured=turn_programs.RESNET_1_CAPTURED,
    ),
    AutoGraph("auto-llama-healthy", turn_programs.PLAIN_DECODING),
    AutoGraph("auto-mlx", turn_programs.MLX),
    AutoGraph("auto-jax", turn_programs.JAX),
    AutoGraph("auto-random", turn_programs.RANDOM),
    AutoGraph("auto-random-with-work", turn_programs.RANDOM_WITH_WORK, gain=Goal(BARE, 1.1)),
    AutoGraph("auto-resnet-128", turn_programs.RESNET_128),
    AutoGraph("auto-training", turn_programs.TRAINING),
    AutoGraph("auto-ddp", turn_programs.DDP),
    AutoGraph("auto-one-core-resnet-1", turn_programs.RESNET_1, has_one_core=True),
    AutoGraph("auto-one-core-random", turn_programs.RANDOM, has_one_core=True),
]
