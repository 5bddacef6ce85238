"""Graphs that read an address where the program no longer keeps its data."""

from collections.abc import Iterator
from types import SimpleNamespace

import torch
from torch_tools import ROUNDS, capture, full, graphed, holds


def rebound_input_freed(fixed: bool) -> Iterator[bool]:
    x = full(0)
    graph, y = graphed(lambda: x * 2)
    for step in ROUNDS:
        if fixed:
            x.copy_(full(step))
        else:
            x = full(step)  # fault: stale-pointer
        graph.replay()  # fault: stale-pointer
        yield holds(y, 2 * step)


def rebound_input_kept(fixed: bool) -> Iterator[bool]:
    example = full(0)
    runner = SimpleNamespace(example=example, x=example)
    graph, y = graphed(lambda: runner.x * 2)  # fault
    for step in ROUNDS:
        if fixed:
            runner.x.copy_(full(step))
        else:
            runner.x = full(step)  # fault
        graph.replay()
        yield holds(y, 2 * step)


def autocast_cache(fixed: bool) -> Iterator[bool]:
    """The graph reads the half-precision copy of a weight, which autocast frees as it ends."""
    x, weight = torch.ones(8, 8, device="cuda"), torch.zeros(8, 8, device="cuda").requires_grad_()
    with torch.autocast("cuda", cache_enabled=not fixed):  # fault: stale-pointer
        graph, y = graphed(lambda: (x @ weight).detach())
    for step in ROUNDS:
        weight.detach().fill_(step)
        graph.replay()  # fault: stale-pointer
        yield holds(y, 8 * step)


def freed_input(fixed: bool) -> Iterator[bool]:
    x, constants = full(0), [full(3)]
    graph, y = graphed(lambda: x + constants[0])
    if not fixed:
        constants.clear()  # fault: stale-pointer
    for step in ROUNDS:
        batch = full(100 + step)
        x.copy_(batch)
        graph.replay()  # fault: stale-pointer
        yield holds(y, 103 + step)
        del batch


def freed_behind_pointer_table(fixed: bool) -> Iterator[bool]:
    """No kernel argument names the freed tensor: its address is in device memory."""
    from triton_kernels import BLOCK, add_pair

    y, terms = full(0), [full(0), full(3)]
    table = torch.tensor([term.data_ptr() for term in terms], device="cuda")

    def work() -> None:
        add_pair[(len(y) // BLOCK,)](y, table, BLOCK)

    work()
    graph, _ = capture(work)
    if not fixed:
        terms.pop()  # fault
    for step in ROUNDS:
        batch = full(100 + step)
        terms[0].copy_(batch)
        graph.replay()
        yield holds(y, 103 + step)
        del batch
