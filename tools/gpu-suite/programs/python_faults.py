#!/usr/bin/env python3
"""Faults as Python programs make them. A comment marks each line that the report has to show."""

import argparse
import json


def torch_drops_an_input() -> bool:
    import torch

    x = torch.ones(1024, device="cuda")  # torch-stale: allocated
    x * 2
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # torch-stale: captured
        y = x * 2
    del x  # torch-stale: freed
    other = torch.full((1024,), 7.0, device="cuda")
    graph.replay()  # torch-stale: launched
    return bool((y == 2).all()) or other is None


def cupy_drops_an_input() -> bool:
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(1024, dtype="float32")  # cupy-stale: allocated
        y = x * 2
        stream.begin_capture()
        cupy.multiply(x, 2, out=y)
        graph = stream.end_capture()  # cupy-stale: captured
        del x  # cupy-stale: freed
        other = cupy.full(1024, 7, dtype="float32")
        graph.launch(stream)  # cupy-stale: launched
        return bool((y == 2).all()) or other is None


def torch_reads_during_a_capture() -> bool:
    import torch

    x = torch.ones(1024, device="cuda")
    x.sum()
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.sum().item()  # torch-item: failed
    except RuntimeError:
        return False
    return True


FAULTS = {
    "torch-stale": torch_drops_an_input,
    "cupy-stale": cupy_drops_an_input,
    "torch-item": torch_reads_during_a_capture,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=FAULTS)
    print(json.dumps({"right": FAULTS[parser.parse_args().fault]()}))


if __name__ == "__main__":
    main()
