"""Drops a tensor whose address is in an uploaded table. The next one takes its block.

tensor_table.py faulty|correct
"""

import ctypes
import sys

import mock_driver as driver
import torch

result, terms, table = torch.Tensor(), [torch.Tensor(), torch.Tensor()], torch.Tensor()
addresses = (ctypes.c_uint64 * 32)(*(term.address for term in terms))
driver.upload(table.address, addresses, torch.main.handle)
result.copy_(table)
with torch.CUDAGraph() as graph:
    result.copy_(table)
if sys.argv[1] == "faulty":
    terms.pop().free()
for step in range(3):
    batch = torch.Tensor().fill_(step)
    terms[0].copy_(batch)
    graph.replay()
    batch.free()
