"""`capture-differs` from the operations of the warm-ups."""

import itertools

import pytest
import torch
from evidence import kinds, only, replay
from numerical_errors.frozen import capture_aware_code
from torch import nn
from torch.cuda import is_current_stream_capturing
from torch_tools import capture, full, graphed, warm_up


def training():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    return model, optimizer, torch.randn(4, 8, device="cuda")


def test_code_that_asks_is_shown_with_its_question(told):
    original = torch.cuda.graphs._cuda_isCurrentStreamCapturing
    list(capture_aware_code(fixed=False))
    assert only(told, "capture-differs", "missing")["subject"] == "aten.clamp"
    assert torch.cuda.graphs._cuda_isCurrentStreamCapturing is original


def test_the_same_work_on_another_line(told):
    assert all(capture_aware_code(fixed=True))
    assert kinds(told) == []


@pytest.mark.parametrize("where", ["start", "middle", "end", "state"])
def test_work_left_out_of_the_capture(told, where):
    x, average = full(1), full(0)

    def step(is_eager):
        y = x.abs() if is_eager and where == "start" else x  # fault
        y = y * 2
        if is_eager and where == "middle":
            y.clamp_(max=1)  # fault
        y = y.sin().cos()
        if is_eager and where == "state":
            average.lerp_(y, 0.1)  # fault
        return y.tanh() if is_eager and where == "end" else y  # fault

    warm_up(lambda: step(True))
    replay(capture(lambda: step(False))[0])
    only(told, "capture-differs", "missing")


def test_clipping_left_out_of_a_training_step(told):
    model, optimizer, x = training()

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        if not is_current_stream_capturing():  # fault
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    replay(graphed(step)[0])
    only(told, "capture-differs", "missing")


def test_a_graphed_callable_that_asks(told):
    class Layer(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return y if is_current_stream_capturing() else y.relu()  # fault

    x = torch.randn(4, 8, device="cuda")
    torch.cuda.make_graphed_callables(Layer(8, 8).cuda(), (x,))(x)
    only(told, "capture-differs", "missing")


def test_a_line_left_out_of_a_script(told):
    model, optimizer, x = training()
    for _ in range(3):
        optimizer.zero_grad()
        model(x).sum().backward()
        nn.utils.clip_grad_value_(model.parameters(), 1)  # fault
        optimizer.step()
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        model(x).sum().backward()
        optimizer.step()
    replay(graph)
    only(told, "capture-differs", "missing")


def test_occasional_work_that_fell_into_the_capture(told):
    x, total, count = full(1), full(0), itertools.count(1)

    def step():
        total.add_(x)
        if next(count) % 4 == 0:
            total.mul_(0.5)  # fault

    replay(graphed(step)[0])
    assert only(told, "capture-differs", "extra")["subject"] == "aten.mul_"


@pytest.mark.parametrize("times", [2, 3, 4])
@pytest.mark.parametrize("shares_work", [False, True])
def test_warm_ups_that_take_turns(told, times, shares_work):
    x, flips = full(1), itertools.cycle((False, True))

    def step():
        y = x + 1 if shares_work else x
        return -y if next(flips) else y * 2  # fault

    warm_up(step, times)
    replay(capture(step)[0])
    only(told, "capture-differs", "branches")


def test_branches_with_nothing_in_common(told):
    x = full(1)

    def step():
        return x * 2 if is_current_stream_capturing() else x.sin()  # fault

    replay(graphed(step)[0])
    only(told, "capture-differs", "missing")


def test_a_graph_for_each_branch(told):
    x = full(1)

    def step(negates):
        y = x + 1
        return -y if negates else y * 2

    for number in range(4):
        step(number % 2)
    for graph, _ in [capture(lambda: step(0)), capture(lambda: step(1))]:
        replay(graph)
    assert kinds(told) == []


def test_checks_and_logs_outside_a_capture(told):
    x, log = full(1), []

    def step():
        y = x * 2
        if not is_current_stream_capturing():
            assert torch.isfinite(y).all()
            print(y.mean(), (y - x).abs().max().item())
            log.append((y + 1).cpu())
        return y.view(-1, 2).sin()

    replay(graphed(step)[0])
    assert kinds(told) == []


def test_a_capture_with_its_own_way_round_a_wait(told):
    x = full(9)

    def step():
        y = x * 2
        if is_current_stream_capturing():
            return torch.where(y > 8, 8, y)
        return y.clamp(max=8) if y.max().item() > 8 else y

    replay(graphed(step)[0])
    assert kinds(told) == []


@pytest.mark.parametrize("times", [1, 2, 3])
def test_lazy_initialization(told, times):
    x, tables = full(1), []

    def step():
        if not tables:
            tables.append(x.cumsum(0).cos())
        return x * tables[0]

    warm_up(step, times)
    replay(capture(step)[0])
    assert kinds(told) == []


def test_copies_into_static_tensors(told):
    x, out = full(0), full(0)

    def step(batch=None, out=None):
        if batch is not None:
            x.copy_(batch.cuda() / 255)
        y = x.sin() + 1
        return y if out is None else out.copy_(y)

    warm_up(lambda: step(torch.ones(len(x))))
    replay(capture(lambda: step(out=out))[0])
    assert kinds(told) == []


@pytest.mark.parametrize("set_to_none", [False, True])
def test_the_manuals_script(told, set_to_none):
    model, optimizer, x = training()
    total = torch.zeros((), device="cuda")
    for _ in range(3):
        optimizer.zero_grad(set_to_none=set_to_none)
        loss = model(x).square().mean()
        total += loss.detach()
        loss.backward()
        optimizer.step()
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad(set_to_none=True)
    with torch.cuda.graph(graph):
        model(x).square().mean().backward()
        optimizer.step()
    replay(graph)
    assert kinds(told) == []


def test_evaluation_is_captured_between_training_steps(told):
    model, _, x = training()

    def forward(trains):
        y = model[0](x)
        return model[2](y + torch.randn_like(y) if trains else y)

    for _ in range(3):
        forward(True).sum().backward()
        with torch.no_grad():
            forward(False)
    with torch.no_grad():
        replay(capture(lambda: forward(False))[0])
    assert kinds(told) == []


def test_other_sizes_take_other_branches(told):
    model, _, x = training()

    @torch.no_grad()
    def step(size):
        y = model[0](x[:size])
        return y.cumsum(0) if size > 1 else y

    for size in (1, 4, 1, 3):
        step(size)
    replay(capture(lambda: step(1))[0])
    assert kinds(told) == []


def test_a_term_left_out_of_a_loss(told):
    x = full(1)

    def step():
        loss = x.square().mean()
        if not is_current_stream_capturing():  # fault
            loss = loss + x.abs().sum()
        return loss

    replay(graphed(step)[0])
    only(told, "capture-differs", "missing")


def test_experts_that_take_turns(told):
    (model, _, x), flips = training(), itertools.cycle((False, True))

    def step():
        return model[0](x) if next(flips) else model[2](x)  # fault

    replay(graphed(step)[0])
    only(told, "capture-differs", "branches")


def test_logging_at_every_other_step(told):
    x, flips = full(1), itertools.cycle((True, False))

    def step():
        y = x.sin()
        if next(flips):
            print(y.norm().item(), y.abs())
        return y + 1

    replay(graphed(step)[0])
    assert kinds(told) == []


def test_layers_that_share_their_code_and_their_input(told):
    layers, x = [nn.Linear(8, 8).cuda() for _ in range(3)], torch.ones(4, 8, device="cuda")

    def piece(layer):
        return (layer(x) + 1) * 2

    for layer in layers * 2:
        piece(layer)
    replay(capture(lambda: piece(layers[1]))[0])
    assert kinds(told) == []


@pytest.mark.parametrize("is_lazy", [False, True])
def test_code_that_asks_after_one_warm_up(told, is_lazy):
    x, calls = full(1), itertools.count()

    def lazy_step():
        y = x * 2
        if not is_current_stream_capturing() and not next(calls):
            y = y.clamp(max=1)
        return y + 1

    def step():
        y = x * 2
        if not is_current_stream_capturing():
            y = y.clamp(max=1)
        return y + 1

    work = lazy_step if is_lazy else step
    work()
    replay(capture(work)[0])
    assert kinds(told) == ([] if is_lazy else [("capture-differs", "missing")])


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("clears", ["warm-ups", "replays too", "nothing"])
def test_gradients_that_only_the_warm_ups_clear(told, set_to_none, clears):
    model, optimizer, x = training()

    def step():
        model(x).square().mean().backward()  # fault
        optimizer.step()

    for _ in range(3):
        if clears != "nothing":
            optimizer.zero_grad(set_to_none=set_to_none)
        step()
    graph, _ = capture(step)
    for _ in range(3):
        if clears == "replays too":
            optimizer.zero_grad(set_to_none=False)
        graph.replay()
    if clears == "warm-ups":
        assert only(told, "capture-differs", "missing")["subject"] == "zero_grad()"
    else:
        assert kinds(told) == []
