"""What `graphwarden.verify` uses of CuPy, on the driver itself. The GPU suite has the real one."""

import contextlib
import ctypes
import struct
import sys
import weakref
from ctypes import byref, c_size_t, c_void_p

import mock_driver

PTX = b""".version 8.0
.target sm_50
.address_size 64
.entry cupy_scale(.param .align 8 .b8 x[32], .param .f32 factor, .param .align 8 .b8 y[32],
    .param .align 8 .b8 indexer[24]) { ret; }
.entry _ZN3cub3sumIfEEvPT_i4Pair(.param .u64 data, .param .u32 n,
    .param .align 4 .b8 pair[8]) { ret; }
"""
cuda = sys.modules["cupy.cuda"] = sys.modules[__name__]
driver = ctypes.CDLL("libcuda.so.1")
mock_driver.begin()


def call(name, *arguments):
    status = driver[name](*arguments)
    if status:
        raise RuntimeError("not permitted when stream is capturing" if status == 900 else status)


def make(name, *arguments):
    made = c_void_p()
    call(name, byref(made), *arguments)
    return made.value


class Block:
    def __init__(self, ptr):
        self.ptr = ptr


class MemoryPool:
    def __init__(self):
        self.addresses, self.live = [], weakref.WeakSet()

    def malloc(self, size):
        self.addresses.append(make("cuMemAlloc_v2", c_size_t(size)))
        self.live.add(block := Block(self.addresses[-1]))
        return block

    def used_bytes(self):
        return len(self.live)

    def free_all_blocks(self):
        for address in set(self.addresses) - {block.ptr for block in self.live}:
            call("cuMemFree_v2", c_void_p(address))


allocators, streams = [MemoryPool().malloc], []
Device = contextlib.nullcontext


@contextlib.contextmanager
def using_allocator(allocator):
    allocators.append(allocator)
    try:
        yield
    finally:
        allocators.pop()


class Stream:
    def __init__(self, non_blocking):
        self.ptr = make("cuStreamCreate", int(non_blocking))

    def __enter__(self):
        streams.append(self)
        return self

    def __exit__(self, *_):
        streams.pop()

    def synchronize(self):
        call("cuStreamSynchronize", c_void_p(self.ptr))

    def capture(self, step):
        call("cuStreamBeginCapture_v2", c_void_p(self.ptr), 2)
        with self:
            step()
        graph = c_void_p()
        call("cuStreamEndCapture", c_void_p(self.ptr), byref(graph))
        return Graph(graph)


ExternalStream = Stream
streams.append(Stream(True))


def get_current_stream():
    return streams[-1]


class Graph:
    __slots__ = "graph", "graphExec"

    def __init__(self, graph):
        self.graph = graph.value
        self.graphExec = make("cuGraphInstantiateWithFlags", graph, c_size_t(0))

    def __del__(self, destroy=driver.cuGraphExecDestroy, pointer=c_void_p):
        destroy(pointer(self.graphExec))

    def launch(self):
        call("cuGraphLaunch", c_void_p(self.graphExec), c_void_p(streams[-1].ptr))


class ndarray:
    def __init__(self):
        self.data = allocators[-1](4096)

    def fill(self, value):
        mock_driver.fill(self.data.ptr, value, streams[-1].ptr)

    def first(self):
        return mock_driver.first_word(self.data.ptr)


module = c_void_p(make("cuModuleLoadData", PTX))
launches = 0


def launch(name, *arguments):
    global launches
    launches += 1
    function = c_void_p(make("cuModuleGetFunction", module, name))
    pointers = (ctypes.c_char_p * len(arguments))(*arguments)
    call(
        "cuLaunchKernel", function, 1, 1, 1, 32, 1, 1, 0, c_void_p(streams[-1].ptr), pointers, None
    )


def scale(x, factor, length):
    """The indexer's last word stands for padding, as does `total`'s struct."""
    y = ndarray()
    first, second = (struct.pack("4q", it.data.ptr, length, length, 4) for it in (x, y))
    indexer = struct.pack("3q", length, length, launches)
    launch(b"cupy_scale", first, struct.pack("f", factor), second, indexer)
    return y


def total(x, count):
    arguments = struct.pack("q", x.data.ptr), struct.pack("i", count), struct.pack("q", launches)
    launch(b"_ZN3cub3sumIfEEvPT_i4Pair", *arguments)
