"""`frozen-value`: a scalar, size or index that changes from one eager step to the next."""

import ast
import bisect
import contextlib
import dataclasses
import itertools
import weakref
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import control, objects
from graphwarden._reading.dataflow import Dataflow
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import made
from graphwarden._torch.operations import Operand, Operation, operands_in
from graphwarden._torch.warm_ups.history import exact_key, place_of
from graphwarden._torch.warm_ups.steps import Step, Steps, Work

_LEAST_SHARE = 0.75
_LEAST_EAGER_STEPS = 4
_MOST_LINES = 3
_MOST_REPLAYS = 1024
_LEAST_ADDRESS = 1 << 40

Numbers = tuple[float, ...]


def _numbers(value: Any) -> Numbers:
    """A tensor stands for its shape. NaN, addresses and an open slice's end are left out."""
    if type(value) is Operand:
        return value.shape
    if type(value) is tuple:
        return tuple([number for it in value for number in _numbers(it)])
    is_number = type(value) is float and value == value
    return (value,) if is_number or (type(value) is int and value < _LEAST_ADDRESS) else ()


def _all_numbers(operation: Operation) -> Numbers:
    return _numbers((operation.positional, operation.keywords))


def _shapes(operation: Operation) -> Hashable:
    return tuple(it.shape for it in (*operation.inputs(), *operation.results()))


def _tensor_arguments(operation: Operation) -> set[str]:
    return {name for name, value in operation.arguments() if any(operands_in(value))}


def _arguments(operation: Operation) -> dict[str, Numbers]:
    """With the defaults that the dispatcher leaves out, such as an `alpha` of 1."""
    defaults = {it.name: it.default_value for it in operation.operator._schema.arguments}
    values = {**defaults, **dict(operation.arguments())}
    return {name: _numbers(value) for name, value in values.items()}


class Change(NamedTuple):
    """One number of an argument, in the capture and in each eager step."""

    operation: Operation
    eager: Operation
    argument: str
    captured: float
    values: Numbers
    is_size: bool

    @property
    def is_shape(self) -> bool:
        return self.argument in _tensor_arguments(self.operation)

    @property
    def subject(self) -> str:
        name = f"{self.operation.schema.name}'s {self.argument}"
        return f"a size of {name}" if self.is_shape else name

    @property
    def variant(self) -> Hashable:
        """What the captures have in common that may be variants for this number."""
        return exact_key(self.operation), None if self.is_size else _shapes(self.operation)


def _changes_in(operation: Operation, runs: Sequence[Operation]) -> Iterator[Change]:
    tensors = _tensor_arguments(operation)
    if any(_tensor_arguments(it) != tensors for it in runs):
        return
    shapes, eager = _shapes(operation), [_arguments(it) for it in runs]
    is_size = any(_shapes(it) != shapes for it in runs[-3:])
    for name, captured in _arguments(operation).items():
        series: list[Numbers] = []
        for it in eager:
            series = [*series, it[name]] if len(it[name]) == len(captured) else []
        for number, *values in zip(captured, *series, strict=True):
            if len(set(values)) > 1:
                yield Change(operation, runs[-1], name, number, tuple(values), is_size)


def _is_same_work(work: Work, number: int, step: Step, makers: dict[int, int]) -> bool:
    """At another line it must also take its tensor from the same place."""
    captured, eager = work.operations[number], step.operations[number]
    if place_of(captured.stack).own_key and exact_key(captured) == exact_key(eager):
        return True
    for ours, theirs in zip(captured.inputs(), eager.inputs(), strict=False):
        if ours.storage not in makers:
            if ours.storage == theirs.storage:
                return True
        elif maker := step.operations.get(makers[ours.storage]):
            return any(it.storage == theirs.storage for it in maker.results())
    neighbours = (step.positions.get(number + it) == step.positions[number] + it for it in (-1, 1))
    return not any(captured.inputs()) and any(neighbours)


def _changes(work: Work, steps: Sequence[Step]) -> Iterator[Change]:
    makers: dict[int, int] = {}
    for number, operation in enumerate(work.operations):
        # An early step may lack it, by lazy initialization.
        having: list[Step] = []
        for step in steps:
            having = [*having, step] if number in step.operations else []
        runs = [it.operations[number] for it in having]
        # Whatever is reported has changed between the latest steps, or in the capture.
        latest = (operation, *runs[-1:], *runs[:-1][-1:])
        is_changing = len(runs) > 1 and len(set(map(_all_numbers, latest))) > 1
        if is_changing and all(_is_same_work(work, number, it, makers) for it in having):
            yield from _changes_in(operation, runs)
        makers.update((it.storage, number) for it in made(operation))


def _strides(values: Numbers) -> list[float]:
    return [later - earlier for earlier, later in itertools.pairwise(values)]


def _went_on_into_the_capture(change: Change) -> bool:
    values = (*change.values, change.captured)
    strides = _strides(values)
    if change.is_size:
        # A length grows evenly. A server's sizes do not, and it warms up the one that it captures.
        latest = strides[-3:] if len(strides) > 3 else strides[-2:]
        return strides[-1] != 0 and len(set(latest)) == 1
    if not strides[-1]:
        return False
    if change.captured not in change.values:
        return bool(strides[-2]) or sum(map(bool, strides[1:])) > 1
    periods = range(2, len(values) - 1)
    return any(values[period:] == values[:-period] for period in periods)


def _goes_on_after_the_capture(change: Change) -> bool:
    """It moves away from the captured value, as a schedule or a length does, and no request's."""
    strides = _strides(change.values)
    lead = change.values[0] - change.captured
    if len(change.values) < _LEAST_EAGER_STEPS or sum(map(bool, (lead, *strides))) < 3:
        return False
    if change.is_size:
        return len(set(strides)) == 1 and strides[0] > 0 and lead >= 0
    return min(lead, *strides) >= 0 or max(lead, *strides) <= 0


def _has_another_batch(change: Change, work: Work) -> bool:
    pairs = zip(change.operation.inputs(), change.eager.inputs(), strict=False)
    return any(
        ours.storage in work.inputs
        and ours.storage != theirs.storage
        and ours.shape != theirs.shape
        for ours, theirs in pairs
    )


def _compared_on_the_way() -> list[Any]:
    """The values by which the program chose to replay, as in `if size <= 8`."""
    with contextlib.closing(Dataflow({})) as flow:
        return [
            objects.plain(running.trace(side).value)
            for running in flow.running
            for test in control.deciders(running.scope, running.node, 0)[0]
            for it in ast.walk(test)
            if isinstance(it, ast.Compare) and not isinstance(it.left, ast.BinOp)
            for side in (it.left, *it.comparators)
        ]


def _text(number: float) -> str:
    return f"{number:.6g}" if type(number) is float else str(number)


@dataclasses.dataclass
class _Graph:
    changes: list[Change]
    # The history's end at each replay that followed eager work.
    replays: deque[int] = dataclasses.field(default_factory=lambda: deque(maxlen=_MOST_REPLAYS))
    count: int = 0
    next_look: int = _LEAST_EAGER_STEPS


class ChangingValues(Check):
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._graphs: weakref.WeakKeyDictionary[Capture, _Graph] = weakref.WeakKeyDictionary()
        self._captured: dict[Hashable, int] = {}
        # A program that captures a line with several values has a graph for each.
        self._variants: set[Hashable] = set()

    def _note_variants(self, work: Work) -> None:
        hashes: dict[Hashable, int] = {}
        for operation in work.operations:
            # As text, since -1 and -2 have one hash.
            numbers, place = repr(_all_numbers(operation)), exact_key(operation)
            for shapes in (None, _shapes(operation)):
                key = place, shapes
                hashes[key] = hash((hashes.get(key, 0), numbers))
        for variant, value in hashes.items():
            if self._captured.setdefault(variant, value) != value:
                self._variants.add(variant)

    def capture_ended(self, capture: Capture) -> None:
        work = self._steps.works[capture]
        self._note_variants(work)
        changes = _changes(work, _complete(work, self._steps.warm_ups))
        self._graphs[capture] = _Graph(list(filter(_went_on_into_the_capture, changes)))

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (graph := self._graphs.get(capture)):
            return
        # The first replay is the step that the values were meant for.
        if capture.replays == 1 and self._report("warm-up", graph.changes, capture, stack):
            del self._graphs[capture]
            return
        end = self._steps.history.end
        if not graph.replays or graph.replays[-1] != end:
            graph.replays.append(end)
            graph.count += 1
            if graph.count >= graph.next_look:
                graph.next_look = graph.count + 1 + graph.count // 4
                if self._report("eager", self._eager_changes(capture, graph), capture, stack):
                    del self._graphs[capture]

    def _eager_changes(self, capture: Capture, graph: _Graph) -> list[Change]:
        work = self._steps.works[capture]
        steps = _complete(work, work.steps(since=work.ended))
        # Steps in a row, with no replay between them, are other work or a sweep over values.
        replays = list(graph.replays)
        if len({bisect.bisect_right(replays, it.first) for it in steps}) < _LEAST_EAGER_STEPS:
            return []
        changes = list(_changes(work, steps))
        # Inputs of other sizes are a server's other batches.
        if changes and (changes[0].is_shape or any(_has_another_batch(it, work) for it in changes)):
            return []
        changes = list(filter(_goes_on_after_the_capture, changes))
        if changes and changes[0].captured in _compared_on_the_way():
            return []
        return [
            it
            for it in changes
            # One operation at another line is too little to call it the same work.
            if len(work.operations) > 1 or exact_key(it.operation) == exact_key(it.eager)
        ]

    def _report(self, cause: str, changes: list[Change], capture: Capture, replay: Stack) -> bool:
        lines: dict[Hashable, Change] = {}
        for change in changes:
            own = change.operation.stack.own
            # Later sizes follow from the first, and so does the backward pass.
            is_derived = lines and (change.is_size or place_of(change.operation.stack).is_backward)
            if change.variant not in self._variants and not is_derived:
                lines.setdefault(own[0].frame() if own else None, change)
        for change in itertools.islice(lines.values(), _MOST_LINES):
            shown = change.values if cause == "warm-up" else change.values[-1:]
            _findings.report(
                "frozen-value",
                cause,
                subject=change.subject,
                captured=_text(change.captured),
                now=", ".join(map(_text, shown)),
                operation=change.operation.stack,
                eager=change.eager.stack,
                capture=capture.stack,
                replay=replay,
            )
        return bool(lines)


def _complete(work: Work, steps: Sequence[Step]) -> list[Step]:
    return [it for it in steps if len(it.positions) >= _LEAST_SHARE * len(work.operations)]
