#!/usr/bin/env python3
"""CuPy on its stream-ordered pool: one stream makes inputs, and another replays a forked graph.

Every state is checked against NumPy. Prints one JSON line with a digest of all of them.
"""

import hashlib
import json

import cupy  # type: ignore[import-not-found, unused-ignore]
import numpy as np

STEPS = 200
LENGTH = 4096
MODULUS = 1009


def main() -> None:
    pool = cupy.cuda.MemoryAsyncPool()
    cupy.cuda.set_allocator(pool.malloc)
    producer, consumer, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    with consumer:
        state, given, tripled, total = (cupy.zeros(LENGTH, np.int32) for _ in range(4))

    def advance() -> None:
        side.wait_event(consumer.record())
        with side:
            cupy.multiply(state, 3, out=tripled)
        with consumer:
            cupy.add(state, given, out=total)
            consumer.wait_event(side.record())
            cupy.add(total, tripled, out=total)
            cupy.remainder(total, MODULUS, out=state)

    # This compiles the kernels ahead of the capture, and leaves the zeros as they are.
    advance()
    consumer.synchronize()
    with consumer:
        consumer.begin_capture()
        advance()
        graph = consumer.end_capture()

    digest, expected = hashlib.sha1(), np.zeros(LENGTH, np.int32)
    for step in range(1, STEPS + 1):
        with producer:
            fresh = cupy.arange(LENGTH, dtype=np.int32) * step + 1
        consumer.wait_event(producer.record())
        with consumer:
            cupy.add(fresh, step, out=given)
            graph.launch(consumer)
        # CuPy frees a block on the stream that allocated it, which has to wait for the reader.
        producer.wait_event(consumer.record())
        with producer:
            del fresh
        with consumer:
            result = state.get()
        consumer.synchronize()

        expected = (4 * expected + np.arange(LENGTH) * step + 1 + step) % MODULUS
        if not np.array_equal(result, expected):
            raise SystemExit(f"step {step} differs from NumPy")
        digest.update(result.tobytes())

    producer.synchronize()
    if not pool.used_bytes():
        raise SystemExit("the arrays did not come from the stream-ordered pool")
    summary = {"version": cupy.__version__, "replays": STEPS, "digest": digest.hexdigest()[:12]}
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
