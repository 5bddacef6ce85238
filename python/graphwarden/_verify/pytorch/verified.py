"""`graphwarden.verify` for PyTorch's graphs, and for those of `make_graphed_callables`."""

import functools
import threading
from typing import Any, NamedTuple

import torch

from graphwarden import _findings, _torch
from graphwarden._verify.pytorch.differences import Trace, first_difference
from graphwarden._verify.pytorch.rerun import OUTSIDE_THE_CAPTURE, Rerun, rerun
from graphwarden._verify.pytorch.settings import Settings, is_in_autocast
from graphwarden._verify.verifier import Differs, Step, Verifier

# Attributes of a graph. In a table of ours, a step that refers to its graph would keep that alive.
_VERIFIER, _BEGINNING = "_graphwarden_verifier", "_graphwarden_beginning"
_thread = threading.local()


class _Beginning(NamedTuple):
    """How a capture began."""

    settings: Settings
    is_in_autocast: bool
    stream: Any
    device: int

    @classmethod
    def now(cls, stream: Any) -> "_Beginning":
        return cls(Settings.current(), is_in_autocast(), stream, torch.cuda.current_device())


class _Verifier(Verifier):
    def __init__(self, graph: Any, step: Step) -> None:
        super().__init__(graph, step)
        seen = vars(graph).get(_BEGINNING)
        self._began: _Beginning = seen or _Beginning.now(torch.cuda.graph.default_capture_stream)
        if (
            not seen
            and self._began.stream
            and self._began.stream.device_index != self._began.device
        ):
            self._began = self._began._replace(stream=None)
        self._is_stream_guessed = not seen
        capture = seen and _torch.watcher and _torch.watcher.captures.get(graph)
        self._original = Trace(capture.operations) if capture else None
        self._absent_grads = set(self._original.made) if self._original else set()
        # Unlike the original, it has the values of CPU scalars.
        self._baseline: Trace | None = None
        if capture:
            self.stack = capture.stack

    def can_run(self) -> bool:
        return torch._C._current_graph_task_id() < 0 and super().can_run()

    def prepare(self, step: Step) -> None:
        try:
            self._compare(step, is_replaying=False)
        except Differs as differs:
            # That stream may be the one on which the graph was captured.
            if self._is_stream_guessed and differs.difference.now.endswith(OUTSIDE_THE_CAPTURE):
                raise RuntimeError("step names a stream of its own") from None
            raise

    def check(self, step: Step) -> None:
        self._compare(step, is_replaying=True)

    def _compare(self, step: Step, is_replaying: bool) -> None:
        settings, was_in_autocast, stream, device = self._began
        # Casts would stay in the program's cache. Without it the step has more of them.
        if settings.caches_casts and (was_in_autocast or is_in_autocast()):
            settings = settings._replace(caches_casts=False)
            self._began = self._began._replace(settings=settings)
            if self._has_casts():
                self._original = self._baseline = None
        with (
            torch.cuda.device(device),
            settings.applied(),
            rerun(self.shim, step, stream, self._absent_grads) as again,
        ):
            self._compare_with(again, is_replaying)

    def _has_casts(self) -> bool:
        traces = filter(None, (self._original, self._baseline))
        operands = (it for trace in traces for work in trace.work for it in work.operation.inputs())
        return any(it.dtype in (torch.float16, torch.bfloat16) for it in operands)

    def _compare_with(self, again: Rerun, is_replaying: bool) -> None:
        now = again.trace()
        if not self._original and not self._baseline:
            # The second run shows what the step itself changes for the next one.
            self._baseline, now = now, again.trace()
        elif not is_replaying and self._original and first_difference(self._original, now):
            # The program may yet put it right.
            return
        earlier = self._baseline or self._original
        if earlier and (difference := again.first_difference(earlier, now)):
            raise Differs(difference)
        self._original, self._baseline = None, self._baseline or now


def _is_captured(graph: Any) -> bool:
    try:
        graph.pool()
    except RuntimeError:
        return False
    return True


def verify(graph: Any, step: Step) -> None:
    _watch_graphs()
    if not _is_captured(graph):
        return _findings.gap("graphwarden.verify was given a graph before its capture had ended")
    verifier = vars(graph)[_VERIFIER] = _Verifier(graph, step)
    verifier.start()


@functools.cache
def _watch_graphs() -> None:
    def capture_begin(original: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        vars(graph).pop(_VERIFIER, None)
        vars(graph)[_BEGINNING] = _Beginning.now(torch.cuda.current_stream())
        if (begun := getattr(_thread, "begun", None)) is not None:
            begun.append(graph)

    def replay(original: Any, graph: Any) -> None:
        if verifier := vars(graph).get(_VERIFIER):
            verifier.replaying()
        original(graph)

    def reset(original: Any, graph: Any) -> None:
        vars(graph).pop(_VERIFIER, None)
        original(graph)

    for around in (capture_begin, replay, reset):
        _torch._wrap(torch.cuda.CUDAGraph, around.__name__, around)


def _forward_steps(callables: Any, sample_args: Any, *_: Any, **__: Any) -> list[Step | None]:
    """Before a module's `forward` is replaced. Its own hooks run round each replay."""
    if not isinstance(callables, tuple):
        callables, sample_args = (callables,), (sample_args,)
    modules = torch.nn.modules.module
    has_global_hooks = modules._global_forward_hooks or modules._global_forward_pre_hooks

    def step(function: Any, args: Any) -> Step | None:
        if not isinstance(function, torch.nn.Module):
            return functools.partial(function, *args)
        # Then the graph holds more than `forward`, or other code.
        is_wrapped = type(function).__call__ is not torch.nn.Module.__call__
        if has_global_hooks or is_wrapped or function._compiled_call_impl:
            return None
        return functools.partial(function.forward, *args)

    return list(map(step, callables, sample_args))


def watch_graphed_callables() -> None:
    def make_graphed_callables(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            steps = _forward_steps(*args, **kwargs)
        except Exception:
            # PyTorch says what is wrong with the arguments.
            steps = []
        begun = _thread.begun = []
        try:
            graphed = original(*args, **kwargs)
        finally:
            _thread.begun = None
        try:
            # The forward graphs come first. A warm-up may have captured graphs of its own.
            captures = _torch.watcher.captures if _torch.watcher else {}
            graphs = (it for it in begun if it in captures and _is_begun_by(original, captures[it]))
            for graph, step in zip(graphs, steps, strict=False):
                if step:
                    vars(graph)[_VERIFIER] = _Verifier(graph, step)
        except Exception as error:
            _findings.failed("graphwarden.verify", error)
        return graphed

    _watch_graphs()
    _torch._wrap(torch.cuda.graphs, "make_graphed_callables", make_graphed_callables)
    torch.cuda.make_graphed_callables = torch.cuda.graphs.make_graphed_callables


def _is_begun_by(function: Any, capture: Any) -> bool:
    """Directly, with `torch.cuda.graph`."""
    callers = (it.code for it in capture.stack.sites if it.code.co_name != "__enter__")
    return bool(next(callers).co_name == function.__name__)
