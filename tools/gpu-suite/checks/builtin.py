"""graphwarden's own `demo` and `kernels check`."""

import json

from checks import races
from harness.lab import Check, Lab
from harness.process import Command, Json, Process
from harness.verdict import Verdict


def run_on_gpu(lab: Lab, verdict: Verdict, command: Command) -> Process:
    """Both verbs fall back to the simulated driver by themselves, which must not pass here."""
    with lab.start(verdict.name, [lab.graphwarden, *command], timeout=150) as process:
        process.finish(must_succeed=False)
    verdict.stderr = process.stdout + process.stderr
    verdict.expect(process.exit_status == 0, f"exited with {process.exit_status}")
    verdict.expect("simulated" not in verdict.stderr.lower(), "ran on the simulated driver")
    return process


class Demo:
    name = "demo"

    def prepare(self, lab: Lab) -> None:
        pass

    def run(self, lab: Lab, verdict: Verdict) -> None:
        process = run_on_gpu(lab, verdict, ["demo"])
        verdict.note(f"exit status {process.exit_status}; its output is in demo.out")


class Kernels:
    name = "kernels"

    def prepare(self, lab: Lab) -> None:
        pass

    def run(self, lab: Lab, verdict: Verdict) -> None:
        path = lab.results / "kernels.json"
        process = run_on_gpu(lab, verdict, ["kernels", "check", "--json", path])
        if not path.exists():
            raise process.failure("wrote no JSON")
        rows: list[Json] = json.loads(path.read_text())["rows"]

        for row in rows:
            name = row["scenario"]
            if row["skipped"]:
                verdict.note(f"{name}: skipped: {row['skipped']}")
                continue
            # A correct scenario whose order cannot be seen is its own twin, and has no race.
            is_race = not row["twin_edges_inserted"]
            if is_race and row["repair"] in ("edges", "hazards", "serialize") and row["rounds"]:
                bare, repaired = row["wrong_bare"], row["wrong_repaired"]
                races.expect_repaired(verdict, name, row["rounds"], bare, repaired)
            got = f"findings {row['findings']}, notes {row['notes']}, twin {row['twin_findings']}"
            verdict.expect(row["ok"], f"{name}: {'; '.join(row['problems'])} ({got})")
        verdict.note(f"{sum(row['ok'] for row in rows)} of {len(rows)} scenarios ok")


CHECKS: list[Check] = [Demo(), Kernels()]
