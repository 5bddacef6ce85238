"""Runs a step's Python again, to see which operations it would launch now."""

import contextlib
import sys
from collections.abc import Container, Iterator
from typing import Any

import torch

from graphwarden import _torch, _verifier
from graphwarden._frames import stack_of
from graphwarden._shim import Shim
from graphwarden._torch.differences import Trace
from graphwarden._torch.operations import Call, Operation, operand, schema_of
from graphwarden._torch.recorder import Recorder, never_compiled
from graphwarden._torch.side_effects import SideEffects, tensors_in, written_by
from graphwarden._torch.throwaway import Pool
from graphwarden._verifier import Difference, Differs, Step

_WAITING = frozenset(
    f"aten.{name}" for name in ("_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero")
)


class _Observer(Recorder):
    """Stops the step before an operation that a capture cannot hold."""

    def __init__(self, effects: SideEffects) -> None:
        super().__init__(self._after)
        self.effects = effects
        self.operations: list[Operation] = []
        self.scalars: dict[tuple[int, int], object] = {}
        self.refused: Difference | None = None

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if isinstance(func, torch._ops.OpOverload):
            name = schema_of(func).name
            if reason := _why_not_captured(func, args, kwargs or {}):
                stack = stack_of(sys._getframe().f_back)
                self.refused = Difference(
                    "sequence", name, "no such operation", reason, None, stack
                )
                raise Differs(self.refused)
            self.effects.before(func, args, kwargs or {})
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _after(self, call: Call) -> None:
        self.effects.after(call)
        for tensor in tensors_in((call.args, tuple(call.kwargs.values()))):
            described = operand(tensor)
            is_scalar = described.address and not described.is_on_gpu and described.shape == ()
            # A replay reads pinned memory anew.
            if is_scalar and not tensor.is_pinned():
                self.scalars[len(self.operations), described.address] = tensor.item()
        self.operations.append(call.operation)


def _why_not_captured(operator: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    name = schema_of(operator).name
    if name in _WAITING and args[0].is_cuda:
        return f"{name}, which waits for the GPU"
    writes = name != "aten.record_stream" and any(
        it.is_cuda for it in written_by(operator, args, kwargs)
    )
    if writes and not torch.cuda.is_current_stream_capturing():
        return f"{name}, on a stream outside the capture"
    return None


class Rerun:
    """Each `trace` finds the program as the one before has left it, but for the gradients."""

    def __init__(self, shim: Shim, step: Step, stream: Any, absent_grads: Container[int]) -> None:
        self._step, self._stream, self._absent_grads = step, stream, absent_grads
        self.effects, self.pool = SideEffects(step), Pool(shim)

    def trace(self) -> Trace:
        observer = _Observer(self.effects)
        self.effects.reset_grads(self._absent_grads)
        try:
            with self.pool.capture(self._stream), observer.started():
                self._step()
        except Exception as error:
            # Autograd's thread passes an exception on as another.
            if not observer.refused and "when stream is capturing" in str(error):
                raise Differs(_verifier.waits_for_the_gpu(error)) from None
            if not observer.refused:
                raise
        finally:
            is_whole, observer.receive = observer.receive is not None, None
        if observer.refused:
            raise Differs(observer.refused)
        if not is_whole:
            raise RuntimeError("an operation was not recorded")
        return Trace(observer.operations, observer.scalars, self.pool)


@contextlib.contextmanager
def rerun(shim: Shim, step: Step, stream: Any, absent_grads: Container[int]) -> Iterator[Rerun]:
    """`absent_grads` are the storages of gradients that were `None` when the capture began."""
    with _torch.watcher.paused() if _torch.watcher else contextlib.nullcontext():
        again = Rerun(shim, step, stream, absent_grads)
        with contextlib.closing(again.pool):
            try:
                yield again
            finally:
                again.effects.undo(again.pool)
            if again.effects.has_left_a_tensor():
                raise _verifier.KeptOutOfReach
