"""How fast programs are under `graphwarden run --auto-graph`, beside `run` alone and bare."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from checks import auto_programs
from checks.auto_programs import Program
from harness import samples
from harness.arms import AUTO, AUTO_GRAPH, BARE, OWN_GRAPHS, RUN, Arm
from harness.lab import Check, Lab
from harness.process import Command, Env
from harness.report import Report, live_report, read_report, wrapper
from harness.turns import Runner, take_rounds
from harness.verdict import FailedError, Verdict

# The timed rates of each arm, in the order of the rounds.
Rates = dict[str, list[float]]


def ratio(rates: Rates, arm: str, base: str) -> float:
    return statistics.median(rates[arm]) / statistics.median(rates[base])


def describe_ratio(rates: Rates, arm: str, base: str) -> str:
    rounds = [ours / theirs for ours, theirs in zip(rates[arm], rates[base], strict=True)]
    low, _, high = statistics.quantiles(rounds, method="inclusive")
    return f"{arm}/{base} {ratio(rates, arm, base):.3f} ({low:.3f} to {high:.3f})"


@dataclass(frozen=True)
class Goal:
    """The least speed of the auto arm, as a multiple of another arm's."""

    base: str
    least: float
    exclusive: bool = False

    def judge(self, verdict: Verdict, rates: Rates) -> None:
        got = ratio(rates, AUTO, self.base)
        met = got > self.least if self.exclusive else got >= self.least
        wanted = f"{'above' if self.exclusive else 'at least'} {self.least}"
        verdict.expect(met, f"{AUTO}/{self.base} is {got:.3f}, and must be {wanted}")


NO_HARM = Goal(RUN, 0.98)


def expect_same_output(verdict: Verdict, runners: dict[str, Runner]) -> None:
    for arm, runner in runners.items():
        # An arm that failed has fewer turns.
        pairs = zip(runner.turns, runners[BARE].turns, strict=False)
        wrong = [n for n, (ours, bare) in enumerate(pairs) if ours["digest"] != bare["digest"]]
        verdict.expect(not wrong, f"the output of {arm} differs from bare in turns {wrong}")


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
class Comparison:
    name: str
    program: Program
    gain: Goal | None = None
    # The timed turns of one arm, together.
    seconds: float = 2.7
    # For every arm but those in `references`, which are bare.
    env: Env = field(default_factory=dict)
    references: tuple[Arm, ...] = ()
    # The id of a finding that must be marked as repaired.
    repairs: str = ""

    def arms(self, lab: Lab) -> list[Arm]:
        return [*lab.plan.arms, *self.references]

    def start(self, lab: Lab, arm: Arm) -> Runner:
        name = f"{self.name}-{arm.name}"
        wrap: Command = []
        if arm.options is not None:
            kept = arm.name == AUTO
            wrap = wrapper(lab, name, *arm.options, binary=arm.binary, keep_recording=kept)
        env = arm.env if arm in self.references else {**self.env, **arm.env}
        added = samples.environment(lab) if lab.plan.is_sampled else {}
        if arm.shim:
            added["LD_PRELOAD"] = f"{arm.shim}:{added.get('LD_PRELOAD', '')}"
        settings = [f"{variable}={value}" for variable, value in added.items()]
        if arm.shim:
            wrap = [*wrap, "env", *settings]
        elif settings:
            wrap = ["env", *settings, *wrap]
        process = self.program.start(lab, name, wrap, env)
        return Runner(lab.cleanup.enter_context(process), lab.plan.is_sampled)

    def runners(self, lab: Lab) -> dict[str, Runner]:
        def start_all() -> dict[str, Runner]:
            runners = {arm.name: self.start(lab, arm) for arm in self.arms(lab)}
            for runner in runners.values():
                runner.wait_until_started(lab)
            return runners

        return lab.once(self.name, start_all)

    def prepare(self, lab: Lab) -> None:
        self.program.prepare(lab)
        if lab.reserve(self.program.gib * len(self.arms(lab))):
            self.runners(lab)

    def finish(self, lab: Lab, runner: Runner) -> None:
        with runner.process as process:
            try:
                if runner.is_sampled and runner.pid and not runner.failure:
                    samples.keep(lab, process.name, runner.pid)
                if not runner.failure:
                    self.program.finish(lab, process)
            except FailedError as failure:
                runner.failure = failure

    def run(self, lab: Lab, verdict: Verdict) -> None:
        runners = self.runners(lab)
        take_rounds(lab, list(runners.values()), self.seconds * lab.plan.rounds_factor)
        # An arm that fails only as it ends still has its figures.
        rates = {
            arm: [self.program.rate(turn) for turn in runner.turns[1:]]
            for arm, runner in runners.items()
            if not runner.failure
        }
        with ThreadPoolExecutor(len(runners)) as pool:
            list(pool.map(lambda runner: self.finish(lab, runner), runners.values()))

        for failure in [runner.failure for runner in runners.values() if runner.failure]:
            verdict.problems.append(str(failure))
            verdict.stderr = verdict.stderr or failure.stderr
        expect_same_output(verdict, runners)
        if len(rates) > 1:
            self.note_rates(lab, verdict, rates)
            self.judge_rates(verdict, rates)
        for arm in self.arms(lab):
            report = lab.results / f"{self.name}-{arm.name}.json"
            if arm.options == AUTO_GRAPH and report.exists() and report.stat().st_size:
                self.read_arm_report(lab, verdict, arm.name)

    def note_rates(self, lab: Lab, verdict: Verdict, rates: Rates) -> None:
        medians = ", ".join(f"{arm} {statistics.median(each):.1f}" for arm, each in rates.items())
        rounds = max(map(len, rates.values()))
        verdict.note(f"{self.program.unit}, medians of {rounds} rounds: {medians}")
        bases = [BARE, RUN, *(arm.name for arm in self.references)]
        lines = [[*((AUTO, base) for base in bases), (RUN, BARE)]]
        lines += [[(arm.name, base) for base in (AUTO, *bases)] for arm in lab.plan.further_arms]
        for line in lines:
            if pairs := [pair for pair in line if set(pair) <= rates.keys()]:
                verdict.note(", ".join(describe_ratio(rates, *pair) for pair in pairs))

    def judge_rates(self, verdict: Verdict, rates: Rates) -> None:
        goals = [goal for goal in (self.gain, NO_HARM) if goal and {AUTO, goal.base} <= set(rates)]
        for goal in goals:
            goal.judge(verdict, rates)
        verdict.measurement = not goals

    def read_arm_report(self, lab: Lab, verdict: Verdict, arm: str) -> None:
        name = f"{self.name}-{arm}"
        if arm != AUTO:
            note_replays(verdict, arm, live_report(lab, name))
            return
        report = read_report(lab, verdict, name)
        note_replays(verdict, arm, report)
        seen = report.total("kernel_launches") + report.total("graph_launches")
        verdict.expect(seen, "no launch was seen")
        if self.gain:
            verdict.expect(report.total("auto_launches"), "no launch was replayed")
        if self.repairs:
            marks = [finding["repaired"] for finding in report.named(self.repairs)]
            problem = f"{self.repairs} is {'not marked as repaired' if marks else 'not reported'}"
            verdict.expect(marks and all(marks), problem)


CHECKS: list[Check] = [
    Comparison(
        "auto-llama-storm",
        auto_programs.STORM,
        Goal(BARE, 1.28),
        seconds=5,
        repairs="warmup-reset-storm",
    ),
    Comparison("auto-llama-strict", auto_programs.STRICT, Goal(BARE, 1.35), seconds=5),
    Comparison(
        "auto-llama-no-graphs",
        auto_programs.PLAIN_DECODING,
        Goal(OWN_GRAPHS, 0.95),
        seconds=2,
        env={"GGML_CUDA_DISABLE_GRAPHS": "1"},
        references=(Arm(OWN_GRAPHS),),
    ),
    Comparison("auto-llama-healthy", auto_programs.PLAIN_DECODING),
    Comparison("auto-transformers", auto_programs.TRANSFORMERS, Goal(BARE, 1, exclusive=True)),
    Comparison("auto-mlx", auto_programs.MLX),
    Comparison("auto-jax", auto_programs.JAX),
    Comparison("auto-training", auto_programs.TRAINING),
    Comparison("auto-random", auto_programs.RANDOM),
]
