"""Feeds the shim from the frameworks' allocators. Its stacks leave this file's frames out."""

import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphwarden import _shim

# For how many seconds a segment that was seen in a private pool is taken to be there still.
_POOLS_STAY = 1.0
_CUPY_HOOK = "graphwarden"


class _TorchFeed:
    """No method names `torch`, so that `torch.compile` finds nothing in them to trace."""

    def __init__(self, torch: Any, shim: _shim.Shim) -> None:
        self.shim = shim
        self.is_capturing = torch._C._cuda_isCurrentStreamCapturing
        self.snapshot = torch.cuda.memory_snapshot
        self.private: list[range] = []
        self.seen_at = 0.0

    def allocated(self, address: int) -> None:
        # What a capturing stream allocates comes from the graph's private pool.
        if not self.is_capturing():
            self.shim.allocated(address, 0)

    def freed(self, address: int) -> None:
        if self.shim.is_named(address) and self.is_private(address):
            self.shim.retained(address)
        else:
            self.shim.freed(address)

    def is_private(self, address: int) -> bool:
        """A snapshot takes milliseconds, so this is asked only of a block that a graph may name."""
        is_fresh = time.monotonic() < self.seen_at + _POOLS_STAY
        if is_fresh and any(address in segment for segment in self.private):
            return True
        self.private = [
            range(segment["address"], segment["address"] + segment["total_size"])
            for segment in self.snapshot()
            if any(segment["segment_pool_id"])
        ]
        self.seen_at = time.monotonic()
        return any(address in segment for segment in self.private)


_fed: list[object] = []


def _feed_torch(torch: Any, shim: _shim.Shim) -> None:
    # The driver sees the blocks of the other backend by itself.
    if _fed or torch.version.cuda is None or torch.cuda.get_allocator_backend() != "native":
        return
    __import__("torch.cuda._gpu_trace")
    feed = _TorchFeed(torch, shim)
    torch.cuda._gpu_trace.register_callback_for_memory_allocation(feed.allocated)
    torch.cuda._gpu_trace.register_callback_for_memory_deallocation(feed.freed)
    torch._C._activate_gpu_trace()
    _fed.append(feed)


def _feed_cupy(cupy: Any, shim: _shim.Shim) -> None:
    class Hook(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = _CUPY_HOOK

        def malloc_postprocess(self, *, mem_ptr: int, mem_size: int, **_: int) -> None:
            if mem_ptr:
                shim.allocated(mem_ptr, mem_size)

        def free_preprocess(self, *, mem_ptr: int, **_: int) -> None:
            shim.freed(mem_ptr)

    if _CUPY_HOOK not in cupy.cuda.memory_hook.get_memory_hooks():
        Hook().__enter__()


_FEEDS: dict[str, Callable[[Any, _shim.Shim], None]] = {"torch": _feed_torch, "cupy": _feed_cupy}


def _feed(name: str, module: ModuleType) -> None:
    try:
        if shim := _shim.load():
            _FEEDS[name](module, shim)
    except Exception as error:
        # Whatever has changed in the framework, the program has to go on.
        print(f"graphwarden: {name}'s allocator cannot be followed: {error!r}", file=sys.stderr)


class _Watcher:
    """Feeds from a framework once the program has imported it, and imports none by itself."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _FEEDS:
            return None
        finders = [it for it in sys.meta_path if it is not cls and hasattr(it, "find_spec")]
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and not isinstance(loader, type):
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                # An archive's loader serves every module in it.
                if module.__name__ == name:
                    _feed(name, module)

            loader.exec_module = exec_module
        return spec


def start() -> None:
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)
    for name in _FEEDS.keys() & sys.modules.keys():
        _feed(name, sys.modules[name])
