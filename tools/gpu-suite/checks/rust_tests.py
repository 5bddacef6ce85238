"""A Rust test binary whose tests share a context: two break each other, and one crashes."""

import json
import signal

from harness.lab import Check, Lab
from harness.process import Process
from harness.report import Report, read_report, wrapper
from harness.verdict import Verdict

BINARY = "shared_cuda"
CLASHING_TESTS = ("captures_a_decode_step_in_global_mode", "polls_an_event_without_the_lock")
CRASHING_FUNCTION = "blocks_for_cached_kernel"
NO_FAILED_CALL = "no cuda call"
TESTS_FAILED = 101


def expect_finding(verdict: Verdict, report: Report, finding_id: str, *words: str) -> None:
    """One finding with this id holds all the words, in any case."""
    texts = [json.dumps(finding).lower() for finding in report.named(finding_id)]
    if not texts:
        verdict.problems.append(f"{report.name} got no {finding_id}")
        return
    missing = min(([word for word in words if word not in text] for text in texts), key=len)
    verdict.expect(not missing, f"{finding_id} does not say {missing}")


class RustTests:
    name = "threads-rust-tests"

    def prepare(self, lab: Lab) -> None:
        lab.bundled(BINARY)

    def run_tests(
        self, lab: Lab, verdict: Verdict, part: str, status: int, *options: str
    ) -> tuple[Process, Report]:
        name = f"{self.name}-{part}"
        command = [*wrapper(lab, name), lab.bundled(BINARY), "--ignored", *options]
        with lab.start(name, command, timeout=30) as process:
            process.finish(must_succeed=False)
        if not verdict.problems:
            verdict.stderr = process.stdout + process.stderr
        problem = f"{name} exited with {process.exit_status}, not {status}"
        verdict.expect(process.exit_status == status, problem)
        report = read_report(lab, verdict, name)
        report.note_findings(verdict)
        return process, report

    def run(self, lab: Lab, verdict: Verdict) -> None:
        together = ("--test-threads", "16", "--skip", "divides")
        process, report = self.run_tests(lab, verdict, "capture", TESTS_FAILED, *together)
        failed = [line.split()[1] for line in process.stdout.splitlines() if "... FAILED" in line]
        verdict.expect(set(failed) == set(CLASHING_TESTS), f"the tests that failed are {failed}")
        expect_finding(verdict, report, "capture-broken", *CLASHING_TESTS)

        _, report = self.run_tests(lab, verdict, "crash", -signal.SIGFPE, "divides")
        expect_finding(verdict, report, "crash", CRASHING_FUNCTION, NO_FAILED_CALL)


CHECKS: list[Check] = [RustTests()]
