"""The variables, attributes and containers that a function can reach, and what they held.

None of the program's code runs for this: no property, `__getattr__`, `__iter__` or `__eq__`.
"""

import contextlib
import functools
import gc
from collections import deque
from collections.abc import Callable, Iterator
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from graphwarden._frames import is_library

_MOST_OBJECTS = 1 << 18
# A data set or a vocabulary, and no place for a step's result.
_LONGEST_CONTAINER = 1 << 14
_ATOMS = frozenset((int, float, bool, complex, str, bytes, type(None)))
_SEQUENCES: tuple[Any, ...] = list, deque, tuple
_ABSENT = object()
_HEAP_TYPE = 1 << 9


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


def _layout(kind: type) -> tuple[Any, tuple[Any, ...]]:
    """The descriptors of an instance's `__dict__` and of its slots."""
    classes = [vars(it) for it in kind.__mro__]
    builtin = GetSetDescriptorType, MemberDescriptorType
    dicts = (it["__dict__"] for it in classes if type(it.get("__dict__")) in builtin)
    slots = (each for it in classes if "__slots__" in it for each in it.values())
    return next(dicts, None), tuple(it for it in slots if type(it) is MemberDescriptorType)


def _read(descriptor: Any, owner: object) -> object:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):
        return _ABSENT


def _is_programs(namespace: Any) -> bool:
    file = namespace.get("__file__")
    return namespace.get("__name__") == "__main__" or (type(file) is str and not is_library(file))


class References:
    """It keeps alive all that it has found, so it should last for one call of the function."""

    def __init__(self, function: object) -> None:
        self.found: dict[int, Any] = {}
        self._dicts: list[tuple[Any, dict[Any, Any]]] = []
        self._sequences: list[tuple[Any, list[Any]]] = []
        self._slots: list[tuple[Any, object, object]] = []
        self._classes: list[tuple[type, dict[str, Any]]] = []
        self._globals: set[int] = set()
        self._layouts: dict[int, tuple[Any, tuple[Any, ...]]] = {}
        waiting = deque([function])
        while waiting and len(self.found) < _MOST_OBJECTS:
            value = waiting.popleft()
            if type(value) not in _ATOMS and id(value) not in self.found:
                self.found[id(value)] = value
                waiting.extend(self._note(value))

    def _note(self, value: Any) -> Iterator[object]:
        """Keeps what `value` holds, and gives what it leads to."""
        kind = type(value)
        if kind is FunctionType:
            yield from self._note_function(value)
        elif kind is MethodType:
            yield from (value.__self__, value.__func__)
        elif kind is CellType:
            yield self._note_slot(vars(CellType)["cell_contents"], value)
        elif issubclass(kind, ModuleType):
            variables = vars(ModuleType)["__dict__"].__get__(value)
            if _is_programs(variables):
                yield variables
        elif issubclass(kind, type):
            if value.__flags__ & _HEAP_TYPE:
                yield from self._note_class(value)
        else:
            yield from self._note_items(value)
            if id(kind) not in self._layouts:
                self._layouts[id(kind)] = _layout(kind)
            attributes, slots = self._layouts[id(kind)]
            yield from (self._note_slot(slot, value) for slot in slots)
            if attributes:
                yield _read(attributes, value)
            yield kind

    def _note_function(self, function: FunctionType) -> Iterator[object]:
        yield from function.__closure__ or ()
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        if not is_library(function.__code__.co_filename):
            variables = function.__globals__
            if id(variables) not in self._globals:
                self._globals.add(id(variables))
                self._dicts.append((variables, dict.copy(variables)))
            yield from map(variables.get, _names_in(function.__code__))

    def _note_class(self, kind: type) -> Iterator[object]:
        members = dict(vars(kind))
        codes = (it.__code__ for it in members.values() if type(it) is FunctionType)
        files = [code.co_filename for code in codes]
        if not files or not all(map(is_library, files)):
            self._classes.append((kind, members))
            yield from members.values()
        yield from kind.__bases__

    def _note_items(self, value: Any) -> Iterator[object]:
        kind = type(value)
        if issubclass(kind, dict) and dict.__len__(value) <= _LONGEST_CONTAINER:
            self._dicts.append((value, dict(dict.items(value))))
            yield from self._dicts[-1][1].values()
        elif issubclass(kind, functools.partial | staticmethod | classmethod | property):
            yield from gc.get_referents(value)
        for base in _SEQUENCES:
            if issubclass(kind, base) and base.__len__(value) <= _LONGEST_CONTAINER:
                items = list(base.__iter__(value))
                if base is not tuple:
                    self._sequences.append((value, items))
                yield from items

    def _note_slot(self, descriptor: Any, owner: object) -> object:
        self._slots.append((descriptor, owner, _read(descriptor, owner)))
        return self._slots[-1][2]

    def put_back(self, is_unwanted: Callable[[object], bool]) -> None:
        """Undoes each change that has stored an unwanted object, or a new holder of one."""

        def is_spoiled(value: object) -> bool:
            seen, waiting = set[int](), [value]
            while waiting and len(seen) < _MOST_OBJECTS:
                each = waiting.pop()
                is_code = issubclass(type(each), type | ModuleType | FunctionType)
                if not (is_code or id(each) in self.found or id(each) in seen):
                    if is_unwanted(each):
                        return True
                    seen.add(id(each))
                    waiting += gc.get_referents(each)
            return False

        for mapping, before in self._dicts:
            for key, value in list(dict.items(mapping)):
                if value is not before.get(key, _ABSENT) and is_spoiled(value):
                    _put_item_back(mapping, key, before.get(key, _ABSENT))
        for sequence, items in self._sequences:
            base: Any = list if issubclass(type(sequence), list) else deque
            if any(map(is_spoiled, list(base.__iter__(sequence)))):
                base.clear(sequence)
                base.extend(sequence, items)
        for descriptor, owner, held in self._slots:
            if is_spoiled(_read(descriptor, owner)):
                descriptor.__delete__(owner) if held is _ABSENT else descriptor.__set__(owner, held)
        for kind, members in self._classes:
            for name, value in list(vars(kind).items()):
                if value is not members.get(name) and is_spoiled(value):
                    with contextlib.suppress(TypeError):
                        type.__setattr__(kind, name, members.get(name))


def _put_item_back(mapping: Any, key: object, value: object) -> None:
    # An `OrderedDict` keeps a list of its keys beside the table.
    base: Any = next(it for it in type(mapping).__mro__ if not it.__flags__ & _HEAP_TYPE)
    base.__delitem__(mapping, key) if value is _ABSENT else base.__setitem__(mapping, key, value)
