"""A capture that is never launched, made so that the program's own graphs do not notice it."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from graphwarden._shim import Shim
from graphwarden._verify import driver
from graphwarden._verify.nodes import Node, nodes_of

# PyTorch ends the process if a pool is destroyed during a capture, or before a graph that uses it.
_pools_to_destroy: list[Any] = []
_never_destroyed: list[Any] = []


class Pool:
    """Private memory for throwaway captures. `address in pool` tells whether they allocated it."""

    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        self._pool = torch.cuda.MemPool()
        self._graphs: list[Any] = []
        self._segments: list[range] = []
        self._origin = driver.own_stream()
        # Of the latest capture.
        self.node_count = 0

    def __contains__(self, address: object) -> bool:
        return any(address in segment for segment in self._segments)

    def count_nodes(self) -> int:
        """Of the open capture."""
        return int(self._shim.captured_nodes(self._origin))

    def nodes(self) -> list[Node]:
        return nodes_of(self._shim, self._graphs[-1].raw_cuda_graph())

    @contextlib.contextmanager
    def capture(self, stream: Any) -> Iterator[None]:
        """Captures the block's work on `stream`, or without one on a stream of our own."""
        # From 2.12 on a graph's destructor frees cuBLAS's workspace of the stream that began the
        # capture, which the program's graph still uses. So `stream` only joins it.
        origin = torch.cuda.ExternalStream(self._origin)
        stream = stream or origin
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with _own_generator_state(), torch.cuda.stream(origin), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._graphs.append(graph)
            with self._kept_after_a_failure():
                graph.capture_begin(self._pool.id, capture_error_mode="relaxed")
            try:
                self._shim.mark_throwaway(origin.cuda_stream)
                stream.wait_stream(origin)
                with torch.cuda.stream(stream):
                    yield
                origin.wait_stream(stream)
                self.node_count = self.count_nodes()
            except BaseException:
                _replace_capture(origin.cuda_stream)
                raise
            finally:
                with self._kept_after_a_failure():
                    graph.capture_end()
                self._segments = [
                    range(it["address"], it["address"] + it["total_size"])
                    for it in self._pool.snapshot()
                ]

    @contextlib.contextmanager
    def _kept_after_a_failure(self) -> Iterator[None]:
        """The allocators may be left with a pointer to the graph."""
        try:
            yield
        except BaseException:
            _never_destroyed.append((self._pool, self._graphs.pop()))
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool.id)
            raise

    def close(self) -> None:
        """Gives the memory back to the driver, and leaves the program's cache as it is."""
        while self._graphs:
            self._graphs.pop().reset()
        _pools_to_destroy.append(self._pool)
        del self._pool
        if not self._shim.is_any_capture_open():
            _pools_to_destroy.clear()


def _replace_capture(stream: int) -> None:
    """With an empty one. PyTorch cleans up only after a capture that has succeeded."""
    if graph := driver.end_capture(stream):
        driver.destroy_graph(graph)
    driver.begin_capture(stream)


@contextlib.contextmanager
def _own_generator_state() -> Iterator[None]:
    """A capture first zeroes the state's offset on the GPU, where a replay may be reading it."""
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    state = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        yield
    finally:
        generator.graphsafe_set_state(state)
