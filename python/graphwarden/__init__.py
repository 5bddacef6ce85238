"""Tells graphwarden's shim what the CUDA driver cannot see. Without the shim it does nothing."""

import sys
from collections.abc import Callable

from graphwarden import _cupy, _shim

__all__ = ["follow_allocators", "is_active", "name_key", "name_step", "verify"]


def is_active() -> bool:
    """Whether the shim is loaded into this process."""
    return _shim.load() is not None


def follow_allocators() -> None:
    """Follow PyTorch's and CuPy's allocators, whatever GRAPHWARDEN_ALLOCATORS and PYTHONPATH say.

    Call it before CuPy is imported. After that it can follow CuPy only in the calling thread.
    """
    if shim := _shim.load():
        shim.follow_pytorch()
        _cupy.follow()


def name_key(name: str, stream: object = 0) -> None:
    """Name a stream's key in reports. `stream` is PyTorch's, CuPy's, or a handle such as 0."""
    if shim := _shim.load():
        shim.name_key(_handle(stream), name.encode(errors="replace"))


def name_step(name: str, stream: object = 0) -> None:
    """Name the step that the stream's next launch is part of."""
    if shim := _shim.load():
        shim.name_step(_handle(stream), name.encode(errors="replace"))


def verify(graph: object, step: Callable[[], object]) -> None:
    """Check a graph's replays, the first few and then ever fewer, against what `step` would do now.

    `graph` is PyTorch's or CuPy's, and has just captured `step()`. Each check runs the Python code
    of `step` again, and none of its work on the GPU.
    """
    is_pytorchs = _is_instance(graph, "torch.cuda", "CUDAGraph")
    if not is_pytorchs and not _is_instance(graph, "cupy.cuda", "Graph"):
        kind = type(graph).__name__
        raise TypeError(f"graph must be a torch.cuda.CUDAGraph or a cupy.cuda.Graph, not {kind}")
    if not callable(step):
        raise TypeError(f"step must be the function that was captured, not {type(step).__name__}")
    if not _shim.load():
        return
    from graphwarden import _findings

    try:
        if is_pytorchs:
            from graphwarden._verify.pytorch import verified

            verified.verify(graph, step)
        else:
            from graphwarden._verify import cupy

            cupy.verify(graph, step)
    except Exception as error:
        _findings.failed("graphwarden.verify", error)


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _handle(stream: object) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"{stream!r} is not a CUDA stream of PyTorch or CuPy, nor a handle")
    return handle
