"""Faults inside the allocators get their finding at their own line, and the races are repaired."""

from concurrent.futures import Future

from checks.faulty_runs import Fault, queue_fault, queue_twin
from checks.named_programs import Named, Outcome, apart, chosen, expect_silence, lines_shown
from harness.batch import Batch
from harness.daemon import daemon_for, preload_env
from harness.lab import Check, Lab
from harness.process import Command
from harness.verdict import Verdict

# A program with this many rounds is a race, which has to be repaired.
RACE_ROUNDS = 200
LEAST_WRONG_BARE = 100
# This one also runs under a plain preload, and with expandable segments.
IN_EVERY_SETTING = "missing-record-stream"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def preloaded(lab: Lab, program: Named) -> Outcome:
    command: Command = ["env", "-u", "PYTHONPATH", *program.command()]
    with daemon_for(lab, f"{program.name}-preload") as daemon:
        result = program.result(lab, "preload", command, preload_env(lab, daemon.socket))
        if not daemon.becomes_idle():
            raise daemon.process.failure("never showed that the program had ended")
        return Outcome(result, daemon.report(), [])


def queue_faults(lab: Lab, program: Named) -> list[Future[Fault]]:
    faults = [queue_fault(lab, program)]
    if program.name == IN_EVERY_SETTING:
        faults.append(queue_fault(lab, program, "preload", watch=lambda: preloaded(lab, program)))
        faults.append(queue_fault(lab, program, "expandable", EXPANDABLE))
    return faults


def judge_fault(verdict: Verdict, program: Named, fault: Fault) -> None:
    report, result = fault.watched.report, fault.watched.result
    shown = lines_shown(program, report, program.finding)
    verdict.note(
        f"{report.name}: {fault.describe()}; {report.describe()}; lines {shown} of {program.lines}"
    )
    verdict.problems += fault.watched.problems
    report.expect_serious(verdict, program.finding)
    if program.finding in report.serious:
        verdict.expect(shown, f"{report.name}: no frame is at a faulty line of {program.file}")
    if result["rounds"] != RACE_ROUNDS:
        verdict.expect(not fault.is_harmless, f"{report.name}: the fault does no harm bare")
        return
    verdict.expect(not result["wrong"], f"{report.name} was not repaired")
    if fault.bare:
        is_reliable = fault.bare["wrong"] >= LEAST_WRONG_BARE
        verdict.expect(is_reliable, f"{report.name}: the race is too rare bare to prove a repair")


class Faults:
    name = "allocators-faults"

    def programs(self, lab: Lab) -> list[Named]:
        return chosen(lab, lambda program: program.finding)

    def prepare(self, lab: Lab) -> None:
        for program in self.programs(lab):
            queue_faults(lab, program)
            queue_twin(lab, program)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        for program in self.programs(lab):
            for fault in queue_faults(lab, program):
                with apart(verdict):
                    judge_fault(verdict, program, fault.result())
            if twin := queue_twin(lab, program):
                with apart(verdict):
                    outcome = twin.result()
                    expect_silence(verdict, outcome)
                    verdict.expect(not outcome.result["wrong"], f"{outcome.report.name} is wrong")


CHECKS: list[Check] = [Faults()]
