"""Makes an interpreter feed graphwarden's shim. `run --allocators` puts it on the path."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    paths = [os.path.abspath(path) for path in sys.path]
    spec = PathFinder.find_spec(
        __name__, [path for path in paths[paths.index(here) :] if path != here]
    )
    if spec and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


# The variable that leads here reaches every interpreter that the program starts.
if sys.version_info >= (3, 10):  # noqa: UP036
    import graphwarden

    graphwarden.follow_allocators()
_run_the_one_that_this_hides()
