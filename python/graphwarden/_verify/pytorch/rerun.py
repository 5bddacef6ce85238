"""Runs a step's Python again, to see which operations it would launch now."""

import contextlib
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch

from graphwarden import _torch
from graphwarden._frames import stack_of
from graphwarden._shim import Shim
from graphwarden._torch.operations import Call, Operation, operand, schema_of
from graphwarden._torch.recorder import Recorder, never_compiled
from graphwarden._verify import verifier
from graphwarden._verify.nodes import Comparison, LineFinder
from graphwarden._verify.pytorch.differences import Trace, first_difference
from graphwarden._verify.pytorch.side_effects import SideEffects, tensors_in, written_by
from graphwarden._verify.pytorch.throwaway import Pool
from graphwarden._verify.verifier import Difference, Differs, Step

OUTSIDE_THE_CAPTURE = "on a stream outside the capture"
_WAITING = frozenset(
    f"aten.{name}" for name in ("_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero")
)


class _Observer(Recorder):
    """Stops the step before an operation that a capture cannot hold."""

    def __init__(self, effects: SideEffects, count_nodes: Callable[[], int]) -> None:
        super().__init__(self._after)
        self.effects, self._count_nodes = effects, count_nodes
        # The numbers of the nodes that operations have added.
        self.explained: set[int] = set()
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
        first = self._count_nodes()
        result = super().__torch_dispatch__(func, types, args, kwargs)
        self.explained.update(range(first, self._count_nodes()))
        return result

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
        return f"{name}, {OUTSIDE_THE_CAPTURE}"
    return None


class Rerun:
    """Each `trace` finds the program as the one before has left it, but for the gradients."""

    def __init__(self, shim: Shim, step: Step, stream: Any, absent_grads: Container[int]) -> None:
        self._step, self._stream, self._absent_grads = step, stream, absent_grads
        self.effects, self.pool = SideEffects(step), Pool(shim)

    def trace(self) -> Trace:
        observer = self._run(self._step)
        trace = Trace(observer.operations, observer.scalars, self.pool)
        if self.pool.node_count > len(observer.explained):
            nodes = self.pool.nodes()
            # Otherwise the numbers are not those of the same nodes.
            if len(nodes) == self.pool.node_count:
                trace.kernels = [
                    it for it in nodes if it.symbol and it.number not in observer.explained
                ]
        else:
            trace.kernels = []
        return trace

    def first_difference(self, captured: Trace, now: Trace) -> Difference | None:
        """Of the operations, or else of the kernels that Triton or an extension has launched."""
        if difference := first_difference(captured, now):
            return difference
        if captured.kernels is None or now.kernels is None:
            return None
        comparison = Comparison(lambda it: it in self.pool or it in now.made, False)
        difference, number = comparison.first_difference(captured.kernels, now.kernels) or (
            None,
            None,
        )
        if difference and number is not None:
            finder = LineFinder(self._step, self.pool.count_nodes, number)
            with contextlib.suppress(Exception):
                self._run(finder)
            return difference._replace(now_at=finder.stack)
        return difference

    def _run(self, step: Step) -> _Observer:
        observer = _Observer(self.effects, self.pool.count_nodes)
        self.effects.reset_grads(self._absent_grads)
        try:
            with self.pool.capture(self._stream), observer.started():
                step()
        except Exception as error:
            # Autograd's thread passes an exception on as another.
            if not observer.refused:
                verifier.raise_if_a_wait(error)
                raise
        finally:
            is_whole, observer.receive = observer.receive is not None, None
        if observer.refused:
            raise Differs(observer.refused)
        if not is_whole:
            raise RuntimeError("an operation was not recorded")
        return observer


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
                raise verifier.KeptOutOfReach
