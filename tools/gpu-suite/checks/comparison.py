"""Benchmarks that run one program in several arms, whose processes take turns."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from checks.turn_programs import Program
from harness import samples, turns
from harness.arms import OTHER_OUTPUT, Arm
from harness.lab import Lab
from harness.process import Command, Process
from harness.report import Report, live_report, wrapper
from harness.spread import describe_ratio
from harness.turns import Runner
from harness.verdict import FailedError, Verdict


@dataclass(frozen=True)
class Comparison(ABC):
    name: str
    program: Program
    # The timed turns of one process, together.
    seconds: float

    @abstractmethod
    def arms(self, lab: Lab) -> list[Arm]:
        """The first one's output is the right one."""

    @abstractmethod
    def judge(self, lab: Lab, verdict: Verdict, runners: list[Runner]) -> None:
        """Judge the turns, and the reports of the processes, which have ended."""

    def gib(self, lab: Lab) -> float:
        """An estimate of the GPU memory of all its processes."""
        return self.program.gib * len(self.arms(lab)) * lab.plan.processes

    def start(self, lab: Lab, arm: Arm, number: int) -> Process:
        name = f"{self.name}-{arm.name}-{number}"
        wrap: Command = []
        if arm.options is not None:
            record = arm.is_recorded and number == 1
            wrap = wrapper(lab, name, *arm.options, binary=arm.binary, record=record)
        added = samples.environment(lab) if lab.plan.is_sampled else {}
        if arm.shim:
            added["LD_PRELOAD"] = f"{arm.shim}:{added.get('LD_PRELOAD', '')}"
        settings = [f"{variable}={value}" for variable, value in added.items()]
        if arm.shim:
            wrap = [*wrap, "env", *settings]
        elif settings:
            wrap = ["env", *settings, *wrap]
        return self.start_program(lab, arm, name, wrap)

    def start_program(self, lab: Lab, arm: Arm, name: str, wrap: Command) -> Process:
        return self.program.start(lab, name, wrap, arm.env)

    def runners(self, lab: Lab) -> list[Runner]:
        arms = {arm.name: arm for arm in self.arms(lab)}

        def start(arm: str, number: int) -> Process:
            return self.start(lab, arms[arm], number)

        return lab.once(f"start {self.name}", lambda: turns.start_runners(lab, arms, start))

    def prepare(self, lab: Lab) -> None:
        self.program.prepare(lab)
        if self.name in lab.early_starters:
            self.runners(lab)

    def finish(self, lab: Lab, runner: Runner) -> FailedError | None:
        with runner.process as process:
            try:
                if not runner.failure:
                    self.program.finish(lab, process)
            except FailedError as failure:
                return failure
        return None

    def run(self, lab: Lab, verdict: Verdict) -> None:
        runners = self.runners(lab)
        for runner in runners if lab.plan.is_sampled else ():
            runner.sampled_pid = runner.process.cuda_pid()
        turns.take_rounds(lab, runners, self.seconds)
        turns.expect_no_failure(verdict, runners)
        for runner in runners:
            if runner.sampled_pid and not runner.failure:
                samples.keep(lab, f"{self.name}-{runner.arm}", runner.sampled_pid)
        # A process that fails only as it ends still has its figures.
        with ThreadPoolExecutor(len(runners)) as pool:
            for failure in filter(None, pool.map(lambda each: self.finish(lab, each), runners)):
                verdict.fail(failure)
        self.judge(lab, verdict, runners)

    def compare_rates(
        self, verdict: Verdict, runners: list[Runner], pairs: list[tuple[str, str]]
    ) -> dict[tuple[str, str], float]:
        """Expect equal output. Note the rates, and give each (arm, base) pair's ratio."""
        turns.expect_same_output(verdict, [it for it in runners if it.arm not in OTHER_OUTPUT])
        rates = turns.timings(runners, self.program.rate_field)
        rounds = max(len(runner.turns[1:]) for runner in runners)
        medians = "; ".join(f"{arm} {each.describe_processes(1)}" for arm, each in rates.items())
        verdict.note(f"{self.program.unit} by process, medians of {rounds} rounds: {medians}")
        ratios = {}
        for arm, base in pairs:
            if arm in rates and base in rates:
                verdict.note(f"{arm}/{base} {describe_ratio(rates[arm], rates[base])}")
                ratios[arm, base] = rates[arm].median / rates[base].median
        return ratios


def reports(lab: Lab, runners: list[Runner], arm: str) -> list[tuple[Runner, Report]]:
    """The arm's processes that ended well, each with its report."""
    ended = [each for each in runners if each.arm == arm and each.process.exit_status == 0]
    return [(each, live_report(lab, each.process.name)) for each in ended if not each.failure]
