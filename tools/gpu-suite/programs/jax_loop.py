#!/usr/bin/env python3
"""Call one jitted JAX function in a loop. XLA runs it as a command buffer, which is a CUDA graph.

Every value is a small whole number, so results are exact whichever kernels the autotuner picks.
Prints one JSON line with a digest of all the states. With --turns, it takes timed turns instead.
"""

import hashlib
import json
import sys

import jax
import numpy as np
from turn_taking import take_turns

STEPS = 200
STEPS_IN_A_TURN = 150
BATCH = 32
WIDTH = 256
MODULUS = 13

# XLA makes a command buffer only of five or more kernels in a row. Each half of a step has that
# many alone, so there is a graph even where matrix products are kept out of command buffers.
STAGES = 8


def advance(x: jax.Array, weights: list[jax.Array], step: jax.Array) -> jax.Array:
    for matrix in weights:
        x = (x @ matrix + step) % MODULUS
    for stage in range(STAGES):
        # The barrier keeps the stages from being fused into one kernel.
        x = jax.lax.optimization_barrier((x + x.sum(axis=stage % 2, keepdims=True)) % MODULUS)
    return x


def main() -> None:
    rng = np.random.default_rng(0)

    def whole_numbers(rows: int) -> jax.Array:
        return jax.device_put(rng.integers(0, MODULUS, (rows, WIDTH)).astype(np.float32))

    weights = [whole_numbers(WIDTH) for _ in range(STAGES)]
    start = whole_numbers(BATCH)
    jitted = jax.jit(advance)

    def loop(steps: int) -> list[bytes]:
        x, states = start, []
        for step in range(steps):
            x = jitted(x, weights, np.float32(step))
            states.append(np.asarray(x).astype(np.int8).tobytes())
        return states

    def joined(states: list[bytes]) -> bytes:
        if len(set(states)) != len(states):
            raise SystemExit("the state repeats, so the digest proves little")
        return b"".join(states)

    if sys.argv[1:] == ["--turns"]:
        take_turns(STEPS_IN_A_TURN, lambda: loop(STEPS_IN_A_TURN), joined)
        return
    digest = hashlib.sha1(joined(loop(STEPS))).hexdigest()[:12]
    backend = jax.default_backend()
    print(json.dumps({"version": jax.__version__, "backend": backend, "digest": digest}))


if __name__ == "__main__":
    main()
