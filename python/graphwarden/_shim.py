"""The shim's functions: those of `graphwarden.h`, and those that only this package calls."""

import functools
from types import ModuleType
from typing import Any


class Shim:
    def __init__(self) -> None:
        # Not at the top: an interpreter may have been built without it.
        import ctypes

        # The calls are too short to be worth letting go of the GIL.
        process = ctypes.PyDLL(None)

        def function(name: str, *parameters: Any, result: Any = None) -> Any:
            found = process[name]
            found.argtypes, found.restype = parameters, result
            return found

        pointer, text, reference = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
        self.follow_pytorch = function("graphwarden_follow_pytorch")
        self.name_key = function("graphwarden_name_key", pointer, text)
        self.name_step = function("graphwarden_name_step", pointer, text)
        self.cupy_install = function("graphwarden_cupy_install", reference, reference, reference)
        self.cupy_unknown = function("graphwarden_cupy_unknown")
        self.finding = function("graphwarden_python_finding", text)
        self.gap = function("graphwarden_python_gap", text)
        self.is_any_capture_open = function("graphwarden_is_any_capture_open", result=ctypes.c_bool)
        self.mark_throwaway = function("graphwarden_mark_throwaway", pointer)
        size, word = ctypes.c_size_t, ctypes.c_uint64
        self.captured_nodes = function("graphwarden_captured_nodes", pointer, result=size)
        self.capture_stream = function("graphwarden_capture_stream", pointer, result=word)
        self.executable_id = function("graphwarden_executable_id", pointer, result=word)
        self._receiver = ctypes.PYFUNCTYPE(None, ctypes.POINTER(ctypes.c_char), size)
        self._list_nodes = function("graphwarden_list_nodes", pointer, self._receiver)
        self._cupy_methods = function("graphwarden_cupy_methods", result=pointer)
        self._add_functions = function("PyModule_AddFunctions", reference, pointer)

    def list_nodes(self, graph: int) -> str:
        texts: list[bytes] = []
        self._list_nodes(graph, self._receiver(lambda start, size: texts.append(start[:size])))
        if not texts:
            raise RuntimeError("the graph cannot be read")
        return texts[0].decode()

    def cupy_hook(self) -> object:
        """An object with the methods of a `cupy.cuda.MemoryHook`, all of them C functions."""
        hook, methods = ModuleType("graphwarden"), self._cupy_methods()
        if not methods:
            raise RuntimeError("the interpreter does not export CPython's stable ABI")
        self._add_functions(hook, methods)
        return hook


@functools.cache
def load() -> Shim | None:
    """`None` unless the shim is preloaded."""
    try:
        return Shim()
    except (AttributeError, ImportError):
        return None
