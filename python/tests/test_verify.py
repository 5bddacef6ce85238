"""`graphwarden.verify`, with the record of the capture that `--verify` has, and without."""

import contextlib
import dataclasses
import gc
import random
import weakref
from types import SimpleNamespace

import cpu_cuda
import pytest
import torch
from numerical_errors import frozen, inputs
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_tools import capture, full, graphed, holds, warm_up

import graphwarden
from graphwarden import _shim, _torch

latest = None


@pytest.fixture(params=["--verify", "plain"])
def verify(request, told):
    _torch.watcher.checks.clear()

    def verify(graph, step):
        if request.param == "plain":
            del _torch.watcher.captures[graph], graph._graphwarden_beginning
        graphwarden.verify(graph, step)

    return verify


@pytest.fixture
def verified(verify):
    def verified(step):
        graph, result = graphed(step)
        verify(graph, step)
        return graph, result

    return verified


def only(told):
    (finding,) = told.findings
    assert (finding["id"], finding["inferred"]) == ("replay-differs", False)
    return [finding[key] for key in ("cause", "subject", "captured", "now")]


def replay(graph, times=5):
    for _ in range(times):
        graph.replay()


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    ("module", "name", "cause"),
    [
        (frozen, "frozen_branch", "sequence"),
        (frozen, "frozen_scalar", "value"),
        (frozen, "frozen_shape", "shape"),
        (inputs, "rebound_input_kept", "address"),
    ],
)
def test_the_suites_programs(told, verified, monkeypatch, module, name, cause, fixed):
    monkeypatch.setattr(module, "graphed", verified)
    assert all(list(getattr(module, name)(fixed))) == fixed
    assert [it["cause"] for it in told.findings] == ([] if fixed else [cause])


def test_a_finding_has_both_values_and_the_line(told, verified):
    x, options = full(1), {"alpha": 1}
    graph, _ = verified(step := lambda: torch.add(x, x, alpha=options["alpha"]))
    replay(graph)
    options["alpha"] = 3
    replay(graph, 20)
    assert only(told) == ["value", "aten.add's alpha", "1", "3"]
    lines = [frame["line"] for frame in told.findings[0]["sites"][0]["frames"]]
    assert step.__code__.co_firstlineno in lines


def test_a_cpu_scalar_is_compared_by_its_value(told, verified):
    x, state = full(1), SimpleNamespace(scale=torch.tensor(2.0))
    graph, _ = verified(lambda: x * state.scale)
    state.scale = torch.tensor(2.0)
    graph.replay()
    assert told.findings == []
    state.scale.fill_(3)
    graph.replay()
    assert only(told) == ["value", "aten.mul's other", "2.0", "3.0"]


def test_a_slice_that_moves_is_another_address(told, verified):
    x, state = full(1), SimpleNamespace(position=0)
    graph, _ = verified(lambda: x[state.position].add_(1))
    state.position = 2
    graph.replay()
    assert only(told)[2:] == [hex(x.data_ptr()), hex(x[2].data_ptr())]


def test_state_that_the_step_rebinds_is_told(told, verify):
    state = SimpleNamespace(hidden=full(1))

    def step():
        state.hidden = state.hidden.tanh()

    graph, _ = capture(step)
    verify(graph, step)
    graph.replay()
    assert only(told)[:2] == ["address", "aten.tanh's self"]


def test_a_step_that_now_waits(told, verified):
    x, state = full(1), SimpleNamespace(logs=False)

    def step():
        y = x * 2
        with contextlib.suppress(Exception):
            return y.sum().item() if state.logs else y

    graph, y = verified(step)
    state.logs = True
    x.fill_(4)
    graph.replay()
    assert only(told)[0] == "sequence" and "waits" in only(told)[3]
    assert holds(y, 8) and not torch.cuda.is_current_stream_capturing()


def test_a_step_that_raises_is_a_gap(told, verified):
    x, factors = full(1), [2]
    graph, y = verified(lambda: x * factors[0])
    factors.clear()
    x.fill_(4)
    replay(graph)
    assert holds(y, 8) and told.findings == []
    assert "IndexError" in told.gaps.pop()


def test_checks_grow_rare_and_end_with_a_finding(told, verified):
    x, state = full(1), SimpleNamespace(scale=1, calls=0)

    def step():
        state.calls += 1
        return x * state.scale

    graph, _ = verified(step)
    state.calls = 0
    replay(graph, 4)
    assert state.calls == 4
    replay(graph, 1000)
    assert 10 < state.calls < 25
    state.scale = 2
    replay(graph, 1000)
    state.calls = 0
    replay(graph, 5000)
    assert state.calls == 0 and len(told.findings) == 1


@pytest.mark.parametrize("clears_inside", [False, True])
@pytest.mark.parametrize("options", [{"foreach": True}, {"foreach": False}, {"fused": True}])
def test_training_gives_its_bare_results(told, verify, clears_inside, options):
    def train(verify):
        torch.manual_seed(0)
        layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        model, x = nn.Sequential(*layers).cuda(), torch.randn(4, 8, device="cuda")
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True, **options)

        def step():
            if clears_inside:
                optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        warm_up(step)
        optimizer.zero_grad()
        graph, loss = capture(step)
        grads = [it.grad for it in model.parameters()]
        verify(graph, step)
        replay(graph)
        assert all(it.grad is grad for it, grad in zip(model.parameters(), grads, strict=True))
        return [it.tolist() for it in (loss, *grads, *model.state_dict().values(), torch.rand(1))]

    assert train(verify) == train(lambda *_: None)
    assert told.findings == []


def test_a_learning_rate_that_a_schedule_changes(told, verified):
    weight = full(0).requires_grad_()
    weight.grad = full(1)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    graph, _ = verified(optimizer.step)
    optimizer.param_groups[0]["lr"] = 0.25
    graph.replay()
    assert only(told)[2:] == ["-0.5", "-0.25"]


def test_stored_results_are_still_the_graphs(told, verified):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        y: object = None

    class Runner:
        shared = None

        def run(self):
            global latest
            nonlocal cell
            latest = cell = slotted.y = Runner.shared = y = x * 2
            self.outputs = {"logits": [y[:4]]}
            history.append(y.detach())
            holder.data = y

    x, cell, slotted, history, runner, holder = full(0), None, Slotted(), [], Runner(), full(0)
    graph, _ = verified(runner.run)
    for value in range(1, 6):
        x.fill_(value)
        graph.replay()
        stored = latest, cell, slotted.y, Runner.shared, *runner.outputs["logits"], history[-1]
        assert all(holds(it, 2 * value) for it in (*stored, holder))
    assert told.findings == [] and len(history) == 4


def test_a_result_stored_out_of_reach_is_a_gap(told, verified):
    def keeper():
        kept = []
        while True:
            kept.append((yield))

    x, sink = full(1), keeper()
    next(sink)
    verified(lambda: sink.send(x * 2))
    assert "stored" in told.gaps.pop()


def test_the_host_side_is_put_back(told, verified):
    x, count, generator = full(1), torch.zeros(2), torch.Generator()

    def step():
        count.add_(torch.rand(2) + torch.rand(2, generator=generator) + random.random())
        x.mul_(2)

    def state():
        randoms = torch.get_rng_state().tolist(), generator.get_state().tolist(), random.getstate()
        return count.tolist(), count._version, x._version, randoms

    graph, _ = verified(step)
    before = state()
    replay(graph)
    assert state() == before and told.findings == []


@pytest.mark.parametrize("caches", [False, True])
def test_modes_at_the_replay_do_not_matter(told, verified, caches):
    layer, x = nn.Linear(8, 8).cuda(), torch.ones(2, 8, device="cuda")
    with torch.autocast("cpu", cache_enabled=caches):
        graph, _ = verified(lambda: layer(layer(x)))
        graph.replay()
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu", torch.float16)):
        with mode:
            before = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
            graph.replay()
            assert (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")) == before
    assert told.findings == []


def test_the_graph_is_not_kept_alive(verify):
    class Runner:
        def step(self):
            return self.x * 2

    runner = Runner()
    runner.x = full(1)
    runner.graph, _ = capture(runner.step)
    verify(runner.graph, runner.step)
    runner.graph.replay()
    graph = weakref.ref(runner.graph)
    gc.disable()
    try:
        del runner
        assert graph() is None
    finally:
        gc.enable()


def test_a_new_capture_ends_the_checks(told, verified):
    x, state = full(1), SimpleNamespace(scale=1)
    graph, _ = verified(lambda: x * state.scale)
    state.scale = 2
    graph.reset()
    with torch.cuda.graph(graph):
        x * state.scale
    graph.replay()
    assert told.findings == []


def test_wrong_arguments_with_and_without_the_shim(told, monkeypatch):
    graph, calls = cpu_cuda.CUDAGraph(), []
    monkeypatch.setattr(_shim, "load", lambda: None)
    with pytest.raises(TypeError, match="graph must be"):
        graphwarden.verify(print, graph)
    with pytest.raises(TypeError, match="step must be"):
        graphwarden.verify(graph, full(1))
    graphwarden.verify(graph, lambda: calls.append(1))
    assert calls == []


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.drop, self.scale = nn.Linear(8, 8), nn.Dropout(), 1.0

    def forward(self, x):
        return self.drop(self.layer(x)) * self.scale


def test_graphed_callables_are_verified_by_themselves(told):
    _torch.watcher.checks.clear()
    model, x = Scaled().cuda(), torch.ones(2, 8, device="cuda")
    torch.cuda.make_graphed_callables(model, (x.clone(),))
    model(x)
    model.scale = 0.5
    model(x)
    assert only(told) == ["value", "aten.mul's other", "1.0", "0.5"]


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_healthy_graphed_callables_train_as_they_do_bare(told, is_checkpointed):
    def train(make_graphed_callables):
        torch.manual_seed(0)
        model, x, hooked = Scaled().cuda(), torch.ones(2, 8, device="cuda"), []
        samples = (x.clone(),), (x.clone().requires_grad_(),)
        first, second = make_graphed_callables((model, lambda it: it.sin()), samples)
        model.register_forward_hook(lambda *call: hooked.append(1) or call[2] * 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def forward(x):
            return second(first(x).cos()).square()

        for _ in range(6):
            optimizer.zero_grad()
            y = checkpoint(forward, x, use_reentrant=False) if is_checkpointed else forward(x)
            y.sum().backward()
            optimizer.step()
        return model.layer.weight.tolist(), len(hooked)

    _torch.watcher.checks.clear()
    graphed = torch.cuda.make_graphed_callables
    assert train(graphed) == train(graphed.__wrapped__)
    assert told.findings == []


def test_a_kernel_that_no_operation_launches_is_compared_by_its_arguments(told, verified):
    x, state, nodes = full(1), SimpleNamespace(length=8), []
    told.captured_nodes = lambda _: len(nodes)
    told.list_nodes = lambda _: "\n".join(nodes)
    told.mark_throwaway = lambda _: nodes.clear()

    def step():
        y = x * 2
        words = [it.to_bytes(8, "little").hex() for it in (y.data_ptr(), state.length)]
        padding = f"c:untyped:{random.SystemRandom().randbytes(24).hex()}"
        nodes.append(f"k\tk\tgrid\ta:untyped:{words[0]}\tb:untyped:{words[1]}\t{padding}")
        return y + 1

    try:
        graph, _ = verified(step)
        graph.replay()
        assert told.findings == []
        state.length = 9
        graph.replay()
    finally:
        del told.captured_nodes, told.list_nodes, told.mark_throwaway
    assert only(told) == ["value", "k's b", "8", "9"]
    assert told.findings[0]["sites"][0]["frames"][0]["line"] == step.__code__.co_firstlineno + 4
