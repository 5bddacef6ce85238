"""Calls of the CUDA driver that neither framework offers. The shim sees them as any other."""

import ctypes
import functools

_NON_BLOCKING = 1
_RELAXED = 2
_STREAMS: dict[int | None, int] = {}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := _library()[name](*arguments):
        raise RuntimeError(f"{name} returned {status}")


def current_context() -> int | None:
    context = ctypes.c_void_p()
    _call("cuCtxGetCurrent", ctypes.byref(context))
    return context.value


def own_stream() -> int:
    """Of the current context. No work of the program's can be on it, or wait for it."""
    context, stream = current_context(), ctypes.c_void_p()
    if context not in _STREAMS:
        _call("cuStreamCreate", ctypes.byref(stream), _NON_BLOCKING)
        _STREAMS[context] = stream.value or 0
    return _STREAMS[context]


def begin_capture(stream: int) -> None:
    """In relaxed mode, which forbids other threads nothing."""
    _call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), _RELAXED)


def end_capture(stream: int) -> int | None:
    """The graph, or `None` if the capture was broken."""
    graph = ctypes.c_void_p()
    status = _library().cuStreamEndCapture(ctypes.c_void_p(stream), ctypes.byref(graph))
    return None if status else graph.value


def destroy_graph(graph: int) -> None:
    _call("cuGraphDestroy", ctypes.c_void_p(graph))
