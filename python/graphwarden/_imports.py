"""Runs a function right after the program has imported a module, and imports nothing by itself."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_sought: set[str] = set()


def find_spec(
    name: str,
    path: Sequence[str] | None,
    target: ModuleType | None,
    then: Callable[[ModuleType], None],
) -> ModuleSpec | None:
    """For a finder on `sys.meta_path`: what the other finders find, with `then` to follow it."""
    # Another finder may ask all the others too. Imports of one name take turns.
    if name in _sought:
        return None
    finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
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
                then(module)

        # A loader that takes no new attribute leaves the module a blind spot of the report.
        if hasattr(loader, "__dict__"):
            vars(loader)["exec_module"] = exec_module
    return spec
