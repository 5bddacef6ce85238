"""Hooks of modules that a replay skips."""

import linecache

import pytest
import torch
from numerical_errors import frozen
from torch import nn
from torch.nn.utils import prune
from torch_tools import capture, full


def found(told):
    return [it for it in told.findings if it["cause"] == "hook"]


def lines(finding):
    frames = ((it["role"], it["frames"][0]) for it in finding["sites"])
    return {role: linecache.getline(it["file"], it["line"]).strip() for role, it in frames}


@pytest.fixture
def model():
    return nn.Sequential(nn.PReLU(), nn.Tanh()).cuda()


def graph_of(model):
    x = full(1)
    return capture(lambda: model(x))[0]


def doubled(module, inputs, output):
    return output * 2


def test_the_gpu_suites_program(told):
    assert all(frozen.skipped_hooks(True)) and found(told) == []
    assert not any(frozen.skipped_hooks(False))
    (finding,) = found(told)
    assert lines(finding)["changed"].endswith("# fault")


def test_a_hook_added_after_the_capture(told, model):
    graph = graph_of(model)
    with model[0].register_forward_pre_hook(lambda *_: None):
        model(full(1))
    graph.replay()
    assert found(told) == []
    model[1].register_forward_hook(doubled)
    graph.replay()
    (finding,) = found(told)
    assert finding["subject"] == "Tanh's hook doubled"
    assert lines(finding)["changed"] == "model[1].register_forward_hook(doubled)"
    assert lines(finding)["eager"].startswith("def doubled")


def test_a_hook_removed_after_the_capture(told, model):
    with model[0].register_forward_hook(doubled):
        graph = graph_of(model)
        graph.replay()
    assert found(told) == []
    graph.replay()
    assert [it["now"] for it in found(told)] == ["absent"]


def test_a_hook_that_only_counts(told, model):
    calls = []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    graph = graph_of(model)
    assert found(told) == []
    graph.replay()
    assert len(found(told)) == 1


@pytest.mark.parametrize("trains", [False, True])
def test_a_backward_hook_counts_if_the_graph_has_a_backward_pass(told, model, trains):
    x = full(1)
    graph, _ = capture(lambda: model(x).sum().backward() if trains else model(x))
    model[1].register_full_backward_hook(lambda *_: None)
    graph.replay()
    assert len(found(told)) == trains


def test_healthy_hooks(told, model):
    features, copy = {}, full(0)

    def keep(module, inputs, output):
        features["first"] = output.detach()

    def save(module, inputs, output):
        copy.copy_(output)

    model[0].register_forward_hook(keep)
    with model[1].register_forward_hook(save):
        graph = graph_of(model)
    prune.identity(model[0], "weight")
    nn.Tanh().register_forward_hook(doubled)
    graph.replay()
    assert found(told) == []


def test_the_hooks_of_a_graphed_module_itself_run(told, model):
    torch.cuda.make_graphed_callables(model, (full(0),))
    model.register_forward_hook(doubled)
    model.register_full_backward_hook(lambda *_: None)
    model(full(1)).sum().backward()
    assert found(told) == []
