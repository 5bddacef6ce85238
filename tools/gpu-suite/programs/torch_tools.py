"""Tensors, captures and delays for the programs that `by_name.py` runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Results = list[Any]

LENGTH = 4096
ROUNDS = range(1, 21)
RACE_ROUNDS = range(1, 201)
# At 2 GHz.
CYCLES_IN_A_MILLISECOND = 2_000_000
# `by_name.py --one-line` sets it.
VERIFIES = False


def full(value: float) -> torch.Tensor:
    return torch.full((LENGTH,), float(value), device="cuda")


def holds(tensor: torch.Tensor, value: float) -> bool:
    """Compares on the host, so that it takes no block from the device's allocator."""
    return bool((tensor.detach().cpu() == value).all())


def stay_busy(milliseconds: float) -> None:
    """Stands for long work on the current stream."""
    torch.cuda._sleep(int(milliseconds * CYCLES_IN_A_MILLISECOND))


def forked(count: int) -> list[torch.cuda.Stream]:
    """New streams that wait for the current one."""
    streams = [torch.cuda.Stream() for _ in range(count)]
    fork(streams)
    return streams


def fork(streams: list[torch.cuda.Stream]) -> None:
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())


def join(streams: list[torch.cuda.Stream]) -> None:
    for stream in streams:
        torch.cuda.current_stream().wait_stream(stream)


def warm_up(work: Callable[[], object], times: int = 3) -> None:
    """On a side stream, as PyTorch's manual asks before a capture."""
    side = forked(1)
    with torch.cuda.stream(side[0]):
        for _ in range(times):
            work()
    join(side)


def capture(work: Callable[[], T], pool: object = None) -> tuple[torch.cuda.CUDAGraph, T]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = work()
    if VERIFIES:
        import graphwarden

        graphwarden.verify(graph, work)
    return graph, result


def graphed(work: Callable[[], T], pool: object = None) -> tuple[torch.cuda.CUDAGraph, T]:
    """The graph of `work` after a warm-up, and what `work` returned in the capture."""
    warm_up(work)
    return capture(work, pool)
