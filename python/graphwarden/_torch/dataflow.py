"""Which memory an operation reads and makes, and which of a capture's came from outside."""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from graphwarden._torch.captures import Capture
from graphwarden._torch.operations import Operand, Operation, operands_in


def aten(*names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names)


FILLS = aten("fill_", "zero_", "_foreach_zero_")
COPIES = aten("copy_", "_foreach_copy_")
_OVERWRITES = FILLS | COPIES | aten("normal_", "uniform_", "random_")
_READ_NOTHING = aten(
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
    *("record_stream", "_unsafe_view", "is_same_size", "is_pinned"),
)


def is_on_gpu(operation: Operation) -> bool:
    if type(result := operation.result) is Operand and result.is_on_gpu:
        return True
    return any(it.is_on_gpu for it in operation.results()) or any(
        it.is_on_gpu for it in operation.inputs()
    )


def overwrites(operation: Operation) -> bool:
    """What it writes does not depend on what was there."""
    schema = operation.schema
    return schema.name in _OVERWRITES or "out" in schema.written


def reads(operation: Operation) -> Iterator[Operand]:
    """The tensors whose elements it reads."""
    schema = operation.schema
    if not schema.is_view and schema.name not in _READ_NOTHING:
        unread = schema.written if overwrites(operation) else ()
        for name, value in operation.arguments():
            if name not in unread:
                yield from operands_in(value)


def made(operation: Operation) -> list[Operand]:
    """The results that are in new memory, whose address may have been another tensor's."""
    if operation.schema.is_view:
        return []
    old = {it.storage for it in operation.inputs()}
    return [it for it in operation.results() if it.storage and it.storage not in old]


class Memory(NamedTuple):
    """A capture's memory on the GPU, by the address of each storage."""

    # What it reads from outside before it writes it, with each operation that does.
    inputs: dict[int, list[tuple[Operand, Operation]]]
    # What it makes or changes.
    written: set[int]


_memories: weakref.WeakKeyDictionary[Capture, Memory] = weakref.WeakKeyDictionary()


def memory_of(capture: Capture) -> Memory:
    """Of a capture that has ended."""
    if not (memory := _memories.get(capture)):
        memory = _memories[capture] = Memory({}, set())
        for operation in capture.operations:
            for it in reads(operation):
                if it.is_on_gpu and it.storage and it.storage not in memory.written:
                    memory.inputs.setdefault(it.storage, []).append((it, operation))
            changed = (*made(operation), *operation.written())
            memory.written.update(it.storage for it in changed if it.is_on_gpu)
    return memory
