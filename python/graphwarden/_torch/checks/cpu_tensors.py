"""`frozen-value`: a CPU tensor has changed since a capture took a number from it."""

import ast
import ctypes
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import source
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.optimizers import is_in_step
from graphwarden._torch.checks.rechecks import Variants, is_due, is_on_gpu, numbers_of
from graphwarden._torch.operations import Call, Operand, Operation, operand

# A graph's copy reads its source at each replay.
_COPIES = frozenset(("aten.copy_", "aten._to_copy", "aten._foreach_copy_"))
_ITEM = "aten._local_scalar_dense"
_MOST_ELEMENTS = 64
_MOST_PENDING_ITEMS = 32


class _Elements(NamedTuple):
    """Some bytes of a CPU tensor."""

    storage: Any
    address: int
    offset: int
    size: int
    dtype: Any

    def read(self) -> bytes | None:
        storage = torch.UntypedStorage._new_with_weak_ptr(self.storage.cdata)
        if storage is None or storage.nbytes() < self.offset + self.size:
            return None
        return ctypes.string_at(storage.data_ptr() + self.offset, self.size)

    def text(self, content: bytes) -> str:
        values = torch.frombuffer(bytearray(content), dtype=self.dtype).tolist()
        return ", ".join(f"{it:.7g}" if type(it) is float else str(it) for it in values)


class _Use(NamedTuple):
    elements: _Elements
    subject: str
    stack: Stack
    content: bytes | None = None


class _Item(NamedTuple):
    """A number that Python took, and that no GPU operation has used yet."""

    sources: list[_Elements]
    value: Any
    stack: Stack


@dataclass
class _Reads:
    uses: dict[int, _Use] = field(default_factory=dict)
    # What the CPU tensors that the capture made were computed from, by storage.
    derived: dict[int, list[_Elements]] = field(default_factory=dict)
    items: list[_Item] = field(default_factory=list)

    def sources(self, tensor: Any) -> list[_Elements]:
        if not isinstance(tensor, torch.Tensor):
            return []
        it = operand(tensor)
        if it.is_on_gpu or not it.storage or not tensor.is_cpu:
            return []
        if it.storage in self.derived:
            return self.derived[it.storage]
        if not 0 < tensor.numel() <= _MOST_ELEMENTS or not tensor.is_contiguous():
            return []
        storage = StorageWeakRef(tensor.untyped_storage())
        offset, size = it.address - it.storage, it.end - it.address
        return [_Elements(storage, it.address, offset, size, it.dtype)]

    def use(self, sources: list[_Elements], subject: str, stack: Stack) -> None:
        for each in sources:
            self.uses.setdefault(each.address, _Use(each, subject, stack))


def _reaches(item: _Item, operation: Operation) -> bool:
    """Whether the number went into the operation, or decided that it runs."""
    is_telling = type(item.value) is float or item.value not in (-1, 0, 1)
    if is_telling and item.value in numbers_of(operation):
        return True
    if not item.stack.own or not (taken := source.syntax_at(item.stack.own[0])):
        return False
    scope, statement = taken.scope, taken.scope.statement(taken.node)
    names = {it.id for it in getattr(statement, "targets", ()) if isinstance(it, ast.Name)}
    for used in map(source.syntax_at, operation.stack.own):
        if used and used.scope is scope:
            around = list(scope.ancestors(used.node))
            tests = [it.test for it in around if isinstance(it, ast.If | ast.IfExp)]
            parts = (used.node, *tests)
            # A statement that only passes both on, as `print` does, does not join them.
            is_inside = used.node in scope.ancestors(taken.node)
            if is_inside or any(it in tests for it in scope.ancestors(taken.node)):
                return True
            if any(names & source.names_in(it) for it in parts):
                return True
    return False


class CpuTensors(Check):
    def __init__(self) -> None:
        self._reads: weakref.WeakKeyDictionary[Capture, _Reads] = weakref.WeakKeyDictionary()
        self._variants = Variants()

    def captured(self, capture: Capture, call: Call) -> None:
        operation = call.operation
        if operation.schema.is_view and not is_on_gpu(operation):
            if operation.schema.name == "aten.lift_fresh":
                self._derive(self._reads.setdefault(capture, _Reads()), operation, [])
            return
        if is_in_step(operation.stack):
            return
        reads = self._reads.setdefault(capture, _Reads())
        names = operation.schema.parameters
        arguments = {**dict(zip(names, call.args, strict=False)), **call.kwargs}
        if not is_on_gpu(operation):
            sources = [it for each in arguments.values() for it in reads.sources(each)]
            if operation.schema.name == _ITEM:
                reads.items.append(_Item(sources, call.result, operation.stack))
                del reads.items[:-_MOST_PENDING_ITEMS]
            self._derive(reads, operation, sources[:_MOST_ELEMENTS])
            return
        pending, reads.items = reads.items, []
        for item in pending:
            if _reaches(item, operation):
                reads.use(item.sources, "Tensor.item()", item.stack)
            else:
                reads.items.append(item)
        if operation.schema.name not in _COPIES:
            for name, it in operation.arguments():
                if type(it) is Operand and not it.is_on_gpu and not it.shape:
                    subject = f"{operation.schema.name}'s {name}"
                    reads.use(reads.sources(arguments[name]), subject, operation.stack)

    @staticmethod
    def _derive(reads: _Reads, operation: Operation, sources: list[_Elements]) -> None:
        if not operation.schema.written:
            reads.derived.update((it.storage, sources) for it in operation.results())

    def capture_ended(self, capture: Capture) -> None:
        if (reads := self._reads.pop(capture, None)) and reads.uses:
            # Only now, since the step itself may change the tensor.
            uses = {key: it._replace(content=it.elements.read()) for key, it in reads.uses.items()}
            self._reads[capture] = _Reads(uses)
            for address, use in uses.items():
                self._variants.add(address, capture, use.content)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        reads = self._reads.get(capture)
        if not reads or not is_due(capture, len(reads.uses)):
            return
        for address, (elements, subject, site, captured) in list(reads.uses.items()):
            now = elements.read()
            if now is None or captured is None:
                del reads.uses[address]
            elif now != captured and now not in self._variants.of(address):
                del reads.uses[address]
                _findings.report(
                    "frozen-value",
                    "cpu-tensor",
                    subject=subject,
                    captured=elements.text(captured),
                    now=elements.text(now),
                    is_inferred=False,
                    operation=site,
                    capture=capture.stack,
                    replay=stack,
                )
