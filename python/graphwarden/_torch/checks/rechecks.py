"""What the checks share that note what a capture read, and look at it again at replays."""

import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from graphwarden._torch.captures import Capture
from graphwarden._torch.operations import Operation

_ALWAYS_CHECKED = 32
_SHORTEST_PERIOD = 7


def is_due(capture: Capture, values: int) -> bool:
    """The first replays, and then so few that each costs about one look at a value."""
    # An odd period sees both sides of what alternates.
    period = max(_SHORTEST_PERIOD, values) | 1
    return capture.replays < _ALWAYS_CHECKED or capture.replays % period == 0


def is_on_gpu(operation: Operation) -> bool:
    return any(it.is_on_gpu for it in (*operation.results(), *operation.inputs()))


def numbers_in(described: Any) -> Iterator[Any]:
    if type(described) in (int, float, bool):
        yield described
    elif type(described) is tuple:
        for each in described:
            yield from numbers_in(each)


def numbers_of(operation: Operation) -> Iterator[Any]:
    return numbers_in((operation.positional, operation.keywords))


class Variants:
    """The value that each live graph has for a thing. One with several picks among the graphs."""

    def __init__(self) -> None:
        self._values: weakref.WeakValueDictionary[Hashable, weakref.WeakKeyDictionary[Capture, Any]]
        self._values = weakref.WeakValueDictionary()
        self._kept: weakref.WeakKeyDictionary[Capture, list[object]] = weakref.WeakKeyDictionary()

    def add(self, thing: Hashable, capture: Capture, value: Any) -> None:
        values = self._values.setdefault(thing, weakref.WeakKeyDictionary())
        values[capture] = value
        self._kept.setdefault(capture, []).append(values)

    def of(self, thing: Hashable) -> Iterator[Any]:
        return iter(self._values.get(thing, {}).values())


class Writes:
    """Counts the eager operations that write a storage, while someone keeps its counter."""

    class Counter:
        count = 0

    def __init__(self) -> None:
        self._counters: weakref.WeakValueDictionary[int, Writes.Counter]
        self._counters = weakref.WeakValueDictionary()
        self._is_used = False

    def counter(self, storage: int) -> Counter:
        self._is_used = True
        return self._counters.setdefault(storage, Writes.Counter())

    def note(self, operation: Operation) -> None:
        if self._is_used and operation.schema.written:
            for written in operation.written():
                if counter := self._counters.get(written.storage):
                    counter.count += 1
