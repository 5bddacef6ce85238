"""Feeds the shim from the frameworks' allocators. Its stacks leave this file's frames out."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphwarden import _shim

_CUPY_HOOK = "graphwarden"
_INDUCTOR = "torch._inductor.cudagraph_trees"
_fed: set[str] = set()
_sought: set[str] = set()


def _retain_private_pools(torch: Any, shim: _shim.Shim) -> None:
    for segment in torch.cuda.memory_snapshot():
        if any(segment.get("segment_pool_id", ())):
            address = segment["address"]
            for block in segment["blocks"]:
                shim.retained(address)
                address += block["size"]


def _feed_torch(torch: Any, shim: _shim.Shim) -> None:
    # The driver sees the blocks of the other backend by itself.
    if "torch" in _fed or not torch.version.cuda or torch.cuda.get_allocator_backend() != "native":
        return
    begin = torch.cuda.CUDAGraph.capture_begin

    # Only a block that is older than a graph can be stale for it, so this is early enough.
    @functools.wraps(begin)
    def capture_begin(*args: Any, **kwargs: Any) -> Any:
        _guarded("torch", lambda: _retain_private_pools(torch, shim))
        return begin(*args, **kwargs)

    torch.cuda.CUDAGraph.capture_begin = capture_begin
    shim.follow_pytorch()
    _fed.add("torch")


def _retain_static_inputs(node: Any, shim: _shim.Shim) -> None:
    for address in filter(None, node.static_input_data_ptrs):
        shim.retained(address)


def _feed_inductor(trees: Any, shim: _shim.Shim) -> None:
    """Inductor replays a graph only if its static inputs are at their recorded addresses.

    So it may replay on new tensors, but never on a stale pointer to such an input.
    """
    if _INDUCTOR in _fed:
        return
    record = trees.CUDAGraphNode._record

    @functools.wraps(record)
    def _record(node: Any, *args: Any, **kwargs: Any) -> Any:
        _guarded(_INDUCTOR, lambda: _retain_static_inputs(node, shim))
        return record(node, *args, **kwargs)

    trees.CUDAGraphNode._record = _record
    _fed.add(_INDUCTOR)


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


_FEEDS: dict[str, Callable[[Any, _shim.Shim], None]] = {
    "torch": _feed_torch,
    _INDUCTOR: _feed_inductor,
    "cupy": _feed_cupy,
}


def _guarded(name: str, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        # Whatever has changed in the framework, the program has to go on.
        print(f"graphwarden: {name}'s allocator cannot be followed: {error!r}", file=sys.stderr)


def _feed(name: str, module: ModuleType) -> None:
    if shim := _shim.load():
        _guarded(name, lambda: _FEEDS[name](module, shim))


class _Watcher:
    """Feeds from a framework once the program has imported it, and imports none by itself."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all the others too. Imports of one name take turns.
        if name not in _FEEDS or name in _sought:
            return None
        finders = [it for it in sys.meta_path if it is not cls and hasattr(it, "find_spec")]
        _sought.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            _sought.remove(name)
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
