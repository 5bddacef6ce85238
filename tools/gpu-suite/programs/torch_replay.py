#!/usr/bin/env python3
"""Capture a small PyTorch model in a CUDA graph and replay it on changing input.

Each layer forks onto a side stream, and both streams call cuBLAS and allocate inside the capture.
Prints one JSON line: the allocator in use, the number of replays and a digest of all their outputs.
"""

import hashlib
import json

import torch

REPLAYS = 200
BATCH = 16
WIDTH = 512
LAYERS = 8

Layer = tuple[torch.nn.Linear, torch.nn.Linear]


def forward(layers: list[Layer], x: torch.Tensor, side: torch.cuda.Stream) -> torch.Tensor:
    main_stream = torch.cuda.current_stream()
    for gate_projection, projection in layers:
        # What crosses streams belongs to the main one, which frees it only after the join. The
        # side stream's own temporaries are gone before that.
        gate = torch.empty_like(x)
        side.wait_stream(main_stream)
        with torch.cuda.stream(side):
            gate.copy_(torch.sigmoid(gate_projection(x)))
        hidden = torch.nn.functional.gelu(projection(x))
        main_stream.wait_stream(side)
        x = torch.nn.functional.layer_norm(x + hidden * gate, (WIDTH,))
    return x


def allocator() -> str:
    backend = str(torch.cuda.get_allocator_backend())
    if backend == "native" and any(each["is_expandable"] for each in torch.cuda.memory_snapshot()):
        return "expandable"
    return backend


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layers = [
        (torch.nn.Linear(WIDTH, WIDTH).cuda(), torch.nn.Linear(WIDTH, WIDTH).cuda())
        for _ in range(LAYERS)
    ]
    inputs = torch.randn(REPLAYS, BATCH, WIDTH).cuda()
    static_input = inputs[0].clone()

    # PyTorch's recipe: libraries set themselves up on the streams before the capture.
    origin, side = torch.cuda.Stream(), torch.cuda.Stream()
    origin.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(origin):
        for _ in range(3):
            forward(layers, static_input, side)
    torch.cuda.current_stream().wait_stream(origin)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=origin):
        static_output = forward(layers, static_input, side)

    outputs = []
    for batch in inputs:
        static_input.copy_(batch)
        graph.replay()
        outputs.append(static_output.cpu().numpy().tobytes())
    if len(set(outputs)) != REPLAYS:
        raise SystemExit("different inputs gave the same output, so the digest proves nothing")

    digest = hashlib.sha1(b"".join(outputs)).hexdigest()[:12]
    result = {"version": torch.__version__, "allocator": allocator(), "replays": REPLAYS}
    print(json.dumps({**result, "digest": digest}))


if __name__ == "__main__":
    main()
