"""The checks of the allocators pass and fail when they should, given each run's outcome."""

import contextlib
import io
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import checks
from checks import allocators_faults, named_programs, numerical_errors
from checks.named_programs import HEALTHY, Named, Outcome, catalog
from harness.arms import Plan, Selection
from harness.lab import Lab
from harness.process import Json
from harness.report import Report
from harness.verdict import FailedError, Verdict
from suite import run_checks

RACE = "missing-wait-stream"


def finding(program: Named, severity: str = "error", line: int = 0) -> Json:
    frames = [f"work (programs/{program.file}:{line or program.lines[0]})"]
    fixed = {"evidence": "proven", "repaired": False, "count": 1, "summary": ""}
    return {
        "id": program.finding,
        "severity": severity,
        "operations": [{"frames": frames}],
        **fixed,
    }


def good_run(program: Named, label: str) -> Json:
    """What the program prints and what its report has, as one flat object."""
    if program.family == HEALTHY:
        return {"digest": "right", "seconds": 1}
    rounds = 200 if program.file == "races.py" else 20
    is_right = label.endswith("twin") or (rounds == 200 and not label.endswith("bare"))
    findings = [finding(program)] if program.finding and not label.endswith("twin") else []
    return {"rounds": rounds, "wrong": 0 if is_right else rounds, "findings": findings}


def verdicts(
    only: str, selection: Selection, change: Callable[[Named, str], Json] = lambda *_: {}
) -> list[Verdict]:
    def result(program: Named, _: Lab, label: str, *__: object) -> Json:
        run = good_run(program, label) | change(program, label)
        return {
            key: run[key]
            for key in ("digest", "compiled", "rounds", "wrong", "seconds")
            if key in run
        }

    def watch(program: Named, lab: Lab, label: str, *_: object, **__: object) -> Outcome:
        run = good_run(program, label) | change(program, label)
        totals = {"kernel_launches": 1, "graph_launches": 0, "edges_inserted": run.get("edges", 0)}
        coverage = {"complete": True, "gaps": [], "blind_spots": run.get("blind_spots", [])}
        data = {"findings": run.get("findings", []), "totals": totals, "coverage": coverage}
        return Outcome(result(program, lab, label), Report(f"{program.name}-{label}", data), [])

    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.multiple(Named, result=result, watch=watch),
        mock.patch.object(named_programs, "require"),
        mock.patch.object(allocators_faults, "preloaded", lambda lab, p: watch(p, lab, "preload")),
        mock.patch.dict(numerical_errors.TOOLS, {"loud": lambda *_: True}, clear=True),
    ):
        lab = Lab(Path(scratch), Path(scratch), 60, Plan(1, 1, True, (), False, selection))
        return list(run_checks(lab, checks.named(only)))


class AllocatorsTest(unittest.TestCase):
    def assert_fails(self, only: str, name: str, label: str, change: Json, problem: str) -> None:
        (verdict,) = verdicts(only, Selection((name,)), lambda _, at: change if at == label else {})
        self.assertEqual(len(verdict.problems), 1, verdict.problems)
        self.assertIn(problem, verdict.problems[0])

    def test_the_catalog_is_whole(self) -> None:
        self.assertEqual(len({each.name for each in catalog()}), len(catalog()))
        self.assertEqual(sum(map(numerical_errors.is_class, catalog())), 18)
        for program in catalog():
            self.assertEqual(bool(program.lines), program.family != HEALTHY, program.name)

    def test_good_runs_pass_and_the_scores_stand_side_by_side(self) -> None:
        results = verdicts("allocators", Selection())
        self.assertEqual([each.status for each in results], ["PASS", "PASS", "PASS", "MEASURED"])
        self.assertRegex(results[-1].details[-1], "score +9 of 18 +0 of 18$")

    def test_a_healthy_program_must_be_left_alone(self) -> None:
        warning = finding(next(each for each in catalog() if each.name == RACE), "warning")
        changes: dict[str, Json] = {
            "differs": {"digest": "other"},
            "needs no edge": {"edges": 1},
            "was not followed": {"blind_spots": ["an allocator"]},
            "got unordered-access": {"findings": [warning]},
        }
        for problem, change in changes.items():
            self.assert_fails("allocators-healthy", "mem-pool", "run", change, problem)

    def test_verify_must_not_slow_a_healthy_program_or_change_what_it_compiles(self) -> None:
        self.assert_fails("values-healthy", "mem-pool", "verify", {"seconds": 3.1}, "3.1 times")
        self.assert_fails("values-healthy", "mem-pool", "verify", {"compiled": {}}, "'compiled'")

    def test_verify_must_tell_enough_classes_at_their_lines(self) -> None:
        def told_at(line: int) -> list[str]:
            def change(program: Named, label: str) -> Json:
                return {"findings": [finding(program, line=line)]} if label == "verify" else {}

            return verdicts("values-score", Selection(), change)[0].problems

        self.assertEqual(told_at(0), [])
        self.assertEqual(told_at(1), ["at least 15 must be told"])

    def test_a_race_must_be_real_found_and_repaired(self) -> None:
        race = next(each for each in catalog() if each.name == RACE)
        changes: list[tuple[str, Json, str]] = [
            ("run", {"wrong": 1}, "not repaired"),
            ("run", {"findings": [finding(race, "note")]}, "got no unordered-access"),
            ("run", {"findings": [finding(race, line=1)]}, "no frame"),
            ("run-bare", {"wrong": 99}, "too rare"),
            ("twin", {"findings": [finding(race)]}, "twin got"),
            ("twin", {"wrong": 1}, "twin is wrong"),
        ]
        for label, change, problem in changes:
            self.assert_fails("allocators-faults", RACE, label, change, problem)

    def test_an_alarm_on_the_twin_does_not_tell(self) -> None:
        def change(program: Named, _: str) -> Json:
            return {"findings": [finding(program)]} if program.name == "freed-input" else {}

        (verdict,) = verdicts("numerical-errors", Selection(), change)
        self.assertEqual(verdict.problems, ["at least 9 must be told"])

    def test_a_quick_run_has_no_bare_run_or_twin_and_survives_a_failure(self) -> None:
        labels = set()

        def change(program: Named, label: str) -> Json:
            labels.add(label)
            if program.name == "mem-pool":
                raise FailedError("mem-pool-run exited with 1", "KeyError: 3")
            return {}

        healthy, *_ = verdicts("allocators", Selection(("pools", RACE), is_quick=True), change)
        self.assertEqual(labels, {"run"})
        self.assertEqual(healthy.problems, ["mem-pool-run exited with 1: KeyError: 3"])
        self.assertEqual(healthy.details, ["1 of 2 programs pass"])
