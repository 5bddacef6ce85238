"""`graphwarden.verify` for CuPy's graphs. Importing this imports CuPy."""

import contextlib
import ctypes
import functools
import gc
import sys
import threading
from collections.abc import Iterator
from typing import Any

import cupy

from graphwarden._verify import driver
from graphwarden._verify.nodes import Comparison, LineFinder, Node, nodes_of
from graphwarden._verify.references import References
from graphwarden._verify.verifier import Differs, KeptOutOfReach, Step, Verifier, raise_if_a_wait

# By the executable's handle, since a `Graph` takes no attribute and no weak reference.
_verifiers: dict[int, "_Verifier"] = {}


class _Pool:
    """The program's pool has free blocks that its graphs still write, and keeps their order."""

    def __init__(self) -> None:
        self.pool = cupy.cuda.MemoryPool()
        self._blocks: set[range] = set()

    def allocate(self, size: int) -> Any:
        block = self.pool.malloc(size)
        # A kernel may be given the end of a block too.
        self._blocks.add(range(block.ptr, block.ptr + size + 1))
        return block

    def has(self, address: int) -> bool:
        return any(address in block for block in self._blocks)

    def has_array(self, value: Any) -> bool:
        return issubclass(type(value), cupy.ndarray) and self.has(value.data.ptr)

    def is_in_use(self) -> bool:
        if self.pool.used_bytes():
            gc.collect()
        return bool(self.pool.used_bytes())


class _Verifier(Verifier):
    def __init__(self, graph: Any, step: Step) -> None:
        super().__init__(graph, step)
        self._executable, self._id = graph.graphExec, self.shim.executable_id(graph.graphExec)
        self._captured = nodes_of(self.shim, graph.graph)
        self._captured_on = self.shim.capture_stream(graph.graph)
        self._device = cupy.cuda.Device()
        self._own_stream: Any = None

    def is_of_a_live_graph(self) -> bool:
        """The driver gives a destroyed executable's handle to the next one."""
        return bool(self.shim.executable_id(self._executable) == self._id)

    def check(self, step: Step) -> None:
        references, pool = References(step), _Pool()
        with self._device, contextlib.ExitStack() as stack:
            stack.callback(pool.pool.free_all_blocks)
            with _own_random_state(), cupy.cuda.using_allocator(pool.allocate):
                try:
                    self._compare(step, self._stream(references), pool)
                finally:
                    references.put_back(pool.has_array)
            if pool.is_in_use():
                raise KeptOutOfReach

    def _stream(self, references: References) -> Any:
        """That of the capture if `step` can name it, or its work there would really run."""
        kinds = cupy.cuda.Stream, cupy.cuda.ExternalStream
        for it in (cupy.cuda.get_current_stream(), *references.found.values()):
            if issubclass(type(it), kinds) and it.ptr and it.ptr == self._captured_on:
                return it
        self._own_stream = self._own_stream or cupy.cuda.Stream(non_blocking=True)
        return self._own_stream

    def _compare(self, step: Step, stream: Any, pool: _Pool) -> None:
        now = self._capture(step, stream)
        allocations = [it for it in now if it.name == "an allocation"]
        own = [range(start, end + 1) for start, end in map(_bounds, allocations)]
        comparison = Comparison(lambda it: pool.has(it) or any(it in each for each in own), True)
        if found := comparison.first_difference(self._captured, now):
            difference, number = found
            if number is not None:
                finder = LineFinder(step, lambda: self.shim.captured_nodes(stream.ptr), number)
                with contextlib.suppress(Exception):
                    self._capture(finder, stream)
                difference = difference._replace(now_at=finder.stack)
            raise Differs(difference)

    def _capture(self, step: Step, stream: Any) -> list[Node]:
        """Not with `end_capture`, which would instantiate the graph."""
        with contextlib.ExitStack() as stack:
            driver.begin_capture(stream.ptr)
            try:
                self.shim.mark_throwaway(stream.ptr)
                with stream:
                    step()
            except Exception as error:
                raise_if_a_wait(error)
                raise
            finally:
                if graph := driver.end_capture(stream.ptr):
                    stack.callback(driver.destroy_graph, graph)
            if not graph:
                raise RuntimeError("the capture was broken")
            return nodes_of(self.shim, graph)


def _bounds(allocation: Node) -> list[int]:
    return [int.from_bytes(it.value, "little") for it in allocation.arguments]


@contextlib.contextmanager
def _own_random_state() -> Iterator[None]:
    """cuRAND's state cannot be read, so `step` gets a new one. Other threads would get it too."""
    states = getattr(sys.modules.get("cupy.random._generator"), "_random_states", None)
    if states is None or threading.active_count() > 1:
        yield
        return
    before = dict(states)
    states.clear()
    try:
        yield
    finally:
        states.clear()
        states.update(before)


@functools.cache
def _watch_launches() -> None:
    graphs = cupy.cuda.Graph
    original = graphs.launch

    @functools.wraps(original)
    def launch(graph: Any, *args: Any, **kwargs: Any) -> Any:
        verifier = _verifiers.get(graph.graphExec)
        if verifier and verifier.is_of_a_live_graph():
            verifier.replaying()
        return original(graph, *args, **kwargs)

    # An extension's class refuses assignments, but has a dictionary as any other.
    (members,) = gc.get_referents(vars(graphs))
    members["launch"] = launch
    ctypes.PyDLL(None)["PyType_Modified"](ctypes.py_object(graphs))


def verify(graph: Any, step: Step) -> None:
    _watch_launches()
    _verifiers[graph.graphExec] = _Verifier(graph, step)
    # At each power of two, so that this takes linear time in all.
    if len(_verifiers).bit_count() == 1:
        for handle, verifier in list(_verifiers.items()):
            if not verifier.is_of_a_live_graph():
                _verifiers.pop(handle, None)
