"""Timed turns of programs that stay alive between them.

Such a program prints a JSON line once it has started, then does a turn and prints another for each
line on its stdin, and ends when that closes.
"""

import contextlib
import os
import signal
import time
from dataclasses import dataclass, field

from harness.lab import Lab
from harness.process import Json, Process
from harness.verdict import FailedError

START_SECONDS = 180
TURN_SECONDS = 15
LEAST_ROUNDS = 3


@dataclass
class Runner:
    """A program that fails takes no more turns, and the others go on."""

    process: Process
    is_sampled: bool = False
    # The first is the warm-up.
    turns: list[Json] = field(default_factory=list)
    failure: FailedError | None = None
    # Of the process that uses the GPU, where that could be told.
    pid: int | None = None

    def wait_until_started(self, lab: Lab) -> None:
        try:
            started = self.process.next_json(lab.allow(self.process.name, START_SECONDS))
            self.pid = started.get("pid") or self.process.cuda_pid()
        except FailedError as failure:
            self._give_up(failure)

    def pin(self, core: int) -> None:
        """Its main thread only."""
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(self.pid, {core})

    def take_turn(self, lab: Lab) -> None:
        try:
            timeout = lab.allow(f"a turn of {self.process.name}", TURN_SECONDS)
            self._toggle_sampler()
            self.process.send_line()
            self.turns.append(self.process.next_json(timeout))
            self._toggle_sampler()
        except FailedError as failure:
            self._give_up(failure)

    def _toggle_sampler(self) -> None:
        if self.is_sampled and self.pid:
            os.kill(self.pid, signal.SIGPROF)

    def _give_up(self, failure: FailedError) -> None:
        self.failure = failure
        # A program that hangs may be keeping the GPU busy.
        self.process.end()


def take_rounds(lab: Lab, runners: list[Runner], seconds_each: float) -> None:
    """A round to warm up, then timed ones until the runners have had `seconds_each` on average.

    Cores differ in speed, and a process tends to stay on one. So all are pinned to the same one in
    a round, and to the next in the next.
    """
    cores = sorted(os.sched_getaffinity(0))

    def working() -> list[Runner]:
        return [runner for runner in runners if not runner.failure]

    def take_round(number: int) -> float:
        """Returns the mean length of its turns."""
        order, lengths = working(), []
        first = number % len(order)
        for runner in order[first:] + order[:first]:
            if number:
                runner.pin(cores[number % len(cores)])
            start = time.monotonic()
            runner.take_turn(lab)
            if not runner.failure:
                lengths.append(time.monotonic() - start)
        return sum(lengths) / max(len(lengths), 1)

    if working():
        take_round(0)
    rounds, spent = 0, 0.0
    while len(working()) > 1 and (rounds < LEAST_ROUNDS or spent < seconds_each):
        rounds += 1
        spent += take_round(rounds)
