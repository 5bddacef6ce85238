"""An expression of the program's, in a form that can be evaluated again later."""

import functools
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from graphwarden import _frames
from graphwarden._reading import objects, source
from graphwarden._reading.objects import MISSING, Step

# Stands for any object that is not a plain value, in a test such as `mask is None`.
SOMETHING: Any = object()


@dataclass(frozen=True)
class Local:
    """A function's variable, which can be read while that function runs."""

    scope: source.Scope
    name: str


@dataclass(frozen=True)
class Global:
    module: str
    namespace: int
    name: str


@dataclass(unsafe_hash=True)
class Anchor:
    """An object, whatever its name is."""

    identity: int
    _reference: Any = field(compare=False)
    _settings: Any = field(compare=False, default=MISSING)

    @staticmethod
    def to(value: Any) -> "Anchor | None":
        # `torch.utils.swap_tensors` refuses a tensor that has a weak reference.
        if objects.class_attribute(type(value), "__torch_dispatch__") is not MISSING:
            return None
        try:
            return Anchor(id(value), weakref.ref(value))
        except TypeError:
            return Anchor(id(value), None, value) if objects.holds_only_settings(value) else None

    def get(self) -> Any:
        if self._reference is not None:
            return MISSING if (value := self._reference()) is None else value
        if not objects.holds_only_settings(self._settings):
            self._settings = MISSING
        return self._settings


@dataclass(frozen=True)
class Place:
    root: Local | Global | Anchor
    steps: tuple[Step, ...]
    # Of the object at the root, or 0 for a plain value.
    identity: int
    name: str = field(compare=False)

    def __str__(self) -> str:
        return self.name + "".join(map(str, self.steps))


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Applied:
    """A function of ours or of Python's, on plain values."""

    function: Callable[..., Any]
    operands: tuple["Term", ...]


@dataclass(frozen=True)
class Choice:
    test: "Term"
    body: "Term"
    otherwise: "Term"


@dataclass(frozen=True)
class Either:
    """Two ways to one value. The second is for when the first's function has returned."""

    first: "Term"
    second: "Term"


Term = Place | Constant | Applied | Choice | Either


def either(first: Term | None, second: Term | None) -> Term | None:
    return Either(first, second) if first and second else first or second


def extended(term: Term | None, step: Step) -> Term | None:
    if isinstance(term, Either):
        return either(extended(term.first, step), extended(term.second, step))
    if isinstance(term, Place):
        return Place(term.root, (*term.steps, step), term.identity, term.name)
    return None


def places_in(term: Term) -> list[Place]:
    match term:
        case Place():
            return [term]
        case Applied(operands=parts):
            pass
        case Choice():
            parts = term.test, term.body, term.otherwise
        case Either():
            parts = term.first, term.second
        case _:
            return []
    return [place for part in parts for place in places_in(part)]


def operand(value: Any) -> Any:
    """What an `Applied` is given for a value."""
    if value is MISSING or (plain := objects.plain(value)) is MISSING:
        is_sized = objects.is_among(value, list, tuple, dict)
        return range(len(value)) if is_sized else MISSING if value is MISSING else SOMETHING
    return plain


def apply(function: Callable[..., Any], values: list[Any]) -> Any:
    operands = list(map(operand, values))
    if any(it is MISSING for it in operands):
        return MISSING
    try:
        return objects.plain(function(*operands))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return MISSING


class Moment:
    """The calling thread's variables as they are now. Keeping it keeps their values alive."""

    def __init__(self) -> None:
        self._locals: dict[int, dict[str, Any]] = {}
        # The places that evaluation went through, with each one's root and value.
        self.visited: list[tuple[Place, Any, Any]] = []
        # Values to take in the place of the program's.
        self.supposed: dict[Place, Any] = {}

    @functools.cached_property
    def frames(self) -> list[FrameType]:
        """Those in the program's own files, innermost first."""
        frames = objects.frames_from(sys._getframe(1))
        return [it for it in frames if not _frames.is_library(it.f_code.co_filename)]

    def locals_of(self, frame: FrameType) -> dict[str, Any]:
        if id(frame) not in self._locals:
            self._locals[id(frame)] = objects.locals_of(frame)
        return self._locals[id(frame)]

    def home(self, root: Local | Global | Anchor) -> FrameType | None:
        """The running function or module that has the variable."""
        for frame in () if isinstance(root, Anchor) else self.frames:
            code = frame.f_code
            if isinstance(root, Local):
                if source.scope_of(code) is root.scope and not source.is_comprehension(code):
                    return frame
            elif isinstance(root, Global) and id(frame.f_globals) == root.namespace:
                scope = source.scope_of(code)
                if scope and root.name in scope.targets and not scope.owner(root.name):
                    return frame
        return None

    def _root(self, root: Local | Global | Anchor) -> Any:
        if isinstance(root, Anchor):
            return root.get()
        if isinstance(root, Local):
            for frame in self.frames:
                scope = source.scope_of(frame.f_code)
                is_seen = scope and scope.owner(root.name) is root.scope
                if is_seen and root.name in (variables := self.locals_of(frame)):
                    return variables[root.name]
            return MISSING
        namespace = objects.attributes_of(sys.modules.get(root.module))
        if id(namespace) != root.namespace:
            running = (it.f_globals for it in self.frames if id(it.f_globals) == root.namespace)
            namespace = next(running, {})
        return dict.get(namespace, root.name, MISSING)

    def evaluate(self, term: Term) -> Any:
        match term:
            case Place() if self.supposed and term in self.supposed:
                return self.supposed[term]
            case Place():
                root = self._root(term.root)
                if (value := objects.follow(root, term.steps)) is not MISSING:
                    self.visited.append((term, root, value))
                return value
            case Either():
                value = self.evaluate(term.first)
                return self.evaluate(term.second) if value is MISSING else value
            case Applied():
                return apply(term.function, list(map(self.evaluate, term.operands)))
            case Choice():
                test = apply(truth, [self.evaluate(term.test)])
                return (
                    test
                    if test is MISSING
                    else self.evaluate(term.body if test else term.otherwise)
                )
            case Constant():
                return term.value


def truth(value: Any) -> bool:
    if value is SOMETHING:
        raise TypeError("only the object's own code knows")
    return bool(value)
