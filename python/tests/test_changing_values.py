"""`frozen-value` from the warm-ups and from later eager steps."""

import itertools
import threading

import pytest
import torch
from evidence import kinds, only, replay
from torch import nn
from torch_tools import capture, full, graphed, warm_up


def rows(count, width=8):
    return torch.randn(count, width, device="cuda")


def network(layers=3):
    return nn.Sequential(*(nn.Linear(8, 8) for _ in range(layers))).cuda()


@pytest.mark.parametrize("times", [2, 3, 11])
def test_a_counter_in_the_step(told, times):
    x, count = full(1), itertools.count(1)

    def step():
        return (x + 1).sin() * next(count)  # fault

    warm_up(step, times)
    replay(capture(step)[0])
    found = only(told, "frozen-value", "warm-up")
    assert (found["subject"], found["captured"]) == ("aten.mul's other", str(times + 1))
    assert found["now"].endswith(f"{times - 1}, {times}")


def test_lines_that_stand_twice_with_other_work_between(told):
    model, static, other = network(), rows(4), network()
    for number in range(3):
        batch = (torch.randn(4, 8) * number).cuda()
        hidden = model(batch) / (1.0 + number)
        print((hidden.tanh().sum() / (7.0 - number)).item())
        other(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hidden = model(static) / 4.0  # fault
        hidden.tanh()
    replay(graph)
    assert only(told, "frozen-value", "warm-up")["now"] == "1, 2, 3"


@pytest.mark.parametrize("on_a_thread", [False, True])
@pytest.mark.parametrize("is_scheduled", [False, True])
def test_a_training_step(told, on_a_thread, is_scheduled):
    model, x = network(), rows(4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, foreach=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5 if is_scheduled else 1)

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        if on_a_thread:
            (thread := threading.Thread(target=loss.backward)).start()
            thread.join()
        else:
            loss.backward()
        optimizer.step()  # fault

    for _ in range(3):
        step()
        schedule.step()
    replay(capture(step)[0])
    if is_scheduled:
        assert only(told, "frozen-value", "warm-up")["captured"] == "-0.0125"
    else:
        assert kinds(told) == []


def test_a_length_under_a_loop_over_layers(told):
    caches, lengths = [rows(32) for _ in range(4)], itertools.count(5)

    def step():
        length, total = next(lengths), 0
        for number, cache in enumerate(caches):
            total = total + cache[:length].sum(0) * number  # fault
        return total

    replay(graphed(step)[0])
    found = only(told, "frozen-value", "warm-up")
    assert (found["subject"], found["now"]) == ("aten.slice's end", "5, 6, 7")


def test_a_cache_that_grows_after_a_prefill(told):
    cache = [rows(0)]

    def step(x):
        cache[0] = torch.cat([cache[0], x * 2])  # fault
        return cache[0].sum(0)

    step(rows(9))
    token = rows(1)
    replay(graphed(lambda: step(token))[0])
    assert only(told, "frozen-value", "warm-up")["subject"] == "a size of aten.cat's tensors"


def test_prompts_of_growing_lengths_between_replays(told):
    model, token = network().requires_grad_(False), rows(1)

    def step(x):
        return model(x) + torch.arange(len(x), device="cuda")[:, None] / len(x)

    graph, _ = graphed(lambda: step(token))
    for length in range(2, 12):
        step(rows(length))
        graph.replay()
    assert kinds(told) == []


@pytest.mark.parametrize("slots", [2, 16])
def test_a_position_in_a_cache(told, slots):
    cache, x, positions = rows(slots), rows(1), itertools.cycle(range(slots))

    def step():
        cache[next(positions)] = x[0] * 2  # fault

    replay(graphed(step)[0])
    assert only(told, "frozen-value", "warm-up")["subject"] == "aten.select's index"


@pytest.mark.parametrize("is_length", [False, True])
def test_eager_steps_go_on_changing_it(told, is_length):
    x = rows(64)

    def step(value):
        return x[:value].sum() if is_length else x.exp() / value  # fault

    graph, _ = graphed(lambda: step(2))
    for number in range(40):
        if number % 5 == 4:
            step(3 + number)
        else:
            graph.replay()
    assert only(told, "frozen-value", "eager")["captured"] == "2"


@pytest.mark.parametrize("sizes", [(8, 4, 2, 1), (1, 2, 3, 4), (8, 16, 24, 32)])
@pytest.mark.parametrize("order", ["in turn", "warm-ups first", "one warm-up", "the last alone"])
def test_a_server_with_many_sizes(told, sizes, order):
    model, x = network().requires_grad_(False), rows(64)

    def step(size):
        return model(x[:size]).sum(0) / size

    for size in {"in turn": (), "one warm-up": sizes[:1]}.get(order, sizes):
        step(size)
    graphs = []
    for size in sizes[-1:] if order == "the last alone" else sizes:
        if order == "in turn":
            step(size)
        graphs.append(capture(lambda size=size: step(size))[0])
    for size in (40, 33, 47, 48, 49, 35, 50, 41):
        step(size)
        for graph in graphs:
            graph.replay()
    assert kinds(told) == []


@pytest.mark.parametrize(
    ("warm_ups", "captured"),
    [((0, 1, 1), 1), ((1, 2, 3, 3), 3), ((1, 2, 3), 3), ((1,), 2), ((1, 1, 1), 2), ((0, 1, 2), 0)],
)
def test_a_value_that_settled_or_is_in_doubt(told, warm_ups, captured):
    x = full(1)

    def step(value):
        return x * value

    for value in warm_ups:
        step(value)
    replay(capture(lambda: step(captured))[0])
    assert kinds(told) == []


@pytest.mark.parametrize("times", [1, 3, 4, 12])
def test_unrolled_steps(told, times):
    data, total = rows(16), rows(1)

    def step(number):
        total.add_(data[number])

    for number in range(times):
        step(number)
    replay(capture(lambda: [step(number) for number in range(4)])[0])
    assert kinds(told) == []


def test_one_layer_of_many_is_captured(told):
    layers, x = network(4).requires_grad_(False), rows(4)

    def layer(number):
        return layers[number](x) / (number + 1)

    for number in range(3):
        layer(number)
    graph, _ = capture(lambda: layer(3))
    for number in (0, 1, 2) * 3:
        layer(number)
        graph.replay()
    assert kinds(told) == []


def test_a_schedule_in_a_device_tensor_and_data_from_the_host(told):
    x, rate, count = full(1), full(0), itertools.count()

    def step():
        torch.ones(3) * next(count)
        return torch.empty_like(x).fill_(2) * x * rate

    for number in range(3):
        rate.fill_(number / 10)
        step()
    graph, _ = capture(step)
    for number in range(3, 12):
        rate.fill_(number / 10)
        graph.replay()
    assert kinds(told) == []


def test_a_reference_with_a_number_where_the_graph_has_a_tensor(told):
    x, rate = full(1), full(1)
    graph, y = graphed(lambda: (x * rate).sin())
    for step in range(8):
        rate.fill_(0.5**step)
        graph.replay()
        assert torch.equal(y, (x * 0.5**step).sin())
    assert kinds(told) == []


def test_a_new_capture_for_each_value(told):
    x, count = full(1), itertools.count()

    def step():
        return x * next(count)

    warm_up(step)
    for _ in range(4):
        capture(step)[0].replay()
    assert kinds(told) == []


def test_requests_with_other_settings_run_eagerly(told):
    x = full(1)

    def step(temperature):
        return (x / temperature).softmax(0)

    graph, _ = graphed(lambda: step(1.0))
    for temperature in (0.7, 1.3, 0.2, 0.9, 0.9, 1.5, 0.6, 0.8):
        step(temperature)
        graph.replay()
    assert kinds(told) == []


def test_a_script_that_makes_its_warm_up_data_as_it_scales_its_input(told):
    model, static = network(), rows(4)
    for number in range(3):
        model(rows(4) * (number + 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(static * 0.5)
    replay(graph)
    assert kinds(told) == []


def test_growing_prompts_whose_positions_come_first(told):
    model, token = network().requires_grad_(False), rows(1)

    def step(x):
        return torch.arange(len(x), device="cuda")[:, None] + model(x)

    graph, _ = graphed(lambda: step(token))
    for length in range(2, 12):
        step(rows(length))
        graph.replay()
    assert kinds(told) == []


def test_a_server_runs_growing_sizes_of_its_static_buffer_eagerly(told):
    x, largest = rows(64), 4

    def step(size):
        return x[:size].relu()

    def serve(size):
        if size > largest:
            return step(size)
        return graph.replay()

    graph, _ = graphed(lambda: step(largest))
    for size in range(5, 15):
        serve(size)
        serve(3)
    assert kinds(told) == []
