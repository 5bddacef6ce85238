"""As much of PyTorch as the feed touches, over `for_python.c`. The GPU suite has the real one."""

import ctypes
from types import SimpleNamespace

library, c10 = ctypes.CDLL("./libfor_python.so"), ctypes.CDLL("./libc10-renamed.so")
library.allocate.restype = library.capture.restype = ctypes.c_void_p
segments = []


class CUDAGraph:
    def capture_begin(self, block):
        return ctypes.c_void_p(library.capture(block))


version = SimpleNamespace(cuda="13.0")
cuda = SimpleNamespace(
    CUDAGraph=CUDAGraph, get_allocator_backend=lambda: "native", memory_snapshot=lambda: segments
)


def drop_a_captured_block(pool):
    library.begin()
    segment = library.allocate()
    block = ctypes.c_void_p(segment + 128)
    segments.append(
        {"address": segment, "blocks": [{"size": 128}] * 2, "segment_pool_id": (0, pool)}
    )
    c10.tell_profiler(block, ctypes.c_long(128))
    graph = CUDAGraph().capture_begin(block)
    c10.tell_profiler(block, ctypes.c_long(-128))
    library.replay(graph)
    assert ctypes.c_int.in_dll(c10, "reports").value == 2
