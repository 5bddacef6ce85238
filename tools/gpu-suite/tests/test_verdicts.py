"""The cost and shadow checks pass and fail when they should."""

import contextlib
import io
import json
import tempfile
import unittest
from pathlib import Path

from checks.cost import CHECKS, LIMITS, Launch, WholeProgram
from checks.shadows import Shadows
from checks.turn_programs import Python
from harness.arms import Arm, Plan
from harness.lab import Check, Lab
from harness.spread import Timings, describe_ratio
from harness.verdict import Verdict
from suite import run_checks

STAND_IN = Path(__file__).resolve().with_name("stand_in.py")


def verdict_of(check: Check, *further_arms: Arm) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        (Path(scratch) / "graphwarden").symlink_to(STAND_IN)
        lab = Lab(Path(scratch), Path(scratch), 300, Plan(1, 3, True, further_arms, False))
        with lab.cleanup:
            return next(run_checks(lab, [check]))


def stand_in(bare: str = "", under_run: str = "", **env: str) -> Python:
    return Python(str(STAND_IN), (), (bare, under_run), env)


def turn(rate: float, digest: str = "right") -> str:
    return json.dumps({"rate": rate, "digest": digest})


class VerdictTest(unittest.TestCase):
    def assert_fails(self, verdict: Verdict, *problems: str) -> None:
        self.assertEqual(len(verdict.problems), len(problems), verdict.problems)
        for got, expected in zip(verdict.problems, problems, strict=True):
            self.assertIn(expected, got)


class WholeProgramTest(VerdictTest):
    def verdict(self, under_run: str, *arms: Arm, name: str = "cost-mlx", **env: str) -> Verdict:
        return verdict_of(WholeProgram(name, stand_in(turn(1000), under_run, **env), 0), *arms)

    def test_each_limit_divides_pass_from_fail(self) -> None:
        for name in [check.name for check in CHECKS if check.name in LIMITS]:
            least = 1000 * LIMITS[name]
            self.assertEqual(self.verdict(turn(least + 1), name=name).status, "PASS")
            self.assert_fails(self.verdict(turn(least - 1), name=name), "must be at least")

    def test_a_program_with_no_limit_is_measured(self) -> None:
        self.assertEqual(self.verdict(turn(500), name="cost-cupy").status, "MEASURED")

    def test_every_process_has_its_median(self) -> None:
        details = self.verdict(turn(990), Arm("other", ())).details
        self.assertIn("bare 1000.0 1000.0 1000.0; run 990.0 990.0 990.0; other 990.0", details[0])

    def test_other_output_fails(self) -> None:
        self.assert_fails(self.verdict(turn(1000, "wrong")), *["differs"] * 3)

    def test_a_process_that_exits_fails(self) -> None:
        self.assert_fails(self.verdict("exit"), *["exited with 3"] * 3)

    def test_a_shim_that_saw_nothing_fails(self) -> None:
        self.assert_fails(self.verdict(turn(1000), SEEN="0"), *["no launch was seen"] * 3)

    def test_a_ratio_shows_the_noise_of_rounds_and_of_processes(self) -> None:
        ours, base = Timings([[80, 90, 100], [70, 80, 90]]), Timings([[100] * 3] * 2)
        expected = "0.8500 (by round 0.750 to 0.950, by process 0.800 to 0.900)"
        self.assertEqual(describe_ratio(ours, base), expected)


class LaunchTest(VerdictTest):
    def verdict(self, small: float, large: float, **env: str) -> Verdict:
        line = {"launches": 100.0, "64 bytes, added": small, "1,720 bytes, added": large}
        line |= {"64 bytes, bare": 3000, "1,720 bytes, bare": 3000}
        return verdict_of(Launch("cost-launch", stand_in("", json.dumps(line), **env), 0))

    def test_each_size_has_its_limit(self) -> None:
        self.assertEqual(self.verdict(60, 150).status, "PASS")
        self.assert_fails(self.verdict(61, 150), "64 bytes")
        self.assert_fails(self.verdict(60, 151), "1,720 bytes")

    def test_uncounted_launches_fail(self) -> None:
        self.assert_fails(self.verdict(0, 0, SEEN="399"), *["were counted"] * 3)


class ShadowsTest(VerdictTest):
    def verdict(self, lines: str) -> Verdict:
        good, tested = stand_in(SHADOW_LINES="equal 1\n"), stand_in(SHADOW_LINES=lines)
        return verdict_of(Shadows({"good": good, "tested": tested}))

    def test_graphs_that_are_read_back_pass_and_are_counted(self) -> None:
        verdict = self.verdict("equal 3\nread-back a clone\nequal 4\nread-back a clone\n")
        self.assertEqual(verdict.status, "PASS")
        expected = ["tested: 2 equal (7 nodes), 2 read back, 0 differ", "  x2 read-back a clone"]
        self.assertEqual(verdict.details[1:], expected)

    def test_a_difference_or_a_torn_line_fails(self) -> None:
        for line in ("differs edge 1 to 2", "equal 3equal 4", "qual 3"):
            self.assert_fails(self.verdict(f"equal 3\n{line}\n"), "tested: 1 shadow graphs differ")

    def test_a_program_with_no_equal_graph_fails(self) -> None:
        for lines in ("", "read-back a clone\n"):
            self.assert_fails(self.verdict(lines), "tested: no shadow graph")
