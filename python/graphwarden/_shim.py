"""The functions of `graphwarden.h`."""

import functools
from typing import Any


class Shim:
    def __init__(self) -> None:
        # Not at the top: every interpreter under `run --allocators` loads this file.
        import ctypes

        # The calls are too short to be worth letting go of the GIL.
        process = ctypes.PyDLL(None)

        def function(name: str, *parameters: Any) -> Any:
            found = process[f"graphwarden_{name}"]
            found.argtypes, found.restype = parameters, None
            return found

        pointer = ctypes.c_void_p
        self.allocated = function("block_allocated", pointer, ctypes.c_size_t)
        self.freed = function("block_freed", pointer)
        self.retained = function("block_retained", pointer)
        self.follow_pytorch = function("follow_pytorch")
        self.name_key = function("name_key", pointer, ctypes.c_char_p)
        self.name_step = function("name_step", pointer, ctypes.c_char_p)


@functools.cache
def load() -> Shim | None:
    """`None` unless the shim is preloaded."""
    try:
        return Shim()
    except (AttributeError, ImportError):
        return None
