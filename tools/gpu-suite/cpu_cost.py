#!/usr/bin/env python3
"""What the shim costs with no GPU in the way: a launch on a driver that does nothing, and a process
that never uses CUDA. It needs gcc.

A real driver pushes the shim out of the processor's caches, so launches cost more there.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from checks.benchmarks import in_nanoseconds
from harness.lab import PROGRAMS
from harness.spread import with_interval

STARTS = 400


def launches(graphwarden: str, scratch: Path) -> None:
    driver, program = scratch / "libcuda.so.1", scratch / "launch_cost"
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "-o", driver, PROGRAMS / "null_driver.c"], check=True
    )
    subprocess.run(
        ["gcc", "-O2", "-o", program, PROGRAMS / "launch_cost.c", "-ldl", "-pthread"], check=True
    )
    env = {**os.environ, "LD_LIBRARY_PATH": str(scratch)}
    run = subprocess.run(
        [graphwarden, "run", "--", program], env=env, capture_output=True, text=True
    )
    if run.returncode != 0:
        raise SystemExit(run.stderr)
    for row in map(json.loads, run.stdout.splitlines()):
        print(f"{row['name']}: {in_nanoseconds(row)}")


def start_microseconds(env: dict[str, str]) -> float:
    began = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
    return 1e6 * (time.perf_counter() - began)


def starts(graphwarden: str, scratch: Path) -> None:
    subprocess.run([graphwarden, "env", "--install", scratch], check=True, capture_output=True)
    preloaded = {"LD_PRELOAD": str(scratch / "libgraphwarden_shim.so")}
    added = [start_microseconds(preloaded) - start_microseconds({}) for _ in range(STARTS)]
    print(f"a process that never uses CUDA: +{with_interval(added, 0)} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphwarden", help="the binary, such as target/release/graphwarden")
    graphwarden = parser.parse_args().graphwarden
    with tempfile.TemporaryDirectory() as scratch:
        launches(graphwarden, Path(scratch))
        starts(graphwarden, Path(scratch))


if __name__ == "__main__":
    main()
