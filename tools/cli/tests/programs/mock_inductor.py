"""As much of `torch._inductor.cudagraph_trees` as the feed touches."""

import ctypes

import torch


class CUDAGraphNode:
    def __init__(self, address: int, is_static: bool) -> None:
        self.static_input_data_ptrs = [None, address if is_static else None]
        self.graph = self._record(address)

    def _record(self, address: int) -> ctypes.c_void_p:
        return torch.cuda.CUDAGraph().capture_begin(ctypes.c_void_p(address))
