#!/usr/bin/env python3
"""Replay a CuPy graph with scratch space in the default pool, and other work between replays."""

import json

import cupy

REPLAYS = 50

if __name__ == "__main__":
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(1024, dtype="float32")
        float((cupy.sqrt(x * 4) + 1).sum())
        stream.begin_capture()
        y = cupy.sqrt(x * 4) + 1
        graph = stream.end_capture()
        sums = []
        for step in range(REPLAYS):
            x.fill(step * step)
            graph.launch(stream)
            sums.append(float((y * 2).sum()))
    print(json.dumps({"right": sums == [2048 * (2 * step + 1) for step in range(REPLAYS)]}))
