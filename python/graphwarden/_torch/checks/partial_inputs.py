"""`input-not-updated`: a batch fills only the start of an input, and older data counts too.

A server that pads leaves older data too. So the results are followed until the program picks rows
from them, which is healthy, or reduces all rows to one.
"""

import dataclasses
import math
import weakref
from typing import NamedTuple

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import FILLS, aten, made, memory_of, overwrites, reads
from graphwarden._torch.operations import Call, Operand, Operation
from graphwarden._torch.warm_ups.history import writer_key
from graphwarden._torch.warm_ups.steps import Steps

_COMPARISONS = aten("lt", "le", "gt", "ge", "eq", "ne")
# With another tensor these keep every row. Others, such as a product, may mask or pick rows.
_KEEP_EVERY_ROW = _COMPARISONS | aten(
    "add", "add_", "sub", "cat", "stack", "addmm", "equal", "allclose", "mse_loss"
)
_SANITY_CHECKS = aten("isnan", "isinf")
_EXAMPLE_DATA = aten("randn", "rand", "randint", "randn_like", "rand_like", "normal_", "copy_")
# A ring buffer begins with example data and a write at its start too, and then moves on.
_LEAST_FILLS_OF_AN_EXAMPLE = 3
_MOST_FOLLOWED = 64


def _size(tensor: Operand) -> int:
    return math.prod(tensor.shape)


@dataclasses.dataclass
class _Buffer:
    """A storage that graphs read."""

    # The largest batch since the rest was cleared, and how many smaller ones pass unsuspected.
    largest: Operand | None = None
    grace: int = 0
    # The count of replays at a fill with a constant, which is padding if a batch follows at once.
    constant_at: int | None = None
    is_written: bool = False
    # It is written in other ways, as a cache or a weight is.
    is_state: bool = False
    readers: weakref.WeakSet[Capture] = dataclasses.field(default_factory=weakref.WeakSet)


class _Batch(NamedTuple):
    """It is smaller than the one before in one dimension."""

    tensor: Operand
    dimension: int
    stack: Stack


class _Reading(NamedTuple):
    """How a graph reads an input, and the results that all of that reaches."""

    tensor: Operand
    stack: Stack
    results: dict[int, Operand]


class _Suspicion(NamedTuple):
    capture: Stack
    replay: Stack
    reading: _Reading
    batch: _Batch

    def has_rows(self, tensor: Operand) -> bool:
        filled, shape = self.batch.tensor, tensor.shape
        rows = _size(self.reading.tensor) * filled.shape[self.batch.dimension] // _size(filled)
        return rows in shape or (len(shape) > 1 and shape[0] % rows == 0)

    def report(self) -> None:
        _findings.report(
            "input-not-updated",
            "partial",
            captured=str(list(self.reading.tensor.shape)),
            now=str(list(self.batch.tensor.shape)),
            changed=self.batch.stack,
            operation=self.reading.stack,
            capture=self.capture,
            replay=self.replay,
        )


def _reading(capture: Capture, storage: int) -> _Reading:
    whole, reader = max(memory_of(capture).inputs[storage], key=lambda it: _size(it[0]))
    reached = {storage: whole}
    for operation in capture.operations:
        depends = any(
            it.storage in reached and _size(it) >= _size(reached[it.storage])
            for it in reads(operation)
        )
        for it in made(operation):
            reached.pop(it.storage, None)
        if depends:
            reached.update((it.storage, it) for it in (*made(operation), *operation.written()))
    reached.pop(storage, None)
    return _Reading(whole, reader.stack, reached)


def _may_mask(buffer: _Buffer, readers: list[tuple[Operand, Operation]]) -> bool:
    """It may be a mask, a length or an index, and is no weight or learning rate."""
    return buffer.is_written and any(
        not it.dtype.is_floating_point
        or by.schema.name in _COMPARISONS
        or (_size(it) > 1 and not buffer.is_state)
        for it, by in readers
    )


class PartialInputs(Check):
    def __init__(self, steps: Steps) -> None:
        self._steps, self._history = steps, steps.history
        self._buffers: dict[int, _Buffer] = {}
        self._short: dict[int, _Batch] = {}
        self._replays = 0
        self._readings: weakref.WeakKeyDictionary[Capture, dict[int, _Reading]]
        self._readings = weakref.WeakKeyDictionary()
        # What older data has reached since the latest replay: its results, and what came of them.
        self._suspicion: _Suspicion | None = None
        self._derived: dict[int, Operand] = {}
        self._followed = 0

    def capture_ended(self, capture: Capture) -> None:
        memory = memory_of(capture)
        self._readings[capture] = {}
        for storage in memory.inputs:
            buffer = self._buffers.get(storage)
            if not buffer or not buffer.readers:
                buffer = self._buffers[storage] = self._new_buffer(storage)
                self._short.pop(storage, None)
            buffer.readers.add(capture)
            buffer.is_state |= storage in memory.written

    def _new_buffer(self, storage: int) -> _Buffer:
        for position in self._history.latest(writer_key(storage), 1):
            writer = self._history[position]
            example = next(writer.results(), None)
            if writer.schema.name in _EXAMPLE_DATA and example and example.address == storage:
                return _Buffer(example, _LEAST_FILLS_OF_AN_EXAMPLE - 1)
        return _Buffer()

    def eager(self, call: Call) -> None:
        if not self._buffers:
            return
        operation = call.operation
        if self._suspicion:
            self._follow(operation, self._suspicion)
        if operation.schema.written:
            for it in operation.written():
                if (buffer := self._buffers.get(it.storage)) and _size(it):
                    buffer.is_written = True
                    self._short.pop(it.storage, None)
                    if not buffer.is_state:
                        self._note_write(buffer, it, operation)

    def _note_write(self, buffer: _Buffer, tensor: Operand, operation: Operation) -> None:
        name, is_at_start = operation.schema.name, tensor.address == tensor.storage
        is_constant = name in FILLS
        if is_constant and (name != "aten.fill_" or not is_at_start):
            buffer.largest = None
            return
        largest = None if buffer.constant_at == self._replays else buffer.largest
        buffer.constant_at = None
        if not is_at_start or not overwrites(operation):
            buffer.is_state = True
        elif not largest or _size(tensor) >= _size(largest):
            buffer.largest, buffer.grace = tensor, 0
            buffer.constant_at = self._replays if is_constant else None
        elif tensor.strides != largest.strides:
            buffer.is_state = True
        elif buffer.grace:
            buffer.grace -= 1
        else:
            sizes = enumerate(zip(tensor.shape, largest.shape, strict=True))
            dimension = next(number for number, (now, before) in sizes if now < before)
            self._short[tensor.storage] = _Batch(tensor, dimension, operation.stack)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        self._replays += 1
        self._suspicion = None
        if not self._short or (readings := self._readings.get(capture)) is None:
            return
        inputs = memory_of(capture).inputs
        for storage in self._short.keys() & inputs.keys():
            if storage not in readings:
                others = (it for it in inputs if it not in self._short)
                if any(_may_mask(self._buffers[it], inputs[it]) for it in others):
                    del self._readings[capture]
                    return
                readings[storage] = _reading(capture, storage)
            reading, batch = readings[storage], self._short[storage]
            if reading.tensor.address == storage and _size(batch.tensor) < _size(reading.tensor):
                self._suspicion = _Suspicion(capture.stack, stack, reading, batch)
                self._derived, self._followed = {}, 0
                # A gradient is a sum over all rows.
                if not self._steps.works[capture].weights.isdisjoint(reading.results):
                    self._suspicion.report()

    def _follow(self, operation: Operation, suspicion: _Suspicion) -> None:
        if operation.schema.is_view:
            return
        self._followed += 1
        results, name = suspicion.reading.results, operation.schema.name
        sources = list(reads(operation))
        reached = [
            it
            for it in sources
            if (whole := self._derived.get(it.storage) or results.get(it.storage))
            and _size(it) >= _size(whole)
        ]
        new = made(operation)
        for it in new:
            self._derived.pop(it.storage, None)
        is_cleared = name in FILLS or name.startswith(("aten.masked_fill", "aten.index_"))
        if self._followed > _MOST_FOLLOWED or (
            is_cleared
            and any(
                it.storage in results or it.storage in self._derived for it in operation.written()
            )
        ):
            self._suspicion = None
        elif (
            reached
            and name not in _SANITY_CHECKS
            and (len(sources) == 1 or name in _KEEP_EVERY_ROW)
        ):
            outputs = (*new, *operation.written())
            if any(map(suspicion.has_rows, outputs)):
                self._derived.update((it.storage, it) for it in outputs)
            else:
                suspicion.report()
                self._suspicion = None
