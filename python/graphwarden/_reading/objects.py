"""Looks up variables, attributes and items, where that runs none of the program's code."""

import enum
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

MISSING: Any = object()
_PLAIN = frozenset((int, float, bool, str, type(None)))
_NUMPY_SCALARS = frozenset(("float64", "float32", "int64", "int32", "bool", "bool_"))
_LONGEST_SEQUENCE = 8
_MOST_SETTINGS = 256
_READ_THEIR_LOCALS = frozenset(("locals", "vars", "exec", "eval"))
# Where `torch.nn.Module.__getattr__` looks.
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MRO, _NAMESPACE = type.__dict__["__mro__"].__get__, type.__dict__["__dict__"].__get__


class Step(NamedTuple):
    key: Any
    is_item: bool

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A function's variables, in a copy that the caller must not keep."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Here `f_locals` refills the one dictionary that the frame keeps, and `locals()` returns.
    if not _READ_THEIR_LOCALS.isdisjoint(code.co_names):
        return {}
    kept = frame.f_locals
    variables = dict(kept)
    # It would keep tensors alive. But a debugger that has stopped in the frame writes it back.
    is_debugged = frame.f_trace is not None and type(frame.f_trace).__name__ != "CTracer"
    if not is_debugged and sys.getrefcount(kept) <= 3:
        kept.clear()
    return variables


def class_attribute(kind: type, name: str) -> Any:
    for base in _MRO(kind):
        if name in (namespace := _NAMESPACE(base)):
            return namespace[name]
    return MISSING


def attributes_of(owner: Any) -> dict[str, Any]:
    slot = class_attribute(type(owner), "__dict__")
    is_builtin = type(slot) is GetSetDescriptorType or type(slot) is MemberDescriptorType
    found = slot.__get__(owner) if is_builtin else None
    return found if type(found) is dict else {}


def attribute(owner: Any, name: str) -> Any:
    """A property or a method is given as its class has it."""
    kind = type(owner)
    if issubclass(kind, type):
        return class_attribute(owner, name)
    shared = class_attribute(kind, name)
    if type(shared) is MemberDescriptorType or type(shared).__name__ == "_tuplegetter":
        try:
            return shared.__get__(owner)
        except AttributeError:
            return MISSING
    if type(shared) is property:
        return shared
    own = attributes_of(owner)
    if name in own or shared is not MISSING:
        return own.get(name, shared)
    for table in map(own.get, _MODULE_TABLES):
        if (found := item(table, name)) is not MISSING:
            return found
    # A dictionary whose keys are attributes too.
    return dict.get(owner, name, MISSING) if issubclass(kind, dict) else MISSING


def item(owner: Any, key: Any) -> Any:
    getter = class_attribute(type(owner), "__getitem__")
    if getter is dict.__getitem__:
        return dict.get(owner, key, MISSING)
    if (getter is list.__getitem__ or getter is tuple.__getitem__) and type(key) is int:
        try:
            return getter(owner, key)
        except IndexError:
            pass
    return MISSING


def follow(value: Any, steps: tuple[Step, ...]) -> Any:
    for key, is_item in steps:
        if value is MISSING:
            break
        value = item(value, key) if is_item else attribute(value, key)
    return value


def is_among(value: Any, *kinds: type) -> bool:
    """`isinstance` may ask the object for its `__class__`."""
    return any(type(value) is kind for kind in kinds)


def plain(value: Any) -> Any:
    """A copy of a number, a short text or a short sequence of them, or `MISSING`."""
    kind = type(value)
    if type(kind) is type and kind in _PLAIN:
        return value
    if kind is tuple or kind is list or (kind.__name__, kind.__module__) == ("Size", "torch"):
        if len(value) > _LONGEST_SEQUENCE or any(is_among(it, tuple, list) for it in value):
            return MISSING
        parts = tuple(map(plain, value))
        return MISSING if any(it is MISSING for it in parts) else parts
    if kind.__module__ == "numpy" and kind.__name__ in _NUMPY_SCALARS:
        return value.item()
    if issubclass(kind, enum.Enum):
        content = attributes_of(value)
        name = f"{kind.__name__}.{content.get('_name_')}"
        return plain(content.get("_value_")) if issubclass(kind, int) else name
    return MISSING


def differ(first: Any, second: Any) -> bool:
    """Of plain values. A NaN is the same as a NaN."""
    return bool(first != second) and repr(first) != repr(second)


def is_container(value: Any) -> bool:
    return is_among(value, dict, list, tuple, SimpleNamespace, OrderedDict, defaultdict)


def holds_only_settings(container: Any) -> bool:
    """Whether keeping it alive keeps only plain values alive."""
    if type(container) is SimpleNamespace:
        container = vars(container)
    if not is_container(container) or len(container) > _MOST_SETTINGS:
        return False
    parts = [*container, *container.values()] if isinstance(container, dict) else container
    return all(plain(it) is not MISSING for it in parts)
