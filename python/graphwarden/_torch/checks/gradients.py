"""`capture-differs`: the warm-ups cleared their gradients, and the graph adds to old ones."""

import weakref
from typing import NamedTuple

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.rechecks import Writes
from graphwarden._torch.dataflow import FILLS, made, memory_of
from graphwarden._torch.operations import Call, Operation
from graphwarden._torch.warm_ups.history import History, writer_key
from graphwarden._torch.warm_ups.step_calls import is_backward
from graphwarden._torch.warm_ups.steps import Steps, Work

_MOST_WRITERS = 8
_REPLAYS = 2


class _Sum(NamedTuple):
    storage: int
    backward: Stack
    writes: Writes.Counter


def _accumulates(operation: Operation) -> bool:
    return operation.schema.name == "aten.add_" and is_backward(operation)


def _began_afresh(storage: int, history: History) -> bool:
    """Whether the gradient is of the last backward pass alone."""
    passes = 0
    for position in reversed(history.latest(writer_key(storage), _MOST_WRITERS)):
        writer = history[position]
        if any(it.storage == storage for it in made(writer)):
            return passes == 0
        if writer.schema.name in FILLS and passes:
            return passes == 1
        passes += _accumulates(writer)
    return False


def _uncleared(work: Work) -> tuple[int, Stack] | None:
    """A gradient that a step with an optimizer only adds to, and its line of `backward()`."""
    found, line, has_stepped = None, None, False
    for operation in work.operations:
        written = [it.storage for it in operation.written()]
        if not found and line and _accumulates(operation) and written[0] in work.inputs:
            found = written[0], line
        elif found and operation.schema.name in FILLS and found[0] in written:
            return None
        elif not is_backward(operation):
            line = operation.stack
            has_stepped |= bool(found) and not work.weights.isdisjoint(written)
    return found if has_stepped else None


class UnclearedGradients(Check):
    def __init__(self, steps: Steps) -> None:
        self._steps, self._writes = steps, Writes()
        self._sums: weakref.WeakKeyDictionary[Capture, _Sum] = weakref.WeakKeyDictionary()

    def eager(self, call: Call) -> None:
        self._writes.note(call.operation)

    def capture_ended(self, capture: Capture) -> None:
        found = _uncleared(self._steps.works[capture]) if len(self._steps.warm_ups) > 1 else None
        if found and _began_afresh(found[0], self._steps.history):
            self._sums[capture] = _Sum(*found, self._writes.counter(found[0]))

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (found := self._sums.get(capture)):
            return
        if capture.replays == 0:
            # Clearing them once, after the capture, is not enough.
            found.writes.count = 0
        elif capture.replays == _REPLAYS:
            del self._sums[capture]
            others = (memory_of(it).written for it in self._steps.works if it is not capture)
            if not found.writes.count and not any(found.storage in it for it in others):
                _findings.report(
                    "capture-differs",
                    "missing",
                    subject="zero_grad()",
                    operation=found.backward,
                    capture=capture.stack,
                    replay=stack,
                )
