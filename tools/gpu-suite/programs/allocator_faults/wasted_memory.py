"""Graphs that hold memory for nothing. A round is wrong if far more is reserved than one needs."""

from collections.abc import Iterator
from functools import partial

import torch
from torch_tools import LENGTH, holds

# Of floats. The largest takes 256 MiB.
LENGTHS = [(64 - 4 * step) << 20 for step in range(4)]
# A step has two temporaries.
NEEDED_BYTES = 2 * 4 * LENGTHS[0]
ROUNDS = range(20)


def _step(x: torch.Tensor, length: int) -> torch.Tensor:
    return (x[:length] * 2 + 1).max()


def _warmed_up() -> tuple[partial[torch.Tensor], int]:
    """The step for any length, and the bytes that are reserved without graphs."""
    step = partial(_step, torch.ones(LENGTHS[0], device="cuda"))
    step(LENGTH)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return step, torch.cuda.memory_reserved()


def _is_frugal(before: int) -> bool:
    return bool(torch.cuda.memory_reserved() - before < 1.5 * NEEDED_BYTES)


def private_pool_per_shape(fixed: bool) -> Iterator[bool]:
    """Four shapes never run together, yet each keeps its own temporaries."""
    (step, before), graphs = _warmed_up(), []
    pool = torch.cuda.graph_pool_handle() if fixed else None
    for length in LENGTHS:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):  # fault: graph-memory-waste
            result = step(length)  # fault: graph-memory-waste
        graphs.append((graph, result))
    for number in ROUNDS:
        graph, result = graphs[number * 3 % len(graphs)]
        graph.replay()
        yield holds(result, 3) and _is_frugal(before)


def graphs_never_replayed(fixed: bool) -> Iterator[bool]:
    """Every shape is captured, and only one comes. The twin captures that one alone."""
    (step, before), graphs = _warmed_up(), []
    for length in LENGTHS[:1] if fixed else LENGTHS:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # fault: graph-memory-waste
            result = step(length)  # fault: graph-memory-waste
        graphs.append((graph, result))
    graph, result = graphs[0]
    for _ in ROUNDS:
        graph.replay()
        yield holds(result, 3) and _is_frugal(before)
