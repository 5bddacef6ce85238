"""Starts the checks of `--verify` once the program has imported PyTorch."""

from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphwarden import _findings, _imports, _shim


def _watch(torch: Any) -> None:
    if not _shim.load():
        return
    try:
        if hasattr(torch.utils._python_dispatch.TorchDispatchMode, "ignore_compile_internals"):
            from graphwarden import _torch

            _torch.watch()
        else:
            _findings.gap(f"PyTorch {torch.__version__} is too old for its values to be checked")
    except Exception as error:
        # Whatever has changed in PyTorch, the program has to go on.
        _findings.failed("Following PyTorch", error)


def find_spec(
    name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    return _imports.find_spec(name, path, target, _watch)
