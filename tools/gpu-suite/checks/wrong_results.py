"""`--verify` and `graphwarden.verify` tell why a graph is wrong, and leave right ones alone."""

from concurrent.futures import Future
from dataclasses import dataclass

from checks import allocators_healthy, numerical_errors
from checks.named_programs import (
    HEALTHY,
    Named,
    Outcome,
    apart,
    chosen,
    expect_silence,
    lines_shown,
)
from checks.numerical_errors import ABOUT_SPEED, BOTH, MISSED, NOT_CHECKED, TOLD
from harness.batch import Batch
from harness.lab import Check, Lab
from harness.process import Json
from harness.verdict import Verdict

LEAST_TOLD = 15
MOST_SLOWDOWN = 3
# What `step` would do now differs from the graph in these classes, and in no other.
TOLD_BY_ONE_LINE = {"frozen-branch", "frozen-scalar", "frozen-shape", "rebound-input-kept"}


def queue_verified(lab: Lab, program: Named, *, twin: bool = False) -> Future[Outcome]:
    label = "verify-twin" if twin else "verify"
    return program.queue(
        lab, label, lambda: program.watch(lab, label, twin=twin, options=("--verify",))
    )


def queue_one_line(lab: Lab, program: Named, *, twin: bool = False) -> Future[Outcome]:
    label = "one-line-twin" if twin else "one-line"
    return program.queue(lab, label, lambda: program.watch(lab, label, twin=twin, one_line=True))


class Healthy:
    name = "values-healthy"

    def queue(self, lab: Lab) -> dict[Named, tuple[Future[Outcome], Future[Json] | None]]:
        programs = chosen(lab, lambda program: program.family == HEALTHY)
        verified = {program: queue_verified(lab, program) for program in programs}
        return {
            program: (run, allocators_healthy.queue_bare(lab, program, run))
            for program, run in verified.items()
        }

    def prepare(self, lab: Lab) -> None:
        self.queue(lab)

    def slowdown(self, lab: Lab, program: Named, verified: Outcome, bare: Json) -> float:
        # The first run of a program that compiles fills the caches that the bare one then finds.
        if program.is_slow and verified.result["seconds"] > MOST_SLOWDOWN * bare["seconds"]:
            verified = program.watch(lab, "verify-cached", options=("--verify",))
        return float(verified.result["seconds"] / bare["seconds"])

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        runs, passed, slowdowns = self.queue(lab), 0, {}
        for program, (verified, bare) in runs.items():
            before = len(verdict.problems)
            with apart(verdict):
                allocators_healthy.judge(verdict, program, verified, bare)
                if bare:
                    ratio = self.slowdown(lab, program, verified.result(), bare.result())
                    slowdowns[program.name] = ratio
                    verdict.expect(ratio <= MOST_SLOWDOWN, f"{program.name}: {ratio:.1f} times")
            passed += len(verdict.problems) == before
        verdict.note(f"{passed} of {len(runs)} programs pass")
        if ranked := sorted(slowdowns, key=slowdowns.__getitem__):
            middle, worst = slowdowns[ranked[len(ranked) // 2]], slowdowns[ranked[-1]]
            verdict.note(f"{middle:.2f} times the bare time, and {worst:.2f} for {ranked[-1]}")


@dataclass(frozen=True)
class Score:
    name: str
    has_one_line: bool

    def queue(self, lab: Lab) -> dict[Named, tuple[Future[Outcome], Future[Outcome]]]:
        queue = queue_one_line if self.has_one_line else queue_verified
        programs = chosen(lab, numerical_errors.is_class)
        return {each: (queue(lab, each), queue(lab, each, twin=True)) for each in programs}

    def prepare(self, lab: Lab) -> None:
        self.queue(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        runs = self.queue(lab)
        column = "the one line" if self.has_one_line else "--verify"
        marks = numerical_errors.marks(lab)[column] = {each.name: NOT_CHECKED for each in runs}
        for program, (fault, twin) in runs.items():
            with apart(verdict):
                marks[program.name] = self.mark(verdict, program, fault.result(), twin.result())
        verdict.note(f"{numerical_errors.describe_score(marks)} are told")
        if not self.has_one_line and numerical_errors.are_all(list(runs)):
            is_enough = numerical_errors.score(marks) >= LEAST_TOLD
            verdict.expect(is_enough, f"at least {LEAST_TOLD} must be told")

    def mark(self, verdict: Verdict, program: Named, fault: Outcome, twin: Outcome) -> str:
        expect_silence(verdict, twin)
        verdict.expect(not twin.result["wrong"], f"{twin.report.name} is wrong")
        alarms = sorted(fault.report.serious - ABOUT_SPEED)
        found = [each for each in alarms if lines_shown(program, fault.report, each)]
        if self.has_one_line and program.name in TOLD_BY_ONE_LINE:
            verdict.expect("replay-differs" in found, f"{program.name} got no replay-differs")
        mark = MISSED if not found else BOTH if twin.report.serious else TOLD
        remarks = [each if each in found else f"{each} at another line" for each in alarms]
        verdict.note(f"{program.name:<27} {mark:<6}  {', '.join(remarks)}")
        return mark


CHECKS: list[Check] = [Healthy(), Score("values-score", False), Score("values-one-line", True)]
