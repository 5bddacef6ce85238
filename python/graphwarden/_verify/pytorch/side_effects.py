"""Undoes what a step does to the program's tensors while it is captured once more."""

import gc
import weakref
from collections.abc import Container, Iterator
from types import FrameType
from typing import Any

import torch

from graphwarden._torch.operations import Call, operand, schema_of
from graphwarden._verify.pytorch.settings import is_in_autocast
from graphwarden._verify.references import References


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)


def written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    schema = schema_of(operator)
    for name, value in (*zip(schema.parameters, args, strict=False), *kwargs.items()):
        if name in schema.written:
            yield from tensors_in(value)


def _is_tensor(value: object) -> bool:
    # `isinstance` would ask a proxy for its `__class__`.
    return issubclass(type(value), torch.Tensor)


class SideEffects:
    """The GPU's memory needs no undoing, since the capture is never launched."""

    def __init__(self, step: object) -> None:
        self._references = References(step)
        self._made: set[int] = set()
        self._results: list[weakref.ref[Any]] = []
        self._grads: dict[int, tuple[Any, Any]] = {}
        self._versions: dict[int, tuple[Any, int]] = {}
        self._on_host: list[tuple[Any, Any]] = []
        found = list(self._references.found.values())
        generators = [torch.default_generator, *(it for it in found if type(it) is torch.Generator)]
        self._random = [(it, it.get_state()) for it in generators if it.device.type == "cpu"]
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            tensors: list[Any] = list(filter(_is_tensor, found))
            self._data = [(it, it.data) for it in tensors if operand(it).storage]
            for tensor in tensors:
                self._note(tensor)

    def _note(self, tensor: Any) -> None:
        if id(tensor) not in self._versions and not tensor.is_inference():
            self._versions[id(tensor)] = tensor, tensor._version
            if tensor.requires_grad and tensor.is_leaf:
                self._grads[id(tensor)] = tensor, tensor.grad

    def is_made(self, value: object) -> bool:
        """Whether it is a tensor in memory that the step has allocated."""
        return _is_tensor(value) and operand(value).storage in self._made

    def before(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        for tensor in tensors_in((args, tuple(kwargs.values()))):
            if not self.is_made(tensor):
                self._note(tensor)
        # A copy from the GPU is only captured, and an earlier replay may be writing its target.
        if not any(it.is_cuda for it in tensors_in((args, tuple(kwargs.values())))):
            written = written_by(operator, args, kwargs)
            self._on_host += ((it, it.clone()) for it in written if not self.is_made(it))

    def after(self, call: Call) -> None:
        given = {it.storage for it in call.operation.inputs()}
        self._made.update(it.storage for it in call.operation.results() if it.storage not in given)
        self._made.discard(0)
        self._results += (weakref.ref(it) for it in tensors_in(call.result) if it.is_cuda)

    def reset_grads(self, absent: Container[int] = ()) -> None:
        """As they were, but for those in the `absent` storages."""
        for leaf, grad in self._grads.values():
            wanted = None if grad is None or operand(grad).storage in absent else grad
            if leaf.grad is not wanted:
                leaf.grad = wanted

    def undo(self, pool: Container[int]) -> None:
        """`pool` has the addresses that the throwaway captures have allocated."""

        def is_throwaway(value: object) -> bool:
            return self.is_made(value) or (_is_tensor(value) and operand(value).storage in pool)

        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            self._references.put_back(is_throwaway)
            for tensor, data in self._data:
                if operand(tensor) != operand(data):
                    tensor.data = data
            self.reset_grads()
            with torch.inference_mode():
                for tensor, before in reversed(self._on_host):
                    tensor.copy_(before)
            changed = [it for it in self._versions.values() if it[0]._version != it[1]]
            if changed:
                torch._C._autograd._unsafe_set_version_counter(*zip(*changed, strict=True))
            for generator, state in self._random:
                generator.set_state(state)

    def _remaining(self) -> list[Any]:
        return [it for it in (result() for result in self._results) if self.is_made(it)]

    def has_left_a_tensor(self) -> bool:
        """After `undo`: whether Python code can still read a tensor that no kernel has written."""
        if not self._remaining():
            return False
        if is_in_autocast():
            torch.clear_autocast_cache()
        gc.collect()
        remaining = tuple(self._remaining())
        holders = gc.get_referrers(*remaining) if remaining else []
        return any(it is not remaining and type(it) is not FrameType for it in holders)
