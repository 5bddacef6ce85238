"""`input-not-updated` from the operations between replays."""

import pytest
import torch
from evidence import kinds, only
from torch import nn
from torch_tools import graphed

SIZES = (8, 8, 5, 8, 3, 6)


def rows(count):
    return torch.randn(count, 16, device="cuda")


def zeros(*shape):
    return torch.zeros(*shape, device="cuda")


@pytest.fixture
def model():
    return nn.Linear(16, 4).cuda().requires_grad_(False)


@pytest.mark.parametrize("reduces", ["inside", "outside", "on the host"])
def test_a_short_last_batch(told, model, reduces):
    x = zeros(8, 16)
    graph, y = graphed(lambda: model(x).mean(0) if reduces == "inside" else model(x))
    for size in (8, 8, 5):
        x[:size].copy_(rows(size))  # fault
        graph.replay()
        {"inside": y.clone, "outside": y.sum, "on the host": y.cpu().relu().mean}[reduces]()
    found = only(told, "input-not-updated", "partial")
    assert (found["captured"], found["now"]) == ("[8, 16]", "[5, 16]")


def test_shorter_sequences(told):
    x = zeros(2, 12)
    graph, y = graphed(lambda: x.sum(1))
    for length in (12, 7):
        x[:, :length] = torch.ones(2, length)  # fault
        graph.replay()
        y.cpu()
    only(told, "input-not-updated", "partial")


def test_the_example_stays_in_the_rest(told):
    x = rows(8)
    graph, y = graphed(x.sum)
    for _ in range(4):
        x[:4].copy_(rows(4))  # fault
        graph.replay()
        y.item()
    only(told, "input-not-updated", "partial")


@pytest.mark.parametrize(
    "use",
    [
        lambda y, size: y[:size].sum(),
        lambda y, size: y.softmax(-1).argmax(-1).cpu()[:size].sum(),
        lambda y, size: (y * (torch.arange(8, device="cuda") < size)[:, None]).sum(),
        lambda y, size: y[torch.arange(size, device="cuda")].sum(),
        lambda y, size: (y[size:].zero_(), y.sum()),
        lambda y, size: (y.isnan().any(), y.isfinite().all()),
    ],
)
def test_a_server_that_pads(told, model, use):
    x = rows(8)
    graph, y = graphed(lambda: model(x))
    for size in SIZES:
        x[:size].copy_(rows(size))
        graph.replay()
        use(y, size)
    assert kinds(told) == []


@pytest.mark.parametrize("how", ["zero", "fill", "rest after", "rest before", "mask", "length"])
def test_the_rest_is_cleared_or_masked(told, how):
    x, mask, length = rows(8), zeros(8, 1), zeros(())
    places = torch.arange(8, device="cuda")[:, None]
    graph, y = graphed(lambda: (x * mask * (places < length)).sum())
    for size in SIZES:
        if how in ("zero", "fill"):
            x.zero_() if how == "zero" else x.fill_(-1)
        if how == "rest before":
            x[size:] = 0
        x[:size].copy_(rows(size))
        if how == "rest after":
            x[size:].zero_()
        if how == "mask":
            mask.copy_(places < size)
        if how == "length":
            length.fill_(size)
        graph.replay()
        y.item()
    assert kinds(told) == []


@pytest.mark.parametrize("is_ring", [False, True])
def test_a_cache_that_is_appended_to(told, is_ring):
    cache = rows(8) if is_ring else zeros(8, 16)
    graph, y = graphed(cache.sum)
    for step in range(12):
        if is_ring:
            cache[step % 4 * 2 :][:2].copy_(rows(2))
        else:
            cache[: min(step + 1, 8)].copy_(rows(min(step + 1, 8)))
        graph.replay()
        y.item()
    assert kinds(told) == []


@pytest.mark.parametrize("copies", [False, True])
def test_eager_steps_read_each_new_batch(told, model, copies):
    x = rows(8)
    graph, y = graphed(lambda: model(x))
    for _ in range(10):
        batch = rows(8)  # fault
        if copies:
            x.copy_(batch)
        graph.replay()
        torch.equal(y, model(batch))
    if copies:
        assert kinds(told) == []
    else:
        only(told, "input-not-updated", "rebound")


def test_uploads_go_to_a_buffer_that_nothing_reads(told, model):
    x, other = rows(8), rows(8)
    graph, y = graphed(lambda: model(x))
    for _ in range(10):
        other.copy_(torch.randn(8, 16))  # fault
        graph.replay()
        y.cpu()
    only(told, "input-not-updated", "rebound")


def test_a_benchmark_against_eager_steps(told, model):
    x = rows(8)
    graph, _ = graphed(lambda: model(x))
    for _ in range(10):
        model(rows(8))
        graph.replay()
    assert kinds(told) == []


def test_a_benchmark_that_reads_the_graphs_result(told, model):
    x = rows(8)
    graph, y = graphed(lambda: model(x))
    for _ in range(10):
        model(rows(8))
        graph.replay()
        y[0, 0].item()
    assert kinds(told) == []


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_short_batch_in_a_training_step(told, is_ignored):
    model, x, labels = nn.Linear(16, 4).cuda(), zeros(8, 16), zeros(8).long()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    graph, _ = graphed(step)
    for size in (8, 8, 5):
        x[:size], labels[:size] = rows(size), zeros(size).long()  # fault
        if is_ignored:
            labels[size:] = -100
        graph.replay()
    if is_ignored:
        assert kinds(told) == []
    else:
        only(told, "input-not-updated", "partial")
