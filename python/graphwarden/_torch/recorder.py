"""The dispatch mode that shows a thread's operations, and those of its backward passes."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphwarden import _findings
from graphwarden._frames import stack_of
from graphwarden._torch.operations import Call, Operation, describe
from graphwarden._torch.redispatch import redispatch

Function = TypeVar("Function", bound=Callable[..., Any])
_OVERLOAD = torch._ops.OpOverload
_FAKE_TENSORS = torch._C._TorchDispatchModeKey.FAKE


def never_compiled(function: Function) -> Function:
    """As `torch.compiler.disable`, which would import all of Dynamo."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, receive: Callable[[Call], None] | None) -> None:
        super().__init__()
        self.receive = receive

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, `torch.compile` leaves every function as it is."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @never_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_plain = type(func) is _OVERLOAD
        result = redispatch(func, args, kwargs) if is_plain else func(*args, **kwargs)
        receive = self.receive
        if receive and isinstance(func, _OVERLOAD) and not _is_tracing():
            try:
                # Or the program's function modes and subclasses would see each look at a tensor.
                with torch._C.DisableTorchFunction():
                    stack = stack_of(sys._getframe().f_back)
                    positional = tuple(map(describe, args))
                    keywords = describe(tuple(kwargs.items())) if kwargs else ()
                    operation = Operation(func, stack, positional, keywords, describe(result))
                    receive(Call(operation, args, kwargs, result))
            except Exception as error:
                # The program has to go on as it does bare.
                self.receive = None
                _findings.failed("Recording PyTorch's operations", error)
        return result

    def start(self) -> None:
        """In the calling thread. `with` would also set flags that libraries take for tracing."""
        torch._C._push_on_torch_dispatch_stack(self)

    def is_started(self) -> bool:
        modes = range(torch._C._len_torch_dispatch_stack())
        return any(torch._C._get_dispatch_stack_at(number) is self for number in modes)

    def stop(self) -> None:
        """The program's own modes stay, in their order."""
        above = []
        while self.is_started():
            above.append(torch._C._pop_torch_dispatch_stack(None))
        for mode in reversed(above[:-1]):
            torch._C._push_on_torch_dispatch_stack(mode)

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()


def _is_tracing() -> bool:
    return torch._C._get_dispatch_mode(_FAKE_TENSORS) is not None
