"""Finds the first difference between the operations of two captures of a step."""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from graphwarden._torch.operations import Operand, Operation
from graphwarden._verify.nodes import Node
from graphwarden._verify.verifier import Difference

_NO_WORK = frozenset(("aten.record_stream", "aten.is_pinned", "aten.is_same_size"))


class _Tensor(NamedTuple):
    operand: Operand
    # The numbers of the operation and of its result, if the step has made it.
    made_by: tuple[int, int] | None
    # A CPU scalar's, where it was read.
    value: object


class _Work(NamedTuple):
    operation: Operation
    arguments: dict[str, Any]


class Trace:
    """The operations that give the GPU work. A view shows in the operands of the later ones."""

    def __init__(
        self,
        operations: Iterable[Operation],
        scalars: Mapping[tuple[int, int], object] | None = None,
        pool: Container[int] = (),
    ) -> None:
        """`scalars` are the CPU scalars' values, by the operation's number and their address."""
        self.work: list[_Work] = []
        self.made: dict[int, tuple[int, int]] = {}
        # Compiled code allocates with no operation, so nothing tells where such a tensor is from.
        self.unseen: set[int] = set()
        # Those that no operation has launched, where the shim could tell.
        self.kernels: list[Node] | None = None
        for number, operation in enumerate(operations):
            inputs, results = list(operation.inputs()), list(operation.results())
            schema = operation.schema
            if schema.is_view or schema.name in _NO_WORK:
                continue
            if any(it.is_on_gpu for it in (*inputs, *results)):
                values = {it.address: (scalars or {}).get((number, it.address)) for it in inputs}
                arguments = {name: self._traced(it, values) for name, it in operation.arguments()}
                self.work.append(_Work(operation, arguments))
            given = {it.storage for it in inputs}
            self.unseen.update(it for it in given - self.made.keys() if it in pool)
            for index, result in enumerate(results):
                if result.storage and result.storage not in given:
                    self.made[result.storage] = len(self.work), index
        stacks = {it.operation.stack for it in self.work}
        files = {site.code.co_filename for stack in stacks for site in stack.sites}
        self.is_compiled = bool(self.unseen) or any("/torch/_inductor/" in it for it in files)

    def _traced(self, value: Any, values: dict[int, object]) -> Any:
        if type(value) is Operand:
            return _Tensor(value, self.made.get(value.storage), values[value.address])
        return tuple(self._traced(it, values) for it in value) if type(value) is tuple else value


def first_difference(captured: Trace, now: Trace) -> Difference | None:
    for old, new in itertools.zip_longest(captured.work, now.work):
        places = old and old.operation.stack, new and new.operation.stack
        if not (old and new) or old.operation.operator is not new.operation.operator:
            names = [it.operation.schema.name if it else "nothing more" for it in (old, new)]
            if names[0] == names[1]:
                names = [str(it.operation.operator) for it in (old, new)]
            return Difference("sequence", names[0 if old else 1], names[0], names[1], *places)
        for name in old.arguments | new.arguments:
            pair = (_argument(it, name) for it in (old, new))
            for cause, before, after in _differences(*pair, now=now):
                subject = f"{old.operation.schema.name}'s {name}"
                return Difference(cause, subject, before, after, *places)
    return None


def _argument(work: _Work, name: str) -> Any:
    if name in work.arguments:
        return work.arguments[name]
    parameters = work.operation.operator._schema.arguments
    return next(it.default_value for it in parameters if it.name == name)


def _differences(old: Any, new: Any, *, now: Trace) -> Iterator[tuple[str, str, str]]:
    if type(old) is type(new) is _Tensor:
        yield from _tensor_differences(old, new, now)
    elif type(old) is type(new) is tuple and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _differences(*pair, now=now)
    elif not _is_equal(old, new):
        yield "value", _text(old), _text(new)


def _tensor_differences(old: _Tensor, new: _Tensor, now: Trace) -> Iterator[tuple[str, str, str]]:
    before, after = old.operand, new.operand
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        yield "shape", _text(old), _text(new)
    elif _strides(before) != _strides(after):
        yield "shape", f"strides {before.strides}", f"strides {after.strides}"
    elif not after.is_on_gpu and after.shape == ():
        if None not in (old.value, new.value) and not _is_equal(old.value, new.value):
            yield "value", repr(old.value), repr(new.value)
    elif 0 in after.shape or (now.is_compiled and (new.made_by or after.storage in now.unseen)):
        return
    elif _place(old) != _place(new):
        yield "address", _place(old), _place(new)


def _strides(operand: Operand) -> list[int]:
    return [step for size, step in zip(operand.shape, operand.strides, strict=True) if size > 1]


def _place(tensor: _Tensor) -> str:
    operand = tensor.operand
    if not tensor.made_by:
        return hex(operand.address)
    (operation, result), offset = tensor.made_by, operand.address - operand.storage
    return f"byte {offset} of result {result + 1} of the step's operation {operation}"


def _is_equal(old: object, new: object) -> bool:
    return old == new or (old != old and new != new)


def _text(value: Any) -> str:
    if type(value) is _Tensor:
        return f"{str(value.operand.dtype).removeprefix('torch.')}{list(value.operand.shape)}"
    if type(value) is tuple:
        has_tensors = any(type(it) is _Tensor for it in value)
        return f"{len(value)} tensors" if has_tensors else repr(list(value))
    return repr(value)
