"""torch_cases.py CASE: runs on `mock_torch.py`. A comment marks a line that a finding shows."""

import ctypes
import sys

import mock_driver as driver
import torch


def dropped_input():
    x, y = torch.Tensor(), torch.Tensor()
    with torch.CUDAGraph() as graph:
        y.copy_(x)
    x.free()
    graph.replay()
    assert ctypes.c_int.in_dll(torch.c10, "reports").value == 3


def after_a_long_loop(is_dropped=True):
    x = torch.Tensor()
    for _ in range(15_000):
        new = torch.Tensor().copy_(x)
        x.free()
        x = new
    y = torch.Tensor(1024)
    with torch.CUDAGraph() as graph:
        y.copy_(x)
    with torch.CUDAGraph() as other:
        x.fill_(0)
    if is_dropped:
        y.free()
        graph.replay()
        x.free()
        other.replay()
    else:
        graph.replay()


def kept_after_a_long_loop():
    after_a_long_loop(is_dropped=False)


def private_pool():
    x, y = torch.Tensor(), torch.Tensor()
    with torch.CUDAGraph() as first:
        between = torch.Tensor().copy_(x)
    with torch.CUDAGraph() as second:
        y.copy_(between)
    between.free()
    first.replay()
    second.replay()


def missing_record_stream(is_fixed=False):
    side = torch.Stream()
    x, y = torch.Tensor().fill_(1), torch.Tensor()  # the tensor was allocated
    side.wait_stream(torch.main)
    driver.delay(side.handle)
    with side:
        y.copy_(x)  # a kernel uses the tensor
    if is_fixed:
        torch.main.wait_stream(side)
    x.free()  # the tensor was freed
    z = torch.Tensor()  # its memory was given to a new tensor
    z.fill_(2)  # a memset writes the new tensor
    print(y.item())


def waited_before_the_free():
    missing_record_stream(is_fixed=True)


def pinned_source(is_dropped=False):
    source, x = torch.Pinned(), torch.Tensor()
    with torch.CUDAGraph() as graph:
        x.copy_(source)
    if is_dropped:
        source.free()
    graph.replay()
    assert torch.host.cached_blocks() == is_dropped
    assert not torch.pin(1 << 20), "the allocator's exception reaches its caller"


def dropped_pinned_source():
    pinned_source(is_dropped=True)


globals()[sys.argv[1]]()
