"""The latest eager operations, by position, and an index of those on the GPU."""

import bisect
import functools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from graphwarden._frames import Site, Stack
from graphwarden._reading.bytecode import instruction_of
from graphwarden._torch.dataflow import is_on_gpu
from graphwarden._torch.operations import Operation

# Enough for a few training steps of a large model.
_KEPT = 1 << 16

# A code object's identity, since its hash is slow, and an offset.
SiteKey = tuple[int, int]


class Place(NamedTuple):
    """A stack as steps are compared by it. A backward pass has no callers, on any thread."""

    own: tuple[Site, ...]
    own_key: SiteKey | None
    library_key: SiteKey | None
    is_backward: bool


def key_of(site: Site) -> SiteKey:
    return id(site.code), site.offset


@functools.lru_cache(maxsize=_KEPT)
def place_of(stack: Stack) -> Place:
    sites = []
    for site in stack.sites:
        if site.code.co_name == "_engine_run_backward":
            break
        if site.code.co_name != "__torch_function__":
            sites.append(site)
    own_codes = {id(site.code) for site in stack.own}
    own = tuple(instruction_of(site) for site in sites if id(site.code) in own_codes)
    is_in_library = sites and id(sites[0].code) not in own_codes
    library_key = key_of(instruction_of(sites[0])) if is_in_library else None
    return Place(own, key_of(own[0]) if own else None, library_key, not sites)


def exact_key(operation: Operation) -> Hashable:
    """The same for the same operator at the same line of the program."""
    place = place_of(operation.stack)
    return id(operation.operator), place.library_key, place.own_key


def loose_key(operation: Operation) -> Hashable:
    """The same also where the program's line stands twice."""
    return id(operation.operator), place_of(operation.stack).library_key


def storage_key(operation: Operation, storage: int) -> Hashable:
    return storage, id(operation.operator)


def function_key(site: Site, storage: int) -> Hashable:
    return "function", id(site.code), storage


def writer_key(storage: int) -> Hashable:
    return "writer", storage


def _keys(operation: Operation) -> set[Hashable]:
    own = place_of(operation.stack).own
    keys = {exact_key(operation)}
    if not operation.schema.is_view:
        keys.update(writer_key(it.storage) for it in (*operation.results(), *operation.written()))
    for it in operation.inputs():
        keys.add(storage_key(operation, it.storage))
        if own:
            keys.add(function_key(own[0], it.storage))
    return keys


class History:
    """The index is made when it is asked for, so a program without graphs does not pay for it."""

    def __init__(self) -> None:
        self.start = 0
        self._operations: list[Operation] = []
        self._index: dict[Hashable, list[int]] = {}
        self._indexed = 0

    @property
    def end(self) -> int:
        return self.start + len(self._operations)

    def add(self, operation: Operation) -> None:
        self._operations.append(operation)
        if len(self._operations) > 2 * _KEPT:
            del self._operations[:_KEPT]
            self.start += _KEPT
            self._index, self._indexed = {}, self.start

    def __getitem__(self, position: int) -> Operation:
        return self._operations[position - self.start]

    def on_gpu(self, positions: range) -> Iterator[tuple[int, Operation]]:
        start, end = self.start, self.end
        for position in positions:
            if not start <= position < end:
                return
            if is_on_gpu(operation := self._operations[position - start]):
                yield position, operation

    def latest(self, key: Hashable, count: int, since: int = 0) -> list[int]:
        """The positions of the last operations that have this key, oldest first."""
        for position, operation in self.on_gpu(range(self._indexed, self.end)):
            for each in _keys(operation):
                self._index.setdefault(each, []).append(position)
        self._indexed = self.end
        positions = self._index.get(key, [])
        return positions[max(len(positions) - count, bisect.bisect_left(positions, since)) :]
