"""Timed turns of programs that stay alive between them.

Such a program prints a JSON line once it has started, then does a turn and prints another for each
line on its stdin, and ends when that closes.

A process is faster or slower by where the host happens to put it, so each arm is several. Nothing
is pinned: that would change how the program's threads, and the shim's, share the cores.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from harness.lab import Lab
from harness.process import Json, Process
from harness.spread import Timings
from harness.verdict import FailedError, Verdict

START_SECONDS = 180
TURN_SECONDS = 15
LEAST_ROUNDS = 3


@dataclass
class Runner:
    """One process of an arm. If it fails it takes no more turns, and the others go on."""

    arm: str
    process: Process
    # The first is the warm-up.
    turns: list[Json] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    failure: FailedError | None = None
    # The process that uses the GPU, if its stacks are sampled.
    sampled_pid: int | None = None

    def wait_until_started(self, lab: Lab) -> None:
        try:
            self.process.next_json(lab.allow(self.process.name, START_SECONDS))
        except FailedError as failure:
            self._give_up(failure)

    def take_turn(self, lab: Lab) -> None:
        try:
            timeout = lab.allow(f"a turn of {self.process.name}", TURN_SECONDS)
            self._toggle_sampler()
            start = time.monotonic()
            self.process.send_line()
            self.turns.append(self.process.next_json(timeout))
            self.seconds.append(time.monotonic() - start)
            self._toggle_sampler()
        except FailedError as failure:
            self._give_up(failure)

    def _toggle_sampler(self) -> None:
        if self.sampled_pid:
            os.kill(self.sampled_pid, signal.SIGPROF)

    def _give_up(self, failure: FailedError) -> None:
        self.failure = failure
        # A program that hangs may be keeping the GPU busy.
        self.process.end()


def start_runners(
    lab: Lab, arms: Iterable[str], start: Callable[[str, int], Process]
) -> list[Runner]:
    """Start every arm's processes at once. `start` gets an arm and a process's number, from 1."""
    names = list(arms)
    runners = [
        Runner(arm, lab.cleanup.enter_context(start(arm, number)))
        for number in range(1, lab.plan.processes + 1)
        for arm in names
    ]
    for runner in runners:
        runner.wait_until_started(lab)
    return runners


def take_rounds(lab: Lab, runners: list[Runner], seconds_each: float) -> None:
    """A round to warm up, then timed ones until the runners have had `seconds_each` on average."""

    def working() -> list[Runner]:
        return [runner for runner in runners if not runner.failure]

    def take_round(number: int) -> float:
        """Returns the mean length of its turns."""
        order, lengths = working(), []
        first = number % len(order)
        for runner in order[first:] + order[:first]:
            runner.take_turn(lab)
            if not runner.failure:
                lengths.append(runner.seconds[-1])
        return sum(lengths) / max(len(lengths), 1)

    if working():
        take_round(0)
    rounds, spent = 0, 0.0
    while working() and (rounds < LEAST_ROUNDS or spent < seconds_each * lab.plan.rounds_factor):
        rounds += 1
        spent += take_round(rounds)


def timings(runners: list[Runner], figure: str) -> dict[str, Timings]:
    """That field of the timed turns, for each arm whose processes all took every turn."""
    failed = {runner.arm for runner in runners if runner.failure}
    arms: dict[str, Timings] = {}
    for runner in runners:
        if runner.arm not in failed:
            own = [float(turn[figure]) for turn in runner.turns[1:]]
            arms.setdefault(runner.arm, Timings([])).processes.append(own)
    return arms


def expect_no_failure(verdict: Verdict, runners: list[Runner]) -> None:
    for runner in runners:
        if runner.failure:
            verdict.fail(runner.failure)


def expect_same_output(verdict: Verdict, runners: list[Runner]) -> None:
    """Each turn's digest is that of the first runner's turn."""
    first, *others = runners
    for runner in others:
        # A process that failed has fewer turns.
        pairs = zip(runner.turns, first.turns, strict=False)
        wrong = [n for n, (ours, its) in enumerate(pairs) if ours["digest"] != its["digest"]]
        if wrong:
            verdict.problems.append(
                f"the output of {runner.process.name} differs from {first.process.name}'s "
                f"in {len(wrong)} of its turns, first in turn {wrong[0]}"
            )
