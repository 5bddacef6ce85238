"""CuPy graphs that no longer do what their step would, as `graphwarden.verify` tells."""

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import cupy

LENGTH = 4096
ROUNDS = range(1, 21)


def _full(value: float) -> cupy.ndarray:
    return cupy.full(LENGTH, value, dtype="float32")


def _verified(work: Callable[[], object]) -> cupy.cuda.Graph:
    """The graph of `work` on the current stream, after a warm-up."""
    stream = cupy.cuda.get_current_stream()
    work()
    stream.begin_capture()
    work()
    graph = stream.end_capture()
    # A bare run has no such package.
    with contextlib.suppress(ImportError):
        import graphwarden

        graphwarden.verify(graph, work)
    return graph


def cupy_frozen_scalar(fixed: bool) -> Iterator[bool]:
    with cupy.cuda.Stream(non_blocking=True):
        x, schedule = _full(2), SimpleNamespace(scale=_full(1) if fixed else 1.0)

        def work() -> None:
            schedule.y = x * schedule.scale  # fault: replay-differs

        graph = _verified(work)
        for step in ROUNDS:
            if fixed:
                schedule.scale.fill(step)
            else:
                schedule.scale = float(step)
            graph.launch()
            yield bool((schedule.y.get() == 2 * step).all())


def cupy_frozen_length(fixed: bool) -> Iterator[bool]:
    """The twin works on the whole buffer, padded with zeros."""
    with cupy.cuda.Stream(non_blocking=True):
        x, y, sequence = _full(0), _full(0), SimpleNamespace(length=2)

        def work() -> None:
            length = LENGTH if fixed else sequence.length
            cupy.add(x[:length], x[:length], out=y[:length])  # fault: replay-differs

        graph = _verified(work)
        for step in ROUNDS:
            sequence.length = step + 1
            x[: sequence.length].fill(1)
            graph.launch()
            yield bool(y.get().sum() == 2 * sequence.length)


def cupy_rebound_input(fixed: bool) -> Iterator[bool]:
    with cupy.cuda.Stream(non_blocking=True):
        example, y = _full(0), _full(0)
        runner = SimpleNamespace(example=example, x=example)
        graph = _verified(lambda: cupy.multiply(runner.x, 2, out=y))  # fault: replay-differs
        for step in ROUNDS:
            if fixed:
                cupy.copyto(runner.x, _full(step))
            else:
                runner.x = _full(step)
            graph.launch()
            yield bool((y.get() == 2 * step).all())
