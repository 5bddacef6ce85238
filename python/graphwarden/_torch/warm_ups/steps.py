"""Finds the eager steps that did a capture's work, before it and after it.

One captured operation is the anchor. Each eager run of it marks a step, and the capture's other
operations are aligned outward from there, past whatever else the program ran.
"""

import bisect
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch

from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import is_on_gpu, memory_of
from graphwarden._torch.operations import Call, Operation, operand
from graphwarden._torch.warm_ups.history import History, exact_key, loose_key, storage_key

MOST_STEPS = 6
_MOST_SKIPPED = 32
_MOST_ANCHORS = 64
# How much other work may lie within a step, beside twice its own.
OTHER_WORK = 128


class Step(NamedTuple):
    # The position in the history for each of the work's operations that the step ran.
    positions: dict[int, int]
    operations: dict[int, Operation]

    @property
    def first(self) -> int:
        return min(self.positions.values())

    @property
    def last(self) -> int:
        return max(self.positions.values())


def _align(
    wanted: Sequence[tuple[int, Hashable]], seen: Sequence[tuple[int, Hashable]]
) -> Iterator[tuple[int, int]]:
    """Pairs equal keys in order, skipping the fewest at each mismatch. `difflib` is quadratic."""
    places: dict[Hashable, list[int]] = {}
    for number, (_, key) in enumerate(seen):
        places.setdefault(key, []).append(number)
    at = other = 0
    while at < len(wanted) and other < len(seen):
        best: tuple[int, int] | None = None
        for skipped, (_, key) in enumerate(wanted[at : at + _MOST_SKIPPED]):
            if best and skipped >= sum(best):
                break
            later = places.get(key, [])
            if (found := bisect.bisect_left(later, other)) < len(later):
                candidate = skipped, later[found] - other
                best = min(best, candidate, key=sum) if best else candidate
        if best:
            at, other = at + best[0] + 1, other + best[1] + 1
            yield wanted[at - 1][0], seen[other - 1][0]
        else:
            at += _MOST_SKIPPED


class Work:
    """What a capture did on the GPU."""

    def __init__(self, capture: Capture, weights: set[int], history: History) -> None:
        self.operations = [
            it for it in capture.operations if it.schema.name != "aten.detach" and is_on_gpu(it)
        ]
        self.weights = weights
        self.inputs = memory_of(capture).inputs
        self.ended = history.end
        self._history = history

    def _anchors(self) -> Iterator[tuple[int, Hashable]]:
        """The more telling first: weights, then the program's lines, then other inputs."""
        numbered = list(enumerate(self.operations))
        for storages in (self.weights, None, self.inputs):
            for number, operation in numbered[:_MOST_ANCHORS]:
                if storages is None:
                    if operation.stack.own:
                        yield number, exact_key(operation)
                    continue
                for it in operation.inputs():
                    if it.storage in storages and not operation.schema.is_view:
                        yield number, storage_key(operation, it.storage)

    def _runs(self, key: Hashable) -> int:
        """How often the capture ran an anchor: in a loop over layers, or in unrolled steps."""
        return sum(
            key == exact_key(it) or any(key == storage_key(it, on.storage) for on in it.inputs())
            for it in self.operations
        )

    def steps(self, since: int = 0) -> list[Step]:
        """The latest eager steps from a position on, oldest first."""
        history = self._history
        found = (it for it in self._anchors() if history.latest(it[1], 1, since))
        anchor, key = next(found, (0, None))
        if key is None:
            return []
        runs = self._runs(key)
        hits = history.latest(key, runs * (MOST_STEPS + 1), since)
        starts = range(len(hits) % runs, len(hits), runs)[-MOST_STEPS:]
        keys = [
            exact if history.latest(exact := exact_key(it), 1, since) else loose_key(it)
            for it in self.operations
        ]
        numbered, known = list(enumerate(keys)), set(keys)
        reach = 2 * len(keys) + OTHER_WORK

        def seen(positions: range) -> list[tuple[int, Hashable]]:
            return [
                (position, it)
                for position, operation in history.on_gpu(positions[:reach])
                if (it := exact_key(operation)) in known or (it := loose_key(operation)) in known
            ]

        steps: list[Step] = []
        for start in starts:
            hit = hits[start]
            lowest = hits[start - 1] if start else since - 1
            highest = hits[start + runs] if start + runs < len(hits) else history.end
            positions = dict(_align(numbered[:anchor][::-1], seen(range(hit - 1, lowest, -1))))
            positions[anchor] = hit
            positions.update(_align(numbered[anchor + 1 :], seen(range(hit + 1, highest))))
            step = Step(positions, {number: history[it] for number, it in positions.items()})
            if self._has_same_weights(step):
                steps.append(step)
        return steps

    def _has_same_weights(self, step: Step) -> bool:
        """Or it is another layer's or model's work, by the same code."""
        same = [
            captured.storage == eager.storage
            for number, operation in step.operations.items()
            for captured, eager in zip(
                self.operations[number].inputs(), operation.inputs(), strict=False
            )
            if captured.storage in self.weights
        ]
        return 2 * sum(same) >= len(same)


class Steps(Check):
    """Serves the checks that come after it in the list, and reports nothing itself."""

    def __init__(self) -> None:
        self.history = History()
        self.works: weakref.WeakKeyDictionary[Capture, Work] = weakref.WeakKeyDictionary()
        # Of the capture that has just ended.
        self.warm_ups: list[Step] = []
        self._weights: set[int] = set()

    def eager(self, call: Call) -> None:
        self.history.add(call.operation)

    def captured(self, capture: Capture, call: Call) -> None:
        parameters = (it for it in call.args if isinstance(it, torch.nn.Parameter))
        self._weights.update(operand(it).storage for it in parameters)

    def capture_ended(self, capture: Capture) -> None:
        work = self.works[capture] = Work(capture, self._weights - {0}, self.history)
        self._weights = set()
        self.warm_ups = work.steps()
