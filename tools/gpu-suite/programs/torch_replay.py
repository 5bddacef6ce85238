#!/usr/bin/env python3
"""Capture a small PyTorch model in a CUDA graph and replay it on changing input.

Prints one JSON line: the number of replays and a digest of all their outputs.
"""

import hashlib
import json

import torch

REPLAYS = 200
BATCH = 16
WIDTH = 512
LAYERS = 8


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = torch.nn.Sequential()
    for _ in range(LAYERS):
        model.append(torch.nn.Linear(WIDTH, WIDTH))
        model.append(torch.nn.GELU())
        model.append(torch.nn.LayerNorm(WIDTH))
    model.cuda()
    inputs = torch.randn(REPLAYS, BATCH, WIDTH).cuda()
    static_input = inputs[0].clone()

    # PyTorch's recipe: libraries set themselves up on a side stream before the capture.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            model(static_input)
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static_output = model(static_input)

    outputs = []
    for batch in inputs:
        static_input.copy_(batch)
        graph.replay()
        outputs.append(static_output.cpu().numpy().tobytes())
    if len(set(outputs)) != REPLAYS:
        raise SystemExit("different inputs gave the same output, so the digest proves nothing")

    digest = hashlib.sha1(b"".join(outputs)).hexdigest()[:12]
    print(json.dumps({"version": torch.__version__, "replays": REPLAYS, "digest": digest}))


if __name__ == "__main__":
    main()
