"""`--verify` tells the values that a C program's graph has frozen."""

from dataclasses import dataclass

from checks import ci_programs
from checks.ci_programs import finding, frames
from harness.lab import Check, Lab
from harness.process import Command, Json
from harness.verdict import Verdict

# Each case, with the function that has its line and what its summary must say.
FAULTS = {
    "length": ("attend", "13 at capture, after 10, 11, 12"),
    "typed_double": ("decay_step", "3.25 at capture"),
    "copy_size": ("copy_step", "52 at capture"),
    "grows_later": ("attend", "10 at capture, then 11, 12, 13"),
}
HEALTHY = ("graph_for_each_size", "unrolled", "in_a_struct", "pointers")


@dataclass(frozen=True)
class FrozenInC:
    name: str = "verify-frozen-c"

    def prepare(self, lab: Lab) -> None:
        ci_programs.build(lab, "frozen")

    def found(self, lab: Lab, verdict: Verdict, case: str, twin: str) -> Json:
        name = f"{self.name}-{case}-{twin}"
        command: Command = [ci_programs.build(lab, "frozen"), case, twin]
        bare = lab.run(f"{name}-bare", command, ci_programs.ENV)
        process = ci_programs.run(lab, name, ["--verify"], command, ci_programs.ENV)
        verdict.expect(process.stdout == bare.stdout, f"{case} {twin} gave another result")
        return finding(lab, name, "frozen-value")

    def run(self, lab: Lab, verdict: Verdict) -> None:
        for case, (function, values) in FAULTS.items():
            found = self.found(lab, verdict, case, "faulty")
            verdict.note(found["summary"])
            is_told = values in found["summary"] and function in frames(found)
            verdict.expect(is_told, f"{case} was not told at its line")
        for case in ("length", *HEALTHY):
            found = self.found(lab, verdict, case, "correct")
            verdict.expect(not found["operations"], f"{case} is healthy: {found['summary']}")


CHECKS: list[Check] = [FrozenInC()]
