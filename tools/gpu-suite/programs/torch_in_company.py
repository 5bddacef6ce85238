#!/usr/bin/env python3
"""Replay a PyTorch graph inside PyTorch's profiler, or as one of torchrun's workers."""

import json
import os

import torch
import torch.distributed

REPLAYS = 50


def work() -> float:
    x = torch.zeros(1024, device="cuda").add_(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
    for _ in range(REPLAYS):
        graph.replay()
    return float(x[0])


def main() -> None:
    if "RANK" in os.environ:
        # NCCL would refuse two ranks on one GPU.
        torch.distributed.init_process_group("gloo")
        total = torch.tensor(work(), device="cuda")
        torch.distributed.all_reduce(total)
        right = float(total) == REPLAYS * torch.distributed.get_world_size()
        torch.distributed.destroy_process_group()
    else:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            right = work() == REPLAYS
        right &= sum(event.name == "cudaGraphLaunch" for event in profile.events()) == REPLAYS
    os.write(1, json.dumps({"right": right, "replays": REPLAYS}).encode() + b"\n")


if __name__ == "__main__":
    main()
