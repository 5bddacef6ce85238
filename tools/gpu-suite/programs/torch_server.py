#!/usr/bin/env python3
"""Timed turns of a decoding server with a graph for each of some batch sizes: `LARGEST`.

Like vLLM it captures at start-up, the largest size first and all in one pool. It pads a batch to
the next size that has a graph, and runs any larger one eagerly. A turn's rate is that of its
batches above 64. Its line also has the rate of all, and what a report should say of the graphs.
"""

import hashlib
import json
import random
import sys
import time

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

WIDTH, HEADS, LAYERS, VOCABULARY, CONTEXT = 768, 12, 10, 16384, 96
SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 80, 96, 112)
BATCHES = range(20, max(SIZES) + 1)
LARGE = 64
STEPS = 150
# Other processes are starting on the same GPU then.
FIRST_STEPS = 8


class Layer:
    def __init__(self) -> None:
        self.norm = nn.LayerNorm(WIDTH)
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.cache = torch.zeros(2, max(SIZES), HEADS, CONTEXT, WIDTH // HEADS)

    def forward(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        batch = len(x)
        query, *new = self.project(self.norm(x)).view(batch, 3, HEADS, 1, -1).unbind(1)
        cached = self.cache[:, :batch]
        for part, value in zip(cached, new, strict=True):
            part.index_copy_(2, position, value)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attended = nn.functional.scaled_dot_product_attention(query, *cached)
        x = x + self.mix(attended.reshape(batch, WIDTH))
        return x + self.feed(x)


class Server:
    def __init__(self) -> None:
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.layers = [Layer() for _ in range(LAYERS)]
        self.tokens = torch.zeros(max(SIZES), dtype=torch.long)
        self.position = torch.zeros(1, dtype=torch.long)
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        self.replayed: set[int] = set()

    def forward(self, batch: int) -> torch.Tensor:
        x = self.embedding(self.tokens[:batch])
        for layer in self.layers:
            x = layer.forward(x, self.position)
        return self.head(x).float()

    def capture(self, sizes: list[int]) -> None:
        pool = torch.cuda.graph_pool_handle()
        for size in reversed(sizes):
            self.forward(size)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool):
                self.graphs[size] = graph, self.forward(size)

    def decode(self, tokens: torch.Tensor, position: int) -> list[int]:
        batch = len(tokens)
        self.tokens[:batch].copy_(tokens, non_blocking=True)
        self.position.fill_(position)
        if size := min((it for it in self.graphs if it >= batch), default=0):
            graph, logits = self.graphs[size]
            graph.replay()
            self.replayed.add(size)
        else:
            logits = self.forward(batch)
        return list(logits[:batch].argmax(-1).tolist())


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        server = Server()
    requests = torch.randint(VOCABULARY, (max(SIZES),)).pin_memory()
    # As vLLM does to see how much memory is left for its cache.
    server.forward(max(SIZES))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()

    reserved, start = torch.cuda.memory_reserved(), time.perf_counter()
    server.capture([size for size in SIZES if size <= int(sys.argv[1])])
    setup_ms = 1e3 * (time.perf_counter() - start)
    pool_bytes = torch.cuda.memory_reserved() - reserved

    chance, steps = random.Random(0), FIRST_STEPS
    while True:
        text, large, turn_start = [], [], time.perf_counter()
        for step in range(steps):
            batch, start = chance.choice(BATCHES), time.perf_counter()
            text += server.decode(requests[:batch], step % CONTEXT)
            if batch > LARGE:
                large.append(time.perf_counter() - start)
        result = {
            "rate": len(large) / sum(large),
            "overall_rate": steps / (time.perf_counter() - turn_start),
            "digest": hashlib.sha1(repr(text).encode()).hexdigest()[:12],
            "setup_ms": setup_ms,
            "pool_bytes": pool_bytes,
            "never_replayed": len(server.graphs) - len(server.replayed),
        }
        print(json.dumps(result), flush=True)
        if not sys.stdin.readline():
            return
        steps = STEPS


if __name__ == "__main__":
    main()
