"""The checks of `--verify` for PyTorch. Importing this imports PyTorch."""

import atexit
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from graphwarden._torch.captures import Check, Watcher
from graphwarden._torch.checks.abandoned_inputs import AbandonedInputs
from graphwarden._torch.checks.capture_differences import CaptureDifferences
from graphwarden._torch.checks.changing_values import ChangingValues
from graphwarden._torch.checks.cpu_tensors import CpuTensors
from graphwarden._torch.checks.gradients import UnclearedGradients
from graphwarden._torch.checks.hooks import SkippedHooks
from graphwarden._torch.checks.kept_outputs import KeptOutputs
from graphwarden._torch.checks.modes import TrainingModes
from graphwarden._torch.checks.optimizers import OptimizerSettings
from graphwarden._torch.checks.partial_inputs import PartialInputs
from graphwarden._torch.checks.state import FrozenState
from graphwarden._torch.checks.variables import Variables
from graphwarden._torch.recorder import never_compiled
from graphwarden._torch.warm_ups.steps import Steps

# There is one under `--verify` alone.
watcher: Watcher | None = None


def _checks() -> list[Check]:
    checks: list[Check] = []
    # These come first, since they can give a value's name.
    checks += [OptimizerSettings(), CpuTensors(), Variables(), FrozenState(), SkippedHooks()]
    steps = Steps()
    checks += steps, ChangingValues(steps), CaptureDifferences(steps), UnclearedGradients(steps)
    checks += PartialInputs(steps), AbandonedInputs(steps), KeptOutputs(), TrainingModes(steps)
    return checks


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` is given the original method before the method's own arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    @never_compiled
    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, method)


def _watch_graphs(watcher: Watcher) -> None:
    def capture_begin(original: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        # The thread may be older than the import of PyTorch.
        if not watcher.recorder.is_started():
            watcher.recorder.start()
        watcher.capture_began(graph)

    def capture_end(original: Any, graph: Any) -> None:
        watcher.capture_ended(graph)
        original(graph)

    def replay(original: Any, graph: Any) -> None:
        watcher.replaying(graph)
        original(graph)

    def reset(original: Any, graph: Any) -> None:
        watcher.reset(graph)
        original(graph)

    for around in (capture_begin, capture_end, replay, reset):
        _wrap(torch.cuda.CUDAGraph, around.__name__, around)


def _record_every_thread(watcher: Watcher) -> None:
    recorder = watcher.recorder
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_recorded(thread: threading.Thread) -> None:
        with recorder.started():
            bootstrap(thread)

    def stop_receiving() -> None:
        recorder.receive = None

    def leave_the_child() -> None:
        # A DataLoader's worker cannot use the CUDA of its parent.
        if torch.cuda._is_in_bad_fork():
            stop_receiving()
            recorder.stop()
        watcher.forked()

    threading.Thread._bootstrap_inner = run_recorded  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=leave_the_child)
    # The mode itself stays, or autograd's thread could be the one to release it, during the exit.
    atexit.register(stop_receiving)
    recorder.start()


def watch() -> None:
    global watcher
    if watcher is None:
        watcher = Watcher(_checks())
        _watch_graphs(watcher)
        _record_every_thread(watcher)
        # Not at the top, since it imports this module.
        from graphwarden._verify.pytorch import verified

        verified.watch_graphed_callables()
