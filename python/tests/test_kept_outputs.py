"""`output-overwritten`."""

import collections
import weakref

import pytest
import torch
from evidence import kinds, only
from torch import nn
from torch_tools import full, graphed

from graphwarden import _torch


@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y[:2], torch.detach, lambda y: {"y": y}])
@pytest.mark.parametrize("is_static", [False, True])
def test_results_in_a_list(told, keep, is_static):
    x, out, results = full(0), full(0), []
    graph, y = graphed(lambda: out.copy_(x * 2) if is_static else x * 2)
    for step in range(6):
        x.fill_(step)
        graph.replay()
        results.append(keep(y))  # fault
    only(told, "output-overwritten", "kept")


def test_every_tenth_result_of_a_runner(told):
    x, results = full(0), {}
    graph, y = graphed(lambda: (x * 2).view(2, -1))

    def run(step):
        x.fill_(step)
        graph.replay()
        return y

    for step in range(50):
        result = run(step)
        if step % 10 == 0:
            results[step] = result  # fault
    only(told, "output-overwritten", "kept")


def test_a_graphed_callable(told):
    layer = torch.cuda.make_graphed_callables(nn.PReLU().cuda(), (full(0),))
    assert len([layer(full(step)) for step in range(5)]) == 5  # fault
    only(told, "output-overwritten", "kept")


def test_losses_that_were_read_and_are_stacked_later(told):
    x, losses = full(0), []
    graph, loss = graphed(x.sum)
    for step in range(5):
        x.fill_(step)
        graph.replay()
        loss.item()
        losses.append(loss)  # fault
    assert kinds(told) == []
    torch.stack(losses)
    only(told, "output-overwritten", "kept")


@pytest.mark.parametrize("places", [0, 1, 2])
def test_a_loop_that_stores_in_one_place_and_reads_now_and_then(told, places):
    x, latest = full(0), collections.deque(maxlen=places)
    graph, y = graphed(lambda: x * 2)
    for step in range(60):
        x.fill_(step)
        graph.replay()
        latest.append(y.detach())
        if step % 20 == 19:
            y.sum().item()
    assert kinds(told) == []


def test_a_timing_loop_that_collects_one_result(told):
    x = full(1)
    graph, y = graphed(lambda: x * 2)
    assert len([(graph.replay(), y) for _ in range(10)]) == 10
    assert kinds(told) == []


def test_views_of_a_cache_that_the_graph_appends_to(told):
    cache, position, kept = full(0), torch.zeros(1, dtype=torch.long, device="cuda"), []
    graph, _ = graphed(lambda: cache.index_fill_(0, position, 1))
    for step in range(10):
        position.fill_(step)
        graph.replay()
        kept.append(cache[step])
    assert kinds(told) == []


def test_training_with_a_graphed_callable(told):
    layer, losses = torch.cuda.make_graphed_callables(nn.PReLU().cuda(), (full(0),)), []
    for step in range(10):
        losses.append(layer(full(step)).square().sum())
        losses[-1].backward()
    assert kinds(told) == []


def test_an_output_is_not_kept_alive(told):
    x = full(1)
    graph, y = graphed(lambda: x * 2)
    checks = (it for it in _torch.watcher.checks if type(it).__name__ == "KeptOutputs")
    (output,) = next(checks)._graphs[_torch.watcher.captures[graph]].outputs.values()
    graph.replay()
    reference, graph.nodes = weakref.ref(y), []
    del y
    assert reference() is None and output.count_holders() == 0


def test_three_results_that_are_read_in_turn(told):
    x, results = full(0), []
    graph, y = graphed(lambda: x * 2)
    for step in range(3):
        x.fill_(step)
        graph.replay()
        results.append(y)  # fault
    assert [it.cpu()[0] for it in results] == [4, 4, 4]
    only(told, "output-overwritten", "kept")


def runner():
    x = full(0)
    graph, y = graphed(lambda: x * 2)

    def run(value):
        x.fill_(value)
        graph.replay()
        return y

    return run


def test_two_results_in_a_list(told):
    run, results = runner(), []
    for step in range(2):
        results.append({"y": run(step)})  # fault
    only(told, "output-overwritten", "kept")


def test_two_results_in_a_dictionary(told):
    run, results = runner(), {}
    for step in range(2):
        results[step] = run(step)  # fault
    only(told, "output-overwritten", "kept")


def test_two_results_under_two_names(told):
    run = runner()
    first = run(1)  # fault
    second = run(2)
    assert first[0] == second[0]
    only(told, "output-overwritten", "kept")


def test_a_result_that_is_compared_with_the_one_before(told):
    run, previous = runner(), full(9)
    for step in range(3):
        y = run(step)  # fault
        (y - previous).norm()
        previous = y
    only(told, "output-overwritten", "kept")


def test_several_names_for_one_output(told):
    run, latest, steps = runner(), {}, []
    first = run(1)
    second = run(2)
    assert first is second
    for step in range(6):
        latest["y"] = run(step)
        steps.append(step)
    assert kinds(told) == []
