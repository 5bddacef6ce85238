"""A call of one of PyTorch's operators, with typed arguments and no hold on any tensor."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from graphwarden._frames import Stack

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_VALUE_TYPES = frozenset(
    (int, float, bool, complex, str, type(None), torch.dtype, torch.device, torch.memory_format)
)
_NOT_A_SUBCLASS = torch.Tensor.__torch_dispatch__


class Operand(NamedTuple):
    """A tensor. Both addresses are 0 for one without plain memory, such as a sparse one."""

    address: int
    storage: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    is_on_gpu: bool

    @property
    def end(self) -> int:
        """The address after its last element."""
        if 0 in self.shape:
            return self.address
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.address + (last + 1) * int(self.dtype.itemsize)


def operand(tensor: Any) -> Operand:
    kind = type(tensor)
    if kind in _PLAIN_TYPES or kind.__torch_dispatch__ is _NOT_A_SUBCLASS:
        try:
            # Not `untyped_storage()`: a Python object would count as a user of the storage.
            storage = torch._C._data_address(tensor)
            address = storage + tensor.storage_offset() * tensor.itemsize
            shape = tuple(tensor.shape)
            return Operand(address, storage, shape, tensor.stride(), tensor.dtype, tensor.is_cuda)
        except RuntimeError:
            pass
    return Operand(0, 0, (), (), tensor.dtype, tensor.is_cuda)


def describe(value: Any) -> Any:
    """An `Operand`, a plain value, a tuple of those, or for anything else its type."""
    kind = type(value)
    if kind in _VALUE_TYPES:
        return value
    if issubclass(kind, torch.Tensor):
        return operand(value)
    return tuple(map(describe, value)) if issubclass(kind, (list, tuple)) else kind


def operands_in(described: Any) -> Iterator[Operand]:
    if type(described) is Operand:
        yield described
    elif type(described) is tuple:
        for each in described:
            yield from operands_in(each)


class Schema(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    written: frozenset[str]
    # It gives another view of its argument, and launches nothing.
    is_view: bool


@functools.cache
def schema_of(operator: Any) -> Schema:
    parameters = operator._schema.arguments
    written = frozenset(it.name for it in parameters if it.alias_info and it.alias_info.is_write)
    names = tuple(it.name for it in parameters)
    return Schema(operator._schema.name.replace("::", "."), names, written, operator.is_view)


class Operation(NamedTuple):
    """The arguments and the result are as `describe` gives them."""

    operator: Any
    stack: Stack
    positional: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    result: Any

    @property
    def schema(self) -> Schema:
        return schema_of(self.operator)

    def arguments(self) -> Iterator[tuple[str, Any]]:
        """By name. Those that were left at their default may be absent."""
        yield from zip(self.schema.parameters, self.positional, strict=False)
        yield from self.keywords

    def inputs(self) -> Iterator[Operand]:
        """All tensors among the arguments, also those that it only writes."""
        for value in (*self.positional, *self.keywords):
            if type(value) is Operand:
                yield value
            elif type(value) is tuple:
                yield from operands_in(value)

    def written(self) -> Iterator[Operand]:
        """The arguments that it changes."""
        names = self.schema.written
        for name, value in self.arguments() if names else ():
            if name in names:
                yield from operands_in(value)

    def results(self) -> Iterator[Operand]:
        return operands_in(self.result)


class Call(NamedTuple):
    """An operation that has just run, with its real objects. Keeping one keeps its tensors."""

    operation: Operation
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
