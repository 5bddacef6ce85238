"""Compares two captures by their nodes, as the shim's `state/graph/node_table.rs` gives them."""

import itertools
import math
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from graphwarden._frames import Site, Stack, stack_of
from graphwarden._shim import Shim
from graphwarden._verify.verifier import Difference, Step

# Lower words are counts, and higher ones floating point.
_ADDRESSES = range(1 << 32, 1 << 57)
_FLOATS = {2: "e", 4: "f", 8: "d"}
_Change = tuple[str, str, str]


class Argument(NamedTuple):
    name: str
    # `pointer`, `integer`, `float`, `struct`, or `untyped` for a kernel without a signature.
    kind: str
    value: bytes


class Node(NamedTuple):
    # In the order of the capture.
    number: int
    # A kernel's mangled name. Other nodes have none.
    symbol: str
    name: str
    geometry: str
    arguments: tuple[Argument, ...]


def nodes_of(shim: Shim, graph: int) -> list[Node]:
    def node(number: int, line: str) -> Node:
        symbol, name, geometry, *arguments = line.split("\t")
        fields = (it.split(":") for it in arguments)
        parsed = tuple(Argument(name, kind, bytes.fromhex(value)) for name, kind, value in fields)
        return Node(number, symbol, name, geometry, parsed)

    return list(itertools.starmap(node, enumerate(shim.list_nodes(graph).splitlines())))


class Comparison(NamedTuple):
    # Whether the later capture has allocated an address itself, so that it is bound to differ.
    is_own: Callable[[int], bool]
    # Other libraries' structs have padding that nobody fills.
    has_cupy_structs: bool

    def first_difference(
        self, captured: Sequence[Node], now: Sequence[Node]
    ) -> tuple[Difference, int | None] | None:
        """With the number of the later capture's node, if it has one there."""
        for old, new in itertools.zip_longest(captured, now):
            if not (old and new) or (old.symbol, old.name) != (new.symbol, new.name):
                before, after = (it.name if it else "nothing more" for it in (old, new))
                difference = Difference("sequence", (old or new).name, before, after)
                return difference, new.number if new else None
            changes = [
                (f"{old.name}'s {after.name}", change)
                for before, after in zip(old.arguments, new.arguments, strict=True)
                for change in self._changes(before.value, after)
            ]
            if old.geometry != new.geometry:
                changes.append((old.name, ("shape", old.geometry, new.geometry)))
            if changes:
                # Another shape also changes the numbers that hold sizes.
                subject, (cause, *texts) = min(changes, key=lambda it: it[1][0] != "shape")
                return Difference(cause, subject, texts[0], texts[1]), new.number
        return None

    def _changes(self, old: bytes, argument: Argument) -> Iterator[_Change]:
        _, kind, new = argument
        if old == new:
            return
        if len(new) > 8 or kind == "struct":
            if self.has_cupy_structs and kind == "untyped" and len(new) % 8 == 0:
                yield from self._struct_changes(old, new)
            return
        before, after = (int.from_bytes(it, "little") for it in (old, new))
        if kind == "pointer" or (kind != "float" and before in _ADDRESSES and after in _ADDRESSES):
            yield from self._address_changes(before, after)
        else:
            yield "value", _number(old, kind), _number(new, kind)

    def _address_changes(self, before: int, after: int) -> Iterator[_Change]:
        if before != after and not self.is_own(after):
            yield "address", hex(before), hex(after)

    def _struct_changes(self, old: bytes, new: bytes) -> Iterator[_Change]:
        before, after = _array(old), _array(new)
        if before and after:
            if before.shape != after.shape:
                yield "shape", str(before.shape), str(after.shape)
            elif before.strides != after.strides:
                yield "shape", f"strides {before.strides}", f"strides {after.strides}"
            yield from self._address_changes(before.address, after.address)


class _Array(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _array(value: bytes) -> _Array | None:
    """CuPy's `CArray` is an address, a size, a shape and strides. `CIndexer` has the middle two."""
    words = struct.unpack(f"{len(value) // 8}q", value)
    is_indexer = len(words) % 2 == 1
    address, size, *rest = (0, *words) if is_indexer else words
    shape, strides = tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :])
    if size != math.prod(shape) or not (is_indexer or address in _ADDRESSES):
        return None
    return _Array(address, shape, () if is_indexer else strides)


def _number(value: bytes, kind: str) -> str:
    """Without a type, a large integer is more likely a floating-point number."""
    integer = int.from_bytes(value, "little", signed=True)
    is_large = abs(integer) >> (8 * len(value) - 5) != 0
    if len(value) in _FLOATS and (kind == "float" or (kind == "untyped" and is_large)):
        (number,) = struct.unpack(_FLOATS[len(value)], value)
        return repr(number) if len(value) == 8 else f"{number:.9g}"
    return str(integer)


class LineFinder:
    """A `step` that also notes from which line one of its nodes is captured."""

    def __init__(self, step: Step, count_nodes: Callable[[], int], number: int) -> None:
        self._step, self._count_nodes, self._number = step, count_nodes, number
        self._running: tuple[FrameType, int] | None = None
        self.stack: Stack | None = None

    def __call__(self) -> None:
        debugger = sys.gettrace()
        sys.settrace(self._trace)
        try:
            self._step()
        finally:
            sys.settrace(debugger)
            self._running = None

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if self.stack:
            return None
        if self._running and self._count_nodes() > self._number:
            running, offset = self._running
            self.stack = Stack((Site(running.f_code, offset), *stack_of(running.f_back).sites))
        going_on = frame.f_back if event == "return" and frame.f_back else frame
        self._running = going_on, going_on.f_lasti
        return self._trace
