"""Recording leaves a program as it is bare."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch_tools import capture, full

from graphwarden import _torch
from graphwarden._torch.captures import Check


class Listener(Check):
    def __init__(self):
        self.seen = []

    def eager(self, call):
        self.seen.append(call.operation.schema.name)


@pytest.fixture
def listener(told):
    _torch.watcher.checks.append(listener := Listener())
    return listener


def test_a_capture_has_typed_arguments_and_the_programs_line(told):
    x = full(1)
    graph, _ = capture(lambda: x * 2.5)
    (operation,) = _torch.watcher.captures[graph].operations
    assert dict(operation.arguments())["other"] == 2.5
    assert next(operation.inputs()).address == x.data_ptr()
    assert next(operation.inputs()).end == x.data_ptr() + x.nbytes
    assert operation.stack.own[0].frame()[::2] == (__file__, "<lambda>")


def test_threads_and_backward_passes_are_recorded(listener):
    def work():
        torch.ones(2, requires_grad=True).sin().sum().backward()

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert {"aten.sin", "aten.cos"} <= set(listener.seen)


def test_a_check_that_raises_is_a_gap_and_the_others_go_on(told, listener):
    class Broken(Check):
        def eager(self, call):
            raise ValueError("the program's secret")

    _torch.watcher.checks.insert(0, Broken())
    assert (torch.ones(2) + 1).tolist() == [2, 2]
    assert "aten.add" in listener.seen
    (gap,) = told.gaps
    assert "Broken" in gap and "secret" not in gap
    told.gaps.clear()


def test_tensors_without_plain_memory_pass(listener):
    assert (torch.eye(2).to_sparse() * 2).to_dense().sum() == 4
    assert (torch.ones(2, device="meta") * 2).is_meta
    assert torch.vmap(torch.sin)(torch.zeros(2, 2)).sum() == 0
    with torch._subclasses.FakeTensorMode():
        assert torch.ones(3).cos().shape == (3,)
    assert "aten.cos" not in listener.seen


def test_dynamo_compiles_the_same_graphs(told):
    def compiled_graphs():
        graphs = []

        def backend(module, inputs):
            graphs.append(module.code)
            return module

        def function(x):
            y = x.sin()
            return y.cos() if y.sum().item() > 0 else y.tan()

        torch.compiler.reset()
        for _ in range(3):
            torch.compile(function, backend=backend)(torch.ones(4))
        return graphs

    recorded = compiled_graphs()
    _torch.watcher.recorder.stop()
    try:
        assert recorded == compiled_graphs() != []
    finally:
        _torch.watcher.recorder.start()


def test_results_are_those_of_a_bare_run():
    """In a process of its own, since the stand-in for CUDA is a dispatch mode too."""
    program = Path(__file__).with_name("bare_and_recorded.py")
    package = {"PYTHONPATH": str(Path(_torch.__file__).parents[2])}
    subprocess.run([sys.executable, program], env=os.environ | package, check=True)
