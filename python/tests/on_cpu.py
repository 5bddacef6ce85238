"""Runs a PyTorch program under `--verify`, with no GPU or shim: on_cpu.py SCRIPT [ARGUMENT...]"""

import json
import runpy
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import cpu_cuda

from graphwarden import _frames, _shim, _torch
from graphwarden._verify import driver


class Told:
    """Stands in for the shim."""

    def __init__(self):
        self.findings, self.gaps = [], []

    def finding(self, text):
        self.findings.append(json.loads(text))

    def gap(self, text):
        self.gaps.append(text.decode())

    def mark_throwaway(self, stream):
        pass

    def captured_nodes(self, stream):
        return 0

    def is_any_capture_open(self):
        return cpu_cuda.torch.cuda.is_current_stream_capturing()


def start():
    told, is_library = Told(), _frames.is_library
    _shim.load = lambda: told
    _frames.is_library = lambda file: file == cpu_cuda.__file__ or is_library(file)
    driver.own_stream = driver.begin_capture = driver.end_capture = lambda *_: None
    driver.current_context = lambda: 1
    cpu_cuda.install()
    _torch.watch()
    return told


if __name__ == "__main__":
    told = start()
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        for each in (*told.findings, *told.gaps):
            print(each, file=sys.stderr)
