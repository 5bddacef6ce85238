"""Has graphwarden follow CuPy, and under `--verify` PyTorch, in any interpreter that imports them.

`run` and `env` put this file on the path of every Python program. So it is valid from Python 2.7
on, and imports only what the interpreter has loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _CuPyFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != "cupy" and not name.startswith("cupy."):
            return None
        try:
            from graphwarden._cupy import Watcher
        except ImportError:
            # The program has taken the package off its path. The report names the blind spot.
            return None
        return Watcher.find_spec(name, path, target)


class _PyTorchFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != "torch":
            return None
        try:
            from graphwarden._pytorch_import import find_spec
        except ImportError:
            return None
        return find_spec(name, path, target)


def _is_off(variable, default):
    # type: (str, str) -> bool
    return (os.environ.get(variable, "").strip().lower() or default) in ("0", "off", "no", "false")


def _run_the_one_that_this_hides():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    paths = [os.path.abspath(path) for path in sys.path]
    later = [path for path in paths[paths.index(here) if here in paths else 0 :] if path != here]
    if sys.version_info >= (3, 5):
        # `importlib.util` has the same two, and takes milliseconds to import.
        from _frozen_importlib import module_from_spec
        from _frozen_importlib_external import PathFinder

        spec = PathFinder.find_spec("sitecustomize", later)
        if spec and spec.loader:
            module = sys.modules["sitecustomize"] = module_from_spec(spec)
            spec.loader.exec_module(module)
    else:
        import imp

        try:
            found = imp.find_module("sitecustomize", later)
        except ImportError:
            return
        imp.load_module("sitecustomize", *found)


if sys.version_info >= (3, 10) and not _is_off("GRAPHWARDEN_ALLOCATORS", "on"):
    sys.meta_path.insert(0, _CuPyFinder)
if sys.version_info >= (3, 10) and not _is_off("GRAPHWARDEN_VERIFY", "off"):
    sys.meta_path.insert(0, _PyTorchFinder)
_run_the_one_that_this_hides()
