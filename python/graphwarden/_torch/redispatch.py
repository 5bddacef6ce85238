"""Runs an operator from a dispatch mode as it would run without one.

PyTorch turns off every dispatch key above the mode's. An operator that is made of others then
ignores their lazy conjugates, autocast and autograd, and gives another result.
"""

import functools
from typing import Any

import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_C = torch._C
_KEY = _C.DispatchKey
_LAZY_VALUES = _KEY.Conjugate, _KEY.Negative, _KEY.ZeroTensor
_AUTOCAST = _KEY.AutocastCPU, _KEY.AutocastCUDA
_AUTOGRAD = _KEY.AutogradFunctionality, _KEY.AutogradOther, _KEY.AutogradNestedTensor
# These multiply matrices inside, and no operator that calls them turns this autocast off.
_AUTOCAST_INSIDE = {"aten::linalg_pinv": _KEY.AutocastCUDA, "aten::_trilinear": _KEY.AutocastCPU}
_set_excluded = _C._dispatch_tls_set_dispatch_key_excluded


@functools.cache
def _keys_of_parts(operator: Any) -> tuple[Any, ...]:
    """Those that its inner operations go through, and that it can itself go through twice."""
    name = operator.name()
    # Some of TorchScript's operators are not the dispatcher's.
    if not _C._dispatch_has_kernel(name):
        return ()
    has_kernel = functools.partial(_C._dispatch_has_kernel_for_dispatch_key, name)
    versions = () if has_kernel("ADInplaceOrView") else (_KEY.ADInplaceOrView,)
    # It comes whole only where autograd is off, as in inference mode.
    if has_kernel("CompositeImplicitAutograd"):
        return *_AUTOCAST, *versions
    if key := _AUTOCAST_INSIDE.get(operator._schema.name):
        return (key,)
    if operator.namespace == "aten":
        return (
            versions if name.startswith("aten::_foreach_") and operator._schema.is_mutable else ()
        )
    if any(map(has_kernel, ("Autograd", "AutogradCPU", "AutogradCUDA"))):
        return _AUTOCAST
    return *_AUTOCAST, *_AUTOGRAD, *versions


def redispatch(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # A mode of the program's turns them off in a bare run too.
    if is_in_torch_dispatch_mode():
        return operator._op(*args, **kwargs)
    keys = _LAZY_VALUES
    if of_parts := _keys_of_parts(operator):
        with _C._RestorePythonTLSSnapshot():
            excluded = _C._dispatch_tls_local_exclude_set()
        keys += tuple(it for it in of_parts if not excluded.has(it))
    with _C._PreserveDispatchKeyGuard():
        for key in keys:
            _set_excluded(key, False)
        return operator._op(*args, **kwargs)
