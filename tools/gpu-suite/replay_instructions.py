#!/usr/bin/env python3
"""Count the shim's instructions in one graph replay, for graphs and heaps of several sizes.

A count, unlike a time, does not move with the state of the processor's caches. It needs valgrind
and gcc, and no GPU: the driver is the simulated one.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

REPLAYS = 10
SIZES = [(10, 10), (10_000, 10), (10, 100_000), (10_000, 100_000)]


def in_shim(profile: Path) -> int:
    """Sum the shim's own lines of an uncompressed callgrind profile."""
    total, inside, after_call = 0, False, False
    for line in profile.read_text().splitlines():
        if line.startswith("ob="):
            inside = "libgraphwarden_shim" in line
        elif line[:1].isdigit() and inside and not after_call:
            total += int(line.split()[1])
        # The line after a call holds the callee's cost.
        after_call = line.startswith("calls=")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphwarden", help="the binary, such as target/release/graphwarden")
    args = parser.parse_args()
    source = Path(__file__).parent / "programs" / "replay_cost.c"
    with tempfile.TemporaryDirectory() as scratch:
        program, profile = Path(scratch) / "replay_cost", Path(scratch) / "profile"
        subprocess.run(["gcc", "-O2", "-o", program, source, "-ldl", "-pthread"], check=True)
        command = [args.graphwarden, "run", "--sim", "--fail-on", "error", "--"]
        command += ["valgrind", "--tool=callgrind", "--toggle-collect=counted_replays"]
        command += ["--compress-strings=no", "--compress-pos=no"]
        command += [f"--callgrind-out-file={profile}", str(program)]
        env = {**os.environ, "GRAPHWARDEN_SIM_COSTS": "off"}
        for nodes, allocations in SIZES:
            sizes = [str(number) for number in (nodes, allocations, REPLAYS)]
            run = subprocess.run(command + sizes, env=env, capture_output=True, text=True)
            if run.returncode != 0:
                raise SystemExit(run.stderr)
            each = in_shim(profile) / REPLAYS
            print(f"{nodes} nodes, {allocations} live allocations: {each:.0f}", flush=True)


if __name__ == "__main__":
    main()
