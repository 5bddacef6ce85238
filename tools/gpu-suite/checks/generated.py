"""Correct generated programs end with their bare data and return codes under default settings."""

import re
from dataclasses import dataclass

from harness.lab import Check, Lab
from harness.verdict import Verdict

BINARY = "generated"
TEST = "portable_programs_agree_on_a_gpu"
PROGRAMS = 500
AGREED = re.compile(r"^\d+ programs agree.*", re.MULTILINE)
# A count of failures of one kind, and the first of them.
FAILED = re.compile(r"^(\d+ failed by \w+ in mode \w+)\n +(.*)", re.MULTILINE)
SHOWN_CHARACTERS = 240


def failures(output: str) -> list[str]:
    return [f"{count}; first {first[:SHOWN_CHARACTERS]}" for count, first in FAILED.findall(output)]


@dataclass(frozen=True)
class Generated:
    name: str = "generated-programs"

    def prepare(self, lab: Lab) -> None:
        lab.bundled(BINARY)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        env = {
            "GRAPHWARDEN_UNDER_TEST": str(lab.graphwarden.resolve()),
            "GRAPHWARDEN_PROGRAMS": str(PROGRAMS),
            # Every process loads the same PTX, and would otherwise compile it again.
            "CUDA_CACHE_PATH": str(lab.scratch / "jit-cache"),
            "CUDA_CACHE_DISABLE": "0",
        }
        options = ("--exact", "--ignored", "--nocapture")
        with lab.start(self.name, [lab.bundled(BINARY), TEST, *options], env, 120) as process:
            process.finish(must_succeed=False)

        agreed = AGREED.findall(process.stdout)
        verdict.expect(agreed, "the test did not run to its end")
        # The programs that fail bare are listed on stdout, and the test's own failures on stderr.
        for line in [*agreed, *failures(process.stdout)]:
            verdict.note(line)
        verdict.problems += failures(process.stderr)
        if process.exit_status != 0:
            verdict.problems.append(f"{self.name} exited with {process.exit_status}")
            verdict.stderr = process.stderr


CHECKS: list[Check] = [Generated()]
