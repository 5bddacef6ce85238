"""Gives CuPy's memory pool the shim's hook, which is in `shim/src/intercept/cupy.rs`."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphwarden import _imports, _shim

_PACKAGE, _HOOKS = "cupy", "cupy.cuda.memory_hook"
_NAME = "graphwarden"
_is_in_every_thread = False


def _hook_every_thread(hooks: Any, shim: _shim.Shim) -> None:
    """This works only until the pool's own module has imported the two functions."""
    global _is_in_every_thread
    functions = hooks.__pyx_capi__
    # No hook of the program's has this key.
    own = {None: shim.cupy_hook()}
    shim.cupy_install(own, functions["_has_memory_hooks"], functions["get_memory_hooks"])
    _is_in_every_thread = True


def _hook_this_thread(shim: _shim.Shim) -> None:
    sys.modules[_HOOKS].get_memory_hooks().setdefault(_NAME, shim.cupy_hook())


def _follow(name: str, module: ModuleType | None) -> None:
    """`module` has just been run. It is `None` if that was some time ago."""
    shim = _shim.load()
    if not shim or _is_in_every_thread:
        return
    try:
        if module is None:
            _hook_this_thread(shim)
        elif name == _HOOKS:
            _hook_every_thread(module, shim)
        else:
            shim.cupy_unknown()
    except Exception:
        # Whatever has changed in CuPy, the program has to go on.
        shim.cupy_unknown()


class Watcher:
    """Follows CuPy while the program imports it, and imports nothing by itself."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in (_PACKAGE, _HOOKS):
            return None
        return _imports.find_spec(name, path, target, lambda module: _follow(name, module))


def follow() -> None:
    if _PACKAGE in sys.modules:
        _follow(_PACKAGE, None)
    elif Watcher not in sys.meta_path:
        sys.meta_path.insert(0, Watcher)
