"""The settings of a thread that decide which operations a step runs."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

_DEVICES = "cuda", "cpu"


def is_in_autocast() -> bool:
    """Autocast's cache of cast weights lasts until the outermost region ends."""
    torch.autocast_increment_nesting()
    return bool(torch.autocast_decrement_nesting() > 0)


class Settings(NamedTuple):
    has_grad: bool
    is_inference: bool
    autocast: tuple[tuple[bool, Any], ...]
    caches_casts: bool

    @classmethod
    def current(cls) -> "Settings":
        return cls(
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            tuple((torch.is_autocast_enabled(it), torch.get_autocast_dtype(it)) for it in _DEVICES),
            torch.is_autocast_cache_enabled(),
        )

    def _set_autocast(self) -> None:
        for device, (is_enabled, dtype) in zip(_DEVICES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        torch.set_autocast_cache_enabled(self.caches_casts)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(Settings.current()._set_autocast)
            # This also undoes what an `autograd.Function` sets for its forward pass.
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.has_grad))
            self._set_autocast()
            # A checkpoint round the replay counts the tensors that are saved inside it.
            if torch._C._autograd._top_saved_tensors_default_hooks(True):
                hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda it: it)
                stack.enter_context(hooks)
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
            yield
