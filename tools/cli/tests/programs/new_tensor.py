"""Drops a captured block, allocates it again and replays.

new_tensor.py idle|busy same_site|other_site|other_cell|inductor OLD_BYTES NEW_BYTES
"""

import sys

import mock_driver as driver
import torch
from torch import tell_profiler as tell
from torch._inductor import cudagraph_trees

stream, case, sizes = *sys.argv[1:3], [int(size) for size in sys.argv[3:]]
block, result = driver.segment(), torch.Tensor()


def use_up_the_budget_for_stacks():
    for _ in range(20_000):
        tell(block + (7 << 20), 512)
        if stream == "busy":
            # One stream has all the work, so the blocks go through the log.
            driver.copy(result.address, block + (7 << 20), torch.streams[-1].handle)
        tell(block + (7 << 20), -512)


def read_the_block():
    # The input is a view that begins inside its block.
    driver.copy(result.address, block + 128, torch.streams[-1].handle)


for step, size in enumerate(sizes):
    use_up_the_budget_for_stacks()
    if case == "other_cell":
        # As in a notebook, the second code object takes the freed first one's address.
        exec(compile("tell(block, size)", f"cell{step}", "exec"))
    elif step == 0 or case == "same_site":
        tell(block, size)
    else:
        tell(block, size)  # Another line is another call site.
    if step == 0 and case == "inductor":
        graph = cudagraph_trees.record(read_the_block)
    elif step == 0:
        with torch.CUDAGraph() as graph:
            read_the_block()
    graph.replay()
    tell(block, -size)
