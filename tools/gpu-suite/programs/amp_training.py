#!/usr/bin/env python3
"""Timed turns of training a small transformer as tutorials do: `eager|graph`.

It has a DataLoader with pinned memory, autocast, a GradScaler, clipping and fused AdamW, and reads
the loss once in 20 steps. Each turn goes on from the last. `graph` captures the whole step.
"""

import itertools
import math
import sys

import torch
from eager_or_graphed import graphed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from turn_taking import take_turns

BATCH, TOKENS, VOCABULARY, WIDTH = 16, 64, 2000, 256
STEPS = 20
BATCHES = 2000


def main() -> None:
    is_graphed = {"eager": False, "graph": True}[sys.argv[1]]
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.1, batch_first=True, norm_first=True)
        for _ in range(4)
    ]
    text = torch.randint(VOCABULARY, (BATCH * BATCHES, TOKENS + 1))
    data = TensorDataset(text[:, :-1].contiguous(), text[:, 1:].contiguous())
    loader = DataLoader(data, batch_size=BATCH, num_workers=2, pin_memory=True)
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
    parameters = model.cuda().parameters()
    optimizer = torch.optim.AdamW(parameters, 3e-4, fused=True, capturable=is_graphed)
    scaler = torch.amp.GradScaler()
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            loss = nn.functional.cross_entropy(model(x).flatten(0, 1).float(), y.flatten())
        scaler.scale(loss).backward()  # type: ignore[no-untyped-call, unused-ignore]
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss

    inputs = [each.cuda() for each in data[:BATCH]]
    replay = graphed(lambda: step(*inputs)) if is_graphed else None

    def train() -> float:
        for x, y in itertools.islice(batches, STEPS):
            if replay:
                inputs[0].copy_(x, non_blocking=True)
                inputs[1].copy_(y, non_blocking=True)
                loss = replay()
            else:
                loss = step(x.cuda(non_blocking=True), y.cuda(non_blocking=True))
        return float(loss.item())

    def output(loss: float) -> bytes:
        if not math.isfinite(loss):
            raise SystemExit("training diverged, so the digest proves little")
        return repr(loss).encode() + bytes(next(model.parameters()).detach().cpu().numpy().data)

    take_turns(STEPS, train, output)


if __name__ == "__main__":
    main()
