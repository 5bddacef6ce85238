#!/usr/bin/env python3
"""Timed turns of training a small convolutional net (cuDNN) with a linear head (cuBLAS).

The loss is read at each step, and each turn goes on from the last. Needs CUBLAS_WORKSPACE_CONFIG.
"""

import math

import torch
from torch import nn
from turn_taking import take_turns

STEPS = 20
BATCHES = 20
BATCH = 64
SIDE = 32
CLASSES = 10
CHANNELS = (32, 64, 128, 128)


def network() -> nn.Module:
    layers, channels, side = [], 3, SIDE
    for wider in CHANNELS:
        convolution = nn.Conv2d(channels, wider, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(wider), nn.ReLU()]
        channels, side = wider, side // 2
    head = [nn.Linear(channels * side * side, 256), nn.ReLU(), nn.Linear(256, CLASSES)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    model = network().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    images = torch.randn(BATCHES, BATCH, 3, SIDE, SIDE, device="cuda")
    labels = torch.randint(CLASSES, (BATCHES, BATCH), device="cuda")

    def train() -> list[float]:
        losses = []
        for step in range(STEPS):
            optimizer.zero_grad()
            batch = step % BATCHES
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def output(losses: list[float]) -> bytes:
        if not all(map(math.isfinite, losses)):
            raise SystemExit("training diverged, so the digest proves little")
        weights = (each.detach().cpu().numpy().tobytes() for each in model.parameters())
        return repr(losses).encode() + b"".join(weights)

    take_turns(STEPS, train, output)


if __name__ == "__main__":
    main()
