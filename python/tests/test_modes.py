"""`frozen-value` for `eval()` after a capture."""

import pytest
import torch
from evidence import kinds, only, replay
from torch import nn
from torch_tools import capture

LAYERS = [nn.Dropout, lambda: nn.BatchNorm1d(8)]


def model_with(layer):
    return nn.Sequential(nn.Linear(8, 8), layer()).cuda(), torch.randn(4, 8, device="cuda")


@pytest.mark.parametrize("layer", LAYERS)
def test_eval_after_the_capture(told, layer):
    model, x = model_with(layer)
    graph, _ = capture(lambda: model(x))  # fault
    model.eval()
    graph.replay()
    assert only(told, "frozen-value", "branch")["subject"].endswith(".training")


@pytest.mark.parametrize("layer", LAYERS)
def test_validation_leaves_a_training_graph_alone(told, layer):
    model, x = model_with(layer)
    graph, _ = capture(lambda: model(x).sum().backward())
    model.eval()
    replay(graph)
    assert kinds(told) == []


def test_a_graph_for_each_mode(told):
    model, x = model_with(nn.Dropout)
    for graph, _ in [capture(lambda on=on: model.train(on)(x)) for on in (True, False)]:
        replay(graph)
    assert kinds(told) == []


def test_a_layer_that_is_the_same_in_both_modes(told):
    model, x = model_with(lambda: nn.BatchNorm1d(8, track_running_stats=False))
    graph, _ = capture(lambda: model(x))
    model.eval()
    replay(graph)
    assert kinds(told) == []
