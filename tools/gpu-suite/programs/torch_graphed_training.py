#!/usr/bin/env python3
"""Train in the two ways of PyTorch's manual: a whole step captured, and graphed callables.

Both drop much memory around their graphs, and none that a graph needs. Prints one JSON line.
"""

import json

import torch
from torch import nn

STEPS = 20


def network() -> nn.Module:
    encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(8)]
    return nn.Sequential(*layers, nn.Flatten(2), encoder, nn.Flatten(), nn.Linear(1024, 10)).cuda()


def batch() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(8, 3, 18, 18, device="cuda"), torch.randint(10, (8,), device="cuda")


def train(
    model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor
) -> torch.Tensor:
    optimizer.zero_grad(set_to_none=True)
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.detach()


def whole_step() -> float:
    model, (x, y) = network(), batch()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        litter = [(batch(), train(model, optimizer, *batch())) for _ in range(3)]
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train(model, optimizer, x, y)
    del litter
    for _ in range(STEPS):
        x.copy_(batch()[0])
        graph.replay()
    return float(loss)


def graphed_callable() -> float:
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    graphed = torch.cuda.make_graphed_callables(model, (batch()[0],))
    return [float(train(graphed, optimizer, *batch())) for _ in range(STEPS)][-1]


def keeps_an_exception() -> bool:
    """The temporary is freed while the exception is on its way."""
    try:
        torch.ones(4, device="cuda")[9]
    except IndexError:
        return True
    return False


if __name__ == "__main__":
    assert keeps_an_exception()
    torch.manual_seed(0)
    print(json.dumps({"losses": [whole_step(), graphed_callable()]}))
