"""A Python program's side of the timed turns that `harness/turns.py` gives."""

import ctypes
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def take_turns(units: int, work: Callable[[], T], output: Callable[[T], bytes]) -> None:
    """Do the work once to start up, then once for each line on stdin.

    `work` does `units` steps or tokens and waits for the GPU. `output` is not timed. With
    `drop_launches.c` preloaded, the turns launch nothing and have no output.
    """
    drops = "drop_launches" in os.environ.get("LD_PRELOAD", "")
    while True:
        start = time.perf_counter()
        result = work()
        rate = units / (time.perf_counter() - start)
        digest = hashlib.sha1(b"" if drops else output(result)).hexdigest()[:12]
        # Held through the next turn, it would change the addresses that the allocator gives.
        del result
        print(json.dumps({"rate": rate, "digest": digest}), flush=True)
        if not sys.stdin.readline():
            return
        if drops:
            ctypes.c_bool.in_dll(ctypes.CDLL(None), "drops_launches").value = True
