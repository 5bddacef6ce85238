"""Finds the whole calls of a step's function among the warm-ups, with what the capture lacks."""

import itertools
from collections.abc import Iterator, Sequence

from graphwarden._frames import Site, Stack
from graphwarden._reading.bytecode import can_follow
from graphwarden._torch.captures import Capture
from graphwarden._torch.dataflow import reads
from graphwarden._torch.operations import Operation
from graphwarden._torch.warm_ups.history import (
    History,
    SiteKey,
    exact_key,
    function_key,
    key_of,
    place_of,
)
from graphwarden._torch.warm_ups.steps import MOST_STEPS, OTHER_WORK, Step, Work

_LEAST_SHARE = 0.5
# A function this short may have no operation in common between its branches.
_SHORT = 8

# The program's instructions that led to an operation, from the step's function inward.
Path = tuple[SiteKey, ...]


def inner_functions(capture: Capture, work: Work) -> set[int]:
    """The identities of the program's functions that were called during the capture."""
    callers = place_of(capture.stack).own
    functions: set[int] = set()
    for stack in {it.stack for it in work.operations}:
        own = place_of(stack).own
        if own and (not callers or own[-1].code is callers[-1].code):
            functions.update(id(it.code) for it in own[: len(own) - len(callers)])
    return functions


def is_backward(operation: Operation) -> bool:
    return place_of(operation.stack).is_backward


class Calls:
    """`functions` are those that both the capture and its warm-ups called."""

    def __init__(
        self, work: Work, steps: Sequence[Step], inner: set[int], history: History
    ) -> None:
        self._history = history
        self._paths: dict[Stack, Path] = {}
        self._captured = set(map(exact_key, work.operations))
        self._reach = 2 * len(work.operations) + OTHER_WORK
        steps = [it for it in steps if _is_like(work, it)]
        seeds = self._reading_the_input(work, inner) if len(work.operations) <= _SHORT else []
        matched = itertools.chain(seeds, *(it.positions.values() for it in steps))
        stacks = {history[it].stack for it in matched}
        self.functions = inner & {id(site.code) for it in stacks for site in place_of(it).own}
        self._spans: list[range] = []
        for step in steps if self.functions else ():
            positions = _at_the_same_lines(work, step)
            self._spans.append(self._call_around(min(positions), max(positions)))
        for seed in seeds if self.functions else ():
            if not any(seed in it for it in self._spans):
                span = self._call_around(seed, seed)
                if not self._touches_other_work(span):
                    self._spans.append(span)
        self._spans = sorted(self._spans, key=lambda it: it.start)[-MOST_STEPS:]

    def sites(self, operation: Operation) -> tuple[Site, ...]:
        """The program's, from the step's function inward."""
        own = reversed(place_of(operation.stack).own)
        return tuple(itertools.dropwhile(lambda it: id(it.code) not in self.functions, own))

    def path(self, operation: Operation) -> Path:
        if (path := self._paths.get(operation.stack)) is None:
            path = self._paths[operation.stack] = tuple(map(key_of, self.sites(operation)))
        return path

    def __iter__(self) -> Iterator[tuple[list[Operation], bool]]:
        """The operations of each call, and whether a backward pass went with it."""
        history = self._history
        for span, after in itertools.pairwise((*self._spans, range(history.end, 0))):
            until_next = history.on_gpu(range(span.start, after.start)[: len(span) + self._reach])
            trains = any(is_backward(it) for _, it in until_next)
            yield [it for _, it in history.on_gpu(span)], trains

    def _reading_the_input(self, work: Work, inner: set[int]) -> list[int]:
        for operation in work.operations:
            own = place_of(operation.stack).own
            for it in reads(operation):
                is_input = it.storage in work.inputs and it.storage not in work.weights
                if own and id(own[0].code) in inner and is_input:
                    found = self._history.latest(function_key(own[0], it.storage), 2 * MOST_STEPS)
                    return [at for at in found if it in reads(self._history[at])]
        return []

    def _call_around(self, first: int, last: int) -> range:
        start = self._widened(first, range(first - 1, -1, -1))
        return range(start, self._widened(last, range(last + 1, self._history.end)) + 1)

    def _touches_other_work(self, span: range) -> bool:
        """Then it is only a part of a call, for another layer or size."""
        around = range(max(span.start - 1, self._history.start), span.stop + 1)
        return any(
            exact_key(operation) in self._captured and not any(position in it for it in self._spans)
            for position, operation in self._history.on_gpu(around)
        )

    def _widened(self, edge: int, positions: range) -> int:
        sites, seen = self.sites(self._history[edge]), {exact_key(self._history[edge])}
        for position, operation in self._history.on_gpu(positions[: self._reach]):
            if is_backward(operation) or operation.schema.name == "aten.detach":
                continue
            others, key = self.sites(operation), exact_key(operation)
            parting = next((it for it in zip(sites, others, strict=False) if it[0] != it[1]), None)
            if (
                not others
                or key in seen
                or key in self._captured
                or any(position in it for it in self._spans)
                or (parting and not can_follow(*parting[:: positions.step]))
            ):
                break
            edge, sites = position, others
            seen.add(key)
        return edge


def _at_the_same_lines(work: Work, step: Step) -> list[int]:
    """A like operation at another line may belong to the next call."""
    same = [
        position
        for number, position in step.positions.items()
        if exact_key(step.operations[number]) == exact_key(work.operations[number])
    ]
    return same or list(step.positions.values())


def _is_like(work: Work, step: Step) -> bool:
    """A step of another size may well take another branch."""
    pairs = (
        zip(work.operations[number].inputs(), operation.inputs(), strict=False)
        for number, operation in sorted(step.operations.items())[:_SHORT]
    )
    is_same_size = all(ours.shape == theirs.shape for it in pairs for ours, theirs in it)
    return is_same_size and len(step.positions) >= _LEAST_SHARE * len(work.operations)
