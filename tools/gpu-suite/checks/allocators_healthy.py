"""Correct PyTorch and CuPy programs get no error, warning or edge, and give their bare results."""

from concurrent.futures import Future

from checks.named_programs import HEALTHY, Named, Outcome, apart, chosen, expect_silence
from harness.batch import Batch
from harness.lab import Check, Lab
from harness.process import Json
from harness.verdict import Verdict


def queue_bare(lab: Lab, program: Named, watched: Future[Outcome]) -> Future[Json] | None:
    def bare() -> Json:
        # Inductor picks kernels by timing them, so only runs that share its cache agree, bare too.
        if program.is_slow:
            watched.exception()
        return program.result(lab, "bare", program.command())

    return None if lab.plan.selection.is_quick else program.queue(lab, "bare", bare)


def queue(lab: Lab, program: Named) -> tuple[Future[Outcome], Future[Json] | None]:
    watched = program.queue(lab, "run", lambda: program.watch(lab, "run"))
    return watched, queue_bare(lab, program, watched)


def judge(
    verdict: Verdict, program: Named, watched: Future[Outcome], bare: Future[Json] | None
) -> None:
    # A program that fails bare says nothing of graphwarden, so that failure comes first.
    expected = bare.result() if bare else None
    outcome = watched.result()
    expect_silence(verdict, outcome)
    outcome.report.expect_no_edges(verdict)
    for key in ("digest", "compiled") if expected else ():
        is_same = expected and expected.get(key) == outcome.result.get(key)
        verdict.expect(is_same, f"{program.name} differs from bare in its {key!r}")
    if outcome.report.findings():
        verdict.note(f"{program.name}: {outcome.report.describe()}")


class Healthy:
    name = "allocators-healthy"

    def programs(self, lab: Lab) -> list[Named]:
        return chosen(lab, lambda program: program.family == HEALTHY)

    def prepare(self, lab: Lab) -> None:
        for program in self.programs(lab):
            queue(lab, program)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        programs, passed = self.programs(lab), 0
        for program in programs:
            before = len(verdict.problems)
            with apart(verdict):
                judge(verdict, program, *queue(lab, program))
            passed += len(verdict.problems) == before
        verdict.note(f"{passed} of {len(programs)} programs pass")


CHECKS: list[Check] = [Healthy()]
